/* A table in memory to save and load, and a scratch folder to do it in. */
#pragma once

#include "tests/support/testing.h"

#include "tools/io/rows/sink.h"

/* Rows are whole and stay in the order in which they were set, repeats included. */
typedef struct memory_table {
    row_sink sink;
    table_spec spec; /* with an empty name, loading defines it */
    size_t count, row_floats;
    uint64_t *keys;
    float *rows;
    size_t fail_after; /* saving fails once it has given this many rows; 0: never */
    corf_io_report report;
} memory_table;

#define IO_OPTIONS(...) (&(corf_io_options){.size = sizeof(corf_io_options), __VA_ARGS__})

/* With Adagrad, and no rows. */
memory_table sparse_table(uint32_t dim);
memory_table dense_table(uint32_t axes, const uint64_t *shape);

/* Any finite floats under any keys; for a dense table all its blocks, last first. */
void table_randomise(memory_table *table, size_t count, uint64_t seed);

void table_add(memory_table *table, uint64_t key, const float *row, size_t floats);
void table_free(memory_table *table);

corf_status save(memory_table *table, const char *path, const corf_io_options *options);
corf_status load(memory_table *table, const char *path, const corf_io_options *options);

/* NULL if there is none. */
const float *row_of(const memory_table *table, uint64_t key);
uint64_t key_of(const char *word);

/* To the bit: values alone, or whole rows. */
void assert_same_rows(const memory_table *a, const memory_table *b, bool are_full);

#define assert_ok(status) assert_ok_at(status, __FILE__, __LINE__)
void assert_ok_at(corf_status status, const char *file, int line);

uint64_t next_random(uint64_t *state);

/* A group's fixtures: the working directory is a new, empty folder. */
int enter_scratch(void **state);
int leave_scratch(void **state);

void write_file(const char *path, const void *bytes, size_t size);

/* With a NUL after it. The caller frees it. */
char *read_file(const char *path, size_t *size);

/* Under the folder that a variable names. Valid until the next call. */
const char *path_under(const char *variable, const char *name);
