#include "tools/run/daemons.h"

#include "common/base/list.h"
#include "tools/process/process_tree.h"
#include "tools/process/util.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_OWN_ARGUMENTS = 12, LEAST_RESTARTS = 3 };

void daemons_init(daemons *self, const run_plan *plan, const char *folder)
{
    *self = (daemons){plan, folder, .announcements = -1, .coordinator.name = "the coordinator"};
}

static void redirect(const void *output)
{
    int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    dup2(nothing, STDIN_FILENO);
    dup2(output ? *(const int *)output : nothing, STDOUT_FILENO);
    signal(SIGTTOU, SIG_IGN); /* The daemon logs to another process group's terminal. */
}

/* `output` points to the descriptor for the daemon's stdout, or is NULL. */
static corf_status spawn(const daemons *self, const daemon_plan *plan, const char *const *own,
                         const int *output, daemon_process *daemon)
{
    char spare[PATH_MAX + 32];
    snprintf(spare, sizeof spare, "--spare-dir=%s/" SPARE_LINK, self->folder);
    const char *arguments[2 + MOST_OWN_ARGUMENTS + MOST_FORWARDED + 1] = {plan->path, spare};
    size_t count = 2;
    while (*own)
        arguments[count++] = *own++;
    for (char *const *forwarded = plan->forwarded; *forwarded; forwarded++)
        arguments[count++] = *forwarded;
    ASSERT(count < COUNT_OF(arguments));
    return process_tree_spawn((char *const *)arguments, redirect, output, &daemon->id);
}

static corf_status start_coordinator(daemons *self)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail(CORF_LIMIT, "cannot make a pipe: %s", strerror(errno));
    if (self->announcements >= 0)
        close(self->announcements);
    self->announcements = ends[0];

    char servers[32], trainers[32];
    snprintf(servers, sizeof servers, "--servers=%u", self->plan->servers);
    snprintf(trainers, sizeof trainers, "--trainers=%u", self->plan->trainers);
    const char *listen = *self->address ? self->address : self->plan->listen;
    const char *own[] = {"--listen", listen, "--data-dir", self->folder, servers, trainers, NULL};
    corf_status status = spawn(self, &self->plan->coordinator, own, &ends[1], &self->coordinator);
    close(ends[1]);
    return status;
}

static corf_status start_server(const daemons *self, daemon_process *server)
{
    ASSERT(*self->address);
    char name[32];
    snprintf(name, sizeof name, "--name=%s", server->name);
    const char *own[MOST_OWN_ARGUMENTS] = {"--coordinator", self->address, "--listen=127.0.0.1:0",
                                           name};
    if (self->plan->servers_spill) {
        own[4] = "--data-dir";
        own[5] = self->folder;
    }
    return spawn(self, &self->plan->server, own, NULL, server);
}

corf_status daemons_start(daemons *self, daemon_process *daemon)
{
    ASSERT(daemon->id == 0);
    return daemon == &self->coordinator ? start_coordinator(self) : start_server(self, daemon);
}

corf_status daemons_start_servers(daemons *self, uint32_t count)
{
    ASSERT(count <= COUNT_OF(self->servers.items));
    while (self->servers.count < count) {
        daemon_process *server = &self->servers.items[self->servers.count];
        snprintf(server->name, sizeof server->name, "server-%u", self->servers.count++);
        TRY(start_server(self, server));
    }
    return CORF_OK;
}

void daemons_read_announcement(daemons *self)
{
    static const char opening[] = "listening on ";
    char line[2 * ADDRESS_SIZE] = ""; /* It comes in one write, which a pipe does not split. */
    if (read(self->announcements, line, sizeof line - 1) <= 0) {
        close(self->announcements);
        self->announcements = -1;
    } else if (strncmp(line, opening, strlen(opening)) == 0) {
        const char *address = line + strlen(opening);
        snprintf(self->address, ADDRESS_SIZE, "%.*s", (int)strcspn(address, "\n"), address);
        const char *page = strstr(address, "the job's page");
        if (page)
            say("%.*s", (int)strcspn(page, "\n"), page);
    }
}

static daemon_process *find_server(daemons *self, pid_t process)
{
    EACH (server, &self->servers)
        if (server->id == process && process > 0)
            return server;
    return NULL;
}

daemon_process *daemons_note_exit(daemons *self, pid_t child, int exit_status)
{
    ASSERT(child > 0);
    daemon_process *daemon = find_server(self, child);
    if (child == self->coordinator.id) {
        daemon = &self->coordinator;
        self->has_stopped = exit_status == EXIT_SUCCESS;
    }
    if (daemon)
        daemon->id = 0;
    return daemon;
}

bool daemons_claim_restart(const daemons *self, daemon_process *daemon, int exit_status)
{
    uint32_t allowed = MAX(self->plan->max_restarts, LEAST_RESTARTS);
    const char *ending = describe_exit(exit_status);
    if (daemon->restarts >= allowed) {
        say("%s %s; giving up after %u restarts", daemon->name, ending, allowed);
        return false;
    }
    say("%s %s; restarting it (%u of %u)", daemon->name, ending, ++daemon->restarts, allowed);
    return true;
}

void daemons_kill_server(daemons *self, pid_t process)
{
    if (find_server(self, process))
        kill(process, SIGKILL);
}

void daemons_begin_rescue(daemons *self)
{
    if (self->coordinator.id)
        kill(self->coordinator.id, SIGKILL);
    self->coordinator.id = 0; /* Its exit is then not reported as a failure. */
    EACH (server, &self->servers)
        if (server->id)
            kill(server->id, SIGTERM);
}

bool daemons_have_servers(const daemons *self)
{
    EACH (server, &self->servers)
        if (server->id)
            return true;
    return false;
}
