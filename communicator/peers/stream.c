#include "communicator/peers/stream.h"

#include "communicator/core/elements.h"

enum { CHUNK_BYTES = 1 << 20, ACK_BYTES = 2 << 20, PROBES_BEFORE_DOUBT = 4 };

static const window_limits limits = {
    .messages = SIZE_MAX, .bytes = 8 << 20, .patience = 250 * MILLISECOND};
static const nanoseconds ack_delay = 40 * MILLISECOND;

peer_stream *stream_new(comm_core *core, message_queue *inboxes, const Wire__Peer *peer,
                        peer_id dialled)
{
    peer_stream *stream = malloc(sizeof *stream);
    if (stream == NULL)
        return NULL;
    *stream = (peer_stream){.core = core,
                            .inboxes = inboxes,
                            .incarnation = peer->incarnation,
                            .dialled = dialled,
                            .ack_at = NEVER};
    TEXT_COPY(stream->name, peer->name);
    TEXT_COPY(stream->address, peer->address);
    return stream;
}

void stream_free(peer_stream *stream)
{
    if (stream == NULL)
        return;
    message_queue_clear(&stream->unacknowledged);
    message_free(stream->arriving);
    free(stream);
}

void stream_close(peer_stream *stream)
{
    size_t lost = 0;
    for (const peer_message *message = stream->unacknowledged.first; message;
         message = message->next)
        lost += message->header.kind == WIRE__PEER_HEADER__KIND__TAGGED;
    if (lost > 0)
        failures_append(&stream->core->failures, LOST_MESSAGES,
                        fail(CORF_UNAVAILABLE,
                             "%s has gone, and may not have had the last %zu of the messages to it",
                             stream->name, lost));
    /* Its packets that are still in the outbox point at its address. */
    outbox *out = &stream->core->out;
    for (size_t i = out->packets.count; i-- > 0;) {
        if (out->packets.items[i].address == stream->address) {
            packet_drop(&out->packets.items[i]);
            list_remove(&out->packets, i, 1);
        }
    }
    outbox_hang_up(out, stream->dialled);
    stream_free(stream);
}

void stream_set_address(peer_stream *stream, const char *address)
{
    TEXT_COPY(stream->address, address);
}

static uint64_t sent_position(const peer_stream *stream)
{
    return stream->acknowledged + stream->window.bytes;
}

/* On the wire they count from 1, since a gap of 0 is none. */
static uint64_t transmission_of(const peer_stream *stream)
{
    return (uint64_t)stream->window.transmission + 1;
}

static uint64_t end_of(const peer_message *message)
{
    return message->start + message->body.size + MESSAGE_OVERHEAD;
}

static inbox inbox_for(Wire__PeerHeader__Kind kind)
{
    if (kind <= WIRE__PEER_HEADER__KIND__EXIT)
        return INBOX_COLLECTIVE;
    if (kind == WIRE__PEER_HEADER__KIND__TAGGED)
        return INBOX_TAGGED;
    return kind == WIRE__PEER_HEADER__KIND__FORWARD ? INBOX_FORWARD : INBOX_BACKWARD;
}

/* A collective has its own way of knowing what has arrived, so no one waits for its acks. */
static bool needs_ack(const peer_message *message)
{
    return inbox_for(message->header.kind) != INBOX_COLLECTIVE;
}

static void deliver(peer_stream *stream, peer_message *message)
{
    message_queue_append(&stream->inboxes[inbox_for(message->header.kind)], message);
}

/* ---- Sending ---- */

static void send_packet(peer_stream *stream, Wire__PeerPacket *header, packet rest)
{
    header->received = stream->last_ack = stream->received;
    header->consumed = stream->consumed;
    header->transmission = transmission_of(stream);
    header->gap = stream->gap;
    stream->ack_at = NEVER;
    Wire__Envelope envelope = ENVELOPE(PEER_PACKET, peer_packet, header);
    envelope.to = stream->incarnation;
    rest.address = stream->address;
    outbox_send(&stream->core->out, &envelope, rest);
}

