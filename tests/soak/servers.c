/* Jobs on several hosts, one after another, under the random faults of soak_faults.c. Each ends
 * with the exact check. DURATION is the seconds of faults in all, and JOB_TIME those of one job.
 * SEED and FIRST_JOB repeat a job's draws, though not its timing. */
#include "common/base/hash.h"
#include "tests/soak/faults.h"
#include "tests/soak/job.h"
#include "tests/soak/rounds.h"
#include "tests/support/setting.h"

#include <time.h>

static const job_kind kinds[] = {
    {CORF_SYNC, 2, false}, {CORF_ASYNC, 2, true}, {CORF_SYNC, 1, true}, {CORF_HALF_ASYNC, 3, true},
    {CORF_SYNC, 3, false}, {CORF_GEO, 2, true},   {CORF_SYNC, 2, true}, {CORF_ASYNC, 3, false},
};

static long seed, job_time, next_job;

static void check_batches(const counting *model, int batches)
{
    uint64_t digest;
    assert_batches_trained(model, batches, true);
    assert_ok(counting_digest(model, &digest));
    assert_int_equal(digest >> 1, undisturbed_digest(batches));
    print_message("%d batches were trained once each, to the bits of an undisturbed run\n",
                  batches);
}

/* A trainer that is evicted or refused takes its unacknowledged pushes with it: in HALF_ASYNC, one
 * step's at most. */
static void check_steps(const counting *model)
{
    int exact = 0;
    for (int rank = 0; rank < job.ranks; rank++) {
        process *trainer = job.trainers[rank];
        if (process_wait(trainer) == EXIT_SUCCESS) {
            assert_int_equal(count_of(model, STEPS_OF(rank)), steps_finished_by(trainer));
            exact++;
            continue;
        }
        if (!job.was_refused[rank])
            assert_contains(process_output(trainer), "EVICTED");
        long begun = process_await_number(trainer, "failed after ");
        count_range counted = range_of(model, STEPS_OF(rank));
        assert_true(counted.most <= begun + 1);
        assert_true(job.kind.mode != CORF_HALF_ASYNC || counted.least >= begun - 1);
    }
    print_message("%d trainers finished, with exact sums; %d were evicted or refused\n", exact,
                  job.ranks - exact);
    assert_true(exact > 0);
}

static void check_rows(const counting *model, int batches)
{
    if (job.kind.mode == CORF_SYNC)
        check_batches(model, batches);
    else
        check_steps(model);
    assert_ballast_is_intact(BALLAST_ROWS);
}

static void check_last_checkpoint(const counting *model, int batches)
{
    uint64_t number, saved_digest, loaded_digest;
    assert_ok(counting_digest(model, &saved_digest));
    assert_ok(corf_checkpoint(model->comm, &number));
    assert_ok(corf_stop(model->comm));
    job_resume_from_folder();
    print_message("a new job has loaded checkpoint %ld\n", (long)number);
    counting loaded = join_counting(job.kind.mode, CORF_CLIENT);
    assert_ok(counting_digest(&loaded, &loaded_digest));
    assert_int_equal(loaded_digest, saved_digest);
    check_rows(&loaded, batches);
    assert_copies_are_equal(job.kind.replicas);
}

static void a_job_loses_and_repeats_nothing(void)
{
    long number = next_job++;
    job_kind kind = kinds[(size_t)number % COUNT_OF(kinds)];
    print_message("SEED=%ld FIRST_JOB=%ld: %s, --replicas %d%s\n", seed, number,
                  corf_mode_name(kind.mode), kind.replicas,
                  kind.has_checkpoints ? ", checkpoints" : "");

    job_start(kind, hash_key((uint64_t)seed + hash_key((uint64_t)number)));
    for (nanoseconds end = clock_now() + job_time * SECOND; clock_now() < end;)
        round_run();
    job_end_training();

    counting model = join_counting(kind.mode, CORF_CLIENT);
    int batches = (int)batches_finished();
    check_rows(&model, batches);
    /* A healed cut can still cost a server its place, while TCP waits to try again. */
    await(job_is_whole(SERVERS) || job_is_whole(SERVERS - 1));
    assert_copies_are_equal(job.kind.replicas);
    print_message("exact after %ld steps and %ld rollbacks\n", (long)corf_global_step(model.comm),
                  (long)corf_rollbacks(model.comm));
    if (kind.has_checkpoints)
        check_last_checkpoint(&model, batches);
}

int main(int argc, char **argv)
{
    (void)argc;
    if (!hosts_enter(argv))
        return EXIT_FAILURE;
    seed = setting("SEED", time(NULL));
    job_time = MAX(setting("JOB_TIME", 225), 1);
    next_job = setting("FIRST_JOB", 0);
    long duration = setting("DURATION", 1800);
    setvbuf(stdout, NULL, _IONBF, 0);

    nanoseconds began = clock_now();
    int jobs = 0, failures = 0;
    do {
        failures += run_scenarios(&(scenario)ONCE(a_job_loses_and_repeats_nothing), 1, 1, argv);
        jobs++;
    } while (clock_now() - began < duration * SECOND);
    faults_report();
    rounds_report();
    printf("%d of %d jobs failed in %.0f s\n", failures, jobs, to_seconds(clock_now() - began));
    return failures > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
