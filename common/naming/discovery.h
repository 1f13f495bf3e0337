/* Finding the coordinator. It is named as HOST:PORT, or as file:PATH, a file that holds its
 * HOST:PORT. Either is looked up again whenever the coordinator does not answer, so it may move. */
#ifndef CORF_COMMON_DISCOVERY_H
#define CORF_COMMON_DISCOVERY_H

#include "common/address.h"

typedef struct discovery {
    char name[ADDRESS_SIZE]; /* in one of those two forms */
    const char *variable;    /* the launcher's that gave the host, or NULL */
} discovery;

/* Checks what a user has `given`. That may also be ":PORT", on the host where the launcher says
 * that the job meets, or NULL, which leaves it all to the launcher: CORF_NOT_FOUND without one. */
corf_status discovery_begin(const char *given, discovery *found);

bool discovery_is_by_file(const char *name);

/* The present address. CORF_UNAVAILABLE while its file is missing or empty. */
corf_status discovery_look_up(const char *name, address *coordinator);

/* The coordinator's side. A reader sees the whole file or none. */
corf_status discovery_publish(const char *path, const address *coordinator);

/* Removes the file, unless another coordinator has written it since. */
void discovery_withdraw(const char *path, const address *coordinator);

#endif
