/* Random tables and random writes, cut into random chunks over one to three stores, with and
 * without a tier, saved and resumed along the way: always the bits of the model.
 * CORF_SEED=N replays one seed, and CORF_SEEDS=N runs more. */
#include "tests/unit/model.h"

enum { MAX_STORES = 3, MAX_WRITE = 1500, ROUNDS = 120, MAX_CHAIN = 4 };

typedef struct shard {
    store *store;
    store_table *table;
    bool owned[MODEL_PARTITIONS];
    snapshot *base, *checkpoint, *dump;
} shard;

typedef struct world {
    uint64_t random, step;
    model now, at_checkpoint, at_dump;
    fake_tier *tier;
    shard shards[MAX_STORES];
    size_t shard_count;
    saved chain[MAX_CHAIN], dumped;
    size_t chain_length;
    uint64_t dump_since;
    bool saving, dumping;
} world;

/* So that the test notices if it stops reaching something. */
static struct {
    size_t resumes, deltas, dumps, tier_reads;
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
        config.budget = (500 + pick(world, 300)) * KIB;
        config.wake = pick(world, 2) ? ignore_wake : NULL;
    }
    for (size_t i = 0; i < world->shard_count; i++) {
        shard *shard = &world->shards[i];
        *shard = (struct shard){0};
        shard->table = open_table(config, world->now.spec.options, &shard->store);
        for (uint32_t partition = 0; partition < config.partitions; partition++)
            shard->owned[partition] = partition % world->shard_count == i;
    }
}

static void close_shards(world *world)
{
    for (size_t i = 0; i < world->shard_count; i++)
        store_free(world->shards[i].store);
    if (world->tier) {
        reached.tier_reads += world->tier->reads;
        world->tier->tier.close(&world->tier->tier);
    }
    saved_free(&world->dumped);
    world->saving = false;
    world->dumping = false;
}

static void forget_chain(world *world)
{
    while (world->chain_length > 0)
        saved_free(&world->chain[--world->chain_length]);
}

static shard *owner_of(world *world, uint64_t key)
{
    return &world->shards[world->now.rows[key].partition % world->shard_count];
}

static size_t pick_keys(world *world, uint64_t *keys)
{
    size_t count = 1 + pick(world, pick(world, 3) ? MAX_WRITE : 10);
    uint64_t among = pick(world, 3) ? MODEL_KEYS : 200;
    for (size_t i = 0; i < count; i++)
        keys[i] = pick(world, among);
    return count;
}

static void apply_to_shard(world *world, shard *shard, store_write write, size_t width)
{
    static uint64_t keys[MAX_WRITE];
    static float values[MAX_WRITE * MODEL_FLOATS];
    size_t count = 0;
    for (size_t i = 0; i < write.count; i++)
        if (owner_of(world, write.keys[i]) == shard) {
            memcpy(values + count * width, write.values + i * width, width * sizeof *values);
            keys[count++] = write.keys[i];
        }
    for (size_t done = 0; done < count; done += write.count) {
        write.count = pick(world, 2) ? count - done : 1 + pick(world, count - done);
        write.keys = keys + done;
        write.values = values + done * width;
        MUST(store_apply(shard->table, &write));
    }
}

static void random_write(world *world)
{
    uint64_t keys[MAX_WRITE];
    store_write write = {.keys = keys, .count = pick_keys(world, keys), .lr = 0.1};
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
    for (size_t i = 0; i < world->shard_count; i++)
        apply_to_shard(world, &world->shards[i], write, width);
    free(values);
}

