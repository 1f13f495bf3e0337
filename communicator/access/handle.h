/* A program's handle on a table, and the public calls that only read or set its fields. They work
 * at any time, also after a failure or in a forked child. A handle stands for a name: when another
 * table takes that name, named_table_follow() moves the handle on to it. */
#pragma once

#include "communicator/training/training.h"

struct corf_table {
    comm_core *core;
    training *training;
    _Atomic(table *) table;
    double lr;
    corf_schedule schedule;
};

/* Needs no lock. */
static inline const table_spec *handle_spec(const corf_table *handle)
{
    return &handle->table->remote.spec;
}

static inline void handle_move(corf_table *handle, table *successor)
{
    handle->table = successor;
}

static inline void handle_set_lr(corf_table *handle, double lr)
{
    handle->lr = lr;
}
