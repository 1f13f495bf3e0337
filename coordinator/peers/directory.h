/* The peer directory: where trainers and clients listen for one another, with their group and their
 * stages of a pipeline. Only members that listen, or are asked to, are sent it. */
#pragma once

#include "coordinator/peers/groups.h"

typedef struct stage_name {
    char text[NAME_SIZE];
} stage_name;

typedef struct job_directory {
    job *job;
    roster *roster;
    trainer_groups *groups;
    LIST(stage_name) stopped_stages; /* kept, for the next stage, when their workers have gone */
    uint64_t edits;

    slice packed; /* as it was last sent */
    uint64_t packed_revision, stamp;
} job_directory;

/* Counts the changes of the directory, those of the group included. */
uint64_t directory_revision(const job_directory *self);

/* Takes a heartbeat's advertisement, or NULL. Returns whether the group was waiting for it. */
bool directory_hear(job_directory *self, member *from, const Wire__Advertisement *advertisement);

/* Sends it if the member needs it, and lacks it. */
void directory_send(job_directory *self, const member *to);
bool directory_do_all_listen(const job_directory *self);

/* A trainer has been admitted, or a member is about to leave for the reason given. */
void directory_note_arrival(job_directory *self, const member *trainer);
void directory_note_departure(job_directory *self, const member *leaver, const char *reason);

/* The stored form is that which is sent, less what the roster stores. */
void directory_keep(job_directory *self, archive *archive, Wire__Directory *saved);
void directory_keep_member(member *owner, archive *archive, Wire__Peer *saved);
void directory_free(job_directory *self);
