/* What the checkpoints of real jobs hold. */
#include "tests/process/storage/jobs.h"

enum { STEPS = 24, MAX_ROWS = 5000 };

static uint64_t checkpoint(corf_comm *comm)
{
    uint64_t number;
    assert_ok(corf_checkpoint(comm, &number));
    return number;
}

static void a_checkpoint_taken_while_rows_come_and_go_is_of_exactly_one_step(void)
{
    model self = open_model(
        join_job((job_plan){.servers = 2, .coordinator = "--checkpoint-every 0.01"}), MAX_ROWS);
    uint64_t end = 0;
    while (end < STEPS || !process_has_said(cluster.coordinator, "checkpoint 4 is complete"))
        train_steps(&self, ++end);
    train_steps(&self, end += 2);
    uint64_t expected = model_digest(&self);
    kill_job(self.comm);
    /* The last ones may be of a job at rest. */
    run("cd checkpoints && ls -d checkpoint-*[0-9] | tail -n 1 | xargs rm -r");

    self = open_model(join_job((job_plan){.servers = 3}), MAX_ROWS);
    assert_in_range(corf_global_step(self.comm), 1, end - 1);
    train_steps(&self, end);
    assert_int_equal(model_digest(&self), expected);
}

/* Leaves a full checkpoint and three deltas, and gives the digest of the last. Before them come the
 * job's first, which is empty, and a full one with the one delta that it may have without a spare.
 */
static uint64_t make_deltas(model *self)
{
    for (uint64_t number = 2; number <= 4; number++) {
        train_steps(self, STEPS - 4 + number);
        assert_int_equal(checkpoint(self->comm), number);
    }
    for (uint64_t delta = 1; delta <= 3; delta++) {
        assert_ok(corf_remove(self->words, batch_keys(STEPS - delta), BATCH_KEYS));
        train_steps(self, STEPS + delta);
        assert_int_equal(checkpoint(self->comm), 4 + delta);
    }
    assert_ends(shell("corf checkpoint --verify checkpoints"), 0, "delta of 6\nevery file has");
    run("cd checkpoints && [ $(cat *7/*/*.sst | wc -c) -lt $(($(cat *4/*/*.sst | wc -c) / 4)) ]");
    return model_digest(self);
}

static void assert_deltas_give_the_live_table(job_plan plan, uint64_t max_rows)
{
    model self = open_model(join_job(plan), max_rows);
    uint64_t expected = make_deltas(&self);
    kill_job(self.comm);
    self = open_model(join_job((job_plan){.servers = 3, .server = plan.server}), max_rows);
    assert_int_equal(model_digest(&self), expected);

    corf_table *copy;
    run("corf dump --from checkpoints words words.corf && corf restore copy words.corf");
    assert_ok(corf_open_table(self.comm, "copy", 0, &copy));
    assert_int_equal(table_digest(copy), table_digest(self.words));
}

static void a_base_and_deltas_with_removals_equal_the_live_table(void)
{
    assert_deltas_give_the_live_table((job_plan){.servers = 2}, 0);
}

static void so_they_do_with_evictions_of_rows_on_disk(void)
{
    assert_deltas_give_the_live_table((job_plan){.server = ON_DISK}, 3 * MAX_ROWS);
}

static void none_is_written_without_a_change_and_few_are_kept(void)
{
    model self = open_model(join_job((job_plan){.coordinator = "--checkpoint-keep 2"}), 0);
    train_steps(&self, 1);
    assert_ends(shell("corf checkpoint"), 0, "checkpoint 2 is complete");
    assert_int_equal(checkpoint(self.comm), 2);
    for (uint64_t number = 3; number <= 14; number++) {
        assert_ok(train_batch(&self, 0));
        assert_ok(corf_step(self.comm));
        assert_int_equal(checkpoint(self.comm), number);
    }
    run("corf checkpoint --verify checkpoints && [ $(ls -d checkpoints/check* | wc -l) -le 5 ]");
}

static void a_restore_ends_with_a_checkpoint(void)
{
    start_job((job_plan){.servers = 2});
    assert_ends(shell("echo 7,1,2 | corf restore t -"), 0, "checkpoint 2 is complete");
    kill_job(NULL);
    assert_ends(shell("corf dump --from checkpoints t - --format csv"), 0, "\n7,1.0,2.0\n");
}

static void one_checkpoint_is_not_taken_for_their_folder(void)
{
    start_job((job_plan){0});
    run("corf checkpoint");
    const char *one = "--checkpoint-dir checkpoints/checkpoint-000001";
    assert_ends(shell("corf-coordinator --listen 127.0.0.1:0 %s", one), 2, "is one checkpoint");
    assert_ends(shell("corf-server %s", one), 2, "is one checkpoint");
    run("[ ! -e checkpoints/checkpoint-000001/IDENTITY ]");
}

static void a_stop_that_loses_a_server_before_it_has_saved_fails(void)
{
    model self =
        open_model(join_job((job_plan){.servers = 2, .coordinator = "--heartbeat-timeout 1"}), 0);
    train_steps(&self, 1);
    assert_int_equal(checkpoint(self.comm), 2);
    assert_ends(shell("kill -STOP %d && corf stop", (int)process_id(cluster.servers[1])), 1,
                "nothing more was saved");
    kill_process(cluster.servers[1]);
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {
        ONCE(a_checkpoint_taken_while_rows_come_and_go_is_of_exactly_one_step),
        ONCE(a_base_and_deltas_with_removals_equal_the_live_table),
        ONCE(so_they_do_with_evictions_of_rows_on_disk),
        ONCE(none_is_written_without_a_change_and_few_are_kept),
        ONCE(a_restore_ends_with_a_checkpoint),
        ONCE(a_stop_that_loses_a_server_before_it_has_saved_fails),
        ONCE(one_checkpoint_is_not_taken_for_their_folder),
    };
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
