/* A checkpoint that is reported exists, and loads, whatever happens to its folder. */
#include "tests/process/storage/jobs.h"
#include "tests/support/copies.h"

#include <limits.h>

static uint64_t step_and_checkpoint(const model *self)
{
    uint64_t number;
    train_steps(self, corf_global_step(self->comm) + 1);
    assert_ok(corf_checkpoint(self->comm, &number));
    return number;
}

/* Goes on until the last checkpoint is a delta. */
static model model_with_a_delta(job_plan plan)
{
    model self = open_model(join_job(plan), 0);
    train_steps(&self, 8);
    step_and_checkpoint(&self);
    step_and_checkpoint(&self);
    assert_true(process_has_said(cluster.coordinator, "is complete: a delta"));
    return self;
}

static void assert_folder_has(const model *self)
{
    uint64_t expected = model_digest(self);
    kill_job(self->comm);
    model resumed = open_model(join_job((job_plan){0}), 0);
    assert_int_equal(model_digest(&resumed), expected);
}

static const json_t *checkpoint_field(const char *key)
{
    return json_object_get(json_object_get(job_report(), "checkpoints"), key);
}

static void checkpoints_are_written_and_removed_under_the_rules_of_nfs(void)
{
    run("touch nfs");
    model self = model_with_a_delta(
        (job_plan){.servers = 2, .coordinator = "--checkpoint-keep 1", .faulty = true});
    train_steps(&self, 12);
    uint64_t expected = model_digest(&self);
    assert_ok(corf_stop(self.comm));
    kill_process(cluster.coordinator);
    process_wait(cluster.servers[0]);
    process_wait(cluster.servers[1]);

    self =
        open_model(join_job((job_plan){.coordinator = "--checkpoint-keep 1", .faulty = true}), 0);
    assert_int_equal(model_digest(&self), expected);
    step_and_checkpoint(&self);
    run("corf checkpoint --verify checkpoints && [ $(ls -d checkpoints/check* | wc -l) = 1 ]");
    run("[ ! -e renamed ]");
}

static void a_purged_folder_is_made_again_though_nothing_has_changed(void)
{
    model self = model_with_a_delta((job_plan){.servers = 2});
    run("mv checkpoints purged && corf checkpoint");
    assert_folder_has(&self);
}

static void a_coordinator_resumes_though_its_folder_was_purged_while_it_was_down(void)
{
    model self = model_with_a_delta((job_plan){.servers = 2, .coordinator = "--data-dir state"});
    kill_process(cluster.coordinator);
    run("mv checkpoints purged");
    cluster.coordinator = process_start("-C '%s' corf-coordinator --listen %s --servers 2 "
                                        "--checkpoint-dir checkpoints --data-dir state",
                                        cluster.folder, cluster.address);
    run("corf checkpoint");
    assert_folder_has(&self);
}

static void a_purge_is_noticed_unasked(void)
{
    model self = model_with_a_delta((job_plan){0});
    long last = checkpoint_figure("last");
    run("rm checkpoints/checkpoint-*/part-*/*.sst");
    await(checkpoint_figure("last") > last);
    assert_folder_has(&self);
}

static void a_delta_of_a_damaged_base_becomes_a_full_checkpoint(void)
{
    model self = model_with_a_delta((job_plan){0});
    step_and_checkpoint(&self);
    run("for file in checkpoints/checkpoint-*/part-*/*.sst; do sleep 0.02;"
        "printf damage | dd of=$file bs=1 seek=5000 conv=notrunc; done");
    step_and_checkpoint(&self);
    assert_true(process_has_said(cluster.coordinator, "cannot be a delta"));
    assert_folder_has(&self);
}

static void the_folder_of_another_job_is_not_written_over(void)
{
    model self = model_with_a_delta((job_plan){0});
    run("corf run --checkpoint-dir other true");
    process_signal(cluster.coordinator, SIGSTOP);
    run("mv checkpoints old && mv other checkpoints");
    process_signal(cluster.coordinator, SIGCONT);
    assert_fails(corf_checkpoint(self.comm, NULL), CORF_CONFLICT, "another job");
}

static void no_one_file_is_needed_by_all_that_are_kept(void)
{
    model self = model_with_a_delta((job_plan){0});
    for (int more = 0; more < 12; more++) {
        assert_ok(train_batch(&self, 0));
        assert_ok(corf_step(self.comm));
        assert_ok(corf_checkpoint(self.comm, NULL));
        /* The first checkpoint has no tables, and does not count. */
        run("[ $(corf checkpoint --list checkpoints | grep -c ' 2 .* full$') -ge 2 ]");
    }
}

