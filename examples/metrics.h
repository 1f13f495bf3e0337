/* How good a click model's predictions are. */
#ifndef EXAMPLES_METRICS_H
#define EXAMPLES_METRICS_H

#include <stdbool.h>
#include <stddef.h>

struct prediction {
    double logit;
    bool label;
};

double log_loss(struct prediction prediction);

/* Prints AUC, mean log loss and accuracy. Sorts `predictions`. */
void print_metrics(struct prediction *predictions, size_t count);

#endif
