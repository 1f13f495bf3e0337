/* What the fuzz targets share. docs/testing.md says how to run them. */
#pragma once

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/base.h"
#include "common/base/error.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Ends the run as a crash does, so that libFuzzer keeps the input. */
#define INSIST(condition)                                                                          \
    ((condition)                                                                                   \
         ? (void)0                                                                                 \
         : (fprintf(stderr, "%s:%d: %s (%s)\n", __FILE__, __LINE__, #condition, error_text()),     \
            abort()))

/* Makes a call that may refuse its input, but not without a sentence. Gives whether it took it. */
#define TAKES(call) (error_set("%s", ""), took(call))

static inline bool took(corf_status status)
{
    INSIST(status == CORF_OK || error_text()[0] != '\0');
    return status == CORF_OK;
}

/* A file in memory, for close(). */
typedef struct input_file {
    int descriptor;
    char path[32];
} input_file;

static inline input_file input_file_make(const void *data, size_t size)
{
    input_file made = {.descriptor = memfd_create("input", 0)};
    INSIST(made.descriptor >= 0 && write(made.descriptor, data, size) == (ssize_t)size);
    snprintf(made.path, sizeof made.path, "/proc/self/fd/%d", made.descriptor);
    return made;
}

/* Cuts the input at each NUL, into blocks of their own. `texts` has `most` + 1 NULLs. */
static inline void split_texts(const uint8_t *data, size_t size, char **texts, size_t most)
{
    for (size_t at = 0, count = 0; at < size && count < most; count++) {
        texts[count] = strndup((const char *)data + at, size - at);
        INSIST(texts[count] != NULL);
        at += strlen(texts[count]) + 1;
    }
}

static inline void free_texts(char **texts)
{
    for (; *texts != NULL; texts++)
        free(*texts);
}
