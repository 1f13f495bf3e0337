#include "common/daemon.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "common/descriptors.h"
#include "common/log.h"
#include "common/options.h"

static network *_Atomic woken;
static atomic_bool signalled;

static void log_refusal(const char *sentence)
{
    log_line(LOG_WARNING, "%s", sentence);
}

corf_status daemon_load_trust(const trust_options *options, trust *loaded)
{
    TRY(trust_load(options, loaded));
    loaded->complain = log_refusal;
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

corf_status daemon_resolve(const char *listen, const trust *given, endpoint *at)
{
    address parsed;
    corf_status status = address_parse(listen, &parsed);
    if (status == CORF_OK)
        status = address_resolve(&parsed, 0, at);
    if (status != CORF_OK)
        return fail_within(status, "--listen");
    return trust_check_listener(given, at, listen);
}

corf_status daemon_listen(network *net, endpoint *at, bool watch)
{
    char text[ADDRESS_SIZE];
    address wanted = endpoint_address(at);
    address_format(&wanted, text);
    if (network_listen(net, at, watch) != CORF_OK)
        return fail(CORF_IO, "cannot listen on %s: %s; choose another --listen", text,
                    error_text());
    return CORF_OK;
}

static void on_signal(int number)
{
    (void)number;
    int saved = errno;
    signalled = true;
    network *net = woken;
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
    woken = net;
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGINT, &action, NULL);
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
    woken = NULL;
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
