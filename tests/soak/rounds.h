/* A round of the servers' soak: a few faults at once, their end, and the job's recovery. */
#pragma once

/* Draws faults that the job promises to survive together, and fails the test unless it does. */
void round_run(void);

/* Prints how many rounds there were in all jobs, and in how many the faults were seen to bite. */
void rounds_report(void);
