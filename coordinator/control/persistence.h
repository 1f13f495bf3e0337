/* The job in --data-dir, from which a restarted coordinator goes on; core/saved.proto lists the
 * entries. Modules store their own entries as they change them, except for the entry "job", which
 * is made here from every module's x_keep().
 *
 * No module marks that entry as dirty. After each turn a digest of the decisions in it is compared
 * with that of what was last stored, before anything is sent (rule 13 of docs/design.md). The
 * digest leaves out the members and the leases, so its cost does not grow with the job. It has
 * counts of the things that change those: arrivals, admissions, remembered answers and journal
 * records. With assertions on, a second digest, which has the members too, checks that none of them
 * has changed unseen. */
#pragma once

#include "coordinator/control/modules.h"

enum { SAVED_VERSION = 1 };

typedef struct job_persistence {
    job_modules *modules;
    uint64_t digest, full_digest; /* of the entry "job" as it was last stored */
    size_t writes_given;          /* to the shell, by the last persistence_take_writes() */
} job_persistence;

/* A job in which nothing has happened yet is not stored. */
void persistence_init(job_persistence *self, job_modules *modules);

/* coordinator.h has their contracts. */
const disk_entry *persistence_take_writes(job_persistence *self, size_t *count);
corf_status persistence_restore(job_modules *modules, const char *key, slice value);
