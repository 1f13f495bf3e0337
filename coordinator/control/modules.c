#include "coordinator/control/modules.h"

/* Initialises a module with pointers to others, whose fields are named as in job_modules. */
#define WIRE(module, ...)                                                                          \
    self->module = (__typeof__(self->module))                                                      \
    {                                                                                              \
        __VA_ARGS__                                                                                \
    }
#define TO(module) .module = &self->module
#define TO_CORE TO(job), TO(roster), TO(journal)

void modules_init(job_modules *self, const job_config *config, outbox *out)
{
    job_init(&self->job, config, out);
    WIRE(roster, TO(job), .empty_since = NEVER, .restored_at = NEVER);
    WIRE(journal, TO(job), TO(roster));
    WIRE(metrics, TO(job), TO(roster));
    WIRE(placement, TO_CORE);
    WIRE(scrub, TO(journal), TO(placement));
    WIRE(catalog, TO_CORE);
    WIRE(state, TO(job));
    WIRE(scans, TO_CORE, TO(placement), TO(catalog));
    WIRE(queue, TO(job), TO(roster));
    WIRE(run, TO(job), TO(roster), TO(queue));
    WIRE(timeouts, TO(job));
    WIRE(manifest, TO(job), TO(catalog), TO(state), TO(queue), TO(run), TO(timeouts));
    WIRE(checkpoints, TO_CORE, TO(placement), TO(manifest));
    WIRE(rescue, TO(checkpoints));
    WIRE(answers, TO_CORE, TO(placement), TO(manifest), TO(checkpoints));
    WIRE(commits, TO_CORE, TO(placement), TO(catalog));
    WIRE(loops, TO(job), TO(roster), TO(queue), TO(run), TO(checkpoints), TO(answers), TO(commits));
    WIRE(groups, TO(roster), TO(answers));
    WIRE(directory, TO(job), TO(roster), TO(groups));
    WIRE(rounds, TO(job), TO(roster), TO(answers), TO(commits));
    WIRE(views, TO(job), TO(placement), TO(timeouts), TO(answers), TO(directory));
    WIRE(departures, TO_CORE, TO(placement), TO(catalog), TO(queue), TO(directory));
    WIRE(health, TO(job), TO(roster), TO(placement), TO(views), TO(departures));
    WIRE(reachability, TO(job), TO(roster), TO(placement), TO(answers), TO(departures));
    WIRE(joining, TO_CORE, TO(placement), TO(answers), TO(directory), TO(views), TO(departures));
    WIRE(draining, TO(job), TO(roster), TO(placement), TO(checkpoints), TO(departures));
    WIRE(recovery, TO_CORE, TO(placement), TO(scrub), TO(scans), TO(manifest), TO(checkpoints),
         TO(answers), TO(loops), TO(departures));
    WIRE(stopping, TO_CORE, TO(placement), TO(scans), TO(run), TO(checkpoints), TO(departures));
}

void modules_free(job_modules *self)
{
    directory_free(&self->directory);
    slice_drop(&self->rescue.packed);
    checkpoints_free(&self->checkpoints);
    slice_drop(&self->manifest.contents);
    free(self->queue.leases.items);
    job_state_free(&self->state);
    catalog_free(&self->catalog);
    scrub_free(&self->scrub);
    placement_free(&self->placement);
    journal_free(&self->journal);
    roster_free(&self->roster);
    job_free(&self->job);
}

uint64_t modules_revision(const job_modules *self)
{
    return self->job.revision + self->roster.ticks + self->placement.revision +
           self->checkpoints.revision + self->loops.revision +
           directory_revision(&self->directory) + self->rounds.revision;
}
