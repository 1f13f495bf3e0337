/* gzip, from one whole file to the end of another. */
#ifndef CORF_TOOLS_IO_GZIP_H
#define CORF_TOOLS_IO_GZIP_H

#include "tools/io/file.h"

bool gzip_recognise(const file *input);

/* Takes several members one after another, as `cat a.gz b.gz` makes. */
corf_status gzip_unpack(const task *job, file *from, file *to);
corf_status gzip_pack(const task *job, file *from, file *to);

#endif
