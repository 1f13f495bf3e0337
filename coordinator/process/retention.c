#include "coordinator/process/retention.h"

#include <stdlib.h>

#include "common/checkpoint/manifest.h"

/* What the checkpoints that have been kept so far, newest first, ask of the older ones. */
typedef struct retention_needs {
    bool *bases;      /* by place in the list */
    uint32_t fulls;   /* that have been kept, and are whole */
    bool lacks_exact; /* the oldest so far is inexact */
} retention_needs;

corf_status retention_sweep(const char *dir, uint64_t last)
{
    checkpoint_list partial;
    TRY(checkpoint_folder_list(dir, CHECKPOINT_PARTIAL, &partial));
    failure first = {0};
    for (size_t i = 0; i < partial.count && partial.numbers[i] <= last; i++) {
        file_path path;
        corf_status status = checkpoint_path(&path, dir, partial.numbers[i], CHECKPOINT_PARTIAL);
        failure_keep(&first, status == CORF_OK ? files_remove(path.text) : status);
    }
    free(partial.numbers);
    return failure_raise(&first);
}

static corf_status retire(const char *dir, uint64_t number)
{
    file_path old_name;
    file_path new_name;
    TRY(checkpoint_path(&old_name, dir, number, CHECKPOINT_COMPLETE));
    TRY(checkpoint_path(&new_name, dir, number, CHECKPOINT_PARTIAL));
    TRY(files_remove(new_name.text));
    TRY(files_rename(old_name.text, new_name.text));
    return files_sync(dir);
}

static bool is_whole_and_full(const char *dir, const Checkpoint__Manifest *manifest)
{
    return manifest->parent == 0 && checkpoint_check(dir, manifest->number, CHECK_SIZES) == CORF_OK;
}

/* A manifest that cannot be read ends it if that checkpoint is to be kept, since there is no
 * telling what it needs. */
static corf_status consider(const char *dir, uint32_t keep, const checkpoint_list *checkpoints,
                            size_t at, retention_needs *wanted)
{
    bool is_kept = checkpoints->count - at <= keep || wanted->bases[at];
    Checkpoint__Manifest *manifest = NULL;
    corf_status status = checkpoint_manifest_read(dir, checkpoints->numbers[at], &manifest);
    if (status != CORF_OK)
        return is_kept || status != CORF_CORRUPT ? status : retire(dir, checkpoints->numbers[at]);
    bool is_exact = manifest->inexact[0] == '\0';
    bool counts_as_full = keep > 1 && wanted->fulls < 2 && is_whole_and_full(dir, manifest);
    is_kept |= counts_as_full || (wanted->lacks_exact && is_exact);
    if (is_kept) {
        wanted->fulls += counts_as_full;
        wanted->lacks_exact = !is_exact;
        for (size_t older = 0; older < at; older++)
            wanted->bases[older] |= checkpoints->numbers[older] == manifest->parent;
    }
    checkpoint_manifest_free(manifest);
    return is_kept ? CORF_OK : retire(dir, checkpoints->numbers[at]);
}

/* Newest first, so that a crash leaves no delta without its base. */
corf_status retention_retire(const char *dir, uint32_t keep)
{
    checkpoint_list checkpoints;
    if (keep == 0)
        return CORF_OK;
    TRY(checkpoint_folder_list(dir, CHECKPOINT_COMPLETE, &checkpoints));
    retention_needs wanted = {.bases = calloc(checkpoints.count + 1, sizeof *wanted.bases)};
    corf_status status = wanted.bases != NULL ? CORF_OK : fail_no_memory();
    for (size_t i = checkpoints.count; status == CORF_OK && i-- > 0;)
        status = consider(dir, keep, &checkpoints, i, &wanted);
    free(wanted.bases);
    free(checkpoints.numbers);
    return status;
}
