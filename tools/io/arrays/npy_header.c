/* The header is "\x93NUMPY", a major and a minor version, the length of the rest (2 bytes in
 * version 1, then 4), and a Python dictionary: {'descr': '<f4', 'fortran_order': False, 'shape':
 * (12, 100), }. For records, descr is a list: [('keys', '<i8'), ('values', '<f4', (100,))]. */
#include "tools/io/arrays/npy_header.h"

#include "common/base/text.h"
#include "tools/io/base/number.h"

#include <inttypes.h>
#include <string.h>

enum { SEEN_TYPE = 1, SEEN_SHAPE = 2 };

/* This is a recursive-descent parser. Each take function returns whether the text matched. */
typedef struct npy_cursor {
    char *at, *end;
} npy_cursor;

static bool take(npy_cursor *self, const char *token)
{
    while (self->at < self->end && (*self->at == ' ' || *self->at == '\n'))
        self->at++;
    size_t size = strlen(token);
    if ((size_t)(self->end - self->at) < size || memcmp(self->at, token, size) != 0)
        return false;
    self->at += size;
    return true;
}

static bool take_string(npy_cursor *self, const char **string)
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

static bool take_shape(npy_cursor *self, array *target)
{
    if (!take(self, "("))
        return false;
    while (!take(self, ")")) {
        const char *digits = self->at;
        while (self->at < self->end && is_digit(*self->at))
            self->at++;
        if (target->axes == CORF_MAX_AXES ||
            !integer_parse(span_between(digits, self->at), &target->shape[target->axes++]))
            return false;
        take(self, "L"); /* Python 2 wrote 12L. */
        take(self, ",");
    }
    return true;
}

static element_type element_of(const char *descr)
{
    element_type type = {.big_endian = descr[0] == '>'};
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
static bool take_field(npy_cursor *self, array *field)
{
    const char *descr;
    if (!take(self, "(") || !take_string(self, &field->name) || !take(self, ",") ||
        !take_string(self, &descr))
        return false;
    *field = (array){field->name, .type = element_of(descr), .axes = 1, .shape = {1}};
    return (!take(self, ",") || take_shape(self, field)) && take(self, ")");
}

static bool take_type(npy_cursor *self, npy_header *header, array *outer)
{
    const char *descr;
    if (take_string(self, &descr)) {
        outer->type = element_of(descr);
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

static bool take_entry(npy_cursor *self, npy_header *header, array *outer, unsigned *seen)
{
    const char *key;
    if (!take_string(self, &key) || !take(self, ":"))
        return false;
    if (strcmp(key, "descr") == 0) {
        *seen |= SEEN_TYPE;
        return take_type(self, header, outer);
    }
    if (strcmp(key, "shape") == 0) {
        *seen |= SEEN_SHAPE;
        return take_shape(self, outer);
    }
    outer->is_column_major = take(self, "True");
    return strcmp(key, "fortran_order") == 0 && (outer->is_column_major || take(self, "False"));
}

static bool take_dictionary(npy_cursor *self, npy_header *header, array *outer)
{
    unsigned seen = 0;
    if (!take(self, "{"))
        return false;
    while (!take(self, "}")) {
        if (!take_entry(self, header, outer, &seen))
            return false;
        take(self, ",");
    }
    return seen == (SEEN_TYPE | SEEN_SHAPE);
}

static corf_status place_fields(npy_header *header, array *records)
{
    if (records->axes != 1)
        return fail(CORF_INVALID, "an array of records must have one axis");
    records->type.size = 0;
    for (size_t i = 0; i < header->count; i++) {
        array *field = &header->fields[i];
        uint64_t size = array_bytes(field);
        if (size == 0 || size > UINT32_MAX / NPY_MAX_FIELDS)
            return fail(CORF_INVALID, "the field %s is neither numbers nor strings of a set length",
                        span_quote(span_of(header->fields[i].name)).text);
        field->offset = records->offset + records->type.size;
        field->shape[0] = records->shape[0];
        records->type.size += (uint32_t)size;
    }
    for (size_t i = 0; i < header->count; i++)
        header->fields[i].record_bytes = records->type.size;
    return CORF_OK;
}

static size_t length_bytes(const char *prefix)
{
    return prefix[6] == 1 ? 2 : 4;
}

corf_status npy_header_size(const char *prefix, size_t *size)
{
    if (memcmp(prefix, NPY_MAGIC, strlen(NPY_MAGIC)) != 0)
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
    ASSERT(size >= NPY_PREFIX_BYTES && size <= NPY_MAX_HEADER);
    *header = (npy_header){0};
    npy_cursor text = {bytes + 8 + length_bytes(bytes), bytes + size};
    array outer = {"", .offset = size};
    if (!take_dictionary(&text, header, &outer))
        return fail(CORF_CORRUPT,
                    "offset %td: the header is not that of an array of at most %d axes",
                    text.at - bytes, CORF_MAX_AXES);
    outer.is_column_major &= outer.axes > 1;
    if (header->count > 0)
        TRY(place_fields(header, &outer));
    else
        header->fields[header->count++] = outer;
    if (outer.type.size > 0 &&
        __builtin_add_overflow(size, array_bytes(&outer), &header->file_size))
        return fail(CORF_CORRUPT, "offset 8: the header's shape is impossibly large");
    return CORF_OK;
}

corf_status npy_check_size(uint64_t implied, uint64_t size)
{
    if (implied == 0)
        return fail(CORF_INVALID, "the array holds Python objects: save it with a dtype such as "
                                  "float32, int64 or str");
    if (size != implied)
        return fail(CORF_CORRUPT, "offset %" PRIu64 ": %s: its header implies %" PRIu64 " bytes",
                    MIN(size, implied),
                    size < implied ? "the file is cut short" : "the file goes on", implied);
    return CORF_OK;
}

corf_status npy_header_reserve(file *out)
{
    static const char room[NPY_WRITTEN_HEADER];
    ASSERT(out->size == 0);
    return file_append(out, room, sizeof room);
}

corf_status npy_header_write(file *out, const char *type, const uint64_t *shape, uint32_t axes)
{
    ASSERT(out->size >= NPY_WRITTEN_HEADER);
    /* A dense table's axes have 19 digits at most between them, so all of this fits. */
    char header[NPY_WRITTEN_HEADER] = {'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0};
    uint16_t length = NPY_WRITTEN_HEADER - 10;
    memcpy(header + 8, &length, sizeof length);
    char *text = header + 10;
    text_append(text, length, "{'descr': %s, 'fortran_order': False, 'shape': (", type);
    for (uint32_t i = 0; i < axes; i++)
        text_append(text, length, "%" PRIu64 ", ", shape[i]);
    text_append(text, length, "), }");
    memset(text + strlen(text), ' ', length - strlen(text));
    header[sizeof header - 1] = '\n';
    return file_write_at(out, 0, header, sizeof header);
}
