/* Workload T: S in SYNC, with a prefetch of the next batch, on a table of ten times --memory and in
 * turns on the same table in memory. `make measure-large` trains, saves and resumes a larger one.
 *
 * These variables change the sizes: MEMORY_MIB, ROWS, WARM_STEPS, ROUND_STEPS and AHEAD, which is
 * how many batches early the prefetch comes. */
#include "tests/process/storage/jobs.h"

#include "common/base/hash.h"

#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { STEP_KEYS = 26624, WIDE = 64, NARROW = 16, ROUNDS = 5, MOST_AHEAD = 8, WATCH_MS = 100 };

typedef struct workload {
    uint32_t dim;
    uint64_t rows, budget;
    uint64_t max_rows; /* 0 unless the table evicts */
    uint64_t ahead;
    bool is_uniform;
} workload;

typedef struct trainer {
    const workload *work;
    corf_comm *comm;
    corf_table *table;
    uint64_t filled, steps;
    nanoseconds longest_step;
} trainer;

static float values[STEP_KEYS * WIDE];
static float gradients[STEP_KEYS * WIDE];

static uint64_t setting(const char *name, uint64_t otherwise)
{
    const char *text = getenv(name);
    return text != NULL && *text != '\0' ? strtoull(text, NULL, 10) : otherwise;
}

/* A record has a key, a step, the values and Adagrad's state. */
static uint64_t table_bytes(const workload *work)
{
    return work->rows * (2 * sizeof(uint64_t) + 2 * sizeof(float) * work->dim);
}

static trainer join_trainer(const workload *work, const char *coordinator)
{
    corf_options job = member_options(CORF_SYNC, CORF_TRAINER);
    job.coordinator = coordinator;
    job.timeout = 3600;
    trainer self = {.work = work, .comm = join(job)};
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.dim = work->dim;
    options.optimizer = corf_adagrad(0.05);
    options.max_rows = work->max_rows;
    assert_ok(corf_sparse_table(self.comm, "rows", &options, &self.table));
    for (size_t i = 0; i < COUNT_OF(gradients); i++)
        gradients[i] = 0.005F + (float)(hash_key(i) >> 40) * 0x1p-24F / 100;
    return self;
}

static void start_spilling(const workload *work, int servers, bool saves)
{
    char options[64];
    snprintf(options, sizeof options, "--memory %" PRIu64 " --data-dir rows", work->budget);
    start_job((job_plan){.servers = servers,
                         .coordinator = saves ? "--checkpoint-keep 1 --checkpoint-every 0" : NULL,
                         .server = options,
                         .unsaved = !saves});
}

/* ---- The steps ---- */

/* Adds rows up to `end`, in a scattered order, so that popular rows are not the oldest. Returns
 * the seconds that it took. */
static double fill(trainer *self, uint64_t end)
{
    static uint64_t keys[STEP_KEYS];
    nanoseconds busy = 0;
    while (self->filled < end) {
        size_t count = MIN(end - self->filled, (uint64_t)STEP_KEYS);
        for (size_t i = 0; i < count; i++)
            keys[i] = hash_key(self->filled++ * UINT64_C(4294967291) % self->work->rows + 1);
        nanoseconds began = clock_now();
        assert_ok(corf_push_sparse(self->table, keys, count, gradients));
        assert_ok(corf_step(self->comm));
        /* A step does not wait for its commit to be applied, and a read does. */
        if (self->filled == end)
            assert_ok(corf_table_size(self->table, &(uint64_t){0}));
        busy += clock_now() - began;
    }
    return to_seconds(busy);
}

/* Draws from Zipf's law with the exponent 1.05, by the inverse of its integral. No two steps have
 * the same keys, which a cache would learn. */
