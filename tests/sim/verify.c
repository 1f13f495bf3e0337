/* What a program cannot ask of its communicator: what `corf status --verify` does, and its map. */
#include "communicator/comm.h"
#include "tests/sim/scenario.h"

static corf_status ask(corf_comm *comm, char **json)
{
    TRY(comm_enter(comm));
    waiter waiting = wait_for(comm, "the copies to be compared");
    const call *answer;
    corf_status status = comm_call(&waiting, &REQUEST(STATUS, status, true), (slice){0}, &answer);
    return comm_leave(comm, status == CORF_OK ? payload_copy(answer, (void **)json, NULL) : status);
}

corf_status life_verify_copies(life *self)
{
    char *json;
    CALL(self, ask(self->comm, &json));
    EXPECT(&self->process, strstr(json, "\"unequal_partitions\":[]") != NULL,
           "the copies of a partition differ: %s", strstr(json, "\"verified\""));
    corf_release(json);
    return CORF_OK;
}

bool life_has_newest_map(const life *self)
{
    return self->comm->talk.routes == coordinator_process_epoch();
}
