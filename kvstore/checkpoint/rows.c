/* Time here counts the records and the clears of the deltas, in the order of loading. The full
 * checkpoint is at moment 0. A row is given if nothing later concerns its key. */
#include "kvstore/checkpoint_rows.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "kvstore/checkpoint_changes.h"
#include "kvstore/piece.h"
#include "kvstore/snapshot.h"

typedef struct clearing {
    uint64_t first_hash, last_hash, moment;
} clearing;

struct checkpoint_rows {
    const table_spec *spec;
    size_t prefix_bytes, image_bytes;
    uint64_t since_step;
    change_map changes;
    clearing *clearings; /* in the order of their moments */
    size_t clearing_count;
    checkpoint_cursor cursor;
    uint64_t moment;
    uint64_t keys[SNAPSHOT_MAX_PIECE / offsetof(row_prefix, sequence)];
    _Alignas(float) char images[SNAPSHOT_MAX_PIECE];
};

/* A piece of rows or removals, or a clear. */
typedef struct records {
    piece_header header;
    const char *bytes;
    size_t each;
    uint64_t first_moment; /* 0 in the full checkpoint */
} records;

static corf_status malformed(const checkpoint_rows *self)
{
    return fail(CORF_CORRUPT, "%s has a piece that is malformed or from a newer Corf",
                self->cursor.folder.text);
}

static corf_status next_records(checkpoint_rows *self, records *found)
{
    piece_header *header = &found->header;
    part_piece piece;
    do {
        uint32_t first;
        uint32_t last;
        TRY(checkpoint_cursor_next(&self->cursor, &piece));
        if (snapshot_piece_span(piece.bytes, piece.size, 1, &first, &last) != CORF_OK)
            return malformed(self);
        memcpy(header, piece.bytes, sizeof *header);
    } while (header->kind != PIECE_ROWS && header->kind != PIECE_REMOVALS &&
             header->kind != PIECE_CLEAR);
    found->bytes = (const char *)piece.bytes + sizeof *header;
    found->each =
        header->kind == PIECE_ROWS ? self->prefix_bytes + self->image_bytes : sizeof(uint64_t);
    if (piece.size > SNAPSHOT_MAX_PIECE ||
        piece.size != sizeof *header + header->count * found->each)
        return malformed(self);
    found->first_moment = self->cursor.link == 0 ? 0 : self->moment + 1;
    self->moment += self->cursor.link == 0 ? 0 : MAX(header->count, 1);
    return CORF_OK;
}

static uint64_t word_at(const records *some, size_t record, size_t offset)
{
    uint64_t word;
    memcpy(&word, some->bytes + record * some->each + offset, sizeof word);
    return word;
}

static clearing range_of(const records *some)
{
    return (clearing){partition_first_hash(some->header.partition, some->header.partitions),
                      partition_last_hash(some->header.partition, some->header.partitions),
                      some->first_moment};
}

static corf_status expect_changes(checkpoint_rows *self, const records *some)
{
    for (size_t i = 0; i < some->header.count; i++)
        change_map_expect(&self->changes, hash_key(word_at(some, i, 0)));
    if (some->header.kind != PIECE_CLEAR)
        return CORF_OK;
    clearing *grown = reallocarray(self->clearings, self->clearing_count + 1, sizeof *grown);
    if (grown == NULL)
        return fail_no_memory();
    self->clearings = grown;
    grown[self->clearing_count++] = range_of(some);
    return CORF_OK;
}

static corf_status note_changes(checkpoint_rows *self, const records *some)
{
    for (size_t i = 0; i < some->header.count; i++)
        change_map_note(&self->changes, hash_key(word_at(some, i, 0)), some->first_moment + i);
    change_map_release(&self->changes);
    return CORF_OK;
}

static void rewind_to(checkpoint_rows *self, size_t link)
{
    checkpoint_cursor_close(&self->cursor);
    self->cursor = (checkpoint_cursor){.load = self->cursor.load, .link = link};
    self->moment = 0;
}

