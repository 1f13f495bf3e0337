#include "tests/support/copies.h"

#include "common/base/hash.h"

enum { BALLAST_DIM = 256, BALLAST_BATCH = 1024 };

bool job_is_whole(int servers)
{
    const json_t *report = job_report();
    const json_t *listed = json_object_get(report, "servers");
    for (size_t i = 0; i < json_array_size(listed); i++)
        if (strcmp(report_text(json_array_get(listed, i), "health"), "healthy") != 0 ||
            report_integer(json_array_get(listed, i), "copies") == 0)
            return false;
    return json_array_size(listed) == (size_t)servers &&
           report_integer(report, "moving_partitions") == 0 &&
           json_array_size(json_object_get(report, "short_partitions")) == 0;
}

void assert_copies_are_equal(int replicas)
{
    corf_options job = member_options(CORF_ASYNC, CORF_CLIENT);
    json_t *report;
    assert_ok(report_fetch_verified(&job, &report));
    const json_t *verified = json_object_get(report, "verified");
    json_int_t expected = report_integer(report, "partitions") * replicas;
    json_int_t compared = report_integer(verified, "copies");
    size_t unequal = json_array_size(json_object_get(verified, "unequal_partitions"));
    json_decref(report);
    assert_int_equal(compared, expected);
    assert_int_equal(unequal, 0);
}

long server_figure(int number, const char *key)
{
    char name[32];
    snprintf(name, sizeof name, "server-%d", number);
    return (long)report_integer(find_listed("servers", name), key);
}

long checkpoint_figure(const char *key)
{
    return (long)report_integer(json_object_get(job_report(), "checkpoints"), key);
}

typedef struct ballast_batch {
    size_t count;
    uint64_t keys[BALLAST_BATCH];
    float values[BALLAST_BATCH * BALLAST_DIM];
} ballast_batch;

static const ballast_batch *ballast_from(uint64_t first, uint64_t rows)
{
    static ballast_batch batch;
    batch.count = MIN(BALLAST_BATCH, rows - first);
    for (size_t i = 0; i < batch.count; i++)
        batch.keys[i] = first + i;
    for (size_t i = 0; i < batch.count * BALLAST_DIM; i++)
        batch.values[i] = (float)(hash_key(first * BALLAST_DIM + i) >> 40);
    return &batch;
}

static corf_table *open_ballast(corf_comm *comm)
{
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.dim = BALLAST_DIM;
    corf_table *table;
    assert_ok(corf_sparse_table(comm, "ballast", &options, &table));
    return table;
}

void ballast_load(uint64_t rows)
{
    corf_comm *comm = join(member_options(CORF_ASYNC, CORF_CLIENT));
    corf_table *table = open_ballast(comm);
    for (uint64_t first = 0; first < rows; first += BALLAST_BATCH) {
        const ballast_batch *batch = ballast_from(first, rows);
        assert_ok(corf_assign_sparse(table, batch->keys, batch->count, batch->values, false));
    }
    assert_ok(corf_stop(comm));
}

void assert_ballast_is_intact(uint64_t rows)
{
    static float found[BALLAST_BATCH * BALLAST_DIM];
    corf_comm *comm = join(member_options(CORF_ASYNC, CORF_CLIENT));
    corf_table *table = open_ballast(comm);
    uint64_t stored;
    assert_ok(corf_table_size(table, &stored));
    assert_int_equal(stored, rows);
    for (uint64_t first = 0; first < rows; first += BALLAST_BATCH) {
        const ballast_batch *batch = ballast_from(first, rows);
        assert_ok(corf_pull_sparse(table, batch->keys, batch->count, found));
        assert_memory_equal(found, batch->values, batch->count * BALLAST_DIM * sizeof *found);
    }
    assert_ok(corf_stop(comm));
}
