/* numpy's file of one array. A dense table is an array of its shape. A sparse table is an array of
 * records with the fields `keys` and `values`, so that it is indexed as an npz file is. */
#include "tools/io/format.h"
#include "tools/io/npy_header.h"
#include "tools/io/plain.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool recognise(const task *job, file *input)
{
    (void)job;
    char magic[6];
    return file_read_at(input, 0, magic, sizeof magic) == CORF_OK &&
           memcmp(magic, "\x93NUMPY", sizeof magic) == 0;
}

static corf_status read_with(task *job, file *input, char *bytes, source **rows)
{
    size_t size;
    npy_header header;
    TRY(file_read_at(input, 0, bytes, NPY_PREFIX_BYTES));
    TRY(npy_header_size(bytes, &size));
    TRY(file_read_at(input, 0, bytes, size));
    TRY(npy_header_parse(bytes, size, &header));
    TRY(npy_check_size(&header, input->size));
    for (size_t i = 0; i < header.count; i++)
        header.fields[i].array.file = input;
    const named_array *keys = NULL;
    const named_array *values = header.fields;
    if (header.count > 1)
        TRY(array_choose(job, header.fields, header.count, &keys, &values));
    return array_source_checked(job, keys != NULL ? &keys->array : NULL, &values->array, rows);
}

static corf_status read_npy(task *job, file *input, source **rows)
{
    char *bytes = malloc(NPY_MAX_HEADER);
    corf_status status = bytes == NULL ? fail_no_memory() : read_with(job, input, bytes, rows);
    free(bytes);
    return status;
}

static corf_status write_records(source *rows, file *out)
{
    size_t row_bytes = rows->layout.row_bytes;
    uint64_t count = 0;
    piece some;
    do {
        TRY(rows->next(rows, &some));
        for (size_t i = 0; i < some.count; i++) {
            TRY(file_append(out, &some.keys[i], sizeof some.keys[i]));
            TRY(file_append(out, (const char *)some.rows + i * row_bytes, row_bytes));
        }
        count += some.count;
    } while (some.count > 0);
    char type[64];
    snprintf(type, sizeof type, "[('keys', '<i8'), ('values', '<f4', (%" PRIu32 ",))]",
             rows->layout.dim);
    return npy_header_write(out, type, &count, 1);
}

static corf_status write_npy(task *job, source *rows, file *out)
{
    (void)job;
    TRY(npy_header_reserve(out));
    if (rows->layout.keyed)
        return write_records(rows, out);
    uint64_t count;
    TRY(plain_split(rows, NULL, out, &count));
    return npy_header_write(out, "'<f4'", rows->layout.shape, rows->layout.axes);
}

const format format_npy = {
    .name = "npy",
    .extensions = "npy",
    .signed_content = true,
    .binary = true,
    .seeks = true,
    .recognise = recognise,
    .read = read_npy,
    .write = write_npy,
};
