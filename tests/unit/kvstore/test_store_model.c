/* Random tables and random writes, cut into random chunks over one to three stores, with and
 * without a tier, saved and resumed along the way, while partitions are copied, handed over and
 * purged: always the bits of the model, and the same digest on every replica. A write has the keys
 * of a pull that was made some rounds before, and then brings that pull's lookup.
 * CORF_SEED=N replays one seed, and CORF_SEEDS=N runs more. */
#include "tests/unit/kvstore/model.h"

#include "kvstore/parts.h"

enum { MAX_STORES = 3, MAX_WRITE = 1500, ROUNDS = 120, MAX_CHAIN = 4, MAX_MISSED = 256 };

typedef struct shard {
    store *store;
    store_table *table;
    bool owned[MODEL_PARTITIONS];       /* as the head */
    bool has_replica[MODEL_PARTITIONS]; /* as the head or further down the chain */
    snapshot *base, *checkpoint, *dump;
} shard;

/* A write, or without keys an advance to its step. */
typedef struct missed {
    store_write write;
    bool shrinks; /* instead */
} missed;

/* One partition at a time comes to a shard or leaves it. */
typedef struct move {
    shard *shard; /* NULL: none is under way */
    uint32_t partition;
    snapshot *source; /* NULL while it leaves */
    missed missed[MAX_MISSED];
    size_t missed_count;
} move;

typedef struct batch {
    uint64_t keys[MAX_WRITE];
    size_t count;
} batch;

typedef struct world {
    uint64_t random, step;
    batch pulled[3];
    model now, at_checkpoint, at_dump;
    fake_tier *tier;
    shard shards[MAX_STORES];
    size_t shard_count;
    saved chain[MAX_CHAIN], dumped;
    size_t chain_length;
    uint64_t dump_since;
    bool saving, dumping, owners_changed;
    move move;
} world;

/* So that the test notices if it stops reaching something. */
static struct {
    size_t resumes, deltas, dumps, tier_reads, copies, purged, abandoned, compared;
    size_t lookups, lookups_after_drops;
} reached;

static uint64_t pick(world *world, uint64_t bound)
{
    return random_below(&world->random, bound);
}

static void ignore_wake(void *context)
{
    (void)context;
}

static void open_shards(world *world)
{
    world->shard_count = 1 + pick(world, MAX_STORES);
    world->tier = pick(world, 2) ? fake_tier_new() : NULL;
    store_config config = {.partitions = world->now.partitions};
    if (world->tier) {
        config.tier = &world->tier->tier;
        config.budget = (300 + pick(world, pick(world, 2) ? 50 : 500)) * KIB;
        config.wake = pick(world, 2) ? ignore_wake : NULL;
    }
    for (size_t i = 0; i < world->shard_count; i++) {
        shard *shard = &world->shards[i];
        *shard = (struct shard){0};
        shard->table = open_table(config, world->now.spec.options, &shard->store);
        for (uint32_t partition = 0; partition < config.partitions; partition++)
            shard->owned[partition] = partition % world->shard_count == i;
        memcpy(shard->has_replica, shard->owned, sizeof shard->has_replica);
    }
}

static void drop_missed(move *move)
{
    while (move->missed_count > 0) {
        const store_write *write = &move->missed[--move->missed_count].write;
        free((void *)write->keys);
        free((void *)write->values);
    }
}

static void close_shards(world *world)
{
    for (size_t i = 0; i < world->shard_count; i++)
        store_free(world->shards[i].store);
    if (world->tier) {
        assert_int_equal(world->tier->bytes, 0);
        reached.tier_reads += world->tier->own_reads;
        world->tier->tier.close(&world->tier->tier);
    }
    saved_free(&world->dumped);
    drop_missed(&world->move);
    world->move.shard = NULL;
    world->saving = false;
    world->dumping = false;
}

static void forget_chain(world *world)
{
    while (world->chain_length > 0)
        saved_free(&world->chain[--world->chain_length]);
}

static shard *holder_of(world *world, uint32_t partition)
{
    for (;;) {
        shard *some = &world->shards[pick(world, world->shard_count)];
        if (some->has_replica[partition])
            return some;
    }
}

static size_t pick_keys(world *world, uint64_t *keys)
{
    size_t count = 1 + pick(world, pick(world, 3) ? MAX_WRITE : 10);
    uint64_t among = pick(world, 3) ? MODEL_KEYS : 200;
    for (size_t i = 0; i < count; i++)
        keys[i] = pick(world, among);
    return count;
}

