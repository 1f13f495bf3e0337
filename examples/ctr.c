/* Click-through prediction: logistic regression, and wide & deep.
 *
 * Each feature has a weight in the sparse table "wide". Wide & deep adds an embedding for each in
 * the sparse table "embeddings", and a network over those in two dense tables. */
#include <corf.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "clicks.h"
#include "metrics.h"
#include "network.h"
#include "support.h"
#include "trainer.h"

static const char USAGE[] =
    "usage: corf run [--servers N] [--trainers N] -- ctr [OPTION]... [TRAIN TEST]\n\n"
    "Trains a click model and tests it. The files are in Criteo's or libsvm's format, plain or\n"
    "gzipped. With no files, the clicks are drawn from a planted model.\n";

enum { HIDDEN_WEIGHTS = UNITS * INPUTS, EVALUATION_BATCH = 4096 };

/* The part of the model that one batch needs, or its gradient. */
struct parameters {
    float *wide;                    /* for each feature of the batch */
    float (*embeddings)[EMBEDDING]; /* likewise */
    struct network network;
};

struct model {
    struct clicks train;
    struct clicks test;
    bool deep;
    corf_comm *comm;
    corf_table *wide;
    corf_table *embeddings;
    corf_table *hidden;
    corf_table *output;
    struct parameters weights;
    struct parameters gradients;
    size_t capacity; /* of those, in features */
};

/* Consecutive samples. Its arrays begin at its first feature. */
struct batch {
    size_t samples;
    size_t features;
    const bool *labels;
    const size_t *starts;
    const uint64_t *keys;
    const float *values;
    const uint8_t *fields;
};

static struct batch slice(const struct clicks *data, size_t first, size_t count)
{
    size_t start = data->starts[first];
    return (struct batch){
        .samples = smaller(count, data->samples - first),
        .features = data->starts[smaller(first + count, data->samples)] - start,
        .labels = data->labels + first,
        .starts = data->starts + first,
        .keys = data->keys + start,
        .values = data->values + start,
        .fields = data->fields + start,
    };
}

/* Where a sample's features begin in the batch's arrays. */
static size_t start_of(const struct batch *batch, size_t sample)
{
    return batch->starts[sample] - batch->starts[0];
}

/* ---- The tables ---- */

static void open_tables(struct model *model, const struct trainer *trainer)
{
    model->comm = trainer->comm;
    corf_table_options options = trainer_table_options(trainer);
    options.dtype = trainer->dtype;
    options.dim = 1;
    check(corf_sparse_table(model->comm, "wide", &options, &model->wide));
    if (!model->deep)
        return;

    options.dim = EMBEDDING;
    options.init = corf_normal(0, 0.01);
    check(corf_sparse_table(model->comm, "embeddings", &options, &model->embeddings));

    options = trainer_table_options(trainer);
    options.axes = 2;
    options.shape[0] = UNITS;
    options.shape[1] = INPUTS;
    options.init = corf_normal(0, sqrt(2.0 / INPUTS));
    check(corf_dense_table(model->comm, "hidden", &options, &model->hidden));

    options.shape[0] = 1;
    options.shape[1] = UNITS;
    options.init = corf_normal(0, sqrt(1.0 / UNITS));
    check(corf_dense_table(model->comm, "output", &options, &model->output));
}

static void make_room(struct parameters *parameters, size_t features)
{
    parameters->wide = resize(parameters->wide, features, sizeof *parameters->wide);
    parameters->embeddings =
        resize(parameters->embeddings, features, sizeof *parameters->embeddings);
}

/* Everything that the batch needs, in one round trip. Repeated keys are Corf's business. */
static void pull(struct model *model, const struct batch *batch)
{
    struct parameters *weights = &model->weights;
    if (batch->features > model->capacity) {
        model->capacity = batch->features;
        make_room(weights, model->capacity);
        make_room(&model->gradients, model->capacity);
    }
    const corf_pull_request requests[] = {
        {model->wide, batch->keys, batch->features, weights->wide, NULL},
        {model->embeddings, batch->keys, batch->features, (float *)weights->embeddings, NULL},
        {model->hidden, NULL, HIDDEN_WEIGHTS, (float *)weights->network.hidden, NULL},
        {model->output, NULL, UNITS, weights->network.output, NULL},
    };
    check(corf_pull(model->comm, requests, model->deep ? 4 : 1));
}

static void push(struct model *model, const struct batch *batch)
{
    struct parameters *gradients = &model->gradients;
    check(corf_push_sparse(model->wide, batch->keys, batch->features, gradients->wide));
    if (!model->deep)
        return;
    check(corf_push_sparse(model->embeddings, batch->keys, batch->features,
                           (float *)gradients->embeddings));
    check(corf_push_dense(model->hidden, (float *)gradients->network.hidden, HIDDEN_WEIGHTS));
    check(corf_push_dense(model->output, gradients->network.output, UNITS));
    memset(&gradients->network, 0, sizeof gradients->network);
}

/* ---- One sample ---- */

static struct prediction forward(const struct model *model, const struct batch *batch,
                                 size_t sample, struct activations *activations)
{
    const struct parameters *weights = &model->weights;
    const size_t start = start_of(batch, sample);
    const size_t end = start_of(batch, sample + 1);
    struct prediction prediction = {.label = batch->labels[sample]};
    for (size_t i = start; i < end; i++)
        prediction.logit += (double)batch->values[i] * weights->wide[i];
    if (!model->deep)
        return prediction;

    memset(activations->inputs, 0, sizeof activations->inputs);
    for (size_t i = start; i < end; i++)
        for (int j = 0; j < EMBEDDING; j++)
            activations->inputs[batch->fields[i] * EMBEDDING + j] +=
                batch->values[i] * weights->embeddings[i][j];
    prediction.logit += network_forward(&weights->network, activations);
    return prediction;
}

