#include "common/numeric/vector.h"

#include <stdatomic.h>

static _Atomic vector_unit limit = VECTOR_AVX512;

vector_unit vector_unit_best(void)
{
#ifdef __x86_64__
    vector_unit widest = atomic_load_explicit(&limit, memory_order_relaxed);
    if (widest >= VECTOR_AVX512 && __builtin_cpu_supports("avx512f") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512bw"))
        return VECTOR_AVX512;
    if (widest >= VECTOR_AVX2 && __builtin_cpu_supports("avx2"))
        return VECTOR_AVX2;
#endif
    return VECTOR_PORTABLE;
}

void vector_unit_limit(vector_unit widest)
{
    atomic_store_explicit(&limit, widest, memory_order_relaxed);
}
