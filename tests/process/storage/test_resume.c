/* Jobs that are stopped, and resumed from their checkpoints. */
#include "tests/storage/jobs.h"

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
    static uint64_t digest;
    if (digest != 0)
        return digest;
    model self = open_model(join_job((job_plan){.unsaved = true}), 0);
    assert_int_equal(train_epochs(&self, -1), EPOCHS * BATCHES);
    digest = model_digest(&self);
    stop_job(self.comm);
    return digest;
}

/* It is stopped in the second epoch, halfway through a step. */
static model resume_epochs(job_plan before, job_plan after)
{
    enum { STEPS_DONE = 7, DONE = STEPS_DONE * 4 };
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

static void so_does_one_that_its_servers_saved_without_their_coordinator(void)
{
    enum { STEPS_DONE = 7, DONE = STEPS_DONE * 4 };
    uint64_t expected = digest_of_unbroken_epochs();
    model self = open_model(join_job((job_plan){.servers = 2, .coordinator = "--replicas 2"}), 0);
    train_epochs(&self, DONE + 2);
    (void)model_digest(&self); /* a scan waits until the servers have every commit */
    kill_process(cluster.coordinator);
    process_wait(cluster.servers[0]);
    process_wait(cluster.servers[1]);

    self = open_model(join_job((job_plan){0}), 0);
    assert_int_equal(train_epochs(&self, -1), EPOCHS * BATCHES - DONE);
    assert_int_equal(model_digest(&self), expected);
}

static void sigterm_saves_the_job_with_its_state(void)
{
    model self = open_model(join_job((job_plan){.servers = 2}), 0);
    train_steps(&self, 3);
    assert_ok(corf_state_set(self.comm, "offset", "42", 3));
    uint64_t expected = model_digest(&self);
    assert_ok(corf_stop(self.comm));
    process_signal(cluster.coordinator, SIGTERM);
    assert_ends(cluster.coordinator, 0, "checkpoint 2 is complete");

    self = open_model(join_job((job_plan){.servers = 1}), 0);
    void *value;
    size_t size;
    assert_ok(corf_state_get(self.comm, "offset", &value, &size));
    assert_string_equal(value, "42");
    corf_release(value);
    assert_int_equal(model_digest(&self), expected);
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
        ONCE(so_does_one_that_its_servers_saved_without_their_coordinator),
        ONCE(sigterm_saves_the_job_with_its_state),
        ONCE(the_sample_of_the_first_version_resumes),
    };
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
