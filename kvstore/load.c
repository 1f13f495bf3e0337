/* Loading a snapshot's pieces, perhaps into another number of partitions. Every piece is about a
 * range of hashes, whichever partitions hold that now. */
#include <string.h>

#include "kvstore/budget.h"
#include "kvstore/eviction.h"
#include "kvstore/piece.h"
#include "kvstore/snapshot.h"
#include "kvstore/view.h"
#include "kvstore/walk.h"
#include "kvstore/write.h"

enum { LOAD_BATCH = 1024 };

typedef struct loader {
    store_table *table;
    const bool *owned;
    piece_header header;
    const char *records;
    size_t record_bytes;
    uint64_t first_hash, last_hash;
} loader;

static corf_status malformed(const char *fault)
{
    return fail(CORF_CORRUPT, "a piece of a snapshot %s", fault);
}

static corf_status read_header(const void *bytes, size_t size, piece_header *header)
{
    if (size < sizeof *header)
        return malformed("is cut short");
    memcpy(header, bytes, sizeof *header);
    if (header->version != PIECE_VERSION || header->kind >= PIECE_KINDS)
        return malformed("is damaged or from a newer Corf");
    if (header->partitions > CORF_MAX_PARTITIONS || header->partition >= header->partitions)
        return malformed("names no partition");
    return CORF_OK;
}

corf_status snapshot_piece_span(const void *bytes, size_t size, uint32_t partitions,
                                uint32_t *first, uint32_t *last)
{
    piece_header header;
    TRY(read_header(bytes, size, &header));
    *first =
        partition_of_hash(partition_first_hash(header.partition, header.partitions), partitions);
    *last = partition_of_hash(partition_last_hash(header.partition, header.partitions), partitions);
    return CORF_OK;
}

/* Most records begin with a key or a hash. */
static uint64_t word_at(const loader *loader, size_t record)
{
    uint64_t word;
    memcpy(&word, loader->records + record * loader->record_bytes, sizeof word);
    return word;
}

static row_prefix prefix_at(const loader *loader, size_t record)
{
    row_prefix prefix = {0};
    const char *bytes = loader->records + record * loader->record_bytes;
    memcpy(&prefix, bytes, offsetof(row_prefix, sequence));
    if (loader->table->evicts)
        memcpy(&prefix, bytes, sizeof prefix);
    return prefix;
}

static partition_state state_of(const loader *loader)
{
    partition_state state;
    memcpy(&state, loader->records, sizeof state);
    return state;
}

static uint32_t partition_now(const loader *loader, uint64_t hash)
{
    return partition_of_hash(hash, loader->table->store->config.partitions);
}

static bool owns(const loader *loader, uint32_t partition)
{
    return mask_has(loader->owned, partition);
}

static bool is_sound(const loader *loader, size_t record)
{
    const table_spec *spec = &loader->table->spec;
    piece_kind kind = loader->header.kind;
    if (kind == PIECE_STATE)
        return state_of(loader).sequence <= INT64_MAX;
    uint64_t word = word_at(loader, record);
    uint64_t hash = kind == PIECE_SIGHTINGS ? word : hash_key(word);
    if (hash < loader->first_hash || hash > loader->last_hash)
        return false;
    if (kind == PIECE_SIGHTINGS)
        return (word & SIGHTING_COUNT) != 0 && spec->options.admit_after > 1;
    if (kind == PIECE_ROWS && loader->table->evicts) {
        uint64_t sequence = prefix_at(loader, record).sequence;
        return sequence != 0 && sequence <= INT64_MAX;
    }
    return !spec->dense || word - spec->first_key < spec->blocks;
}

static corf_status check_records(const loader *loader, size_t size)
{
    const piece_header *header = &loader->header;
    if (size != sizeof *header + header->count * loader->record_bytes ||
        (header->kind == PIECE_STATE && header->count != 1) ||
        (header->kind == PIECE_CLEAR && header->count != 0))
        return malformed("has the wrong size for this table");
    for (size_t i = 0; i < header->count; i++)
        if (!is_sound(loader, i))
            return malformed("has a record that does not belong in it");
    return CORF_OK;
}

/* Unlike a write, this leaves the partition's sightings and its count of writes alone. */
static void set_row(const loader *loader, size_t record, uint32_t row)
{
    store_table *table = loader->table;
    row_prefix prefix = prefix_at(loader, record);
    row_header *header = header_at(table, row);
    row_will_change(table, row);
    if (table->evicts)
        eviction_place(table, write_partition(table, prefix.key), header, prefix.step,
                       prefix.sequence);
    if (header->flags & ROW_GHOST)
        table_count_row(table, prefix.key, 1);
    header->flags &= ~ROW_GHOST;
    header->step = (uint32_t)MIN(prefix.step, (uint64_t)UINT32_MAX);
    write_image(table, row,
                loader->records + record * loader->record_bytes + row_prefix_bytes(table));
}

static corf_status load_batch(const loader *loader, const uint64_t *keys, const size_t *records,
                              size_t count)
{
    store_table *table = loader->table;
    bool removes = loader->header.kind == PIECE_REMOVALS;
    TRY(budget_check_spilling(table, keys, count));
    uint32_t first_new = table->count;
    uint32_t *rows;
    corf_status status =
        write_begin(table, keys, count, removes ? NEEDS_REMOVALS : NEEDS_ROWS, &rows);
    for (size_t i = 0; status == CORF_OK && i < count; i++) {
        if (!removes)
            set_row(loader, records[i], rows[i]);
        else if (is_stored(table, rows[i]))
            table_remove_row(table, write_partition(table, keys[i]), rows[i]);
    }
    write_end(table, first_new);
    return status;
}

