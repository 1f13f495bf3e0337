/* A job's status, as corf_job_status() gives it, parsed and shown. */
#ifndef CORF_TOOLS_REPORT_H
#define CORF_TOOLS_REPORT_H

#include "common/error.h"

#include <jansson.h>
#include <stdio.h>

/* Asks the coordinator. The caller gives `*report` to json_decref(). */
corf_status report_fetch(const corf_options *job, json_t **report);

/* The same, after the copies of every partition have been compared. */
corf_status report_fetch_verified(const corf_options *job, json_t **report);

/* A field of the report or of one of its entries; "" or 0 if it is absent or null. */
const char *report_text(const json_t *object, const char *key);
json_int_t report_integer(const json_t *object, const char *key);

/* Prints it as tables for people. No name in it can act on a terminal. */
void report_print(const json_t *report, FILE *out);

#endif
