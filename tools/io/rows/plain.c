#include "tools/io/plain.h"

#include "tools/io/array.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct stripped_rows {
    source source;
    source *whole;
    piece rest; /* of the last whole piece */
    size_t piece_rows;
    float values[];
} stripped_rows;

static corf_status next_stripped(source *base, piece *rows)
{
    stripped_rows *self = (stripped_rows *)base;
    size_t whole_bytes = self->whole->layout.row_bytes;
    if (whole_bytes == base->layout.row_bytes)
        return self->whole->next(self->whole, rows);
    if (self->rest.count == 0)
        TRY(self->whole->next(self->whole, &self->rest));
    size_t count = MIN(self->rest.count, self->piece_rows);
    *rows = (piece){self->rest.keys, self->values, count};
    if (count == 0)
        return CORF_OK;
    const char *from = self->rest.rows;
    for (size_t i = 0; i < count; i++)
        memcpy(self->values + i * base->layout.dim, from + i * whole_bytes, base->layout.row_bytes);
    self->rest = (piece){rows->keys + count, from + count * whole_bytes, self->rest.count - count};
    return CORF_OK;
}

static void destroy_stripped(source *base)
{
    free(base);
}

corf_status plain_strip(source *whole, source **rows)
{
    layout shape = whole->layout;
    shape.spec = NULL;
    shape.row_bytes = shape.dim * sizeof(float);
    stripped_rows *self = malloc(sizeof *self + PIECE_BYTES);
    if (self == NULL)
        return fail_no_memory();
    *self = (stripped_rows){.source = {shape, next_stripped, destroy_stripped},
                            .whole = whole,
                            .piece_rows = PIECE_BYTES / shape.row_bytes};
    *rows = &self->source;
    return CORF_OK;
}

static corf_status place_blocks(source *whole, file *spool)
{
    const layout *shape = &whole->layout;
    size_t block_bytes = shape->dim * sizeof(float);
    uint64_t placed = 0;
    piece blocks;
    do {
        TRY(whole->next(whole, &blocks));
        for (size_t i = 0; i < blocks.count; i++)
            TRY(file_write_at(spool, blocks.keys[i] * block_bytes,
                              (const char *)blocks.rows + i * shape->row_bytes, block_bytes));
        placed += blocks.count;
    } while (blocks.count > 0);
    if (placed != shape->spec->blocks)
        return fail(CORF_CORRUPT, "the table gave %" PRIu64 " of its %" PRIu64 " blocks", placed,
                    shape->spec->blocks);
    return CORF_OK;
}

static corf_status put_in_order(const task *job, source *whole, source **rows)
{
    const corf_table_options *definition = &whole->layout.spec->options;
    file spool;
    array values = {.file = &spool, .type = ELEMENT_VALUE, .axes = definition->axes};
    memcpy(values.shape, definition->shape, sizeof values.shape);
    corf_status status = file_spool(job, &spool);
    if (status == CORF_OK)
        status = place_blocks(whole, &spool);
    if (status == CORF_OK)
        status = array_source(job, NULL, &values, rows);
    file_close(&spool);
    return status;
}

corf_status plain_source(const task *job, source *whole, source **rows)
{
    return whole->layout.spec->dense ? put_in_order(job, whole, rows) : plain_strip(whole, rows);
}

corf_status plain_split(source *rows, file *keys, file *values, uint64_t *count)
{
    *count = 0;
    piece some;
    do {
        TRY(rows->next(rows, &some));
        if (rows->layout.keyed)
            TRY(file_append(keys, some.keys, some.count * sizeof *some.keys));
        TRY(file_append(values, some.rows, some.count * rows->layout.row_bytes));
        *count += some.count;
    } while (some.count > 0);
    return CORF_OK;
}

corf_status plain_count(const task *job, source *rows, source **counted)
{
    file key_spool = FILE_CLOSED;
    file value_spool = FILE_CLOSED;
    uint64_t count = 0;
    corf_status status = file_spool(job, &key_spool);
    if (status == CORF_OK)
        status = file_spool(job, &value_spool);
    if (status == CORF_OK)
        status = plain_split(rows, &key_spool, &value_spool, &count);
    array keys = {.file = &key_spool, .type = ELEMENT_KEY, .axes = 1, .shape = {count}};
    array values = {
        .file = &value_spool, .type = ELEMENT_VALUE, .axes = 2, .shape = {count, rows->layout.dim}};
    if (status == CORF_OK)
        status = array_source(job, rows->layout.keyed ? &keys : NULL, &values, counted);
    file_close(&key_spool);
    file_close(&value_spool);
    return status;
}
