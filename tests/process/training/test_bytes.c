/* What travels between a communicator and its servers, and that sparing bytes changes no result. */
#include "tests/support/copies.h"

#include <math.h>
#include <sys/wait.h>

enum { BLOCK = 4096, DENSE_VALUES = 150 * BLOCK - 5, DENSE_BYTES = DENSE_VALUES * sizeof(float) };
enum { KEYS = 3000, DIM = 16, KEY_BYTES = KEYS * 8, ROW_BYTES = KEYS * DIM * sizeof(float) };

/* The runs of 256 partitions, and a version for each block. */
enum { RUN_BYTES = 256 * 16, VERSION_BYTES = 150 * 8 };

static float given[DENSE_VALUES], pulled[DENSE_VALUES];
static uint64_t keys[KEYS];

typedef struct member {
    corf_comm *comm;
    corf_table *dense, *sparse;
    uint64_t sent, received; /* when last looked at */
} member;

static member join_with(corf_options options)
{
    member self = {.comm = join(options)};
    corf_table_options sparse = CORF_TABLE_OPTIONS_INIT;
    sparse.optimizer = corf_sum();
    sparse.reduce = CORF_REDUCE_SUM;
    corf_table_options dense = sparse;
    dense.axes = 1;
    dense.shape[0] = DENSE_VALUES;
    sparse.dim = DIM;
    assert_ok(corf_dense_table(self.comm, "dense", &dense, &self.dense));
    assert_ok(corf_sparse_table(self.comm, "sparse", &sparse, &self.sparse));
    for (size_t i = 0; i < DENSE_VALUES; i++)
        given[i] = (float)(1 + i % 7);
    for (size_t i = 0; i < KEYS; i++)
        keys[i] = 31 * i;
    return self;
}

static member join_as(corf_mode mode, corf_role role)
{
    return join_with(member_options(mode, role));
}

static uint64_t newly_sent(member *self)
{
    uint64_t before = self->sent;
    return (self->sent = corf_bytes_sent(self->comm)) - before;
}

static uint64_t newly_received(member *self)
{
    uint64_t before = self->received;
    return (self->received = corf_bytes_received(self->comm)) - before;
}

static void assert_multiple(size_t count, int times)
{
    for (size_t i = 0; i < count; i++)
        if (pulled[i] != (float)times * given[i])
            fail_msg("value %zu is %g, not %d times %g", i, pulled[i], times, given[i]);
}

/* ---- Dense tables ---- */

/* Returns the bytes that have come since the last look. */
static uint64_t pull_dense(member *self, int pushes)
{
    memset(pulled, 0xff, sizeof pulled);
    assert_ok(corf_pull_dense(self->dense, pulled, DENSE_VALUES));
    assert_multiple(DENSE_VALUES, pushes);
    return newly_received(self);
}

static uint64_t push_dense(member *self)
{
    assert_ok(corf_push_dense(self->dense, given, DENSE_VALUES));
    if (corf_rank(self->comm) >= 0)
        assert_ok(corf_step(self->comm));
    assert_ok(corf_flush(self->comm));
    return newly_received(self);
}

static void a_dense_pull_is_sent_only_the_blocks_that_have_changed(corf_mode mode)
{
    start_cluster(2, "");
    member reader = join_as(mode, CORF_TRAINER);
    member other = join_as(mode, CORF_CLIENT);
    assert_true(pull_dense(&reader, 0) > DENSE_BYTES);
    assert_int_equal(pull_dense(&reader, 0), VERSION_BYTES);
    push_dense(&other);
    assert_true(pull_dense(&reader, 1) > DENSE_BYTES);
    push_dense(&reader);
    pull_dense(&reader, 2);

    static const float zeros[BLOCK];
    assert_ok(corf_set_rows(other.dense, &(uint64_t){7}, 1, zeros, CORF_VALUES_ONLY, false));
    memset(given + (size_t)7 * BLOCK, 0, sizeof zeros);
    assert_int_equal(pull_dense(&reader, 2), VERSION_BYTES + sizeof zeros);
    assert_int_equal(pull_dense(&reader, 2), VERSION_BYTES);
}

