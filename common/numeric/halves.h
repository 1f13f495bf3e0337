/* Floats in 16 bits: CORF_BFLOAT16 or CORF_FLOAT16. Rounding is to the nearest, ties
 * to even, and gives the same bits on every processor and in any floating-point mode. With
 * CORF_FLOAT32, which all of these take too, nothing changes. Any thread may call these. */
#pragma once

#include "common/base/base.h"
#include "corf.h"

#define FLOAT16_MAX 65504.0F

static inline bool is_wire_type(uint32_t type)
{
    return type == CORF_FLOAT32 || type == CORF_BFLOAT16 || type == CORF_FLOAT16;
}

static inline size_t wire_type_size(corf_type type)
{
    return type == CORF_FLOAT32 ? sizeof(float) : sizeof(uint16_t);
}

static inline const char *wire_type_name(corf_type type)
{
    return type == CORF_FLOAT32 ? "float32" : type == CORF_BFLOAT16 ? "bfloat16" : "float16";
}

/* The index of the first finite value that would become an infinity, or `count`. */
size_t halves_find_overflow(const float *values, size_t count, corf_type type);

/* Converts in place: the halves then begin where the floats did. */
void halves_pack(float *values, size_t count, corf_type type);

void halves_unpack(float *to, const void *from, size_t count, corf_type type);

/* Rounds values to what float16 can hold, and leaves them as float32. */
void halves_round_to_float16(float *values, size_t count);

/* Returns the least float16 at or above `bound`, which may be an infinity. */
float halves_float16_ceiling(float bound);
