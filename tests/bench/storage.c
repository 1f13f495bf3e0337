/* Workload S on ten million rows: what checkpoints and dumps cost. */
#include "tests/process/storage/jobs.h"

#include "common/base/hash.h"

#include <math.h>
#include <stdlib.h>

enum { ROWS = 10000000, WIDTH = 16, STEP_KEYS = 26624, ROUNDS = 5 };

typedef struct trainer {
    corf_comm *comm;
    corf_table *table;
    uint64_t draws;
    nanoseconds longest_call;
} trainer;

static uint64_t keys[STEP_KEYS];
static float values[STEP_KEYS * WIDTH];
static float gradients[STEP_KEYS * WIDTH];

static trainer join_trainer(const char *coordinator)
{
    corf_options job = member_options(CORF_ASYNC, CORF_TRAINER);
    job.coordinator = coordinator;
    job.timeout = 600;
    trainer self = {.comm = join(job)};
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.dim = WIDTH;
    options.optimizer = corf_adagrad(0.05);
    assert_ok(corf_sparse_table(self.comm, "rows", &options, &self.table));
    for (size_t i = 0; i < COUNT_OF(gradients); i++)
        gradients[i] = 0.01F;
    return self;
}

/* In scattered order, so that popular rows are not the oldest. */
static void fill(trainer *self, uint64_t rows)
{
    for (uint64_t first = 0; first < rows; first += STEP_KEYS) {
        size_t count = MIN(rows - first, (uint64_t)STEP_KEYS);
        for (size_t i = 0; i < count; i++)
            keys[i] = hash_key((first + i) * UINT64_C(4294967291) % rows + 1);
        nanoseconds began = clock_now();
        assert_ok(corf_push_sparse(self->table, keys, count, gradients));
        assert_ok(corf_flush(self->comm));
        self->longest_call = MAX(self->longest_call, clock_now() - began);
    }
}

/* Zipf's law with the exponent 1.05, by the inverse of its integral. */
static void draw_keys(trainer *self, uint64_t among)
{
    double top = pow(0.5, -0.05);
    double span = top - pow((double)among + 0.5, -0.05);
    for (size_t i = 0; i < STEP_KEYS; i++) {
        double share = (double)(hash_key(~self->draws++) >> 11) * 0x1p-53;
        keys[i] = hash_key((uint64_t)(pow(top - share * span, -20) + 0.5));
    }
}

/* Returns the time that its calls took. */
static nanoseconds take_step(trainer *self, uint64_t among)
{
    draw_keys(self, among);
    nanoseconds began = clock_now();
    assert_ok(corf_pull_sparse(self->table, keys, STEP_KEYS, values));
    nanoseconds pulled = clock_now();
    assert_ok(corf_push_sparse(self->table, keys, STEP_KEYS, gradients));
    assert_ok(corf_flush(self->comm));
    nanoseconds ended = clock_now();
    self->longest_call = MAX(self->longest_call, MAX(pulled - began, ended - pulled));
    return ended - began;
}

static int compare_doubles(const void *left, const void *right)
{
    return (*(const double *)left > *(const double *)right) -
           (*(const double *)left < *(const double *)right);
}

static void print_rounds(const char *name, const double *figures, const double *divisors)
{
    double sorted[ROUNDS];
    for (int i = 0; i < ROUNDS; i++)
        sorted[i] = figures[i] / (divisors != NULL ? divisors[i] : 1);
    qsort(sorted, ROUNDS, sizeof *sorted, compare_doubles);
    print_message("%-40s %8.3f  (%.3f to %.3f)\n", name, sorted[ROUNDS / 2], sorted[0],
                  sorted[ROUNDS - 1]);
}

static double seconds_since(nanoseconds began)
{
    return to_seconds(clock_now() - began);
}

static double time_script(const char *script)
{
    nanoseconds began = clock_now();
    run("%s", script);
    return seconds_since(began);
}

/* ---- Saving and loading ---- */

typedef struct timings {
    double save[ROUNDS], load[ROUNDS], copy[ROUNDS], synced_copy[ROUNDS];
} timings;

