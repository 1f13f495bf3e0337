#include "tools/io/registry.h"

#include "common/base/text.h"
#include "tools/io/base/span.h"
#include "tools/io/bytes/input.h"
#include "tools/io/bytes/output.h"
#include "tools/io/formats/format.h"
#include "tools/io/rows/export.h"
#include "tools/io/rows/plain.h"

#include <string.h>
#include <unistd.h>

/* Formats are tried on a file's content in this order. */
#define FORMATS(ROW)                                                                               \
    ROW(corf)                                                                                      \
    ROW(npy)                                                                                       \
    ROW(npz)                                                                                       \
    ROW(safetensors)                                                                               \
    ROW(word2vec_binary)                                                                           \
    ROW(word2vec)                                                                                  \
    ROW(fasttext)                                                                                  \
    ROW(glove)                                                                                     \
    ROW(csv)                                                                                       \
    ROW(tsv)                                                                                       \
    ROW(paddle)

#define DECLARE(name) extern const format format_##name;
#define POINT_TO(name) &format_##name,
FORMATS(DECLARE)
static const format *const formats[] = {FORMATS(POINT_TO)};

/* ---- Finding a format ---- */

static bool strip_gz(text_span *name)
{
    if (name->size < 3 || !span_is_one_of((text_span){name->bytes + name->size - 3, 3}, ".gz"))
        return false;
    name->size -= 3;
    return true;
}

static corf_status by_name(const char *typed_name, const format **found)
{
    text_span name = span_of(typed_name);
    strip_gz(&name);
    char list[256] = "";
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        *found = formats[i];
        if (span_is_one_of(name, formats[i]->name))
            return CORF_OK;
        text_append(list, sizeof list, " %s", formats[i]->name);
    }
    return fail(CORF_INVALID, "no format is called %s; there are:%s", span_quote(name).text, list);
}

corf_status registry_check_name(const char *name)
{
    const format *found;
    return by_name(name, &found);
}

static text_span extension_of(const char *path)
{
    text_span name = span_of(basename(path));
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

static bool is_signed(const format *candidate)
{
    return candidate->magic != NULL || candidate->has_signature != NULL;
}

static const format *by_signature(const io_task *task, const file *input)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if ((formats[i]->magic != NULL && file_starts_with(input, formats[i]->magic)) ||
            (formats[i]->has_signature != NULL && formats[i]->has_signature(input)))
            return formats[i];
    /* If the extension promises a signature, that format's reader says best what is wrong. */
    const format *named = by_extension(task->path);
    return named != NULL && is_signed(named) ? named : NULL;
}

/* Extensions such as .txt, .vec and .bin stand for several formats, so only the content tells. */
static const format *by_text(const io_task *task, const file *input)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (formats[i]->trusts_extension && formats[i] == by_extension(task->path))
            return formats[i];
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (formats[i]->probe != NULL && cells_probe(task, input, formats[i]->probe))
            return formats[i];
    return NULL;
}

/* ---- Reading ---- */

/* `chosen` is NULL if the user has named no format. */
static corf_status read_input(io_task *task, const format *chosen, file *input, row_source **source)
{
    if (input->size == 0)
        return fail(CORF_INVALID, "the file is empty");
    if (chosen == NULL)
        chosen = by_signature(task, input);
    if (chosen == NULL || !is_signed(chosen))
        TRY(input_to_utf8(task, input));
    if (chosen == NULL)
        chosen = by_text(task, input);
    if (chosen == NULL)
        return fail(CORF_INVALID, "offset 0: this is not the start of a format that Corf reads");
    task->report.format = chosen->name;
    ASSERT((chosen->read == NULL) != (chosen->parse == NULL));
    if (chosen->read != NULL)
        return chosen->read(task, input, source);
    return row_parser_run(task, task->options.keys, row_parser_read_file, input, chosen->parse,
                          source);
}

