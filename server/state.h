/* What a shard holds, and the functions that its files share. */
#ifndef CORF_SERVER_STATE_H
#define CORF_SERVER_STATE_H

#include "common/text.h"
#include "kvstore/store.h"
#include "server/shard.h"

typedef struct shard_table {
    table_spec spec;
    store_table *rows;
    uint64_t clock; /* pushes applied, by which staleness is measured */
    uint64_t step;  /* the latest that the store has been told of */
} shard_table;

/* Part of a SYNC push, which waits for a commit to name its contribution. */
typedef struct staged {
    uint64_t contribution, serial;
    uint32_t table;
    write_kind kind;
    slice keys, values;
} staged;

typedef struct writer {
    uint64_t incarnation;
    uint64_t *numbers; /* by partition: the last write taken */
    uint64_t serial;   /* of the last push applied */
    LIST(staged) staged;

    /* Every acknowledgement tells of the last refusal, since the first to do so may be lost. */
    uint64_t refused;
    corf_status refusal;
    char *refusal_text;
} writer;

/* A request that has come before the journal record that it depends on. */
typedef struct parked {
    packet request;
    uint64_t position;
    nanoseconds since;
} parked;

struct shard {
    outbox *out;
    uint32_t worker;
    const char *coordinator;

    uint64_t position; /* of the last record applied */
    uint64_t step;     /* after the last commit */
    failure broken;    /* a record could not be applied */
    uint64_t reported_position;
    nanoseconds report_at;

    uint32_t partitions;
    bool *owned; /* by partition */
    store *store;
    LIST(shard_table *) tables; /* by id */
    LIST(writer) writers;       /* by incarnation, ascending */
    LIST(parked) parked;
    size_t parked_bytes;
};

/* ---- parcel.c: the frames of a read or a write, once checked ---- */

typedef struct parcel {
    shard_table *table;
    writer *writer;
    const run *runs;
    size_t run_count;
    slice keys, values;
    size_t key_count;
} parcel;

corf_status parcel_open(shard *self, const Wire__Envelope *envelope, const Wire__Ticket *ticket,
                        const packet *received, parcel *opened);

/* ---- reading.c, writing.c: each fills in `reply`, whose frames go in `answer` ---- */

corf_status shard_read(shard *self, const Wire__Read *read, const parcel *asked, Wire__Reply *reply,
                       packet *answer);
corf_status shard_write(shard *self, const Wire__Write *write, const parcel *written,
                        Wire__Reply *reply);

/* Tells the store how far the job has got, so that rows expire. */
corf_status shard_advance(shard_table *table, uint64_t step);

/* ---- writers.c ---- */

writer *writers_find(shard *self, uint64_t incarnation);
corf_status writers_admit(shard *self, uint64_t incarnation);
void writers_retire(shard *self, uint64_t incarnation);

/* Drops what is staged for this contribution and earlier ones. */
void writer_unstage(writer *from, uint64_t contribution);

/* ---- commit.c ---- */

corf_status shard_commit(shard *self, const Wire__Commit *commit);

/* ---- follow.c: the conversation with the coordinator ---- */

void shard_follow(shard *self, const Wire__Record *record, nanoseconds now);
void shard_report(shard *self, bool resend, nanoseconds now);

#endif
