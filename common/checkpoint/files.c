#include "common/checkpoint/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

corf_status files_path(file_path *path, const char *format, ...)
{
    int length = FORMAT_ARGUMENTS(path->text, format);
    if (length < 0 || length >= (int)sizeof path->text)
        return fail(CORF_INVALID, "the path %.200s... is too long", path->text);
    return CORF_OK;
}

corf_status files_fail(const char *doing, const char *path)
{
    return fail(CORF_IO, "cannot %s %s: %s", doing, path, strerror(errno));
}

static corf_status make_one_folder(const char *path)
{
    struct stat info;
    if (mkdir(path, 0777) == 0)
        return CORF_OK;
    int reason = errno == EEXIST ? ENOTDIR : errno;
    if (stat(path, &info) == 0 && S_ISDIR(info.st_mode))
        return CORF_OK;
    errno = reason;
    return files_fail("create the folder", path);
}

corf_status files_make_folder(const char *path)
{
    if (path[0] == '\0')
        return fail(CORF_INVALID, "the name of the folder is empty");
    file_path parent;
    TRY(files_path(&parent, "%s", path));
    for (char *slash = parent.text; (slash = strchr(slash + 1, '/')) != NULL;) {
        *slash = '\0';
        TRY(make_one_folder(parent.text));
        *slash = '/';
    }
    return make_one_folder(path);
}

corf_status files_each(const char *folder, files_visitor *visit, void *context)
{
    DIR *listing = opendir(folder);
    if (listing == NULL)
        return files_fail("list", folder);
    corf_status status = CORF_OK;
    while (status == CORF_OK) {
        errno = 0;
        const struct dirent *entry = readdir(listing);
        if (entry == NULL) {
            status = errno == 0 ? CORF_OK : files_fail("list", folder);
            break;
        }
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            status = visit(context, folder, entry->d_name);
    }
    closedir(listing);
    return status;
}

static int remove_one(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)kind, (void)place;
    return remove(path) == 0 || errno == ENOENT ? 0 : (int)files_fail("remove", path);
}

corf_status files_remove(const char *path)
{
    int result = nftw(path, remove_one, 8, FTW_DEPTH | FTW_PHYS);
    if (result >= 0)
        return (corf_status)result;
    return errno == ENOENT ? CORF_OK : files_fail("remove", path);
}

bool files_is_missing(const char *path)
{
    return access(path, F_OK) != 0 && (errno == ENOENT || errno == ESTALE);
}

/* When an NFS server's reply is lost, the client asks again, and is told that the name is gone. */
corf_status files_rename(const char *from, const char *to)
{
    if (rename(from, to) == 0)
        return CORF_OK;
    int reason = errno;
    if (files_is_missing(from) && access(to, F_OK) == 0)
        return CORF_OK;
    errno = reason;
    return files_fail("create", to);
}

/* NFS grants a lock only on a descriptor that is open for that kind of access. */
corf_status files_lock(const char *path, int operation, int *descriptor, int *unsupported)
{
    *unsupported = 0;
    *descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (*descriptor < 0)
        return files_fail("open", path);
    if (flock(*descriptor, operation | LOCK_NB) == 0)
        return CORF_OK;
    if (errno != EWOULDBLOCK) {
        *unsupported = errno;
        return CORF_OK;
    }
    close(*descriptor);
    *descriptor = -1;
    return fail(CORF_CONFLICT, "another process has locked %s", path);
}

corf_status files_sync(const char *path)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return files_fail("open", path);
    /* Some file systems cannot sync a folder. */
    bool synced = fsync(descriptor) == 0 || errno == EINVAL;
    corf_status status = synced ? CORF_OK : files_fail("sync", path);
    close(descriptor);
    return status;
}

corf_status files_write(const char *path, const void *bytes, size_t size)
{
    FILE *file = fopen(path, "wbe");
    if (file == NULL)
        return files_fail("create", path);
    bool written =
        fwrite(bytes, 1, size, file) == size && fflush(file) == 0 && fsync(fileno(file)) == 0;
    corf_status status = written ? CORF_OK : files_fail("write", path);
    if (fclose(file) != 0 && written)
        return files_fail("write", path);
    return status;
}

