#include "tests/unit/kvstore/stores.h"

#include <math.h>

static corf_table_options everything(void)
{
    corf_table_options options = sparse_options(24, corf_adam(0.001));
    options.optimizer.weight_decay = 0.1;
    options.optimizer.decoupled = true;
    options.optimizer.scale_stale = true;
    options.optimizer.max_weight = 5;
    options.init = corf_uniform(-0.5, 0.25);
    options.schedule = (corf_schedule){CORF_EXPONENTIAL, true, 0.5, 100, 10, {0}};
    options.seed = 7;
    options.reduce = CORF_REDUCE_SUM;
    options.admit_after = 3;
    options.evict_after = 1000;
    options.max_rows = 5000;
    options.clicks = true;
    return options;
}

static void a_definition_is_described_in_full(void **state)
{
    (void)state;
    table_spec spec = spec_of(everything());
    char text[TABLE_SPEC_TEXT_SIZE];
    table_spec_describe(&spec, text);
    assert_string_equal(text, "sparse, dim=24, Adam(weight_decay=0.1, eps=1e-08, beta1=0.9, "
                              "beta2=0.999, max_weight=5, decoupled, scale_stale), Uniform(-0.5, "
                              "0.25), seed=7, reduce=sum, admit_after=3, evict_after=1000, "
                              "max_rows=5000, clicks");
    assert_int_equal(table_spec_row_bytes(&spec), (3 * 24 + 2 + 2) * 4);
}

static void definitions_agree_whatever_the_rate_but_not_by_a_last_bit(void **state)
{
    (void)state;
    corf_table_options options = everything();
    table_spec first = spec_of(options);
    options.optimizer.lr = 3;
    options.schedule = (corf_schedule){0};
    table_spec second = spec_of(options);
    assert_true(table_spec_equal(&first, &second));
    options.optimizer.beta2 = nextafter(0.999, 1);
    second = spec_of(options);
    assert_false(table_spec_equal(&first, &second));
}

static void version_1_is_written_and_read_as_ever(void **state)
{
    (void)state;
    static const uint8_t sample[] =
        "\x08\x01\x12\x03\x65\x6d\x62\x20\x18\x31\x07\x00\x00\x00\x00\x00\x00\x00\x38\x01\x40\x03"
        "\x50\x01\x58\x01\x61\xfc\xa9\xf1\xd2\x4d\x62\x50\x3f\x71\x9a\x99\x99\x99\x99\x99\xb9\x3f"
        "\x81\x01\x3a\x8c\x30\xe2\x8e\x79\x45\x3e\x89\x01\xcd\xcc\xcc\xcc\xcc\xcc\xec\x3f\x91\x01"
        "\x2b\x87\x16\xd9\xce\xf7\xef\x3f\xb1\x01\x00\x00\x00\x00\x00\x00\xf0\xff\xb9\x01\x00\x00"
        "\x00\x00\x00\x00\x14\x40\xc0\x01\x02\xc9\x01\x00\x00\x00\x00\x00\x00\xe0\xbf\xd1\x01\x00"
        "\x00\x00\x00\x00\x00\xd0\x3f\xd8\x01\x01\xe0\x01\x01\xe9\x01\x00\x00\x00\x00\x00\x00\xe0"
        "\x3f\xf0\x01\x64\xf8\x01\x0a\x80\x02\x03\x90\x02\xe8\x07\x98\x02\x88\x27\xa0\x02\x01";
    table_spec spec = spec_of(everything());
    uint8_t bytes[TABLE_SPEC_MAX_ENCODED];
    assert_int_equal(table_spec_encode(&spec, bytes), sizeof sample - 1);
    assert_memory_equal(bytes, sample, sizeof sample - 1);
    table_spec read;
    MUST(table_spec_decode(&read, sample, sizeof sample - 1));
    assert_true(table_spec_equal(&spec, &read));
    assert_true(read.options.optimizer.lr == 0.001 && read.options.schedule.warmup_steps == 10);
}

