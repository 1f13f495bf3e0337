#include "bench/command/command.h"

#include "bench/command/race.h"
#include "bench/command/sparse.h"
#include "bench/command/transport.h"
#include "bench/command/workloads.h"
#include "common/auth/security.h"
#include "common/program/options.h"
#include "common/program/printable.h"
#include "common/protocol/wire.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

/* Each bound is 0 if there is none. */
typedef struct goal {
    double ratio; /* The ratio is at least this. */
    double value; /* The value is at most this. */
    double cost;  /* The ratio is at most this. */
} goal;

// clang-format off
#define ON_BOTH(...) {{__VA_ARGS__}, {__VA_ARGS__}}
// clang-format on

typedef struct workload {
    const char *name, *unit;
    corf_status (*measure)(const bench *bench, measurement *result);
    goal goals[TRANSPORT_KINDS];
    sparse_kind kind;
    corf_type dtype;
    bool is_row_wise;
    bool is_standard;
    bool is_sync;           /* It runs in SYNC, whatever --mode says. */
    bool is_large;          /* It has ten times --rows. */
    bool is_distant;        /* It brings a trainer of its own, which is behind a proxy. */
    uint32_t full_replicas; /* See bench_start(). */
    uint32_t
        plain_servers; /* It runs on so many servers without replicas, in ASYNC unless `is_sync`. */
} workload;

static const workload workloads[] = {
    {"S", "M keys/s", measure_sparse, {{.ratio = 0.45}, {.ratio = 0.7}}, .is_standard = true},
    {"S-sync", "M keys/s", measure_sparse, .is_sync = true},
    {"S-uniform", "M keys/s", measure_sparse, .kind = SPARSE_UNIFORM},
    {"S-wide", "M keys/s", measure_sparse, .kind = SPARSE_WIDE},
    {"S-new", "M keys/s", measure_sparse, .kind = SPARSE_NEW},
    {"S-float16", "M keys/s", measure_sparse, .dtype = CORF_FLOAT16},
    {"S-large", "M keys/s", measure_burden, .is_large = true, .full_replicas = 1},
    {"S-replicas", "M keys/s", measure_burden, ON_BOTH(.ratio = 0.5), .full_replicas = 2},
    {"S-move", "M keys/s", measure_move, ON_BOTH(.ratio = 0.5), .full_replicas = 1},
    {"S-stall", "ms", measure_failover, ON_BOTH(.value = 1000), .full_replicas = 2},
    {"D", "GB/s", measure_dense, {{.ratio = 0.33}, {.ratio = 0.5}}, .is_standard = true},
    {"L", "us", measure_latency, .is_standard = true},
    {"M", "bytes/row", measure_memory, .is_standard = true},
    {"M-large", "bytes/row", measure_memory, .is_large = true},
    {"M-float16", "bytes/row", measure_memory, ON_BOTH(.value = 70), .dtype = CORF_FLOAT16,
     .is_row_wise = true},
    {"R", "trips", measure_round_trips, ON_BOTH(.value = 2.3), .is_distant = true},
    {"R-prefetch", "trips", measure_round_trips_ahead, ON_BOTH(.value = 1.3), .is_distant = true},
    {"W-tables",
     "ms/step",
     measure_many_tables,
     {[OVER_TCP] = {.cost = 1.5}},
     .is_sync = true,
     .plain_servers = 1},
    {"W-servers",
     "ms/step",
     measure_many_servers,
     {[OVER_TCP] = {.cost = 1.5}},
     .is_sync = true,
     .plain_servers = 16},
    {"CPU-1", "ns/key", measure_cpu, .plain_servers = 1},
    {"CPU-4", "ns/key", measure_cpu, .plain_servers = 4},
    {"CPU-16", "ns/key", measure_cpu, .plain_servers = 16},
};

static const char *const transport_names[TRANSPORT_KINDS] = {"tcp", "shm"};

typedef struct workload_outcome {
    measurement result;
    transport_kind transport;
    char goal[48]; /* It is empty if there is no goal. */
    bool is_met;
} workload_outcome;

typedef struct bench_settings {
    bench bench;
    const char *mode;
    bool json;
    security_options security;
} bench_settings;

static const option options[] = {
    {"mode", OPTION_TEXT, offsetof(bench_settings, mode), "MODE", "async",
     .help = "async, half_async, sync or geo."},
    {"rounds", OPTION_COUNT, offsetof(bench_settings, bench.rounds), "N", "7", 5, MOST_ROUNDS,
     .help = "Timed rounds, 5 or more, after one to warm up."},
    {"rows", OPTION_COUNT, offsetof(bench_settings, bench.rows), "N", "4000000", 1000, 4e8,
     .help =
         "Rows in the table of S and M, from 1000. With S's floor, each takes about 320 bytes."},
    {"json", OPTION_FLAG, offsetof(bench_settings, json), .help = "Print the figures as JSON."},
    {"paced", OPTION_FLAG, offsetof(bench_settings, bench.is_paced),
     .help = "Print each round and wait for a line of input, to take turns with another program."},
    {"servers", OPTION_COUNT, offsetof(bench_settings, bench.servers), "N", "1", 1,
     DEFAULT_PARTITIONS, .help = "Servers to start."},
    {"replicas", OPTION_COUNT, offsetof(bench_settings, bench.replicas), "N", "1", 1, MAX_REPLICAS,
     .help = "How many of them hold each row."},
    {"threads", OPTION_COUNT, offsetof(bench_settings, bench.threads), "N", .least = 1,
     .most = MAX_WORKERS, .help = "Worker threads of each."},
    {"memory", OPTION_SIZE, offsetof(bench_settings, bench.memory), "SIZE",
     .help = "Past this much in each, rows go to disk."},
    {"data-dir", OPTION_TEXT, offsetof(bench_settings, bench.data_dir), "DIR",
     .help = "Where those rows go, in place of $TMPDIR."},
    SECURITY_OPTIONS(bench_settings, security),
};

