#include "common/auth/secret.h"

#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char byte_order_mark[] = "\xef\xbb\xbf";

static size_t remove_blanks(uint8_t *bytes, size_t count, bool at_start)
{
    size_t mark = strlen(byte_order_mark);
    bool marked = at_start && count >= mark && memcmp(bytes, byte_order_mark, mark) == 0;
    size_t kept = 0;
    for (size_t i = marked ? mark : 0; i < count; i++)
        if (bytes[i] != ' ' && bytes[i] != '\t' && bytes[i] != '\r' && bytes[i] != '\n')
            bytes[kept++] = bytes[i];
    return kept;
}

static corf_status digest_file(int file, secret *self)
{
    crypto_generichash_state hash;
    crypto_generichash_init(&hash, NULL, 0, sizeof self->digest);
    uint8_t block[4096];
    size_t size = 0;
    size_t meaningful = 0;
    ssize_t count;
    while ((count = TEMP_FAILURE_RETRY(read(file, block, sizeof block))) > 0) {
        size_t kept = remove_blanks(block, (size_t)count, size == 0);
        crypto_generichash_update(&hash, block, kept);
        size += (size_t)count;
        meaningful += kept;
    }
    int problem = errno;
    crypto_generichash_final(&hash, self->digest, sizeof self->digest);
    sodium_memzero(block, sizeof block);
    if (count < 0)
        return fail(CORF_INVALID, "%s", strerror(problem));
    if (size < SECRET_LEAST_BYTES)
        return fail(CORF_INVALID, "it has %zu bytes, and a secret needs %d", size,
                    SECRET_LEAST_BYTES);
    return meaningful > 0 ? CORF_OK : fail(CORF_INVALID, "it is blank");
}

static corf_status read_file(const char *path, secret *self)
{
    /* Without O_NONBLOCK, opening a pipe would wait for its writer. */
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return fail(CORF_INVALID, "%s", strerror(errno));
    struct stat file_status;
    corf_status status = fstat(file, &file_status) == 0 && S_ISREG(file_status.st_mode)
                             ? digest_file(file, self)
                             : fail(CORF_INVALID, "it is not a regular file");
    close(file);
    return status;
}

corf_status secret_read(const char *path, secret *self)
{
    if (sodium_init() < 0)
        return fail(CORF_IO, "cannot set up libsodium");
    if (read_file(path, self) != CORF_OK)
        return fail(CORF_INVALID,
                    "cannot use the secret file '%.900s': %s; `corf secret FILE` makes one", path,
                    error_text());
    return CORF_OK;
}

void secret_derive(const secret *self, const char *purpose, uint8_t key[SECRET_KEY_SIZE])
{
    crypto_generichash(key, SECRET_KEY_SIZE, (const uint8_t *)purpose, strlen(purpose),
                       self->digest, sizeof self->digest);
}

void secret_token(const secret *self, const char *purpose, char token[SECRET_TOKEN_SIZE])
{
    uint8_t key[SECRET_KEY_SIZE];
    secret_derive(self, purpose, key);
    sodium_bin2hex(token, SECRET_TOKEN_SIZE, key, sizeof key);
}

bool secret_token_matches(const secret *self, const char *purpose, const char *offered)
{
    char token[SECRET_TOKEN_SIZE];
    secret_token(self, purpose, token);
    return strlen(offered) == sizeof token - 1 && sodium_memcmp(offered, token, sizeof token) == 0;
}
