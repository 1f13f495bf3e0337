/* A corf_cuda on the fake GPU and the stand-in, with a table of each kind and a batch for them. */
#pragma once

#include "tests/support/testing.h"
#include "tests/unit/cuda/arrays.h"
#include "tests/unit/cuda/fake_gpu.h"
#include "tests/unit/cuda/stand_in.h"

/* Key i of the batch is i % DISTINCT. The dense table has VALUES values. */
enum { KEYS = 256, DISTINCT = 16, DIM = 4, VALUES = KEYS * DIM };

typedef struct test_rig {
    corf_comm *comm;
    corf_cuda *cuda;
    corf_table *sparse, *dense;
    corf_cuda_lookup *lookup; /* set to `keys` */
    gpu_stream stream;
    array keys, ones, values;
} test_rig;

extern test_rig rig;

/* `options` may be NULL. */
void rig_begin(uint64_t seed, const corf_cuda_options *options);

/* Closes the corf_cuda unless that is NULL, and checks that nothing is left on the GPU. */
void rig_end(void);

/* On the rig's stream: pushes of `ones`, and pulls into `values`. */
corf_status push_sparse(void);
corf_status push_dense(void);
corf_status pull_sparse(void);
corf_status pull_dense(void);

/* The first value of the dense table, or of key 0, past the library. */
float stored(corf_table *table);

#define assert_ok(call) assert_result_at(call, CORF_OK, "", __FILE__, __LINE__)
#define assert_fails(call, status, text) assert_result_at(call, status, text, __FILE__, __LINE__)

void assert_result_at(corf_status found, corf_status expected, const char *text, const char *file,
                      int line);
