/* The store's own part of the sparse workload, with no wire: 16 floats a row, Adagrad, steps of
 * 26,624 keys. Prints figures and checks results; it is not a test.
 *
 *   bench_store ROWS                 in memory: bytes a row, steps, saving and loading
 *   bench_store ROWS MIB FOLDER      within a budget of MIB, the rest in FOLDER */
#include "tests/unit/kvstore/stores.h"

#include <math.h>

#include "common/base/clock.h"
#include "kvstore/tier/tier_rocksdb.h"

enum { DIM = 16, KEYS = 26624, STEPS = 128, PARTITIONS = 256, PROCESS_BYTES = 20 << 20 };

static size_t rows;
static float gradients[KEYS * DIM] __attribute__((aligned(64)));
static float pulled[KEYS * DIM] __attribute__((aligned(64)));

static double status_bytes(const char *field)
{
    char line[128];
    double kib = 0;
    FILE *file = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, file))
        if (strncmp(line, field, strlen(field)) == 0)
            kib = strtod(line + strlen(field), NULL);
    fclose(file);
    return kib * 1024;
}

static double seconds_since(nanoseconds start)
{
    return to_seconds(clock_now() - start);
}

static void push(store_table *table, const uint64_t *keys, size_t count)
{
    MUST(store_apply(
        table, &(store_write){WRITE_PUSH, keys, count, gradients, 0.05, 1, 0, false, false, NULL}));
}

static void fill(store_table *table)
{
    static uint64_t keys[KEYS];
    double before = status_bytes("VmRSS:");
    double longest = 0;
    nanoseconds start = clock_now();
    for (size_t done = 0, count; done < rows; done += count) {
        count = MIN(rows - done, (size_t)KEYS);
        for (size_t i = 0; i < count; i++) /* a row's place says nothing of its popularity */
            keys[i] = hash_key((done + i) * 2654435761U % rows);
        nanoseconds began = clock_now();
        push(table, keys, count);
        longest = fmax(longest, seconds_since(began));
    }
    assert_int_equal(store_rows(table), rows);
    printf("new keys: %.2f M/s, longest push %.1f ms; %.1f bytes a row, %.1f at the peak\n",
           rows / seconds_since(start) / 1e6, longest * 1e3,
           (status_bytes("VmRSS:") - before) / rows, (status_bytes("VmHWM:") - before) / rows);
}

static int by_hash(const void *a, const void *b)
{
    uint64_t first = hash_key(*(const uint64_t *)a);
    uint64_t second = hash_key(*(const uint64_t *)b);
    return (first > second) - (first < second);
}

/* The distinct keys of a step, from a continuous approximation of Zipf(1.05) or evenly. */
static size_t draw(uint64_t *random, size_t among, bool zipf, uint64_t *keys)
{
    for (size_t i = 0; i < KEYS; i++) {
        double u = (double)random_below(random, UINT64_C(1) << 53) * 0x1p-53;
        double low = pow(0.56, -0.05);
        double rank = zipf ? pow(low - u * (low - pow(among + 0.5, -0.05)), -20) - 0.5 : u * among;
        keys[i] = hash_key(MIN((uint64_t)rank, among - 1));
    }
    qsort(keys, KEYS, sizeof *keys, by_hash);
    size_t count = 1;
    for (size_t i = 1; i < KEYS; i++)
        if (keys[i] != keys[count - 1])
            keys[count++] = keys[i];
    return count;
}

static void train(store_table *table, const char *name, size_t among, bool zipf, size_t steps)
{
    static uint64_t keys[STEPS][KEYS];
    static size_t counts[STEPS];
    static uint64_t random;
    for (size_t step = 0; step < steps; step++)
        counts[step] = draw(&random, among, zipf, keys[step]);
    nanoseconds start = 0;
    for (size_t step = 0; step < steps; step++) {
        if (step == steps / 2) /* the first half warms up */
            start = clock_now();
        MUST(store_pull(table, keys[step], counts[step], pulled, NULL));
        push(table, keys[step], counts[step]);
        for (size_t i = 0; i < counts[step]; i += 100)
            assert_true(pulled[i * DIM] < 0);
    }
    printf("%s: %.2f M keys/s (%zu distinct a step)\n", name,
           (double)steps / 2 * KEYS / seconds_since(start) / 1e6, counts[0]);
}

/* Into a second store, or nowhere. */
static void save(store *from, store_table *to)
{
    snapshot *snapshot;
    snapshot_chunk piece;
    double reading = 0;
    double loading = 0;
    double longest = 0;
    size_t bytes = 0;
    size_t count = 0;
    MUST(snapshot_take(from, &(snapshot_request){0}, &snapshot));
    for (corf_status status = CORF_OK; status == CORF_OK;) {
        nanoseconds start = clock_now();
        status = snapshot_read(snapshot, &piece);
        longest = fmax(longest, seconds_since(start));
        reading += seconds_since(start);
        bytes += piece.size;
        count += snapshot_chunk_rows(&piece, NULL, NULL);
        start = clock_now();
        if (to && piece.size > 0)
            MUST(snapshot_load(to, piece.bytes, piece.size, NULL));
        loading += seconds_since(start);
    }
    assert_int_equal(count, rows);
    printf("snapshot of %zu MiB: read in %.2f s, longest call %.1f ms\n", bytes / MIB, reading,
           longest * 1e3);
    if (to)
        printf("loaded %zu rows in %.2f s\n", (size_t)store_rows(to), loading);
    snapshot_free(snapshot);
}

static void ignore_wake(void *context)
{
    (void)context;
}

int main(int count, char **arguments)
{
    if (count != 2 && count != 4) {
        fputs("usage: bench_store ROWS [MIB FOLDER]\n", stderr);
        return 2;
    }
    setlinebuf(stdout);
    rows = strtoull(arguments[1], NULL, 10);
    for (size_t i = 0; i < COUNT_OF(gradients); i++)
        gradients[i] = 0.01F;
    store_config config = {.partitions = PARTITIONS, .wake = ignore_wake};
    uint64_t budget = count == 4 ? strtoull(arguments[2], NULL, 10) * MIB : 0;
    if (budget) {
        MUST(tier_rocksdb_open(arguments[3], tier_rocksdb_share(budget), &config.tier));
        config.budget = budget - tier_rocksdb_share(budget) - PROCESS_BYTES;
    }
    store *stores[2] = {NULL};
    corf_table_options options = sparse_options(DIM, corf_adagrad(0.05));
    store_table *table = open_table(config, options, &stores[0]);
    size_t steps = budget ? 16 : STEPS; /* the keys count against the budget too */
    fill(table);
    train(table, "Zipf", rows, true, steps);
    train(table, "uniform", rows, false, steps);
    for (uint64_t i = 0; i < rows / 64; i++) /* brings them in */
        MUST(store_pull(table, &(uint64_t){hash_key(i)}, 1, pulled, NULL));
    train(table, "Zipf over 1/64 of the rows", rows / 64, true, steps);
    save(stores[0], budget ? NULL : open_table(config, options, &stores[1]));
    if (budget)
        printf("peak resident memory: %.2f x the budget\n", status_bytes("VmHWM:") / budget);
    store_free(stores[0]);
    store_free(stores[1]);
    if (config.tier)
        config.tier->close(config.tier);
    return 0;
}
