/* The plain fields that a structure and its stored form have in common, listed once for both
 * directions. */
#ifndef CORF_COORDINATOR_SAVED_FIELDS_H
#define CORF_COORDINATOR_SAVED_FIELDS_H

#include "coordinator/job.h"
#include "coordinator/saved.pb-c.h"

enum { SAVED_VERSION = 1 };

#define COPY_FIELD(to, from, field) (to)->field = (__typeof__((to)->field))(from)->field

#define COPY_MEMBER(to, from)                                                                      \
    (COPY_FIELD(to, from, incarnation), COPY_FIELD(to, from, role), COPY_FIELD(to, from, pid),     \
     COPY_FIELD(to, from, launcher_rank), COPY_FIELD(to, from, launcher_size),                     \
     COPY_FIELD(to, from, rank), COPY_FIELD(to, from, arrival), COPY_FIELD(to, from, admitted),    \
     COPY_FIELD(to, from, activity), COPY_FIELD(to, from, steps), COPY_FIELD(to, from, clock),     \
     COPY_FIELD(to, from, loop), COPY_FIELD(to, from, epoch), COPY_FIELD(to, from, batch_count),   \
     COPY_FIELD(to, from, in_loop), COPY_FIELD(to, from, want), COPY_FIELD(to, from, begins),      \
     COPY_FIELD(to, from, draining), COPY_FIELD(to, from, scans_opened),                           \
     COPY_FIELD(to, from, scans_closed), COPY_FIELD(to, from, scan_step),                          \
     COPY_FIELD(to, from, capacity))

#define COPY_EXCHANGE(to, from)                                                                    \
    (COPY_FIELD(to, from, number), COPY_FIELD(to, from, answered), COPY_FIELD(to, from, status))

#define COPY_TICKET(to, from)                                                                      \
    (COPY_FIELD(to, from, batch), COPY_FIELD(to, from, state), COPY_FIELD(to, from, attempts))

#define COPY_QUEUE(to, from)                                                                       \
    (COPY_FIELD(to, from, stopped), COPY_FIELD(to, from, ended), COPY_FIELD(to, from, epoch),      \
     COPY_FIELD(to, from, count), COPY_FIELD(to, from, cursor), COPY_FIELD(to, from, finished),    \
     COPY_FIELD(to, from, run_finished))

#define COPY_JOB(to, from)                                                                         \
    (COPY_FIELD(to, from, term), COPY_FIELD(to, from, ticks), COPY_FIELD(to, from, generation),    \
     COPY_FIELD(to, from, global_step), COPY_FIELD(to, from, position),                            \
     COPY_FIELD(to, from, started), COPY_FIELD(to, from, rollbacks),                               \
     COPY_FIELD(to, from, batches_lost), COPY_FIELD(to, from, stopping),                           \
     COPY_FIELD(to, from, must_stop))

#define COPY_DEPARTURE(to, from)                                                                   \
    (COPY_FIELD(to, from, incarnation), COPY_FIELD(to, from, at), COPY_FIELD(to, from, role),      \
     COPY_FIELD(to, from, pid), COPY_FIELD(to, from, launcher_rank), COPY_FIELD(to, from, cause),  \
     COPY_FIELD(to, from, status))

#endif
