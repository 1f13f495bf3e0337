/* A communicator's options, and what the environment and launchers have to say about them. Nothing
 * here needs the lock. */
#pragma once

#include "common/naming/discovery.h"

corf_status options_check_wire_type(corf_type type);

/* Checks the program's options, and fills in the rest. `options` then points into `found`. */
corf_status options_complete(const corf_options *partial, corf_options *options, discovery *found);
