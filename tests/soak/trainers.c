/* Long runs on real processes. Their settings are variables of the environment. */
#include "common/base/hash.h"
#include "tests/support/checks.h"
#include "tests/support/setting.h"

#include <poll.h>
#include <time.h>
#include <unistd.h>

enum { TRAINERS = 4, KILLS = 50, BATCHES = 4000 };

/* Nothing waits for a victim to be back, so kills also hit starts, recoveries and each other. */
static void random_kills_change_no_bit(void)
{
    uint64_t seed = (uint64_t)setting("SEED", time(NULL));
    print_message("SEED=%ld\n", (long)seed);
    char loop[64];
    char slowly[96];
    snprintf(loop, sizeof loop, "--batches %d --report", BATCHES);
    snprintf(slowly, sizeof slowly, "%s --pause 20ms", loop);
    process *calm = process_start("trainer --coordinator local %s", loop);
    long digest = process_await_number(calm, "digest ");

    start_cluster(3, "--heartbeat-timeout 2");
    process *trainers[TRAINERS];
    for (int rank = 0; rank < TRAINERS; rank++)
        trainers[rank] = start_trainer(CORF_SYNC, rank, slowly);
    int restarts = 0;
    for (uint64_t kill = 0; kill < KILLS; kill++) {
        uint64_t draw = hash_key(seed * KILLS + kill);
        poll(NULL, 0, (int)(draw % 600));
        int victim = (int)((draw >> 32) % (TRAINERS + 2));
        if (victim >= TRAINERS) {
            restart_coordinator();
            restarts++;
        } else {
            assert_false(process_has_said(trainers[victim], "total"));
            process_signal(trainers[victim], SIGKILL);
            trainers[victim] = start_trainer(CORF_SYNC, victim, slowly);
        }
    }
    await_batches(BATCHES);
    for (int rank = 0; rank < TRAINERS; rank++) {
        assert_ends(trainers[rank], 0, "finished");
        assert_int_equal(process_await_number(trainers[rank], "total "), BATCHES);
        assert_int_equal(process_await_number(trainers[rank], "digest "), digest);
    }
    print_message("the same bits after %d kills of trainers and %d of the coordinator\n",
                  KILLS - restarts, restarts);
}

static void overload_evicts_no_one(void)
{
    long seconds = setting("DURATION", 600);
    long cores = sysconf(_SC_NPROCESSORS_ONLN);
    long burners = setting("BURNERS", 4 * cores);
    start_cluster(2, "--trainers 4 --heartbeat-timeout 2");
    for (long i = 0; i < burners; i++)
        process_start("sh -c 'while :; do :; done'");
    process *trainers[TRAINERS];
    for (int rank = 0; rank < TRAINERS; rank++)
        trainers[rank] = start_trainer(CORF_SYNC, rank, "--pause 50ms --progress-timeout 5");

    double sum = 0;
    double peak = 0;
    long overloaded = 0;
    for (long second = 0; second < seconds; second++) {
        double load;
        poll(NULL, 0, 1000);
        assert_int_equal(getloadavg(&load, 1), 1);
        sum += load;
        peak = MAX(peak, load);
        overloaded += load > (double)cores;
        for (int rank = 0; rank < TRAINERS; rank++)
            assert_true(process_is_running(trainers[rank]));
    }
    assert_int_equal(count_listed("trainers"), TRAINERS);
    assert_int_equal(count_listed("servers"), 2);
    long steps = 0;
    for (int rank = 0; rank < TRAINERS; rank++)
        steps += finish(trainers[rank]);
    counting model = join_counting(CORF_SYNC, CORF_CLIENT);
    assert_int_equal(count_of(&model, ALL_STEPS), steps);
    print_message(
        "no eviction in %ld s and %ld trainers' steps. The load average was %.1f, at most "
        "%.1f, and above the %ld cores for %ld s\n",
        seconds, steps, sum / (double)seconds, peak, cores, overloaded);
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {ONCE(random_kills_change_no_bit), ONCE(overload_evicts_no_one)};
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
