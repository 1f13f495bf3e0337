#include "server/orphan.h"

#include <inttypes.h>

#include "common/log.h"
#include "common/rescue_folder.h"

static void give_up(orphan *self)
{
    log_line(LOG_ERROR, "cannot save its rows, so the last checkpoint stands: %s", error_text());
    self->phase = ORPHAN_FAILED;
}

void orphan_save(orphan *self)
{
    if (self->phase != ORPHAN_SERVING)
        return;
    if (!rescue_needs_server(self->dir, self->incarnation)) {
        self->phase = ORPHAN_SAFE;
        return;
    }
    log_line(LOG_WARNING, "saving its rows in %s without the coordinator", self->dir);
    self->phase = ORPHAN_WRITING;
    if (rescue_start(self->dir, self->workers, self->worker_count, &self->rescue) != CORF_OK)
        give_up(self);
}

static void try_to_complete(orphan *self)
{
    rescue_result result;
    self->incomplete.status = CORF_OK;
    failure_keep(&self->incomplete, rescue_complete(self->dir, true, &result));
    if (self->incomplete.status == CORF_OK && result.inexact[0] == '\0')
        log_line(LOG_WARNING, "checkpoint %" PRIu64 " in %s has all that was acknowledged",
                 result.number, self->dir);
    else if (self->incomplete.status == CORF_OK)
        log_line(LOG_WARNING,
                 "checkpoint %" PRIu64 " in %s has every acknowledged write, but is not the state "
                 "of one step: %s. The checkpoints before it are kept",
                 result.number, self->dir, result.inexact);
    if (self->incomplete.status == CORF_OK || self->incomplete.status == CORF_NOT_FOUND ||
        !rescue_needs_server(self->dir, self->incarnation))
        self->phase = ORPHAN_SAFE;
}

void orphan_attend(orphan *self)
{
    corf_status status = self->phase == ORPHAN_WRITING ? rescue_outcome(self->rescue) : CORF_OK;
    if (status == CORF_DONE)
        self->phase = ORPHAN_WAITING;
    else if (status != CORF_OK)
        give_up(self);
    if (self->phase == ORPHAN_WAITING)
        try_to_complete(self);
}

corf_status orphan_resume(orphan *self)
{
    if (self->phase == ORPHAN_SERVING)
        return CORF_OK;
    corf_status status = rescue_free(self->rescue, true);
    self->rescue = NULL;
    self->phase = ORPHAN_SERVING;
    /* The coordinator's next checkpoint supersedes whatever stays. */
    if (status != CORF_OK)
        log_line(LOG_WARNING, "%s", error_text());
    log_line(LOG_INFO, "the coordinator is back");
    for (uint32_t i = 0; i < self->worker_count; i++) {
        worker_pause(self->workers[i]);
        TRY(worker_start(self->workers[i]));
    }
    return CORF_OK;
}

void orphan_end(orphan *self)
{
    (void)rescue_free(self->rescue, false);
    self->rescue = NULL;
    if (self->phase == ORPHAN_WRITING)
        log_line(LOG_WARNING, "gave up saving its rows");
    if (self->phase == ORPHAN_WAITING)
        log_line(LOG_WARNING,
                 "its rows are in %s, and are no checkpoint yet: %s. The last server to finish, or "
                 "else the next job or `corf dump --from`, makes one of them if it can",
                 self->dir, self->incomplete.text);
}
