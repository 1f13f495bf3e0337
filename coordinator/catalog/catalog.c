#include "coordinator/catalog/catalog.h"

enum { MOST_NAMED = 8 };

static table_entry *add(table_catalog *self, const table_spec *spec)
{
    ASSERT(self->tables.count < CORF_MAX_TABLES);
    must(list_push(&self->tables, (table_entry){.spec = *spec}));
    self->revision++;
    return &self->tables.items[self->tables.count - 1];
}

/* The bytes are in the job's scratch memory. */
static ProtobufCBinaryData encode(const table_catalog *self, const table_entry *table)
{
    uint8_t bytes[TABLE_SPEC_MAX_ENCODED];
    size_t size = table_spec_encode(&table->spec, bytes);
    return (ProtobufCBinaryData){size,
                                 memcpy(array_new(&self->job->scratch, size, 1), bytes, size)};
}

static void keep_table(table_entry *self, archive *archive, Saved__Table *saved)
{
    KEEP(awaits_values);
    KEEP(uploader);
    KEEP(status);
}

static void store(table_catalog *self, size_t number)
{
    Saved__Table saved = SAVED__TABLE__INIT;
    saved.definition = encode(self, &self->tables.items[number]);
    keep_table(&self->tables.items[number], &(archive){0}, &saved);
    job_store_message(self->job, &saved.base, "table/%04zu", number);
    self->revision++;
}

corf_status catalog_restore_table(table_catalog *self, Saved__Table *saved)
{
    if (saved == NULL || saved->status >= TABLE_STATUSES || self->tables.count == CORF_MAX_TABLES)
        return archive_damaged();
    table_spec spec;
    TRY(table_spec_decode(&spec, saved->definition.data, saved->definition.len));
    keep_table(add(self, &spec), &(archive){.restores = true}, saved);
    self->dropped += saved->status == TABLE_DROPPED;
    return CORF_OK;
}

void catalog_announce(table_catalog *self, size_t number)
{
    Wire__NewTable table = WIRE__NEW_TABLE__INIT;
    table.table = (uint32_t)number;
    table.status = self->tables.items[number].status;
    table.definition = encode(self, &self->tables.items[number]);
    journal_append(self->journal, &RECORD(TABLE, table, &table));
}

void catalog_set_status(table_catalog *self, size_t number, table_status status)
{
    ASSERT(number < self->tables.count && status != TABLE_DRAFT);
    table_entry *table = &self->tables.items[number];
    if (table->status == status)
        return;
    self->dropped += (status == TABLE_DROPPED) - (table->status == TABLE_DROPPED);
    if (table->status == TABLE_DRAFT)
        table->uploader = 0;
    table->status = status;
    store(self, number);
    catalog_announce(self, number);
}

uint32_t catalog_find(const table_catalog *self, const char *name)
{
    EACH (table, &self->tables)
        if (table_has_name(table) && strcmp(table->spec.name, name) == 0)
            return (uint32_t)(table - self->tables.items);
    return (uint32_t)self->tables.count;
}

static double dense_mebibytes(const table_spec *spec)
{
    return spec->dense ? (double)spec->blocks * (double)table_spec_row_bytes(spec) / MIB : 0;
}

/* A dense table takes its memory at its first push, all at once, in the trainer too. Servers that
 * are missing count as like the others, since they may be about to return. */
static corf_status check_fits(const table_catalog *self, const table_spec *spec)
{
    const job_config *config = &self->job->config;
    if (!spec->dense || self->roster->servers.count == 0)
        return CORF_OK;
    double capacity = 0;
    EACH_SERVER (server, self->roster) {
        if (server->capacity == 0)
            return CORF_OK;
        capacity += (double)server->capacity / MIB;
    }
    capacity *= MAX((double)config->servers / (double)self->roster->servers.count, 1);
    double needed = config->replicas * dense_mebibytes(spec);
    double taken = 0;
    EACH (table, &self->tables)
        if (table->status != TABLE_DROPPED)
            taken += config->replicas * dense_mebibytes(&table->spec);
    if (needed + taken <= capacity)
        return CORF_OK;
    return fail(CORF_LIMIT,
                "table '%s' needs %.0f MiB with its optimizer's state and its copies, but the "
                "servers' machines and --memory allow %.0f MiB in all, of which other dense tables "
                "take %.0f; add servers, or give them --memory and --data-dir so that rows can go "
                "to disk",
                spec->name, needed, capacity, taken);
}

