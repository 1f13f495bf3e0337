/* What the coordinator holds, and the functions that its files share. */
#ifndef CORF_COORDINATOR_JOB_H
#define CORF_COORDINATOR_JOB_H

#include "common/log.h"
#include "common/table_spec.h"
#include "common/timings.h"
#include "coordinator/checkpoints.h"
#include "coordinator/coordinator.h"
#include "coordinator/figures.h"
#include "coordinator/members.h"
#include "coordinator/messages.h"
#include "coordinator/peers.h"
#include "coordinator/placement.h"
#include "coordinator/queue.h"
#include "coordinator/rounds.h"

enum { MOST_DEPARTED = 1024, MOST_EVENTS = 64, MOST_CLIENTS = 8192 };

/* A scan of all of a table, and the position of its record. */
typedef struct whole_scan {
    uint64_t reader, serial, position;
} whole_scan;

typedef struct table_entry {
    table_spec spec;
    table_status status;
    bool awaits_values;
    uint64_t uploader;      /* the member that gives it its first values, or fills it as a draft */
    numbers without_values; /* members that have opened it and have none to give */
    uint64_t changed_at, saved_at; /* journal positions; see unsaved.c */
    whole_scan last_scan;
} table_entry;

typedef struct state_entry {
    char name[NAME_SIZE];
    slice value;
} state_entry;

/* Someone who has a request, and is no member. */
typedef struct visitor {
    peer_id peer;
    uint32_t lane;
    uint64_t number;
    Wire__Request__WhatCase errand;
    uint64_t census; /* the journal position to wait for */
    nanoseconds deadline;
    bool verifies;
    uint64_t server;      /* to be drained */
    bool may_lose_tables; /* a stop that has yet to be judged, in a job that cannot save */
} visitor;

typedef struct event {
    nanoseconds at;
    char text[SENTENCE_SIZE];
} event;

/* See runs.c. */
typedef struct training_run {
    char name[NAME_SIZE];           /* empty: the default */
    bool needs_name;                /* it was finished, and this job was started without one */
    bool has_looped;                /* a trainer of this job has been in a batch loop */
    corf_ending trainers_end;       /* as a trainer or their launcher has said since then */
    char resumption[SENTENCE_SIZE]; /* where this job has taken it up; empty if it began it */
} training_run;

struct job {
    job_config config;
    outbox *out;
    nanoseconds now; /* of the call in progress */

    uint64_t term, views; /* restarts, and views sent since: together, a view's stamp */
    uint64_t ticks;       /* a logical clock for arrivals and departures */
    uint64_t generation, global_step;

    members members;  /* by incarnation, ascending */
    members servers;  /* by arrival */
    members trainers; /* the admitted ones, by rank */
    LIST(departure) departed;

    bool partitions_open; /* their number may yet be taken from a checkpoint */
    placement placement;
    slice map;    /* packed; empty until the servers are there */
    failure lost; /* some partition has no copy, and the job is to be rolled back */
    nanoseconds lost_at;
    uint64_t
        lost_bytes;   /* the memory that one copy of all tables took, at the census before that */
    bool awaits_room; /* the log has been told that the rollback waits for a server */
    uint64_t rollbacks;
    uint64_t batches_lost; /* the last of them that undid a loop which had ended */
    checkpoints checkpoints;
    audit audit;

    Wire__Settings settings; /* valid once `has_settings` */
    bool has_settings;
    bool started;                 /* the first trainers have been admitted */
    char shrunk_by[NAME_SIZE];    /* not elastic: a trainer that has left the others */
    bool came[CORF_MAX_TRAINERS]; /* by launcher's rank, while waiting to start */

    LIST(slice) journal; /* packed records that some shard may lack; the last is `position` */
    uint64_t position;

    LIST(table_entry *) tables;
    uint32_t dropped_tables;
    LIST(state_entry) state;              /* by name, ascending */
    size_t state_bytes, state_name_bytes; /* of the values; of the names, with their ends */
    uint64_t state_changes;
    queue queue;
    training_run run;
    peers peers;
    rounds rounds;
    timings longest, timeouts;

    failure failed;                      /* no trainer can go on */
    bool data_lost;                      /* nor can a client */
    bool stopping, must_stop, releasing; /* see stopping.c */
    bool stop_has_failed;                /* the data was lost before it was saved */
    bool discards;                       /* the stop is to take no last checkpoint */
    bool servers_rescue;                 /* they are released without one, and are to save */
    uint64_t stop_census, last_checkpoint;
    uint64_t leaving_checkpoint;
    nanoseconds leave_at;
    job_outcome outcome;
    nanoseconds stop_by, empty_since, restored_at;
    bool newcomers_wait; /* that has been logged */

