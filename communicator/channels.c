/* Getting letters to another member: in pieces, under a window, and going back to the oldest piece
 * that is not acknowledged when the receiver reports a gap. Receipts ride on letters where they
 * can. */
#include "communicator/peers.h"

enum { PIECE_BYTES = 1 << 20, RECEIPT_BYTES = 2 << 20, PROBES_BEFORE_DOUBT = 4 };
static const window_limits limits = {
    .messages = SIZE_MAX, .bytes = 8 << 20, .patience = 250 * MILLISECOND};
static const nanoseconds receipt_delay = 40 * MILLISECOND;

/* The position up to which the stream has been sent. */
static uint64_t sent_of(const channel *through)
{
    return through->acknowledged + through->window.bytes;
}

static uint64_t pass_of(const channel *through)
{
    return (uint64_t)through->window.round + 1;
}

static uint64_t end_of(const letter *one)
{
    return one->start + one->body.size + LETTER_OVERHEAD;
}

/* A collective has its own way of knowing what has arrived, and no one waits for its receipts. */
static bool is_collective(Wire__Label__Kind kind)
{
    return kind <= WIRE__LABEL__KIND__READY;
}

channel *channel_find(const peers *all, uint64_t incarnation)
{
    EACH (one, &all->channels)
        if (*one != NULL && (*one)->incarnation == incarnation)
            return *one;
    return NULL;
}

/* NULL when memory is out. */
static channel *channel_to(peers *all, const Wire__Peer *other)
{
    channel *found = channel_find(all, other->incarnation);
    if (found != NULL)
        return found;
    size_t at = 0;
    while (at < all->channels.count && all->channels.items[at] != NULL)
        at++;
    if (!list_room(&all->channels, 1) || (found = malloc(sizeof *found)) == NULL)
        return NULL;
    *found = (channel){
        .incarnation = other->incarnation, .dialled = PEER_CHANNELS + at, .receipt_at = NEVER};
    TEXT_COPY(found->name, other->name);
    TEXT_COPY(found->address, other->address);
    all->channels.count += at == all->channels.count;
    all->channels.items[at] = found;
    return found;
}

/* ---- Sending ---- */

static void send_parcel(corf_comm *comm, channel *through, Wire__Parcel *parcel, packet rest)
{
    parcel->received = through->receipted = through->received;
    parcel->consumed = through->consumed;
    parcel->pass = pass_of(through);
    parcel->gap = through->gap;
    through->receipt_at = NEVER;
    Wire__Envelope envelope = ENVELOPE(PARCEL, parcel, parcel);
    envelope.to = through->incarnation;
    rest.address = through->address;
    outbox_send(&comm->out, &envelope, rest);
}

static void send_piece(corf_comm *comm, channel *through, nanoseconds now)
{
    const letter *one = through->unsent;
    size_t offset = sent_of(through) - one->start;
    slice piece = {one->body.owner, (const uint8_t *)one->body.data + offset,
                   MIN(one->body.size - offset, PIECE_BYTES)};
    Wire__Label marked = WIRE__LABEL__INIT;
    marked.kind = one->label.kind;
    marked.topic = one->label.topic;
    marked.number = one->label.number;
    marked.part = one->label.part;
    marked.hop = one->label.hop;
    Wire__Parcel parcel = WIRE__PARCEL__INIT;
    parcel.label = &marked;
    parcel.size = one->body.size;
    parcel.position = sent_of(through);
    parcel.prompt = !is_collective(marked.kind);
    send_parcel(comm, through, &parcel,
                (packet){.peer = through->dialled, .frames = {piece}, .frame_count = 1});
    bool is_last = offset + piece.size == one->body.size;
    window_add(&through->window, &limits, piece.size + (is_last ? LETTER_OVERHEAD : 0), now);
    if (is_last)
        through->unsent = one->next;
}

static void fill_window(corf_comm *comm, channel *through, nanoseconds now)
{
    while (through->unsent != NULL && through->address[0] != '\0' &&
           window_has_room(&through->window, &limits))
        send_piece(comm, through, now);
}

static letters *inbox_for(peers *all, Wire__Label__Kind kind)
{
    if (is_collective(kind))
        return &all->for_collectives;
    if (kind == WIRE__LABEL__KIND__MESSAGE)
        return &all->messages;
    return kind == WIRE__LABEL__KIND__FORWARD ? &all->forward : &all->backward;
}

static void deliver(corf_comm *comm, letter *whole)
{
    letters_append(inbox_for(comm->peers, whole->label.kind), whole);
}

