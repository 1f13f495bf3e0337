#include "tools/io/text/columns.h"

#include "tools/io/base/number.h"

#include <stdlib.h>

static const char key_names[] = "key keys id ids word words token tokens term";
static const char index_names[] = "index idx row #";

/* These are the two parts of a name such as v12, "Dim 12" or 12. */
typedef struct numbered_name {
    text_span stem;
    uint64_t number;
} numbered_name;

static bool split_name(text_span name, numbered_name *parts)
{
    name = span_trim(name);
    const char *digits = span_end(name);
    while (digits > name.bytes && is_digit(digits[-1]))
        digits--;
    parts->stem = span_between(name.bytes, digits);
    return integer_parse(span_between(digits, span_end(name)), &parts->number);
}

static bool is_series(text_span name, text_span stem, uint64_t *place)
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

/* A word begins after a separator, or at a capital, as the Id in userId does. */
static bool begins_word(const char *at, const char *end)
{
    bool capital = at < end && *at >= 'A' && *at <= 'Z' && at[-1] >= 'a' && at[-1] <= 'z';
    return capital || strchr("_ .-", at[-1]) != NULL;
}

static bool names_key(text_span name)
{
    name = span_trim(name);
    if (span_starts_with(name, "#") && name.size > 1) /* numpy.savetxt() writes this. */
        name = span_trim(span_skip(name, 1));
    const char *last_word = span_end(name);
    while (last_word > name.bytes && !begins_word(last_word, span_end(name)))
        last_word--;
    return span_is_one_of(span_between(last_word, span_end(name)), key_names);
}

static bool names_index(text_span name)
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
    /* "0,1,2" is the key 0 with the values 1 and 2, unless the next row has no key. */
    if (first == 0)
        return line->count > 1 && row->count > 0 && is_number(row->at[0]) &&
               !integer_parse(row->at[0], &integer);
    /* "word,0,1" may be a row, but not among rows of fractions. */
    for (size_t i = first; i < row->count; i++)
        if (!integer_parse(row->at[i], &integer))
            return true;
    return line->at[0].size == 0 || line->count - first > 2;
}

/* Finds the stem that half of the names share, or at least two of them. */
static bool find_stem(const cells *header, text_span *stem)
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
    text_span stem;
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

/* Beside a series, the key is the first other column that is not an index, or else the index. */
static size_t find_unnumbered(const cells *header, text_span stem, size_t first)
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

/* The numbers give the order, so columns that were sorted as text (v0, v1, v10, v2) are put
 * back. */
static corf_status place_values(const cells *header, text_span stem, columns *self)
{
    uint64_t least = UINT64_MAX;
    uint64_t place;
    for (size_t i = 0; i < header->count; i++) {
        if (i != self->key && is_series(header->at[i], stem, &place)) {
            least = MIN(least, place);
            self->value_columns[self->dim++] = NO_COLUMN;
        }
    }
    for (size_t i = 0; i < header->count; i++) {
        if (i == self->key || !is_series(header->at[i], stem, &place))
            continue;
        if (place - least >= self->dim || self->value_columns[place - least] != NO_COLUMN)
            return fail(CORF_INVALID, "the numbers of the columns skip or repeat, as at %s",
                        span_quote(header->at[i]).text);
        self->value_columns[place - least] = i;
    }
    return CORF_OK;
}

