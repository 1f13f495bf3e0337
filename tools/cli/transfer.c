#include "tools/transfer.h"

#include "common/printable.h"
#include "tools/io/format.h"
#include "tools/io/table.h"
#include "tools/table_flags.h"

#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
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
    transfer *self = context;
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

static corf_status check_usage(transfer *self, int operands, char **argv)
{
    if (operands != 2)
        return fail(CORF_INVALID, "give a table and a file");
    self->table = argv[1];
    self->path = argv[2];
    if (self->io.format != NULL)
        TRY(format_check_name(self->io.format));
    return read_integer_flag("key-seed", self->key_seed, &self->io.key_seed);
}

bool transfer_parse(const program *program, int argc, char **argv, transfer *settings,
                    int *exit_status)
{
    int operands;
    if (!options_parse(program, argc, argv, settings, &operands, exit_status))
        return false;
    if (check_usage(settings, operands, argv) == CORF_OK)
        return true;
    *exit_status = options_complain(program, "%s", error_text());
    return false;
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

int transfer_run(const program *program, transfer *self, task *job,
                 corf_status (*work)(transfer *self, task *job))
{
    /* Rows on the same terminal would be written over. */
    bool shares_terminal = strcmp(self->path, "-") == 0 && isatty(STDOUT_FILENO) && self->saving;
    self->next_progress = isatty(STDERR_FILENO) && !shares_terminal ? 0 : NEVER;
    self->io.progress = show_progress;
    self->io.context = self;
    self->job.role = CORF_CLIENT;
    self->job.interrupted = interrupted;
    catch_signals();
    corf_status status = task_begin(job, self->path, &self->io);
    if (status == CORF_OK) {
        status = work(self, job);
        task_end(job);
    }
    if (self->progress_shown)
        fputs("\r\033[K", stderr);
    if (status == CORF_OK)
        return EXIT_SUCCESS;
    int exit_status = command_failed(program, error_text());
    if (caught_signal != 0)
        raise(caught_signal);
    return exit_status;
}

corf_status transfer_join(const transfer *self, corf_comm **comm)
{
    return from_libcorf(corf_start(&self->job, comm));
}

void transfer_say(FILE *stream, const char *format, ...)
{
    char text[ERROR_TEXT_SIZE];
    char safe[4 * ERROR_TEXT_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stream, "%s\n", printable(safe, sizeof safe, text));
}
