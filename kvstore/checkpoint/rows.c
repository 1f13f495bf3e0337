/* A position counts the records and the clears of the deltas, in the order of loading. All of the
 * full checkpoint is at position 0. A row is given if nothing later concerns its key. */
#include "kvstore/checkpoint/rows.h"

#include <errno.h>

#include "common/base/list.h"
#include "kvstore/checkpoint/change_map.h"
#include "kvstore/snapshot/chunk.h"

typedef struct cleared_range {
    hash_range range;
    uint64_t position;
} cleared_range;

struct checkpoint_rows {
    const table_spec *spec;
    chunk_layout layout;
    uint64_t since_step;
    change_map changes;
    LIST(cleared_range) clears; /* in the order of their positions */
    checkpoint_cursor cursor;
    parsed_chunk chunk;     /* the current one: of rows or of removals, or a clear */
    uint64_t position;      /* of its first record */
    uint64_t last_position; /* of its last */
    uint64_t keys[SNAPSHOT_MAX_CHUNK / offsetof(row_prefix, sequence)];
    float full_rows[SNAPSHOT_MAX_FULL_ROWS / sizeof(float)];
};

static corf_status malformed(const checkpoint_rows *self)
{
    return fail(CORF_CORRUPT, "%s has a chunk that is malformed or from a newer Corf",
                self->cursor.folder.text);
}

static corf_status next_chunk(checkpoint_rows *self)
{
    const chunk_header *header = &self->chunk.header;
    do {
        part_chunk stored;
        TRY(checkpoint_cursor_next(&self->cursor, &stored));
        if (stored.size > SNAPSHOT_MAX_CHUNK ||
            chunk_parse(&self->layout, stored.bytes, stored.size, &self->chunk) != CORF_OK)
            return malformed(self);
    } while (header->kind == CHUNK_COUNTERS || header->kind == CHUNK_FREQUENCIES);
    if (self->cursor.link > 0) {
        self->position = self->last_position + 1;
        self->last_position += MAX(header->count, 1);
    }
    return CORF_OK;
}

static corf_status expect_changes(checkpoint_rows *self)
{
    const parsed_chunk *chunk = &self->chunk;
    for (size_t i = 0; i < chunk->header.count; i++)
        change_map_expect(&self->changes, hash_key(chunk_word(chunk, i)));
    cleared_range clear = {chunk->range, self->position};
    if (chunk->header.kind == CHUNK_CLEAR && !list_push(&self->clears, clear))
        return fail_no_memory();
    return CORF_OK;
}

static corf_status note_changes(checkpoint_rows *self)
{
    ASSERT(self->position > 0);
    for (size_t i = 0; i < self->chunk.header.count; i++)
        change_map_note(&self->changes, hash_key(chunk_word(&self->chunk, i)), self->position + i);
    change_map_release(&self->changes);
    return CORF_OK;
}

static void rewind_to(checkpoint_rows *self, size_t link)
{
    checkpoint_cursor_close(&self->cursor);
    self->cursor = (checkpoint_cursor){.load = self->cursor.load, .link = link};
    self->position = self->last_position = 0;
}

static corf_status visit_deltas(checkpoint_rows *self, corf_status (*visit)(checkpoint_rows *self))
{
    corf_status status;
    rewind_to(self, 1);
    while ((status = next_chunk(self)) == CORF_OK)
        TRY(visit(self));
    return status == CORF_DONE ? CORF_OK : status;
}

static corf_status index_deltas(checkpoint_rows *self, int scratch)
{
    TRY(visit_deltas(self, expect_changes));
    if (!change_map_open(&self->changes, scratch))
        return fail(CORF_IO, "cannot write a temporary file: %s", strerror(errno));
    TRY(visit_deltas(self, note_changes));
    rewind_to(self, 0);
    return CORF_OK;
}

corf_status checkpoint_rows_open(const checkpoint_load *load, const table_spec *spec,
                                 uint64_t since_step, int scratch, checkpoint_rows **result)
{
    ASSERT(load->table != NULL);
    checkpoint_rows *self = calloc(1, sizeof *self);
    if (self == NULL)
        return fail_no_memory();
    self->spec = spec;
    self->layout = chunk_layout_of(spec);
    self->since_step = MIN(since_step, UINT32_MAX); /* a row's step stops rising there */
    self->cursor = (checkpoint_cursor){.load = load};
    corf_status status = index_deltas(self, scratch);
    if (status == CORF_OK)
        *result = self;
    else
        checkpoint_rows_free(self);
    return status;
}

/* Whether a clear after `position` overlaps the range. */
static bool is_cleared(const checkpoint_rows *self, hash_range range, uint64_t position)
{
    const cleared_range *clears = self->clears.items;
    for (size_t i = self->clears.count; i-- > 0 && clears[i].position > position;)
        if (clears[i].range.first <= range.last && range.first <= clears[i].range.last)
            return true;
    return false;
}

static corf_status keep_current_rows(checkpoint_rows *self, size_t *count)
{
    const parsed_chunk *chunk = &self->chunk;
    const table_spec *spec = self->spec;
    size_t row_floats = table_spec_row_bytes(spec) / sizeof(float);
    bool may_be_cleared = is_cleared(self, chunk->range, self->position);
    for (size_t i = 0; i < chunk->header.count; i++) {
        row_prefix prefix = chunk_prefix(&self->layout, chunk, i);
        uint64_t hash = hash_key(prefix.key);
        uint64_t position = self->position == 0 ? 0 : self->position + i;
        if (change_map_last(&self->changes, hash) != position || prefix.step < self->since_step ||
            (may_be_cleared && is_cleared(self, (hash_range){hash, hash}, position)))
            continue;
        if (spec->dense && prefix.key - spec->first_key >= spec->blocks)
            return malformed(self);
        self->keys[*count] = spec->dense ? prefix.key - spec->first_key : prefix.key;
        chunk_full_row(&self->layout, chunk_record(chunk, i),
                       self->full_rows + (*count)++ * row_floats);
    }
    change_map_release(&self->changes);
    return CORF_OK;
}

corf_status checkpoint_rows_next(checkpoint_rows *self, const uint64_t **keys,
                                 const void **full_rows, size_t *count)
{
    *keys = self->keys;
    *full_rows = self->full_rows;
    *count = 0;
    while (*count == 0) {
        corf_status status = next_chunk(self);
        if (status != CORF_OK)
            return status == CORF_DONE ? CORF_OK : status;
        if (self->chunk.header.kind == CHUNK_ROWS)
            TRY(keep_current_rows(self, count));
    }
    return CORF_OK;
}

void checkpoint_rows_free(checkpoint_rows *self)
{
    if (self == NULL)
        return;
    checkpoint_cursor_close(&self->cursor);
    change_map_close(&self->changes);
    free(self->clears.items);
    free(self);
}
