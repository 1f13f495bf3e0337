/* Finds the coordinator. It is named as HOST:PORT, or as file:PATH, a file that holds its
 * HOST:PORT. Either is looked up again whenever the coordinator does not answer, so it may move. */
#pragma once

#include "common/naming/address.h"

typedef struct discovery {
    char name[ADDRESS_SIZE]; /* in one of those two forms */
    const char *variable;    /* the launcher's variable that gave the host, or NULL */
} discovery;

/* Checks the `name` that a user gave. That may also be ":PORT", on the host where the launcher says
 * that the job meets, or NULL, which leaves it all to the launcher: CORF_NOT_FOUND without one. It
 * reads no file; lookup_check_file() does. */
corf_status discovery_begin(const char *name, discovery *self);

bool discovery_is_by_file(const char *name);

/* Gives the present address. CORF_UNAVAILABLE while its file is missing or empty. */
corf_status discovery_look_up(const char *name, address *coordinator);

/* Writes the coordinator's address file. A reader sees the whole file or none. */
corf_status discovery_publish(const char *path, const address *coordinator);

/* Removes the file, unless another coordinator has written it since. */
void discovery_withdraw(const char *path, const address *coordinator);
