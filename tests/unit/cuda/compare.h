/* Trains one table through corf_cuda.h and its twin through corf.h, and compares their bits.
 * It runs on a real GPU or the fake one, and on real servers or the stand-in. */
#pragma once

#include "tests/unit/cuda/arrays.h"

typedef struct trial {
    size_t count;      /* keys, or a dense table's values */
    size_t vocabulary; /* the keys are drawn from this many */
    uint32_t dim;      /* 0 for a dense table */
    corf_type type;
    corf_cuda_pooling pooling;
    size_t bags;
    bool ragged; /* the bags have offsets, and some are empty */
    bool padded;
} trial;

/* Small trials of awkward sizes, in every combination. False after the last. */
bool awkward_trial(size_t number, trial *found);

/* Trials with more items than the grid has threads. */
bool large_trial(size_t number, trial *found);

/* If they differ, it prints where. */
bool paths_agree(corf_comm *comm, corf_cuda *cuda, trial given, uint64_t seed);

/* NaNs, infinities and sums that overflow are named, and change nothing. */
bool bad_gradients_are_refused(corf_comm *comm, corf_cuda *cuda);
