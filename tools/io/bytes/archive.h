/* Zip archives in files that are already open, through libzip. */
#ifndef CORF_TOOLS_IO_ARCHIVE_H
#define CORF_TOOLS_IO_ARCHIVE_H

#include "tools/io/file.h"

#include <zip.h>

/* The caller gives `*archive` to zip_discard(). */
corf_status archive_open(file *input, zip_t **archive);

/* Fills `bytes` from a member that is being read. */
corf_status archive_read(zip_file_t *member, void *bytes, size_t size);

/* Copies a member into a new temporary file and checks its CRC. The caller closes `spool`, also
 * after a failure. */
corf_status archive_extract(const task *job, zip_t *archive, uint64_t index, file *spool);

typedef struct archive_member {
    const char *name;
    file *content;
} archive_member;

/* Makes the empty file `out`, which can seek, an archive of the members, uncompressed. */
corf_status archive_write(const task *job, const archive_member *members, size_t count, file *out);

#endif
