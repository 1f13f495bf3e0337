/* Allreduce and broadcast. A large array is cut into parts, which travel round the members.
 *
 * Among n members, a part of an allreduce starts at one of them in turn, takes in the others'
 * values in hops 0 to n - 2, and is handed round finished in hops n - 1 to 2n - 3. So each member
 * sends 2 (n - 1) / n of the array, which is the least possible, and each value is computed only
 * once. A broadcast is the second half alone, with every part starting at the root. */
#include <inttypes.h>

#include "communicator/collective.h"
#include "communicator/elements.h"

/* Parts that stay in the processor's cache, and enough of them to keep the connections busy. */
enum { PART_BYTES = 512 << 10, PARTS_IN_FLIGHT = 4, BACKLOG_BYTES = 4 << 20 };

typedef struct ring {
    corf_comm *comm;
    collective *of;
    size_t part_bytes, parts;
    size_t first, stride; /* this member starts parts first, first + stride, and so on */
    uint32_t first_hop;
} ring;

static size_t size_of_part(const ring *self, size_t part)
{
    return MIN(self->part_bytes, self->of->given.bytes - part * self->part_bytes);
}

static const uint8_t *own_part(const ring *self, size_t part)
{
    return (const uint8_t *)self->of->given.input + part * self->part_bytes;
}

static void reduce(const collective *of, void *to, const void *first, const void *second,
                   size_t bytes, bool last)
{
    const signature *call = &of->given.call;
    size_t divisor = last && call->detail == CORF_OP_MEAN ? of->size : 1;
    elements_reduce(&(reduction){call->type, (corf_op)call->detail, to, first, second,
                                 bytes / element_size(call->type), divisor});
}

/* A call in place takes each part while its input is still in the cache, and sets that aside in
 * case of a failure. This saves a pass over the array at the end. */
static corf_status keep_part(collective *of, size_t at, slice body)
{
    uint8_t *array = of->given.output;
    if (array != of->given.input || of->exchanged.count != of->arrived) {
        memcpy(collective_result(of) + at, body.data, body.size);
    } else if (list_push(&of->exchanged, ((span){at, body.size}))) {
        copy_past_cache(of->kept.owner->data + at, array + at, body.size);
        memcpy(array + at, body.data, body.size);
    } else {
        return fail_no_memory();
    }
    of->arrived++;
    return CORF_OK;
}

void ring_restore_input(collective *self)
{
    uint8_t *array = self->given.output;
    EACH (one, &self->exchanged) {
        uint8_t *aside = self->kept.owner->data;
        for (size_t at = one->at; at < one->at + one->size; at++) {
            uint8_t result = array[at];
            array[at] = aside[at];
            aside[at] = result;
        }
    }
    self->exchanged.count = 0;
}

/* Sends a part on its next hop, and keeps it if it is finished. */
static corf_status pass_on(const ring *self, size_t part, uint32_t hop, slice body)
{
    corf_comm *comm = self->comm;
    collective *of = self->of;
    if (hop < 2 * (of->size - 1)) {
        label marked = {.kind = WIRE__LABEL__KIND__SHARE, .part = part, .hop = hop};
        TRY(collective_post(comm, of, of->place + 1, marked, body));
        comm->driver->send(comm->driver);
    }
    return hop >= of->size - 1 ? keep_part(of, part * self->part_bytes, body) : CORF_OK;
}

static bool may_start(const ring *self)
{
    const collective *of = self->of;
    const peers *all = self->comm->peers;
    if (self->first + of->started * self->stride >= self->parts)
        return false;
    if (self->first_hop == 0)
        return of->started - of->returned < PARTS_IN_FLIGHT;
    const Wire__Peer *next = all->roster->peers[(of->place + 1) % of->size];
    return channel_backlog(all, next->incarnation) < BACKLOG_BYTES;
}

static corf_status start_part(const ring *self)
{
    size_t part = self->first + self->of->started * self->stride;
    slice body = slice_copy(self->comm->out.pool, own_part(self, part), size_of_part(self, part));
    if (body.owner == NULL)
        return fail_no_memory();
    corf_status status = pass_on(self, part, self->first_hop, body);
    self->of->started++;
    slice_drop(&body);
    return status;
}

static corf_status take_part(const ring *self, const letter *came)
{
    collective *of = self->of;
    size_t part = came->label.part;
    uint32_t hop = came->label.hop;
    if (part >= self->parts || hop < self->first_hop || hop >= 2 * (of->size - 1) ||
        came->body.size != size_of_part(self, part))
        return collective_malformed(self->comm, of, of->place + of->size - 1);
    of->returned += hop == of->size - 1;
    if (hop >= of->size - 1)
        return pass_on(self, part, hop + 1, came->body);

    slice body;
    uint8_t *sum;
    TRY(body_new(self->comm, came->body.size, &body, &sum));
    reduce(of, sum, came->body.data, own_part(self, part), body.size, hop == of->size - 2);
    corf_status status = pass_on(self, part, hop + 1, body);
    slice_drop(&body);
    return status;
}

