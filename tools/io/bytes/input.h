/* Opens what is to be loaded. A file is checked before it is used, so it must be possible to read
 * it twice: a pipe or a gzipped file is first copied to a spool. */
#pragma once

#include "tools/io/bytes/file.h"

/* A `path` of "-" is standard input. The caller closes `input`, also after a failure. */
corf_status input_open(const io_task *task, const char *path, file *input);

/* Replaces text in UTF-16 or UTF-32 by the same in UTF-8. Other encodings stay as they are. */
corf_status input_to_utf8(const io_task *task, file *input);
