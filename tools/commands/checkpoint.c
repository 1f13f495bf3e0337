/* corf checkpoint */
#include "common/checkpoint_folder.h"
#include "common/printable.h"
#include "tools/commands.h"
#include "tools/saved_folder.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>

typedef struct settings {
    corf_options job;
    const char *list, *verify;
} settings;

static const option options[] = {
    {"list", OPTION_TEXT, offsetof(settings, list), "DIR",
     .help = "Show the checkpoints in a --checkpoint-dir. No job need be running."},
    {"verify", OPTION_TEXT, offsetof(settings, verify), "DIR",
     .help = "Check every byte of them, or of one such as DIR/checkpoint-000012 and those that it "
             "builds on. The exit status is 1 if any is damaged."},
    JOB_OPTIONS(settings, job, "3600"),
};

static const program checkpoint = {
    .name = "corf checkpoint",
    .usage = "[OPTION]...",
    .about = "Has a job write a checkpoint into its --checkpoint-dir, and returns when that is on "
             "disk. Training goes on meanwhile. None is written if nothing has changed.",
    .options = options,
    .count = COUNT_OF(options),
};

static int take_one(corf_options *job)
{
    corf_comm *comm = NULL;
    uint64_t number = 0;
    job->role = CORF_CLIENT;
    corf_status status = corf_start(job, &comm);
    if (status == CORF_OK)
        status = corf_checkpoint(comm, &number);
    int exit_status =
        status == CORF_OK ? EXIT_SUCCESS : command_failed(&checkpoint, corf_last_error());
    if (status == CORF_OK)
        printf("checkpoint %" PRIu64 " is complete\n", number);
    corf_free(comm);
    return exit_status;
}

/* The checkpoints that a path means, oldest first. */
typedef struct survey {
    file_path dir;
    checkpoint_list found;
    bool *damaged;
} survey;

static corf_status list_chain(survey *self, uint64_t number)
{
    checkpoint_chain chain;
    TRY(checkpoint_chain_read(self->dir.text, number, &chain));
    self->found = (checkpoint_list){calloc(chain.count, sizeof(uint64_t)), chain.count};
    for (size_t i = 0; self->found.numbers != NULL && i < chain.count; i++)
        self->found.numbers[i] = chain.links[i]->number;
    checkpoint_chain_free(&chain);
    return self->found.numbers != NULL ? CORF_OK : fail_no_memory();
}

static corf_status begin_survey(survey *self, const char *path)
{
    uint64_t number;
    TRY(saved_folder_open(checkpoint.name, path, &self->dir, &number));
    TRY(number != 0 ? list_chain(self, number)
                    : checkpoint_folder_list(self->dir.text, CHECKPOINT_COMPLETE, &self->found));
    if (self->found.count == 0)
        return fail(CORF_NOT_FOUND, "%s holds no checkpoint", path);
    self->damaged = calloc(self->found.count, sizeof *self->damaged);
    return self->damaged != NULL ? CORF_OK : fail_no_memory();
}

static corf_status check_parent(const survey *self, uint64_t parent)
{
    const char *fault = "missing";
    for (size_t i = 0; i < self->found.count; i++)
        if (self->found.numbers[i] == parent)
            fault = self->damaged[i] ? "damaged" : NULL;
    if (parent == 0 || fault == NULL)
        return CORF_OK;
    return fail(CORF_CORRUPT, "it builds on checkpoint %" PRIu64 ", which is %s", parent, fault);
}

static corf_status check_files(const survey *self, const Checkpoint__Manifest *manifest,
                               bool thorough)
{
    for (size_t i = 0; i < manifest->n_parts; i++) {
        const Checkpoint__Part *part = manifest->parts[i];
        file_path folder;
        TRY(checkpoint_part_path(&folder, self->dir.text, manifest->number, CHECKPOINT_COMPLETE,
                                 part->number));
        TRY(thorough ? checkpoint_check_contents(folder.text, part, NULL)
                     : checkpoint_check_sizes(folder.text, part));
    }
    return check_parent(self, manifest->parent);
}