static void backward(struct model *model, const struct batch *batch, size_t sample,
                     const struct activations *activations, float slope)
{
    struct parameters *gradients = &model->gradients;
    const size_t start = start_of(batch, sample);
    const size_t end = start_of(batch, sample + 1);
    for (size_t i = start; i < end; i++)
        gradients->wide[i] = batch->values[i] * slope;
    if (!model->deep)
        return;

    float slopes[INPUTS];
    network_backward(&model->weights.network, activations, slope, &gradients->network, slopes);
    for (size_t i = start; i < end; i++)
        for (int j = 0; j < EMBEDDING; j++)
            gradients->embeddings[i][j] =
                batch->values[i] * slopes[batch->fields[i] * EMBEDDING + j];
}

/* ---- The task ---- */

static double learn(void *context, size_t first, size_t count)
{
    struct model *model = context;
    const struct batch batch = slice(&model->train, first, count);
    double loss = 0;
    pull(model, &batch);
    for (size_t sample = 0; sample < batch.samples; sample++) {
        struct activations activations;
        struct prediction prediction = forward(model, &batch, sample, &activations);
        double slope = 1 / (1 + exp(-prediction.logit)) - prediction.label;
        backward(model, &batch, sample, &activations, (float)slope);
        loss += log_loss(prediction);
    }
    push(model, &batch);
    return loss;
}

static void prefetch(void *context, size_t first, size_t count)
{
    struct model *model = context;
    const struct batch batch = slice(&model->train, first, count);
    check(corf_prefetch(model->wide, batch.keys, batch.features));
    if (model->deep)
        check(corf_prefetch(model->embeddings, batch.keys, batch.features));
}

/* A hash of every trained weight: two runs that agree on it ended with the same bits. */
static uint64_t checksum(struct model *model)
{
    const struct parameters *weights = &model->weights;
    uint64_t hash = 0;
    for (size_t first = 0; first < model->train.samples; first += EVALUATION_BATCH) {
        const struct batch batch = slice(&model->train, first, EVALUATION_BATCH);
        pull(model, &batch);
        hash = corf_key(weights->wide, batch.features * sizeof *weights->wide, hash);
        if (model->deep)
            hash =
                corf_key(weights->embeddings, batch.features * sizeof *weights->embeddings, hash);
    }
    return model->deep ? corf_key(&weights->network, sizeof weights->network, hash) : hash;
}

static void report(void *context)
{
    struct model *model = context;
    struct prediction *predictions = resize(NULL, model->test.samples, sizeof *predictions);
    for (size_t first = 0; first < model->test.samples; first += EVALUATION_BATCH) {
        const struct batch batch = slice(&model->test, first, EVALUATION_BATCH);
        struct activations activations;
        pull(model, &batch);
        for (size_t sample = 0; sample < batch.samples; sample++)
            predictions[first + sample] = forward(model, &batch, sample, &activations);
    }
    uint64_t hash = checksum(model);
    print_metrics(predictions, model->test.samples);
    printf("checksum   %016" PRIx64 "\n", hash);
    free(predictions);
}

/* ---- The program ---- */

static void load(struct model *model, char **files, uint32_t planted_samples)
{
    if (!files[0]) {
        clicks_plant(&model->train, planted_samples, 1);
        clicks_plant(&model->test, planted_samples / 10 + 1, 2);
        return;
    }
    if (!files[1] || files[2])
        die(EXIT_USAGE, "give two files, TRAIN and TEST, or none; see --help");
    clicks_read(&model->train, files[0]);
    clicks_read(&model->test, files[1]);
    if (strcmp(model->train.format, model->test.format) != 0)
        die(EXIT_FAILURE, "%s is in %s's format, but %s is in %s's", files[0], model->train.format,
            files[1], model->test.format);
}

int main(int argc, char **argv)
{
    static struct model model;
    struct trainer trainer = {.epochs = 1, .batch_size = 128};
    const char *kind = "logistic";
    uint32_t planted_samples = 300000;
    const struct flag flags[] = {
        {"model", "MODEL", "logistic or wide_deep", .text = &kind},
        {"samples", "N", "with no files: samples to train on", &planted_samples, .least = 1},
    };
    char **files =
        trainer_configure(&trainer, argc, argv, USAGE, flags, sizeof flags / sizeof *flags);
    model.deep = strcasecmp(kind, "wide_deep") == 0;
    if (!model.deep && strcasecmp(kind, "logistic") != 0)
        die(EXIT_USAGE, "--model takes logistic or wide_deep, not \"%s\"", kind);
    load(&model, files, planted_samples);

    /* Criteo's samples have many features, and a step moves them all. */
    trainer_join(&trainer, strcmp(model.train.format, "Criteo") == 0 ? 0.05 : 0.1);
    open_tables(&model, &trainer);
    if (!files[0])
        trainer_say(&trainer, "No files were given, so the clicks are drawn from a planted model.");
    trainer_say(&trainer, "data   %zu %s samples to train on, %zu to test on", model.train.samples,
                model.train.format, model.test.samples);
    if (model.train.headings + model.test.headings > 0)
        trainer_say(&trainer, "       lines skipped as headings: %zu",
                    model.train.headings + model.test.headings);
    trainer_say(&trainer, "model  %s", model.deep ? "wide & deep" : "logistic regression");
    trainer_run(&trainer, &(struct task){&model, model.train.samples, learn, prefetch, report});

    clicks_free(&model.train);
    clicks_free(&model.test);
    free(model.weights.wide);
    free(model.weights.embeddings);
    free(model.gradients.wide);
    free(model.gradients.embeddings);
    return EXIT_SUCCESS;
}
