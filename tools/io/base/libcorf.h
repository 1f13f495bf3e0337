/* libcorf, libcorf-io and the `corf` command each link their own copy of common/base/error.c, so
 * each has its own error message for a thread. These carry a failure from one to the other. */
#pragma once

#include "common/base/error.h"

static inline corf_status from_libcorf(corf_status status)
{
    return status == CORF_OK ? CORF_OK : fail(status, "%s", corf_last_error());
}

static inline corf_status to_libcorf(corf_status status)
{
    return status == CORF_OK ? CORF_OK : corf_set_error(status, error_text());
}
