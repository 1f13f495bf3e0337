#include "common/bags.h"

#include <string.h>

#include "common/vector.h"

typedef struct bag {
    float *sum;
    const bag_terms *terms;
    size_t first, end;
} bag;

KERNEL void add_terms(const bag *given)
{
    bag_terms terms = *given->terms;
    float *sum = given->sum;
    for (size_t i = given->first; i < given->end; i++) {
        const float *row = terms.rows + terms.places[i] * terms.width;
        float weight = terms.weights != NULL ? terms.weights[i] : 1;
        EACH_LANE
        for (size_t d = 0; d < terms.width; d++)
            sum[d] += weight * row[d];
    }
}
COMPILE_FOR_EACH_UNIT(add_kernels, add_terms, const bag *);

void bag_sum(float *sum, const bag_terms *terms, size_t first, size_t end)
{
    memset(sum, 0, terms->width * sizeof *sum);
    bag job = {sum, terms, first, end};
    RUN_KERNEL(add_kernels, &job);
}
