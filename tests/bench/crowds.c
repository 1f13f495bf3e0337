/* How the coordinator's work for a SYNC step, and for a join, grows with the number of trainers. */
#include "tests/bench/stub_trainer.h"
#include "tests/support/cluster.h"

#include <sys/resource.h>
#include <time.h>

enum { TRAINERS_A_PROCESS = 250, WARM_UP_STEPS = 3 };
enum { FEW = 40, MANY = 400, JOINS_MEASURED = 40 };
static const nanoseconds measuring_time = 3 * SECOND;

static double cpu_seconds(const process *of)
{
    clockid_t clock;
    struct timespec used;
    assert_int_equal(clock_getcpuclockid(process_id(of), &clock), 0);
    assert_int_equal(clock_gettime(clock, &used), 0);
    return (double)used.tv_sec + (double)used.tv_nsec / 1e9;
}

static void step_until(const stub_trainer *self, uint64_t step, nanoseconds time)
{
    while (corf_global_step(self->comm) < step || clock_now() < time)
        assert_ok(stub_trainer_step(self));
}

static void measure(unsigned trainers, bool batches)
{
    char options[32];
    snprintf(options, sizeof options, "--trainers %u", trainers);
    start_cluster(1, options);
    unsigned slots = batches ? trainers : 0;
    for (unsigned started = 1; started < trainers; started += TRAINERS_A_PROCESS)
        process_start("./tests/bench/crowd --coordinator %s --trainers %u --batches-per-step %u",
                      cluster.address, MIN(trainers - started, TRAINERS_A_PROCESS), slots);
    stub_trainer self;
    assert_ok(stub_trainer_start(cluster.address, slots, &self));
    step_until(&self, WARM_UP_STEPS, 0);

    uint64_t first = corf_global_step(self.comm);
    nanoseconds began = clock_now();
    double cpu = cpu_seconds(cluster.coordinator);
    step_until(&self, first + 1, began + measuring_time);
    uint64_t last = corf_global_step(self.comm);
    double step_ms = 1e3 * to_seconds(clock_now() - began) / (double)(last - first);
    double cpu_ms = 1e3 * (cpu_seconds(cluster.coordinator) - cpu) / (double)(last - first);

    float total;
    assert_ok(stub_trainer_total(&self, &total));
    assert_int_equal((uint64_t)total, last * trainers);
    print_message("%4u trainers, %s: a step takes %.2f ms (%.0f us a trainer) and %.2f ms of the "
                  "coordinator's CPU (%.1f us a trainer, %.0f%% of a core)\n",
                  trainers, batches ? "batch loop" : "plain steps", step_ms,
                  1e3 * step_ms / trainers, cpu_ms, 1e3 * cpu_ms / trainers,
                  100 * cpu_ms / step_ms);
    corf_free(self.comm);
}

/* Joins trainers until there are `wanted`. Returns the coordinator's CPU time for each. */
static double join_until(corf_comm **trainers, unsigned *count, unsigned wanted)
{
    corf_options options = CORF_OPTIONS_INIT;
    options.coordinator = cluster.address;
    unsigned joins = wanted - *count;
    double cpu = cpu_seconds(cluster.coordinator);
    while (*count < wanted)
        assert_ok(corf_start(&options, &trainers[(*count)++]));
    return (cpu_seconds(cluster.coordinator) - cpu) / joins;
}

static void joins(void)
{
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    start_cluster(1, "--trainers 1:1000 --heartbeat-timeout 15");
    corf_comm *trainers[MANY + JOINS_MEASURED / 2];
    unsigned count = 0;
    join_until(trainers, &count, FEW - JOINS_MEASURED / 2);
    double among_few = join_until(trainers, &count, FEW + JOINS_MEASURED / 2);
    join_until(trainers, &count, MANY - JOINS_MEASURED / 2);
    double among_many = join_until(trainers, &count, MANY + JOINS_MEASURED / 2);
    assert_int_equal(corf_world_size(trainers[count - 1]), count);
    print_message("a join takes %.0f us of the coordinator's CPU among %d trainers, and %.0f us "
                  "among %d: %.2f times as much\n",
                  1e6 * among_few, FEW, 1e6 * among_many, MANY, among_many / among_few);
    while (count > 0)
        corf_free(trainers[--count]);
}

#define CROWD(trainers)                                                                            \
    static void steps_of_##trainers(void)                                                          \
    {                                                                                              \
        measure(trainers, false);                                                                  \
    }                                                                                              \
    static void batches_of_##trainers(void)                                                        \
    {                                                                                              \
        measure(trainers, true);                                                                   \
    }

CROWD(10)
CROWD(100)
CROWD(1000)

int main(int argc, char **argv)
{
    const scenario scenarios[] = {ONCE(steps_of_10),   ONCE(steps_of_100),   ONCE(steps_of_1000),
                                  ONCE(batches_of_10), ONCE(batches_of_100), ONCE(batches_of_1000),
                                  ONCE(joins)};
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
