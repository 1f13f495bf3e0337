/* `corf dump` writes a table to a file, from a running job or from a checkpoint. */
#include "common/base/text.h"
#include "common/program/printable.h"
#include "kvstore/checkpoint/rows.h"
#include "tools/cli/saved_folder.h"
#include "tools/cli/table_flags.h"
#include "tools/cli/transfer.h"
#include "tools/io/base/libcorf.h"
#include "tools/io/bytes/file.h"
#include "tools/io/live_table.h"
#include "tools/io/registry.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct dump_settings {
    table_transfer transfer;
    const char *since, *from;
    bool dense; /* It is known once the table is open. */
} dump_settings;

static const option options[] = {
    {"format", OPTION_TEXT, offsetof(dump_settings, transfer.io.format), "NAME",
     .help = "corf, safetensors, npy, npz, csv, tsv, word2vec, word2vec-binary, glove or fasttext; "
             "add .gz to compress. By default the file's extension decides, and without one it is "
             "corf."},
    {"from", OPTION_TEXT, offsetof(dump_settings, from), "DIR",
     .help = "Read a checkpoint, with no job running: the newest in a --checkpoint-dir, or one "
             "such as DIR/checkpoint-000012."},
    {"since-step", OPTION_TEXT, offsetof(dump_settings, since), "STEP",
     .help = "Only the rows that have changed since this global step."},
    {"vocab", OPTION_TEXT, offsetof(dump_settings, transfer.io.vocab), "FILE",
     .help = "Write words in place of their keys. Each line of FILE is a word or begins with one."},
    {"key-seed", OPTION_TEXT, offsetof(dump_settings, transfer.key_seed), "N",
     .help = "The seed with which the words were made keys."},
    JOB_OPTIONS(dump_settings, transfer.job, "60"),
};

static const program dump = {
    .name = "corf dump",
    .usage = "[OPTION]... TABLE FILE",
    .about = "Writes a snapshot of a table to FILE, or with - to standard output, while training "
             "goes on. Only a .corf file keeps the definition and the optimizer's state. FILE "
             "appears whole or not at all.",
    .options = options,
    .count = COUNT_OF(options),
};

/* ---- From a running job ---- */

static corf_status dump_from_job(table_transfer *self, io_task *task)
{
    corf_table *table;
    TRY(from_libcorf(corf_start(&self->job, &self->comm)));
    TRY(from_libcorf(corf_open_table(self->comm, self->table, 0, &table)));
    ((dump_settings *)self)->dense = corf_table_is_dense(table);
    return live_table_save(task, table);
}

/* ---- From a checkpoint. That takes the store and RocksDB, so libcorf-io cannot do it. ---- */

typedef struct checkpoint_source {
    row_source source;
    const io_task *task;
    table_spec spec;
    uint32_t number;
    checkpoint_load load;
    checkpoint_rows *rows;
} checkpoint_source;

/* This waits until the first row is wanted, so that a mistake in the options is found at once. */
static corf_status open_rows(checkpoint_source *self)
{
    file scratch;
    TRY(checkpoint_load_check(&self->load));
    TRY(file_spool(self->task, &scratch));
    corf_status status = checkpoint_rows_open(
        &self->load, &self->spec, self->task->options.since_step, scratch.fd, &self->rows);
    file_close(&scratch);
    return status;
}

static corf_status next_saved(row_source *base, row_chunk *chunk)
{
    checkpoint_source *self = (checkpoint_source *)base;
    if (self->rows == NULL)
        TRY(open_rows(self));
    return checkpoint_rows_next(self->rows, &chunk->keys, &chunk->rows, &chunk->count);
}

static corf_status find_table(checkpoint_source *self, const Checkpoint__Manifest *manifest,
                              const char *name)
{
    char others[REASON_SIZE] = "";
    for (self->number = 0; self->number < manifest->job->n_tables; self->number++) {
        const Checkpoint__Table *table = manifest->job->tables[self->number];
        if (table->dropped)
            continue;
        TRY(table_spec_decode(&self->spec, table->definition.data, table->definition.len));
        if (strcmp(self->spec.name, name) == 0 && table->awaits_values)
            return fail(CORF_NOT_FOUND, "at checkpoint %" PRIu64 ", table \"%s\" had no values yet",
                        manifest->number, name);
        if (strcmp(self->spec.name, name) == 0)
            return CORF_OK;
        text_append(others, sizeof others, "%s\"%s\"", others[0] != '\0' ? ", " : "",
                    self->spec.name);
    }
    return fail(CORF_NOT_FOUND, "checkpoint %" PRIu64 " has no table \"%s\"; it has %s",
                manifest->number, name, others[0] != '\0' ? others : "none");
}

