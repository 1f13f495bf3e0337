#include "tests/fuzz/mutation.h"

#include "common/base/hash.h"
#include "common/base/list.h"
#include "tests/fuzz/fuzz.h"

enum { VARINT = 0, FIXED64 = 1, DELIMITED = 2, FIXED32 = 5 };
enum { MOST_DEPTH = 8, MOST_ADDED = 600 };

typedef struct span {
    const uint8_t *at, *end;
} span;

typedef struct field {
    uint64_t number, value;
    unsigned type;
    span body;
} field;

typedef LIST(uint8_t) output;

static uint64_t new_value(const mutation *how, uint64_t old)
{
    uint64_t power = UINT64_C(1) << how->value % 64;
    const uint64_t forms[] = {how->value % 8, old + 1,   old - 1, old + how->value % 256,
                              power,          power - 1, -power,  how->value};
    return forms[how->form % COUNT_OF(forms)];
}

static void put(output *out, const void *bytes, size_t size)
{
    INSIST(list_room(out, size + 1));
    if (size > 0)
        memcpy(out->items + out->count, bytes, size);
    out->count += size;
}

static void put_varint(output *out, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        put(out, &(uint8_t){(uint8_t)value | 0x80}, 1);
    put(out, &(uint8_t){(uint8_t)value}, 1);
}

static void damage_bytes(output *out, span old, const mutation *how)
{
    size_t size = (size_t)(old.end - old.at);
    size_t width = (size_t)1 << how->kind / 4 % 4;
    size_t at = size >= width ? how->place % (size / width) * width : 0;
    uint64_t value = 0;
    put(out, old.at, size);
    if (how->kind % 4 == 0) {
        out->count = at;
    } else if (how->kind % 4 == 1 || size < width) {
        for (size_t i = 0; i < how->value % MOST_ADDED; i++)
            put(out, size > 0 && how->form % 2 ? &old.at[i % size] : &how->form, 1);
    } else {
        memcpy(&value, out->items + at, width);
        value = new_value(how, value);
        memcpy(out->items + at, &value, width);
    }
}

static bool take_varint(span *from, uint64_t *value)
{
    *value = 0;
    for (unsigned shift = 0; from->at < from->end && shift < 64; shift += 7) {
        *value |= (uint64_t)(*from->at & 0x7f) << shift;
        if (*from->at++ < 0x80)
            return true;
    }
    return false;
}

static bool take_field(span *from, field *taken)
{
    uint64_t tag;
    if (!take_varint(from, &tag) || tag < 8)
        return false;
    *taken = (field){.number = tag >> 3, .type = tag & 7};
    if (taken->type == VARINT)
        return take_varint(from, &taken->value);
    uint64_t size = taken->type == FIXED64 ? 8 : 4;
    if (taken->type == DELIMITED ? !take_varint(from, &size)
                                 : taken->type != FIXED64 && taken->type != FIXED32)
        return false;
    if (size > (size_t)(from->end - from->at))
        return false;
    taken->body = (span){from->at, from->at + size};
    if (taken->type != DELIMITED)
        memcpy(&taken->value, from->at, size);
    from->at += size;
    return true;
}

static void put_field(output *out, const field *one)
{
    put_varint(out, one->number << 3 | one->type);
    size_t size = (size_t)(one->body.end - one->body.at);
    if (one->type == VARINT || one->type == DELIMITED)
        put_varint(out, one->type == VARINT ? one->value : size);
    if (one->type == DELIMITED)
        put(out, one->body.at, size);
    else if (one->type != VARINT)
        put(out, &one->value, one->type == FIXED64 ? 8 : 4);
}

/* With those nested in them; 0 if this is no message. */
static size_t count_fields(span message, unsigned depth) /* NOLINT(misc-no-recursion) */
{
    size_t count = 0;
    for (field one; message.at < message.end; count++) {
        if (depth == MOST_DEPTH || !take_field(&message, &one))
            return 0;
        count += one.type == DELIMITED ? count_fields(one.body, depth + 1) : 0;
    }
    return count;
}

static void damage_field(output *out, field one, const mutation *how)
{
    enum { CHANGE, ADD_NUMBER, ADD_EMPTY, RENUMBER, REPEAT, REMOVE, KINDS };
    uint64_t number = 1 + (how->value >> 8) % 36;
    output body = {0};
    unsigned kind = how->kind % 8 < KINDS ? how->kind % 8 : CHANGE;
    if (kind == CHANGE && one.type == DELIMITED) {
        mutation inner = *how;
        inner.kind = how->kind / 8;
        inner.place = (uint8_t)(how->value >> 16);
        damage_bytes(&body, one.body, &inner);
        one.body = (span){body.items, body.items + body.count};
    }
    one.value = kind == CHANGE ? new_value(how, one.value) : one.value;
    one.number = kind == RENUMBER ? number : one.number;
    if (kind != REMOVE)
        put_field(out, &one);
    for (size_t i = 0; kind == REPEAT && i <= (how->form % 8 == 0 ? how->value % 300 : 0); i++)
        put_field(out, &one);
    unsigned type = kind == ADD_EMPTY ? DELIMITED : how->kind / 8 % 4 == 0 ? FIXED64 : VARINT;
    if (kind == ADD_NUMBER || kind == ADD_EMPTY)
        put_field(out, &(field){.number = number, .value = new_value(how, 0), .type = type});
    free(body.items);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void damage_message(output *out, span message, size_t place, unsigned depth,
                           const mutation *how)
{
    size_t passed = 0;
    for (field one; message.at < message.end && take_field(&message, &one);) {
        size_t within = one.type == DELIMITED ? count_fields(one.body, depth + 1) : 0;
        output body = {0};
        if (place > passed && place <= passed + within) {
            put(&body, "", 0);
            damage_message(&body, one.body, place - passed - 1, depth + 1, how);
            one.body = (span){body.items, body.items + body.count};
        }
        if (place == passed)
            damage_field(out, one, how);
        else
            put_field(out, &one);
        free(body.items);
        passed += 1 + within;
    }
}

void damage(buffer_pool *pool, slice *bytes, const mutation *how)
{
    const uint8_t *start = bytes->size > 0 ? bytes->data : (const uint8_t *)"";
    span old = {start, start + bytes->size};
    size_t fields = count_fields(old, 0);
    output out = {0};
    put(&out, "", 0);
    if (fields > 0 && how->form < 240)
        damage_message(&out, old, how->place % fields, 0, how);
    else
        damage_bytes(&out, old, how);
    slice_drop(bytes);
    *bytes = slice_copy(pool, out.items, MIN(out.count, MIB));
    INSIST(bytes->owner != NULL);
    free(out.items);
}

__attribute__((weak)) size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed);

/* Inputs are a byte and whole mutations. libFuzzer's own changes seldom make a new mutation, and
 * shift the rest when they do. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed)
{
    uint64_t draws[] = {hash_key(seed), hash_key(~(uint64_t)seed), hash_key((uint64_t)seed << 32)};
    size_t count = size > 0 ? (size - 1) / sizeof(mutation) : 0;
    size_t place = draws[2] / 4 % (count + 1);
    size_t end = 1 + (place + 1) * sizeof(mutation);
    if (draws[2] % 4 == 0 || size == 0 || end > most)
        return LLVMFuzzerMutate(data, size, most);
    mutation made;
    memcpy(&made, draws, sizeof made);
    made.victim >>= (draws[2] >> 32) % 3; /* most runs have fewer messages than it can count */
    memcpy(data + end - sizeof made, &made, sizeof made);
    return MAX(size, end);
}
