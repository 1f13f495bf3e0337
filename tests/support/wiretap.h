/* A relay on loopback that records one connection to a daemon of the test, to play it again. */
#pragma once

#include "tests/support/cluster.h"

enum { TAPE_SIZE = 1 << 16, MOST_TURNS = 256 };

typedef struct tape {
    char bytes[TAPE_SIZE];
    size_t size;
} tape;

typedef struct wiretap {
    char address[64]; /* stands for the daemon's */
    int listener, daemon;
    tape asked, answered;
    struct {
        size_t asked, answered;
    } turns[MOST_TURNS]; /* how much had passed each time that the caller spoke */
    size_t turn_count;
    background *relay;
} wiretap;

/* A plain TCP connection to 127.0.0.1:PORT. */
int dial_plainly(const char *address);

void wiretap_begin(wiretap *tap, const char *daemon);

/* Waits until the caller has hung up. */
void wiretap_end(wiretap *tap);

/* Says on a new connection what the caller said, at the same pace, and records the answers. */
void wiretap_replay(const wiretap *tap, const char *daemon, tape *answered);

bool tape_holds(const tape *recorded, const char *text);
