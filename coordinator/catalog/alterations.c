/* Dropping a table, and replacing it with a copy that has another optimizer.
 *
 * The member that asked makes the copy, in a draft. The table is sealed until the draft takes its
 * name in one decision, so a member that dies halfway leaves the table as it was. A request may be
 * served again, so each does nothing the second time. */
#include <assert.h>

#include "coordinator/job.h"

static uint32_t draft_of(const job *self, uint32_t sealed)
{
    const char *name = self->tables.items[sealed]->spec.name;
    uint32_t draft = sealed + 1;
    while (draft < self->tables.count && (self->tables.items[draft]->status != TABLE_DRAFT ||
                                          strcmp(self->tables.items[draft]->spec.name, name) != 0))
        draft++;
    assert(draft < self->tables.count);
    return draft;
}

static void end_draft(job *self, uint32_t draft, bool publishes)
{
    uint32_t sealed = catalog_find(self, self->tables.items[draft]->spec.name);
    assert(sealed < draft && self->tables.items[sealed]->status == TABLE_SEALED);
    self->tables.items[draft]->uploader = 0;
    catalog_set_status(self, publishes ? sealed : draft, TABLE_DROPPED);
    catalog_set_status(self, publishes ? draft : sealed, TABLE_LIVE);
    self->announce = true;
}

void alterations_release(job *self, uint64_t incarnation)
{
    for (uint32_t table = 0; table < self->tables.count; table++) {
        const table_entry *entry = self->tables.items[table];
        if (entry->status == TABLE_DRAFT && entry->uploader == incarnation)
            end_draft(self, table, false);
    }
}

static void drop(job *self, uint32_t table)
{
    if (self->tables.items[table]->status == TABLE_SEALED)
        end_draft(self, draft_of(self, table), false);
    catalog_set_status(self, table, TABLE_DROPPED);
    self->announce = true;
}

/* WAIT tells the member to look the name up again, since another is at work or has finished. */
static corf_status begin_draft(job *self, const request *asked, Wire__Answer *answer)
{
    const Wire__Alter *alter = asked->message->alter;
    const table_entry *original = self->tables.items[alter->table];
    table_spec wanted;
    TRY(table_spec_decode(&wanted, alter->definition.data, alter->definition.len));
    if (strcmp(wanted.name, original->spec.name) != 0)
        return fail(CORF_INVALID, "malformed message: a table has two names");
    if (original->status == TABLE_SEALED) {
        uint32_t draft = draft_of(self, alter->table);
        const table_entry *begun = self->tables.items[draft];
        bool own = begun->uploader == asked->from->incarnation;
        if (own && table_spec_equal(&begun->spec, &wanted)) {
            answer->table = draft;
            return CORF_OK;
        }
        if (own)
            end_draft(self, draft, false);
    }
    if (original->status != TABLE_LIVE || original->awaits_values) {
        answer->verdict = WIRE__ANSWER__VERDICT__WAIT;
        return CORF_OK;
    }
    TRY(catalog_create(self, &wanted, TABLE_DRAFT));
    answer->table = (uint32_t)self->tables.count - 1;
    self->tables.items[answer->table]->uploader = asked->from->incarnation;
    save_table(self, answer->table);
    catalog_set_status(self, alter->table, TABLE_SEALED);
    return CORF_OK;
}

corf_status alterations_serve(job *self, const request *asked)
{
    const Wire__Alter *alter = asked->message->alter;
    if (alter->table >= self->tables.count ||
        (unsigned)alter->action > WIRE__ALTER__ACTION__ABANDON)
        return fail(CORF_INVALID, "malformed message: there is no such table, or no such action");
    const table_entry *table = self->tables.items[alter->table];
    bool is_own_draft = table->status == TABLE_DRAFT && table->uploader == asked->from->incarnation;
    Wire__Answer answer = answer_to(asked->lane, asked->message->number);
    answer.table = alter->table;
    if (alter->action == WIRE__ALTER__ACTION__DRAFT)
        TRY(begin_draft(self, asked, &answer));
    else if (alter->action == WIRE__ALTER__ACTION__DROP && table_has_name(table))
        drop(self, alter->table);
    else if (alter->action != WIRE__ALTER__ACTION__DROP && is_own_draft)
        end_draft(self, alter->table, alter->action == WIRE__ALTER__ACTION__PUBLISH);
    catalog_answer(self, asked, &answer);
    return CORF_OK;
}
