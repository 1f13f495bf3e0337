/* What a communicator holds, and the functions that its files share.
 *
 * One lock guards all of it. Unless a comment says otherwise, a function here is called with the
 * lock held, and one that takes a waiter may release it for a while. */
#ifndef CORF_COMMUNICATOR_COMM_H
#define CORF_COMMUNICATOR_COMM_H

#include "common/discovery.h"
#include "common/halves.h"
#include "common/session.h"
#include "common/table_spec.h"
#include "common/window.h"
#include "communicator/driver.h"
#include "communicator/local.h"
#include "communicator/plan.h"
#include "communicator/progress.h"
#include "communicator/steps.h"

enum { RECENT_PLANS = 2, PREFETCHES = 16 };

typedef struct table table;
typedef struct operation operation;

/* The part of an operation that travels in one message. */
typedef struct shipment {
    struct shipment *next; /* on its link */
    operation *of;
    uint64_t id;
    uint32_t link;
    size_t first_key, key_count;
    run *runs;
    size_t run_count;
    uint64_t clock; /* the table's on the shard: that a write has seen, or a reply has given */
    uint32_t mark;  /* the window's, when it was last sent */
    bool in_flight, was_sent;
} shipment;

/* One read or write of one table, over all shards. */
struct operation {
    buffer *owner; /* holds the operation, its shipments and their runs */
    table *table;
    plan *plan;     /* NULL: no keys, but every partition */
    uint32_t width; /* floats a key */
    corf_type type; /* on the wire; a write's values are packed in it once dispatched */
    slice values;   /* to write, or as read; in the plan's order */
    run *runs;
    shipment *shipments; /* each in the place of its first run, so that it can be split */
    size_t run_count, unanswered;
    bool writes, dispatched;
    uint64_t order; /* of a write among dispatched writes; of a read, that of the write before */

    Wire__Write write; /* but for its ticket */
    bool refused;
    bool is_large;            /* some value of a write is at least LARGE_FLOAT */
    double rate;              /* the handle's, before the schedule */
    operation *older, *newer; /* among the writes that are not acknowledged */
    operation *next_queued;   /* in its table's queue */

    Wire__Read__Kind read;
    bool wants_found, keeps_keys;
    slice found; /* a byte for each key; of a scan, the keys */
    uint64_t scan, portion;
    bool last;
    float *dense_out;      /* if set, blocks go straight to the caller's array */
    slice versions;        /* of the mirror's blocks, if the table has one */
    buffer *held;          /* those blocks */
    const corf_bags *bags; /* if the shards are to sum them */
    buffer *sums;
    bool sums_in_order; /* only a shard that has all the keys may */
    uint64_t rows, least_step, most_step;
    uint64_t flushes; /* the communicator's, when it was dispatched */
    nanoseconds dispatched_at;
    corf_status status; /* of a read */
    slice complaint;    /* its sentence */
};

#define EACH_SHIPMENT(one, of)                                                                     \
    for (shipment *one = (of)->shipments; (one) < (of)->shipments + (of)->run_count;               \
         (one) += (one)->run_count)

/* Some of a plan's keys, which a read has asked a shard to keep. */
typedef struct key_slot {
    uint64_t read; /* its shipment's id; 0: the slot is free */
    nanoseconds since;
    uint64_t plan; /* its name */
    size_t first_key, key_count;
    bool kept;
} key_slot;

/* The way to one shard. After a loss, what is unanswered is sent again, from the oldest on. */
typedef struct shard_link {
    uint64_t server; /* 0: the link is not in use */
    uint32_t worker;
    char name[NAME_SIZE], address[ADDRESS_SIZE];
    shipment *first, *last, *unsent;
    window window;
    char complaint[SENTENCE_SIZE]; /* the last refusal that came over it */
    key_slot slots[KEY_SLOTS];
    uint64_t overflows; /* that the shard has told of */
} shard_link;

