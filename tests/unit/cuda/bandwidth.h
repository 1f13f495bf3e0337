/* How fast pulls and pushes cross the bus, against a plain copy of the caller's array. */
#pragma once

#include "tests/unit/cuda/arrays.h"

/* Prints a table for batches of `keys` keys. It needs the stand-in, whose work it leaves out. */
void report_bandwidth(corf_comm *comm, corf_cuda *cuda, size_t keys);
