/* The public calls that take no handle and reach no job. */
#include <stdlib.h>
#include <xxhash.h>

#include "common/base/error.h"

uint64_t corf_key(const void *bytes, size_t size, uint64_t seed)
{
    return XXH3_64bits_withSeed(bytes, bytes != NULL ? size : 0, seed);
}

const char *corf_last_error(void)
{
    return error_text();
}

corf_status corf_set_error(corf_status status, const char *message)
{
    return fail(status, "%s", message != NULL ? message : "");
}

const char *corf_status_name(corf_status status)
{
    return status_name(status);
}

const char *corf_version(void)
{
    return PACKAGE_VERSION;
}

void corf_release(void *memory)
{
    free(memory);
}