corf_status catalog_create(table_catalog *self, const table_spec *spec, uint64_t drafter)
{
    size_t number = self->tables.count;
    if (number == CORF_MAX_TABLES)
        return fail(CORF_LIMIT, "the job has its maximum of %d tables%s", CORF_MAX_TABLES,
                    self->dropped > 0 ? ", counting each drop and change of optimizer" : "");
    TRY(table_spec_check_partitions(spec, self->job->config.partitions));
    TRY(check_fits(self, spec));
    table_entry *table = add(self, spec);
    table->status = drafter != 0 ? TABLE_DRAFT : TABLE_LIVE;
    table->uploader = drafter;
    table->awaits_values = drafter == 0 && spec->options.init.kind == CORF_VALUES;
    store(self, number);
    catalog_announce(self, number);
    return CORF_OK;
}

static corf_status check_same(const table_spec *existing, const table_spec *requested)
{
    if (table_spec_equal(existing, requested))
        return CORF_OK;
    char ours[TABLE_SPEC_TEXT_SIZE];
    char theirs[TABLE_SPEC_TEXT_SIZE];
    table_spec_describe(existing, ours);
    table_spec_describe(requested, theirs);
    return fail(CORF_CONFLICT, "table '%s' exists as [%s], but this asks for [%s]", existing->name,
                ours, theirs);
}

static corf_status no_such_table(const table_catalog *self, const char *name)
{
    char names[REASON_SIZE] = "";
    size_t count = 0;
    EACH (table, &self->tables)
        if (table_has_name(table) && count++ < MOST_NAMED)
            text_append(names, sizeof names, "%s'%s'", count > 1 ? ", " : "", table->spec.name);
    return fail(CORF_NOT_FOUND, "there is no table '%.255s'; the job has %s%s", name,
                count == 0 ? "none" : names, count > MOST_NAMED ? " and more" : "");
}

static corf_status find_or_create(table_catalog *self, const Wire__Open *open, uint32_t *number)
{
    *number = catalog_find(self, open->name);
    bool exists = *number < self->tables.count;
    if (open->definition.len == 0)
        return exists ? CORF_OK : no_such_table(self, open->name);
    table_spec spec;
    TRY(table_spec_decode(&spec, open->definition.data, open->definition.len));
    if (strcmp(spec.name, open->name) != 0)
        return fail(CORF_INVALID, "malformed message: a table has two names");
    return exists ? check_same(&self->tables.items[*number].spec, &spec)
                  : catalog_create(self, &spec, 0);
}

static bool lacks_values(const table_entry *table, const member *opener)
{
    EACH (incarnation, &table->without_values)
        if (*incarnation == opener->id.incarnation)
            return true;
    return false;
}

/* Who has to act before `opener` may upload. A lower rank that is waiting for the others is passed
 * over once `opener` is stuck too, or neither would ever move. */
static member *find_precedent(const table_catalog *self, const table_entry *table,
                              const member *opener, bool is_stuck)
{
    member *uploader = roster_find(self->roster, table->uploader);
    if (uploader != NULL)
        return uploader != opener ? uploader : NULL;
    EACH_TRAINER (trainer, self->roster)
        if (trainer->rank < opener->rank && !lacks_values(table, trainer) &&
            !(is_stuck && trainer->activity != WORKING))
            return trainer;
    return NULL;
}

