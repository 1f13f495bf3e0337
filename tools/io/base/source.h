/* A row source is a pull iterator over rows, which come a chunk at a time from a file, a running
 * table or a checkpoint. Sources wrap one another as filters. The formats know nothing else of
 * where rows come from or go.
 *
 * A full row is a row's values followed by its optimizer state and counts. */
#pragma once

#include "common/base/base.h"
#include "common/table/table_spec.h"

#include <stdlib.h>
#include <string.h>

#define ROWS_UNKNOWN UINT64_MAX

/* A chunk from a file has about this size. */
enum { CHUNK_BYTES = MIB };

typedef struct row_layout {
    uint32_t dim;           /* The number of values in a row. */
    size_t row_bytes;       /* A full row takes more than its values. */
    uint64_t rows;          /* It may be ROWS_UNKNOWN. */
    uint64_t expected_rows; /* An estimate for showing progress, or 0. */
    bool keyed;

    /* Rows without keys come in order, and make up an array of this shape. */
    uint32_t axes;
    uint64_t shape[CORF_MAX_AXES];
    bool dense;   /* The file says that it came from a dense table. */
    bool is_text; /* The shape is only that of lines and columns. */

    /* The table that these are full rows of, or NULL if they are values alone. The keys of a dense
     * table number its blocks. */
    const table_spec *spec;
} row_layout;

typedef struct row_chunk {
    const uint64_t *keys; /* It is NULL unless the layout is keyed. */
    const void *rows;
    size_t count;
} row_chunk;

typedef struct row_source row_source;

/* An implementation makes this the first field of its own struct. */
struct row_source {
    row_layout layout;
    /* Gives a chunk that is valid until the next call. At the end its count is 0. */
    corf_status (*next)(row_source *self, row_chunk *chunk);
    /* Releases what the source owns, apart from its own memory. It may be NULL. */
    void (*close)(row_source *self);
    /* Goes back to the first row. Every source that a format's reader gives has it. */
    void (*rewind)(row_source *self);
};

/* A function that makes a source sets `*source` as soon as it has allocated it. So its caller
 * begins with NULL, and calls this after a failure too. */
static inline void source_free(row_source *self)
{
    if (self != NULL && self->close != NULL)
        self->close(self);
    free(self);
}

/* The layout of a table's full rows. `spec` must outlive it. */
static inline row_layout layout_of_table(const table_spec *spec)
{
    row_layout layout = {.dim = spec->options.dim,
                         .row_bytes = table_spec_row_bytes(spec),
                         .rows = ROWS_UNKNOWN,
                         .keyed = true,
                         .axes = spec->options.axes,
                         .dense = spec->dense,
                         .spec = spec};
    memcpy(layout.shape, spec->options.shape, sizeof layout.shape);
    return layout;
}

static inline uint64_t layout_values(const row_layout *self)
{
    return self->spec != NULL && self->spec->dense ? self->spec->values : self->rows * self->dim;
}
