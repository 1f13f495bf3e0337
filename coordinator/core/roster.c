/* Who can be reached where. Only members that listen, or are asked to, are told. */
#include "coordinator/job.h"

static bool listens(const member *one)
{
    return one->presence.address[0] != '\0';
}

void roster_change(job *self)
{
    slice_drop(&self->peers.roster);
    self->dirty = self->unsettled = self->announce = true;
}

static void want(job *self, member *other)
{
    if (other == NULL || other->rank < 0 || listens(other) || other->presence.wanted)
        return;
    other->presence.wanted = true;
    roster_change(self);
}

static void note_stopped(peers *all, const char *stage)
{
    EACH (known, &all->stopped_stages)
        if (strcmp(known->text, stage) == 0)
            return;
    stage_name added;
    TEXT_COPY(added.text, stage);
    must(list_push(&all->stopped_stages, added));
}

static void hear_of_stage(job *self, presence *known, const Wire__Presence *said)
{
    if (known->stage[0] == '\0' && said->stage[0] != '\0') {
        TEXT_COPY(known->stage, said->stage);
        roster_change(self);
    }
    if (said->stopped && !known->stopped) {
        known->stopped = true;
        note_stopped(&self->peers, known->stage);
        roster_change(self);
    }
}

void roster_hear(job *self, member *from, const Wire__Presence *said)
{
    presence *known = &from->presence;
    if (said == NULL || !from->admitted || from->role == WIRE__JOIN__ROLE__SERVER ||
        address_check_remote(said->address) != CORF_OK)
        return;
    known->roster = MAX(known->roster, said->roster);
    if (!listens(from)) {
        TEXT_COPY(known->address, said->address);
        roster_change(self);
    }
    hear_of_stage(self, known, said);
    for (size_t i = 0; i < said->n_wanted; i++)
        want(self, member_find(self, said->wanted[i]));
    if (said->group == self->peers.group && groups_await(self, from)) {
        known->halted = self->unsettled = true;
        known->ready = said->ready;
    }
}

Wire__Peer *presence_describe(arena *memory, presence *from)
{
    Wire__Peer *entry = message_of(memory, &wire__peer__descriptor);
    entry->address = from->address;
    entry->wanted = from->wanted;
    entry->grouped = from->grouped;
    entry->stage = from->stage;
    entry->stopped = from->stopped;
    return entry;
}

void presence_restore(presence *to, const Wire__Peer *saved)
{
    if (saved == NULL)
        return;
    TEXT_COPY(to->address, saved->address);
    to->wanted = saved->wanted;
    to->grouped = saved->grouped;
    TEXT_COPY(to->stage, saved->stage);
    to->stopped = saved->stopped;
}

Wire__Roster *peers_describe(arena *memory, peers *from)
{
    Wire__Roster *roster = message_of(memory, &wire__roster__descriptor);
    roster->group = from->group;
    roster->phase = from->phase;
    roster->passed = from->passed;
    roster->change = from->change;
    roster->stopped_stages = array_of(memory, from->stopped_stages.count, sizeof(char *));
    EACH (stage, &from->stopped_stages)
        roster->stopped_stages[roster->n_stopped_stages++] = stage->text;
    return roster;
}

void peers_restore(peers *to, const Wire__Roster *saved)
{
    if (saved == NULL)
        return;
    to->group = saved->group;
    to->phase = saved->phase;
    to->passed = saved->passed;
    TEXT_COPY(to->change, saved->change);
    for (size_t i = 0; i < saved->n_stopped_stages; i++)
        note_stopped(to, saved->stopped_stages[i]);
}

static void list_member(arena *memory, Wire__Roster *roster, member *one)
{
    Wire__Peer *entry = roster->peers[roster->n_peers++] =
        presence_describe(memory, &one->presence);
    entry->incarnation = one->incarnation;
    entry->rank = one->rank;
    entry->name = one->name;
    entry->host = one->host;
}

static void compile(job *self)
{
    arena memory;
    arena_init_unbounded(&memory);
    Wire__Roster *roster = peers_describe(&memory, &self->peers);
    roster->stamp = self->peers.stamp = view_stamp(self);
    roster->generation = self->generation;
    roster->peers = array_of(&memory, self->members.count, sizeof(Wire__Peer *));
    EACH (one, &self->trainers)
        list_member(&memory, roster, *one);
    EACH (one, &self->members)
        if ((*one)->rank < 0 && listens(*one))
            list_member(&memory, roster, *one);
    self->peers.roster = pack_message(self, &roster->base);
    arena_free(&memory);
}

void roster_send(job *self, const member *to)
{
    if (to->peer == 0 || !(listens(to) || to->presence.wanted))
        return;
    if (self->peers.roster.owner == NULL)
        compile(self);
    if (to->presence.roster < self->peers.stamp)
        outbox_send(self->out, &ENVELOPE(ROSTER, roster, self->peers.stamp),
                    (packet){.peer = to->peer, .frames = {self->peers.roster}, .frame_count = 1});
}

void roster_note_arrival(job *self, const member *came)
{
    char change[SENTENCE_SIZE] = "";
    text_append(change, sizeof change, "%s has joined", came->name);
    groups_begin_closing(self, change);
    roster_change(self);
}

void roster_note_departure(job *self, const member *gone, const char *why)
{
    if (gone->rank >= 0)
        groups_begin_closing(self, why);
    if (gone->rank < 0 && !listens(gone))
        return;
    roster_change(self);
    EACH (one, &self->members)
        if (*one != gone && ((*one)->rank >= 0 || listens(*one)))
            return;
    self->peers.stopped_stages.count = 0; /* whoever comes next begins a new pipeline */
}
