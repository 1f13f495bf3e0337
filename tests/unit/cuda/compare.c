#include "tests/unit/cuda/compare.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/numeric/halves.h"
#include "communicator/cuda/bodies.h"
#include "tests/unit/cuda/random.h"

enum { PADDING_KEY = 7 };

static const corf_type types[] = {CORF_FLOAT32, CORF_FLOAT16, CORF_BFLOAT16};

static size_t pick(size_t *number, size_t choices)
{
    size_t choice = *number % choices;
    *number /= choices;
    return choice;
}

bool awkward_trial(size_t number, trial *found)
{
    static const size_t counts[] = {0, 1, 2, 31, 255, 256, 257, 1030};
    static const uint32_t dims[] = {1, 3, 8, 16, 33};
    static const trial forms[] = {
        {.dim = 0},
        {.dim = 1},
        {.dim = 1, .pooling = CORF_CUDA_POOL_SUM},
        {.dim = 1, .pooling = CORF_CUDA_POOL_SUM, .ragged = true},
        {.dim = 1, .pooling = CORF_CUDA_POOL_MEAN},
        {.dim = 1, .pooling = CORF_CUDA_POOL_MEAN, .ragged = true},
    };
    uint64_t dice = number;
    *found = forms[pick(&number, COUNT_OF(forms))];
    found->count = counts[pick(&number, COUNT_OF(counts))];
    found->type = types[pick(&number, COUNT_OF(types))];
    found->padded = pick(&number, 2);
    if (found->dim == 0) {
        found->count += found->count == 0 || found->padded ? 70001 : 0;
        return number == 0;
    }
    size_t vocabularies[] = {1, 5, found->count / 3 + 1, SIZE_MAX};
    found->vocabulary = vocabularies[random_below(&dice, COUNT_OF(vocabularies))];
    found->dim = dims[random_below(&dice, COUNT_OF(dims))];
    if (found->pooling != CORF_CUDA_POOL_NONE)
        found->bags = 1 + random_below(&dice, found->count + 2);
    while (found->bags > 0 && !found->ragged && found->count % found->bags != 0)
        found->bags--;
    return number == 0;
}

bool large_trial(size_t number, trial *found)
{
    enum { OVER = MOST_BLOCKS * BLOCK_THREADS + 77 };
    static const trial trials[] = {
        {.count = OVER, .type = CORF_BFLOAT16},
        {.count = 17, .vocabulary = SIZE_MAX, .dim = CORF_MAX_DIM, .type = CORF_FLOAT16},
        {.count = 106496, .vocabulary = 30000, .dim = 16},
        {.count = OVER, .vocabulary = SIZE_MAX, .dim = 1, .padded = true},
        {OVER, 1000, 2, CORF_FLOAT32, CORF_CUDA_POOL_MEAN, OVER, true, true},
    };
    if (number < COUNT_OF(trials))
        *found = trials[number];
    return number < COUNT_OF(trials);
}

/* One batch of a trial. A dense table counts as `count` rows of one value. */
typedef struct batch {
    trial given;
    size_t width, rows; /* of the caller's arrays */
    array keys, offsets, gradients, values;

    /* As the CPU path takes it: without padding, and each key with its row and its factor. */
    size_t real;
    uint64_t *real_keys;
    size_t *row_of;
    float *factor_of;
} batch;

static void draw_keys(batch *made, uint64_t *dice)
{
    static const uint64_t edge_keys[] = {PADDING_KEY, 0, UINT64_MAX, UINT64_C(1) << 63,
                                         (UINT64_C(1) << 32) + PADDING_KEY};
    uint64_t *keys = made->keys.host;
    for (size_t i = 0; i < made->given.count; i++) {
        uint64_t word = random_below(dice, made->given.vocabulary);
        keys[i] = word < COUNT_OF(edge_keys) ? edge_keys[word] : random_next(&word);
    }
}

