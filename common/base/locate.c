#include "common/base/locate.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_runnable(const char *path)
{
    struct stat file;
    if (stat(path, &file) != 0)
        return false;
    errno = S_ISDIR(file.st_mode) ? EISDIR : EACCES;
    return S_ISREG(file.st_mode) && access(path, X_OK) == 0;
}

static bool is_in(const char *folder, const char *subfolder, const char *name, char path[PATH_MAX])
{
    return snprintf(path, PATH_MAX, "%s%s/%s", folder, subfolder, name) < PATH_MAX &&
           is_runnable(path);
}

static bool is_beside(const char *neighbour, const char *name, char path[PATH_MAX])
{
    char folder[PATH_MAX];
    if (!neighbour || !realpath(neighbour, folder))
        return false;
    *strrchr(folder, '/') = '\0';
    /* In a build tree libtool hides real files in .libs, and they run only through its scripts. */
    char *last = strrchr(folder, '/');
    if (last && strcmp(last, "/.libs") == 0)
        *last = '\0';
    return is_in(folder, "", name, path) || is_in(folder, "/../bin", name, path);
}

static bool is_on_path(const char *name, char path[PATH_MAX])
{
    const char *folders = getenv("PATH");
    if (!folders)
        folders = "/usr/bin:/bin";
    for (;;) {
        char folder[PATH_MAX];
        int length = (int)strcspn(folders, ":");
        snprintf(folder, sizeof folder, "%.*s", length, folders);
        if (is_in(length ? folder : ".", "", name, path))
            return true;
        if (!folders[length])
            return false;
        folders += length + 1;
    }
}

corf_status locate_program(const char *name, const char *neighbour, char path[PATH_MAX])
{
    const char *chosen = getenv("CORF_PROGRAM_DIR");
    if ((chosen && *chosen && is_in(chosen, "", name, path)) || is_beside(neighbour, name, path) ||
        is_in(CORF_BINDIR, "", name, path) || is_on_path(name, path))
        return CORF_OK;
    return fail(CORF_NOT_FOUND,
                "cannot find the program %s; put its folder on PATH or in CORF_PROGRAM_DIR", name);
}

corf_status locate_command(const char *name, char path[PATH_MAX])
{
    if (strchr(name, '/')) {
        if (!is_runnable(name))
            return fail(CORF_NOT_FOUND, "cannot run '%s': %s", name, strerror(errno));
        snprintf(path, PATH_MAX, "%s", name);
    } else if (!is_on_path(name, path)) {
        return fail(CORF_NOT_FOUND, "cannot run '%s': no such command on PATH%s", name,
                    access(name, F_OK) == 0 ? "; for the file here, put ./ before its name" : "");
    }
    return CORF_OK;
}
