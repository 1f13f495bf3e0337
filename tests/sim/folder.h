/* --checkpoint-dir, in memory: what server/archivist.c and coordinator/publisher.c do. */
#ifndef CORF_TESTS_SIM_FOLDER_H
#define CORF_TESTS_SIM_FOLDER_H

#include "server/archive.h"
#include "tests/sim/world.h"

enum { FOLDER_IDENTITY = 7 };

void folder_begin(void);
void folder_end(void);

/* It lasts as long as the world, and sets `tick` when it has news. */
archive *folder_archive(timer *tick);

/* The next part that is finished cannot be written. */
void folder_fill_up(void);
void folder_make_room(void);

/* Expects every part that the manifest lists to be whole. */
void folder_publish(slice packed);

void folder_remove_partial(void);

/* Empty if there is none. */
slice folder_latest(void);

#endif
