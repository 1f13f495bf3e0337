#include "coordinator/http/server.h"

#include <arpa/inet.h>
#include <errno.h>
#include <microhttpd.h>
#include <strings.h>
#include <unistd.h>

#include "common/auth/same_user.h"
#include "common/program/log.h"
#include "coordinator/http/prometheus.h"

/* Clients must not use up the job's descriptors, nor one host the places of all others. */
enum { MOST_CONNECTIONS = 256, MOST_FROM_ONE_HOST = 64, IDLE_SECONDS = 10 };

#define PLAIN "text/plain; charset=utf-8"
#define JSON "application/json"

static const unsigned char page[] = {
#include "coordinator/http/page.inc"
};

static const char *const headers[][2] = {
    {"Allow", "GET, HEAD"},
    {"Cache-Control", "no-store"},
    {"Referrer-Policy", "no-referrer"},
    {"X-Content-Type-Options", "nosniff"},
    /* With trusted types, the page could not turn a name into markup even by mistake. */
    {"Content-Security-Policy",
     "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; "
     "connect-src 'self'; require-trusted-types-for 'script'"},
};

enum { ROUTES = 6 };

/* A reply is made once for each status, and shared by all who ask meanwhile. */
typedef struct cached_reply {
    struct MHD_Response *response;
    unsigned code;
} cached_reply;

struct http_server {
    struct MHD_Daemon *daemon;
    board *board;
    address listen; /* as --http has it */
    bool is_local, has_secret, is_insecure;
    secret secret;
    json_t *status;
    cached_reply replies[ROUTES];
};

/* ---- Routes: each writes a body and returns the status code ---- */

static unsigned write_page(http_server *self, FILE *out)
{
    (void)self;
    fwrite(page, 1, sizeof page, out);
    return MHD_HTTP_OK;
}

static unsigned write_metrics(http_server *self, FILE *out)
{
    prometheus_write(self->status, out);
    return MHD_HTTP_OK;
}

static unsigned write_health(http_server *self, FILE *out)
{
    const char *failure = json_string_value(json_object_get(self->status, "failure"));
    const char *state = json_string_value(json_object_get(self->status, "state"));
    fprintf(out, "%s\n", failure != NULL ? failure : state);
    return failure != NULL ? MHD_HTTP_SERVICE_UNAVAILABLE : MHD_HTTP_OK;
}

static unsigned write_status(http_server *self, FILE *out)
{
    json_dumpf(self->status, out, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
    fputc('\n', out);
    return MHD_HTTP_OK;
}

static unsigned write_points(json_t *points, FILE *out)
{
    json_dumpf(points, out, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(7));
    json_decref(points);
    return MHD_HTTP_OK;
}

static unsigned write_recent(http_server *self, FILE *out)
{
    return write_points(board_history(self->board, false), out);
}

static unsigned write_whole(http_server *self, FILE *out)
{
    return write_points(board_history(self->board, true), out);
}

static const struct route {
    const char *path, *type;
    unsigned (*write)(http_server *self, FILE *out);
} routes[ROUTES] = {
    {"/", "text/html; charset=utf-8", write_page},
    {"/metrics", "text/plain; version=0.0.4; charset=utf-8", write_metrics},
    {"/health", PLAIN, write_health},
    {"/status", JSON, write_status},
    {"/history/recent", JSON, write_recent},
    {"/history/whole", JSON, write_whole},
};

/* ---- Answering. A lack of memory closes the connection, and leaves the job alone. ---- */

/* Takes `body`. */
static struct MHD_Response *new_response(char *body, size_t size, const char *type)
{
    struct MHD_Response *response =
        body != NULL ? MHD_create_response_from_buffer(size, body, MHD_RESPMEM_MUST_FREE) : NULL;
    if (response == NULL) {
        free(body);
        return NULL;
    }
    MHD_add_response_header(response, "Content-Type", type);
    for (size_t i = 0; i < COUNT_OF(headers); i++)
        MHD_add_response_header(response, headers[i][0], headers[i][1]);
    return response;
}

static enum MHD_Result refuse(struct MHD_Connection *client, unsigned code, const char *reason)
{
    struct MHD_Response *response = new_response(strdup(reason), strlen(reason), PLAIN);
    if (response == NULL)
        return MHD_NO;
    if (code == MHD_HTTP_UNAUTHORIZED)
        MHD_add_response_header(response, "WWW-Authenticate", "Bearer realm=\"corf\"");
    enum MHD_Result result = MHD_queue_response(client, code, response);
    MHD_destroy_response(response);
    return result;
}

static void forget_replies(http_server *self)
{
    for (cached_reply *reply = self->replies; reply < self->replies + ROUTES; reply++) {
        if (reply->response != NULL)
            MHD_destroy_response(reply->response);
        reply->response = NULL;
    }
}

static bool refresh(http_server *self)
{
    char *json;
    bool answered = board_take_status(self->board, &json);
    if (json != NULL) {
        forget_replies(self);
        json_decref(self->status);
        self->status = json_loads(json, 0, NULL);
        free(json);
    }
    return answered && self->status != NULL;
}

static void make_reply(http_server *self, const struct route *route, cached_reply *reply)
{
    char *body = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&body, &size);
    if (out == NULL)
        return;
    reply->code = route->write(self, out);
    bool is_whole = !ferror(out);
    if (fclose(out) == 0 && is_whole)
        reply->response = new_response(body, size, route->type);
    else
        free(body);
}