static void draw_keys(const workload *work, uint64_t step, uint64_t *keys)
{
    double top = pow(0.5, -0.05);
    double span = top - pow((double)work->rows + 0.5, -0.05);
    for (size_t i = 0; i < STEP_KEYS; i++) {
        double share = (double)(hash_key(~(step * STEP_KEYS + i)) >> 11) * 0x1p-53;
        double rank =
            work->is_uniform ? share * (double)work->rows + 1 : pow(top - share * span, -20) + 0.5;
        keys[i] = hash_key((uint64_t)rank);
    }
}

/* Returns millions of keys a second. The keys are drawn first, or the servers would have that time
 * for nothing. */
static double train(trainer *self, uint64_t steps)
{
    uint64_t ahead = self->work->ahead;
    uint64_t(*keys)[STEP_KEYS] = malloc(steps * sizeof *keys);
    assert_non_null(keys);
    for (uint64_t i = 0; i < steps; i++)
        draw_keys(self->work, self->steps++, keys[i]);
    nanoseconds began = clock_now();
    for (uint64_t i = 0, prefetched = 0; i < steps; i++) {
        nanoseconds step_began = clock_now();
        assert_ok(corf_pull_sparse(self->table, keys[i], STEP_KEYS, values));
        while (prefetched < MIN(i + ahead, steps - 1))
            assert_ok(corf_prefetch(self->table, keys[++prefetched], STEP_KEYS));
        assert_ok(corf_push_sparse(self->table, keys[i], STEP_KEYS, gradients));
        assert_ok(corf_step(self->comm));
        self->longest_step = MAX(self->longest_step, clock_now() - step_began);
    }
    assert_ok(corf_table_size(self->table, &(uint64_t){0}));
    double seconds = to_seconds(clock_now() - began);
    free(keys);
    return (double)steps * STEP_KEYS / seconds / 1e6;
}

static void train_in_rounds(trainer *self, uint64_t steps)
{
    for (uint64_t round; steps > 0; steps -= round)
        train(self, round = MIN(steps, UINT64_C(100)));
}

/* ---- A thread that watches the tier's files ---- */

static struct {
    pthread_t thread;
    atomic_bool is_stopping, drops_cache;
    uint64_t bytes;
    _Atomic uint64_t most_bytes;
} watch;

static int visit_file(const char *path, const struct stat *file, int kind, struct FTW *place)
{
    (void)place;
    watch.bytes += kind == FTW_F ? (uint64_t)file->st_blocks * 512 : 0;
    int descriptor = kind == FTW_F && watch.drops_cache ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (descriptor >= 0) {
        posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);
        close(descriptor);
    }
    return 0;
}

static void *watch_files(void *context)
{
    (void)context;
    char folder[sizeof cluster.folder + sizeof "/rows"];
    snprintf(folder, sizeof folder, "%s/rows", cluster.folder);
    for (; !watch.is_stopping; poll(NULL, 0, WATCH_MS)) {
        watch.bytes = 0;
        nftw(folder, visit_file, 8, FTW_PHYS);
        watch.most_bytes = MAX(watch.most_bytes, watch.bytes);
    }
    return NULL;
}

static void start_watching(void)
{
    watch.is_stopping = watch.drops_cache = false;
    watch.most_bytes = 0;
    assert_int_equal(pthread_create(&watch.thread, NULL, watch_files, NULL), 0);
}

static void stop_watching(void)
{
    watch.is_stopping = true;
    pthread_join(watch.thread, NULL);
}

static void print_peaks(const workload *work)
{
    double most = 0;
    for (process **server = cluster.servers; *server != NULL; server++) {
        process *asking = shell("grep VmHWM /proc/%d/status", (int)process_id(*server));
        double peak = (double)process_await_number(asking, "VmHWM:") * KIB;
        most = MAX(most, peak);
    }
    print_message("  peak memory %.3f x the budget, peak disk %.2f x the table\n",
                  most / (double)work->budget,
                  (double)watch.most_bytes / (double)table_bytes(work));
}

/* ---- Workload T ---- */

static int compare_doubles(const void *left, const void *right)
{
    return (*(const double *)left > *(const double *)right) -
           (*(const double *)left < *(const double *)right);
}

