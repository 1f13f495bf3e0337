#include "tools/io/columns.h"

#include "tools/io/number.h"

#include <stdlib.h>

static const char key_names[] = "key keys id ids word words token tokens term";
static const char index_names[] = "index idx row #";

/* A name such as v12, "Dim 12" or 12, in its two parts. */
typedef struct numbered_name {
    span stem;
    uint64_t number;
} numbered_name;

static bool split_name(span name, numbered_name *parts)
{
    name = span_trim(name);
    const char *digits = span_end(name);
    while (digits > name.bytes && is_digit(digits[-1]))
        digits--;
    parts->stem = span_between(name.bytes, digits);
    return integer_parse(span_between(digits, span_end(name)), &parts->number);
}

static bool is_series(span name, span stem, uint64_t *place)
{
    numbered_name parts;
    if (!split_name(name, &parts) || parts.stem.size != stem.size)
        return false;
    *place = parts.number;
    for (size_t i = 0; i < stem.size; i++)
        if ((parts.stem.bytes[i] | 0x20) != (stem.bytes[i] | 0x20))
            return false;
    return true;
}

/* After a separator, or as the Id in userId. */
static bool begins_word(const char *at, const char *end)
{
    bool capital = at < end && *at >= 'A' && *at <= 'Z' && at[-1] >= 'a' && at[-1] <= 'z';
    return capital || strchr("_ .-", at[-1]) != NULL;
}

static bool names_key(span name)
{
    name = span_trim(name);
    if (span_starts_with(name, "#") && name.size > 1) /* as numpy.savetxt() writes a header */
        name = span_trim((span){name.bytes + 1, name.size - 1});
    const char *last_word = span_end(name);
    while (last_word > name.bytes && !begins_word(last_word, span_end(name)))
        last_word--;
    return span_is_one_of(span_between(last_word, span_end(name)), key_names);
}

static bool names_index(span name)
{
    return name.size == 0 || span_starts_with(name, "Unnamed: ") ||
           span_is_one_of(name, index_names);
}

static bool counts_up(const cells *line, size_t first)
{
    uint64_t start;
    if (first >= line->count || !integer_parse(line->at[first], &start) || start > 1)
        return false;
    for (size_t i = first; i < line->count; i++) {
        uint64_t value;
        if (!integer_parse(line->at[i], &value) || value != start + i - first)
            return false;
    }
    return true;
}

bool columns_are_numbered(const cells *line, const cells *row)
{
    size_t first = 0;
    while (first < line->count && (line->at[first].size == 0 || names_key(line->at[first])))
        first++;
    if (!counts_up(line, first))
        return false;
    uint64_t integer;
    if (first == 0) /* the key 0 with the values 1, 2, ..., unless the next row has no key */
        return line->count > 1 && row->count > 0 && is_number(row->at[0]) &&
               !integer_parse(row->at[0], &integer);
    /* "word,0,1" may be a row, but not among rows of fractions. */
    for (size_t i = first; i < row->count; i++)
        if (!integer_parse(row->at[i], &integer))
            return true;
    return line->at[0].size == 0 || line->count - first > 2;
}

/* The stem that most names share, if several do. */
static bool find_stem(const cells *header, span *stem)
{
    const size_t samples[] = {header->count / 2, header->count - 1, 0};
    for (size_t sample = 0; header->count > 0 && sample < COUNT_OF(samples); sample++) {
        numbered_name parts;
        if (!split_name(header->at[samples[sample]], &parts))
            continue;
        size_t sharing = 0;
        for (size_t i = 0; i < header->count; i++)
            sharing += is_series(header->at[i], parts.stem, &parts.number);
        *stem = parts.stem;
        if (2 * sharing >= header->count || sharing > 1)
            return true;
    }
    return false;
}

bool columns_are_series(const cells *header)
{
    span stem;
    return find_stem(header, &stem);
}

bool columns_are_named(const cells *header)
{
    for (size_t i = 0; i < header->count; i++)
        if (names_key(header->at[i]))
            return true;
    return columns_are_series(header);
}

static size_t find_named_key(const cells *header, size_t first)
{
    for (size_t i = first; i < header->count; i++)
        if (names_key(header->at[i]))
            return i;
    return NO_COLUMN;
}

/* Beside numbered values, it is the first other column that is not an index, or else the index. */
static size_t find_unnumbered(const cells *header, span stem, size_t first)
{
    size_t key = NO_COLUMN;
    uint64_t place;
    for (size_t i = header->count; i-- > first;)
        if (!is_series(header->at[i], stem, &place) &&
            (key == NO_COLUMN || !names_index(header->at[i])))
            key = i;
    return key;
}

static bool is_empty_at(const cells *line, size_t column)
{
    return column >= line->count || line->at[column].size == 0;
}

/* Columns named v0, v1, v10, v2 were sorted as text, and go back in their places. */
static corf_status place_values(const cells *header, span stem, columns *found)
{
    uint64_t least = UINT64_MAX;
    uint64_t place;
    for (size_t i = 0; i < header->count; i++) {
        if (i != found->key && is_series(header->at[i], stem, &place)) {
            least = MIN(least, place);
            found->of_value[found->dim++] = NO_COLUMN;
        }
    }
    for (size_t i = 0; i < header->count; i++) {
        if (i == found->key || !is_series(header->at[i], stem, &place))
            continue;
        if (place - least >= found->dim || found->of_value[place - least] != NO_COLUMN)
            return fail(CORF_INVALID, "the numbers of the columns skip or repeat, as at %s",
                        span_quote(header->at[i]).text);
        found->of_value[place - least] = i;
    }
    return CORF_OK;
}

