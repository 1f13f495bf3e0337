/* SYNC over batches, with gradients that depend on the pulled values and sums that depend on their
 * order. Every pull must give the bits that the rehearsal, which has no prefetches, had at that
 * step. */
#include <xxhash.h>

#include "tests/sim/scenario.h"
#include "tests/sim/workloads/loops.h"

enum { ROWS = 20, DIM = 5, KEYS_A_BATCH = 8, MOST_WEIGHTS = 4096 + 50 };

typedef struct model {
    float rows[ROWS][DIM];
    float weights[MOST_WEIGHTS];
} model;

static struct {
    course course;
    size_t weights;
    uint64_t evict_after;
    unsigned prefetches; /* per cent of the batches */
    corf_type dtype;     /* of the embeddings */
    corf_table *embeddings[MOST_INCARNATIONS], *layers[MOST_INCARNATIONS];
} shared;

/* Hashes of the model, by global step. They outlast the rehearsal's world. */
static uint64_t rehearsed[MOST_EPOCHS * MOST_BATCHES + 1];

static unsigned step_of(unsigned epoch, unsigned batch)
{
    unsigned slots = scenario.options.batches_per_step;
    return epoch * (unsigned)divide_up(shared.course.batches, slots) + batch / slots;
}

static corf_status open_tables(incarnation *self)
{
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.dim = DIM;
    options.dtype = shared.dtype;
    options.optimizer = corf_adagrad(0.1);
    options.init = corf_normal(0, 0.5);
    options.evict_after = shared.evict_after;
    CALL(self,
         corf_sparse_table(self->comm, "embeddings", &options, &shared.embeddings[self->number]));

    float first[MOST_WEIGHTS];
    for (size_t i = 0; i < shared.weights; i++)
        first[i] = 1 / (float)(i + 3);
    options = CORF_TABLE_OPTIONS_INIT;
    options.axes = 1;
    options.shape[0] = shared.weights;
    options.optimizer = corf_adam(0.05);
    options.init = corf_values(first);
    options.schedule = (corf_schedule){.kind = CORF_INVERSE_TIME, .rate = 1, .steps = 3};
    CALL(self, corf_dense_table(self->comm, "layer", &options, &shared.layers[self->number]));
    return CORF_OK;
}

/* Some guesses are wrong, and some are made several pulls ahead. */
static corf_status prefetch(incarnation *self, unsigned likelihood)
{
    uint64_t keys[ROWS];
    for (size_t i = 0; i < ROWS; i++)
        keys[i] = i;
    bool prefetches = !scenario.rehearsing && chance(likelihood);
    for (int64_t count = prefetches ? PICK(1, 1, 1, 1, 3) : 0; count > 0; count--)
        CALL(self, corf_prefetch(shared.embeddings[self->number], keys, ROWS - chance(10)));
    return CORF_OK;
}

static corf_status pull(incarnation *self, model *pulled, uint64_t *hash)
{
    uint64_t keys[ROWS];
    for (size_t i = 0; i < ROWS; i++)
        keys[i] = i;
    TRY(prefetch(self, 10));
    corf_pull_request requests[] = {
        {shared.embeddings[self->number], keys, ROWS, pulled->rows[0], NULL},
        {shared.layers[self->number], NULL, shared.weights, pulled->weights, NULL}};
    CALL(self, corf_pull(self->comm, requests, COUNT_OF(requests)));
    *hash = XXH3_64bits(pulled, offsetof(model, weights) + shared.weights * sizeof(float));
    return CORF_OK;
}

/* Whoever sums a bag, a trainer gets the bits of its rows added in their order. */
static corf_status pull_bags(incarnation *self)
{
    enum { BAGS = 2 };
    uint64_t keys[ROWS];
    for (size_t i = 0; i < ROWS; i++)
        keys[i] = ROWS - 1 - i;
    float rows[ROWS][DIM];
    float sums[BAGS][DIM];
    corf_table *table = shared.embeddings[self->number];
    corf_pull_request requests[] = {{table, keys, ROWS, rows[0], NULL},
                                    {table, keys, ROWS, sums[0], NULL}};
    const uint64_t offsets[BAGS + 1] = {0, 7, ROWS};
    corf_bags bags[] = {{0}, {BAGS, offsets, NULL}};
    CALL(self, corf_pull_bags(self->comm, requests, bags, COUNT_OF(requests)));
    for (size_t bag = 0; bag < BAGS; bag++)
        for (size_t column = 0; column < DIM; column++) {
            float sum = 0;
            for (size_t i = offsets[bag]; i < offsets[bag + 1]; i++)
                sum += rows[i][column];
            EXPECT(&self->process, sums[bag][column] == sum,
                   "a bag sums to %.9g, and its rows to %.9g", sums[bag][column], sum);
        }
    return CORF_OK;
}