static corf_status open_and_read(io_task *task, row_source **source)
{
    const format *chosen = NULL;
    if (task->options.format != NULL)
        TRY(by_name(task->options.format, &chosen));
    for (size_t i = 0; chosen == NULL && i < COUNT_OF(formats); i++)
        if (formats[i]->claims != NULL && formats[i]->claims(task))
            chosen = formats[i];
    if (chosen != NULL && chosen->claims != NULL) {
        task->report.format = chosen->name;
        return chosen->read(task, NULL, source);
    }
    file input;
    corf_status status = input_open(task, task->path, &input);
    if (status == CORF_OK)
        status = read_input(task, chosen, &input, source);
    file_close(&input);
    return status;
}

corf_status registry_read(io_task *task, row_source **source)
{
    ASSERT(task->direction == IO_LOADING);
    return task_blame_file(task, open_and_read(task, source));
}

/* ---- Writing ---- */

static corf_status choose_writer(const io_task *task, const format **chosen, bool *gzip)
{
    const char *typed_name = task->options.format;
    text_span path = span_of(task->path);
    text_span name = span_of(typed_name != NULL ? typed_name : "");
    *gzip = strip_gz(&path) || strip_gz(&name);
    if (typed_name != NULL)
        TRY(by_name(typed_name, chosen));
    else
        *chosen = extension_of(task->path).size == 0 ? &format_corf : by_extension(task->path);
    if (*chosen == NULL)
        return fail(CORF_INVALID,
                    "no format has the extension %s: use .corf, .safetensors, .npz, "
                    ".csv or the like, or give --format",
                    span_quote(extension_of(task->path)).text);
    if ((*chosen)->write == NULL)
        return fail(CORF_INVALID, "Corf reads the %s format but does not write it",
                    (*chosen)->name);
    if (task->options.vocab != NULL && !(*chosen)->writes_words)
        return fail(CORF_INVALID, "--vocab needs a format that has words, and %s has none",
                    (*chosen)->name);
    return CORF_OK;
}

static corf_status write_rows(io_task *task, const format *chosen, row_source *full_rows, file *out)
{
    row_source *plain = NULL;
    corf_status status = chosen->writes_full_rows ? CORF_OK : plain_source(task, full_rows, &plain);
    if (status == CORF_OK)
        status = chosen->write(task, plain != NULL ? plain : full_rows, out);
    source_free(plain);
    return status;
}

corf_status registry_write(io_task *task, row_source *source)
{
    ASSERT(task->direction == IO_SAVING);
    const table_spec *spec = source->layout.spec;
    const format *chosen;
    bool gzip;
    TRY(task_blame_file(task, choose_writer(task, &chosen, &gzip)));
    if (spec->dense && (task->options.since_step != 0 || task->options.vocab != NULL))
        return fail(CORF_INVALID,
                    "--since-step and --vocab are for sparse tables, and this one is dense");
    export_filter filter = export_open(task, source, chosen->writes_full_rows);
    output out;
    file *content;
    corf_status status = output_open(task, gzip, chosen->seeks, &out, &content);
    if (status == CORF_OK && (gzip || chosen->is_binary) && isatty(out.target.fd))
        status = fail(CORF_INVALID, "this would write binary data to a terminal: redirect it, or "
                                    "give --format csv");
    if (status == CORF_OK)
        status = write_rows(task, chosen, &filter.source, content);
    if (status == CORF_OK)
        status = output_commit(task, &out);
    output_close(&out);
    export_close(&filter);
    task->report.format = chosen->name;
    task->report.rows = spec->dense ? spec->values : filter.count;
    return filter.has_table_failed ? status : task_blame_file(task, status);
}

bool registry_kept_everything(const io_task *task, const row_layout *layout)
{
    const format *written;
    return layout->row_bytes == layout->dim * sizeof(float) ||
           (by_name(task->report.format, &written) == CORF_OK && written->writes_full_rows);
}
