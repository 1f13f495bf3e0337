#include "common/discovery.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/launcher.h"
#include "common/text.h"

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
    if (address_check_remote(text) != CORF_OK) /* not quoted: it may be the secret, by mistake */
        return fail(CORF_INVALID, "it does not hold HOST:PORT, as in node1:7400 or [::1]:7400");
    return address_parse(text, coordinator);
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
    bool may_come = problem == ENOENT || problem == ESTALE;
    return fail(may_come ? CORF_UNAVAILABLE : CORF_INVALID, "%s", strerror(problem));
}

corf_status discovery_look_up(const char *name, address *coordinator)
{
    if (!discovery_is_by_file(name))
        return address_parse(name, coordinator);
    corf_status status = read_file(name + strlen(SCHEME), coordinator);
    return status == CORF_OK ? CORF_OK : fail_within(status, "%s", name);
}

/* The path is made absolute, as the program may change its folder before it is read again. */
static corf_status begin_with_file(const char *path, discovery *found)
{
    char folder[PATH_MAX] = "";
    if (path[0] == '\0')
        return fail(CORF_INVALID, "a path must follow '" SCHEME "'");
    if (path[0] != '/' && getcwd(folder, sizeof folder) == NULL)
        return fail(CORF_INVALID, "cannot tell where '%.300s' is: %s", path, strerror(errno));
    int length = snprintf(found->name, sizeof found->name, SCHEME "%s%s%s", folder,
                          path[0] != '/' ? "/" : "", path);
    if ((size_t)length - strlen(SCHEME) > CORF_MAX_NAME)
        return fail(CORF_INVALID, "the whole path of '%.300s' is longer than %d bytes", path,
                    CORF_MAX_NAME);
    corf_status status = discovery_look_up(found->name, &(address){0});
    return status == CORF_UNAVAILABLE ? CORF_OK : status;
}

/* `port` is ":PORT" or NULL. */
static corf_status begin_with_launcher(const char *port, discovery *found)
{
    address meeting;
    corf_status status = launcher_meeting(environ, &meeting, &found->variable);
    if (status == CORF_NOT_FOUND && port != NULL)
        return fail(CORF_INVALID,
                    "'%.300s' has no host, and no launcher names one; write HOST:PORT", port);
    TRY(status);
    address_format(&meeting, found->name);
    if (port == NULL)
        return CORF_OK;
    *strrchr(found->name, ':') = '\0';
    text_append(found->name, sizeof found->name, "%s", port);
    return address_check_remote(found->name);
}

corf_status discovery_begin(const char *given, discovery *found)
{
    found->variable = NULL;
    if (given == NULL || strrchr(given, ':') == given)
        return begin_with_launcher(given, found);
    if (discovery_is_by_file(given))
        return begin_with_file(given + strlen(SCHEME), found);
    if (strchr(given, '/') != NULL && strchr(given, ':') == NULL)
        return fail(CORF_INVALID, "'%.300s' is not an address: for a file, write " SCHEME "PATH",
                    given);
    address parsed;
    TRY(address_check_remote(given));
    TRY(address_parse(given, &parsed));
    address_format(&parsed, found->name);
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
    address found;
    if (read_file(path, &found) == CORF_OK && found.port == coordinator->port &&
        strcmp(found.host, coordinator->host) == 0)
        unlink(path);
}
