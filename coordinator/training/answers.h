/* The replying side of the coordinator's RPC. Every answer to a member carries a view: a stamped
 * summary of the job, of which the member keeps the newest (rule 13 of docs/design.md). */
#pragma once

#include "coordinator/checkpoint/checkpoints.h"

typedef struct job_answers {
    job *job;
    roster *roster;
    const journal *journal;
    const placement *placement;
    const job_manifest *manifest;
    const job_checkpoints *checkpoints;
    uint64_t suspect;    /* a server that some trainer cannot reach, for the others to try */
    uint64_t remembered; /* counts the answers that went into a reply cache */
} job_answers;

Wire__View answers_view(job_answers *self, const member *to);
void answers_set_suspect(job_answers *self, uint64_t incarnation);

/* An answer with nothing in it yet. */
Wire__Answer answer_to(uint32_t channel, uint64_t number);

/* These send an answer that is not remembered. A failure takes this thread's error message. */
void answers_send(job_answers *self, const member *to, Wire__Answer answer, slice payload);
void answer_stranger(job *job, peer_id peer, Wire__Answer answer, corf_status status,
                     slice payload);

/* Answers the channel's request, and remembers that answer for repeats of it. */
void answers_conclude(job_answers *self, member *to, rpc_channel channel, corf_status status);
void answers_repeat(job_answers *self, const member *to, rpc_channel channel);

/* Concludes the requests of all trainers that wait in this way. */
void answers_release(job_answers *self, activity awaited, corf_status status);

/* Tells a process that it is not, or is no longer, in the job. */
void answer_with_dismissal(job *job, peer_id peer, corf_status status, const char *text);
