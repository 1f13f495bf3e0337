/* What each incarnation has pushed to some cells that only it adds to, and how much of that is sure
 * to have been applied. Amounts are small positive integers, so sums are exact and only grow. */
#pragma once

#include "tests/sim/incarnation.h"

enum { SPARSE_CELLS = 10, DENSE_CELLS = 3, CELLS = SPARSE_CELLS + DENSE_CELLS, MOST_PUSHES = 160 };

/* Positions count an incarnation's pushes. */
typedef struct account {
    float totals[MOST_PUSHES + 1][CELLS]; /* after so many */
    bool ends_step[MOST_PUSHES + 1];
    unsigned pushed;
    unsigned offered; /* may have been applied */
    unsigned sure;    /* has been applied */
} account;

void oracle_add(account *self, const float amounts[CELLS]);

/* What a pull has given for one incarnation's cells, and what is required of it. */
typedef struct reading {
    float values[CELLS];
    bool has[CELLS];
    unsigned least, most; /* positions */
    bool whole_step;      /* all cells must be of one position, the end of a step */
} reading;

/* Fails the run unless every cell holds exactly the first so many pushes. */
void oracle_check(const account *self, const reading *seen, const incarnation *owner,
                  const incarnation *reader);
