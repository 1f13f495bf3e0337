#include "common/trust_users.h"

#include <unistd.h>

#include "common/tcp_owner.h"

void users_free(users *self)
{
    free(self->callers.items);
}

/* NULL when memory is out. */
static caller *caller_at(users *self, int descriptor)
{
    while (descriptor >= 0 && self->callers.count <= (size_t)descriptor)
        if (!list_push(&self->callers, (caller){0}))
            return NULL;
    return descriptor >= 0 ? &self->callers.items[descriptor] : NULL;
}

void users_note_closing(users *self, int descriptor)
{
    caller *gone = caller_at(self, descriptor);
    *(gone != NULL ? &gone->closed : &self->forgotten) = ++self->closings;
}

corf_status users_check_caller(int descriptor)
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

bool users_admit(users *self, peer_id peer, int descriptor, uint64_t stamp)
{
    caller *at = caller_at(self, descriptor);
    if (at == NULL || MAX(at->closed, self->forgotten) > stamp)
        return false;
    at->peer = peer;
    return true;
}

corf_status users_check_listener(int descriptor)
{
    uid_t owner;
    if (tcp_owner_find(descriptor, &owner) != CORF_OK || owner == geteuid() || owner == 0)
        return CORF_OK;
    return fail(CORF_DENIED,
                "it belongs to another user, %u; to share a job, give it and this process a "
                "--secret-file (CORF_SECRET_FILE), or both --insecure (CORF_INSECURE=1)",
                owner);
}
