/* The formats' side of a running job: its tables as sources and sinks. All else in this folder
 * works without one. */
#ifndef CORF_TOOLS_IO_TABLE_H
#define CORF_TOOLS_IO_TABLE_H

#include "tools/io/sink.h"

/* Makes a failure of libcorf this thread's own, since each library has its own sentence. */
corf_status from_libcorf(corf_status status);

corf_status table_save(task *job, corf_table *table);
corf_status table_load(task *job, corf_table *table);

/* Changes a definition that is the table's own, else the file's, else the default. */
typedef corf_status definition_editor(const void *context, corf_table_options *definition);

typedef struct restored {
    table_spec spec;
    bool created;
} restored;

/* As corf_restore(). `edit` may be NULL. */
corf_status table_restore(task *job, corf_comm *comm, const char *name, definition_editor *edit,
                          const void *context, restored *result);

#endif