static void send_chunk(peer_stream *stream, nanoseconds now)
{
    peer_message *message = stream->unsent;
    size_t offset = sent_position(stream) - message->start;
    ASSERT(offset <= message->body.size);
    slice chunk = {message->body.owner, (const uint8_t *)message->body.data + offset,
                   MIN(message->body.size - offset, CHUNK_BYTES)};
    Wire__PeerPacket header = WIRE__PEER_PACKET__INIT;
    header.message = &message->header;
    header.size = message->body.size;
    header.position = sent_position(stream);
    header.wants_ack = needs_ack(message);
    send_packet(stream, &header,
                (packet){.peer = stream->dialled, .frames = {chunk}, .frame_count = 1});
    bool is_last = offset + chunk.size == message->body.size;
    window_add(&stream->window, &limits, chunk.size + (is_last ? MESSAGE_OVERHEAD : 0), now);
    if (is_last)
        stream->unsent = message->next;
}

static void transmit(peer_stream *stream, nanoseconds now)
{
    while (stream->unsent != NULL && stream->address[0] != '\0' &&
           window_has_room(&stream->window, &limits))
        send_chunk(stream, now);
    ASSERT(sent_position(stream) <= stream->posted);
}

corf_status stream_post(peer_stream *stream, Wire__PeerHeader header, slice body)
{
    comm_core *core = stream->core;
    ASSERT_LOCKED(core);
    peer_message *message = malloc(sizeof *message);
    if (message == NULL)
        return fail_no_memory();
    *message =
        (peer_message){NULL, header, slice_hold(body), core->out.incarnation, stream->posted};
    if (header.kind == WIRE__PEER_HEADER__KIND__TAGGED)
        stream->charged += body.size + MESSAGE_OVERHEAD;
    if (stream->incarnation == core->out.incarnation) {
        deliver(stream, message);
        core_wake(core);
        return CORF_OK;
    }
    stream->posted = end_of(message);
    if (needs_ack(message))
        stream->flush_position = stream->posted;
    message_queue_append(&stream->unacknowledged, message);
    if (stream->unsent == NULL)
        stream->unsent = message;
    transmit(stream, core_now(core));
    return CORF_OK;
}

void stream_ask_for_ack(peer_stream *stream)
{
    Wire__PeerPacket header = WIRE__PEER_PACKET__INIT;
    header.wants_ack = true;
    header.position = sent_position(stream);
    if (stream->posted > 0 && stream->address[0] != '\0')
        send_packet(stream, &header, (packet){.peer = stream->dialled});
}

nanoseconds stream_tick(peer_stream *stream, const peer_directory *directory, nanoseconds now)
{
    window *window = &stream->window;
    if (window_is_waiting(window) && now >= window->probe_at) {
        /* Hosts with two names may yet share a loopback, so a peer gets some seconds to answer. */
        if (stream->acknowledged == 0 && window->silence >= PROBES_BEFORE_DOUBT &&
            peer_directory_check_reach(directory, stream->incarnation) != CORF_OK)
            core_end(stream->core, CORF_UNAVAILABLE);
        window_probe(window, &limits, &stream->core->out, stream->dialled, now);
        stream_ask_for_ack(stream);
    }
    transmit(stream, now);
    if (now >= stream->ack_at && stream->accepted != 0)
        send_packet(stream, &(Wire__PeerPacket)WIRE__PEER_PACKET__INIT,
                    (packet){.peer = stream->accepted});
    nanoseconds probe_at = window_is_waiting(window) ? window->probe_at : NEVER;
    return stream->accepted != 0 ? MIN(probe_at, stream->ack_at) : probe_at;
}

/* ---- Receiving ---- */

void stream_note_read(peer_stream *stream, const peer_message *message)
{
    stream->consumed += message->body.size + MESSAGE_OVERHEAD;
    stream->ack_at = 0;
    if (stream->incarnation == stream->core->out.incarnation) {
        stream->credited = stream->consumed;
        core_wake(stream->core);
    }
}

