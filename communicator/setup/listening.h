/* Whom a member trusts, and where it will listen for the others if that is ever needed. */
#pragma once

#include "common/auth/security.h"

typedef struct listening {
    security security;
    endpoint at;
    char advertised[HOST_SIZE];
} listening;

/* These read the options and the environment. The first fills in only whom to trust. Neither opens
 * a socket. */
corf_status listening_load_security(const corf_options *options, security *result);
corf_status listening_plan(const corf_options *options, listening *port);
