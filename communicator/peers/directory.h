/* The coordinator's list of the members and where they listen, as this member last had it. What it
 * points to is valid until the lock is next released. */
#pragma once

#include "common/protocol/wire.h"

typedef struct peer_directory {
    arena *memory;
    const Wire__Directory *listing; /* It is empty until the first has come. */
    const Wire__Peer *self;         /* This member's entry, which is blank unless it `is_listed`. */
    bool is_listed;
    size_t place;     /* The index of that entry. */
    size_t trainers;  /* How many entries have a rank. They come first. */
    bool had_company; /* There has been more than one trainer at some time. */
} peer_directory;

void peer_directory_init(peer_directory *directory);
void peer_directory_free(peer_directory *directory);

/* Replaces the listing with a packed Directory. `incarnation` is this member's. */
corf_status peer_directory_update(peer_directory *directory, slice packed, uint64_t incarnation);

/* These give NULL if that member is not, or no longer, in the job. */
const Wire__Peer *peer_directory_find(const peer_directory *directory, uint64_t incarnation);
const Wire__Peer *peer_directory_find_rank(const peer_directory *directory, int32_t rank);

/* Adds to the message of a CORF_TIMEOUT that this member has not been heard from. */
corf_status peer_directory_blame(const peer_directory *directory, uint64_t silent,
                                 corf_status status);

/* CORF_UNAVAILABLE if a member's address shows that it cannot be reached from here. */
corf_status peer_directory_check_reach(const peer_directory *directory, uint64_t incarnation);
