/* `corf restore` sets a table's rows from a file, and creates the table if need be. */
#include "tools/cli/table_flags.h"
#include "tools/cli/transfer.h"
#include "tools/io/base/libcorf.h"
#include "tools/io/live_table.h"
#include "tools/io/text/key_reader.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct restore_settings {
    table_transfer transfer;
    const char *keys, *decimal;
    table_flags flags;
    restore_result table;
} restore_settings;

#define IO(field) offsetof(restore_settings, transfer.io.field)
#define FLAG(field) offsetof(restore_settings, flags.field)

static const option options[] = {
    {"format", OPTION_TEXT, IO(format), "NAME",
     .help = "As for corf dump, or paddle. By default the file's content decides."},
    {"if-absent", OPTION_FLAG, IO(if_absent), .help = "Leave the rows that the table has already."},
    {"replace", OPTION_FLAG, IO(replace), .help = "Remove the rows that the file lacks."},
    {"values-only", OPTION_FLAG, IO(values_only),
     .help = "Leave out the optimizer's state in a .corf file."},
    {"keys", OPTION_TEXT, offsetof(restore_settings, keys), "FORM", "auto",
     .help = "Whether a key such as 1984 is a number (int), a word (text) or a number among words "
             "(mixed). With none, rows are numbered from 0."},
    {"key-seed", OPTION_TEXT, offsetof(restore_settings, transfer.key_seed), "N",
     .help = "The seed with which words become keys."},
    {"decimal", OPTION_TEXT, offsetof(restore_settings, decimal), "MARK",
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
    {"dtype", OPTION_TEXT, FLAG(dtype), "TYPE",
     .help = "How a sparse table stores its values: float32 or float16."},
    {"admit-after", OPTION_TEXT, FLAG(admit_after), "N",
     .help = "Store a new key at its Nth push."},
    {"admit-probability", OPTION_TEXT, FLAG(admit_probability), "P",
     .help = "Or at each push, by this chance."},
    {"evict-after", OPTION_TEXT, FLAG(evict_after), "STEPS",
     .help = "Drop a row that is not written for this long."},
    {"max-rows", OPTION_TEXT, FLAG(max_rows), "N",
     .help = "Past this many rows, drop the least recently written."},
    {"clicks", OPTION_FLAG, FLAG(clicks), .help = "Keep show and click counts."},
    JOB_OPTIONS(restore_settings, transfer.job, "60"),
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

static corf_status restore_to_job(table_transfer *self, io_task *task)
{
    restore_settings *settings = (restore_settings *)self;
    definition_editor *edit = table_flags_given(&settings->flags) ? apply_flags : NULL;
    TRY(from_libcorf(corf_start(&self->job, &self->comm)));
    return live_table_restore(task, self->comm, self->table, edit, &settings->flags,
                              &settings->table);
}

static corf_status check_usage(restore_settings *settings)
{
    const char *mark = settings->decimal;
    if (mark != NULL && strcmp(mark, ".") != 0 && strcmp(mark, ",") != 0)
        return fail(CORF_INVALID, "--decimal must be . or ,");
    if (mark != NULL)
        settings->transfer.io.decimal = mark[0];
    TRY(key_form_parse(settings->keys, &settings->transfer.io.keys));
    corf_table_options trial = CORF_TABLE_OPTIONS_INIT;
    return table_flags_apply(&settings->flags, &trial);
}

static void report(const restore_result *table, const corf_io_report *summary)
{
    char definition[TABLE_SPEC_TEXT_SIZE];
    table_spec_describe(&table->spec, definition);
    if (table->created)
        transfer_say(stdout, "created %s: %s", table->spec.name, definition);
    transfer_say(stdout, "restored %" PRIu64 " %s%s of %s from %s", summary->rows,
                 table->spec.dense ? "value" : "row", summary->rows == 1 ? "" : "s",
                 table->spec.name, summary->format);
    if (summary->skipped_lines > 0)
        transfer_say(stdout, "skipped %" PRIu64 " line%s of titles or comments",
                     summary->skipped_lines, summary->skipped_lines == 1 ? "" : "s");
    if (summary->checkpoint != 0)
        transfer_say(stdout, "checkpoint %" PRIu64 " is complete", summary->checkpoint);
}

static void warn(const char *path, const corf_io_report *summary)
{
    const char *name = strcmp(path, "-") == 0 ? "standard input" : path;
    fflush(stdout);
    if (summary->unended_files > 0)
        transfer_say(stderr,
                     "corf restore: warning: %s: the last line has no line end; if the file was "
                     "cut short, its last value may be wrong and rows are missing",
                     name);
    if (summary->repeated_keys > 0)
        transfer_say(stderr,
                     "corf restore: warning: %s: keys repeat, in at least %" PRIu64
                     " of the %" PRIu64 " rows; the table keeps one row for each key",
                     name, summary->repeated_keys, summary->rows);
}

static int restore_main(int argc, char **argv)
{
    restore_settings settings = {.transfer = TRANSFER_INIT(IO_LOADING)};
    int operands;
    command_parse(&restore, argc, argv, &settings, &operands);
    command_check_usage(&restore, transfer_check_usage(&settings.transfer, operands, argv));
    command_check_usage(&restore, check_usage(&settings));
    command_require_job(&restore, &settings.transfer.job);
    io_task task;
    int exit_status = transfer_run(&restore, &settings.transfer, &task, restore_to_job);
    if (exit_status == EXIT_SUCCESS) {
        report(&settings.table, &task.report);
        warn(settings.transfer.path, &task.report);
    }
    return exit_status;
}

const command restore_command = {"restore", restore_main, "Set a table's rows from a file"};
