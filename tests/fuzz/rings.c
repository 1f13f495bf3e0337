/* A ring in shared memory, with its loans. The input is a list of moves: to write, to read, or to
 * scribble on the memory as a faulty peer might. Until the first scribble, what is read must be
 * what was written, and stay so while it is kept. */
#include "common/transport/shm_ring.h"
#include "tests/fuzz/fuzz.h"

typedef struct __attribute__((packed)) move {
    uint8_t kind, scale;
    uint32_t value;
} move;

enum { MOST_MOVES = 64, MOST_BYTES = SHM_RING_BYTES + 4096 };

static shm_ring ring;
static shm_loan_area loans;
static uint8_t pattern[MOST_BYTES + MAX_FRAMES];

typedef struct trial {
    buffer_pool *pool;
    shm_end writer, reader;
    packet sent[MOST_MOVES], kept[MOST_MOVES];
    packet outgoing; /* the last that was begun, with its first frame perhaps on loan */
    size_t begun, written, read;
    bool scribbled;
} trial;

static packet make_packet(move how)
{
    size_t size = how.value % (how.scale % 32 == 0 ? MOST_BYTES : 1 << how.scale % 18);
    packet made = {.header = {NULL, pattern, size % 200}, .frame_count = how.kind / 8 % 4};
    for (size_t i = 0; i < made.frame_count; i++)
        made.frames[i] = (slice){NULL, pattern + i + 1, size >> 3 * i};
    return made;
}

static bool is_same(slice a, slice b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

static void begin(trial *self, move how)
{
    self->outgoing = self->sent[self->begun++] = make_packet(how);
    slice *first = &self->outgoing.frames[0];
    slice lent =
        how.kind % 2 ? shm_loans_lend(&self->writer.loans, self->pool, first->size) : (slice){0};
    if (lent.owner == NULL)
        return;
    memcpy((void *)lent.data, first->data, first->size);
    *first = lent;
}

static void write_on(trial *self, move how)
{
    if (self->begun == self->written)
        begin(self, how);
    if (!shm_ring_write(&self->writer, &self->outgoing))
        return;
    self->written++;
    packet_drop(&self->outgoing);
}

/* Drops the packet with this number. */
static void check(trial *self, size_t number)
{
    packet *received = &self->kept[number];
    const packet *sent = &self->sent[number];
    bool is_equal =
        received->frame_count == sent->frame_count && is_same(received->header, sent->header);
    for (size_t i = 0; i < received->frame_count; i++) {
        slice frame = received->frames[i];
        const volatile uint8_t *bytes = frame.data;
        if (frame.size > 0)
            (void)bytes[frame.size - 1]; /* Even after a scribble, it lies within its memory. */
        is_equal &= is_same(frame, sent->frames[i]);
    }
    INSIST(self->scribbled || is_equal);
    packet_drop(received);
}

static void read_on(trial *self, move how)
{
    if (!shm_ring_read(&self->reader, self->pool, &self->kept[self->read])) {
        INSIST(self->scribbled || (self->read == self->written && !self->reader.broken));
        return;
    }
    INSIST(self->kept[self->read++].frame_count <= MAX_FRAMES);
    INSIST(self->scribbled || self->read <= self->written);
    if (how.scale % 4 != 0)
        check(self, self->read - 1);
}

static void scribble(trial *self, move how)
{
    uint64_t change = (uint64_t)(int32_t)how.value << (how.scale < 64 ? how.scale : 0);
    size_t at = (self->reader.position + how.scale * sizeof how.value) % SHM_RING_BYTES;
    self->scribbled = true;
    if (how.kind / 8 % 4 == 0)
        ring.written += change;
    else if (how.kind / 8 % 4 == 1)
        ring.taken += change;
    else if (how.kind / 8 % 8 == 2)
        loans.holders[how.scale % SHM_LOAN_SLOTS] = how.value % 3;
    else
        memcpy(ring.bytes + at, &(uint32_t){how.value}, MIN(sizeof how.value, SHM_RING_BYTES - at));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    for (size_t i = 0; i < sizeof pattern && pattern[sizeof pattern - 1] == 0; i++)
        pattern[i] = 1 + i % 251;
    if (size == 0)
        return 0;
    uint64_t start = (uint64_t)(int8_t)data[0] * SHM_LINE; /* also just before the counts wrap */
    memset(ring.bytes, 0, sizeof ring.bytes);
    ring.written = ring.taken = start;
    shm_end end = {.ring = &ring, .position = start, .limit = start};
    trial self = {.pool = buffer_pool_new(0), .writer = end, .reader = end};
    for (size_t slot = 0; slot < SHM_LOAN_SLOTS; slot++)
        loans.holders[slot] = 0;
    self.writer.loans = (shm_loans){&loans, buffer_take(self.pool, 0)};
    self.reader.loans = (shm_loans){&loans, buffer_take(self.pool, 0)};
    const move *moves = (const move *)(data + 1);
    for (size_t i = 0; i < MIN((size - 1) / sizeof *moves, MOST_MOVES); i++) {
        if (moves[i].kind % 8 < 3)
            write_on(&self, moves[i]);
        else if (moves[i].kind % 8 < 7)
            read_on(&self, moves[i]);
        else
            scribble(&self, moves[i]);
    }
    for (size_t i = 0; i < self.read; i++)
        if (self.kept[i].header.owner != NULL)
            check(&self, i);
    packet_drop(&self.outgoing);
    shm_ring_abandon(&self.reader);
    buffer_drop(self.writer.loans.mapping);
    buffer_drop(self.reader.loans.mapping);
    buffer_pool_free(self.pool);
    return 0;
}
