#include "coordinator/catalog/alterations.h"

static bool is_draft_by(const table_entry *table, uint64_t incarnation)
{
    return table->status == TABLE_DRAFT && table->uploader == incarnation;
}

static uint32_t find_draft(const table_catalog *catalog, uint32_t sealed)
{
    const table_entry *tables = catalog->tables.items;
    uint32_t draft = sealed + 1;
    while (draft < catalog->tables.count &&
           (tables[draft].status != TABLE_DRAFT ||
            strcmp(tables[draft].spec.name, tables[sealed].spec.name) != 0))
        draft++;
    ASSERT(draft < catalog->tables.count);
    return draft;
}

static void end_draft(table_catalog *catalog, uint32_t draft, bool publishes)
{
    uint32_t sealed = catalog_find(catalog, catalog->tables.items[draft].spec.name);
    ASSERT(sealed < draft && catalog->tables.items[sealed].status == TABLE_SEALED);
    catalog_set_status(catalog, publishes ? sealed : draft, TABLE_DROPPED);
    catalog_set_status(catalog, publishes ? draft : sealed, TABLE_LIVE);
    job_announce(catalog->job);
}

void alterations_release(table_catalog *catalog, uint64_t incarnation)
{
    for (uint32_t number = 0; number < catalog->tables.count; number++)
        if (is_draft_by(&catalog->tables.items[number], incarnation))
            end_draft(catalog, number, false);
}

static void drop(table_catalog *catalog, uint32_t number)
{
    if (catalog->tables.items[number].status == TABLE_SEALED)
        end_draft(catalog, find_draft(catalog, number), false);
    catalog_set_status(catalog, number, TABLE_DROPPED);
    job_announce(catalog->job);
}

/* WAIT tells the member to look the name up again, since another is at work or has finished. */
static corf_status begin_draft(table_catalog *catalog, const Wire__Alter *alter, uint64_t drafter,
                               Wire__Answer *answer)
{
    const table_entry *original = &catalog->tables.items[alter->table];
    table_spec spec;
    TRY(table_spec_decode(&spec, alter->definition.data, alter->definition.len));
    if (strcmp(spec.name, original->spec.name) != 0)
        return fail(CORF_INVALID, "malformed message: a table has two names");
    if (original->status == TABLE_SEALED) {
        uint32_t draft = find_draft(catalog, alter->table);
        bool is_own = is_draft_by(&catalog->tables.items[draft], drafter);
        if (is_own && table_spec_equal(&catalog->tables.items[draft].spec, &spec)) {
            answer->table = draft;
            return CORF_OK;
        }
        if (is_own)
            end_draft(catalog, draft, false);
    }
    if (original->status != TABLE_LIVE || original->awaits_values) {
        answer->result = WIRE__ANSWER__RESULT__WAIT;
        return CORF_OK;
    }
    answer->table = (uint32_t)catalog->tables.count;
    TRY(catalog_create(catalog, &spec, drafter));
    catalog_set_status(catalog, alter->table, TABLE_SEALED);
    return CORF_OK;
}

corf_status alterations_serve(table_catalog *catalog, member_request *request)
{
    ASSERT_RULE(16, !request->is_stale);
    const Wire__Alter *alter = request->message->alter;
    if (alter->table >= catalog->tables.count ||
        (unsigned)alter->action > WIRE__ALTER__ACTION__ABANDON)
        return fail(CORF_INVALID, "malformed message: there is no such table, or no such action");
    const table_entry *table = &catalog->tables.items[alter->table];
    uint64_t sender = request->from->id.incarnation;
    request->answer.table = alter->table;
    if (alter->action == WIRE__ALTER__ACTION__DRAFT)
        TRY(begin_draft(catalog, alter, sender, &request->answer));
    else if (alter->action == WIRE__ALTER__ACTION__DROP && table_has_name(table))
        drop(catalog, alter->table);
    else if (alter->action != WIRE__ALTER__ACTION__DROP && is_draft_by(table, sender))
        end_draft(catalog, alter->table, alter->action == WIRE__ALTER__ACTION__PUBLISH);
    catalog_add_definition(catalog, request);
    return CORF_OK;
}
