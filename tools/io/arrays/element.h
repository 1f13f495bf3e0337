/* The types that arrays in files have, and turning them into values and keys. */
#ifndef CORF_TOOLS_IO_ELEMENT_H
#define CORF_TOOLS_IO_ELEMENT_H

#include "common/base.h"

typedef enum element_kind {
    ELEMENT_OTHER,
    ELEMENT_FLOAT,    /* 2, 4 or 8 bytes */
    ELEMENT_BFLOAT,   /* 2 bytes */
    ELEMENT_SIGNED,   /* 1, 2, 4 or 8 bytes */
    ELEMENT_UNSIGNED, /* likewise */
    ELEMENT_BYTES,    /* a word, padded with zeros */
    ELEMENT_UNICODE,  /* a word in UTF-32, padded with zeros */
} element_kind;

typedef struct element {
    element_kind kind;
    uint32_t size;
    bool big_endian;
} element;

#define ELEMENT_VALUE ((element){ELEMENT_FLOAT, sizeof(float), false})
#define ELEMENT_KEY ((element){ELEMENT_SIGNED, sizeof(uint64_t), false})

static inline bool element_is_value(element type)
{
    return type.kind == ELEMENT_FLOAT || type.kind == ELEMENT_BFLOAT;
}

static inline bool element_is_word(element type)
{
    return type.kind == ELEMENT_BYTES || type.kind == ELEMENT_UNICODE;
}

static inline bool element_is_key(element type)
{
    return type.kind != ELEMENT_OTHER && !element_is_value(type);
}

/* Converts `count` neighbours. A float64 is rounded to the nearest float. */
void element_to_values(element type, const uint8_t *bytes, size_t count, float *values);

/* A word is hashed with `seed`, as UTF-8 if it was Unicode. May overwrite `bytes`. */
uint64_t element_to_key(element type, uint8_t *bytes, uint64_t seed);

#endif
