/* What trainers do among themselves. This is a part of corf.h: include that. */
#ifndef CORF_PEERS_H
#define CORF_PEERS_H

#ifndef CORF_H
#error "include corf.h, and not corf_peers.h"
#endif

#define CORF_MAX_MESSAGE (UINT64_C(1) << 30)
#define CORF_MAX_TENSORS 1024
#define CORF_MAX_DEVICE 63

/* ---- Collectives ----
 *
 * All trainers make the same calls in the same order, outside batch loops, and all get the same
 * outcome. Calls that disagree give CORF_CONFLICT. When a trainer joins or leaves, one call gives
 * CORF_MEMBERSHIP_CHANGED on every trainer of the old group, and can be repeated. After
 * CORF_TIMEOUT or CORF_INTERRUPTED, the same call goes on waiting. `output` may be `input`, which a
 * failure leaves as it was. */

typedef enum corf_op {
    CORF_OP_MEAN = 0, /* of integers, rounded down */
    CORF_OP_SUM = 1,
    CORF_OP_MIN = 2,
    CORF_OP_MAX = 3,
} corf_op;

/* Every trainer gets the same bits. */
corf_status corf_allreduce(corf_comm *comm, const void *input, void *output, size_t count,
                           corf_type type, corf_op op);

/* Every trainer gets the root's input. All give one, since any may have become the root. */
corf_status corf_broadcast(corf_comm *comm, const void *input, void *output, size_t count,
                           corf_type type, int32_t root);

typedef struct corf_records {
    const void *data; /* end to end */
    const uint64_t *sizes;
    size_t count;
} corf_records;

/* A collective that deals all trainers' records out evenly and at random, each to exactly one. The
 * same records, ranks and seeds give the same deal. `*shuffled` is for corf_release(). */
corf_status corf_shuffle(corf_comm *comm, const corf_records *records, uint64_t seed,
                         corf_records **shuffled);

/* ---- Messages: once and in order, from one trainer to another ---- */

/* Copies the data and returns. Waits while that trainer has corf_options.queue_bytes of this one's
 * messages unread. A flush waits until they have arrived. If a trainer goes before that, the next
 * send or flush gives CORF_UNAVAILABLE. */
corf_status corf_send(corf_comm *comm, int32_t rank, const void *data, size_t size, uint64_t tag);

typedef struct corf_message {
    void *data; /* for corf_release() */
    size_t size;
    int32_t rank; /* the sender's, when it sent */
    uint64_t reserved[2];
} corf_message;

/* Takes the oldest message with that tag, from any trainer, waiting up to `timeout` seconds; with
 * -1, corf_options.timeout. CORF_UNAVAILABLE if there is none and the other trainers have gone. */
corf_status corf_recv(corf_comm *comm, uint64_t tag, double timeout, corf_message *message);

/* ---- Stages: a model cut into parts, each with its own workers ---- */

typedef struct corf_stage corf_stage;

/* Begin with CORF_STAGE_OPTIONS_INIT. */
typedef struct corf_stage_options {
    size_t size;
    const char *previous, *next; /* the names of its neighbours; NULL at either end */
    uint32_t in_flight;          /* the most unanswered micro-batches to send to any one worker */
    uint32_t reserved;
} corf_stage_options;

#define CORF_STAGE_OPTIONS_INIT                                                                    \
    {                                                                                              \
        sizeof(corf_stage_options), NULL, NULL, 2, 0                                               \
    }

void corf_stage_options_init(corf_stage_options *options, size_t size);

typedef struct corf_tensor {
    const char *name;
    corf_type type;
    uint32_t axes; /* how many of `shape` count */
    uint64_t shape[CORF_MAX_AXES];
    const void *data; /* row by row */
} corf_tensor;

typedef struct corf_micro_batch {
    uint64_t id;
    bool backward;              /* gradients from the next stage, not inputs from the previous */
    const corf_tensor *tensors; /* valid until the next corf_stage_recv() */
    size_t count;
    uint64_t reserved[2];
} corf_micro_batch;

/* Makes a trainer or a client a worker of one stage. The handle lasts until corf_free(). */
corf_status corf_stage_open(corf_comm *comm, const char *name, const corf_stage_options *options,
                            corf_stage **stage);

