/* A job's secret, and the keys and tokens that are derived from it. Each key is the keyed BLAKE2b
 * hash of a text that names its purpose. Any thread may call these. */
#pragma once

#include "common/base/error.h"

enum { SECRET_LEAST_BYTES = 32, SECRET_KEY_SIZE = 32, SECRET_TOKEN_SIZE = 2 * SECRET_KEY_SIZE + 1 };

/* The purpose of the token that opens the coordinator's pages. */
#define SECRET_FOR_HTTP "http token"

/* It holds a digest of the file. It may be copied. */
typedef struct secret {
    uint8_t digest[SECRET_KEY_SIZE];
} secret;

/* Takes any file of SECRET_LEAST_BYTES or more. Spaces, line ends and a byte order mark are no part
 * of the secret, so that it survives an editor. Fails with CORF_INVALID. */
corf_status secret_read(const char *path, secret *self);

/* Derives a key that reveals neither the secret nor the key of another purpose. It does let its
 * holder test guesses at the secret, which therefore has to be random. */
void secret_derive(const secret *self, const char *purpose, uint8_t key[SECRET_KEY_SIZE]);

/* Gives the same key as text, in hexadecimal digits. */
void secret_token(const secret *self, const char *purpose, char token[SECRET_TOKEN_SIZE]);

/* Compares `offered` with that token, in constant time. */
bool secret_token_matches(const secret *self, const char *purpose, const char *offered);
