/* Requests to the coordinator's pages. The input is a byte that says whether they are on loopback
 * or behind the token, and then what a client sends, in which '$' stands for the token. This file
 * stands in for the board. */
#include <microhttpd.h>
#include <stdarg.h>
#include <sys/socket.h>

#include "coordinator/http/server.h"
#include "tests/fuzz/fuzz.h"

enum { ON_LOOPBACK, BEHIND_TOKEN, SERVERS, MOST_TURNS = 1000 };

static const security given = {.level = SECURITY_ENCRYPTED, .secret = {{1}}};
static struct MHD_Daemon *daemons[SERVERS];
static int starting;

bool board_take_status(board *self, char **json)
{
    (void)self;
    *json = strdup("{\"state\": \"running\"}");
    return true;
}

json_t *board_history(board *self, bool whole)
{
    (void)self, (void)whole;
    return json_object();
}

/* Both servers listen on loopback, and run on this thread. */
/* NOLINTBEGIN(bugprone-reserved-identifier) */
bool __wrap_endpoint_is_loopback(const endpoint *at);
struct MHD_Daemon *__wrap_MHD_start_daemon(unsigned flags, uint16_t port,
                                           MHD_AcceptPolicyCallback accepts, void *policy,
                                           MHD_AccessHandlerCallback answer, void *context, ...);

bool __wrap_endpoint_is_loopback(const endpoint *at)
{
    (void)at;
    return starting == ON_LOOPBACK;
}

struct MHD_Daemon *__wrap_MHD_start_daemon(unsigned flags, uint16_t port,
                                           MHD_AcceptPolicyCallback accepts, void *policy,
                                           MHD_AccessHandlerCallback answer, void *context, ...)
{
    (void)flags;
    va_list options;
    va_start(options, context);
    daemons[starting] = MHD_start_daemon_va(0, port, accepts, policy, answer, context, options);
    va_end(options);
    return daemons[starting];
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void send_request(int client, const uint8_t *data, size_t size)
{
    char token[SECRET_TOKEN_SIZE];
    secret_token(&given.secret, SECRET_FOR_HTTP, token);
    char *request = malloc(size * sizeof token + 1);
    INSIST(request != NULL);
    char *end = request;
    for (size_t i = 0; i < size; i++)
        end = data[i] == '$' ? stpcpy(end, token) : mempcpy(end, &data[i], 1);
    INSIST(write(client, request, end - request) == end - request);
    INSIST(shutdown(client, SHUT_WR) == 0);
    free(request);
}

/* Until the server hangs up. Gives whether it has served a page. */
static bool read_answers(struct MHD_Daemon *daemon, int client)
{
    static const char success[] = " 200 OK\r\n";
    static char answers[MIB];
    bool served = false;
    for (int turn = 0;; turn++) {
        INSIST(turn < MOST_TURNS && MHD_run(daemon) == MHD_YES);
        ssize_t size = read(client, answers, sizeof answers);
        if (size == 0 || (size < 0 && errno != EAGAIN))
            return served;
        served |= size > 0 && memmem(answers, size, success, strlen(success)) != NULL;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static http_server *servers[SERVERS];
    for (; starting < SERVERS; starting++)
        INSIST(http_start("127.0.0.1:0", &given, NULL, &(address){0}, &servers[starting]) ==
               CORF_OK);
    if (size == 0)
        return 0;
    int chosen = data[0] % SERVERS;
    int ends[2];
    INSIST(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    endpoint from = {.v4 = {.sin_family = AF_INET}};
    INSIST(MHD_add_connection(daemons[chosen], ends[1], &from.any, sizeof from.v4) == MHD_YES);
    send_request(ends[0], data + 1, size - 1);
    if (read_answers(daemons[chosen], ends[0]))
        INSIST(chosen == ON_LOOPBACK || memchr(data + 1, '$', size - 1) != NULL);
    close(ends[0]);
    return 0;
}
