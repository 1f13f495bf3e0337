/* Saves and loads the tables of a running job, by making them row sources and sinks. It uses only
 * libcorf's public calls. Everything below it in tools/io works without a job. */
#pragma once

#include "tools/io/base/task.h"

/* These are corf_save() and corf_load() within a task that has begun. */
corf_status live_table_save(io_task *task, corf_table *table);
corf_status live_table_load(io_task *task, corf_table *table);

/* Changes a definition, which is the table's own, or else the file's, or else the default. */
typedef corf_status definition_editor(const void *context, corf_table_options *definition);

typedef struct restore_result {
    table_spec spec;
    bool created;
} restore_result;

/* This is corf_restore() within a task. `edit` may be NULL. */
corf_status live_table_restore(io_task *task, corf_comm *comm, const char *name,
                               definition_editor *edit, const void *context,
                               restore_result *result);
