#include "metrics.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

double log_loss(struct prediction prediction)
{
    /* In this form it stays finite however sure and wrong the model is. */
    double wrong = prediction.label ? -prediction.logit : prediction.logit;
    return fmax(wrong, 0) + log1p(exp(-fabs(wrong)));
}

static int by_logit(const void *left, const void *right)
{
    const struct prediction *a = left;
    const struct prediction *b = right;
    return (a->logit > b->logit) - (a->logit < b->logit);
}

/* The share of (click, no click) pairs that are in the right order; a tie counts half. */
static double auc(struct prediction *predictions, size_t count)
{
    qsort(predictions, count, sizeof *predictions, by_logit);
    double area = 0;
    double below[2] = {0};
    for (size_t first = 0, i = 0; first < count; first = i) {
        double tied[2] = {0};
        for (; i < count && by_logit(&predictions[i], &predictions[first]) == 0; i++)
            tied[predictions[i].label]++;
        area += tied[true] * (below[false] + tied[false] / 2);
        below[true] += tied[true];
        below[false] += tied[false];
    }
    return below[true] > 0 && below[false] > 0 ? area / (below[true] * below[false]) : NAN;
}

void print_metrics(struct prediction *predictions, size_t count)
{
    double area = auc(predictions, count);
    double loss = 0;
    double right = 0;
    for (size_t i = 0; i < count; i++) {
        loss += log_loss(predictions[i]);
        right += (predictions[i].logit > 0) == predictions[i].label;
    }
    if (isnan(area))
        printf("AUC        undefined: the test samples all have the same label\n");
    else
        printf("AUC        %.5f\n", area);
    printf("log loss   %.5f\n", loss / (double)count);
    printf("accuracy   %.5f\n", right / (double)count);
}
