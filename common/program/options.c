#include "common/program/options.h"

#include "common/base/base.h"
#include "common/program/printable.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_OPTIONS = 64, NAME_SIZE = 96, HELP_WIDTH = 80, HELP_INDENT = 6 };

typedef struct command_line {
    const program *program;
    int argc;
    char **argv;
    bool operand_ends_options;
    int operands;
    bool wants_help, wants_version;
    const char *values[MOST_OPTIONS]; /* from flags, by row of the table */
} command_line;

/* ---- Suggestions ---- */

/* The Levenshtein distance, ignoring letter case. `b` is shorter than NAME_SIZE. */
static size_t edit_distance(const char *a, const char *b)
{
    size_t length = strlen(b);
    size_t row[NAME_SIZE];
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (; *a; a++) {
        size_t diagonal = row[0]++;
        for (size_t j = 0; j < length; j++) {
            bool differs = tolower((unsigned char)*a) != tolower((unsigned char)b[j]);
            size_t inserted = MIN(row[j], row[j + 1]) + 1;
            size_t replaced = diagonal + differs;
            diagonal = row[j + 1];
            row[j + 1] = MIN(inserted, replaced);
        }
    }
    return row[length];
}

void suggestion_offer(suggestion *suggestion, const char *candidate)
{
    ASSERT(strlen(candidate) < NAME_SIZE);
    size_t length = strlen(suggestion->typed);
    size_t distance = edit_distance(suggestion->typed, candidate);
    bool is_part = length >= 3 && strstr(candidate, suggestion->typed);
    if (!is_part && distance > (length < 4 ? 1 : 2))
        return;
    if (!suggestion->best || distance < suggestion->distance) {
        suggestion->best = candidate;
        suggestion->distance = distance;
    }
}

/* ---- Help ---- */

/* Returns the name of an option's environment variable, or NULL if it has none. */
static const char *variable_of(const program *program, const option *option, char name[NAME_SIZE])
{
    if (option->variable || !program->prefix)
        return option->variable;
    snprintf(name, NAME_SIZE, "%s%s", program->prefix, option->name);
    for (char *c = name; *c; c++)
        *c = (char)(*c == '-' ? '_' : toupper((unsigned char)*c));
    return name;
}

/* Breaks long lines at spaces, and keeps the text's own line breaks. */
static void print_wrapped(const char *text, int indent)
{
    size_t room = (size_t)(HELP_WIDTH - indent);
    while (*text) {
        size_t length = strcspn(text, "\n");
        const char *space = length > room ? memrchr(text, ' ', room + 1) : NULL;
        if (space)
            length = (size_t)(space - text);
        printf("%*s%.*s\n", length ? indent : 0, "", (int)length, text);
        text += length + (text[length] != '\0');
    }
}

static void print_option(const program *program, const option *option)
{
    char buffer[NAME_SIZE];
    const char *variable = variable_of(program, option, buffer);
    printf("  --%s", option->name);
    if (option->argument)
        printf(" %s", option->argument);
    if (option->fallback)
        printf("  (default %s)", option->fallback);
    if (variable)
        printf("  [$%s]", variable);
    putchar('\n');
    print_wrapped(option->help, HELP_INDENT);
}

static void print_help(const program *program)
{
    printf("Usage: %s %s\n\n", program->name, program->usage);
    print_wrapped(program->about, 0);
    puts("\nOptions:");
    for (size_t i = 0; i < program->count; i++)
        print_option(program, &program->options[i]);
    puts("  --help, --version");
}

int options_complain(const program *program, const char *format, ...)
{
    char text[ERROR_TEXT_SIZE];
    FORMAT_ARGUMENTS(text, format);
    error_set("%s (see '%s --help')", text, program->name);
    print_error_line(program->name, error_text());
    return EXIT_USAGE;
}

/* ---- Parsing ---- */

static corf_status refuse_unknown(const program *program, const char *argument)
{
    char name[NAME_SIZE];
    const char *bare = argument + strspn(argument, "-");
    snprintf(name, sizeof name, "%.*s", (int)strcspn(bare, "="), bare);
    suggestion nearest = {.typed = name};
    for (size_t i = 0; i < program->count; i++)
        suggestion_offer(&nearest, program->options[i].name);
    suggestion_offer(&nearest, "help");
    suggestion_offer(&nearest, "version");
    if (nearest.best)
        return fail(CORF_INVALID, "unknown option '%s'; did you mean --%s?", argument,
                    nearest.best);
    return fail(CORF_INVALID, "unknown option '%s'", argument);
}

