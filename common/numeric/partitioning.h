/* partition_of_key() for many keys at once, with the widest vectors that the processor has. */
#pragma once

#include "common/base/base.h"

void partitions_of_keys(uint32_t *out, const uint64_t *keys, size_t count, uint32_t partitions);
