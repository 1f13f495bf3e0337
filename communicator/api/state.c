/* The public calls on the job's state: a small key-value store, which the coordinator keeps. */
#include "communicator/comm.h"

/* A read gives `result`, where the answer's bytes are copied. A change gives NULL. */
static corf_status ask(corf_comm *comm, Wire__State__Action action, const char *name, slice value,
                       void **result, size_t *size)
{
    comm_core *core = &comm->core;
    if (action != WIRE__STATE__ACTION__NAMES)
        TRY(text_check_name("the state's name", name, CORF_MAX_NAME));
    Wire__State message = WIRE__STATE__INIT;
    message.action = action;
    message.name = (char *)name;
    TRY(core_enter(core));
    corf_status status = control_exchange(core, "the job's state", &REQUEST(STATE, state, &message),
                                          value, result, size);
    if (result != NULL || status == CORF_NOT_FOUND)
        return core_leave(core, status);
    if (status == CORF_OK && !control_is_current(core, &core->session.calls[CHANNEL_GENERAL]))
        status = core_fail_rolled_back(core);
    return core_leave(core, training_count_change(&comm->training, status));
}

corf_status corf_state_set(corf_comm *comm, const char *name, const void *value, size_t size)
{
    REQUIRE(comm);
    if (size > 0)
        REQUIRE(value);
    if (size > CORF_MAX_STATE)
        return fail(CORF_LIMIT, "%zu bytes are over the limit of 16 MiB for the job's state", size);
    TRY(core_check_process(&comm->core));
    slice frame = slice_copy(comm->core.out.pool, value, size);
    if (frame.owner == NULL)
        return fail_no_memory();
    corf_status status = ask(comm, WIRE__STATE__ACTION__SET, name, frame, NULL, NULL);
    slice_drop(&frame);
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
