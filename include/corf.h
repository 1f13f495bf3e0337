/* Corf: the trainer's side of a parameter server.
 *
 * A communicator joins a job, opens tables, pulls values and pushes gradients. Its thread sends
 * in the background. Handles are opaque, and any thread may call any function but corf_free()
 * at any time.
 *
 * A function that can fail returns a corf_status and leaves a message in corf_last_error().
 * Every wait ends within corf_options.timeout. The library never exits, prints or installs a
 * signal handler. In a forked child, calls on the parent's handles return CORF_FORKED.
 *
 * Structs can grow. Options begin with their size, which their _INIT macro sets; a program built
 * for a later version works with this one until it sets a field that this lacks. A field named
 * `reserved` must be 0.
 */
#ifndef CORF_H
#define CORF_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/* ---- Results ---- */

typedef enum corf_status {
    CORF_OK = 0,
    CORF_INVALID = 1,             /* a bad argument or message; nothing changed */
    CORF_NOT_FOUND = 2,           /* no such table, member or entry */
    CORF_CONFLICT = 3,            /* the call disagrees with what the job has fixed */
    CORF_TIMEOUT = 4,             /* a deadline passed */
    CORF_UNAVAILABLE = 5,         /* a process, or the job, is gone */
    CORF_RESTARTED = 6,           /* the peer has been restarted */
    CORF_ABORTED = 7,             /* corf_abort(), corf_stop(), or a batch that keeps failing */
    CORF_INTERRUPTED = 8,         /* corf_options.interrupted returned true */
    CORF_EVICTED = 9,             /* the job has gone on without this member */
    CORF_ROLLED_BACK = 10,        /* the job went back to a checkpoint */
    CORF_MEMBERSHIP_CHANGED = 11, /* in a collective, or in a job that is not elastic */
    CORF_LIMIT = 12,              /* past a documented limit or a memory budget */
    CORF_NO_MEMORY = 13,
    CORF_IO = 14,
    CORF_CORRUPT = 15,
    CORF_DENIED = 16,
    CORF_FORKED = 17, /* the handle belongs to the parent process */
    CORF_DONE = 18,   /* not a failure: a loop has no more to give */
} corf_status;

/* The error message of this thread's last failure. It is valid until its next call into Corf. */
const char *corf_last_error(void);

/* Sets corf_last_error() and returns `status`, for libraries built on this one. */
corf_status corf_set_error(corf_status status, const char *message);

/* "OK", "INVALID" and so on. */
const char *corf_status_name(corf_status status);

/* The library's version, as "MAJOR.MINOR.PATCH". */
const char *corf_version(void);

/* Frees a string or a value that a Corf function allocated for the caller. */
void corf_release(void *memory);

/* ---- Limits ---- */

#define CORF_MAX_DIM 65536
#define CORF_MAX_DENSE_VALUES (UINT64_C(1) << 36)
#define CORF_MAX_AXES 8
#define CORF_MAX_KEYS (UINT64_C(1) << 28)
#define CORF_MAX_TABLES 4096
#define CORF_MAX_NAME 255
#define CORF_MAX_TRAINERS 8192
#define CORF_MAX_PARTITIONS 4096
#define CORF_MAX_SCALARS 64
#define CORF_MAX_STATE (UINT64_C(16) << 20)

/* ---- The communicator ---- */

typedef struct corf_comm corf_comm;

typedef enum corf_mode {
    CORF_ASYNC = 0,      /* pushes are applied as they arrive */
    CORF_SYNC = 1,       /* pushes are staged, and applied together when the step commits */
    CORF_HALF_ASYNC = 2, /* a step's pushes are summed, and corf_step() waits until applied */
    CORF_GEO = 3,        /* pushes train a local copy, whose changes are exchanged */
} corf_mode;

/* Reads "sync", "async", "half_async" or "geo", in either case. */
corf_status corf_parse_mode(const char *name, corf_mode *mode);
const char *corf_mode_name(corf_mode mode);

