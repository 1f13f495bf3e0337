/* The job as JSON, for `corf status` and the pages. docs/operations.md describes the fields. */
#pragma once

#include "coordinator/control/modules.h"

/* The caller drops the text. It has the result of the last scrub only if that is asked for. */
slice status_json(job_modules *modules, bool with_scrub);
