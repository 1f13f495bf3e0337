#include "tools/io/arrays/named_arrays.h"

#include "common/base/text.h"
#include "tools/io/base/span.h"

#include <string.h>

enum { NAMES_SHOWN = 8 };

static corf_status fail_listing(const array *arrays, size_t count, const char *advice)
{
    char list[NAMES_SHOWN * (sizeof(quoted) + 2)] = "";
    for (size_t i = 0; i < MIN(count, NAMES_SHOWN); i++)
        text_append(list, sizeof list, "%s%s", i > 0 ? ", " : "",
                    span_quote(span_of(arrays[i].name)).text);
    return fail(CORF_INVALID, "%s (it holds %s%s)", advice, count > 0 ? list : "nothing",
                count > NAMES_SHOWN ? " and more" : "");
}

static corf_status find(const array *arrays, size_t count, const char *name, const array **found)
{
    for (size_t i = 0; i < count; i++) {
        if (strcmp(arrays[i].name, name) == 0) {
            *found = &arrays[i];
            return CORF_OK;
        }
    }
    error_set("no array is named %s", span_quote(span_of(name)).text);
    return fail_listing(arrays, count, error_text());
}

static corf_status guess_values(const array *arrays, size_t count, const array **values)
{
    size_t candidates = 0;
    for (size_t i = 0; i < count; i++) {
        if (span_is_one_of(span_of(arrays[i].name), "values value")) {
            *values = &arrays[i];
            return CORF_OK;
        }
        if (element_is_value(arrays[i].type)) {
            *values = &arrays[i];
            candidates++;
        }
    }
    if (candidates == 0)
        return fail_listing(arrays, count, "the file has no array of floats");
    if (candidates > 1)
        return fail_listing(arrays, count, "say with --tensor which array has the values");
    return CORF_OK;
}

/* Numbering the rows when their keys lie beside them would load them all in the wrong place. */
static corf_status guess_keys(const array *arrays, size_t count, const array *values,
                              const array **keys)
{
    bool doubtful = false;
    for (size_t i = 0; i < count; i++) {
        const array *candidate = &arrays[i];
        if (&arrays[i] == values)
            continue;
        bool fits = candidate->axes > 0 && candidate->shape[0] == values->shape[0];
        if (span_is_one_of(span_of(arrays[i].name), "keys key ids id words") ||
            (count == 2 && candidate->axes == 1 && element_is_key(candidate->type) && fits)) {
            *keys = &arrays[i];
            return CORF_OK;
        }
        doubtful |= (fits || count == 2) && !element_is_value(candidate->type);
    }
    if (doubtful)
        return fail_listing(arrays, count,
                            "say with --key-tensor which array has the keys, or give --keys none");
    return CORF_OK;
}

corf_status named_arrays_choose(const io_task *task, const array *arrays, size_t count,
                                const array **keys, const array **values)
{
    const corf_io_options *options = &task->options;
    if (options->tensor != NULL)
        TRY(find(arrays, count, options->tensor, values));
    else
        TRY(guess_values(arrays, count, values));
    *keys = NULL;
    if (options->key_tensor != NULL)
        return find(arrays, count, options->key_tensor, keys);
    return options->keys == CORF_KEYS_NONE ? CORF_OK : guess_keys(arrays, count, *values, keys);
}
