/* Each allocation of the library fails in turn, in every scenario of the mini_cluster job. */
#include "tests/fuzz/mini_cluster.h"
#include "tests/support/failing_allocator.h"
#include "tests/support/testing.h"

#include <jansson.h>

static long trials, refusals;

static void print_trial(const scenario *chosen, corf_mode mode, long nth, const failure *outcome)
{
    print_error("%s, %s, allocation %ld: %s: %s\n", chosen->name, corf_mode_name(mode), nth,
                status_name(outcome->status), outcome->status != CORF_OK ? outcome->text : "");
}

/* Returns whether the scenario got as far as that allocation. */
static bool try_without(const scenario *chosen, corf_mode mode, long nth, bool lasting, int *wrong)
{
    failure outcomes[ACTORS];
    long blocks = failing_allocator_blocks();
    failing_allocator_begin(nth, lasting, &sim_driver_in_library);
    mini_cluster_run(chosen, mode, NULL, outcomes);
    bool has_failed = failing_allocator_end();
    bool refused = has_failed && outcomes[0].status != CORF_OK &&
                   (outcomes[0].status == CORF_NO_MEMORY || lasting) &&
                   strstr(outcomes[0].text, "out of memory") != NULL;
    bool unharmed = outcomes[0].status == CORF_OK && (lasting || outcomes[1].status == CORF_OK);
    if (!(refused || unharmed) || failing_allocator_blocks() != blocks) {
        print_trial(chosen, mode, nth, &outcomes[outcomes[0].status == CORF_OK]);
        if (failing_allocator_blocks() != blocks)
            print_error("%ld blocks have leaked\n", failing_allocator_blocks() - blocks);
        ++*wrong;
    }
    trials += has_failed;
    refusals += refused;
    return has_failed;
}

static void assert_every_scenario_bears(bool lasting)
{
    int wrong = 0;
    long stride = failing_allocator_stride();
    trials = refusals = 0;
    for (const scenario *one = scenarios; one < scenarios + scenario_count; one++)
        for (corf_mode mode = CORF_ASYNC; mode <= CORF_GEO; mode++)
            for (long nth = 1 + (one - scenarios + mode) % stride;
                 (mode == CORF_SYNC || !one->only_sync) &&
                 try_without(one, mode, nth, lasting, &wrong);
                 nth += stride)
                continue;
    print_message("%ld allocations failed, and %ld calls with them\n", trials, refusals);
    assert_int_equal(wrong, 0);
    assert_true(refusals * stride > 500);
}

static void one_failure_is_reported_or_made_up_for(void **state)
{
    (void)state;
    assert_every_scenario_bears(false);
}

static void memory_that_stays_out_is_reported(void **state)
{
    (void)state;
    assert_every_scenario_bears(true);
}

int main(void)
{
    json_set_alloc_funcs(malloc, free); /* the coordinator frees text that Jansson has made */
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_failure_is_reported_or_made_up_for),
        cmocka_unit_test(memory_that_stays_out_is_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
