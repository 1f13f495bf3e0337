/* This is a sparse table that Paddle's parameter server saved. It is a folder of text files named
 * part-SERVER-SHARD, perhaps gzipped, whose lines are
 *
 *   key slot unseen_days delta_score show click w state[a] x[D] state[b]
 *
 * The last two are there only once they are allocated. The row is w, then x or zeros. Nothing in
 * the files gives D or the rule, which a and b depend on. */
#include "tools/io/base/number.h"
#include "tools/io/bytes/input.h"
#include "tools/io/formats/format.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { W_CELL = 6 };

typedef struct paddle_rule {
    const char *name;
    uint32_t fixed, per_value; /* The state of n values has fixed + per_value * n numbers. */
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
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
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

static bool claims(const io_task *task)
{
    return task->options.paddle_rule != NULL || task->options.paddle_dim != 0 ||
           is_folder(task->path) || is_part_name(basename(task->path));
}

static corf_status add_row(row_parser *parser, const paddle_rule *rule, const cells *line,
                           uint64_t place)
{
    size_t width = parser->dim - 1;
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
    memset(parser->row, 0, parser->dim * sizeof *parser->row);
    TRY(row_parser_read_values(parser, &line->at[W_CELL], 0, 1, place));
    if (line->count == long_count)
        TRY(row_parser_read_values(parser, &line->at[short_count], 1, width, place));
    return row_parser_keep(parser, &line->at[0], place);
}

static corf_status parse_lines(row_parser *parser, lines *text, cells *line)
{
    const paddle_rule *rule = find_rule(parser->task->options.paddle_rule);
    for (;;) {
        TRY(cells_next(line, text, ' '));
        TRY(add_row(parser, rule, line, text->number));
    }
}

static corf_status parse_part(row_parser *parser, const char *path, line_parser *parse)
{
    file input;
    corf_status status = input_open(parser->task, path, &input);
    if (status == CORF_OK)
        status = input_to_utf8(parser->task, &input);
    if (status == CORF_OK)
        status = row_parser_read_file(parser, &input, parse);
    file_close(&input);
    return status;
}

static corf_status prepare(row_parser *parser)
{
    const io_task *task = parser->task;
    uint64_t dim =
        task->options.paddle_dim != 0 ? task->options.paddle_dim + UINT64_C(1) : task->sparse_dim;
    if (find_rule(task->options.paddle_rule) == NULL || dim == 0)
        return fail(CORF_INVALID,
                    "Paddle's files do not describe themselves: give --paddle-rule "
                    "(sgd, adagrad, std-adagrad or adam) and --paddle-dim (its embedx_dim)");
    return row_parser_set_dim(parser, dim);
}

static corf_status walk_parts(row_parser *parser, file *input, line_parser *parse)
{
    (void)input;
    if (!is_folder(parser->task->path)) {
        TRY(prepare(parser));
        return parse_part(parser, parser->task->path, parse);
    }
    struct dirent **parts;
    int count = scandir(parser->task->path, &parts, is_part, versionsort);
    if (count < 0)
        return file_fail(&FILE_CLOSED, "open");
    corf_status status = count > 0
                             ? prepare(parser)
                             : fail(CORF_INVALID, "this is a folder, and it has none of the files "
                                                  "part-SERVER-SHARD of a Paddle table");
    for (int i = 0; i < count; i++) {
        char path[PATH_MAX + NAME_MAX + 2];
        snprintf(path, sizeof path, "%s/%s", parser->task->path, parts[i]->d_name);
        if (status == CORF_OK)
            status = fail_within(parse_part(parser, path, parse), "%s", parts[i]->d_name);
        free(parts[i]);
    }
    free((void *)parts);
    return status;
}

static corf_status read_paddle(io_task *task, file *input, row_source **source)
{
    return row_parser_run(task, CORF_KEYS_INT, walk_parts, input, parse_lines, source);
}

const format format_paddle = {
    .name = "paddle",
    .extensions = "",
    .claims = claims,
    .read = read_paddle,
};
