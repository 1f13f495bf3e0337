#include "communicator/peers/peers.h"

/* The time between heartbeats while the directory does not yet show what they say. */
static const nanoseconds urge_every = 100 * MILLISECOND;

void peers_init(peer_set *self, comm_core *core)
{
    *self = (peer_set){.core = core, .advertisement = WIRE__ADVERTISEMENT__INIT};
    self->advertisement.address = self->address;
    peer_directory_init(&self->directory);
}

void peers_free(peer_set *self)
{
    for (size_t i = 0; i < INBOXES; i++)
        message_queue_clear(&self->inboxes[i]);
    EACH (stream, &self->streams)
        stream_free(*stream);
    peer_directory_free(&self->directory);
    free(self->streams.items);
    free(self->wanted.items);
}

/* A failure ends the communicator, because a member that cannot be reached would only keep the
 * others waiting. */
static corf_status begin_listening(peer_set *self)
{
    comm_core *core = self->core;
    if (self->is_listening)
        return CORF_OK;
    corf_status status = core->driver->listen(core->driver, self->address);
    if (status != CORF_OK) {
        core_end(core, status);
        return status;
    }
    self->is_listening = true;
    core->session.report.advertisement = &self->advertisement;
    session_beat(&core->session, core_now(core));
    return CORF_OK;
}

static bool is_up_to_date(const peer_set *self)
{
    return self->directory.is_listed &&
           self->directory.listing->generation == self->core->session.view.generation;
}

corf_status peers_join(peer_set *self, waiter *waiting)
{
    TRY(core_check_running(self->core));
    TRY(begin_listening(self));
    while (!is_up_to_date(self))
        TRY(wait_more(waiting, AWAIT_COORDINATOR));
    return CORF_OK;
}

/* ---- Streams ---- */

peer_stream *peers_stream(const peer_set *self, uint64_t incarnation)
{
    EACH (stream, &self->streams)
        if (*stream != NULL && (*stream)->incarnation == incarnation)
            return *stream;
    return NULL;
}

/* NULL when memory is out. */
static peer_stream *open_stream(peer_set *self, const Wire__Peer *peer)
{
    size_t at = 0;
    while (at < self->streams.count && self->streams.items[at] != NULL)
        at++;
    if (at == self->streams.count && !list_push(&self->streams, NULL))
        return NULL;
    return self->streams.items[at] =
               stream_new(self->core, self->inboxes, peer, FIRST_STREAM_PEER + at);
}

corf_status peers_post(peer_set *self, const Wire__Peer *receiver, Wire__PeerHeader header,
                       slice body)
{
    ASSERT(self->is_listening);
    peer_stream *stream = peers_stream(self, receiver->incarnation);
    if (stream == NULL && (stream = open_stream(self, receiver)) == NULL)
        return fail_no_memory();
    return stream_post(stream, header, body);
}

corf_status peers_flush(peer_set *self, waiter *waiting)
{
    for (size_t i = 0; i < self->streams.count; i++) {
        const peer_stream *stream = self->streams.items[i];
        if (stream == NULL)
            continue;
        uint64_t incarnation = stream->incarnation;
        uint64_t position = stream->flush_position;
        while ((stream = peers_stream(self, incarnation)) && stream->acknowledged < position)
            TRY(peer_directory_blame(&self->directory, incarnation,
                                     wait_more(waiting, AWAIT_PEERS)));
    }
    return failures_report(&self->core->failures, LOST_MESSAGES);
}

bool peers_need_flush(const peer_set *self)
{
    EACH (stream, &self->streams)
        if (*stream != NULL && (*stream)->acknowledged < (*stream)->flush_position)
            return true;
    return self->core->failures.unreported[LOST_MESSAGES].status != CORF_OK;
}

/* Anything but a packet from a listed member is ignored. A newcomer will send its own again. */
static void take_envelope(peer_set *self, const Wire__Envelope *envelope, const packet *received,
                          nanoseconds now)
{
    if (envelope->body_case != WIRE__ENVELOPE__BODY_PEER_PACKET ||
        envelope->to != self->core->out.incarnation)
        return;
    peer_stream *stream = peers_stream(self, envelope->from);
    const Wire__Peer *sender =
        stream ? NULL : peer_directory_find(&self->directory, envelope->from);
    if (sender != NULL)
        stream = open_stream(self, sender);
    if (stream != NULL)
        stream_receive(stream, envelope->peer_packet, received, now);
}