corf_status files_replace(const char *path, const void *bytes, size_t size)
{
    file_path draft;
    TRY(files_path(&draft, "%s.new", path));
    corf_status status = files_write(draft.text, bytes, size);
    if (status == CORF_OK)
        return files_rename(draft.text, path);
    unlink(draft.text);
    return status;
}

static corf_status read_open(FILE *file, const char *path, size_t most, uint8_t **bytes,
                             size_t *size)
{
    struct stat info;
    if (fstat(fileno(file), &info) != 0)
        return files_fail("read", path);
    if ((uint64_t)info.st_size > most)
        return fail(CORF_CORRUPT, "%s is too large to be what its name says", path);
    uint8_t *read = malloc((size_t)info.st_size + 1);
    if (read == NULL)
        return fail_no_memory();
    *size = fread(read, 1, (size_t)info.st_size, file);
    if (ferror(file)) {
        corf_status status = files_fail("read", path);
        free(read);
        return status;
    }
    *bytes = read;
    return CORF_OK;
}

corf_status files_read(const char *path, size_t most, uint8_t **bytes, size_t *size)
{
    FILE *file = fopen(path, "rbe");
    if (file == NULL)
        return errno == ENOENT ? fail(CORF_NOT_FOUND, "%s is missing", path)
                               : files_fail("open", path);
    corf_status status = read_open(file, path, most, bytes, size);
    fclose(file);
    return status;
}

struct file_hasher {
    file_path path;
    int descriptor;
    uint64_t size;
    XXH3_state_t *state;
    uint8_t block[128 * KIB];
};

corf_status file_hasher_open(const char *path, file_hasher **hasher)
{
    file_hasher *self = malloc(sizeof *self);
    if (self == NULL)
        return fail_no_memory();
    self->size = 0;
    self->state = XXH3_createState();
    self->descriptor = open(path, O_RDONLY | O_CLOEXEC);
    corf_status status = self->descriptor < 0  ? files_fail("open", path)
                         : self->state == NULL ? fail_no_memory()
                                               : files_path(&self->path, "%s", path);
    if (status != CORF_OK) {
        file_hasher_free(self);
        return status;
    }
    XXH3_64bits_reset(self->state);
    posix_fadvise(self->descriptor, 0, 0, POSIX_FADV_SEQUENTIAL);
    *hasher = self;
    return CORF_OK;
}

corf_status file_hasher_read(file_hasher *self, const atomic_bool *interrupted)
{
    while (interrupted == NULL || !atomic_load(interrupted)) {
        ssize_t count = read(self->descriptor, self->block, sizeof self->block);
        if (count == 0)
            return CORF_OK;
        if (count < 0 && errno != EINTR)
            return files_fail("read", self->path.text);
        if (count > 0) {
            XXH3_64bits_update(self->state, self->block, (size_t)count);
            self->size += (uint64_t)count;
        }
    }
    return fail(CORF_INTERRUPTED, "interrupted while reading %s", self->path.text);
}

void file_hasher_result(const file_hasher *self, uint64_t *size, uint64_t *hash)
{
    *size = self->size;
    *hash = XXH3_64bits_digest(self->state);
}

void file_hasher_free(file_hasher *self)
{
    if (self == NULL)
        return;
    if (self->descriptor >= 0)
        close(self->descriptor);
    XXH3_freeState(self->state);
    free(self);
}

corf_status files_hash(const char *path, const atomic_bool *interrupted, uint64_t *size,
                       uint64_t *hash)
{
    file_hasher *hasher = NULL;
    corf_status status = file_hasher_open(path, &hasher);
    if (status == CORF_OK)
        status = file_hasher_read(hasher, interrupted);
    if (status == CORF_OK)
        file_hasher_result(hasher, size, hash);
    file_hasher_free(hasher);
    return status;
}
