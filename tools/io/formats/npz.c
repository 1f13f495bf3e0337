/* This is numpy's zip archive of npy files. Corf writes values.npy and, for a sparse table,
 * keys.npy. */
#include "tools/io/arrays/named_arrays.h"
#include "tools/io/arrays/npy_header.h"
#include "tools/io/base/span.h"
#include "tools/io/bytes/archive.h"
#include "tools/io/formats/format.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_MEMBERS = 65536 };

typedef struct npz_member {
    uint64_t index;
    uint64_t size; /* The size that its header implies. */
} npz_member;

typedef struct npz_archive {
    zip_t *archive;
    size_t count;
    npz_member *members;
    array *arrays; /* There is one for each member, and its name is owned here. */
    char header_bytes[NPY_MAX_HEADER];
} npz_archive;

static corf_status read_header(zip_file_t *stream, char *bytes, npy_header *header)
{
    size_t size;
    TRY(archive_read(stream, bytes, NPY_PREFIX_BYTES));
    TRY(npy_header_size(bytes, &size));
    TRY(archive_read(stream, bytes + NPY_PREFIX_BYTES, size - NPY_PREFIX_BYTES));
    return npy_header_parse(bytes, size, header);
}

static corf_status list_member(npz_archive *self, uint64_t index, text_span stem)
{
    zip_file_t *stream = zip_fopen_index(self->archive, index, 0);
    if (stream == NULL)
        return fail(CORF_CORRUPT, "%s", zip_strerror(self->archive));
    npy_header header;
    corf_status status = read_header(stream, self->header_bytes, &header);
    zip_fclose(stream);
    TRY(status);
    char *name = strndup(stem.bytes, stem.size);
    if (name == NULL)
        return fail_no_memory();
    if (header.count > 1)
        header.fields[0].type.kind = ELEMENT_OTHER;
    self->members[self->count] = (npz_member){index, header.file_size};
    header.fields[0].name = name;
    self->arrays[self->count++] = header.fields[0];
    return CORF_OK;
}

static corf_status list_members(npz_archive *self)
{
    size_t entries = (size_t)zip_get_num_entries(self->archive, 0);
    if (entries > MAX_MEMBERS)
        return fail(CORF_LIMIT, "the archive has more than %d members", MAX_MEMBERS);
    self->members = calloc(entries + 1, sizeof *self->members);
    self->arrays = calloc(entries + 1, sizeof *self->arrays);
    if (self->members == NULL || self->arrays == NULL)
        return fail_no_memory();
    for (size_t i = 0; i < entries; i++) {
        const char *name = zip_get_name(self->archive, i, 0);
        const char *dot = name == NULL ? NULL : strrchr(name, '.');
        if (dot == NULL || strcmp(dot, ".npy") != 0)
            continue;
        TRY(fail_within(list_member(self, i, span_between(name, dot)), "array %s",
                        span_quote(span_between(name, dot)).text));
    }
    if (self->count == 0)
        return fail(CORF_INVALID, "this zip archive has no npy files: unpack it, or for a "
                                  "spreadsheet save it as CSV, or for PyTorch as safetensors");
    return CORF_OK;
}

static corf_status extract(const io_task *task, npz_archive *self, const array *chosen, file *spool)
{
    size_t place = (size_t)(chosen - self->arrays);
    self->arrays[place].file = spool;
    corf_status status = archive_extract(task, self->archive, self->members[place].index, spool);
    if (status == CORF_OK)
        status = npy_check_size(self->members[place].size, spool->size);
    return fail_within(status, "array %s", span_quote(span_of(chosen->name)).text);
}

static corf_status read_members(const io_task *task, npz_archive *self, row_source **source)
{
    const array *keys;
    const array *values;
    TRY(list_members(self));
    TRY(named_arrays_choose(task, self->arrays, self->count, &keys, &values));
    file key_spool = FILE_CLOSED;
    file value_spool = FILE_CLOSED;
    corf_status status = keys != NULL ? extract(task, self, keys, &key_spool) : CORF_OK;
    if (status == CORF_OK)
        status = extract(task, self, values, &value_spool);
    if (status == CORF_OK)
        status = fail_within(array_source_checked(task, keys, values, source), "array %s",
                             span_quote(span_of(values->name)).text);
    file_close(&key_spool);
    file_close(&value_spool);
    return status;
}

static corf_status read_npz(io_task *task, file *input, row_source **source)
{
    npz_archive *self = calloc(1, sizeof *self);
    if (self == NULL)
        return fail_no_memory();
    corf_status status = archive_open(input, &self->archive);
    if (status == CORF_OK) {
        status = read_members(task, self, source);
        zip_discard(self->archive);
    }
    for (size_t i = 0; i < self->count; i++)
        free((char *)self->arrays[i].name);
    free(self->members);
    free(self->arrays);
    free(self);
    return status;
}

static corf_status write_through(const io_task *task, row_source *source, row_spool *spool,
                                 file *out)
{
    const row_layout *layout = &source->layout;
    uint64_t count;
    TRY(spool_open(task, spool));
    TRY(npy_header_reserve(&spool->keys));
    TRY(npy_header_reserve(&spool->values));
    TRY(spool_split(source, &spool->keys, &spool->values, &count));
    archive_member members[] = {{"keys.npy", &spool->keys}, {"values.npy", &spool->values}};
    if (!layout->keyed) {
        TRY(npy_header_write(&spool->values, "'<f4'", layout->shape, layout->axes));
        return archive_write(task, &members[1], 1, out);
    }
    TRY(npy_header_write(&spool->keys, "'<i8'", &count, 1));
    TRY(npy_header_write(&spool->values, "'<f4'", (uint64_t[]){count, layout->dim}, 2));
    return archive_write(task, members, COUNT_OF(members), out);
}

static corf_status write_npz(io_task *task, row_source *source, file *out)
{
    row_spool spool;
    corf_status status = write_through(task, source, &spool, out);
    spool_close(&spool);
    return status;
}

const format format_npz = {
    .name = "npz",
    .extensions = "npz",
    .magic = "PK\3\4",
    .is_binary = true,
    .seeks = true,
    .read = read_npz,
    .write = write_npz,
};
