/* A list of names inside a message, cut short when there are many. */
#pragma once

#include "common/base/text.h"

enum { MOST_LISTED = 12 };

typedef struct listing {
    char *text;          /* of REASON_SIZE bytes, which is appended to */
    const char *heading; /* what precedes the first name */
    size_t count;
} listing;

#define LISTING(buffer, words) ((listing){.text = (buffer), .heading = (words)})

static inline void listing_add(listing *self, const char *name)
{
    if (self->count <= MOST_LISTED)
        text_append(self->text, REASON_SIZE, "%s%s", self->count == 0 ? self->heading : ", ",
                    self->count < MOST_LISTED ? name : "and more");
    self->count++;
}
