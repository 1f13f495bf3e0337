/* The folder that --checkpoint-dir names, and reading what it holds.
 *
 *   IDENTITY                     a random number, in 16 hexadecimal digits and a newline
 *   LOCK                         empty; the coordinator holds a lock on it
 *   checkpoint-NNNNNN/           complete
 *     MANIFEST                   a checkpoint.Manifest (common/checkpoint_envelope.h)
 *     part-NNNN/                 the files that the manifest lists (kvstore/checkpoint_part.h)
 *   checkpoint-NNNNNN.partial/   being written or removed
 *   PROGRESS, RESCUING, rescue/  see common/rescue_folder.h
 *
 * Any thread may call these. */
#ifndef CORF_COMMON_CHECKPOINT_FOLDER_H
#define CORF_COMMON_CHECKPOINT_FOLDER_H

#include "common/checkpoint.pb-c.h"
#include "common/checkpoint_files.h"

/* Creates the folder, and its identity if it has none. Two processes that get the same number,
 * which is never 0, see the same folder. */
corf_status checkpoint_folder_identity(const char *dir, uint64_t *identity);

/* Makes the folder and its identity again if they are gone or damaged. CORF_CONFLICT if another
 * job's checkpoints have taken their place. */
corf_status checkpoint_folder_restore(const char *dir, uint64_t identity);

typedef enum checkpoint_stage { CHECKPOINT_COMPLETE, CHECKPOINT_PARTIAL } checkpoint_stage;

corf_status checkpoint_path(file_path *path, const char *dir, uint64_t number,
                            checkpoint_stage stage);
corf_status checkpoint_part_path(file_path *path, const char *dir, uint64_t number,
                                 checkpoint_stage stage, uint32_t part);

/* Of a part in a checkpoint's own folder, whatever that is called. */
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

/* For a path that a user gave: either a folder of checkpoints, and then `number` is 0, or one of
 * those, and then `dir` is the folder that it is in. */
corf_status checkpoint_locate(const char *path, file_path *dir, uint64_t *number);

/* Refuses a manifest that contradicts itself. Free it with checkpoint_manifest_free(). */
corf_status checkpoint_manifest_unpack(const void *packed, size_t size,
                                       Checkpoint__Manifest **made);

/* Of a complete checkpoint. */
corf_status checkpoint_manifest_read(const char *dir, uint64_t number, Checkpoint__Manifest **made);

/* Writes the manifest into the folder `draft`, which holds the parts, and renames that to be the
 * complete checkpoint. All is synced. */
corf_status checkpoint_complete(const char *dir, const char *draft, uint64_t number,
                                const void *packed, size_t size);

/* Takes NULL. */
void checkpoint_manifest_free(Checkpoint__Manifest *manifest);

/* A full checkpoint and then its deltas, up to the one asked for. */
typedef struct checkpoint_chain {
    Checkpoint__Manifest **links;
    size_t count;
} checkpoint_chain;

/* After a failure the chain is empty. */
corf_status checkpoint_chain_read(const char *dir, uint64_t number, checkpoint_chain *chain);
void checkpoint_chain_free(checkpoint_chain *chain);

/* That the files of the part in `folder` are there, with their sizes. */
corf_status checkpoint_check_sizes(const char *folder, const Checkpoint__Part *part);

/* And with their checksums. `interrupted` may be NULL. */
corf_status checkpoint_check_contents(const char *folder, const Checkpoint__Part *part,
                                      const atomic_bool *interrupted);

typedef enum checkpoint_scrutiny {
    CHECK_SIZES,
    CHECK_TOUCHED_FILES, /* also reads each file that has been touched since its manifest */
} checkpoint_scrutiny;

/* That a complete checkpoint, and those that it builds on, are still there. */
corf_status checkpoint_check(const char *dir, uint64_t number, checkpoint_scrutiny scrutiny);

#endif
