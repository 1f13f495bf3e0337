/* A cluster of real daemons on loopback, one for each test.
 *
 *     static void trains(corf_mode mode)
 *     {
 *         start_cluster(2, "--trainers 1");
 *         assert_ends(start_trainer(mode, 0, "--steps 10"), 0, "finished");
 *     }
 *
 *     int main(int argc, char **argv)
 *     {
 *         const scenario scenarios[] = {IN_EVERY_MODE(trains)};
 *         return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
 *     }
 *
 * Link with $(HARNESS_LIBS). Whatever a test starts through this is ended after it, and the
 * output of all its processes is shown if it fails. */
#pragma once

#include "tests/support/process.h"
#include "tools/cli/report.h"

/* ---- Running tests ---- */

typedef struct scenario {
    const char *name;
    void (*run)(void);
    void (*run_in_mode)(corf_mode mode);
    corf_mode mode;
} scenario;

/* clang-format off */
#define ONCE(test) {#test, test, NULL, CORF_ASYNC}
#define IN_MODE(test, mode) {#test ", " #mode, NULL, test, CORF_##mode}
/* clang-format on */
#define IN_EVERY_MODE(test)                                                                        \
    IN_MODE(test, SYNC), IN_MODE(test, ASYNC), IN_MODE(test, HALF_ASYNC), IN_MODE(test, GEO)

/* An argument selects tests by a pattern, such as "*frozen*". Every other one runs over TCP
 * and the rest through shared memory, unless CORF_TRANSPORT is set. Returns the exit status. */
int run_scenarios(const scenario *scenarios, size_t count, int argc, char **argv);

/* These show corf_last_error() when they fail. */
#define assert_ok(call) assert_status_at(call, CORF_OK, "", #call, __FILE__, __LINE__)
#define assert_fails(call, status, text)                                                           \
    assert_status_at(call, status, text, #call, __FILE__, __LINE__)

void assert_status_at(corf_status found, corf_status expected, const char *text, const char *call,
                      const char *file, int line);

/* ---- The cluster ---- */

enum { MOST_TEST_SERVERS = 16 };

typedef struct test_cluster {
    /* A loopback port that is kept for this test, whether or not a coordinator is on it. */
    char address[64];
    char folder[256];         /* empty at first; also $TMPDIR */
    char launcher[512];       /* goes before the command of whatever is started next */
    char server_options[512]; /* go after that of each server */
    char checkpoints[300];    /* the daemons' --checkpoint-dir, after keep_checkpoints() */
    process *coordinator;
    process *servers[MOST_TEST_SERVERS];
} test_cluster;

extern test_cluster cluster;

/* `options` are the coordinator's. Returns when the servers, "server-0" and on, have joined. */
void start_cluster(int servers, const char *options);

/* Gives the daemons that are started from now on a folder for checkpoints. */
void keep_checkpoints(void);

/* Its parts. These do not wait. */
void start_coordinator(int servers, const char *options);
void start_server(int number);

/* Kills the coordinator if it runs, and starts it again as it was. */
void restart_coordinator(void);

/* Runs a script in the test's folder, with $CORF_COORDINATOR set. */
#define shell(script, ...)                                                                         \
    process_start("-C '%s' CORF_COORDINATOR=%s sh /dev/fd/3 3<<'END'\n" script "\nEND",            \
                  cluster.folder, cluster.address, ##__VA_ARGS__)

/* Runs tests/support/trainer.c as "trainer-<rank>". */
process *start_trainer(corf_mode mode, int rank, const char *options);

/* Options for a member in this process, which join() starts and the test's end frees. */
corf_options member_options(corf_mode mode, corf_role role);
corf_comm *join(corf_options options);

/* The job's present status, or NULL if the coordinator does not answer. Valid until the next
 * call, also of the two below. */
const json_t *job_report(void);

/* In one of its lists, such as "trainers": the number of entries; the last with a name, or NULL. */
size_t count_listed(const char *list);
const json_t *find_listed(const char *list, const char *name);

/* ---- A call that blocks, on a thread of its own ---- */

typedef struct background background;

background *background_start(corf_status (*call)(void *argument), void *argument);

/* Waits for it. Its result and its sentence become this thread's. */
corf_status background_wait(background *call);
