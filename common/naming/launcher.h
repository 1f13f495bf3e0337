/* What launchers say in a process's environment: Corf's own, torchrun, MPI, Slurm, TF_CONFIG and
 * Paddle. All comes from one of them, the first that is set. No I/O.
 *
 * An `environment` is a list like `environ`, or NULL. An empty variable counts as unset. Every
 * failure names the variable. */
#ifndef CORF_COMMON_LAUNCHER_H
#define CORF_COMMON_LAUNCHER_H

#include "common/address.h"

/* The coordinator's, where a launcher names only its host. */
enum { DEFAULT_PORT = 7400 };

/* This trainer's number and how many there are; each is -1 if no launcher says. It is an error if
 * the launcher has started this process as something else than a trainer. */
corf_status launcher_rank(char *const *environment, int32_t *rank, int32_t *size);

/* Where the job meets, and the variable that says so. CORF_NOT_FOUND if none does. */
corf_status launcher_meeting(char *const *environment, address *meeting, const char **variable);

#endif
