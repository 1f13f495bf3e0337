/* What a coordinator of each format version left in its --data-dir still restores.
 *
 * The sample of version 1 is of a SYNC job with 2 servers, 2 replicas and 4 partitions. trainer-0
 * set "note" in the state, calibrated with a floor of 600 s and left. trainer-1 was killed in the
 * sixth of 10 batches, 4 to a step. trainer-2 held that batch, and server-1 was behind the journal,
 * when the coordinator was killed. */
#include "coordinator/control/explain.h"
#include "coordinator/control/persistence.h"
#include "coordinator/control/status.h"
#include "coordinator/process/disk.h"
#include "tests/support/testing.h"
#include "tools/process/util.h"

#include <jansson.h>

static char folder[64];
static outbox out;
static disk *stored;
static coordinator *restored;

static int open_sample(void **state)
{
    const char *name = *state != NULL ? *state : "coordinator-1";
    assert_non_null(mkdtemp(strcpy(folder, P_tmpdir "/corf-test-XXXXXX")));
    char command[256];
    snprintf(command, sizeof command, "tar -xzf \"$CORF_SOURCE_DIR\"/tests/samples/%s.tar.gz -C %s",
             name, folder);
    assert_int_equal(system(command), 0);
    assert_int_equal(disk_open(folder, &stored), CORF_OK);
    out = (outbox){.pool = buffer_pool_new(0), .incarnation = 1};
    restored = coordinator_new(&(job_config){.servers = 2, .replicas = 2}, &out, 0);
    return 0;
}

static int remove_sample(void **state)
{
    (void)state;
    coordinator_free(restored);
    disk_close(stored);
    outbox_free(&out);
    buffer_pool_free(out.pool);
    remove_folder(folder);
    return 0;
}

/* Whether `found` has all that `expected` has. Lists must be of one length. */
static bool includes(json_t *found, json_t *expected)
{
    if (!json_is_object(expected) && !json_is_array(expected))
        return json_equal(found, expected);
    bool all = json_array_size(found) == json_array_size(expected);
    const char *key;
    size_t index;
    json_t *part;
    json_object_foreach (expected, key, part)
        all &= includes(json_object_get(found, key), part);
    json_array_foreach (expected, index, part)
        all &= includes(json_array_get(found, index), part);
    return all;
}

static void assert_status_includes(const char *expected_text)
{
    char quoted[2048];
    snprintf(quoted, sizeof quoted, "%s", expected_text);
    for (char *quote = quoted; (quote = strchr(quote, '\''));)
        *quote = '"';
    json_t *expected = json_loads(quoted, 0, NULL);
    slice text = status_json(coordinator_modules(restored), false);
    json_t *status = json_loadb(text.data, text.size, 0, NULL);
    assert_non_null(expected);
    if (!includes(status, expected))
        fail_msg("%s is not in %.*s", quoted, (int)text.size, (const char *)text.data);
    json_decref(status);
    json_decref(expected);
    slice_drop(&text);
}

static void version_1_restores(void **state)
{
    (void)state;
    assert_int_equal(disk_restore(stored, restored, 0), CORF_OK);
    assert_status_includes("{'state': 'running', 'mode': 'sync', 'global_step': 1, 'generation': 5,"
                           " 'partitions': 4, 'short_partitions': [],"
                           " 'queue': {'epoch': 0, 'batches': 10, 'finished': 4},"
                           " 'timeouts': {'first': 600.0, 'sections': {'loading': 600.0}}}");
    assert_status_includes("{'servers': [{'partitions': 2, 'copies': 4}, {'copies': 4}],"
                           " 'trainers': [{'name': 'trainer-2', 'rank': 0, 'launcher_rank': 2}],"
                           " 'departed': [{'name': 'trainer-0', 'cause': 'left'},"
                           "              {'name': 'trainer-1', 'cause': 'closed'}]}");
    assert_status_includes("{'tables': [{'name': 'counters', 'dim': 2},"
                           "            {'name': 'dense', 'shape': [3]}, {'name': 'weights'}]}");
    job_modules *modules = coordinator_modules(restored);
    assert_int_equal(modules->job.settings.batches_per_step, 4);
    assert_true(modules->journal.records.count > 0);
    char awaited[REASON_SIZE];
    explain_wait(modules, NULL, awaited);
    assert_contains(awaited, "the members of the job in --data-dir");

    const batch_lease *lease = queue_find(&modules->queue, 5);
    assert_int_equal(lease->attempts, 1);
    assert_string_equal(lease->holder->id.name, "trainer-2");
    assert_int_equal(modules->state.entries.count, 1);
    assert_string_equal(modules->state.entries.items[0].name, "note");
    assert_int_equal(modules->state.entries.items[0].value.size, 4);
    assert_memory_equal(modules->state.entries.items[0].value.data, "kept", 4);
}

/* This sample has the fields that version 1 has gained since Corf 0.1.0. It is of the run "monday",
 * with 1 server and the folder checkpoints-2, which has dropped its first table. */
static void a_named_run_with_a_dropped_table_restores(void **state)
{
    (void)state;
    coordinator_free(restored);
    job_config config = {.servers = 1, .replicas = 1, .folder = UINT64_C(0xe50d6bb4c20f7bb9)};
    restored = coordinator_new(&config, &out, 0);
    assert_int_equal(disk_restore(stored, restored, 0), CORF_OK);
    assert_status_includes("{'run_name': 'monday', 'global_step': 2,"
                           " 'tables': [{'name': 'words'}, {'name': 'weights'}]}");
    assert_int_equal(coordinator_modules(restored)->catalog.tables.items[0].status, TABLE_DROPPED);
}

