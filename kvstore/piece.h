/* The layout of a snapshot's pieces, which snapshot.h describes. */
#ifndef CORF_KVSTORE_PIECE_H
#define CORF_KVSTORE_PIECE_H

#include "kvstore/table.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Pieces and row images are copied as they lie in memory, and must be little-endian."
#endif

enum { PIECE_VERSION = 1 };

typedef enum piece_kind {
    PIECE_ROWS,
    PIECE_REMOVALS,
    PIECE_CLEAR,
    PIECE_STATE,
    PIECE_SIGHTINGS,
    PIECE_KINDS
} piece_kind;

typedef struct piece_header {
    uint16_t version, kind;
    uint32_t partition, partitions, count;
} piece_header;

/* What comes before a row's image. `sequence` is there only if the table evicts. */
typedef struct row_prefix {
    uint64_t key, step, sequence;
} row_prefix;

typedef struct partition_state {
    uint64_t clock, draws, sequence;
} partition_state;

static inline size_t row_prefix_bytes(const store_table *table)
{
    return table->evicts ? sizeof(row_prefix) : offsetof(row_prefix, sequence);
}

static inline size_t record_bytes(const store_table *table, piece_kind kind)
{
    if (kind == PIECE_ROWS)
        return row_prefix_bytes(table) + table->row_bytes +
               (table->spec.options.clicks ? 2 * sizeof(float) : 0);
    if (kind == PIECE_STATE)
        return sizeof(partition_state);
    return kind == PIECE_CLEAR ? 0 : sizeof(uint64_t);
}

#endif