static corf_status train_an_epoch(void *context)
{
    const model *self = context;
    corf_batches *loop;
    uint64_t batch;
    corf_status status;
    TRY(corf_batches_open(self->comm, 4, CORF_NEXT_EPOCH, &loop));
    while ((status = corf_batches_next(loop, &batch)) == CORF_OK)
        TRY(train_batch(self, batch));
    return status == CORF_DONE ? corf_batches_close(loop) : status;
}

static model impatient_model(job_plan plan, corf_mode mode)
{
    start_job(plan);
    await(checkpoint_figure("last") == 1);
    corf_options options = member_options(mode, CORF_TRAINER);
    options.timeout = 2;
    return open_model(join(options), 0);
}

static void a_slow_checkpoint_is_logged_and_times_no_trainer_out(void)
{
    model self = impatient_model((job_plan){.coordinator = "--heartbeat-timeout 4", .faulty = true},
                                 CORF_SYNC);
    run("touch slow");
    background *training = background_start(train_an_epoch, &self);
    await(process_has_said(cluster.coordinator, "the checkpoint folder may be hung"));
    assert_true(json_is_true(checkpoint_field("stalled")));
    assert_true(json_number_value(checkpoint_field("age_seconds")) >= 4);
    run("rm slow");
    assert_ok(background_wait(training));
    assert_true(json_is_false(checkpoint_field("stalled")));
    assert_folder_has(&self);
}

static void training_goes_on_in_the_end_without_one_that_hangs(void)
{
    model self = impatient_model(
        (job_plan){.coordinator = "--heartbeat-timeout 2 --orphan-timeout 1", .faulty = true},
        CORF_SYNC);
    run("touch slow");
    assert_ok(train_an_epoch(&self));
    assert_true(process_has_said(cluster.coordinator, "training goes on without it"));
    run("rm slow");
    await(corf_checkpoint(self.comm, NULL) == CORF_OK);
    assert_folder_has(&self);
}

enum { CROWDED_BATCHES = 1000 };

/* Writes every row again, or until the server is full. */
static corf_status write_rows(const model *self, uint64_t *batches)
{
    static uint64_t keys[BATCH_KEYS];
    static float rows[BATCH_KEYS * DIM];
    uint64_t end = *batches;
    for (*batches = 0; *batches < end; ++*batches) {
        for (size_t i = 0; i < BATCH_KEYS; i++) {
            keys[i] = *batches * BATCH_KEYS + i;
            rows[i * DIM]++;
        }
        TRY(corf_assign_sparse(self->words, keys, BATCH_KEYS, rows, false));
    }
    return CORF_OK;
}

static void a_checkpoint_that_lacks_memory_slows_the_writers_and_succeeds(void)
{
    model self = open_model(join_job((job_plan){.server = "--memory 96M"}), 0);
    uint64_t batches = CROWDED_BATCHES;
    assert_fails(write_rows(&self, &batches), CORF_LIMIT, "raise --memory");
    process *asking = shell("corf checkpoint");
    while (process_is_running(asking))
        assert_ok(write_rows(&self, &batches));
    assert_ends(asking, 0, "is complete");
    assert_false(process_has_said(cluster.coordinator, "has failed"));
}

static void an_address_file_in_a_hung_folder_holds_no_one_past_the_time_out(void)
{
    char library[PATH_MAX];
    assert_non_null(realpath("tests/process/storage/.libs/faulty_disk.so", library));
    run("mkdir checkpoints && echo $CORF_COORDINATOR >checkpoints/address && touch hung");
    assert_ends(shell("LD_PRELOAD='%s' ASAN_OPTIONS=verify_asan_link_order=0:$ASAN_OPTIONS "
                      "corf status --coordinator file:checkpoints/address --timeout 0.5",
                      library),
                1, "is still being looked up");
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {
        ONCE(checkpoints_are_written_and_removed_under_the_rules_of_nfs),
        ONCE(a_purged_folder_is_made_again_though_nothing_has_changed),
        ONCE(a_purge_is_noticed_unasked),
        ONCE(a_coordinator_resumes_though_its_folder_was_purged_while_it_was_down),
        ONCE(a_delta_of_a_damaged_base_becomes_a_full_checkpoint),
        ONCE(the_folder_of_another_job_is_not_written_over),
        ONCE(no_one_file_is_needed_by_all_that_are_kept),
        ONCE(a_slow_checkpoint_is_logged_and_times_no_trainer_out),
        ONCE(training_goes_on_in_the_end_without_one_that_hangs),
        ONCE(a_checkpoint_that_lacks_memory_slows_the_writers_and_succeeds),
        ONCE(an_address_file_in_a_hung_folder_holds_no_one_past_the_time_out),
    };
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
