/* Messages as lines of the trace. */
#ifndef CORF_TESTS_SIM_DESCRIBE_H
#define CORF_TESTS_SIM_DESCRIBE_H

#include "common/wire.h"

/* The header's fields that are not 0, and the frames' sizes. Valid until the next call. */
const char *describe_packet(const packet *message);

#endif
