/* A snapshot's view of one table, and what a write does to keep it true.
 *
 * A snapshot ends an epoch. It holds the rows whose last change was in that epoch or before. Its
 * reader copies them to the backlogs in the order of their hashes, and a writer copies any that
 * the reader has not reached. Changing a row moves it to a later epoch, so none is copied twice. */
#ifndef CORF_KVSTORE_VIEW_H
#define CORF_KVSTORE_VIEW_H

#include "kvstore/backlog.h"
#include "kvstore/snapshot.h"

typedef struct view {
    snapshot *snapshot;
    store_table *table;
    struct view *next;  /* of the same table */
    backlog *backlogs;  /* from the snapshot's first partition to its end, once there is one */
    uint64_t cursor;    /* hashes below it have been copied */
    bool walked;        /* all of them have */
    uint32_t partition; /* that is being handed out */
} view;

struct snapshot {
    store *store;
    snapshot *next;
    snapshot_request request; /* less its base, which may be gone; always with a mask */
    uint32_t first, end;      /* its partitions are among these */
    uint32_t epoch;
    uint32_t base_epoch; /* 0 unless it is a delta */
    bool reading;        /* within snapshot_read() */
    block *handed_out;
    failure failure;
    size_t view_count, views_read;
    view views[];
};

void view_open(view *view, snapshot *snapshot, store_table *table);
void view_close(view *view);

/* The backlog of one of its partitions, begun. NULL if the snapshot has failed. */
backlog *view_backlog(view *view, uint32_t partition);

/* Copies the rows of the next range of hashes. */
void view_walk(view *view);

/* These come before a change. They cannot fail; a snapshot can. */
void views_preserve_row(store_table *table, row_header *header, const float *floats);
void views_preserve_spilled(store_table *table, uint64_t key);
void views_preserve_partition(store_table *table, uint32_t partition);

/* Remembers a removal for deltas, while store.lists_removals. */
void views_list_removal(store_table *table, partition *partition, uint64_t key);

/* Forgets the removals up to the end of `epoch`. */
void views_forget_removals(store_table *table, uint32_t epoch);

static inline void row_will_change(store_table *table, uint32_t row)
{
    row_header *header = header_at(table, row);
    if (header->epoch <= table->guarded_epoch && !(header->flags & ROW_GHOST))
        views_preserve_row(table, header, floats_at(table, row));
    header->epoch = table->store->epoch;
    header->flags |= ROW_DIRTY | ROW_USED;
}

#endif
