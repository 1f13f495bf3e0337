/* A read that corrects an earlier one of the same keys. The shards send only the rows that may have
 * been written since then (server/state/write_filter.h), and say which those are. */
#pragma once

#include "communicator/rpc/read.h"

/* Makes a read of values a correction, before it is dispatched. The earlier read must have the
 * commits of all steps before `since`. When memory is out, it stays a plain read. */
void correction_prepare(read_op *read, uint64_t since);

bool read_is_correction(const read_op *read);

/* Puts an answered correction's rows into the earlier read, which is answered too. Needs no lock.
 */
void correction_apply(const read_op *correction, read_op *earlier);
