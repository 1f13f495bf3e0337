#include "tools/io/rows/spool.h"

#include "tools/io/arrays/array.h"

corf_status spool_open(const io_task *task, row_spool *self)
{
    self->values = FILE_CLOSED;
    TRY(file_spool(task, &self->keys));
    return file_spool(task, &self->values);
}

void spool_close(row_spool *self)
{
    file_close(&self->keys);
    file_close(&self->values);
}

corf_status spool_source(const io_task *task, row_spool *self, uint64_t count, uint32_t dim,
                         bool keyed, row_source **source)
{
    ASSERT(self->values.size == count * dim * sizeof(float));
    ASSERT(!keyed || self->keys.size == count * sizeof(uint64_t));
    array keys = {.file = &self->keys, .type = ELEMENT_KEY, .axes = 1, .shape = {count}};
    array values = {.file = &self->values, .type = ELEMENT_VALUE, .axes = 2, .shape = {count, dim}};
    return array_source(task, keyed ? &keys : NULL, &values, source);
}

corf_status spool_split(row_source *source, file *keys, file *values, uint64_t *count)
{
    *count = 0;
    row_chunk chunk;
    do {
        TRY(source->next(source, &chunk));
        if (source->layout.keyed)
            TRY(file_append(keys, chunk.keys, chunk.count * sizeof *chunk.keys));
        TRY(file_append(values, chunk.rows, chunk.count * source->layout.row_bytes));
        *count += chunk.count;
    } while (chunk.count > 0);
    return CORF_OK;
}

corf_status spool_count(const io_task *task, row_source *source, row_source **counted)
{
    row_spool spool;
    uint64_t count = 0;
    corf_status status = spool_open(task, &spool);
    if (status == CORF_OK)
        status = spool_split(source, &spool.keys, &spool.values, &count);
    if (status == CORF_OK)
        status =
            spool_source(task, &spool, count, source->layout.dim, source->layout.keyed, counted);
    spool_close(&spool);
    return status;
}
