/* Checkpoints and the disk tier, on disks that are slow, full or damaged, and under kills. */
#include "tests/process/storage/jobs.h"

#include <inttypes.h>
#include <limits.h>
#include <unistd.h>

static bool exists(const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", cluster.folder, name);
    return access(path, F_OK) == 0;
}

static model saved_model(job_plan plan, uint64_t steps)
{
    model self = open_model(join_job(plan), 0);
    train_steps(&self, steps);
    assert_ok(corf_checkpoint(self.comm, NULL));
    return self;
}

static void training_goes_on_through_a_checkpoint_longer_than_the_heartbeat_timeout(void)
{
    job_plan plan = {.servers = 2, .coordinator = "--heartbeat-timeout 1", .faulty = true};
    model self = open_model(join_job(plan), 0);
    train_steps(&self, 2);
    uint64_t expected = model_digest(&self);
    process *asking = shell("touch slow && corf checkpoint");
    await(exists("waiting"));
    /* The last copy of a partition is given three time-outs. */
    for (nanoseconds end = clock_now() + 3500 * MILLISECOND; clock_now() < end; usleep(50000))
        train_steps(&self, corf_global_step(self.comm) + 1);
    assert_true(process_is_running(asking));
    run("rm slow");
    assert_ends(asking, 0, "checkpoint 2 is complete");
    assert_int_equal(count_listed("servers"), 2);
    assert_int_equal(corf_rollbacks(self.comm), 0);

    kill_job(self.comm);
    self = open_model(join_job((job_plan){.servers = 1}), 0);
    assert_int_equal(model_digest(&self), expected);
}

/* The job fails, either in the coordinator at its start or when a server reads the file. */
static void assert_job_refuses(const char *file)
{
    start_job((job_plan){.servers = 1});
    await(process_has_said(cluster.coordinator, file));
    if (process_has_said(cluster.coordinator, "listening on"))
        assert_ends(shell("corf dump words live.corf"), 1, file);
    else
        assert_int_equal(process_wait(cluster.coordinator), 1);
    kill_job(NULL);
}

static void a_damaged_file_is_named_and_nothing_is_loaded(void)
{
    const char *damages[] = {
        "rm $file",
        "truncate -s -1 $file",
        "at=$(($(wc -c <$file) / 2)); byte=$(($(od -An -tu1 -N1 -j$at $file) ^ 4));"
        "printf \\\\$(printf %o $byte) | dd of=$file bs=1 seek=$at conv=notrunc",
    };
    const char *files[] = {"checkpoint-000002/part-0001/*.sst", "checkpoint-000003/part-0000/MAN*",
                           "checkpoint-000003/MANIFEST"};
    model self = saved_model((job_plan){.servers = 2}, 4);
    train_steps(&self, 5);
    stop_job(self.comm);
    run("mv checkpoints good");
    for (size_t i = 0; i < COUNT_OF(files) * COUNT_OF(damages); i++) {
        process *naming = shell("cd good && printf %%s %s", files[i / COUNT_OF(damages)]);
        assert_ends(naming, 0, "");
        const char *file = process_output(naming);
        run("rm -rf checkpoints && cp -r good checkpoints && file=checkpoints/%s && %s", file,
            damages[i % COUNT_OF(damages)]);
        assert_ends(shell("corf checkpoint --verify checkpoints"), 1, file);
        assert_ends(shell("corf dump --from checkpoints words saved.corf"), 1, file);
        assert_job_refuses(file);
        assert_false(exists("saved.corf") || exists("live.corf"));
    }
}

static bool has_lost_a_daemon(void)
{
    return !process_is_running(cluster.coordinator) || !process_is_running(cluster.servers[0]);
}

/* Each job resumes, takes a step, and is killed one operation later in its checkpoint. */
static void a_kill_at_any_stage_leaves_the_last_checkpoint_or_the_new_one(void)
{
    job_plan plan = {.coordinator = "--checkpoint-keep 1", .faulty = true};
    model self = saved_model(plan, 1);
    int kills = 0;
    int late_kills = 0;
    for (bool survived = false; !survived; kills += !survived) {
        uint64_t step = corf_global_step(self.comm);
        uint64_t before = model_digest(&self);
        train_steps(&self, step + 1);
        uint64_t after = model_digest(&self);
        assert_ok(corf_stop(self.comm));
        process *asking = shell("truncate -s %d fuse && exec corf checkpoint", kills);
        await(has_lost_a_daemon() || !process_is_running(asking));
        survived = exists("fuse");
        kill_process(asking);
        kill_job(NULL);

        run("rm -f fuse && corf checkpoint --verify checkpoints");
        self = open_model(join_job(plan), 0);
        bool is_new = corf_global_step(self.comm) > step;
        assert_true(is_new || !survived);
        assert_int_equal(model_digest(&self), is_new ? after : before);
        late_kills += is_new && !survived;
    }
    assert_in_range(late_kills, 1, kills - 1);
    run("! ls checkpoints | grep partial");
}