/* Recent pulls, each with its lookup, as a server's key cache holds them. */
static struct cached_pull {
    const store_table *table;
    uint64_t keys[MAX_WRITE];
    union {
        store_lookup lookup;
        uint8_t bytes[sizeof(store_lookup) + MAX_WRITE * sizeof(uint32_t)];
    };
} cached_pulls[32];

static store_lookup *cache_pull(const store_table *table, const uint64_t *keys, size_t count)
{
    static size_t turn;
    if (store_lookup_size(table, count) == 0)
        return NULL;
    struct cached_pull *cached = &cached_pulls[turn++ % COUNT_OF(cached_pulls)];
    cached->table = table;
    memcpy(cached->keys, keys, count * sizeof *keys);
    return &cached->lookup;
}

static void begin_chunk(store_table *table, store_write write)
{
    store_finish(table->store);
    for (size_t i = 0; i < COUNT_OF(cached_pulls); i++) {
        struct cached_pull *cached = &cached_pulls[i];
        if (cached->table == table && cached->lookup.count >= write.count &&
            memcmp(cached->keys, write.keys, write.count * sizeof *write.keys) == 0)
            write.lookup = &cached->lookup;
    }
    bool has_dropped = write.lookup != NULL && write.lookup->drops != table->records.drops;
    MUST(store_begin(table, &write));
    bool is_used = write.lookup != NULL && write.lookup->count == 0;
    reached.lookups += is_used;
    reached.lookups_after_drops += is_used && has_dropped;
}

/* Finish it before the next call of this. */
static void begin_write(world *world, store_table *table, const bool *partitions, store_write write)
{
    size_t width = store_write_floats(table, write.kind);
    static uint64_t keys[MAX_WRITE];
    static float values[MAX_WRITE * MODEL_FLOATS];
    size_t count = 0;
    for (size_t i = 0; i < write.count; i++)
        if (partitions[world->now.rows[write.keys[i]].partition]) {
            memcpy(values + count * width, write.values + i * width, width * sizeof *values);
            keys[count++] = write.keys[i];
        }
    for (size_t done = 0; done < count; done += write.count) {
        write.count = pick(world, 2) ? count - done : 1 + pick(world, count - done);
        write.keys = keys + done;
        write.values = values + done * width;
        begin_chunk(table, write);
    }
}

static void *copy_of(const void *bytes, size_t size)
{
    return memcpy(malloc(size + 1), bytes, size);
}

/* Keeps a change for the partition that is being copied, which must catch up afterwards. */
static void note_missed(world *world, missed change)
{
    move *move = &world->move;
    store_write *write = &change.write;
    if (!move->shard || !move->source)
        return;
    if (write->keys) {
        size_t floats = write->count * store_write_floats(move->shard->table, write->kind);
        write->keys = copy_of(write->keys, write->count * sizeof *write->keys);
        write->values = copy_of(write->values, floats * sizeof(float));
    }
    assert_true(move->missed_count < MAX_MISSED);
    move->missed[move->missed_count++] = change;
}

/* Of those keys that the shard holds. */
static void check_pull(world *world, const shard *shard, const uint64_t *all, size_t all_count)
{
    const model *model = &world->now;
    static uint64_t keys[MAX_WRITE];
    static float values[MAX_WRITE * MODEL_FLOATS], clicks[MAX_WRITE][2];
    static uint8_t found[MAX_WRITE];
    size_t count = 0;
    for (size_t i = 0; i < all_count; i++)
        if (shard->has_replica[model->rows[all[i]].partition])
            keys[count++] = all[i];
    store_finish(shard->table->store); /* which may still be using the lookup that is replaced */
    MUST(store_pull_with_lookup(shard->table, keys, count, values, found,
                                cache_pull(shard->table, keys, count)));
    if (model->spec.options.clicks)
        MUST(store_pull_clicks(shard->table, keys, count, *clicks));
    for (size_t i = 0, dim = model->spec.options.dim; i < count; i++) {
        model_row expected = model->rows[keys[i]];
        if (!expected.stored) {
            memset(expected.full_row, 0, sizeof expected.full_row);
            row_updater_initial_values(model->updater, keys[i], expected.full_row);
        }
        assert_int_equal(found[i], expected.stored);
        assert_memory_equal(values + i * dim, expected.full_row, dim * sizeof(float));
        if (model->spec.options.clicks)
            assert_memory_equal(clicks[i],
                                expected.full_row + row_updater_row_floats(model->updater),
                                sizeof *clicks);
    }
}

