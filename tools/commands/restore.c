/* corf restore */
#include "tools/io/keys.h"
#include "tools/io/table.h"
#include "tools/table_flags.h"
#include "tools/transfer.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct settings {
    transfer transfer;
    const char *keys, *decimal;
    table_flags flags;
    restored table;
} settings;

#define IO(field) offsetof(settings, transfer.io.field)
#define FLAG(field) offsetof(settings, flags.field)

static const option options[] = {
    {"format", OPTION_TEXT, IO(format), "NAME",
     .help = "As for corf dump, or paddle. By default the file's content decides."},
    {"if-absent", OPTION_FLAG, IO(if_absent), .help = "Leave the rows that the table has already."},
    {"replace", OPTION_FLAG, IO(replace), .help = "Remove the rows that the file lacks."},
    {"values-only", OPTION_FLAG, IO(values_only),
     .help = "Leave out the optimizer's state in a .corf file."},
    {"keys", OPTION_TEXT, offsetof(settings, keys), "FORM", "auto",
     .help = "Whether a key such as 1984 is a number (int), a word (text) or a number among words "
             "(mixed). With none, rows are numbered from 0."},
    {"key-seed", OPTION_TEXT, offsetof(settings, transfer.key_seed), "N",
     .help = "The seed with which words become keys."},
    {"decimal", OPTION_TEXT, offsetof(settings, decimal), "MARK",
     .help = "The text's decimal mark, . or ,"},
    {"tensor", OPTION_TEXT, IO(tensor), "NAME",
     .help = "Which array of a safetensors or npz file has the values."},
    {"key-tensor", OPTION_TEXT, IO(key_tensor), "NAME", .help = "Which has the keys."},
    {"paddle-rule", OPTION_TEXT, IO(paddle_rule), "RULE",
     .help = "For Paddle's tables: sgd, adagrad, std-adagrad or adam."},
    {"paddle-dim", OPTION_COUNT, IO(paddle_dim), "D", .least = 1, .most = CORF_MAX_DIM - 1,
     .help = "Paddle's embedx_dim. A row has D + 1 values."},
    {"dense", OPTION_FLAG, IO(dense), .help = "Make a dense table of a matrix without keys."},
    {"optimizer", OPTION_TEXT, FLAG(optimizer), "SPEC",
     .help = "Such as adagrad, or 'Adam(lr=0.01, eps=1e-6)'."},
    {"lr", OPTION_TEXT, FLAG(lr), "RATE",
     .help = "The learning rate of those who open the table by name."},
    {"init", OPTION_TEXT, FLAG(init), "SPEC",
     .help = "zeros, constant:V, uniform:LOW:HIGH or normal:MEAN:STD; values for a dense table "
             "that trainers give an array."},
    {"seed", OPTION_TEXT, FLAG(seed), "N",
     .help = "The table's seed, or 'name' for the one that its name gives."},
    {"reduce", OPTION_TEXT, FLAG(reduce), "HOW", .help = "mean or sum."},
    {"admit-after", OPTION_TEXT, FLAG(admit_after), "N",
     .help = "Store a new key at its Nth push."},
    {"admit-probability", OPTION_TEXT, FLAG(admit_probability), "P",
     .help = "Or at each push, by this chance."},
    {"evict-after", OPTION_TEXT, FLAG(evict_after), "STEPS",
     .help = "Drop a row that is not written for this long."},
    {"max-rows", OPTION_TEXT, FLAG(max_rows), "N",
     .help = "Past this many rows, drop the least recently written."},
    {"clicks", OPTION_FLAG, FLAG(clicks), .help = "Keep show and click counts."},
    JOB_OPTIONS(settings, transfer.job, "60"),
};

static const program restore = {
    .name = "corf restore",
    .usage = "[OPTION]... TABLE FILE",
    .about = "Sets a table's rows from FILE, or with - from standard input. The whole file is "
             "checked first, so a bad one changes nothing.\n\n"
             "The table is created if need be. A trainer that declares it later must agree on its "
             "definition: a .corf file has that, and the options from --optimizer to --clicks give "
             "or change it.",
    .options = options,
    .count = COUNT_OF(options),
};

static corf_status apply_flags(const void *flags, corf_table_options *definition)
{
    return table_flags_apply(flags, definition);
}

static corf_status restore_to_job(transfer *self, task *job)
{
    settings *given = (settings *)self;
    corf_comm *comm;
    TRY(transfer_join(self, &comm));
    corf_status status =
        table_restore(job, comm, self->table, table_flags_given(&given->flags) ? apply_flags : NULL,
                      &given->flags, &given->table);
    corf_free(comm);
    return status;
}

static corf_status check_usage(settings *given)
{
    const char *mark = given->decimal;
    if (mark != NULL && strcmp(mark, ".") != 0 && strcmp(mark, ",") != 0)
        return fail(CORF_INVALID, "--decimal must be . or ,");
    if (mark != NULL)
        given->transfer.io.decimal = mark[0];
    TRY(key_form_parse(given->keys, &given->transfer.io.keys));
    corf_table_options trial = CORF_TABLE_OPTIONS_INIT;
    return table_flags_apply(&given->flags, &trial);
}

static void report(const restored *table, const corf_io_report *done)
{
    char definition[TABLE_SPEC_TEXT_SIZE];
    table_spec_describe(&table->spec, definition);
    if (table->created)
        transfer_say(stdout, "created %s: %s", table->spec.name, definition);
    transfer_say(stdout, "restored %" PRIu64 " %s%s of %s from %s", done->rows,
                 table->spec.dense ? "value" : "row", done->rows == 1 ? "" : "s", table->spec.name,
                 done->format);
    if (done->skipped_lines > 0)
        transfer_say(stdout, "skipped %" PRIu64 " line%s of titles or comments",
                     done->skipped_lines, done->skipped_lines == 1 ? "" : "s");
    if (done->checkpoint != 0)
        transfer_say(stdout, "checkpoint %" PRIu64 " is complete", done->checkpoint);
}

static void warn(const char *path, const corf_io_report *done)
{
    const char *name = strcmp(path, "-") == 0 ? "standard input" : path;
    fflush(stdout);
    if (done->unended_files > 0)
        transfer_say(stderr,
                     "corf restore: warning: %s: the last line has no line end; if the file was "
                     "cut short, its last value may be wrong and rows are missing",
                     name);
    if (done->repeated_keys > 0)
        transfer_say(stderr,
                     "corf restore: warning: %s: keys repeat, in at least %" PRIu64
                     " of the %" PRIu64 " rows; the table keeps one row for each key",
                     name, done->repeated_keys, done->rows);
}

int restore_command(int argc, char **argv)
{
    settings given = {.transfer = TRANSFER_INIT(false)};
    int exit_status;
    if (!transfer_parse(&restore, argc, argv, &given.transfer, &exit_status))
        return exit_status;
    if (check_usage(&given) != CORF_OK)
        return options_complain(&restore, "%s", error_text());
    if (!job_is_named(&restore, &given.transfer.job))
        return EXIT_USAGE;
    task job;
    exit_status = transfer_run(&restore, &given.transfer, &job, restore_to_job);
    if (exit_status == EXIT_SUCCESS) {
        report(&given.table, &job.report);
        warn(given.transfer.path, &job.report);
    }
    return exit_status;
}
