/* Corf's own format, which keeps everything. Numbers are little-endian.
 *
 *   header      8  89 'C' 'O' 'R' 'F' 0d 0a 1a
 *               4  version, 1
 *               4  size of the definition
 *               8  bytes in a whole row
 *               8  the global step when the dump began
 *               8  the step from which it has changes; 0 if it has every row
 *               n  the definition, from table_spec_encode()
 *               8  XXH3-64 of all that
 *   blocks      8  count of rows, at least 1 and within MAX_BLOCK_BYTES
 *           8 * n  their keys
 *                  their whole rows
 *               8  XXH3-64 of the rows, seeded with that of the keys, which is seeded with the
 *                  checksum before this one
 *   end         8  0
 *               8  count of all rows
 *               8  XXH3-64 of that count, seeded with the checksum before this one
 *
 * Since each checksum depends on the last, a block cannot be lost, moved or repeated unnoticed. */
#include "common/rows.h"
#include "tools/io/format.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { VERSION_WRITTEN = 1, MAX_BLOCK_BYTES = 4 * MIB };

static const char magic[8] = {'\x89', 'C', 'O', 'R', 'F', '\r', '\n', '\x1a'};

typedef struct header {
    char magic[8];
    uint32_t version;
    uint32_t definition_size;
    uint64_t row_bytes;
    uint64_t step, since_step;
    uint8_t definition[TABLE_SPEC_MAX_ENCODED];
} header;

enum { FIXED_BYTES = offsetof(header, definition) };

typedef struct position {
    uint64_t offset, checksum, rows;
} position;

typedef struct corf_rows {
    source source;
    file input;
    table_spec spec;
    position at;
    uint64_t block[MAX_BLOCK_BYTES / sizeof(uint64_t) + 1]; /* with its checksum */
} corf_rows;

static uint64_t checksum_of(piece rows, size_t row_bytes, uint64_t previous)
{
    uint64_t of_keys = XXH3_64bits_withSeed(rows.keys, rows.count * sizeof *rows.keys, previous);
    return XXH3_64bits_withSeed(rows.rows, rows.count * row_bytes, of_keys);
}

static bool recognise(const task *job, file *input)
{
    (void)job;
    char start[sizeof magic];
    return file_read_at(input, 0, start, sizeof start) == CORF_OK &&
           memcmp(start, magic, sizeof magic) == 0;
}

static corf_status damaged(uint64_t offset, const char *what)
{
    return fail(CORF_CORRUPT, "offset %" PRIu64 ": the file is damaged: %s", offset, what);
}

static corf_status read_header(corf_rows *self)
{
    header head;
    TRY(file_read_at(&self->input, 0, &head, FIXED_BYTES));
    if (memcmp(head.magic, magic, sizeof magic) != 0)
        return fail(CORF_CORRUPT, "offset 0: this is not the start of a .corf file");
    if (head.version != VERSION_WRITTEN)
        return fail(CORF_INVALID,
                    "offset 8: the file has version %" PRIu32 " of the format, and "
                    "this Corf reads version %d",
                    head.version, VERSION_WRITTEN);
    if (head.definition_size > sizeof head.definition)
        return damaged(offsetof(header, definition_size), "the definition is too long");
    size_t size = FIXED_BYTES + head.definition_size;
    self->at = (position){.offset = size + sizeof self->at.checksum};
    TRY(file_read_at(&self->input, FIXED_BYTES, head.definition, head.definition_size));
    TRY(file_read_at(&self->input, size, &self->at.checksum, sizeof self->at.checksum));
    if (self->at.checksum != XXH3_64bits(&head, size))
        return damaged(0, "the header does not match its checksum");
    corf_status status = table_spec_decode(&self->spec, head.definition, head.definition_size);
    if (status != CORF_OK)
        return fail_within(status, "offset %d", FIXED_BYTES);
    if (head.row_bytes != table_spec_row_bytes(&self->spec))
        return damaged(offsetof(header, row_bytes),
                       "the size of a row does not fit the definition");
    self->source.layout = layout_of_table(&self->spec);
    return CORF_OK;
}

static corf_status read_end(const corf_rows *self)
{
    uint64_t end[3];
    TRY(file_read_at(&self->input, self->at.offset, end, sizeof end));
    if (end[1] != self->at.rows ||
        end[2] != XXH3_64bits_withSeed(&end[1], sizeof end[1], self->at.checksum))
        return damaged(self->at.offset, "the end does not match what came before it");
    if (self->spec.dense && self->at.rows != self->spec.blocks)
        return damaged(self->at.offset, "blocks of the dense table are missing");
    if (self->at.offset + sizeof end != self->input.size)
        return damaged(self->at.offset + sizeof end, "more follows its end");
    return CORF_OK;
}