void peers_receive(peer_set *self, const packet *received, nanoseconds now)
{
    ASSERT(received->peer >= FIRST_STREAM_PEER);
    if (!self->is_listening || core_has_ended(self->core))
        return;
    size_t at = received->peer - FIRST_STREAM_PEER;
    if (received->event == PACKET_MOVING && at < self->streams.count && self->streams.items[at])
        window_hear(&self->streams.items[at]->window);
    if (received->event != PACKET_MESSAGE)
        return;
    arena memory;
    arena_init(&memory);
    const Wire__Envelope *envelope;
    if (wire_open(&memory, received, &envelope) == CORF_OK)
        take_envelope(self, envelope, received, now);
    arena_free(&memory);
}

/* ---- The advertisement and the directory ---- */

static bool has_unlisted_news(const peer_set *self)
{
    const Wire__Peer *entry = self->directory.self;
    return entry->address[0] == '\0' || strcmp(entry->stage, self->advertisement.stage) != 0 ||
           entry->stopped != self->advertisement.stopped;
}

void peers_advertise_group(peer_set *self, uint64_t group, uint64_t results)
{
    self->advertisement.group = group;
    self->advertisement.ready = results;
    session_beat(&self->core->session, core_now(self->core));
}

corf_status peers_advertise_stage(peer_set *self, waiter *waiting, char *stage, bool stops)
{
    self->advertisement.stage = stage;
    self->advertisement.stopped |= stops;
    session_beat(&self->core->session, core_now(self->core));
    while (has_unlisted_news(self))
        TRY(wait_more(waiting, AWAIT_COORDINATOR));
    return CORF_OK;
}

static corf_status take_directory(peer_set *self, slice packed)
{
    TRY(begin_listening(self));
    TRY(peer_directory_update(&self->directory, packed, self->core->out.incarnation));
    self->advertisement.directory = self->directory.listing->stamp;
    EACH (stream, &self->streams) {
        if (*stream == NULL)
            continue;
        const Wire__Peer *peer = peer_directory_find(&self->directory, (*stream)->incarnation);
        if (peer != NULL) {
            stream_set_address(*stream, peer->address);
        } else {
            stream_close(*stream);
            *stream = NULL;
        }
    }
    return CORF_OK;
}

bool peers_follow_directory(peer_set *self)
{
    slice packed = session_take_directory(&self->core->session);
    bool is_new = packed.owner != NULL && !core_has_ended(self->core);
    corf_status status = is_new ? take_directory(self, packed) : CORF_OK;
    slice_drop(&packed);
    if (status != CORF_OK)
        core_end(self->core, status);
    return is_new && status == CORF_OK;
}

/* Returns whether more members are wanted than before. */
static bool list_wanted(peer_set *self)
{
    size_t before = self->wanted.count;
    self->wanted.count = 0;
    EACH (stream, &self->streams)
        if (*stream != NULL && (*stream)->address[0] == '\0' && (*stream)->unsent != NULL)
            (void)list_push(&self->wanted, (*stream)->incarnation); /* The next tick tries again. */
    self->advertisement.wanted = self->wanted.items;
    self->advertisement.n_wanted = self->wanted.count;
    return self->wanted.count > before;
}

nanoseconds peers_tick(peer_set *self, nanoseconds now)
{
    session *session = &self->core->session;
    if (!self->is_listening)
        return NEVER;
    nanoseconds next = NEVER;
    EACH (stream, &self->streams) {
        nanoseconds due = *stream != NULL ? stream_tick(*stream, &self->directory, now) : NEVER;
        next = MIN(next, due);
    }
    bool wants_more = list_wanted(self);
    bool awaits_directory = !is_up_to_date(self) || has_unlisted_news(self) ||
                            self->wanted.count > 0 ||
                            self->directory.listing->phase == WIRE__DIRECTORY__PHASE__CLOSING;
    if (!awaits_directory || !session_is_connected(session))
        return next;
    if (wants_more || now >= session->beat_at + urge_every)
        session_beat(session, now);
    return MIN(next, session->beat_at + urge_every);
}