static void random_write(world *world)
{
    batch *next = &world->pulled[pick(world, COUNT_OF(world->pulled))];
    batch earlier = *next;
    next->count = pick_keys(world, next->keys);
    store_write write = {.keys = earlier.keys, .count = earlier.count, .lr = 0.1};
    write.kind = pick(world, 2) ? WRITE_PUSH : (write_kind)pick(world, WRITE_KINDS);
    if (write.kind == WRITE_CLICKS && !world->now.spec.options.clicks)
        write.kind = WRITE_REMOVE;
    write.divisor = (float)(1 + pick(world, 3));
    write.step = world->step - pick(world, MIN(world->step + 1, 3));
    size_t width = store_write_floats(world->shards[0].table, write.kind);
    float *values = random_floats(&world->random, write.count * width);
    for (size_t i = 0; write.kind >= WRITE_CLICKS && i < write.count * width; i++)
        values[i] *= values[i]; /* counts and sums of squares */
    write.values = values;
    model_apply(&world->now, &write, width);
    for (shard *shard = world->shards; shard < world->shards + world->shard_count; shard++) {
        begin_write(world, shard->table, shard->has_replica, write);
        check_pull(world, shard, next->keys, next->count); /* which finishes the write */
    }
    note_missed(world, (missed){write, false});
    free(values);
}

static void check_pulls(world *world)
{
    for (int i = 0; i < 50; i++) {
        uint64_t key = pick(world, MODEL_KEYS);
        check_pull(world, holder_of(world, world->now.rows[key].partition), &key, 1);
    }
}

static void check_counts(world *world)
{
    for (shard *shard = world->shards; shard < world->shards + world->shard_count; shard++) {
        uint64_t all = 0;
        for (uint32_t i = 0; i < world->now.partitions; i++) {
            uint64_t rows = store_partition_rows(shard->table, i);
            if (shard != world->move.shard || i != world->move.partition)
                assert_int_equal(rows, shard->has_replica[i] ? world->now.parts[i].stored : 0);
            all += rows;
        }
        assert_int_equal(store_rows(shard->table), all);
    }
}

static void compare_copies(world *world, uint32_t partition)
{
    const shard *one = holder_of(world, partition);
    uint64_t digest = partition_digest(one->store, partition);
    for (shard *shard = world->shards; shard < world->shards + world->shard_count; shard++)
        if (shard != one && shard->has_replica[partition]) {
            assert_int_equal(partition_digest(shard->store, partition), digest);
            reached.compared++;
        }
}

static void begin_move(world *world)
{
    move *move = &world->move;
    shard *shard = &world->shards[pick(world, world->shard_count)];
    uint32_t partition = (uint32_t)pick(world, world->now.partitions);
    struct shard *other = holder_of(world, partition);
    if (other == shard)
        return;
    move->shard = shard;
    move->partition = partition;
    move->source = NULL;
    if (!shard->has_replica[partition]) {
        bool only[MODEL_PARTITIONS] = {false};
        only[partition] = true;
        MUST(snapshot_take(other->store, &(snapshot_request){.partitions = only}, &move->source));
        return;
    }
    world->owners_changed |= shard->owned[partition];
    other->owned[partition] |= shard->owned[partition];
    shard->owned[partition] = false;
    shard->has_replica[partition] = false;
}

static void catch_up(world *world)
{
    move *move = &world->move;
    store_table *table = move->shard->table;
    bool only[MODEL_PARTITIONS] = {false};
    only[move->partition] = true;
    MUST(snapshot_load_end(move->shard->store, only));
    for (const missed *at = move->missed; at < move->missed + move->missed_count; at++) {
        if (at->shrinks)
            MUST(store_shrink(table, move->partition, 0.9F, 0.05F));
        else if (at->write.keys)
            begin_write(world, table, only, at->write);
        else
            MUST(store_advance(table, only, at->write.step));
        store_finish(move->shard->store);
    }
    move->shard->has_replica[move->partition] = true;
    move->shard = NULL;
    compare_copies(world, move->partition);
    reached.copies++;
}

static void continue_copy(world *world)
{
    move *move = &world->move;
    saved next = {0};
    bool more = save_some(move->source, &next);
    saved_load(&next, move->shard->table, NULL);
    saved_free(&next);
    if (more && pick(world, 20) != 0)
        return;
    if (more)
        reached.abandoned++;
    else
        catch_up(world);
    snapshot_free(move->source);
    move->source = NULL;
    drop_missed(move);
}

static void continue_purging(move *move)
{
    corf_status status = store_purge(move->shard->store, move->partition);
    if (status == CORF_OK)
        return;
    assert_int_equal(status, CORF_DONE);
    assert_int_equal(partition_digest(move->shard->store, move->partition), 0);
    move->shard = NULL;
    reached.purged++;
}