typedef enum corf_role {
    CORF_TRAINER = 0,
    CORF_CLIENT = 1, /* no rank and no part in steps; its pushes are applied as in ASYNC */
} corf_role;

typedef enum corf_type {
    CORF_FLOAT32 = 0,
    CORF_FLOAT64 = 1,
    CORF_INT64 = 2,
    CORF_INT32 = 3, /* An allreduce takes neither this type nor the later ones. */
    CORF_FLOAT16 = 4,
    CORF_BFLOAT16 = 5,
    CORF_UINT8 = 6,
    CORF_BOOL = 7,
} corf_type;

/* Begin with CORF_OPTIONS_INIT. Times are in seconds. Strings are copied. */
typedef struct corf_options {
    size_t size;
    /* HOST:PORT, or file:PATH for a file that holds that; "local": a private cluster;
     * NULL: $CORF_COORDINATOR, or else the address that the launcher's variables give. */
    const char *coordinator;
    const char *name; /* in status and errors; NULL: "trainer-<rank>" or the like */
    corf_mode mode;
    corf_role role;
    int32_t rank;                  /* the launcher's; -1: from its variables, if any */
    int32_t world_size;            /* likewise */
    uint32_t max_merge;            /* ASYNC: at most this many queued pushes become one */
    uint32_t threads;              /* corf_step() waits for this many threads */
    int32_t staleness;             /* HALF_ASYNC: steps that the slowest may lag; -1: any */
    uint32_t geo_steps;            /* GEO: steps between exchanges */
    uint32_t batches_per_step;     /* SYNC: batches in a step of a batch loop */
    uint32_t max_attempts;         /* the job fails when a batch is given back this often */
    bool elastic;                  /* false: the launcher's ranks; a join or a leave fails all */
    double timeout;                /* of every wait */
    double first_progress_timeout; /* until the first step or heartbeat; 0: none */
    double progress_timeout;       /* between later ones; 0: none */
    uint64_t queue_bytes;          /* a push blocks while this much is unacknowledged */
    uint64_t geo_bytes;            /* GEO: bound on the local copy of the sparse tables */
    uint64_t mirror_bytes; /* bound on cached dense tables, of which a pull fetches only changes */
    /* A waiting thread calls this about 20 times a second, with no lock held. If it returns true,
     * the wait ends with CORF_INTERRUPTED. */
    bool (*interrupted)(void *context);
    void *context;
    /* Where other members reach this one. The port is opened only when it is first needed. */
    const char *listen;    /* HOST:PORT; NULL: $CORF_TRAINER_LISTEN, or 127.0.0.1:0 */
    const char *advertise; /* HOST; NULL: $CORF_TRAINER_ADVERTISE, or that of `listen` */
    /* The job's secret authenticates and encrypts every connection. */
    const char *secret_file; /* NULL: $CORF_SECRET_FILE, or none */
    bool no_encrypt;         /* authenticate only; also set by $CORF_NO_ENCRYPT */
    bool insecure;           /* with no secret, trust other users and hosts; or $CORF_INSECURE */
    corf_type wire_type;     /* of every table, until corf_table_set_wire_type() */
    /* Only for a "local" cluster, as the options of `corf run`. */
    const char *checkpoint_dir; /* NULL: its tables end with it */
    const char *run_name;
    const char *memory; /* such as "16G", beyond which rows go to disk; NULL: no limit */
} corf_options;

#define CORF_OPTIONS_INIT                                                                          \
    {                                                                                              \
        sizeof(corf_options), NULL, NULL, CORF_ASYNC, CORF_TRAINER, -1, -1, 16, 1, -1, 10, 0, 3,   \
            true, 300, 0, 0, UINT64_C(128) << 20, UINT64_C(1) << 30, UINT64_C(1) << 30, NULL,      \
            NULL, NULL, NULL, NULL, false, false, CORF_FLOAT32, NULL, NULL, NULL                   \
    }

/* The same defaults for bindings, which have no macros. `size` is their sizeof(corf_options). */
void corf_options_init(corf_options *options, size_t size);

