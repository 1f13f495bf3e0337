/* What every process of a run inherits from the parent: who that is, which signals they act on, and
 * the run's temporary folder. */
#pragma once

#include "common/base/error.h"
#include "tools/run/plan.h"

#include <signal.h>

/* This link in the run's folder is the daemons' --spare-dir. It exists only while a spare folder is
 * being tried (see save_folders.h). */
#define SPARE_LINK "spare"

/* A signal that the parent passes on carries this value if the trainers have got it too. */
enum { SENT_TO_GROUP = 1 };

typedef struct run_context {
    pid_t parent, parent_group;
    sigset_t signals; /* These are blocked, and each process waits for them in its loop. */
    /* The supervisor makes this folder. Whichever of it and the parent is left removes it. */
    char folder[PATH_MAX];
} run_context;

/* The parent calls this. It blocks the signals, and names the folder without making it, so that
 * nothing is on disk until there are two processes to remove it. */
corf_status context_init(run_context *self, const run_plan *plan);

/* Ends every descendant of the caller, and removes the run's folder. */
void context_clear_up(const run_context *self);

/* For naming folders: $TMPDIR or else /tmp, and a number that makes a name unique. */
const char *temporary_root(void);
corf_status draw_unique_number(uint64_t *number);
