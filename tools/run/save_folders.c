#include "tools/run/save_folders.h"

#include "common/checkpoint/manifest.h"
#include "common/checkpoint/rescue_folder.h"
#include "tools/process/util.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static const char parent_name[] = "corf-checkpoints";

static bool can_write_here(void)
{
    /* The dot makes this fail if corf-checkpoints is a file. */
    return access("corf-checkpoints/.", W_OK | X_OK) == 0 ||
           (errno == ENOENT && access(".", W_OK | X_OK) == 0);
}

static corf_status name_folder(char folder[PATH_MAX], bool is_here)
{
    uint64_t unique;
    TRY(draw_unique_number(&unique));
    char start_time[32] = "";
    struct tm local;
    if (localtime_r(&(time_t){time(NULL)}, &local))
        strftime(start_time, sizeof start_time, "%Y%m%d-%H%M%S", &local);
    const char *temporary = temporary_root();
    /* Users share $TMPDIR, so a common parent there would belong to the first of them. */
    int length = is_here ? snprintf(folder, PATH_MAX, "%s/%s-%08" PRIx32, parent_name, start_time,
                                    (uint32_t)unique)
                         : snprintf(folder, PATH_MAX, "%s/%s-%s-%08" PRIx32, temporary, parent_name,
                                    start_time, (uint32_t)unique);
    return length < PATH_MAX ? CORF_OK : fail(CORF_INVALID, "the path is too long: %s", temporary);
}

corf_status save_folders_name_fallback(char folder[PATH_MAX])
{
    return name_folder(folder, can_write_here());
}

void save_folders_leave_spare(const save_folders *self)
{
    file_path link;
    if (files_path(&link, "%s/" SPARE_LINK, self->context->folder) == CORF_OK)
        unlink(link.text);
}

static corf_status link_spare(const save_folders *self, char folder[PATH_MAX], bool is_here)
{
    file_path link;
    char target[PATH_MAX];
    if (!*folder)
        TRY(name_folder(folder, is_here));
    TRY(files_make_folder(folder));
    TRY(files_path(&link, "%s/" SPARE_LINK, self->context->folder));
    if (!realpath(folder, target) || symlink(target, link.text) != 0)
        return files_fail("link to", folder);
    return CORF_OK;
}

bool save_folders_try_spare(save_folders *self)
{
    save_folders_leave_spare(self);
    while (self->next_spare < COUNT_OF(self->spares)) {
        bool is_here = self->next_spare == 0;
        char *folder = self->spares[self->next_spare++];
        /* Without --checkpoint-dir, the fallback has tried the working directory already. */
        if ((!is_here || self->plan->checkpoint_dir) &&
            link_spare(self, folder, is_here) == CORF_OK)
            return true;
    }
    self->next_spare = 0;
    return false;
}

bool save_folders_complete_rescue(const save_folders *self)
{
    rescue_result result;
    return rescue_complete(plan_save_folder(self->plan), false, &result) != CORF_CONFLICT;
}

/* Returns the number of the newest checkpoint in a folder that the run has made, or else 0. */
static uint64_t remove_if_empty(const char *folder)
{
    uint64_t number = 0;
    if (!*folder || checkpoint_folder_latest(folder, &number) != CORF_OK)
        return 0;
    if (number == 0) {
        remove_folder(folder);
        rmdir(parent_name);
    }
    return number;
}

static void tell_how_to_use(const char *folder, const char *remark)
{
    say("`corf dump --from %s TABLE FILE` writes one out, and `corf run --checkpoint-dir %s` goes "
        "on with them%s",
        folder, folder, remark);
}

static void tell_of_fallback(const char *folder, uint64_t number)
{
    if (number == 0) {
        say("the job's tables could not be kept in %s", folder);
        return;
    }
    say("kept the job's tables, which nothing had saved, in %s", folder);
    tell_how_to_use(folder, "; --no-save keeps none");
}

static void tell_of_own_folder(const run_plan *plan, run_outcome outcome)
{
    const char *folder = plan_save_folder(plan);
    uint64_t number = 0;
    if (plan->checkpoint_dir ? !outcome.has_failed : files_is_missing(folder))
        return;
    if (checkpoint_folder_latest(folder, &number) != CORF_OK)
        say("%s", error_text());
    else if (!plan->checkpoint_dir)
        tell_of_fallback(folder, number);
    else if (number == 0)
        say("the job ended without a checkpoint in %s", folder);
    else if (outcome.is_saved)
        say("saved checkpoint %" PRIu64 " in %s", number, folder);
    else if (outcome.has_failed_to_load ||
             checkpoint_check(folder, number, CHECK_SIZES) == CORF_CORRUPT)
        say("checkpoint %" PRIu64 " cannot be loaded. To go back to an older one, " ROLLBACK_ADVICE
            " %s",
            number, folder);
    else
        say("the job did not stop cleanly; it will resume from checkpoint %" PRIu64 " in %s",
            number, folder);
}

bool save_folders_conclude(const save_folders *self, run_outcome outcome)
{
    ASSERT(plan_save_folder(self->plan));
    uint64_t here = remove_if_empty(self->spares[0]);
    uint64_t temporary = remove_if_empty(self->spares[1]);
    if (here == 0 && temporary == 0) {
        tell_of_own_folder(self->plan, outcome);
        return false;
    }
    remove_if_empty(self->plan->fallback_dir);
    const char *spare = self->spares[temporary > here];
    say("%s could not take the last checkpoint, so the job's tables are in %s",
        plan_save_folder(self->plan), spare);
    tell_how_to_use(spare, "");
    return true;
}
