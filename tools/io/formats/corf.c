/* This is Corf's own format, which keeps everything. Numbers are little-endian.
 *
 *   header      8  89 'C' 'O' 'R' 'F' 0d 0a 1a
 *               4  version, 1
 *               4  size of the definition
 *               8  bytes in a full row
 *               8  the global step when the dump began
 *               8  the step from which it has changes; 0 if it has every row
 *               n  the definition, from table_spec_encode()
 *               8  XXH3-64 of all that
 *   blocks      8  count of rows, at least 1 and within MAX_BLOCK_BYTES
 *           8 * n  their keys
 *                  their full rows
 *               8  XXH3-64 of the rows, seeded with that of the keys, which is seeded with the
 *                  checksum before this one
 *   end         8  0
 *               8  count of all rows
 *               8  XXH3-64 of that count, seeded with the checksum before this one
 *
 * The checksums form a hash chain, so a block cannot be lost, moved or repeated unnoticed. */
#include "common/numeric/rows.h"
#include "tools/io/formats/format.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { VERSION_WRITTEN = 1, MAX_BLOCK_BYTES = 4 * MIB };

#define MAGIC "\211CORF\r\n\032"

typedef struct dump_header {
    char magic[8];
    uint32_t version;
    uint32_t definition_size;
    uint64_t row_bytes;
    uint64_t step, since_step;
    uint8_t definition[TABLE_SPEC_MAX_ENCODED];
} dump_header;

enum { FIXED_BYTES = offsetof(dump_header, definition) };

typedef struct dump_position {
    uint64_t offset, checksum, rows;
} dump_position;

typedef struct corf_rows {
    row_source source;
    file input;
    table_spec spec;
    dump_position start, position;
    uint64_t block[MAX_BLOCK_BYTES / sizeof(uint64_t) + 1]; /* It ends with its checksum. */
} corf_rows;

static uint64_t checksum_of(row_chunk chunk, size_t row_bytes, uint64_t previous)
{
    uint64_t keys_checksum =
        XXH3_64bits_withSeed(chunk.keys, chunk.count * sizeof *chunk.keys, previous);
    return XXH3_64bits_withSeed(chunk.rows, chunk.count * row_bytes, keys_checksum);
}

static corf_status damaged(uint64_t offset, const char *what)
{
    return fail(CORF_CORRUPT, "offset %" PRIu64 ": the file is damaged: %s", offset, what);
}

static corf_status read_header(corf_rows *self)
{
    dump_header head;
    TRY(file_read_at(&self->input, 0, &head, FIXED_BYTES));
    if (memcmp(head.magic, MAGIC, sizeof head.magic) != 0)
        return fail(CORF_CORRUPT, "offset 0: this is not the start of a .corf file");
    if (head.version != VERSION_WRITTEN)
        return fail(CORF_INVALID,
                    "offset 8: the file has version %" PRIu32 " of the format, and "
                    "this Corf reads version %d",
                    head.version, VERSION_WRITTEN);
    if (head.definition_size > sizeof head.definition)
        return damaged(offsetof(dump_header, definition_size), "the definition is too long");
    size_t size = FIXED_BYTES + head.definition_size;
    self->position = (dump_position){.offset = size + sizeof self->position.checksum};
    TRY(file_read_at(&self->input, FIXED_BYTES, head.definition, head.definition_size));
    TRY(file_read_at(&self->input, size, &self->position.checksum, sizeof self->position.checksum));
    if (self->position.checksum != XXH3_64bits(&head, size))
        return damaged(0, "the header does not match its checksum");
    TRY(fail_within(table_spec_decode(&self->spec, head.definition, head.definition_size),
                    "offset %d", FIXED_BYTES));
    if (head.row_bytes != table_spec_row_bytes(&self->spec))
        return damaged(offsetof(dump_header, row_bytes),
                       "the size of a row does not fit the definition");
    self->source.layout = layout_of_table(&self->spec);
    return CORF_OK;
}

static corf_status read_end(const corf_rows *self)
{
    uint64_t end[3];
    TRY(file_read_at(&self->input, self->position.offset, end, sizeof end));
    if (end[1] != self->position.rows ||
        end[2] != XXH3_64bits_withSeed(&end[1], sizeof end[1], self->position.checksum))
        return damaged(self->position.offset, "the end does not match what came before it");
    if (self->spec.dense && self->position.rows != self->spec.blocks)
        return damaged(self->position.offset, "blocks of the dense table are missing");
    if (self->position.offset + sizeof end != self->input.size)
        return damaged(self->position.offset + sizeof end, "more follows its end");
    return CORF_OK;
}

static corf_status next_block(row_source *base, row_chunk *chunk)
{
    corf_rows *self = (corf_rows *)base;
    size_t row_bytes = base->layout.row_bytes;
    uint64_t count;
    TRY(file_read_at(&self->input, self->position.offset, &count, sizeof count));
    if (count > MAX_BLOCK_BYTES / (sizeof(uint64_t) + row_bytes))
        return damaged(self->position.offset, "the block is too long");
    *chunk = (row_chunk){self->block, self->block + count, count};
    if (count == 0)
        return read_end(self);

    uint64_t checksum;
    size_t size = count * (sizeof(uint64_t) + row_bytes);
    TRY(file_read_at(&self->input, self->position.offset + sizeof count, self->block,
                     size + sizeof checksum));
    memcpy(&checksum, (char *)self->block + size, sizeof checksum);
    if (checksum != checksum_of(*chunk, row_bytes, self->position.checksum))
        return damaged(self->position.offset,
                       "the block that begins here does not match its checksum");
    self->position = (dump_position){self->position.offset + sizeof count + size + sizeof checksum,
                                     checksum, self->position.rows + count};
    return CORF_OK;
}

