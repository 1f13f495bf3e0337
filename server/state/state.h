/* What a shard holds, and the functions that its files share. */
#ifndef CORF_SERVER_STATE_H
#define CORF_SERVER_STATE_H

#include "common/address.h"
#include "common/figures.h"
#include "common/halves.h"
#include "common/text.h"
#include "common/window.h"
#include "kvstore/snapshot.h"
#include "server/shard.h"

typedef struct shard_table {
    uint32_t number;
    table_spec spec;
    table_status status; /* once dropped, each copy empties it and ignores its changes */
    store_table *rows;
    uint64_t clock;     /* pushes applied, by which staleness is measured */
    uint64_t step;      /* the latest that a write has brought */
    uint64_t *versions; /* dense: by block, or 0; NULL until a reader asks */
} shard_table;

/* One partition's part of a SYNC push, which waits for a commit to name its contribution. */
typedef struct staged {
    uint64_t contribution, serial;
    uint32_t table, partition;
    Wire__Write__Kind kind;
    double lr;
    slice keys, values;
    uint64_t room; /* reserved in the store */
    bool is_recounted;
} staged;

/* A write that has used up its numbers without effect. Its repeats are told so too. */
typedef struct spent {
    uint64_t serial;
    corf_status status;
    char *text;
} spent;

typedef struct kept_keys {
    uint64_t read; /* its id */
    nanoseconds since;
    slice keys;
} kept_keys;

typedef struct writer {
    uint64_t incarnation;
    uint64_t retired;  /* the journal's position then, or 0 */
    uint64_t *numbers; /* by partition: the last write taken */
    uint64_t serial;   /* of the last push applied */
    LIST(staged) staged;
    LIST(spent) spent;
    kept_keys *kept;         /* by slot; NULL until it asks */
    uint64_t overflows;      /* its updates that have left a row as it was */
    uint32_t overflow_table; /* and where the last did */
    uint64_t overflow_key;
} writer;

/* The frames of a read, a write or a relay, once checked; or some consecutive runs of them. */
typedef struct parcel {
    slice runs, keys, values;
    size_t run_count, key_count;
} parcel;

typedef struct shard_id {
    uint64_t server; /* 0: none */
    uint32_t worker;
} shard_id;

typedef enum tenure { ABSENT, ARRIVING, HELD } tenure;

/* What the next copy in a chain is given. */
typedef enum feed {
    FEED_NOTHING,
    FEED_LATER,   /* it is a learner, and its turn has not come */
    FEED_FAILED,  /* it is a learner that could not be filled */
    FEED_COPY,    /* a snapshot; changes are held back */
    FEED_CHANGES, /* and no write is acknowledged before it has them */
} feed;

/* This shard's place in one partition's chain. */
typedef struct holding {
    tenure tenure;
    bool frozen;
    bool littered;      /* the store has rows from an earlier tenure */
    uint64_t sequence;  /* changes applied */
    uint64_t committed; /* the journal's commits are applied up to this position */

    shard_id previous;
    uint64_t previous_since; /* a journal position */
    uint64_t portions;       /* while arriving: those taken */

    feed feed;
    uint32_t next; /* a successor */
    uint64_t next_since;
    uint64_t confirmed; /* changes that the rest of the chain has */
    bool next_learns, copy_confirmed;
    uint64_t caught_up_at; /* the learner must confirm this change to count as a copy */
} holding;

/* A change that the rest of the chain has yet to confirm. It holds its slices. */
typedef struct relayed {
    uint64_t id;
    Wire__Change__Kind kind;
    slice change;
    parcel load;
    uint64_t growth; /* bytes of new rows that it makes */
    uint32_t mark;   /* the window's, when it was last sent */
} relayed;

typedef LIST(relayed) relay_list;

/* The way to a shard that comes next in some chain. */
typedef struct successor {
    shard_id id;
    char address[ADDRESS_SIZE];
    relay_list queue;
    uint64_t room;   /* as in its last Reply */
    uint64_t growth; /* of the queue, which that does not count yet */
    window window;   /* its messages are the first of the queue */
    size_t copy_bytes;
    uint32_t refusals; /* rounds in a row in which it has not taken the oldest */
} successor;