static void a_table_beyond_the_bound_is_not_mirrored(void)
{
    start_cluster(1, "");
    corf_options options = member_options(CORF_ASYNC, CORF_TRAINER);
    options.mirror_bytes = DENSE_BYTES / 2;
    member self = join_with(options);
    pull_dense(&self, 0);
    assert_true(pull_dense(&self, 0) > DENSE_BYTES);
    assert_int_equal(push_dense(&self), 0);
}

static void a_dense_push_is_answered_with_the_new_values(corf_mode mode)
{
    start_cluster(2, "--replicas 2");
    member self = join_as(mode, CORF_TRAINER);
    assert_int_equal(push_dense(&self), 0); /* no one has pulled */
    pull_dense(&self, 1);
    for (int pushes = 2; pushes < 5; pushes++) {
        assert_true(push_dense(&self) > DENSE_BYTES);
        assert_int_equal(pull_dense(&self, pushes), VERSION_BYTES);
    }
    /* A pull that comes before the answer does not have the values sent again. */
    assert_ok(corf_push_dense(self.dense, given, DENSE_VALUES));
    assert_ok(corf_step(self.comm));
    assert_in_range(pull_dense(&self, 5), DENSE_BYTES, DENSE_BYTES * 3 / 2);
    assert_copies_are_equal(2);
}

static void answers_that_others_outdate_are_not_believed_and_become_rare(void)
{
    enum { STEPS = 16 };
    start_cluster(1, "");
    member self = join_as(CORF_ASYNC, CORF_TRAINER);
    member other = join_as(CORF_ASYNC, CORF_CLIENT);
    pull_dense(&self, 0);
    int answers = 0;
    for (int step = 1; step <= STEPS; step++) {
        answers += push_dense(&self) > 0;
        push_dense(&other);
        pull_dense(&self, 2 * step);
    }
    assert_in_range(answers, 1, 4);
}

/* ---- Keys ---- */

static void pull_sparse(member *self, int pushes)
{
    assert_ok(corf_pull_sparse(self->sparse, keys, KEYS, pulled));
    assert_multiple((size_t)KEYS * DIM, pushes);
}

/* Returns the bytes that it took. */
static uint64_t push_sparse(member *self)
{
    newly_sent(self);
    assert_ok(corf_push_sparse(self->sparse, keys, KEYS, given));
    assert_ok(corf_step(self->comm));
    assert_ok(corf_flush(self->comm));
    return newly_sent(self);
}

static void a_push_names_the_keys_of_its_pull(corf_mode mode)
{
    start_cluster(2, "--replicas 2");
    member self = join_as(mode, CORF_TRAINER);
    assert_int_equal(push_sparse(&self), RUN_BYTES + KEY_BYTES + ROW_BYTES);
    for (int pushes = 1; pushes < 50; pushes++) {
        pull_sparse(&self, pushes);
        assert_int_equal(push_sparse(&self), RUN_BYTES + ROW_BYTES);
    }
    assert_int_equal(push_sparse(&self), RUN_BYTES + KEY_BYTES + ROW_BYTES);
    pull_sparse(&self, 51);
    assert_copies_are_equal(2);
}

/* ---- 16-bit values ---- */

static member join_in(corf_type type, corf_mode mode)
{
    corf_options options = member_options(mode, CORF_TRAINER);
    options.wire_type = type;
    return join_with(options);
}

static void halves_take_half_the_bytes(corf_mode mode)
{
    start_cluster(2, "--replicas 2");
    member self = join_in(mode == CORF_SYNC ? CORF_BFLOAT16 : CORF_FLOAT16, mode);
    assert_int_equal(push_sparse(&self), RUN_BYTES + KEY_BYTES + ROW_BYTES / 2);
    newly_received(&self);
    pull_sparse(&self, 1);
    assert_in_range(newly_received(&self), ROW_BYTES / 2, ROW_BYTES / 2 + KEYS);
    for (int pushes = 0; pushes < 3; pushes++) {
        assert_in_range(pull_dense(&self, pushes), DENSE_BYTES / 2, DENSE_BYTES * 51 / 100);
        assert_ok(corf_push_dense(self.dense, given, DENSE_VALUES));
        assert_ok(corf_step(self.comm));
        assert_ok(corf_flush(self.comm));
    }
    assert_copies_are_equal(2);
}

