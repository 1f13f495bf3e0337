/* Each allocation of the library fails in turn, in every play of the miniature job. */
#include "tests/fuzz/miniature.h"
#include "tests/support/testing.h"
#include "tests/trust/scarcity.h"

#include <jansson.h>

static long trials, refusals;

static void print_trial(const play *chosen, corf_mode mode, long nth, const failure *outcome)
{
    print_error("%s, %s, allocation %ld: %s: %s\n", chosen->name, corf_mode_name(mode), nth,
                status_name(outcome->status), outcome->status != CORF_OK ? outcome->text : "");
}

/* Returns whether the play got as far as that allocation. */
static bool try_without(const play *chosen, corf_mode mode, long nth, bool lasting, int *wrong)
{
    failure outcomes[ACTORS];
    long blocks = scarcity_blocks();
    scarcity_begin(nth, lasting, &sim_driver_in_library);
    miniature_run(chosen, mode, NULL, outcomes);
    bool has_failed = scarcity_end();
    bool refused = has_failed && outcomes[0].status != CORF_OK &&
                   (outcomes[0].status == CORF_NO_MEMORY || lasting) &&
                   strstr(outcomes[0].text, "out of memory") != NULL;
    bool unharmed = outcomes[0].status == CORF_OK && (lasting || outcomes[1].status == CORF_OK);
    if (!(refused || unharmed) || scarcity_blocks() != blocks) {
        print_trial(chosen, mode, nth, &outcomes[outcomes[0].status == CORF_OK]);
        if (scarcity_blocks() != blocks)
            print_error("%ld blocks have leaked\n", scarcity_blocks() - blocks);
        ++*wrong;
    }
    trials += has_failed;
    refusals += refused;
    return has_failed;
}

static void assert_every_play_bears(bool lasting)
{
    int wrong = 0;
    long stride = scarcity_stride();
    trials = refusals = 0;
    for (const play *one = plays; one < plays + play_count; one++)
        for (corf_mode mode = CORF_ASYNC; mode <= CORF_GEO; mode++)
            for (long nth = 1 + (one - plays + mode) % stride;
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
    assert_every_play_bears(false);
}

static void memory_that_stays_out_is_reported(void **state)
{
    (void)state;
    assert_every_play_bears(true);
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
