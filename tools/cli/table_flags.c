#include "tools/cli/table_flags.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

#include "common/base/text.h"
#include "common/table/init_spec.h"
#include "common/table/optimizer_spec.h"
#include "tools/io/base/number.h"
#include "tools/io/base/span.h"

/* Returns an empty span at the end of the text. */
static text_span next_word(const char **text)
{
    static const char between[] = "(),:= ";
    *text += strspn(*text, between);
    text_span word = {*text, strcspn(*text, between)};
    *text += word.size;
    return word;
}

static corf_status read_number(text_span word, double *value)
{
    char *end;
    *value = strtod(word.bytes, &end);
    if (word.size == 0)
        return fail(CORF_INVALID, "a number is missing");
    if (end != span_end(word))
        return fail(CORF_INVALID, "%s is not a number", span_quote(word).text);
    return CORF_OK;
}

static corf_status read_switch(const char **text, bool *value)
{
    text_span word = **text == '=' ? next_word(text) : span_of("true");
    *value = span_is_one_of(word, "true 1");
    if (!*value && !span_is_one_of(word, "false 0"))
        return fail(CORF_INVALID, "%s is neither true nor false", span_quote(word).text);
    return CORF_OK;
}

static bool is_name(text_span word, const char *name)
{
    return word.size == strlen(name) && strncasecmp(word.bytes, name, word.size) == 0;
}

static corf_status read_setting(text_span name, const char **text, corf_optimizer *optimizer)
{
    if (is_name(name, "betas")) {
        TRY(read_number(next_word(text), &optimizer->beta1));
        return read_number(next_word(text), &optimizer->beta2);
    }
    for (const optimizer_setting *setting = optimizer_settings; setting->name; setting++) {
        void *field = (char *)optimizer + setting->offset;
        if (is_name(name, setting->name))
            return setting->range == SETTING_SWITCH ? read_switch(text, field)
                                                    : read_number(next_word(text), field);
    }
    return fail(CORF_INVALID, "no setting is called %s", span_quote(name).text);
}

static corf_status read_optimizer(const char *text, corf_table_options *definition)
{
    text_span name = next_word(&text);
    char choices[REASON_SIZE] = "";
    for (size_t i = 0; optimizer_types[i]; i++) {
        const optimizer_type *type = optimizer_types[i];
        if (is_name(name, type->name) || (type->aliases && span_is_one_of(name, type->aliases))) {
            definition->optimizer = type->defaults;
            while ((name = next_word(&text)).size > 0)
                TRY(read_setting(name, &text, &definition->optimizer));
            return optimizer_check(&definition->optimizer, false);
        }
        const char *separator = optimizer_types[i + 1] ? ", " : " or ";
        text_append(choices, sizeof choices, "%s%s", i > 0 ? separator : "", type->name);
    }
    return fail(CORF_INVALID, "%s is not %s", span_quote(name).text, choices);
}

static corf_status read_init(const char *text, corf_table_options *definition)
{
    text_span name = next_word(&text);
    for (corf_init_kind kind = 0; (int)kind < INIT_KINDS; kind++) {
        const init_type *type = &init_types[kind];
        if (!is_name(name, type->name))
            continue;
        corf_init *init = &definition->init;
        *init = (corf_init){.kind = kind};
        for (int i = 0; i < type->numbers; i++)
            TRY(read_number(next_word(&text), i == 0 ? &init->a : &init->b));
        if (next_word(&text).size > 0)
            return fail(CORF_INVALID, "%c%s takes %d numbers", tolower(type->name[0]),
                        type->name + 1, type->numbers);
        return CORF_OK;
    }
    return fail(CORF_INVALID, "%s is not Zeros, Constant, Uniform, Normal or Values",
                span_quote(name).text);
}

static corf_status read_lr(const char *text, corf_table_options *definition)
{
    return read_number(span_of(text), &definition->optimizer.lr);
}

static corf_status read_probability(const char *text, corf_table_options *definition)
{
    return read_number(span_of(text), &definition->admit_probability);
}

static corf_status read_reduce(const char *text, corf_table_options *definition)
{
    if (!span_is_one_of(span_of(text), "mean sum"))
        return fail(CORF_INVALID, "%s is neither mean nor sum", span_quote(span_of(text)).text);
    definition->reduce = span_is_one_of(span_of(text), "sum") ? CORF_REDUCE_SUM : CORF_REDUCE_MEAN;
    return CORF_OK;
}

static corf_status read_dtype(const char *text, corf_table_options *definition)
{
    text_span name = span_of(text);
    if (!span_is_one_of(name, "float32 float16"))
        return fail(CORF_INVALID, "%s is neither float32 nor float16", span_quote(name).text);
    definition->dtype = span_is_one_of(name, "float16") ? CORF_FLOAT16 : CORF_FLOAT32;
    return CORF_OK;
}

corf_status read_integer_flag(const char *name, const char *text, uint64_t *value)
{
    if (text == NULL || (is_digit(text[0]) && integer_parse(span_of(text), value)))
        return CORF_OK;
    return fail(CORF_INVALID, "--%s must be a whole number from 0 to 2^64 - 1, not '%s'", name,
                text);
}

static corf_status apply_integers(const table_flags *flags, corf_table_options *definition)
{
    uint64_t admit_after = definition->admit_after;
    TRY(read_integer_flag("admit-after", flags->admit_after, &admit_after));
    definition->admit_after = (uint32_t)MIN(admit_after, UINT32_MAX);
    TRY(read_integer_flag("evict-after", flags->evict_after, &definition->evict_after));
    TRY(read_integer_flag("max-rows", flags->max_rows, &definition->max_rows));
    if (flags->seed == NULL || !span_is_one_of(span_of(flags->seed), "name"))
        return read_integer_flag("seed", flags->seed, &definition->seed);
    definition->seed = CORF_SEED_FROM_NAME;
    return CORF_OK;
}

corf_status table_flags_apply(const table_flags *flags, corf_table_options *definition)
{
    const struct {
        const char *name, *text;
        corf_status (*read)(const char *text, corf_table_options *definition);
    } readers[] = {
        {"optimizer", flags->optimizer, read_optimizer},
        {"lr", flags->lr, read_lr},
        {"init", flags->init, read_init},
        {"reduce", flags->reduce, read_reduce},
        {"dtype", flags->dtype, read_dtype},
        {"admit-probability", flags->admit_probability, read_probability},
    };
    for (size_t i = 0; i < COUNT_OF(readers); i++)
        if (readers[i].text != NULL && readers[i].read(readers[i].text, definition) != CORF_OK)
            return fail_within(CORF_INVALID, "--%s", readers[i].name);
    definition->clicks |= flags->clicks;
    return apply_integers(flags, definition);
}

bool table_flags_given(const table_flags *flags)
{
    return flags->optimizer || flags->lr || flags->init || flags->seed || flags->reduce ||
           flags->dtype || flags->admit_after || flags->admit_probability || flags->evict_after ||
           flags->max_rows || flags->clicks;
}
