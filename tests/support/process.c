#include "tests/support/process.h"

#include "tools/process/process_tree.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

struct process {
    process *next;
    pid_t id;
    int exit_status; /* -1 while it runs */
    int output;
    char *text;
    char line[2048];
};

static process *processes;

void await_again(nanoseconds since, const char *condition, const char *file, int line)
{
    if (clock_now() - since > PATIENCE_SECONDS * SECOND) {
        print_error("waited in vain for %s\n", condition);
        fail_at(file, line);
    }
    poll(NULL, 0, 5);
}

void processes_prepare(void)
{
    const char *programs = getenv("CORF_PROGRAM_DIR");
    char folder[PATH_MAX];
    char *path;
    if (!realpath(programs ? programs : ".", folder) ||
        asprintf(&path, "%s:%s/tests/support:%s", folder, folder, getenv("PATH")) < 0)
        abort();
    setenv("PATH", path, 1);
    free(path);
    unsetenv("CORF_COORDINATOR");
    setenv("CORF_RUN_NO_SAVE", "1", 1); /* a test that is about that has a folder of its own */
    process_tree_become_root();
}

static void redirect(const void *context)
{
    const process *process = context;
    setpgid(0, 0);
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(process->output, STDOUT_FILENO);
    dup2(process->output, STDERR_FILENO);
}

process *process_start(const char *format, ...)
{
    process *started = malloc(sizeof *started);
    assert_non_null(started);
    *started = (process){.exit_status = -1, .line = "exec env "};
    size_t used = strlen(started->line);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(started->line + used, sizeof started->line - used, format, arguments);
    va_end(arguments);

    started->output = memfd_create("output", MFD_CLOEXEC);
    assert_int_equal(fcntl(started->output, F_SETFL, O_APPEND), 0);
    char *const shell[] = {"/bin/sh", "-c", started->line, NULL};
    assert_int_equal(process_tree_spawn(shell, redirect, started, &started->id), CORF_OK);
    started->next = processes;
    processes = started;
    return started;
}

pid_t process_id(const process *process)
{
    return process->id;
}

void process_signal(process *process, int signal_number)
{
    assert_true(process_is_running(process));
    kill(process->id, signal_number);
}

bool process_is_running(process *process)
{
    int status;
    if (process->exit_status < 0 && waitpid(process->id, &status, WNOHANG) > 0)
        process->exit_status = shell_status(status);
    return process->exit_status < 0;
}

int process_wait(process *process)
{
    await(!process_is_running(process));
    return process->exit_status;
}

const char *process_output(process *process)
{
    size_t size = (size_t)lseek(process->output, 0, SEEK_END);
    free(process->text);
    process->text = calloc(size + 1, 1);
    assert_non_null(process->text);
    assert_int_equal(pread(process->output, process->text, size, 0), size);
    return process->text;
}

bool process_has_said(process *process, const char *text)
{
    return strstr(process_output(process), text);
}

long process_await_number(process *process, const char *label)
{
    await(process_has_said(process, label));
    return strtol(strstr(process->text, label) + strlen(label), NULL, 10);
}

int occurrences(const char *text, const char *part)
{
    int count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

bool any_process_is_left(void)
{
    int exit_status;
    for (pid_t ended; (ended = process_tree_reap(&exit_status));)
        for (process *process = processes; process; process = process->next)
            if (process->id == ended)
                process->exit_status = exit_status;
    return waitid(P_ALL, 0, &(siginfo_t){0}, WEXITED | WNOHANG | WNOWAIT) == 0;
}

bool processes_end(bool show_output)
{
    process_tree_end();
    bool all_clean = true;
    while (processes) {
        process *ended = processes;
        processes = ended->next;
        /* Not the like of "Running thread 7 was not suspended", from a process that was killed. */
        bool is_clean = !process_has_said(ended, "Sanitizer: ") &&
                        !process_has_said(ended, ": runtime error: ");
        if (show_output || !is_clean)
            fprintf(stderr, "---- %d, status %d: %s\n%s", (int)ended->id, ended->exit_status,
                    ended->line, ended->text);
        all_clean &= is_clean;
        close(ended->output);
        free(ended->text);
        free(ended);
    }
    return all_clean;
}
