#include "tools/process/util.h"

#include "common/program/printable.h"

#include <ftw.h>
#include <stdio.h>

void say(const char *format, ...)
{
    char text[ERROR_TEXT_SIZE];
    FORMAT_ARGUMENTS(text, format);
    print_error_line("corf run", text);
}

static int remove_entry(const char *path, const struct stat *file, int type, struct FTW *place)
{
    (void)file;
    (void)type;
    (void)place;
    remove(path);
    return 0;
}

void remove_folder(const char *path)
{
    nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}
