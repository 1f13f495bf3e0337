/* How fast pulls and pushes cross the bus, against a plain copy of the caller's array. */
#ifndef CORF_TESTS_CUDA_BANDWIDTH_H
#define CORF_TESTS_CUDA_BANDWIDTH_H

#include "tests/cuda/arrays.h"

/* Prints a table for batches of `keys` keys. It needs the stand-in, whose work it leaves out. */
void report_bandwidth(corf_comm *comm, corf_cuda *cuda, size_t keys);

#endif
