/* Says whom a wait is for, so that a time-out can name them. */
#pragma once

#include "coordinator/control/modules.h"

/* Whom or what a member waits for; with NULL, what the job's start does. The text may be empty. */
void explain_wait(job_modules *modules, const member *waiter, char text[REASON_SIZE]);
