/* A TCP proxy on loopback that holds all bytes back for a fixed time in each direction, as a long
 * link does. It does not limit how many are on their way.
 *
 * It stands in for listeners on 127.0.0.1, under the same ports on DELAY_PROXY_HOST. So a server
 * that advertises that host is reached through it. */
#pragma once

#include "bench/command/bench.h"
#include "common/base/clock.h"

#define DELAY_PROXY_HOST "127.0.0.2"

typedef struct delay_proxy delay_proxy;

/* Starts its thread. Call delay_proxy_free(), which takes NULL, even after a failure. */
corf_status delay_proxy_new(const uint16_t *ports, size_t count, nanoseconds delay,
                            delay_proxy **result);
void delay_proxy_free(delay_proxy *self);
