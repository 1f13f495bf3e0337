/* Checkpoints of real jobs, and the jobs that resume from them. */
#include "tests/storage/jobs.h"

#include <inttypes.h>
#include <stdlib.h>

enum { STEPS = 24, MAX_ROWS = 5000 };

/* Trains through the epochs, or leaves at its batch number `limit`. Returns how many it trained. */
static int train_epochs(const model *self, int limit)
{
    int trained = 0;
    for (uint64_t epoch = 0; epoch < EPOCHS && trained != limit; epoch++) {
        corf_batches *loop;
        uint64_t batch;
        corf_status status;
        assert_ok(corf_batches_open(self->comm, BATCHES, CORF_NEXT_EPOCH, &loop));
        for (; (status = corf_batches_next(loop, &batch)) == CORF_OK && trained != limit; trained++)
            assert_ok(train_batch(self, epoch * BATCHES + batch));
        assert_fails(status, trained == limit ? status : CORF_DONE, "");
        assert_ok(corf_batches_close(loop));
    }
    return trained;
}

static uint64_t digest_of_unbroken_epochs(void)
{
    model self = open_model(join_job((job_plan){.unsaved = true}), 0);
    assert_int_equal(train_epochs(&self, -1), EPOCHS * BATCHES);
    uint64_t digest = model_digest(&self);
    stop_job(self.comm);
    return digest;
}

/* It is stopped in the second epoch, halfway through a step. */
static model resume_epochs(job_plan before, job_plan after)
{
    enum { STEPS_DONE = 12, DONE = STEPS_DONE * 4 };
    uint64_t expected = digest_of_unbroken_epochs();
    model self = open_model(join_job(before), 0);
    train_epochs(&self, DONE + 2);
    stop_job(self.comm);

    self = open_model(join_job(after), 0);
    assert_int_equal(corf_global_step(self.comm), STEPS_DONE);
    assert_int_equal(train_epochs(&self, -1), EPOCHS * BATCHES - DONE);
    assert_int_equal(model_digest(&self), expected);
    return self;
}

static void a_run_resumed_on_other_servers_and_partitions_ends_with_the_same_bits(void)
{
    resume_epochs((job_plan){.servers = 2},
                  (job_plan){.servers = 3, .coordinator = "--partitions 7 --replicas 2"});
}

static void so_does_one_with_most_rows_on_disk(void)
{
    model self = resume_epochs((job_plan){.servers = 2, .server = ON_DISK},
                               (job_plan){.coordinator = "--partitions 300", .server = ON_DISK});
    await(is_mostly_on_disk(&self));
}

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

/* Leaves a full checkpoint and three deltas, and gives the digest of the last. */
static uint64_t make_deltas(model *self)
{
    train_steps(self, STEPS);
    assert_int_equal(checkpoint(self->comm), 1);
    for (uint64_t delta = 1; delta <= 3; delta++) {
        assert_ok(corf_remove(self->words, batch_keys(STEPS - delta), BATCH_KEYS));
        train_steps(self, STEPS + delta);
        assert_int_equal(checkpoint(self->comm), 1 + delta);
    }
    assert_ends(shell("corf checkpoint --verify checkpoints"), 0, "delta of 3\nevery file has");
    run("cd checkpoints && [ $(cat *4/*/*.sst | wc -c) -lt $(($(cat *1/*/*.sst | wc -c) / 4)) ]");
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

static void sigterm_saves_the_job_with_its_state(void)
{
    model self = open_model(join_job((job_plan){.servers = 2}), 0);
    train_steps(&self, 3);
    assert_ok(corf_state_set(self.comm, "offset", "42", 3));
    uint64_t expected = model_digest(&self);
    assert_ok(corf_stop(self.comm));
    process_signal(cluster.coordinator, SIGTERM);
    assert_ends(cluster.coordinator, 0, "checkpoint 1 is complete");

    self = open_model(join_job((job_plan){.servers = 1}), 0);
    void *value;
    size_t size;
    assert_ok(corf_state_get(self.comm, "offset", &value, &size));
    assert_string_equal(value, "42");
    corf_release(value);
    assert_int_equal(model_digest(&self), expected);
}

static void none_is_written_without_a_change_and_few_are_kept(void)
{
    model self = open_model(join_job((job_plan){.coordinator = "--checkpoint-keep 2"}), 0);
    train_steps(&self, 1);
    assert_ends(shell("corf checkpoint"), 0, "checkpoint 1 is complete");
    assert_int_equal(checkpoint(self.comm), 1);
    for (uint64_t number = 2; number <= 12; number++) {
        assert_ok(train_batch(&self, 0));
        assert_ok(corf_step(self.comm));
        assert_int_equal(checkpoint(self.comm), number);
    }
    run("corf checkpoint --verify checkpoints && [ $(ls -d checkpoints/check* | wc -l) -le 4 ]");
}

static void a_restore_ends_with_a_checkpoint(void)
{
    start_job((job_plan){.servers = 2});
    assert_ends(shell("echo 7,1,2 | corf restore t -"), 0, "checkpoint 1 is complete");
    kill_job(NULL);
    assert_ends(shell("corf dump --from checkpoints t - --format csv"), 0, "\n7,1.0,2.0\n");
}

static void the_sample_of_the_first_version_resumes(void)
{
    run("cp -r \"$CORF_SOURCE_DIR/tests/samples/checkpoints-1\" checkpoints && chmod -R u+w .");
    start_job((job_plan){.servers = 2});
    const char *dumps[] = {"corf dump", "corf dump --from checkpoints"};
    for (size_t i = 0; i < COUNT_OF(dumps); i++) {
        assert_ends(shell("%s words - --format csv | sort", dumps[i]), 0,
                    "1,0.5,1.5\n3,-1.0,7.0\nkey,v0,v1\n");
        assert_ends(shell("%s weights - --format csv", dumps[i]), 0, "\n1.0\n2.0\n3.0\n");
    }
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {
        ONCE(a_run_resumed_on_other_servers_and_partitions_ends_with_the_same_bits),
        ONCE(so_does_one_with_most_rows_on_disk),
        ONCE(a_checkpoint_taken_while_rows_come_and_go_is_of_exactly_one_step),
        ONCE(a_base_and_deltas_with_removals_equal_the_live_table),
        ONCE(so_they_do_with_evictions_of_rows_on_disk),
        ONCE(sigterm_saves_the_job_with_its_state),
        ONCE(none_is_written_without_a_change_and_few_are_kept),
        ONCE(a_restore_ends_with_a_checkpoint),
        ONCE(the_sample_of_the_first_version_resumes),
    };
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
