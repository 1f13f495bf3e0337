/* A read: its request to each shard, and the gathering of their replies.
 *
 * A plain read gets one row for each key. A `read_format` makes it another kind: the sums of bags
 * (bag_read.h), the changed blocks of a dense table (mirror.h), the changed rows of a sparse one
 * (correction.h), or a scan's chunk (access/scan.c).
 */
#pragma once

#include "communicator/rpc/operation.h"

/* A piece's shares of the two frames of a reply. They are borrowed. */
typedef struct reply_share {
    slice values, extras;
    bool is_shared; /* Other pieces have most of the frame of values. */
} reply_share;

typedef struct read_format {
    /* Adds to a piece's fragment, and may give its share of the third frame, held. A read without
     * keys may add to the header too. Returns false when memory is out. */
    bool (*encode)(const piece *part, Wire__Read *header, fragment *request, slice *frame);

    corf_status (*decode)(const piece *part, const Wire__Reply *reply, reply_share share);
} read_format;

typedef struct read_op {
    operation op;
    Wire__Read__Kind kind;
    const read_format *format; /* NULL for a plain read. */
    buffer *format_state;

    /* Its maker may set these before it is dispatched. */
    bool wants_found;
    bool is_repeat; /* An earlier read of the same keys counts as the pull. */
    bool is_ahead;  /* This and the next are as in a Wire__Read. */
    uint64_t awaited_step;
    float *dense_out; /* The caller's array, to which a dense table's blocks then go directly. */

    /* These are set when it is dispatched. */
    bool caches_keys;
    bool follows_updates; /* No earlier write was still waiting for its commit. */
    uint64_t flush_count; /* The router's. */
    struct read_op *next_restarted;

    /* These come from the replies. */
    slice found; /* A byte for each key. */
    uint64_t rows, least_step, most_step;
    nanoseconds leased_until; /* NEVER before the first reply. */
    corf_status status;
    slice error_message;
} read_op;

static inline read_op *piece_read(const piece *part)
{
    ASSERT(!part->operation->is_write);
    return (read_op *)part->operation;
}

/* Whether two reads with keys, and of one type, can be in one message. */
static inline bool read_shares_header(const read_op *a, const read_op *b)
{
    return a->kind == b->kind && a->is_ahead == b->is_ahead && a->awaited_step == b->awaited_step;
}

/* These two need no lock. A read that may still be on a link goes to router_cancel() instead of
 * read_free(), which takes NULL. */
corf_status read_new(remote_table *table, plan *keys, Wire__Read__Kind kind, read_op **result);
void read_free(read_op *read);

/* Gives it a format, and returns zeroed room for that format's state. When memory is out, it
 * returns NULL and stays plain. */
void *read_set_format(read_op *read, const read_format *format, size_t state_size);

/* Prepares it for being dispatched, which a rollback may do again. */
void read_begin(read_op *read, uint64_t flush_count, bool follows_updates);

/* Puts a read that has been taken off its links on a list of those to send again, once. */
void read_list_for_restart(read_op *read, read_op **list);

/* Fills in the header and a piece's fragment, and gives its share of the third frame if it has one.
 * The caller drops that. Returns false when memory is out. */
bool read_encode(const piece *part, Wire__Read *header, fragment *request, slice *frame);

/* Takes in a piece's share of a reply that is no refusal. read_decode_rows() is the plain format.
 */
corf_status read_decode(const piece *part, const Wire__Reply *reply, reply_share share);
corf_status read_decode_rows(const piece *part, reply_share share);

/* Keeps a read's first failure, with this thread's error message, for read_result(). */
void read_fail(read_op *read, corf_status status);
corf_status read_result(const read_op *read);

/* Copies out the blocks of a dense table that were read without `dense_out`. Needs no lock. */
void read_deliver_blocks(read_op *read, float *values);

/* Allocates what a read is gathered in, and then puts rows there, from the plan's `first` on. */
corf_status read_allocate(read_op *read);
void read_put_rows(read_op *read, size_t first, const void *rows, size_t count, corf_type type);