static double median(double *figures)
{
    qsort(figures, ROUNDS, sizeof *figures, compare_doubles);
    return figures[ROUNDS / 2];
}

static json_int_t disk_figure(const char *name)
{
    return report_integer(find_listed("disks", "server-0"), name);
}

static void race_to_fill(trainer *spilling, trainer *resident)
{
    uint64_t rows = spilling->work->rows;
    double seconds[2] = {0};
    for (int round = 1; round <= ROUNDS; round++) {
        seconds[0] += fill(spilling, rows * round / ROUNDS);
        seconds[1] += fill(resident, rows * round / ROUNDS);
    }
    print_message("filling: %.2f M rows/s, in memory %.2f, ratio %.3f\n",
                  (double)rows / seconds[0] / 1e6, (double)rows / seconds[1] / 1e6,
                  seconds[1] / seconds[0]);
}

static void race(const char *name, trainer *spilling, trainer *resident, uint64_t steps)
{
    double rates[2][ROUNDS], ratios[ROUNDS];
    json_int_t hits = disk_figure("hits");
    json_int_t misses = disk_figure("misses");
    json_int_t reads = disk_figure("reads");
    json_int_t written = disk_figure("written_bytes");
    spilling->longest_step = 0;
    for (int round = 0; round < ROUNDS; round++) {
        rates[0][round] = train(spilling, steps);
        rates[1][round] = train(resident, steps);
        ratios[round] = rates[0][round] / rates[1][round];
    }
    hits = disk_figure("hits") - hits;
    misses = disk_figure("misses") - misses;
    double ratio = median(ratios);
    print_message("%s: %.2f M keys/s, in memory %.2f, ratio %.3f (%.3f to %.3f)\n", name,
                  median(rates[0]), median(rates[1]), ratio, ratios[0], ratios[ROUNDS - 1]);
    double all_steps = (double)steps * ROUNDS;
    print_message("  hit rate %.3f; a step has %.0f misses, reads %.0f pages and writes %.1f MB\n",
                  (double)hits / (double)(hits + misses), (double)misses / all_steps,
                  (double)(disk_figure("reads") - reads) / all_steps,
                  (double)(disk_figure("written_bytes") - written) / all_steps / 1e6);
    print_message("  the longest step took %.0f ms\n", to_seconds(spilling->longest_step) * 1e3);
}

/* The warm-up lasts until garbage is being collected as fast as it is made. */
static void measure(workload work, uint64_t warm_steps)
{
    uint64_t steps = setting("ROUND_STEPS", 60);
    warm_steps = setting("WARM_STEPS", warm_steps);
    start_spilling(&work, 1, false);
    start_watching();
    trainer spilling = join_trainer(&work, cluster.address);
    trainer resident = join_trainer(&work, "local");
    print_message("%" PRIu64 " rows of %" PRIu32 ", which are %.1f x the budget\n", work.rows,
                  work.dim, (double)table_bytes(&work) / (double)work.budget);
    race_to_fill(&spilling, &resident);
    train_in_rounds(&spilling, warm_steps);
    train_in_rounds(&resident, warm_steps);
    race("with the page cache", &spilling, &resident, steps);
    watch.drops_cache = true;
    uint64_t cold_steps = setting("COLD_STEPS", steps / 4);
    if (cold_steps > 0)
        race("without the page cache", &spilling, &resident, cold_steps);
    watch.drops_cache = false;
    if (setting("CHECK", 1))
        assert_int_equal(table_digest(spilling.table), table_digest(resident.table));
    stop_watching();
    print_peaks(&work);
}

/* The table is ten and a half times the budget, as T's 2,560,000 rows are under 128 MiB. */
static workload workload_of(uint32_t dim)
{
    workload work = {.dim = dim, .rows = 1, .budget = setting("MEMORY_MIB", 128) * MIB};
    work.rows = setting("ROWS", work.budget / MIB * 20000 * 528 / table_bytes(&work));
    work.ahead = MIN(setting("AHEAD", 1), (uint64_t)MOST_AHEAD);
    return work;
}