/* Joins the job. Waits for its servers and, as a trainer, for its first trainers. */
corf_status corf_start(const corf_options *options, corf_comm **comm);

/* Flushes, leaves the job and wakes blocked callers. CORF_INVALID reports SYNC pushes that no
 * step committed, or an update that overflowed; the communicator has stopped all the same. A second
 * call does nothing. It also ends a "local" cluster, and fails if that cannot write its last
 * checkpoint. */
corf_status corf_stop(corf_comm *comm);

/* For a trainer that is about to leave with its work undone, as after an error: the run then
 * counts as interrupted, and the next job resumes it by itself. It does not wait. The trainer must
 * ask for no further batch. */
corf_status corf_interrupt_run(corf_comm *comm);

/* Frees the communicator with its tables and loops. If it still runs, it leaves first, as after
 * corf_drop_step(). No other call on them may be in progress. Takes NULL. */
void corf_free(corf_comm *comm);

/* False once it has stopped or failed for good. */
bool corf_is_running(corf_comm *comm);

/* Ranks run from 0 without gaps; a client's is -1. A join or a leave raises the generation. */
int32_t corf_rank(corf_comm *comm);
int32_t corf_world_size(corf_comm *comm);
uint64_t corf_generation(corf_comm *comm);

/* In SYNC this counts commits, and otherwise the finished steps of all trainers. It is at most
 * 100 ms old while the coordinator answers. */
uint64_t corf_global_step(corf_comm *comm);

/* How often the job has gone back to a checkpoint, after losing the last replica of some rows.
 * A batch loop then redoes its work. Outside one, the next corf_step() gives CORF_ROLLED_BACK, and
 * in SYNC and HALF_ASYNC drops its step. If this process may have lost other writes, the next
 * flush, barrier, checkpoint, batch or stop says so. */
uint64_t corf_rollbacks(corf_comm *comm);

/* The bytes sent to the servers and received from them. Retransmissions count, and headers do not.
 */
uint64_t corf_bytes_sent(corf_comm *comm);
uint64_t corf_bytes_received(corf_comm *comm);

/* The address of the job's coordinator, also of a "local" one. Owned by `comm`. */
const char *corf_coordinator(corf_comm *comm);

/* ---- Defining a table ---- */

typedef enum corf_optimizer_kind {
    CORF_SGD = 0,
    CORF_ADAGRAD = 1,
    CORF_ROWWISE_ADAGRAD = 2,
    CORF_ADAM = 3,
    CORF_FTRL = 4,
    CORF_SUM = 5, /* adds what is pushed */
    CORF_PADDLE_ADAGRAD = 6,
} corf_optimizer_kind;

/* Make one with a function below, which sets its kind's defaults, and then change what you need.
 * A field that the kind does not use must be 0. */
typedef struct corf_optimizer {
    corf_optimizer_kind kind;
    bool nesterov;    /* SGD with momentum */
    bool decoupled;   /* Adam: decay the weights as AdamW does */
    bool scale_stale; /* ASYNC: divide a gradient by its staleness */
    double lr;
    double momentum;               /* SGD */
    double weight_decay;           /* SGD, Adagrad, Adam */
    double initial_accumulator;    /* the Adagrads, FTRL */
    double eps;                    /* Adagrad, row-wise Adagrad, Adam */
    double beta1, beta2;           /* Adam */
    double l1, l2, beta;           /* FTRL */
    double min_weight, max_weight; /* bounds on updated weights; infinite for none */
    double reserved[4];
} corf_optimizer;

corf_optimizer corf_sgd(double lr);
corf_optimizer corf_adagrad(double lr);
corf_optimizer corf_rowwise_adagrad(double lr);
corf_optimizer corf_adam(double lr);
corf_optimizer corf_ftrl(double lr);
corf_optimizer corf_sum(void);
corf_optimizer corf_paddle_adagrad(double lr);

