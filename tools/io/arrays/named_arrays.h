/* Chooses among the arrays of a file that holds several by name, as safetensors and npz files
 * do. */
#pragma once

#include "tools/io/arrays/array.h"

/* Picks the values and the keys by the task's options, or else by the arrays' names and types.
 * `*keys` is NULL if there are none. If the choice is in doubt, it fails and lists the arrays. */
corf_status named_arrays_choose(const io_task *task, const array *arrays, size_t count,
                                const array **keys, const array **values);
