/* A table's definition to and from the message in table.proto. */
#include <string.h>

#include "common/table.pb-c.h"
#include "common/table_spec.h"

enum { DEFINITION_VERSION = 1 };

/* Each field of the message that is a plain copy, with its place in corf_table_options. */
#define FIELDS(FIELD)                                                                              \
    FIELD(dim, dim)                                                                                \
    FIELD(seed, seed)                                                                              \
    FIELD(reduce, reduce)                                                                          \
    FIELD(optimizer, optimizer.kind)                                                               \
    FIELD(nesterov, optimizer.nesterov)                                                            \
    FIELD(decoupled, optimizer.decoupled)                                                          \
    FIELD(scale_stale, optimizer.scale_stale)                                                      \
    FIELD(lr, optimizer.lr)                                                                        \
    FIELD(momentum, optimizer.momentum)                                                            \
    FIELD(weight_decay, optimizer.weight_decay)                                                    \
    FIELD(initial_accumulator, optimizer.initial_accumulator)                                      \
    FIELD(eps, optimizer.eps)                                                                      \
    FIELD(beta1, optimizer.beta1)                                                                  \
    FIELD(beta2, optimizer.beta2)                                                                  \
    FIELD(l1, optimizer.l1)                                                                        \
    FIELD(l2, optimizer.l2)                                                                        \
    FIELD(beta, optimizer.beta)                                                                    \
    FIELD(min_weight, optimizer.min_weight)                                                        \
    FIELD(max_weight, optimizer.max_weight)                                                        \
    FIELD(init, init.kind)                                                                         \
    FIELD(init_a, init.a)                                                                          \
    FIELD(init_b, init.b)                                                                          \
    FIELD(schedule, schedule.kind)                                                                 \
    FIELD(staircase, schedule.staircase)                                                           \
    FIELD(schedule_rate, schedule.rate)                                                            \
    FIELD(schedule_steps, schedule.steps)                                                          \
    FIELD(warmup_steps, schedule.warmup_steps)                                                     \
    FIELD(admit_after, admit_after)                                                                \
    FIELD(admit_probability, admit_probability)                                                    \
    FIELD(evict_after, evict_after)                                                                \
    FIELD(max_rows, max_rows)                                                                      \
    FIELD(clicks, clicks)

size_t table_spec_encode(const table_spec *spec, uint8_t bytes[TABLE_SPEC_MAX_ENCODED])
{
    Wire__TableDefinition message = WIRE__TABLE_DEFINITION__INIT;
    message.version = DEFINITION_VERSION;
    message.name = (ProtobufCBinaryData){strlen(spec->name), (uint8_t *)spec->name};
    message.dense = spec->dense;
    message.n_shape = spec->options.axes;
    message.shape = (uint64_t *)spec->options.shape;
#define TO_MESSAGE(field, option) message.field = spec->options.option;
    FIELDS(TO_MESSAGE)
    return wire__table_definition__pack(&message, bytes);
}

static corf_status read_message(table_spec *spec, const Wire__TableDefinition *message)
{
    if (message->version != DEFINITION_VERSION || message->base.n_unknown_fields > 0)
        return fail(CORF_INVALID, "a table's definition is malformed or from a newer Corf");
    char name[CORF_MAX_NAME + 1] = "";
    if (message->name.len == 0 || message->name.len > CORF_MAX_NAME ||
        memchr(message->name.data, '\0', message->name.len) || message->n_shape > CORF_MAX_AXES)
        return fail(CORF_INVALID, "a table's definition has a malformed name or shape");
    memcpy(name, message->name.data, message->name.len);

    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.axes = (uint32_t)message->n_shape;
    for (size_t axis = 0; axis < message->n_shape; axis++)
        options.shape[axis] = message->shape[axis];
#define FROM_MESSAGE(field, option) options.option = message->field;
    FIELDS(FROM_MESSAGE)
    return table_spec_make(spec, name, message->dense, &options);
}

corf_status table_spec_decode(table_spec *spec, const uint8_t *bytes, size_t size)
{
    Wire__TableDefinition *message =
        size <= TABLE_SPEC_MAX_ENCODED ? wire__table_definition__unpack(NULL, size, bytes) : NULL;
    if (!message)
        return fail(CORF_INVALID, "a table's definition is malformed");
    corf_status status = read_message(spec, message);
    wire__table_definition__free_unpacked(message, NULL);
    return status;
}