static void geo_exchanges_halves(void)
{
    start_cluster(1, "");
    member self = join_in(CORF_BFLOAT16, CORF_GEO);
    pull_sparse(&self, 0);
    assert_int_equal(newly_received(&self), ROW_BYTES / 2 + KEYS);
    assert_int_equal(push_sparse(&self), 2 * (RUN_BYTES + KEY_BYTES) + ROW_BYTES / 2);
    pull_sparse(&self, 1);
}

static float pull_first(const member *self, corf_type type)
{
    assert_ok(corf_table_set_wire_type(self->sparse, type));
    assert_ok(corf_table_set_wire_type(self->dense, type));
    float row[DIM];
    assert_ok(corf_pull_sparse(self->sparse, keys, 1, row));
    assert_ok(corf_pull_dense(self->dense, pulled, DENSE_VALUES));
    assert_true(row[0] == pulled[0]);
    return row[0];
}

static void only_what_is_pulled_and_pushed_is_rounded(void)
{
    start_cluster(1, "");
    member self = join_in(CORF_BFLOAT16, CORF_ASYNC);
    const float master = given[0] = 1 + 0x1p-10F + 0x1p-20F;
    assert_ok(corf_assign_sparse(self.sparse, keys, 1, given, false));
    assert_ok(corf_assign_dense(self.dense, given, DENSE_VALUES));
    corf_scan *scan;
    const void *rows;
    assert_ok(corf_scan_open(self.sparse, 0, &scan));
    assert_ok(corf_scan_next(scan, &(const uint64_t *){0}, &rows, &(size_t){0}));
    assert_memory_equal(rows, given, DIM * sizeof(float));
    assert_true(pull_first(&self, CORF_FLOAT32) == master);
    assert_true(pull_first(&self, CORF_FLOAT16) == 1 + 0x1p-10F);
    assert_true(pull_first(&self, CORF_BFLOAT16) == 1);

    given[0] = 0x1p-12F + 0x1p-22F; /* too small to change a bfloat16, but not the master */
    assert_ok(corf_push_sparse(self.sparse, keys, 1, given));
    assert_ok(corf_push_dense(self.dense, given, DENSE_VALUES));
    assert_true(pull_first(&self, CORF_FLOAT32) == master + 0x1p-12F);
}

static void what_is_too_large_for_its_type_is_never_silent(void)
{
    start_cluster(1, "");
    member self = join_in(CORF_FLOAT16, CORF_HALF_ASYNC);
    given[DIM + 2] = given[BLOCK + 1] = 65520;
    assert_fails(corf_push_sparse(self.sparse, keys, 2, given), CORF_INVALID,
                 "key 31, column 2 is 65520, too large for the wire type float16");
    given[DIM + 2] = 60000;
    assert_fails(corf_push_dense(self.dense, given, DENSE_VALUES), CORF_INVALID, "value 4097 is");

    for (int i = 0; i < 2; i++) /* their sum goes as float32 */
        assert_ok(corf_push_sparse(self.sparse, keys, 2, given));
    assert_ok(corf_step(self.comm));
    assert_fails(corf_pull_sparse(self.sparse, keys, 2, pulled), CORF_INVALID,
                 "'sparse': key 31, column 2 is 120000, too large");
    assert_ok(corf_table_set_wire_type(self.sparse, CORF_FLOAT32));
    assert_ok(corf_pull_sparse(self.sparse, keys, 2, pulled));
    assert_multiple((size_t)2 * DIM, 2);
    assert_fails(corf_table_set_wire_type(self.sparse, CORF_INT32), CORF_INVALID, "not int32");
}

static void sync_trainers_agree_on_the_wire_type(void)
{
    start_cluster(1, "");
    join_in(CORF_BFLOAT16, CORF_SYNC);
    corf_options options = member_options(CORF_SYNC, CORF_TRAINER);
    assert_fails(corf_start(&options, &(corf_comm *){0}), CORF_CONFLICT, "wire_type=bfloat16");
}

