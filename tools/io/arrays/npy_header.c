/* "\x93NUMPY", a major and a minor version, the length of the rest (2 bytes in version 1, then 4),
 * and a Python dictionary: {'descr': '<f4', 'fortran_order': False, 'shape': (12, 100), }.
 * For records, descr is a list: [('keys', '<i8'), ('values', '<f4', (100,))]. */
#include "tools/io/npy_header.h"

#include "tools/io/number.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

typedef struct parser {
    char *at, *end;
} parser;

static bool take(parser *self, const char *token)
{
    while (self->at < self->end && (*self->at == ' ' || *self->at == '\n'))
        self->at++;
    size_t size = strlen(token);
    if ((size_t)(self->end - self->at) < size || memcmp(self->at, token, size) != 0)
        return false;
    self->at += size;
    return true;
}

static bool take_string(parser *self, const char **string)
{
    if (!take(self, "'") && !take(self, "\""))
        return false;
    char *close = memchr(self->at, self->at[-1], (size_t)(self->end - self->at));
    if (close == NULL)
        return false;
    *close = '\0';
    *string = self->at;
    self->at = close + 1;
    return true;
}

static bool take_shape(parser *self, array *shaped)
{
    if (!take(self, "("))
        return false;
    while (!take(self, ")")) {
        const char *digits = self->at;
        while (self->at < self->end && is_digit(*self->at))
            self->at++;
        if (shaped->axes == CORF_MAX_AXES ||
            !integer_parse(span_between(digits, self->at), &shaped->shape[shaped->axes++]))
            return false;
        take(self, "L"); /* Python 2 */
        take(self, ",");
    }
    return true;
}

static element element_of(const char *descr)
{
    element type = {.big_endian = descr[0] == '>'};
    descr += strspn(descr, "<>|=");
    uint64_t size;
    if (descr[0] == '\0' || !integer_parse(span_of(descr + 1), &size) || size == 0 || size > MIB)
        return type;
    type.size = (uint32_t)(descr[0] == 'U' ? 4 * size : size);
    bool machine_word = size == 1 || size == 2 || size == 4 || size == 8;
    if (descr[0] == 'f' && machine_word && size > 1)
        type.kind = ELEMENT_FLOAT;
    else if ((descr[0] == 'i' || descr[0] == 'u') && machine_word)
        type.kind = descr[0] == 'i' ? ELEMENT_SIGNED : ELEMENT_UNSIGNED;
    else if (descr[0] == 'S' || descr[0] == 'U')
        type.kind = descr[0] == 'S' ? ELEMENT_BYTES : ELEMENT_UNICODE;
    return type;
}

/* A field gets a first axis, for the records, whose length is set later. */
static bool take_field(parser *self, named_array *field)
{
    const char *descr;
    if (!take(self, "(") || !take_string(self, &field->name) || !take(self, ",") ||
        !take_string(self, &descr))
        return false;
    field->array = (array){.type = element_of(descr), .axes = 1, .shape = {1}};
    return (!take(self, ",") || take_shape(self, &field->array)) && take(self, ")");
}

static bool take_type(parser *self, npy_header *header, array *whole)
{
    const char *descr;
    if (take_string(self, &descr)) {
        whole->type = element_of(descr);
        return true;
    }
    if (!take(self, "["))
        return false;
    while (!take(self, "]")) {
        if (header->count == NPY_MAX_FIELDS || !take_field(self, &header->fields[header->count++]))
            return false;
        take(self, ",");
    }
    return header->count > 0;
}

static bool take_entry(parser *self, npy_header *header, array *whole, unsigned *seen)
{
    const char *key;
    if (!take_string(self, &key) || !take(self, ":"))
        return false;
    if (strcmp(key, "descr") == 0) {
        *seen |= 1;
        return take_type(self, header, whole);
    }
    if (strcmp(key, "shape") == 0) {
        *seen |= 2;
        return take_shape(self, whole);
    }
    whole->by_columns = take(self, "True");
    return strcmp(key, "fortran_order") == 0 && (whole->by_columns || take(self, "False"));
}

static bool take_dictionary(parser *self, npy_header *header, array *whole)
{
    unsigned seen = 0;
    if (!take(self, "{"))
        return false;
    while (!take(self, "}")) {
        if (!take_entry(self, header, whole, &seen))
            return false;
        take(self, ",");
    }
    return seen == 3;
}

