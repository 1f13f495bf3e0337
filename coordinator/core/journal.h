/* The one ordered log from the coordinator to the shards: maps, tables, writers and commits.
 *
 * It is a replicated log with a cursor and a go-back-N window for each shard. A record is stored
 * before it is sent, and kept until every shard has applied it (rule 5 of docs/design.md). */
#pragma once

#include "coordinator/core/roster.h"

typedef struct journal {
    job *job;
    roster *roster;
    LIST(slice) records; /* packed; those that some shard may lack */
    uint64_t position;   /* of the last record */
} journal;

#define RECORD(CASE, field, value)                                                                 \
    ((Wire__Record){.base = PROTOBUF_C_MESSAGE_INIT(&wire__record__descriptor),                    \
                    .what_case = WIRE__RECORD__WHAT_##CASE,                                        \
                    .field = (value)})

/* Stores and sends a record, and returns its position. */
uint64_t journal_append(journal *self, Wire__Record *record);

/* Appends a record that makes every shard report its usage, and returns its position. */
uint64_t journal_poll_usage(journal *self);

/* The first record that a server's shards follow, or 0 if it has not been enlisted. */
uint64_t journal_first_record(const server_member *server);

/* The server's shards follow the journal from the next record on. */
void journal_enlist(journal *self, server_member *server);

/* Takes a shard's word of how far it has got, which must be no further than the journal. */
void journal_acknowledge(journal *self, server_member *server, peer_id peer,
                         const Wire__Report *report);

/* Drops what all shards have applied, and probes those that are overdue. */
void journal_sweep(journal *self);

/* The last position that every enlisted shard has applied. */
uint64_t journal_applied(const journal *self);

/* Appends the names of the servers that have yet to reach a position; with UINT64_MAX, of all. */
void journal_list_servers(const journal *self, char *text, const char *heading, uint64_t position);

void journal_keep_server(server_member *server, archive *archive, Saved__Member *saved);
void journal_keep(journal *self, archive *archive, Saved__Job *saved);

/* Takes the stored records, oldest first. Returns false if there cannot be that many. */
bool journal_restore_record(journal *self, slice packed);
void journal_free(journal *self);
