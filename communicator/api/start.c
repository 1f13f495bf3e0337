/* The public calls that make a communicator with a real thread and network: corf_start(), and those
 * that ask a job something without joining it. */
#include <unistd.h>

#include "communicator/setup/options.h"
#include "communicator/thread_driver.h"

/* Takes `local`. If this fails, `*comm` may still be set, for the caller to free. */
static corf_status connect_to(const corf_options *options, const listening *port,
                              local_cluster *local, corf_comm **comm)
{
    uint64_t incarnation;
    corf_status status = wire_new_incarnation(&incarnation);
    if (status == CORF_OK)
        status = comm_new(options, incarnation, local, comm);
    if (status == CORF_OK)
        return thread_driver_attach(*comm, port);
    local_cluster_stop(local);
    return status;
}

static corf_status start(const corf_options *partial, corf_comm **comm)
{
    corf_options options;
    discovery found;
    TRY(options_complete(partial, &options, &found));
    listening port;
    TRY(listening_plan(&options, &port));
    local_cluster *local = NULL;
    if (strcmp(options.coordinator, "local") == 0) {
        TRY(local_cluster_start(&local, &options, from_seconds(MAX(options.timeout, 30))));
        options.coordinator = local_cluster_address(local);
    }
    TRY(connect_to(&options, &port, local, comm));
    char host[HOST_SIZE] = "";
    gethostname(host, sizeof host - 1);
    corf_status status = comm_join(*comm, host, (uint32_t)getpid());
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

/* Unless `text` is NULL, it gets the answer's frame. */
static corf_status ask_job(const corf_options *partial, Wire__Request *request, char **text)
{
    corf_options options;
    discovery found;
    TRY(options_complete(partial, &options, &found));
    if (strcmp(options.coordinator, "local") == 0)
        return fail(CORF_INVALID, "\"local\" names no running job; give its address");
    listening nowhere = {0};
    TRY(listening_load_security(&options, &nowhere.security));
    corf_comm *comm = NULL;
    corf_status status = connect_to(&options, &nowhere, NULL, &comm);
    if (status == CORF_OK && (status = core_enter(&comm->core)) == CORF_OK)
        status = core_leave(&comm->core, control_exchange(&comm->core, "the coordinator", request,
                                                          (slice){0}, (void **)text, NULL));
    corf_free(comm);
    return status;
}

corf_status corf_job_status(const corf_options *options, char **json)
{
    REQUIRE(options);
    REQUIRE(json);
    *json = NULL;
    return ask_job(options, &REQUEST(STATUS, status, false), json);
}

corf_status corf_job_verify(const corf_options *options, char **json)
{
    REQUIRE(options);
    REQUIRE(json);
    *json = NULL;
    return ask_job(options, &REQUEST(STATUS, status, true), json);
}

corf_status corf_job_drain(const corf_options *options, const char *server)
{
    REQUIRE(options);
    TRY(text_check_name("the server's name", server, CORF_MAX_NAME));
    return ask_job(options, &REQUEST(DRAIN, drain, (char *)server), NULL);
}

corf_status corf_job_end(const corf_options *options, corf_ending ending)
{
    REQUIRE(options);
    Wire__Nothing nothing = WIRE__NOTHING__INIT;
    Wire__Request request = REQUEST(STOP, stop, &nothing);
    request.ending = (uint32_t)ending;
    return ask_job(options, &request, NULL);
}

corf_status corf_job_stop(const corf_options *options)
{
    return corf_job_end(options, CORF_END_PLAIN);
}