/* In this sample, two trainers and a client joined a job of one trainer after its last decision. */
static void version_2_restores_with_its_arrivals(void **state)
{
    (void)state;
    assert_int_equal(disk_restore(stored, restored, 0), CORF_OK);
    assert_status_includes("{'state': 'running', 'mode': 'async', 'generation': 3,"
                           " 'tables': [{'name': 'words'}], 'clients': [{'name': 'watcher'}],"
                           " 'trainers': [{'name': 'first', 'rank': 0}, {'name': 'second'},"
                           "              {'name': 'third', 'rank': 2}]}");
}

static void another_number_of_partitions_is_refused(void **state)
{
    (void)state;
    coordinator_free(restored);
    restored =
        coordinator_new(&(job_config){.servers = 2, .replicas = 2, .partitions = 16}, &out, 0);
    assert_int_equal(disk_restore(stored, restored, 0), CORF_CONFLICT);
    assert_contains(error_text(), "4 partitions, not 16");
}

static void assert_entry_is_refused(const char *key, slice value, const char *why)
{
    disk_entry changed = {.value = value};
    TEXT_COPY(changed.key, key);
    assert_int_equal(disk_write(stored, &changed, 1), CORF_OK);
    slice_drop(&value);
    assert_int_equal(disk_restore(stored, restored, 0), CORF_CORRUPT);
    assert_contains(error_text(), folder);
    assert_contains(error_text(), why);
}

static void a_later_version_is_refused(void **state)
{
    (void)state;
    Saved__Job later = SAVED__JOB__INIT;
    later.version = SAVED_VERSION + 1;
    assert_entry_is_refused("job", wire_pack(out.pool, &later.base), "format version");
}

static void a_damaged_entry_is_named(void **state)
{
    (void)state;
    assert_entry_is_refused("job", slice_copy(out.pool, "\xff\xff", 2),
                            "entry 'job': it is damaged");
}

static void a_map_of_strangers_is_refused(void **state)
{
    (void)state;
    Wire__Shard stranger = WIRE__SHARD__INIT;
    Wire__Chain alone = WIRE__CHAIN__INIT;
    alone.shards = (uint32_t[]){0};
    alone.n_shards = 1;
    Wire__Map map = WIRE__MAP__INIT;
    map.shards = (Wire__Shard *[]){&stranger};
    map.n_shards = 1;
    map.chains = (Wire__Chain *[]){&alone, &alone, &alone, &alone};
    map.n_chains = 4;
    assert_entry_is_refused("map", wire_pack(out.pool, &map.base), "none of the job's servers");
}

static ProtobufCBinaryData first_definition(uint8_t bytes[TABLE_SPEC_MAX_ENCODED])
{
    const table_spec *spec = &coordinator_modules(restored)->catalog.tables.items[0].spec;
    return (ProtobufCBinaryData){table_spec_encode(spec, bytes), bytes};
}

static void more_stored_tables_than_a_job_may_have_are_refused(void **state)
{
    (void)state;
    assert_int_equal(disk_restore(stored, restored, 0), CORF_OK);
    uint8_t bytes[TABLE_SPEC_MAX_ENCODED];
    Saved__Table table = SAVED__TABLE__INIT;
    table.definition = first_definition(bytes);
    slice packed = wire_pack(out.pool, &table.base);
    while (coordinator_modules(restored)->catalog.tables.count < CORF_MAX_TABLES)
        assert_int_equal(coordinator_restore(restored, "table/more", packed, 0), CORF_OK);
    assert_int_equal(coordinator_restore(restored, "table/more", packed, 0), CORF_CORRUPT);
    slice_drop(&packed);
}

static void a_checkpoint_with_more_tables_than_a_job_may_have_is_refused(void **state)
{
    (void)state;
    assert_int_equal(disk_restore(stored, restored, 0), CORF_OK);
    uint8_t bytes[TABLE_SPEC_MAX_ENCODED];
    Checkpoint__Table table = CHECKPOINT__TABLE__INIT;
    table.definition = first_definition(bytes);
    Checkpoint__Table *tables[CORF_MAX_TABLES + 1];
    Checkpoint__Job saved = CHECKPOINT__JOB__INIT;
    saved.tables = tables;
    while (saved.n_tables < COUNT_OF(tables))
        tables[saved.n_tables++] = &table;

    coordinator_free(restored);
    restored = coordinator_new(&(job_config){.servers = 1, .replicas = 1}, &out, 0);
    table_catalog *catalog = &coordinator_modules(restored)->catalog;
    assert_int_equal(catalog_adopt(catalog, &saved), CORF_CORRUPT);
    saved.n_tables = CORF_MAX_TABLES;
    assert_int_equal(catalog_adopt(catalog, &saved), CORF_OK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(version_1_restores, open_sample, remove_sample),
        cmocka_unit_test_prestate_setup_teardown(a_named_run_with_a_dropped_table_restores,
                                                 open_sample, remove_sample, "coordinator-1-named"),
        cmocka_unit_test_prestate_setup_teardown(version_2_restores_with_its_arrivals, open_sample,
                                                 remove_sample, "coordinator-2"),
        cmocka_unit_test_setup_teardown(another_number_of_partitions_is_refused, open_sample,
                                        remove_sample),
        cmocka_unit_test_setup_teardown(a_later_version_is_refused, open_sample, remove_sample),
        cmocka_unit_test_setup_teardown(a_damaged_entry_is_named, open_sample, remove_sample),
        cmocka_unit_test_setup_teardown(a_map_of_strangers_is_refused, open_sample, remove_sample),
        cmocka_unit_test_setup_teardown(more_stored_tables_than_a_job_may_have_are_refused,
                                        open_sample, remove_sample),
        cmocka_unit_test_setup_teardown(
            a_checkpoint_with_more_tables_than_a_job_may_have_is_refused, open_sample,
            remove_sample),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
