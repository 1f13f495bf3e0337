/* What the fuzz targets share. docs/testing.md says how to run them. */
#ifndef CORF_TESTS_FUZZ_FUZZ_H
#define CORF_TESTS_FUZZ_FUZZ_H

#include <stdio.h>
#include <stdlib.h>

#include "common/base.h"
#include "common/error.h"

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

#endif
