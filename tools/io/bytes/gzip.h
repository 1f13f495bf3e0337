/* gzip, through zlib. Each function reads the whole of one file, and appends to another. */
#pragma once

#include "tools/io/bytes/file.h"

#define GZIP_MAGIC "\x1f\x8b\x08"

/* It accepts several members one after another, as `cat a.gz b.gz` makes. */
corf_status gzip_unpack(const io_task *task, file *from, file *to);
corf_status gzip_pack(const io_task *task, file *from, file *to);
