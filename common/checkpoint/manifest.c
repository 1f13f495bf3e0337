#include "common/checkpoint/manifest.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/checkpoint/framed_file.h"

/* A reader of version 1 would load dropped tables, and every replica in a rescued part. */
static const framed_file_kind manifests = {"CORFCKPT", 2, "manifest",
                                           &checkpoint__manifest__descriptor};

static const struct timespec start_of_time = {LONG_MIN, 0}, end_of_time = {LONG_MAX, LONG_MAX};

static bool is_sound_part(const Checkpoint__Part *part, uint32_t partitions)
{
    for (size_t i = 0; i < part->n_partitions; i++)
        if (part->partitions[i] >= partitions)
            return false;
    for (size_t i = 0; i < part->n_files; i++)
        if (strchr(part->files[i]->name, '/') != NULL)
            return false;
    return true;
}

static bool is_sound(const Checkpoint__Manifest *manifest)
{
    for (size_t i = 0; i < manifest->n_parts; i++)
        if (!is_sound_part(manifest->parts[i], manifest->partitions))
            return false;
    return manifest->parent < manifest->number && manifest->partitions <= CORF_MAX_PARTITIONS &&
           manifest->job != NULL;
}

corf_status checkpoint_manifest_unpack(const void *packed, size_t size,
                                       Checkpoint__Manifest **result)
{
    Checkpoint__Manifest *manifest = checkpoint__manifest__unpack(NULL, size, packed);
    if (manifest == NULL || !is_sound(manifest)) {
        checkpoint_manifest_free(manifest);
        return fail(CORF_CORRUPT, "the manifest is malformed");
    }
    *result = manifest;
    return CORF_OK;
}

void checkpoint_manifest_free(Checkpoint__Manifest *manifest)
{
    framed_file_free(manifest);
}

static corf_status manifest_path(file_path *path, const char *dir, uint64_t number)
{
    file_path folder;
    TRY(checkpoint_path(&folder, dir, number, CHECKPOINT_COMPLETE));
    return files_path(path, "%s/MANIFEST", folder.text);
}

corf_status checkpoint_manifest_read(const char *dir, uint64_t number,
                                     Checkpoint__Manifest **result)
{
    file_path path;
    void *message;
    TRY(manifest_path(&path, dir, number));
    corf_status status = framed_file_read(&manifests, path.text, &message);
    if (status != CORF_OK)
        return status == CORF_NOT_FOUND ? CORF_CORRUPT : status;
    Checkpoint__Manifest *manifest = message;
    if (!is_sound(manifest))
        status = fail(CORF_CORRUPT, "%s: the manifest is malformed", path.text);
    else if (manifest->number != number)
        status = fail(CORF_CORRUPT, "%s belongs to checkpoint %" PRIu64 ": its folder was renamed",
                      path.text, manifest->number);
    if (status == CORF_OK)
        *result = manifest;
    else
        checkpoint_manifest_free(manifest);
    return status;
}

corf_status checkpoint_complete(const char *dir, const char *draft, uint64_t number,
                                const void *packed, size_t size)
{
    file_path path;
    TRY(files_make_folder(draft));
    TRY(files_path(&path, "%s/MANIFEST", draft));
    TRY(framed_file_write(&manifests, path.text, packed, size));
    TRY(files_sync(draft));
    TRY(checkpoint_path(&path, dir, number, CHECKPOINT_COMPLETE));
    TRY(files_rename(draft, path.text));
    return files_sync(dir);
}

static corf_status prepend_link(const char *dir, uint64_t number, checkpoint_chain *chain)
{
    Checkpoint__Manifest **links = reallocarray(chain->links, chain->count + 1, sizeof *links);
    if (links == NULL)
        return fail_no_memory();
    chain->links = links;
    Checkpoint__Manifest *manifest = NULL;
    TRY(checkpoint_manifest_read(dir, number, &manifest));
    memmove(links + 1, links, chain->count++ * sizeof *links);
    links[0] = manifest;
    return CORF_OK;
}

