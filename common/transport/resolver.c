#include "common/transport/resolver.h"

#include "common/base/text.h"
#include "common/naming/discovery.h"
#include "common/naming/lookup.h"

enum { MOST_QUEUED = 4096 };

/* How long to wait after a look-up has failed. A file is cheap to ask for, and is often about to be
 * written. */
static const nanoseconds retry_name_after = 2 * SECOND;
static const nanoseconds retry_file_after = 200 * MILLISECOND;

typedef struct resolver_entry {
    peer_id peer;
    char name[ADDRESS_SIZE];
    address parsed; /* zeroed if the name is a file's */
    endpoints found;
    unsigned edition;
    lookup *running;
    nanoseconds retry_at; /* 0 until a look-up has failed */
    packet_list queued;   /* what is released if the look-up changes `found` */
} resolver_entry;

struct resolver {
    int bell;
    LIST(resolver_entry *) entries; /* by peer; NULL until it is dialled */
    LIST(resolver_entry *) waiting; /* those whose look-up is running */
    packet_list events;
};

resolver *resolver_new(int bell)
{
    resolver *self = calloc(1, sizeof *self);
    if (self != NULL)
        self->bell = bell;
    return self;
}

void resolver_forget(resolver *self, peer_id peer)
{
    resolver_entry *entry = peer < self->entries.count ? self->entries.items[peer] : NULL;
    if (entry == NULL)
        return;
    for (size_t i = self->waiting.count; i-- > 0;)
        if (self->waiting.items[i] == entry)
            list_remove(&self->waiting, i, 1);
    lookup_drop(entry->running);
    packet_list_free(&entry->queued);
    free(entry);
    self->entries.items[peer] = NULL;
}

void resolver_free(resolver *self)
{
    if (self == NULL)
        return;
    for (peer_id peer = 0; peer < self->entries.count; peer++)
        resolver_forget(self, peer);
    free(self->entries.items);
    free(self->waiting.items);
    free(self->events.items);
    free(self);
}

static void note_failure(resolver *self, resolver_entry *entry)
{
    packet_list_free(&entry->queued);
    entry->retry_at =
        clock_now() + (discovery_is_by_file(entry->name) ? retry_file_after : retry_name_after);
    packet_list_notify(&self->events, PACKET_UNRESOLVED, entry->peer);
}

/* The workers of a server have one host, and share its look-up. */
static lookup *find_running(const resolver *self, const resolver_entry *entry)
{
    EACH (other, &self->waiting)
        if (entry->parsed.port != 0 && strcmp((*other)->parsed.host, entry->parsed.host) == 0)
            return (*other)->running;
    return NULL;
}

static void look_up(resolver *self, resolver_entry *entry)
{
    if (entry->running != NULL || clock_now() < entry->retry_at || !list_room(&self->waiting, 1))
        return;
    entry->running = lookup_hold(find_running(self, entry));
    if (entry->running == NULL &&
        lookup_begin(entry->name, self->bell, &entry->running) != CORF_OK) {
        note_failure(self, entry);
        return;
    }
    self->waiting.items[self->waiting.count++] = entry;
    if (entry->found.count == 0 && entry->retry_at == 0)
        packet_list_notify(&self->events, PACKET_RESOLVING, entry->peer);
}

static void enqueue(resolver_entry *entry, const packet *outgoing)
{
    packet kept = *outgoing;
    kept.address = entry->name; /* The sender's own may not last. */
    if (entry->running != NULL && entry->queued.count < MOST_QUEUED)
        (void)packet_list_add(&entry->queued, &kept);
}

/* Finds or adds the entry of a packet's peer. NULL when memory is out. */
static resolver_entry *entry_for(resolver *self, const packet *outgoing)
{
    while (self->entries.count <= outgoing->peer)
        if (!list_push(&self->entries, NULL))
            return NULL;
    resolver_entry **place = &self->entries.items[outgoing->peer];
    if (*place != NULL || (*place = calloc(1, sizeof **place)) == NULL)
        return *place;
    resolver_entry *entry = *place;
    entry->peer = outgoing->peer;
    TEXT_COPY(entry->name, outgoing->address);
    bool by_file = discovery_is_by_file(entry->name);
    /* Only a user may name a file, and the other addresses come from the network. */
    if (by_file && entry->peer != PEER_COORDINATOR)
        entry->retry_at = NEVER;
    if (!by_file && address_parse(entry->name, &entry->parsed) == CORF_OK &&
        address_is_numeric(&entry->parsed))
        (void)address_resolve_all(&entry->parsed, &entry->found);
    return entry;
}

bool resolver_admit(resolver *self, const packet *outgoing)
{
    resolver_entry *entry = entry_for(self, outgoing);
    if (entry == NULL || entry->found.count > 0)
        return entry != NULL;
    look_up(self, entry);
    enqueue(entry, outgoing);
    return false;
}

static resolver_entry *admitted_entry(const resolver *self, peer_id peer)
{
    ASSERT(peer < self->entries.count);
    resolver_entry *entry = self->entries.items[peer];
    ASSERT(entry != NULL && entry->found.count > 0);
    return entry;
}

const endpoints *resolver_find(const resolver *self, peer_id peer, unsigned *edition)
{
    const resolver_entry *entry = admitted_entry(self, peer);
    *edition = entry->edition;
    return &entry->found;
}

void resolver_refresh(resolver *self, const packet *outgoing)
{
    resolver_entry *entry = admitted_entry(self, outgoing->peer);
    if (address_is_numeric(&entry->parsed))
        return;
    look_up(self, entry);
    packet_list_free(&entry->queued);
    enqueue(entry, outgoing);
}

/* A name server may give the same addresses in another order each time. */
static bool are_same(const endpoints *first, const endpoints *second)
{
    bool same = first->count == second->count;
    for (unsigned i = 0; same && i < first->count; i++) {
        same = false;
        for (unsigned k = 0; k < second->count; k++)
            same |= endpoint_equal(&first->items[i], &second->items[k]);
    }
    return same;
}

static void finish(resolver *self, resolver_entry *entry, outbox *released)
{
    endpoints found;
    corf_status status = lookup_result(entry->running, &found);
    lookup_drop(entry->running);
    entry->running = NULL;
    if (status != CORF_OK) {
        note_failure(self, entry);
        return;
    }
    for (unsigned i = 0; entry->parsed.port != 0 && i < found.count; i++)
        endpoint_set_port(&found.items[i], entry->parsed.port);
    if (!are_same(&found, &entry->found)) {
        entry->found = found;
        entry->edition++;
        EACH (message, &entry->queued)
            outbox_post(released, message);
    }
    packet_list_free(&entry->queued);
    packet_list_notify(&self->events, PACKET_RESOLVED, entry->peer);
}

bool resolver_collect(resolver *self, outbox *released, packet *event)
{
    for (size_t i = self->waiting.count; i-- > 0;) {
        resolver_entry *entry = self->waiting.items[i];
        if (lookup_is_done(entry->running)) {
            list_remove(&self->waiting, i, 1);
            finish(self, entry, released);
        }
    }
    return packet_list_pop(&self->events, event);
}