static corf_status find_checkpoint(const char *from, file_path *dir, uint64_t *number)
{
    TRY(saved_folder_open(dump.name, from, dir, number));
    if (*number == 0)
        TRY(checkpoint_folder_latest(dir->text, number));
    return *number != 0 ? CORF_OK : fail(CORF_NOT_FOUND, "%s holds no checkpoint", from);
}

static void warn_if_inexact(const Checkpoint__Manifest *manifest)
{
    if (manifest->inexact[0] == '\0')
        return;
    error_set("checkpoint %" PRIu64 " is not the state of one step: %s. `corf checkpoint --list` "
              "shows whether there is an exact one before it",
              manifest->number, manifest->inexact);
    print_error_line(dump.name, error_text());
}

static corf_status dump_from_checkpoint(table_transfer *transfer, io_task *task)
{
    dump_settings *settings = (dump_settings *)transfer;
    file_path dir;
    uint64_t number;
    checkpoint_chain chain;
    TRY(find_checkpoint(settings->from, &dir, &number));
    TRY(checkpoint_chain_read(dir.text, number, &chain));
    const Checkpoint__Manifest *manifest = chain.links[chain.count - 1];
    warn_if_inexact(manifest);
    checkpoint_source self = {
        .task = task,
        .load = {.dir = dir.text,
                 .chain = &chain,
                 .table = &self.number,
                 .interrupted = &transfer_is_interrupted},
    };
    corf_status status = find_table(&self, manifest, transfer->table);
    if (status == CORF_OK) {
        settings->dense = self.spec.dense;
        task->report.step = manifest->job->global_step;
        self.source = (row_source){layout_of_table(&self.spec), .next = next_saved};
        status = registry_write(task, &self.source);
    }
    checkpoint_rows_free(self.rows);
    checkpoint_chain_free(&chain);
    return status;
}

/* ---- The command ---- */

static void report(const dump_settings *settings, const corf_io_report *summary)
{
    const char *path = settings->transfer.path;
    FILE *stream = strcmp(path, "-") == 0 || strcmp(path, "/dev/stdout") == 0 ? stderr : stdout;
    transfer_say(stream, "dumped %" PRIu64 " %s%s of %s as %s, at step %" PRIu64, summary->rows,
                 settings->dense ? "value" : "row", summary->rows == 1 ? "" : "s",
                 settings->transfer.table, summary->format, summary->step);
    if (summary->unnamed_keys > 0)
        transfer_say(stderr,
                     "corf dump: %s has no word for %" PRIu64 " of the keys, which are written "
                     "as numbers; to restore the file, give --keys mixed",
                     settings->transfer.io.vocab, summary->unnamed_keys);
    if (summary->zeroed_rows > 0)
        transfer_say(stderr,
                     "corf dump: warning: %" PRIu64 " %s%s held a NaN or an infinity, first %s "
                     "%" PRId64 "; the file has 0 for those numbers, and no optimizer state there",
                     summary->zeroed_rows, settings->dense ? "block" : "row",
                     summary->zeroed_rows == 1 ? "" : "s", settings->dense ? "block" : "key",
                     (int64_t)summary->first_zeroed_key);
}

static int dump_main(int argc, char **argv)
{
    dump_settings settings = {.transfer = TRANSFER_INIT(IO_SAVING)};
    int operands;
    command_parse(&dump, argc, argv, &settings, &operands);
    command_check_usage(&dump, transfer_check_usage(&settings.transfer, operands, argv));
    command_check_usage(
        &dump, read_integer_flag("since-step", settings.since, &settings.transfer.io.since_step));
    if (settings.from == NULL)
        command_require_job(&dump, &settings.transfer.job);
    io_task task;
    int exit_status = transfer_run(&dump, &settings.transfer, &task,
                                   settings.from != NULL ? dump_from_checkpoint : dump_from_job);
    if (exit_status == EXIT_SUCCESS)
        report(&settings, &task.report);
    return exit_status;
}

const command dump_command = {"dump", dump_main, "Write a table to a file"};