static const program bench_program = {
    .name = "corf bench",
    .usage = "[OPTION]... [WORKLOAD]...",
    .about =
        "Measures one trainer and one server on this machine, and checks their results. Corf "
        "takes turns with a floor that does only the unavoidable work. Figures are medians; "
        "on a shared machine, trust the ratios. Goals are for the default options, and depend on "
        "the transport: shared memory, or TCP with CORF_TRANSPORT=tcp. With no WORKLOAD it runs S, "
        "D, L and M.\n\n"
        "  S          pull 26,624 Zipf keys of 16 floats, push gradients to Adagrad, wait\n"
        "  S-sync     the same in SYNC, where the wait is for the step's commit\n"
        "  S-uniform  the same with uniform keys\n"
        "  S-wide     the same with rows of 64 floats\n"
        "  S-new      the same with keys that are all new\n"
        "  S-float16  the same with rows that are stored as float16\n"
        "  S-large    S with ten times the rows; its floor is S\n"
        "  S-replicas S on two servers that both hold every row; its floor is S\n"
        "  S-move     S while a server joins and is drained; its floor is S at rest\n"
        "  S-stall    the longest step of S when a server with replicas is killed\n"
        "  D          push a dense gradient of 64 MiB to SGD, pull the values\n"
        "  L          pull one key\n"
        "  M          the server's memory for each row of S\n"
        "  M-large    the same with ten times the rows\n"
        "  M-float16  M with float16 rows and row-wise Adagrad\n"
        "  R          round trips for a SYNC batch, with 20 ms of delay each way\n"
        "  R-prefetch the same with a prefetch of the next batch\n"
        "  W-tables   the server's CPU time for a SYNC step in 200 tables; its floor is one\n"
        "  W-servers  the same for one table on 16 servers; its floor is one\n"
        "  CPU-1      the server's CPU time for each key of S\n"
        "  CPU-4      the same with 4 servers and 4 trainers\n"
        "  CPU-16     the same with 16 of each\n"
        "  all        every one of them",
    .options = options,
    .count = COUNT_OF(options),
};

static corf_status choose(const char *name, bool *chosen)
{
    suggestion nearest = {.typed = name};
    bool is_known = false;
    for (size_t i = 0; i < COUNT_OF(workloads); i++) {
        bool matches = strcasecmp(name, workloads[i].name) == 0 || strcasecmp(name, "all") == 0;
        chosen[i] |= matches;
        is_known |= matches;
        if (!workloads[i].is_standard)
            suggestion_offer(&nearest, workloads[i].name);
    }
    if (is_known)
        return CORF_OK;
    if (nearest.best)
        return fail(CORF_INVALID, "unknown workload '%s'; did you mean %s?", name, nearest.best);
    return fail(CORF_INVALID, "unknown workload '%s'", name);
}

static bench adapt(bench bench, const workload *workload)
{
    bench.kind = workload->kind;
    bench.dtype = workload->dtype;
    bench.is_row_wise = workload->is_row_wise;
    bench.plain_rows = bench.rows;
    if (workload->is_sync)
        bench.mode = CORF_SYNC;
    if (workload->is_large)
        bench.rows *= 10;
    if (workload->is_distant) {
        bench.is_distant = true;
        bench.threads = bench.replicas = 1; /* The proxy has one port for each server. */
    }
    if (workload->plain_servers) {
        bench.mode = workload->is_sync ? CORF_SYNC : CORF_ASYNC;
        bench.servers = workload->plain_servers;
        bench.replicas = 1;
    }
    return bench;
}

static corf_status run_workload(const workload *workload, bench bench, workload_outcome *outcome)
{
    corf_status status = bench_start(&bench, workload->full_replicas);
    if (status == CORF_OK)
        status = workload->measure(&bench, &outcome->result);
    outcome->transport = OVER_TCP;
    if (status == CORF_OK && !bench.is_distant)
        status = observe_transport(&bench, &outcome->transport);
    if (status == CORF_OK)
        status = corf_stop(bench.comm);
    if (status != CORF_OK)
        error_set("workload %s: %s", workload->name, corf_last_error());
    corf_free(bench.comm);
    return status;
}

