#include "tools/table_flags.h"

#include "common/optimizer_spec.h"
#include "tools/io/number.h"
#include "tools/io/span.h"

#include <stdlib.h>

static corf_optimizer sum(double lr)
{
    (void)lr;
    return corf_sum();
}

/* The default rates are those of the Python classes. */
static const struct {
    const char *names;
    corf_optimizer (*make)(double lr);
    double lr;
} optimizers[] = {
    {"sgd", corf_sgd, 1e-3},
    {"adagrad", corf_adagrad, 1e-2},
    {"rowwiseadagrad rowwise-adagrad rowwise_adagrad", corf_rowwise_adagrad, 1e-2},
    {"paddleadagrad paddle-adagrad paddle_adagrad", corf_paddle_adagrad, 0.05},
    {"adam", corf_adam, 1e-3},
    {"ftrl", corf_ftrl, 0.1},
    {"sum", sum, 1},
};

static const struct {
    const char *name;
    int numbers;
} inits[] = {
    [CORF_ZEROS] = {"zeros", 0},     [CORF_CONSTANT] = {"constant", 1},
    [CORF_UNIFORM] = {"uniform", 2}, [CORF_NORMAL] = {"normal", 2},
    [CORF_VALUES] = {"values", 0},
};

/* Empty at the end. */
static span next_word(const char **text)
{
    static const char between[] = "(),:= ";
    *text += strspn(*text, between);
    span word = {*text, strcspn(*text, between)};
    *text += word.size;
    return word;
}

static corf_status read_number(span word, double *value)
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
    span word = **text == '=' ? next_word(text) : span_of("true");
    *value = span_is_one_of(word, "true 1");
    if (!*value && !span_is_one_of(word, "false 0"))
        return fail(CORF_INVALID, "%s is neither true nor false", span_quote(word).text);
    return CORF_OK;
}

#define SETTING(field)                                                                             \
    {                                                                                              \
#field, offsetof(corf_optimizer, field)                                                    \
    }

typedef struct setting {
    const char *name;
    size_t offset;
} setting;

static const setting switches[] = {SETTING(nesterov), SETTING(decoupled), SETTING(scale_stale)};
static const setting numbers[] = {
    SETTING(lr),  SETTING(momentum), SETTING(weight_decay), SETTING(initial_accumulator),
    SETTING(eps), SETTING(beta1),    SETTING(beta2),        SETTING(l1),
    SETTING(l2),  SETTING(beta),     SETTING(min_weight),   SETTING(max_weight),
};
_Static_assert(COUNT_OF(numbers) == OPTIMIZER_NUMBERS + 1, "every number can be set");

static corf_status read_setting(span name, const char **text, corf_optimizer *optimizer)
{
    if (span_is_one_of(name, "betas")) {
        TRY(read_number(next_word(text), &optimizer->beta1));
        return read_number(next_word(text), &optimizer->beta2);
    }
    for (size_t i = 0; i < COUNT_OF(switches); i++)
        if (span_is_one_of(name, switches[i].name))
            return read_switch(text, (bool *)optimizer + switches[i].offset);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (span_is_one_of(name, numbers[i].name))
            return read_number(next_word(text), (double *)((char *)optimizer + numbers[i].offset));
    return fail(CORF_INVALID, "no setting is called %s", span_quote(name).text);
}

static corf_status read_optimizer(const char *text, corf_table_options *definition)
{
    span name = next_word(&text);
    for (size_t i = 0; i < COUNT_OF(optimizers); i++) {
        if (!span_is_one_of(name, optimizers[i].names))
            continue;
        definition->optimizer = optimizers[i].make(optimizers[i].lr);
        while ((name = next_word(&text)).size > 0)
            TRY(read_setting(name, &text, &definition->optimizer));
        return optimizer_check(&definition->optimizer, false);
    }
    return fail(CORF_INVALID,
                "%s is not SGD, Adagrad, RowwiseAdagrad, PaddleAdagrad, Adam, FTRL or Sum",
                span_quote(name).text);
}

static corf_status read_init(const char *text, corf_table_options *definition)
{
    span name = next_word(&text);
    for (size_t kind = 0; kind < COUNT_OF(inits); kind++) {
        if (!span_is_one_of(name, inits[kind].name))
            continue;
        corf_init *init = &definition->init;
        *init = (corf_init){.kind = (corf_init_kind)kind};
        for (int i = 0; i < inits[kind].numbers; i++)
            TRY(read_number(next_word(&text), i == 0 ? &init->a : &init->b));
        if (next_word(&text).size > 0)
            return fail(CORF_INVALID, "%s takes %d numbers", inits[kind].name, inits[kind].numbers);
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
           flags->admit_after || flags->admit_probability || flags->evict_after ||
           flags->max_rows || flags->clicks;
}
