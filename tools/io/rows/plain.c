#include "tools/io/rows/plain.h"

#include "tools/io/arrays/array.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct stripped_rows {
    row_source source;
    row_source *full_rows;
    row_chunk rest; /* What is left of the last chunk of full rows. */
    size_t chunk_rows;
    float values[];
} stripped_rows;

static corf_status next_stripped(row_source *base, row_chunk *chunk)
{
    stripped_rows *self = (stripped_rows *)base;
    size_t full_bytes = self->full_rows->layout.row_bytes;
    if (full_bytes == base->layout.row_bytes)
        return self->full_rows->next(self->full_rows, chunk);
    if (self->rest.count == 0)
        TRY(self->full_rows->next(self->full_rows, &self->rest));
    size_t count = MIN(self->rest.count, self->chunk_rows);
    *chunk = (row_chunk){self->rest.keys, self->values, count};
    if (count == 0)
        return CORF_OK;
    const char *from = self->rest.rows;
    for (size_t i = 0; i < count; i++)
        memcpy(self->values + i * base->layout.dim, from + i * full_bytes, base->layout.row_bytes);
    self->rest =
        (row_chunk){chunk->keys + count, from + count * full_bytes, self->rest.count - count};
    return CORF_OK;
}

corf_status plain_strip(row_source *full_rows, row_source **source)
{
    ASSERT(full_rows->layout.spec != NULL);
    row_layout layout = full_rows->layout;
    layout.spec = NULL;
    layout.row_bytes = layout.dim * sizeof(float);
    stripped_rows *self = malloc(sizeof *self + CHUNK_BYTES);
    if (self == NULL)
        return fail_no_memory();
    *self = (stripped_rows){.source = {layout, .next = next_stripped},
                            .full_rows = full_rows,
                            .chunk_rows = CHUNK_BYTES / layout.row_bytes};
    *source = &self->source;
    return CORF_OK;
}

/* The blocks of a dense table come in any order, so each is written at its own offset. */
static corf_status place_blocks(row_source *full_rows, file *spool)
{
    const row_layout *layout = &full_rows->layout;
    size_t block_bytes = layout->dim * sizeof(float);
    uint64_t placed = 0;
    row_chunk blocks;
    do {
        TRY(full_rows->next(full_rows, &blocks));
        for (size_t i = 0; i < blocks.count; i++)
            TRY(file_write_at(spool, blocks.keys[i] * block_bytes,
                              (const char *)blocks.rows + i * layout->row_bytes, block_bytes));
        placed += blocks.count;
    } while (blocks.count > 0);
    if (placed != layout->spec->blocks)
        return fail(CORF_CORRUPT, "the table gave %" PRIu64 " of its %" PRIu64 " blocks", placed,
                    layout->spec->blocks);
    return CORF_OK;
}

static corf_status put_in_order(const io_task *task, row_source *full_rows, row_source **source)
{
    const corf_table_options *definition = &full_rows->layout.spec->options;
    file spool;
    array values = {.file = &spool, .type = ELEMENT_VALUE, .axes = definition->axes};
    memcpy(values.shape, definition->shape, sizeof values.shape);
    corf_status status = file_spool(task, &spool);
    if (status == CORF_OK)
        status = place_blocks(full_rows, &spool);
    if (status == CORF_OK)
        status = array_source(task, NULL, &values, source);
    file_close(&spool);
    return status;
}

corf_status plain_source(const io_task *task, row_source *full_rows, row_source **source)
{
    return full_rows->layout.spec->dense ? put_in_order(task, full_rows, source)
                                         : plain_strip(full_rows, source);
}
