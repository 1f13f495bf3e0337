/* Cargo is what fills the soak's links and servers: a client on a thread of its own pushes rows to
 * a table that sums them, and keeps a ledger of what was acknowledged. */
#pragma once

#include <stdbool.h>

/* A piece is about 1 MiB. The first number fits on any server, and the second overfills one. */
enum { CARGO_FEW_PIECES = 8, CARGO_MOST_PIECES = 256 };

/* Pushes so many pieces in turn, over and over. Returns when the client has its table. */
void cargo_start(int pieces);

/* How many pushes have been refused for lack of memory since the start. */
int cargo_refusals(void);

/* Tells the client to stop, and returns whether it has. */
bool cargo_stop(void);

/* Once it has, this checks every row against the ledger, and drops the table. The job must not
 * have been rolled back. */
void cargo_check_and_drop(void);
