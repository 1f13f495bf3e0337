#include "common/checkpoint/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

enum { IDENTITY_DIGITS = 16 };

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

/* Of several processes that race here, the first wins. Network file systems tend to lack
 * RENAME_NOREPLACE, and some others lack hard links, so both are tried. */
static corf_status rename_unless_present(const char *from, const char *to)
{
    if (renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE) == 0 || errno == EEXIST)
        return CORF_OK;
    return link(from, to) == 0 || errno == EEXIST ? CORF_OK : files_fail("create", to);
}

static corf_status create_identity(const char *dir, const char *path)
{
    uint64_t number;
    if (getrandom(&number, sizeof number, 0) != sizeof number)
        return files_fail("draw a number for", path);
    char text[IDENTITY_DIGITS + 2];
    snprintf(text, sizeof text, "%016" PRIx64 "\n", number | 1);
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
    /* The folder may be new too, so its parent is synced. If that cannot be read, the folder is
     * still usable. */
    file_path parent;
    if (files_path(&parent, "%s/..", dir) == CORF_OK)
        (void)files_sync(parent.text);
    return read_identity(path.text, identity);
}

corf_status checkpoint_folder_restore(const char *dir, uint64_t identity)
{
    file_path path;
    uint64_t stored = 0;
    TRY(files_path(&path, "%s/IDENTITY", dir));
    corf_status status = read_identity(path.text, &stored);
    if (status == CORF_OK && stored == identity)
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

corf_status checkpoint_folder_in_use(file_path *path, const char *dir, const char *spare)
{
    if (spare != NULL && realpath(spare, path->text) != NULL)
        return CORF_OK;
    return files_path(path, "%s", dir);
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

typedef struct folder_scan {
    checkpoint_stage stage;
    checkpoint_list list;
} folder_scan;

static corf_status list_entry(void *context, const char *folder, const char *name)
{
    (void)folder;
    folder_scan *self = context;
    uint64_t number = checkpoint_number_of(name, self->stage);
    if (number == 0)
        return CORF_OK;
    uint64_t *numbers = reallocarray(self->list.numbers, self->list.count + 1, sizeof *numbers);
    if (numbers == NULL)
        return fail_no_memory();
    size_t place = self->list.count++;
    for (; place > 0 && numbers[place - 1] > number; place--)
        numbers[place] = numbers[place - 1];
    numbers[place] = number;
    self->list.numbers = numbers;
    return CORF_OK;
}

corf_status checkpoint_folder_list(const char *dir, checkpoint_stage stage, checkpoint_list *list)
{
    folder_scan self = {.stage = stage};
    corf_status status = files_each(dir, list_entry, &self);
    if (status != CORF_OK)
        free(self.list.numbers);
    *list = status == CORF_OK ? self.list : (checkpoint_list){0};
    return status;
}

corf_status checkpoint_folder_latest(const char *dir, uint64_t *number)
{
    checkpoint_list complete;
    TRY(checkpoint_folder_list(dir, CHECKPOINT_COMPLETE, &complete));
    *number = complete.count > 0 ? complete.numbers[complete.count - 1] : 0;
    free(complete.numbers);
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
