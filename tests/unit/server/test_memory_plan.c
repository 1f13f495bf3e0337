#include "tests/unit/kvstore/stores.h"

#include <ftw.h>
#include <stdio.h>
#include <unistd.h>

#include "common/checkpoint/files.h"
#include "server/process/memory_guard.h"
#include "server/process/memory_plan.h"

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

static void put(const char *folder, const char *name, const char *text)
{
    char path[256];
    MUST(files_make_folder(folder));
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    assert_true(fputs(text, file) >= 0 && fclose(file) == 0);
}

static int enter_pretend_root(void **state)
{
    static char top[32];
    *state = strcpy(top, "root-XXXXXX");
    assert_true(mkdtemp(top) != NULL && chdir(top) == 0);
    put("proc", "meminfo", "MemTotal:  8388608 kB\nMemFree: 1 kB\nMemAvailable:  4194304 kB\n");
    put("proc/self", "status", "Name:\tcorf-server\nRssAnon:\t  102400 kB\n");
    return 0;
}

static int remove_one(const char *path, const struct stat *file, int kind, struct FTW *walk)
{
    (void)file, (void)kind, (void)walk;
    return remove(path);
}

static int leave_pretend_root(void **state)
{
    return chdir("..") == 0 ? nftw(*state, remove_one, 8, FTW_DEPTH | FTW_PHYS) : -1;
}

/* The resource limits are the real ones, under any root. */
static void skip_if_capped(void)
{
    if (headroom_measure("nowhere").ceiling != UINT64_MAX)
        skip();
}

static void assert_headroom(uint64_t ceiling, uint64_t left, const char *set_by)
{
    headroom measured = headroom_measure(".");
    assert_int_equal(measured.ceiling, ceiling * MIB);
    assert_int_equal(measured.left, left * MIB);
    assert_contains(measured.set_by, set_by);
}

static void the_nearest_cap_is_found(void **state)
{
    (void)state;
    skip_if_capped();
    assert_headroom(8192, 4096, "machine");
    put("proc/self", "cgroup", "4:memory:/docker/unseen\n0::/job/step\n");
    put("sys/fs/cgroup/job/step", "memory.max", "max\n");
    put("sys/fs/cgroup/memory", "memory.limit_in_bytes", "9223372036854771712\n");
    assert_headroom(8192, 4096, "machine");
    put("sys/fs/cgroup/job", "memory.max", "2147483648\n");
    put("sys/fs/cgroup/job", "memory.stat", "anon_thp 1\nanon 536870912\nfile 1073741824\n");
    assert_headroom(2048, 1536, "control group");
    put("sys/fs/cgroup/memory", "memory.limit_in_bytes", "1073741824\n");
    put("sys/fs/cgroup/memory", "memory.stat", "total_rss 1048576\ntotal_rss_huge 0\n");
    assert_headroom(1024, 1023, "control group");
    put("proc", "meminfo",
        "MemTotal: 8388608 kB\nMemAvailable: 1024 kB\nSwapTotal: 2048 kB\nSwapFree: 1024 kB\n");
    assert_headroom(1026, 2, "machine");
}

static void a_groups_swap_and_shared_memory_count(void **state)
{
    (void)state;
    skip_if_capped();
    put("proc", "meminfo",
        "MemTotal: 8388608 kB\nMemAvailable: 8388608 kB\nSwapTotal: 8388608 kB\n"
        "SwapFree: 8388608 kB\n");
    put("proc/self", "cgroup", "0::/pod/box\n");
    put("sys/fs/cgroup/pod/box", "memory.max", "1073741824\n");
    put("sys/fs/cgroup/pod/box", "memory.stat", "anon 536870912\nshmem 528482304\n");
    assert_headroom(9216, 8200, "control group");
    put("sys/fs/cgroup/pod", "memory.swap.max", "0\n");
    assert_headroom(1024, 8, "control group");
    put("proc/self", "cgroup", "4:memory:/\n");
    put("sys/fs/cgroup/memory", "memory.limit_in_bytes", "1073741824\n");
    put("sys/fs/cgroup/memory", "memory.memsw.limit_in_bytes", "2147483648\n");
    put("sys/fs/cgroup/memory", "memory.stat",
        "total_rss 1048576\ntotal_shmem 2097152\ntotal_swap 4194304\n");
    assert_headroom(2048, 2041, "control group");
}

static void the_rows_of_staged_pushes_count_before_they_are_made(void **state)
{
    (void)state;
    skip_if_capped();
    memory_guard guard = {.root = ".", .workers = 2};
    MUST(memory_guard_spend(&guard, MIB, 2000 * MIB, SECOND));
    assert_fails(memory_guard_spend(&guard, MIB, 2040 * MIB, 2 * SECOND), CORF_NO_MEMORY,
                 "only 16 MiB");
}

static void writes_are_refused_before_the_last_of_the_memory_goes(void **state)
{
    (void)state;
    skip_if_capped();
    memory_guard guard = {.root = ".", .workers = 2};
    MUST(memory_guard_spend(&guard, MIB, 0, SECOND));
    put("proc", "meminfo", "MemTotal: 8388608 kB\nMemAvailable: 10240 kB\n");
    memory_guard idle = guard;
    assert_fails(memory_guard_spend(&idle, 1, 0, 2 * SECOND), CORF_NO_MEMORY, "only 10 MiB");
    for (int i = 0; i < 4096; i++) /* while the process does not grow, the next look can wait */
        MUST(memory_guard_spend(&guard, MIB, 0, SECOND));
    put("proc/self", "status", "RssAnon: 307200 kB\n");
    size_t taken = 0;
    while (taken < 4096 && memory_guard_spend(&guard, MIB, 0, SECOND) == CORF_OK)
        taken++;
    assert_in_range(taken, 0, 4096 / 16 / 2);
    assert_fails(memory_guard_spend(&guard, 1, 0, SECOND), CORF_NO_MEMORY,
                 "8192 MiB that its machine has");
    put("proc/self", "status", "RssAnon: 1024 kB\n");
    MUST(memory_guard_spend(&guard, 1, 0, SECOND));
    guard = (memory_guard){.root = "nowhere", .workers = 1};
    MUST(memory_guard_spend(&guard, MIB, 0, SECOND));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_least_budget_that_is_named_works),
        cmocka_unit_test(servers_that_share_a_folder_get_a_tier_each),
        cmocka_unit_test_setup_teardown(the_nearest_cap_is_found, enter_pretend_root,
                                        leave_pretend_root),
        cmocka_unit_test_setup_teardown(a_groups_swap_and_shared_memory_count, enter_pretend_root,
                                        leave_pretend_root),
        cmocka_unit_test_setup_teardown(the_rows_of_staged_pushes_count_before_they_are_made,
                                        enter_pretend_root, leave_pretend_root),
        cmocka_unit_test_setup_teardown(writes_are_refused_before_the_last_of_the_memory_goes,
                                        enter_pretend_root, leave_pretend_root),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
