/* The file operations that checkpoints are made of, written to hold on network file systems too.
 * Every error message names its path. */
#pragma once

#include <limits.h>
#include <stdatomic.h>

#include "common/base/base.h"
#include "common/base/error.h"

typedef struct file_path {
    char text[PATH_MAX];
} file_path;

/* Formats a path, and fails if it is too long. `path` may not be among the arguments. */
corf_status files_path(file_path *path, const char *format, ...) PRINTF_LIKE(2);

/* Fails with CORF_IO, "cannot DOING PATH: " and the reason in errno. */
corf_status files_fail(const char *doing, const char *path);

/* Makes a folder and its parents. It may be there already. */
corf_status files_make_folder(const char *path);

/* Calls `visit` with each name in a folder, in no order, until it fails. */
typedef corf_status files_visitor(void *context, const char *folder, const char *name);
corf_status files_each(const char *folder, files_visitor *visit, void *context);

/* Removes a file, or a folder with all that it holds. It may be gone already. Follows no link. */
corf_status files_remove(const char *path);

/* Like rename(), to a name that is free. */
corf_status files_rename(const char *from, const char *to);

/* Whether the name is known not to exist. */
bool files_is_missing(const char *path);

/* Opens or creates the file, and takes flock()'s LOCK_SH or LOCK_EX on it without waiting. Closing
 * `descriptor` releases that. CORF_CONFLICT if another holds it. On a file system without locks it
 * succeeds, and sets `unsupported` to errno; otherwise that is 0. */
corf_status files_lock(const char *path, int operation, int *descriptor, int *unsupported);

/* Syncs a file or a folder to disk. */
corf_status files_sync(const char *path);

/* Overwrites the file, and syncs it. */
corf_status files_write(const char *path, const void *bytes, size_t size);

/* Replaces the file in one step, so that a reader never sees part of it. */
corf_status files_replace(const char *path, const void *bytes, size_t size);

/* The caller frees `bytes`. CORF_NOT_FOUND if it is missing, CORF_CORRUPT if over `most` bytes. */
corf_status files_read(const char *path, size_t most, uint8_t **bytes, size_t *size);

/* The XXH3-64 of a file, which may still be growing. */
typedef struct file_hasher file_hasher;

corf_status file_hasher_open(const char *path, file_hasher **hasher);

/* Reads on to the present end, unless `interrupted`, which may be NULL, becomes true. */
corf_status file_hasher_read(file_hasher *self, const atomic_bool *interrupted);
void file_hasher_result(const file_hasher *self, uint64_t *size, uint64_t *hash);

/* Takes NULL. */
void file_hasher_free(file_hasher *self);

/* Hashes a whole file in one call. */
corf_status files_hash(const char *path, const atomic_bool *interrupted, uint64_t *size,
                       uint64_t *hash);
