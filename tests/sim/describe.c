#include "tests/sim/describe.h"

#include <inttypes.h>

#include "common/base/text.h"

static char line[1024];

#define SAY(...) text_append(line, sizeof line, __VA_ARGS__)

/* Fields that are the same in nearly every message. */
static const char *const dull[] = {"version",        "from",    "to",        "heartbeat_timeout",
                                   "orphan_timeout", "durable", "step_time", "longest",
                                   "timeouts",       "joined",  "stamp"};

static size_t size_of(ProtobufCType type)
{
    switch (type) {
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
    case PROTOBUF_C_TYPE_DOUBLE:
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_MESSAGE:
    case PROTOBUF_C_TYPE_BYTES: /* its length, which comes first */
        return 8;
    default:
        return 4;
    }
}

static bool is_shown(const ProtobufCFieldDescriptor *field, const char *message)
{
    for (size_t i = 0; i < COUNT_OF(dull); i++)
        if (strcmp(field->name, dull[i]) == 0)
            return false;
    const void *quantifier = message + field->quantifier_offset;
    const void *value = message + field->offset;
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
        return *(const uint32_t *)quantifier == field->id;
    if (field->label == PROTOBUF_C_LABEL_REPEATED)
        return *(const size_t *)quantifier > 0;
    if (field->type == PROTOBUF_C_TYPE_STRING)
        return **(const char *const *)value != '\0';
    return memcmp(value, &(uint64_t){0}, size_of(field->type)) != 0;
}

static void say_scalar(const ProtobufCFieldDescriptor *field, const void *value)
{
    const ProtobufCEnumValue *named = NULL;
    if (field->type == PROTOBUF_C_TYPE_ENUM)
        named = protobuf_c_enum_descriptor_get_value(field->descriptor, *(const int *)value);
    if (named != NULL)
        SAY("%s", named->name);
    else if (field->type == PROTOBUF_C_TYPE_STRING)
        SAY("\"%s\"", *(const char *const *)value);
    else if (field->type == PROTOBUF_C_TYPE_DOUBLE)
        SAY("%g", *(const double *)value);
    else if (size_of(field->type) == 8)
        SAY("%" PRId64, *(const int64_t *)value);
    else
        SAY("%" PRId32, *(const int32_t *)value);
}

static void say_fields(const ProtobufCMessage *message) // NOLINT(misc-no-recursion)
{
    const char *start = (const char *)message;
    const char *gap = "";
    for (unsigned f = 0; f < message->descriptor->n_fields; f++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[f];
        if (!is_shown(field, start))
            continue;
        const char *value = start + field->offset;
        size_t count = 1;
        if (field->label == PROTOBUF_C_LABEL_REPEATED) {
            count = *(const size_t *)(start + field->quantifier_offset);
            value = *(const char *const *)value;
        }
        SAY("%s%s", gap, field->name);
        gap = " ";
        for (size_t i = 0; i < count; i++, value += size_of(field->type)) {
            if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
                SAY("{");
                say_fields(*(const ProtobufCMessage *const *)value);
                SAY("}");
            } else {
                SAY("%s", i == 0 ? "=" : ",");
                say_scalar(field, value);
            }
        }
    }
}

const char *describe_packet(const packet *message)
{
    line[0] = '\0';
    arena memory;
    arena_init(&memory);
    const ProtobufCMessage *header = wire_unpack(&memory, &wire__envelope__descriptor,
                                                 message->header.data, message->header.size);
    if (header != NULL)
        say_fields(header);
    arena_free(&memory);
    for (size_t i = 0; i < message->frame_count; i++)
        SAY(" +%zu", message->frames[i].size);
    return line;
}
