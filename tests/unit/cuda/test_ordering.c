/* Buffers, streams and waits, on the fake GPU. */
#include "tests/unit/cuda/bandwidth.h"
#include "tests/unit/cuda/random.h"
#include "tests/unit/cuda/rig.h"

/* Each buffer holds one dense pull or push. With the stream held, a wait soon times out. */
static void begin_held(void)
{
    corf_cuda_options options = CORF_CUDA_OPTIONS_INIT;
    options.buffer_bytes = 0;
    options.timeout = 0.2;
    rig_begin(1, &options);
    fake_gpu_hold(rig.stream, true);
}

static void only_distinct_rows_cross_the_bus(void **state)
{
    (void)state;
    rig_begin(1, NULL);
    size_t rows = sizeof(float) * DISTINCT * DIM;
    fake_gpu.copied_bytes = 0;
    assert_ok(push_sparse());
    assert_ok(pull_sparse());
    assert_in_range(fake_gpu.copied_bytes, 2 * rows, 2 * rows + 256); /* and the push's verdict */
    assert_int_equal(stand_in.keys, 2 * DISTINCT);
    rig_end();
}

static void many_tables_share_a_round_trip(void **state)
{
    (void)state;
    rig_begin(1, NULL);
    assert_ok(push_sparse());
    assert_ok(push_dense());
    array other = array_new(VALUES, sizeof(uint16_t));
    corf_cuda_pull_request requests[] = {
        {rig.sparse, rig.lookup, rig.values.device, 0, CORF_FLOAT32},
        {rig.dense, NULL, other.device, VALUES, CORF_FLOAT16},
    };
    assert_ok(corf_cuda_pull(rig.cuda, requests, COUNT_OF(requests), rig.stream));
    array_download(rig.values, rig.stream);
    array_download(other, rig.stream);
    await_stream(rig.stream);
    assert_int_equal(stand_in.pulls, 1);
    for (size_t i = 0; i < VALUES; i++) {
        assert_true(((float *)rig.values.host)[i] * DISTINCT == KEYS);
        assert_int_equal(((uint16_t *)other.host)[i], 0x3c00);
    }
    array_free(other);
    rig_end();
}

static void calls_do_not_wait_for_a_busy_stream(void **state)
{
    (void)state;
    corf_cuda_options options = CORF_CUDA_OPTIONS_INIT;
    options.timeout = 5;
    rig_begin(1, &options);
    fake_gpu_hold(rig.stream, true);
    for (int i = 0; i < 10; i++)
        assert_ok(i % 2 ? pull_sparse() : pull_dense());
    for (int i = 0; i < 10; i++)
        assert_ok(i % 2 ? push_sparse() : push_dense());
    assert_ok(corf_cuda_lookup_set(rig.lookup, rig.keys.device, KEYS, NULL, rig.stream));
    assert_int_equal(stand_in.pushes, 0);
    fake_gpu_hold(rig.stream, false);
    assert_ok(gpu_synchronize());
    assert_ok(corf_cuda_flush(rig.cuda));
    assert_int_equal(stand_in.pushes, 10);
    rig_end();
}

static void a_third_pull_waits_for_a_buffer(void **state)
{
    (void)state;
    begin_held();
    assert_ok(pull_dense());
    assert_ok(pull_dense());
    assert_fails(pull_dense(), CORF_TIMEOUT, "waiting for GPU 0 to get to an earlier pull");
    fake_gpu_hold(rig.stream, false);
    await_stream(rig.stream);
    assert_ok(pull_dense());
    await_stream(rig.stream);
    rig_end();
}

static void a_third_push_waits_for_a_buffer_and_none_is_lost(void **state)
{
    (void)state;
    begin_held();
    assert_ok(push_dense());
    assert_ok(push_dense());
    assert_fails(push_dense(), CORF_TIMEOUT, "waiting for GPU 0 to get to a push");
    assert_fails(corf_cuda_flush(rig.cuda), CORF_TIMEOUT, "a push");
    fake_gpu_hold(rig.stream, false);
    assert_ok(gpu_synchronize());
    assert_ok(corf_cuda_flush(rig.cuda));
    assert_true(stored(rig.dense) == 2);
    rig_end();
}

