/* Small helpers that every process of `corf run` needs. */
#pragma once

#include "common/base/error.h"

/* Prints "corf run: " and the text on stderr, as one line. */
void say(const char *format, ...) PRINTF_LIKE(1);

/* Removes a folder and as much of its content as it can. It follows no link. */
void remove_folder(const char *path);