/* Copies a micro-batch for the least busy worker of the next stage, waiting until one has room. Its
 * gradients come back under `id`, which may be any number that is not in flight. */
corf_status corf_stage_forward(corf_stage *stage, uint64_t id, const corf_tensor *tensors,
                               size_t count);

/* Answers the inputs that came under `id`. Never waits. */
corf_status corf_stage_backward(corf_stage *stage, uint64_t id, const corf_tensor *gradients,
                                size_t count);

/* Gives gradients, or else inputs, to one thread at a time. It returns CORF_DONE when nothing is
 * in flight and any previous stage has ended. Unless it is in the first stage, the worker has then
 * stopped. It returns CORF_UNAVAILABLE, with the id, if corf_options.max_attempts workers of a
 * later stage have died with a micro-batch. A middle stage then need not send gradients for that.
 */
corf_status corf_stage_recv(corf_stage *stage, corf_micro_batch *batch);

/* Waits for the gradients of what is in flight, and takes no more. A stage ends when one of its
 * workers has stopped, the rest have stopped or gone, and every trainer has opened some stage. */
corf_status corf_stage_stop(corf_stage *stage);

/* ---- Federated rounds: SYNC steps of chosen trainers, averaged by their sample counts ---- */

typedef enum corf_selection {
    CORF_SELECT_ALL = 0,
    CORF_SELECT_RANDOM = 1,
    CORF_SELECT_FASTEST = 2, /* by compute, then by bandwidth */
    CORF_SELECT_CUSTOM = 3,  /* by corf_round_decide() */
} corf_selection;

/* Begin with CORF_ROUND_OPTIONS_INIT. All trainers must agree on them. */
typedef struct corf_round_options {
    size_t size;
    uint64_t rounds; /* the global step at which all finish; 0: none */
    corf_selection select;
    double share; /* RANDOM, FASTEST: of those that have reported */
    uint32_t local_steps;
    uint32_t quorum; /* the fewest updates that make a round */
    double deadline; /* seconds for reporting, and again for training */
    uint64_t seed;
} corf_round_options;

#define CORF_ROUND_OPTIONS_INIT                                                                    \
    {                                                                                              \
        sizeof(corf_round_options), 0, CORF_SELECT_ALL, 1, 1, 1, 60, 0                             \
    }

void corf_round_options_init(corf_round_options *options, size_t size);

typedef struct corf_round_report {
    const char *name;   /* the trainer's; only corf_round_reports() sets it */
    const char *device; /* may be NULL */
    uint64_t samples;   /* the weight of its update; a trainer with 0 is not chosen */
    double compute, bandwidth, loss, accuracy;
    double reserved[4];
} corf_round_report;

typedef enum corf_verdict { CORF_JOIN = 0, CORF_WAIT = 1, CORF_FINISH = 2 } corf_verdict;

typedef struct corf_round_order {
    corf_verdict verdict;
    uint32_t local_steps;
    uint64_t round;
    uint64_t reserved[2];
} corf_round_order;

/* Reports, and waits for the next round. After CORF_JOIN, pull, train, push the change and call
 * corf_step(), which gives CORF_CONFLICT if the round has closed without it. After CORF_TIMEOUT or
 * CORF_INTERRUPTED, calling it again goes on waiting, with the same report. When the job goes back
 * to a checkpoint, this or corf_step() gives CORF_ROLLED_BACK once: report again. */
corf_status corf_round_next(corf_comm *comm, const corf_round_options *options,
                            const corf_round_report *report, corf_round_order *order);

/* Waits until a round can be decided. Any member may call it. `*reports` is for corf_release().
 * CORF_DONE when the rounds are over. */
corf_status corf_round_reports(corf_comm *comm, uint64_t *round, corf_round_report **reports,
                               size_t *count);

typedef struct corf_round_choice {
    const char *name;
    corf_verdict verdict;
    uint32_t local_steps; /* 0: as the options say */
} corf_round_choice;

/* Opens the round. Trainers that are not named wait. CORF_ROLLED_BACK if the job has gone back to a
 * checkpoint since the reports were read. */
corf_status corf_round_decide(corf_comm *comm, uint64_t round, const corf_round_choice *choices,
                              size_t count);

#endif