static enum MHD_Result serve(http_server *self, struct MHD_Connection *client, const char *path)
{
    size_t at = 0;
    while (at < ROUTES && strcmp(routes[at].path, path) != 0)
        at++;
    if (at == ROUTES)
        return refuse(client, MHD_HTTP_NOT_FOUND, "there are /, /metrics, /health and /status\n");
    if (!refresh(self))
        return refuse(client, MHD_HTTP_SERVICE_UNAVAILABLE,
                      "the coordinator is busy or stuck, and has not given its status\n");
    cached_reply *reply = &self->replies[at];
    if (reply->response == NULL)
        make_reply(self, &routes[at], reply);
    return reply->response != NULL ? MHD_queue_response(client, reply->code, reply->response)
                                   : MHD_NO;
}

/* ---- Who may ask ---- */

static bool has_token(const http_server *self, struct MHD_Connection *client)
{
    static const char scheme[] = "Bearer ";
    const char *header = MHD_lookup_connection_value(client, MHD_HEADER_KIND, "Authorization");
    const char *token = header != NULL && strncasecmp(header, scheme, strlen(scheme)) == 0
                            ? header + strlen(scheme)
                            : MHD_lookup_connection_value(client, MHD_GET_ARGUMENT_KIND, "token");
    return token != NULL && secret_token_matches(&self->secret, SECRET_FOR_HTTP, token);
}

static bool is_own_user(struct MHD_Connection *client)
{
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(client, MHD_CONNECTION_INFO_CONNECTION_FD);
    return info != NULL && same_user_check_caller(info->connect_fd) == CORF_OK;
}

static bool is_admitted(const http_server *self, struct MHD_Connection *client)
{
    if (self->has_secret ? has_token(self, client) : self->is_insecure)
        return true;
    return self->is_local && is_own_user(client);
}

/* A web site can point its own name at 127.0.0.1, and so have a visitor's browser read from it. */
static bool is_meant_for_here(const http_server *self, struct MHD_Connection *client)
{
    const char *header = MHD_lookup_connection_value(client, MHD_HEADER_KIND, "Host");
    if (header == NULL || header[0] == '[')
        return true;
    char host[HOST_SIZE];
    snprintf(host, sizeof host, "%.*s", (int)strcspn(header, ":"), header);
    return inet_pton(AF_INET, host, &(struct in_addr){0}) == 1 ||
           strcasecmp(host, "localhost") == 0 || strcasecmp(host, self->listen.host) == 0;
}

