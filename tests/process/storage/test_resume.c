/* Jobs that are stopped, and resumed from their checkpoints. */
#include "common/checkpoint/rescue_folder.h"
#include "tests/process/storage/jobs.h"

#include <limits.h>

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
    assert_ok(corf_interrupt_run(self.comm));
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

static void copy_sample(const char *name)
{
    run("cp -r \"$CORF_SOURCE_DIR/tests/samples/%s\" checkpoints && chmod -R u+w .", name);
}

/* Corf 0.1.0 has written the sample. In "values", key 3 has a NaN; in "state", both rows have an
 * infinite sum of squares. */
static void the_dumps_of_a_model_that_had_diverged_restore(void)
{
    copy_sample("checkpoints-1-diverged");
    start_job((job_plan){0});
    const char *dumps[] = {"corf dump", "corf dump --from checkpoints"};
    for (size_t i = 0; i < COUNT_OF(dumps); i++) {
        assert_ends(shell("%s state t.corf && corf restore state-%zu t.corf", dumps[i], i), 0,
                    "2 rows held a NaN or an infinity");
        assert_ends(shell("%s values t.corf && corf restore values-%zu t.corf", dumps[i], i), 0,
                    "1 row held a NaN or an infinity, first key 3");
        assert_ends(shell("corf dump values-%zu - --format csv", i), 0, "\n3,0.0,6.0\n");
    }
}

static void assert_sample_resumes(const char *name)
{
    copy_sample(name);
    start_job((job_plan){.servers = 2});
    const char *dumps[] = {"corf dump", "corf dump --from checkpoints"};
    for (size_t i = 0; i < COUNT_OF(dumps); i++) {
        assert_ends(shell("%s words - --format csv | sort", dumps[i]), 0,
                    "1,0.5,1.5\n3,-1.0,7.0\nkey,v0,v1\n");
        assert_ends(shell("%s weights - --format csv", dumps[i]), 0, "\n1.0\n2.0\n3.0\n");
    }
}

static void the_sample_of_the_first_version_resumes(void)
{
    assert_sample_resumes("checkpoints-1");
}

/* These samples are of the SYNC run "monday". After its first step it dropped the table "gone", set
 * "note" in the state and took checkpoint 2. Its second step changed key 3 of "words". */
static void assert_sample_of_monday_resumes(const char *name)
{
    assert_sample_resumes(name);
    assert_string_equal(json_string_value(json_object_get(job_report(), "run_name")), "monday");
    corf_comm *comm = join(member_options(CORF_SYNC, CORF_TRAINER));
    assert_int_equal(corf_global_step(comm), 2);
    assert_fails(corf_open_table(comm, "gone", 0, &(corf_table *){0}), CORF_NOT_FOUND, "gone");
    void *value;
    size_t size;
    assert_ok(corf_state_get(comm, "note", &value, &size));
    assert_string_equal(value, "kept");
    corf_release(value);
}

/* The second step is in a delta. */
static void the_sample_of_the_second_version_resumes(void)
{
    assert_sample_of_monday_resumes("checkpoints-2");
}

/* The second step is only in the server's part of a rescue, of which no one has made a checkpoint.
 */
static void the_sample_of_an_incomplete_rescue_resumes(void)
{
    assert_sample_of_monday_resumes("rescue-1");
}

/* A PROGRESS that cannot be read is passed over in silence, so no resumption would show that. */
static void the_sample_of_progress_is_read(void)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/tests/samples/rescue-1", getenv("CORF_SOURCE_DIR"));
    assert_false(rescue_needs_server(folder, 1));
    assert_true(rescue_needs_server(cluster.folder, 1));
}

static void the_sample_of_a_rescued_checkpoint_resumes(void)
{
    assert_sample_of_monday_resumes("checkpoints-2-rescued");
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {
        ONCE(a_run_resumed_on_other_servers_and_partitions_ends_with_the_same_bits),
        ONCE(so_does_one_with_most_rows_on_disk),
        ONCE(so_does_one_that_its_servers_saved_without_their_coordinator),
        ONCE(sigterm_saves_the_job_with_its_state),
        ONCE(the_dumps_of_a_model_that_had_diverged_restore),
        ONCE(the_sample_of_the_first_version_resumes),
        ONCE(the_sample_of_the_second_version_resumes),
        ONCE(the_sample_of_an_incomplete_rescue_resumes),
        ONCE(the_sample_of_progress_is_read),
        ONCE(the_sample_of_a_rescued_checkpoint_resumes),
    };
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
