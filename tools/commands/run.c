/* The command lines of `corf run`, and of `corf local`, which is the same without trainers. They
 * make a plan, which tools/run/parent.h carries out. */
#include "common/base/locate.h"
#include "tools/cli/command.h"
#include "tools/run/parent.h"
#include "tools/run/save_folders.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { TO_COORDINATOR = 1, TO_SERVERS = 2 };

/* These options are passed on as they were typed. The daemons check them and know the defaults. */
static const struct forwarded_option {
    int recipients;
    const char *name, *argument, *help;
} forwarded[] = {
    {TO_COORDINATOR, "address-file", "FILE",
     "Coordinator: write its address here, for 'corf status --coordinator file:FILE'."},
    {TO_COORDINATOR, "http", "HOST:PORT",
     "Coordinator: serve a page with live plots here, and /metrics, /health and /status."},
    {TO_COORDINATOR, "partitions", "N", "Coordinator: how many parts the tables are cut into."},
    {TO_COORDINATOR, "replicas", "N", "Coordinator: how many servers hold each part."},
    {TO_COORDINATOR | TO_SERVERS, "checkpoint-dir", "DIR",
     "Both: resume from the checkpoints here, and write one at the end."},
    {TO_COORDINATOR, "checkpoint-every", "SECONDS",
     "Coordinator: also write one this often (default: 10m; 0: never)."},
    {TO_COORDINATOR, "checkpoint-keep", "N", "Coordinator: how many of them to keep."},
    {TO_COORDINATOR, "run-name", "NAME",
     "Coordinator: the name of the checkpoint's run resumes that; a new one keeps its tables, and "
     "counts epochs from 0."},
    {TO_COORDINATOR, "heartbeat-timeout", "SECONDS",
     "Coordinator: evict a member that is silent for this long."},
    {TO_COORDINATOR, "orphan-timeout", "SECONDS",
     "Coordinator: how long members wait for it to come back."},
    {TO_COORDINATOR, "exit-when-done", NULL,
     "Coordinator: end the job when the last trainer has left it, and not only when the last has "
     "exited."},
    {TO_SERVERS, "threads", "N", "Servers: worker threads of each."},
    {TO_SERVERS, "memory", "SIZE", "Servers: past this much in each, rows go to disk."},
    {TO_COORDINATOR | TO_SERVERS, "log-level", "LEVEL",
     "Both: error, warning (the default here), info or debug."},
    {TO_COORDINATOR | TO_SERVERS, "log-format", "FORMAT", "Both: text or json."},
};

typedef struct run_settings {
    run_plan plan;
    security_options security;
    uint32_t owner;
    union {
        const char *text;
        bool flag;
    } forwarded[COUNT_OF(forwarded)];
} run_settings;

static const option cluster_options[] = {
    {"servers", OPTION_COUNT, offsetof(run_settings, plan.servers), "N", "1", 1,
     CORF_MAX_PARTITIONS, .help = "Servers to start."},
    {"listen", OPTION_TEXT, offsetof(run_settings, plan.listen), "HOST:PORT", "127.0.0.1:0",
     .help = "The coordinator's address. Choose a port to use 'corf status' from elsewhere."},
    {"data-dir", OPTION_TEXT, offsetof(run_settings, plan.data_dir), "DIR",
     .help = "Make the temporary folder here, and not in $TMPDIR. It holds the coordinator's state "
             "and the rows that exceed --memory."},
    SECURITY_OPTIONS(run_settings, security),
};

static const option trainer_options[] = {
    {"trainers", OPTION_COUNT, offsetof(run_settings, plan.trainers), "N", "1", 1,
     CORF_MAX_TRAINERS, .help = "Trainers to start, and to wait for before the first step."},
    {"max-restarts", OPTION_COUNT, offsetof(run_settings, plan.max_restarts), "N", "0",
     .help = "Start a trainer that fails or hangs again, up to N times each; all of them together "
             "if they are not elastic. The coordinator is restarted as often, and at least 3 "
             "times. So is each server, given --replicas or --checkpoint-dir."},
    {"once", OPTION_FLAG, offsetof(run_settings, plan.once),
     .help = "Run COMMAND one time, without CORF_RANK and CORF_TRAINERS: it is a launcher, such as "
             "torchrun, that starts the --trainers itself."},
    {"grace", OPTION_SECONDS, offsetof(run_settings, plan.grace), "SECONDS", "5",
     .help = "How long a trainer may take to end before it is killed."},
    {"no-save", OPTION_FLAG, offsetof(run_settings, plan.no_save),
     .help = "Without --checkpoint-dir, let the tables end with the job, and do not keep them "
             "under corf-checkpoints/."},
};

#define SHARED_OPTIONS (COUNT_OF(cluster_options) + COUNT_OF(forwarded))

static const char about[] =
    "Starts a coordinator and servers on free loopback ports, and runs COMMAND once for each "
    "trainer with CORF_COORDINATOR, CORF_RANK, CORF_TRAINERS and CORF_RESTARTS set. Ends when all "
    "trainers have, or when one has failed for good, with that one's status. However it ends, it "
    "leaves no process and no temporary file behind. Without --checkpoint-dir, tables that nothing "
    "has saved are kept in a new folder under corf-checkpoints/.\n\n"
    "Example: corf run --servers 2 --trainers 4 -- python train.py";

