#include "tests/unit/stores.h"

#include <unistd.h>

#include "server/memory.h"

static void the_least_budget_that_is_named_works(void **state)
{
    (void)state;
    for (uint32_t threads = 1; threads <= 256; threads *= 4) {
        memory_plan plan;
        assert_fails(memory_plan_make(MIB, NULL, threads, &plan), CORF_INVALID, "at least ");
        uint64_t least = strtoull(strstr(error_text(), "least ") + 6, NULL, 10) * MIB;
        assert_int_equal(memory_plan_make(least - MIB, NULL, threads, &plan), CORF_INVALID);
        MUST(memory_plan_make(least, NULL, threads, &plan));
        assert_in_range(plan.store_budget + plan.idle_buffer_bytes, MIB, least / threads);
        assert_null(plan.tier);
    }
}

static void servers_that_share_a_folder_get_a_tier_each(void **state)
{
    (void)state;
    char top[] = "plan-XXXXXX";
    assert_non_null(mkdtemp(top));
    assert_int_equal(chdir(top), 0);
    memory_plan plans[3];
    MUST(memory_plan_make(0, "a/b/", 2, &plans[0]));
    assert_true(plans[0].store_budget == 0 && !plans[0].tier);
    assert_int_equal(access("a/b", F_OK), 0);
    for (size_t i = 0; i < 2; i++)
        MUST(memory_plan_make(256 * MIB, "a/b", 2, &plans[i]));
    assert_fails(memory_plan_make(0, "a/b/rows-1/rocksdb/LOCK", 1, &plans[2]), CORF_IO, "folder");
    memory_plan_free(&plans[0]);
    MUST(memory_plan_make(256 * MIB, "a/b", 2, &plans[0]));
    assert_true(access("a/b/rows-0", F_OK) == 0 && access("a/b/rows-2", F_OK) != 0);
    memory_plan_free(&plans[0]);
    memory_plan_free(&plans[1]);
    assert_fails(memory_plan_make(0, "", 1, &plans[0]), CORF_INVALID, "--data-dir is empty");
    assert_true(rmdir("a/b") == 0 && rmdir("a") == 0 && chdir("..") == 0 && rmdir(top) == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_least_budget_that_is_named_works),
        cmocka_unit_test(servers_that_share_a_folder_get_a_tier_each),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
