/* Messages as lines of the trace. */
#pragma once

#include "common/protocol/wire.h"

/* The header's fields that are not 0, and the frames' sizes. Valid until the next call. */
const char *describe_packet(const packet *message);