static void damaged_bytes_are_refused_or_give_a_valid_definition(void **state)
{
    (void)state;
    table_spec spec = spec_of(everything());
    uint64_t random = 1;
    size_t refused = 0;
    for (int round = 0; round < 5000; round++) {
        uint8_t bytes[TABLE_SPEC_MAX_ENCODED];
        size_t size = table_spec_encode(&spec, bytes);
        bytes[random_below(&random, size)] = (uint8_t)random_below(&random, 256);
        table_spec read;
        if (table_spec_decode(&read, bytes, round % 4 ? size : random_below(&random, size)) !=
            CORF_OK)
            refused++;
        else
            MUST(table_spec_make(&read, read.name, read.dense, &read.options));
    }
    assert_true(refused > 1000);
}

#define assert_refused(dense, change, status, part)                                                \
    do {                                                                                           \
        corf_table_options options = sparse_options(4, corf_sgd(1));                               \
        change;                                                                                    \
        table_spec spec;                                                                           \
        assert_fails(table_spec_make(&spec, "t", dense, &options), status, part);                  \
    } while (0)

static void a_bad_option_is_named(void **state)
{
    (void)state;
    assert_refused(false, options.size = 0, CORF_INVALID, "CORF_TABLE_OPTIONS_INIT");
    assert_refused(false, options.dim = 0, CORF_INVALID, "table \"t\": dim");
    assert_refused(false, options.dim = 65537, CORF_LIMIT, "65536");
    assert_refused(false, options.optimizer.kind = 99, CORF_INVALID, "optimizer.kind");
    assert_refused(false, options.optimizer.lr = NAN, CORF_INVALID, "optimizer.lr");
    assert_refused(false, options.optimizer.beta1 = 0.5, CORF_INVALID, "beta1 is 0.5, but SGD");
    assert_refused(false, options.optimizer.momentum = 1, CORF_INVALID, "momentum");
    assert_refused(false, options.optimizer.nesterov = true, CORF_INVALID, "nesterov");
    assert_refused(false, options.optimizer = (corf_optimizer){0}, CORF_INVALID, "min_weight");
    assert_refused(false, options.optimizer.kind = CORF_ADAGRAD, CORF_INVALID, "eps");
    assert_refused(false, options.init = corf_uniform(1, 0), CORF_INVALID, "uniform");
    assert_refused(false, options.init = corf_normal(0, 1e38), CORF_INVALID, "finite");
    assert_refused(false, options.init = corf_values(NULL), CORF_INVALID, "dense");
    assert_refused(false, options.schedule.kind = CORF_COSINE, CORF_INVALID, "schedule.steps");
    assert_refused(false, options.admit_probability = 1.5, CORF_INVALID, "admit_probability");
    assert_refused(false, options.admit_after = 40000, CORF_LIMIT, "admit_after");
    assert_refused(true, options.clicks = true, CORF_INVALID, "clicks is for sparse");
    assert_refused(true, options.max_rows = 1, CORF_INVALID, "max_rows is for sparse");
    assert_refused(true, options.optimizer = corf_rowwise_adagrad(1), CORF_INVALID, "on rows");
    assert_refused(true, options.axes = 1, CORF_INVALID, "shape[0]");
    assert_refused(true,
                   (options.axes = 2, options.shape[0] = options.shape[1] = UINT64_C(1) << 32),
                   CORF_LIMIT, "2^36");

    table_spec spec = spec_of(everything());
    MUST(table_spec_check_partitions(&spec, 5000));
    spec.options.max_rows = 255;
    assert_fails(table_spec_check_partitions(&spec, 256), CORF_INVALID, "256 partitions");
}

static void a_name_is_short_text(void **state)
{
    (void)state;
    corf_table_options options = everything();
    table_spec spec;
    char name[CORF_MAX_NAME + 2] = "";
    assert_fails(table_spec_make(&spec, name, false, &options), CORF_INVALID, "needs a name");
    assert_fails(table_spec_make(&spec, "a\nb", false, &options), CORF_INVALID, "control");
    assert_fails(table_spec_make(&spec, "a\xc2\x9b", false, &options), CORF_INVALID, "control");
    MUST(table_spec_make(&spec, "layers/0 größe", false, &options));
    MUST(table_spec_make(&spec, memset(name, 'x', CORF_MAX_NAME), false, &options));
    name[CORF_MAX_NAME] = 'x';
    assert_fails(table_spec_make(&spec, name, false, &options), CORF_LIMIT, "255");
}