/* What all of a communicator's handles on one table share. */
struct table {
    uint32_t id;
    uint64_t named_at; /* the catalog's version when it was last known to have its name, or 0 */
    table_spec spec;
    _Atomic(corf_type) wire_type; /* needs no lock */
    bool awaits_values, uploading;
    bool may_overflow;   /* by a push whose result no reply has told of yet */
    float *first_values; /* to upload if it comes to this trainer, until a checkpoint has them */
    uint64_t blocks_set; /* in their place */
    plan *blocks;        /* dense */
    plan *recent[RECENT_PLANS];
    operation *ahead[PREFETCHES];
    uint32_t reads_to_keep; /* the keys of, unless a push comes first */
    operation *first_queued, *last_queued;
    size_t in_flight;      /* writes */
    uint64_t acknowledged; /* the highest `order` of one */
    uint64_t *seen;        /* by link: its clock at the last pull */
    struct geo_copy *copy;
    struct mirror *mirror;
};

struct corf_table {
    corf_comm *comm;
    _Atomic(table *) table; /* moves on to the table that has taken its name */
    double lr;
    corf_schedule schedule;
};

typedef struct acquaintance {
    char name[NAME_SIZE];
    uint64_t incarnation;
} acquaintance;

typedef struct standing {
    int32_t rank, world_size;
    uint64_t generation, rollbacks;
} standing;

struct corf_comm {
    pthread_mutex_t lock;
    driver *driver;
    unsigned fork_depth;
    corf_options options;
    char name[NAME_SIZE], address[ADDRESS_SIZE];
    local_cluster *local;
    const struct mode *mode;
    outbox out;
    session talk;
    bool lane_taken[LANES];
    standing standing; /* as the program sees it: it does not change within a step */

    bool joined, closing, stopped;
    pthread_t closer;   /* while `closing`, only this thread may go on */
    failure ended;      /* for good */
    failure background; /* for the next call */
    bool may_overflow;  /* some table may */
    failure refusal;    /* the last of a write */
    uint64_t refusals;
    uint64_t spoiled; /* contributions up to this one lack a write */

    uint64_t rollbacks; /* that it has followed */
    bool undone;        /* the step in progress began before the last of them */
    failure lost;       /* work that one has undone, and no loop will redo */
    uint64_t plain_changes,
        plain_saved; /* outside batch loops; those known to be in a checkpoint */

    uint32_t partitions;
    uint32_t *owners;  /* by partition: a link */
    uint64_t *numbers; /* by partition: of the last write */
    LIST(shard_link) links;
    uint64_t shipments, orders;
    uint64_t bytes_sent, bytes_received;
    uint64_t mirrored;     /* bytes */
    size_t least_answered; /* the bytes from which a dense push may ask for the new values */

    LIST(table *) tables;
    LIST(corf_table *) handles;
    bool altering; /* a thread is changing some table's optimizer */
    plan *last_plan;
    uint64_t named_plans;

    uint64_t writes; /* the serial of the last one */
    operation *oldest, *newest;
    size_t queued_bytes, writes_in_flight;
    uint64_t pushes, pushes_flushed;
    uint64_t flushes; /* values that were read before one may be too old after it */

    step step, ending;
    step_phase phase;
    meeting meeting;
    uint64_t exchanges;         /* GEO */
    uint64_t weight;            /* of its pushes, in a federated round; otherwise 0 */
    uint64_t reports_rollbacks; /* when it last read a round's reports */

    LIST(corf_batches *) loops;
    corf_batches *loop; /* the one that is running */
    uint64_t loop_count, next_epoch;
    uint64_t epochs_passed, passed_in; /* as of that count of rollbacks, which reopen epochs */

    LIST(corf_scan *) scans;
    uint64_t scan_count;

    struct peers *peers; /* NULL until it listens */

    progress progress;
    LIST(acquaintance) acquaintances;
    nanoseconds trim_at;
    nanoseconds starved_until; /* a lack of memory may explain a silence until then */
};

static inline nanoseconds comm_now(corf_comm *comm)
{
    return comm->driver->now(comm->driver);
}

/* ---- comm.c ---- */

/* The coordinator's, plus this trainer's steps that it has not counted yet. */
uint64_t comm_global_step(const corf_comm *comm);

/* After a farewell, waits a little for the coordinator to confirm it. */
void comm_await_dismissal(corf_comm *comm);

