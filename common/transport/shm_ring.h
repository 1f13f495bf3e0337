/* A lock-free ring buffer of packets, with a single producer and a single consumer, in memory that
 * two processes share.
 *
 * A packet is copied in and copied out, a stretch at a time. So it may be larger than the ring, the
 * two copies overlap, and nothing that the writer does later can change what the reader has
 * checked. Only a frame on loan (shm_loans.h) stays where it is. Each end keeps its own position,
 * and trusts nothing in the ring. No system call is made here. */
#pragma once

#include "common/protocol/wire.h"
#include "common/transport/shm_loans.h"

enum { SHM_RING_BYTES = 1 << 20, SHM_LINE = 64 };

/* A zeroed ring is empty. The two counts are of all bytes ever, and never wrap. */
typedef struct shm_ring {
    _Alignas(2 * SHM_LINE) _Atomic uint64_t written;
    _Alignas(2 * SHM_LINE) _Atomic uint64_t taken;
    _Alignas(2 * SHM_LINE) uint8_t bytes[SHM_RING_BYTES];
} shm_ring;

/* In the ring, a packet is this, the filler, the header and the frames, each padded to SHM_LINE. */
typedef struct shm_preamble {
    uint32_t filler, header, frame_count;
    uint32_t frames[MAX_FRAMES];
    uint32_t loan; /* 0, or the slot that has the first frame */
} shm_preamble;

/* One end of a ring, in a process's own memory. Begin with the first field or two. */
typedef struct shm_end {
    shm_ring *ring;
    shm_loans loans; /* a reader that has none takes a loan for nonsense */
    uint64_t position;
    uint64_t limit; /* how far the other end was last seen to allow */
    bool broken;    /* the other end has put nonsense in the ring */

    packet packet; /* the one on its way, if `part_count` is not 0 */
    shm_preamble preamble;
    struct shm_part {
        void *data; /* if NULL, its bytes are skipped */
        size_t size;
    } parts[MAX_FRAMES + 3];
    size_t part_count, part, done; /* `done` bytes of the part with that index have been moved */
} shm_end;

/* Writes as much of the packet as fits, and returns whether all of it is in. Until then, each call
 * must be given the same one. */
bool shm_ring_write(shm_end *writer, const packet *outgoing);

/* Reads what is there, and returns whether that completed a packet. One that memory cannot hold is
 * lost. */
bool shm_ring_read(shm_end *reader, buffer_pool *pool, packet *received);

/* Whether a write or a read would get any further. */
bool shm_ring_has_room(const shm_end *writer);
bool shm_ring_has_bytes(const shm_end *reader);

/* Drops what has been read of a packet. */
void shm_ring_abandon(shm_end *reader);
