/* The types of the elements of arrays in files (numpy's dtypes), and their conversion to values and
 * keys. */
#pragma once

#include "common/base/base.h"

typedef enum element_kind {
    ELEMENT_OTHER,    /* Corf has no use for it. */
    ELEMENT_FLOAT,    /* It has 2, 4 or 8 bytes. */
    ELEMENT_BFLOAT,   /* It has 2 bytes. */
    ELEMENT_SIGNED,   /* It has 1, 2, 4 or 8 bytes. */
    ELEMENT_UNSIGNED, /* It has 1, 2, 4 or 8 bytes. */
    ELEMENT_BYTES,    /* It is a word, padded with zeros. */
    ELEMENT_UNICODE,  /* It is a word in UTF-32, padded with zeros. */
} element_kind;

typedef struct element_type {
    element_kind kind;
    uint32_t size;
    bool big_endian;
} element_type;

#define ELEMENT_VALUE ((element_type){ELEMENT_FLOAT, sizeof(float), false})
#define ELEMENT_KEY ((element_type){ELEMENT_SIGNED, sizeof(uint64_t), false})

static inline bool element_is_value(element_type type)
{
    return type.kind == ELEMENT_FLOAT || type.kind == ELEMENT_BFLOAT;
}

static inline bool element_is_word(element_type type)
{
    return type.kind == ELEMENT_BYTES || type.kind == ELEMENT_UNICODE;
}

static inline bool element_is_key(element_type type)
{
    return type.kind != ELEMENT_OTHER && !element_is_value(type);
}

/* Converts `count` adjacent elements. A float64 is rounded to the nearest float. */
void element_to_values(element_type type, const uint8_t *bytes, size_t count, float *values);

/* A word is hashed with `seed`, as UTF-8 if it was Unicode. This may overwrite `bytes`. */
uint64_t element_to_key(element_type type, uint8_t *bytes, uint64_t seed);
