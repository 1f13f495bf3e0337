/* Sets up shared memory between two processes on one host, by passing a memfd over a Unix socket.
 *
 * Beside each TCP listener is a Unix socket in the abstract namespace, named after its address.
 * Such a name has no file, ends with its process, and is seen from one network namespace only.
 * Whoever dials it sends a sealed, nameless file along. Each side first checks that the other is
 * the same user. The socket then stays, to wake the other side and to tell of its death.
 *
 * Nothing here blocks. A failure is -1 or NULL with no error message, since TCP is used instead. */
#pragma once

#include "common/auth/secret.h"
#include "common/naming/address.h"

/* What both sides must agree on. */
typedef struct shm_greeting {
    uint64_t version, size; /* of the shared memory */
    uint8_t key[SECRET_KEY_SIZE];
} shm_greeting;

int shm_socket_listen(const endpoint *where);

/* Accepts the next caller of the same user. -1 with errno EAGAIN means that none is waiting. */
int shm_socket_accept(int listener);

/* Connects, if `remote` is on this host, and gives the zeroed memory that it has sent. */
int shm_socket_dial(const endpoint *remote, const shm_greeting *greeting, void **memory);

/* Takes a caller's memory. NULL with errno EAGAIN means not yet. */
void *shm_socket_answer(int socket, const shm_greeting *expected);

/* Whether the descriptor is such a socket. Safe after a fork. */
bool shm_socket_is_one(int descriptor);
