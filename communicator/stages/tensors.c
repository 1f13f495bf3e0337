#include "communicator/tensors.h"

#include "communicator/elements.h"

typedef struct heading {
    uint32_t type, axes;
    uint64_t shape[CORF_MAX_AXES];
    char name[NAME_SIZE];
} heading;

static size_t padded(size_t size)
{
    return divide_up(size, sizeof(uint64_t)) * sizeof(uint64_t);
}

static corf_status measure(const corf_tensor *one, size_t *bytes)
{
    TRY(text_check_name("a tensor's name", one->name, CORF_MAX_NAME));
    *bytes = element_size(one->type);
    if (*bytes == 0)
        return fail(CORF_INVALID, "tensor '%s': there is no type %d", one->name, (int)one->type);
    if (one->axes > CORF_MAX_AXES)
        return fail(CORF_LIMIT, "tensor '%s' has %u axes, over the limit of %d", one->name,
                    one->axes, CORF_MAX_AXES);
    for (uint32_t axis = 0; axis < one->axes; axis++)
        if (__builtin_mul_overflow(*bytes, one->shape[axis], bytes) || *bytes > CORF_MAX_MESSAGE)
            return fail(CORF_LIMIT, "tensor '%s' is over the limit of 1 GiB", one->name);
    return CORF_OK;
}

static corf_status measure_all(const corf_tensor *given, size_t count, size_t *total)
{
    if (count > CORF_MAX_TENSORS)
        return fail(CORF_LIMIT, "%zu tensors are over the limit of %d", count, CORF_MAX_TENSORS);
    *total = 0;
    for (size_t i = 0; i < count; i++) {
        size_t bytes;
        TRY(measure(&given[i], &bytes));
        if (bytes > 0 && given[i].data == NULL)
            return fail(CORF_INVALID, "tensor '%s': the data is NULL", given[i].name);
        for (size_t other = 0; other < i; other++)
            if (strcmp(given[other].name, given[i].name) == 0)
                return fail(CORF_INVALID, "two tensors are named '%s'", given[i].name);
        *total += padded(bytes);
    }
    if (*total > CORF_MAX_MESSAGE)
        return fail(CORF_LIMIT, "%zu bytes are over the limit of 1 GiB for a micro-batch", *total);
    return CORF_OK;
}

corf_status tensors_pack(corf_comm *comm, const corf_tensor *given, size_t count, slice *body)
{
    size_t total;
    TRY(measure_all(given, count, &total));
    size_t head = sizeof(uint64_t) + count * sizeof(heading);
    uint8_t *start;
    TRY(body_new(comm, head + total, body, &start));
    memset(start, 0, head);
    *(uint64_t *)start = count;
    heading *headings = (heading *)(start + sizeof(uint64_t));
    uint8_t *values = start + head;
    for (size_t i = 0; i < count; i++) {
        size_t bytes = 0;
        (void)measure(&given[i], &bytes);
        headings[i].type = given[i].type;
        headings[i].axes = given[i].axes;
        memcpy(headings[i].shape, given[i].shape, given[i].axes * sizeof(uint64_t));
        TEXT_COPY(headings[i].name, given[i].name);
        if (bytes > 0)
            memcpy(values, given[i].data, bytes);
        memset(values + bytes, 0, padded(bytes) - bytes);
        values += padded(bytes);
    }
    return CORF_OK;
}

static corf_status malformed(void)
{
    return fail(CORF_CORRUPT, "a malformed micro-batch has come");
}

corf_status tensors_unpack(slice body, tensors *into)
{
    const uint8_t *start = body.data;
    uint64_t count = body.size >= sizeof count ? *(const uint64_t *)start : UINT64_MAX;
    if (count > CORF_MAX_TENSORS || body.size < sizeof count + count * sizeof(heading))
        return malformed();
    into->count = 0;
    if (!list_room(into, count))
        return fail_no_memory();
    const heading *headings = (const heading *)(start + sizeof count);
    size_t at = sizeof count + count * sizeof(heading);
    for (const heading *next = headings; next < headings + count; next++) {
        corf_tensor one = {next->name, (corf_type)next->type, next->axes, {0}, start + at};
        memcpy(one.shape, next->shape, sizeof one.shape);
        size_t bytes;
        if (next->name[CORF_MAX_NAME] != '\0' || measure(&one, &bytes) != CORF_OK ||
            padded(bytes) > body.size - at)
            return malformed();
        at += padded(bytes);
        into->items[into->count++] = one;
    }
    return CORF_OK;
}
