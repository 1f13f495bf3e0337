#include "common/checkpoint/rescue_folder.h"

#include <poll.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/base/list.h"
#include "common/checkpoint/framed_file.h"
#include "common/checkpoint/rescue_plan.h"

/* Completing a rescue takes a few syncs, and a server that arrives meanwhile waits for that. */
enum { LOCK_TRIES = 200, LOCK_PAUSE_MILLISECONDS = 50 };

static const framed_file_kind progresses = {"CORFPROG", 1, "record of progress",
                                            &checkpoint__progress__descriptor};
static const framed_file_kind rescues = {"CORFRESC", 1, "rescued part",
                                         &checkpoint__rescue__descriptor};

static const char record_suffix[] = ".rescue";

/* What the folder holds of a rescue. */
typedef struct rescue_contents {
    const char *dir;
    file_path folder;
    Checkpoint__Progress *progress;
    Checkpoint__Manifest *last;
    LIST(Checkpoint__Rescue *) shards;
} rescue_contents;

static corf_status folder_path(file_path *path, const char *dir)
{
    return files_path(path, "%s/rescue", dir);
}

static corf_status record_path(file_path *path, const char *folder, uint32_t part)
{
    file_path rows;
    TRY(checkpoint_part_in(&rows, folder, part));
    return files_path(path, "%s%s", rows.text, record_suffix);
}

static corf_status take_lock(const char *dir, const char *name, int operation, int *descriptor)
{
    file_path path;
    TRY(files_path(&path, "%s/%s", dir, name));
    return files_lock(path.text, operation, descriptor, &(int){0});
}

corf_status rescue_write_progress(const char *dir, const void *packed, size_t size)
{
    file_path path;
    TRY(files_path(&path, "%s/PROGRESS", dir));
    return framed_file_write(&progresses, path.text, packed, size);
}

bool rescue_lacks_progress(const char *dir)
{
    file_path path;
    return files_path(&path, "%s/PROGRESS", dir) == CORF_OK && files_is_missing(path.text);
}

/* Returns NULL if the file is missing or damaged: the rows are worth saving all the same. */
static Checkpoint__Progress *read_progress(const char *dir)
{
    file_path path;
    void *message = NULL;
    if (files_path(&path, "%s/PROGRESS", dir) != CORF_OK ||
        framed_file_read(&progresses, path.text, &message) != CORF_OK)
        return NULL;
    Checkpoint__Progress *progress = message;
    if (progress->job != NULL || progress->n_servers == 0)
        return progress;
    framed_file_free(progress);
    return NULL;
}

bool rescue_needs_server(const char *dir, uint64_t server)
{
    Checkpoint__Progress *progress = read_progress(dir);
    bool is_needed = rescue_counts_on(progress, server);
    framed_file_free(progress);
    return is_needed;
}

corf_status rescue_begin(const char *dir, file_path *folder, int *lock)
{
    TRY(folder_path(folder, dir));
    TRY(files_make_folder(dir));
    corf_status status = take_lock(dir, "RESCUING", LOCK_SH, lock);
    for (int tries = 1; status == CORF_CONFLICT && tries < LOCK_TRIES; tries++) {
        poll(NULL, 0, LOCK_PAUSE_MILLISECONDS);
        status = take_lock(dir, "RESCUING", LOCK_SH, lock);
    }
    return status;
}

corf_status rescue_add(const char *dir, uint32_t part, const void *packed, size_t size)
{
    file_path folder;
    file_path path;
    TRY(folder_path(&folder, dir));
    TRY(files_make_folder(folder.text));
    TRY(record_path(&path, folder.text, part));
    TRY(framed_file_write(&rescues, path.text, packed, size));
    TRY(files_sync(folder.text));
    return files_sync(dir);
}

corf_status rescue_withdraw(const char *dir, uint32_t part)
{
    file_path folder;
    file_path path;
    TRY(folder_path(&folder, dir));
    TRY(record_path(&path, folder.text, part));
    TRY(files_remove(path.text));
    TRY(checkpoint_part_in(&path, folder.text, part));
    return files_remove(path.text);
}

corf_status rescue_discard(const char *dir)
{
    file_path folder;
    int lock;
    TRY(folder_path(&folder, dir));
    if (files_is_missing(folder.text))
        return CORF_OK;
    corf_status status = take_lock(dir, "RESCUING", LOCK_EX, &lock);
    if (status != CORF_OK)
        return status == CORF_CONFLICT ? CORF_OK : status;
    status = files_remove(folder.text);
    close(lock);
    return status;
}

static corf_status check_part(const char *folder, const Checkpoint__Part *part)
{
    file_path path;
    if (part == NULL)
        return CORF_OK;
    TRY(checkpoint_part_in(&path, folder, part->number));
    return checkpoint_check_sizes(path.text, part);
}