static corf_status next(source *base, piece *rows)
{
    corf_rows *self = (corf_rows *)base;
    size_t row_bytes = base->layout.row_bytes;
    uint64_t count;
    TRY(file_read_at(&self->input, self->at.offset, &count, sizeof count));
    if (count > MAX_BLOCK_BYTES / (sizeof(uint64_t) + row_bytes))
        return damaged(self->at.offset, "the block is too long");
    *rows = (piece){self->block, self->block + count, count};
    if (count == 0)
        return read_end(self);

    uint64_t checksum;
    size_t size = count * (sizeof(uint64_t) + row_bytes);
    TRY(file_read_at(&self->input, self->at.offset + sizeof count, self->block,
                     size + sizeof checksum));
    memcpy(&checksum, (char *)self->block + size, sizeof checksum);
    if (checksum != checksum_of(*rows, row_bytes, self->at.checksum))
        return damaged(self->at.offset, "the block that begins here does not match its checksum");
    self->at = (position){self->at.offset + sizeof count + size + sizeof checksum, checksum,
                          self->at.rows + count};
    return CORF_OK;
}

static void destroy(source *base)
{
    file_close(&((corf_rows *)base)->input);
    free(base);
}

/* As floats_find_nonfinite(), among the first `taken` floats of each row. */
static size_t find_nonfinite(piece rows, size_t row_floats, size_t taken)
{
    const float *floats = rows.rows;
    size_t count = rows.count * row_floats;
    size_t bad = floats_find_nonfinite(floats, count);
    while (bad < count && bad % row_floats >= taken) {
        size_t next_row = bad - bad % row_floats + row_floats;
        bad = next_row + floats_find_nonfinite(floats + next_row, count - next_row);
    }
    return bad;
}

/* A table that diverged can be dumped and looked at, but no table takes such rows. */
static corf_status check_block(const task *job, const corf_rows *self, piece rows, uint64_t offset)
{
    size_t row_floats = self->source.layout.row_bytes / sizeof(float);
    size_t taken = job->options.values_only ? self->source.layout.dim : row_floats;
    size_t bad = find_nonfinite(rows, row_floats, taken);
    if (bad < rows.count * row_floats)
        return fail(CORF_INVALID,
                    "offset %" PRIu64 ": the row of key %" PRId64 " has a NaN or an "
                    "infinity",
                    offset + (1 + rows.count) * sizeof(uint64_t) + bad * sizeof(float),
                    (int64_t)rows.keys[bad / row_floats]);
    for (size_t i = 0; self->spec.dense && i < rows.count; i++)
        if (rows.keys[i] >= self->spec.blocks)
            return damaged(offset, "the dense table has no such block");
    return CORF_OK;
}

static corf_status check(const task *job, corf_rows *self)
{
    TRY(read_header(self));
    position start = self->at;
    piece rows;
    do {
        uint64_t offset = self->at.offset;
        TRY(task_progress(job, "checking", offset, self->input.size));
        TRY(next(&self->source, &rows));
        TRY(check_block(job, self, rows, offset));
    } while (rows.count > 0);
    self->source.layout.rows = self->at.rows;
    self->at = start;
    return CORF_OK;
}

static corf_status read_corf(task *job, file *input, source **rows)
{
    corf_rows *self = malloc(sizeof *self);
    if (self == NULL)
        return fail_no_memory();
    self->source = (source){.next = next, .destroy = destroy};
    self->input = FILE_CLOSED;
    corf_status status = file_share(input, &self->input);
    if (status == CORF_OK)
        status = check(job, self);
    if (status == CORF_OK)
        *rows = &self->source;
    else
        destroy(&self->source);
    return status;
}

static corf_status write_header(const task *job, const layout *shape, position *at, file *out)
{
    header head = {.version = VERSION_WRITTEN,
                   .row_bytes = shape->row_bytes,
                   .step = job->report.step,
                   .since_step = job->options.since_step};
    memcpy(head.magic, magic, sizeof magic);
    head.definition_size = (uint32_t)table_spec_encode(shape->spec, head.definition);
    at->checksum = XXH3_64bits(&head, FIXED_BYTES + head.definition_size);
    TRY(file_append(out, &head, FIXED_BYTES + head.definition_size));
    return file_append(out, &at->checksum, sizeof at->checksum);
}

static corf_status write_blocks(piece rows, size_t row_bytes, position *at, file *out)
{
    size_t most = MAX(1, PIECE_BYTES / (sizeof(uint64_t) + row_bytes));
    for (size_t done = 0; done < rows.count; done += most) {
        uint64_t count = MIN(most, rows.count - done);
        piece block = {rows.keys + done, (const char *)rows.rows + done * row_bytes, count};
        at->checksum = checksum_of(block, row_bytes, at->checksum);
        at->rows += count;
        TRY(file_append(out, &count, sizeof count));
        TRY(file_append(out, block.keys, count * sizeof *block.keys));
        TRY(file_append(out, block.rows, count * row_bytes));
        TRY(file_append(out, &at->checksum, sizeof at->checksum));
    }
    return CORF_OK;
}

static corf_status write_corf(task *job, source *rows, file *out)
{
    position at = {0};
    TRY(write_header(job, &rows->layout, &at, out));
    piece some;
    do {
        TRY(rows->next(rows, &some));
        TRY(write_blocks(some, rows->layout.row_bytes, &at, out));
    } while (some.count > 0);
    uint64_t end[] = {0, at.rows, XXH3_64bits_withSeed(&at.rows, sizeof at.rows, at.checksum)};
    return file_append(out, end, sizeof end);
}

const format format_corf = {
    .name = "corf",
    .extensions = "corf",
    .signed_content = true,
    .binary = true,
    .whole_rows = true,
    .recognise = recognise,
    .read = read_corf,
    .write = write_corf,
};