static void a_lookup_is_not_overwritten_while_any_stream_needs_it(void **state)
{
    (void)state;
    begin_held();
    assert_ok(pull_sparse());
    assert_ok(corf_cuda_pull_sparse(rig.cuda, rig.sparse, rig.lookup, rig.ones.device, CORF_FLOAT32,
                                    NULL));
    assert_ok(corf_cuda_lookup_set(rig.lookup, rig.keys.device, 3, NULL, NULL));
    const uint64_t *keys;
    size_t count;
    assert_fails(corf_cuda_lookup_keys(rig.lookup, &keys, &count), CORF_TIMEOUT, "a lookup's keys");
    fake_gpu_hold(rig.stream, false);
    assert_ok(gpu_synchronize());
    assert_ok(corf_cuda_lookup_keys(rig.lookup, &keys, &count));
    assert_int_equal(count, 3);
    assert_memory_equal(keys, rig.keys.host, count * sizeof *keys);
    rig_end();
}

static void a_lookup_in_use_neither_grows_nor_closes(void **state)
{
    (void)state;
    begin_held();
    assert_ok(corf_cuda_lookup_open(rig.cuda, &rig.lookup));
    assert_ok(corf_cuda_lookup_set(rig.lookup, rig.keys.device, 1, NULL, rig.stream));
    assert_fails(corf_cuda_lookup_set(rig.lookup, rig.keys.device, KEYS, NULL, rig.stream),
                 CORF_TIMEOUT, "the last use of a lookup");
    assert_fails(corf_cuda_lookup_close(rig.lookup), CORF_TIMEOUT, "the last use of a lookup");
    fake_gpu_hold(rig.stream, false);
    assert_ok(gpu_synchronize());
    rig_end();
}

static bool say_yes(void *asked)
{
    assert_fails(corf_cuda_flush(rig.cuda), CORF_INVALID, "from within one of its own calls");
    ++*(int *)asked;
    return true;
}

static void a_wait_can_be_interrupted(void **state)
{
    (void)state;
    int asked = 0;
    corf_cuda_options options = CORF_CUDA_OPTIONS_INIT;
    options.interrupted = say_yes;
    options.context = &asked;
    rig_begin(1, &options);
    fake_gpu_hold(rig.stream, true);
    assert_ok(push_dense());
    assert_fails(corf_cuda_flush(rig.cuda), CORF_INTERRUPTED, "interrupted while waiting");
    assert_int_equal(asked, 1);
    fake_gpu_hold(rig.stream, false);
    assert_ok(gpu_synchronize());
    rig_end();
    assert_int_equal(stand_in.pushes, 1); /* by the close */
}

static void a_push_that_the_communicator_has_no_room_for_stays_queued(void **state)
{
    (void)state;
    rig_begin(1, NULL);
    assert_ok(push_dense());
    stand_in.refusal = CORF_TIMEOUT;
    assert_fails(corf_cuda_flush(rig.cuda), CORF_TIMEOUT, "the stand-in refuses");
    assert_ok(corf_cuda_flush(rig.cuda));
    assert_true(stored(rig.dense) == 1);
    rig_end();
}

static void a_refused_push_is_reported_once_and_holds_up_no_other(void **state)
{
    (void)state;
    rig_begin(1, NULL);
    fake_gpu_hold(rig.stream, true);
    assert_ok(push_sparse());
    assert_ok(push_dense());
    fake_gpu_hold(rig.stream, false);
    stand_in.refusal = CORF_LIMIT;
    assert_fails(pull_dense(), CORF_LIMIT, "an earlier push from the GPU: the stand-in refuses");
    assert_true(stored(rig.sparse) == 0 && stored(rig.dense) == 1);
    assert_ok(pull_dense());
    rig_end();
}

static void dropped_pushes_never_arrive(void **state)
{
    (void)state;
    rig_begin(1, NULL);
    assert_ok(push_sparse());
    assert_ok(corf_cuda_drop_pushes(rig.cuda));
    assert_ok(push_dense());
    assert_ok(corf_cuda_flush(rig.cuda));
    assert_true(stored(rig.sparse) == 0 && stored(rig.dense) == 1);
    rig_end();
}

static void steady_training_allocates_nothing(void **state)
{
    (void)state;
    rig_begin(1, NULL);
    size_t live = 0;
    size_t allocations = 0;
    for (size_t step = 0; step < 50; step++) {
        assert_ok(corf_cuda_lookup_set(rig.lookup, rig.keys.device, KEYS - step, NULL, rig.stream));
        assert_ok(pull_sparse());
        assert_ok(push_sparse());
        if (step == 0) {
            live = fake_gpu.live;
            allocations = fake_gpu.allocations;
        }
    }
    assert_int_equal(fake_gpu.allocations, allocations);
    assert_int_equal(fake_gpu.live, live);
    rig_end();
}