/* Remarks are left out, but not a column that may hold values or the keys. */
static corf_status check_others(const cells *header, const cells *row, span stem, size_t key)
{
    uint64_t place;
    for (size_t i = 0; i < header->count; i++) {
        span name = header->at[i];
        if (i == key || is_series(name, stem, &place) || (i < key && names_index(name)) ||
            is_empty_at(row, i))
            continue;
        if (is_number(row->at[i]) || names_key(name) || !names_key(header->at[key]))
            return fail(CORF_INVALID,
                        "the column %s is not one of the numbered values: remove it, or "
                        "name the column of keys \"key\" and number all values",
                        span_quote(name).text);
    }
    return CORF_OK;
}

static corf_status find_by_names(const cells *header, const cells *row, span stem, size_t first,
                                 columns *found)
{
    if (found->key == NO_COLUMN)
        found->key = find_unnumbered(header, stem, first);
    found->count = header->count;
    TRY(place_values(header, stem, found));
    if (found->key != NO_COLUMN || row->count != header->count + 1)
        return check_others(header, row, stem, found->key);
    /* R gives the rows' names no heading. */
    found->key = 0;
    found->count++;
    for (size_t i = 0; i < found->dim; i++)
        found->of_value[i]++;
    return CORF_OK;
}

static corf_status find_by_places(const parsed_rows *rows, const cells *header, const cells *row,
                                  size_t first, columns *found)
{
    if (found->key != NO_COLUMN) {
        size_t second = find_named_key(header, found->key + 1);
        if (second != NO_COLUMN)
            return fail(CORF_INVALID,
                        "the columns %s and %s are both named as keys: remove one, or rename it "
                        "if it holds values",
                        span_quote(header->at[found->key]).text,
                        span_quote(header->at[second]).text);
        while (first < found->key && names_index(header->at[first]))
            first++;
    } else if (row->count > first &&
               parsed_starts_with_key(rows, row->at[first], found->count - first)) {
        found->key = first;
    }
    for (size_t i = first; i < found->count; i++)
        if (i != found->key)
            found->of_value[found->dim++] = i;
    return CORF_OK;
}

corf_status columns_find(const parsed_rows *rows, const cells *header, const cells *row,
                         columns *found)
{
    *found = (columns){.count = MAX(header->count, row->count)};
    found->of_value = calloc(found->count + 1, sizeof *found->of_value);
    if (found->of_value == NULL)
        return fail_no_memory();
    size_t first = 0;
    while (first + 1 < found->count && is_empty_at(header, first) && is_empty_at(row, first))
        first++;
    found->key = find_named_key(header, first);
    span stem;
    if (find_stem(header, &stem))
        TRY(find_by_names(header, row, stem, first, found));
    else
        TRY(find_by_places(rows, header, row, first, found));
    found->needed = found->key != NO_COLUMN ? found->key + 1 : 0;
    for (size_t i = 0; i < found->dim; i++)
        found->needed = MAX(found->needed, found->of_value[i] + 1);
    return CORF_OK;
}

/* How many of the values, from the first, might be the keys for all that the header says. */
static size_t count_doubtful(const columns *self, const cells *header, const cells *row, bool lists)
{
    uint64_t integer;
    if (self->key != NO_COLUMN &&
        (self->key >= row->count || !integer_parse(row->at[self->key], &integer)))
        return 0;
    if (self->key == NO_COLUMN || self->key >= header->count || names_index(header->at[self->key]))
        return self->dim;
    bool shifted = !lists && row->count == header->count + 1; /* R gives its index no heading */
    return shifted || !names_key(header->at[self->key]);
}

corf_status columns_list_rivals(columns *self, const task *job, const cells *header,
                                const cells *row, bool lists)
{
    if (header->count < 2 || self->dim < 2 || columns_are_series(header) ||
        job->options.keys != CORF_KEYS_AUTO || job->options.dense || job->dense_last_axis != 0)
        return CORF_OK;
    self->rivals = calloc(self->dim, sizeof *self->rivals);
    if (self->rivals == NULL)
        return fail_no_memory();
    size_t doubtful = count_doubtful(self, header, row, lists);
    for (size_t i = 0; i < doubtful && self->of_value[i] < header->count - lists; i++)
        self->rivals[self->rival_count++] = self->of_value[i];
    return CORF_OK;
}

void columns_sift_rivals(columns *self, const cells *row)
{
    size_t kept = 0;
    uint64_t integer;
    for (size_t i = 0; i < self->rival_count; i++)
        if (integer_parse(row->at[self->rivals[i]], &integer))
            self->rivals[kept++] = self->rivals[i];
    self->rival_count = kept;
}

corf_status columns_check_rivals(const columns *self)
{
    if (self->rival_count == 0)
        return CORF_OK;
    return fail(CORF_INVALID,
                "column %zu has only integers, which may be keys or values: if keys, name it "
                "\"key\" and remove other columns of ids; if values, give --keys %s",
                self->rivals[0] + 1, self->key == NO_COLUMN ? "none" : "int");
}

void columns_free(columns *self)
{
    free(self->of_value);
    free(self->rivals);
}
