#include "tools/io/arrays/element.h"

#include "common/numeric/float_bits.h"

#include <string.h>
#include <xxhash.h>

static inline uint64_t load(const uint8_t *bytes, uint32_t size, bool big_endian)
{
    uint64_t bits = 0;
    memcpy(&bits, bytes, size);
    return big_endian ? __builtin_bswap64(bits) >> (64 - 8 * size) : bits;
}

static inline float float_of_double(uint64_t bits)
{
    double value;
    memcpy(&value, &bits, sizeof value);
    return (float)value;
}

void element_to_values(element_type type, const uint8_t *bytes, size_t count, float *values)
{
    if (type.kind == ELEMENT_BFLOAT)
        for (size_t i = 0; i < count; i++)
            values[i] = float_of_bfloat16((uint16_t)load(bytes + 2 * i, 2, type.big_endian));
    else if (type.size == 2)
        for (size_t i = 0; i < count; i++)
            values[i] = float_of_float16((uint16_t)load(bytes + 2 * i, 2, type.big_endian));
    else if (type.size == 8)
        for (size_t i = 0; i < count; i++)
            values[i] = float_of_double(load(bytes + 8 * i, 8, type.big_endian));
    else if (type.big_endian)
        for (size_t i = 0; i < count; i++)
            values[i] = float_of_bits((uint32_t)load(bytes + 4 * i, 4, true));
    else
        memcpy(values, bytes, count * sizeof *values);
}

/* Converts in place, which works since no character is longer in UTF-8. Returns the new size. */
static size_t utf32_to_utf8(element_type type, uint8_t *bytes)
{
    static const uint8_t leads[] = {0x00, 0xc0, 0xe0, 0xf0};
    size_t size = 0;
    for (size_t at = 0; at < type.size; at += 4) {
        uint32_t point = (uint32_t)load(bytes + at, 4, type.big_endian);
        int tail = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
        bytes[size++] = (uint8_t)(leads[tail] | point >> 6 * tail);
        while (tail-- > 0)
            bytes[size++] = (uint8_t)(0x80 | (point >> 6 * tail & 0x3f));
    }
    return size;
}

uint64_t element_to_key(element_type type, uint8_t *bytes, uint64_t seed)
{
    if (element_is_word(type)) {
        size_t size = type.kind == ELEMENT_UNICODE ? utf32_to_utf8(type, bytes) : type.size;
        while (size > 0 && bytes[size - 1] == 0)
            size--;
        return XXH3_64bits_withSeed(bytes, size, seed);
    }
    if (type.size == sizeof(uint64_t))
        return load(bytes, sizeof(uint64_t), type.big_endian);
    uint64_t key = load(bytes, type.size, type.big_endian);
    uint64_t sign = type.kind == ELEMENT_SIGNED ? UINT64_C(1) << (8 * type.size - 1) : 0;
    return (key ^ sign) - sign;
}