static void check_pulls(world *world)
{
    const model *model = &world->now;
    size_t dim = model->spec.options.dim;
    for (int i = 0; i < 50; i++) {
        uint64_t key = pick(world, MODEL_KEYS);
        model_row expected = model->rows[key];
        if (!expected.stored) {
            memset(expected.image, 0, sizeof expected.image);
            rule_initial_values(model->rule, key, expected.image);
        }
        float values[MODEL_FLOATS];
        uint8_t found;
        MUST(store_pull(owner_of(world, key)->table, &key, 1, values, &found));
        assert_int_equal(found, expected.stored);
        assert_memory_equal(values, expected.image, dim * sizeof(float));
        if (model->spec.options.clicks) {
            MUST(store_pull_clicks(owner_of(world, key)->table, &key, 1, values));
            assert_memory_equal(values, expected.image + rule_row_floats(model->rule),
                                2 * sizeof(float));
        }
    }
    uint64_t rows = 0;
    for (size_t i = 0; i < world->shard_count; i++)
        rows += store_rows(world->shards[i].table);
    assert_int_equal(rows, model->stored);
}

static void assert_dump_is(const saved *dumped, const model *model, uint64_t since)
{
    size_t size = table_spec_row_bytes(&model->spec);
    bool seen[MODEL_KEYS] = {false};
    static uint64_t keys[MODEL_KEYS];
    static char images[sizeof(float) * MODEL_KEYS * MODEL_FLOATS];
    for (size_t i = 0; i < dumped->count; i++)
        for (size_t row = snapshot_piece_rows(&dumped->pieces[i], keys, images); row-- > 0;) {
            assert_in_range(keys[row], 0, MODEL_KEYS - 1);
            assert_false(seen[keys[row]]);
            seen[keys[row]] = true;
            assert_memory_equal(images + row * size, model->rows[keys[row]].image, size);
        }
    for (size_t key = 0; key < MODEL_KEYS; key++)
        assert_int_equal(seen[key], model->rows[key].stored && model->rows[key].step >= since);
}

static void begin_dump(world *world)
{
    world->dump_since = pick(world, 2) ? 0 : pick(world, world->step + 1);
    for (shard *shard = world->shards; shard < world->shards + world->shard_count; shard++) {
        snapshot_request request = {shard->table, .rows_only = true,
                                    .since_step = world->dump_since};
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
    bool delta = world->shards[0].base && world->chain_length < MAX_CHAIN;
    if (!delta)
        forget_chain(world);
    for (shard *shard = world->shards; shard < world->shards + world->shard_count; shard++) {
        snapshot_request request = {.base = delta ? shard->base : NULL, .as_base = true};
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

static void disturb(world *world)
{
    uint64_t keys[MAX_WRITE];
    shard *some = &world->shards[pick(world, world->shard_count)];
    store_fetch(some->table, keys, pick_keys(world, keys));
    if (pick(world, 4) == 0) {
        model_advance(&world->now, world->step);
        for (size_t i = 0; i < world->shard_count; i++)
            MUST(store_advance(world->shards[i].table, NULL, world->step));
    }
    if (world->now.spec.options.clicks && pick(world, 8) == 0) {
        uint32_t partition = (uint32_t)pick(world, world->now.partitions);
        model_shrink(&world->now, partition, 0.9F, 0.05F);
        MUST(store_shrink(world->shards[partition % world->shard_count].table, partition, 0.9F,
                          0.05F));
    }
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

static table_spec random_spec(world *world)
{
    corf_optimizer optimizers[] = {corf_sgd(1), corf_adagrad(1), corf_rowwise_adagrad(1),
                                   corf_adam(1), corf_ftrl(1)};
    uint32_t dim = pick(world, 2) ? 16 : 1 + (uint32_t)pick(world, 20);
    corf_table_options options = sparse_options(dim, optimizers[pick(world, COUNT_OF(optimizers))]);
    options.init = corf_normal(0, 1);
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
    table_spec spec = random_spec(world);
    rule *rule;
    MUST(rule_new(&spec, &rule));
    model_init(&world->now, &spec, rule,
               1 + (uint32_t)pick(world, pick(world, 2) ? MODEL_PARTITIONS : 3));
    open_shards(world);
    for (int round = 0; round < ROUNDS; round++) {
        world->step += pick(world, 40) ? pick(world, 2) : 50;
        random_write(world);
        disturb(world);
        check_pulls(world);
    }
    while (world->dumping)
        continue_dump(world);
    begin_dump(world);
    while (world->dumping)
        continue_dump(world);
    close_shards(world);
    forget_chain(world);
    rule_free(rule);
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
