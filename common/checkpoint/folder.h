/* The layout of the folder that --checkpoint-dir names, its identity, and listing its checkpoints.
 *
 *   IDENTITY                     a random number, in 16 hexadecimal digits and a newline
 *   LOCK                         empty; the coordinator holds a lock on it
 *   checkpoint-NNNNNN/           complete
 *     MANIFEST                   a checkpoint.Manifest (common/checkpoint/manifest.h)
 *     part-NNNN/                 the files that the manifest lists (kvstore/checkpoint/part.h)
 *   checkpoint-NNNNNN.partial/   being written or removed
 *   PROGRESS, RESCUING, rescue/  see common/checkpoint/rescue_folder.h
 *
 * Any thread may call these. */
#pragma once

#include "common/checkpoint/files.h"
#include "common/protocol/checkpoint.pb-c.h"

/* Creates the folder, and its identity if it has none. Two processes that get the same number,
 * which is never 0, see the same folder. */
corf_status checkpoint_folder_identity(const char *dir, uint64_t *identity);

/* Makes the folder and its identity again if they are gone or damaged. CORF_CONFLICT if another
 * job's checkpoints have taken their place. */
corf_status checkpoint_folder_restore(const char *dir, uint64_t identity);

/* Tells where checkpoints go now: to --spare-dir while that exists, and otherwise to `dir`. `spare`
 * may be NULL. */
corf_status checkpoint_folder_in_use(file_path *path, const char *dir, const char *spare);

/* How the coordinator begins its refusal of a stop that may be asked for again. */
#define STOP_REFUSAL "the job stays up, without its trainers"

typedef enum checkpoint_stage { CHECKPOINT_COMPLETE, CHECKPOINT_PARTIAL } checkpoint_stage;

corf_status checkpoint_path(file_path *path, const char *dir, uint64_t number,
                            checkpoint_stage stage);
corf_status checkpoint_part_path(file_path *path, const char *dir, uint64_t number,
                                 checkpoint_stage stage, uint32_t part);

/* The path of a part in a checkpoint's own folder, whatever that is called. */
corf_status checkpoint_part_in(file_path *path, const char *folder, uint32_t part);

/* The number in a name that checkpoint_path() ends with; 0 for any other name. */
uint64_t checkpoint_number_of(const char *name, checkpoint_stage stage);

typedef struct checkpoint_list {
    uint64_t *numbers; /* ascending; the caller frees them */
    size_t count;
} checkpoint_list;

corf_status checkpoint_folder_list(const char *dir, checkpoint_stage stage, checkpoint_list *list);

/* The highest number of a complete checkpoint, or 0. */
corf_status checkpoint_folder_latest(const char *dir, uint64_t *number);

/* Interprets a path that a user gave. If it is a folder of checkpoints, `number` is 0. If it is one
 * checkpoint, `dir` is the folder that it is in. */
corf_status checkpoint_locate(const char *path, file_path *dir, uint64_t *number);
