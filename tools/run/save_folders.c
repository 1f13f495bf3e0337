#include "tools/run/keeping.h"

#include "common/rescue_folder.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

static const char parent_name[] = "corf-checkpoints";

static bool can_write_here(void)
{
    /* With the dot, a file of that name does not pass. */
    return access("corf-checkpoints/.", W_OK | X_OK) == 0 ||
           (errno == ENOENT && access(".", W_OK | X_OK) == 0);
}

corf_status keeping_name_folder(char folder[PATH_MAX])
{
    uint32_t unique;
    if (getrandom(&unique, sizeof unique, 0) != sizeof unique)
        return fail(CORF_IO, "cannot get a random number: %s", strerror(errno));
    char began[32] = "";
    struct tm local;
    if (localtime_r(&(time_t){time(NULL)}, &local))
        strftime(began, sizeof began, "%Y%m%d-%H%M%S", &local);
    const char *temporary = getenv("TMPDIR");
    if (!temporary || !*temporary)
        temporary = "/tmp";
    /* Users share $TMPDIR, so a common parent there would belong to the first of them. */
    int length = can_write_here()
                     ? snprintf(folder, PATH_MAX, "%s/%s-%08" PRIx32, parent_name, began, unique)
                     : snprintf(folder, PATH_MAX, "%s/%s-%s-%08" PRIx32, temporary, parent_name,
                                began, unique);
    return length < PATH_MAX ? CORF_OK : fail(CORF_INVALID, "the path is too long: %s", temporary);
}

const char *keeping_folder(const run_plan *plan)
{
    return plan->checkpoint_dir  ? plan->checkpoint_dir
           : *plan->fallback_dir ? plan->fallback_dir
                                 : NULL;
}

bool keeping_awaits_rescue(const run_plan *plan)
{
    rescue_result result;
    return rescue_complete(keeping_folder(plan), false, &result) == CORF_CONFLICT;
}

static void tell_of_fallback(const char *folder, uint64_t number)
{
    if (number == 0) {
        say("the job's tables could not be kept in %s", folder);
        return;
    }
    say("kept the job's tables, which nothing had saved, in %s", folder);
    say("`corf dump --from %s TABLE FILE` writes one out, and `corf run --checkpoint-dir %s` goes "
        "on with them; --no-save keeps none",
        folder, folder);
}

void keeping_tell(const run_plan *plan, bool is_saved, bool has_failed)
{
    const char *folder = keeping_folder(plan);
    uint64_t number = 0;
    if (plan->checkpoint_dir ? !has_failed : files_is_missing(folder))
        return;
    if (checkpoint_folder_latest(folder, &number) != CORF_OK)
        say("%s", error_text());
    else if (!plan->checkpoint_dir)
        tell_of_fallback(folder, number);
    else if (number == 0)
        say("the job ended without a checkpoint in %s", folder);
    else if (is_saved)
        say("saved checkpoint %" PRIu64 " in %s", number, folder);
    else
        say("the job did not stop cleanly; it will resume from checkpoint %" PRIu64 " in %s",
            number, folder);
}
