/* corf bench: chooses workloads, gives each a private cluster, and prints the figures. */
#include "common/base.h"
#include "tools/bench/bench.h"
#include "tools/commands.h"

#include <jansson.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

typedef struct workload {
    const char *name, *unit;
    corf_status (*measure)(const bench *bench, figures *figures);
    bool is_standard;
    bool is_sync; /* whatever --mode says */
    int copies;   /* for bench_start() */
} workload;

static const workload workloads[] = {
    {"S", "M keys/s", measure_sparse, .is_standard = true},
    {"S-sync", "M keys/s", measure_sparse, .is_sync = true},
    {"S-uniform", "M keys/s", measure_sparse_uniform, .is_standard = false},
    {"S-wide", "M keys/s", measure_sparse_wide, .is_standard = false},
    {"S-new", "M keys/s", measure_sparse_new, .is_standard = false},
    {"S-replicas", "M keys/s", measure_replicas, .copies = 2},
    {"S-move", "M keys/s", measure_move, .copies = 1},
    {"S-stall", "ms", measure_failover, .copies = 2},
    {"D", "GB/s", measure_dense, .is_standard = true},
    {"L", "us", measure_latency, .is_standard = true},
    {"M", "bytes/row", measure_memory, .is_standard = true},
};

typedef struct settings {
    bench bench;
    const char *mode;
    bool json;
    const char *threads, *memory, *data_dir;
    trust_options trust;
} settings;

static const option options[] = {
    {"mode", OPTION_TEXT, offsetof(settings, mode), "MODE", "async",
     .help = "async, half_async, sync or geo."},
    {"rounds", OPTION_COUNT, offsetof(settings, bench.rounds), "N", "7", 5, MOST_ROUNDS,
     .help = "Timed rounds, after one to warm up."},
    {"rows", OPTION_COUNT, offsetof(settings, bench.rows), "N", "4000000", 1000, 1e9,
     .help = "Rows in the table of S and M. With S's floor, each takes about 320 bytes."},
    {"json", OPTION_FLAG, offsetof(settings, json), .help = "Print the figures as JSON."},
    {"servers", OPTION_TEXT, offsetof(settings, bench.servers), "N", "1",
     .help = "Servers to start."},
    {"replicas", OPTION_TEXT, offsetof(settings, bench.replicas), "N", "1",
     .help = "How many of them hold each row."},
    {"threads", OPTION_TEXT, offsetof(settings, threads), "N", .variable = "CORF_LOCAL_THREADS",
     .help = "Worker threads of each."},
    {"memory", OPTION_TEXT, offsetof(settings, memory), "SIZE", .variable = "CORF_LOCAL_MEMORY",
     .help = "Past this much in each, rows go to disk."},
    {"data-dir", OPTION_TEXT, offsetof(settings, data_dir), "DIR",
     .variable = "CORF_LOCAL_DATA_DIR", .help = "Where those rows go, in place of $TMPDIR."},
    TRUST_OPTIONS(settings, trust),
};

static const program bench_program = {
    .name = "corf bench",
    .usage = "[OPTION]... [WORKLOAD]...",
    .about =
        "Measures one trainer and one server on this machine, and checks their results. Corf "
        "takes turns with a floor that does only the unavoidable work. Figures are medians; "
        "on a shared machine, trust the ratios. With no WORKLOAD it runs S, D, L and M.\n\n"
        "  S          pull 26,624 Zipf keys of 16 floats, push gradients to Adagrad, wait\n"
        "  S-sync     the same in SYNC, where the wait is for the step's commit\n"
        "  S-uniform  the same with uniform keys\n"
        "  S-wide     the same with rows of 64 floats\n"
        "  S-new      the same with keys that are all new\n"
        "  S-replicas S on two servers that both hold every row; its floor is S\n"
        "  S-move     S while a server joins and is drained; its floor is S at rest\n"
        "  S-stall    the longest step of S when one of three servers with replicas is killed\n"
        "  D          push a dense gradient of 64 MiB to SGD, pull the values\n"
        "  L          pull one key\n"
        "  M          the server's memory for each row of S\n"
        "  all        every one of them",
    .options = options,
    .count = COUNT_OF(options),
};