static void a_full_disk_fails_the_checkpoint_and_nothing_else(void)
{
    model self = saved_model((job_plan){.servers = 2, .faulty = true}, 2);
    run("touch full");
    train_steps(&self, 4);
    assert_fails(corf_checkpoint(self.comm, NULL), CORF_IO, "No space left on device");
    assert_ends(shell("corf status"), 0, "No space left on device");
    assert_ends(shell("corf dump --from checkpoints words words.corf"), 0, "at step 2");
    train_steps(&self, 6);

    run("rm full");
    assert_ok(corf_checkpoint(self.comm, NULL));
    uint64_t expected = model_digest(&self);
    kill_job(self.comm);
    self = open_model(join_job((job_plan){.servers = 1}), 0);
    assert_int_equal(model_digest(&self), expected);
}

static void so_does_one_that_fills_when_the_rows_are_written(void)
{
    model self = open_model(join_job((job_plan){.faulty = true}), 0);
    train_steps(&self, 1);
    process *asking = shell("touch slow && corf checkpoint");
    await(exists("waiting"));
    run("mv slow full");
    assert_ends(asking, 1, "No space left on device");
    assert_contains(process_output(asking), "server-0: ");
    train_steps(&self, 2);
}

static void no_daemon_starts_on_a_full_disk(void)
{
    run("touch full");
    start_job((job_plan){
        .coordinator = "--data-dir rows", .server = ON_DISK, .unsaved = true, .faulty = true});
    assert_ends(cluster.coordinator, 1, "No space left on device");
    assert_ends(cluster.servers[0], 1, "No space left on device");
}

static void a_limit_on_the_size_of_files_ends_no_server(void)
{
    model self = saved_model((job_plan){.servers = 1}, 1);
    run("prlimit --pid %d --fsize=100000", (int)process_id(cluster.servers[0]));
    train_steps(&self, 2);
    assert_fails(corf_checkpoint(self.comm, NULL), CORF_IO, "File too large");
    train_steps(&self, 3);
    assert_int_equal(corf_rollbacks(self.comm), 0);
}

/* Assigns batches of new rows, each filled with its batch's number, until one is refused. */
static corf_status fill(corf_table *table, uint64_t *batch, uint64_t end)
{
    static uint64_t keys[BATCH_KEYS];
    static float rows[BATCH_KEYS * DIM];
    for (; *batch < end; ++*batch) {
        for (size_t i = 0; i < COUNT_OF(rows); i++) {
            keys[i / DIM] = *batch * BATCH_KEYS + i / DIM;
            rows[i] = (float)*batch;
        }
        TRY(corf_assign_sparse(table, keys, BATCH_KEYS, rows, false));
    }
    return CORF_OK;
}

static void assert_filled(corf_table *table, uint64_t batches)
{
    static uint64_t keys[BATCH_KEYS];
    static float rows[BATCH_KEYS * DIM];
    uint64_t size;
    assert_ok(corf_table_size(table, &size));
    assert_int_equal(size, batches * BATCH_KEYS);
    for (uint64_t batch = 0; batch < batches; batch++) {
        for (size_t i = 0; i < BATCH_KEYS; i++)
            keys[i] = batch * BATCH_KEYS + i;
        assert_ok(corf_pull_sparse(table, keys, BATCH_KEYS, rows));
        for (size_t i = 0; i < COUNT_OF(rows); i += DIM - 1)
            assert_true(rows[i] == (float)batch);
    }
}

static void growth_past_the_budget_is_refused_and_what_is_stored_stays(void)
{
    model self = open_model(join_job((job_plan){.server = SMALL}), 0);
    uint64_t batches = 0;
    assert_fails(fill(self.words, &batches, 1000), CORF_LIMIT, "raise --memory");
    assert_filled(self.words, batches);
    stop_job(self.comm);

    self = open_model(join_job((job_plan){.server = ON_DISK}), 0);
    assert_ok(fill(self.words, &batches, 2 * batches));
    assert_filled(self.words, batches);
    stop_job(self.comm);

    start_job((job_plan){.server = SMALL});
    assert_ends(shell("corf dump words words.corf"), 1, "raise --memory");
}

