/* A corf_lookup is the general form of one table's share of a pull or a push, into which the other
 * public calls put their arguments. This checks one, and reads its defaults. */
#pragma once

#include "communicator/access/handle.h"

/* Checks that its table is this communicator's. `doing` is a verb, such as "pull". */
corf_status lookup_check_table(const corf_lookup *lookup, const comm_core *core, const char *doing);

/* Checks its strides and its bags, and that it has neither if the table is dense. */
corf_status lookup_check_layout(const corf_lookup *lookup, const table_spec *spec);

static inline bool lookup_has_bags(const corf_lookup *lookup)
{
    return lookup->bags.offsets != NULL;
}

/* The rows in the caller's array; for a dense table, the values. */
static inline size_t lookup_row_count(const corf_lookup *lookup)
{
    return lookup_has_bags(lookup) ? lookup->bags.count : lookup->count;
}

static inline size_t lookup_row_stride(const corf_lookup *lookup, size_t width)
{
    return lookup->row_stride != 0 ? lookup->row_stride : width;
}

static inline key_list lookup_keys(const corf_lookup *lookup)
{
    return (key_list){lookup->keys, lookup->count, MAX(lookup->key_stride, 1)};
}