static bool has_goals(const bench_settings *settings)
{
    const bench *bench = &settings->bench;
    return bench->mode == CORF_ASYNC && bench->rows == STANDARD_ROWS && bench->servers == 1 &&
           bench->threads == 0 && bench->memory == 0 && !settings->security.secret_file;
}

static void check_goal(const goal *goal, workload_outcome *outcome)
{
    const measurement *result = &outcome->result;
    if (goal->ratio > 0)
        snprintf(outcome->goal, sizeof outcome->goal, "ratio >= %g", goal->ratio);
    else if (goal->value > 0)
        snprintf(outcome->goal, sizeof outcome->goal, "<= %g", goal->value);
    else if (goal->cost > 0)
        snprintf(outcome->goal, sizeof outcome->goal, "ratio <= %g", goal->cost);
    outcome->is_met = result->ratio >= goal->ratio &&
                      (goal->cost == 0 || result->ratio <= goal->cost) &&
                      (goal->value == 0 || result->value <= goal->value);
}

static void print_heading(const bench *bench)
{
    printf("mode %s, %u rows, %u rounds, %ld cores\n\n", corf_mode_name(bench->mode), bench->rows,
           bench->rounds, sysconf(_SC_NPROCESSORS_ONLN));
    printf("%-10s %-9s %-4s %8s %8s %8s %8s %7s  %s\n", "WORKLOAD", "UNIT", "OVER", "CORF", "LEAST",
           "MOST", "FLOOR", "RATIO", "GOAL");
    fflush(stdout);
}

static void print_outcome(const workload *workload, const workload_outcome *outcome)
{
    const measurement *result = &outcome->result;
    printf("%-10s %-9s %-4s %8.2f %8.2f %8.2f %8.2f %7.3f", workload->name, workload->unit,
           transport_names[outcome->transport], result->value, result->least, result->most,
           result->baseline, result->ratio);
    if (*outcome->goal)
        printf("  %s: %s", outcome->goal, outcome->is_met ? "met" : "missed");
    putchar('\n');
    fflush(stdout);
}

static json_t *describe_outcome(const workload *workload, const workload_outcome *outcome)
{
    const measurement *result = &outcome->result;
    json_t *goal = NULL;
    if (*outcome->goal)
        goal = json_pack("{ss sb}", "text", outcome->goal, "met", outcome->is_met);
    return json_pack("{ss ss sf sf sf sf sf so?}", "unit", workload->unit, "transport",
                     transport_names[outcome->transport], "value", result->value, "least",
                     result->least, "most", result->most, "floor", result->baseline, "ratio",
                     result->ratio, "goal", goal);
}

static corf_status run_chosen(const bench_settings *settings, const bool *chosen, json_t *results)
{
    if (!settings->json)
        print_heading(&settings->bench);
    for (size_t i = 0; i < COUNT_OF(workloads); i++) {
        const workload *workload = &workloads[i];
        if (!chosen[i])
            continue;
        workload_outcome outcome = {0};
        TRY(run_workload(workload, adapt(settings->bench, workload), &outcome));
        if (has_goals(settings))
            check_goal(&workload->goals[outcome.transport], &outcome);
        if (!settings->json)
            print_outcome(workload, &outcome);
        else if (json_object_set_new(results, workload->name, describe_outcome(workload, &outcome)))
            return fail_no_memory();
    }
    return CORF_OK;
}

int bench_main(int argc, char **argv)
{
    bench_settings settings = {0};
    int names, exit_status;
    if (!options_parse(&bench_program, argc, argv, &settings, &names, &exit_status))
        return exit_status;
    if (corf_parse_mode(settings.mode, &settings.bench.mode) != CORF_OK)
        return options_complain(
            &bench_program, "--mode is async, half_async, sync or geo, not '%s'", settings.mode);
    if (settings.bench.replicas > settings.bench.servers)
        return options_complain(&bench_program, "--replicas %u needs as many --servers, not %u",
                                settings.bench.replicas, settings.bench.servers);
    bool chosen[COUNT_OF(workloads)];
    for (size_t i = 0; i < COUNT_OF(workloads); i++)
        chosen[i] = names == 0 && workloads[i].is_standard;
    for (int i = 1; i <= names; i++)
        if (choose(argv[i], chosen) != CORF_OK)
            return options_complain(&bench_program, "%s", error_text());
    if (security_export(&settings.security) != CORF_OK)
        return options_complain(&bench_program, "%s", error_text());

    json_t *output = json_pack(
        "{ss ss si si s{}}", "version", corf_version(), "mode", corf_mode_name(settings.bench.mode),
        "rows", (int)settings.bench.rows, "rounds", (int)settings.bench.rounds, "workloads");
    corf_status status = run_chosen(&settings, chosen, json_object_get(output, "workloads"));
    if (status == CORF_OK && settings.json) {
        json_dumpf(output, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(5));
        putchar('\n');
    }
    json_decref(output);
    if (status == CORF_INVALID) /* The servers may find --memory too small, for example. */
        return options_complain(&bench_program, "%s", error_text());
    if (status != CORF_OK)
        print_error_line(bench_program.name, error_text());
    return status == CORF_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
