/* The job in --data-dir, from which a restarted coordinator goes on; core/saved.proto lists the
 * entries. Modules store their own entries as they change them, except for the entry "job", which
 * is made here from every module's x_keep().
 *
 * No module marks that entry as dirty. After each turn a digest of the decisions in it is compared
 * with that of what was last stored, before anything is sent (rule 13 of docs/design.md). The
 * digest leaves out the members and the leases, so its cost does not grow with the job. It has
 * counts of the things that change those: arrivals, admissions, remembered answers and journal
 * records. With assertions on, a second digest, which has the members too, checks that none of them
 * has changed unseen.
 *
 * If trainers or clients have arrived and nothing else has happened, they are stored in an entry of
 * their own, so that a join costs no more in a large job. The next entry "job" takes them in. */
#pragma once

#include "coordinator/control/modules.h"

enum { SAVED_VERSION = 2 };

typedef struct summary_digest {
    uint64_t arrivals;               /* of the fields that an arrival changes */
    uint64_t decisions;              /* of all the others */
    uint64_t ticks, edits, position; /* the roster's and the journal's counts */
} summary_digest;

typedef struct job_persistence {
    job_modules *modules;
    summary_digest summary; /* of what was last stored */
    uint64_t details;       /* the digest of the stored members and leases */
    size_t arrival_entries; /* stored since the entry "job" */
    size_t writes_given;    /* to the shell, by the last persistence_take_writes() */
} job_persistence;

/* A job in which nothing has happened yet is not stored. */
void persistence_init(job_persistence *self, job_modules *modules);

/* coordinator.h has their contracts. */
const disk_entry *persistence_take_writes(job_persistence *self, size_t *count);
corf_status persistence_restore(job_persistence *self, const char *key, slice value);
