/* The job-wide mapping of names to bytes, which the coordinator keeps. */
#include "communicator/comm.h"

corf_status payload_copy(const call *answer, void **copy, size_t *size)
{
    char *bytes = malloc(answer->payload.size + 1);
    if (bytes == NULL)
        return fail_no_memory();
    if (answer->payload.size > 0)
        memcpy(bytes, answer->payload.data, answer->payload.size);
    bytes[answer->payload.size] = '\0';
    *copy = bytes;
    if (size != NULL)
        *size = answer->payload.size;
    return CORF_OK;
}

/* With `result`, the answer's bytes are copied there. */
static corf_status ask(corf_comm *comm, Wire__State__Action action, const char *name, slice value,
                       void **result, size_t *size)
{
    if (action != WIRE__STATE__ACTION__NAMES)
        TRY(text_check_name("the state's name", name, CORF_MAX_NAME));
    Wire__State message = WIRE__STATE__INIT;
    message.action = action;
    message.name = (char *)name;
    TRY(comm_enter(comm));
    waiter waiting = wait_for(comm, "the job's state");
    const call *answer;
    corf_status status = comm_call(&waiting, &REQUEST(STATE, state, &message), value, &answer);
    if (status == CORF_OK && result != NULL)
        status = payload_copy(answer, result, size);
    if (result == NULL && status != CORF_NOT_FOUND)
        status = rollback_end_change(comm, status == CORF_OK && !call_is_current(comm, answer)
                                               ? rollback_announce(comm)
                                               : status);
    return comm_leave(comm, status);
}

corf_status corf_state_set(corf_comm *comm, const char *name, const void *value, size_t size)
{
    REQUIRE(comm);
    if (size > 0)
        REQUIRE(value);
    if (size > CORF_MAX_STATE)
        return fail(CORF_LIMIT, "%zu bytes are over the limit of 16 MiB for the job's state", size);
    TRY(comm_check_process(comm));
    slice copy = slice_copy(comm->out.pool, value, size);
    if (copy.owner == NULL)
        return fail_no_memory();
    corf_status status = ask(comm, WIRE__STATE__ACTION__SET, name, copy, NULL, NULL);
    slice_drop(&copy);
    return status;
}

corf_status corf_state_remove(corf_comm *comm, const char *name)
{
    REQUIRE(comm);
    return ask(comm, WIRE__STATE__ACTION__REMOVE, name, (slice){0}, NULL, NULL);
}

corf_status corf_state_get(corf_comm *comm, const char *name, void **value, size_t *size)
{
    REQUIRE(comm);
    REQUIRE(value);
    REQUIRE(size);
    return ask(comm, WIRE__STATE__ACTION__GET, name, (slice){0}, value, size);
}

corf_status corf_state_names(corf_comm *comm, char **names, size_t *size)
{
    REQUIRE(comm);
    REQUIRE(names);
    REQUIRE(size);
    return ask(comm, WIRE__STATE__ACTION__NAMES, NULL, (slice){0}, (void **)names, size);
}
