/* A checkpoint folder, as the commands that read one without a job find it. */
#ifndef CORF_TOOLS_SAVED_FOLDER_H
#define CORF_TOOLS_SAVED_FOLDER_H

#include "common/checkpoint_folder.h"

/* As checkpoint_locate(). In a folder of checkpoints, it first makes one of what a job's servers
 * have saved without their coordinator, and says on stderr if that cannot be done. */
corf_status saved_folder_open(const char *program, const char *path, file_path *dir,
                              uint64_t *number);

/* Says on stderr if the checkpoint is not the state of one step. */
void saved_folder_warn_if_inexact(const char *program, const Checkpoint__Manifest *manifest);

#endif