/* A reply that waits for the other copies. */
typedef struct owed {
    packet reply;
    uint64_t id;
    slice needs; /* runs, numbered with the change that each partition must have confirmed */
} owed;

/* A request that waits for a journal record or for the disk. */
typedef struct parked {
    packet request;
    uint64_t id, position, fetch;
    bool ordered; /* later requests on its connection wait behind it */
    nanoseconds since;
} parked;

typedef struct kept_commit {
    uint64_t position;
    slice packed;
} kept_commit;

/* The one partition that is being copied to its learner. */
typedef struct copying {
    snapshot *snapshot; /* NULL: none is */
    uint32_t partition;
    uint64_t portions;
    relay_list held; /* to follow the snapshot */
    size_t held_bytes;
    nanoseconds sent_at, resume_at;
    bool wanted; /* some learner may be waiting */
} copying;

typedef enum saving_phase { SAVE_NONE, SAVE_READING, SAVE_WRITING, SAVE_OVER } saving_phase;

typedef struct saving {
    saving_phase phase;
    uint64_t checkpoint, base_checkpoint;
    snapshot *snapshot, *base;
    Checkpoint__Part part;
    failure failed;
} saving;

typedef struct scan {
    uint64_t writer, serial, portion;
    shard_table *table;
    snapshot *snapshot; /* NULL at its end */
    slice keys, rows;   /* of the last portion */
    failure failed;
} scan;

typedef struct audit {
    uint64_t position;
    LIST(snapshot *) unread;
    LIST(uint32_t) partitions;
    uint64_t *sums; /* by partition */
} audit;

struct shard {
    shard_config config;
    outbox *out;
    nanoseconds now; /* of the call in progress */

    uint64_t position;   /* of the last record applied */
    uint64_t step;       /* after the last commit */
    uint64_t least_step; /* that a write may count as */
    bool changed;        /* since the last checkpoint */
    failure broken;
    uint64_t reported_position;
    nanoseconds report_at;
    bool missed_records;
    uint64_t counters[COUNTERS];

    uint32_t partitions, number; /* this shard's, in the map */
    holding *holdings;
    bool *heads, *chosen; /* by partition; `chosen` is scratch */
    bool littered;
    store *store;
    LIST(shard_table *) tables;
    uint64_t last_version;
    LIST(writer) writers; /* by incarnation, ascending */
    size_t retiring;
    size_t kept_bytes;         /* of their keys */
    nanoseconds sweep_at;      /* for those that no write has named */
    LIST(kept_commit) commits; /* that some partition has yet to apply */
    struct part *commit_parts; /* scratch, kept from one commit to the next */
    size_t commit_room;

    LIST(parked) parked;
    size_t parked_bytes, ordered;
    parcel applying;       /* of a write that the store has begun */
    uint64_t applying_for; /* its writer */
    nanoseconds served_at; /* when a communicator last was */

    LIST(successor) successors;
    uint64_t relays;
    LIST(owed) owed;

    copying copying;
    failure copy_failure; /* the last */
    saving saving;
    LIST(scan) scans;
    audit audit;
};

#define malformed(...) fail(CORF_INVALID, "malformed message: " __VA_ARGS__)

/* ---- shard.c ---- */

/* The shard can no longer be trusted to equal the other copies. Takes CORF_OK. */
void shard_break(shard *self, corf_status status);

/* Drops every row, and all that is under way. The tables and the writers stay, as new. */
corf_status shard_renew(shard *self);

corf_status shard_find_table(const shard *self, uint32_t number, shard_table **found);

/* CORF_NOT_FOUND if it was dropped. */
corf_status shard_check_kept(const shard_table *table);

uint32_t shard_table_number(const shard *self, const store_table *rows);

/* ---- parcel.c ---- */

static inline const run *parcel_runs(const parcel *of)
{
    return of->runs.data;
}

corf_status parcel_open(const shard *self, const packet *received, slice keys, parcel *opened);
corf_status parcel_check_blocks(const parcel *opened, const table_spec *spec);

