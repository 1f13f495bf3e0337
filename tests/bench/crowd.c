/* Many stub_trainer SYNC trainers in one process, for measure_crowds.c. They step until it is
 * killed. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/base/base.h"
#include "common/program/options.h"
#include "tests/bench/stub_trainer.h"

typedef struct settings {
    const char *coordinator;
    uint32_t trainers, batches_per_step;
} settings;

static const option options[] = {
    {"coordinator", OPTION_TEXT, offsetof(settings, coordinator), "HOST:PORT", .help = "the job's"},
    {"trainers", OPTION_COUNT, offsetof(settings, trainers), "N", "1", 1, CORF_MAX_TRAINERS,
     .help = "how many to run"},
    {"batches-per-step", OPTION_COUNT, offsetof(settings, batches_per_step), "N", "0",
     .help = "if not 0, run an endless batch loop"},
};

static const program this_program = {
    "crowd", NULL, "[OPTION]...", "Runs many stub_trainer trainers.", options, COUNT_OF(options),
};

static void *train(void *context)
{
    const settings *given = context;
    stub_trainer self;
    corf_status status = stub_trainer_start(given->coordinator, given->batches_per_step, &self);
    while (status == CORF_OK)
        status = stub_trainer_step(&self);
    fprintf(stderr, "%s\n", corf_last_error());
    _exit(EXIT_FAILURE);
}

int main(int argc, char **argv)
{
    static settings given;
    int exit_status;
    if (!options_parse(&this_program, argc, argv, &given, NULL, &exit_status))
        return exit_status;
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    for (uint32_t i = 0; i < given.trainers; i++) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, train, &given) != 0)
            return EXIT_FAILURE;
    }
    pthread_exit(NULL);
}
