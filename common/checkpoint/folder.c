#include "common/checkpoint_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/checkpoint_envelope.h"

enum { IDENTITY_DIGITS = 16 };

/* A reader of version 1 would load dropped tables, and every copy in a rescued part. */
static const envelope_kind manifests = {"CORFCKPT", 2, "manifest",
                                        &checkpoint__manifest__descriptor};

#define NAME_FORMAT "checkpoint-%06" PRIu64 "%s"

static const char *const suffixes[] = {
    [CHECKPOINT_COMPLETE] = "", [CHECKPOINT_PARTIAL] = ".partial"};

static corf_status read_identity(const char *path, uint64_t *identity)
{
    uint8_t *bytes = NULL;
    size_t size = 0;
    TRY(files_read(path, KIB, &bytes, &size));
    char text[IDENTITY_DIGITS + 1] = "";
    if (size > 0)
        memcpy(text, bytes, MIN(size, (size_t)IDENTITY_DIGITS));
    free(bytes);
    *identity = strtoull(text, NULL, 16);
    if (strspn(text, "0123456789abcdef") != IDENTITY_DIGITS || *identity == 0)
        return fail(CORF_CORRUPT, "%s is damaged; remove it while no job uses the folder", path);
    return CORF_OK;
}

/* Of several processes that race here, the first wins. Network file systems tend to have only the
 * second way, and those without links only the first. */
static corf_status rename_unless_present(const char *from, const char *to)
{
    if (renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE) == 0 || errno == EEXIST)
        return CORF_OK;
    return link(from, to) == 0 || errno == EEXIST ? CORF_OK : files_fail("create", to);
}

static corf_status create_identity(const char *dir, const char *path)
{
    uint64_t drawn;
    if (getrandom(&drawn, sizeof drawn, 0) != sizeof drawn)
        return files_fail("draw a number for", path);
    char text[IDENTITY_DIGITS + 2];
    snprintf(text, sizeof text, "%016" PRIx64 "\n", drawn | 1);
    file_path draft;
    TRY(files_path(&draft, "%s.%.*s", path, IDENTITY_DIGITS, text));
    corf_status status = files_write(draft.text, text, strlen(text));
    if (status == CORF_OK)
        status = rename_unless_present(draft.text, path);
    unlink(draft.text);
    return status == CORF_OK ? files_sync(dir) : status;
}

corf_status checkpoint_folder_identity(const char *dir, uint64_t *identity)
{
    file_path path;
    TRY(files_path(&path, "%s/MANIFEST", dir));
    if (dir[0] != '\0' && access(path.text, F_OK) == 0)
        return fail(CORF_INVALID,
                    "%s is one checkpoint, not the folder that holds them; to resume from it, "
                    "copy it and those that it builds on into a new folder, and give that",
                    dir);
    TRY(files_make_folder(dir));
    TRY(files_path(&path, "%s/IDENTITY", dir));
    corf_status status = read_identity(path.text, identity);
    if (status != CORF_NOT_FOUND)
        return status;
    TRY(create_identity(dir, path.text));
    /* The folder may be new too. One within a parent that cannot be read is of use all the same. */
    file_path parent;
    if (files_path(&parent, "%s/..", dir) == CORF_OK)
        (void)files_sync(parent.text);
    return read_identity(path.text, identity);
}

corf_status checkpoint_folder_restore(const char *dir, uint64_t identity)
{
    file_path path;
    uint64_t found = 0;
    TRY(files_path(&path, "%s/IDENTITY", dir));
    corf_status status = read_identity(path.text, &found);
    if (status == CORF_OK && found == identity)
        return CORF_OK;
    if (status != CORF_OK && status != CORF_NOT_FOUND && status != CORF_CORRUPT)
        return status;
    TRY(files_make_folder(dir));
    uint64_t latest = 0;
    TRY(checkpoint_folder_latest(dir, &latest));
    if (status == CORF_OK && latest != 0)
        return fail(CORF_CONFLICT,
                    "%s now holds the checkpoints of another job; move it away, and this job "
                    "makes its own folder again",
                    dir);
    char text[IDENTITY_DIGITS + 2];
    snprintf(text, sizeof text, "%016" PRIx64 "\n", identity);
    TRY(files_replace(path.text, text, strlen(text)));
    return files_sync(dir);
}

