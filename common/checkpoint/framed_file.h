/* A file that holds one protocol buffer, with a checksum. Its bytes are: 8 that name its kind, a
 * u32 version, the message, and the u64 XXH3-64 of all before it. The numbers are little-endian. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "common/checkpoint/files.h"

typedef struct framed_file_kind {
    const char *magic; /* 8 characters */
    uint32_t version;  /* the one that is written; earlier ones are read too */
    const char *noun;  /* for error messages */
    const ProtobufCMessageDescriptor *type;
} framed_file_kind;

/* Replaces the file in one step, and syncs its contents. */
corf_status framed_file_write(const framed_file_kind *kind, const char *path, const void *packed,
                              size_t size);

/* Free `*message` with framed_file_free(). CORF_NOT_FOUND if the file is missing. */
corf_status framed_file_read(const framed_file_kind *kind, const char *path, void **message);

/* Takes NULL. */
void framed_file_free(void *message);
