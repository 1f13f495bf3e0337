/* Optimizers, initializers and row arithmetic: right, and the same bits on every vector unit. */
#include "tests/unit/kvstore/stores.h"

#include <fenv.h>
#include <float.h>
#include <math.h>
#include <xxhash.h>

#include "common/numeric/rows.h"
#include "common/numeric/vector.h"
#include "common/table/optimizer_spec.h"
#include "kvstore/update/row_updater.h"

enum { DIM = 21, VARIANTS = 14 };

static corf_optimizer variant(size_t number)
{
    corf_optimizer variants[VARIANTS] = {
        corf_sgd(0.01),
        corf_sgd(0.01),
        corf_sgd(0.01),
        corf_adagrad(0.05),
        corf_adagrad(0.05),
        corf_rowwise_adagrad(0.05),
        corf_adam(0.01),
        corf_adam(0.01),
        corf_adam(0.01),
        corf_ftrl(0.05),
        corf_ftrl(0.05),
        corf_sum(),
        corf_paddle_adagrad(0.05),
        corf_rowwise_adagrad(0.05),
    };
    variants[1].momentum = variants[2].momentum = 0.9;
    variants[2].nesterov = variants[8].decoupled = true;
    variants[2].weight_decay = variants[4].weight_decay = variants[7].weight_decay =
        variants[8].weight_decay = 0.1;
    variants[4].initial_accumulator = variants[13].initial_accumulator = 0.5;
    variants[10].l1 = variants[10].l2 = variants[10].beta = 0.3;
    variants[11].min_weight = variants[13].min_weight = -0.5;
    variants[11].max_weight = variants[13].max_weight = 0.75;
    return variants[number];
}

static row_updater *new_updater(uint32_t dim, corf_optimizer optimizer, corf_init init)
{
    corf_table_options options = sparse_options(dim, optimizer);
    options.init = init;
    table_spec spec = spec_of(options);
    row_updater *updater;
    MUST(row_updater_new(&spec, &updater));
    return updater;
}

/* One weight in float64, by the formulas of the manual. `mean_square` is of the row's gradient. */
typedef struct reference {
    double w, sum, first, second;
} reference;

static double reference_step(reference *r, const corf_optimizer *o, double g, double mean_square,
                             int t)
{
    g += o->decoupled ? 0 : o->weight_decay * r->w;
    double before = r->sum;
    double initial = o->initial_accumulator;
    switch (o->kind) {
    case CORF_SGD:
        r->first = o->momentum * r->first + g;
        return r->w - o->lr * (o->nesterov ? g + o->momentum * r->first : r->first);
    case CORF_ADAGRAD:
    case CORF_ROWWISE_ADAGRAD:
        r->sum += o->kind == CORF_ADAGRAD ? g * g : mean_square;
        return r->w - o->lr * g / (sqrt(initial + r->sum) + o->eps);
    case CORF_ADAM:
        r->first = o->beta1 * r->first + (1 - o->beta1) * g;
        r->second = o->beta2 * r->second + (1 - o->beta2) * g * g;
        return r->w * (o->decoupled ? 1 - o->lr * o->weight_decay : 1) -
               o->lr * r->first / (1 - pow(o->beta1, t)) /
                   (sqrt(r->second / (1 - pow(o->beta2, t))) + o->eps);
    case CORF_FTRL:
        r->sum += g * g;
        r->first += g - (sqrt(initial + r->sum) - sqrt(initial + before)) / o->lr * r->w;
        if (fabs(r->first) <= o->l1)
            return 0;
        return (copysign(o->l1, r->first) - r->first) /
               ((o->beta + sqrt(initial + r->sum)) / o->lr + o->l2);
    case CORF_PADDLE_ADAGRAD:
        r->sum += mean_square;
        return r->w - o->lr * g * sqrt(initial / (initial + before));
    default:
        return r->w + g;
    }
}

static void assert_follows_reference(size_t number, float divisor, int steps, double tolerance)
{
    corf_optimizer optimizer = variant(number);
    row_updater *updater = new_updater(DIM, optimizer, corf_uniform(-0.5, 0.5));
    float row[3 * DIM + 2];
    row_updater_initial_values(updater, 1, row);
    row_updater_reset_state(updater, row);
    reference exact[DIM];
    for (size_t d = 0; d < DIM; d++)
        exact[d] = (reference){.w = row[d]};
    uint64_t random = number;
    for (int t = 1; t <= steps; t++) {
        float *gradient = random_floats(&random, DIM);
        row_updater_apply(updater, &(float *){row}, gradient, 1, optimizer.lr, divisor, false);
        double mean_square = 0;
        for (size_t d = 0; d < DIM; d++)
            mean_square += pow((double)gradient[d] / divisor, 2) / DIM;
        for (size_t d = 0; d < DIM; d++) {
            double w = reference_step(&exact[d], &optimizer, (double)gradient[d] / divisor,
                                      mean_square, t);
            exact[d].w = fmin(fmax(w, optimizer.min_weight), optimizer.max_weight);
            if (!(fabs(row[d] - exact[d].w) <= tolerance))
                fail_msg("variant %zu, step %d: %.9f, not %.9f", number, t, row[d], exact[d].w);
        }
        free(gradient);
    }
    row_updater_free(updater);
}

