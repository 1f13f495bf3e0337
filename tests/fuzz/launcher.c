/* What launchers put in the environment. The input is NAME=VALUE entries, each ended by a NUL. */
#include "common/naming/launcher.h"

#include "tests/fuzz/fuzz.h"

enum { MOST_VARIABLES = 8 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *environment[MOST_VARIABLES + 1] = {0};
    split_texts(data, size, environment, MOST_VARIABLES);
    int32_t rank, trainers;
    if (TAKES(launcher_rank(environment, &rank, &trainers)))
        INSIST(rank >= -1 && trainers >= -1);
    address meeting;
    const char *variable;
    if (TAKES(launcher_rendezvous(environment, &meeting, &variable))) {
        char text[ADDRESS_SIZE];
        address_format(&meeting, text);
        INSIST(address_check_remote(text) == CORF_OK);
    }
    free_texts(environment);
    return 0;
}
