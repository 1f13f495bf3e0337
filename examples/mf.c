/* Matrix factorisation: a rating is the mean, plus a bias of the user and of the item, plus the
 * dot product of their factors.
 *
 * A row of the sparse tables "users" and "items" is the bias followed by the factors. */
#include <corf.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "ratings.h"
#include "support.h"
#include "trainer.h"

static const char USAGE[] =
    "usage: corf run [--servers N] [--trainers N] -- mf [OPTION]... [TRAIN [TEST]]\n\n"
    "Learns to predict ratings from lines of \"user item rating\", plain or gzipped. With no "
    "TEST,\n"
    "a tenth of TRAIN is held out. With no files, the ratings are drawn from a planted model.\n";

struct model {
    struct ratings train;
    struct ratings test;
    /* The model learns (rating - mean) / deviation, so that one rate suits any scale. */
    double mean;
    double deviation;
    double decay;
    size_t dim;
    size_t batch_size;
    corf_comm *comm;
    corf_table *users;
    corf_table *items;
    float *user_rows; /* for each rating of a batch */
    float *item_rows;
};

static void open_tables(struct model *model, const struct trainer *trainer)
{
    corf_table_options options = trainer_table_options(trainer);
    options.dtype = trainer->dtype;
    options.dim = (uint32_t)model->dim;
    options.init = corf_normal(0, 0.1);
    check(corf_sparse_table(trainer->comm, "users", &options, &model->users));
    check(corf_sparse_table(trainer->comm, "items", &options, &model->items));
    model->comm = trainer->comm;
    model->user_rows = resize(NULL, model->batch_size * model->dim, sizeof(float));
    model->item_rows = resize(NULL, model->batch_size * model->dim, sizeof(float));
}

static void pull(struct model *model, const struct ratings *data, size_t first, size_t count)
{
    const corf_pull_request requests[] = {
        {model->users, data->users + first, count, model->user_rows, NULL},
        {model->items, data->items + first, count, model->item_rows, NULL},
    };
    check(corf_pull(model->comm, requests, 2));
}

/* How far the prediction for the batch's i-th sample is above `rating`. */
static double error_of(const struct model *model, size_t i, float rating)
{
    const float *user = model->user_rows + i * model->dim;
    const float *item = model->item_rows + i * model->dim;
    float score = user[0] + item[0];
    for (size_t j = 1; j < model->dim; j++)
        score += user[j] * item[j];
    return model->mean + model->deviation * score - rating;
}

/* Overwrites the two rows of the batch's i-th sample with their gradients. */
static void backward(struct model *model, size_t i, float slope)
{
    float *user = model->user_rows + i * model->dim;
    float *item = model->item_rows + i * model->dim;
    const float decay = (float)model->decay;
    user[0] = slope + decay * user[0];
    item[0] = slope + decay * item[0];
    for (size_t j = 1; j < model->dim; j++) {
        float user_gradient = slope * item[j] + decay * user[j];
        item[j] = slope * user[j] + decay * item[j];
        user[j] = user_gradient;
    }
}

static double learn(void *context, size_t first, size_t count)
{
    struct model *model = context;
    const struct ratings *train = &model->train;
    double loss = 0;
    pull(model, train, first, count);
    for (size_t i = 0; i < count; i++) {
        double error = error_of(model, i, train->values[first + i]);
        backward(model, i, (float)(error / model->deviation));
        loss += error * error;
    }
    check(corf_push_sparse(model->users, train->users + first, count, model->user_rows));
    check(corf_push_sparse(model->items, train->items + first, count, model->item_rows));
    return loss;
}

static void prefetch(void *context, size_t first, size_t count)
{
    struct model *model = context;
    check(corf_prefetch(model->users, model->train.users + first, count));
    check(corf_prefetch(model->items, model->train.items + first, count));
}