/* ---- Bags ---- */

enum { BAGS = 10, SUM_BYTES = sizeof(float) * BAGS * DIM };

/* The second is empty. */
static const uint64_t offsets[BAGS + 1] = {0,    300,  300,  301,  900, 1000,
                                           1500, 2000, 2001, 2500, KEYS};
static float weights[KEYS];

/* Rows whose sum depends on its order. */
static void assign_awkward_rows(const member *self)
{
    for (size_t i = 0; i < (size_t)KEYS * DIM; i++)
        given[i] = weights[i % KEYS] = 1 / (float)(3 + i % 97);
    assert_ok(corf_assign_sparse(self->sparse, keys, KEYS, given, false));
    keys[1] = keys[400] = keys[0];
}

static corf_status pull_bags(void *argument)
{
    const member *self = argument;
    corf_pull_request request = {self->sparse, keys, KEYS, pulled, NULL};
    return corf_pull_bags(self->comm, &request, &(corf_bags){BAGS, offsets, weights}, 1);
}

/* Of what pull_bags() gave, from the sums in the order given. */
static float largest_error(const member *self)
{
    static float rows[KEYS][DIM];
    assert_ok(corf_pull_sparse(self->sparse, keys, KEYS, rows[0]));
    float largest = 0;
    for (size_t at = 0; at < (size_t)BAGS * DIM; at++) {
        float sum = 0;
        for (size_t i = offsets[at / DIM]; i < offsets[at / DIM + 1]; i++)
            sum += weights[i] * rows[i][at % DIM];
        largest = MAX(largest, fabsf(sum - pulled[at]));
    }
    return largest;
}

static void bags_are_summed_where_it_is_smaller_and_as_exact_as_the_mode(corf_mode mode)
{
    start_cluster(1, "");
    member self = join_as(mode, CORF_TRAINER);
    assign_awkward_rows(&self);
    assert_ok(pull_bags(&self));
    assert_true((newly_received(&self) == SUM_BYTES) == (mode != CORF_GEO));
    assert_true(largest_error(&self) == 0);
    assert_ok(corf_table_set_wire_type(self.sparse, CORF_BFLOAT16));
    assert_ok(pull_bags(&self));
    assert_true((largest_error(&self) == 0) == (mode != CORF_ASYNC));
}

static void several_servers_sum_bags_only_outside_sync(corf_mode mode)
{
    start_cluster(3, "");
    member self = join_as(mode, CORF_TRAINER);
    assign_awkward_rows(&self);
    assert_ok(pull_bags(&self));
    assert_true((newly_received(&self) < ROW_BYTES / 50) == (mode != CORF_SYNC));
    assert_true(largest_error(&self) <= (mode == CORF_SYNC ? 0 : 1e-4));

    newly_received(&self);
    corf_pull_request request = {self.sparse, keys + 2, 2, pulled, NULL};
    assert_ok(
        corf_pull_bags(self.comm, &request, &(corf_bags){3, (uint64_t[]){0, 1, 1, 2}, NULL}, 1));
    assert_int_equal(newly_received(&self), sizeof(float) * 2 * DIM);
    assert_fails(corf_pull_bags(self.comm, &request, &(corf_bags){1, offsets, NULL}, 1),
                 CORF_INVALID, "from 0 to the 2 keys, not from 0 to 300");
    assert_fails(
        corf_pull_bags(self.comm, &request, &(corf_bags){2, (uint64_t[]){0, 3, 2}, NULL}, 1),
        CORF_INVALID, "must not fall");
    corf_bags spoilt = {1, (uint64_t[]){0, 2}, (float[]){1, NAN}};
    assert_fails(corf_pull_bags(self.comm, &request, &spoilt, 1), CORF_INVALID, "number 1 is nan");
    spoilt.weights = (float[]){-INFINITY, 1};
    assert_fails(corf_pull_bags(self.comm, &request, &spoilt, 1), CORF_INVALID, "number 0 is -inf");
}

