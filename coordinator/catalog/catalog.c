/* The job's tables, and who gives a dense table its first values. */
#include "coordinator/job.h"

table_entry *catalog_add(job *self, const table_spec *spec)
{
    table_entry *added = calloc(1, sizeof *added);
    must(added != NULL && list_push(&self->tables, added));
    added->spec = *spec;
    return added;
}

void catalog_announce(job *self, size_t table)
{
    uint8_t bytes[TABLE_SPEC_MAX_ENCODED];
    Wire__NewTable made = WIRE__NEW_TABLE__INIT;
    made.table = (uint32_t)table;
    made.status = self->tables.items[table]->status;
    made.definition =
        (ProtobufCBinaryData){table_spec_encode(&self->tables.items[table]->spec, bytes), bytes};
    journal_append(self, &RECORD(TABLE, table, &made));
}

void catalog_set_status(job *self, size_t table, table_status status)
{
    table_entry *entry = self->tables.items[table];
    if (entry->status == status)
        return;
    self->dropped_tables += (status == TABLE_DROPPED) - (entry->status == TABLE_DROPPED);
    entry->status = status;
    save_table(self, table);
    catalog_announce(self, table);
}

uint32_t catalog_find(const job *self, const char *name)
{
    uint32_t table = 0;
    while (table < self->tables.count && (!table_has_name(self->tables.items[table]) ||
                                          strcmp(self->tables.items[table]->spec.name, name) != 0))
        table++;
    return table;
}

bool catalog_has_unsaved_values(const job *self)
{
    for (size_t i = 0; i < self->tables.count; i++)
        if (!self->checkpoints.has_values[i] && table_has_name(self->tables.items[i]) &&
            self->tables.items[i]->spec.options.init.kind == CORF_VALUES)
            return true;
    return false;
}

static double dense_mebibytes(const table_spec *spec)
{
    return spec->dense ? (double)spec->blocks * (double)table_spec_row_bytes(spec) / MIB : 0;
}

/* A dense table takes its memory at its first push, all at once, in the trainer too. Servers that
 * are missing count as like the others, since they may be about to return. */
static corf_status check_fits(const job *self, const table_spec *spec)
{
    if (!spec->dense || self->servers.count == 0)
        return CORF_OK;
    double capacity = 0;
    EACH (server, &self->servers) {
        if ((*server)->capacity == 0)
            return CORF_OK;
        capacity += (double)(*server)->capacity / MIB;
    }
    capacity *= MAX((double)self->config.servers / (double)self->servers.count, 1);
    double needed = self->config.replicas * dense_mebibytes(spec);
    double taken = 0;
    EACH (table, &self->tables)
        if ((*table)->status != TABLE_DROPPED)
            taken += self->config.replicas * dense_mebibytes(&(*table)->spec);
    if (needed + taken <= capacity)
        return CORF_OK;
    return fail(CORF_LIMIT,
                "table '%s' needs %.0f MiB with its optimizer's state and its copies, but the "
                "servers' machines and --memory allow %.0f MiB in all, of which other dense tables "
                "take %.0f; add servers, or give them --memory and --data-dir so that rows can go "
                "to disk",
                spec->name, needed, capacity, taken);
}

corf_status catalog_create(job *self, const table_spec *spec, table_status status)
{
    if (self->tables.count == CORF_MAX_TABLES)
        return fail(CORF_LIMIT, "the job has its maximum of %d tables%s", CORF_MAX_TABLES,
                    self->dropped_tables > 0 ? ", counting each drop and change of optimizer" : "");
    TRY(table_spec_check_partitions(spec, self->config.partitions));
    TRY(check_fits(self, spec));
    table_entry *added = catalog_add(self, spec);
    added->status = status;
    added->awaits_values = status == TABLE_LIVE && spec->options.init.kind == CORF_VALUES;
    save_table(self, self->tables.count - 1);
    catalog_announce(self, self->tables.count - 1);
    return CORF_OK;
}