static void rewind_blocks(row_source *base)
{
    corf_rows *self = (corf_rows *)base;
    self->position = self->start;
}

static void close_input(row_source *base)
{
    file_close(&((corf_rows *)base)->input);
}

/* This is floats_find_nonfinite() among the first `taken` floats of each row. */
static size_t find_nonfinite(row_chunk chunk, size_t row_floats, size_t taken)
{
    const float *floats = chunk.rows;
    size_t count = chunk.count * row_floats;
    size_t bad = floats_find_nonfinite(floats, count);
    while (bad < count && bad % row_floats >= taken) {
        size_t next_row = bad - bad % row_floats + row_floats;
        bad = next_row + floats_find_nonfinite(floats + next_row, count - next_row);
    }
    return bad;
}

/* Corf 0.1.0 dumped the rows of a table that had diverged as they were, and no table takes them. */
static corf_status check_block(const io_task *task, const corf_rows *self, row_chunk chunk,
                               uint64_t offset)
{
    size_t row_floats = self->source.layout.row_bytes / sizeof(float);
    size_t taken = task->options.values_only ? self->source.layout.dim : row_floats;
    size_t bad = find_nonfinite(chunk, row_floats, taken);
    if (bad < chunk.count * row_floats)
        return fail(CORF_INVALID,
                    "offset %" PRIu64 ": the row of key %" PRId64 " has a NaN or an "
                    "infinity",
                    offset + (1 + chunk.count) * sizeof(uint64_t) + bad * sizeof(float),
                    (int64_t)chunk.keys[bad / row_floats]);
    for (size_t i = 0; self->spec.dense && i < chunk.count; i++)
        if (chunk.keys[i] >= self->spec.blocks)
            return damaged(offset, "the dense table has no such block");
    return CORF_OK;
}

static corf_status check(const io_task *task, corf_rows *self)
{
    TRY(read_header(self));
    self->start = self->position;
    row_chunk chunk;
    do {
        uint64_t offset = self->position.offset;
        TRY(task_progress(task, "checking", offset, self->input.size));
        TRY(next_block(&self->source, &chunk));
        TRY(check_block(task, self, chunk, offset));
    } while (chunk.count > 0);
    self->source.layout.rows = self->position.rows;
    rewind_blocks(&self->source);
    return CORF_OK;
}

static corf_status read_corf(io_task *task, file *input, row_source **source)
{
    corf_rows *self = malloc(sizeof *self);
    if (self == NULL)
        return fail_no_memory();
    self->source = (row_source){.next = next_block, .close = close_input, .rewind = rewind_blocks};
    self->input = FILE_CLOSED;
    *source = &self->source;
    TRY(file_share(input, &self->input));
    return check(task, self);
}

static corf_status write_header(const io_task *task, const row_layout *layout,
                                dump_position *position, file *out)
{
    dump_header head = {.version = VERSION_WRITTEN,
                        .row_bytes = layout->row_bytes,
                        .step = task->report.step,
                        .since_step = task->options.since_step};
    memcpy(head.magic, MAGIC, sizeof head.magic);
    head.definition_size = (uint32_t)table_spec_encode(layout->spec, head.definition);
    position->checksum = XXH3_64bits(&head, FIXED_BYTES + head.definition_size);
    TRY(file_append(out, &head, FIXED_BYTES + head.definition_size));
    return file_append(out, &position->checksum, sizeof position->checksum);
}

static corf_status write_blocks(row_chunk chunk, size_t row_bytes, dump_position *position,
                                file *out)
{
    size_t most = MAX(1, CHUNK_BYTES / (sizeof(uint64_t) + row_bytes));
    for (size_t done = 0; done < chunk.count; done += most) {
        uint64_t count = MIN(most, chunk.count - done);
        row_chunk block = {chunk.keys + done, (const char *)chunk.rows + done * row_bytes, count};
        position->checksum = checksum_of(block, row_bytes, position->checksum);
        position->rows += count;
        TRY(file_append(out, &count, sizeof count));
        TRY(file_append(out, block.keys, count * sizeof *block.keys));
        TRY(file_append(out, block.rows, count * row_bytes));
        TRY(file_append(out, &position->checksum, sizeof position->checksum));
    }
    return CORF_OK;
}

static corf_status write_corf(io_task *task, row_source *source, file *out)
{
    dump_position position = {0};
    TRY(write_header(task, &source->layout, &position, out));
    row_chunk chunk;
    do {
        TRY(source->next(source, &chunk));
        TRY(write_blocks(chunk, source->layout.row_bytes, &position, out));
    } while (chunk.count > 0);
    uint64_t end[] = {
        0, position.rows,
        XXH3_64bits_withSeed(&position.rows, sizeof position.rows, position.checksum)};
    return file_append(out, end, sizeof end);
}

const format format_corf = {
    .name = "corf",
    .extensions = "corf",
    .magic = MAGIC,
    .is_binary = true,
    .writes_full_rows = true,
    .read = read_corf,
    .write = write_corf,
};