static void optimizers_follow_float64(void **state)
{
    (void)state;
    for (size_t number = 0; number < VARIANTS; number++) {
        assert_follows_reference(number, 1, 100, 1e-6);
        assert_follows_reference(number, 3, 100, 1e-6);
    }
    assert_follows_reference(6, 1, 20000, 1e-4); /* Adam, until its corrections reach 1 */
}

static void optimizers_give_the_values_of_paddles_tests(void **state)
{
    (void)state;
    corf_optimizer optimizers[] = {corf_sgd(0.1), corf_paddle_adagrad(0.1), corf_adam(0.1)};
    optimizers[1].initial_accumulator = 0.2;
    const float gradient[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10};
    for (size_t i = 0; i < COUNT_OF(optimizers); i++) {
        row_updater *updater = new_updater(10, optimizers[i], corf_zeros());
        float row[32] = {0};
        row_updater_reset_state(updater, row);
        row_updater_apply(updater, &(float *){row}, gradient, 1, 0.1, 1, false);
        for (size_t d = 0; d < 10; d++)
            assert_true(fabs(row[d] + (i == 2 ? 0.1 : 0.1 * gradient[d])) <= 1e-7);
        assert_true(i != 1 || row[10] == 38.5F);
        row_updater_free(updater);
    }
}

static void nothing_to_learn_leaves_rows_finite(void **state)
{
    (void)state;
    for (size_t number = 0; number < VARIANTS; number++) {
        corf_optimizer optimizer = variant(number);
        if (optimizer.kind == CORF_FTRL)
            optimizer.initial_accumulator = 0;
        row_updater *updater = new_updater(2, optimizer, corf_zeros());
        float row[8] = {0};
        row_updater_reset_state(updater, row);
        row_updater_apply(updater, &(float *){row}, (float[]){0, 1e-30F}, 1, 0.1, 1, false);
        row_updater_apply(updater, &(float *){row}, (float[]){0, 1}, 1, 0, 1, false);
        assert_int_equal(floats_find_nonfinite(row, 8), 8);
        row_updater_free(updater);
    }
}

static float any_size(uint64_t *random)
{
    const float sizes[] = {0, 1e-30F, 1, 8e9F, 2e19F, 1e30F, FLT_MAX};
    uint64_t bits = hash_key(++*random);
    return sizes[bits % COUNT_OF(sizes)] * (bits >> 63 ? -1.0F : 1.0F);
}

/* Returns how many of the steps were undone. */
static size_t take_extreme_steps(corf_optimizer optimizer, size_t steps)
{
    static uint64_t random;
    size_t kept = 0;
    for (size_t trial = 0; trial < steps; trial++) {
        row_updater *updater = new_updater(1, optimizer, corf_zeros());
        size_t floats = row_updater_row_floats(updater);
        float row[16] = {0};
        assert_true(floats <= COUNT_OF(row));
        for (size_t i = 0; i < floats; i++)
            row[i] = any_size(&random);
        row_updater_note_row(updater, row);
        float before[COUNT_OF(row)];
        memcpy(before, row, sizeof row);
        float gradient = trial % 101 == 0 ? INFINITY : any_size(&random);
        if (row_updater_apply(updater, &(float *){row}, &gradient, 1, fabsf(any_size(&random)), 1,
                              false) == 0) {
            assert_memory_equal(row, before, sizeof row);
            kept++;
        }
        assert_int_equal(floats_find_nonfinite(row, floats), floats);
        row_updater_free(updater);
    }
    return kept;
}

static void no_step_leaves_a_nan_or_an_infinity(void **state)
{
    (void)state;
    size_t kept = 0;
    for (size_t number = 0; number < VARIANTS; number++)
        kept += take_extreme_steps(variant(number), 2000);
    assert_in_range(kept, 1000, 2000 * VARIANTS - 1000);
}

