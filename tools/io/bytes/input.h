/* Opening what is to be read. A file is checked before it is used, so it must be possible to read
 * it twice: a pipe or a gzipped file becomes a temporary file. */
#ifndef CORF_TOOLS_IO_INPUT_H
#define CORF_TOOLS_IO_INPUT_H

#include "tools/io/file.h"

/* "-" is standard input. The caller closes `input`, also after a failure. */
corf_status input_open(const task *job, const char *path, file *input);

/* Replaces text in UTF-16 or UTF-32 by the same in UTF-8. Other encodings stay as they are. */
corf_status input_narrow(const task *job, file *input);

#endif
