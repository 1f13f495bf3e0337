/* --http: read-only pages about the job, served by a thread of their own. */
#pragma once

#include "common/auth/security.h"
#include "coordinator/http/board.h"

typedef struct http_server http_server;

/* Listens at HOST:PORT, and says where that came to be. Beyond loopback, it needs a secret, whose
 * token it then asks for, or `insecure`. The board must outlast it. */
corf_status http_start(const char *listen, const security *security, board *board, address *bound,
                       http_server **started);

/* Takes NULL. */
void http_stop(http_server *self);
