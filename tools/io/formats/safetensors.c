/* safetensors: the length of a JSON header in 8 bytes, the header, then the tensors' bytes.
 *
 *   {"values": {"dtype": "F32", "shape": [3, 2], "data_offsets": [0, 24]}, "keys": {...}}
 *
 * Offsets count from the end of the header, and the tensors leave no gaps. */
#include "tools/io/array.h"
#include "tools/io/format.h"
#include "tools/io/plain.h"
#include "tools/io/span.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LENGTH_BYTES = 8, MAX_HEADER = 100000000, WRITTEN_HEADER = 384 };

static const struct {
    const char *name;
    element type;
} types[] = {
    {"F16", {ELEMENT_FLOAT, 2, false}},  {"F32", {ELEMENT_FLOAT, 4, false}},
    {"F64", {ELEMENT_FLOAT, 8, false}},  {"BF16", {ELEMENT_BFLOAT, 2, false}},
    {"I8", {ELEMENT_SIGNED, 1, false}},  {"U8", {ELEMENT_UNSIGNED, 1, false}},
    {"I16", {ELEMENT_SIGNED, 2, false}}, {"U16", {ELEMENT_UNSIGNED, 2, false}},
    {"I32", {ELEMENT_SIGNED, 4, false}}, {"U32", {ELEMENT_UNSIGNED, 4, false}},
    {"I64", {ELEMENT_SIGNED, 8, false}}, {"U64", {ELEMENT_UNSIGNED, 8, false}},
};

static bool header_length(const file *input, uint64_t *length)
{
    char start[LENGTH_BYTES + 1];
    if (file_read_at(input, 0, start, sizeof start) != CORF_OK)
        return false;
    memcpy(length, start, LENGTH_BYTES);
    return *length >= 2 && *length <= MAX_HEADER && start[LENGTH_BYTES] == '{';
}

static bool recognise(const task *job, file *input)
{
    (void)job;
    uint64_t length;
    return header_length(input, &length);
}

static corf_status read_header(const file *input, uint64_t length, json_t **header)
{
    char *text = malloc(length);
    if (text == NULL)
        return fail_no_memory();
    corf_status status = file_read_at(input, LENGTH_BYTES, text, length);
    if (status == CORF_OK) {
        json_error_t error;
        *header = json_loadb(text, length, JSON_REJECT_DUPLICATES, &error);
        if (*header == NULL)
            status = fail(CORF_CORRUPT, "offset %d: the header is not valid JSON",
                          LENGTH_BYTES + error.position);
    }
    free(text);
    return status;
}

static corf_status describe(json_t *entry, file *input, uint64_t start, array *tensor)
{
    const char *dtype;
    json_t *shape;
    json_int_t begin;
    json_int_t end;
    if (json_unpack(entry, "{s:s, s:o, s:[II!]}", "dtype", &dtype, "shape", &shape, "data_offsets",
                    &begin, &end) != 0 ||
        !json_is_array(shape) || begin < 0 || end < begin)
        return fail(CORF_CORRUPT, "offset 8: the header lacks its dtype, shape or data_offsets");
    if ((uint64_t)end > input->size - start)
        return fail(CORF_CORRUPT, "offset %" PRIu64 ": the file is cut short", input->size);
    *tensor = (array){.file = input, .offset = start + (uint64_t)begin};
    if (json_array_size(shape) > CORF_MAX_AXES)
        return CORF_OK; /* of no use, but the other tensors may be */
    for (; tensor->axes < json_array_size(shape); tensor->axes++)
        tensor->shape[tensor->axes] =
            (uint64_t)json_integer_value(json_array_get(shape, tensor->axes));
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (strcmp(types[i].name, dtype) == 0)
            tensor->type = types[i].type;
    if (tensor->type.size > 0 && array_bytes(tensor) != (uint64_t)(end - begin))
        return fail(CORF_CORRUPT, "offset 8: its shape disagrees with its data_offsets");
    return CORF_OK;
}

static corf_status read_tensors(const task *job, json_t *header, file *input, uint64_t start,
                                named_array *tensors, source **rows)
{
    size_t count = 0;
    for (void *at = json_object_iter(header); at != NULL; at = json_object_iter_next(header, at)) {
        const char *name = json_object_iter_key(at);
        if (strcmp(name, "__metadata__") == 0)
            continue;
        tensors[count].name = name;
        corf_status status =
            describe(json_object_iter_value(at), input, start, &tensors[count++].array);
        if (status != CORF_OK)
            return fail_within(status, "tensor %s", span_quote(span_of(name)).text);
    }
    const named_array *keys;
    const named_array *values;
    TRY(array_choose(job, tensors, count, &keys, &values));
    TRY(array_source_checked(job, keys != NULL ? &keys->array : NULL, &values->array, rows));
    const char *kind = "";
    json_unpack(header, "{s:{s:s}}", "__metadata__", "corf.kind", &kind);
    (*rows)->layout.dense = keys == NULL && strcmp(kind, "dense") == 0;
    return CORF_OK;
}

