/* Calls on many tables at once, with strides and bags, against the same calls one by one; and
 * the messages that they take. */
#include "tests/support/copies.h"

#include <math.h>
#include <stdio.h>

#include "common/base/hash.h"
#include "communicator/comm.h"

enum { BATCH = 48, FIELDS = 5, DIM = 3, LAYER = 7, BAGS = 4, STEPS = 3 };

/* The fields' tables, and then a dense one. */
typedef struct model {
    corf_table *tables[FIELDS + 1];
} model;

typedef struct batch {
    uint64_t keys[BATCH][FIELDS];
    float rows[BATCH][FIELDS][DIM], gradients[BATCH][FIELDS][DIM];
    float layer[LAYER], layer_gradient[LAYER], weights[BATCH];
    corf_lookup lookups[FIELDS + 1];
} batch;

static const uint64_t offsets[BAGS + 1] = {0, 5, 5, 30, BATCH};

static corf_comm *start(corf_mode mode)
{
    start_cluster(3, "--replicas 2 --trainers 1");
    corf_options options = member_options(mode, CORF_TRAINER);
    options.max_merge = 1; /* What ASYNC merges depends on timing. */
    return join(options);
}

static model open_model(corf_comm *comm, const char *prefix)
{
    model made;
    for (int i = 0; i <= FIELDS; i++) {
        char name[32];
        snprintf(name, sizeof name, "%s-%d", prefix, i);
        corf_table_options options = CORF_TABLE_OPTIONS_INIT;
        options.optimizer = corf_adagrad(0.01 * (i + 1));
        options.init = corf_uniform(-1, 1);
        options.seed = (uint64_t)i;
        options.dim = i < FIELDS ? DIM : 0;
        options.axes = i == FIELDS;
        options.shape[0] = i == FIELDS ? LAYER : 0;
        if (i == FIELDS)
            options.init = corf_zeros();
        assert_ok((i < FIELDS ? corf_sparse_table : corf_dense_table)(comm, name, &options,
                                                                      &made.tables[i]));
    }
    return made;
}

static float draw(uint64_t *state)
{
    return (float)(hash_key(++*state) % 2001) / 1000 - 1;
}

/* The first field has bags with weights, and the second has bags without. */
static void fill_batch(batch *self, const model *tables, uint64_t seed)
{
    *self = (batch){0};
    uint64_t state = seed << 32;
    for (size_t i = 0; i < BATCH; i++) {
        self->weights[i] = draw(&state);
        self->layer_gradient[i % LAYER] = draw(&state);
        for (size_t field = 0; field < FIELDS; field++) {
            self->keys[i][field] = hash_key(++state) % 40;
            for (size_t d = 0; d < DIM; d++)
                self->gradients[i][field][d] = draw(&state);
        }
    }
    for (size_t field = 0; field < FIELDS; field++)
        self->lookups[field] = (corf_lookup){.table = tables->tables[field],
                                             .keys = &self->keys[0][field],
                                             .count = BATCH,
                                             .values = self->rows[0][field],
                                             .gradients = self->gradients[0][field],
                                             .key_stride = FIELDS,
                                             .row_stride = (size_t)FIELDS * DIM};
    self->lookups[0].bags = (corf_bags){BAGS, offsets, self->weights};
    self->lookups[1].bags = (corf_bags){BAGS, offsets, NULL};
    self->lookups[FIELDS] = (corf_lookup){.table = tables->tables[FIELDS],
                                          .count = LAYER,
                                          .values = self->layer,
                                          .gradients = self->layer_gradient};
}

/* Checks the field's pulled rows, and pushes its gradients, with the plainest calls. */
static void train_field(const batch *self, size_t field, corf_table *table)
{
    uint64_t keys[BATCH];
    float rows[BATCH][DIM];
    float gradients[BATCH][DIM];
    float expected[BATCH][DIM] = {0};
    for (size_t i = 0; i < BATCH; i++)
        keys[i] = self->keys[i][field];
    assert_ok(corf_pull_sparse(table, keys, BATCH, *rows));
    corf_bags bags = self->lookups[field].bags;
    for (size_t i = 0, bag = 0; i < BATCH; i++) {
        while (i >= offsets[bag + 1])
            bag++;
        size_t row = bags.offsets != NULL ? bag : i;
        float weight = bags.weights != NULL ? bags.weights[i] : 1;
        for (size_t d = 0; d < DIM; d++) {
            expected[row][d] += weight * rows[i][d];
            gradients[i][d] = weight * self->gradients[row][field][d];
        }
    }
    for (size_t i = 0; i < BATCH; i++)
        assert_memory_equal(self->rows[i][field], expected[i], sizeof *expected);
    assert_ok(corf_push_sparse(table, keys, BATCH, *gradients));
}

