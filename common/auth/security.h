/* Whom a process talks to, and where it may listen. Every process of a job has the same trust. */
#ifndef CORF_COMMON_TRUST_H
#define CORF_COMMON_TRUST_H

#include "common/address.h"
#include "common/secret.h"

typedef struct trust_options {
    const char *secret_file;
    bool no_encrypt, insecure;
} trust_options;

/* The rows of an option table. `field` is a trust_options or a corf_options in `type`. */
/* clang-format off */
#define TRUST_OPTIONS(type, field)                                                                 \
    {"secret-file", OPTION_TEXT, offsetof(type, field.secret_file), "FILE",                        \
     .variable = "CORF_SECRET_FILE",                                                               \
     .help = "The job's secret, as from 'corf secret'. It authenticates and encrypts."},           \
    {"no-encrypt", OPTION_FLAG, offsetof(type, field.no_encrypt), .variable = "CORF_NO_ENCRYPT",   \
     .help = "Only authenticate, which is faster. The whole job must agree."},                     \
    {"insecure", OPTION_FLAG, offsetof(type, field.insecure), .variable = "CORF_INSECURE",         \
     .help = "Without a secret, admit other users, and allow listening beyond loopback."}
/* clang-format on */

typedef enum trust_level {
    TRUST_OPEN, /* there is no secret */
    TRUST_AUTHENTICATED,
    TRUST_ENCRYPTED,
} trust_level;

/* A zeroed one is open to the same user, on loopback only. It may be copied. */
typedef struct trust {
    trust_level level;
    bool insecure;
    secret secret; /* unless TRUST_OPEN */

    /* If set, told of refused connections by the thread that uses the network. */
    void (*complain)(const char *sentence);
} trust;

/* Whether only the processes of this one's user get in. */
static inline bool trust_is_by_user(const trust *self)
{
    return self->level == TRUST_OPEN && !self->insecure;
}

/* Reads the secret, if there is one. Fails with CORF_INVALID. */
corf_status trust_load(const trust_options *options, trust *loaded);

/* Fails with CORF_INVALID if `at` would be open to strangers. `text` is how the user wrote it. */
corf_status trust_check_listener(const trust *self, const endpoint *at, const char *text);

/* Checks the options and puts them in the environment, for a program that starts others. */
corf_status trust_export(const trust_options *options);

#endif