static void list_shared_options(option *options)
{
    for (size_t i = 0; i < COUNT_OF(cluster_options); i++)
        *options++ = cluster_options[i];
    for (size_t i = 0; i < COUNT_OF(forwarded); i++)
        *options++ = (option){
            .name = forwarded[i].name,
            .type = forwarded[i].argument ? OPTION_TEXT : OPTION_FLAG,
            .offset =
                offsetof(run_settings, forwarded) + i * sizeof((run_settings *)NULL)->forwarded[0],
            .argument = forwarded[i].argument,
            .help = forwarded[i].help,
        };
}

static const char *forwarded_value(const run_settings *settings, size_t row)
{
    if (forwarded[row].argument)
        return settings->forwarded[row].text;
    return settings->forwarded[row].flag ? "true" : NULL;
}

/* The strings that this allocates last as long as the process. */
static corf_status plan_daemon(daemon_plan *daemon, const char *name, int daemon_kind,
                               const run_settings *settings)
{
    _Static_assert(COUNT_OF(forwarded) + 1 < MOST_FORWARDED, "raise MOST_FORWARDED");
    char **next = daemon->forwarded;
    *next++ = "--log-level=warning"; /* The user's own comes later, and wins. */
    for (size_t i = 0; i < COUNT_OF(forwarded); i++) {
        const char *value = forwarded_value(settings, i);
        if ((forwarded[i].recipients & daemon_kind) && value &&
            asprintf(next++, "--%s=%s", forwarded[i].name, value) < 0)
            return fail_no_memory();
    }
    const char *fallback = settings->plan.fallback_dir;
    if (*fallback && asprintf(next, "--fallback-dir=%s", fallback) < 0)
        return fail_no_memory();
    return locate_program(name, "/proc/self/exe", daemon->path);
}

/* Returns what the user gave for a forwarded option, or NULL. */
static const char *find_forwarded_value(const run_settings *settings, const char *name)
{
    for (size_t i = 0; i < COUNT_OF(forwarded); i++)
        if (strcmp(forwarded[i].name, name) == 0)
            return forwarded_value(settings, i);
    return NULL;
}

static int plan_and_run(const program *program, run_settings *settings)
{
    command_check_usage(program, security_export(&settings->security));
    run_plan *plan = &settings->plan;
    const char *replicas = find_forwarded_value(settings, "replicas");
    plan->checkpoint_dir = find_forwarded_value(settings, "checkpoint-dir");
    plan->exits_when_done = find_forwarded_value(settings, "exit-when-done");
    plan->outlives_servers = plan->checkpoint_dir || (replicas && strtol(replicas, NULL, 10) > 1);
    plan->servers_spill = find_forwarded_value(settings, "memory");
    char path[PATH_MAX];
    bool needs_fallback = plan->command && !plan->checkpoint_dir && !plan->no_save;
    if ((plan->command && locate_command(plan->command[0], path) != CORF_OK) ||
        (needs_fallback && save_folders_name_fallback(plan->fallback_dir) != CORF_OK) ||
        plan_daemon(&plan->coordinator, "corf-coordinator", TO_COORDINATOR, settings) != CORF_OK ||
        plan_daemon(&plan->server, "corf-server", TO_SERVERS, settings) != CORF_OK)
        return command_exit(program, CORF_INVALID);
    return parent_run(plan);
}

static int run_main(int argc, char **argv)
{
    static run_settings settings;
    option options[COUNT_OF(trainer_options) + SHARED_OPTIONS];
    memcpy(options, trainer_options, sizeof trainer_options);
    list_shared_options(options + COUNT_OF(trainer_options));
    const program run = {
        "corf run", "CORF_RUN_", "[OPTION]... -- COMMAND...", about, options, COUNT_OF(options),
    };
    int words, exit_status;
    if (!options_parse_command(&run, argc, argv, &settings, &words, &exit_status))
        return exit_status;
    if (words == 0)
        return options_complain(&run, "the command to run is missing");
    settings.plan.command = argv + 1;
    return plan_and_run(&run, &settings);
}

/* If this process kept the owner's pipes and sockets, they would stay open when it closes them. */
static void close_inherited_files(void)
{
    DIR *files = opendir("/proc/self/fd");
    if (!files)
        return;
    for (const struct dirent *entry; (entry = readdir(files));) {
        int file = (int)strtol(entry->d_name, NULL, 10);
        if (file > STDERR_FILENO && file != dirfd(files))
            close(file);
    }
    closedir(files);
}

static int local_main(int argc, char **argv)
{
    option options[1 + SHARED_OPTIONS] = {
        {"owner", OPTION_COUNT, offsetof(run_settings, owner), "PID", NULL, 1, INT_MAX,
         .help = "End when this process, the parent, does."},
    };
    list_shared_options(options + 1);
    const program local = {
        .name = "corf local",
        .prefix = "CORF_LOCAL_",
        .usage = "[OPTION]...",
        .about = "What the library runs for coordinator=\"local\". Starts a coordinator and its "
                 "servers, prints the address, and ends them when its standard input ends.",
        .options = options,
        .count = COUNT_OF(options),
    };
    static run_settings settings = {.plan.trainers = 1};
    command_parse(&local, argc, argv, &settings, NULL);
    close_inherited_files();
    settings.plan.owner = (pid_t)settings.owner;
    return plan_and_run(&local, &settings);
}

const command run_command = {"run", run_main, "Run a training program on a private cluster"};
const command local_command = {"local", local_main, NULL};
