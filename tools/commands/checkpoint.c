/* `corf checkpoint` has a job write a checkpoint, or lists or verifies those in a folder. */
#include "common/checkpoint/manifest.h"
#include "common/program/printable.h"
#include "tools/cli/command.h"
#include "tools/cli/saved_folder.h"
#include "tools/io/base/libcorf.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>

typedef struct checkpoint_settings {
    corf_options job;
    const char *list, *verify;
} checkpoint_settings;

static const option options[] = {
    {"list", OPTION_TEXT, offsetof(checkpoint_settings, list), "DIR",
     .help = "Show the checkpoints in a --checkpoint-dir. No job need be running."},
    {"verify", OPTION_TEXT, offsetof(checkpoint_settings, verify), "DIR",
     .help = "Check every byte of them, or of one such as DIR/checkpoint-000012 and those that it "
             "builds on. The exit status is 1 if any is damaged."},
    JOB_OPTIONS(checkpoint_settings, job, "3600"),
};

static const program checkpoint = {
    .name = "corf checkpoint",
    .usage = "[OPTION]...",
    .about = "Has a job write a checkpoint into its --checkpoint-dir, and returns when that is on "
             "disk. Training goes on meanwhile. None is written if nothing has changed.",
    .options = options,
    .count = COUNT_OF(options),
};

static int take_checkpoint(corf_options *job)
{
    corf_comm *comm = NULL;
    uint64_t number = 0;
    job->role = CORF_CLIENT;
    corf_status status = corf_start(job, &comm);
    if (status == CORF_OK)
        status = corf_checkpoint(comm, &number);
    int exit_status = command_exit(&checkpoint, from_libcorf(status));
    if (status == CORF_OK)
        printf("checkpoint %" PRIu64 " is complete\n", number);
    corf_free(comm);
    return exit_status;
}

/* These are the checkpoints that a path means, oldest first. So each parent has been checked before
 * the deltas that build on it. */
typedef struct checkpoint_listing {
    file_path dir;
    checkpoint_list list;
    bool *damaged;
} checkpoint_listing;

static corf_status list_chain(checkpoint_listing *self, uint64_t number)
{
    checkpoint_chain chain;
    TRY(checkpoint_chain_read(self->dir.text, number, &chain));
    self->list = (checkpoint_list){calloc(chain.count, sizeof(uint64_t)), chain.count};
    for (size_t i = 0; self->list.numbers != NULL && i < chain.count; i++)
        self->list.numbers[i] = chain.links[i]->number;
    checkpoint_chain_free(&chain);
    return self->list.numbers != NULL ? CORF_OK : fail_no_memory();
}

static corf_status open_listing(checkpoint_listing *self, const char *path)
{
    uint64_t number;
    TRY(saved_folder_open(checkpoint.name, path, &self->dir, &number));
    TRY(number != 0 ? list_chain(self, number)
                    : checkpoint_folder_list(self->dir.text, CHECKPOINT_COMPLETE, &self->list));
    if (self->list.count == 0)
        return fail(CORF_NOT_FOUND, "%s holds no checkpoint", path);
    self->damaged = calloc(self->list.count, sizeof *self->damaged);
    return self->damaged != NULL ? CORF_OK : fail_no_memory();
}

static corf_status check_parent(const checkpoint_listing *self, uint64_t parent)
{
    const char *fault = "missing";
    for (size_t i = 0; i < self->list.count; i++)
        if (self->list.numbers[i] == parent)
            fault = self->damaged[i] ? "damaged" : NULL;
    if (parent == 0 || fault == NULL)
        return CORF_OK;
    return fail(CORF_CORRUPT, "it builds on checkpoint %" PRIu64 ", which is %s", parent, fault);
}

#define ROW_FORMAT(number, step, tables, bytes)                                                    \
    "%-10" number " %-19s %12" step " %6" tables " %12" bytes "  "

