/* A global shuffle, as a collective: each member deals its records, in a random order, to all in
 * turn, and mixes those that it is dealt. A hand travels as its count, its sizes and its bytes. */
#include <inttypes.h>

#include "common/hash.h"
#include "communicator/collective.h"

typedef struct record {
    const uint8_t *bytes;
    uint64_t size;
} record;

static void mix(record *records, size_t count, uint64_t seed)
{
    for (size_t i = count; i > 1; i--) {
        size_t other = hash_key(seed + i * UINT64_C(0x9e3779b97f4a7c15)) % i;
        record kept = records[i - 1];
        records[i - 1] = records[other];
        records[other] = kept;
    }
}

static uint64_t seed_of(const collective *self, uint64_t use)
{
    return hash_key(hash_key(self->given.seed) + 2 * self->place + use);
}

/* Lists records that lie end to end. */
static void list_records(record *list, const uint8_t *bytes, const uint64_t *sizes, size_t count)
{
    for (size_t i = 0; i < count; bytes += sizes[i++])
        list[i] = (record){bytes, sizes[i]};
}

static size_t bytes_in(const record *records, size_t count, size_t first, size_t stride)
{
    size_t bytes = 0;
    for (size_t i = first; i < count; i += stride)
        bytes += records[i].size;
    return bytes;
}

static void lay_out(const record *records, size_t count, size_t first, size_t stride,
                    uint64_t *sizes, uint8_t *bytes)
{
    for (size_t i = first; i < count; i += stride) {
        *sizes++ = records[i].size;
        if (records[i].size > 0)
            memcpy(bytes, records[i].bytes, records[i].size);
        bytes += records[i].size;
    }
}

static corf_status pack_hand(corf_comm *comm, const record *deck, size_t count, size_t first,
                             size_t stride, slice *body)
{
    uint64_t cards = first < count ? divide_up(count - first, stride) : 0;
    size_t head = (1 + cards) * sizeof(uint64_t);
    uint8_t *bytes;
    TRY(body_new(comm, head + bytes_in(deck, count, first, stride), body, &bytes));
    memcpy(bytes, &cards, sizeof cards);
    lay_out(deck, count, first, stride, (uint64_t *)bytes + 1, bytes + head);
    return CORF_OK;
}

/* Without the lock but to post, since this may take long enough for heartbeats to matter. */
static corf_status deal(corf_comm *comm, collective *self)
{
    const corf_records *own = self->given.input;
    record *deck = calloc(own->count + 1, sizeof *deck);
    if (deck == NULL)
        return fail_no_memory();
    list_records(deck, own->data, own->sizes, own->count);
    mix(deck, own->count, seed_of(self, 0));
    size_t first_dealt = seed_of(self, 0) % self->size; /* or a lone record would never move */
    corf_status status = CORF_OK;
    while (status == CORF_OK && self->started < self->size) {
        slice body = {0};
        status = pack_hand(comm, deck, own->count, self->started, self->size, &body);
        pthread_mutex_lock(&comm->lock);
        if (status == CORF_OK)
            status = collective_post(comm, self, first_dealt + self->started,
                                     (label){.kind = WIRE__LABEL__KIND__SHARE}, body);
        self->started += status == CORF_OK;
        status = comm_leave(comm, status);
        slice_drop(&body);
    }
    free(deck);
    return status;
}

static bool is_hand(slice body)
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

static corf_status collect(waiter *waiting, collective *self)
{
    corf_comm *comm = waiting->comm;
    while (self->arrived < self->size) {
        TRY(collective_check_open(comm));
        letter *hand = collective_take(comm, self, self->arrived, WIRE__LABEL__KIND__SHARE);
        if (hand == NULL) {
            TRY(collective_wait(waiting, self, self->arrived));
            continue;
        }
        letters_append(&self->hands, hand);
        if (!is_hand(hand->body))
            return collective_malformed(comm, self, self->arrived);
        self->arrived++;
    }
    return CORF_OK;
}

static uint64_t cards_in(const letter *hand)
{
    return *(const uint64_t *)hand->body.data;
}

/* Without the lock. */
static corf_status merge(collective *self)
{
    size_t count = 0;
    for (const letter *hand = self->hands.first; hand != NULL; hand = hand->next)
        count += cards_in(hand);
    record *deck = calloc(count + 1, sizeof *deck);
    if (deck == NULL)
        return fail_no_memory();
    record *end = deck;
    for (const letter *hand = self->hands.first; hand != NULL; hand = hand->next) {
        const uint64_t *sizes = (const uint64_t *)hand->body.data + 1;
        list_records(end, (const uint8_t *)(sizes + cards_in(hand)), sizes, cards_in(hand));
        end += cards_in(hand);
    }
    mix(deck, count, seed_of(self, 1));

    corf_records *made =
        malloc(sizeof *made + count * sizeof(uint64_t) + bytes_in(deck, count, 0, 1));
    if (made != NULL) {
        uint64_t *sizes = (uint64_t *)(made + 1);
        *made = (corf_records){sizes + count, sizes, count};
        lay_out(deck, count, 0, 1, sizes, (uint8_t *)(sizes + count));
        letters_clear(&self->hands);
    }
    free(deck);
    self->made = made;
    return made != NULL ? CORF_OK : fail_no_memory();
}

static corf_status exchange(waiter *waiting, collective *self)
{
    corf_comm *comm = waiting->comm;
    pthread_mutex_unlock(&comm->lock);
    corf_status status = self->started < self->size ? deal(comm, self) : CORF_OK;
    pthread_mutex_lock(&comm->lock);
    TRY(status);
    TRY(collect(waiting, self));
    pthread_mutex_unlock(&comm->lock);
    status = merge(self);
    pthread_mutex_lock(&comm->lock);
    return status;
}

static void describe(const signature *call, char text[SENTENCE_SIZE])
{
    (void)call;
    text_append(text, SENTENCE_SIZE, " of records");
}

const pattern shuffle_pattern = {"a shuffle", describe, exchange};

corf_status corf_shuffle(corf_comm *comm, const corf_records *records, uint64_t seed,
                         corf_records **shuffled)
{
    REQUIRE(comm);
    REQUIRE(records);
    REQUIRE(shuffled);
    *shuffled = NULL;
    if (records->count > 0) {
        REQUIRE(records->data);
        REQUIRE(records->sizes);
    }
    for (size_t i = 0; i < records->count; i++)
        if (records->sizes[i] > CORF_MAX_MESSAGE)
            return fail(CORF_LIMIT, "record %zu has %" PRIu64 " bytes, over the limit of 1 GiB", i,
                        records->sizes[i]);
    return collective_run(
        comm, (invocation){
                  .call = {.kind = SHUFFLE}, .input = records, .output = shuffled, .seed = seed});
}
