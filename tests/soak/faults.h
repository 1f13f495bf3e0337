/* The faults of the servers' soak: one row of a table for each. */
#pragma once

enum fault_trait {
    BLOW = 1,           /* a signal or a cut, which alone may cost a member its place */
    NARROW = 2,         /* a link that is too slow for the cargo */
    SHORTAGE = 4,       /* writes may be refused */
    FOLDER = 8,         /* only for a job with checkpoints */
    CARGO = 16,         /* it needs the traffic of soak_cargo.h */
    BARS_ROLLBACK = 32, /* it leaves no checkpoint that the job could go back to */
};

typedef struct fault {
    const char *name;
    void (*cause)(int argument);
    int argument;
    int copies; /* that it may cost a partition */
    unsigned traits;
    int count;
} fault;

/* Any one, at random. */
fault *fault_draw(void);

/* Causes it, says so, and counts it. It lasts until faults_heal(). */
void fault_cause(fault *chosen);

/* Ends them all, but restarts no process. */
void faults_heal(void);

/* Prints how often each was caused, in all jobs. */
void faults_report(void);
