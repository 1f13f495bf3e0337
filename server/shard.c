#include "server/state.h"

corf_status shard_new(const shard_config *config, outbox *out, shard **made)
{
    shard *self = calloc(1, sizeof *self);
    if (self == NULL)
        return fail_no_memory();
    self->config = *config;
    self->out = out;
    self->served_at = -NEVER / 2;
    *made = self;
    return CORF_OK;
}

static void drop_store(shard *self)
{
    if (self->store == NULL)
        return;
    write_finish(self);
    copying_cancel(self);
    saving_forget(self);
    scans_close(self, 0, UINT64_MAX);
    audit_clear(self);
    versions_forget(self);
    confirming_clear(self);
    writers_forget(self, NULL);
    EACH (next, &self->successors) {
        relay_list_clear(&next->queue);
        window_go_back(&next->window);
        next->room = next->growth = 0;
    }
    EACH (commit, &self->commits)
        slice_drop(&commit->packed);
    self->commits.count = 0;
    store_free(self->store);
    self->store = NULL;
}

corf_status shard_renew(shard *self)
{
    drop_store(self);
    writers_purge(self);
    memset(self->holdings, 0, self->partitions * sizeof *self->holdings);
    memset(self->heads, 0, self->partitions * sizeof *self->heads);
    self->least_step = 0;
    self->changed = false;
    store_config config = self->config.store;
    config.partitions = self->partitions;
    TRY(store_new(&config, &self->store));
    EACH (table, &self->tables) {
        (*table)->clock = (*table)->step = 0;
        TRY(store_add_table(self->store, &(*table)->spec, &(*table)->rows));
    }
    return CORF_OK;
}

void shard_free(shard *self)
{
    if (self == NULL)
        return;
    drop_store(self);
    writers_free(self);
    EACH (one, &self->parked)
        packet_drop(&one->request);
    EACH (table, &self->tables)
        free(*table);
    free(self->commit_parts);
    void *arrays[] = {self->holdings,         self->heads,         self->chosen,
                      self->tables.items,     self->commits.items, self->parked.items,
                      self->successors.items, self->owed.items,    self->scans.items};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        free(arrays[i]);
    free(self);
}

void shard_break(shard *self, corf_status status)
{
    if (status == CORF_OK)
        return;
    failure_keep(&self->broken, status);
    self->report_at = self->now;
}

corf_status shard_find_table(const shard *self, uint32_t number, shard_table **found)
{
    if (number >= self->tables.count)
        return fail(CORF_NOT_FOUND, "there is no table number %u", number);
    *found = self->tables.items[number];
    return CORF_OK;
}

corf_status shard_check_kept(const shard_table *table)
{
    if (table->status != TABLE_DROPPED)
        return CORF_OK;
    return fail(CORF_NOT_FOUND, "table '%s' was dropped, or given another optimizer, meanwhile",
                table->spec.name);
}

uint32_t shard_table_number(const shard *self, const store_table *rows)
{
    uint32_t number = 0;
    while (self->tables.items[number]->rows != rows)
        number++;
    return number;
}

static void receive_record(shard *self, const packet *received)
{
    arena memory;
    arena_init(&memory);
    const Wire__Envelope *envelope;
    bool opened = wire_open(&memory, received, &envelope) == CORF_OK;
    if (opened && envelope->body_case == WIRE__ENVELOPE__BODY_RECORD) {
        shard_follow(self, envelope);
        requests_resume(self);
    } else if (opened && envelope->body_case == WIRE__ENVELOPE__BODY_READ) {
        shard_take_probe(self, envelope->read->ticket);
    }
    arena_free(&memory);
}

void shard_receive(shard *self, const packet *received, nanoseconds now)
{
    self->now = now;
    write_finish(self);
    if (received->event == PACKET_CONNECTED && received->peer == PEER_COORDINATOR) {
        self->missed_records = true;
        self->report_at = now;
    }
    if (received->peer != PEER_COORDINATOR && received->peer < PEER_ACCEPTED)
        relay_receive(self, received);
    else if (received->event == PACKET_MESSAGE && received->peer == PEER_COORDINATOR)
        receive_record(self, received);
    else if (received->event == PACKET_MESSAGE)
        requests_receive(self, received);
}

static nanoseconds do_tasks(shard *self)
{
    store_poll(self->store);
    if (self->ordered > 0)
        requests_resume(self);
    bool more = saving_go_on(self) || audit_go_on(self) || chains_sweep(self);
    nanoseconds copy_at = copying_tick(self);
    nanoseconds resend_at = relay_tick(self);
    return more ? self->now : MIN(copy_at, resend_at);
}

nanoseconds shard_tick(shard *self, nanoseconds now)
{
    self->now = now;
    write_finish(self);
    bool working = self->store != NULL && self->broken.status == CORF_OK;
    nanoseconds next = working ? do_tasks(self) : NEVER;
    if (now >= self->report_at) {
        shard_report(self, false);
        requests_resume(self);
    }
    return MIN(next, self->report_at);
}