/* ---- calls.c: entering, waiting and asking ---- */

#define REQUIRE(pointer)                                                                           \
    do {                                                                                           \
        if ((pointer) == NULL)                                                                     \
            return fail(CORF_INVALID, "%s: `%s` is NULL", __func__, #pointer);                     \
    } while (0)

/* Whether this is the process that made it. Without the lock. */
bool comm_is_own(const corf_comm *comm);
corf_status comm_check_process(const corf_comm *comm);

/* Takes the lock, unless it returns a failure, such as one from the background. */
corf_status comm_enter(corf_comm *comm);
corf_status comm_enter_as_trainer(corf_comm *comm, const char *doing);

/* The same, but a failure from the background is left for a later call. This is for calls that
 * clean up after another failure: they must do their work, and their result is seldom looked at. */
corf_status comm_enter_to_clean_up(corf_comm *comm);

/* Sends what is ready, releases the lock and returns `status`. */
corf_status comm_leave(corf_comm *comm, corf_status status);

/* Whether this thread may still use the communicator. */
corf_status comm_check_running(const corf_comm *comm);
corf_status comm_take_background(corf_comm *comm);

/* Ends the communicator with this thread's sentence. */
void comm_end(corf_comm *comm, corf_status status);

/* One call's waiting, with its deadline: while (!condition) TRY(wait_more(&waiting, whom)). */
typedef struct waiter {
    corf_comm *comm;
    const char *what; /* "the step's commit" */
    nanoseconds began, deadline, poll_at;
    uint64_t rollbacks; /* when it began */
    bool explaining;
    bool for_own_threads; /* so the time counts towards a hang */
} waiter;

typedef enum awaited { AWAIT_SERVERS, AWAIT_COORDINATOR, AWAIT_THREADS, AWAIT_PEERS } awaited;

waiter wait_for(corf_comm *comm, const char *what);
corf_status wait_more(waiter *waiting, awaited whom);
corf_status wait_more_until(waiter *waiting, awaited whom, nanoseconds until);

static inline bool wait_was_rolled_back(const waiter *waiting)
{
    return waiting->rollbacks != waiting->comm->rollbacks;
}

/* For polling: sleeps a moment. CORF_TIMEOUT has no sentence of its own to speak of. */
corf_status wait_a_moment(waiter *waiting);

/* Sleeps with no checks at all, for when the communicator has already ended. */
void comm_sleep(corf_comm *comm, nanoseconds deadline);

/* One thread at a time may use a lane. */
corf_status lane_take(waiter *waiting, lane in);
void lane_give_back(corf_comm *comm, lane in);

/* Whether an answer still holds: there has been no rollback since it was asked for. */
static inline bool call_is_current(const corf_comm *comm, const call *answer)
{
    return answer->rollbacks == comm->rollbacks;
}

corf_status lane_ask(corf_comm *comm, lane in, Wire__Request *request);
corf_status lane_await(waiter *waiting, lane in);

/* A whole exchange in LANE_GENERAL. The answer lasts until the lock is next released. */
corf_status comm_call(waiter *waiting, Wire__Request *request, slice payload, const call **answer);

/* Brings the view up to date, if the coordinator can be had within a second. */
corf_status comm_refresh(waiter *waiting);

/* A copy of an answer's frame, ended by a NUL, for corf_release(). `size` may be NULL. */
corf_status payload_copy(const call *answer, void **copy, size_t *size);

/* ---- options.c; without the lock ---- */

corf_status options_check_wire_type(corf_type type);

/* Checks the options, and fills in what the environment has to say. They point into `found`. */
corf_status options_complete(const corf_options *given, corf_options *options, discovery *found);

/* ---- operation.c, links.c, routes.c ---- */

/* Without the lock. They hold the plan. */
corf_status operation_new_read(corf_comm *comm, table *of, plan *keys, Wire__Read__Kind kind,
                               operation **made);
corf_status operation_new_write(corf_comm *comm, table *of, plan *keys, Wire__Write__Kind kind,
                                operation **made);

corf_status operation_new_scan(corf_comm *comm, table *of, uint32_t partition, operation **made);

/* Makes the shipment that begins with that run and that key, and takes what goes to one shard of
 * the runs up to `end`. */
shipment *operation_cut(const corf_comm *comm, operation *of, size_t first_run, size_t first_key,
                        size_t end);

static inline float *operation_values(const operation *of)
{
    return (float *)of->values.data;
}

/* On the wire. */
static inline size_t operation_row_bytes(const operation *of)
{
    return of->width * wire_type_size(of->type);
}

/* Rounds a write's values to its type, just before it is dispatched. */
void operation_pack(operation *write);

/* Needs no lock if it is not on its way. Takes NULL. */
void operation_free(operation *freed);

/* Allocates what a read is gathered in, and then puts rows there, from the plan's `first` on. */
corf_status operation_make_room(operation *of, buffer_pool *pool);
void operation_put_rows(operation *read, size_t first, const void *rows, size_t count,
                        corf_type type);

/* Copies a piece of a dense table, all of which is being copied. Needs no lock. */
void copy_of_table(const table *of, float *to, const float *from, size_t count);

/* Keeps a shipment's share of a read. */
corf_status operation_take_reply(shipment *answered, const Wire__Reply *reply,
                                 const packet *received, buffer_pool *pool);

/* Numbers an operation and puts it on its links. */
void links_dispatch(corf_comm *comm, operation *sent);

/* Takes a read off its links, if it is still there, and frees it. Takes NULL. */
void links_cancel(corf_comm *comm, operation *read);

/* Takes every shipment off its link, and lists them as they were dispatched. */
shipment *links_recall(corf_comm *comm);

/* These add to such a list. The first hangs up on a link, and takes all of its shipments. After
 * `owners` has changed, the second takes each link's from the first that has a run for another. */
shipment *links_close(corf_comm *comm, shard_link *link, shipment *recalled);
shipment *links_recall_misrouted(corf_comm *comm, shipment *recalled);

void links_reship(corf_comm *comm, shipment *recalled);

/* Forgets the writes, and begins every read again. */
void links_start_over(corf_comm *comm);

static inline peer_id link_peer(const corf_comm *comm, const shard_link *link)
{
    return PEER_COORDINATOR + 1 + (peer_id)(link - comm->links.items);
}

/* Adds to this thread's sentence which server has owed an answer longest. */
corf_status links_blame_silence(const corf_comm *comm, corf_status status);

corf_status routes_take_map(corf_comm *comm, slice packed);
void links_receive(corf_comm *comm, const packet *received, nanoseconds now);
nanoseconds links_tick(corf_comm *comm, nanoseconds now);

/* ---- key_slots.c: a push names the keys of the pull before it ---- */

/* When any operation is dispatched. */
void key_slots_prepare(corf_comm *comm, operation *sent);

/* When a read's shipment is sent, and when it is answered. */
void key_slots_offer(shard_link *link, const shipment *one, Wire__Read *read, nanoseconds now);
void key_slots_confirm(shard_link *link, const shipment *one, const Wire__Reply *reply);

/* Returns whether the write now names its keys, so that they can be left out. */
bool key_slots_name(shard_link *link, const shipment *one, Wire__Write *write, nanoseconds now);

/* ---- writes.c: from a write's acceptance to its acknowledgement ---- */

/* Waits for room in the queue. */
corf_status writes_make_room(waiter *waiting, const operation *next);

/* These take the write: it goes at once, or waits in its table's queue. */
void writes_send(corf_comm *comm, operation *write);
void writes_queue(corf_comm *comm, operation *write);

/* Sums queued pushes, `most` at a time, and sends until `in_flight` of the table's are out. */
void writes_release(corf_comm *comm, table *of, size_t most, size_t in_flight);

/* Sends a write, which it takes, and waits for that one alone. */
corf_status writes_perform(waiter *waiting, operation *write);

void writes_drop_queued(corf_comm *comm);

/* None may be on a link that is still to be used. */
void writes_drop_all(corf_comm *comm);
void writes_acknowledged(corf_comm *comm, operation *write);

/* A shard has refused one, for this thread's sentence. */
void writes_refused(corf_comm *comm, operation *write, corf_status status);

bool writes_done(const corf_comm *comm, uint64_t serial);
corf_status writes_await(waiter *waiting, uint64_t serial);

/* For that one alone, and not for those before it. */
corf_status writes_await_one(waiter *waiting, uint64_t serial);

/* ---- reads.c ---- */

/* Waits until a dispatched read is whole. */
corf_status read_await(waiter *waiting, const operation *read);

/* Makes a read the table's newest prefetch, and takes it. */
void read_ahead(corf_comm *comm, operation *read);

/* The prefetch of these keys, if nothing that the trainer must see has happened since. */
operation *read_take_ahead(corf_comm *comm, table *of, const plan *keys);

/* ---- tables.c ---- */

/* The table that an answer describes, which is added if it is new here. */
corf_status table_of_answer(corf_comm *comm, const call *answer, table **found);

/* Moves a handle on to the table that has its name now. CORF_NOT_FOUND if none of its shape has.
 * This asks the coordinator only when some table has been dropped since it last did. */
corf_status table_follow(waiter *waiting, corf_table *handle);

/* As comm_enter(), then follows, and waits until a dense table has its first values. */
corf_status table_enter(corf_table *handle, bool dense, const char *function);
corf_status table_await_values(waiter *waiting, table *of);

/* Tells the coordinator that the first values are in, unless a rollback has undone them. */
corf_status table_declare_values(waiter *waiting, table *of);
corf_status table_check_clicks(const table *of);

/* The plan for a call's keys, held. Works without the lock, and takes it again. */
corf_status table_plan(corf_comm *comm, table *of, const uint64_t *keys, size_t count, plan **made);
void table_close(corf_comm *comm, table *freed);

/* ---- pushes.c ---- */

/* Overwrites a dense table, and waits for that. */
corf_status assign_blocks(corf_comm *comm, table *of, const float *values);

/* Likewise for some whole rows. A dense table's keys are the numbers of its blocks. */
corf_status assign_rows(corf_comm *comm, table *of, const uint64_t *keys, size_t count,
                        const void *rows);

/* ---- batches.c ---- */

/* Gives the running loop's batches back, if there is one. */
corf_status loop_leave(waiter *waiting);
void loop_free(corf_batches *loop);

/* ---- rollback.c ---- */

/* The view has just told of one. */
void rollback_follow(corf_comm *comm);

/* Drops the step in progress if it began before the last rollback, and says whether it did. */
bool rollback_drop_step(corf_comm *comm);

/* CORF_ROLLED_BACK, with its sentence. */
corf_status rollback_announce(const corf_comm *comm);

/* Fails once after a rollback that has undone work outside batch loops. */
corf_status rollback_take_losses(corf_comm *comm);

/* Takes the result of a call that changes the job. In a loop, what was undone is done again. */
corf_status rollback_end_change(corf_comm *comm, corf_status status);

/* ---- checkpoints.c, scans.c ---- */

corf_status checkpoint_await(waiter *waiting, uint64_t *number);
void scan_free(corf_scan *scan);

/* As corf_scan_open() and corf_scan_next(), with the lock held. */
corf_status scan_open(corf_comm *comm, table *of, uint64_t since_step, corf_scan **scan);
corf_status scan_next(corf_scan *scan, const uint64_t **keys, const void **rows, size_t *count);

/* ---- peers.c; peers.h has the rest ---- */

/* Takes the packet if it is another communicator's. */
bool peers_receive(corf_comm *comm, const packet *received, nanoseconds now);
void peers_follow(corf_comm *comm);
nanoseconds peers_tick(corf_comm *comm, nanoseconds now);
void peers_free(corf_comm *comm);

/* Waits until the messages sent so far have arrived. Fails once if any could not. */
corf_status peers_flush(waiter *waiting);

/* Whether that would wait, or fail. */
bool peers_are_owed(const corf_comm *comm);

/* ---- figures.c ---- */

/* Takes any operation whose last answer has come. */
void figures_count(corf_comm *comm, const operation *done, nanoseconds now);

#endif