static void draw_offsets(batch *made, uint64_t *dice)
{
    int64_t *offsets = made->offsets.host;
    size_t count = made->given.count;
    offsets[0] = 0;
    for (size_t row = 1; row <= made->rows; row++) {
        size_t size = count / made->rows;
        if (made->given.ragged)
            size = random_below(dice, 2 * size + 2);
        offsets[row] = (int64_t)(row == made->rows ? count : MIN(offsets[row - 1] + size, count));
    }
}

/* Their sizes differ so much that a sum in another order would have other bits. */
static void draw_gradients(batch *made, uint64_t *dice)
{
    static const float scales[] = {1, -1, 0x1p-7F, -0x1p-13F, 0x1p-20F, 0x1p-135F, 0, -0.0F};
    for (size_t i = 0; i < made->rows * made->width; i++) {
        uint64_t bits = random_next(dice);
        float value = (float)(bits >> 40) * 0x1p-24F * scales[bits % COUNT_OF(scales)];
        store_value(made->gradients.host, made->given.type, i, value);
    }
}

static void list_real_keys(batch *made)
{
    const uint64_t *keys = made->keys.host;
    const int64_t *offsets = made->offsets.host;
    for (size_t row = 0; row < made->rows; row++) {
        size_t first = made->real;
        for (int64_t at = offsets[row]; at < offsets[row + 1]; at++) {
            if (made->given.dim > 0 && made->given.padded && keys[at] == PADDING_KEY)
                continue;
            made->real_keys[made->real] = keys[at];
            made->row_of[made->real++] = row;
        }
        bool mean = made->given.pooling == CORF_CUDA_POOL_MEAN;
        for (size_t i = first; i < made->real; i++)
            made->factor_of[i] = mean ? (float)(1.0 / (double)(made->real - first)) : 1;
    }
}

static batch batch_new(trial given, uint64_t dice)
{
    batch made = {.given = given, .width = MAX(given.dim, 1)};
    made.rows = given.pooling == CORF_CUDA_POOL_NONE ? given.count : given.bags;
    made.keys = array_new(given.count, sizeof(uint64_t));
    made.offsets = array_new(made.rows + 1, sizeof(int64_t));
    made.gradients = array_new(made.rows * made.width, wire_type_size(given.type));
    made.values = array_new(made.rows * made.width, wire_type_size(given.type));
    made.real_keys = zeros(given.count, sizeof *made.real_keys);
    made.row_of = zeros(given.count, sizeof *made.row_of);
    made.factor_of = zeros(given.count, sizeof *made.factor_of);
    if (given.dim > 0)
        draw_keys(&made, &dice);
    draw_offsets(&made, &dice);
    draw_gradients(&made, &dice);
    list_real_keys(&made);
    return made;
}

static void batch_free(batch *freed)
{
    array_free(freed->keys);
    array_free(freed->offsets);
    array_free(freed->gradients);
    array_free(freed->values);
    free(freed->real_keys);
    free(freed->row_of);
    free(freed->factor_of);
}

static corf_table *table_for(corf_comm *comm, trial given)
{
    return given.dim > 0 ? new_sparse_table(comm, given.dim) : new_dense_table(comm, given.count);
}

/* A row for each real key. The caller frees it. */
static float *pull_on_cpu(corf_comm *comm, corf_table *table, const batch *data)
{
    float *rows = zeros(data->real * data->width, sizeof *rows);
    const uint64_t *keys = data->given.dim > 0 ? data->real_keys : NULL;
    MUST(corf_pull(comm, &(corf_pull_request){table, keys, data->real, rows, NULL}, 1));
    return rows;
}

static void push_on_cpu(corf_table *table, const batch *data)
{
    size_t width = data->width;
    float *rows = zeros(data->real * width, sizeof *rows);
    for (size_t i = 0; i < data->real * width; i++) {
        size_t from = data->row_of[i / width] * width + i % width;
        rows[i] =
            load_value(data->gradients.host, data->given.type, from) * data->factor_of[i / width];
    }
    MUST(data->given.dim > 0 ? corf_push_sparse(table, data->real_keys, data->real, rows)
                             : corf_push_dense(table, rows, data->real));
    free(rows);
}

