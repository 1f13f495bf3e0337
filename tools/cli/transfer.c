#include "tools/cli/transfer.h"

#include "common/program/printable.h"
#include "tools/cli/table_flags.h"
#include "tools/io/registry.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

static volatile sig_atomic_t caught_signal;
atomic_bool transfer_is_interrupted;

static void note_signal(int number)
{
    caught_signal = number;
    transfer_is_interrupted = true;
}

static bool interrupted(void *context)
{
    (void)context;
    return caught_signal != 0;
}

static bool show_progress(void *context, const char *stage, uint64_t done, uint64_t total)
{
    table_transfer *self = context;
    nanoseconds now = clock_now();
    if (now >= self->next_progress) {
        if (total > 0)
            fprintf(stderr, "\r%s: %.0f of %.0f MB, %.0f%%\033[K", stage, (double)done / 1e6,
                    (double)total / 1e6, 100 * (double)done / (double)total);
        else
            fprintf(stderr, "\r%s: %.0f MB\033[K", stage, (double)done / 1e6);
        self->progress_shown = true;
        self->next_progress = now + 100 * MILLISECOND;
    }
    return caught_signal == 0;
}

corf_status transfer_check_usage(table_transfer *self, int operands, char **argv)
{
    if (operands != 2)
        return fail(CORF_INVALID, "give a table and a file");
    self->table = argv[1];
    self->path = argv[2];
    if (self->io.format != NULL)
        TRY(registry_check_name(self->io.format));
    return read_integer_flag("key-seed", self->key_seed, &self->io.key_seed);
}

/* The first signal ends the work tidily, and a second at once. One that the shell had told the
 * command to ignore stays ignored. */
static void catch_signals(void)
{
    const int ending[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < COUNT_OF(ending); i++) {
        struct sigaction before;
        sigaction(ending[i], NULL, &before);
        if (before.sa_handler != SIG_IGN)
            sigaction(ending[i],
                      &(struct sigaction){.sa_handler = note_signal, .sa_flags = SA_RESETHAND},
                      NULL);
    }
    signal(SIGXFSZ, SIG_IGN);
}

int transfer_run(const program *program, table_transfer *self, io_task *task,
                 corf_status (*work)(table_transfer *self, io_task *task))
{
    /* Progress would write over rows that go to the same terminal. */
    bool shares_terminal =
        strcmp(self->path, "-") == 0 && isatty(STDOUT_FILENO) && self->direction == IO_SAVING;
    self->next_progress = isatty(STDERR_FILENO) && !shares_terminal ? 0 : NEVER;
    self->io.progress = show_progress;
    self->io.context = self;
    self->job.role = CORF_CLIENT;
    self->job.interrupted = interrupted;
    catch_signals();
    corf_status status = task_begin(task, self->direction, self->path, &self->io);
    if (status == CORF_OK) {
        status = work(self, task);
        corf_free(self->comm);
        task_end(task);
    }
    if (self->progress_shown)
        fputs("\r\033[K", stderr);
    int exit_status = command_exit(program, status);
    if (status != CORF_OK && caught_signal != 0)
        raise(caught_signal);
    return exit_status;
}

void transfer_say(FILE *stream, const char *format, ...)
{
    char text[ERROR_TEXT_SIZE];
    char safe[4 * ERROR_TEXT_SIZE];
    FORMAT_ARGUMENTS(text, format);
    fprintf(stream, "%s\n", printable(safe, sizeof safe, text));
}
