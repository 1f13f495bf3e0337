#include "bench/command/workloads.h"

#include "bench/command/baseline.h"
#include "common/base/hash.h"
#include "common/numeric/halves.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static size_t least_row_bytes(const bench *bench)
{
    return sizeof(uint64_t) + NARROW * wire_type_size(bench->dtype) +
           (bench->is_row_wise ? 1 : NARROW) * sizeof(float);
}

/* `field` is "VmRSS:" for the present, or "VmHWM:" for the most so far. */
static corf_status read_process(int process, const char *field, double *bytes)
{
    char line[256];
    snprintf(line, sizeof line, "/proc/%d/status", process);
    FILE *file = fopen(line, "re");
    if (!file)
        return bench_fail(CORF_IO, "cannot read %s: %s", line, strerror(errno));
    *bytes = 0;
    while (fgets(line, sizeof line, file))
        if (strncmp(line, field, strlen(field)) == 0)
            *bytes = strtod(line + strlen(field), NULL) * KIB;
    fclose(file);
    return *bytes > 0 ? CORF_OK : bench_fail(CORF_IO, "the kernel reports no %s", field);
}

static corf_status read_resident(const json_t *servers, const char *field, double *bytes)
{
    *bytes = 0;
    for (size_t i = 0; i < json_array_size(servers); i++) {
        double own = 0;
        TRY(read_process(bench_server_process(servers, i), field, &own));
        *bytes += own;
    }
    return CORF_OK;
}

static corf_status add_rows(const bench *bench, corf_table *table, uint64_t first, uint64_t end)
{
    static uint64_t keys[STEP_KEYS];
    static float gradients[STEP_KEYS * NARROW];
    size_t count = end - first;
    for (size_t i = 0; i < count; i++) {
        keys[i] = hash_key(first + i);
        gradients[i * NARROW] = 1;
    }
    TRY(corf_push_sparse(table, keys, count, gradients));
    TRY(end_step(bench));
    return corf_flush(bench->comm);
}

/* The extremes are those of the table's last doubling, in which its index must have grown. */
static corf_status fill_table(const bench *bench, const json_t *servers, measurement *result)
{
    double empty = 0, present = 0, peak = 0;
    corf_table *table;
    TRY(read_resident(servers, "VmRSS:", &empty));
    TRY(make_sparse_table(bench, NARROW, &table));
    result->least = INFINITY;
    for (uint64_t rows = 0; rows < bench->rows;) {
        uint64_t end = MIN(rows + STEP_KEYS, bench->rows);
        TRY(add_rows(bench, table, rows, end));
        rows = end;
        if (rows < bench->rows / 2)
            continue;
        TRY(read_resident(servers, "VmRSS:", &present));
        TRY(read_resident(servers, "VmHWM:", &peak));
        result->value = (present - empty) / (double)rows;
        result->least = fmin(result->least, result->value);
        result->most = fmax(result->most, (peak - empty) / (double)rows);
    }
    result->baseline = (double)least_row_bytes(bench);
    result->ratio = result->value / result->baseline;

    uint64_t stored;
    TRY(corf_table_size(table, &stored));
    if (stored != bench->rows)
        return bench_fail(CORF_CORRUPT, "the table has %" PRIu64 " rows where %u were expected",
                          stored, bench->rows);
    return CORF_OK;
}

corf_status measure_memory(const bench *bench, measurement *result)
{
    json_t *report;
    TRY(bench_report(bench, &report));
    corf_status status = fill_table(bench, json_object_get(report, "servers"), result);
    json_decref(report);
    return status;
}
