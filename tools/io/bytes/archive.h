/* Zip archives, through libzip, in files that are already open. */
#pragma once

#include "tools/io/bytes/file.h"

#include <zip.h>

/* On success, the caller gives `*archive` to zip_discard(). */
corf_status archive_open(file *input, zip_t **archive);

/* Fills `bytes` from a member that is being read. */
corf_status archive_read(zip_file_t *member, void *bytes, size_t size);

/* Copies a member into a new temporary file and checks its CRC. The caller closes `spool`, also
 * after a failure. */
corf_status archive_extract(const io_task *task, zip_t *archive, uint64_t index, file *spool);

typedef struct archive_member {
    const char *name;
    file *content;
} archive_member;

/* Writes the members, uncompressed, as an archive. `out` must be empty and able to seek. */
corf_status archive_write(const io_task *task, const archive_member *members, size_t count,
                          file *out);
