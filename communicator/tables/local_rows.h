/* GEO's write-back cache of one table. It has the rows that this trainer uses, with their optimizer
 * state, and for each the value that the servers last gave, its base. The difference between a row
 * and its base is what has still to be sent. */
#pragma once

#include "common/numeric/key_set.h"
#include "communicator/rpc/write.h"
#include "kvstore/update/row_updater.h"

typedef LIST(uint32_t) place_list;

typedef struct local_rows {
    remote_table *table;
    row_updater *updater;
    size_t dim, row_floats;
    key_set keys; /* A key's place in this is its row's place in the lists below. */
    LIST(float) rows;
    LIST(float) bases;
    LIST(uint8_t) flags;
    LIST(uint16_t) pushes; /* Since the last exchange. The servers need them for admission. */
    place_list used;       /* The rows that were read or written since then. */
    place_list located;    /* The rows of the last plan that was located, in its order. */
} local_rows;

corf_status local_rows_new(remote_table *table, local_rows **result);

/* Takes NULL. */
void local_rows_free(local_rows *local);

/* Finds the rows of a plan's distinct keys, and adds those that are new, without values. They stay
 * located until the lock is released, or other rows are located, taken in or reset. */
corf_status local_rows_locate(local_rows *local, const plan *keys);

/* Whether all located rows have values, and a read of those that have none. */
bool local_rows_have_values(const local_rows *local);
corf_status local_rows_read_missing(const local_rows *local, read_op **result);

/* Takes in the servers' values from an answered read. It fills in the rows that have none. With
 * `rebases`, it instead gives the others a new base, and keeps what they have learnt meanwhile. */
corf_status local_rows_take(local_rows *local, const read_op *read, bool rebases);

/* These serve a pull and a push from located rows that all have values. */
void local_rows_pull(local_rows *local, read_op *read);
corf_status local_rows_push(local_rows *local, const write_op *write);

/* Makes the two halves of an exchange: a write of the changes, each divided by `divisor`, and a
 * read of all rows that were used. The changes then count as sent. */
corf_status local_rows_exchange(local_rows *local, mirror *blocks, float divisor,
                                write_op **changes, read_op **refresh);

/* Forgets the values of all rows that have no unsent change. */
void local_rows_forget(local_rows *local);

/* Resets the optimizer state of these rows, if there is the memory to find them. */
void local_rows_reset_state(local_rows *local, const plan *keys);

/* Forgets all that it knows of its rows, unsent changes too. */
void local_rows_reset(local_rows *local);

/* Evicts at least half of the rows, the least used first, but none with an unsent change. */
corf_status local_rows_shrink(local_rows *local);

size_t local_rows_bytes(const local_rows *local);
