/* A main() for the targets where there is no libFuzzer. It runs the files that it is given, or else
 * those in tests/fuzz/found/ that are named after the program. */
#include <glob.h>

#include "tests/fuzz/fuzz.h"

static void replay(const char *path)
{
    printf("%s\n", path);
    fflush(stdout);
    FILE *file = fopen(path, "rbe");
    INSIST(file != NULL && fseek(file, 0, SEEK_END) == 0);
    size_t size = (size_t)ftell(file);
    uint8_t *data = malloc(size);
    INSIST(data != NULL && fseek(file, 0, SEEK_SET) == 0 && fread(data, 1, size, file) == size);
    fclose(file);
    LLVMFuzzerTestOneInput(data, size);
    free(data);
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        replay(argv[i]);
    if (argc > 1)
        return 0;
    const char *source = getenv("CORF_SOURCE_DIR");
    char *pattern;
    glob_t found;
    INSIST(source != NULL && chdir(source) == 0);
    INSIST(asprintf(&pattern, "tests/fuzz/found/%s-*", program_invocation_short_name) > 0);
    INSIST(glob(pattern, 0, NULL, &found) == 0);
    for (size_t i = 0; i < found.gl_pathc; i++)
        replay(found.gl_pathv[i]);
    globfree(&found);
    free(pattern);
    return 0;
}
