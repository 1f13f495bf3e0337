/* Removing from a checkpoint folder what is no longer wanted. Only the holder of its lock may. */
#pragma once

#include "common/base/error.h"

/* Turns all checkpoints into partial ones but the last `keep` and those that they build on; 0 keeps
 * all. With two or more, it also keeps a full one that shares no file with the newest. Beside one
 * that is inexact, it keeps the exact one before it. */
corf_status retention_retire(const char *dir, uint32_t keep);

/* Removes the partial checkpoints up to that number. One that cannot be removed, as on NFS while a
 * reader has it open, does not hold up the rest. */
corf_status retention_sweep(const char *dir, uint64_t last);