static corf_status pull_step(incarnation *self, unsigned step, model *pulled)
{
    uint64_t hash;
    uint64_t rollbacks = corf_rollbacks(self->comm);
    TRY(pull(self, pulled, &hash));
    if (corf_rollbacks(self->comm) != rollbacks)
        return CORF_OK; /* the batch will be dropped */
    if (scenario.rehearsing && rehearsed[step] == 0) {
        EXPECT(&self->process, step == 0 || hash != rehearsed[step - 1], "a step changed nothing");
        rehearsed[step] = hash;
    }
    EXPECT(&self->process, hash == rehearsed[step],
           "the model at step %u has other bits than in the undisturbed run", step);
    return CORF_OK;
}

/* So that the push names them. */
static corf_status push_pulled_keys(incarnation *self, const model *pulled)
{
    uint64_t keys[ROWS];
    for (size_t i = 0; i < ROWS; i++)
        keys[i] = i;
    CALL(self, corf_push_sparse(shared.embeddings[self->number], keys, ROWS, pulled->rows[0]));
    return CORF_OK;
}

static corf_status train_batch(incarnation *self, unsigned epoch, unsigned batch)
{
    model pulled;
    TRY(pull_step(self, step_of(epoch, batch), &pulled));
    TRY(prefetch(self, shared.prefetches));
    if (chance(20))
        TRY(pull_bags(self));
    incarnation_think(self);
    uint64_t keys[KEYS_A_BATCH];
    float gradients[KEYS_A_BATCH][DIM];
    for (unsigned i = 0; i < KEYS_A_BATCH; i++) {
        keys[i] = (epoch + batch * 7 + i * i) % ROWS;
        for (unsigned column = 0; column < DIM; column++)
            gradients[i][column] =
                pulled.rows[keys[i]][column] * pulled.weights[i] + 0.3F / (float)(batch + 1);
    }
    corf_table *embeddings = shared.embeddings[self->number];
    if (shared.weights == MOST_WEIGHTS)
        TRY(push_pulled_keys(self, &pulled));
    for (size_t i = 0; i < shared.weights; i++)
        pulled.weights[i] += pulled.rows[(batch + i) % ROWS][i % DIM];
    size_t half = KEYS_A_BATCH / 2;
    corf_lookup pushes[] = {
        {.table = embeddings, .keys = keys, .count = half, .gradients = gradients[0]},
        {.table = embeddings, .keys = keys + half, .count = half, .gradients = gradients[half]},
        {.table = shared.layers[self->number],
         .count = shared.weights,
         .gradients = pulled.weights}};
    /* The bits must not depend on which pushes share a call or a message. */
    size_t total = COUNT_OF(pushes) - (batch % 5 == 3);
    for (size_t done = 0, count; done < total; done += count) {
        count = (size_t)random_between(1, (int64_t)(total - done));
        CALL(self, corf_push_many(self->comm, pushes + done, count));
        if (chance(30))
            incarnation_think(self);
    }
    return CORF_OK;
}

static void begin(void)
{
    scenario.options.mode = CORF_SYNC;
    if (scenario.rehearsing)
        memset(rehearsed, 0, sizeof rehearsed);
    shared.course = (course){.train = train_batch};
    shared.course.epochs = (unsigned)random_between(1, 2);
    shared.course.batches = (unsigned)random_between(4, MOST_BATCHES);
    scenario.options.wire_type =
        (corf_type)PICK(CORF_FLOAT32, CORF_FLOAT32, CORF_BFLOAT16, CORF_FLOAT16);
    shared.weights = (size_t)PICK(40, 40, 40, MOST_WEIGHTS);
    shared.dtype = shared.course.batches % 2 ? CORF_FLOAT16 : CORF_FLOAT32;
    shared.evict_after = (uint64_t)PICK(0, 0, 0, 2);
    shared.prefetches = (unsigned)PICK(0, 50, 100, 100);
    scenario.may_lose_data = !scenario.folder_fails && chance(70);
}

static corf_status train(incarnation *self)
{
    TRY(open_tables(self));
    return loops_run(self, &shared.course);
}

static corf_status watch(incarnation *self)
{
    TRY(open_tables(self));
    for (int round = 0; round < 12; round++) {
        model pulled;
        uint64_t hash;
        TRY(pull(self, &pulled, &hash));
        unsigned step = 0;
        while (rehearsed[step] != hash)
            EXPECT(&self->process, ++step <= step_of(shared.course.epochs, 0),
                   "it has pulled a model that the undisturbed run had at no step");
        incarnation_think(self);
    }
    return CORF_OK;
}

static corf_status audit(incarnation *self)
{
    TRY(open_tables(self));
    unsigned steps = step_of(shared.course.epochs, 0);
    EXPECT(&self->process, corf_global_step(self->comm) == steps, "the global step is not %u",
           steps);
    model pulled;
    return pull_step(self, steps, &pulled);
}

const workload exact_workload = {"exact", begin, train, watch, audit, true};
