/* The calls that make a communicator with a real thread and a real network. */
#include <unistd.h>

#include "communicator/comm.h"

static corf_status connect_to(const corf_options *options, const listening *port, corf_comm **comm)
{
    uint64_t incarnation;
    TRY(wire_new_incarnation(&incarnation));
    TRY(comm_new(options, incarnation, comm));
    return thread_driver_attach(*comm, port);
}

static corf_status start(const corf_options *given, corf_comm **comm)
{
    corf_options options;
    discovery found;
    TRY(options_complete(given, &options, &found));
    listening port;
    TRY(listening_plan(&options, &port));
    local_cluster *local = NULL;
    if (strcmp(options.coordinator, "local") == 0) {
        TRY(local_cluster_start(&local, &options, from_seconds(MAX(options.timeout, 30))));
        options.coordinator = local_cluster_address(local);
        options.checkpoint_dir = options.run_name = options.memory = NULL; /* the caller's own */
    }
    corf_status status = connect_to(&options, &port, comm);
    if (*comm != NULL)
        (*comm)->local = local;
    else
        local_cluster_stop(local);
    TRY(status);
    char host[HOST_SIZE] = "";
    gethostname(host, sizeof host - 1);
    status = comm_join(*comm, host, (uint32_t)getpid());
    if (status == CORF_UNAVAILABLE && found.variable != NULL)
        return fail(status, "%s (the host is from %s; CORF_COORDINATOR names another)",
                    error_text(), found.variable);
    return status;
}

corf_status corf_start(const corf_options *options, corf_comm **comm)
{
    REQUIRE(options);
    REQUIRE(comm);
    *comm = NULL;
    corf_status status = start(options, comm);
    if (status != CORF_OK) {
        corf_free(*comm);
        *comm = NULL;
    }
    return status;
}

static corf_status visit(const corf_options *given, Wire__Request *request, corf_comm **comm,
                         char **text)
{
    corf_options options;
    discovery found;
    TRY(options_complete(given, &options, &found));
    if (strcmp(options.coordinator, "local") == 0)
        return fail(CORF_INVALID, "\"local\" names no running job; give its address");
    listening nowhere = {0};
    TRY(listening_load_trust(&options, &nowhere.trust));
    TRY(connect_to(&options, &nowhere, comm));
    TRY(comm_enter(*comm));
    waiter waiting = wait_for(*comm, "the coordinator");
    const call *answer;
    corf_status status = comm_call(&waiting, request, (slice){0}, &answer);
    if (status == CORF_OK && text != NULL)
        status = payload_copy(answer, (void **)text, NULL);
    return comm_leave(*comm, status);
}

static corf_status visit_once(const corf_options *options, Wire__Request *request, char **text)
{
    corf_comm *comm = NULL;
    corf_status status = visit(options, request, &comm, text);
    corf_free(comm);
    return status;
}

corf_status corf_job_status(const corf_options *options, char **json)
{
    REQUIRE(options);
    REQUIRE(json);
    *json = NULL;
    return visit_once(options, &REQUEST(STATUS, status, false), json);
}

corf_status corf_job_verify(const corf_options *options, char **json)
{
    REQUIRE(options);
    REQUIRE(json);
    *json = NULL;
    return visit_once(options, &REQUEST(STATUS, status, true), json);
}

corf_status corf_job_drain(const corf_options *options, const char *server)
{
    REQUIRE(options);
    TRY(text_check_name("the server's name", server, CORF_MAX_NAME));
    return visit_once(options, &REQUEST(DRAIN, drain, (char *)server), NULL);
}

corf_status corf_job_end(const corf_options *options, corf_ending ending)
{
    REQUIRE(options);
    Wire__Nothing nothing = WIRE__NOTHING__INIT;
    Wire__Request request = REQUEST(STOP, stop, &nothing);
    request.ending = (uint32_t)ending;
    return visit_once(options, &request, NULL);
}

corf_status corf_job_stop(const corf_options *options)
{
    return corf_job_end(options, CORF_END_PLAIN);
}