static void a_full_tier_refuses_new_rows_until_there_is_room_and_loses_none(void)
{
    job_plan plan = {.server = ON_DISK, .unsaved = true, .faulty = true};
    model self = open_model(join_job(plan), 0);
    uint64_t batches = 0;
    assert_ok(fill(self.words, &batches, BATCHES));
    run("touch full");
    assert_fails(fill(self.words, &batches, 1000), CORF_IO, "No space left on device");
    assert_filled(self.words, batches);
    await(strstr(report_text(find_listed("disks", "server-0"), "failure"), "No space") != NULL);
    run("rm full");
    uint64_t end = batches + BATCHES;
    await(fill(self.words, &batches, end) == CORF_OK);
    assert_filled(self.words, end);
}

static void a_push_to_a_row_on_disk_updates_that_row(void)
{
    start_job((job_plan){.server = ON_DISK, .unsaved = true});
    model self = open_model(join(member_options(CORF_ASYNC, CORF_TRAINER)), 0);
    uint64_t batches = 1;
    assert_ok(fill(self.words, &batches, 2 * BATCHES));
    await(is_mostly_on_disk(&self));
    float row[DIM] = {1};
    uint64_t key = BATCH_KEYS;
    assert_ok(corf_push_sparse(self.words, &key, 1, row));
    assert_ok(corf_flush(self.comm));
    assert_ok(corf_pull_sparse(self.words, &key, 1, row));
    assert_float_equal(row[0], 0.99, 1e-6);
    assert_true(row[1] == 1);
}

static double disk_figure(const char *server, const char *field)
{
    return json_number_value(json_object_get(find_listed("disks", server), field));
}

static void a_hung_disk_is_named_to_the_trainer_and_the_operator(void)
{
    start_job((job_plan){.coordinator = "--heartbeat-timeout 1",
                         .server = ON_DISK,
                         .unsaved = true,
                         .faulty = true});
    corf_options options = member_options(CORF_ASYNC, CORF_TRAINER);
    options.timeout = 3;
    model self = open_model(join(options), 0);
    uint64_t batches = 0;
    assert_ok(fill(self.words, &batches, BATCHES));
    assert_filled(self.words, batches);
    await(disk_figure("server-0", "hits") + disk_figure("server-0", "misses") ==
          BATCHES * BATCH_KEYS);
    assert_true(disk_figure("server-0", "hit_rate") < 0.5 && disk_figure("server-0", "reads") > 0);
    assert_true(disk_figure("server-0", "bytes") > 8 * MIB);

    run("touch hung");
    static float rows[BATCH_KEYS * DIM];
    assert_fails(corf_pull_sparse(self.words, batch_keys(BATCHES / 2), BATCH_KEYS, rows),
                 CORF_TIMEOUT, "the disk of server-0 (rows on ");
    assert_true(disk_figure("server-0", "hung_seconds") > 1);
    assert_ends(shell("corf status"), 0, "disk hung");
    assert_true(process_has_said(cluster.coordinator, "has hung for"));
    assert_false(process_has_said(cluster.coordinator, "firewall"));
    run("rm hung");
    assert_filled(self.words, batches);
    await(process_has_said(cluster.coordinator, "the disk of server-0 answers again"));
}

/* Only the first server's disk is faulty. */
static void a_server_whose_disk_hangs_leaves_its_rows_to_the_replicas(void)
{
    start_job((job_plan){.coordinator = "--heartbeat-timeout 1 --replicas 2 --servers 2",
                         .server = ON_DISK,
                         .unsaved = true,
                         .faulty = true});
    start_server(1);
    model self = open_model(join(member_options(CORF_ASYNC, CORF_TRAINER)), 0);
    uint64_t batches = 0;
    assert_ok(fill(self.words, &batches, BATCHES));
    assert_ok(corf_flush(self.comm));
    run("touch hung");
    assert_filled(self.words, batches);
    assert_true(process_has_said(cluster.coordinator, "was evicted: the disk of server-0"));
    run("rm hung");
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {
        ONCE(training_goes_on_through_a_checkpoint_longer_than_the_heartbeat_timeout),
        ONCE(a_damaged_file_is_named_and_nothing_is_loaded),
        ONCE(a_kill_at_any_stage_leaves_the_last_checkpoint_or_the_new_one),
        ONCE(a_full_disk_fails_the_checkpoint_and_nothing_else),
        ONCE(so_does_one_that_fills_when_the_rows_are_written),
        ONCE(no_daemon_starts_on_a_full_disk),
        ONCE(a_limit_on_the_size_of_files_ends_no_server),
        ONCE(growth_past_the_budget_is_refused_and_what_is_stored_stays),
        ONCE(a_full_tier_refuses_new_rows_until_there_is_room_and_loses_none),
        ONCE(a_push_to_a_row_on_disk_updates_that_row),
        ONCE(a_hung_disk_is_named_to_the_trainer_and_the_operator),
        ONCE(a_server_whose_disk_hangs_leaves_its_rows_to_the_replicas),
    };
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
