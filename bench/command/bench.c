#include "bench/command/bench.h"

#include "bench/command/delay_proxy.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

/* A private cluster takes its options from the environment, where an empty one counts as unset. */
static void choose_number(const char *variable, uint64_t number)
{
    char text[24] = "";
    if (number > 0)
        snprintf(text, sizeof text, "%" PRIu64, number);
    setenv(variable, text, 1);
}

corf_status bench_start(bench *bench, uint32_t full_replicas)
{
    choose_number("CORF_LOCAL_SERVERS", full_replicas > 0 ? full_replicas : bench->servers);
    choose_number("CORF_LOCAL_REPLICAS", full_replicas > 0 ? full_replicas : bench->replicas);
    choose_number("CORF_LOCAL_THREADS", bench->threads);
    choose_number("CORF_LOCAL_MEMORY", bench->memory);
    setenv("CORF_LOCAL_DATA_DIR", bench->data_dir != NULL ? bench->data_dir : "", 1);
    setenv("CORF_SERVER_ADVERTISE", bench->is_distant ? DELAY_PROXY_HOST : "", 1);
    corf_options trainer = CORF_OPTIONS_INIT;
    trainer.coordinator = "local";
    trainer.role = bench->is_distant ? CORF_CLIENT : CORF_TRAINER;
    trainer.mode = bench->mode;
    trainer.rank = 0;
    trainer.world_size = 1;
    bench->comm = NULL;
    return corf_start(&trainer, &bench->comm);
}

corf_status bench_report(const bench *bench, json_t **report)
{
    corf_options job = CORF_OPTIONS_INIT;
    job.coordinator = corf_coordinator(bench->comm);
    char *text;
    TRY(corf_job_status(&job, &text));
    *report = json_loads(text, 0, NULL);
    corf_release(text);
    return *report ? CORF_OK
                   : bench_fail(CORF_CORRUPT, "the status from %s is not JSON", job.coordinator);
}

int bench_server_process(const json_t *servers, size_t index)
{
    return (int)json_integer_value(json_object_get(json_array_get(servers, index), "pid"));
}

corf_status bench_servers_time(const json_t *report, nanoseconds *now)
{
    const json_t *servers = json_object_get(report, "servers");
    *now = 0;
    for (size_t i = 0; i < json_array_size(servers); i++) {
        clockid_t clock;
        struct timespec used;
        int error = clock_getcpuclockid(bench_server_process(servers, i), &clock);
        if (error || clock_gettime(clock, &used) != 0)
            return bench_fail(CORF_IO, "cannot read a server's CPU time: %s",
                              strerror(error ? error : errno));
        *now += used.tv_sec * SECOND + used.tv_nsec;
    }
    return CORF_OK;
}

corf_status end_step(const bench *bench)
{
    return bench->mode == CORF_ASYNC ? corf_flush(bench->comm) : corf_step(bench->comm);
}

corf_status make_sparse_table(const bench *bench, uint32_t dim, corf_table **table)
{
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.dim = dim;
    options.optimizer = (bench->is_row_wise ? corf_rowwise_adagrad : corf_adagrad)(LEARNING_RATE);
    options.dtype = bench->dtype;
    return corf_sparse_table(bench->comm, "rows", &options, table);
}

void *pages_new(size_t size)
{
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return NULL;
    madvise(pages, size, MADV_HUGEPAGE);
    return memset(pages, 0, size);
}

void pages_free(void *pages, size_t size)
{
    if (pages)
        munmap(pages, size);
}
