/* Where the job's thread posts what the HTTP thread shows. It is all that the two share, and its
 * lock is held only to copy memory, so the job never waits for a client. However many ask, the job
 * makes its status at most 4 times a second, and in at most a fiftieth of its time. */
#pragma once

#include "coordinator/http/history.h"

typedef struct board board;

/* The HTTP thread calls `wake` when the job's thread should call board_attend(). */
board *board_new(void (*wake)(void *context), void *context);

/* These take NULL. The first ends the HTTP thread's wait, so that it can be stopped at once. */
void board_close(board *self);
void board_free(board *self);

/* For the job's thread, before every coordinator_tick(). */
void board_attend(board *self, coordinator *coordinator, nanoseconds now);

/* For the HTTP thread. Waits a moment for a fresh status, unless the last one still is. `*json` is
 * then the new one, for free(), or else NULL. False if the job's thread does not answer. */
bool board_take_status(board *self, char **json);

/* Likewise for that thread: the last ten minutes, or all the time since the start. */
json_t *board_history(board *self, bool whole);
