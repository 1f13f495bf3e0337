/* The modes' names, for corf.h. */
#include <strings.h>

#include "common/base/base.h"
#include "common/base/error.h"

static const char *const names[] = {
    [CORF_ASYNC] = "async",
    [CORF_SYNC] = "sync",
    [CORF_HALF_ASYNC] = "half_async",
    [CORF_GEO] = "geo",
};

const char *corf_mode_name(corf_mode mode)
{
    return (size_t)mode < COUNT_OF(names) ? names[mode] : "unknown";
}

corf_status corf_parse_mode(const char *name, corf_mode *mode)
{
    if (name == NULL || mode == NULL)
        return fail(CORF_INVALID, "corf_parse_mode: an argument is NULL");
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcasecmp(name, names[i]) == 0) {
            *mode = (corf_mode)i;
            return CORF_OK;
        }
    }
    return fail(CORF_INVALID, "there is no mode '%.64s'; use sync, async, half_async or geo", name);
}
