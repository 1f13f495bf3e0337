/* A table's definition, or schema: a user's options once they have been checked and completed.
 * Every process of a job has the same one. It is a plain value, which any thread may read. */
#pragma once

#include "common/base/error.h"

enum { DENSE_BLOCK_VALUES = 4096, TABLE_SPEC_MAX_ENCODED = 1024, TABLE_SPEC_TEXT_SIZE = 640 };
enum { MAX_ADMIT_AFTER = 32767 };

/* A dense table is stored as rows too. Its values are cut into `blocks` equal blocks of at most
 * DENSE_BLOCK_VALUES, the last padded, and block b has the key first_key + b. */
typedef struct table_spec {
    char name[CORF_MAX_NAME + 1];
    bool dense;
    corf_table_options options; /* with the seed resolved, `dim` set, and no init.values */
    uint64_t values, blocks;    /* dense */
    uint64_t first_key;         /* dense: follows from the seed; its low 32 bits are 0 */
} table_spec;

/* A table keeps its number for good. At most one that is live or sealed has a given name. The
 * numbers are stored. */
typedef enum table_status {
    TABLE_LIVE = 0,
    TABLE_SEALED = 1,  /* takes no writes, while its values are copied to a draft */
    TABLE_DRAFT = 2,   /* has no name yet, and will replace the sealed table */
    TABLE_DROPPED = 3, /* has no name and no rows; only a rollback brings it back */
    TABLE_STATUSES
} table_status;

/* Checks a user's options, of any `size`, and completes them. An error names the field. */
corf_status table_spec_make(table_spec *spec, const char *name, bool dense,
                            const corf_table_options *options);

/* Whether the definitions agree. The learning rate and the schedule are no part of that. */
bool table_spec_equal(const table_spec *a, const table_spec *b);

/* One line that shows all that table_spec_equal() compares, the name aside. */
void table_spec_describe(const table_spec *spec, char text[TABLE_SPEC_TEXT_SIZE]);

/* Names a column of a row as a user knows it: "key 7, column 2", or if dense "value 4098". */
enum { VALUE_PLACE_SIZE = 64 };
void table_spec_describe_value(const table_spec *spec, uint64_t key, size_t column,
                               char text[VALUE_PLACE_SIZE]);

/* Writes the form that is sent and stored, and returns its size. */
size_t table_spec_encode(const table_spec *spec, uint8_t bytes[TABLE_SPEC_MAX_ENCODED]);

/* Checks as table_spec_make() does. */
corf_status table_spec_decode(table_spec *spec, const uint8_t *bytes, size_t size);

/* Refuses a table that cannot be kept in so many partitions: each needs a share of max_rows. */
corf_status table_spec_check_partitions(const table_spec *spec, uint32_t partitions);

/* The floats of optimizer state in a row. */
uint32_t table_spec_state_floats(const table_spec *spec);

/* Returns the error for an update that was undone because it overflowed the row of this key. */
corf_status table_spec_overflow(const table_spec *spec, uint64_t key);

/* Refuses rows to be assigned if the table's dtype cannot hold one of their values. A row is
 * `width` floats, of which the first `dim` are values. The message names the key and the column. */
corf_status table_spec_check_range(const table_spec *spec, const uint64_t *keys, const float *rows,
                                   size_t count, size_t width);

/* Returns the optimizer as it is run. In a float16 table its bounds are moved inwards to float16
 * numbers, so that no rounding can cross them. */
corf_optimizer table_spec_optimizer(const table_spec *spec);

/* Whether a key's first push may fail to store it. */
static inline bool table_spec_admits(const table_spec *spec)
{
    const corf_table_options *options = &spec->options;
    return options->admit_after > 1 ||
           (options->admit_probability > 0 && options->admit_probability < 1);
}

/* Whether rows can leave by age or for lack of room. */
static inline bool table_spec_evicts(const table_spec *spec)
{
    return spec->options.evict_after != 0 || spec->options.max_rows != 0;
}

/* The size of a full row: a row's values, state and counts, in the form that is sent and dumped.
 * Version 1 is little-endian float32 throughout, whatever the dtype, with no padding:
 *
 *   values   dim
 *   state    as the optimizer's file in common/table/optimizers/ says
 *   counts   with `clicks`: shows, clicks */
size_t table_spec_row_bytes(const table_spec *spec);

/* Copies a caller's options, which may be those of another version of corf.h. */
corf_status table_options_take(corf_table_options *copy, const corf_table_options *options);
