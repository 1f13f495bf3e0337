#include "tests/unit/cuda/arrays.h"

#include <stdio.h>
#include <stdlib.h>

void must_succeed(corf_status status, const char *(*why)(void), const char *call)
{
    if (status == CORF_OK)
        return;
    printf("FAIL: %s: %s\n", call, why());
    exit(EXIT_FAILURE);
}

void *zeros(size_t count, size_t size)
{
    void *memory = calloc(MAX(count, 1), size);
    if (memory == NULL)
        abort();
    return memory;
}

array array_new(size_t count, size_t size)
{
    array made = {.size = MAX(count, 1) * size};
    MUST_ON_GPU(gpu_allocate(GPU_PINNED, made.size, &made.host));
    MUST_ON_GPU(gpu_allocate(GPU_DEVICE, made.size, &made.device));
    return made;
}

void array_free(array freed)
{
    MUST_ON_GPU(gpu_free(GPU_PINNED, freed.host));
    MUST_ON_GPU(gpu_free(GPU_DEVICE, freed.device));
}

void array_upload(array copied, gpu_stream stream)
{
    MUST_ON_GPU(gpu_copy(copied.device, copied.host, copied.size, stream));
}

void array_download(array copied, gpu_stream stream)
{
    MUST_ON_GPU(gpu_copy(copied.host, copied.device, copied.size, stream));
}

void await_stream(gpu_stream stream)
{
    gpu_event end;
    MUST_ON_GPU(gpu_event_new(&end));
    MUST_ON_GPU(gpu_record(end, stream));
    for (bool done = false; !done;)
        MUST_ON_GPU(gpu_event_is_done(end, &done));
    MUST_ON_GPU(gpu_event_free(end));
}

static corf_table *new_table(corf_comm *comm, corf_table_options definition)
{
    static unsigned tables;
    char name[32];
    snprintf(name, sizeof name, "table-%u", tables++);
    definition.optimizer = corf_sum();
    corf_table *table;
    MUST((definition.dim > 0 ? corf_sparse_table : corf_dense_table)(comm, name, &definition,
                                                                     &table));
    return table;
}

corf_table *new_sparse_table(corf_comm *comm, uint32_t dim)
{
    corf_table_options definition = CORF_TABLE_OPTIONS_INIT;
    definition.dim = dim;
    return new_table(comm, definition);
}

corf_table *new_dense_table(corf_comm *comm, size_t count)
{
    corf_table_options definition = CORF_TABLE_OPTIONS_INIT;
    definition.axes = 1;
    definition.shape[0] = count;
    return new_table(comm, definition);
}
