#include "tools/io/format.h"

#include "tools/io/input.h"
#include "tools/io/output.h"
#include "tools/io/plain.h"
#include "tools/io/span.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* In the order in which they are tried on a file's content. */
static const format *const formats[] = {
    &format_corf,     &format_npy,      &format_npz,   &format_safetensors, &format_word2vec_binary,
    &format_word2vec, &format_fasttext, &format_glove, &format_csv,         &format_tsv,
    &format_paddle,
};

static bool strip_gz(span *name)
{
    if (name->size < 3 || !span_is_one_of((span){name->bytes + name->size - 3, 3}, ".gz"))
        return false;
    name->size -= 3;
    return true;
}

static corf_status by_name(const char *given, const format **found)
{
    span name = span_of(given);
    strip_gz(&name);
    char list[256];
    size_t size = 0;
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        *found = formats[i];
        if (span_is_one_of(name, formats[i]->name))
            return CORF_OK;
        size += (size_t)snprintf(list + size, sizeof list - size, " %s", formats[i]->name);
    }
    return fail(CORF_INVALID, "no format is called %s; there are:%s", span_quote(name).text, list);
}

corf_status format_check_name(const char *name)
{
    const format *found;
    return by_name(name, &found);
}

static span extension_of(const char *path)
{
    span name = span_of(basename(path));
    strip_gz(&name);
    const char *dot = memrchr(name.bytes, '.', name.size);
    return dot == NULL ? span_of("") : span_between(dot + 1, span_end(name));
}

static const format *by_extension(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (span_is_one_of(extension_of(path), formats[i]->extensions))
            return formats[i];
    return NULL;
}

static const format *by_content(const task *job, file *input, bool signed_content)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (formats[i]->signed_content == signed_content && formats[i]->recognise != NULL &&
            formats[i]->recognise(job, input))
            return formats[i];
    return NULL;
}

/* Names such as .txt, .vec and .bin stand for several formats, so only content tells. */
static const format *recognise_text(const task *job, file *input)
{
    const format *named = by_extension(job->path);
    if (named == &format_csv || named == &format_tsv)
        return named;
    return by_content(job, input, false);
}

static corf_status read_input(task *job, const format *chosen, file *input, source **rows)
{
    if (input->size == 0)
        return fail(CORF_INVALID, "the file is empty");
    if (chosen == NULL)
        chosen = by_content(job, input, true);
    const format *named = by_extension(job->path);
    if (chosen == NULL && named != NULL && named->signed_content)
        chosen = named; /* its reader says best what is wrong */
    if (chosen == NULL || !chosen->signed_content)
        TRY(input_narrow(job, input));
    if (chosen == NULL)
        chosen = recognise_text(job, input);
    if (chosen == NULL)
        return fail(CORF_INVALID, "offset 0: this is not the start of a format that Corf reads");
    job->report.format = chosen->name;
    return chosen->read(job, input, rows);
}

static corf_status open_and_read(task *job, source **rows)
{
    const format *chosen = NULL;
    if (job->options.format != NULL)
        TRY(by_name(job->options.format, &chosen));
    if (chosen == &format_paddle || (chosen == NULL && paddle_is_meant(job))) {
        job->report.format = format_paddle.name;
        return format_paddle.read(job, NULL, rows); /* it opens a folder's files itself */
    }
    file input;
    corf_status status = input_open(job, job->path, &input);
    if (status == CORF_OK)
        status = read_input(job, chosen, &input, rows);
    file_close(&input);
    return status;
}

corf_status format_read(task *job, source **rows)
{
    return task_blame_file(job, open_and_read(job, rows));
}

static corf_status choose_writer(const task *job, const format **chosen, bool *gzip)
{
    const char *given = job->options.format;
    span path = span_of(job->path);
    span name = span_of(given != NULL ? given : "");
    *gzip = strip_gz(&path) || strip_gz(&name);
    if (given != NULL)
        TRY(by_name(given, chosen));
    else
        *chosen = extension_of(job->path).size == 0 ? &format_corf : by_extension(job->path);
    if (*chosen == NULL)
        return fail(CORF_INVALID,
                    "no format has the extension %s: use .corf, .safetensors, .npz, "
                    ".csv or the like, or give --format",
                    span_quote(extension_of(job->path)).text);
    if ((*chosen)->write == NULL)
        return fail(CORF_INVALID, "Corf reads the %s format but does not write it",
                    (*chosen)->name);
    if (job->options.vocab != NULL && !(*chosen)->words)
        return fail(CORF_INVALID, "--vocab needs a format that has words, and %s has none",
                    (*chosen)->name);
    return CORF_OK;
}

static corf_status write_rows(task *job, const format *chosen, source *whole, file *out)
{
    if (chosen->whole_rows)
        return chosen->write(job, whole, out);
    source *plain;
    TRY(plain_source(job, whole, &plain));
    corf_status status = chosen->write(job, plain, out);
    source_free(plain);
    return status;
}

/* Counts the rows that pass, for the report and for progress. */
typedef struct metered_rows {
    source source;
    source *inner;
    const task *job;
    uint64_t count;
    bool failed; /* `inner` did */
} metered_rows;

static corf_status next_metered(source *base, piece *rows)
{
    metered_rows *self = (metered_rows *)base;
    const layout *shape = &base->layout;
    uint64_t total = shape->spec->dense ? shape->spec->blocks : self->job->expected_rows;
    TRY(task_progress(self->job, "saving", self->count * shape->row_bytes,
                      total >= self->count ? total * shape->row_bytes : 0));
    corf_status status = self->inner->next(self->inner, rows);
    self->failed = status != CORF_OK;
    self->count += self->failed ? 0 : rows->count;
    return status;
}

corf_status format_write(task *job, source *rows)
{
    job->saving = true;
    const table_spec *spec = rows->layout.spec;
    const format *chosen;
    bool gzip;
    TRY(task_blame_file(job, choose_writer(job, &chosen, &gzip)));
    if (spec->dense && (job->options.since_step != 0 || job->options.vocab != NULL))
        return fail(CORF_INVALID,
                    "--since-step and --vocab are for sparse tables, and this one is dense");
    metered_rows metered = {{rows->layout, next_metered, NULL}, rows, job, 0, false};
    output out;
    file *content;
    corf_status status = output_open(job, gzip, chosen->seeks, &out, &content);
    if (status == CORF_OK && (gzip || chosen->binary) && isatty(out.target.fd))
        status = fail(CORF_INVALID, "this would write binary data to a terminal: redirect it, or "
                                    "give --format csv");
    if (status == CORF_OK)
        status = write_rows(job, chosen, &metered.source, content);
    if (status == CORF_OK)
        status = output_commit(job, &out);
    output_close(&out);
    job->report.format = chosen->name;
    job->report.rows = spec->dense ? spec->values : metered.count;
    return metered.failed ? status : task_blame_file(job, status);
}
