/* Which copies, and which batch queue, a rescue is made of. */
#include "common/checkpoint/rescue_plan.h"
#include "tests/support/testing.h"

enum { SHARDS = 2, PARTITIONS = 2, STEP = 5, POSITION = 50 };

/* A SYNC job whose two servers each have a copy of both partitions, all at STEP. */
static struct {
    uint64_t servers[SHARDS];
    Checkpoint__Queue stored_queue, queues[SHARDS];
    Checkpoint__Job job;
    Checkpoint__Progress progress;
    Checkpoint__Part parts[SHARDS];
    Checkpoint__Replica replicas[SHARDS][PARTITIONS], *replica_lists[SHARDS][PARTITIONS];
    Checkpoint__Rescue shards[SHARDS], *shard_list[SHARDS];
    Checkpoint__Manifest *made;
} the;

static void move_shard_to(size_t number, uint64_t step)
{
    the.shards[number].step = the.shards[number].queue_step = the.queues[number].finished = step;
    the.shards[number].position = POSITION + step;
    for (size_t i = 0; i < PARTITIONS; i++)
        the.replicas[number][i].step = the.replicas[number][i].sequence = step;
}

static void add_shard(uint32_t number)
{
    Checkpoint__Rescue *shard = the.shard_list[number] = &the.shards[number];
    checkpoint__rescue__init(shard);
    checkpoint__part__init(shard->part = &the.parts[number]);
    checkpoint__queue__init(shard->queue = &the.queues[number]);
    shard->part->number = number;
    shard->server = the.servers[number] = 100 + number;
    shard->workers = 1;
    shard->n_replicas = shard->partitions = PARTITIONS;
    shard->replicas = the.replica_lists[number];
    for (uint32_t i = 0; i < PARTITIONS; i++) {
        checkpoint__replica__init(shard->replicas[i] = &the.replicas[number][i]);
        shard->replicas[i]->partition = i;
    }
    move_shard_to(number, STEP);
}

/* The coordinator's record is a step behind, as it usually is. */
static int set_up(void **state)
{
    (void)state;
    memset(&the, 0, sizeof the);
    checkpoint__progress__init(&the.progress);
    checkpoint__job__init(the.progress.job = &the.job);
    checkpoint__queue__init(the.job.queue = &the.stored_queue);
    the.job.global_step = the.stored_queue.finished = STEP - 1;
    the.progress.sync = true;
    the.progress.position = POSITION + STEP - 1;
    the.progress.servers = the.servers;
    the.progress.n_servers = SHARDS;
    for (uint32_t number = 0; number < SHARDS; number++)
        add_shard(number);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    if (the.made != NULL)
        checkpoint__manifest__free_unpacked(the.made, NULL);
    return 0;
}

static corf_status plan(void)
{
    rescue_sources from = {&the.progress, NULL, the.shard_list, SHARDS};
    uint8_t *packed = NULL;
    size_t size = 0;
    TRY(rescue_plan(&from, 7, &packed, &size));
    the.made = checkpoint__manifest__unpack(NULL, size, packed);
    free(packed);
    assert_non_null(the.made);
    return CORF_OK;
}

static void assert_is_all_of_shard(uint32_t number, uint64_t step)
{
    assert_int_equal(plan(), CORF_OK);
    assert_int_equal(the.made->n_parts, 1);
    assert_int_equal(the.made->parts[0]->number, number);
    assert_int_equal(the.made->parts[0]->n_partitions, PARTITIONS);
    assert_int_equal(the.made->job->global_step, step);
    assert_int_equal(the.made->job->queue->finished, step);
    assert_string_equal(the.made->inexact, "");
}

/* Leaves each server one partition of its own. */
static void drop_replicas(void)
{
    the.shards[1].replicas++;
    the.shards[0].n_replicas = the.shards[1].n_replicas = 1;
}

static void the_copies_that_are_furthest_are_taken_with_their_queue(void **state)
{
    (void)state;
    move_shard_to(1, STEP + 1);
    assert_is_all_of_shard(1, STEP + 1);
}

static void a_server_that_the_job_has_gone_on_without_is_ignored(void **state)
{
    (void)state;
    move_shard_to(1, STEP + 1);
    the.progress.n_servers = 1;
    assert_is_all_of_shard(0, STEP);
}

static void so_are_rows_from_before_a_rollback(void **state)
{
    (void)state;
    move_shard_to(1, STEP + 1);
    the.progress.rollbacks = the.shards[0].rollbacks = 1;
    assert_is_all_of_shard(0, STEP);
}

static void partitions_of_two_steps_are_inexact_and_take_the_earlier_queue(void **state)
{
    (void)state;
    drop_replicas();
    move_shard_to(1, STEP + 1);
    assert_int_equal(plan(), CORF_OK);
    assert_contains(the.made->inexact, "steps 5 to 6");
    assert_int_equal(the.made->job->global_step, STEP);
    assert_int_equal(the.made->job->queue->finished, STEP);
}

static void a_partition_that_no_one_has_saved_fails_it(void **state)
{
    (void)state;
    drop_replicas();
    the.shards[1].part = NULL;
    assert_int_equal(plan(), CORF_UNAVAILABLE);
    assert_contains(error_text(), "1 of the 2 partitions");
}

static void rows_that_are_older_than_the_last_checkpoint_make_none(void **state)
{
    (void)state;
    the.progress.saved_position = POSITION + STEP + 1;
    assert_int_equal(plan(), CORF_NOT_FOUND);
}

#define CASE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(the_copies_that_are_furthest_are_taken_with_their_queue),
        CASE(a_server_that_the_job_has_gone_on_without_is_ignored),
        CASE(so_are_rows_from_before_a_rollback),
        CASE(partitions_of_two_steps_are_inexact_and_take_the_earlier_queue),
        CASE(a_partition_that_no_one_has_saved_fails_it),
        CASE(rows_that_are_older_than_the_last_checkpoint_make_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
