#include "common/numeric/bags.h"

#include <string.h>

#include "common/numeric/vector.h"

typedef struct bag_job {
    float *sum;
    const bag_terms *terms;
    size_t first, end;
} bag_job;

KERNEL void add_terms(const bag_job *job)
{
    bag_terms terms = *job->terms;
    float *sum = job->sum;
    for (size_t i = job->first; i < job->end; i++) {
        const float *row = terms.rows + terms.places[i] * terms.width;
        float weight = terms.weights != NULL ? terms.weights[i] : 1;
        EACH_LANE
        for (size_t d = 0; d < terms.width; d++)
            sum[d] += weight * row[d];
    }
}
COMPILE_FOR_EACH_UNIT(add_kernels, add_terms, const bag_job *);

void bag_sum(float *sum, const bag_terms *terms, size_t first, size_t end)
{
    memset(sum, 0, terms->width * sizeof *sum);
    bag_job job = {sum, terms, first, end};
    RUN_KERNEL(add_kernels, &job);
}

typedef struct spread_job {
    bag_job bag; /* Its `sum` has a row for each place. */
    const float *gradient;
} spread_job;

KERNEL void spread_terms(const spread_job *job)
{
    bag_terms terms = *job->bag.terms;
    const float *gradient = job->gradient;
    for (size_t i = job->bag.first; i < job->bag.end; i++) {
        float *sum = job->bag.sum + terms.places[i] * terms.width;
        float weight = terms.weights != NULL ? terms.weights[i] : 1;
        EACH_LANE
        for (size_t d = 0; d < terms.width; d++)
            sum[d] += weight * gradient[d];
    }
}
COMPILE_FOR_EACH_UNIT(spread_kernels, spread_terms, const spread_job *);

void bag_spread(float *sums, const float *gradient, const bag_terms *terms, size_t first,
                size_t end)
{
    spread_job job = {{sums, terms, first, end}, gradient};
    RUN_KERNEL(spread_kernels, &job);
}
