/* Small jobs that every process of a run has. */
#ifndef CORF_TOOLS_RUN_CHORES_H
#define CORF_TOOLS_RUN_CHORES_H

#include "common/error.h"

/* Tells the user of an event, in one line. */
void say(const char *format, ...) PRINTF_LIKE(1);

/* With all that is in it. Follows no link. */
void remove_folder(const char *path);

#endif
