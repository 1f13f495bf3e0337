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
enum { PART_BYTES = 1 << 20, PART_ALIGNMENT = 64, PARTS_IN_FLIGHT = 2, BACKLOG_BYTES = 4 << 20 };

/* A larger result would only push the parts out of the cache. */
enum { CACHED_BYTES = 8 << 20 };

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

/* All but its arrays. */
static reduction reduction_of(const collective *of, size_t bytes, bool last)
{
    const signature *call = &of->given.call;
    bool divides = last && call->detail == CORF_OP_MEAN;
    return (reduction){.type = call->type,
                       .op = (corf_op)call->detail,
                       .count = bytes / element_size(call->type),
                       .divisor = divides ? of->size : 1};
}

/* A call in place sets each part's input aside in case of a failure, as it reads it anyway. Its
 * result can then go straight to the caller's array, which saves a pass at the end. */
static uint8_t *aside_for(const ring *self, size_t part)
{
    return self->of->in_place ? self->of->kept.owner->data + part * self->part_bytes : NULL;
}

/* to = others op this member's values; with no others, those alone. */
static void contribute(const ring *self, size_t part, void *to, const void *others, bool last)
{
    reduction task = reduction_of(self->of, size_of_part(self, part), last);
    task.to = to;
    task.first = others;
    task.second = own_part(self, part);
    task.aside = aside_for(self, part);
    elements_reduce(&task);
}

static corf_status keep_part(collective *of, size_t at, slice body)
{
    if (of->in_place && !list_push(&of->exchanged, ((span){at, body.size})))
        return fail_no_memory();
    uint8_t *result = of->in_place ? of->given.output : collective_result(of);
    if (of->given.bytes > CACHED_BYTES)
        copy_past_cache(result + at, body.data, body.size);
    else
        memcpy(result + at, body.data, body.size);
    of->arrived++;
    return CORF_OK;
}

void ring_restore_input(collective *self)
{
    uint8_t *array = self->given.output;
    EACH (one, &self->exchanged)
        swap_bytes(array + one->at, self->kept.owner->data + one->at, one->size);
    self->exchanged.count = 0;
    self->in_place = false;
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
    slice body;
    uint8_t *values;
    TRY(body_new(self->comm, size_of_part(self, part), &body, &values));
    contribute(self, part, values, NULL, false);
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
    if (hop < of->size - 1)
        contribute(self, part, (void *)came->body.data, came->body.data, hop == of->size - 2);
    else if (of->given.call.kind == BROADCAST && of->in_place)
        copy_past_cache(aside_for(self, part), own_part(self, part), came->body.size);
    return pass_on(self, part, hop + 1, came->body);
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
    size_t even = divide_up(divide_up(of->given.bytes, of->size), PART_ALIGNMENT) * PART_ALIGNMENT;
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
        collective_copy(waiting->comm, result, array_at(of, 0), of->given.bytes);
        for (size_t place = 1; place < of->size; place++) {
            reduction task = reduction_of(of, of->given.bytes, place == of->size - 1);
            task.first = task.to = result;
            task.second = array_at(of, place);
            elements_reduce(&task);
        }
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
        collective_copy(waiting->comm, collective_result(of), array_at(of, root), of->given.bytes);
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
