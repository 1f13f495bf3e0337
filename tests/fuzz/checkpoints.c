/* A full checkpoint and a delta, past their checksums: loaded into a store of any number of
 * partitions, and read as `corf dump --from` does. The input is a byte of choices, and mutations to
 * the manifest, the table's definition and the pieces. What the coordinator makes of a manifest is
 * in frames.c. This file stands in for the RocksDB files of a part. */
#include "common/base/list.h"
#include "common/protocol/wire.h"
#include "kvstore/checkpoint/rows.h"
#include "kvstore/store.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/mutation.h"

enum { PLAIN, EVICTING, ADMITTING, DENSE, TABLES };
enum { MANIFEST, DEFINITION, FIRST_PIECE, MOST_ITEMS = 40 };
enum { PARTITIONS = 2, KEYS = 8, DIM = 2, WIDEST = 4096 };

typedef struct saved {
    slice items[MOST_ITEMS];
    size_t count, first_of_delta;
} saved;

static buffer_pool *pool;
static saved originals[TABLES], present;
static const uint64_t keys[KEYS] = {0, 1, 2, 3, 4, 5, 6, UINT64_MAX};

struct part_reader {
    size_t next, end;
};

corf_status part_reader_open(const char *folder, const Checkpoint__Part *part, uint32_t first_table,
                             part_reader **result)
{
    (void)folder, (void)first_table;
    INSIST((*result = malloc(sizeof **result)) != NULL);
    **result = part->number == 0 ? (part_reader){FIRST_PIECE, present.first_of_delta}
                                 : (part_reader){present.first_of_delta, present.count};
    return CORF_OK;
}

corf_status part_reader_next(part_reader *self, part_chunk *chunk)
{
    if (self->next == self->end)
        return CORF_DONE;
    slice bytes = present.items[self->next++];
    *chunk = (part_chunk){0, bytes.data, bytes.size};
    return CORF_OK;
}

void part_reader_free(part_reader *self)
{
    free(self);
}

static corf_status write_keys(store_table *table, write_kind kind, size_t count, uint64_t step)
{
    static const float values[KEYS * WIDEST] = {1, 2, 3};
    const table_spec *spec = store_table_spec(table);
    store_write write = {kind,
                         spec->dense ? &spec->first_key : keys,
                         spec->dense ? 1 : count,
                         values,
                         .lr = 1,
                         .divisor = 1,
                         .step = step};
    return store_apply(table, &write);
}

static void keep_pieces(snapshot *from, saved *into)
{
    for (snapshot_chunk piece; snapshot_read(from, &piece) == CORF_OK;) {
        INSIST(into == NULL || into->count < MOST_ITEMS);
        if (into != NULL && piece.size > 0)
            into->items[into->count++] = slice_copy(pool, piece.bytes, piece.size);
    }
}

static slice pack_manifest(uint32_t number)
{
    Checkpoint__Job job = CHECKPOINT__JOB__INIT;
    Checkpoint__Part part = CHECKPOINT__PART__INIT;
    part.number = number - 1;
    part.partitions = (uint32_t[]){0, 1};
    part.n_partitions = PARTITIONS;
    Checkpoint__Manifest manifest = CHECKPOINT__MANIFEST__INIT;
    manifest.number = number;
    manifest.parent = number - 1;
    manifest.partitions = PARTITIONS;
    manifest.job = &job;
    manifest.parts = (Checkpoint__Part *[]){&part};
    manifest.n_parts = 1;
    return wire_pack(pool, &manifest.base);
}

static table_spec define(int kind)
{
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.optimizer = kind == PLAIN ? corf_adam(1) : corf_adagrad(1);
    options.dim = kind == DENSE ? 0 : DIM;
    options.axes = kind == DENSE;
    options.shape[0] = kind == DENSE ? 3 : 0;
    options.evict_after = kind == EVICTING ? 5 : 0;
    options.max_rows = kind == EVICTING ? KEYS : 0;
    options.clicks = kind == EVICTING;
    options.admit_after = kind == ADMITTING ? 2 : 0;
    table_spec spec;
    INSIST(table_spec_make(&spec, "table", kind == DENSE, &options) == CORF_OK);
    return spec;
}

