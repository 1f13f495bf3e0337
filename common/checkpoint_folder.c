#include "common/checkpoint_folder.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

static const char MAGIC[8] = {'C', 'O', 'R', 'F', 'C', 'K', 'P', 'T'};

enum {
    MANIFEST_VERSION = 1,
    HEAD_SIZE = sizeof MAGIC + sizeof(uint32_t),
    TAIL_SIZE = sizeof(uint64_t),
    IDENTITY_DIGITS = 16,
};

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

corf_status checkpoint_path(file_path *path, const char *dir, uint64_t number,
                            checkpoint_stage stage)
{
    return files_path(path, "%s/" NAME_FORMAT, dir, number, suffixes[stage]);
}

corf_status checkpoint_part_path(file_path *path, const char *dir, uint64_t number,
                                 checkpoint_stage stage, uint32_t part)
{
    return files_path(path, "%s/" NAME_FORMAT "/part-%04" PRIu32, dir, number, suffixes[stage],
                      part);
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

static corf_status open_envelope(const char *path, const uint8_t *bytes, size_t size,
                                 Checkpoint__Manifest **made)
{
    if (size < HEAD_SIZE + TAIL_SIZE || memcmp(bytes, MAGIC, sizeof MAGIC) != 0)
        return fail(CORF_CORRUPT, "%s is damaged: it does not begin as a manifest does", path);
    uint32_t version;
    uint64_t hash;
    memcpy(&version, bytes + sizeof MAGIC, sizeof version);
    memcpy(&hash, bytes + size - TAIL_SIZE, sizeof hash);
    if (le64toh(hash) != XXH3_64bits(bytes, size - TAIL_SIZE))
        return fail(CORF_CORRUPT, "%s is damaged: its checksum is wrong", path);
    if (le32toh(version) != MANIFEST_VERSION)
        return fail(CORF_CORRUPT, "%s is of version %" PRIu32 ", which needs a newer Corf", path,
                    le32toh(version));
    corf_status status =
        checkpoint_manifest_unpack(bytes + HEAD_SIZE, size - HEAD_SIZE - TAIL_SIZE, made);
    return status == CORF_OK ? status : fail_within(status, "%s", path);
}

static corf_status manifest_path(file_path *path, const char *dir, uint64_t number,
                                 checkpoint_stage stage)
{
    return files_path(path, "%s/" NAME_FORMAT "/MANIFEST", dir, number, suffixes[stage]);
}

corf_status checkpoint_manifest_read(const char *dir, uint64_t number, Checkpoint__Manifest **made)
{
    file_path path;
    uint8_t *bytes = NULL;
    size_t size = 0;
    TRY(manifest_path(&path, dir, number, CHECKPOINT_COMPLETE));
    corf_status status = files_read(path.text, INT32_MAX, &bytes, &size);
    if (status != CORF_OK)
        return status == CORF_NOT_FOUND ? CORF_CORRUPT : status;
    Checkpoint__Manifest *manifest = NULL;
    status = open_envelope(path.text, bytes, size, &manifest);
    free(bytes);
    TRY(status);
    if (manifest->number != number) {
        error_set("%s belongs to checkpoint %" PRIu64 ": its folder was renamed", path.text,
                  manifest->number);
        checkpoint_manifest_free(manifest);
        return CORF_CORRUPT;
    }
    *made = manifest;
    return CORF_OK;
}

corf_status checkpoint_manifest_write(const char *dir, uint64_t number, const void *packed,
                                      size_t size)
{
    file_path path;
    TRY(manifest_path(&path, dir, number, CHECKPOINT_PARTIAL));
    uint8_t *bytes = malloc(HEAD_SIZE + size + TAIL_SIZE);
    if (bytes == NULL)
        return fail_no_memory();
    uint32_t version = htole32(MANIFEST_VERSION);
    memcpy(bytes, MAGIC, sizeof MAGIC);
    memcpy(bytes + sizeof MAGIC, &version, sizeof version);
    memcpy(bytes + HEAD_SIZE, packed, size);
    uint64_t hash = htole64(XXH3_64bits(bytes, HEAD_SIZE + size));
    memcpy(bytes + HEAD_SIZE + size, &hash, sizeof hash);
    corf_status status = files_write(path.text, bytes, HEAD_SIZE + size + TAIL_SIZE);
    free(bytes);
    return status;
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

corf_status checkpoint_check_sizes(const char *folder, const Checkpoint__Part *part)
{
    for (size_t i = 0; i < part->n_files; i++) {
        file_path path;
        struct stat found;
        TRY(files_path(&path, "%s/%s", folder, part->files[i]->name));
        if (stat(path.text, &found) != 0)
            return errno == ENOENT ? fail(CORF_CORRUPT, "%s is missing", path.text)
                                   : files_fail("read", path.text);
        if ((uint64_t)found.st_size != part->files[i]->size)
            return fail(CORF_CORRUPT, "%s is damaged: it has %jd bytes and should have %" PRIu64,
                        path.text, (intmax_t)found.st_size, part->files[i]->size);
    }
    return CORF_OK;
}

corf_status checkpoint_check_contents(const char *folder, const Checkpoint__Part *part,
                                      const atomic_bool *interrupted)
{
    TRY(checkpoint_check_sizes(folder, part));
    for (size_t i = 0; i < part->n_files; i++) {
        file_path path;
        uint64_t size = 0;
        uint64_t hash = 0;
        TRY(files_path(&path, "%s/%s", folder, part->files[i]->name));
        TRY(files_hash(path.text, interrupted, &size, &hash));
        if (size != part->files[i]->size || hash != part->files[i]->hash)
            return fail(CORF_CORRUPT, "%s is damaged: its checksum is wrong", path.text);
    }
    return CORF_OK;
}
