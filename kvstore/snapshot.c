#include "kvstore/snapshot.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "kvstore/budget.h"
#include "kvstore/view.h"

/* Ranges of hashes that one snapshot_read() may search without finding a piece. */
enum { WALKS_PER_READ = 8 };

/* A row, with its optimizer's state and its place in the index, is at most this many times the
 * bytes that write it. */
enum { MOST_GROWTH = 8 };

/* Its mask follows its views. */
static size_t snapshot_bytes(const store *store, size_t views)
{
    return sizeof(snapshot) + views * sizeof(view) + store->config.partitions * sizeof(bool);
}

static void keep_mask(snapshot *snapshot, const bool *partitions)
{
    bool *mask = (bool *)(snapshot->views + snapshot->view_count);
    for (uint32_t i = 0; i < snapshot->store->config.partitions; i++) {
        mask[i] = mask_has(partitions, i);
        if (mask[i] && snapshot->end == 0)
            snapshot->first = i;
        if (mask[i])
            snapshot->end = i + 1;
    }
    snapshot->request.partitions = mask;
}

static corf_status check_request(const store *store, const snapshot_request *request)
{
    const snapshot *base = request->base;
    if (base &&
        (!base->request.as_base || base->store != store || base->request.table != request->table))
        return fail(CORF_INVALID,
                    "a delta needs a snapshot of the same tables that was taken as a base");
    if (request->rows_only ? base != NULL : request->since_step != 0)
        return fail(CORF_INVALID,
                    "a snapshot of rows only is no delta, and no other starts at a step");
    if (store->epoch == LAST_EPOCH)
        return fail(CORF_LIMIT, "a server takes at most %d snapshots between restarts", LAST_EPOCH);
    return CORF_OK;
}

corf_status snapshot_take(store *store, const snapshot_request *request, snapshot **made)
{
    TRY(check_request(store, request));
    size_t views = request->table ? 1 : store->table_count;
    snapshot *snapshot = account_allocate(&store->account, snapshot_bytes(store, views));
    if (!snapshot)
        return fail_no_memory();
    snapshot->store = store;
    snapshot->request = *request;
    snapshot->request.base = NULL;
    snapshot->base_epoch = request->base ? request->base->epoch : 0;
    snapshot->epoch = store->epoch++;
    snapshot->view_count = views;
    keep_mask(snapshot, (request->base ? &request->base->request : request)->partitions);
    for (size_t i = 0; i < views; i++)
        view_open(&snapshot->views[i], snapshot,
                  request->table ? request->table : table_at(store, i));
    snapshot->next = store->snapshots;
    store->snapshots = snapshot;
    store->lists_removals |= request->as_base;
    *made = snapshot;
    return CORF_OK;
}

/* Keeps only the removals that a delta, open or yet to be taken, can need. */
static void forget_removals(store *store)
{
    uint32_t unneeded = LAST_EPOCH;
    store->lists_removals = false;
    for (const snapshot *open = store->snapshots; open; open = open->next) {
        if (open->base_epoch != 0 && open->views_read < open->view_count)
            unneeded = MIN(unneeded, open->base_epoch);
        if (open->request.as_base)
            unneeded = MIN(unneeded, open->epoch);
        store->lists_removals |= open->request.as_base;
    }
    for (size_t i = 0; i < store->table_count; i++)
        views_forget_removals(table_at(store, i), unneeded);
}

void snapshot_free(snapshot *snapshot)
{
    if (!snapshot)
        return;
    store *store = snapshot->store;
    for (size_t i = snapshot->views_read; i < snapshot->view_count; i++)
        view_close(&snapshot->views[i]);
    block_free(snapshot->handed_out, store);
    struct snapshot **link = &store->snapshots;
    while (*link != snapshot)
        link = &(*link)->next;
    *link = snapshot->next;
    account_free(&store->account, snapshot, snapshot_bytes(store, snapshot->view_count));
    forget_removals(store);
}

bool snapshot_crowds_out(const snapshot *snapshot, size_t bytes)
{
    return !snapshot->store->spill && !budget_allows(snapshot->store, MOST_GROWTH * bytes);
}