static void save(int kind, saved *into)
{
    table_spec spec = define(kind);
    uint8_t encoded[TABLE_SPEC_MAX_ENCODED];
    *into =
        (saved){{pack_manifest(2), slice_copy(pool, encoded, table_spec_encode(&spec, encoded))},
                FIRST_PIECE,
                0};
    store *rows;
    store_table *table;
    snapshot *full, *delta;
    INSIST(store_new(&(store_config){.partitions = PARTITIONS}, &rows) == CORF_OK);
    INSIST(store_add_table(rows, &spec, &table) == CORF_OK);
    INSIST(write_keys(table, WRITE_PUSH, KEYS, 1) == CORF_OK);
    INSIST(write_keys(table, WRITE_PUSH, KEYS / 2, 2) == CORF_OK);
    INSIST(snapshot_take(rows, &(snapshot_request){.as_base = true}, &full) == CORF_OK);
    keep_pieces(full, into);
    into->first_of_delta = into->count;
    while (store_purge(rows, 1) == CORF_OK)
        continue;
    INSIST(write_keys(table, WRITE_PUSH, KEYS - 1, 3) == CORF_OK);
    INSIST(spec.dense || write_keys(table, WRITE_REMOVE, 3, 3) == CORF_OK);
    INSIST(snapshot_take(rows, &(snapshot_request){.base = full}, &delta) == CORF_OK);
    keep_pieces(delta, into);
    store_free(rows);
}

/* Whatever has loaded must also train, expire and be saved again. */
static void use(store *rows, store_table *table)
{
    static float values[KEYS * WIDEST];
    snapshot *again;
    INSIST(store_pull(table, keys, KEYS, values, NULL) == CORF_OK);
    (void)TAKES(write_keys(table, WRITE_PUSH, KEYS, 4));
    (void)TAKES(store_advance(table, NULL, 8));
    INSIST(snapshot_take(rows, &(snapshot_request){0}, &again) == CORF_OK);
    keep_pieces(again, NULL);
    (void)TAKES(store_advance(table, NULL, 100));
}

static void load_into_store(const checkpoint_load *load, const table_spec *spec)
{
    store *rows;
    store_table *table;
    if (!TAKES(table_spec_check_partitions(spec, load->partitions)))
        return; /* as the coordinator does */
    INSIST(store_new(&(store_config){.partitions = load->partitions}, &rows) == CORF_OK);
    INSIST(store_add_table(rows, spec, &table) == CORF_OK);
    checkpoint_cursor cursor = {.load = load};
    for (part_chunk piece; checkpoint_cursor_next(&cursor, &piece) == CORF_OK;)
        (void)TAKES(snapshot_load(table, piece.bytes, piece.size, load->wanted));
    checkpoint_cursor_close(&cursor);
    if (TAKES(snapshot_load_end(rows, NULL)) && spec->options.dim <= WIDEST)
        use(rows, table);
    store_free(rows);
}

static void read_offline(const checkpoint_load *load, const table_spec *spec)
{
    int scratch = memfd_create("scratch", 0);
    checkpoint_rows *reader = NULL;
    const uint64_t *found;
    const void *images;
    size_t count = TAKES(checkpoint_rows_open(load, spec, 0, scratch, &reader));
    while (count > 0 && TAKES(checkpoint_rows_next(reader, &found, &images, &count)))
        INSIST(count == 0 || !spec->dense || found[0] < spec->blocks);
    checkpoint_rows_free(reader);
    close(scratch);
}

static void read_present(uint8_t choices)
{
    slice first = pack_manifest(1);
    slice last = present.items[MANIFEST];
    slice definition = present.items[DEFINITION];
    Checkpoint__Manifest *links[2] = {0};
    table_spec spec;
    INSIST(checkpoint_manifest_unpack(first.data, first.size, &links[0]) == CORF_OK);
    if (TAKES(checkpoint_manifest_unpack(last.data, last.size, &links[1])) &&
        TAKES(table_spec_decode(&spec, definition.data, definition.size))) {
        checkpoint_load load = {"", &(checkpoint_chain){links, 2}, 1 + choices % 4,
                                .wanted = choices & 4 ? (bool[]){true, false, true, false} : NULL};
        if (choices >= 56)
            read_offline(&load, &spec);
        else
            load_into_store(&load, &spec);
    }
    checkpoint_manifest_free(links[0]);
    checkpoint_manifest_free(links[1]);
    slice_drop(&first);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (pool == NULL) {
        pool = buffer_pool_new(0);
        for (int kind = 0; kind < TABLES; kind++)
            save(kind, &originals[kind]);
    }
    if (size == 0)
        return 0;
    present = originals[data[0] % TABLES];
    for (size_t i = 0; i < present.count; i++)
        slice_hold(present.items[i]);
    const mutation *mutations = (const mutation *)(data + 1);
    for (size_t i = 0; i < (size - 1) / sizeof *mutations; i++)
        damage(pool, &present.items[mutations[i].victim % present.count], &mutations[i]);
    read_present(data[0] / TABLES);
    for (size_t i = 0; i < present.count; i++)
        slice_drop(&present.items[i]);
    return 0;
}
