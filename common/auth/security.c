#include "common/auth/security.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zmq.h>

corf_status security_load(const security_options *options, security *self)
{
    *self = (security){.insecure = options->insecure};
    if (options->secret_file == NULL && options->no_encrypt)
        return fail(CORF_INVALID, "--no-encrypt (CORF_NO_ENCRYPT) authenticates with a secret, so "
                                  "it needs --secret-file (CORF_SECRET_FILE)");
    if (options->secret_file == NULL)
        return CORF_OK;
    if (!options->no_encrypt && !zmq_has("curve"))
        return fail(CORF_INVALID,
                    "this build of ZeroMQ cannot encrypt; use one that has CURVE, or --no-encrypt");
    self->level = options->no_encrypt ? SECURITY_AUTHENTICATED : SECURITY_ENCRYPTED;
    return secret_read(options->secret_file, &self->secret);
}

corf_status security_check_listener(const security *self, const endpoint *at, const char *text)
{
    if (self->level != SECURITY_OPEN || self->insecure || endpoint_is_loopback(at))
        return CORF_OK;
    return fail(CORF_INVALID,
                "anyone who can reach %s could read and change the job's data; give the job a "
                "--secret-file (CORF_SECRET_FILE), or if you trust that network, --insecure "
                "(CORF_INSECURE=1)",
                text);
}

/* The programs may change their folder. Links are kept, as the file behind one may be replaced. */
static corf_status export_path(const char *variable, const char *path)
{
    char folder[PATH_MAX] = "";
    if (path[0] != '/' && getcwd(folder, sizeof folder) == NULL)
        return fail(CORF_IO, "cannot find the present folder: %s", strerror(errno));
    char *absolute;
    if (asprintf(&absolute, "%s%s%s", folder, path[0] != '/' ? "/" : "", path) < 0)
        return fail_no_memory();
    int problem = setenv(variable, absolute, 1);
    free(absolute);
    return problem == 0 ? CORF_OK : fail_no_memory();
}

static corf_status export_flag(const char *variable, bool value)
{
    int problem = value ? setenv(variable, "1", 1) : unsetenv(variable);
    return problem == 0 ? CORF_OK : fail_no_memory();
}

corf_status security_export(const security_options *options)
{
    security checked;
    TRY(security_load(options, &checked));
    if (options->secret_file != NULL)
        TRY(export_path("CORF_SECRET_FILE", options->secret_file));
    TRY(export_flag("CORF_NO_ENCRYPT", options->no_encrypt));
    return export_flag("CORF_INSECURE", options->insecure);
}