static corf_status choose(const char *name, bool *chosen)
{
    suggestion near = {.typed = name};
    bool is_known = false;
    for (size_t i = 0; i < COUNT_OF(workloads); i++) {
        bool matches = strcasecmp(name, workloads[i].name) == 0 || strcasecmp(name, "all") == 0;
        chosen[i] |= matches;
        is_known |= matches;
        if (!workloads[i].is_standard)
            suggestion_offer(&near, workloads[i].name);
    }
    if (is_known)
        return CORF_OK;
    if (near.best)
        return fail(CORF_INVALID, "unknown workload '%s'; did you mean %s?", name, near.best);
    return fail(CORF_INVALID, "unknown workload '%s'", name);
}

/* A private cluster takes its options from the environment, and checks them itself. */
static void configure_clusters(const settings *settings)
{
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        if (!options[i].variable || options[i].type != OPTION_TEXT)
            continue;
        const char *value = *(const char *const *)((const char *)settings + options[i].offset);
        if (value)
            setenv(options[i].variable, value, 1);
    }
}

static corf_status run_workload(const workload *workload, bench bench, figures *figures)
{
    if (workload->is_sync)
        bench.mode = CORF_SYNC;
    corf_status status = bench_start(&bench, workload->copies);
    if (status == CORF_OK)
        status = workload->measure(&bench, figures);
    if (status == CORF_OK)
        status = corf_stop(bench.comm);
    if (status != CORF_OK)
        error_set("workload %s: %s", workload->name, corf_last_error());
    corf_free(bench.comm);
    return status;
}

static void print_heading(const bench *bench)
{
    printf("mode %s, %u rows, %u rounds, %ld cores\n\n", corf_mode_name(bench->mode), bench->rows,
           bench->rounds, sysconf(_SC_NPROCESSORS_ONLN));
    printf("%-10s %-9s %8s %8s %8s %8s %7s\n", "WORKLOAD", "UNIT", "CORF", "LEAST", "MOST", "FLOOR",
           "RATIO");
    fflush(stdout);
}

static void print_figures(const workload *workload, const figures *figures)
{
    printf("%-10s %-9s %8.2f %8.2f %8.2f %8.2f %7.3f\n", workload->name, workload->unit,
           figures->value, figures->least, figures->most, figures->floor, figures->ratio);
    fflush(stdout);
}

static json_t *describe_figures(const workload *workload, const figures *figures)
{
    return json_pack("{ss sf sf sf sf sf}", "unit", workload->unit, "value", figures->value,
                     "least", figures->least, "most", figures->most, "floor", figures->floor,
                     "ratio", figures->ratio);
}

static corf_status run_chosen(const settings *settings, const bool *chosen, json_t *results)
{
    if (!settings->json)
        print_heading(&settings->bench);
    for (size_t i = 0; i < COUNT_OF(workloads); i++) {
        const workload *workload = &workloads[i];
        if (!chosen[i])
            continue;
        figures figures = {0};
        TRY(run_workload(workload, settings->bench, &figures));
        if (!settings->json)
            print_figures(workload, &figures);
        else if (json_object_set_new(results, workload->name, describe_figures(workload, &figures)))
            return fail_no_memory();
    }
    return CORF_OK;
}

int bench_command(int argc, char **argv)
{
    settings settings = {0};
    int names, exit_status;
    if (!options_parse(&bench_program, argc, argv, &settings, &names, &exit_status))
        return exit_status;
    if (corf_parse_mode(settings.mode, &settings.bench.mode) != CORF_OK)
        return options_complain(
            &bench_program, "--mode is async, half_async, sync or geo, not '%s'", settings.mode);
    bool chosen[COUNT_OF(workloads)];
    for (size_t i = 0; i < COUNT_OF(workloads); i++)
        chosen[i] = names == 0 && workloads[i].is_standard;
    for (int i = 1; i <= names; i++)
        if (choose(argv[i], chosen) != CORF_OK)
            return options_complain(&bench_program, "%s", error_text());
    if (trust_export(&settings.trust) != CORF_OK)
        return options_complain(&bench_program, "%s", error_text());

    configure_clusters(&settings);
    json_t *output = json_pack(
        "{ss ss si si s{}}", "version", corf_version(), "mode", corf_mode_name(settings.bench.mode),
        "rows", (int)settings.bench.rows, "rounds", (int)settings.bench.rounds, "workloads");
    corf_status status = run_chosen(&settings, chosen, json_object_get(output, "workloads"));
    if (status == CORF_OK && settings.json) {
        json_dumpf(output, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(5));
        putchar('\n');
    }
    json_decref(output);
    return status == CORF_OK ? EXIT_SUCCESS : command_failed(&bench_program, error_text());
}
