#include "tests/support/counting.h"

#include "common/base/base.h"

enum { COUNTER_VALUES = COUNTER_ROWS * COUNTER_DIM };

corf_status counting_open(corf_comm *comm, counting *model)
{
    model->comm = comm;
    corf_table_options sparse = CORF_TABLE_OPTIONS_INIT;
    sparse.optimizer = corf_sgd(1);
    sparse.reduce = CORF_REDUCE_SUM;
    corf_table_options dense = sparse;
    sparse.dim = COUNTER_DIM;
    TRY(corf_sparse_table(comm, "counters", &sparse, &model->counters));
    dense.axes = 1;
    dense.shape[0] = DENSE_COUNTER_VALUES;
    TRY(corf_dense_table(comm, "dense", &dense, &model->dense));
    sparse.optimizer = corf_adagrad(0.1);
    sparse.reduce = CORF_REDUCE_MEAN;
    sparse.init = corf_uniform(-1, 1);
    return corf_sparse_table(comm, "weights", &sparse, &model->weights);
}

static const uint64_t *keys_of(uint64_t counter, uint64_t keys[COUNTER_ROWS])
{
    for (int i = 0; i < COUNTER_ROWS; i++)
        keys[i] = counter * COUNTER_ROWS + (uint64_t)i;
    return keys;
}

corf_status counting_push_own(const counting *model, uint64_t counter)
{
    uint64_t keys[COUNTER_ROWS];
    float gradients[COUNTER_VALUES];
    for (int i = 0; i < COUNTER_VALUES; i++)
        gradients[i] = -1;
    return corf_push_sparse(model->counters, keys_of(counter, keys), COUNTER_ROWS, gradients);
}

corf_status counting_push_shared(const counting *model)
{
    const float gradients[DENSE_COUNTER_VALUES] = {-1, -1, -1};
    TRY(counting_push_own(model, ALL_STEPS));
    return corf_push_dense(model->dense, gradients, DENSE_COUNTER_VALUES);
}

corf_status counting_train_weights(const counting *model, uint64_t batch)
{
    uint64_t keys[COUNTER_ROWS];
    float values[COUNTER_VALUES];
    TRY(corf_pull_sparse(model->weights, keys_of(0, keys), COUNTER_ROWS, values));
    for (uint64_t i = 0; i < COUNTER_VALUES; i++)
        values[i] -= (float)((batch * 31 + i * 7) % 101) / 101;
    return corf_push_sparse(model->weights, keys, COUNTER_ROWS, values);
}

corf_status counting_digest(const counting *model, uint64_t *digest)
{
    uint64_t keys[COUNTER_ROWS];
    float values[COUNTER_VALUES];
    TRY(corf_pull_sparse(model->weights, keys_of(0, keys), COUNTER_ROWS, values));
    *digest = corf_key(values, sizeof values, 0);
    return CORF_OK;
}

corf_status counting_read(const counting *model, uint64_t counter, count_range *range)
{
    uint64_t keys[COUNTER_ROWS];
    float values[COUNTER_VALUES + DENSE_COUNTER_VALUES];
    const corf_pull_request requests[] = {
        {model->counters, keys_of(counter, keys), COUNTER_ROWS, values, NULL},
        {model->dense, NULL, DENSE_COUNTER_VALUES, values + COUNTER_VALUES, NULL},
    };
    TRY(corf_pull(model->comm, requests, counter == ALL_STEPS ? 2 : 1));
    *range = (count_range){(long)values[0], (long)values[0]};
    for (size_t i = 0; i < (counter == ALL_STEPS ? COUNT_OF(values) : COUNTER_VALUES); i++) {
        if (values[i] != (float)(long)values[i])
            return corf_set_error(CORF_CORRUPT, "a count is not a whole number");
        range->least = MIN(range->least, (long)values[i]);
        range->most = MAX(range->most, (long)values[i]);
    }
    return CORF_OK;
}
