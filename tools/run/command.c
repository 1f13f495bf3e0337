/* The command lines of "corf run", and of "corf local", which is the same without trainers. */
#include "common/base.h"
#include "common/locate.h"
#include "tools/commands.h"
#include "tools/run/run.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define ANY_LOOPBACK_PORT "127.0.0.1:0"

enum { TO_COORDINATOR = 1, TO_SERVERS = 2 };

/* Options that are passed on as they were typed. The daemons check them and know the defaults. */
static const struct forwarded {
    int to;
    const char *name, *argument, *help;
} forwarded[] = {
    {TO_COORDINATOR, "partitions", "N", "Coordinator: how many parts the tables are cut into."},
    {TO_COORDINATOR, "heartbeat-timeout", "SECONDS",
     "Coordinator: evict a member that is silent for this long."},
    {TO_COORDINATOR, "orphan-timeout", "SECONDS",
     "Coordinator: how long members wait for it to come back."},
    {TO_COORDINATOR, "exit-when-done", NULL,
     "Coordinator: end the job when the last trainer has left it, and not only when the last has "
     "exited."},
    {TO_COORDINATOR, "insecure", NULL, "Coordinator: allow a --listen beyond loopback."},
    {TO_SERVERS, "threads", "N", "Servers: worker threads of each."},
    {TO_COORDINATOR | TO_SERVERS, "log-level", "LEVEL",
     "Both: error, warning (the default here), info or debug."},
};

typedef struct settings {
    run_plan plan;
    uint32_t owner;
    union {
        const char *text;
        bool flag;
    } forwarded[COUNT_OF(forwarded)];
} settings;

static const option own_options[] = {
    {"servers", OPTION_COUNT, offsetof(settings, plan.servers), "N", "1", 1, CORF_MAX_PARTITIONS,
     .help = "Servers to start."},
    {"trainers", OPTION_COUNT, offsetof(settings, plan.trainers), "N", "1", 1, CORF_MAX_TRAINERS,
     .help = "Trainers to start, and to wait for before the first step."},
    {"max-restarts", OPTION_COUNT, offsetof(settings, plan.max_restarts), "N", "0",
     .help = "Start a trainer that fails or hangs again, up to N times each; all of them together "
             "if they are not elastic. The coordinator is restarted as often, and at least 3 "
             "times."},
    {"once", OPTION_FLAG, offsetof(settings, plan.once),
     .help = "Run COMMAND one time, without CORF_RANK and CORF_TRAINERS: it is a launcher, such as "
             "torchrun, that starts the --trainers itself."},
    {"grace", OPTION_SECONDS, offsetof(settings, plan.grace), "SECONDS", "5",
     .help = "How long a trainer may take to end before it is killed."},
    {"listen", OPTION_TEXT, offsetof(settings, plan.listen), "HOST:PORT", ANY_LOOPBACK_PORT,
     .help = "The coordinator's address. Choose a port to use 'corf status' from elsewhere."},
    {"data-dir", OPTION_TEXT, offsetof(settings, plan.data_dir), "DIR",
     .help = "Keep the coordinator's state in a temporary folder here, and not in $TMPDIR."},
};

static const char about[] =
    "Starts a coordinator and servers on free loopback ports, and runs COMMAND once for each "
    "trainer with CORF_COORDINATOR, CORF_RANK, CORF_TRAINERS and CORF_RESTARTS set. Ends when all "
    "trainers have, or when one has failed for good, with that one's status. However it ends, it "
    "leaves no process and no file behind.\n\n"
    "Example: corf run --servers 2 --trainers 4 -- python train.py";

static void list_options(option *options)
{
    for (size_t i = 0; i < COUNT_OF(own_options); i++)
        *options++ = own_options[i];
    for (size_t i = 0; i < COUNT_OF(forwarded); i++)
        *options++ = (option){
            .name = forwarded[i].name,
            .type = forwarded[i].argument ? OPTION_TEXT : OPTION_FLAG,
            .offset = offsetof(settings, forwarded) + i * sizeof((settings *)NULL)->forwarded[0],
            .argument = forwarded[i].argument,
            .help = forwarded[i].help,
        };
}

/* The strings last as long as the process. */
static corf_status plan_daemon(daemon_plan *daemon, const char *name, int which,
                               const settings *settings)
{
    _Static_assert(COUNT_OF(forwarded) < MOST_FORWARDED, "raise MOST_FORWARDED");
    char **next = daemon->forwarded;
    *next++ = "--log-level=warning"; /* the user's comes later, and wins */
    for (size_t i = 0; i < COUNT_OF(forwarded); i++) {
        const char *value = settings->forwarded[i].text;
        if (!forwarded[i].argument)
            value = settings->forwarded[i].flag ? "true" : NULL;
        if ((forwarded[i].to & which) && value &&
            asprintf(next++, "--%s=%s", forwarded[i].name, value) < 0)
            return fail_no_memory();
    }
    return locate_program(name, "/proc/self/exe", daemon->path);
}

static int carry_out(const program *program, settings *settings)
{
    run_plan *plan = &settings->plan;
    char path[PATH_MAX];
    if ((plan->command && locate_command(plan->command[0], path) != CORF_OK) ||
        plan_daemon(&plan->coordinator, "corf-coordinator", TO_COORDINATOR, settings) != CORF_OK ||
        plan_daemon(&plan->server, "corf-server", TO_SERVERS, settings) != CORF_OK)
        return command_failed(program, error_text());
    return front_run(plan);
}

int run_command(int argc, char **argv)
{
    static settings settings;
    option options[COUNT_OF(own_options) + COUNT_OF(forwarded)];
    list_options(options);
    const program run = {
        "corf run", "CORF_RUN_", "[OPTION]... -- COMMAND...", about, options, COUNT_OF(options),
    };
    int words, exit_status;
    if (!options_parse_command(&run, argc, argv, &settings, &words, &exit_status))
        return exit_status;
    if (words == 0)
        return options_complain(&run, "the command to run is missing");
    settings.plan.command = argv + 1;
    return carry_out(&run, &settings);
}

/* The owner's pipes and sockets must close when it closes them. */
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

int local_command(int argc, char **argv)
{
    static const option options[] = {
        {"owner", OPTION_COUNT, offsetof(settings, owner), "PID", NULL, 1, INT_MAX,
         .help = "End when this process, the parent, does."},
    };
    static const program local = {
        .name = "corf local",
        .usage = "[--owner PID]",
        .about = "What the library runs for coordinator=\"local\". Starts a coordinator and one "
                 "server, prints the address, and ends them when its standard input ends.",
        .options = options,
        .count = COUNT_OF(options),
    };
    static settings settings;
    int exit_status;
    if (!options_parse(&local, argc, argv, &settings, NULL, &exit_status))
        return exit_status;
    close_inherited_files();
    settings.plan = (run_plan){
        .servers = 1, .trainers = 1, .listen = ANY_LOOPBACK_PORT, .owner = (pid_t)settings.owner};
    return carry_out(&local, &settings);
}
