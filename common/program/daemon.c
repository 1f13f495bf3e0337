#include "common/program/daemon.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "common/base/descriptors.h"
#include "common/program/log.h"
#include "common/program/options.h"

static network *_Atomic network_to_wake;
static atomic_bool signalled, was_signalled;

static void log_refusal(const char *message)
{
    log_line(LOG_WARNING, "%s", message);
}

corf_status daemon_load_security(const security_options *options, security *settings)
{
    TRY(security_load(options, settings));
    settings->warn = log_refusal;
    /* Not refused: that is how some schedulers mount secrets, where there is no other user. */
    struct stat file;
    if (options->secret_file != NULL && stat(options->secret_file, &file) == 0 &&
        (file.st_mode & (S_IROTH | S_IWOTH)) != 0)
        log_line(LOG_WARNING,
                 "the secret file '%.900s' is open to every user of this machine; close it with "
                 "chmod o-rw",
                 options->secret_file);
    return CORF_OK;
}

corf_status daemon_resolve(const char *listen, const security *settings, endpoint *where)
{
    address parsed;
    corf_status status = address_parse(listen, &parsed);
    if (status == CORF_OK)
        status = address_resolve(&parsed, where);
    if (status != CORF_OK)
        return fail_within(status, "--listen");
    return security_check_listener(settings, where, listen);
}

corf_status daemon_listen(network *net, endpoint *where, bool watch)
{
    char text[ADDRESS_SIZE];
    address local = endpoint_address(where);
    address_format(&local, text);
    if (network_listen(net, where, watch) != CORF_OK)
        return fail(CORF_IO, "cannot listen on %s: %s; choose another --listen", text,
                    error_text());
    return CORF_OK;
}

static void on_signal(int number)
{
    /* A terminal that closes may send SIGHUP twice, which must not count as a user who insists. */
    if (atomic_exchange(&was_signalled, true) && number == SIGHUP)
        return;
    int saved = errno;
    signalled = true;
    network *net = network_to_wake;
    if (net != NULL)
        network_wake(net);
    errno = saved;
}

void daemon_begin(network *net)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    network_to_wake = net;
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGINT, &action, NULL);
    struct sigaction hangup;
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
        sigaction(SIGHUP, &action, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

void daemon_watch_descriptors(void)
{
    static nanoseconds look_at;
    nanoseconds now = clock_now();
    if (now < look_at)
        return;
    uint64_t limit = descriptors_limit_reached();
    look_at = now + (limit != 0 ? 60 * SECOND : SECOND);
    if (limit != 0)
        log_line(LOG_WARNING,
                 "all %" PRIu64 " descriptors are in use, so no one else can connect; raise the "
                 "hard limit, `ulimit -Hn`",
                 limit);
}

void daemon_end(void)
{
    network_to_wake = NULL;
}

bool daemon_take_signal(void)
{
    return atomic_exchange(&signalled, false);
}

int daemon_fail(corf_status status)
{
    log_line(LOG_ERROR, "%s", error_text());
    return status == CORF_INVALID ? EXIT_USAGE : EXIT_FAILURE;
}