static void print_row(const checkpoint_listing *self, const Checkpoint__Manifest *manifest)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < manifest->n_parts; i++)
        for (size_t file = 0; file < manifest->parts[i]->n_files; file++)
            bytes += manifest->parts[i]->files[file]->size;
    size_t tables = 0;
    for (size_t i = 0; i < manifest->job->n_tables; i++)
        tables += !manifest->job->tables[i]->dropped;
    file_path folder;
    struct stat info;
    struct tm local;
    char written[32] = "";
    if (checkpoint_path(&folder, self->dir.text, manifest->number, CHECKPOINT_COMPLETE) ==
            CORF_OK &&
        stat(folder.text, &info) == 0 && localtime_r(&info.st_mtime, &local) != NULL)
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

/* Checks the sizes of one checkpoint's own files, or if `thorough`, their checksums. */
static corf_status check_files(const char *dir, const Checkpoint__Manifest *manifest, bool thorough)
{
    for (size_t i = 0; i < manifest->n_parts; i++) {
        const Checkpoint__Part *part = manifest->parts[i];
        file_path folder;
        TRY(checkpoint_part_path(&folder, dir, manifest->number, CHECKPOINT_COMPLETE,
                                 part->number));
        TRY(thorough ? checkpoint_check_contents(folder.text, part, NULL)
                     : checkpoint_check_sizes(folder.text, part));
    }
    return CORF_OK;
}

static corf_status show_checkpoint(const checkpoint_listing *self, uint64_t number, bool thorough)
{
    Checkpoint__Manifest *manifest = NULL;
    TRY(checkpoint_manifest_read(self->dir.text, number, &manifest));
    corf_status status = check_files(self->dir.text, manifest, thorough);
    if (status == CORF_OK)
        status = check_parent(self, manifest->parent);
    if (status == CORF_OK)
        print_row(self, manifest);
    checkpoint_manifest_free(manifest);
    return status;
}

static corf_status show_listing(checkpoint_listing *self, bool thorough)
{
    size_t damaged = 0;
    printf(ROW_FORMAT("s", "s", "s", "s") "KIND\n", "CHECKPOINT", "WRITTEN", "STEP", "TABLES",
           "BYTES");
    for (size_t i = 0; i < self->list.count; i++) {
        char safe[4 * ERROR_TEXT_SIZE];
        self->damaged[i] = show_checkpoint(self, self->list.numbers[i], thorough) != CORF_OK;
        damaged += self->damaged[i];
        if (self->damaged[i])
            printf("%-10" PRIu64 " DAMAGED: %s\n", self->list.numbers[i],
                   printable(safe, sizeof safe, error_text()));
        fflush(stdout);
    }
    if (damaged > 0)
        return fail(CORF_CORRUPT, "%zu of %zu cannot be loaded", damaged, self->list.count);
    if (thorough)
        puts("every file has its checksum");
    return CORF_OK;
}

static int show(const char *path, bool thorough)
{
    checkpoint_listing self = {0};
    corf_status status = open_listing(&self, path);
    if (status == CORF_OK)
        status = show_listing(&self, thorough);
    free(self.list.numbers);
    free(self.damaged);
    return command_exit(&checkpoint, status);
}

static int checkpoint_main(int argc, char **argv)
{
    checkpoint_settings settings = {.job = CORF_OPTIONS_INIT};
    command_parse(&checkpoint, argc, argv, &settings, NULL);
    if (settings.list != NULL && settings.verify != NULL)
        return options_complain(&checkpoint, "give --list or --verify, not both");
    const char *path = settings.list != NULL ? settings.list : settings.verify;
    if (path != NULL)
        return show(path, settings.verify != NULL);
    command_require_job(&checkpoint, &settings.job);
    return take_checkpoint(&settings.job);
}

const command checkpoint_command = {"checkpoint", checkpoint_main,
                                    "Save a job now, or list and verify its checkpoints"};