/* Cuts the first `runs` off `rest`. */
parcel parcel_take(parcel *rest, size_t runs);

/* A run without keys for each partition of a mask. Drop it afterwards. */
corf_status parcel_of_mask(shard *self, const bool *mask, parcel *made);

/* The parcel's partitions, in `self->chosen`. */
const bool *parcel_mask(shard *self, const parcel *of);

parcel parcel_hold(const parcel *held);
void parcel_drop(parcel *dropped);

/* ---- requests.c: reads, writes and relays, from their arrival to their reply ---- */

typedef struct request {
    const packet *packet;
    parcel load;
    corf_type type; /* of the values that come and go */
    writer *writer; /* of a read or a write */
    shard_table *table;
    Wire__Reply reply;
    Wire__Refusal spent, overflow; /* for the reply to point at */
    packet answer;                 /* the reply's peer and frames */
    bool confirms;                 /* the reply says that the chain has all that this copy has */
} request;

void requests_receive(shard *self, const packet *received);

/* Takes up the parked requests that can go on. */
void requests_resume(shard *self);

/* ---- reading.c, writing.c ---- */

corf_status shard_read(shard *self, const Wire__Read *read, request *asked);
corf_status shard_write(shard *self, const Wire__Write *write, request *asked);

/* Adds a frame with the values of some of the request's keys to its answer, and maybe a second with
 * whether each has a row. */
corf_status reading_add_values(shard *self, request *asked, const uint64_t *keys, size_t count,
                               bool found);

corf_status write_check(const Wire__Write *write, const shard_table *table, const parcel *load);

/* Completes the last write, which may have been acknowledged. Comes before all else. */
void write_finish(shard *self);

/* Whether the machine has the memory for a write of so many bytes. */
corf_status shard_check_room(shard *self, size_t bytes);

/* What relay_room() is for the copy before this one. */
uint64_t write_room(shard *self, const parcel *part);

/* Does what the head has done with a write. */
corf_status write_obey(shard *self, const Wire__Change *change, const parcel *part);

/* ---- versions.c: of dense blocks ---- */

/* Answers with the blocks whose versions are not the `known` ones; with NULL, with all. */
corf_status versions_read(shard *self, request *asked, const uint64_t *known);

/* Before rows are written, in any table. */
void versions_outdate(shard_table *table, const uint64_t *keys, size_t count);
void versions_forget(shard *self);

/* ---- pooling.c ---- */

corf_status pooling_read(shard *self, const Wire__Read *read, request *asked);

/* ---- kept_keys.c: those of a read, for a write to name ---- */

/* If the read asks for that, and there is room. */
void kept_keys_put(shard *self, const Wire__Read *read, request *asked);

/* NULL if they are not there. */
kept_keys *kept_keys_find(shard *self, uint64_t incarnation, const Wire__Write *write);

/* Takes NULL. */
void kept_keys_release(shard *self, kept_keys *used);
void kept_keys_free(shard *self, writer *of);

/* ---- changes.c: what every copy of a partition goes through, in one order ---- */

/* Counts a change that has been applied, and passes it down the chains. */
void change_pass_on(shard *self, const Wire__Change *change, const parcel *part, uint64_t growth);

/* As the head: applies a change that has no keys to the partitions of a mask, and passes it on. */
corf_status change_make(shard *self, const Wire__Change *change, const bool *mask);

corf_status changes_receive(shard *self, const Wire__Change *change, request *asked);

/* ---- writers.c ---- */

writer *writers_find(shard *self, uint64_t incarnation);
corf_status writers_admit(shard *self, uint64_t incarnation);
void writers_retire(shard *self, uint64_t incarnation);

/* Forgets the retired writers that no commit can still name. */
void writers_purge(shard *self);

/* Forgets what writers have done to the partitions of a mask; with NULL, to any. */
void writers_forget(shard *self, const bool *mask);
void writers_free(shard *self);

corf_status writer_stage(writer *by, const Wire__Write *write, uint32_t table, parcel part,
                         uint64_t room);

/* Reserves only for the staged keys that lack a row. Returns whether it has counted any anew. */
bool writers_recount(shard *self);

