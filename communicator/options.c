/* A communicator's options, and what launchers have to say about them. */
#include <math.h>

#include "communicator/comm.h"

/* Rank and size come from one family: the first that is set. */
static const struct launcher {
    const char *rank, *size;
} launchers[] = {
    {"CORF_RANK", "CORF_TRAINERS"},
    {"RANK", "WORLD_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"PMI_RANK", "PMI_SIZE"},
    {"SLURM_PROCID", "SLURM_NTASKS"},
    {"PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM"},
};

void corf_options_init(corf_options *options, size_t size)
{
    corf_options defaults = CORF_OPTIONS_INIT;
    if (options == NULL || size < sizeof options->size)
        return;
    memset(options, 0, size);
    memcpy(options, &defaults, MIN(size, sizeof defaults));
    options->size = size;
}

static const char *variable(const char *name)
{
    const char *text = getenv(name);
    return text != NULL && text[0] != '\0' ? text : NULL;
}

static corf_status read_number(const char *name, int32_t *number)
{
    const char *text = variable(name);
    if (text == NULL || *number >= 0)
        return CORF_OK;
    char *end;
    long value = strtol(text, &end, 10);
    if (end == text || end[strspn(end, " \t\r\n")] != '\0' || value < 0 || value > INT32_MAX)
        return fail(CORF_INVALID, "%s must be a whole number, not '%.64s'", name, text);
    *number = (int32_t)value;
    return CORF_OK;
}

static corf_status read_launcher(corf_options *options)
{
    /* A rank that the program gives may be of another launcher than the variables are. */
    for (size_t i = 0; i < COUNT_OF(launchers) && options->rank < 0; i++) {
        if (variable(launchers[i].rank) == NULL)
            continue;
        TRY(read_number(launchers[i].rank, &options->rank));
        TRY(read_number(launchers[i].size, &options->world_size));
    }
    if (options->rank >= CORF_MAX_TRAINERS || options->world_size > CORF_MAX_TRAINERS)
        return fail(CORF_LIMIT, "a job may have %d trainers at most", CORF_MAX_TRAINERS);
    if (!options->elastic && options->world_size >= 0 && options->rank >= options->world_size)
        return fail(CORF_INVALID, "rank %d is not below the world size of %d", options->rank,
                    options->world_size);
    return CORF_OK;
}

static corf_status check_ranges(const corf_options *options)
{
    const struct {
        const char *name;
        double value, least, most;
    } ranges[] = {
        {"mode", options->mode, CORF_ASYNC, CORF_GEO},
        {"role", options->role, CORF_TRAINER, CORF_CLIENT},
        {"rank", options->rank, -1, INFINITY},
        {"world_size", options->world_size, -1, INFINITY},
        {"max_merge", options->max_merge, 1, INFINITY},
        {"threads", options->threads, 1, INFINITY},
        {"staleness", options->staleness, -1, INFINITY},
        {"geo_steps", options->geo_steps, 1, INFINITY},
        {"batches_per_step", options->batches_per_step, 0, MAX_BATCHES_PER_STEP},
        {"max_attempts", options->max_attempts, 1, INFINITY},
        {"timeout", options->timeout, 0.001, INFINITY},
        {"first_progress_timeout", options->first_progress_timeout, 0, INFINITY},
        {"progress_timeout", options->progress_timeout, 0, INFINITY},
    };
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        if (!(ranges[i].value >= ranges[i].least))
            return fail(CORF_INVALID, "%s must be at least %g, not %g", ranges[i].name,
                        ranges[i].least, ranges[i].value);
        if (ranges[i].value > ranges[i].most)
            return fail(CORF_INVALID, "%s must be at most %g, not %g", ranges[i].name,
                        ranges[i].most, ranges[i].value);
    }
    return CORF_OK;
}

corf_status options_complete(const corf_options *given, corf_options *options)
{
    if (given->size != sizeof *options)
        return fail(CORF_INVALID,
                    "the options must begin as CORF_OPTIONS_INIT, of a corf.h that "
                    "is no newer than this library, %s",
                    PACKAGE_VERSION);
    *options = *given;
    TRY(check_ranges(options));
    if (options->name != NULL)
        TRY(text_check_name("the communicator's name", options->name, CORF_MAX_NAME));
    if (options->coordinator == NULL)
        options->coordinator = variable("CORF_COORDINATOR");
    if (options->coordinator == NULL)
        return fail(CORF_INVALID, "there is no coordinator's address: start the program with `corf "
                                  "run`, set CORF_COORDINATOR, or give HOST:PORT or \"local\"");
    if (strcmp(options->coordinator, "local") == 0)
        return CORF_OK; /* a job of its own, in which no launcher has a say */
    if (address_check_remote(options->coordinator) != CORF_OK)
        return fail_within(CORF_INVALID, "the coordinator");
    return options->role == CORF_TRAINER ? read_launcher(options) : CORF_OK;
}
