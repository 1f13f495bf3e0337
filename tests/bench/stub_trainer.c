#include "tests/bench/stub_trainer.h"

static const uint64_t key = 1;

corf_status stub_trainer_start(const char *coordinator, uint32_t batches_per_step,
                               stub_trainer *self)
{
    *self = (stub_trainer){0};
    corf_options options = CORF_OPTIONS_INIT;
    options.coordinator = coordinator;
    options.mode = CORF_SYNC;
    options.timeout = 60;
    options.batches_per_step = batches_per_step;
    options.max_attempts = UINT32_MAX;
    TRY(corf_start(&options, &self->comm));

    corf_table_options table = CORF_TABLE_OPTIONS_INIT;
    table.dim = 1;
    table.optimizer = corf_sum();
    table.reduce = CORF_REDUCE_SUM;
    TRY(corf_sparse_table(self->comm, "total", &table, &self->table));
    if (batches_per_step == 0)
        return CORF_OK;
    TRY(corf_batches_open(self->comm, CORF_ENDLESS, 0, &self->loop));
    return corf_batches_next(self->loop, &(uint64_t){0});
}

corf_status stub_trainer_step(const stub_trainer *self)
{
    TRY(corf_push_sparse(self->table, &key, 1, &(float){1}));
    return self->loop != NULL ? corf_batches_next(self->loop, &(uint64_t){0})
                              : corf_step(self->comm);
}

corf_status stub_trainer_total(const stub_trainer *self, float *total)
{
    return corf_pull_sparse(self->table, &key, 1, total);
}