/* A part that is damaged is left out, since another replica may make up for it. */
static corf_status read_shard(void *context, const char *folder, const char *name)
{
    rescue_contents *contents = context;
    const char *dot = strrchr(name, '.');
    if (dot == NULL || strcmp(dot, record_suffix) != 0)
        return CORF_OK;
    file_path path;
    void *message;
    TRY(files_path(&path, "%s/%s", folder, name));
    corf_status status = framed_file_read(&rescues, path.text, &message);
    Checkpoint__Rescue *shard = message;
    if (status == CORF_OK)
        status = check_part(folder, shard->part);
    if (status == CORF_OK && !list_push(&contents->shards, shard))
        status = fail_no_memory();
    if (status != CORF_OK)
        framed_file_free(shard);
    return status == CORF_CORRUPT || status == CORF_NOT_FOUND ? CORF_OK : status;
}

/* A server may still be writing under the number of a partial checkpoint. */
static corf_status choose_number(const char *dir, uint64_t latest, uint64_t *number)
{
    checkpoint_list partial;
    TRY(checkpoint_folder_list(dir, CHECKPOINT_PARTIAL, &partial));
    *number = MAX(latest, partial.count > 0 ? partial.numbers[partial.count - 1] : 0) + 1;
    free(partial.numbers);
    return CORF_OK;
}

/* Leaves only what the manifest lists. The checkpoint is complete whether or not this succeeds. */
static corf_status remove_unlisted(void *context, const char *folder, const char *name)
{
    const Checkpoint__Manifest *manifest = context;
    file_path path;
    TRY(files_path(&path, "%s/%s", folder, name));
    bool is_listed = strcmp(name, "MANIFEST") == 0;
    for (size_t i = 0; i < manifest->n_parts && !is_listed; i++) {
        file_path part;
        TRY(checkpoint_part_in(&part, folder, manifest->parts[i]->number));
        is_listed = strcmp(part.text, path.text) == 0;
    }
    return is_listed ? CORF_OK : files_remove(path.text);
}

static corf_status publish(const rescue_contents *contents, const uint8_t *packed, size_t size,
                           rescue_result *result)
{
    Checkpoint__Manifest *manifest = NULL;
    TRY(checkpoint_manifest_unpack(packed, size, &manifest));
    TEXT_COPY(result->inexact, manifest->inexact);
    corf_status status =
        checkpoint_complete(contents->dir, contents->folder.text, result->number, packed, size);
    file_path folder;
    if (status == CORF_OK &&
        checkpoint_path(&folder, contents->dir, result->number, CHECKPOINT_COMPLETE) == CORF_OK) {
        (void)rescue_write_progress(contents->dir, NULL, 0); /* it counts on no server any more */
        (void)files_each(folder.text, remove_unlisted, manifest);
    }
    checkpoint_manifest_free(manifest);
    return status;
}

static corf_status assemble(rescue_contents *contents, bool needs_every_server,
                            rescue_result *result)
{
    uint64_t latest = 0;
    TRY(checkpoint_folder_latest(contents->dir, &latest));
    TRY(choose_number(contents->dir, latest, &result->number));
    result->has_older = latest != 0;
    if (latest != 0)
        (void)checkpoint_manifest_read(contents->dir, latest,
                                       &contents->last); /* a rescue can do without */
    contents->progress = read_progress(contents->dir);
    TRY(files_each(contents->folder.text, read_shard, contents));
    rescue_sources sources = {contents->progress,
                              contents->last != NULL ? contents->last->job : NULL,
                              contents->shards.items, contents->shards.count};
    if (needs_every_server && !rescue_has_every_shard(&sources))
        return fail(CORF_UNAVAILABLE, "some other server has not saved its rows yet");
    uint8_t *packed = NULL;
    size_t size = 0;
    TRY(rescue_plan(&sources, result->number, &packed, &size));
    corf_status status = publish(contents, packed, size, result);
    free(packed);
    return status;
}

static corf_status find_folder(const char *dir, file_path *folder)
{
    TRY(folder_path(folder, dir));
    return files_is_missing(folder->text) ? fail(CORF_NOT_FOUND, "%s holds no rescue", dir)
                                          : CORF_OK;
}

static corf_status complete(const char *dir, bool needs_every_server, rescue_result *result)
{
    rescue_contents contents = {.dir = dir};
    int lock;
    TRY(find_folder(dir, &contents.folder));
    corf_status status = take_lock(dir, "RESCUING", LOCK_EX, &lock);
    if (status != CORF_OK)
        return status == CORF_CONFLICT ? fail(status, "a server is still saving its rows") : status;
    status = assemble(&contents, needs_every_server, result);
    if (status == CORF_NOT_FOUND && files_remove(contents.folder.text) == CORF_OK)
        error_set("%s held no rescue that is newer than its last checkpoint", dir);
    close(lock);
    EACH (shard, &contents.shards)
        framed_file_free(*shard);
    free(contents.shards.items);
    framed_file_free(contents.progress);
    checkpoint_manifest_free(contents.last);
    return status;
}

corf_status rescue_complete_locked(const char *dir, rescue_result *result)
{
    return complete(dir, false, result);
}

corf_status rescue_complete(const char *dir, bool needs_every_server, rescue_result *result)
{
    int lock;
    TRY(find_folder(dir, &(file_path){0}));
    TRY(take_lock(dir, "LOCK", LOCK_EX, &lock));
    corf_status status = complete(dir, needs_every_server, result);
    close(lock);
    return status;
}
