/* What every module of the coordinator stands on: the configuration, the time, the job's step and
 * life cycle, its log of events, and the writes that await the disk. */
#pragma once

#include <inttypes.h>

#include "coordinator/core/archive.h"
#include "coordinator/core/shell.h"

typedef LIST(uint64_t) number_list;

typedef struct job_event {
    nanoseconds at;
    char text[REASON_SIZE];
} job_event;

typedef struct job {
    job_config config;
    bool partitions_open; /* their number may yet be taken from a checkpoint */
    outbox *out;
    nanoseconds now; /* of the shell's call in progress */
    arena scratch;   /* for messages that are built during that call */

    uint64_t term, stamps; /* restarts, and stamps given out since the last one */
    uint64_t global_step, rollbacks;
    uint64_t batches_lost;   /* the last rollback that undid a batch loop which had ended */
    Wire__Settings settings; /* the trainers'; valid once `has_settings` */
    bool has_settings;

    failure failure;      /* no trainer can go on */
    bool data_lost;       /* nor can a client */
    bool stopping;        /* trainers and clients have been dismissed */
    bool must_stop;       /* the stop cannot be called off */
    bool stop_has_failed; /* the data was lost during the stop, before it was saved */
    bool releasing;       /* the servers are being told to exit */
    bool servers_rescue;  /* and to save their rows first, as there is no last checkpoint */
    job_outcome outcome;
    uint64_t revision; /* counts failures and stops */

    nanoseconds announce_at; /* when every member is sent a view; NEVER if there is no news */
    nanoseconds rested_at;   /* the earliest time for news that can wait */
    LIST(job_event) events;
    LIST(disk_entry) writes;
} job;

void job_init(job *self, const job_config *config, outbox *out);
void job_free(job *self);
void job_keep(job *self, archive *archive, Saved__Job *saved);

/* Begins a call from the shell, which frees what the last one left in `scratch`. */
void job_enter(job *self, nanoseconds now);

/* Logs a line, and keeps it for the status. */
void job_log(job *self, log_level level, const char *format, ...) PRINTF_LIKE(3);

/* Queues a write of the key that `format` gives, or with an empty slice, its deletion. */
void job_store(job *self, slice value, const char *format, ...) PRINTF_LIKE(3);
void job_store_message(job *self, const ProtobufCMessage *message, const char *format, ...)
    PRINTF_LIKE(3);

/* Forgets the first `count` writes, which the shell has stored. */
void job_drop_writes(job *self, size_t count);

/* The caller drops the slices that these two return. */
slice job_pack(job *self, const ProtobufCMessage *message);
slice job_copy(job *self, const void *data, size_t size);

/* Unpacks, into `scratch`, bytes that the coordinator has packed itself. */
void *job_unpack(job *self, const ProtobufCMessageDescriptor *type, slice packed);

/* A version for an announcement: higher than any before it, also of earlier terms. */
uint64_t job_stamp(job *self);

/* Has every member sent a view at the end of this turn. */
void job_announce(job *self);

/* The same for a trainer's arrival, which can wait. A larger job announces arrivals less often, so
 * that their cost for each newcomer does not grow with the job. */
void job_announce_arrival(job *self);

/* Whether an announcement is due. If so, the caller makes it, to that many members. */
bool job_take_announcement(job *self, size_t members);

void job_take_settings(job *self, const Wire__Settings *settings);

/* Has no effect if the configuration or a stored job has fixed their number. */
void job_suggest_partitions(job *self, uint32_t partitions);
void job_set_step(job *self, uint64_t step);
void job_count_rollback(job *self, bool loses_batches);

/* These only record a change of the life cycle; membership/departures.h and stopping.h carry it
 * out. The first two return false if it is no change. A failure takes this thread's message. */
bool job_mark_failed(job *self, corf_status status, bool data_lost);
bool job_mark_stopping(job *self, bool must_stop);
void job_call_off_stop(job *self);
void job_mark_releasing(job *self, bool servers_rescue);
void job_end(job *self, job_outcome outcome);

static inline bool job_is_sync(const job *self)
{
    return self->has_settings && self->settings.mode == CORF_SYNC;
}

static inline bool job_has_failed(const job *self)
{
    return self->failure.status != CORF_OK;
}

static inline bool job_has_folder(const job *self)
{
    return self->config.folder != 0;
}

static inline bool job_can_save(const job *self)
{
    return job_has_folder(self) || self->config.has_fallback;
}