typedef enum corf_init_kind {
    CORF_ZEROS = 0,
    CORF_CONSTANT = 1, /* a */
    CORF_UNIFORM = 2,  /* from a up to b */
    CORF_NORMAL = 3,   /* mean a, standard deviation b */
    CORF_VALUES = 4,   /* dense tables: the array of the lowest rank that has one */
} corf_init_kind;

typedef struct corf_init {
    corf_init_kind kind;
    double a, b;
    const float *values; /* CORF_VALUES: copied; NULL leaves it to another trainer */
    double reserved[2];
} corf_init;

corf_init corf_zeros(void);
corf_init corf_constant(double value);
corf_init corf_uniform(double low, double high);
corf_init corf_normal(double mean, double std);
corf_init corf_values(const float *values);

/* A schedule multiplies the learning rate by a function of the global step, t. */
typedef enum corf_schedule_kind {
    CORF_FLAT = 0,                /* 1 */
    CORF_EXPONENTIAL = 1,         /* rate ^ (t / steps) */
    CORF_NATURAL_EXPONENTIAL = 2, /* exp(-rate * t / steps) */
    CORF_INVERSE_TIME = 3,        /* 1 / (1 + rate * t / steps) */
    CORF_COSINE = 4,              /* from 1 down to `rate` over `steps` */
    CORF_NOAM = 5,                /* rate * min(1 / sqrt(t + 1), (t + 1) / steps ^ 1.5) */
} corf_schedule_kind;

typedef struct corf_schedule {
    corf_schedule_kind kind;
    bool staircase; /* round t / steps down */
    double rate;
    uint64_t steps;
    uint64_t warmup_steps; /* first rise in a line to 1; t counts from the end of that */
    double reserved[2];
} corf_schedule;

/* The factor at `step`, the same bits on every machine. */
corf_status corf_schedule_factor(const corf_schedule *schedule, uint64_t step, double *factor);

typedef enum corf_reduce {
    CORF_REDUCE_MEAN = 0, /* SYNC divides by the step's slots, GEO by the live trainers */
    CORF_REDUCE_SUM = 1,
} corf_reduce;

#define CORF_SEED_FROM_NAME UINT64_MAX

/* Begin with CORF_TABLE_OPTIONS_INIT. All but the learning rate and the schedule is the table's
 * definition, on which everyone who opens it must agree. */
typedef struct corf_table_options {
    size_t size;
    uint32_t dim;                  /* sparse: values in a row */
    uint32_t axes;                 /* dense: how many of `shape` count; 0 is one value */
    uint64_t shape[CORF_MAX_AXES]; /* dense */
    corf_optimizer optimizer;
    corf_init init;
    corf_schedule schedule;
    uint64_t seed;
    corf_reduce reduce;
    /* The rest is for sparse tables, and off when 0. */
    uint32_t admit_after;     /* store a key at its Nth push */
    double admit_probability; /* or at each push, by this chance */
    uint64_t evict_after;     /* drop a row not written for this many global steps */
    uint64_t max_rows;        /* past this many, drop the least recently written */
    bool clicks;              /* keep show and click counts */
    uint8_t reserved[3];
    /* How the servers store the values: CORF_FLOAT32, or CORF_FLOAT16, which rounds each update
     * stochastically and holds at most 65504. State, arithmetic and all calls stay float32. */
    corf_type dtype;
} corf_table_options;

/* SGD at a rate of 0.01, from zeros. */
#define CORF_TABLE_OPTIONS_INIT corf_table_defaults()

void corf_table_options_init(corf_table_options *options, size_t size);

static inline corf_table_options corf_table_defaults(void)
{
    corf_table_options options;
    corf_table_options_init(&options, sizeof options);
    return options;
}

/* ---- Tables ---- */

typedef struct corf_table corf_table;

/* Create a table, or open it if it has this definition; CORF_CONFLICT shows both if not.
 * Each call makes a handle of its own, which lasts until corf_free(). */
corf_status corf_sparse_table(corf_comm *comm, const char *name, const corf_table_options *options,
                              corf_table **table);
