#include "kvstore/memory/slab.h"
#include "tests/support/testing.h"

#include <sys/resource.h>

static rlim_t data_bytes(void)
{
    FILE *status = fopen("/proc/self/status", "re");
    assert_non_null(status);
    rlim_t kibibytes = 0;
    for (char line[256]; fgets(line, sizeof line, status) != NULL;)
        if (strncmp(line, "VmData:", strlen("VmData:")) == 0)
            kibibytes = strtoul(line + strlen("VmData:"), NULL, 10);
    fclose(status);
    return kibibytes * KIB;
}

/* A replica cannot refuse a write, so one must never need more than a server's small margin. The
 * limit begins when the slab has so many MiB. */
static void grow_under_a_limit(size_t unlimited)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    skip(); /* a sanitizer maps memory of its own */
#endif
    struct rlimit before;
    assert_int_equal(getrlimit(RLIMIT_DATA, &before), 0);
    slab rows = {0};
    size_t count = 0;
    for (; count < 24; count++) {
        if (count >= unlimited)
            setrlimit(RLIMIT_DATA, &(struct rlimit){data_bytes() + 4 * MIB, before.rlim_max});
        bool has_grown = slab_reserve(&rows, (count + 1) * MIB, NULL);
        setrlimit(RLIMIT_DATA, &before);
        assert_true(has_grown);
        memset((char *)rows.bytes + count * MIB, (int)count, MIB);
    }
    for (size_t i = 0; i < count; i++)
        assert_int_equal(((char *)rows.bytes)[i * MIB], i);
    slab_free(&rows, NULL);
}

static void under_a_limit_a_slab_grows_without_room_for_a_copy(void **state)
{
    (void)state;
    grow_under_a_limit(0);
}

static void so_does_one_that_has_gathered_huge_pages_before(void **state)
{
    (void)state;
    grow_under_a_limit(5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(under_a_limit_a_slab_grows_without_room_for_a_copy),
        cmocka_unit_test(so_does_one_that_has_gathered_huge_pages_before),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