static corf_status circulate(waiter *waiting, const ring *self)
{
    collective *of = self->of;
    size_t before = of->place + of->size - 1;
    bool only_sends = self->first_hop > 0 && self->first == 0;
    while (of->arrived < self->parts) {
        TRY(collective_check_open(self->comm));
        corf_status status;
        letter *came = NULL;
        if (may_start(self))
            status = start_part(self);
        else if ((came = collective_take(self->comm, of, before, WIRE__LABEL__KIND__SHARE)) != NULL)
            status = take_part(self, came);
        else
            status = collective_wait(waiting, of, only_sends ? of->place + 1 : before);
        letter_free(came);
        if (status == CORF_NO_MEMORY)
            comm_end(self->comm, status); /* the part is lost */
        TRY(status);
    }
    return CORF_OK;
}

static ring ring_of(corf_comm *comm, collective *of)
{
    size_t even = divide_up(divide_up(of->given.bytes, of->size), sizeof(double)) * sizeof(double);
    ring made = {.comm = comm, .of = of, .part_bytes = MIN(even, PART_BYTES)};
    made.parts = divide_up(of->given.bytes, made.part_bytes);
    return made;
}

/* The array of the member in that place, if it has come with the meeting or is this one's own. */
static const uint8_t *array_at(const collective *of, size_t place)
{
    if (of->gathered.owner == NULL)
        return of->given.input;
    return of->gathered.owner->data + (of->place + of->size - place) % of->size * of->given.bytes;
}

static bool has_all_arrays(const collective *of)
{
    return of->gathered.owner != NULL || of->size == 1;
}

static corf_status exchange_reduced(waiter *waiting, collective *of)
{
    if (of->given.bytes == 0)
        return CORF_OK;
    if (has_all_arrays(of)) {
        uint8_t *result = collective_result(of);
        memcpy(result, array_at(of, 0), of->given.bytes);
        for (size_t place = 1; place < of->size; place++)
            reduce(of, result, result, array_at(of, place), of->given.bytes, place == of->size - 1);
        return CORF_OK;
    }
    ring way = ring_of(waiting->comm, of);
    way.first = of->place;
    way.stride = of->size;
    return circulate(waiting, &way);
}

static corf_status exchange_copies(waiter *waiting, collective *of)
{
    const Wire__Roster *roster = waiting->comm->peers->roster;
    size_t root = 0;
    while (root < of->size && roster->peers[root]->rank != of->given.call.detail)
        root++;
    if (root == of->size) {
        failure_keep(&of->outcome, fail(CORF_INVALID, "there is no root %d among the %zu trainers",
                                        of->given.call.detail, of->size));
        return CORF_OK;
    }
    if (of->given.bytes == 0)
        return CORF_OK;
    if (has_all_arrays(of)) {
        memcpy(collective_result(of), array_at(of, root), of->given.bytes);
        return CORF_OK;
    }
    ring way = ring_of(waiting->comm, of);
    way.first = root == of->place ? 0 : way.parts;
    way.stride = 1;
    way.first_hop = (uint32_t)of->size - 1;
    return circulate(waiting, &way);
}

static void describe_allreduce(const signature *call, char text[SENTENCE_SIZE])
{
    text_append(text, SENTENCE_SIZE, " (%s of %" PRIu64 " %s)",
                operation_name((uint32_t)call->detail), call->count, element_name(call->type));
}

static void describe_broadcast(const signature *call, char text[SENTENCE_SIZE])
{
    text_append(text, SENTENCE_SIZE, " (%" PRIu64 " %s from rank %d)", call->count,
                element_name(call->type), call->detail);
}

const pattern allreduce_pattern = {"an allreduce", describe_allreduce, exchange_reduced};
const pattern broadcast_pattern = {"a broadcast", describe_broadcast, exchange_copies};

static corf_status run_on_array(corf_comm *comm, const void *input, void *output, signature call)
{
    if (comm == NULL || (call.count > 0 && (input == NULL || output == NULL)))
        return fail(CORF_INVALID, "a collective needs a communicator, an input and an output");
    if (call.count > CORF_MAX_DENSE_VALUES)
        return fail(CORF_LIMIT, "%" PRIu64 " values are over a collective's limit of 2^36",
                    call.count);
    return collective_run(comm, (invocation){.call = call,
                                             .input = input,
                                             .bytes = call.count * element_size(call.type),
                                             .output = output});
}

corf_status corf_allreduce(corf_comm *comm, const void *input, void *output, size_t count,
                           corf_type type, corf_op op)
{
    if (!element_is_reducible(type))
        return fail(CORF_INVALID, "an allreduce takes float32, float64 or int64, not %s",
                    element_name(type));
    if ((uint32_t)op > CORF_OP_MAX)
        return fail(CORF_INVALID, "an allreduce has no operation %d", (int)op);
    return run_on_array(comm, input, output, (signature){count, ALLREDUCE, type, (int32_t)op, 0});
}

corf_status corf_broadcast(corf_comm *comm, const void *input, void *output, size_t count,
                           corf_type type, int32_t root)
{
    if (element_size(type) == 0)
        return fail(CORF_INVALID, "there is no type %d", (int)type);
    return run_on_array(comm, input, output, (signature){count, BROADCAST, type, root, 0});
}
