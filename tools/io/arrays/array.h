/* Arrays that lie in files, as a source. The array formats only find theirs, and the text formats
 * parse into a pair of temporary ones. */
#ifndef CORF_TOOLS_IO_ARRAY_H
#define CORF_TOOLS_IO_ARRAY_H

#include "tools/io/element.h"
#include "tools/io/file.h"
#include "tools/io/source.h"

typedef struct array {
    file *file;
    uint64_t offset;
    element type;
    uint32_t axes;
    uint64_t shape[CORF_MAX_AXES];
    bool by_columns;       /* Fortran's order */
    uint64_t record_bytes; /* from one row to the next, if more lies between them; otherwise 0 */
} array;

/* Without gaps; UINT64_MAX if it overflows. */
uint64_t array_bytes(const array *self);

/* `keys` may be NULL. The source shares the files, so the caller may close its own. */
corf_status array_source(const task *job, const array *keys, const array *values, source **rows);

/* As array_source(), after reading the arrays through to see that every value is finite. */
corf_status array_source_checked(const task *job, const array *keys, const array *values,
                                 source **rows);

/* ---- Files that hold several arrays by name ---- */

typedef struct named_array {
    const char *name;
    array array;
} named_array;

/* Picks the values and the keys, if any (else NULL), by the options or by names and types. */
corf_status array_choose(const task *job, const named_array *arrays, size_t count,
                         const named_array **keys, const named_array **values);

#endif
