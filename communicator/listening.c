#include "communicator/listening.h"

#include <stdlib.h>
#include <string.h>

#include "common/text.h"

static const char *setting(const char *given, const char *variable, const char *otherwise)
{
    const char *text = given != NULL ? given : getenv(variable);
    return text != NULL && text[0] != '\0' ? text : otherwise;
}

static corf_status check_exposure(const corf_options *options, const char *listen)
{
    bool insecure = options->insecure;
    if (!insecure && !text_read_flag(setting(NULL, "CORF_INSECURE", "no"), &insecure))
        return fail(CORF_INVALID, "CORF_INSECURE must be true or false");
    if (insecure)
        return CORF_OK;
    return fail(CORF_INVALID,
                "anyone who can reach %s could pass for one of the job's trainers; set `insecure` "
                "or CORF_INSECURE=1 if you trust that network",
                listen);
}

corf_status listening_plan(const corf_options *options, listening *plan)
{
    const char *listen = setting(options->listen, "CORF_TRAINER_LISTEN", "127.0.0.1:0");
    address parsed;
    corf_status status = address_parse(listen, &parsed);
    if (status == CORF_OK)
        status = address_resolve(&parsed, 0, &plan->at);
    if (status != CORF_OK)
        return fail_within(status, "the address to listen on");
    if (!endpoint_is_loopback(&plan->at))
        TRY(check_exposure(options, listen));

    const char *advertise = setting(options->advertise, "CORF_TRAINER_ADVERTISE", NULL);
    if (address_choose_public(&plan->at, advertise, plan->advertised) != CORF_OK)
        return fail_within(CORF_INVALID, "the host to advertise");
    return CORF_OK;
}
