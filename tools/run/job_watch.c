#include "tools/run/job_watch.h"

#include "common/checkpoint/manifest.h"
#include "tools/process/util.h"

#include <string.h>

/* Trainers wait this long for a start that cannot come before the run gives up. */
#define HOPELESS_WAIT SECOND

/* A longer wait than this is explained to the user. */
#define NOTABLE_WAIT (5 * SECOND)

static bool field_is(const json_t *object, const char *key, const char *value)
{
    return strcmp(report_text(object, key), value) == 0;
}

bool job_watch_poll(job_watch *self, const char *address)
{
    corf_options job = CORF_OPTIONS_INIT;
    job.coordinator = address;
    job.timeout = 1;
    json_t *report = NULL;
    if (address)
        (void)report_fetch(&job, &report);
    json_decref(self->report);
    self->report = report;
    self->servers = json_array_size(json_object_get(report, "servers"));
    self->is_starting = field_is(report, "state", "starting");
    self->is_stopping = field_is(report, "state", "stopping");
    if (!report)
        return false;
    self->was_stopping |= self->is_stopping;
    self->has_failed |= field_is(report, "state", "failed");
    self->has_failed_to_load |= field_is(report, "failure_status", status_name(CORF_CORRUPT)) &&
                                strstr(report_text(report, "failure"), ROLLBACK_ADVICE) != NULL;
    self->orphan_timeout = json_number_value(json_object_get(report, "orphan_timeout_seconds"));
    /* The first trainer brings the mode, and with it whether the job is elastic. */
    if (json_is_string(json_object_get(report, "mode")))
        self->is_rigid = json_is_false(json_object_get(report, "elastic"));
    return true;
}

static bool lists_process(const json_t *members, size_t first, json_int_t process)
{
    for (size_t i = first; i < json_array_size(members); i++)
        if (report_integer(json_array_get(members, i), "pid") == process)
            return true;
    return false;
}

const char *job_watch_next_evicted(const job_watch *self, size_t *cursor, pid_t *process)
{
    ASSERT(self->report);
    const json_t *departed = json_object_get(self->report, "departed");
    for (const json_t *departure; (departure = json_array_get(departed, (*cursor)++));) {
        bool is_hung = field_is(departure, "cause", "hung");
        if ((!is_hung && !field_is(departure, "cause", "silent")) ||
            field_is(departure, "role", "client"))
            continue;
        *process = (pid_t)report_integer(departure, "pid");
        /* A process that has woken and joined again is left alone. */
        if (!lists_process(json_object_get(self->report, "trainers"), 0, *process) &&
            !lists_process(json_object_get(self->report, "servers"), 0, *process) &&
            !lists_process(departed, *cursor, *process))
            return is_hung ? "hung" : "silent";
    }
    return NULL;
}

corf_status job_watch_check_start(job_watch *self, const run_plan *plan, const char *finished)
{
    ASSERT(self->report);
    const json_t *trainers = json_object_get(self->report, "trainers");
    /* A trainer's rank is -1 until it is admitted, and admitted trainers are listed first. */
    if (!self->is_starting || report_integer(json_array_get(trainers, 0), "rank") >= 0) {
        self->waiting_since = 0;
        self->has_explained_wait = false;
        return CORF_OK;
    }
    if (self->waiting_since == 0)
        self->waiting_since = clock_now();
    nanoseconds waited = clock_now() - self->waiting_since;
    const char *awaited = report_text(self->report, "waiting_for");
    bool lacks_trainers = json_array_size(trainers) < plan->trainers;
    if (lacks_trainers && finished && waited >= HOPELESS_WAIT)
        return fail(CORF_UNAVAILABLE, "the job cannot start, as %s has exited; it waits for %s",
                    finished, awaited);
    if (waited >= NOTABLE_WAIT && *awaited && !self->has_explained_wait) {
        say("the job's start waits for %s%s", awaited,
            lacks_trainers && plan->once ? "; with --once, the command must start them all" : "");
        self->has_explained_wait = true;
    }
    return CORF_OK;
}

void job_watch_tell_resumption(job_watch *self)
{
    ASSERT(self->report);
    /* The age is null until the partitions are placed, and so until any checkpoint is chosen. */
    const json_t *checkpoints = json_object_get(self->report, "checkpoints");
    if (self->knows_resumption || json_is_null(json_object_get(checkpoints, "age_seconds")))
        return;
    self->knows_resumption = true;
    /* If the checkpoint is inexact, the coordinator has warned of it already. */
    const char *resumed = report_text(checkpoints, "resumed");
    if (*resumed && !*report_text(checkpoints, "inexact"))
        say("%s", resumed);
}
