#include "communicator/setup/options.h"

#include <math.h>
#include <unistd.h>

#include "common/base/sized.h"
#include "common/base/text.h"
#include "common/naming/launcher.h"
#include "common/naming/lookup.h"
#include "common/numeric/halves.h"
#include "common/protocol/wire.h"
#include "communicator/core/elements.h"

void corf_options_init(corf_options *options, size_t size)
{
    corf_options defaults = CORF_OPTIONS_INIT;
    sized_give(options, size, &defaults, sizeof defaults);
}

static corf_status read_launcher(corf_options *options)
{
    /* A rank that the program gives may come from another launcher than the variables do. */
    int32_t size = -1;
    if (options->rank < 0)
        TRY(launcher_rank(environ, &options->rank, &size));
    if (options->world_size < 0)
        options->world_size = size;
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

static corf_status find_coordinator(const corf_options *options, discovery *found)
{
    corf_status status = discovery_begin(options->coordinator, found);
    /* This only reports a wrong file sooner. If it is slow to read, the network reads it later. */
    if (status == CORF_OK)
        status = lookup_check_file(found->name, MIN(from_seconds(options->timeout) / 10, SECOND));
    if (status == CORF_NOT_FOUND)
        return fail(CORF_INVALID, "there is no coordinator's address: start the program with `corf "
                                  "run`, set CORF_COORDINATOR, or give HOST:PORT or \"local\"");
    return status == CORF_OK ? CORF_OK : fail_within(CORF_INVALID, "the coordinator");
}

/* If they were ignored, a program would believe that its tables are saved. */
static corf_status check_no_local_options(const corf_options *options)
{
    const struct {
        const char *value, *name, *flag;
    } local_options[] = {{options->checkpoint_dir, "checkpoint_dir", "--checkpoint-dir"},
                         {options->run_name, "run_name", "--run-name"},
                         {options->memory, "memory", "--memory"}};
    for (size_t i = 0; i < COUNT_OF(local_options); i++)
        if (local_options[i].value != NULL)
            return fail(CORF_INVALID,
                        "%s is only for a \"local\" cluster; any other job takes %s where it is "
                        "started, as on `corf run`",
                        local_options[i].name, local_options[i].flag);
    return CORF_OK;
}

corf_status options_check_wire_type(corf_type type)
{
    if (is_wire_type(type))
        return CORF_OK;
    return fail(CORF_INVALID, "wire_type must be float32, bfloat16 or float16, not %s",
                element_name(type));
}

corf_status options_complete(const corf_options *partial, corf_options *options, discovery *found)
{
    *options = (corf_options)CORF_OPTIONS_INIT;
    TRY(sized_take(options, sizeof *options, partial, "CORF_OPTIONS_INIT"));
    TRY(check_ranges(options));
    TRY(options_check_wire_type(options->wire_type));
    if (options->name != NULL)
        TRY(text_check_name("the communicator's name", options->name, CORF_MAX_NAME));
    const char *inherited = getenv("CORF_COORDINATOR");
    if (options->coordinator == NULL && inherited != NULL && inherited[0] != '\0')
        options->coordinator = inherited;
    *found = (discovery){0};
    if (options->coordinator != NULL && strcmp(options->coordinator, "local") == 0)
        return CORF_OK; /* It is a job of its own, in which no launcher has a say. */
    TRY(check_no_local_options(options));
    TRY(find_coordinator(options, found));
    options->coordinator = found->name;
    return options->role == CORF_TRAINER ? read_launcher(options) : CORF_OK;
}
