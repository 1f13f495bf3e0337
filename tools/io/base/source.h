/* Rows that come a piece at a time, from a file, a running table or a checkpoint. Formats know
 * nothing else of where rows come from or go. */
#ifndef CORF_TOOLS_IO_SOURCE_H
#define CORF_TOOLS_IO_SOURCE_H

#include "common/base.h"
#include "common/table_spec.h"

#include <string.h>

#define ROWS_UNKNOWN UINT64_MAX

/* About the size of a piece from a file. */
enum { PIECE_BYTES = MIB };

typedef struct layout {
    uint32_t dim;     /* values in a row */
    size_t row_bytes; /* more than those values in a whole row */
    uint64_t rows;    /* or ROWS_UNKNOWN */
    bool keyed;

    /* Rows without keys come in order, and make up an array of this shape. */
    uint32_t axes;
    uint64_t shape[CORF_MAX_AXES];
    bool dense;   /* the file says that it came from a dense table */
    bool as_text; /* the shape is only lines and columns */

    /* NULL, or the table that these are whole rows of. A dense one's keys number its blocks. */
    const table_spec *spec;
} layout;

typedef struct piece {
    const uint64_t *keys; /* NULL unless the layout is keyed */
    const void *rows;
    size_t count;
} piece;

typedef struct source source;

struct source {
    layout layout;
    /* Gives a piece that is valid until the next call, and with a count of 0 at the end. */
    corf_status (*next)(source *self, piece *rows);
    void (*destroy)(source *self);
};

static inline void source_free(source *self)
{
    if (self != NULL)
        self->destroy(self);
}

/* Of a table's whole rows. `spec` must outlive it. */
static inline layout layout_of_table(const table_spec *spec)
{
    layout made = {.dim = spec->options.dim,
                   .row_bytes = table_spec_row_bytes(spec),
                   .rows = ROWS_UNKNOWN,
                   .keyed = true,
                   .axes = spec->options.axes,
                   .dense = spec->dense,
                   .spec = spec};
    memcpy(made.shape, spec->options.shape, sizeof made.shape);
    return made;
}

static inline uint64_t layout_values(const layout *self)
{
    return self->spec != NULL && self->spec->dense ? self->spec->values : self->rows * self->dim;
}

#endif
