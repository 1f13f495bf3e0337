/* A transfer is a dump or a restore. This is what the two commands share: their operands, progress
 * on a terminal, and ending tidily on Ctrl-C. */
#pragma once

#include "common/base/clock.h"
#include "tools/cli/command.h"
#include "tools/io/base/task.h"

#include <stdatomic.h>
#include <stdio.h>

/* This is the first field of the command's settings, and its options fill it in. */
typedef struct table_transfer {
    io_direction direction;
    corf_options job;
    corf_io_options io;
    const char *key_seed;
    const char *table, *path;
    corf_comm *comm;           /* The work may join the job, and transfer_run() then leaves it. */
    nanoseconds next_progress; /* It is NEVER without a terminal. */
    bool progress_shown;
} table_transfer;

#define TRANSFER_INIT(direction)                                                                   \
    ((table_transfer){direction, CORF_OPTIONS_INIT, .io.size = sizeof(corf_io_options)})

/* Takes the operands that options_parse() has left in `argv`. A failure is a usage error. */
corf_status transfer_check_usage(table_transfer *self, int operands, char **argv);

/* Runs `work` within a new task until it ends or a signal comes, and returns the exit status. The
 * task's report stays valid. If a signal ended the work, the process dies by that signal. */
int transfer_run(const program *program, table_transfer *self, io_task *task,
                 corf_status (*work)(table_transfer *self, io_task *task));

/* Such a signal sets this. */
extern atomic_bool transfer_is_interrupted;

/* Prints a line in which users' text is made safe for a terminal. */
void transfer_say(FILE *stream, const char *format, ...) PRINTF_LIKE(2);