/* Takes three steps on a row of zeros, and returns a digest of it. */
static uint64_t step_with_defaults(const optimizer_type *type, double momentum, uint32_t dim)
{
    corf_optimizer settings = type->defaults;
    settings.momentum = momentum;
    row_updater *updater = new_updater(dim, settings, corf_zeros());
    size_t floats = row_updater_row_floats(updater);
    size_t padding = (size_t)4 * dim;
    float *row = calloc(floats + padding, sizeof *row);
    uint64_t random = dim;
    float *gradient = random_floats(&random, dim);
    row_updater_reset_state(updater, row);
    for (int step = 0; step < 3; step++)
        assert_int_equal(row_updater_apply(updater, &row, gradient, 1, type->defaults.lr, 1, false),
                         1);
    for (size_t d = 0; d < dim; d++)
        if (row[d] == 0 || (row[d] * gradient[d] > 0) != (type->defaults.kind == CORF_SUM))
            fail_msg("%s moves a weight to %g for a gradient of %g", type->name, row[d],
                     gradient[d]);
    for (size_t i = floats; i < floats + padding; i++)
        if (row[i] != 0)
            fail_msg("%s writes more state than it declares", type->name);
    if (row[floats - 1] == 0)
        fail_msg("%s declares more state than it writes", type->name);
    uint64_t digest = XXH3_64bits(row, floats * sizeof *row);
    free(gradient);
    free(row);
    row_updater_free(updater);
    return digest;
}

/* This covers a new optimizer as soon as it has its row in common/table/optimizer_spec.c. */
static void every_optimizer_keeps_to_its_description(void **state)
{
    (void)state;
    for (const optimizer_type *const *type = optimizer_types; *type; type++) {
        assert_ptr_equal(optimizer_type_of((*type)->defaults.kind), *type);
        take_extreme_steps((*type)->defaults, 2000);
        for (uint32_t dim = 1; dim <= 2 * LANES + 1; dim++) {
            uint64_t digests[VECTOR_UNITS];
            for (vector_unit unit = VECTOR_PORTABLE; unit < VECTOR_UNITS; unit++) {
                vector_unit_limit(unit);
                digests[unit] = step_with_defaults(*type, 0, dim);
                if ((*type)->takes.momentum != 0)
                    digests[unit] ^= step_with_defaults(*type, 0.5, dim);
                assert_int_equal(digests[unit], digests[VECTOR_PORTABLE]);
            }
        }
    }
}

static uint64_t digest_of_updates(uint32_t dim, const float *gradients)
{
    const corf_init inits[] = {corf_normal(0.1, 0.3), corf_uniform(-1e-38, 1e-38),
                               corf_constant(0.1)};
    uint64_t digest = 0;
    for (size_t number = 0; number < VARIANTS; number++) {
        row_updater *updater = new_updater(dim, variant(number), inits[number % 3]);
        size_t floats = row_updater_row_floats(updater);
        float *row = calloc(floats, sizeof *row);
        row_updater_initial_values(updater, dim, row);
        row_updater_reset_state(updater, row);
        float *rows[] = {row, NULL, row};
        row_updater_apply(updater, rows, gradients, 3, 0.1, 1, false);
        row_updater_apply(updater, rows, gradients, 3, 0.1, 3, false);
        row_updater_add(updater, rows, gradients, 1);
        digest = XXH3_64bits_withSeed(row, floats * sizeof *row, digest);
        free(row);
        row_updater_free(updater);
    }
    return digest;
}

static uint64_t digest_of_rows(uint32_t dim, const float *from)
{
    float *out = calloc((size_t)3 * dim, sizeof *out);
    rows_gather(out, from, (uint32_t[]){2, 0, 2}, 3, dim);
    rows_accumulate(out, from, (uint32_t[]){1, 1, 0}, 3, dim);
    floats_difference(out, out, from, 3, (size_t)3 * dim);
    floats_add(out, from, (size_t)3 * dim);
    uint64_t digest = XXH3_64bits(out, sizeof *out * 3 * dim);
    free(out);
    return digest;
}

enum { WIDEST = 300 };

static uint64_t digest_of_all(const float *gradients)
{
    uint64_t digest = 0;
    for (uint32_t dim = 1; dim <= WIDEST; dim += dim < 80 ? 1 : 11)
        digest =
            hash_key(digest ^ digest_of_updates(dim, gradients)) ^ digest_of_rows(dim, gradients);
    return digest;
}

