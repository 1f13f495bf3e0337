/* Works round RocksDB's own log, which cannot be turned off. Where RocksDB keeps its assertions, as
 * Debian's does, the line after one that could not be written ends the process. So a database logs
 * only the header that it writes on opening, and is not opened on a disk that is full. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/error.h"

/* For rocksdb_options_set_info_log_level(). */
enum { LOG_HEADER_ONLY = 5 };

/* Tries whether a folder has room for that header. */
static inline corf_status check_room_for_log(const char *folder)
{
    static const char block[4096];
    enum { BLOCKS = 16 };
    char path[PATH_MAX + sizeof "/trial-XXXXXX"];
    snprintf(path, sizeof path, "%s/trial-XXXXXX", folder);
    int file = mkostemp(path, O_CLOEXEC);
    int problem = file < 0 ? errno : 0;
    for (int i = 0; problem == 0 && i < BLOCKS; i++)
        problem = write(file, block, sizeof block) < 0 ? errno : 0;
    if (file >= 0) {
        /* NFS reports a full disk on closing, and cannot remove a file that is open. */
        if (close(file) != 0 && problem == 0)
            problem = errno;
        unlink(path);
    }
    return problem == 0 ? CORF_OK
                        : fail(CORF_IO, "cannot write in %s: %s", folder, strerror(problem));
}
