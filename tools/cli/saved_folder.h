/* A checkpoint folder, as the commands that read one without a running job see it. */
#pragma once

#include "common/checkpoint/manifest.h"

/* This is checkpoint_locate(). In a folder of checkpoints, it first makes one of what a job's
 * servers have saved without their coordinator, and says on stderr if that cannot be done. */
corf_status saved_folder_open(const char *program, const char *path, file_path *dir,
                              uint64_t *number);
