/* A checkpoint's manifest (checkpoint.proto), which lists its files with their sizes and checksums.
 * A checkpoint is complete once its folder has a manifest and has been renamed, which is atomic. A
 * delta names its parent, so restoring one reads a chain of manifests. Any thread may call
 * these. */
#pragma once

#include "common/checkpoint/folder.h"

/* The error message about a checkpoint that cannot be loaded has this, and then names the folder.
 * `corf run` knows that failure from other corruption by these words. */
#define ROLLBACK_ADVICE "move those that `corf checkpoint --verify` finds damaged out of"

/* Refuses a manifest that contradicts itself. Free it with checkpoint_manifest_free(). */
corf_status checkpoint_manifest_unpack(const void *packed, size_t size,
                                       Checkpoint__Manifest **result);

/* Reads the manifest of a complete checkpoint. CORF_CORRUPT if it is missing or damaged. */
corf_status checkpoint_manifest_read(const char *dir, uint64_t number,
                                     Checkpoint__Manifest **result);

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

/* Checks that the files of the part in `folder` are there, and have the right sizes. */
corf_status checkpoint_check_sizes(const char *folder, const Checkpoint__Part *part);

/* Checks their checksums too. `interrupted` may be NULL. */
corf_status checkpoint_check_contents(const char *folder, const Checkpoint__Part *part,
                                      const atomic_bool *interrupted);

typedef enum checkpoint_scrutiny {
    CHECK_SIZES,
    CHECK_TOUCHED_FILES, /* also reads each file that has been touched since its manifest */
} checkpoint_scrutiny;

/* Checks that a complete checkpoint, and those that it builds on, are still there. */
corf_status checkpoint_check(const char *dir, uint64_t number, checkpoint_scrutiny scrutiny);
