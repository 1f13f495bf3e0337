/* Serialisation in both directions from one description, as with Boost's archives.
 *
 * A module lists its stored fields once, in a function x_keep(). Depending on the archive, that
 * function fills a protobuf message or restores the module from it. It also adds each field to a
 * digest, by which control/persistence.c sees that there is a decision to store.
 *
 * The macros expect the archive in `archive` and the message in `saved`. Those that name one field
 * also expect the module in `self`. */
#pragma once

#include "common/base/hash.h"
#include "common/program/log.h"
#include "common/protocol/wire.h"
#include "coordinator/core/saved.pb-c.h"

typedef struct archive {
    arena *memory; /* for the messages that are made, which also point into the modules */
    bool restores;
    uint64_t digest;
} archive;

/* A field that need not be stored when it changes, since its sender repeats it until it is
 * answered. It goes to the disk with the next decision. */
#define KEEP_LAZILY_AS(field, value)                                                               \
    (archive->restores ? (void)((value) = saved->field) : (void)(saved->field = (value)))
#define KEEP_LAZILY(field) KEEP_LAZILY_AS(field, self->field)

/* A field whose every change is a decision. */
#define KEEP_AS(field, value) (KEEP_LAZILY_AS(field, value), archive_add(archive, saved->field))
#define KEEP(field) KEEP_AS(field, self->field)
#define KEEP_TEXT(field, array) archive_text(archive, &saved->field, array, sizeof(array))

/* Gives a nested message. One that is absent is stood in for by an empty one. */
#define KEEP_MESSAGE(field, type, is_present)                                                      \
    (!archive->restores && (is_present) ? saved->field = message_new(archive->memory, type)        \
     : saved->field != NULL             ? saved->field                                             \
                                        : message_new(archive->memory, type))

/* Makes a repeated field and a list equally long. The caller then keeps each item. */
#define KEEP_LENGTH(field, list)                                                                   \
    do {                                                                                           \
        if (!archive->restores)                                                                    \
            saved->field = array_new(archive->memory, saved->n_##field = (list)->count,            \
                                     sizeof *saved->field);                                        \
        while ((list)->count < saved->n_##field)                                                   \
            must(list_push(list, (__typeof__(*(list)->items)){0}));                                \
    } while (0)

static inline void archive_add(archive *self, uint64_t value)
{
    self->digest = hash_key(self->digest ^ value) + 1;
}

void archive_text(archive *self, char **field, char *text, size_t size);

/* Sets this thread's error message, for a stored entry that makes no sense. */
corf_status archive_damaged(void);

/* Zeroed memory in an arena. The coordinator does not outlive a lack of memory. */
void *array_new(arena *memory, size_t count, size_t size);
void *message_new(arena *memory, const ProtobufCMessageDescriptor *type);

/* Makes room for `count` items in a repeated field, and appends an item or a new message. */
#define REPEATED_RESERVE(memory, message, field, count)                                            \
    ((message)->field = array_new(memory, count, sizeof *(message)->field))
#define REPEATED_ADD(message, field, item) ((message)->field[(message)->n_##field++] = (item))
#define REPEATED_NEW(memory, message, field, type)                                                 \
    REPEATED_ADD(message, field, message_new(memory, type))
