/* What the tests do with a GPU, real or fake, apart from the library. A failure ends the program.
 */
#pragma once

#include "common/base/base.h"
#include "common/base/error.h"
#include "communicator/cuda/runtime.h"

/* For the calls of corf.h and corf_cuda.h, and for those of runtime.h. */
#define MUST(call) must_succeed(call, corf_last_error, #call)
#define MUST_ON_GPU(call) must_succeed(call, error_text, #call)

void must_succeed(corf_status status, const char *(*why)(void), const char *call);

/* For free(), and never NULL. */
void *zeros(size_t count, size_t size);

/* An array on the device, with a copy in pinned memory. */
typedef struct array {
    void *host, *device;
    size_t size;
} array;

array array_new(size_t count, size_t size);
void array_free(array freed);

/* These only queue the copy. */
void array_upload(array copied, gpu_stream stream);
void array_download(array copied, gpu_stream stream);

/* Waits for this stream, and lets the others lag. */
void await_stream(gpu_stream stream);

/* New tables of zeros that add what is pushed. */
corf_table *new_sparse_table(corf_comm *comm, uint32_t dim);
corf_table *new_dense_table(corf_comm *comm, size_t count);
