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

/* A bundle is this, the header and the frames, with nothing between them. */
typedef struct bundle_sizes {
    uint32_t header, frame_count, frames[MAX_FRAMES];
} bundle_sizes;

_Static_assert(sizeof(bundle_sizes) > sizeof(uint64_t), "a stray bracket is no bundle");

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

static size_t size_of(const packet *message)
{
    size_t size = message->header.size;
    for (size_t i = 0; i < message->frame_count; i++)
        size += message->frames[i].size;
    return size;
}

static uint8_t *append(uint8_t *end, slice bytes)
{
    return bytes.size > 0 ? mempcpy(end, bytes.data, bytes.size) : end;
}

static int prepare_bundle(zmq_msg_t *part, const packet *message)
{
    bundle_sizes sizes = {.header = message->header.size, .frame_count = message->frame_count};
    if (zmq_msg_init_size(part, sizeof sizes + size_of(message)) != 0)
        return -1;
    uint8_t *end = append((uint8_t *)zmq_msg_data(part) + sizeof sizes, message->header);
    for (size_t i = 0; i < message->frame_count; i++) {
        sizes.frames[i] = message->frames[i].size;
        end = append(end, message->frames[i]);
    }
    memcpy(zmq_msg_data(part), &sizes, sizeof sizes);
    return 0;
}

/* Returns how many there are. `brackets` is room for two of them. */
static size_t list_parts(const packet *outgoing, framing *form, uint64_t *brackets, slice *parts)
{
    size_t count = 0;
    if (form->is_encrypted) {
        /* The serial gains more than a message has parts, so no splice of two adds up. */
        brackets[0] = form->bracket_serial += MOST_PARTS;
        brackets[1] = brackets[0] + 1 + outgoing->frame_count;
        parts[count++] = (slice){NULL, &brackets[0], sizeof *brackets};
    }
    parts[count++] = outgoing->header;
    for (size_t i = 0; i < outgoing->frame_count; i++)
        parts[count++] = outgoing->frames[i];
    if (form->is_encrypted)
        parts[count++] = (slice){NULL, &brackets[1], sizeof *brackets};
    return count;
}

int frames_send(void *socket, const packet *outgoing, framing *form)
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
    bool is_bundle =
        form->is_encrypted && form->sends_bundles && size_of(outgoing) <= MOST_BUNDLED_BYTES;
    if (!is_bundle)
        count += list_parts(outgoing, form, brackets, frames + count);

    /* All parts are made first, because half a message cannot be taken back. */
    zmq_msg_t parts[MOST_PARTS];
    size_t ready = 0;
    while (ready < count && prepare(&parts[ready], frames[ready]) == 0)
        ready++;
    if (is_bundle && ready == count && prepare_bundle(&parts[ready], outgoing) == 0)
        ready++;
    count += is_bundle;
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

/* Copies the first `size` bytes of `rest`, and cuts them off. The copy has no owner if there are
 * fewer, or if memory is out. */
static slice cut(buffer_pool *pool, slice *rest, size_t size)
{
    if (size > rest->size)
        return (slice){0};
    const uint8_t *start = rest->data;
    *rest = (slice){NULL, start + size, rest->size - size};
    return slice_copy(pool, start, size);
}

static bool open_bundle(zmq_msg_t *part, buffer_pool *pool, packet *received)
{
    bundle_sizes sizes;
    if (zmq_msg_size(part) < sizeof sizes)
        return false;
    const uint8_t *bytes = zmq_msg_data(part);
    memcpy(&sizes, bytes, sizeof sizes);
    if (sizes.frame_count > MAX_FRAMES)
        return false;
    slice rest = {NULL, bytes + sizeof sizes, zmq_msg_size(part) - sizeof sizes};
    received->header = cut(pool, &rest, sizes.header);
    received->frame_count = sizes.frame_count;
    bool whole = received->header.owner != NULL;
    for (size_t i = 0; i < sizes.frame_count; i++) {
        received->frames[i] = cut(pool, &rest, sizes.frames[i]);
        whole &= received->frames[i].owner != NULL;
    }
    return whole && rest.size == 0;
}

/* Takes the message that begins with `part`. False if it has to be dropped. */
static bool receive_rest(void *socket, zmq_msg_t *part, bool encrypted, buffer_pool *pool,
                         packet *received)
{
    /* ZeroMQ sends a listener's greeting itself, so that is neither bracketed nor a bundle. */
    bool bracketed = encrypted && zmq_msg_more(part);
    if (encrypted && !bracketed && zmq_msg_size(part) > 0)
        return open_bundle(part, pool, received);
    uint64_t opening = 0;
    bool whole = !bracketed || read_bracket(part, &opening);
    if (bracketed && !receive_part(socket, part))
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

bool frames_receive(void *socket, bool routed, bool encrypted, buffer_pool *pool, packet *received,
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
    if (arrived && !(receive_rest(socket, &part, encrypted, pool, received) && addressed)) {
        packet_drop(received);
        *received = (packet){.event = PACKET_NOISE};
    }
    zmq_msg_close(&part);
    return arrived;
}
