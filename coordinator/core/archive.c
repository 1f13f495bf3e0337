#include "coordinator/core/archive.h"

#include <xxhash.h>

#include "common/base/text.h"

void archive_text(archive *self, char **field, char *text, size_t size)
{
    if (self->restores)
        text_copy(text, size, *field);
    else
        *field = text;
    self->digest = XXH3_64bits_withSeed(text, strlen(text), self->digest);
}

corf_status archive_damaged(void)
{
    return fail(CORF_CORRUPT, "it is damaged");
}

void *array_new(arena *memory, size_t count, size_t size)
{
    void *array = arena_allocate(memory, count * size);
    must(array != NULL);
    return memset(array, 0, count * size);
}

void *message_new(arena *memory, const ProtobufCMessageDescriptor *type)
{
    void *message = array_new(memory, 1, type->sizeof_message);
    protobuf_c_message_init(type, message);
    return message;
}