/* What a pull on the GPU must give for these rows. The caller frees it. */
static void *expected_values(const batch *data, const float *rows)
{
    size_t width = data->width;
    float *pooled = zeros(data->rows * width, sizeof *pooled);
    for (size_t i = 0; i < data->real * width; i++) {
        float *to = &pooled[data->row_of[i / width] * width + i % width];
        bool pools = data->given.pooling != CORF_CUDA_POOL_NONE;
        *to = pools ? *to + rows[i] * data->factor_of[i / width] : rows[i];
    }
    void *values = zeros(data->rows * width, wire_type_size(data->given.type));
    for (size_t i = 0; i < data->rows * width; i++)
        store_value(values, data->given.type, i, pooled[i]);
    free(pooled);
    return values;
}

static bool same_bits(trial given, const char *what, const void *found, const void *expected,
                      size_t count, corf_type type)
{
    for (size_t i = 0; i < count; i++) {
        float is = load_value(found, type, i);
        float should = load_value(expected, type, i);
        if (bits_of_float(is) == bits_of_float(should))
            continue;
        printf("FAIL: value %zu of %s is %a, and %a on the CPU (count %zu, vocabulary %zu, dim %u, "
               "type %d, pooling %d, bags %zu, ragged %d, padded %d)\n",
               i, what, is, should, given.count, given.vocabulary, given.dim, given.type,
               given.pooling, given.bags, given.ragged, given.padded);
        return false;
    }
    return true;
}

static corf_cuda_lookup *look_up(corf_cuda *cuda, const batch *data, gpu_stream stream)
{
    corf_cuda_lookup_options options = CORF_CUDA_LOOKUP_OPTIONS_INIT;
    options.pooling = data->given.pooling;
    options.bags = data->given.bags;
    options.offsets = data->given.ragged ? data->offsets.device : NULL;
    options.padded = data->given.padded;
    options.padding_key = PADDING_KEY;
    corf_cuda_lookup *lookup;
    MUST(corf_cuda_lookup_open(cuda, &lookup));
    array_upload(data->keys, stream);
    array_upload(data->offsets, stream);
    MUST(corf_cuda_lookup_set(lookup, data->keys.device, data->given.count, &options, stream));
    /* In the stream's order, the library is done with both. */
    MUST_ON_GPU(gpu_fill(data->keys.device, 0x55, data->keys.size, stream));
    MUST_ON_GPU(gpu_fill(data->offsets.device, 0x55, data->offsets.size, stream));
    return lookup;
}

/* A push, a step and a pull. Each has its own stream, and only the library orders them. */
static void train_on_gpu(corf_comm *comm, corf_cuda *cuda, corf_table *table, const batch *data)
{
    gpu_stream streams[3] = {NULL};
    MUST_ON_GPU(gpu_stream_new(&streams[1]));
    MUST_ON_GPU(gpu_stream_new(&streams[2]));
    trial given = data->given;
    corf_cuda_lookup *lookup = given.dim > 0 ? look_up(cuda, data, streams[2]) : NULL;

    const void *gradients = data->gradients.device;
    array_upload(data->gradients, streams[1]);
    MUST(given.dim > 0
             ? corf_cuda_push_sparse(cuda, table, lookup, gradients, given.type, streams[1])
             : corf_cuda_push_dense(cuda, table, gradients, given.count, given.type, streams[1]));
    MUST_ON_GPU(gpu_fill(data->gradients.device, 0xff, data->gradients.size, streams[1]));
    MUST(corf_cuda_flush(cuda));
    MUST(corf_step(comm));

    void *values = data->values.device;
    MUST_ON_GPU(gpu_fill(values, 0xff, data->values.size, streams[0]));
    MUST(given.dim > 0
             ? corf_cuda_pull_sparse(cuda, table, lookup, values, given.type, streams[0])
             : corf_cuda_pull_dense(cuda, table, values, given.count, given.type, streams[0]));
    array_download(data->values, streams[0]);

    MUST(corf_cuda_lookup_close(lookup));
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        await_stream(streams[i]);
        MUST_ON_GPU(gpu_stream_free(streams[i]));
    }
}