/* The digest also pins the bits for every compiler and processor, and for later versions. */
static void every_unit_width_and_mode_gives_the_same_bits(void **state)
{
    (void)state;
    const uint64_t pinned = UINT64_C(0x73b78f5f5bcca0de);
    uint64_t random = 5;
    float *gradients = random_floats(&random, (size_t)3 * WIDEST);
    for (size_t i = 0; i < (size_t)3 * WIDEST; i += 3)
        gradients[i] *= i % 2 ? 1e-20F : 1e-39F; /* subnormal when squared, and as they are */
    for (vector_unit unit = VECTOR_PORTABLE; unit < VECTOR_UNITS; unit++) {
        vector_unit_limit(unit);
        if (vector_unit_best() != unit)
            print_message("this processor lacks vector unit %d\n", unit);
        assert_int_equal(digest_of_all(gradients), pinned);
        fesetround(FE_UPWARD);
#ifdef __x86_64__
        _mm_setcsr(_mm_getcsr() | 0x8040); /* flush to zero, and take subnormals for zero */
#endif
        uint64_t digest = digest_of_all(gradients);
        volatile float one = 1;
        volatile bool mode_kept = one + one * 1e-10F > 1;
        fesetenv(FE_DFL_ENV);
        assert_true(mode_kept);
        assert_int_equal(digest, pinned);
    }
    free(gradients);
}

static void rows_are_gathered_and_summed_in_order(void **state)
{
    (void)state;
    uint64_t random = 9;
    for (uint32_t dim = 1; dim <= WIDEST; dim++) {
        float *from = random_floats(&random, (size_t)3 * dim);
        float *out = calloc((size_t)3 * dim, sizeof *out);
        rows_gather(out, from, (uint32_t[]){2, 0, 2}, 3, dim);
        assert_memory_equal(out + dim, from, dim * sizeof *out);
        rows_accumulate(out, from, (uint32_t[]){2, 2}, 2, dim);
        floats_difference(out + dim, out, from, 3, dim);
        floats_add(out, from, dim);
        for (size_t d = 0; d < dim; d++) {
            float third = from[2 * dim + d];
            assert_true(out[2 * dim + d] == third + from[d] + from[dim + d]);
            assert_true(out[dim + d] == (third - from[d]) / 3 && out[d] == third + from[d]);
        }
        free(from);
        free(out);
    }
}

static void the_first_nonfinite_value_is_found(void **state)
{
    (void)state;
    static float values[3000] = {3.4e38F, -3.4e38F, 1e-45F};
    assert_int_equal(floats_find_nonfinite(values, 3000), 3000);
    for (size_t at = 2999; at > 40; at -= 37) {
        values[at] = (float[]){NAN, INFINITY, -INFINITY}[at % 3];
        assert_int_equal(floats_find_nonfinite(values, 3000), at);
        assert_int_equal(floats_find_nonfinite(values, at - 1), at - 1);
    }
}

/* The mean of x^power over many keys, of x times its neighbour for a power of 0. */
static double moment(corf_init init, int power)
{
    enum { KEYS = 20000 };
    row_updater *updater = new_updater(DIM, corf_sgd(1), init);
    double sum = 0;
    for (uint64_t key = 0; key < KEYS; key++) {
        float x[DIM];
        row_updater_initial_values(updater, key, x);
        for (size_t d = 0; d < DIM; d++) {
            assert_true(init.kind != CORF_UNIFORM || (x[d] >= init.a && x[d] < init.b));
            sum += power ? pow(x[d], power) : x[d] * x[(d + 1) % DIM];
        }
    }
    row_updater_free(updater);
    return sum / KEYS / DIM;
}

static void initial_values_have_their_distributions(void **state)
{
    (void)state;
    assert_float_equal(moment(corf_constant(2.5), 1), 2.5, 0);
    assert_float_equal(moment(corf_uniform(-1, 3), 1), 1, 0.01);
    assert_float_equal(moment(corf_uniform(-1, 1), 2), 1.0F / 3, 0.003);
    assert_float_equal(moment(corf_uniform(-1, 1), 0), 0, 0.003);
    assert_float_equal(moment(corf_uniform(1, 1 + 0x1p-22), 1), 1, 1e-6);
    assert_float_equal(moment(corf_normal(2, 3), 1), 2, 0.02);
    assert_float_equal(moment(corf_normal(0, 3), 2), 9, 0.1);
    assert_float_equal(moment(corf_normal(0, 1), 4), 3, 0.08);
    assert_float_equal(moment(corf_normal(0, 1), 0), 0, 0.01);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(optimizers_follow_float64),
        cmocka_unit_test(optimizers_give_the_values_of_paddles_tests),
        cmocka_unit_test(nothing_to_learn_leaves_rows_finite),
        cmocka_unit_test(no_step_leaves_a_nan_or_an_infinity),
        cmocka_unit_test(every_optimizer_keeps_to_its_description),
        cmocka_unit_test(every_unit_width_and_mode_gives_the_same_bits),
        cmocka_unit_test(rows_are_gathered_and_summed_in_order),
        cmocka_unit_test(the_first_nonfinite_value_is_found),
        cmocka_unit_test(initial_values_have_their_distributions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