corf_status corf_dense_table(corf_comm *comm, const char *name, const corf_table_options *options,
                             corf_table **table);

/* Opens a table, waiting up to `wait` seconds for someone to create it. */
corf_status corf_open_table(corf_comm *comm, const char *name, double wait, corf_table **table);

/* Whether the job has a table of this name. */
corf_status corf_has_table(corf_comm *comm, const char *name, bool *exists);

const char *corf_table_name(const corf_table *table);
bool corf_table_is_dense(const corf_table *table);

/* Fills in `options`, which the caller has initialised. A dense table is stored in blocks, and
 * `dim` is their width. */
corf_status corf_table_definition(corf_table *table, corf_table_options *options);

/* Rows stored in a sparse table; values in a dense one. */
corf_status corf_table_size(corf_table *table, uint64_t *size);

/* The rate belongs to this handle and travels, times the schedule, with its later pushes. */
double corf_table_lr(corf_table *table);
corf_status corf_table_set_lr(corf_table *table, double lr);

/* The type in which this communicator's later pulls and pushes of the table travel, by any handle:
 * CORF_FLOAT32, or rounded to the nearest CORF_BFLOAT16 or CORF_FLOAT16. A value too large for that
 * fails its call with CORF_INVALID. It changes no other call, and not the table's dtype. */
corf_type corf_table_wire_type(const corf_table *table);
corf_status corf_table_set_wire_type(corf_table *table, corf_type type);

/* Gives the table another optimizer, and this handle its rate. The values and click counts stay,
 * and so does the state if it has the same form. Unless the table has that optimizer already, its
 * rows are copied through this process, and the servers need room for both copies. Meanwhile it can
 * be read, and refuses writes. Every trainer may make the same call: one copies, and the others
 * wait. All handles follow the change. */
corf_status corf_table_set_optimizer(corf_table *table, const corf_optimizer *optimizer);

/* Removes every row, at once in every mode. A dense table reads as its initial values again, or as
 * zeros if those were CORF_VALUES. */
corf_status corf_table_clear(corf_table *table);

/* Removes the table from the job, and frees its name. Its handles then give CORF_NOT_FOUND, until
 * a table of that name and shape is made. */
corf_status corf_table_drop(corf_table *table);

/* The key for a piece of text: XXH3-64. A seed for each field keeps fields apart. */
uint64_t corf_key(const void *bytes, size_t size, uint64_t seed);

/* ---- Pulling and pushing ----
 *
 * Keys may come in any order and repeat. Values are `count` rows of `dim` floats; for a dense
 * table `count` is the number of its values. A push copies its input and returns; a NaN or an
 * infinity refuses it whole. A failure in the background is returned by the next call. */

/* A key with no row gives its initial value. No row is created. */
corf_status corf_pull_sparse(corf_table *table, const uint64_t *keys, size_t count, float *values);
corf_status corf_pull_dense(corf_table *table, float *values, size_t count);

typedef struct corf_pull_request {
    corf_table *table;
    const uint64_t *keys; /* NULL for a dense table */
    size_t count;
    float *values;
    bool *found; /* NULL, or for each key whether it has a row */
} corf_pull_request;

/* Pulls many tables in one round trip. In SYNC, all values are from the same step. */
corf_status corf_pull(corf_comm *comm, const corf_pull_request *requests, size_t count);

/* Bag b is a request's keys from offsets[b] up to offsets[b + 1]. */
typedef struct corf_bags {
    size_t count;
    const uint64_t *offsets; /* count + 1 of them, from 0 to the number of keys; NULL: no bags */
    const float *weights;    /* NULL, or a finite factor for each key, such as 1 / n for a mean */
} corf_bags;

/* As corf_pull(), with a corf_bags for each request. One that has offsets gets a row for each bag:
 * the sum of its keys' rows, or zeros. The servers add them up where that takes fewer bytes. In
 * SYNC the sum is always in the order given; otherwise its last bits may vary. */
