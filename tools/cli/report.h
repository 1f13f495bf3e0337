/* A report is a job's status, as corf_job_status() gives it, parsed as JSON. */
#pragma once

#include "common/base/error.h"

#include <jansson.h>

/* Asks the coordinator. The caller gives `*report`, which is NULL after a failure, to
 * json_decref(). */
corf_status report_fetch(const corf_options *job, json_t **report);

/* The same, after the replicas of every partition have been compared. */
corf_status report_fetch_verified(const corf_options *job, json_t **report);

/* These return a field of the report or of one of its entries. They return "" or 0 if the field is
 * absent or null, or if `object` is NULL. */
const char *report_text(const json_t *object, const char *key);
json_int_t report_integer(const json_t *object, const char *key);
