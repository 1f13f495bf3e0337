#include "common/auth/same_user.h"

#include <unistd.h>

#include "common/auth/tcp_owner.h"

void same_user_free(same_user_filter *self)
{
    free(self->callers.items);
}

/* Returns NULL when memory is out, and for a negative descriptor. */
static caller *caller_at(same_user_filter *self, int descriptor)
{
    while (descriptor >= 0 && self->callers.count <= (size_t)descriptor)
        if (!list_push(&self->callers, (caller){0}))
            return NULL;
    return descriptor >= 0 ? &self->callers.items[descriptor] : NULL;
}

void same_user_note_closing(same_user_filter *self, int descriptor)
{
    caller *record = caller_at(self, descriptor);
    *(record != NULL ? &record->closed : &self->forgotten) = ++self->closings;
}

corf_status same_user_check_caller(int descriptor)
{
    uid_t owner;
    corf_status status = tcp_owner_find(descriptor, &owner);
    if (status != CORF_OK)
        return fail(status,
                    "without a secret it admits only its own user, and cannot tell who calls: %s; "
                    "give the job a --secret-file (CORF_SECRET_FILE)",
                    error_text());
    if (owner == geteuid())
        return CORF_OK;
    return fail(CORF_DENIED,
                "without a secret it admits only its own user, %u, and not user %u; to share the "
                "job, give it a --secret-file (CORF_SECRET_FILE)",
                geteuid(), owner);
}

bool same_user_admit(same_user_filter *self, peer_id peer, int descriptor, uint64_t stamp)
{
    ASSERT(peer >= PEER_ACCEPTED);
    caller *record = caller_at(self, descriptor);
    if (record == NULL || MAX(record->closed, self->forgotten) > stamp)
        return false;
    record->peer = peer;
    record->stamp = stamp;
    return true;
}

corf_status same_user_check_listener(int descriptor)
{
    uid_t owner;
    if (tcp_owner_find(descriptor, &owner) != CORF_OK || owner == geteuid() || owner == 0)
        return CORF_OK;
    return fail(CORF_DENIED,
                "it belongs to another user, %u; to share a job, give it and this process a "
                "--secret-file (CORF_SECRET_FILE), or both --insecure (CORF_INSECURE=1)",
                owner);
}
