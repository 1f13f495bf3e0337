/* A job's secret, and the keys and tokens that are derived from it. Any thread. */
#ifndef CORF_COMMON_SECRET_H
#define CORF_COMMON_SECRET_H

#include "common/error.h"

enum { SECRET_LEAST_BYTES = 32, SECRET_KEY_SIZE = 32, SECRET_TOKEN_SIZE = 2 * SECRET_KEY_SIZE + 1 };

/* The purpose of the token that opens the coordinator's pages. */
#define SECRET_FOR_HTTP "http token"

/* A digest of the file. It may be copied. */
typedef struct secret {
    uint8_t digest[SECRET_KEY_SIZE];
} secret;

/* Takes any file of SECRET_LEAST_BYTES or more. Spaces, line ends and a byte order mark are no part
 * of the secret, so that it survives an editor. Fails with CORF_INVALID. */
corf_status secret_read(const char *path, secret *found);

/* A key that tells nothing about the secret, or about the key of any other purpose. */
void secret_derive(const secret *from, const char *purpose, uint8_t key[SECRET_KEY_SIZE]);

/* The same key, as text in hexadecimal digits. */
void secret_token(const secret *from, const char *purpose, char token[SECRET_TOKEN_SIZE]);

/* Whether `offered` is that token. The time taken does not tell how near it came. */
bool secret_token_matches(const secret *from, const char *purpose, const char *offered);

#endif