static corf_status load_keyed(const loader *loader)
{
    uint64_t keys[LOAD_BATCH];
    size_t records[LOAD_BATCH];
    size_t most = MIN(budget_slice(loader->table), (size_t)LOAD_BATCH);
    for (size_t record = 0; record < loader->header.count;) {
        size_t count = 0;
        for (; record < loader->header.count && count < most; record++) {
            uint64_t key = word_at(loader, record);
            if (owns(loader, partition_now(loader, hash_key(key)))) {
                keys[count] = key;
                records[count++] = record;
            }
        }
        if (count > 0)
            TRY(load_batch(loader, keys, records, count));
    }
    return CORF_OK;
}

/* Calls `load` for each owned partition that overlaps the piece's, with the hashes they share. */
static corf_status load_overlaps(const loader *loader,
                                 corf_status (*load)(const struct loader *, uint32_t number,
                                                     uint64_t first, uint64_t last))
{
    uint32_t partitions = loader->table->store->config.partitions;
    uint32_t end = partition_now(loader, loader->last_hash);
    for (uint32_t number = partition_now(loader, loader->first_hash); number <= end; number++) {
        uint64_t first = partition_first_hash(number, partitions);
        uint64_t last = partition_last_hash(number, partitions);
        if (owns(loader, number))
            TRY(load(loader, number, MAX(first, loader->first_hash), MIN(last, loader->last_hash)));
    }
    return CORF_OK;
}

static corf_status clear_overlap(const loader *loader, uint32_t number, uint64_t first,
                                 uint64_t last)
{
    store_table *table = loader->table;
    uint32_t partitions = table->store->config.partitions;
    TRY(walk_remove(table, first, last));
    if (!partition_find(table, number))
        return CORF_OK;
    partition *partition = partition_open(table, number);
    if (first == partition_first_hash(number, partitions) &&
        last == partition_last_hash(number, partitions))
        partition_reset(table, partition);
    else
        sightings_forget_range(&partition->sightings, first, last);
    return CORF_OK;
}

static corf_status load_clear(const loader *loader)
{
    return load_overlaps(loader, clear_overlap);
}

static corf_status set_state(const loader *loader, uint32_t number, uint64_t first, uint64_t last)
{
    partition *partition = partition_open(loader->table, number);
    if (!partition)
        return fail_no_memory();
    partition_state state = state_of(loader);
    partition->clock = MAX(partition->clock, state.clock);
    partition->draws = MAX(partition->draws, state.draws);
    partition->sequence = MAX(partition->sequence, state.sequence);
    /* A store that has only advanced a partition must not undo what its owner saved. */
    if (state.draws != 0)
        sightings_forget_range(&partition->sightings, first, last);
    return CORF_OK;
}

static corf_status load_state(const loader *loader)
{
    return load_overlaps(loader, set_state);
}

static corf_status load_sightings(const loader *loader)
{
    store_table *table = loader->table;
    for (size_t i = 0; i < loader->header.count; i++) {
        uint64_t slot = word_at(loader, i);
        if (!owns(loader, partition_now(loader, slot)))
            continue;
        partition *partition = partition_open(table, partition_now(loader, slot));
        if (!partition || !sightings_reserve(&partition->sightings, 1, &table->account))
            return fail_no_memory();
        sightings_put(&partition->sightings, slot);
    }
    write_end(table, table->count);
    return CORF_OK;
}

static corf_status (*const kinds[PIECE_KINDS])(const loader *loader) = {
    [PIECE_ROWS] = load_keyed,  [PIECE_REMOVALS] = load_keyed,      [PIECE_CLEAR] = load_clear,
    [PIECE_STATE] = load_state, [PIECE_SIGHTINGS] = load_sightings,
};

static corf_status load_piece(loader *loader, const void *bytes, size_t size)
{
    const piece_header *header = &loader->header;
    TRY(read_header(bytes, size, &loader->header));
    loader->records = (const char *)bytes + sizeof *header;
    loader->record_bytes = record_bytes(loader->table, header->kind);
    loader->first_hash = partition_first_hash(header->partition, header->partitions);
    loader->last_hash = partition_last_hash(header->partition, header->partitions);
    TRY(check_records(loader, size));
    return kinds[header->kind](loader);
}

corf_status snapshot_load(store_table *table, const void *bytes, size_t size, const bool *owned)
{
    corf_status status = load_piece(&(loader){.table = table, .owned = owned}, bytes, size);
    return status == CORF_OK ? status : fail_within(status, "table \"%s\"", table->spec.name);
}

corf_status snapshot_load_end(store *store, const bool *partitions)
{
    for (size_t i = 0; i < store->table_count; i++) {
        store_table *table = table_at(store, i);
        for (size_t place = 0; table->evicts && place < table->partition_count; place++) {
            uint32_t number = partition_at(table, place)->number;
            if (!mask_has(partitions, number))
                continue;
            partition *partition = partition_open(table, number);
            TRY(eviction_restore_order(table, partition));
            eviction_advance(table, partition, partition->clock);
            eviction_enforce_share(table, partition);
            write_end(table, table->count);
        }
    }
    return CORF_OK;
}
