#include "tests/process/storage/jobs.h"

#include "common/base/hash.h"
#include "tests/support/copies.h"

#include <limits.h>
#include <stdlib.h>

enum { POPULAR_KEYS = 500, WEIGHTS = 10000 };

static process *start_daemon(const job_plan *plan, const char *line, const char *options)
{
    char environment[PATH_MAX + 128] = "";
    if (plan->faulty) {
        char library[PATH_MAX];
        assert_non_null(realpath("tests/process/storage/.libs/faulty_disk.so", library));
        snprintf(environment, sizeof environment,
                 "LD_PRELOAD='%s' ASAN_OPTIONS=verify_asan_link_order=0:$ASAN_OPTIONS", library);
    }
    return process_start("-C '%s' %s %s %s %s", cluster.folder, environment, line,
                         plan->unsaved ? "" : "--checkpoint-dir checkpoints",
                         options != NULL ? options : "");
}

void start_job(job_plan plan)
{
    char line[256];
    int servers = MAX(plan.servers, 1);
    snprintf(line, sizeof line, "corf-coordinator --listen %s --servers %d", cluster.address,
             servers);
    cluster.coordinator = start_daemon(&plan, line, plan.coordinator);
    await(process_has_said(cluster.coordinator, "listening on") ||
          !process_is_running(cluster.coordinator));
    for (int number = 0; number < MOST_TEST_SERVERS; number++) {
        snprintf(line, sizeof line, "corf-server --coordinator %s --name server-%d --threads 1",
                 cluster.address, number);
        cluster.servers[number] = number < servers ? start_daemon(&plan, line, plan.server) : NULL;
    }
}

corf_comm *join_job(job_plan plan)
{
    start_job(plan);
    corf_comm *comm = join(member_options(CORF_SYNC, CORF_TRAINER));
    await(plan.unsaved || checkpoint_figure("last") > 0);
    return comm;
}

void stop_job(corf_comm *comm)
{
    if (comm != NULL)
        assert_ok(corf_stop(comm));
    bool has_folder = json_is_object(json_object_get(job_report(), "checkpoints"));
    run("corf stop%s", has_folder ? "" : " --discard");
    assert_int_equal(process_wait(cluster.coordinator), 0);
    for (process **server = cluster.servers; *server != NULL; server++)
        assert_int_equal(process_wait(*server), 0);
}

void kill_process(process *victim)
{
    if (process_is_running(victim))
        process_signal(victim, SIGKILL);
    process_wait(victim);
}

void kill_job(corf_comm *comm)
{
    if (comm != NULL)
        assert_ok(corf_stop(comm));
    kill_process(cluster.coordinator);
    for (process **server = cluster.servers; *server != NULL; server++)
        kill_process(*server);
}

uint64_t table_digest(corf_table *table)
{
    size_t row_size = corf_table_row_size(table);
    const uint64_t *keys;
    const void *rows;
    size_t count;
    corf_scan *scan;
    corf_status status;
    uint64_t sum = 0;
    assert_ok(corf_scan_open(table, 0, &scan));
    while ((status = corf_scan_next(scan, &keys, &rows, &count)) == CORF_OK)
        for (size_t i = 0; i < count; i++)
            sum += corf_key((const char *)rows + i * row_size, row_size, keys[i]);
    assert_fails(status, CORF_DONE, "");
    corf_scan_close(scan);
    return sum;
}

model open_model(corf_comm *comm, uint64_t max_rows)
{
    model self = {.comm = comm};
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.optimizer = corf_adam(0.01);
    options.init = corf_uniform(-1, 1);
    corf_table_options dense = options;
    options.dim = DIM;
    options.max_rows = max_rows;
    options.evict_after = max_rows != 0 ? BATCHES : 0;
    assert_ok(corf_sparse_table(comm, "words", &options, &self.words));
    dense.axes = 1;
    dense.shape[0] = WEIGHTS;
    assert_ok(corf_dense_table(comm, "weights", &dense, &self.weights));
    return self;
}

const uint64_t *batch_keys(uint64_t number)
{
    static uint64_t keys[BATCH_KEYS];
    uint64_t first = number * BATCH_KEYS;
    for (uint64_t i = 0; i < BATCH_KEYS; i++) {
        uint64_t among = i % 8 == 0 ? POPULAR_KEYS : first + 1;
        keys[i] = i % 4 == 0 ? hash_key(first + i) % among : first + i;
    }
    return keys;
}

corf_status train_batch(const model *self, uint64_t number)
{
    static float rows[BATCH_KEYS * DIM];
    static float weights[WEIGHTS];
    const uint64_t *keys = batch_keys(number);
    TRY(corf_pull_sparse(self->words, keys, BATCH_KEYS, rows));
    TRY(corf_pull_dense(self->weights, weights, WEIGHTS));
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        rows[i] += weights[i % WEIGHTS];
    TRY(corf_push_sparse(self->words, keys, BATCH_KEYS, rows));
    return corf_push_dense(self->weights, rows, WEIGHTS);
}

void train_steps(const model *self, uint64_t end)
{
    for (uint64_t step = corf_global_step(self->comm); step < end; step++) {
        assert_ok(train_batch(self, step));
        assert_ok(corf_step(self->comm));
    }
}

uint64_t model_digest(const model *self)
{
    return table_digest(self->words) + table_digest(self->weights);
}

bool is_mostly_on_disk(const model *self)
{
    uint64_t rows;
    assert_ok(corf_table_size(self->words, &rows));
    const json_t *listed = find_listed("tables", "words");
    return (uint64_t)report_integer(listed, "rows") == rows &&
           (uint64_t)report_integer(listed, "memory_bytes") <
               rows * corf_table_row_size(self->words) / 3;
}
