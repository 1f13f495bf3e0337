#include "server/process/prefaulter.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "common/base/work_queue.h"

#ifndef MADV_POPULATE_WRITE /* glibc has it from 2.35 */
#define MADV_POPULATE_WRITE 23
#endif

enum { MOST_RANGES = 4096 };

typedef struct page_range {
    work_item item;
    void *bytes;
    size_t size;
} page_range;

struct prefaulter {
    work_queue *queue;
    size_t submitted, collected; /* These count on for ever, and index the ring. */
    page_range ring[MOST_RANGES];
};

/* Before Linux 5.14 the call fails, and the worker takes the faults. */
static void fault_in(void *context, work_item *item)
{
    (void)context;
    const page_range *range = (page_range *)item;
    madvise(range->bytes, range->size, MADV_POPULATE_WRITE);
}

corf_status prefaulter_new(prefaulter **result)
{
    prefaulter *self = calloc(1, sizeof *self);
    if (self == NULL)
        return fail_no_memory();
    work_queue_config config = {.thread_name = "corf-pager", .run = fault_in};
    corf_status status = work_queue_new(&config, &self->queue);
    if (status == CORF_OK)
        *result = self;
    else
        free(self);
    return status;
}

void prefaulter_submit(prefaulter *self, void *bytes, size_t size)
{
    while (work_queue_collect(self->queue, false) != NULL)
        self->collected++;
    if (self->submitted - self->collected == MOST_RANGES)
        return; /* The thread is far behind, so the worker takes these faults itself. */
    page_range *range = &self->ring[self->submitted++ % MOST_RANGES];
    *range = (page_range){.bytes = bytes, .size = size};
    work_queue_submit(self->queue, &range->item);
}

void prefaulter_free(prefaulter *self)
{
    if (self != NULL)
        work_queue_free(self->queue);
    free(self);
}
