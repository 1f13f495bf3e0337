/* Taking members out of the job, and all that follows from it: their batches come back, their
 * replicas are dropped, and the job may fail or stop.
 *
 * Any of these functions may remove and free other members too. */
#pragma once

#include "coordinator/peers/directory.h"

typedef struct job_departures {
    job *job;
    roster *roster;
    journal *journal;
    placement *placement;
    table_catalog *catalog;
    batch_queue *queue;
    job_directory *directory;
} job_departures;

/* The member is told `status` and this thread's error message. */
void departures_dismiss(job_departures *self, member *leaver, departure_cause cause,
                        corf_status status);

/* The same, with a message that begins with who the member is and goes on with `format`. */
void departures_report(job_departures *self, member *leaver, departure_cause cause,
                       const char *format, ...) PRINTF_LIKE(4);

/* Takes a heartbeat whose sender does not intend to stay. */
void departures_take_farewell(job_departures *self, member *from, const Wire__Heartbeat *beat);

/* Fails the job with this thread's error message, and dismisses those who cannot go on. */
void departures_fail_job(job_departures *self, corf_status status, bool data_lost);

/* Dismisses trainers and clients, after which stopping.h ends the job. Without `must_stop`, that is
 * called off if the last checkpoint fails. */
void departures_stop_job(job_departures *self, const char *reason, bool must_stop);