static void wide_rows(void)
{
    measure(workload_of(WIDE), 600);
}

static void narrow_rows(void)
{
    measure(workload_of(NARROW), 400);
}

/* The last tenth of the filling evicts, and so does every step. */
static void narrow_rows_that_evict(void)
{
    workload work = workload_of(NARROW);
    work.max_rows = work.rows;
    work.rows += work.rows / 10;
    measure(work, 400);
}

/* With uniform keys, nearly every push makes garbage. */
static void a_long_run_of_overwrites(void)
{
    workload work = workload_of(WIDE);
    work.is_uniform = true;
    start_spilling(&work, 1, false);
    start_watching();
    trainer self = join_trainer(&work, cluster.address);
    fill(&self, work.rows);
    for (uint64_t pass = 1; pass <= setting("PASSES", 5); pass++) {
        nanoseconds began = clock_now();
        train_in_rounds(&self, work.rows / STEP_KEYS);
        print_message("as many writes as rows in %.1f s\n", to_seconds(clock_now() - began));
        print_peaks(&work);
    }
    stop_watching();
}

/* ---- A large table ---- */

static double seconds_since(nanoseconds began)
{
    return to_seconds(clock_now() - began);
}

static void print_pace(const char *what, const workload *work, double seconds)
{
    print_message("%s: %.1f s, %.2f M rows/s\n", what, seconds, (double)work->rows / seconds / 1e6);
}

static uint64_t timed_digest(const trainer *self)
{
    nanoseconds began = clock_now();
    uint64_t digest = table_digest(self->table);
    print_pace("a scan of every row", self->work, seconds_since(began));
    return digest;
}

static void print_training(trainer *self, uint64_t steps)
{
    train(self, steps);
    double rate = train(self, steps);
    print_message("training: %.2f M keys/s\n", rate);
}

static void a_large_table_trains_and_resumes(void)
{
    workload work = {.dim = NARROW, .rows = setting("ROWS", 200000000), .ahead = 2};
    work.budget = setting("MEMORY_MIB", 4096) * MIB;
    uint64_t steps = setting("ROUND_STEPS", 200);
    start_spilling(&work, 1, true);
    start_watching();
    trainer self = join_trainer(&work, cluster.address);
    print_pace("filling", &work, fill(&self, work.rows));
    print_training(&self, steps);
    nanoseconds began = clock_now();
    assert_ok(corf_checkpoint(self.comm, NULL));
    print_pace("a checkpoint", &work, seconds_since(began));
    uint64_t digest = timed_digest(&self);
    print_peaks(&work);

    kill_job(self.comm);
    run("rm -r rows");
    began = clock_now();
    start_spilling(&work, 2, true);
    self = join_trainer(&work, cluster.address);
    uint64_t rows;
    assert_ok(corf_table_size(self.table, &rows));
    print_pace("resuming on 2 servers", &work, seconds_since(began));
    assert_int_equal(rows, work.rows);
    assert_int_equal(timed_digest(&self), digest);
    print_message("all %" PRIu64 " rows have the same bits\n", rows);
    self.steps = 2 * steps;
    print_training(&self, steps);
    stop_watching();
    print_peaks(&work);
}

int main(int argc, char **argv)
{
    setlinebuf(stdout);
    const scenario scenarios[] = {ONCE(wide_rows), ONCE(narrow_rows), ONCE(narrow_rows_that_evict),
                                  ONCE(a_long_run_of_overwrites)};
    const scenario large[] = {ONCE(a_large_table_trains_and_resumes)};
    setenv("CORF_TRANSPORT", "auto", 0);
    if (argc > 1 && strcmp(argv[1], "large") == 0)
        return run_scenarios(large, COUNT_OF(large), 1, argv);
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