corf_status checkpoint_path(file_path *path, const char *dir, uint64_t number,
                            checkpoint_stage stage)
{
    return files_path(path, "%s/" NAME_FORMAT, dir, number, suffixes[stage]);
}

corf_status checkpoint_part_path(file_path *path, const char *dir, uint64_t number,
                                 checkpoint_stage stage, uint32_t part)
{
    file_path folder;
    TRY(checkpoint_path(&folder, dir, number, stage));
    return checkpoint_part_in(path, folder.text, part);
}

corf_status checkpoint_part_in(file_path *path, const char *folder, uint32_t part)
{
    return files_path(path, "%s/part-%04" PRIu32, folder, part);
}

uint64_t checkpoint_number_of(const char *name, checkpoint_stage stage)
{
    const char *dash = strchr(name, '-');
    uint64_t number = dash != NULL ? strtoull(dash + 1, NULL, 10) : 0;
    char expected[64];
    snprintf(expected, sizeof expected, NAME_FORMAT, number, suffixes[stage]);
    return strcmp(name, expected) == 0 ? number : 0;
}

typedef struct lister {
    checkpoint_stage stage;
    checkpoint_list list;
} lister;

static corf_status list_entry(void *context, const char *folder, const char *name)
{
    (void)folder;
    lister *self = context;
    uint64_t number = checkpoint_number_of(name, self->stage);
    if (number == 0)
        return CORF_OK;
    uint64_t *numbers = reallocarray(self->list.numbers, self->list.count + 1, sizeof *numbers);
    if (numbers == NULL)
        return fail_no_memory();
    size_t at = self->list.count++;
    for (; at > 0 && numbers[at - 1] > number; at--)
        numbers[at] = numbers[at - 1];
    numbers[at] = number;
    self->list.numbers = numbers;
    return CORF_OK;
}

corf_status checkpoint_folder_list(const char *dir, checkpoint_stage stage, checkpoint_list *list)
{
    lister self = {.stage = stage};
    corf_status status = files_each(dir, list_entry, &self);
    if (status != CORF_OK)
        free(self.list.numbers);
    *list = status == CORF_OK ? self.list : (checkpoint_list){0};
    return status;
}

corf_status checkpoint_folder_latest(const char *dir, uint64_t *number)
{
    checkpoint_list all;
    TRY(checkpoint_folder_list(dir, CHECKPOINT_COMPLETE, &all));
    *number = all.count > 0 ? all.numbers[all.count - 1] : 0;
    free(all.numbers);
    return CORF_OK;
}

corf_status checkpoint_locate(const char *path, file_path *dir, uint64_t *number)
{
    if (realpath(path, dir->text) == NULL)
        return files_fail("open", path);
    char *slash = strrchr(dir->text, '/');
    if (checkpoint_number_of(slash + 1, CHECKPOINT_PARTIAL) != 0)
        return fail(CORF_INVALID, "%s is a checkpoint that was not finished", path);
    *number = checkpoint_number_of(slash + 1, CHECKPOINT_COMPLETE);
    if (*number != 0) {
        slash[slash == dir->text] = '\0';
        return CORF_OK;
    }
    file_path manifest;
    TRY(files_path(&manifest, "%s/MANIFEST", path));
    if (access(manifest.text, F_OK) == 0)
        return fail(CORF_INVALID,
                    "%s seems to be a checkpoint under another name: put it in a folder under "
                    "its own, checkpoint-NNNNNN, beside any that it builds on",
                    path);
    return files_path(dir, "%s", path);
}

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

corf_status checkpoint_manifest_unpack(const void *packed, size_t size, Checkpoint__Manifest **made)
{
    Checkpoint__Manifest *manifest = checkpoint__manifest__unpack(NULL, size, packed);
    if (manifest == NULL || !is_sound(manifest)) {
        checkpoint_manifest_free(manifest);
        return fail(CORF_CORRUPT, "the manifest is malformed");
    }
    *made = manifest;
    return CORF_OK;
}

void checkpoint_manifest_free(Checkpoint__Manifest *manifest)
{
    if (manifest != NULL)
        checkpoint__manifest__free_unpacked(manifest, NULL);
}

static corf_status manifest_path(file_path *path, const char *dir, uint64_t number)
{
    return files_path(path, "%s/" NAME_FORMAT "/MANIFEST", dir, number,
                      suffixes[CHECKPOINT_COMPLETE]);
}

