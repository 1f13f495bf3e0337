#include "tools/dump_checkpoint.h"

#include "common/text.h"
#include "kvstore/checkpoint_rows.h"
#include "tools/io/format.h"
#include "tools/saved_folder.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct saved_table {
    source source;
    const task *job;
    table_spec spec;
    uint32_t number;
    checkpoint_load load;
    checkpoint_rows *rows;
} saved_table;

/* Not before the first row is wanted, so that a mistake in the options is found at once. */
static corf_status open_rows(saved_table *self)
{
    file scratch;
    TRY(checkpoint_load_check(&self->load));
    TRY(file_spool(self->job, &scratch));
    corf_status status = checkpoint_rows_open(
        &self->load, &self->spec, self->job->options.since_step, scratch.fd, &self->rows);
    file_close(&scratch);
    return status;
}

static corf_status next_saved(source *base, piece *rows)
{
    saved_table *self = (saved_table *)base;
    if (self->rows == NULL)
        TRY(open_rows(self));
    return checkpoint_rows_next(self->rows, &rows->keys, &rows->rows, &rows->count);
}

static corf_status find_table(saved_table *self, const Checkpoint__Manifest *manifest,
                              const char *name)
{
    char others[SENTENCE_SIZE] = "";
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
    TRY(saved_folder_open("corf dump", from, dir, number));
    if (*number == 0)
        TRY(checkpoint_folder_latest(dir->text, number));
    return *number != 0 ? CORF_OK : fail(CORF_NOT_FOUND, "%s holds no checkpoint", from);
}

corf_status dump_checkpoint(task *job, const char *from, const char *table,
                            const atomic_bool *interrupted, bool *dense)
{
    file_path dir;
    uint64_t number;
    checkpoint_chain chain;
    TRY(find_checkpoint(from, &dir, &number));
    TRY(checkpoint_chain_read(dir.text, number, &chain));
    const Checkpoint__Manifest *manifest = chain.links[chain.count - 1];
    saved_folder_warn_if_inexact("corf dump", manifest);
    saved_table self = {
        .job = job,
        .load = {.dir = dir.text,
                 .chain = &chain,
                 .table = &self.number,
                 .interrupted = interrupted},
    };
    corf_status status = find_table(&self, manifest, table);
    if (status == CORF_OK) {
        *dense = self.spec.dense;
        job->report.step = manifest->job->global_step;
        self.source = (source){layout_of_table(&self.spec), next_saved, NULL};
        status = format_write(job, &self.source);
    }
    checkpoint_rows_free(self.rows);
    checkpoint_chain_free(&chain);
    return status;
}
