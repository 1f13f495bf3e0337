/* The file being saved. It takes its name only when it is whole and on disk, so a failure or a
 * kill leaves an older file as it was. Pipes and devices are written as they are. */
#ifndef CORF_TOOLS_IO_OUTPUT_H
#define CORF_TOOLS_IO_OUTPUT_H

#include "tools/io/file.h"

typedef struct output {
    file target;
    file staged; /* stands in for the target, when that is gzipped or cannot seek */
    bool gzip;
    char path[PATH_MAX];           /* with links followed; empty for a pipe or a device */
    char temporary[PATH_MAX + 48]; /* the target's name for now, if it has one */
} output;

/* Opens job->path and gives the file to write, which can seek if `seeks`. Later temporary files
 * go beside a regular file. The caller calls output_close(), also after a failure. */
corf_status output_open(task *job, bool gzip, bool seeks, output *self, file **content);

corf_status output_commit(const task *job, output *self);

/* Discards what was not committed. */
void output_close(output *self);

#endif