static corf_status place_fields(npy_header *header, array *records)
{
    if (records->axes != 1)
        return fail(CORF_INVALID, "an array of records must have one axis");
    records->type.size = 0;
    for (size_t i = 0; i < header->count; i++) {
        array *field = &header->fields[i].array;
        uint64_t size = array_bytes(field);
        if (size == 0 || size > UINT32_MAX / NPY_MAX_FIELDS)
            return fail(CORF_INVALID, "the field %s is neither numbers nor strings of a set length",
                        span_quote(span_of(header->fields[i].name)).text);
        field->offset = records->offset + records->type.size;
        field->shape[0] = records->shape[0];
        records->type.size += (uint32_t)size;
    }
    for (size_t i = 0; i < header->count; i++)
        header->fields[i].array.record_bytes = records->type.size;
    return CORF_OK;
}

static size_t length_bytes(const char *prefix)
{
    return prefix[6] == 1 ? 2 : 4;
}

corf_status npy_header_size(const char *prefix, size_t *size)
{
    if (memcmp(prefix, "\x93NUMPY", 6) != 0)
        return fail(CORF_CORRUPT, "offset 0: this is not the start of an npy file");
    if (prefix[6] < 1 || prefix[6] > 3)
        return fail(CORF_INVALID, "offset 6: npy version %d is unknown", prefix[6]);
    uint32_t length = 0;
    memcpy(&length, prefix + 8, length_bytes(prefix));
    *size = 8 + length_bytes(prefix) + length;
    if (*size < NPY_PREFIX_BYTES || *size > NPY_MAX_HEADER)
        return fail(CORF_CORRUPT, "offset 8: the header cannot be %zu bytes long", *size);
    return CORF_OK;
}

corf_status npy_header_parse(char *bytes, size_t size, npy_header *header)
{
    *header = (npy_header){0};
    parser text = {bytes + 8 + length_bytes(bytes), bytes + size};
    array whole = {.offset = size};
    if (!take_dictionary(&text, header, &whole))
        return fail(CORF_CORRUPT,
                    "offset %td: the header is not that of an array of at most %d axes",
                    text.at - bytes, CORF_MAX_AXES);
    whole.by_columns &= whole.axes > 1;
    if (header->count > 0)
        TRY(place_fields(header, &whole));
    else
        header->fields[header->count++] = (named_array){"", whole};
    if (whole.type.size > 0 &&
        __builtin_add_overflow(size, array_bytes(&whole), &header->file_size))
        return fail(CORF_CORRUPT, "offset 8: the header's shape is impossibly large");
    return CORF_OK;
}

corf_status npy_check_size(const npy_header *header, uint64_t size)
{
    if (header->file_size == 0)
        return fail(CORF_INVALID, "the array holds Python objects: save it with a dtype such as "
                                  "float32, int64 or str");
    if (size != header->file_size)
        return fail(CORF_CORRUPT, "offset %" PRIu64 ": %s: its header implies %" PRIu64 " bytes",
                    MIN(size, header->file_size),
                    size < header->file_size ? "the file is cut short" : "the file goes on",
                    header->file_size);
    return CORF_OK;
}

corf_status npy_header_reserve(file *out)
{
    static const char room[NPY_WRITTEN_HEADER];
    return file_append(out, room, sizeof room);
}

corf_status npy_header_write(file *out, const char *type, const uint64_t *shape, uint32_t axes)
{
    /* A dense table's axes have 19 digits at most between them, so all of this fits. */
    char header[NPY_WRITTEN_HEADER] = {'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0};
    uint16_t length = NPY_WRITTEN_HEADER - 10;
    memcpy(header + 8, &length, sizeof length);
    size_t size = 10;
    size += (size_t)snprintf(header + size, sizeof header - size,
                             "{'descr': %s, 'fortran_order': False, 'shape': (", type);
    for (uint32_t i = 0; i < axes; i++)
        size += (size_t)snprintf(header + size, sizeof header - size, "%" PRIu64 ", ", shape[i]);
    size += (size_t)snprintf(header + size, sizeof header - size, "), }");
    memset(header + size, ' ', sizeof header - size);
    header[sizeof header - 1] = '\n';
    return file_write_at(out, 0, header, sizeof header);
}