/* A hash of every trained row: two runs that agree on it ended with the same bits. */
static uint64_t checksum(struct model *model)
{
    uint64_t hash = 0;
    for (size_t first = 0; first < model->train.count; first += model->batch_size) {
        size_t count = smaller(model->batch_size, model->train.count - first);
        pull(model, &model->train, first, count);
        hash = corf_key(model->user_rows, count * model->dim * sizeof(float), hash);
        hash = corf_key(model->item_rows, count * model->dim * sizeof(float), hash);
    }
    return hash;
}

/* The root of the mean squared distance of the ratings from `centre`. */
static double spread(const struct ratings *data, double centre)
{
    double sum = 0;
    for (size_t i = 0; i < data->count; i++)
        sum += pow(data->values[i] - centre, 2);
    return sqrt(sum / (double)data->count);
}

static void report(void *context)
{
    struct model *model = context;
    const struct ratings *test = &model->test;
    double loss = 0;
    for (size_t first = 0; first < test->count; first += model->batch_size) {
        size_t count = smaller(model->batch_size, test->count - first);
        pull(model, test, first, count);
        for (size_t i = 0; i < count; i++)
            loss += pow(error_of(model, i, test->values[first + i]), 2);
    }
    uint64_t hash = checksum(model);
    printf("RMSE       %.5f\n", sqrt(loss / (double)test->count));
    printf("baseline   %.5f (the RMSE of always guessing the mean)\n", spread(test, model->mean));
    printf("checksum   %016" PRIx64 "\n", hash);
}

static void load(struct model *model, char **files, uint32_t planted_samples)
{
    struct ratings *train = &model->train;
    if (files[0] && files[1] && files[2])
        die(EXIT_USAGE, "give at most two files, TRAIN and TEST; see --help");
    if (files[0])
        ratings_read(train, files[0]);
    else
        ratings_plant(train, planted_samples);
    /* Files are often sorted by user. */
    ratings_shuffle(train);
    if (files[0] && files[1])
        ratings_read(&model->test, files[1]);
    else if (train->count > 1)
        ratings_move(train, (train->count + 9) / 10, &model->test);
    else
        die(EXIT_FAILURE, "one rating is too few to both train and test on");

    for (size_t i = 0; i < train->count; i++)
        model->mean += train->values[i];
    model->mean /= (double)train->count;
    model->deviation = spread(train, model->mean);
    if (model->deviation == 0)
        model->deviation = 1;
}

int main(int argc, char **argv)
{
    static struct model model = {.decay = 0.05};
    struct trainer trainer = {.epochs = 10, .batch_size = 512};
    uint32_t factors = 15;
    uint32_t planted_samples = 200000;
    const struct flag flags[] = {
        {"factors", "N", "factors of a user or an item, beside its bias", .count = &factors},
        {"decay", "RATE", "L2 penalty on the rows that a rating uses", .real = &model.decay},
        {"samples", "N", "with no files: ratings to draw", &planted_samples, .least = 2},
    };
    char **files =
        trainer_configure(&trainer, argc, argv, USAGE, flags, sizeof flags / sizeof *flags);
    load(&model, files, planted_samples);
    model.dim = 1 + (size_t)factors;
    model.batch_size = smaller(trainer.batch_size, model.train.count);

    trainer_join(&trainer, 0.2);
    open_tables(&model, &trainer);
    if (!files[0])
        trainer_say(&trainer,
                    "No files were given, so the ratings are drawn from a planted model.");
    trainer_say(&trainer, "data   %zu ratings to train on, %zu to test on", model.train.count,
                model.test.count);
    if (model.train.headings + model.test.headings > 0)
        trainer_say(&trainer, "       lines skipped as headings: %zu",
                    model.train.headings + model.test.headings);
    trainer_say(&trainer, "model  matrix factorisation with %u factors", factors);
    trainer_run(&trainer, &(struct task){&model, model.train.count, learn, prefetch, report});

    ratings_free(&model.train);
    ratings_free(&model.test);
    free(model.user_rows);
    free(model.item_rows);
    return EXIT_SUCCESS;
}