/* ---- Under faults ---- */

static void pull_both(member *self, int pushes)
{
    pull_dense(self, pushes);
    pull_sparse(self, pushes);
}

static void push_both(member *self)
{
    assert_ok(corf_push_dense(self->dense, given, DENSE_VALUES));
    push_sparse(self);
}

static void freeze_server(int number)
{
    process_signal(cluster.servers[number], SIGSTOP);
    id_t id = (id_t)process_id(cluster.servers[number]);
    assert_int_equal(waitid(P_PID, id, &(siginfo_t){0}, WSTOPPED | WEXITED | WNOWAIT), 0);
}

static void kill_server(int number)
{
    process_signal(cluster.servers[number], SIGKILL);
    process_wait(cluster.servers[number]);
}

static void nothing_is_stale_or_repeated_after_a_failover_or_a_move(corf_mode mode)
{
    start_cluster(2, "--replicas 2 " NEVER_SILENT);
    member self = join_as(mode, CORF_TRAINER);
    int pushes = 0;
    for (; pushes < 3 || !job_is_whole(2); pushes++) {
        pull_both(&self, pushes);
        if (pushes == 2) {
            kill_server(0);
            start_server(2);
        }
        push_both(&self);
    }
    pull_both(&self, pushes);
    assert_copies_are_equal(2);
}

static void nothing_outlives_a_rollback(corf_mode mode)
{
    keep_checkpoints();
    start_cluster(2, NEVER_SILENT);
    member self = join_as(mode, CORF_TRAINER);
    push_both(&self);
    assert_ok(corf_checkpoint(self.comm, NULL));
    pull_both(&self, 1);
    push_both(&self);
    pull_both(&self, 2);
    kill_server(1);
    start_server(1);
    await(corf_rollbacks(self.comm) == 1);
    assert_fails(corf_step(self.comm), CORF_ROLLED_BACK, "checkpoint");
    pull_dense(&self, 1);
    push_both(&self);
    pull_both(&self, 2);
}

enum { SHARDS = 3, SPREAD_KEYS = 240, ROW = DIM * sizeof(float) };

/* A request for each shard, with one bag of keys that it alone has. */
typedef struct bag_for_each_shard {
    member self;
    uint64_t keys[SHARDS][SPREAD_KEYS], offsets[SHARDS][2];
    float sums[SHARDS][DIM];
} bag_for_each_shard;

static bool share_a_shard(member *self, uint64_t one, uint64_t other)
{
    corf_pull_request request = {self->sparse, (uint64_t[]){one, other}, 2, pulled, NULL};
    assert_ok(corf_pull_bags(self->comm, &request, &(corf_bags){1, (uint64_t[]){0, 2}, NULL}, 1));
    return newly_received(self) == ROW;
}

static void sort_by_shard(bag_for_each_shard *all)
{
    for (const uint64_t *key = keys + 1; key <= keys + SPREAD_KEYS; key++) {
        size_t at = 0;
        while (all->offsets[at][1] > 0 && !share_a_shard(&all->self, all->keys[at][0], *key))
            assert_true(++at < SHARDS);
        all->keys[at][all->offsets[at][1]++] = *key;
    }
}

static corf_status pull_each_bag(void *argument)
{
    bag_for_each_shard *all = argument;
    corf_pull_request requests[SHARDS];
    corf_bags bags[SHARDS];
    for (size_t i = 0; i < SHARDS; i++) {
        requests[i] = (corf_pull_request){all->self.sparse, all->keys[i], all->offsets[i][1],
                                          all->sums[i], NULL};
        bags[i] = (corf_bags){1, all->offsets[i], weights};
    }
    return corf_pull_bags(all->self.comm, requests, bags, SHARDS);
}

