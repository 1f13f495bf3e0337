/* A reply to a write, also to its repeat, says that every copy down the chain has it. */
#include "server/state.h"

static bool is_confirmed(const shard *self, uint32_t partition, uint64_t change)
{
    const holding *held = &self->holdings[partition];
    bool awaited = held->feed == FEED_CHANGES || (held->feed == FEED_COPY && copying_is_full(self));
    return held->tenure == HELD && (!awaited || held->confirmed >= change);
}

static bool has_all(const shard *self, const parcel *load)
{
    for (size_t i = 0; i < load->run_count; i++) {
        uint32_t partition = parcel_runs(load)[i].partition;
        if (!is_confirmed(self, partition, self->holdings[partition].sequence))
            return false;
    }
    return true;
}

static bool is_owed(const shard *self, const request *asked)
{
    EACH (one, &self->owed)
        if (one->id == asked->reply.id && one->reply.peer == asked->answer.peer)
            return true;
    return false;
}

static void forget(owed *one)
{
    packet_drop(&one->reply);
    slice_drop(&one->needs);
}

/* Without the memory, the reply is lost as any may be. */
static void owe(shard *self, request *asked)
{
    slice runs = asked->load.runs;
    owed debt = {.reply = packet_hold(&asked->answer),
                 .id = asked->reply.id,
                 .needs = slice_copy(self->out->pool, runs.data, runs.size)};
    debt.reply.header = outbox_pack(self->out, &ENVELOPE(REPLY, reply, &asked->reply));
    if (debt.needs.owner == NULL || !list_push(&self->owed, debt)) {
        forget(&debt);
        return;
    }
    run *needs = (run *)debt.needs.data;
    for (size_t i = 0; i < asked->load.run_count; i++)
        needs[i].number = self->holdings[needs[i].partition].sequence;
}

void confirming_reply(shard *self, request *asked)
{
    if (self->broken.status != CORF_OK)
        return;
    bool ready = has_all(self, &asked->load);
    asked->reply.busy = !ready && is_owed(self, asked);
    if (asked->reply.busy)
        packet_drop(&asked->answer);
    if (ready || asked->reply.busy)
        outbox_send(self->out, &ENVELOPE(REPLY, reply, &asked->reply), asked->answer);
    else
        owe(self, asked);
}

/* Passes over the needs that are met, and returns the first that is not, or NULL. */
static const run *first_unmet(const shard *self, owed *one)
{
    for (; one->needs.size > 0; one->needs.size -= sizeof(run)) {
        const run *need = one->needs.data;
        if (!is_confirmed(self, need->partition, need->number))
            return need;
        one->needs.data = need + 1;
    }
    return NULL;
}

void confirming_release(shard *self)
{
    size_t kept = 0;
    for (size_t i = 0; i < self->owed.count; i++) {
        owed *one = &self->owed.items[i];
        const run *unmet = first_unmet(self, one);
        if (unmet != NULL && self->holdings[unmet->partition].tenure == HELD) {
            self->owed.items[kept++] = *one;
            continue;
        }
        if (unmet == NULL)
            outbox_post(self->out, &one->reply);
        forget(one);
    }
    self->owed.count = kept;
}

void confirming_clear(shard *self)
{
    EACH (one, &self->owed)
        forget(one);
    self->owed.count = 0;
}