    figures figures;
    LIST(visitor) visitors;
    visitor shell; /* has an errand while it waits for the status */
    LIST(event) events;
    bool held;      /* some member may be putting commits off */
    bool unsettled; /* a waiting request may have become answerable */
    bool announce;  /* everyone needs a new view */
    bool dirty;     /* the job's own entry needs storing */
    LIST(change) changes;
    size_t changes_given;
    nanoseconds swept_at, sweep_at;
    uint64_t suspect; /* as in a View */
};

static inline bool job_is_sync(const job *self)
{
    return self->has_settings && self->settings.mode == CORF_SYNC;
}

static inline bool job_has_folder(const job *self)
{
    return self->config.folder != 0;
}

static inline bool job_can_save(const job *self)
{
    return job_has_folder(self) || self->config.has_fallback;
}

static inline bool job_is_placed(const job *self)
{
    return self->map.owner != NULL;
}

/* Whether every partition has a copy, and is to keep it. */
static inline bool job_has_data(const job *self)
{
    return job_is_placed(self) && self->lost.status == CORF_OK && !self->data_lost &&
           !self->releasing;
}

static inline slice pack_message(job *self, const ProtobufCMessage *message)
{
    slice packed = wire_pack(self->out->pool, message);
    must(packed.owner != NULL);
    return packed;
}

/* ---- coordinator.c ---- */

