/* A fuzzer's input as mutations to sound messages or files. Bytes made from nothing would seldom
 * get past a first check; a sound message with one wrong field meets every check in turn. */
#pragma once

#include "common/base/buffer.h"

typedef struct __attribute__((packed)) mutation {
    uint8_t victim; /* the number of the message, in the order that they come */
    uint8_t part;   /* which of its frames */
    uint8_t kind;
    uint8_t place; /* a field, counted through all nesting; or an offset */
    uint8_t form;  /* how `value` is read */
    uint64_t value;
} mutation;

/* Replaces `*bytes`, which it owns, with a damaged copy that has no slack after it. What parses as
 * a protobuf message is usually damaged field by field, and otherwise byte by byte. */
void damage(buffer_pool *pool, slice *bytes, const mutation *how);