corf_status channel_post(corf_comm *comm, const Wire__Peer *to, label marked, slice body)
{
    channel *through = channel_to(comm->peers, to);
    letter *made = through != NULL ? malloc(sizeof *made) : NULL;
    if (made == NULL)
        return fail_no_memory();
    *made = (letter){.label = marked,
                     .body = slice_hold(body),
                     .from = comm->out.incarnation,
                     .start = through->posted};
    if (to == comm->peers->self) {
        deliver(comm, made);
        comm->driver->wake(comm->driver);
        return CORF_OK;
    }
    through->posted = end_of(made);
    if (!is_collective(marked.kind))
        through->owed = through->posted;
    letters_append(&through->queue, made);
    if (through->unsent == NULL)
        through->unsent = made;
    fill_window(comm, through, comm_now(comm));
    return CORF_OK;
}

void channel_ask_for_receipt(corf_comm *comm, channel *through)
{
    Wire__Parcel parcel = WIRE__PARCEL__INIT;
    parcel.prompt = true;
    parcel.position = sent_of(through);
    if (through->posted > 0 && through->address[0] != '\0')
        send_parcel(comm, through, &parcel, (packet){.peer = through->dialled});
}

uint64_t channel_backlog(const peers *all, uint64_t incarnation)
{
    const channel *through = channel_find(all, incarnation);
    return through != NULL ? through->posted - through->acknowledged : 0;
}

/* ---- Receiving ---- */

static corf_status malformed(void)
{
    return fail(CORF_CORRUPT, "it has sent a malformed message");
}

static corf_status take_receipt(channel *through, uint64_t received, nanoseconds now)
{
    if (received <= through->acknowledged)
        return CORF_OK;
    if (received > through->posted)
        return malformed();
    while (through->queue.first != NULL && end_of(through->queue.first) <= received)
        letter_free(letters_remove(&through->queue, NULL));
    const letter *next = through->queue.first;
    if (next != NULL && received - next->start > next->body.size)
        return malformed();
    window *flight = &through->window;
    if (received < sent_of(through)) {
        window_remove(flight, 0, received - through->acknowledged);
    } else {
        window_remove(flight, flight->messages, flight->bytes);
        through->unsent = through->queue.first;
    }
    window_advance(flight, &limits, now);
    through->acknowledged = received;
    return CORF_OK;
}

static corf_status begin_letter(corf_comm *comm, channel *through, const Wire__Parcel *parcel,
                                slice piece)
{
    const Wire__Label *marked = parcel->label;
    if ((uint32_t)marked->kind > WIRE__LABEL__KIND__BACKWARD || piece.size > parcel->size ||
        (marked->kind != WIRE__LABEL__KIND__SHARE && parcel->size > 2 * CORF_MAX_MESSAGE))
        return malformed(); /* only a shuffle's hand has no limit */
    letter *made = through->arriving = malloc(sizeof *made);
    if (made == NULL)
        return fail_no_memory();
    *made =
        (letter){.label = {marked->kind, marked->topic, marked->number, marked->part, marked->hop},
                 .from = through->incarnation,
                 .start = parcel->position};
    if (piece.size < parcel->size)
        return body_new(comm, parcel->size, &made->body, &(uint8_t *){NULL});
    made->body = slice_hold(piece);
    return CORF_OK;
}

static corf_status take_piece(corf_comm *comm, channel *through, const Wire__Parcel *parcel,
                              slice piece)
{
    if (through->arriving == NULL)
        TRY(begin_letter(comm, through, parcel, piece));
    letter *one = through->arriving;
    size_t offset = through->received - one->start;
    if (piece.owner == NULL || parcel->size != one->body.size || piece.size > parcel->size - offset)
        return malformed();
    if (piece.data != one->body.data)
        memcpy(one->body.owner->data + offset, piece.data, piece.size);
    through->received += piece.size;
    if (offset + piece.size == one->body.size) {
        through->received = end_of(one);
        through->arriving = NULL;
        deliver(comm, one);
    }
    return CORF_OK;
}

static corf_status take_parcel(corf_comm *comm, channel *through, const Wire__Parcel *parcel,
                               const packet *received, nanoseconds now)
{
    if (received->peer >= PEER_ACCEPTED)
        through->accepted = received->peer;
    else
        window_hear(&through->window);
    TRY(take_receipt(through, parcel->received, now));
    through->credited = MAX(through->credited, MIN(parcel->consumed, through->charged));
    if (parcel->gap == pass_of(through)) {
        window_go_back(&through->window);
        through->unsent = through->queue.first;
    }
    if (parcel->position > through->received)
        through->gap = MAX(through->gap, parcel->pass);
    bool prompt = parcel->prompt;
    if (parcel->label != NULL && parcel->position == through->received) {
        TRY(take_piece(comm, through, parcel, received->frames[0]));
        through->receipt_at = MIN(through->receipt_at, now + receipt_delay);
    } else {
        prompt |= parcel->label != NULL;
    }
    if (prompt || through->received - through->receipted >= RECEIPT_BYTES)
        through->receipt_at = now;
    return CORF_OK;
}

