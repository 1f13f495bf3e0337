/* Failures that happen in the background, kept until the program has been given them.
 *
 * One rule holds for every kind: a failure stays until failures_report() has returned it, which it
 * does once. Nothing else clears one. The kinds differ only in which calls report them. */
#pragma once

#include "common/base/error.h"

typedef enum failure_kind {
    FAILED_WRITE,  /* A write was rejected, or a row overflowed. Almost any call reports it. */
    LOST_WORK,     /* A rollback undid work that no loop redoes. Flushes and batches report it. */
    LOST_MESSAGES, /* A peer left before it had all its messages. Sends and flushes report it. */
    FAILURE_KINDS
} failure_kind;

typedef struct pending_failures {
    failure unreported[FAILURE_KINDS];

    /* A rejected write also fails the step or the loop that it is part of. These say why. */
    failure last_rejection;
    uint64_t rejection_count;
    uint64_t failed_contribution; /* Contributions up to this one lack a write. */
} pending_failures;

/* Keeps `status` with this thread's error message, unless one of its kind is waiting already. */
void failures_keep(pending_failures *failures, failure_kind kind, corf_status status);

/* The same, but the message is appended to that of one which is waiting. */
void failures_append(pending_failures *failures, failure_kind kind, corf_status status);

/* Keeps a shard's rejection of a write, which was staged under `contribution` unless that is 0. */
void failures_keep_rejection(pending_failures *failures, corf_status status, uint64_t contribution);

/* Makes the waiting failure of this kind, if there is one, this thread's, and forgets it. */
corf_status failures_report(pending_failures *failures, failure_kind kind);
