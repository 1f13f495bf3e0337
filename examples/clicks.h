/* Click logs in memory: samples with a label and any number of sparse features. */
#ifndef EXAMPLES_CLICKS_H
#define EXAMPLES_CLICKS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Every feature belongs to a field. Field 0 is the bias, a feature that all samples have. The
 * others are Criteo's columns, or libsvm's indices dealt out in turn. */
enum { FIELDS = 40 };

/* Zeroed, it is empty. */
struct clicks {
    const char *format; /* "Criteo", "libsvm" or "planted" */
    size_t headings;    /* lines that were skipped above the data */

    size_t samples;
    bool *labels;
    size_t *starts; /* sample i has the features from starts[i] up to starts[i + 1] */

    size_t features;
    uint64_t *keys;
    float *values;
    uint8_t *fields;

    size_t sample_capacity;
    size_t feature_capacity;
};

/* Reads a file in Criteo's or libsvm's format, or dies. */
void clicks_read(struct clicks *data, const char *path);

/* Draws samples from a made-up model in which some features matter alone and some only in pairs.
 * Every `seed` gives other samples of the same model. */
void clicks_plant(struct clicks *data, size_t samples, uint32_t seed);

void clicks_free(struct clicks *data);

#endif
