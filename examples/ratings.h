/* Ratings in memory: who gave what to which item. */
#ifndef EXAMPLES_RATINGS_H
#define EXAMPLES_RATINGS_H

#include <stddef.h>
#include <stdint.h>

/* Zeroed, it is empty. Users and items are the keys of their names. */
struct ratings {
    size_t count;
    uint64_t *users;
    uint64_t *items;
    float *values;
    size_t headings; /* lines that were skipped above the data */
    size_t capacity;
};

/* Reads `user item rating` lines, or dies. A header may name the columns in another order. */
void ratings_read(struct ratings *data, const char *path);

/* Draws ratings from made-up users and items with a few hidden traits each, and adds noise with
 * a standard deviation of 0.5. */
void ratings_plant(struct ratings *data, size_t count);

/* Puts the ratings in a random order, the same on every trainer. */
void ratings_shuffle(struct ratings *data);

/* Moves the last `count` ratings to `to`. */
void ratings_move(struct ratings *data, size_t count, struct ratings *to);

void ratings_free(struct ratings *data);

#endif