/* This also brings the file into the page cache, for the copy and the load alike. */
static void time_copy(timings *times, int round, const char *file)
{
    run("cat %s >/dev/null && ln %s original", file, file);
    times->copy[round] = time_script("cp --reflink=never original copy");
    times->synced_copy[round] = times->copy[round] + time_script("sync copy");
    run("rm original copy");
}

static void print_round(const timings *times, int round)
{
    print_message("save %.2f s, load %.2f s, cp %.2f s, with sync %.2f s\n", times->save[round],
                  times->load[round], times->copy[round], times->synced_copy[round]);
}

static void print_timings(const timings *times)
{
    print_rounds("cp, s", times->copy, NULL);
    print_rounds("cp and sync, s", times->synced_copy, NULL);
    print_rounds("save, s", times->save, NULL);
    print_rounds("load, s", times->load, NULL);
    print_rounds("save / cp and sync", times->save, times->synced_copy);
    print_rounds("load / cp and sync", times->load, times->synced_copy);
    print_rounds("save / cp", times->save, times->copy);
    print_rounds("load / cp", times->load, times->copy);
}

static const job_plan keeping_one = {.coordinator = "--checkpoint-keep 1"};

static trainer start_filled(job_plan plan)
{
    start_job(plan);
    trainer self = join_trainer(cluster.address);
    fill(&self, ROWS);
    return self;
}

/* From the start of the daemons to the first answer. A job's first checkpoint is a full one. */
static double resume(trainer *self, job_plan plan, uint64_t expected)
{
    kill_job(self->comm);
    nanoseconds began = clock_now();
    start_job(plan);
    *self = join_trainer(cluster.address);
    uint64_t rows;
    assert_ok(corf_table_size(self->table, &rows));
    assert_int_equal(rows, expected);
    return seconds_since(began);
}

static void checkpoints_against_a_copy(void)
{
    timings times;
    uint64_t expected = 0;
    trainer self = start_filled(keeping_one);
    for (int round = 0; round < ROUNDS; round++) {
        take_step(&self, ROWS);
        if (round == ROUNDS - 1)
            expected = table_digest(self.table);
        times.save[round] = time_script("corf checkpoint");
        time_copy(&times, round, "checkpoints/*/*/*.sst");
        times.load[round] = resume(&self, keeping_one, ROWS);
        print_round(&times, round);
    }
    assert_int_equal(table_digest(self.table), expected);
    print_timings(&times);
}

static void dumps_against_a_copy(void)
{
    timings times;
    trainer self = start_filled((job_plan){.unsaved = true});
    uint64_t expected = table_digest(self.table);
    for (int round = 0; round < ROUNDS; round++) {
        times.save[round] = time_script("corf dump rows rows.corf");
        time_copy(&times, round, "rows.corf");
        kill_job(self.comm);
        start_job((job_plan){.unsaved = true});
        times.load[round] = time_script("corf restore rows rows.corf");
        self = join_trainer(cluster.address);
        assert_int_equal(table_digest(self.table), expected);
        run("rm rows.corf");
        print_round(&times, round);
    }
    print_timings(&times);
}

static void pauses_in_a_checkpoint(void)
{
    double longest[ROUNDS], rates[ROUNDS], seconds[ROUNDS];
    trainer self = start_filled(keeping_one);
    for (int round = 0; round < ROUNDS; round++) {
        nanoseconds busy = take_step(&self, ROWS);
        long steps = 1;
        process *asking = shell("corf checkpoint");
        nanoseconds began = clock_now();
        for (self.longest_call = 0; process_is_running(asking); steps++)
            busy += take_step(&self, ROWS);
        assert_ends(asking, 0, "is complete");
        assert_true(process_has_said(cluster.coordinator, "is complete: full"));
        seconds[round] = seconds_since(began);
        longest[round] = to_seconds(self.longest_call) * 1e3;
        rates[round] = (double)steps * STEP_KEYS / to_seconds(busy) / 1e6;
        print_message("the longest call took %.1f ms\n", longest[round]);
        resume(&self, keeping_one, ROWS);
    }
    print_rounds("a full checkpoint while training, s", seconds, NULL);
    print_rounds("S meanwhile, M keys/s", rates, NULL);
    print_rounds("the longest pull or push, ms", longest, NULL);
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {ONCE(checkpoints_against_a_copy), ONCE(dumps_against_a_copy),
                                  ONCE(pauses_in_a_checkpoint)};
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