static void arrange_values(table_catalog *self, member_request *request)
{
    const Wire__Open *open = request->message->open;
    Wire__Answer *answer = &request->answer;
    table_entry *table = &self->tables.items[answer->table];
    if (open->uploaded && !request->is_stale) {
        table->awaits_values = false;
        store(self, answer->table);
        return;
    }
    if (!open->has_values && !open->looks_only && !lacks_values(table, request->from))
        must(list_push(&table->without_values, request->from->id.incarnation));
    member *precedent = find_precedent(self, table, request->from, open->needs_values);
    answer->result = WIRE__ANSWER__RESULT__WAIT;
    answer->text = precedent != NULL ? precedent->id.name : "a trainer that has them";
    /* A request from before a rollback may be a late repeat, whose sender awaits no answer. */
    if (open->has_values && precedent == NULL && !request->is_stale) {
        answer->result = WIRE__ANSWER__RESULT__UPLOAD;
        table->uploader = request->from->id.incarnation;
        store(self, answer->table);
    }
}

void catalog_add_definition(const table_catalog *self, member_request *request)
{
    ProtobufCBinaryData definition = encode(self, &self->tables.items[request->answer.table]);
    request->answer_payload = job_copy(self->job, definition.data, definition.len);
}

corf_status catalog_serve_open(table_catalog *self, member_request *request)
{
    TRY(find_or_create(self, request->message->open, &request->answer.table));
    if (self->tables.items[request->answer.table].awaits_values)
        arrange_values(self, request);
    catalog_add_definition(self, request);
    return CORF_OK;
}

void catalog_capture(const table_catalog *self, Checkpoint__Job *saved)
{
    arena *memory = &self->job->scratch;
    REPEATED_RESERVE(memory, saved, tables, self->tables.count);
    EACH (table, &self->tables) {
        Checkpoint__Table *entry =
            REPEATED_NEW(memory, saved, tables, &checkpoint__table__descriptor);
        entry->definition = encode(self, table);
        entry->awaits_values = table->awaits_values;
        entry->dropped = !table_has_name(table);
    }
}

/* A table that is newer than the checkpoint stays, as if it had just been made, unless an older one
 * takes its name back. The tables before it must have been adopted already. */
static void adopt_table(table_catalog *self, size_t number, const Checkpoint__Table *saved)
{
    table_entry *table = &self->tables.items[number];
    bool stays = saved != NULL ? !saved->dropped : catalog_find(self, table->spec.name) == number;
    bool takes_values = table->spec.options.init.kind == CORF_VALUES;
    table->awaits_values = saved != NULL ? saved->awaits_values : takes_values;
    table->uploader = 0;
    table->without_values.count = 0;
    catalog_set_status(self, number, stays ? TABLE_LIVE : TABLE_DROPPED);
    store(self, number);
    ASSERT_RULE(23, saved != NULL || table->awaits_values == takes_values);
}

corf_status catalog_adopt(table_catalog *self, const Checkpoint__Job *saved)
{
    if (saved->n_tables > CORF_MAX_TABLES)
        return fail(CORF_CORRUPT, "it has more than %d tables", CORF_MAX_TABLES);
    for (size_t i = 0; i < saved->n_tables; i++) {
        table_spec spec;
        ProtobufCBinaryData definition = saved->tables[i]->definition;
        TRY(table_spec_decode(&spec, definition.data, definition.len));
        TRY(table_spec_check_partitions(&spec, self->job->config.partitions));
        if (i == self->tables.count)
            add(self, &spec);
        if (!table_spec_equal(&spec, &self->tables.items[i].spec))
            return fail(CORF_CONFLICT, "its table '%s' belongs to another job", spec.name);
    }
    for (size_t i = 0; i < self->tables.count; i++)
        adopt_table(self, i, i < saved->n_tables ? saved->tables[i] : NULL);
    return CORF_OK;
}

void catalog_free(table_catalog *self)
{
    EACH (table, &self->tables)
        free(table->without_values.items);
    free(self->tables.items);
}
