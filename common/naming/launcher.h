/* Reads the rank, the world size and the rendezvous host from the variables that launchers set:
 * Corf's own, torchrun, MPI, Slurm, TF_CONFIG and Paddle. All three come from one launcher, the
 * first whose variables are set. It does no I/O.
 *
 * An `environment` is a list like `environ`, or NULL. An empty variable counts as unset. Every
 * error message names the variable. */
#pragma once

#include "common/naming/address.h"

/* The coordinator's port, where a launcher names only its host. */
enum { DEFAULT_PORT = 7400 };

/* This trainer's number and how many there are; each is -1 if no launcher says. It is an error if
 * the launcher has started this process as something else than a trainer. */
corf_status launcher_rank(char *const *environment, int32_t *rank, int32_t *size);

/* Where the job meets, and the variable that says so. CORF_NOT_FOUND if none does. */
corf_status launcher_rendezvous(char *const *environment, address *rendezvous,
                                const char **variable);
