#include "bench/command/workloads.h"

#include "bench/command/baseline.h"
#include "bench/command/delay_proxy.h"
#include "bench/command/keys.h"
#include "bench/command/race.h"
#include "common/naming/address.h"
#include "common/protocol/wire.h"

#include <inttypes.h>

enum { ROWS = 100000, BATCH_KEYS = 4096, WEIGHTS = 4096, ROUND_BATCHES = 8 };

static const nanoseconds one_way = 20 * MILLISECOND;

/* Each push adds 1 to every value that it has, so every pull can be checked exactly. */
typedef struct distant_trainer {
    bool prefetches;
    delay_proxy *proxy;
    corf_comm *comm;
    corf_table *embeddings, *layer;
    corf_batches *loop;
    uint64_t *keys;     /* Those of all batches. */
    float pushed[ROWS]; /* By key. */
    float rows[BATCH_KEYS * NARROW], weights[WEIGHTS];
    float ones[BATCH_KEYS * NARROW];
} distant_trainer;

static corf_status take_port(const char *text, uint16_t *port)
{
    address parsed;
    if (text == NULL || address_parse(text, &parsed) != CORF_OK)
        return bench_fail(CORF_CORRUPT, "the job's status lacks the address of a server");
    *port = parsed.port;
    return CORF_OK;
}

/* Starts a proxy for the coordinator and every server, and joins the job through it. */
static corf_status join_from_afar(const bench *bench, distant_trainer *self)
{
    uint16_t ports[1 + DEFAULT_PARTITIONS] = {0};
    json_t *report;
    TRY(bench_report(bench, &report));
    const json_t *servers = json_object_get(report, "servers");
    size_t count = MIN(1 + json_array_size(servers), COUNT_OF(ports));
    corf_status status = take_port(corf_coordinator(bench->comm), &ports[0]);
    for (size_t i = 1; status == CORF_OK && i < count; i++)
        status =
            take_port(json_string_value(json_object_get(json_array_get(servers, i - 1), "address")),
                      &ports[i]);
    json_decref(report);
    TRY(status);
    TRY(delay_proxy_new(ports, count, one_way, &self->proxy));

    char coordinator[ADDRESS_SIZE];
    address_format(&(address){DELAY_PROXY_HOST, ports[0]}, coordinator);
    corf_options options = CORF_OPTIONS_INIT;
    options.coordinator = coordinator;
    options.mode = CORF_SYNC;
    options.batches_per_step = 1;
    options.rank = 0;
    options.world_size = 1;
    return corf_start(&options, &self->comm);
}

static corf_status open_tables(distant_trainer *self)
{
    corf_table_options sparse = CORF_TABLE_OPTIONS_INIT;
    sparse.optimizer = corf_sum();
    corf_table_options dense = sparse;
    sparse.dim = NARROW;
    dense.axes = 1;
    dense.shape[0] = WEIGHTS;
    TRY(corf_sparse_table(self->comm, "embeddings", &sparse, &self->embeddings));
    return corf_dense_table(self->comm, "layer", &dense, &self->layer);
}

static corf_status check_pull(const distant_trainer *self, uint64_t batch, const uint64_t *keys)
{
    for (size_t i = 0; i < COUNT_OF(self->rows); i++)
        if (self->rows[i] != self->pushed[keys[i / NARROW]])
            return bench_fail(CORF_CORRUPT, "key %" PRIu64 " has %g where %g was expected",
                              keys[i / NARROW], self->rows[i], self->pushed[keys[i / NARROW]]);
    for (size_t i = 0; i < WEIGHTS; i++)
        if (self->weights[i] != (float)batch)
            return bench_fail(CORF_CORRUPT, "weight %zu is %g after %" PRIu64 " steps", i,
                              self->weights[i], batch);
    return CORF_OK;
}

