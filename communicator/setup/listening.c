#include "communicator/listening.h"

#include <stdlib.h>
#include <string.h>

#include "common/lookup.h"
#include "common/text.h"

static const char *setting(const char *given, const char *variable, const char *otherwise)
{
    const char *text = given != NULL ? given : getenv(variable);
    return text != NULL && text[0] != '\0' ? text : otherwise;
}

static corf_status read_flag(const char *variable, bool *value)
{
    if (*value || text_read_flag(setting(NULL, variable, "no"), value))
        return CORF_OK;
    return fail(CORF_INVALID, "%s must be true or false", variable);
}

corf_status listening_load_trust(const corf_options *options, trust *loaded)
{
    trust_options chosen = {options->secret_file, options->no_encrypt, options->insecure};
    if (chosen.secret_file == NULL)
        chosen.secret_file = setting(NULL, "CORF_SECRET_FILE", NULL);
    TRY(read_flag("CORF_NO_ENCRYPT", &chosen.no_encrypt));
    TRY(read_flag("CORF_INSECURE", &chosen.insecure));
    return trust_load(&chosen, loaded);
}

corf_status listening_plan(const corf_options *options, listening *plan)
{
    TRY(listening_load_trust(options, &plan->trust));
    const char *listen = setting(options->listen, "CORF_TRAINER_LISTEN", "127.0.0.1:0");
    address parsed;
    corf_status status = address_parse(listen, &parsed);
    if (status == CORF_OK)
        status = lookup_within(&parsed, from_seconds(options->timeout), &plan->at);
    if (status != CORF_OK)
        return fail_within(status, "the address to listen on");
    TRY(trust_check_listener(&plan->trust, &plan->at, listen));

    const char *advertise = setting(options->advertise, "CORF_TRAINER_ADVERTISE", NULL);
    if (address_choose_public(&plan->at, advertise, plan->advertised) != CORF_OK)
        return fail_within(CORF_INVALID, "the host to advertise");
    return CORF_OK;
}
