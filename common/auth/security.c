#include "common/trust.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zmq.h>

corf_status trust_load(const trust_options *options, trust *loaded)
{
    *loaded = (trust){.insecure = options->insecure};
    if (options->secret_file == NULL && options->no_encrypt)
        return fail(CORF_INVALID, "--no-encrypt (CORF_NO_ENCRYPT) authenticates with a secret, so "
                                  "it needs --secret-file (CORF_SECRET_FILE)");
    if (options->secret_file == NULL)
        return CORF_OK;
    if (!options->no_encrypt && !zmq_has("curve"))
        return fail(CORF_INVALID,
                    "this build of ZeroMQ cannot encrypt; use one that has CURVE, or --no-encrypt");
    loaded->level = options->no_encrypt ? TRUST_AUTHENTICATED : TRUST_ENCRYPTED;
    return secret_read(options->secret_file, &loaded->secret);
}

corf_status trust_check_listener(const trust *self, const endpoint *at, const char *text)
{
    if (self->level != TRUST_OPEN || self->insecure || endpoint_is_loopback(at))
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
    char *whole;
    if (asprintf(&whole, "%s%s%s", folder, path[0] != '/' ? "/" : "", path) < 0)
        return fail_no_memory();
    int problem = setenv(variable, whole, 1);
    free(whole);
    return problem == 0 ? CORF_OK : fail_no_memory();
}

static corf_status export_flag(const char *variable, bool value)
{
    int problem = value ? setenv(variable, "1", 1) : unsetenv(variable);
    return problem == 0 ? CORF_OK : fail_no_memory();
}

corf_status trust_export(const trust_options *options)
{
    trust checked;
    TRY(trust_load(options, &checked));
    if (options->secret_file != NULL)
        TRY(export_path("CORF_SECRET_FILE", options->secret_file));
    TRY(export_flag("CORF_NO_ENCRYPT", options->no_encrypt));
    return export_flag("CORF_INSECURE", options->insecure);
}
