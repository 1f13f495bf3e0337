/* How long the other SYNC trainers stand still when one is killed or frozen. */
#include "tests/bench/stub_trainer.h"
#include "tests/support/cluster.h"

enum { TRAINERS = 4, TRIALS = 8, HEARTBEAT_SECONDS = 1, CALM_STEPS = 50 };

static process *start_other(unsigned slots)
{
    return process_start("./tests/bench/crowd --coordinator %s --batches-per-step %u",
                         cluster.address, slots);
}

/* Steps until the job has had so many trainers for a while. Returns the longest step. */
static nanoseconds longest_step_until(const stub_trainer *self, int trainers)
{
    nanoseconds began = clock_now();
    nanoseconds longest = 0;
    for (int calm = 0; calm < CALM_STEPS; calm += corf_world_size(self->comm) == trainers) {
        nanoseconds before = clock_now();
        assert_true(before - began < PATIENCE_SECONDS * SECOND);
        assert_ok(stub_trainer_step(self));
        longest = MAX(longest, clock_now() - before);
    }
    return longest;
}

static void measure(int signal_number, unsigned slots, double allowed)
{
    char options[64];
    snprintf(options, sizeof options, "--trainers %d --heartbeat-timeout %d", TRAINERS,
             HEARTBEAT_SECONDS);
    start_cluster(2, options);
    for (int i = 2; i < TRAINERS; i++)
        start_other(slots);
    process *victim = start_other(slots);
    stub_trainer self;
    assert_ok(stub_trainer_start(cluster.address, slots, &self));

    double least = 1e9;
    double most = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        longest_step_until(&self, TRAINERS);
        process_signal(victim, signal_number);
        double stall = to_seconds(longest_step_until(&self, TRAINERS - 1));
        least = MIN(least, stall);
        most = MAX(most, stall);
        victim = start_other(slots);
    }
    corf_free(self.comm);
    print_message("the others stalled for %.3f to %.3f s in %d trials; the goal is under %g s\n",
                  least, most, TRIALS, allowed);
    assert_true(most < allowed);
}

static void killed_in_plain_steps(void)
{
    measure(SIGKILL, 0, 0.5);
}

static void killed_in_a_batch_loop(void)
{
    measure(SIGKILL, TRAINERS, 0.5);
}

static void frozen_in_plain_steps(void)
{
    measure(SIGSTOP, 0, HEARTBEAT_SECONDS + 1);
}

static void frozen_in_a_batch_loop(void)
{
    measure(SIGSTOP, TRAINERS, HEARTBEAT_SECONDS + 1);
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {ONCE(killed_in_plain_steps), ONCE(killed_in_a_batch_loop),
                                  ONCE(frozen_in_plain_steps), ONCE(frozen_in_a_batch_loop)};
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
