#include "common/checkpoint/framed_file.h"

#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum {
    MAGIC_SIZE = 8,
    HEAD_SIZE = MAGIC_SIZE + sizeof(uint32_t),
    TAIL_SIZE = sizeof(uint64_t),
};

corf_status framed_file_write(const framed_file_kind *kind, const char *path, const void *packed,
                              size_t size)
{
    uint8_t *bytes = malloc(HEAD_SIZE + size + TAIL_SIZE);
    if (bytes == NULL)
        return fail_no_memory();
    uint32_t version = htole32(kind->version);
    memcpy(bytes, kind->magic, MAGIC_SIZE);
    memcpy(bytes + MAGIC_SIZE, &version, sizeof version);
    if (size > 0)
        memcpy(bytes + HEAD_SIZE, packed, size);
    uint64_t hash = htole64(XXH3_64bits(bytes, HEAD_SIZE + size));
    memcpy(bytes + HEAD_SIZE + size, &hash, sizeof hash);
    corf_status status = files_replace(path, bytes, HEAD_SIZE + size + TAIL_SIZE);
    free(bytes);
    return status;
}

static corf_status unwrap(const framed_file_kind *kind, const char *path, const uint8_t *bytes,
                          size_t size, void **message)
{
    if (size < HEAD_SIZE + TAIL_SIZE || memcmp(bytes, kind->magic, MAGIC_SIZE) != 0)
        return fail(CORF_CORRUPT, "%s is damaged: it does not begin as a %s does", path,
                    kind->noun);
    uint32_t version;
    uint64_t hash;
    memcpy(&version, bytes + MAGIC_SIZE, sizeof version);
    memcpy(&hash, bytes + size - TAIL_SIZE, sizeof hash);
    if (le64toh(hash) != XXH3_64bits(bytes, size - TAIL_SIZE))
        return fail(CORF_CORRUPT, "%s is damaged: its checksum is wrong", path);
    if (le32toh(version) == 0 || le32toh(version) > kind->version)
        return fail(CORF_CORRUPT, "%s is of version %" PRIu32 ", which needs a newer Corf", path,
                    le32toh(version));
    *message = protobuf_c_message_unpack(kind->type, NULL, size - HEAD_SIZE - TAIL_SIZE,
                                         bytes + HEAD_SIZE);
    return *message != NULL ? CORF_OK
                            : fail(CORF_CORRUPT, "%s: the %s is malformed", path, kind->noun);
}

corf_status framed_file_read(const framed_file_kind *kind, const char *path, void **message)
{
    uint8_t *bytes = NULL;
    size_t size = 0;
    *message = NULL;
    TRY(files_read(path, INT32_MAX, &bytes, &size));
    corf_status status = unwrap(kind, path, bytes, size, message);
    free(bytes);
    return status;
}

void framed_file_free(void *message)
{
    if (message != NULL)
        protobuf_c_message_free_unpacked(message, NULL);
}
