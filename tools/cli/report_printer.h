/* Shows a job's report (see report.h) as the tables of `corf status`. A new column is one row of
 * `sections` in the C file. */
#pragma once

#include <jansson.h>
#include <stdio.h>

/* It takes any JSON. No text in the report can act on a terminal. */
void report_print(const json_t *report, FILE *out);
