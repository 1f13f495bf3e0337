/* What a program cannot ask of its communicator: what `corf status --verify` does, and its map. */
#include "communicator/comm.h"
#include "tests/sim/scenario.h"

static corf_status ask(corf_comm *comm, char **json)
{
    TRY(core_enter(&comm->core));
    return core_leave(&comm->core, control_exchange(&comm->core, "the copies to be compared",
                                                    &REQUEST(STATUS, status, true), (slice){0},
                                                    (void **)json, NULL));
}

corf_status incarnation_verify_copies(incarnation *self)
{
    char *json;
    CALL(self, ask(self->comm, &json));
    EXPECT(&self->process, strstr(json, "\"unequal_partitions\":[]") != NULL,
           "the copies of a partition differ: %s", strstr(json, "\"verified\""));
    corf_release(json);
    return CORF_OK;
}

bool incarnation_has_newest_map(const incarnation *self)
{
    return self->comm->core.session.report.map_version == coordinator_process_epoch();
}