static corf_status malformed(void)
{
    return fail(CORF_CORRUPT, "it has sent a malformed message");
}

static corf_status take_ack(peer_stream *stream, uint64_t position, nanoseconds now)
{
    message_queue *queue = &stream->unacknowledged;
    if (position <= stream->acknowledged)
        return CORF_OK;
    if (position > stream->posted)
        return malformed();
    while (queue->first != NULL && end_of(queue->first) <= position)
        message_free(message_queue_remove(queue, queue->first));
    if (queue->first != NULL && position - queue->first->start > queue->first->body.size)
        return malformed();
    window *window = &stream->window;
    if (position < sent_position(stream)) {
        window_remove(window, 0, position - stream->acknowledged);
    } else {
        window_remove(window, window->messages, window->bytes);
        stream->unsent = queue->first;
    }
    window_advance(window, &limits, now);
    stream->acknowledged = position;
    return CORF_OK;
}

static corf_status begin_message(peer_stream *stream, const Wire__PeerPacket *header, slice chunk)
{
    /* Only a collective's data has no limit, because a shuffle's bucket may be of any size. */
    Wire__PeerHeader__Kind kind = header->message->kind;
    if ((uint32_t)kind > WIRE__PEER_HEADER__KIND__BACKWARD || chunk.size > header->size ||
        (kind != WIRE__PEER_HEADER__KIND__DATA && header->size > 2 * CORF_MAX_MESSAGE))
        return malformed();
    peer_message *message = stream->arriving = malloc(sizeof *message);
    if (message == NULL)
        return fail_no_memory();
    *message = (peer_message){
        .header = *header->message, .sender = stream->incarnation, .start = header->position};
    if (chunk.size < header->size)
        return slice_allocate(&message->body, stream->core->out.pool, header->size);
    message->body = slice_hold(chunk);
    return CORF_OK;
}

static corf_status take_chunk(peer_stream *stream, const Wire__PeerPacket *header, slice chunk)
{
    if (stream->arriving == NULL)
        TRY(begin_message(stream, header, chunk));
    peer_message *message = stream->arriving;
    size_t offset = stream->received - message->start;
    if (chunk.owner == NULL || header->size != message->body.size ||
        chunk.size > header->size - offset)
        return malformed();
    if (chunk.data != message->body.data)
        memcpy(message->body.owner->data + offset, chunk.data, chunk.size);
    stream->received += chunk.size;
    if (offset + chunk.size == message->body.size) {
        stream->received = end_of(message);
        stream->arriving = NULL;
        deliver(stream, message);
    }
    return CORF_OK;
}

static corf_status take_packet(peer_stream *stream, const Wire__PeerPacket *header,
                               const packet *received, nanoseconds now)
{
    if (received->peer >= PEER_ACCEPTED)
        stream->accepted = received->peer;
    else
        window_hear(&stream->window);
    TRY(take_ack(stream, header->received, now));
    stream->credited = MAX(stream->credited, MIN(header->consumed, stream->charged));
    if (header->gap == transmission_of(stream)) {
        window_go_back(&stream->window);
        stream->unsent = stream->unacknowledged.first;
    }
    if (header->position > stream->received)
        stream->gap = MAX(stream->gap, header->transmission);
    bool is_out_of_order = header->message != NULL && header->position != stream->received;
    if (header->message != NULL && !is_out_of_order) {
        TRY(take_chunk(stream, header, received->frames[0]));
        stream->ack_at = MIN(stream->ack_at, now + ack_delay);
    }
    if (header->wants_ack || is_out_of_order || stream->received - stream->last_ack >= ACK_BYTES)
        stream->ack_at = now;
    return CORF_OK;
}

void stream_receive(peer_stream *stream, const Wire__PeerPacket *header, const packet *received,
                    nanoseconds now)
{
    corf_status status = take_packet(stream, header, received, now);
    if (status != CORF_OK)
        core_end(stream->core, fail_within(status, "receiving from %s", stream->name));
}