enum { CALLS = 40, STREAMS = 3 };

/* A program that never waits. It knows what each pull must give, and checks that at the end. */
typedef struct program {
    gpu_stream streams[STREAMS];
    size_t first, count; /* the lookup's keys, among the batch's */
    float rows[DISTINCT];
    size_t pulls;
    array pulled[CALLS];
    float expected[CALLS][KEYS];
} program;

static void make_random_call(program *run, uint64_t *dice)
{
    gpu_stream stream = run->streams[random_below(dice, STREAMS)];
    uint64_t choice = random_below(dice, 5);
    if (choice == 0) {
        run->first = random_below(dice, KEYS);
        run->count = 1 + random_below(dice, MIN(KEYS - run->first, 2 * DISTINCT));
        const uint64_t *keys = (const uint64_t *)rig.keys.device + run->first;
        assert_ok(corf_cuda_lookup_set(rig.lookup, keys, run->count, NULL, stream));
    } else if (choice <= 2) {
        assert_ok(corf_cuda_push_sparse(rig.cuda, rig.sparse, rig.lookup, rig.ones.device,
                                        CORF_FLOAT32, stream));
        for (size_t i = 0; i < run->count; i++)
            run->rows[(run->first + i) % DISTINCT]++;
    } else {
        array into = run->pulled[run->pulls] = array_new(run->count * DIM, sizeof(float));
        assert_ok(corf_cuda_pull_sparse(rig.cuda, rig.sparse, rig.lookup, into.device, CORF_FLOAT32,
                                        stream));
        array_download(into, stream);
        for (size_t i = 0; i < run->count; i++)
            run->expected[run->pulls][i] = run->rows[(run->first + i) % DISTINCT];
        run->pulls++;
    }
}

static void check_random_program(uint64_t seed)
{
    corf_cuda_options options = CORF_CUDA_OPTIONS_INIT;
    options.buffer_bytes = seed % 4 * 512;
    rig_begin(seed, &options);
    program *run = zeros(1, sizeof *run);
    run->count = KEYS;
    run->streams[1] = rig.stream;
    assert_ok(gpu_stream_new(&run->streams[2]));
    uint64_t dice = ~seed;
    for (size_t call = 0; call < CALLS; call++)
        make_random_call(run, &dice);
    assert_ok(corf_cuda_close(rig.cuda));
    rig.cuda = NULL;
    assert_ok(gpu_synchronize());
    for (size_t pull = 0; pull < run->pulls; pull++) {
        const float *values = run->pulled[pull].host;
        for (size_t i = 0; i < run->pulled[pull].size / sizeof(float); i++)
            if (values[i] != run->expected[pull][i / DIM])
                fail_msg("seed %d, pull %zu, value %zu: %g", (int)seed, pull, i, values[i]);
        array_free(run->pulled[pull]);
    }
    assert_true(stored(rig.sparse) == run->rows[0]);
    assert_ok(gpu_stream_free(run->streams[2]));
    free(run);
    rig_end();
}

static void results_are_right_in_whatever_order_the_streams_run(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 100; seed++)
        check_random_program(seed);
}

/* What it prints here is the fake's speed, which means nothing. */
static void the_benchmark_makes_valid_calls(void **state)
{
    (void)state;
    rig_begin(2, NULL);
    report_bandwidth(rig.comm, rig.cuda, 8);
    assert_true(stand_in.pulls > 0);
    assert_int_equal(stand_in.pushes, stand_in.pulls);
    rig_end();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_distinct_rows_cross_the_bus),
        cmocka_unit_test(many_tables_share_a_round_trip),
        cmocka_unit_test(calls_do_not_wait_for_a_busy_stream),
        cmocka_unit_test(a_third_pull_waits_for_a_buffer),
        cmocka_unit_test(a_third_push_waits_for_a_buffer_and_none_is_lost),
        cmocka_unit_test(a_lookup_is_not_overwritten_while_any_stream_needs_it),
        cmocka_unit_test(a_lookup_in_use_neither_grows_nor_closes),
        cmocka_unit_test(a_wait_can_be_interrupted),
        cmocka_unit_test(a_push_that_the_communicator_has_no_room_for_stays_queued),
        cmocka_unit_test(a_refused_push_is_reported_once_and_holds_up_no_other),
        cmocka_unit_test(dropped_pushes_never_arrive),
        cmocka_unit_test(steady_training_allocates_nothing),
        cmocka_unit_test(results_are_right_in_whatever_order_the_streams_run),
        cmocka_unit_test(the_benchmark_makes_valid_calls),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