static void move_partitions(world *world)
{
    if (!world->move.shard)
        begin_move(world);
    for (uint64_t calls = pick(world, 4); calls > 0 && world->move.shard; calls--) {
        if (world->move.source)
            continue_copy(world);
        else
            continue_purging(&world->move);
    }
    if (pick(world, 4) == 0)
        compare_copies(world, (uint32_t)pick(world, world->now.partitions));
}

static void assert_dump_is(const saved *dumped, const model *model, uint64_t since)
{
    size_t size = table_spec_row_bytes(&model->spec);
    bool seen[MODEL_KEYS] = {false};
    static uint64_t keys[MODEL_KEYS];
    static _Alignas(float) char full_rows[sizeof(float) * MODEL_KEYS * MODEL_FLOATS];
    for (size_t i = 0; i < dumped->count; i++)
        for (size_t row = snapshot_chunk_rows(&dumped->chunks[i], keys, full_rows); row-- > 0;) {
            assert_in_range(keys[row], 0, MODEL_KEYS - 1);
            assert_false(seen[keys[row]]);
            seen[keys[row]] = true;
            assert_memory_equal(full_rows + row * size, model->rows[keys[row]].full_row, size);
        }
    for (size_t key = 0; key < MODEL_KEYS; key++)
        assert_int_equal(seen[key], model->rows[key].stored && model->rows[key].step >= since);
}

static void begin_dump(world *world)
{
    world->dump_since = pick(world, 2) ? 0 : pick(world, world->step + 1);
    for (shard *shard = world->shards; shard < world->shards + world->shard_count; shard++) {
        snapshot_request request = {shard->table, .rows_only = true,
                                    .since_step = world->dump_since, .partitions = shard->owned};
        MUST(snapshot_take(shard->store, &request, &shard->dump));
    }
    world->at_dump = world->now;
    world->dumping = true;
}

static void continue_dump(world *world)
{
    bool more = false;
    for (size_t i = 0; i < world->shard_count; i++)
        more |= save_some(world->shards[i].dump, &world->dumped);
    if (more)
        return;
    assert_dump_is(&world->dumped, &world->at_dump, world->dump_since);
    for (size_t i = 0; i < world->shard_count; i++)
        snapshot_free(world->shards[i].dump);
    saved_free(&world->dumped);
    world->dumping = false;
    reached.dumps++;
}

static void begin_checkpoint(world *world)
{
    bool delta = world->shards[0].base && world->chain_length < MAX_CHAIN && !world->owners_changed;
    world->owners_changed = false;
    if (!delta)
        forget_chain(world);
    for (shard *shard = world->shards; shard < world->shards + world->shard_count; shard++) {
        snapshot_request request = {.base = delta ? shard->base : NULL,
                                    .as_base = true,
                                    .partitions = delta ? NULL : shard->owned};
        MUST(snapshot_take(shard->store, &request, &shard->checkpoint));
        snapshot_free(shard->base);
        shard->base = shard->checkpoint;
    }
    world->chain_length++;
    world->at_checkpoint = world->now;
    world->saving = true;
}

static void continue_checkpoint(world *world)
{
    world->saving = false;
    for (size_t i = 0; i < world->shard_count; i++)
        world->saving |=
            save_some(world->shards[i].checkpoint, &world->chain[world->chain_length - 1]);
}

static void resume(world *world)
{
    while (world->saving)
        continue_checkpoint(world);
    close_shards(world);
    open_shards(world);
    for (shard *shard = world->shards; shard < world->shards + world->shard_count; shard++) {
        for (size_t i = 0; i < world->chain_length; i++)
            saved_load(&world->chain[i], shard->table, shard->owned);
        MUST(snapshot_load_end(shard->store, NULL));
    }
    world->now = world->at_checkpoint;
    reached.resumes++;
    reached.deltas += world->chain_length - 1;
    forget_chain(world);
}

static void advance(world *world)
{
    model_advance(&world->now, world->step);
    for (size_t i = 0; i < world->shard_count; i++)
        MUST(store_advance(world->shards[i].table, world->shards[i].has_replica, world->step));
    note_missed(world, (missed){.write.step = world->step});
}

static void shrink(world *world, uint32_t partition)
{
    model_shrink(&world->now, partition, 0.9F, 0.05F);
    for (size_t i = 0; i < world->shard_count; i++)
        if (world->shards[i].has_replica[partition])
            MUST(store_shrink(world->shards[i].table, partition, 0.9F, 0.05F));
    if (partition == world->move.partition)
        note_missed(world, (missed){.shrinks = true});
}

