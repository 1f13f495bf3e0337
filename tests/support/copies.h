/* What tests ask about servers' shares and copies. */
#pragma once

#include "tests/support/checks.h"

/* Whether the job has so many servers, all healthy, and every copy is in its place. */
bool job_is_whole(int servers);

/* Has the coordinator compare all copies, of which each partition must have `replicas`. */
void assert_copies_are_equal(int replicas);

/* A number from a server's entry in the status, such as "copies"; 0 if it is not listed. */
long server_figure(int number, const char *key);

/* A number from the status's "checkpoints", such as "last". */
long checkpoint_figure(const char *key);

/* Rows that no one trains, to give moves and checkpoints something to do. They are in a table of
 * their own, take about 1 KiB each, and are written and read by a client that then leaves. */
void ballast_load(uint64_t rows);
void assert_ballast_is_intact(uint64_t rows);
