#include "common/transport/shm_ring.h"

enum {
    STRETCH = 32 << 10, /* The position is published this often, so the other end can follow. */
    SMALL_ROOM = 64 << 10,
};

static size_t padded(size_t size)
{
    return divide_up(size, SHM_LINE) * SHM_LINE;
}

static void add_part(shm_end *end, const void *data, size_t size)
{
    ASSERT(end->part_count < COUNT_OF(end->parts));
    end->parts[end->part_count++] = (struct shm_part){(void *)data, size};
}

static void add_packet(shm_end *end, const packet *message)
{
    add_part(end, NULL, end->preamble.filler);
    add_part(end, message->header.data, end->preamble.header);
    for (size_t i = end->preamble.loan != 0; i < end->preamble.frame_count; i++)
        add_part(end, message->frames[i].data, end->preamble.frames[i]);
}

static uint64_t limit_of(const shm_end *end, bool writes)
{
    return writes ? atomic_load(&end->ring->taken) + SHM_RING_BYTES
                  : atomic_load(&end->ring->written);
}

static size_t available(shm_end *end, bool writes)
{
    if (end->limit == end->position)
        end->limit = limit_of(end, writes);
    end->broken |= end->limit - end->position > SHM_RING_BYTES;
    return end->broken ? 0 : end->limit - end->position;
}

static void publish(const shm_end *end, bool writes)
{
    atomic_store_explicit(writes ? &end->ring->written : &end->ring->taken, end->position,
                          memory_order_release);
}

/* Copies some of the present part, or skips its padding. Returns how many bytes that was. */
static size_t move_stretch(shm_end *end, bool writes)
{
    struct shm_part part = end->parts[end->part];
    size_t offset = end->position % SHM_RING_BYTES;
    size_t allowed = available(end, writes);
    size_t size = MIN(MIN(padded(part.size) - end->done, allowed), SHM_RING_BYTES - offset);
    if (part.data != NULL && end->done < part.size) {
        size = MIN(size, (size_t)STRETCH);
        uint8_t *own = (uint8_t *)part.data + end->done;
        uint8_t *shared = end->ring->bytes + offset;
        memcpy(writes ? shared : own, writes ? own : shared, MIN(size, part.size - end->done));
    }
    end->position += size;
    end->done += size;
    return size;
}

/* Returns whether all the parts are through. */
static bool move(shm_end *end, bool writes)
{
    uint64_t began = end->position;
    while (end->part < end->part_count) {
        if (end->done == padded(end->parts[end->part].size)) {
            end->part++;
            end->done = 0;
            continue;
        }
        size_t moved = move_stretch(end, writes);
        if (moved == 0)
            break;
        if (moved == STRETCH)
            publish(end, writes);
    }
    if (end->position != began)
        publish(end, writes);
    return end->part == end->part_count;
}

/* Small packets keep to the start of the ring, so that a light connection touches few pages. */
static uint32_t filler_before(shm_end *writer, size_t size)
{
    size_t offset = (writer->position + SHM_LINE) % SHM_RING_BYTES;
    if (offset < SMALL_ROOM || size > SMALL_ROOM / 4)
        return 0;
    writer->limit = limit_of(writer, true);
    return writer->limit - writer->position == SHM_RING_BYTES ? SHM_RING_BYTES - offset : 0;
}

static void begin_writing(shm_end *writer, const packet *outgoing)
{
    shm_preamble *preamble = &writer->preamble;
    *preamble =
        (shm_preamble){.header = outgoing->header.size, .frame_count = outgoing->frame_count};
    size_t size = outgoing->header.size;
    for (size_t i = 0; i < outgoing->frame_count; i++)
        size += preamble->frames[i] = outgoing->frames[i].size;
    if (outgoing->frame_count > 0)
        preamble->loan = shm_loans_pass(&writer->loans, outgoing->frames[0]);
    if (preamble->loan != 0)
        size -= preamble->frames[0];
    preamble->filler = filler_before(writer, size);
    add_part(writer, preamble, sizeof *preamble);
    add_packet(writer, outgoing);
}

bool shm_ring_write(shm_end *writer, const packet *outgoing)
{
    if (writer->part_count == 0)
        begin_writing(writer, outgoing);
    if (!move(writer, true))
        return false;
    writer->part = writer->part_count = 0;
    return true;
}

static bool is_sound(const shm_end *reader)
{
    const shm_preamble *preamble = &reader->preamble;
    bool sound = preamble->filler < SHM_RING_BYTES && preamble->header <= MAX_FRAME_BYTES &&
                 preamble->frame_count <= MAX_FRAMES;
    for (size_t i = 0; i < MAX_FRAMES; i++)
        sound &= preamble->frames[i] <= MAX_FRAME_BYTES;
    if (preamble->loan != 0)
        sound &= preamble->frame_count > 0 &&
                 shm_loans_has(&reader->loans, preamble->loan, preamble->frames[0]);
    return sound;
}

static void make_room(shm_end *reader, buffer_pool *pool)
{
    const shm_preamble *preamble = &reader->preamble;
    packet *message = &reader->packet;
    *message =
        (packet){.header = slice_new(pool, preamble->header), .frame_count = preamble->frame_count};
    if (preamble->loan != 0)
        message->frames[0] =
            shm_loans_borrow(&reader->loans, pool, preamble->loan, preamble->frames[0]);
    for (size_t i = preamble->loan != 0; i < preamble->frame_count; i++)
        message->frames[i] = slice_new(pool, preamble->frames[i]);
    add_packet(reader, message);
}

static bool is_whole(const packet *message)
{
    bool whole = message->header.owner != NULL;
    for (size_t i = 0; i < message->frame_count; i++)
        whole &= message->frames[i].owner != NULL;
    return whole;
}

static bool read_packet(shm_end *reader, buffer_pool *pool)
{
    if (reader->part_count == 0)
        add_part(reader, &reader->preamble, sizeof reader->preamble);
    if (reader->part_count == 1) {
        if (!move(reader, false))
            return false;
        reader->broken |= !is_sound(reader);
        if (reader->broken)
            return false;
        make_room(reader, pool);
    }
    return move(reader, false);
}

bool shm_ring_read(shm_end *reader, buffer_pool *pool, packet *received)
{
    while (read_packet(reader, pool)) {
        reader->part = reader->part_count = 0;
        if (is_whole(&reader->packet)) {
            *received = reader->packet;
            reader->packet = (packet){0};
            return true;
        }
        shm_ring_abandon(reader);
    }
    return false;
}

bool shm_ring_has_room(const shm_end *writer)
{
    return limit_of(writer, true) != writer->position;
}

bool shm_ring_has_bytes(const shm_end *reader)
{
    return limit_of(reader, false) != reader->position;
}

void shm_ring_abandon(shm_end *reader)
{
    packet_drop(&reader->packet);
}
