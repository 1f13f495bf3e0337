#include "server/apply/reduce.h"

#include "common/numeric/key_set.h"
#include "common/numeric/rows.h"

/* The pushes of one step may have different learning rates. A row is still stepped once, at the
 * mean rate of the pushes that have it. That is exact where they agree. */
typedef struct row_rate {
    double mean;
    uint32_t pushes;
} row_rate;

typedef struct step_sum {
    const shard_table *table;
    const addend *first, *end;
    store_write write; /* Its keys are the distinct ones. */
    uint32_t width;    /* The floats for each key. */
    uint32_t *places;  /* For each key of each addend, its index among the distinct keys. */
    row_rate *rates;   /* For each distinct key. NULL if the pushes have one rate. */
} step_sum;

static bool has_one_rate(const step_sum *self)
{
    for (const addend *addend = self->first; addend < self->end; addend++)
        if (addend->push->lr != self->write.lr)
            return self->write.kind != WRITE_PUSH;
    return true;
}

static void average_rates(const step_sum *self)
{
    const uint32_t *place = self->places;
    for (const addend *addend = self->first; addend < self->end; addend++)
        for (size_t key = 0; key < addend->key_count; key++) {
            row_rate *rate = &self->rates[*place++];
            rate->mean += (addend->push->lr - rate->mean) / ++rate->pushes;
        }
}

/* Weighs each gradient by its own rate over its row's, so that it moves the row at its own rate. */
static void accumulate_weighted(float *sums, const addend *addend, const uint32_t *places,
                                const row_rate *rates, uint32_t width)
{
    const float *gradient = addend->push->values.data;
    for (size_t key = 0; key < addend->key_count; key++, gradient += width) {
        double mean = rates[places[key]].mean;
        float weight = mean > 0 ? (float)(addend->push->lr / mean) : 1;
        for (size_t column = 0; column < width; column++)
            sums[(size_t)places[key] * width + column] += weight * gradient[column];
    }
}

static void sum(const step_sum *self, float *sums)
{
    /* Only in plain SGD is a step the rate times the gradient. Other optimizers keep gradients in
     * their state, which weights would distort. */
    const corf_optimizer *optimizer = &self->table->spec.options.optimizer;
    bool is_weighted = self->rates && optimizer->kind == CORF_SGD && optimizer->momentum == 0;
    const uint32_t *places = self->places;
    for (const addend *addend = self->first; addend < self->end; places += addend++->key_count)
        if (is_weighted)
            accumulate_weighted(sums, addend, places, self->rates, self->width);
        else
            rows_accumulate(sums, addend->push->values.data, places, addend->key_count,
                            self->width);
}

/* A write has one rate, so each run of rows that share theirs gets a write of its own. */
static corf_status apply_at_rates(const step_sum *self)
{
    store_write write = self->write;
    const row_rate *rates = self->rates;
    for (size_t left = write.count; left > 0; left -= write.count) {
        write.lr = rates->mean;
        write.count = 1;
        while (write.count < left && rates[write.count].mean == write.lr)
            write.count++;
        TRY(store_apply(self->table->rows, &write));
        write.keys += write.count;
        write.values += write.count * self->width;
        rates += write.count;
    }
    return CORF_OK;
}

static corf_status sum_and_apply(step_sum *self, buffer_pool *pool)
{
    size_t rate_bytes = has_one_rate(self) ? 0 : self->write.count * sizeof(row_rate);
    size_t bytes = rate_bytes + self->write.count * self->width * sizeof(float);
    buffer *scratch = buffer_take(pool, bytes);
    if (scratch == NULL)
        return fail_no_memory();
    memset(scratch->data, 0, bytes);
    if (rate_bytes > 0) {
        self->rates = (row_rate *)scratch->data;
        average_rates(self);
    }
    float *sums = (float *)(scratch->data + rate_bytes);
    sum(self, sums);
    self->write.values = sums;
    corf_status status =
        rate_bytes > 0 ? apply_at_rates(self) : store_apply(self->table->rows, &self->write);
    buffer_drop(scratch);
    return status;
}

static corf_status apply_several(step_sum *self, buffer_pool *pool, size_t key_count)
{
    buffer *places = buffer_take(pool, key_count * sizeof(uint32_t));
    if (places == NULL)
        return fail_no_memory();
    self->places = (uint32_t *)places->data;
    key_set distinct = {.pool = pool};
    corf_status status = CORF_OK;
    uint32_t *place = self->places;
    for (const addend *addend = self->first; status == CORF_OK && addend < self->end; addend++) {
        status = key_set_add(&distinct, addend->push->keys.data, addend->key_count, place);
        place += addend->key_count;
    }
    self->write.keys = distinct.keys;
    self->write.count = distinct.count;
    if (status == CORF_OK)
        status = sum_and_apply(self, pool);
    buffer_drop(places);
    key_set_clear(&distinct);
    return status;
}

/* The keys of a single push are distinct already, so there is nothing to sum. */
static corf_status apply_single(step_sum *self)
{
    for (const addend *addend = self->first; addend < self->end; addend++) {
        self->write.keys = addend->push->keys.data;
        self->write.count = addend->key_count;
        self->write.values = addend->push->values.data;
        self->write.lookup = (store_lookup *)addend->push->lookup.data;
        TRY(store_apply(self->table->rows, &self->write));
    }
    return CORF_OK;
}

corf_status reduce_apply(buffer_pool *pool, const Wire__Commit *commit, const addend *addends,
                         size_t count)
{
    ASSERT(count > 0);
    const staged_push *push = addends->push;
    shard_table *table = push->table;
    uint64_t weight = commit->weight != 0 ? commit->weight : commit->n_slots;
    step_sum self = {
        .table = table,
        .first = addends,
        .end = addends + count,
        .write = {.kind = (write_kind)push->kind,
                  .lr = push->lr,
                  .divisor = table->spec.options.reduce == CORF_REDUCE_MEAN ? (float)weight : 1,
                  .step = commit->step,
                  .reserved = true},
        .width = wire_write_width(push->kind, &table->spec)};
    size_t key_count = 0;
    bool is_single = true;
    for (const addend *addend = self.first; addend < self.end; addend++) {
        table_outdate_versions(table, addend->push->keys.data, addend->key_count);
        key_count += addend->key_count;
        is_single &= addend->slot == addends->slot && addend->push->serial == push->serial;
    }
    return is_single ? apply_single(&self) : apply_several(&self, pool, key_count);
}