/* A column of remarks is ignored, but one that may hold values or the keys is an error. */
static corf_status check_others(const cells *header, const cells *row, text_span stem, size_t key)
{
    uint64_t place;
    for (size_t i = 0; i < header->count; i++) {
        text_span name = header->at[i];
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

static corf_status find_by_names(const cells *header, const cells *row, text_span stem,
                                 size_t first, columns *self)
{
    if (self->key == NO_COLUMN)
        self->key = find_unnumbered(header, stem, first);
    self->count = header->count;
    TRY(place_values(header, stem, self));
    if (self->key != NO_COLUMN || row->count != header->count + 1)
        return check_others(header, row, stem, self->key);
    /* R gives the rows' names no heading. */
    self->key = 0;
    self->count++;
    for (size_t i = 0; i < self->dim; i++)
        self->value_columns[i]++;
    return CORF_OK;
}

static corf_status find_by_places(const row_parser *parser, const cells *header, const cells *row,
                                  size_t first, columns *self)
{
    if (self->key != NO_COLUMN) {
        size_t second = find_named_key(header, self->key + 1);
        if (second != NO_COLUMN)
            return fail(CORF_INVALID,
                        "the columns %s and %s are both named as keys: remove one, or rename it "
                        "if it holds values",
                        span_quote(header->at[self->key]).text,
                        span_quote(header->at[second]).text);
        while (first < self->key && names_index(header->at[first]))
            first++;
    } else if (row->count > first &&
               row_parser_starts_with_key(parser, row->at[first], self->count - first)) {
        self->key = first;
    }
    for (size_t i = first; i < self->count; i++)
        if (i != self->key)
            self->value_columns[self->dim++] = i;
    return CORF_OK;
}

corf_status columns_find(const row_parser *parser, const cells *header, const cells *row,
                         columns *self)
{
    *self = (columns){.count = MAX(header->count, row->count)};
    self->value_columns = calloc(self->count + 1, sizeof *self->value_columns);
    if (self->value_columns == NULL)
        return fail_no_memory();
    size_t first = 0;
    while (first + 1 < self->count && is_empty_at(header, first) && is_empty_at(row, first))
        first++;
    self->key = find_named_key(header, first);
    text_span stem;
    if (find_stem(header, &stem))
        TRY(find_by_names(header, row, stem, first, self));
    else
        TRY(find_by_places(parser, header, row, first, self));
    self->needed = self->key != NO_COLUMN ? self->key + 1 : 0;
    for (size_t i = 0; i < self->dim; i++)
        self->needed = MAX(self->needed, self->value_columns[i] + 1);
    return CORF_OK;
}

/* Returns how many of the values, from the first on, might be the keys for all that the header
 * says. */
static size_t count_doubtful(const columns *self, const cells *header, const cells *row, bool lists)
{
    uint64_t integer;
    if (self->key != NO_COLUMN &&
        (self->key >= row->count || !integer_parse(row->at[self->key], &integer)))
        return 0;
    if (self->key == NO_COLUMN || self->key >= header->count || names_index(header->at[self->key]))
        return self->dim;
    bool shifted = !lists && row->count == header->count + 1; /* R gives its index no heading. */
    return shifted || !names_key(header->at[self->key]);
}

corf_status columns_list_candidates(columns *self, const io_task *task, const cells *header,
                                    const cells *row, bool lists)
{
    ASSERT(self->value_columns != NULL && self->candidates == NULL);
    if (header->count < 2 || self->dim < 2 || columns_are_series(header) ||
        task->options.keys != CORF_KEYS_AUTO || task->options.dense || task->dense_last_axis != 0)
        return CORF_OK;
    self->candidates = calloc(self->dim, sizeof *self->candidates);
    if (self->candidates == NULL)
        return fail_no_memory();
    size_t doubtful = count_doubtful(self, header, row, lists);
    for (size_t i = 0; i < doubtful && self->value_columns[i] < header->count - lists; i++)
        self->candidates[self->candidate_count++] = self->value_columns[i];
    return CORF_OK;
}

void columns_sift_candidates(columns *self, const cells *row)
{
    size_t kept = 0;
    uint64_t integer;
    for (size_t i = 0; i < self->candidate_count; i++)
        if (integer_parse(row->at[self->candidates[i]], &integer))
            self->candidates[kept++] = self->candidates[i];
    self->candidate_count = kept;
}

corf_status columns_check_candidates(const columns *self)
{
    if (self->candidate_count == 0)
        return CORF_OK;
    return fail(CORF_INVALID,
                "column %zu has only integers, which may be keys or values: if keys, name it "
                "\"key\" and remove other columns of ids; if values, give --keys %s",
                self->candidates[0] + 1, self->key == NO_COLUMN ? "none" : "int");
}

void columns_free(columns *self)
{
    free(self->value_columns);
    free(self->candidates);
}
