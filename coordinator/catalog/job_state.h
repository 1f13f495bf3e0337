/* The job-wide mapping of names to bytes, which programs know as the communicator's state. It is a
 * small key-value store that is saved and rolled back with the tables. */
#pragma once

#include "coordinator/core/roster.h"

typedef struct state_entry {
    char name[NAME_SIZE];
    slice value;
} state_entry;

typedef struct job_state {
    job *job;
    LIST(state_entry) entries; /* by name, ascending */
    size_t value_bytes;
    size_t name_bytes; /* with their terminators */
    uint64_t edits;
} job_state;

corf_status job_state_serve(job_state *self, member_request *request);

/* Puts the entries into a checkpoint's job, and makes them what they are in one. */
void job_state_capture(job_state *self, Checkpoint__Job *saved);
void job_state_adopt(job_state *self, const Checkpoint__Job *saved);

/* Sets an entry in memory only, and returns its own copy of the value. */
slice job_state_put(job_state *self, const char *name, slice value);
void job_state_free(job_state *self);
