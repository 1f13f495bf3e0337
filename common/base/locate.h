/* Finds executable files: Corf's own programs, and the commands that a user names. */
#pragma once

#include "common/base/error.h"

#include <limits.h>

/* Finds one of Corf's programs: in $CORF_PROGRAM_DIR; beside the file `neighbour` (which may be
 * NULL) or in ../bin from there, so that a build tree and a moved installation work; where it was
 * configured to be installed; on $PATH. */
corf_status locate_program(const char *name, const char *neighbour, char path[PATH_MAX]);

/* Finds a command as a shell would. */
corf_status locate_command(const char *name, char path[PATH_MAX]);
