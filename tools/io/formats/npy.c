/* This is numpy's file of one array. A dense table is an array of its shape. A sparse table is an
 * array of records with the fields `keys` and `values`, so that it is indexed as an npz file is. */
#include "tools/io/arrays/named_arrays.h"
#include "tools/io/arrays/npy_header.h"
#include "tools/io/formats/format.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static corf_status read_with(io_task *task, file *input, char *bytes, row_source **source)
{
    size_t size;
    npy_header header;
    TRY(file_read_at(input, 0, bytes, NPY_PREFIX_BYTES));
    TRY(npy_header_size(bytes, &size));
    TRY(file_read_at(input, 0, bytes, size));
    TRY(npy_header_parse(bytes, size, &header));
    TRY(npy_check_size(header.file_size, input->size));
    for (size_t i = 0; i < header.count; i++)
        header.fields[i].file = input;
    const array *keys = NULL;
    const array *values = header.fields;
    if (header.count > 1)
        TRY(named_arrays_choose(task, header.fields, header.count, &keys, &values));
    return array_source_checked(task, keys, values, source);
}

static corf_status read_npy(io_task *task, file *input, row_source **source)
{
    char *bytes = malloc(NPY_MAX_HEADER);
    corf_status status = bytes == NULL ? fail_no_memory() : read_with(task, input, bytes, source);
    free(bytes);
    return status;
}

static corf_status write_records(row_source *source, file *out)
{
    size_t row_bytes = source->layout.row_bytes;
    uint64_t count = 0;
    row_chunk chunk;
    do {
        TRY(source->next(source, &chunk));
        for (size_t i = 0; i < chunk.count; i++) {
            TRY(file_append(out, &chunk.keys[i], sizeof chunk.keys[i]));
            TRY(file_append(out, (const char *)chunk.rows + i * row_bytes, row_bytes));
        }
        count += chunk.count;
    } while (chunk.count > 0);
    char type[64];
    snprintf(type, sizeof type, "[('keys', '<i8'), ('values', '<f4', (%" PRIu32 ",))]",
             source->layout.dim);
    return npy_header_write(out, type, &count, 1);
}

static corf_status write_npy(io_task *task, row_source *source, file *out)
{
    (void)task;
    TRY(npy_header_reserve(out));
    if (source->layout.keyed)
        return write_records(source, out);
    uint64_t count;
    TRY(spool_split(source, NULL, out, &count));
    return npy_header_write(out, "'<f4'", source->layout.shape, source->layout.axes);
}

const format format_npy = {
    .name = "npy",
    .extensions = "npy",
    .magic = NPY_MAGIC,
    .is_binary = true,
    .seeks = true,
    .read = read_npy,
    .write = write_npy,
};
