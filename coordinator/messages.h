/* Building protobuf messages in an arena. The coordinator does not outlive a lack of memory. */
#ifndef CORF_COORDINATOR_MESSAGES_H
#define CORF_COORDINATOR_MESSAGES_H

#include "common/log.h"
#include "common/wire.h"

/* For the coordinator's own messages, which need no guard against a sender. */
static inline void arena_init_unbounded(arena *memory)
{
    arena_init(memory);
    memory->cap = SIZE_MAX / 2;
}

static inline void *array_of(arena *memory, size_t count, size_t size)
{
    void *array = arena_allocate(memory, count * size);
    must(array != NULL);
    return array;
}

static inline void *message_of(arena *memory, const ProtobufCMessageDescriptor *type)
{
    void *message = array_of(memory, 1, type->sizeof_message);
    protobuf_c_message_init(type, message);
    return message;
}

/* Of bytes that the coordinator has packed itself. */
static inline void *unpack_message(arena *memory, const ProtobufCMessageDescriptor *type,
                                   slice packed)
{
    void *message = wire_unpack(memory, type, packed.data, packed.size);
    must(message != NULL);
    return message;
}

#endif
