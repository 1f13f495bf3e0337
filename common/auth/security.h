/* A process's security settings, which say whom it talks to and where it may listen. Every process
 * of a job has the same level, and nothing that a peer sends can change it. */
#pragma once

#include "common/auth/secret.h"
#include "common/naming/address.h"

typedef struct security_options {
    const char *secret_file;
    bool no_encrypt, insecure;
} security_options;

/* The rows of an option table. `field` is a security_options or a corf_options in `type`. */
/* clang-format off */
#define SECURITY_OPTIONS(type, field)                                                                 \
    {"secret-file", OPTION_TEXT, offsetof(type, field.secret_file), "FILE",                        \
     .variable = "CORF_SECRET_FILE",                                                               \
     .help = "The job's secret, as from 'corf secret'. It authenticates and encrypts."},           \
    {"no-encrypt", OPTION_FLAG, offsetof(type, field.no_encrypt), .variable = "CORF_NO_ENCRYPT",   \
     .help = "Only authenticate, which is faster. The whole job must agree."},                     \
    {"insecure", OPTION_FLAG, offsetof(type, field.insecure), .variable = "CORF_INSECURE",         \
     .help = "Without a secret, admit other users, and allow listening beyond loopback."}
/* clang-format on */

typedef enum security_level {
    SECURITY_OPEN, /* there is no secret */
    SECURITY_AUTHENTICATED,
    SECURITY_ENCRYPTED,
} security_level;

/* The name of ZeroMQ's security mechanism for a level. */
static inline const char *security_mechanism(security_level level)
{
    return (const char *[]){"NULL", "PLAIN", "CURVE"}[level];
}

/* Zeroed settings admit the same user, on loopback only. They may be copied. */
typedef struct security {
    security_level level;
    bool insecure;
    secret secret; /* unless SECURITY_OPEN */

    /* If this is set, the thread that uses the network calls it about refused connections. */
    void (*warn)(const char *message);
} security;

/* Whether only the processes of this one's user get in. */
static inline bool security_is_by_user(const security *self)
{
    return self->level == SECURITY_OPEN && !self->insecure;
}

/* Reads the secret, if there is one. Fails with CORF_INVALID. */
corf_status security_load(const security_options *options, security *self);

/* Fails with CORF_INVALID if `at` would be open to strangers. `text` is how the user wrote it. */
corf_status security_check_listener(const security *self, const endpoint *at, const char *text);

/* Checks the options and puts them in the environment, for a program that starts others. */
corf_status security_export(const security_options *options);
