/* A signal sentinel: an idle child in the caller's process group. The kernel does not say whether a
 * signal was sent to one process or to its whole group, but only in the second case is the same
 * signal pending in the sentinel. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Returns the sentinel's id, or 0 if it cannot be started. The sentinel notices the signals that
 * the caller has blocked, and dies with the caller. */
pid_t sentinel_start(void);

/* Whether the sentinel got this signal. It can be asked once: this ends it, and sets `*sentinel` to
 * 0. Without a sentinel the answer is false. */
bool sentinel_saw(pid_t *sentinel, int signal_number);

/* Kills the sentinel without reaping it. It does nothing for 0. */
void sentinel_end(pid_t sentinel);
