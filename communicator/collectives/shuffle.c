/* A bucket travels as the number of its records, their sizes, and their bytes. */
#include "communicator/collectives/shuffle.h"

#include "common/base/hash.h"
#include "communicator/core/elements.h"

typedef struct shuffled_record {
    const uint8_t *bytes;
    uint64_t size;
} shuffled_record;

/* This is the Fisher-Yates shuffle. */
static void mix(shuffled_record *records, size_t count, uint64_t seed)
{
    for (size_t i = count; i > 1; i--) {
        size_t other = hash_key(seed + i * UINT64_C(0x9e3779b97f4a7c15)) % i;
        shuffled_record last = records[i - 1];
        records[i - 1] = records[other];
        records[other] = last;
    }
}

/* Each member has two seeds: 0 for dealing, and 1 for mixing what it is sent. */
static uint64_t seed_of(const peer_group *group, const collective_call *call, uint64_t use)
{
    return hash_key(hash_key(call->seed) + 2 * group->place + use);
}

/* Lists records that lie end to end. */
static void list_records(shuffled_record *list, const uint8_t *bytes, const uint64_t *sizes,
                         size_t count)
{
    for (size_t i = 0; i < count; bytes += sizes[i++])
        list[i] = (shuffled_record){bytes, sizes[i]};
}

static size_t bytes_in(const shuffled_record *records, size_t count, size_t first, size_t stride)
{
    size_t bytes = 0;
    for (size_t i = first; i < count; i += stride)
        bytes += records[i].size;
    return bytes;
}

/* Writes the sizes of `chosen` records, and after them their bytes. */
static void lay_out(const shuffled_record *records, size_t chosen, size_t stride, uint64_t *sizes)
{
    uint8_t *bytes = (uint8_t *)(sizes + chosen);
    for (size_t i = 0; i < chosen; bytes += sizes[i++]) {
        sizes[i] = records[i * stride].size;
        if (sizes[i] > 0)
            memcpy(bytes, records[i * stride].bytes, sizes[i]);
    }
}

static corf_status pack_bucket(buffer_pool *pool, const shuffled_record *records, size_t count,
                               size_t first, size_t stride, slice *body)
{
    uint64_t chosen = first < count ? divide_up(count - first, stride) : 0;
    TRY(slice_allocate(body, pool,
                       (1 + chosen) * sizeof chosen + bytes_in(records, count, first, stride)));
    uint64_t *words = (uint64_t *)body->owner->data;
    words[0] = chosen;
    lay_out(records + MIN(first, count), chosen, stride, words + 1);
    return CORF_OK;
}

/* It takes the lock only to post, since dealing may take long enough to miss heartbeats. */
static corf_status deal(shuffle *self, peer_group *group, const collective_call *call)
{
    ASSERT_UNLOCKED(group->core);
    const corf_records *input = call->input;
    shuffled_record *records = calloc(input->count + 1, sizeof *records);
    if (records == NULL)
        return fail_no_memory();
    list_records(records, input->data, input->sizes, input->count);
    mix(records, input->count, seed_of(group, call, 0));
    /* The first bucket goes to a random member, or a lone record would never move. */
    size_t first_place = seed_of(group, call, 0) % group->size;
    corf_status status = CORF_OK;
    while (status == CORF_OK && self->sent < group->size) {
        slice body = {0};
        status = pack_bucket(group->core->out.pool, records, input->count, self->sent, group->size,
                             &body);
        lock_acquire(&group->core->lock);
        if (status == CORF_OK)
            status = group_post(group, first_place + self->sent, PEER_HEADER(DATA), body);
        self->sent += status == CORF_OK;
        status = core_leave(group->core, status);
        slice_drop(&body);
    }
    free(records);
    return status;
}

static bool is_bucket(slice body)
{
    const uint64_t *words = body.data;
    if (body.size < sizeof *words || words[0] >= body.size / sizeof *words)
        return false;
    size_t left = body.size - (1 + words[0]) * sizeof *words;
    for (size_t i = 1; i <= words[0]; left -= words[i++])
        if (words[i] > left)
            return false;
    return left == 0;
}

static corf_status collect(shuffle *self, peer_group *group, waiter *waiting)
{
    for (; self->received < group->size; self->received++) {
        TRY(group_check_open(group));
        peer_message *bucket;
        while ((bucket = group_take(group, self->received, WIRE__PEER_HEADER__KIND__DATA)) == NULL)
            TRY(group_wait(group, waiting, self->received, AWAIT_PEERS, NEVER));
        message_queue_append(&self->buckets, bucket);
        if (!is_bucket(bucket->body))
            return group_fail_malformed(group, self->received);
    }
    return CORF_OK;
}

static corf_status merge(shuffle *self, uint64_t seed)
{
    size_t count = 0;
    for (const peer_message *bucket = self->buckets.first; bucket != NULL; bucket = bucket->next)
        count += *(const uint64_t *)bucket->body.data;
    shuffled_record *records = calloc(count + 1, sizeof *records);
    if (records == NULL)
        return fail_no_memory();
    shuffled_record *end = records;
    for (const peer_message *bucket = self->buckets.first; bucket != NULL; bucket = bucket->next) {
        const uint64_t *words = bucket->body.data;
        list_records(end, (const uint8_t *)(words + 1 + words[0]), words + 1, words[0]);
        end += words[0];
    }
    mix(records, count, seed);

    corf_records *result = self->result =
        malloc(sizeof *result + count * sizeof(uint64_t) + bytes_in(records, count, 0, 1));
    if (result != NULL) {
        uint64_t *sizes = (uint64_t *)(result + 1);
        *result = (corf_records){sizes + count, sizes, count};
        lay_out(records, count, 1, sizes);
        message_queue_clear(&self->buckets);
    }
    free(records);
    return result != NULL ? CORF_OK : fail_no_memory();
}

corf_status shuffle_exchange(shuffle *self, peer_group *group, waiter *waiting,
                             const collective_call *call)
{
    owned_lock *lock = &group->core->lock;
    lock_release(lock);
    corf_status status = self->sent < group->size ? deal(self, group, call) : CORF_OK;
    lock_acquire(lock);
    TRY(status);
    TRY(collect(self, group, waiting));
    lock_release(lock);
    status = merge(self, seed_of(group, call, 1));
    lock_acquire(lock);
    return status;
}

void shuffle_deliver(shuffle *self, const collective_call *call)
{
    if (self->result != NULL)
        *(corf_records **)call->output = self->result;
    self->result = NULL;
}

void shuffle_free(shuffle *self)
{
    message_queue_clear(&self->buckets);
    free(self->result);
}