/* NOLINTBEGIN(readability-non-const-parameter): the library fixes the signature */
static enum MHD_Result answer(void *context, struct MHD_Connection *client, const char *path,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_size, void **request)
{
    (void)version, (void)upload;
    http_server *self = context;
    bool admitted = *request != NULL || is_admitted(self, client);
    if (!admitted && !self->has_secret)
        return refuse(
            client, MHD_HTTP_FORBIDDEN,
            "without a secret, only the job's own user may read these pages; give the job "
            "a --secret-file and use its token, or give the coordinator --insecure\n");
    if (!admitted)
        return refuse(client, MHD_HTTP_UNAUTHORIZED,
                      "the token is missing or wrong: `corf secret --token FILE` prints it; add "
                      "?token=TOKEN, or send Authorization: Bearer TOKEN\n");
    if (self->is_local && !is_meant_for_here(self, client))
        return refuse(client, MHD_HTTP_FORBIDDEN,
                      "on loopback, the Host must be localhost, a number, or that of --http\n");
    if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0)
        return refuse(client, MHD_HTTP_METHOD_NOT_ALLOWED, "these pages are read-only\n");
    /* An answer to the first call, which has only the headers, would close the connection. */
    if (*request == NULL) {
        *request = self;
        return MHD_YES;
    }
    return *upload_size == 0 ? serve(self, client, path) : MHD_NO;
}
/* NOLINTEND(readability-non-const-parameter) */

/* ---- Starting and stopping ---- */

/* This is not left to the library, which would not say why it failed. */
static corf_status open_listener(const char *text, endpoint *at, int *listener)
{
    socklen_t size = at->any.sa_family == AF_INET ? sizeof at->v4 : sizeof at->v6;
    *listener = socket(at->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (*listener >= 0 &&
        setsockopt(*listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(*listener, &at->any, size) == 0 && listen(*listener, MOST_CONNECTIONS) == 0 &&
        getsockname(*listener, &at->any, &size) == 0)
        return CORF_OK;
    error_set("cannot listen on %s: %s", text, strerror(errno));
    if (*listener >= 0)
        close(*listener);
    return CORF_IO;
}

static corf_status start(http_server *self, const char *text, const security *security,
                         address *bound)
{
    endpoint at;
    int listener;
    TRY(address_parse(text, &self->listen));
    TRY(address_resolve(&self->listen, &at));
    TRY(security_check_listener(security, &at, text));
    self->is_local = endpoint_is_loopback(&at);
    self->has_secret = security->level != SECURITY_OPEN;
    self->is_insecure = security->insecure;
    self->secret = security->secret;
    TRY(open_listener(text, &at, &listener));
    *bound = endpoint_address(&at);
    self->daemon = MHD_start_daemon(
        MHD_USE_AUTO_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL, answer, self,
        MHD_OPTION_LISTEN_SOCKET, listener, MHD_OPTION_CONNECTION_LIMIT, MOST_CONNECTIONS,
        MHD_OPTION_PER_IP_CONNECTION_LIMIT, self->is_local ? 0 : MOST_FROM_ONE_HOST,
        MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS, MHD_OPTION_END);
    return self->daemon != NULL ? CORF_OK : fail(CORF_LIMIT, "cannot start the server's thread");
}

corf_status http_start(const char *listen, const security *security, board *board, address *bound,
                       http_server **started)
{
    http_server *self = calloc(1, sizeof *self);
    must(self != NULL);
    self->board = board;
    corf_status status = start(self, listen, security, bound);
    if (status != CORF_OK) {
        free(self);
        return fail_within(status, "--http");
    }
    *started = self;
    return CORF_OK;
}

void http_stop(http_server *self)
{
    if (self == NULL)
        return;
    MHD_stop_daemon(self->daemon);
    forget_replies(self);
    json_decref(self->status);
    free(self);
}
