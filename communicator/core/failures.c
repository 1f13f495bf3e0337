#include "communicator/core/failures.h"

#include "common/base/base.h"
#include "common/base/text.h"

void failures_keep(pending_failures *failures, failure_kind kind, corf_status status)
{
    ASSERT(status != CORF_OK);
    failure_keep(&failures->unreported[kind], status);
}

void failures_append(pending_failures *failures, failure_kind kind, corf_status status)
{
    failure *earlier = &failures->unreported[kind];
    if (earlier->status != CORF_OK)
        text_append(earlier->text, sizeof earlier->text, "; %s", error_text());
    failures_keep(failures, kind, status);
}

void failures_keep_rejection(pending_failures *failures, corf_status status, uint64_t contribution)
{
    failures_keep(failures, FAILED_WRITE, status);
    failures->last_rejection.status = CORF_OK;
    failure_keep(&failures->last_rejection, status);
    failures->rejection_count++;
    failures->failed_contribution = MAX(failures->failed_contribution, contribution);
}

corf_status failures_report(pending_failures *failures, failure_kind kind)
{
    corf_status status = failure_raise(&failures->unreported[kind]);
    failures->unreported[kind].status = CORF_OK;
    return status;
}
