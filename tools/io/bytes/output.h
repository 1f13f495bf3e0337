/* The file that is being saved. It replaces its namesake atomically: it takes its name only when it
 * is whole and on disk, so a failure or a kill leaves an older file as it was. Pipes and devices
 * are written directly. */
#pragma once

#include "tools/io/bytes/file.h"

typedef struct output {
    file target;
    file staged; /* This spool stands in for a target that is gzipped or cannot seek. */
    bool gzip;
    char path[PATH_MAX];           /* Links are resolved. It is empty for a pipe or a device. */
    char temporary[PATH_MAX + 48]; /* The target's name until the commit, if it has one. */
} output;

/* Opens task->path and gives the file to write, which can seek if `seeks`. If the path is that of a
 * regular file, later spools go beside it. The caller calls output_close(), also after a
 * failure. */
corf_status output_open(io_task *task, bool gzip, bool seeks, output *self, file **content);

/* Finishes the file, syncs it and gives it its name. */
corf_status output_commit(const io_task *task, output *self);

/* Discards what was not committed. */
void output_close(output *self);