static void options_of_another_size_are_understood(void **state)
{
    (void)state;
    struct {
        corf_table_options options;
        uint64_t added;
    } newer;
    table_spec spec;
    corf_table_options_init(&newer.options, sizeof newer);
    newer.options.dim = 3;
    MUST(table_spec_make(&spec, "t", false, &newer.options));
    newer.added = 1;
    assert_fails(table_spec_make(&spec, "t", false, &newer.options), CORF_INVALID, "this version");
    newer.options.size = offsetof(corf_table_options, admit_after);
    newer.options.admit_after = 9;
    MUST(table_spec_make(&spec, "t", false, &newer.options));
    assert_int_equal(spec.options.admit_after, 0);
}

static void blocks_cover_a_dense_table_with_none_empty(void **state)
{
    (void)state;
    const uint64_t sizes[] = {1, 17, 4096, 4097, 8191, 1000003, CORF_MAX_DENSE_VALUES};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        corf_table_options options = CORF_TABLE_OPTIONS_INIT;
        options.axes = 1;
        options.shape[0] = sizes[i];
        table_spec spec;
        MUST(table_spec_make(&spec, "w", true, &options));
        assert_in_range(spec.options.dim, 1, DENSE_BLOCK_VALUES);
        assert_int_equal(spec.blocks, divide_up(sizes[i], spec.options.dim));
        assert_int_equal((uint32_t)spec.first_key, 0);
        uint8_t bytes[TABLE_SPEC_MAX_ENCODED];
        table_spec read;
        MUST(table_spec_decode(&read, bytes, table_spec_encode(&spec, bytes)));
        assert_true(table_spec_equal(&spec, &read) && read.first_key == spec.first_key);
    }
}

static void assert_factor(corf_schedule schedule, uint64_t step, double expected)
{
    double factor;
    MUST(corf_schedule_factor(&schedule, step, &factor));
    if (!(fabs(factor - expected) <= 1e-12 * expected + 1e-300))
        fail_msg("kind %d, step %zu: %.17g, not %.17g", schedule.kind, (size_t)step, factor,
                 expected);
}

static void schedules_follow_their_formulas(void **state)
{
    (void)state;
    for (uint64_t step = 0; step < 3000000; step += 1 + step / 7) {
        double x = (double)step / 1000;
        double count = (double)step + 1;
        corf_schedule s = {.rate = 0.3, .steps = 1000};
        assert_factor((s.kind = CORF_EXPONENTIAL, s), step, pow(0.3, x));
        assert_factor((s.kind = CORF_NATURAL_EXPONENTIAL, s), step, exp(-0.3 * x));
        assert_factor((s.kind = CORF_COSINE, s), step, 0.3 + 0.35 * (1 + cos(M_PI * fmin(x, 1))));
        assert_factor((s.kind = CORF_NOAM, s), step,
                      0.3 * fmin(1 / sqrt(count), count / pow(1000, 1.5)));
        assert_factor((s.kind = CORF_INVERSE_TIME, s), step, 1 / (1 + 0.3 * x));
        s.staircase = true;
        s.warmup_steps = 50;
        assert_factor(s, step + 50, 1 / (1 + 0.3 * floor(x)));
        assert_factor((corf_schedule){.warmup_steps = 50}, step, fmin(count / 50, 1));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_definition_is_described_in_full),
        cmocka_unit_test(definitions_agree_whatever_the_rate_but_not_by_a_last_bit),
        cmocka_unit_test(version_1_is_written_and_read_as_ever),
        cmocka_unit_test(damaged_bytes_are_refused_or_give_a_valid_definition),
        cmocka_unit_test(a_bad_option_is_named),
        cmocka_unit_test(a_name_is_short_text),
        cmocka_unit_test(options_of_another_size_are_understood),
        cmocka_unit_test(blocks_cover_a_dense_table_with_none_empty),
        cmocka_unit_test(schedules_follow_their_formulas),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
