/* Tells a signal sent to the caller's whole process group from one sent to the caller alone, which
 * the kernel does not: the witness is an idle child in that group. */
#ifndef CORF_TOOLS_RUN_WITNESS_H
#define CORF_TOOLS_RUN_WITNESS_H

#include <stdbool.h>
#include <sys/types.h>

/* It sees the signals that the caller has blocked, and dies with the caller. 0 on failure. */
pid_t witness_start(void);

/* Whether it got this signal. It answers once: this ends it, and sets `*witness` to 0. */
bool witness_saw(pid_t *witness, int signal_number);

/* Does nothing for 0. */
void witness_end(pid_t witness);

#endif
