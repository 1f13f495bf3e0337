/* Calls on many tables at once, with strides and bags, against the same calls one by one. */
#include "tests/support/checks.h"

#include <math.h>
#include <stdio.h>

#include "common/base/hash.h"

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

int main(int argc, char **argv)
{
    const scenario scenarios[] = {
        IN_EVERY_MODE(many_tables_at_once_give_the_bits_of_one_by_one),
        IN_MODE(bad_input_for_one_table_pushes_none, SYNC),
        IN_MODE(bad_input_for_one_table_pushes_none, GEO),
    };
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
