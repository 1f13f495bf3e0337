/* What `corf dump` and `corf restore` share: their operands, progress on a terminal, and Ctrl-C. */
#ifndef CORF_TOOLS_TRANSFER_H
#define CORF_TOOLS_TRANSFER_H

#include "common/clock.h"
#include "common/table_spec.h"
#include "tools/commands.h"
#include "tools/io/task.h"

#include <stdatomic.h>
#include <stdio.h>

typedef struct transfer {
    corf_options job;
    corf_io_options io;
    bool saving;
    const char *key_seed;
    const char *table, *path;
    nanoseconds next_progress; /* NEVER without a terminal */
    bool progress_shown;
} transfer;

#define TRANSFER_INIT(is_dump)                                                                     \
    {                                                                                              \
        CORF_OPTIONS_INIT, {.size = sizeof(corf_io_options)}, .saving = is_dump                    \
    }

/* As options_parse(), for settings that begin with a transfer. */
bool transfer_parse(const program *program, int argc, char **argv, transfer *settings,
                    int *exit_status);

/* Runs `work` with progress, until it ends or a signal comes, and gives the exit status. */
int transfer_run(const program *program, transfer *self, task *job,
                 corf_status (*work)(transfer *self, task *job));

/* Whether such a signal has come. */
extern atomic_bool transfer_is_interrupted;

/* Joins the job as a client. The caller gives `*comm` to corf_free(). */
corf_status transfer_join(const transfer *self, corf_comm **comm);

/* Prints a line, with users' text made safe for a terminal. */
void transfer_say(FILE *stream, const char *format, ...) PRINTF_LIKE(2);

#endif
