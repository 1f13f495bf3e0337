/* The job's status in Prometheus's text format. */
#ifndef CORF_COORDINATOR_HTTP_METRICS_H
#define CORF_COORDINATOR_HTTP_METRICS_H

#include <jansson.h>
#include <stdio.h>

void metrics_write(const json_t *status, FILE *out);

#endif
