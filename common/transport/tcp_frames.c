#include "common/transport/tcp_frames.h"

#include <arpa/inet.h>
#include <errno.h>
#include <zmq.h>

/* ThreadSanitizer cannot see ZeroMQ pass a frame to its own thread. */
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define NOTE_RELEASE(owner) __tsan_release(owner)
#define NOTE_ACQUIRE(owner) __tsan_acquire(owner)
#else
#define NOTE_RELEASE(owner) ((void)0)
#define NOTE_ACQUIRE(owner) ((void)0)
#endif

/* ZeroMQ's automatic routing id is a zero byte and a big-endian counter. */
enum { ROUTING_ID_SIZE = 5 };

/* A message has a routing id, two brackets and a header, beside its frames. */
enum { MOST_PARTS = MAX_FRAMES + 4 };

/* A smaller frame is cheaper to copy than to share with ZeroMQ. */
enum { WORTH_SHARING = 2048 };

static void drop_sent(void *data, void *owner)
{
    (void)data;
    NOTE_ACQUIRE(owner);
    buffer_drop(owner);
}

static int prepare(zmq_msg_t *part, slice frame)
{
    if (frame.size >= WORTH_SHARING) {
        if (zmq_msg_init_data(part, (void *)frame.data, frame.size, drop_sent, frame.owner) != 0)
            return -1;
        buffer_hold(frame.owner);
        NOTE_RELEASE(frame.owner);
        return 0;
    }
    if (zmq_msg_init_size(part, frame.size) != 0)
        return -1;
    if (frame.size > 0)
        memcpy(zmq_msg_data(part), frame.data, frame.size);
    return 0;
}

static int send_part(void *socket, zmq_msg_t *part, bool more)
{
    while (zmq_msg_send(part, socket, ZMQ_DONTWAIT | (more ? ZMQ_SNDMORE : 0)) < 0)
        if (errno != EINTR)
            return errno;
    return 0;
}

int frames_send(void *socket, const packet *outgoing, uint64_t *bracket_serial)
{
    uint8_t id[ROUTING_ID_SIZE] = {0};
    uint32_t counter = htonl((uint32_t)outgoing->peer);
    memcpy(id + 1, &counter, sizeof counter);

    ASSERT(outgoing->frame_count <= MAX_FRAMES);
    slice frames[MOST_PARTS];
    size_t count = 0;
    if (outgoing->peer >= PEER_ACCEPTED)
        frames[count++] = (slice){NULL, id, sizeof id};
    uint64_t brackets[2];
    if (bracket_serial != NULL) {
        /* The serial gains more than a message has parts, so no splice of two adds up. */
        brackets[0] = *bracket_serial += MOST_PARTS;
        brackets[1] = brackets[0] + 1 + outgoing->frame_count;
        frames[count++] = (slice){NULL, &brackets[0], sizeof *brackets};
    }
    frames[count++] = outgoing->header;
    for (size_t i = 0; i < outgoing->frame_count; i++)
        frames[count++] = outgoing->frames[i];
    if (bracket_serial != NULL)
        frames[count++] = (slice){NULL, &brackets[1], sizeof *brackets};

    /* All parts are made first, because half a message cannot be taken back. */
    zmq_msg_t parts[MOST_PARTS];
    size_t ready = 0;
    while (ready < count && prepare(&parts[ready], frames[ready]) == 0)
        ready++;
    int problem = ready < count ? ENOMEM : 0;
    for (size_t i = 0; i < ready; i++) {
        if (problem == 0)
            problem = send_part(socket, &parts[i], i + 1 < count);
        zmq_msg_close(&parts[i]);
    }
    return problem;
}

static void close_part(void *part)
{
    zmq_msg_close(part);
}

/* A small frame shares ZeroMQ's read buffer and may start anywhere, so it is copied. */
static slice adopt(buffer_pool *pool, zmq_msg_t *part)
{
    void *data = zmq_msg_data(part);
    size_t size = zmq_msg_size(part);
    if (size < WORTH_SHARING || (uintptr_t)data % 8 != 0)
        return slice_copy(pool, data, size);
    buffer *holder = buffer_take(pool, sizeof(zmq_msg_t));
    if (holder == NULL)
        return (slice){0};
    zmq_msg_t *message = (zmq_msg_t *)holder->data;
    zmq_msg_init(message);
    zmq_msg_move(message, part);
    holder->finish = close_part;
    return (slice){holder, data, size};
}

static bool receive_part(void *socket, zmq_msg_t *part)
{
    while (zmq_msg_recv(part, socket, ZMQ_DONTWAIT) < 0)
        if (errno != EINTR)
            return false;
    return true;
}

static bool read_routing_id(zmq_msg_t *part, peer_id *peer)
{
    const uint8_t *id = zmq_msg_data(part);
    if (zmq_msg_size(part) != ROUTING_ID_SIZE || id[0] != 0)
        return false; /* The peer chose its own id, which Corf never does. */
    uint32_t counter;
    memcpy(&counter, id + 1, sizeof counter);
    *peer = PEER_ACCEPTED | ntohl(counter);
    return true;
}

static bool read_bracket(zmq_msg_t *part, uint64_t *serial)
{
    if (zmq_msg_size(part) != sizeof *serial)
        return false;
    memcpy(serial, zmq_msg_data(part), sizeof *serial);
    return true;
}

/* Takes the message that begins with `part`. False if it has to be dropped. */
static bool receive_rest(void *socket, zmq_msg_t *part, bool bracketed, buffer_pool *pool,
                         packet *received)
{
    /* ZeroMQ sends a listener's greeting itself, so that has no brackets. */
    bracketed &= zmq_msg_size(part) > 0 || zmq_msg_more(part);
    uint64_t opening = 0;
    bool whole = !bracketed || read_bracket(part, &opening);
    if (bracketed && !(zmq_msg_more(part) && receive_part(socket, part)))
        return false;
    bool more = zmq_msg_more(part);
    received->header = adopt(pool, part);
    whole &= received->header.owner != NULL;
    for (uint64_t parts = 1; more && receive_part(socket, part); parts++) {
        more = zmq_msg_more(part);
        uint64_t closing;
        if (bracketed && !more)
            return whole && read_bracket(part, &closing) && closing == opening + parts;
        if (received->frame_count >= MAX_FRAMES) {
            received->frame_count = MAX_FRAMES + 1;
            continue;
        }
        slice frame = adopt(pool, part);
        received->frames[received->frame_count++] = frame;
        whole &= frame.owner != NULL;
    }
    return whole && !bracketed;
}

bool frames_receive(void *socket, bool routed, bool bracketed, buffer_pool *pool, packet *received,
                    frames_origin *origin)
{
    zmq_msg_t part;
    zmq_msg_init(&part);
    *received = (packet){0};
    bool arrived = receive_part(socket, &part);
    bool addressed = !routed || (arrived && read_routing_id(&part, &received->peer));
    if (arrived && routed)
        arrived = receive_part(socket, &part);
    origin->descriptor = arrived ? zmq_msg_get(&part, ZMQ_SRCFD) : -1;
    const char *stamp = arrived && routed ? zmq_msg_gets(&part, "User-Id") : NULL;
    origin->stamp = stamp != NULL ? strtoull(stamp, NULL, 10) : 0;
    if (arrived && !(receive_rest(socket, &part, bracketed, pool, received) && addressed)) {
        packet_drop(received);
        *received = (packet){.event = PACKET_NOISE};
    }
    zmq_msg_close(&part);
    return arrived;
}