void job_event(job *self, log_level level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

void job_take_settings(job *self, const Wire__Settings *settings);

/* Fails the job with this thread's sentence. */
void job_fail(job *self, corf_status status, bool data_lost);

/* ---- stopping.c ---- */

/* Unlike coordinator_stop(), this is called off if the last checkpoint fails. */
void stopping_begin(job *self, const char *why);
corf_status stopping_request(job *self, uint32_t ending);
void stopping_settle(job *self);

/* ---- unsaved.c ---- */

void unsaved_report(job *self, const Wire__Report *report);

/* The scan's record is the journal's last. */
void unsaved_note_scan(job *self, const Wire__Scan *scan);
void unsaved_note_dump(job *self, const member *reader, const Wire__Scan *scan);
bool unsaved_includes(const job *self, const table_entry *table);
size_t unsaved_count(const job *self);

/* CORF_CONFLICT, with their names, if there are any. */
corf_status unsaved_refuse_stop(const job *self);

/* ---- runs.c ---- */

const char *runs_name(const job *self);

/* Whether the job's run is that of a checkpoint. At the start, this settles which run it is. */
bool runs_continue(job *self, const Checkpoint__Job *saved);

/* Logs where a job that has taken up a checkpoint goes on. */
void runs_describe_start(job *self);

/* Refuses a loop that would be passed over without anyone having asked for that. */
corf_status runs_check_loop(const job *self, uint64_t epoch);
void runs_note_loop(job *self);
void runs_settle(job *self);

/* ---- answers.c ---- */

/* Higher than any before it, also of earlier starts. */
uint64_t view_stamp(job *self);

Wire__View view_for(job *self, const member *to);
void view_send(job *self, const member *to, Wire__View *view);
void view_send_dismissal(job *self, peer_id peer, corf_status status, const char *text);

/* Answers the lane's request, and keeps the answer, with the lane's `batches`, for repeats. A
 * failure takes this thread's sentence. */
void answer_once(job *self, member *to, lane in, corf_status status);
void answer_again(job *self, member *to, lane in);

/* Answers a request that is simply done again if it is repeated. `to` may be NULL. */
void answer_now(job *self, const member *to, peer_id peer, Wire__Answer *answer, corf_status status,
                slice payload);
Wire__Answer answer_to(uint32_t in, uint64_t number);

/* ---- Requests. A handler that returns a failure leaves the answering to its caller. ---- */

typedef struct request {
    member *from;
    const Wire__Request *message;
    lane lane;
    slice payload;
} request;

/* ---- joining.c ---- */

void joining_receive(job *self, peer_id peer, uint64_t incarnation, const Wire__Request *message);
void joining_settle(job *self);
uint32_t joining_trainers_needed(const job *self);

/* ---- health.c ---- */

void health_hear(job *self, member *from, peer_id peer);
void health_beat(job *self, member *from, const Wire__Heartbeat *beat);
void health_closed(job *self, peer_id peer);
void health_sweep(job *self);
corf_status health_probe(job *self, const request *asked);
corf_status health_calibrate(job *self, const request *asked);

/* ---- accusations.c ---- */

void accusation_note(const job *self, accusation *kept, uint64_t against);
void accusations_judge(job *self);

/* ---- recovery.c ---- */

void recovery_settle(job *self);

/* `how` says what became of a server that held a last copy. */
void recovery_note_loss(job *self, const char *how);

/* What a request from before the last rollback is told. */
corf_status recovery_refuse(const job *self);

/* ---- draining.c ---- */

void draining_begin(job *self, member *server);
corf_status draining_order(job *self, const char *name, uint64_t *incarnation);
void draining_settle(job *self);
size_t draining_count_staying(const job *self);

/* ---- scans.c ---- */

corf_status scans_open(job *self, const request *asked);
void scans_end(job *self, member *reader, uint64_t up_to);
bool scans_are_open(const job *self);

/* ---- catalog.c, alterations.c, state.c ---- */

corf_status catalog_open(job *self, const request *asked);
table_entry *catalog_add(job *self, const table_spec *spec);
void catalog_announce(job *self, size_t table);

/* Adds a table that fits the job's limits, stores it and tells the shards. */
corf_status catalog_create(job *self, const table_spec *spec, table_status status);

/* Stores a change of status, and tells the shards. */
void catalog_set_status(job *self, size_t table, table_status status);

/* The number of the table that has this name now, or else the count of tables. */
uint32_t catalog_find(const job *self, const char *name);

static inline bool table_has_name(const table_entry *table)
{
    return table->status == TABLE_LIVE || table->status == TABLE_SEALED;
}

/* Answers with a table's number and definition. */
void catalog_answer(job *self, const request *asked, Wire__Answer *answer);

corf_status alterations_serve(job *self, const request *asked);

/* Gives up the drafts of a member that has gone. */
void alterations_release(job *self, uint64_t incarnation);

/* Whether a rollback would ask for the first values of some dense table again. */
bool catalog_has_unsaved_values(const job *self);

corf_status state_serve(job *self, const request *asked);
void state_put(job *self, const char *name, slice value);

/* These two also change what is on the disk. */
void state_store(job *self, const char *name, slice value);
void state_clear(job *self);

/* ---- steps.c ---- */

corf_status steps_end(job *self, const request *asked);
corf_status steps_barrier(job *self, const request *asked);
void steps_settle(job *self);

/* Answers all trainers that wait in this way. */
void steps_release(job *self, activity waiting, corf_status status);

/* Takes a trainer's count of its finished steps. */
void steps_count(job *self, member *by, uint64_t steps);

/* A trainer that was idle starts level with the slowest busy one. */
void steps_resume(job *self, member *trainer);
void steps_level(job *self);

/* Refuses to wait for the others when the job is not elastic and one has left. */
corf_status steps_check_group(const job *self);

/* ---- commits.c ---- */

typedef struct slot {
    const member *by;
    uint64_t contribution;
    uint64_t weight; /* in a round */
    bool refused;    /* it is named only to be dropped */
} slot;

/* A reader that is in no step, and keeps being overtaken by commits, may put them off. */
corf_status commits_hold(job *self, const request *asked);
bool commits_are_held(job *self);

void commit_step(job *self, const slot *slots, size_t count);

/* The same for a step whose slots are the queue's first tickets. */
void commit_batches(job *self, const slot *slots, size_t count);

/* ---- journal.c ---- */

void journal_append(job *self, Wire__Record *record);
void journal_report(job *self, member *server, peer_id peer, const Wire__Report *report);
void journal_resend(job *self);
void journal_enlist(member *server, uint64_t begins);

/* Asks every shard for a report, and gives the position that it will have reached. */
uint64_t journal_census(job *self);

/* The last position that every shard has applied. */
uint64_t journal_applied(const job *self);

#define RECORD(CASE, field, value)                                                                 \
    ((Wire__Record){.base = PROTOBUF_C_MESSAGE_INIT(&wire__record__descriptor),                    \
                    .what_case = WIRE__RECORD__WHAT_##CASE,                                        \
                    .field = (value)})

/* ---- visitors.c, status.c, explain.c ---- */

void visitors_receive(job *self, peer_id peer, const Wire__Request *message);
void visitors_judge_stops(job *self);
void visitors_settle(job *self);
void visitors_closed(job *self, peer_id peer);
void visitors_refuse_stop(job *self, corf_status status);
bool visitors_want_audit(const job *self);
slice status_json(job *self, bool with_audit);

/* Appends them, if there are any. */
void explain_server_names(const job *self, char text[SENTENCE_SIZE]);

/* Appends whom the checkpoint in progress waits for. */
void explain_checkpoint(job *self, char *text);

/* Whom or what the member waits for; with NULL, what the job's start does. May be empty. */
void explain_wait(job *self, const member *waiting, char text[SENTENCE_SIZE]);

/* ---- saving.c ---- */

/* Notes that a key is to be stored, or with an empty slice, deleted. */
void save_entry(job *self, slice value, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void save_table(job *self, size_t table);
void save_departure(job *self, const departure *gone);

#endif
