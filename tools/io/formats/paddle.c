/* A sparse table that Paddle's parameter server saved: a folder of text files named
 * part-SERVER-SHARD, perhaps gzipped, whose lines are
 *
 *   key slot unseen_days delta_score show click w state[a] x[D] state[b]
 *
 * The last two are there only once they are allocated. The row is w, then x or zeros. Nothing in
 * the files gives D or the rule, which a and b depend on. */
#include "tools/io/format.h"
#include "tools/io/input.h"
#include "tools/io/number.h"
#include "tools/io/parsed.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { W_CELL = 6 };

typedef struct paddle_rule {
    const char *name;
    uint32_t fixed, per_value; /* its state for n values is fixed + per_value * n */
} paddle_rule;

static const paddle_rule rules[] = {
    {"sgd", 0, 0}, {"adagrad", 1, 0}, {"std-adagrad", 0, 1}, {"adam", 2, 2}};

static const paddle_rule *find_rule(const char *name)
{
    for (size_t i = 0; name != NULL && i < COUNT_OF(rules); i++)
        if (span_is_one_of(span_of(name), rules[i].name))
            return &rules[i];
    return NULL;
}

static bool is_folder(const char *path)
{
    struct stat about;
    return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

static bool is_part_name(const char *name)
{
    if (!span_starts_with(span_of(name), "part-"))
        return false;
    const char *server = name + strlen("part-");
    const char *shard = server + strspn(server, "0123456789");
    if (*shard++ != '-')
        return false;
    const char *rest = shard + strspn(shard, "0123456789");
    return rest > shard && (*rest == '\0' || strcmp(rest, ".gz") == 0);
}

static int is_part(const struct dirent *entry)
{
    return is_part_name(entry->d_name);
}

bool paddle_is_meant(const task *job)
{
    return job->options.paddle_rule != NULL || job->options.paddle_dim != 0 ||
           is_folder(job->path) || is_part_name(basename(job->path));
}

static corf_status add_row(parsed_rows *rows, const paddle_rule *rule, const cells *line,
                           uint64_t place)
{
    size_t width = rows->dim - 1;
    size_t short_count = W_CELL + 1 + rule->fixed + rule->per_value;
    size_t long_count = short_count + width + rule->fixed + rule->per_value * width;
    if (line->count != short_count && line->count != long_count)
        return fail(CORF_INVALID,
                    "it has %zu fields, where %s with an embedx_dim of %zu gives %zu "
                    "or %zu: check --paddle-rule and --paddle-dim",
                    line->count, rule->name, width, short_count, long_count);
    number parsed;
    for (size_t i = 1; i < line->count; i++)
        if (!number_parse(line->at[i], &parsed))
            return fail(CORF_INVALID, "%s is not a number", span_quote(line->at[i]).text);
    memset(rows->row, 0, rows->dim * sizeof *rows->row);
    TRY(parsed_read_values(rows, &line->at[W_CELL], 0, 1, place));
    if (line->count == long_count)
        TRY(parsed_read_values(rows, &line->at[short_count], 1, width, place));
    return parsed_keep(rows, &line->at[0], place);
}

static corf_status parse_lines(parsed_rows *rows, lines *text, cells *line)
{
    const paddle_rule *rule = find_rule(rows->job->options.paddle_rule);
    for (;;) {
        TRY(cells_next(line, text, ' '));
        TRY(add_row(rows, rule, line, text->number));
    }
}

static corf_status parse_part(parsed_rows *rows, const char *path)
{
    file input;
    corf_status status = input_open(rows->job, path, &input);
    if (status == CORF_OK)
        status = input_narrow(rows->job, &input);
    if (status == CORF_OK)
        status = parsed_read_file(rows, &input, parse_lines);
    file_close(&input);
    return status;
}

static corf_status parse_folder(parsed_rows *rows, struct dirent **parts, int count)
{
    for (int i = 0; i < count; i++) {
        char path[PATH_MAX + NAME_MAX + 2];
        snprintf(path, sizeof path, "%s/%s", rows->job->path, parts[i]->d_name);
        corf_status status = parse_part(rows, path);
        if (status != CORF_OK)
            return fail_within(status, "%s", parts[i]->d_name);
    }
    return CORF_OK;
}

static corf_status prepare(parsed_rows *rows)
{
    const task *job = rows->job;
    uint64_t dim =
        job->options.paddle_dim != 0 ? job->options.paddle_dim + UINT64_C(1) : job->sparse_dim;
    if (find_rule(job->options.paddle_rule) == NULL || dim == 0)
        return fail(CORF_INVALID,
                    "Paddle's files do not describe themselves: give --paddle-rule "
                    "(sgd, adagrad, std-adagrad or adam) and --paddle-dim (its embedx_dim)");
    rows->keys = key_reader_make(CORF_KEYS_INT, 0);
    return parsed_set_dim(rows, dim);
}

static corf_status parse(parsed_rows *rows, void *context)
{
    (void)context;
    if (!is_folder(rows->job->path)) {
        TRY(prepare(rows));
        return parse_part(rows, rows->job->path);
    }
    struct dirent **parts;
    int count = scandir(rows->job->path, &parts, is_part, versionsort);
    if (count < 0)
        return file_fail(&FILE_CLOSED, "open");
    corf_status status = count > 0
                             ? prepare(rows)
                             : fail(CORF_INVALID, "this is a folder, and it has none of the files "
                                                  "part-SERVER-SHARD of a Paddle table");
    if (status == CORF_OK)
        status = parse_folder(rows, parts, count);
    for (int i = 0; i < count; i++)
        free(parts[i]);
    free((void *)parts);
    return status;
}

static corf_status read_paddle(task *job, file *input, source **rows)
{
    (void)input;
    return parsed_source(job, parse, NULL, rows);
}

const format format_paddle = {
    .name = "paddle",
    .extensions = "",
    .read = read_paddle,
};
