/* The handles and plain values of the store's interface. Start reading at kvstore/store.h. */
#pragma once

#include "common/table/table_spec.h"

typedef struct store store;
typedef struct store_table store_table;
typedef struct snapshot snapshot;

/* The row numbers that a pull has found, which spare the write of the same keys its index search.
 * The caller keeps it beside those keys. It serves one write, and only the store reads it. */
typedef struct store_lookup {
    uint64_t table_id, drops;
    size_t count; /* 0: it has been used */
    uint32_t rows[];
} store_lookup;

/* Admission applies only to the first two. Others that create rows do so at once. */
typedef enum write_kind {
    WRITE_PUSH,             /* run the optimizer on `values` / `divisor` */
    WRITE_ADD,              /* add `values` within the optimizer's bounds, as GEO does */
    WRITE_ASSIGN,           /* set values and reset the optimizer's state */
    WRITE_ASSIGN_IF_ABSENT, /* the same, only for keys with no row */
    WRITE_REMOVE,           /* takes no `values` */
    WRITE_CLICKS,           /* add 2 values a key to the shows and clicks of stored rows */
    WRITE_ROWS,             /* set full rows (table_spec_row_bytes) */
    WRITE_ROWS_IF_ABSENT,   /* the same, only for keys with no row */
    WRITE_SET,              /* set values and keep the optimizer's state */
    WRITE_KINDS
} write_kind;

/* In a WRITE_ADD to a table with admission, each key's values are followed by the number of pushes
 * that they stand for. */
typedef struct store_write {
    write_kind kind;
    const uint64_t *keys;
    size_t count;
    const float *values;
    double lr;     /* WRITE_PUSH */
    float divisor; /* WRITE_PUSH */
    uint64_t step; /* the global step, for admission and eviction; may be older than the last */
    bool reserved; /* the budget does not refuse it: after store_reserve(), or on a replica */
    bool is_small; /* every value is known to be below LARGE_FLOAT */
    store_lookup *lookup; /* NULL, or that of a pull whose keys begin with these */
} store_write;

/* A row that stayed as it was, because an update would have put a NaN or an infinity in it. */
typedef struct store_overflow {
    const store_table *table; /* NULL: there has been none */
    uint64_t key;
} store_overflow;
