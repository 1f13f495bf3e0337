#include "tools/cli/report.h"

#include "tools/io/base/libcorf.h"

static corf_status fetch(corf_status (*ask)(const corf_options *, char **), const corf_options *job,
                         json_t **report)
{
    char *text;
    *report = NULL;
    TRY(from_libcorf(ask(job, &text)));
    json_error_t error;
    *report = json_loads(text, 0, &error);
    corf_release(text);
    if (!*report)
        return fail(CORF_CORRUPT, "the status from %s is not JSON: %s", job->coordinator,
                    error.text);
    return CORF_OK;
}

corf_status report_fetch(const corf_options *job, json_t **report)
{
    return fetch(corf_job_status, job, report);
}

corf_status report_fetch_verified(const corf_options *job, json_t **report)
{
    return fetch(corf_job_verify, job, report);
}

const char *report_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

json_int_t report_integer(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}
