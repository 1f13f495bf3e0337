#include "communicator/setup/listening.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "common/naming/lookup.h"

static const char *setting(const char *option, const char *variable, const char *otherwise)
{
    const char *text = option != NULL ? option : getenv(variable);
    return text != NULL && text[0] != '\0' ? text : otherwise;
}

static corf_status read_flag(const char *variable, bool *value)
{
    if (*value || text_read_flag(setting(NULL, variable, "no"), value))
        return CORF_OK;
    return fail(CORF_INVALID, "%s must be true or false", variable);
}

corf_status listening_load_security(const corf_options *options, security *result)
{
    security_options security = {options->secret_file, options->no_encrypt, options->insecure};
    if (security.secret_file == NULL)
        security.secret_file = setting(NULL, "CORF_SECRET_FILE", NULL);
    TRY(read_flag("CORF_NO_ENCRYPT", &security.no_encrypt));
    TRY(read_flag("CORF_INSECURE", &security.insecure));
    return security_load(&security, result);
}

corf_status listening_plan(const corf_options *options, listening *port)
{
    TRY(listening_load_security(options, &port->security));
    const char *listen = setting(options->listen, "CORF_TRAINER_LISTEN", "127.0.0.1:0");
    address parsed;
    corf_status status = address_parse(listen, &parsed);
    if (status == CORF_OK)
        status = lookup_within(&parsed, from_seconds(options->timeout), &port->at);
    if (status != CORF_OK)
        return fail_within(status, "the address to listen on");
    TRY(security_check_listener(&port->security, &port->at, listen));

    const char *advertise = setting(options->advertise, "CORF_TRAINER_ADVERTISE", NULL);
    if (address_choose_public(&port->at, advertise, port->advertised) != CORF_OK)
        return fail_within(CORF_INVALID, "the host to advertise");
    return CORF_OK;
}