bool paths_agree(corf_comm *comm, corf_cuda *cuda, trial given, uint64_t seed)
{
    batch data = batch_new(given, seed);
    corf_table *by_cpu = table_for(comm, given);
    corf_table *by_gpu = table_for(comm, given);
    push_on_cpu(by_cpu, &data);
    train_on_gpu(comm, cuda, by_gpu, &data);

    float *expected_rows = pull_on_cpu(comm, by_cpu, &data);
    float *rows = pull_on_cpu(comm, by_gpu, &data);
    void *expected = expected_values(&data, expected_rows);
    bool agree =
        same_bits(given, "the table", rows, expected_rows, data.real * data.width, CORF_FLOAT32) &&
        same_bits(given, "the pull", data.values.host, expected, data.rows * data.width,
                  given.type);
    free(expected);
    free(rows);
    free(expected_rows);
    batch_free(&data);
    return agree;
}

/* ---- Refusals ---- */

static bool is_refused(corf_cuda *cuda, corf_status status, const char *reason)
{
    if (status == CORF_OK)
        status = corf_cuda_flush(cuda);
    if (status == CORF_INVALID && strstr(corf_last_error(), reason) != NULL)
        return true;
    printf("FAIL: expected \"%s\", and got: %s\n", reason,
           status == CORF_OK ? "no error" : corf_last_error());
    return false;
}

/* The first of two bad values is the one to be named. */
static bool refuses(corf_comm *comm, corf_cuda *cuda, trial given, float bad, const char *reason)
{
    batch data = batch_new(given, 1);
    corf_table *table = table_for(comm, given);
    size_t values = data.rows * data.width;
    for (size_t i = 0; i < values; i++)
        if (float_is_finite(bad) || i == 302 || i == values - 1)
            store_value(data.gradients.host, given.type, i, bad);
    corf_cuda_lookup *lookup = given.dim > 0 ? look_up(cuda, &data, NULL) : NULL;
    array_upload(data.gradients, NULL);
    const void *gradients = data.gradients.device;
    corf_status status =
        given.dim > 0 ? corf_cuda_push_sparse(cuda, table, lookup, gradients, given.type, NULL)
                      : corf_cuda_push_dense(cuda, table, gradients, given.count, given.type, NULL);
    bool refused = is_refused(cuda, status, reason);
    MUST(corf_step(comm));
    float *rows = pull_on_cpu(comm, table, &data);
    float *untouched = zeros(data.real * data.width, sizeof *untouched);
    refused &= same_bits(given, "the table after a refused push", rows, untouched,
                         data.real * data.width, CORF_FLOAT32);
    free(untouched);
    free(rows);
    MUST(corf_cuda_lookup_close(lookup));
    batch_free(&data);
    return refused;
}

bool bad_gradients_are_refused(corf_comm *comm, corf_cuda *cuda)
{
    bool all = true;
    for (size_t each = 0; each < COUNT_OF(types); each++) {
        corf_type type = types[each];
        trial dense = {.count = 1000, .type = type};
        trial sparse = {.count = 1000, .vocabulary = 300, .dim = 3, .type = type};
        trial bags = {1000, 300, 3, type, CORF_CUDA_POOL_MEAN, 200, false, false};
        all &= refuses(comm, cuda, dense, NAN, "value 302 is NaN");
        all &= refuses(comm, cuda, dense, INFINITY, "value 302 is infinite");
        all &= refuses(comm, cuda, sparse, NAN, "row 100, column 2 is NaN");
        all &= refuses(comm, cuda, bags, -INFINITY, "row 100, column 2 is infinite");
        if (type != CORF_FLOAT16)
            all &= refuses(comm, cuda, sparse, 3e38F, "a repeated key sum to an infinity");
    }
    return all;
}