corf_status checkpoint_chain_read(const char *dir, uint64_t number, checkpoint_chain *chain)
{
    *chain = (checkpoint_chain){0};
    corf_status status = prepend_link(dir, number, chain);
    while (status == CORF_OK && chain->links[0]->parent != 0) {
        uint64_t base = chain->links[0]->parent;
        status = fail_within(prepend_link(dir, base, chain),
                             "checkpoint %" PRIu64 " builds on checkpoint %" PRIu64, number, base);
    }
    if (status != CORF_OK)
        checkpoint_chain_free(chain);
    return status;
}

void checkpoint_chain_free(checkpoint_chain *chain)
{
    for (size_t i = 0; i < chain->count; i++)
        checkpoint_manifest_free(chain->links[i]);
    free(chain->links);
    *chain = (checkpoint_chain){0};
}

/* NFS answers stat() from a cache, and asks its server only when a file is opened. */
static corf_status describe_file(const char *path, struct stat *info)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return errno == ENOENT || errno == ESTALE ? fail(CORF_CORRUPT, "%s is missing", path)
                                                  : files_fail("read", path);
    corf_status status = fstat(descriptor, info) == 0 ? CORF_OK : files_fail("read", path);
    close(descriptor);
    return status;
}

static bool is_later(struct timespec a, struct timespec b)
{
    return a.tv_sec != b.tv_sec ? a.tv_sec > b.tv_sec : a.tv_nsec > b.tv_nsec;
}

/* Checks each file's size, and the checksums of those that were touched after `trusted_until`. */
static corf_status check_files(const char *folder, const Checkpoint__Part *part,
                               struct timespec trusted_until, const atomic_bool *interrupted)
{
    for (size_t i = 0; i < part->n_files; i++) {
        const Checkpoint__File *file = part->files[i];
        file_path path;
        struct stat info = {0};
        TRY(files_path(&path, "%s/%s", folder, file->name));
        TRY(describe_file(path.text, &info));
        if ((uint64_t)info.st_size != file->size)
            return fail(CORF_CORRUPT, "%s is damaged: it has %jd bytes and should have %" PRIu64,
                        path.text, (intmax_t)info.st_size, file->size);
        if (!is_later(info.st_ctim, trusted_until))
            continue;
        uint64_t size = 0;
        uint64_t hash = 0;
        TRY(files_hash(path.text, interrupted, &size, &hash));
        if (size != file->size || hash != file->hash)
            return fail(CORF_CORRUPT, "%s is damaged: its checksum is wrong", path.text);
    }
    return CORF_OK;
}

corf_status checkpoint_check_sizes(const char *folder, const Checkpoint__Part *part)
{
    return check_files(folder, part, end_of_time, NULL);
}

/* All sizes come first, so that a missing file is found without reading the others. */
corf_status checkpoint_check_contents(const char *folder, const Checkpoint__Part *part,
                                      const atomic_bool *interrupted)
{
    TRY(checkpoint_check_sizes(folder, part));
    return check_files(folder, part, start_of_time, interrupted);
}

static corf_status check_link(const char *dir, const Checkpoint__Manifest *manifest,
                              checkpoint_scrutiny scrutiny)
{
    file_path path;
    struct stat info = {0};
    TRY(manifest_path(&path, dir, manifest->number));
    TRY(describe_file(path.text, &info));
    for (size_t i = 0; i < manifest->n_parts; i++) {
        const Checkpoint__Part *part = manifest->parts[i];
        TRY(checkpoint_part_path(&path, dir, manifest->number, CHECKPOINT_COMPLETE, part->number));
        TRY(check_files(path.text, part,
                        scrutiny == CHECK_TOUCHED_FILES ? info.st_mtim : end_of_time, NULL));
    }
    return CORF_OK;
}

corf_status checkpoint_check(const char *dir, uint64_t number, checkpoint_scrutiny scrutiny)
{
    checkpoint_chain chain;
    corf_status status = checkpoint_chain_read(dir, number, &chain);
    for (size_t i = 0; status == CORF_OK && i < chain.count; i++)
        status = check_link(dir, chain.links[i], scrutiny);
    checkpoint_chain_free(&chain);
    return status;
}
