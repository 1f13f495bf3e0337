/* The disk tier's pages. A small table spills, is compacted, and has a snapshot wait in the tier.
 * The input then damages pages, and every read must give the right rows or name a damaged page.
 *
 * The input is a byte for the kind of table, and blows of 6 bytes: a u16 that chooses a page, a u16
 * place in it, a byte for the kind of blow, and a byte for its value. */
#include "kvstore/store.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/kvstore/fake_tier.h"

enum { BUDGET = 96 << 10, ROWS = 3000, BATCH = 100, MOST_DIM = 32, BLOW_BYTES = 6 };
enum { FLIP, CUT, SWAP, ZERO, BLOWS };

static void strike(fake_tier *fake, const uint8_t *blow)
{
    uint64_t number = fake_tier_find_page(fake, blow[0] | blow[1] << 8);
    size_t place = blow[2] | blow[3] << 8;
    int kind = blow[4] % BLOWS;
    char *bytes;
    size_t size =
        fake_tier_copy_page(fake, kind == SWAP ? fake_tier_find_page(fake, place) : number, &bytes);
    place %= size + 1;
    if (kind == FLIP && place < size)
        bytes[place] = (char)(bytes[place] ^ blow[5]);
    if (kind == ZERO)
        memset(bytes + place, 0, size - place);
    fake_tier_replace_page(fake, number, bytes, kind == CUT ? place : size);
    free(bytes);
}

static bool is_sound(corf_status status)
{
    INSIST(status == CORF_OK || strstr(error_text(), " is damaged: ") != NULL);
    return status == CORF_OK;
}

static corf_status assign(store_table *table, uint64_t first)
{
    static float values[BATCH * MOST_DIM];
    uint64_t keys[BATCH];
    size_t dim = store_table_spec(table)->options.dim;
    for (size_t i = 0; i < BATCH * dim; i++) {
        uint64_t key = keys[i / dim] = first + i / dim;
        values[i] = (float)key;
    }
    return store_apply(
        table, &(store_write){.kind = WRITE_ASSIGN, keys, .count = BATCH, .values = values});
}

static void check_pull(store_table *table, uint64_t first)
{
    static float values[BATCH * MOST_DIM];
    uint64_t keys[BATCH];
    size_t dim = store_table_spec(table)->options.dim;
    for (size_t i = 0; i < BATCH; i++)
        keys[i] = first + i;
    (void)store_fetch(table, keys, BATCH / 2);
    if (is_sound(store_pull(table, keys, BATCH, values, NULL)))
        for (size_t i = 0; i < BATCH * dim; i++) {
            uint64_t key = keys[i / dim];
            INSIST(values[i] == (float)key);
        }
}

static void check_snapshot(snapshot *open, size_t dim)
{
    static uint64_t keys[ROWS];
    static float rows[ROWS * MOST_DIM];
    size_t total = 0;
    snapshot_chunk chunk;
    corf_status status;
    while ((status = snapshot_read(open, &chunk)) == CORF_OK)
        for (size_t i = snapshot_chunk_rows(&chunk, keys, rows); i-- > 0; total++)
            INSIST(rows[i * dim + dim - 1] == (float)keys[i]);
    INSIST(status == CORF_DONE ? total == ROWS : !is_sound(status));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.dim = data[0] % MOST_DIM + 1;
    options.optimizer = corf_sum();
    options.max_rows = data[0] & MOST_DIM ? 2 * ROWS : 0;
    fake_tier *fake = fake_tier_new();
    table_spec spec;
    store *store;
    store_table *table;
    snapshot *open;
    INSIST(table_spec_make(&spec, "rows", false, &options) == CORF_OK);
    INSIST(store_new(&(store_config){.partitions = 2, BUDGET, &fake->tier}, &store) == CORF_OK);
    INSIST(store_add_table(store, &spec, &table) == CORF_OK);
    for (uint64_t first = 0; first < 2 * (uint64_t)ROWS; first += BATCH) {
        if (first == ROWS)
            INSIST(snapshot_take(store, &(snapshot_request){0}, &open) == CORF_OK);
        INSIST(assign(table, first % ROWS) == CORF_OK);
    }

    for (size_t at = 1; at + BLOW_BYTES <= size; at += BLOW_BYTES)
        strike(fake, data + at);
    for (uint64_t first = 0; first < ROWS; first += BATCH) {
        check_pull(table, first);
        is_sound(assign(table, first));
    }
    check_snapshot(open, options.dim);
    INSIST(store_rows(table) == ROWS);
    store_free(store);
    INSIST(fake->bytes == 0);
    fake->tier.close(&fake->tier);
    return 0;
}
