/* The seeded simulator; docs/testing.md describes it. Seeds run in a child process, so that one
 * that crashes or spins is named like any other. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/program/options.h"
#include "tests/sim/scenario.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
size_t __sanitizer_get_current_allocated_bytes(void);
#define bytes_allocated __sanitizer_get_current_allocated_bytes
#define report_leaks __lsan_do_recoverable_leak_check
#else
#define bytes_allocated() ((size_t)0)
#define report_leaks() 0
#endif

enum { REPLAY_EVERY = 16, SECONDS_A_SEED = 120 };

typedef struct settings {
    uint32_t seed, seeds, failures;
    bool alike, trace, digests;
} settings;

static const option options[] = {
    {"seed", OPTION_COUNT, offsetof(settings, seed), "N", "1", 0, INT32_MAX,
     .help = "the first seed"},
    {"seeds", OPTION_COUNT, offsetof(settings, seeds), "N", "600", 1, INT32_MAX,
     .help = "how many to run"},
    {"failures", OPTION_COUNT, offsetof(settings, failures), "N", "1", 1, INT32_MAX,
     .help = "give up after this many have failed"},
    {"alike", OPTION_FLAG, offsetof(settings, alike),
     .help = "pass over seeds whose workload is not the first one's"},
    {"trace", OPTION_FLAG, offsetof(settings, trace),
     .help = "run the first seed alone, and print every message, call and fault"},
    {"digests", OPTION_FLAG, offsetof(settings, digests),
     .help = "print a hash of each seed's messages and their times, to compare two builds"},
};

static const program this_program = {
    "simulate",    "CORF_SIMULATE_",
    "[OPTION]...", "Runs whole clusters on virtual time, under faults drawn from seeds.",
    options,       COUNT_OF(options),
};

static bool prints_digests;

static void run_seed(uint64_t seed)
{
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value = {SECONDS_A_SEED}}, NULL);
    size_t before = bytes_allocated();
    uint64_t digest = scenario_run(seed);
    if (prints_digests)
        printf("%" PRIu64 " %016" PRIx64 "\n", seed, digest);
    EXPECT(NULL, bytes_allocated() == before || !report_leaks(), "memory has leaked");
    if (seed % REPLAY_EVERY == 0 && !world_traces)
        EXPECT(NULL, scenario_run(seed) == digest, "a second run has sent other messages");
}

/* Leaves `*seed` at the one that has failed, or at `end`. */
static bool run_seeds(volatile uint64_t *seed, uint64_t end, uint64_t stride)
{
    pid_t child = fork();
    if (child == 0) {
        for (; *seed < end; *seed += stride)
            run_seed(*seed);
        _Exit(EXIT_SUCCESS);
    }
    int status;
    if (child < 0 || waitpid(child, &status, 0) != child)
        world_fail(NULL, "cannot start a process");
    if (WIFSIGNALED(status))
        printf("FAILED: %s\n", strsignal(WTERMSIG(status)));
    return status == 0;
}

static void fail_assertion(const char *file, int line, const char *claim)
{
    world_fail(NULL, "%s (%s:%d)", claim, file, line);
}

int main(int argc, char **argv)
{
    settings given = {0};
    int exit_status;
    if (!options_parse(&this_program, argc, argv, &given, NULL, &exit_status))
        return exit_status;
    setvbuf(stdout, NULL, _IOLBF, 0);
    assertions_are_enabled = true;
    assertion_handler = fail_assertion;
    world_traces = given.trace;
    prints_digests = given.digests;
    uint64_t *seed =
        mmap(NULL, sizeof *seed, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    must(seed != MAP_FAILED);

    uint64_t stride = given.alike ? scenario_count_workloads() : 1;
    uint64_t end = given.seed + stride * (given.trace ? 1 : given.seeds);
    uint32_t failures = 0;
    for (*seed = given.seed; failures < given.failures && !run_seeds(seed, end, stride);
         *seed += stride) {
        printf("seed %" PRIu64 " has failed; replay it with: %s --trace --seed %" PRIu64 "\n",
               *seed, argv[0], *seed);
        failures++;
    }
    printf("%" PRIu64 " seeds, %u failed\n", (*seed - given.seed) / stride, failures);
    return failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
