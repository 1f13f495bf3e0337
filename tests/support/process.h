/* Real processes for tests. Each wait is bounded, and fails the test when its time is up. */
#pragma once

#include "common/base/clock.h"
#include "tests/support/testing.h"

#include <signal.h>
#include <sys/types.h>

#define PATIENCE_SECONDS 30

/* Waits until `condition` holds. */
#define await(condition)                                                                           \
    for (nanoseconds since = clock_now(); !(condition);)                                           \
    await_again(since, #condition, __FILE__, __LINE__)

void await_again(nanoseconds since, const char *condition, const char *file, int line);

#define KILLED_BY(signal_number) (128 + (signal_number))

typedef struct process process;

/* Runs a line of shell, in a process group of its own. The build's programs are on PATH, with
 * `trainer` (tests/support/trainer.c). The process lasts until the end of the test. */
process *process_start(const char *format, ...) PRINTF_LIKE(1);

pid_t process_id(const process *process);
void process_signal(process *process, int signal_number);
bool process_is_running(process *process);

/* Its exit status, or KILLED_BY() a signal. */
int process_wait(process *process);

/* Its stdout and stderr so far. Valid until the next call for this process. */
const char *process_output(process *process);
bool process_has_said(process *process, const char *text);

/* The number that follows `label` in its output, once that is there. */
long process_await_number(process *process, const char *label);

/* Waits for its end, and checks its status and that its output holds `text`. */
#define assert_ends(started, exit_status, text)                                                    \
    do {                                                                                           \
        struct process *ending = (started);                                                        \
        assert_int_equal(process_wait(ending), exit_status);                                       \
        assert_contains(process_output(ending), text);                                             \
    } while (0)

/* How often `part` occurs in `text`. */
int occurrences(const char *text, const char *part);

/* Whether any process that this test started, however indirectly, still exists. */
bool any_process_is_left(void);

/* The first ends every process and returns false if a sanitizer spoke in one. It prints what
 * they wrote if so, or if asked to. The second comes before the first test. */
bool processes_end(bool show_output);
void processes_prepare(void);