static void many_tables_at_once_give_the_bits_of_one_by_one(corf_mode mode)
{
    corf_comm *comm = start(mode);
    model together = open_model(comm, "together");
    model apart = open_model(comm, "apart");
    for (uint64_t step = 0; step <= STEPS; step++) {
        batch data;
        fill_batch(&data, &together, step);
        assert_ok(corf_pull_many(comm, data.lookups, FIELDS + 1));
        assert_ok(corf_push_many(comm, data.lookups, FIELDS + 1));
        for (size_t field = 0; field < FIELDS; field++)
            train_field(&data, field, apart.tables[field]);
        float layer[LAYER];
        assert_ok(corf_pull_dense(apart.tables[FIELDS], layer, LAYER));
        assert_memory_equal(layer, data.layer, sizeof layer);
        assert_true(step == 0 || layer[0] != 0);
        assert_ok(corf_push_dense(apart.tables[FIELDS], data.layer_gradient, LAYER));
        assert_ok(corf_step(comm));
    }
}

static void assert_refused(corf_comm *comm, batch *data, corf_lookup bad, const char *text)
{
    corf_lookup *place = &data->lookups[bad.keys != NULL ? FIELDS - 1 : FIELDS];
    corf_lookup sound = *place;
    *place = bad;
    assert_fails(corf_push_many(comm, data->lookups, FIELDS + 1), CORF_INVALID, text);
    assert_fails(corf_pull_many(comm, data->lookups, FIELDS + 1), CORF_INVALID, text);
    *place = sound;
}

static void bad_input_for_one_table_pushes_none(corf_mode mode)
{
    corf_comm *comm = start(mode);
    model tables = open_model(comm, "model");
    batch data;
    fill_batch(&data, &tables, 1);
#define REFUSED(index, field, value, text)                                                         \
    do {                                                                                           \
        corf_lookup bad = data.lookups[index];                                                     \
        bad.field = (value);                                                                       \
        assert_refused(comm, &data, bad, text);                                                    \
    } while (0)
    REFUSED(2, table, NULL, "is NULL");
    REFUSED(2, row_stride, DIM - 1, "cannot be 2 apart");
    REFUSED(2, key_stride, (size_t)-1, "a stride is negative");
    REFUSED(2, reserved[2], 1, "`reserved` must be 0");
    REFUSED(2, bags.weights, data.weights, "weights need the offsets");
    REFUSED(0, bags.count, BAGS - 1, "offsets must run");
    REFUSED(FIELDS, row_stride, LAYER, "takes no strides");
    REFUSED(FIELDS, count, LAYER - 1, "has 7 values, not 6");

    data.gradients[9][3][2] = NAN;
    assert_fails(corf_push_many(comm, data.lookups, FIELDS + 1), CORF_INVALID, "row 9 (key");
    data.gradients[2][1][0] = INFINITY;
    assert_fails(corf_push_many(comm, data.lookups, FIELDS + 1), CORF_INVALID, "bag 2, column 0");
    assert_ok(corf_push_many(comm, NULL, 0));
    assert_ok(corf_step(comm));
    assert_ok(corf_flush(comm));
    for (size_t field = 0; field < FIELDS; field++) {
        uint64_t rows;
        assert_ok(corf_table_size(tables.tables[field], &rows));
        assert_int_equal(rows, 0);
    }
}

/* ---- What travels ---- */

enum { TABLES = 40, KEYS = 100, SERVERS = 3 };

typedef struct wide_model {
    corf_comm *comm;
    corf_lookup lookups[TABLES];
    uint64_t keys[TABLES][KEYS];
    float values[TABLES][KEYS], ones[KEYS];
    uint64_t messages; /* When last looked at. */
} wide_model;

static corf_table *open_sums(corf_comm *comm, size_t number, bool has_clicks)
{
    char name[32];
    snprintf(name, sizeof name, "sums-%zu", number);
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.dim = 1;
    options.optimizer = corf_sum();
    options.clicks = has_clicks;
    corf_table *opened;
    assert_ok(corf_sparse_table(comm, name, &options, &opened));
    return opened;
}

static wide_model *open_wide_model(corf_comm *comm)
{
    static wide_model self;
    self = (wide_model){.comm = comm};
    for (size_t number = 0; number < TABLES; number++) {
        for (size_t i = 0; i < KEYS; i++) {
            self.keys[number][i] = number * KEYS + i;
            self.ones[i] = 1;
        }
        self.lookups[number] = (corf_lookup){.table = open_sums(comm, number, false),
                                             .keys = self.keys[number],
                                             .count = KEYS,
                                             .values = self.values[number],
                                             .gradients = self.ones};
    }
    return &self;
}

/* The reads and writes since the last look, without retransmissions. */
static uint64_t new_messages(wide_model *self)
{
    uint64_t before = self->messages;
    pthread_mutex_lock(&self->comm->core.lock.mutex);
    self->messages = self->comm->router.rpc_count;
    pthread_mutex_unlock(&self->comm->core.lock.mutex);
    return self->messages - before;
}

static void pull_wide_model(wide_model *self, int pushes)
{
    assert_ok(corf_pull_many(self->comm, self->lookups, TABLES));
    for (size_t number = 0; number < TABLES; number++)
        for (size_t i = 0; i < KEYS; i++)
            assert_true(self->values[number][i] == (float)pushes);
}

