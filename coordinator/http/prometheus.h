/* The job's status in Prometheus's text format. */
#pragma once

#include <jansson.h>
#include <stdio.h>

void prometheus_write(const json_t *status, FILE *out);
