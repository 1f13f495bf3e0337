#include "tests/unit/cuda/rig.h"

test_rig rig;

void assert_result_at(corf_status found, corf_status expected, const char *text, const char *file,
                      int line)
{
    if (found != expected) {
        print_error("%s, not %s: %s\n", status_name(found), status_name(expected),
                    corf_last_error());
        fail_at(file, line);
    }
    assert_contains_at(corf_last_error(), text, file, line);
}

void rig_begin(uint64_t seed, const corf_cuda_options *options)
{
    fake_gpu_begin(seed);
    assert_ok(corf_start(NULL, &rig.comm));
    rig.sparse = new_sparse_table(rig.comm, DIM);
    rig.dense = new_dense_table(rig.comm, VALUES);
    assert_ok(gpu_stream_new(&rig.stream));
    rig.keys = array_new(KEYS, sizeof(uint64_t));
    rig.ones = array_new(VALUES, sizeof(float));
    rig.values = array_new(VALUES, sizeof(float));
    for (size_t i = 0; i < KEYS; i++)
        ((uint64_t *)rig.keys.host)[i] = i % DISTINCT;
    for (size_t i = 0; i < VALUES; i++)
        ((float *)rig.ones.host)[i] = 1;
    array_upload(rig.keys, rig.stream);
    array_upload(rig.ones, rig.stream);
    assert_ok(corf_cuda_open(rig.comm, options, &rig.cuda));
    assert_ok(corf_cuda_lookup_open(rig.cuda, &rig.lookup));
    assert_ok(corf_cuda_lookup_set(rig.lookup, rig.keys.device, KEYS, NULL, rig.stream));
    await_stream(rig.stream);
}

void rig_end(void)
{
    assert_ok(corf_cuda_close(rig.cuda));
    assert_ok(gpu_synchronize()); /* work on memory that was freed too soon would fault */
    array_free(rig.keys);
    array_free(rig.ones);
    array_free(rig.values);
    assert_ok(gpu_stream_free(rig.stream));
    assert_int_equal(fake_gpu.live, 0);
    fake_gpu_end();
    corf_free(rig.comm);
}

corf_status push_sparse(void)
{
    return corf_cuda_push_sparse(rig.cuda, rig.sparse, rig.lookup, rig.ones.device, CORF_FLOAT32,
                                 rig.stream);
}

corf_status push_dense(void)
{
    return corf_cuda_push_dense(rig.cuda, rig.dense, rig.ones.device, VALUES, CORF_FLOAT32,
                                rig.stream);
}

corf_status pull_sparse(void)
{
    return corf_cuda_pull_sparse(rig.cuda, rig.sparse, rig.lookup, rig.values.device, CORF_FLOAT32,
                                 rig.stream);
}

corf_status pull_dense(void)
{
    return corf_cuda_pull_dense(rig.cuda, rig.dense, rig.values.device, VALUES, CORF_FLOAT32,
                                rig.stream);
}

float stored(corf_table *table)
{
    const uint64_t key = 0;
    float values[VALUES];
    bool dense = corf_table_is_dense(table);
    corf_pull_request request = {table, dense ? NULL : &key, dense ? VALUES : 1, values, NULL};
    assert_ok(corf_pull(rig.comm, &request, 1));
    return values[0];
}
