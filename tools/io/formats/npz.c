/* numpy's zip archive of npy files: keys.npy, for a sparse table, and values.npy. */
#include "tools/io/archive.h"
#include "tools/io/format.h"
#include "tools/io/npy_header.h"
#include "tools/io/plain.h"
#include "tools/io/span.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_MEMBERS = 65536 };

typedef struct member {
    uint64_t index;
    char *name;
    uint64_t size; /* as npy_header.file_size */
} member;

typedef struct catalog {
    zip_t *archive;
    size_t count;
    member *members;
    named_array *arrays; /* one for each member */
    char header_bytes[NPY_MAX_HEADER];
} catalog;

static bool recognise(const task *job, file *input)
{
    (void)job;
    char magic[4];
    return file_read_at(input, 0, magic, sizeof magic) == CORF_OK &&
           memcmp(magic, "PK\3\4", sizeof magic) == 0;
}

static corf_status read_header(zip_file_t *stream, char *bytes, npy_header *header)
{
    size_t size;
    TRY(archive_read(stream, bytes, NPY_PREFIX_BYTES));
    TRY(npy_header_size(bytes, &size));
    TRY(archive_read(stream, bytes + NPY_PREFIX_BYTES, size - NPY_PREFIX_BYTES));
    return npy_header_parse(bytes, size, header);
}

static corf_status list_member(catalog *self, uint64_t index, span stem)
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
        header.fields[0].array.type.kind = ELEMENT_OTHER;
    self->members[self->count] = (member){index, name, header.file_size};
    self->arrays[self->count++] = (named_array){name, header.fields[0].array};
    return CORF_OK;
}

static corf_status list_members(catalog *self)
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
        corf_status status = list_member(self, i, span_between(name, dot));
        if (status != CORF_OK)
            return fail_within(status, "array %s", span_quote(span_between(name, dot)).text);
    }
    if (self->count == 0)
        return fail(CORF_INVALID, "this zip archive has no npy files: unpack it, or for a "
                                  "spreadsheet save it as CSV, or for PyTorch as safetensors");
    return CORF_OK;
}

static corf_status extract(const task *job, catalog *self, const named_array *chosen, file *spool)
{
    size_t place = (size_t)(chosen - self->arrays);
    self->arrays[place].array.file = spool;
    corf_status status = archive_extract(job, self->archive, self->members[place].index, spool);
    if (status == CORF_OK)
        status = npy_check_size(&(npy_header){.file_size = self->members[place].size}, spool->size);
    if (status != CORF_OK)
        return fail_within(status, "array %s", span_quote(span_of(chosen->name)).text);
    return CORF_OK;
}

static corf_status read_members(const task *job, catalog *self, source **rows)
{
    const named_array *keys;
    const named_array *values;
    TRY(list_members(self));
    TRY(array_choose(job, self->arrays, self->count, &keys, &values));
    file key_spool = FILE_CLOSED;
    file value_spool = FILE_CLOSED;
    corf_status status = keys != NULL ? extract(job, self, keys, &key_spool) : CORF_OK;
    if (status == CORF_OK)
        status = extract(job, self, values, &value_spool);
    if (status == CORF_OK) {
        status =
            array_source_checked(job, keys != NULL ? &keys->array : NULL, &values->array, rows);
        if (status != CORF_OK)
            error_prefix("array %s", span_quote(span_of(values->name)).text);
    }
    file_close(&key_spool);
    file_close(&value_spool);
    return status;
}

static corf_status read_npz(task *job, file *input, source **rows)
{
    catalog *self = calloc(1, sizeof *self);
    if (self == NULL)
        return fail_no_memory();
    corf_status status = archive_open(input, &self->archive);
    if (status == CORF_OK) {
        status = read_members(job, self, rows);
        zip_discard(self->archive);
    }
    for (size_t i = 0; i < self->count; i++)
        free(self->members[i].name);
    free(self->members);
    free(self->arrays);
    free(self);
    return status;
}

static corf_status write_through(const task *job, source *rows, file *keys, file *values, file *out)
{
    const layout *shape = &rows->layout;
    uint64_t count;
    TRY(file_spool(job, keys));
    TRY(file_spool(job, values));
    TRY(npy_header_reserve(keys));
    TRY(npy_header_reserve(values));
    TRY(plain_split(rows, keys, values, &count));
    archive_member members[] = {{"keys.npy", keys}, {"values.npy", values}};
    if (!shape->keyed) {
        TRY(npy_header_write(values, "'<f4'", shape->shape, shape->axes));
        return archive_write(job, &members[1], 1, out);
    }
    TRY(npy_header_write(keys, "'<i8'", &count, 1));
    TRY(npy_header_write(values, "'<f4'", (uint64_t[]){count, shape->dim}, 2));
    return archive_write(job, members, COUNT_OF(members), out);
}

static corf_status write_npz(task *job, source *rows, file *out)
{
    file keys = FILE_CLOSED;
    file values = FILE_CLOSED;
    corf_status status = write_through(job, rows, &keys, &values, out);
    file_close(&keys);
    file_close(&values);
    return status;
}

const format format_npz = {
    .name = "npz",
    .extensions = "npz",
    .signed_content = true,
    .binary = true,
    .seeks = true,
    .recognise = recognise,
    .read = read_npz,
    .write = write_npz,
};
