#include "ratings.h"

#include <stdlib.h>
#include <string.h>

#include "support.h"
#include "text.h"

static void add(struct ratings *data, uint64_t user, uint64_t item, double value)
{
    if (data->count == data->capacity) {
        data->capacity = 2 * data->capacity + 1024;
        data->users = resize(data->users, data->capacity, sizeof *data->users);
        data->items = resize(data->items, data->capacity, sizeof *data->items);
        data->values = resize(data->values, data->capacity, sizeof *data->values);
    }
    data->users[data->count] = user;
    data->items[data->count] = item;
    data->values[data->count] = (float)value;
    data->count++;
}

void ratings_free(struct ratings *data)
{
    free(data->users);
    free(data->items);
    free(data->values);
}

void ratings_shuffle(struct ratings *data)
{
    struct ratings shuffled = {.headings = data->headings};
    uint64_t state = 0;
    for (size_t left = data->count; left > 0; left--) {
        size_t i = random_bits(&state) % left;
        add(&shuffled, data->users[i], data->items[i], data->values[i]);
        data->users[i] = data->users[left - 1];
        data->items[i] = data->items[left - 1];
        data->values[i] = data->values[left - 1];
    }
    ratings_free(data);
    *data = shuffled;
}

void ratings_move(struct ratings *data, size_t count, struct ratings *to)
{
    data->count -= count;
    for (size_t i = data->count; i < data->count + count; i++)
        add(to, data->users[i], data->items[i], data->values[i]);
}

/* ---- Files ---- */

enum { USER, ITEM, RATING, ROLES, NOWHERE = -1 };

static const char *const ROLE_NAMES[ROLES] = {"user", "item", "rating"};

/* The role that a column's name suggests, or NOWHERE. "user_rating" is a rating. */
static int role_of(const char *name)
{
    static const struct {
        const char *word;
        int role;
    } words[] = {{"rating", RATING}, {"score", RATING}, {"stars", RATING}, {"user", USER},
                 {"customer", USER}, {"item", ITEM},    {"movie", ITEM},   {"product", ITEM}};
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        if (strcasestr(name, words[i].word))
            return words[i].role;
    return NOWHERE;
}

/* What the last line above the data says about the columns. */
struct header {
    const char *separator; /* NULL: there is no such line */
    int columns[ROLES];    /* the first that it suggests for each role */
    int named;             /* how many roles it has a column for */
    int width;             /* in columns */
};

static struct header read_header(const struct text *text)
{
    struct header header = {text->separator, {NOWHERE, NOWHERE, NOWHERE}, 0, 0};
    char *copy = text_copy_line(text);
    char *cursor = copy;
    for (const char *name; (name = text_field(text, &cursor)); header.width++) {
        int role = role_of(name);
        if (role != NOWHERE && header.columns[role] == NOWHERE) {
            header.columns[role] = header.width;
            header.named++;
        }
    }
    free(copy);
    return header;
}

/* A title, such as "User ratings of movies", is not split as the data is. */
static bool describes(const struct header *header, const struct text *text)
{
    bool only_names = header->named == ROLES && header->width == ROLES;
    return only_names || (header->named > 0 && strcmp(header->separator, text->separator) == 0);
}

/* Below a true header comes data, even if its rating is no number. */
static bool skip_heading(const struct text *text, struct header *header)
{
    if (!text_is_heading(text))
        return false;
    struct header next = read_header(text);
    if (describes(header, text) && header->named > 1 && next.named < header->named)
        return false;
    *header = next;
    return true;
}

/* A header that names all three columns decides. Any other must agree with the usual order. */
static void choose_columns(const struct text *text, const struct header *header, int columns[ROLES])
{
    for (int role = 0; role < ROLES; role++) {
        int named = describes(header, text) ? header->columns[role] : NOWHERE;
        if (header->named < ROLES && named != NOWHERE && named != role)
            die(EXIT_FAILURE,
                "%s: the header has the %s in column %d; name all of the columns "
                "user, item and rating, or put them first in that order",
                text->path, ROLE_NAMES[role], named + 1);
        columns[role] = named != NOWHERE ? named : role;
    }
}

/* A data frame may write the name 12 as 12.0. */
static uint64_t key_of(const char *name)
{
    size_t digits = strspn(name, "0123456789");
    return corf_key(name, strcmp(name + digits, ".0") == 0 ? digits : strlen(name), 0);
}

static void read_rating(struct ratings *data, const struct text *text, const int columns[ROLES])
{
    char *fields[ROLES] = {0};
    char *cursor = text->line;
    for (int column = 0, found = 0; found < ROLES; column++) {
        char *field = text_field(text, &cursor);
        for (int role = 0; role < ROLES; role++) {
            if (columns[role] != column)
                continue;
            if (!field || !*field)
                text_fail(text, "no %s in column %d", ROLE_NAMES[role], column + 1);
            fields[role] = field;
            found++;
        }
    }
    /* 3,5 has a decimal comma, but 3,500 could be either. */
    char *comma = strchr(fields[RATING], ',');
    if (comma && strlen(comma + 1) != 3)
        *comma = '.';
    double value;
    if (!parse_number(fields[RATING], &value))
        text_fail(text, "the rating is \"%.40s\", not a number like 3.5", fields[RATING]);
    add(data, key_of(fields[USER]), key_of(fields[ITEM]), value);
}

void ratings_read(struct ratings *data, const char *path)
{
    int columns[ROLES] = {USER, ITEM, RATING};
    struct header header = {0};
    struct text text;
    text_open(&text, path);
    while (text_next(&text)) {
        if (skip_heading(&text, &header)) {
            data->headings++;
            continue;
        }
        if (!text.fixed)
            choose_columns(&text, &header, columns);
        read_rating(data, &text, columns);
        text.fixed = true;
    }
    text_close(&text);
    if (data->count == 0)
        die(EXIT_FAILURE, "%s: no lines of the form \"user item rating\"", path);
}

/* ---- The planted model ---- */

void ratings_plant(struct ratings *data, size_t count)
{
    enum { TRAITS = 4 };
    const uint64_t users = count / 100 + 1;
    const uint64_t items = count / 200 + 1;
    uint64_t state = UINT64_C(1) << 63;
    while (data->count < count) {
        uint64_t user = random_bits(&state) % users;
        uint64_t item = random_bits(&state) % items;
        uint64_t tastes = corf_key(&user, sizeof user, USER);
        uint64_t traits = corf_key(&item, sizeof item, ITEM);
        double value = 3 + 0.5 * random_bell(&state);
        value += 0.3 * random_bell(&tastes) + 0.3 * random_bell(&traits);
        for (int i = 0; i < TRAITS; i++)
            value += 0.4 * random_bell(&tastes) * random_bell(&traits);
        add(data, user, item, value);
    }
}
