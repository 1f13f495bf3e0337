#include "communicator/access/handle.h"

#include <math.h>

#include "common/base/sized.h"
#include "common/table/optimizer_spec.h"
#include "communicator/setup/options.h"

const char *corf_table_name(const corf_table *table)
{
    return table != NULL ? handle_spec(table)->name : "";
}

bool corf_table_is_dense(const corf_table *table)
{
    return table != NULL && handle_spec(table)->dense;
}

size_t corf_table_row_size(const corf_table *table)
{
    return table != NULL ? table_spec_row_bytes(handle_spec(table)) : 0;
}

double corf_table_lr(corf_table *table)
{
    if (table == NULL)
        return NAN;
    core_lock_unless_forked(table->core);
    double lr = table->lr;
    core_unlock_unless_forked(table->core);
    return lr;
}

corf_status corf_table_set_lr(corf_table *table, double lr)
{
    REQUIRE(table);
    if (!rate_is_valid(lr))
        return fail(CORF_INVALID,
                    "a learning rate must be finite as a float32, and 0 or more, not %g", lr);
    core_lock_unless_forked(table->core);
    handle_set_lr(table, lr);
    core_unlock_unless_forked(table->core);
    return CORF_OK;
}

corf_type corf_table_wire_type(const corf_table *table)
{
    return table != NULL ? table->table->remote.wire_type : CORF_FLOAT32;
}

corf_status corf_table_set_wire_type(corf_table *table, corf_type type)
{
    REQUIRE(table);
    TRY(options_check_wire_type(type));
    /* The lock keeps the handle from moving on to another table meanwhile. */
    core_lock_unless_forked(table->core);
    table->table->remote.wire_type = type;
    core_unlock_unless_forked(table->core);
    return CORF_OK;
}

corf_status corf_table_definition(corf_table *table, corf_table_options *options)
{
    REQUIRE(table);
    REQUIRE(options);
    TRY(sized_check(options->size, "CORF_TABLE_OPTIONS_INIT"));
    corf_table_options definition = handle_spec(table)->options;
    definition.optimizer.lr = corf_table_lr(table);
    definition.schedule = table->schedule;
    sized_give(options, options->size, &definition, sizeof definition);
    return CORF_OK;
}
