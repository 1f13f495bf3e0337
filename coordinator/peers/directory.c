#include "coordinator/peers/directory.h"

typedef struct directory_entry {
    char address[ADDRESS_SIZE]; /* empty until the member listens */
    bool wanted;                /* another member has asked that it should */
    char stage[NAME_SIZE];
    bool stopped;   /* it has stopped working in that stage */
    uint64_t stamp; /* of the directory that it has */
} directory_entry;

DEFINE_FACET(entry_of, directory_entry, FACET_DIRECTORY)

static bool listens(const member *owner)
{
    return owner->id.role != ROLE_SERVER && entry_of(owner)->address[0] != '\0';
}

static void count_edit(job_directory *self)
{
    self->edits++;
    job_announce(self->job);
}

uint64_t directory_revision(const job_directory *self)
{
    return self->edits + self->groups->revision;
}

bool directory_do_all_listen(const job_directory *self)
{
    EACH_TRAINER (trainer, self->roster)
        if (!listens(trainer))
            return false;
    return true;
}

static void ask_to_listen(job_directory *self, const member *trainer)
{
    if (trainer == NULL || trainer->rank < 0 || listens(trainer) || entry_of(trainer)->wanted)
        return;
    entry_of(trainer)->wanted = true;
    count_edit(self);
}

static void add_stopped_stage(job_directory *self, const char *name)
{
    EACH (stage, &self->stopped_stages)
        if (strcmp(stage->text, name) == 0)
            return;
    stage_name stage;
    TEXT_COPY(stage.text, name);
    must(list_push(&self->stopped_stages, stage));
}

bool directory_hear(job_directory *self, member *from, const Wire__Advertisement *advertisement)
{
    if (advertisement == NULL || !from->admitted || from->id.role == ROLE_SERVER ||
        address_check_remote(advertisement->address) != CORF_OK)
        return false;
    directory_entry *entry = entry_of(from);
    entry->stamp = MAX(entry->stamp, advertisement->directory);
    if (!listens(from)) {
        TEXT_COPY(entry->address, advertisement->address);
        count_edit(self);
    }
    if (entry->stage[0] == '\0' && advertisement->stage[0] != '\0') {
        TEXT_COPY(entry->stage, advertisement->stage);
        count_edit(self);
    }
    if (advertisement->stopped && !entry->stopped) {
        entry->stopped = true;
        add_stopped_stage(self, entry->stage);
        count_edit(self);
    }
    for (size_t i = 0; i < advertisement->n_wanted; i++)
        ask_to_listen(self, roster_find(self->roster, advertisement->wanted[i]));
    return groups_hear(self->groups, from, advertisement);
}

void directory_keep_member(member *owner, archive *archive, Wire__Peer *saved)
{
    directory_entry *self = entry_of(owner);
    KEEP_TEXT(address, self->address);
    KEEP(wanted);
    KEEP_TEXT(stage, self->stage);
    KEEP(stopped);
    groups_keep_member(owner, archive, saved);
}

void directory_keep(job_directory *self, archive *archive, Wire__Directory *saved)
{
    groups_keep(self->groups, archive, saved);
    KEEP_LENGTH(stopped_stages, &self->stopped_stages);
    for (size_t i = 0; i < self->stopped_stages.count; i++)
        KEEP_TEXT(stopped_stages[i], self->stopped_stages.items[i].text);
    archive_add(archive, directory_revision(self));
}

static void list_member(archive *archive, Wire__Directory *directory, member *owner)
{
    Wire__Peer *peer = REPEATED_NEW(archive->memory, directory, peers, &wire__peer__descriptor);
    directory_keep_member(owner, archive, peer);
    peer->incarnation = owner->id.incarnation;
    peer->rank = owner->rank;
    peer->name = owner->id.name;
    peer->host = owner->id.host;
}

/* The directory lists the trainers, so it changes with their generation too. */
static uint64_t packed_revision(const job_directory *self)
{
    return directory_revision(self) + self->roster->generation;
}

static void repack(job_directory *self)
{
    archive archive = {.memory = &self->job->scratch};
    Wire__Directory directory = WIRE__DIRECTORY__INIT;
    directory_keep(self, &archive, &directory);
    directory.stamp = self->stamp = job_stamp(self->job);
    directory.generation = self->roster->generation;
    REPEATED_RESERVE(archive.memory, &directory, peers, self->roster->members.count);
    EACH_TRAINER (trainer, self->roster)
        list_member(&archive, &directory, trainer);
    EACH_MEMBER (member, self->roster)
        if (member->rank < 0 && listens(member))
            list_member(&archive, &directory, member);
    slice_drop(&self->packed);
    self->packed = job_pack(self->job, &directory.base);
    self->packed_revision = packed_revision(self);
}

void directory_send(job_directory *self, const member *to)
{
    if (to->peer == 0 || !(listens(to) || (to->rank >= 0 && entry_of(to)->wanted)))
        return;
    if (self->packed.owner == NULL || self->packed_revision != packed_revision(self))
        repack(self);
    if (entry_of(to)->stamp < self->stamp)
        outbox_send(self->job->out, &ENVELOPE(DIRECTORY, directory, self->stamp),
                    (packet){.peer = to->peer, .frames = {self->packed}, .frame_count = 1});
}

void directory_note_arrival(job_directory *self, const member *trainer)
{
    char change[REASON_SIZE] = "";
    text_append(change, sizeof change, "%s has joined", trainer->id.name);
    groups_begin_closing(self->groups, change);
}

void directory_note_departure(job_directory *self, const member *leaver, const char *reason)
{
    if (leaver->rank >= 0)
        groups_begin_closing(self->groups, reason);
    else if (!listens(leaver))
        return;
    count_edit(self);
    EACH_MEMBER (member, self->roster)
        if (member != leaver && (member->rank >= 0 || listens(member)))
            return;
    self->stopped_stages.count = 0; /* whoever comes next begins a new pipeline */
}

void directory_free(job_directory *self)
{
    slice_drop(&self->packed);
    free(self->stopped_stages.items);
}