static corf_status check_same(const table_spec *kept, const table_spec *asked)
{
    if (table_spec_equal(kept, asked))
        return CORF_OK;
    char ours[TABLE_SPEC_TEXT_SIZE];
    char theirs[TABLE_SPEC_TEXT_SIZE];
    table_spec_describe(kept, ours);
    table_spec_describe(asked, theirs);
    return fail(CORF_CONFLICT, "table '%s' exists as [%s], but this asks for [%s]", kept->name,
                ours, theirs);
}

static corf_status no_such_table(const job *self, const char *name)
{
    char names[SENTENCE_SIZE] = "";
    size_t count = 0;
    EACH (table, &self->tables)
        if (table_has_name(*table) && count++ < 8)
            text_append(names, sizeof names, "%s'%s'", count > 1 ? ", " : "", (*table)->spec.name);
    return fail(CORF_NOT_FOUND, "there is no table '%.255s'; the job has %s%s", name,
                count == 0 ? "none" : names, count > 8 ? " and more" : "");
}

static corf_status find_or_create(job *self, const Wire__Open *open, uint32_t *table)
{
    *table = catalog_find(self, open->name);
    bool exists = *table < self->tables.count;
    if (open->definition.len == 0)
        return exists ? CORF_OK : no_such_table(self, open->name);
    table_spec asked;
    TRY(table_spec_decode(&asked, open->definition.data, open->definition.len));
    if (strcmp(asked.name, open->name) != 0)
        return fail(CORF_INVALID, "malformed message: a table has two names");
    if (exists)
        return check_same(&self->tables.items[*table]->spec, &asked);
    return catalog_create(self, &asked, TABLE_LIVE);
}

static bool has_none(const table_entry *table, const member *trainer)
{
    EACH (incarnation, &table->without_values)
        if (*incarnation == trainer->incarnation)
            return true;
    return false;
}

/* Who has to act before `from` may upload. A lower rank that is waiting for the others is passed
 * over once `from` is stuck too, or neither would ever move. */
static const member *goes_before(job *self, const table_entry *table, const member *from,
                                 bool stuck)
{
    const member *uploader = member_find(self, table->uploader);
    if (uploader != NULL)
        return uploader != from ? uploader : NULL;
    EACH (trainer, &self->trainers)
        if ((*trainer)->rank < from->rank && !has_none(table, *trainer) &&
            !(stuck && (*trainer)->activity != WORKING))
            return *trainer;
    return NULL;
}

static void arrange_values(job *self, const request *asked, Wire__Answer *answer)
{
    const Wire__Open *open = asked->message->open;
    table_entry *table = self->tables.items[answer->table];
    if (open->uploaded && !asked->from->stale) {
        table->awaits_values = false;
        save_table(self, answer->table);
        return;
    }
    if (!open->has_values && !open->looks_only && !has_none(table, asked->from))
        must(list_push(&table->without_values, asked->from->incarnation));
    const member *first = goes_before(self, table, asked->from, open->needs_values);
    answer->verdict = WIRE__ANSWER__VERDICT__WAIT;
    answer->text = first != NULL ? (char *)first->name : "a trainer that has them";
    /* A request from before a rollback may be a late repeat, whose sender awaits no answer. */
    if (open->has_values && first == NULL && !asked->from->stale) {
        answer->verdict = WIRE__ANSWER__VERDICT__UPLOAD;
        table->uploader = asked->from->incarnation;
        save_table(self, answer->table);
    }
}

void catalog_answer(job *self, const request *asked, Wire__Answer *answer)
{
    const table_spec *spec = &self->tables.items[answer->table]->spec;
    uint8_t bytes[TABLE_SPEC_MAX_ENCODED];
    slice definition = slice_copy(self->out->pool, bytes, table_spec_encode(spec, bytes));
    must(definition.owner != NULL);
    answer_now(self, asked->from, asked->from->peer, answer, CORF_OK, definition);
    slice_drop(&definition);
}

corf_status catalog_open(job *self, const request *asked)
{
    Wire__Answer answer = answer_to(asked->lane, asked->message->number);
    TRY(find_or_create(self, asked->message->open, &answer.table));
    if (self->tables.items[answer.table]->awaits_values)
        arrange_values(self, asked, &answer);
    catalog_answer(self, asked, &answer);
    return CORF_OK;
}