static corf_status prefetch_next_batch(const distant_trainer *self)
{
    uint64_t batch;
    corf_status status = corf_batches_reserve(self->loop, &batch);
    TRY(status == CORF_DONE ? CORF_OK : status);
    if (status == CORF_DONE)
        return CORF_OK;
    return corf_prefetch(self->embeddings, self->keys + batch * BATCH_KEYS, BATCH_KEYS);
}

static corf_status train_batch(distant_trainer *self)
{
    uint64_t batch;
    TRY(corf_batches_next(self->loop, &batch));
    const uint64_t *keys = self->keys + batch * BATCH_KEYS;
    corf_pull_request requests[] = {{self->embeddings, keys, BATCH_KEYS, self->rows, NULL},
                                    {self->layer, NULL, WEIGHTS, self->weights, NULL}};
    TRY(corf_pull(self->comm, requests, COUNT_OF(requests)));
    if (self->prefetches)
        TRY(prefetch_next_batch(self));
    TRY(check_pull(self, batch, keys));
    for (size_t i = 0; i < BATCH_KEYS; i++)
        self->pushed[keys[i]]++;
    TRY(corf_push_sparse(self->embeddings, keys, BATCH_KEYS, self->ones));
    return corf_push_dense(self->layer, self->ones, WEIGHTS);
}

static double round_trips_since(nanoseconds start)
{
    return (double)(clock_now() - start) / (double)(2 * one_way);
}

/* The rounds of training follow one another without the baseline's between them, since a pause
 * would let what was read ahead expire. The delay, which is nearly all of the time, has no noise.
 */
static corf_status take_rounds(const bench *bench, distant_trainer *self, size_t round_batches,
                               measurement *result)
{
    double baselines[MOST_ROUNDS + 1], values[MOST_ROUNDS + 1];
    for (uint32_t round = 0; round <= bench->rounds; round++) {
        nanoseconds start = clock_now();
        TRY(corf_pull_sparse(self->embeddings, self->keys, 1, self->rows));
        baselines[round] = round_trips_since(start);
    }
    TRY(train_batch(self)); /* It opens the epoch. */
    for (uint32_t round = 0; round <= bench->rounds; round++) {
        nanoseconds start = clock_now();
        for (size_t i = 0; i < round_batches; i++)
            TRY(train_batch(self));
        values[round] = round_trips_since(start) / (double)round_batches;
    }
    sum_up(baselines + 1, values + 1, bench->rounds, result);
    return CORF_OK;
}

static corf_status train(const bench *bench, distant_trainer *self, measurement *result)
{
    size_t round_batches = steps_in_round(ROUND_BATCHES, MIN(bench->rows, STANDARD_ROWS));
    size_t batches = (bench->rounds + 1) * round_batches + 1;
    self->keys = calloc(batches * BATCH_KEYS, sizeof *self->keys);
    if (self->keys == NULL)
        return bench_fail_no_memory();
    TRY(draw_zipf_ranks(ROWS, self->keys, batches * BATCH_KEYS));
    for (size_t i = 0; i < COUNT_OF(self->ones); i++)
        self->ones[i] = 1;

    TRY(join_from_afar(bench, self));
    TRY(open_tables(self));
    TRY(corf_batches_open(self->comm, batches, CORF_NEXT_EPOCH, &self->loop));
    TRY(take_rounds(bench, self, round_batches, result));
    corf_status status = corf_batches_step(self->loop);
    TRY(status == CORF_DONE ? CORF_OK : status);
    return corf_stop(self->comm);
}

static corf_status measure(const bench *bench, bool prefetches, measurement *result)
{
    distant_trainer *self = calloc(1, sizeof *self);
    if (self == NULL)
        return bench_fail_no_memory();
    self->prefetches = prefetches;
    corf_status status = train(bench, self, result);
    corf_free(self->comm);
    delay_proxy_free(self->proxy);
    free(self->keys);
    free(self);
    return status;
}

corf_status measure_round_trips(const bench *bench, measurement *result)
{
    return measure(bench, false, result);
}

corf_status measure_round_trips_ahead(const bench *bench, measurement *result)
{
    return measure(bench, true, result);
}