static void a_bag_that_a_failover_splits_keeps_its_sum(corf_mode mode)
{
    /* What the first server's one thread loses goes to both of the second's. */
    start_coordinator(2, "--replicas 2 " NEVER_SILENT);
    start_server(0);
    snprintf(cluster.server_options, sizeof cluster.server_options, "--threads 2");
    start_server(1);
    await(job_is_whole(2));
    bag_for_each_shard all = {.self = join_as(mode, CORF_TRAINER)};
    assign_awkward_rows(&all.self);
    sort_by_shard(&all);
    assert_ok(pull_each_bag(&all));
    assert_int_equal(newly_received(&all.self), SHARDS * ROW);
    bag_for_each_shard undisturbed = all;
    memset(all.sums, 0, sizeof all.sums);

    freeze_server(0);
    background *pull = background_start(pull_each_bag, &all);
    await(corf_bytes_received(all.self.comm) > all.self.received);
    kill_server(0);
    assert_ok(background_wait(pull));
    assert_true(newly_received(&all.self) > (uint64_t)SHARDS * ROW);
    for (size_t at = 0; at < (size_t)SHARDS * DIM; at++)
        assert_true(fabsf(all.sums[at / DIM][at % DIM] - undisturbed.sums[at / DIM][at % DIM]) <=
                    (mode == CORF_SYNC ? 0 : 1e-5));
}

static void a_sum_from_before_a_rollback_is_not_counted(void)
{
    keep_checkpoints();
    start_cluster(2, NEVER_SILENT);
    member self = join_as(CORF_ASYNC, CORF_TRAINER);
    assign_awkward_rows(&self);
    assert_ok(corf_checkpoint(self.comm, NULL));
    freeze_server(1);
    background *pull = background_start(pull_bags, &self);
    await(corf_bytes_received(self.comm) >= SUM_BYTES);
    kill_server(1);
    start_server(1);
    assert_ok(background_wait(pull));
    assert_int_equal(corf_rollbacks(self.comm), 1);
    assert_true(largest_error(&self) <= 1e-4);
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {
        IN_MODE(a_dense_pull_is_sent_only_the_blocks_that_have_changed, SYNC),
        IN_MODE(a_dense_pull_is_sent_only_the_blocks_that_have_changed, ASYNC),
        ONCE(a_table_beyond_the_bound_is_not_mirrored),
        IN_MODE(a_dense_push_is_answered_with_the_new_values, ASYNC),
        IN_MODE(a_dense_push_is_answered_with_the_new_values, HALF_ASYNC),
        ONCE(answers_that_others_outdate_are_not_believed_and_become_rare),
        IN_MODE(a_push_names_the_keys_of_its_pull, SYNC),
        IN_MODE(a_push_names_the_keys_of_its_pull, ASYNC),
        IN_MODE(a_push_names_the_keys_of_its_pull, HALF_ASYNC),
        IN_MODE(halves_take_half_the_bytes, SYNC),
        IN_MODE(halves_take_half_the_bytes, ASYNC),
        ONCE(geo_exchanges_halves),
        ONCE(only_what_is_pulled_and_pushed_is_rounded),
        ONCE(what_is_too_large_for_its_type_is_never_silent),
        ONCE(sync_trainers_agree_on_the_wire_type),
        IN_MODE(bags_are_summed_where_it_is_smaller_and_as_exact_as_the_mode, SYNC),
        IN_MODE(bags_are_summed_where_it_is_smaller_and_as_exact_as_the_mode, ASYNC),
        IN_MODE(bags_are_summed_where_it_is_smaller_and_as_exact_as_the_mode, GEO),
        IN_MODE(several_servers_sum_bags_only_outside_sync, SYNC),
        IN_MODE(several_servers_sum_bags_only_outside_sync, ASYNC),
        IN_MODE(nothing_is_stale_or_repeated_after_a_failover_or_a_move, SYNC),
        IN_MODE(nothing_is_stale_or_repeated_after_a_failover_or_a_move, ASYNC),
        IN_MODE(nothing_outlives_a_rollback, ASYNC),
        IN_MODE(a_bag_that_a_failover_splits_keeps_its_sum, SYNC),
        IN_MODE(a_bag_that_a_failover_splits_keeps_its_sum, ASYNC),
        ONCE(a_sum_from_before_a_rollback_is_not_counted),
    };
    /* The bytes depend on the number of shards, and its default on the machine's cores. */
    setenv("CORF_SERVER_THREADS", "1", 1);
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
