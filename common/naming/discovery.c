#include "common/naming/discovery.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/text.h"
#include "common/naming/launcher.h"

#define SCHEME "file:"

enum { MOST_FILE_BYTES = 1024 };

bool discovery_is_by_file(const char *name)
{
    return strncmp(name, SCHEME, strlen(SCHEME)) == 0;
}

/* An editor may have added a byte order mark, or blank lines. */
static corf_status parse_contents(char *text, size_t size, address *coordinator)
{
    if (size > MOST_FILE_BYTES || memchr(text, '\0', size) != NULL)
        return fail(CORF_INVALID, "it is not one line of UTF-8 with HOST:PORT");
    while (size > 0 && strchr(" \t\r\n", text[size - 1]) != NULL)
        size--;
    text[size] = '\0';
    text += strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    text += strspn(text, " \t\r\n");
    if (*text == '\0')
        return fail(CORF_UNAVAILABLE, "it is empty");
    if (strpbrk(text, "\r\n") != NULL)
        return fail(CORF_INVALID, "it has several lines, and a job has one coordinator");
    /* The text is not quoted, because the file may be the secret, by mistake. */
    if (address_parse_remote(text, coordinator) != CORF_OK)
        return fail(CORF_INVALID, "it does not hold HOST:PORT, as in node1:7400 or [::1]:7400");
    return CORF_OK;
}

static corf_status read_file(const char *path, address *coordinator)
{
    char text[MOST_FILE_BYTES + 1];
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    ssize_t size = file >= 0 ? pread(file, text, sizeof text, 0) : -1;
    int problem = errno;
    if (file >= 0)
        close(file);
    if (size >= 0)
        return parse_contents(text, (size_t)size, coordinator);
    bool may_appear = problem == ENOENT || problem == ESTALE;
    return fail(may_appear ? CORF_UNAVAILABLE : CORF_INVALID, "%s", strerror(problem));
}

corf_status discovery_look_up(const char *name, address *coordinator)
{
    if (!discovery_is_by_file(name))
        return address_parse(name, coordinator);
    return fail_within(read_file(name + strlen(SCHEME), coordinator), "%s", name);
}

/* The path is made absolute, as the program may change its folder before it is read again. */
static corf_status begin_with_file(const char *path, discovery *self)
{
    char folder[PATH_MAX] = "";
    if (path[0] == '\0')
        return fail(CORF_INVALID, "a path must follow '" SCHEME "'");
    if (path[0] != '/' && getcwd(folder, sizeof folder) == NULL)
        return fail(CORF_INVALID, "cannot tell where '%.300s' is: %s", path, strerror(errno));
    int length = snprintf(self->name, sizeof self->name, SCHEME "%s%s%s", folder,
                          path[0] != '/' ? "/" : "", path);
    if ((size_t)length - strlen(SCHEME) > CORF_MAX_NAME)
        return fail(CORF_INVALID, "the whole path of '%.300s' is longer than %d bytes", path,
                    CORF_MAX_NAME);
    return CORF_OK;
}

/* `port` is ":PORT" or NULL. */
static corf_status begin_with_launcher(const char *port, discovery *self)
{
    address rendezvous;
    corf_status status = launcher_rendezvous(environ, &rendezvous, &self->variable);
    if (status == CORF_NOT_FOUND && port != NULL)
        return fail(CORF_INVALID,
                    "'%.300s' has no host, and no launcher names one; write HOST:PORT", port);
    TRY(status);
    address_format(&rendezvous, self->name);
    if (port == NULL)
        return CORF_OK;
    *strrchr(self->name, ':') = '\0';
    text_append(self->name, sizeof self->name, "%s", port);
    return address_check_remote(self->name);
}

corf_status discovery_begin(const char *name, discovery *self)
{
    self->variable = NULL;
    if (name == NULL || strrchr(name, ':') == name)
        return begin_with_launcher(name, self);
    if (discovery_is_by_file(name))
        return begin_with_file(name + strlen(SCHEME), self);
    if (strchr(name, '/') != NULL && strchr(name, ':') == NULL)
        return fail(CORF_INVALID, "'%.300s' is not an address: for a file, write " SCHEME "PATH",
                    name);
    address parsed;
    TRY(address_parse_remote(name, &parsed));
    address_format(&parsed, self->name);
    return CORF_OK;
}

/* Something else than a plain file, such as /dev/stdout, must not be replaced. */
static bool write_whole(const char *path, const char *line)
{
    struct stat before;
    char draft[PATH_MAX];
    if (lstat(path, &before) == 0 && !S_ISREG(before.st_mode)) {
        errno = S_ISDIR(before.st_mode) ? EISDIR : EEXIST;
        return false;
    }
    errno = ENAMETOOLONG;
    bool fits = snprintf(draft, sizeof draft, "%s.XXXXXX", path) < (int)sizeof draft;
    int file = fits ? mkostemp(draft, O_CLOEXEC) : -1;
    if (file < 0)
        return false;
    bool written = fchmod(file, 0644) == 0 && dprintf(file, "%s\n", line) > 0;
    written = close(file) == 0 && written && rename(draft, path) == 0;
    int problem = errno;
    if (!written)
        unlink(draft);
    errno = problem;
    return written;
}

corf_status discovery_publish(const char *path, const address *coordinator)
{
    /* A slip of the hand must not cost the user a file, such as the secret. */
    struct stat before;
    if (lstat(path, &before) == 0 && S_ISREG(before.st_mode) &&
        read_file(path, &(address){0}) == CORF_INVALID)
        return fail(CORF_INVALID, "%s holds something else than an address; remove it first", path);
    char line[ADDRESS_SIZE];
    address_format(coordinator, line);
    if (!write_whole(path, line))
        return fail(CORF_IO, "cannot write %s: %s", path, strerror(errno));
    return CORF_OK;
}

void discovery_withdraw(const char *path, const address *coordinator)
{
    address current;
    if (read_file(path, &current) == CORF_OK && current.port == coordinator->port &&
        strcmp(current.host, coordinator->host) == 0)
        unlink(path);
}
