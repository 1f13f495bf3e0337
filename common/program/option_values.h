/* Reading an option's value from what the user typed. Private to the options module. */
#ifndef CORF_COMMON_OPTION_VALUES_H
#define CORF_COMMON_OPTION_VALUES_H

#include "common/options.h"

/* Stores the value in the option's field of `settings`. On failure the sentence goes on from the
 * option's name: "must be at least 1". */
corf_status option_read_value(const option *option, const char *text, void *settings);

#endif