static corf_status read_safetensors(task *job, file *input, source **rows)
{
    uint64_t length;
    if (!header_length(input, &length))
        return fail(CORF_CORRUPT, "offset 0: this is not the start of a safetensors file");
    json_t *header;
    TRY(read_header(input, length, &header));
    named_array *tensors = calloc(json_object_size(header) + 1, sizeof *tensors);
    corf_status status =
        tensors == NULL ? fail_no_memory()
                        : read_tensors(job, header, input, LENGTH_BYTES + length, tensors, rows);
    free(tensors);
    json_decref(header);
    return status;
}

static json_t *entry_for(const char *dtype, const uint64_t *shape, uint32_t axes, uint64_t begin,
                         uint64_t end)
{
    json_t *lengths = json_array();
    for (uint32_t i = 0; i < axes; i++) {
        if (json_array_append_new(lengths, json_integer((json_int_t)shape[i])) != 0) {
            json_decref(lengths);
            return NULL;
        }
    }
    return json_pack("{s:s, s:o, s:[II]}", "dtype", dtype, "shape", lengths, "data_offsets",
                     (json_int_t)begin, (json_int_t)end);
}

static json_t *header_for(const layout *shape, uint64_t count)
{
    uint64_t value_bytes = count * shape->row_bytes;
    if (!shape->keyed)
        return json_pack("{s:{s:s}, s:o}", "__metadata__", "corf.kind", "dense", "values",
                         entry_for("F32", shape->shape, shape->axes, 0, value_bytes));
    return json_pack(
        "{s:{s:s}, s:o, s:o}", "__metadata__", "corf.kind", "sparse", "values",
        entry_for("F32", (uint64_t[]){count, shape->dim}, 2, 0, value_bytes), "keys",
        entry_for("I64", &count, 1, value_bytes, value_bytes + count * sizeof(uint64_t)));
}

static corf_status write_header(file *out, const layout *shape, uint64_t count, uint64_t length)
{
    char bytes[LENGTH_BYTES + WRITTEN_HEADER];
    memcpy(bytes, &length, LENGTH_BYTES);
    memset(bytes + LENGTH_BYTES, ' ', WRITTEN_HEADER);
    json_t *header = header_for(shape, count);
    size_t size = json_dumpb(header, bytes + LENGTH_BYTES, length, JSON_COMPACT);
    json_decref(header);
    return size == 0 ? fail_no_memory() : file_write_at(out, 0, bytes, LENGTH_BYTES + length);
}

/* The values go straight to the file and only the keys wait. But PyTorch maps a tensor only if it
 * is aligned, so rows of odd width wait instead, and follow a header that is 4 bytes shorter if
 * that is what aligns the keys. */
static corf_status write_with(task *job, source *rows, file *keys, file *out)
{
    static const char room[LENGTH_BYTES + WRITTEN_HEADER];
    const layout *shape = &rows->layout;
    bool odd = shape->keyed && shape->dim % 2 == 1 && shape->rows % 2 == 1;
    uint64_t length = WRITTEN_HEADER - (odd ? sizeof(float) : 0);
    uint64_t count;
    TRY(file_spool(job, keys));
    TRY(file_append(out, room, LENGTH_BYTES + length));
    TRY(plain_split(rows, keys, out, &count));
    TRY(file_copy(job, keys, out));
    return write_header(out, shape, count, length);
}

static corf_status write_safetensors(task *job, source *rows, file *out)
{
    source *counted = NULL;
    if (rows->layout.keyed && rows->layout.dim % 2 == 1)
        TRY(plain_count(job, rows, &counted));
    file keys = FILE_CLOSED;
    corf_status status = write_with(job, counted != NULL ? counted : rows, &keys, out);
    file_close(&keys);
    source_free(counted);
    return status;
}

const format format_safetensors = {
    .name = "safetensors",
    .extensions = "safetensors",
    .signed_content = true,
    .binary = true,
    .seeks = true,
    .recognise = recognise,
    .read = read_safetensors,
    .write = write_safetensors,
};
