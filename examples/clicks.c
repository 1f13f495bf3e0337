#include "clicks.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "support.h"
#include "text.h"

static void add_feature(struct clicks *data, int field, const void *name, size_t size, double value)
{
    if (data->features == data->feature_capacity) {
        data->feature_capacity = 2 * data->feature_capacity + 1024;
        data->keys = resize(data->keys, data->feature_capacity, sizeof *data->keys);
        data->values = resize(data->values, data->feature_capacity, sizeof *data->values);
        data->fields = resize(data->fields, data->feature_capacity, sizeof *data->fields);
    }
    data->keys[data->features] = corf_key(name, size, (uint64_t)field);
    data->values[data->features] = (float)value;
    data->fields[data->features] = (uint8_t)field;
    data->features++;
}

/* Makes a sample of the bias and the features added since the last sample. */
static void end_sample(struct clicks *data, bool label)
{
    add_feature(data, 0, "bias", strlen("bias"), 1);
    if (data->samples == data->sample_capacity) {
        data->sample_capacity = 2 * data->sample_capacity + 1024;
        data->labels = resize(data->labels, data->sample_capacity, sizeof *data->labels);
        data->starts = resize(data->starts, data->sample_capacity + 1, sizeof *data->starts);
        data->starts[0] = 0;
    }
    data->labels[data->samples++] = label;
    data->starts[data->samples] = data->features;
}

void clicks_free(struct clicks *data)
{
    free(data->labels);
    free(data->starts);
    free(data->keys);
    free(data->values);
    free(data->fields);
}

/* ---- Files ---- */

static bool read_label(const struct text *text, char **cursor)
{
    const char *field = text_field(text, cursor);
    double label;
    if (!parse_number(field, &label) || (label != 0 && fabs(label) != 1))
        text_fail(text, "the label is \"%.40s\", not 1, 0 or -1", field);
    return label > 0;
}

static bool parse_integer(const char *field, int64_t *integer)
{
    double number;
    if (!parse_number(field, &number) || number != floor(number) || fabs(number) >= 0x1p53)
        return false;
    *integer = (int64_t)number;
    return true;
}

/* A label, 13 counts and 26 tokens. Counts are put in buckets; "missing" is a token like any. */
static void read_criteo(struct clicks *data, const struct text *text)
{
    enum { COUNTS = 13 };
    char *cursor = text->line;
    bool label = read_label(text, &cursor);
    for (int column = 1; column < FIELDS; column++) {
        const char *field = text_field(text, &cursor);
        int64_t count;
        if (!field)
            text_fail(text, "Criteo's format has %d columns, and this line has %d", FIELDS, column);
        if (column > COUNTS || !*field) {
            add_feature(data, column, field, strlen(field), 1);
        } else if (parse_integer(field, &count)) {
            int64_t bucket = count > 2 ? 3 + (int64_t)pow(log((double)count), 2) : count;
            add_feature(data, column, &bucket, sizeof bucket, 1);
        } else {
            text_fail(text, "column %d is \"%.40s\", not a whole number", column + 1, field);
        }
    }
    for (const char *field; (field = text_field(text, &cursor));)
        if (*field)
            text_fail(text, "Criteo's format has %d columns, and this line has more", FIELDS);
    end_sample(data, label);
}

/* A label and any number of index:value pairs. */
static void read_libsvm(struct clicks *data, const struct text *text)
{
    char *cursor = text->line;
    bool label = read_label(text, &cursor);
    for (char *pair; (pair = text_field(text, &cursor)) && *pair != '#';) {
        char *end;
        errno = 0;
        uint64_t index = strtoull(pair, &end, 10);
        double value;
        if (strncmp(pair, "qid:", strlen("qid:")) == 0)
            continue;
        if (!isdigit((unsigned char)*pair) || errno || *end != ':' ||
            !parse_number(end + 1, &value))
            text_fail(text, "\"%.40s\" is not libsvm's index:value", pair);
        add_feature(data, 1 + (int)(index % (FIELDS - 1)), &index, sizeof index, value);
    }
    end_sample(data, label);
}

/* Whether the line begins with one word, followed by nothing or by a pair. */
static bool looks_like_libsvm(const char *line)
{
    line += strspn(line, " \t");
    line += strcspn(line, " \t,;|:");
    line += strspn(line, " \t");
    return !*line || *line == '#' || line[strcspn(line, " \t,;|:")] == ':';
}

/* Such a line is a sample even if its label is no number. */
static bool has_pair(const char *line)
{
    const char *colon = strchr(line, ':');
    return looks_like_libsvm(line) && colon && colon > line && isdigit((unsigned char)colon[-1]);
}

void clicks_read(struct clicks *data, const char *path)
{
    void (*read_sample)(struct clicks *, const struct text *) = NULL;
    struct text text;
    text_open(&text, path);
    while (text_next(&text)) {
        if (!read_sample && looks_like_libsvm(text.line))
            text.separator = " ";
        if (text_is_heading(&text) && !has_pair(text.line)) {
            data->headings++;
            continue;
        }
        if (!read_sample) {
            bool libsvm = looks_like_libsvm(text.line);
            read_sample = libsvm ? read_libsvm : read_criteo;
            data->format = libsvm ? "libsvm" : "Criteo";
        }
        read_sample(data, &text);
        text.fixed = true;
    }
    text_close(&text);
    if (data->samples == 0)
        die(EXIT_FAILURE, "%s: no samples in Criteo's or libsvm's format", path);
}

/* ---- The planted model ---- */

/* What the model holds for a feature: a number that depends only on its key and on `which`. */
static double planted(uint64_t key, uint64_t which)
{
    uint64_t state = corf_key(&key, sizeof key, which);
    return random_bell(&state);
}

void clicks_plant(struct clicks *data, size_t samples, uint32_t seed)
{
    enum { USED_FIELDS = 16, PAIRED_FIELDS = 6, ALONE = 0, IN_A_PAIR = 1 };
    uint64_t state = (uint64_t)seed << 32;
    data->format = "planted";
    while (data->samples < samples) {
        const size_t first = data->features;
        double logit = -1.5;
        for (int field = 1; field <= USED_FIELDS; field++) {
            /* As in real logs, a few tokens are common and most are rare. */
            uint64_t token = (uint64_t)exp2(random_unit(&state) * (3 + field));
            add_feature(data, field, &token, sizeof token, 1);
            logit += 0.4 * planted(data->keys[data->features - 1], ALONE);
        }
        for (size_t i = first; i < first + PAIRED_FIELDS; i += 2)
            logit += planted(data->keys[i], IN_A_PAIR) * planted(data->keys[i + 1], IN_A_PAIR);
        end_sample(data, random_unit(&state) < 1 / (1 + exp(-logit)));
    }
}
