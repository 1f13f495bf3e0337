#include "common/resolver.h"

#include <assert.h>

#include "common/discovery.h"
#include "common/lookup.h"
#include "common/text.h"

enum { MOST_HELD = 4096 };

/* After a look-up has failed. A file is cheap to ask for, and is often about to be written. */
static const nanoseconds retry_name_after = 2 * SECOND;
static const nanoseconds retry_file_after = 200 * MILLISECOND;

typedef struct destination {
    peer_id peer;
    char name[ADDRESS_SIZE];
    address parsed; /* zeroed if the name is a file's */
    endpoints found;
    unsigned edition;
    lookup *running;
    nanoseconds retry_at; /* 0 until a look-up has failed */
    LIST(packet) held;
} destination;

struct resolver {
    int bell;
    LIST(destination *) destinations; /* by peer; NULL until it is dialled */
    LIST(destination *) waiting;      /* those whose look-up is running */
    LIST(packet) news;
};

resolver *resolver_new(int bell)
{
    resolver *self = calloc(1, sizeof *self);
    if (self != NULL)
        self->bell = bell;
    return self;
}

static void drop_held(destination *to)
{
    EACH (held, &to->held)
        packet_drop(held);
    free(to->held.items);
    memset(&to->held, 0, sizeof to->held);
}

void resolver_forget(resolver *self, peer_id peer)
{
    destination *to = peer < self->destinations.count ? self->destinations.items[peer] : NULL;
    if (to == NULL)
        return;
    for (size_t i = self->waiting.count; i-- > 0;)
        if (self->waiting.items[i] == to)
            list_remove(&self->waiting, i, 1);
    lookup_drop(to->running);
    drop_held(to);
    free(to);
    self->destinations.items[peer] = NULL;
}

void resolver_free(resolver *self)
{
    if (self == NULL)
        return;
    for (peer_id peer = 0; peer < self->destinations.count; peer++)
        resolver_forget(self, peer);
    free(self->destinations.items);
    free(self->waiting.items);
    free(self->news.items);
    free(self);
}

/* The news only improves an error's sentence, so it may be lost when memory is out. */
static void tell(resolver *self, const destination *to, packet_event event)
{
    (void)list_push(&self->news, ((packet){.event = event, .peer = to->peer}));
}

static void note_failure(resolver *self, destination *to)
{
    drop_held(to);
    to->retry_at =
        clock_now() + (discovery_is_by_file(to->name) ? retry_file_after : retry_name_after);
    tell(self, to, PACKET_UNRESOLVED);
}

/* The workers of a server have one host, and share its look-up. */
static lookup *find_running(const resolver *self, const destination *to)
{
    EACH (other, &self->waiting)
        if (to->parsed.port != 0 && strcmp((*other)->parsed.host, to->parsed.host) == 0)
            return (*other)->running;
    return NULL;
}

static void look_up(resolver *self, destination *to)
{
    if (to->running != NULL || clock_now() < to->retry_at || !list_room(&self->waiting, 1))
        return;
    to->running = lookup_hold(find_running(self, to));
    if (to->running == NULL && lookup_begin(to->name, self->bell, &to->running) != CORF_OK) {
        note_failure(self, to);
        return;
    }
    self->waiting.items[self->waiting.count++] = to;
    if (to->found.count == 0 && to->retry_at == 0)
        tell(self, to, PACKET_RESOLVING);
}

static void hold(destination *to, const packet *sent)
{
    if (to->running == NULL || to->held.count == MOST_HELD || !list_room(&to->held, 1))
        return;
    packet *kept = &to->held.items[to->held.count++];
    *kept = packet_hold(sent);
    kept->address = to->name;
}

/* NULL when memory is out. */
static destination *destination_of(resolver *self, const packet *sent)
{
    while (self->destinations.count <= sent->peer)
        if (!list_push(&self->destinations, NULL))
            return NULL;
    destination **place = &self->destinations.items[sent->peer];
    if (*place != NULL || (*place = calloc(1, sizeof **place)) == NULL)
        return *place;
    destination *to = *place;
    to->peer = sent->peer;
    TEXT_COPY(to->name, sent->address);
    bool by_file = discovery_is_by_file(to->name);
    /* Only a user may name a file, and the other addresses come from the network. */
    if (by_file && to->peer != PEER_COORDINATOR)
        to->retry_at = NEVER;
    if (!by_file && address_parse(to->name, &to->parsed) == CORF_OK &&
        address_is_numeric(&to->parsed))
        (void)address_resolve_all(&to->parsed, &to->found);
    return to;
}

bool resolver_admit(resolver *self, const packet *sent)
{
    destination *to = destination_of(self, sent);
    if (to == NULL || to->found.count > 0)
        return to != NULL;
    look_up(self, to);
    hold(to, sent);
    return false;
}

static destination *admitted(const resolver *self, peer_id peer)
{
    assert(peer < self->destinations.count);
    destination *to = self->destinations.items[peer];
    assert(to != NULL && to->found.count > 0);
    return to;
}

const endpoints *resolver_find(const resolver *self, peer_id peer, unsigned *edition)
{
    const destination *to = admitted(self, peer);
    *edition = to->edition;
    return &to->found;
}

void resolver_refresh(resolver *self, const packet *sent)
{
    destination *to = admitted(self, sent->peer);
    if (address_is_numeric(&to->parsed))
        return;
    look_up(self, to);
    drop_held(to);
    hold(to, sent);
}

/* A name server may give the same addresses in another order each time. */
static bool are_same(const endpoints *some, const endpoints *others)
{
    bool same = some->count == others->count;
    for (unsigned i = 0; same && i < some->count; i++) {
        same = false;
        for (unsigned k = 0; k < others->count; k++)
            same |= endpoint_equal(&some->items[i], &others->items[k]);
    }
    return same;
}

static void finish(resolver *self, destination *to, outbox *released)
{
    endpoints found;
    corf_status status = lookup_result(to->running, &found);
    lookup_drop(to->running);
    to->running = NULL;
    if (status != CORF_OK) {
        note_failure(self, to);
        return;
    }
    for (unsigned i = 0; to->parsed.port != 0 && i < found.count; i++)
        endpoint_set_port(&found.items[i], to->parsed.port);
    if (!are_same(&found, &to->found)) {
        to->found = found;
        to->edition++;
        EACH (held, &to->held)
            outbox_post(released, held);
    }
    drop_held(to);
    tell(self, to, PACKET_RESOLVED);
}

bool resolver_collect(resolver *self, outbox *released, packet *news)
{
    for (size_t i = self->waiting.count; i-- > 0;) {
        destination *to = self->waiting.items[i];
        if (lookup_is_done(to->running)) {
            list_remove(&self->waiting, i, 1);
            finish(self, to, released);
        }
    }
    if (self->news.count == 0)
        return false;
    *news = self->news.items[0];
    list_remove(&self->news, 0, 1);
    return true;
}