corf_status corf_pull_bags(corf_comm *comm, const corf_pull_request *requests,
                           const corf_bags *bags, size_t count);

/* A hint that these keys, in this order, will be pulled soon; a table remembers the last 16. In
 * ASYNC, the pull may then give the values as they were at the hint, up to a second ago, unless a
 * later push of this trainer has been acknowledged. In SYNC the rows are fetched now and corrected
 * at the commit, so the pull need not wait, and it has the same bits as without the hint. */
corf_status corf_prefetch(corf_table *table, const uint64_t *keys, size_t count);

/* The gradients of a repeated key are summed in the order given. */
corf_status corf_push_sparse(corf_table *table, const uint64_t *keys, size_t count,
                             const float *gradients);
corf_status corf_push_dense(corf_table *table, const float *gradients, size_t count);

/* One table's share of corf_pull_many() or corf_push_many(), so that one array serves a model's
 * forward and backward passes. Fields that are not needed are 0. For keys [batch][fields] and rows
 * [batch][fields][dim], field f begins at keys + f and rows + f * dim, with the strides `fields`
 * and `fields * dim`. A dense table has no keys, strides or bags. */
typedef struct corf_lookup {
    corf_table *table;
    const uint64_t *keys;
    size_t count;
    float *values;          /* where a pull puts its rows */
    const float *gradients; /* the rows of a push */
    size_t key_stride;      /* key i is keys[i * key_stride]; 0 is as 1 */
    size_t row_stride;      /* the floats from one row's start to the next; 0 is as `dim` */
    /* With offsets, there is a row for each bag. A push gives each key the gradient of its bag,
     * times its weight. */
    corf_bags bags;
    bool *found; /* for a pull, as in a corf_pull_request */
    uint64_t reserved[3];
} corf_lookup;

/* As corf_pull_bags(). */
corf_status corf_pull_many(corf_comm *comm, const corf_lookup *lookups, size_t count);

/* As corf_prefetch() for each, but they travel together. It takes the array of the later pull, and
 * uses only its tables and keys. Dense tables are passed over. */
corf_status corf_prefetch_many(corf_comm *comm, const corf_lookup *lookups, size_t count);

/* Has the effect of a push for each, in order, but they travel together. If any has bad input,
 * nothing is pushed. */
corf_status corf_push_many(corf_comm *comm, const corf_lookup *lookups, size_t count);

/* Overwrite values and reset their optimizer state; of a repeated key, the last counts. These
 * and corf_remove() have taken effect when they return, in every mode. */
corf_status corf_assign_sparse(corf_table *table, const uint64_t *keys, size_t count,
                               const float *values, bool if_absent);
corf_status corf_assign_dense(corf_table *table, const float *values, size_t count);
corf_status corf_remove(corf_table *table, const uint64_t *keys, size_t count);

/* For tables with `clicks`: `counts` is a pair (shows, clicks) for each key. They are added to
 * stored rows only, and in SYNC belong to the step, after its gradients. */
corf_status corf_push_clicks(corf_table *table, const uint64_t *keys, size_t count,
                             const float *counts);
corf_status corf_pull_clicks(corf_table *table, const uint64_t *keys, size_t count, float *counts);

/* Multiplies every row's counts by `decay`, then removes the rows whose score,
 * 0.1 (shows - clicks) + clicks, is under `min_score`. */
corf_status corf_shrink(corf_table *table, double decay, double min_score);

/* ---- Steps ---- */

/* Ends this trainer's step. After CORF_TIMEOUT or CORF_INTERRUPTED, calling it again goes on
 * waiting for the same step. */
corf_status corf_step(corf_comm *comm);

/* Tells corf_step() to stop waiting for this thread, which is one of corf_options.threads. Once
 * all have withdrawn, it waits for all again. */
corf_status corf_withdraw(corf_comm *comm);

/* Discards the pushes of the unfinished step, in SYNC and HALF_ASYNC. */
corf_status corf_drop_step(corf_comm *comm);

/* Returns when all earlier pushes are acknowledged. */
corf_status corf_flush(corf_comm *comm);