/* Drops what is staged in those partitions for this contribution and earlier ones. */
void writer_unstage(shard *self, writer *from, uint64_t contribution, const bool *mask);

/* An update's result comes after its acknowledgement, so every later reply to its writer tells of
 * an overflow. Takes a NULL writer. */
void writer_note_overflow(shard *self, writer *by, store_overflow found);
void writer_tell_of_overflow(const shard *self, request *asked);

corf_status writer_spend(writer *by, uint64_t serial, const Wire__Refusal *refusal);
const spent *writer_find_spent(const writer *by, uint64_t serial);
void writer_forget_spent(writer *by, uint64_t before_serial);

/* ---- commit.c ---- */

corf_status commits_keep(shard *self, const Wire__Commit *commit);

/* Applies the kept commits that the partitions which this shard heads have not had. */
corf_status commits_catch_up(shard *self);

corf_status commit_apply(shard *self, uint64_t position, const parcel *where);

/* ---- chains.c ---- */

/* With `afresh`, the copies are all alike already. */
corf_status chains_take_map(shard *self, const Wire__Map *map, bool afresh);

/* Clears a little of what has moved away. Returns whether there is more. */
bool chains_sweep(shard *self);
corf_status chains_clear_litter(shard *self, uint32_t partition);

/* ---- relay.c: getting changes to successors ---- */

/* Sends numbered runs wherever their partitions' changes go now. */
void relay_route(shard *self, const relayed *whole);

/* The bytes of new rows that the later copies of these partitions have room for, or UINT64_MAX. */
uint64_t relay_room(const shard *self, const parcel *part);

/* Takes references of its own. */
void relay_send(shard *self, uint32_t to, const relayed *entry);

corf_status relay_find_successor(shard *self, const Wire__Shard *wanted, uint32_t *found);

/* After a record that frees memory on every copy. Their next replies tell how much is left. */
void relay_forget_room(shard *self);

/* After a new map: sends again what has another way to go, and hangs up on those no longer next. */
void relay_reroute(shard *self);

void relay_receive(shard *self, const packet *received);
nanoseconds relay_tick(shard *self);
uint64_t relay_unreachable(const shard *self);
void relay_list_clear(relay_list *list);

/* ---- confirming.c: no write is acknowledged before every copy has it ---- */

void confirming_reply(shard *self, request *asked);
void confirming_release(shard *self);
void confirming_clear(shard *self);

/* ---- copying.c and arriving.c: the two ends of making a new copy ---- */

nanoseconds copying_tick(shard *self);
void copying_hold_back(shard *self, const relayed *entry);
void copying_confirmed(shard *self, const relayed *entry);
void copying_cancel(shard *self);
void copying_give_up(shard *self, uint32_t partition, corf_status status);

/* Whether so much is held back that writers should wait. */
bool copying_is_full(const shard *self);

corf_status arriving_take(shard *self, const Wire__Change *change, const parcel *load);

/* ---- checkpoints.c ---- */

void saving_begin(shard *self, const Wire__Save *save);

/* Returns whether there is more to do at once. */
bool saving_go_on(shard *self);

/* Whether this write must wait until the checkpoint has been read. */
bool saving_holds_sweep(shard *self, const Wire__Write *write);

void saving_forget(shard *self);
corf_status checkpoint_load(shard *self, uint64_t checkpoint);

/* ---- scans.c ---- */

corf_status scans_follow(shard *self, const Wire__Scan *record);
corf_status scans_read(shard *self, const Wire__Read *read, request *asked);

/* With 0, every writer's. */
void scans_close(shard *self, uint64_t of_writer, uint64_t up_to_serial);

/* ---- audit.c ---- */

corf_status audit_add(shard *self, uint64_t position, const parcel *part);

/* Returns whether there is more to do at once. */
bool audit_go_on(shard *self);

void audit_clear(shard *self);

/* ---- follow.c, report.c: the conversation with the coordinator ---- */

void shard_follow(shard *self, const Wire__Envelope *envelope);
void shard_take_probe(shard *self, const Wire__Ticket *ticket);
void shard_report(shard *self, bool with_census);

#endif