/* Anything but a parcel from a member is ignored. A newcomer will send its own again. */
static void take_envelope(corf_comm *comm, const Wire__Envelope *envelope, const packet *received,
                          nanoseconds now)
{
    if (envelope->body_case != WIRE__ENVELOPE__BODY_PARCEL || envelope->to != comm->out.incarnation)
        return;
    peers *all = comm->peers;
    channel *through = channel_find(all, envelope->from);
    const Wire__Peer *sender = through == NULL ? peers_find(all, envelope->from) : NULL;
    if (sender != NULL)
        through = channel_to(all, sender);
    if (through == NULL)
        return;
    corf_status status = take_parcel(comm, through, envelope->parcel, received, now);
    if (status != CORF_OK)
        comm_end(comm, fail_within(status, "receiving from %s", through->name));
}

void channels_receive(corf_comm *comm, const packet *received, nanoseconds now)
{
    size_t at = received->peer - PEER_CHANNELS;
    channel *dialled = at < comm->peers->channels.count ? comm->peers->channels.items[at] : NULL;
    if (received->event == PACKET_MOVING && dialled != NULL)
        window_hear(&dialled->window);
    if (received->event != PACKET_MESSAGE)
        return;
    arena memory;
    arena_init(&memory);
    const Wire__Envelope *envelope;
    if (wire_open(&memory, received, &envelope) == CORF_OK)
        take_envelope(comm, envelope, received, now);
    arena_free(&memory);
}

/* ---- Upkeep ---- */

static nanoseconds tick(corf_comm *comm, channel *through, nanoseconds now)
{
    window *flight = &through->window;
    if (window_is_waiting(flight) && now >= flight->probe_at) {
        /* Hosts with two names may yet share a loopback, so it has had some seconds to answer. */
        if (through->acknowledged == 0 && flight->silence >= PROBES_BEFORE_DOUBT &&
            peers_check_reach(comm->peers, through->incarnation) != CORF_OK)
            comm_end(comm, CORF_UNAVAILABLE);
        window_probe(flight, &limits, &comm->out, through->dialled, now);
        channel_ask_for_receipt(comm, through);
    }
    fill_window(comm, through, now);
    if (now >= through->receipt_at && through->accepted != 0)
        send_parcel(comm, through, &(Wire__Parcel)WIRE__PARCEL__INIT,
                    (packet){.peer = through->accepted});
    nanoseconds probe_at = window_is_waiting(flight) ? flight->probe_at : NEVER;
    return through->accepted != 0 ? MIN(probe_at, through->receipt_at) : probe_at;
}

nanoseconds channels_tick(corf_comm *comm, nanoseconds now)
{
    nanoseconds next = NEVER;
    EACH (one, &comm->peers->channels) {
        nanoseconds due = *one != NULL ? tick(comm, *one, now) : NEVER;
        next = MIN(next, due);
    }
    return next;
}

static void channel_free(channel *freed)
{
    if (freed == NULL)
        return;
    letters_clear(&freed->queue);
    letter_free(freed->arriving);
    free(freed);
}

static void note_undelivered(peers *all, const channel *closed)
{
    size_t count = 0;
    for (const letter *one = closed->queue.first; one != NULL; one = one->next)
        count += one->label.kind == WIRE__LABEL__KIND__MESSAGE;
    if (count == 0)
        return;
    failure *losses = &all->undelivered;
    if (losses->status == CORF_OK)
        losses->text[0] = '\0';
    losses->status = CORF_UNAVAILABLE;
    text_append(losses->text, sizeof losses->text,
                "%s%s has gone, and may not have had the last %zu of the messages to it",
                losses->text[0] != '\0' ? "; " : "", closed->name, count);
}

static void close_channel(corf_comm *comm, channel *closed)
{
    note_undelivered(comm->peers, closed);
    /* What is still in the outbox points at the channel's address. */
    for (size_t i = comm->out.packets.count; i-- > 0;) {
        if (comm->out.packets.items[i].address == closed->address) {
            packet_drop(&comm->out.packets.items[i]);
            list_remove(&comm->out.packets, i, 1);
        }
    }
    outbox_hang_up(&comm->out, closed->dialled);
    channel_free(closed);
}

void channels_follow(corf_comm *comm)
{
    EACH (one, &comm->peers->channels) {
        if (*one == NULL)
            continue;
        const Wire__Peer *other = peers_find(comm->peers, (*one)->incarnation);
        if (other != NULL) {
            TEXT_COPY((*one)->address, other->address);
        } else {
            close_channel(comm, *one);
            *one = NULL;
        }
    }
}

void channels_free(peers *all)
{
    EACH (one, &all->channels)
        channel_free(*one);
    free(all->channels.items);
}