static void disturb(world *world)
{
    uint64_t keys[MAX_WRITE];
    shard *some = &world->shards[pick(world, world->shard_count)];
    store_fetch(some->table, keys, pick_keys(world, keys));
    if (pick(world, 4) == 0)
        advance(world);
    if (world->now.spec.options.clicks && pick(world, 8) == 0)
        shrink(world, (uint32_t)pick(world, world->now.partitions));
    move_partitions(world);
    if (!world->dumping && pick(world, 8) == 0)
        begin_dump(world);
    if (!world->saving && pick(world, 4) == 0)
        begin_checkpoint(world);
    for (uint64_t reads = pick(world, 6); reads > 0 && world->dumping; reads--)
        continue_dump(world);
    for (uint64_t reads = pick(world, 16); reads > 0 && world->saving; reads--)
        continue_checkpoint(world);
    if (world->chain_length > 0 && pick(world, 30) == 0)
        resume(world);
}

static table_spec random_spec(world *world, corf_type dtype)
{
    corf_optimizer optimizers[] = {corf_sgd(1), corf_adagrad(1), corf_rowwise_adagrad(1),
                                   corf_adam(1), corf_ftrl(1)};
    uint32_t dim = pick(world, 2) ? 16 : 1 + (uint32_t)pick(world, 20);
    corf_table_options options = sparse_options(dim, optimizers[pick(world, COUNT_OF(optimizers))]);
    options.init = corf_normal(0, 1);
    options.dtype = dtype;
    options.clicks = pick(world, 2);
    uint64_t admission = pick(world, 4);
    options.admit_after = admission == 0 ? 2 + (uint32_t)pick(world, 3) : 0;
    options.admit_probability = admission == 1 ? 0.4 : 0;
    options.evict_after = pick(world, 3) ? 0 : 1 + pick(world, 30);
    options.max_rows =
        pick(world, 3) ? 0 : MODEL_PARTITIONS + pick(world, pick(world, 2) ? 5000 : 100);
    return spec_of(options);
}

static void run_seed(uint64_t seed)
{
    world *world = calloc(1, sizeof *world);
    world->random = hash_key(seed);
    table_spec spec = random_spec(world, seed % 2 ? CORF_FLOAT16 : CORF_FLOAT32);
    row_updater *updater;
    MUST(row_updater_new(&spec, &updater));
    model_init(&world->now, &spec, updater,
               1 + (uint32_t)pick(world, pick(world, 2) ? MODEL_PARTITIONS : 3));
    open_shards(world);
    for (size_t i = 0; i < COUNT_OF(world->pulled); i++)
        world->pulled[i].count = pick_keys(world, world->pulled[i].keys);
    for (int round = 0; round < ROUNDS; round++) {
        world->step += pick(world, 40) ? pick(world, 2) : 50;
        random_write(world);
        disturb(world);
        check_pulls(world);
        check_counts(world);
    }
    while (world->dumping)
        continue_dump(world);
    begin_dump(world);
    while (world->dumping)
        continue_dump(world);
    close_shards(world);
    forget_chain(world);
    row_updater_free(updater);
    free(world);
}

static uint64_t seed_in_hand;

static void stores_keep_the_bits_of_the_model(void **state)
{
    (void)state;
    const char *one = getenv("CORF_SEED");
    const char *many = getenv("CORF_SEEDS");
    seed_in_hand = one ? strtoull(one, NULL, 10) : 0;
    uint64_t end = one ? seed_in_hand + 1 : strtoull(many ? many : "10", NULL, 10);
    for (; seed_in_hand < end; seed_in_hand++)
        run_seed(seed_in_hand);
    print_message("%zu resumes with %zu deltas, %zu dumps, %zu reads of the tier\n",
                  reached.resumes, reached.deltas, reached.dumps, reached.tier_reads);
    print_message("%zu partitions copied, %zu abandoned, %zu purged, %zu compared\n",
                  reached.copies, reached.abandoned, reached.purged, reached.compared);
    print_message("%zu lookups used, %zu of them after rows were dropped\n", reached.lookups,
                  reached.lookups_after_drops);
    assert_true(one ||
                (reached.lookups > reached.lookups_after_drops && reached.lookups_after_drops));
    assert_true(one || (reached.copies && reached.abandoned && reached.purged));
    assert_true(one || (reached.resumes && reached.deltas && reached.dumps && reached.tier_reads));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(stores_keep_the_bits_of_the_model)};
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    if (failed)
        print_error("replay with CORF_SEED=%zu\n", (size_t)seed_in_hand);
    return failed;
}
