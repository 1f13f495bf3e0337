#include "tools/run/context.h"

#include "tools/process/process_tree.h"
#include "tools/process/util.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

const char *temporary_root(void)
{
    const char *root = getenv("TMPDIR");
    return root && *root ? root : "/tmp";
}

corf_status draw_unique_number(uint64_t *number)
{
    if (getrandom(number, sizeof *number, 0) != sizeof *number)
        return fail(CORF_IO, "cannot get a random number: %s", strerror(errno));
    return CORF_OK;
}

static void block_signals(sigset_t *watched)
{
    static const int always[] = {SIGCHLD, SIGCONT, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
    sigemptyset(watched);
    for (size_t i = 0; i < COUNT_OF(always); i++)
        sigaddset(watched, always[i]);
    struct sigaction hangup;
    sigaction(SIGHUP, NULL, &hangup);
    if (hangup.sa_handler != SIG_IGN) /* Under nohup it is ignored, and stays so. */
        sigaddset(watched, SIGHUP);

    sigset_t blocked = *watched;
    sigaddset(&blocked, SIGPIPE);
    sigaddset(&blocked, SIGTTOU);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
}

corf_status context_init(run_context *self, const run_plan *plan)
{
    *self = (run_context){.parent = getpid(), .parent_group = getpgrp()};
    const char *root = plan->data_dir ? plan->data_dir : temporary_root();
    uint64_t unique;
    TRY(draw_unique_number(&unique));
    if (snprintf(self->folder, PATH_MAX, "%s/corf-run-%016" PRIx64, *root ? root : "/tmp",
                 unique) >= PATH_MAX)
        return fail(CORF_INVALID, "the path is too long: %s", root);
    block_signals(&self->signals);
    return CORF_OK;
}

void context_clear_up(const run_context *self)
{
    process_tree_end();
    remove_folder(self->folder);
}
