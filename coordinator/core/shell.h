/* The plain values that pass between the coordinator's logic and the shell that does its I/O. */
#pragma once

#include "common/base/text.h"
#include "common/protocol/metrics.h"

typedef struct job_config {
    uint32_t servers, replicas, least_trainers, most_trainers;
    uint32_t partitions; /* 0: as many as the checkpoint has, or DEFAULT_PARTITIONS */
    nanoseconds heartbeat_timeout, orphan_timeout;
    uint64_t folder;              /* the identity of --checkpoint-dir, or 0 */
    const char *folder_path;      /* its absolute path, which outlives the job, or NULL */
    nanoseconds checkpoint_every; /* 0: only on request */
    uint32_t checkpoint_keep;     /* 0: all */
    bool has_fallback;            /* there is no `folder`, but one for tables that are unsaved */
    bool rereads_folder;          /* the shell takes folder_task.reread */
    char run_name[NAME_SIZE];     /* empty: none was given */
    bool exit_when_done;
    bool spare_servers; /* there may be more servers than partitions, as in the simulator */
    bool durable;       /* the shell stores disk entries */
} job_config;

typedef enum job_outcome {
    JOB_GOES_ON,
    JOB_DONE,
    JOB_FAILED,
    JOB_STALE, /* what was restored belongs to a job that is gone: erase it and begin anew */
} job_outcome;

/* A write to --data-dir. saved.proto lists the keys. */
typedef struct disk_entry {
    char key[NAME_SIZE + 16];
    slice value; /* with no owner, the key is to be deleted */
} disk_entry;

/* Work in the checkpoint folder. One field is set. */
typedef struct folder_task {
    uint64_t discard; /* the number of a partial checkpoint to remove */
    slice publish;    /* a packed manifest, valid until coordinator_published() */
    uint64_t verify;  /* a checkpoint that must still load; answered by coordinator_published() */
    bool reread;    /* complete any rescue, and give the last checkpoint to coordinator_reread() */
    slice progress; /* a packed checkpoint.Progress to store, valid until the next call */
} folder_task;

/* What the job has done since the last sample. */
typedef struct job_sample {
    double steps, rates[COUNTERS]; /* per second */
    scalars scalars;
} job_sample;