#define ROW_FORMAT(number, step, tables, bytes)                                                    \
    "%-10" number " %-19s %12" step " %6" tables " %12" bytes "  "

static void print_row(const survey *self, const Checkpoint__Manifest *manifest)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < manifest->n_parts; i++)
        for (size_t file = 0; file < manifest->parts[i]->n_files; file++)
            bytes += manifest->parts[i]->files[file]->size;
    size_t tables = 0;
    for (size_t i = 0; i < manifest->job->n_tables; i++)
        tables += !manifest->job->tables[i]->dropped;
    file_path folder;
    struct stat found;
    struct tm local;
    char written[32] = "";
    if (checkpoint_path(&folder, self->dir.text, manifest->number, CHECKPOINT_COMPLETE) ==
            CORF_OK &&
        stat(folder.text, &found) == 0 && localtime_r(&found.st_mtime, &local) != NULL)
        strftime(written, sizeof written, "%F %T", &local);
    printf(ROW_FORMAT(PRIu64, PRIu64, "zu", PRIu64), manifest->number, written,
           manifest->job->global_step, tables, bytes);
    char safe[4 * ERROR_TEXT_SIZE];
    if (manifest->inexact[0] != '\0')
        printf("rescued, inexact: %s\n", printable(safe, sizeof safe, manifest->inexact));
    else if (manifest->parent == 0)
        puts(manifest->rescued ? "rescued" : "full");
    else
        printf("delta of %" PRIu64 "\n", manifest->parent);
}

static corf_status show_one(const survey *self, uint64_t number, bool thorough)
{
    Checkpoint__Manifest *manifest = NULL;
    TRY(checkpoint_manifest_read(self->dir.text, number, &manifest));
    corf_status status = check_files(self, manifest, thorough);
    if (status == CORF_OK)
        print_row(self, manifest);
    checkpoint_manifest_free(manifest);
    return status;
}

static corf_status show_all(survey *self, bool thorough)
{
    size_t damaged = 0;
    printf(ROW_FORMAT("s", "s", "s", "s") "KIND\n", "CHECKPOINT", "WRITTEN", "STEP", "TABLES",
           "BYTES");
    for (size_t i = 0; i < self->found.count; i++) {
        char safe[4 * ERROR_TEXT_SIZE];
        self->damaged[i] = show_one(self, self->found.numbers[i], thorough) != CORF_OK;
        damaged += self->damaged[i];
        if (self->damaged[i])
            printf("%-10" PRIu64 " DAMAGED: %s\n", self->found.numbers[i],
                   printable(safe, sizeof safe, error_text()));
        fflush(stdout);
    }
    if (damaged > 0)
        return fail(CORF_CORRUPT, "%zu of %zu cannot be loaded", damaged, self->found.count);
    if (thorough)
        puts("every file has its checksum");
    return CORF_OK;
}

static int show(const char *path, bool thorough)
{
    survey self = {0};
    corf_status status = begin_survey(&self, path);
    if (status == CORF_OK)
        status = show_all(&self, thorough);
    free(self.found.numbers);
    free(self.damaged);
    return status == CORF_OK ? EXIT_SUCCESS : command_failed(&checkpoint, error_text());
}

int checkpoint_command(int argc, char **argv)
{
    settings given = {.job = CORF_OPTIONS_INIT};
    int exit_status;
    if (!options_parse(&checkpoint, argc, argv, &given, NULL, &exit_status))
        return exit_status;
    if (given.list != NULL && given.verify != NULL)
        return options_complain(&checkpoint, "give --list or --verify, not both");
    if (given.list != NULL || given.verify != NULL)
        return show(given.list != NULL ? given.list : given.verify, given.verify != NULL);
    return job_is_named(&checkpoint, &given.job) ? take_one(&given.job) : EXIT_USAGE;
}