static corf_status each_change(checkpoint_rows *self,
                               corf_status (*visit)(checkpoint_rows *self, const records *some))
{
    records some;
    corf_status status;
    rewind_to(self, 1);
    while ((status = next_records(self, &some)) == CORF_OK)
        TRY(visit(self, &some));
    return status == CORF_DONE ? CORF_OK : status;
}

static corf_status study_deltas(checkpoint_rows *self, int scratch)
{
    TRY(each_change(self, expect_changes));
    if (!change_map_open(&self->changes, scratch))
        return fail(CORF_IO, "cannot write a temporary file: %s", strerror(errno));
    TRY(each_change(self, note_changes));
    rewind_to(self, 0);
    return CORF_OK;
}

corf_status checkpoint_rows_open(const checkpoint_load *load, const table_spec *spec,
                                 uint64_t since_step, int scratch, checkpoint_rows **made)
{
    checkpoint_rows *self = calloc(1, sizeof *self);
    if (self == NULL)
        return fail_no_memory();
    bool evicts = spec->options.evict_after != 0 || spec->options.max_rows != 0;
    self->spec = spec;
    self->prefix_bytes = evicts ? sizeof(row_prefix) : offsetof(row_prefix, sequence);
    self->image_bytes = table_spec_row_bytes(spec);
    self->since_step = MIN(since_step, UINT32_MAX); /* where a row's step stops rising */
    self->cursor.load = load;
    corf_status status = study_deltas(self, scratch);
    if (status == CORF_OK)
        *made = self;
    else
        checkpoint_rows_free(self);
    return status;
}

/* Whether a clear after the records overlaps these hashes. */
static bool is_cleared(const checkpoint_rows *self, clearing range)
{
    for (size_t i = self->clearing_count; i-- > 0 && self->clearings[i].moment > range.moment;)
        if (self->clearings[i].first_hash <= range.last_hash &&
            range.first_hash <= self->clearings[i].last_hash)
            return true;
    return false;
}

static corf_status keep_current(checkpoint_rows *self, const records *rows, size_t *count)
{
    bool may_be_cleared = is_cleared(self, range_of(rows));
    for (size_t i = 0; i < rows->header.count; i++) {
        uint64_t key = word_at(rows, i, offsetof(row_prefix, key));
        uint64_t hash = hash_key(key);
        uint64_t moment = rows->first_moment == 0 ? 0 : rows->first_moment + i;
        if (change_map_last(&self->changes, hash) != moment ||
            word_at(rows, i, offsetof(row_prefix, step)) < self->since_step ||
            (may_be_cleared && is_cleared(self, (clearing){hash, hash, moment})))
            continue;
        if (self->spec->dense && key - self->spec->first_key >= self->spec->blocks)
            return malformed(self);
        self->keys[*count] = self->spec->dense ? key - self->spec->first_key : key;
        memcpy(self->images + (*count)++ * self->image_bytes,
               rows->bytes + i * rows->each + self->prefix_bytes, self->image_bytes);
    }
    change_map_release(&self->changes);
    return CORF_OK;
}

corf_status checkpoint_rows_next(checkpoint_rows *self, const uint64_t **keys, const void **images,
                                 size_t *count)
{
    *keys = self->keys;
    *images = self->images;
    *count = 0;
    while (*count == 0) {
        records some;
        corf_status status = next_records(self, &some);
        if (status != CORF_OK)
            return status == CORF_DONE ? CORF_OK : status;
        if (some.header.kind == PIECE_ROWS)
            TRY(keep_current(self, &some, count));
    }
    return CORF_OK;
}

void checkpoint_rows_free(checkpoint_rows *self)
{
    if (self == NULL)
        return;
    checkpoint_cursor_close(&self->cursor);
    change_map_close(&self->changes);
    free(self->clearings);
    free(self);
}
