#include "coordinator/core/disks.h"

/* A disk is hung when a read or a write has been out for this long, or half a heartbeat time-out.
 */
static const nanoseconds hang_time = 2 * SECOND;

server_disk *disk_of(const member *server)
{
    ASSERT(server->id.role == ROLE_SERVER);
    return member_facet(server, FACET_DISK, sizeof(server_disk));
}

void disk_describe_hang(const member *server, char text[REASON_SIZE])
{
    const server_disk *disk = disk_of(server);
    text[0] = '\0';
    text_append(text, REASON_SIZE, "the disk of %s (%s on %s) has hung for %.0f s", server->id.name,
                disk->path, server->id.host, to_seconds(disk->stalled));
}

static void log_changes(job *job, const member *server, const server_disk *before)
{
    const server_disk *disk = disk_of(server);
    char hang[REASON_SIZE];
    if (disk->is_hung && !before->is_hung) {
        disk_describe_hang(server, hang);
        job_log(job, LOG_WARNING, "%s", hang);
    } else if (before->is_hung && !disk->is_hung) {
        job_log(job, LOG_INFO, "the disk of %s answers again", server->id.name);
    }
    if (disk->failure[0] != '\0' && before->failure[0] == '\0')
        job_log(job, LOG_WARNING, "%s: %s", server->id.name, disk->failure);
}

void disks_hear(job *job, member *from, const Wire__Disk *report)
{
    if (report == NULL || from->id.role != ROLE_SERVER)
        return;
    server_disk *disk = disk_of(from);
    server_disk before = *disk;
    *disk = (server_disk){.bytes = report->bytes,
                          .hits = report->hits,
                          .misses = report->misses,
                          .reads = report->reads,
                          .read_bytes = report->read_bytes,
                          .written_bytes = report->written_bytes,
                          .stalled = duration_from_wire(report->stalled)};
    disk->is_hung = disk->stalled >= MIN(hang_time, job->config.heartbeat_timeout / 2);
    TEXT_COPY(disk->path, report->path);
    TEXT_COPY(disk->failure, report->failure);
    text_make_printable(disk->path);
    text_make_printable(disk->failure);
    log_changes(job, from, &before);
}

bool disks_explain(const roster *roster, char text[REASON_SIZE])
{
    EACH_SERVER (server, roster) {
        if (disk_of(&server->member)->is_hung) {
            disk_describe_hang(&server->member, text);
            return true;
        }
    }
    return false;
}
