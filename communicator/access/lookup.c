#include "communicator/access/lookup.h"

#include <inttypes.h>

#include "common/numeric/rows.h"

/* No array is this large, and a negative number that was cast to a stride is larger. */
static const size_t most_elements = (size_t)1 << 48;

corf_status lookup_check_table(const corf_lookup *lookup, const comm_core *core, const char *doing)
{
    if (lookup->table == NULL || lookup->table->core != core)
        return fail(CORF_INVALID, "a table to %s is NULL, or another communicator's", doing);
    return CORF_OK;
}

static corf_status check_bags(const corf_bags *bags, size_t key_count, const char *name)
{
    if (bags->offsets[0] != 0 || bags->offsets[bags->count] != key_count)
        return fail(CORF_INVALID,
                    "table '%s': offsets must run from 0 to the %zu keys, not from %" PRIu64
                    " to %" PRIu64,
                    name, key_count, bags->offsets[0], bags->offsets[bags->count]);
    for (size_t bag = 0; bag < bags->count; bag++)
        if (bags->offsets[bag] > bags->offsets[bag + 1])
            return fail(CORF_INVALID, "table '%s': offsets must not fall, as they do at bag %zu",
                        name, bag);
    size_t weights = bags->weights != NULL ? key_count : 0;
    size_t bad = floats_find_nonfinite(bags->weights, weights);
    if (bad < weights)
        return fail(CORF_INVALID, "table '%s': weights must be finite, and number %zu is %g", name,
                    bad, bags->weights[bad]);
    return CORF_OK;
}

static bool is_too_long(size_t stride, size_t count)
{
    return stride != 0 && count > most_elements / stride;
}

corf_status lookup_check_layout(const corf_lookup *lookup, const table_spec *spec)
{
    for (size_t i = 0; i < COUNT_OF(lookup->reserved); i++)
        if (lookup->reserved[i] != 0)
            return fail(CORF_INVALID, "table '%s': a lookup's `reserved` must be 0", spec->name);
    if (spec->dense && lookup_has_bags(lookup))
        return fail(CORF_INVALID, "table '%s': bags need a sparse table", spec->name);
    if (spec->dense && (lookup->keys != NULL || lookup->found != NULL))
        return fail(CORF_INVALID, "table '%s' is dense, so it has no keys", spec->name);
    if (spec->dense && (lookup->key_stride != 0 || lookup->row_stride != 0))
        return fail(CORF_INVALID, "table '%s' is dense, so it takes no strides", spec->name);
    if (lookup->row_stride != 0 && lookup->row_stride < spec->options.dim)
        return fail(CORF_INVALID, "table '%s': rows of %" PRIu32 " values cannot be %zu apart",
                    spec->name, spec->options.dim, lookup->row_stride);
    if (is_too_long(lookup->key_stride, lookup->count) ||
        is_too_long(lookup->row_stride, lookup_row_count(lookup)))
        return fail(CORF_INVALID, "table '%s': a stride is negative, or too large for any array",
                    spec->name);
    if (lookup_has_bags(lookup))
        return check_bags(&lookup->bags, lookup->count, spec->name);
    if (lookup->bags.weights != NULL)
        return fail(CORF_INVALID, "table '%s': weights need the offsets of bags", spec->name);
    return CORF_OK;
}
