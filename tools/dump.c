/* corf dump */
#include "tools/dump_checkpoint.h"
#include "tools/io/table.h"
#include "tools/table_flags.h"
#include "tools/transfer.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct settings {
    transfer transfer;
    const char *since, *from;
    bool dense; /* once the table is open */
} settings;

static const option options[] = {
    {"format", OPTION_TEXT, offsetof(settings, transfer.io.format), "NAME",
     .help = "corf, safetensors, npy, npz, csv, tsv, word2vec, word2vec-binary, glove or fasttext; "
             "add .gz to compress. By default the file's extension decides, and without one it is "
             "corf."},
    {"from", OPTION_TEXT, offsetof(settings, from), "DIR",
     .help = "Read a checkpoint, with no job running: the newest in a --checkpoint-dir, or one "
             "such as DIR/checkpoint-000012."},
    {"since-step", OPTION_TEXT, offsetof(settings, since), "STEP",
     .help = "Only the rows that have changed since this global step."},
    {"vocab", OPTION_TEXT, offsetof(settings, transfer.io.vocab), "FILE",
     .help = "Write words in place of their keys. Each line of FILE is a word or begins with one."},
    {"key-seed", OPTION_TEXT, offsetof(settings, transfer.key_seed), "N",
     .help = "The seed with which the words were made keys."},
    JOB_OPTIONS(settings, transfer.job, "60"),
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

static corf_status dump_from_job(transfer *self, task *job)
{
    corf_comm *comm;
    corf_table *table;
    TRY(transfer_join(self, &comm));
    corf_status status = from_libcorf(corf_open_table(comm, self->table, 0, &table));
    if (status == CORF_OK) {
        ((settings *)self)->dense = corf_table_is_dense(table);
        status = table_save(job, table);
    }
    corf_free(comm);
    return status;
}

static corf_status dump_from_checkpoint(transfer *self, task *job)
{
    settings *given = (settings *)self;
    return dump_checkpoint(job, given->from, self->table, &transfer_is_interrupted, &given->dense);
}

static void report(const settings *given, const corf_io_report *done)
{
    FILE *stream =
        strcmp(given->transfer.path, "-") == 0 || strcmp(given->transfer.path, "/dev/stdout") == 0
            ? stderr
            : stdout;
    transfer_say(stream, "dumped %" PRIu64 " %s%s of %s as %s, at step %" PRIu64, done->rows,
                 given->dense ? "value" : "row", done->rows == 1 ? "" : "s", given->transfer.table,
                 done->format, done->step);
    if (done->unnamed_keys > 0)
        transfer_say(stderr,
                     "corf dump: %s has no word for %" PRIu64 " of the keys, which are written "
                     "as numbers; to restore the file, give --keys mixed",
                     given->transfer.io.vocab, done->unnamed_keys);
}

int dump_command(int argc, char **argv)
{
    settings given = {.transfer = TRANSFER_INIT(true)};
    int exit_status;
    if (!transfer_parse(&dump, argc, argv, &given.transfer, &exit_status))
        return exit_status;
    if (read_integer_flag("since-step", given.since, &given.transfer.io.since_step) != CORF_OK)
        return options_complain(&dump, "%s", error_text());
    if (given.from == NULL && !job_is_named(&dump, &given.transfer.job))
        return EXIT_USAGE;
    task job;
    exit_status = transfer_run(&dump, &given.transfer, &job,
                               given.from != NULL ? dump_from_checkpoint : dump_from_job);
    if (exit_status == EXIT_SUCCESS)
        report(&given, &job.report);
    return exit_status;
}
