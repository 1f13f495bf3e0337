/* Arrays of each corf_type: their sizes, and the arithmetic of an allreduce. */
#ifndef CORF_COMMUNICATOR_ELEMENTS_H
#define CORF_COMMUNICATOR_ELEMENTS_H

#include "common/base.h"
#include "corf.h"

/* 0, and "unknown", for any other number. */
size_t element_size(uint32_t type);
const char *element_name(uint32_t type);
const char *operation_name(uint32_t op);

bool element_is_reducible(uint32_t type);

/* to = first op second, where `to` may be `first`; with no `first`, to = second. For a mean, the
 * last of these is given the number of its terms as `divisor`, and the others 1. */
typedef struct reduction {
    corf_type type;
    corf_op op;
    void *to;
    const void *first, *second;
    size_t count, divisor;
    void *aside; /* if set, gets a copy of `second`, past the cache */
} reduction;

void elements_reduce(const reduction *task);

/* As memcpy(), for bytes that will not be read soon. */
void copy_past_cache(void *to, const void *from, size_t size);

void swap_bytes(uint8_t *restrict one, uint8_t *restrict other, size_t size);

#endif