/* The last server joins late, so that no server's partitions are all next to each other. */
static void a_step_is_one_message_to_each_shard_each_way(corf_mode mode)
{
    strcpy(cluster.server_options, "--threads 1");
    start_cluster(SERVERS - 1, "--replicas 2 --trainers 1");
    start_server(SERVERS - 1);
    await(job_is_whole(SERVERS));
    corf_options options = member_options(mode, CORF_TRAINER);
    options.geo_steps = 1;
    wide_model *self = open_wide_model(join(options));
    assert_true(self->comm->router.runs.count > SERVERS);
    for (int step = 0; step < STEPS; step++) {
        pull_wide_model(self, step);
        assert_int_equal(new_messages(self), mode != CORF_GEO || step == 0 ? SERVERS : 0);
        assert_ok(corf_push_many(self->comm, self->lookups, TABLES));
        /* In ASYNC a push would otherwise queue behind those that are not acknowledged yet. */
        assert_ok(mode == CORF_ASYNC ? corf_flush(self->comm) : corf_step(self->comm));
        /* An exchange reads the rows again. */
        assert_int_equal(new_messages(self), mode == CORF_GEO ? 2 * SERVERS : SERVERS);
    }
    assert_ok(corf_flush(self->comm));
    assert_copies_are_equal(2);
}

static uint64_t bytes_to_push_backwards(wide_model *self)
{
    uint64_t before = corf_bytes_sent(self->comm);
    for (size_t number = TABLES; number-- > 0;)
        assert_ok(corf_push_many(self->comm, &self->lookups[number], 1));
    assert_ok(corf_step(self->comm));
    return corf_bytes_sent(self->comm) - before;
}

static void pushes_in_any_order_name_the_keys_of_one_pull(corf_mode mode)
{
    strcpy(cluster.server_options, "--threads 1");
    start_cluster(1, "--trainers 1 --partitions 1");
    wide_model *self = open_wide_model(join(member_options(mode, CORF_TRAINER)));
    assert_true(bytes_to_push_backwards(self) >= sizeof self->keys + sizeof self->values);
    pull_wide_model(self, 1);
    assert_in_range(bytes_to_push_backwards(self), sizeof self->values,
                    sizeof self->values + TABLES * sizeof(segment));
    pull_wide_model(self, 2);
}

static void a_call_may_have_more_lookups_than_fit_a_message(void)
{
    enum { LOOKUPS = MAX_FRAGMENTS + 10 };
    static corf_lookup lookups[LOOKUPS];
    static float values[LOOKUPS];
    corf_comm *comm = start(CORF_SYNC);
    corf_table *sums = open_sums(comm, 0, false);
    const uint64_t key = 7;
    const float one = 1;
    for (size_t i = 0; i < LOOKUPS; i++)
        lookups[i] = (corf_lookup){
            .table = sums, .keys = &key, .count = 1, .values = &values[i], .gradients = &one};
    assert_ok(corf_push_many(comm, lookups, LOOKUPS));
    assert_ok(corf_step(comm));
    assert_ok(corf_pull_many(comm, lookups, LOOKUPS));
    for (size_t i = 0; i < LOOKUPS; i++)
        assert_true(values[i] == LOOKUPS);
}

/* Click counts are added only to rows that exist, so they show which write came first. */
static void a_push_that_fits_an_earlier_message_overtakes_no_write_to_its_table(void)
{
    corf_comm *comm = start(CORF_HALF_ASYNC);
    corf_table *sums = open_sums(comm, 0, true);
    const uint64_t keys[] = {1, 2};
    float counts[] = {1, 1, 1, 1};
    assert_ok(corf_push_sparse(sums, &keys[0], 1, counts));
    assert_ok(corf_push_clicks(sums, keys, 2, counts));
    assert_ok(corf_table_set_lr(sums, 0.5)); /* Pushes at one rate would be merged. */
    assert_ok(corf_push_sparse(sums, &keys[1], 1, counts));
    assert_ok(corf_step(comm));
    assert_ok(corf_pull_clicks(sums, keys, 2, counts));
    assert_memory_equal(counts, ((float[]){1, 1, 0, 0}), sizeof counts);
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {
        IN_EVERY_MODE(many_tables_at_once_give_the_bits_of_one_by_one),
        IN_MODE(bad_input_for_one_table_pushes_none, SYNC),
        IN_MODE(bad_input_for_one_table_pushes_none, GEO),
        IN_EVERY_MODE(a_step_is_one_message_to_each_shard_each_way),
        IN_MODE(pushes_in_any_order_name_the_keys_of_one_pull, SYNC),
        IN_MODE(pushes_in_any_order_name_the_keys_of_one_pull, ASYNC),
        ONCE(a_call_may_have_more_lookups_than_fit_a_message),
        ONCE(a_push_that_fits_an_earlier_message_overtakes_no_write_to_its_table),
    };
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
