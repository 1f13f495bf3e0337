#include "communicator/stages/tensors.h"

#include "common/base/text.h"
#include "communicator/core/elements.h"

typedef struct tensor_heading {
    uint32_t type, axes;
    uint64_t shape[CORF_MAX_AXES];
    char name[NAME_SIZE];
} tensor_heading;

static size_t padded(size_t size)
{
    return divide_up(size, sizeof(uint64_t)) * sizeof(uint64_t);
}

static corf_status measure(const corf_tensor *tensor, size_t *bytes)
{
    TRY(text_check_name("a tensor's name", tensor->name, CORF_MAX_NAME));
    *bytes = element_size(tensor->type);
    if (*bytes == 0)
        return fail(CORF_INVALID, "tensor '%s': there is no type %d", tensor->name,
                    (int)tensor->type);
    if (tensor->axes > CORF_MAX_AXES)
        return fail(CORF_LIMIT, "tensor '%s' has %u axes, over the limit of %d", tensor->name,
                    tensor->axes, CORF_MAX_AXES);
    for (uint32_t axis = 0; axis < tensor->axes; axis++)
        if (__builtin_mul_overflow(*bytes, tensor->shape[axis], bytes) || *bytes > CORF_MAX_MESSAGE)
            return fail(CORF_LIMIT, "tensor '%s' is over the limit of 1 GiB", tensor->name);
    return CORF_OK;
}

static corf_status measure_all(const corf_tensor *tensors, size_t count, size_t *total)
{
    if (count > CORF_MAX_TENSORS)
        return fail(CORF_LIMIT, "%zu tensors are over the limit of %d", count, CORF_MAX_TENSORS);
    *total = 0;
    for (size_t i = 0; i < count; i++) {
        size_t bytes;
        TRY(measure(&tensors[i], &bytes));
        if (bytes > 0 && tensors[i].data == NULL)
            return fail(CORF_INVALID, "tensor '%s': the data is NULL", tensors[i].name);
        for (size_t other = 0; other < i; other++)
            if (strcmp(tensors[other].name, tensors[i].name) == 0)
                return fail(CORF_INVALID, "two tensors are named '%s'", tensors[i].name);
        *total += padded(bytes);
    }
    if (*total > CORF_MAX_MESSAGE)
        return fail(CORF_LIMIT, "%zu bytes are over the limit of 1 GiB for a micro-batch", *total);
    return CORF_OK;
}

corf_status tensors_pack(buffer_pool *pool, const corf_tensor *tensors, size_t count, slice *body)
{
    size_t total;
    TRY(measure_all(tensors, count, &total));
    size_t head = sizeof(uint64_t) + count * sizeof(tensor_heading);
    TRY(slice_allocate(body, pool, head + total));
    uint8_t *start = body->owner->data;
    memset(start, 0, head);
    *(uint64_t *)start = count;
    tensor_heading *headings = (tensor_heading *)(start + sizeof(uint64_t));
    uint8_t *values = start + head;
    for (size_t i = 0; i < count; i++) {
        size_t bytes = 0;
        (void)measure(&tensors[i], &bytes);
        headings[i].type = tensors[i].type;
        headings[i].axes = tensors[i].axes;
        memcpy(headings[i].shape, tensors[i].shape, tensors[i].axes * sizeof(uint64_t));
        TEXT_COPY(headings[i].name, tensors[i].name);
        if (bytes > 0)
            memcpy(values, tensors[i].data, bytes);
        memset(values + bytes, 0, padded(bytes) - bytes);
        values += padded(bytes);
    }
    return CORF_OK;
}

static corf_status malformed(void)
{
    return fail(CORF_CORRUPT, "a malformed micro-batch has come");
}

corf_status tensors_unpack(slice body, tensor_list *result)
{
    const uint8_t *start = body.data;
    uint64_t count = body.size >= sizeof count ? *(const uint64_t *)start : UINT64_MAX;
    if (count > CORF_MAX_TENSORS || body.size < sizeof count + count * sizeof(tensor_heading))
        return malformed();
    result->count = 0;
    if (!list_room(result, count))
        return fail_no_memory();
    const tensor_heading *headings = (const tensor_heading *)(start + sizeof count);
    size_t at = sizeof count + count * sizeof(tensor_heading);
    for (const tensor_heading *next = headings; next < headings + count; next++) {
        corf_tensor tensor = {next->name, (corf_type)next->type, next->axes, {0}, start + at};
        memcpy(tensor.shape, next->shape, sizeof tensor.shape);
        size_t bytes;
        if (next->name[CORF_MAX_NAME] != '\0' || measure(&tensor, &bytes) != CORF_OK ||
            padded(bytes) > body.size - at)
            return malformed();
        at += padded(bytes);
        result->items[result->count++] = tensor;
    }
    return CORF_OK;
}