static const option *find_option(const program *program, const char *argument)
{
    if (strncmp(argument, "--", 2) != 0)
        return NULL;
    size_t length = strcspn(argument + 2, "=");
    for (size_t i = 0; i < program->count; i++) {
        const option *option = &program->options[i];
        if (strlen(option->name) == length && strncmp(option->name, argument + 2, length) == 0)
            return option;
    }
    return NULL;
}

/* Takes argv[*index], and the next argument too if that is its value. */
static corf_status take_option(command_line *line, int *index)
{
    const char *argument = line->argv[*index];
    const option *option = find_option(line->program, argument);
    if (!option)
        return refuse_unknown(line->program, argument);
    const char *equals = strchr(argument, '=');
    const char *value = "";
    if (equals)
        value = equals + 1;
    else if (option->type == OPTION_FLAG)
        value = "true";
    else if (*index + 1 < line->argc && strncmp(line->argv[*index + 1], "--", 2) != 0)
        value = line->argv[++*index];
    if (!*value)
        return fail(CORF_INVALID, "--%s needs a value", option->name);
    line->values[option - line->program->options] = value;
    return CORF_OK;
}

static corf_status take_arguments(command_line *line)
{
    bool options_ended = false;
    for (int index = 1; index < line->argc; index++) {
        char *argument = line->argv[index];
        if (options_ended || argument[0] != '-' || argument[1] == '\0') {
            line->argv[++line->operands] = argument;
            options_ended |= line->operand_ends_options;
        } else if (strcmp(argument, "--") == 0) {
            options_ended = true;
        } else if (strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0) {
            line->wants_help = true;
        } else if (strcmp(argument, "--version") == 0) {
            line->wants_version = true;
        } else {
            TRY(take_option(line, &index));
        }
    }
    if (line->operands + 1 < line->argc)
        line->argv[line->operands + 1] = NULL;
    return CORF_OK;
}

static corf_status fill_field(const program *program, const option *option, const char *flag_value,
                              void *settings)
{
    char buffer[NAME_SIZE];
    const char *variable = variable_of(program, option, buffer);
    const char *inherited = variable && !flag_value ? getenv(variable) : NULL;
    bool is_inherited = inherited && *inherited;
    const char *text = is_inherited ? inherited : flag_value;
    if (!text)
        text = option->fallback;
    if (!text || option_read_value(option, text, settings) == CORF_OK)
        return CORF_OK;
    if (is_inherited)
        return fail(CORF_INVALID, "$%s %s, not '%s'", variable, error_text(), text);
    return fail(CORF_INVALID, "--%s %s, not '%s'", option->name, error_text(), text);
}

static corf_status fill_settings(const command_line *line, void *settings, int *operands)
{
    const program *program = line->program;
    if (operands)
        *operands = line->operands;
    else if (line->operands > 0)
        return fail(CORF_INVALID, "unexpected argument '%s'", line->argv[1]);
    for (size_t i = 0; i < program->count; i++)
        TRY(fill_field(program, &program->options[i], line->values[i], settings));
    return CORF_OK;
}

static bool parse(command_line *line, void *settings, int *operands, int *exit_status)
{
    const program *program = line->program;
    ASSERT(program->count <= MOST_OPTIONS);
    corf_status status = take_arguments(line);
    *exit_status = EXIT_SUCCESS;
    if (line->wants_help)
        print_help(program);
    else if (line->wants_version)
        printf("%.*s %s\n", (int)strcspn(program->name, " "), program->name, PACKAGE_VERSION);
    else if (status != CORF_OK || fill_settings(line, settings, operands) != CORF_OK)
        *exit_status = options_complain(program, "%s", error_text());
    else
        return true;
    return false;
}

bool options_parse(const program *program, int argc, char **argv, void *settings, int *operands,
                   int *exit_status)
{
    command_line line = {.program = program, .argc = argc, .argv = argv};
    return parse(&line, settings, operands, exit_status);
}

bool options_parse_command(const program *program, int argc, char **argv, void *settings,
                           int *operands, int *exit_status)
{
    command_line line = {
        .program = program, .argc = argc, .argv = argv, .operand_ends_options = true};
    return parse(&line, settings, operands, exit_status);
}
