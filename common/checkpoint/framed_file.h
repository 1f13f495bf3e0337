/* The frame around each protocol buffer in a checkpoint folder: 8 bytes that name its kind, a u32
 * version, the message, and the u64 XXH3-64 of all before it; little-endian. */
#ifndef CORF_COMMON_CHECKPOINT_ENVELOPE_H
#define CORF_COMMON_CHECKPOINT_ENVELOPE_H

#include <protobuf-c/protobuf-c.h>

#include "common/checkpoint_files.h"

typedef struct envelope_kind {
    const char *magic; /* 8 characters */
    uint32_t version;  /* that is written; earlier ones are read too */
    const char *noun;  /* for errors */
    const ProtobufCMessageDescriptor *type;
} envelope_kind;

/* Replaces the file in one step, and syncs its contents. */
corf_status envelope_write(const envelope_kind *kind, const char *path, const void *packed,
                           size_t size);

/* Free `*message` with envelope_free(). CORF_NOT_FOUND if the file is missing. */
corf_status envelope_read(const envelope_kind *kind, const char *path, void **message);

/* Takes NULL. */
void envelope_free(void *message);

#endif
