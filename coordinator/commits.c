/* A commit record names exactly the contributions that make up a SYNC step. */
#include <math.h>

#include "coordinator/job.h"

void contribution_read(contribution *into, const Wire__Contribution *message)
{
    into->serial = message != NULL ? message->serial : 0;
    into->rates.count = 0;
    for (size_t i = 0; message != NULL && i < MIN(message->n_rates, CORF_MAX_TABLES); i++) {
        const Wire__Rate *given = message->rates[i];
        if (given->table < CORF_MAX_TABLES && isfinite(given->lr) && given->lr >= 0)
            must(list_push(&into->rates, ((rate){given->table, given->lr})));
    }
}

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
    size_t tables = self->tables.count;
    Wire__Slot *named = calloc(count, sizeof *named);
    Wire__Rate *rates = calloc(tables + 1, sizeof *rates);
    Wire__Commit commit = WIRE__COMMIT__INIT;
    commit.step = self->global_step++;
    commit.tables = (uint32_t)tables;
    commit.queue = after;
    commit.slots = calloc(count, sizeof(Wire__Slot *));
    commit.refused = calloc(count, sizeof(Wire__Slot *));
    commit.rates = calloc(tables + 1, sizeof(Wire__Rate *));
    must(named != NULL && rates != NULL && commit.slots != NULL && commit.refused != NULL &&
         commit.rates != NULL);

    for (size_t i = 0; i < count; i++) {
        wire__slot__init(&named[i]);
        named[i].writer = slots[i].by->incarnation;
        named[i].serial = slots[i].contribution->serial;
        if (slots[i].refused) {
            commit.refused[commit.n_refused++] = &named[i];
            continue;
        }
        commit.slots[commit.n_slots++] = &named[i];
        commit.weight += slots[i].weight;

        /* A table's rate is that of the lowest slot that pushed to it, on every server. */
        EACH (given, &slots[i].contribution->rates) {
            if (given->table >= tables || rates[given->table].base.descriptor != NULL)
                continue;
            Wire__Rate *chosen = commit.rates[commit.n_rates++] = &rates[given->table];
            wire__rate__init(chosen);
            chosen->table = given->table;
            chosen->lr = given->lr;
        }
    }
    journal_append(self, &RECORD(COMMIT, commit, &commit));
    free(commit.rates);
    free(commit.refused);
    free(commit.slots);
    free(rates);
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
