#include "tests/support/wiretap.h"

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

/* How long a replay waits for an answer that was given to the original. */
enum { REPLAY_PATIENCE_MILLISECONDS = 300 };

static struct sockaddr_in on_loopback(uint16_t port)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

int dial_plainly(const char *address)
{
    struct sockaddr_in place = on_loopback((uint16_t)strtol(strchr(address, ':') + 1, NULL, 10));
    int link = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(connect(link, (struct sockaddr *)&place, sizeof place), 0);
    return link;
}

/* Passes what it records on, unless `to` is -1. False at the connection's end. */
static bool record(int from, int to, tape *onto)
{
    ssize_t got = recv(from, onto->bytes + onto->size, TAPE_SIZE - onto->size, 0);
    if (got <= 0)
        return false;
    if (to >= 0)
        send(to, onto->bytes + onto->size, (size_t)got, MSG_NOSIGNAL);
    onto->size += (size_t)got;
    return true;
}

static corf_status relay(void *context)
{
    wiretap *tap = context;
    if (poll(&(struct pollfd){tap->listener, POLLIN, 0}, 1, PATIENCE_SECONDS * 1000) != 1)
        return CORF_TIMEOUT;
    int caller = accept4(tap->listener, NULL, NULL, SOCK_CLOEXEC);
    struct pollfd ends[] = {{caller, POLLIN, 0}, {tap->daemon, POLLIN, 0}};
    while (tap->turn_count < MOST_TURNS && poll(ends, 2, PATIENCE_SECONDS * 1000) > 0) {
        bool asks = ends[0].revents != 0;
        if (!(asks ? record(caller, tap->daemon, &tap->asked)
                   : record(tap->daemon, caller, &tap->answered)))
            break;
        tap->turns[tap->turn_count].asked = tap->asked.size;
        tap->turns[tap->turn_count].answered = tap->answered.size;
        tap->turn_count += asks;
    }
    close(caller);
    return CORF_OK;
}

void wiretap_begin(wiretap *tap, const char *daemon)
{
    memset(tap, 0, sizeof *tap);
    struct sockaddr_in place = on_loopback(0);
    socklen_t size = sizeof place;
    tap->listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(bind(tap->listener, (struct sockaddr *)&place, size), 0);
    assert_int_equal(listen(tap->listener, 1), 0);
    assert_int_equal(getsockname(tap->listener, (struct sockaddr *)&place, &size), 0);
    snprintf(tap->address, sizeof tap->address, "127.0.0.1:%d", ntohs(place.sin_port));
    tap->daemon = dial_plainly(daemon);
    tap->relay = background_start(relay, tap);
}

void wiretap_end(wiretap *tap)
{
    assert_ok(background_wait(tap->relay));
    close(tap->listener);
    close(tap->daemon);
}

static void listen_until(int link, tape *answered, size_t size, int milliseconds)
{
    while (answered->size < size && poll(&(struct pollfd){link, POLLIN, 0}, 1, milliseconds) == 1 &&
           record(link, -1, answered))
        continue;
}

void wiretap_replay(const wiretap *tap, const char *daemon, tape *answered)
{
    answered->size = 0;
    int link = dial_plainly(daemon);
    size_t said = 0;
    for (size_t i = 0; i < tap->turn_count; said = tap->turns[i++].asked) {
        listen_until(link, answered, tap->turns[i].answered, PATIENCE_SECONDS * 100);
        send(link, tap->asked.bytes + said, tap->turns[i].asked - said, MSG_NOSIGNAL);
    }
    listen_until(link, answered, 1, PATIENCE_SECONDS * 1000);
    listen_until(link, answered, TAPE_SIZE, REPLAY_PATIENCE_MILLISECONDS);
    close(link);
}

bool tape_holds(const tape *recorded, const char *text)
{
    return memmem(recorded->bytes, recorded->size, text, strlen(text)) != NULL;
}
