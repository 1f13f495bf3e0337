/* Says whom a wait is for, so that a time-out can name them. */
#include <inttypes.h>

#include "coordinator/job.h"

enum { MOST_LISTED = 12 };

typedef struct listing {
    char *text;
    size_t count;
} listing;

/* Returns whether there is room to name one more. */
static bool listing_next(listing *list, const char *heading)
{
    if (list->count <= MOST_LISTED)
        text_append(list->text, SENTENCE_SIZE, "%s", list->count == 0 ? heading : ", ");
    if (list->count == MOST_LISTED)
        text_append(list->text, SENTENCE_SIZE, "and more");
    return list->count++ < MOST_LISTED;
}

/* Those that have yet to reach a position in the journal. */
static void list_servers(const job *self, char *text, const char *heading, uint64_t position)
{
    listing named = {text, 0};
    EACH (server, &self->servers) {
        bool behind = false;
        EACH (shard, &(*server)->shards)
            behind |= shard->applied < position;
        if (behind && listing_next(&named, heading))
            text_append(text, SENTENCE_SIZE, "%s", (*server)->name);
    }
}

static void explain_servers(const job *self, char *text)
{
    text_append(text, SENTENCE_SIZE, "servers: %zu of %u have joined", self->servers.count,
                self->config.servers);
    list_servers(self, text, ", namely ", UINT64_MAX);
}

void explain_server_names(const job *self, char text[SENTENCE_SIZE])
{
    list_servers(self, text, "; it has ", UINT64_MAX);
}

static void explain_restart(const job *self, char *text)
{
    text_append(text, SENTENCE_SIZE, "the members of the job in --data-dir");
    list_servers(self, text, ", such as ", UINT64_MAX);
    text_append(text, SENTENCE_SIZE, "; if none comes back, a new job begins");
}

void explain_checkpoint(job *self, char *text)
{
    const checkpoints *all = &self->checkpoints;
    text_append(text, SENTENCE_SIZE, "a checkpoint");
    if (all->phase == CHECKPOINT_SURVEYING)
        list_servers(self, text, ", and for an answer from ", all->attempt.survey);
    if (checkpoints_are_with_shell(all))
        text_append(text, SENTENCE_SIZE, ", being completed by the coordinator");
    listing writing = {text, 0};
    EACH (one, &all->attempt.parts) {
        const member *server = member_find(self, one->server);
        if (server != NULL && one->written.owner == NULL &&
            listing_next(&writing, ", being written by "))
            text_append(text, SENTENCE_SIZE, "%s", server->name);
    }
}

static bool awaits_checkpoint(const job *self, const member *waiting)
{
    if (self->checkpoints.phase == CHECKPOINT_IDLE)
        return false;
    if (waiting == NULL)
        return self->stopping;
    bool gated = self->queue.opening != 0 || (self->queue.closing != 0 && !self->queue.ended);
    return waiting->activity == WANTS_BATCH ? gated : waiting->activity == WORKING;
}

static void explain_ranks(const job *self, const bool *present, char *text)
{
    static const char *const headings[] = {"; missing: rank ", "; came and went: rank "};
    uint32_t needed = joining_trainers_needed(self);
    for (size_t came = 0; came < COUNT_OF(headings); came++) {
        listing absent = {text, 0};
        for (uint32_t rank = 0; rank < needed; rank++)
            if (!present[rank] && self->came[rank] == came && listing_next(&absent, headings[came]))
                text_append(text, SENTENCE_SIZE, "%u", rank);
    }
}

static void explain_trainers(const job *self, char *text)
{
    bool present[CORF_MAX_TRAINERS] = {false};
    size_t count = 0;
    size_t ranked = 0;
    EACH (one, &self->members) {
        if ((*one)->role != WIRE__JOIN__ROLE__TRAINER)
            continue;
        count++;
        ranked += (*one)->launcher_rank >= 0;
        if ((*one)->launcher_rank >= 0)
            present[(*one)->launcher_rank] = true;
    }
    text_append(text, SENTENCE_SIZE, "trainers: %zu of %u have joined", count,
                joining_trainers_needed(self));
    if (ranked == count && count > 0) {
        explain_ranks(self, present, text);
        return;
    }
    listing joined = {text, 0};
    EACH (one, &self->members)
        if ((*one)->role == WIRE__JOIN__ROLE__TRAINER && listing_next(&joined, ", namely "))
            text_append(text, SENTENCE_SIZE, "%s", (*one)->name);
}

static void explain_batches(const job *self, const member *waiting, listing *list)
{
    EACH (one, &self->queue.tickets)
        if ((one->state == HELD || one->state == RESERVED) && one->holder != waiting &&
            listing_next(list, ""))
            text_append(list->text, SENTENCE_SIZE, "%s with batch %" PRIu64, one->holder->name,
                        one->batch);
}

void explain_wait(job *self, const member *waiting, char text[SENTENCE_SIZE])
{
    text[0] = '\0';
    listing list = {text, 0};
    if (self->checkpoints.reread == REREAD_ASKED) {
        text_append(text, SENTENCE_SIZE,
                    "the checkpoint folder, where the servers of the last job may still be saving");
    } else if (!job_is_placed(self)) {
        explain_servers(self, text);
    } else if (self->restored_at != NEVER) {
        explain_restart(self, text);
    } else if (self->lost.status != CORF_OK && !self->data_lost) {
        text_append(text, SENTENCE_SIZE, "a server to roll back on: %s", self->lost.text);
    } else if (self->placement.loading != 0) {
        text_append(text, SENTENCE_SIZE, "checkpoint %" PRIu64, self->checkpoints.number);
        list_servers(self, text, ", being loaded by ", self->placement.loading);
    } else if (awaits_checkpoint(self, waiting)) {
        explain_checkpoint(self, text);
    } else if (!self->started && (waiting == NULL || !waiting->admitted)) {
        explain_trainers(self, text);
    } else if (waiting != NULL && !rounds_explain(self, waiting, text)) {
        if (waiting->activity == WANTS_BATCH)
            explain_batches(self, waiting, &list);
        bool by_clock = waiting->activity == IN_STEP && !job_is_sync(self);
        bool named = list.count > 0;
        EACH (one, &self->trainers) {
            bool behind = by_clock ? (*one)->clock < waiting->clock
                                   : (*one)->activity != waiting->activity || !waiting->admitted;
            if (waiting->activity == WORKING && groups_are_closing(self, waiting))
                behind = groups_await(self, *one);
            if (waiting->activity == WANTS_ROUND || waiting->activity == IN_ROUND)
                behind = rounds_await(self, *one);
            if (!named && behind && listing_next(&list, ""))
                text_append(text, SENTENCE_SIZE, "%s (rank %d)", (*one)->name, (*one)->rank);
        }
    }
}
