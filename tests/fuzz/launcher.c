/* What launchers put in the environment. The input is NAME=VALUE entries, each ended by a NUL. */
#include "common/launcher.h"

#include <string.h>

#include "tests/fuzz/fuzz.h"

enum { MOST_VARIABLES = 8 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *environment[MOST_VARIABLES + 1] = {0};
    for (size_t at = 0, count = 0; at < size && count < MOST_VARIABLES; count++) {
        environment[count] = strndup((const char *)data + at, size - at);
        INSIST(environment[count] != NULL);
        at += strlen(environment[count]) + 1;
    }
    int32_t rank, trainers;
    if (TAKES(launcher_rank(environment, &rank, &trainers)))
        INSIST(rank >= -1 && trainers >= -1);
    address meeting;
    const char *variable;
    if (TAKES(launcher_meeting(environment, &meeting, &variable))) {
        char text[ADDRESS_SIZE];
        address_format(&meeting, text);
        INSIST(address_check_remote(text) == CORF_OK);
    }
    for (char **entry = environment; *entry != NULL; entry++)
        free(*entry);
    return 0;
}