corf_status checkpoint_manifest_read(const char *dir, uint64_t number, Checkpoint__Manifest **made)
{
    file_path path;
    void *message;
    TRY(manifest_path(&path, dir, number));
    corf_status status = envelope_read(&manifests, path.text, &message);
    if (status != CORF_OK)
        return status == CORF_NOT_FOUND ? CORF_CORRUPT : status;
    Checkpoint__Manifest *manifest = message;
    if (!is_sound(manifest))
        status = fail(CORF_CORRUPT, "%s: the manifest is malformed", path.text);
    else if (manifest->number != number)
        status = fail(CORF_CORRUPT, "%s belongs to checkpoint %" PRIu64 ": its folder was renamed",
                      path.text, manifest->number);
    if (status == CORF_OK)
        *made = manifest;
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
    TRY(envelope_write(&manifests, path.text, packed, size));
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
        status = prepend_link(dir, base, chain);
        if (status != CORF_OK)
            error_prefix("checkpoint %" PRIu64 " builds on checkpoint %" PRIu64, number, base);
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
static corf_status describe_file(const char *path, struct stat *found)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return errno == ENOENT || errno == ESTALE ? fail(CORF_CORRUPT, "%s is missing", path)
                                                  : files_fail("read", path);
    corf_status status = fstat(descriptor, found) == 0 ? CORF_OK : files_fail("read", path);
    close(descriptor);
    return status;
}

static corf_status check_size(const char *path, const Checkpoint__File *file, struct stat *found)
{
    TRY(describe_file(path, found));
    if ((uint64_t)found->st_size != file->size)
        return fail(CORF_CORRUPT, "%s is damaged: it has %jd bytes and should have %" PRIu64, path,
                    (intmax_t)found->st_size, file->size);
    return CORF_OK;
}

static corf_status check_hash(const char *path, const Checkpoint__File *file,
                              const atomic_bool *interrupted)
{
    uint64_t size = 0;
    uint64_t hash = 0;
    TRY(files_hash(path, interrupted, &size, &hash));
    if (size != file->size || hash != file->hash)
        return fail(CORF_CORRUPT, "%s is damaged: its checksum is wrong", path);
    return CORF_OK;
}

static bool is_later(struct timespec one, struct timespec other)
{
    return one.tv_sec != other.tv_sec ? one.tv_sec > other.tv_sec : one.tv_nsec > other.tv_nsec;
}

/* Checks every size, and with `written`, the contents of the files that were touched after it. */
static corf_status check_files(const char *folder, const Checkpoint__Part *part,
                               const struct timespec *written)
{
    for (size_t i = 0; i < part->n_files; i++) {
        file_path path;
        struct stat found = {0};
        TRY(files_path(&path, "%s/%s", folder, part->files[i]->name));
        TRY(check_size(path.text, part->files[i], &found));
        if (written != NULL && is_later(found.st_ctim, *written))
            TRY(check_hash(path.text, part->files[i], NULL));
    }
    return CORF_OK;
}

corf_status checkpoint_check_sizes(const char *folder, const Checkpoint__Part *part)
{
    return check_files(folder, part, NULL);
}

corf_status checkpoint_check_contents(const char *folder, const Checkpoint__Part *part,
                                      const atomic_bool *interrupted)
{
    TRY(checkpoint_check_sizes(folder, part));
    for (size_t i = 0; i < part->n_files; i++) {
        file_path path;
        TRY(files_path(&path, "%s/%s", folder, part->files[i]->name));
        TRY(check_hash(path.text, part->files[i], interrupted));
    }
    return CORF_OK;
}

static corf_status check_link(const char *dir, const Checkpoint__Manifest *manifest,
                              checkpoint_scrutiny scrutiny)
{
    file_path path;
    struct stat found = {0};
    TRY(manifest_path(&path, dir, manifest->number));
    TRY(describe_file(path.text, &found));
    for (size_t i = 0; i < manifest->n_parts; i++) {
        const Checkpoint__Part *part = manifest->parts[i];
        TRY(checkpoint_part_path(&path, dir, manifest->number, CHECKPOINT_COMPLETE, part->number));
        TRY(check_files(path.text, part, scrutiny == CHECK_TOUCHED_FILES ? &found.st_mtim : NULL));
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
