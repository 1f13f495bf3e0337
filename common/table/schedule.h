/* Learning-rate schedules: a linear warm-up and then a decay, as a function of the global step
 * that gives the same bits on any machine. corf_schedule_factor() is declared in corf.h. */
#pragma once

#include "common/base/error.h"

/* An error names the field. */
corf_status schedule_check(const corf_schedule *schedule);