/* Flushes, then waits until every trainer has called it or left. */
corf_status corf_barrier(corf_comm *comm);

/* ---- Batch loops ---- */

typedef struct corf_batches corf_batches;

#define CORF_ENDLESS UINT64_MAX
#define CORF_NEXT_EPOCH (-1)

/* Shares the numbers 0 to count - 1 among the trainers. With CORF_NEXT_EPOCH, this is the epoch
 * after the communicator's last, from 0. A communicator has one open loop at a time, and
 * refuses an epoch that it has passed. */
corf_status corf_batches_open(corf_comm *comm, uint64_t count, int64_t epoch, corf_batches **loop);

/* Ends the current batch as a step and gives the next. CORF_DONE when all are finished, by
 * whichever trainer. */
corf_status corf_batches_next(corf_batches *loop, uint64_t *batch);

/* Ends the step now, without taking the next batch. Leaving the loop then counts the current batch
 * as finished. In SYNC this waits for the commit, unless the step still needs this trainer, and a
 * batch is one step. In the other modes a batch may take any number. CORF_DONE may say that all
 * batches are finished. */
corf_status corf_batches_step(corf_batches *loop);

/* Names a batch that corf_batches_next() will give this trainer later, so that its data can be
 * read ahead. Never waits for other trainers: CORF_DONE when there is none for now.
 * corf_batches_next() may also give batches that were not reserved, and in another order. One call
 * for each batch costs no round trip, after the first. */
corf_status corf_batches_reserve(corf_batches *loop, uint64_t *batch);

/* Ends the loop for everyone. Batches that have begun are finished, and no more begin. */
corf_status corf_batches_stop(corf_batches *loop);

uint64_t corf_batches_epoch(const corf_batches *loop);

/* Frees the loop. Unfinished batches go back to the other trainers. Takes NULL. */
corf_status corf_batches_close(corf_batches *loop);

/* ---- Job-wide state: names to bytes, CORF_MAX_STATE in all ---- */

corf_status corf_state_set(corf_comm *comm, const char *name, const void *value, size_t size);
corf_status corf_state_remove(corf_comm *comm, const char *name);

/* The caller gives `*value` to corf_release(). */
corf_status corf_state_get(corf_comm *comm, const char *name, void **value, size_t *size);

/* The names in order, each ended by a NUL, `*size` bytes in all; for corf_release(). */
corf_status corf_state_names(corf_comm *comm, char **names, size_t *size);

/* ---- Checkpoints ---- */

/* Flushes, and returns when the job has a checkpoint of all that was acknowledged before the call;
 * in SYNC, of exactly one step. None is written if nothing has changed since the last. `number`
 * may be NULL. CORF_INVALID if the job has no --checkpoint-dir, or, with the checkpoint taken and
 * `number` set, if an update has overflowed. */
corf_status corf_checkpoint(corf_comm *comm, uint64_t *number);

/* ---- Full rows, with which corf_io.h saves and loads tables ---- */

typedef struct corf_scan corf_scan;

/* The bytes of a full row: `dim` floats, then the optimizer's state and any counts. Another
 * optimizer may change that, so ask after opening a scan. */
size_t corf_table_row_size(const corf_table *table);

/* Flushes, and takes a snapshot of the table while training goes on; in SYNC, of one step. With a
 * `since_step` above 0, it has only the rows that were written at that global step or later. */
corf_status corf_scan_open(corf_table *table, uint64_t since_step, corf_scan **scan);

/* Gives some full rows, in no set order, valid until the next call; CORF_DONE at the end. The keys
 * of a dense table are the numbers of its blocks, from 0. One thread at a time may use a scan. */
corf_status corf_scan_next(corf_scan *scan, const uint64_t **keys, const void **rows,
                           size_t *count);

/* The `since_step` with which a later scan gives every row that has changed after this one. */
uint64_t corf_scan_step(const corf_scan *scan);

