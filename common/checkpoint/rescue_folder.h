/* A rescue is the checkpoint that servers write when no coordinator can lead one. These are its
 * files in the checkpoint folder; the two messages are framed as in
 * common/checkpoint/framed_file.h.
 *
 *   PROGRESS                   a checkpoint.Progress, which the coordinator keeps up to date
 *   RESCUING                   empty; a server holds a shared lock on it while it writes
 *   rescue/part-NNNN/          one shard's rows, under a random number
 *   rescue/part-NNNN.rescue    its checkpoint.Rescue, written last
 *
 * Whoever completes the rescue holds LOCK and RESCUING, adds a manifest, and renames rescue/ to be
 * the next checkpoint. Any thread may call these. */
#pragma once

#include "common/base/text.h"
#include "common/checkpoint/manifest.h"

/* ---- For the coordinator, which holds LOCK ---- */

corf_status rescue_write_progress(const char *dir, const void *packed, size_t size);
bool rescue_lacks_progress(const char *dir);

/* Removes a rescue that a newer checkpoint has superseded, unless a server is still writing. */
corf_status rescue_discard(const char *dir);

typedef struct rescue_result {
    uint64_t number;           /* of the new checkpoint */
    char inexact[REASON_SIZE]; /* as in its manifest */
    bool has_older;            /* the folder had a checkpoint before */
} rescue_result;

/* Makes a checkpoint of what the servers have saved. CORF_NOT_FOUND if there is no rescue,
 * CORF_CONFLICT while a server is writing, and CORF_UNAVAILABLE if it is not whole. */
corf_status rescue_complete_locked(const char *dir, rescue_result *result);

/* ---- For servers and commands ---- */

/* The same, and CORF_CONFLICT also if a coordinator has the folder. With `needs_every_server`, it
 * is CORF_UNAVAILABLE until all have saved: one that has not may still be taking writes. */
corf_status rescue_complete(const char *dir, bool needs_every_server, rescue_result *result);

/* False if the job is known to have ended well, to have been rescued, or to have gone on without
 * that server. */
bool rescue_needs_server(const char *dir, uint64_t server);

/* Gives the folder to write parts in. The caller closes `lock` when it has written all of them. */
corf_status rescue_begin(const char *dir, file_path *folder, int *lock);

/* Adds the packed checkpoint.Rescue of a part that is on disk. */
corf_status rescue_add(const char *dir, uint32_t part, const void *packed, size_t size);

/* Takes a part back, because its server is going to take writes again. */
corf_status rescue_withdraw(const char *dir, uint32_t part);