/* Goes on to a partition that has a finished piece, or else has rows yet to walk. */
static backlog *next_backlog(view *view, bool *ready)
{
    uint32_t partitions = view->table->store->config.partitions;
    for (; view->partition < view->snapshot->end; view->partition++) {
        if (!view->snapshot->request.partitions[view->partition])
            continue;
        backlog *backlog = view_backlog(view, view->partition);
        if (!backlog)
            return NULL;
        bool walked =
            view->walked || view->cursor > partition_last_hash(view->partition, partitions);
        *ready = walked || backlog->first != backlog->last;
        if (!walked || backlog->first)
            return backlog;
    }
    return NULL;
}

static corf_status find_piece(snapshot *snapshot)
{
    for (int walks = 0; walks < WALKS_PER_READ; walks++) {
        if (snapshot->views_read == snapshot->view_count)
            return CORF_DONE;
        view *view = &snapshot->views[snapshot->views_read];
        bool ready = false;
        backlog *backlog = next_backlog(view, &ready);
        TRY(failure_raise(&snapshot->failure));
        if (!backlog) {
            view_close(view);
            if (++snapshot->views_read == snapshot->view_count)
                forget_removals(snapshot->store);
        } else if (ready) {
            return backlog_take(backlog, snapshot->store, &snapshot->handed_out);
        } else {
            view_walk(view);
        }
    }
    return CORF_OK;
}

corf_status snapshot_read(snapshot *snapshot, snapshot_piece *piece)
{
    *piece = (snapshot_piece){0};
    block_free(snapshot->handed_out, snapshot->store);
    snapshot->handed_out = NULL;
    TRY(failure_raise(&snapshot->failure));
    snapshot->reading = true;
    corf_status status = find_piece(snapshot);
    snapshot->reading = false;
    if (status != CORF_OK && status != CORF_DONE)
        failure_keep(&snapshot->failure, status);
    const block *block = snapshot->handed_out;
    if (block)
        *piece = (snapshot_piece){snapshot->views[snapshot->views_read].table, block->piece,
                                  block->size};
    return status;
}

size_t snapshot_piece_rows(const snapshot_piece *piece, void *keys, void *images)
{
    const piece_header *header = piece->bytes;
    if (piece->size == 0 || header->kind != PIECE_ROWS)
        return 0;
    size_t prefix = row_prefix_bytes(piece->table);
    size_t image = table_spec_row_bytes(&piece->table->spec);
    const char *record = (const char *)(header + 1);
    for (size_t i = 0; i < header->count; i++, record += prefix + image) {
        if (keys)
            memcpy((char *)keys + i * sizeof(uint64_t), record, sizeof(uint64_t));
        if (images)
            memcpy((char *)images + i * image, record + prefix, image);
    }
    return header->count;
}

static int by_number(const void *first, const void *second)
{
    uint32_t a = *(const uint32_t *)first;
    uint32_t b = *(const uint32_t *)second;
    return (a > b) - (a < b);
}

bool snapshot_piece_is_among(const void *bytes, size_t size, const uint32_t *partitions,
                             size_t count)
{
    piece_header header;
    if (size < sizeof header)
        return true;
    memcpy(&header, bytes, sizeof header);
    uint32_t own = header.partition;
    return count > 0 && bsearch(&own, partitions, count, sizeof own, by_number) != NULL;
}

uint64_t snapshot_piece_digest(const snapshot_piece *piece, uint32_t *partition)
{
    const piece_header *header = piece->bytes;
    *partition = piece->size > 0 ? header->partition : 0;
    if (piece->size == 0)
        return 0;
    const char *name = piece->table->spec.name;
    uint64_t seed = XXH3_64bits_withSeed(name, strlen(name), header->kind);
    size_t size = record_bytes(piece->table, header->kind);
    uint64_t sum = 0;
    for (size_t i = 0; i < header->count; i++)
        sum += hash_key(XXH3_64bits((const char *)(header + 1) + i * size, size) ^ seed);
    return sum;
}
