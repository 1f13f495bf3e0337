#include "text.h"

#include <errno.h>
#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support.h"

static const char BYTE_ORDER_MARK[] = "\xEF\xBB\xBF";

void text_open(struct text *text, const char *path)
{
    *text = (struct text){.path = path, .capacity = 1024, .file = gzopen(path, "rb")};
    if (!text->file)
        die(EXIT_FAILURE, "%s: %s", path, strerror(errno));
    text->line = resize(NULL, text->capacity, 1);
}

void text_close(struct text *text)
{
    gzclose(text->file);
    free(text->line);
}

void text_fail(const struct text *text, const char *format, ...)
{
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    die(EXIT_FAILURE, "%s:%zu: %s%s", text->path, text->number, message,
        text->fixed ? "" : " (if this line is a title, begin it with \"# \")");
}

/* The next byte, with '\n' for any system's line ending, or EOF at the true end of the file. */
static int read_byte(struct text *text)
{
    int byte = gzgetc(text->file);
    if (byte == '\r') {
        byte = gzgetc(text->file);
        if (byte != '\n' && byte != EOF)
            gzungetc(byte, text->file);
        return '\n';
    }
    if (byte == 0)
        die(EXIT_FAILURE, "%s:%zu: a NUL byte: the file must be UTF-8 text, plain or gzipped, %s",
            text->path, text->number, "not UTF-16 or another binary format");
    if (byte == EOF) {
        int error;
        gzerror(text->file, &error);
        if (error != Z_OK)
            die(EXIT_FAILURE, "%s:%zu: %s", text->path, text->number,
                error == Z_ERRNO ? strerror(errno) : "the gzip data is damaged or cut short");
    }
    return byte;
}

static bool read_line(struct text *text)
{
    text->number++;
    size_t length = 0;
    int byte;
    while ((byte = read_byte(text)) != EOF && byte != '\n') {
        if (length + 1 == text->capacity) {
            text->capacity *= 2;
            text->line = resize(text->line, text->capacity, 1);
        }
        text->line[length++] = (char)byte;
        if (length == strlen(BYTE_ORDER_MARK) && memcmp(text->line, BYTE_ORDER_MARK, length) == 0)
            length = 0;
    }
    text->line[length] = '\0';
    return byte != EOF || length > 0;
}

/* Outside quotes, a tab is never part of a name. With no tab, the first candidate is the one. */
static const char *guess_separator(const char *line)
{
    static const char *const separators[] = {"::", ",", ";", "|"};
    const char *first = NULL;
    bool quoted = false;
    for (const char *c = line; *c; c++) {
        quoted ^= *c == '"';
        if (!quoted && *c == '\t')
            return "\t";
        for (size_t i = 0; !quoted && !first && i < sizeof separators / sizeof *separators; i++)
            if (strncmp(c, separators[i], strlen(separators[i])) == 0)
                first = separators[i];
    }
    return first ? first : " ";
}

bool text_next(struct text *text)
{
    while (read_line(text)) {
        /* A spreadsheet writes an empty row as its separators. */
        bool empty = text->line[strspn(text->line, " \t,;\"")] == '\0';
        bool comment = text->line[0] == '#' && strchr(" #", text->line[1]);
        if (empty || comment)
            continue;
        if (!text->fixed)
            text->separator = guess_separator(text->line);
        return true;
    }
    return false;
}

/* Moves the quoted text at `field` over its opening quote. Returns where the line goes on. */
static char *unquote(const struct text *text, char *field)
{
    char *from = field + 1;
    while (*from != '"' || from[1] == '"') {
        if (!*from)
            text_fail(text, "a quote is not closed");
        from += *from == '"';
        *field++ = *from++;
    }
    memset(field, ' ', (size_t)(from + 1 - field));
    return from + 1;
}

char *text_field(const struct text *text, char **cursor)
{
    bool blanks = text->separator[0] == ' ';
    if (!*cursor)
        return NULL;
    char *field = *cursor + strspn(*cursor, blanks ? " \t" : " ");
    if (blanks && !*field)
        return NULL;

    char *rest = *field == '"' ? unquote(text, field) : field;
    char *end = blanks ? strpbrk(rest, " \t") : strstr(rest, text->separator);
    *cursor = end ? end + strlen(text->separator) : NULL;
    if (!end)
        end = rest + strlen(rest);
    while (end > field && end[-1] == ' ')
        end--;
    *end = '\0';
    return field;
}

char *text_copy_line(const struct text *text)
{
    size_t size = strlen(text->line) + 1;
    return memcpy(resize(NULL, size, 1), text->line, size);
}

bool text_is_heading(const struct text *text)
{
    if (text->fixed)
        return false;
    char *copy = text_copy_line(text);
    char *cursor = copy;
    const char *field;
    double number;
    do
        field = text_field(text, &cursor);
    while (field && !parse_number(field, &number));
    free(copy);
    return !field;
}

bool parse_number(const char *field, double *value)
{
    char *end;
    *value = strtod(field, &end);
    return end != field && !*end && fabs(*value) <= FLT_MAX;
}