/* Tells the job that all of a scan without a `since_step` is now safe in a file, so that the table
 * counts as saved until it changes. The file must have the full rows, with any optimizer state and
 * counts. corf_save() does this. */
corf_status corf_scan_mark_saved(corf_scan *scan);

/* Takes NULL. corf_free() closes those that are still open. */
void corf_scan_close(corf_scan *scan);

typedef enum corf_row_form {
    CORF_WHOLE_ROWS = 0,
    CORF_VALUES_ONLY = 1,          /* `dim` floats; the rest of the row is reset */
    CORF_VALUES_KEEPING_STATE = 2, /* `dim` floats; the rest of a stored row stays */
} corf_row_form;

/* Sets rows, or a dense table's blocks, as corf_assign_sparse() does. If a dense table awaits its
 * first values, these count as those once all its blocks have been set. */
corf_status corf_set_rows(corf_table *table, const uint64_t *keys, size_t count, const void *rows,
                          corf_row_form form, bool if_absent);

/* ---- Scalars to watch ---- */

/* Adds a value, such as a batch's loss, to the job's status, metrics and plots, which show means.
 * It travels with the next heartbeat, so this neither sends nor waits. A job may have
 * CORF_MAX_SCALARS names, of up to 63 bytes. A NaN or an infinity is shown as not finite. */
corf_status corf_report_scalar(corf_comm *comm, const char *name, double value);

/* ---- Health ---- */

/* Tells the job that the training loop is making progress. A step does so too. */
corf_status corf_heartbeat(corf_comm *comm);

/* A named section has its own time-out, in place of the one between heartbeats: `timeout`
 * seconds, or with 0 the calibrated one, if any. Sections may nest. */
corf_status corf_section_begin(corf_comm *comm, const char *name, double timeout);
corf_status corf_section_end(corf_comm *comm, const char *name);

/* Sets every trainer's time-outs to 5 times the longest that any trainer has taken so far, at
 * least `floor` seconds, averaged with what an earlier call found. */
corf_status corf_calibrate_timeouts(corf_comm *comm, double floor);

/* Probes a trainer or a server: CORF_OK, CORF_UNAVAILABLE (down), CORF_TIMEOUT (silent for
 * `timeout` seconds), CORF_RESTARTED (since this communicator last knew it) or CORF_NOT_FOUND. */
corf_status corf_check_peer(corf_comm *comm, const char *name, double timeout);

/* Makes blocked and later calls return CORF_ABORTED with `message`: this communicator's, or with
 * `job`, those of every trainer and client that has joined. A new start works. */
corf_status corf_abort(corf_comm *comm, const char *message, bool job);

/* ---- Looking at a job without joining it; only the address, time-out and secret count ---- */

/* Members, health, tables and recent events as JSON, for corf_release(). */
corf_status corf_job_status(const corf_options *options, char **json);

/* The same, after comparing all replicas of every row by checksum. Its "verified" has the result.
 */
corf_status corf_job_verify(const corf_options *options, char **json);

/* Returns when a server has handed its partitions to the others and has gone. Training goes on. So
 * does the handover, if this times out. */
corf_status corf_job_drain(const corf_options *options, const char *server);

/* Ends the job, after a checkpoint if it has a folder for them, and returns when its servers have
 * gone. If that checkpoint fails, they stay, with the tables. CORF_CONFLICT if the job has no
 * folder, and tables that no dump has saved; it then goes on. */
corf_status corf_job_stop(const corf_options *options);

typedef enum corf_ending {
    CORF_END_PLAIN = 0,       /* as corf_job_stop() */
    CORF_END_DISCARD = 1,     /* without a last checkpoint, whatever is lost */
    CORF_END_FINISHED = 2,    /* for a launcher: its trainers have all succeeded */
    CORF_END_INTERRUPTED = 3, /* for a launcher: they have not, so the next job resumes the run */
} corf_ending;

corf_status corf_job_end(const corf_options *options, corf_ending ending);

/* ---- Collectives, messages, stages and federated rounds ---- */

#include "corf_peers.h"

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
