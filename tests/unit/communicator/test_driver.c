/* A communicator with its real thread, and no one to talk to. */
#include "communicator/comm.h"
#include "tests/support/testing.h"

static corf_comm *comm;

static int attach(void **state)
{
    (void)state;
    corf_options options = {.coordinator = "127.0.0.1:1", .timeout = 20};
    assert_int_equal(comm_new(&options, 1, &comm), CORF_OK);
    assert_int_equal(thread_driver_attach(comm, &(listening){0}), CORF_OK);
    return 0;
}

static int detach(void **state)
{
    (void)state;
    corf_free(comm);
    return 0;
}

/* The lock is held from the end of the session on, so the caller's tick is the one to notice. */
static void a_caller_that_ends_the_communicator_does_not_sleep_on(void **state)
{
    (void)state;
    assert_int_equal(comm_enter(comm), CORF_OK);
    error_set("the coordinator is gone");
    failure_keep(&comm->talk.ended, CORF_UNAVAILABLE);
    waiter waiting = wait_for(comm, "nothing");
    corf_status status = CORF_OK;
    while (status == CORF_OK)
        status = wait_more(&waiting, AWAIT_SERVERS);
    assert_int_equal(comm_leave(comm, status), CORF_UNAVAILABLE);
    assert_true(clock_now() < waiting.deadline);
}

static void take_map(uint64_t epoch, size_t shard_count)
{
    enum { PARTITIONS = 16 };
    Wire__Shard shards[PARTITIONS];
    Wire__Chain chains[PARTITIONS];
    uint32_t heads[PARTITIONS];
    Wire__Map map = WIRE__MAP__INIT;
    map.epoch = epoch;
    map.n_shards = shard_count;
    map.n_chains = PARTITIONS;
    map.shards = (Wire__Shard *[PARTITIONS]){0};
    map.chains = (Wire__Chain *[PARTITIONS]){0};
    for (size_t i = 0; i < PARTITIONS; i++) {
        wire__shard__init(map.shards[i] = &shards[i]);
        wire__chain__init(map.chains[i] = &chains[i]);
        shards[i].server = i + 1;
        heads[i] = (uint32_t)(i % shard_count);
        chains[i].n_shards = 1;
        chains[i].shards = &heads[i];
    }
    slice packed = wire_pack(comm->out.pool, &map.base);
    assert_int_equal(routes_take_map(comm, packed), CORF_OK);
    slice_drop(&packed);
}

/* A rollback sends reads again, and its map is taken before they have left the outbox. */
static void a_new_map_leaves_the_links_where_they_are(void **state)
{
    (void)state;
    assert_int_equal(comm_enter(comm), CORF_OK);
    take_map(1, 1);
    size_t capacity = comm->links.capacity;
    take_map(2, 16);
    assert_int_equal(comm_leave(comm, CORF_OK), CORF_OK);
    assert_int_equal(comm->links.count, 16);
    assert_int_equal(comm->links.capacity, capacity);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_caller_that_ends_the_communicator_does_not_sleep_on,
                                        attach, detach),
        cmocka_unit_test_setup_teardown(a_new_map_leaves_the_links_where_they_are, attach, detach),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
