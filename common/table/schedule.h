/* Learning-rate schedules. corf_schedule_factor() is declared in corf.h. */
#ifndef CORF_COMMON_SCHEDULE_H
#define CORF_COMMON_SCHEDULE_H

#include "common/error.h"

/* An error names the field. */
corf_status schedule_check(const corf_schedule *schedule);

#endif
