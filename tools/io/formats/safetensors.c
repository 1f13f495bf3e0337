/* A safetensors file is the length of a JSON header in 8 bytes, the header, and then the tensors'
 * bytes.
 *
 *   {"values": {"dtype": "F32", "shape": [3, 2], "data_offsets": [0, 24]}, "keys": {...}}
 *
 * Offsets count from the end of the header, and the tensors leave no gaps. */
#include "common/base/text.h"
#include "tools/io/arrays/named_arrays.h"
#include "tools/io/base/span.h"
#include "tools/io/formats/format.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

enum { LENGTH_BYTES = 8, MAX_HEADER = 100000000, WRITTEN_HEADER = 384 };

static const struct {
    const char *name;
    element_type type;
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

static bool has_header(const file *input)
{
    return header_length(input, &(uint64_t){0});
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
    *tensor = (array){tensor->name, .file = input, .offset = start + (uint64_t)begin};
    if (json_array_size(shape) > CORF_MAX_AXES)
        return CORF_OK; /* This tensor is of no use, but the others may be. */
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

static corf_status read_tensors(const io_task *task, json_t *header, file *input, uint64_t start,
                                array *tensors, row_source **source)
{
    size_t count = 0;
    const char *name;
    json_t *entry;
    json_object_foreach (header, name, entry) {
        if (strcmp(name, "__metadata__") == 0)
            continue;
        tensors[count].name = name;
        TRY(fail_within(describe(entry, input, start, &tensors[count++]), "tensor %s",
                        span_quote(span_of(name)).text));
    }
    const array *keys;
    const array *values;
    TRY(named_arrays_choose(task, tensors, count, &keys, &values));
    TRY(array_source_checked(task, keys, values, source));
    const char *kind = "";
    json_unpack(header, "{s:{s:s}}", "__metadata__", "corf.kind", &kind);
    (*source)->layout.dense = keys == NULL && strcmp(kind, "dense") == 0;
    return CORF_OK;
}

static corf_status read_safetensors(io_task *task, file *input, row_source **source)
{
    uint64_t length;
    if (!header_length(input, &length))
        return fail(CORF_CORRUPT, "offset 0: this is not the start of a safetensors file");
    json_t *header;
    TRY(read_header(input, length, &header));
    array *tensors = calloc(json_object_size(header) + 1, sizeof *tensors);
    corf_status status =
        tensors == NULL ? fail_no_memory()
                        : read_tensors(task, header, input, LENGTH_BYTES + length, tensors, source);
    free(tensors);
    json_decref(header);
    return status;
}

static void append_tensor(char json[WRITTEN_HEADER], const char *name, const char *dtype,
                          const uint64_t *shape, uint32_t axes, uint64_t begin, uint64_t end)
{
    text_append(json, WRITTEN_HEADER, ",\"%s\":{\"dtype\":\"%s\",\"shape\":[", name, dtype);
    for (uint32_t i = 0; i < axes; i++)
        text_append(json, WRITTEN_HEADER, "%s%" PRIu64, i > 0 ? "," : "", shape[i]);
    text_append(json, WRITTEN_HEADER, "],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", begin, end);
}

/* The header is padded with spaces to its `length`. */
static corf_status write_header(file *out, const row_layout *layout, uint64_t count,
                                uint64_t length)
{
    char json[WRITTEN_HEADER] = "{\"__metadata__\":";
    uint64_t value_bytes = count * layout->row_bytes;
    text_append(json, sizeof json, "{\"corf.kind\":\"%s\"}", layout->keyed ? "sparse" : "dense");
    if (layout->keyed) {
        append_tensor(json, "values", "F32", (uint64_t[]){count, layout->dim}, 2, 0, value_bytes);
        append_tensor(json, "keys", "I64", &count, 1, value_bytes,
                      value_bytes + count * sizeof count);
    } else {
        append_tensor(json, "values", "F32", layout->shape, layout->axes, 0, value_bytes);
    }
    size_t size = strlen(json);
    ASSERT(size < length);
    memset(json + size, ' ', length - size);
    json[size] = '}';
    TRY(file_write_at(out, 0, &length, LENGTH_BYTES));
    return file_write_at(out, LENGTH_BYTES, json, length);
}

/* The values go straight to the file, and the keys wait and follow them. PyTorch maps a tensor only
 * if it is aligned. So rows of odd width are counted first, and the header is 4 bytes shorter if
 * that is what aligns the keys. */
static corf_status write_with(io_task *task, row_source *source, file *keys, file *out)
{
    static const char room[LENGTH_BYTES + WRITTEN_HEADER];
    const row_layout *layout = &source->layout;
    bool odd = layout->keyed && layout->dim % 2 == 1 && layout->rows % 2 == 1;
    uint64_t length = WRITTEN_HEADER - (odd ? sizeof(float) : 0);
    uint64_t count;
    TRY(file_spool(task, keys));
    TRY(file_append(out, room, LENGTH_BYTES + length));
    TRY(spool_split(source, keys, out, &count));
    TRY(file_copy(task, keys, out));
    return write_header(out, layout, count, length);
}

static corf_status write_safetensors(io_task *task, row_source *source, file *out)
{
    row_source *counted = NULL;
    file keys = FILE_CLOSED;
    bool must_count = source->layout.keyed && source->layout.dim % 2 == 1;
    corf_status status = must_count ? spool_count(task, source, &counted) : CORF_OK;
    if (status == CORF_OK)
        status = write_with(task, must_count ? counted : source, &keys, out);
    file_close(&keys);
    source_free(counted);
    return status;
}

const format format_safetensors = {
    .name = "safetensors",
    .extensions = "safetensors",
    .has_signature = has_header,
    .is_binary = true,
    .seeks = true,
    .read = read_safetensors,
    .write = write_safetensors,
};
