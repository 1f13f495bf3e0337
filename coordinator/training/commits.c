/* A commit record names exactly the contributions that make up a SYNC step. */
#include "coordinator/job.h"

corf_status commits_hold(job *self, const request *asked)
{
    bool hold = asked->message->hold;
    asked->from->holds_until = hold ? self->now + self->config.heartbeat_timeout : 0;
    self->held |= hold;
    answer_once(self, asked->from, asked->lane, CORF_OK);
    return CORF_OK;
}

bool commits_are_held(job *self)
{
    if (self->placement.frozen || self->placement.edited || !job_has_data(self))
        return true;
    if (!self->held)
        return false;
    EACH (one, &self->members)
        if ((*one)->holds_until > self->now)
            return true;
    self->held = false;
    return false;
}

static void append_commit(job *self, const slot *slots, size_t count, Checkpoint__Queue *after)
{
    Wire__Slot *named = calloc(count, sizeof *named);
    Wire__Commit commit = WIRE__COMMIT__INIT;
    commit.step = self->global_step++;
    commit.tables = (uint32_t)self->tables.count;
    commit.queue = after;
    commit.slots = calloc(count, sizeof(Wire__Slot *));
    commit.refused = calloc(count, sizeof(Wire__Slot *));
    must(named != NULL && commit.slots != NULL && commit.refused != NULL);

    for (size_t i = 0; i < count; i++) {
        wire__slot__init(&named[i]);
        named[i].writer = slots[i].by->incarnation;
        named[i].serial = slots[i].contribution;
        if (slots[i].refused) {
            commit.refused[commit.n_refused++] = &named[i];
            continue;
        }
        commit.slots[commit.n_slots++] = &named[i];
        commit.weight += slots[i].weight;
    }
    journal_append(self, &RECORD(COMMIT, commit, &commit));
    free(commit.refused);
    free(commit.slots);
    free(named);
}

void commit_step(job *self, const slot *slots, size_t count)
{
    append_commit(self, slots, count, NULL);
}

/* With the queue in the record, what servers rescue is of one step, the batches included. */
void commit_batches(job *self, const slot *slots, size_t count)
{
    arena memory;
    arena_init_unbounded(&memory);
    append_commit(self, slots, count,
                  job_can_save(self) ? manifest_describe_queue(&memory, &self->queue, count)
                                     : NULL);
    arena_free(&memory);
}
