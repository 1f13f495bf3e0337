#include "tools/run/daemons.h"

#include "tools/run/family.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { MOST_OWN_ARGUMENTS = 12 };

static void redirect(const void *output)
{
    int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    dup2(nothing, STDIN_FILENO);
    dup2(output ? *(const int *)output : nothing, STDOUT_FILENO);
    signal(SIGTTOU, SIG_IGN); /* it logs to a terminal that belongs to another process group */
}

/* `output` points to its stdout, or is NULL. */
static corf_status start(const daemon_plan *plan, const char *const *own, const int *output,
                         pid_t *process)
{
    const char *arguments[1 + MOST_OWN_ARGUMENTS + MOST_FORWARDED + 1] = {plan->path};
    size_t count = 1;
    while (*own)
        arguments[count++] = *own++;
    for (char *const *forwarded = plan->forwarded; *forwarded; forwarded++)
        arguments[count++] = *forwarded;
    return family_spawn((char *const *)arguments, redirect, output, process);
}

corf_status daemons_start_coordinator(daemons *daemons)
{
    const run_plan *plan = daemons->plan;
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail(CORF_LIMIT, "cannot make a pipe: %s", strerror(errno));
    if (daemons->announcements >= 0)
        close(daemons->announcements);
    daemons->announcements = ends[0];

    char servers[32], trainers[32];
    snprintf(servers, sizeof servers, "--servers=%u", plan->servers);
    snprintf(trainers, sizeof trainers, "--trainers=%u", plan->trainers);
    const char *listen = *daemons->address ? daemons->address : plan->listen;
    const char *own[] = {"--listen", listen,   "--data-dir", daemons->folder,
                         servers,    trainers, NULL};
    corf_status status = start(&plan->coordinator, own, &ends[1], &daemons->coordinator);
    close(ends[1]);
    return status;
}

void daemons_read_announcement(daemons *daemons)
{
    static const char opening[] = "listening on ";
    char line[2 * ADDRESS_SIZE] = ""; /* it comes in one write, which a pipe does not split */
    if (read(daemons->announcements, line, sizeof line - 1) <= 0) {
        close(daemons->announcements);
        daemons->announcements = -1;
    } else if (strncmp(line, opening, strlen(opening)) == 0) {
        const char *address = line + strlen(opening);
        snprintf(daemons->address, ADDRESS_SIZE, "%.*s", (int)strcspn(address, "\n"), address);
        const char *page = strstr(address, "the job's page");
        if (page)
            say("%.*s", (int)strcspn(page, "\n"), page);
    }
}

corf_status daemons_start_server(daemons *daemons, uint32_t number)
{
    char name[32];
    snprintf(name, sizeof name, "--name=server-%u", number);
    const char *own[MOST_OWN_ARGUMENTS] = {"--coordinator", daemons->address,
                                           "--listen=127.0.0.1:0", name};
    if (daemons->plan->servers_spill) {
        own[4] = "--data-dir";
        own[5] = daemons->folder;
    }
    return start(&daemons->plan->server, own, NULL, &daemons->servers[number]);
}

corf_status daemons_start_servers(daemons *daemons, uint32_t count)
{
    while (daemons->servers_started < count)
        TRY(daemons_start_server(daemons, daemons->servers_started++));
    return CORF_OK;
}

int daemons_find_server(const daemons *daemons, pid_t process)
{
    for (uint32_t i = 0; i < daemons->servers_started && process > 0; i++)
        if (daemons->servers[i] == process)
            return (int)i;
    return -1;
}
