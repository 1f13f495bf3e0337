/* Bad arguments and failures of CUDA's, on the fake GPU. */
#include "tests/unit/cuda/rig.h"

#include <sys/wait.h>
#include <unistd.h>

static corf_status pull(corf_cuda_pull_request request)
{
    return corf_cuda_pull(rig.cuda, &request, 1, rig.stream);
}

static void bad_arrays_and_tables_are_refused(void **state)
{
    (void)state;
    rig_begin(1, NULL);
    char *values = rig.values.device;
    float on_host[VALUES];
    const struct {
        corf_cuda_pull_request request;
        const char *reason;
    } cases[] = {
        {{NULL, rig.lookup, values, 0, CORF_FLOAT32}, "the table for the values is NULL"},
        {{rig.sparse, rig.lookup, NULL, 0, CORF_FLOAT32}, "the values are NULL"},
        {{rig.sparse, rig.lookup, on_host, 0, CORF_FLOAT32}, "not in memory that a GPU can"},
        {{rig.sparse, rig.lookup, values + 2, 0, CORF_FLOAT32}, "not aligned to 4 bytes"},
        {{rig.sparse, rig.lookup, values, 0, CORF_INT32}, "or CORF_BFLOAT16, not 3"},
        {{rig.sparse, NULL, values, VALUES, CORF_FLOAT32}, "it is sparse"},
        {{rig.dense, rig.lookup, values, 0, CORF_FLOAT32}, "it is dense"},
        {{rig.dense, NULL, values, 5, CORF_FLOAT32}, "it has 1024 values, not 5"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails(pull(cases[i].request), CORF_INVALID, cases[i].reason);
    assert_fails(corf_cuda_push_dense(rig.cuda, rig.dense, on_host, VALUES, CORF_FLOAT32, NULL),
                 CORF_INVALID, "the gradients are not in memory");
    assert_fails(corf_cuda_flush(NULL), CORF_INVALID, "corf_cuda_flush: `cuda` is NULL");
    assert_int_equal(stand_in.pulls, 0);
    assert_ok(pull_sparse());
    rig_end();
}

static corf_status set_bags(size_t count, size_t bags, const int64_t *offsets)
{
    corf_cuda_lookup_options options = CORF_CUDA_LOOKUP_OPTIONS_INIT;
    options.pooling = CORF_CUDA_POOL_MEAN;
    options.bags = bags;
    options.offsets = offsets;
    options.padded = true;
    return corf_cuda_lookup_set(rig.lookup, rig.keys.device, count, &options, rig.stream);
}

static void bad_lookups_are_refused(void **state)
{
    (void)state;
    rig_begin(1, NULL);
    assert_fails(set_bags(10, 3, NULL), CORF_INVALID, "10 keys do not make 3 bags of one size");
    assert_fails(set_bags(10, 0, NULL), CORF_INVALID, "cannot be pooled into 0 bags");
    assert_fails(set_bags(CORF_MAX_KEYS + 1, 1, NULL), CORF_LIMIT, "over the limit of 2^28");
    assert_fails(set_bags(0, SIZE_MAX, NULL), CORF_LIMIT, "over the limit of 2^28");
    assert_fails(set_bags(1, 1, (const int64_t[]){0, 1}), CORF_INVALID, "the offsets are not in");
    assert_ok(pull_sparse()); /* it still has its keys */
    assert_ok(corf_cuda_lookup_open(rig.cuda, &rig.lookup));
    assert_fails(push_sparse(), CORF_INVALID, "call corf_cuda_lookup_set() first");
    rig_end();
}

static void bad_offsets_are_found_on_the_device(void **state)
{
    (void)state;
    static const int64_t cases[][4] = {
        {1, 2, 5, 10},  {0, 2, 5, 9},          {0, 2, 5, 11},         {0, 6, 5, 10},
        {0, -1, 5, 10}, {0, 2, INT64_MAX, 10}, {0, INT64_MIN, 5, 10}, {0, (1LL << 32) + 2, 5, 10},
    };
    rig_begin(1, NULL);
    array offsets = array_new(4, sizeof(int64_t));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        memcpy(offsets.host, cases[i], offsets.size);
        array_upload(offsets, rig.stream);
        assert_ok(set_bags(10, 3, offsets.device));
        assert_fails(pull_sparse(), CORF_INVALID, "offsets must run from 0 to the 10 keys");
        assert_fails(push_sparse(), CORF_INVALID, "offsets must run from 0 to the 10 keys");
    }
    assert_ok(set_bags(9, 3, NULL));
    assert_ok(pull_sparse());
    array_free(offsets);
    rig_end();
}

static void a_stream_that_is_being_captured_is_refused(void **state)
{
    (void)state;
    rig_begin(1, NULL);
    fake_gpu_capture(rig.stream, true);
    assert_fails(pull_dense(), CORF_INVALID, "being captured");
    assert_fails(push_sparse(), CORF_INVALID, "being captured");
    assert_fails(set_bags(1, 1, NULL), CORF_INVALID, "being captured");
    rig_end();
}

static void each_corf_cuda_keeps_to_its_own_gpu(void **state)
{
    (void)state;
    rig_begin(1, NULL);
    corf_cuda_options options = CORF_CUDA_OPTIONS_INIT;
    options.device = FAKE_GPUS;
    corf_cuda *second;
    assert_fails(corf_cuda_open(rig.comm, &options, &second), CORF_INVALID, "there is no GPU 2");
    options.device = 1;
    assert_ok(corf_cuda_open(rig.comm, &options, &second));
    void *values = rig.values.device;
    assert_fails(corf_cuda_pull_dense(second, rig.dense, values, VALUES, CORF_FLOAT32, NULL),
                 CORF_INVALID, "are on GPU 0, and this corf_cuda is for GPU 1");
    assert_fails(corf_cuda_pull_sparse(second, rig.sparse, rig.lookup, values, 0, NULL),
                 CORF_INVALID, "another corf_cuda's");
    assert_ok(corf_cuda_close(second));

    assert_ok(gpu_choose(1));
    assert_ok(push_dense());
    assert_ok(pull_dense());
    int device;
    assert_ok(gpu_current(&device));
    assert_int_equal(device, 1);
    rig_end();
}

static void a_forked_child_is_told_so(void **state)
{
    (void)state;
    rig_begin(1, NULL);
    pid_t child = fork();
    if (child == 0)
        _exit(pull_dense());
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(WEXITSTATUS(status), CORF_FORKED);
    rig_end();
}

static corf_status train(corf_cuda **cuda)
{
    corf_cuda_options options = CORF_CUDA_OPTIONS_INIT;
    options.buffer_bytes = 0;
    TRY(corf_cuda_open(rig.comm, &options, cuda));
    rig.cuda = *cuda;
    TRY(corf_cuda_lookup_open(rig.cuda, &rig.lookup));
    TRY(set_bags(2, 1, NULL));
    TRY(pull_sparse());
    TRY(set_bags(KEYS, 8, NULL));
    TRY(push_sparse());
    TRY(push_dense());
    TRY(pull_dense());
    return corf_cuda_lookup_close(rig.lookup);
}

/* False when the run made fewer calls than that. */
static bool fail_call(size_t number)
{
    rig_begin(2, NULL);
    assert_ok(corf_cuda_close(rig.cuda));
    fake_gpu.failing_call = fake_gpu.calls + number;
    corf_cuda *cuda;
    corf_status trained = train(&cuda);
    if (trained != CORF_OK)
        assert_contains(corf_last_error(), "as the test asked");
    corf_status closed = corf_cuda_close(cuda);
    bool failed = fake_gpu.calls >= fake_gpu.failing_call;
    assert_int_equal(trained != CORF_OK || closed != CORF_OK, failed);
    fake_gpu.failing_call = 0;
    rig.cuda = NULL;
    if (trained != CORF_OK || !failed) {
        rig_end();
    } else { /* a close that cannot tell whether the GPU is done must not free its memory */
        assert_contains(corf_last_error(), "as the test asked");
        assert_ok(gpu_synchronize());
        fake_gpu_end();
        corf_free(rig.comm);
    }
    return failed;
}

static void the_failure_of_any_call_is_reported_and_leaks_nothing(void **state)
{
    (void)state;
    size_t number = 1;
    while (fail_call(number))
        number++;
    assert_true(number > 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_arrays_and_tables_are_refused),
        cmocka_unit_test(bad_lookups_are_refused),
        cmocka_unit_test(bad_offsets_are_found_on_the_device),
        cmocka_unit_test(a_stream_that_is_being_captured_is_refused),
        cmocka_unit_test(each_corf_cuda_keeps_to_its_own_gpu),
        cmocka_unit_test(a_forked_child_is_told_so),
        cmocka_unit_test(the_failure_of_any_call_is_reported_and_leaks_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
