/* Sending a member its view outside any answer: in reply to a heartbeat, and to all members when
 * the job has changed. The map and the peer directory go with it to those that lack them. */
#pragma once

#include "coordinator/peers/directory.h"

typedef struct job_views {
    job *job;
    const placement *placement;
    hang_timeouts *timeouts;
    job_answers *answers;
    job_directory *directory;
} job_views;

/* Takes a member's word of which map it has. */
void views_note_map(member *from, uint64_t map_version);

/* `view` is from answers_view(). Once the job is releasing its servers, a dismissal goes instead.
 */
void views_send(job_views *self, const member *to, Wire__View view);
