/* corf-coordinator: the shell that owns the socket, the clock and the disk. */
#include <stdio.h>

#include "common/daemon.h"
#include "common/log.h"
#include "common/options.h"
#include "coordinator/disk.h"

typedef struct settings {
    const char *listen, *data_dir, *log_level;
    uint32_t servers, partitions;
    option_range trainers;
    double heartbeat_timeout, orphan_timeout;
    bool exit_when_done, insecure;
} settings;

static const option options[] = {
    {"listen", OPTION_TEXT, offsetof(settings, listen), "HOST:PORT", "127.0.0.1:7400",
     .help = "where to listen; port 0 picks a free one"},
    {"servers", OPTION_COUNT, offsetof(settings, servers), "N", "1", 1, CORF_MAX_PARTITIONS,
     .help = "how many servers share the tables"},
    {"trainers", OPTION_RANGE, offsetof(settings, trainers), "MIN[:MAX]", "1", 1, CORF_MAX_TRAINERS,
     .help = "how many trainers to wait for at the start, and how many to allow"},
    {"partitions", OPTION_COUNT, offsetof(settings, partitions), "N", "256", 1, CORF_MAX_PARTITIONS,
     .help = "how many pieces the tables are cut into"},
    {"data-dir", OPTION_TEXT, offsetof(settings, data_dir), "DIR",
     .help = "keep the job's state here, so that a restarted coordinator goes on with it"},
    {"heartbeat-timeout", OPTION_SECONDS, offsetof(settings, heartbeat_timeout), "SECONDS", "15",
     .least = 0.1, .help = "evict a trainer after this much silence; a server gets three times it"},
    {"orphan-timeout", OPTION_SECONDS, offsetof(settings, orphan_timeout), "SECONDS", "120",
     .least = 0.1, .help = "members give up when the coordinator has been away this long"},
    {"exit-when-done", OPTION_FLAG, offsetof(settings, exit_when_done),
     .help = "end the job when its last trainer has left"},
    {"insecure", OPTION_FLAG, offsetof(settings, insecure), .variable = "CORF_INSECURE",
     .help = "allow listening beyond loopback, where anyone can join or stop the job"},
    {"log-level", OPTION_TEXT, offsetof(settings, log_level), "LEVEL", "info",
     .help = "error, warning, info or debug"},
};

static const program this_program = {
    "corf-coordinator",
    "CORF_COORDINATOR_",
    "[OPTION]...",
    "Brings a job's servers and trainers together, watches their health, and orders their steps.\n"
    "It prints the address that it listens on, and runs until `corf stop` or SIGTERM.",
    options,
    COUNT_OF(options),
};

/* Messages that are waiting share one write to the disk, but not without end. */
enum { MOST_AT_ONCE = 1024 };
static const nanoseconds last_words_time = 300 * MILLISECOND;

typedef struct shell {
    settings settings;
    outbox out;
    network *net;
    disk *disk;
    job *job;
} shell;

static void begin_job(shell *self)
{
    const settings *given = &self->settings;
    job_config config = {.servers = given->servers,
                         .least_trainers = given->trainers.low,
                         .most_trainers = given->trainers.high,
                         .partitions = given->partitions,
                         .heartbeat_timeout = from_seconds(given->heartbeat_timeout),
                         .orphan_timeout = from_seconds(given->orphan_timeout),
                         .exit_when_done = given->exit_when_done,
                         .durable = given->data_dir != NULL};
    self->job = coordinator_new(&config, &self->out, clock_now());
}

static corf_status set_up(shell *self)
{
    const settings *given = &self->settings;
    TRY(log_setup(this_program.name, given->log_level));
    if (given->servers > given->partitions)
        return fail(CORF_INVALID, "--servers %u needs at least as many --partitions, not %u",
                    given->servers, given->partitions);
    endpoint at;
    TRY(daemon_resolve(given->listen, given->insecure, &at));
    TRY(wire_new_incarnation(&self->out.incarnation));
    must((self->out.pool = buffer_pool_new(4 * MIB)) != NULL);
    TRY(network_new(self->out.pool, &self->net));
    daemon_begin(self->net);
    TRY(daemon_listen(self->net, &at, true));
    begin_job(self);
    if (given->data_dir != NULL) {
        TRY(disk_open(given->data_dir, &self->disk));
        TRY(disk_restore(self->disk, self->job, clock_now()));
    }

    char text[ADDRESS_SIZE];
    address bound = endpoint_address(&at);
    address_format(&bound, text);
    printf("listening on %s\n", text);
    fflush(stdout);
    return CORF_OK;
}

static size_t receive_waiting(shell *self)
{
    size_t count = 0;
    for (packet received; count < MOST_AT_ONCE && network_receive(self->net, &received); count++) {
        coordinator_receive(self->job, &received, clock_now());
        packet_drop(&received);
    }
    return count;
}

static corf_status take_turn(shell *self)
{
    size_t received = receive_waiting(self);
    if (daemon_take_signal())
        coordinator_stop(self->job, "the coordinator was told to terminate", clock_now());
    nanoseconds next = coordinator_tick(self->job, clock_now());
    size_t count;
    const change *changes = coordinator_changes(self->job, &count);
    if (count > 0)
        TRY(disk_write(self->disk, changes, count));
    bool sending = self->out.packets.count > 0;
    network_send(self->net, &self->out);
    if (coordinator_outcome(self->job) == JOB_GOES_ON)
        network_wait(self->net, sending || received == MOST_AT_ONCE ? 0 : next);
    return CORF_OK;
}

static corf_status coordinate(shell *self)
{
    TRY(set_up(self));
    for (;;) {
        while (coordinator_outcome(self->job) == JOB_GOES_ON)
            TRY(take_turn(self));
        if (self->disk != NULL)
            TRY(disk_erase(self->disk));
        if (coordinator_outcome(self->job) != JOB_STALE)
            return CORF_OK;
        log_line(LOG_WARNING, "the job in %s is gone, with its servers; beginning a new one",
                 self->settings.data_dir);
        coordinator_free(self->job);
        begin_job(self);
    }
}

int main(int argc, char **argv)
{
    static shell self;
    int exit_status;
    if (!options_parse(&this_program, argc, argv, &self.settings, NULL, &exit_status))
        return exit_status;

    corf_status status = coordinate(&self);
    if (status != CORF_OK)
        exit_status = daemon_fail(status);
    else
        exit_status = coordinator_outcome(self.job) == JOB_DONE ? EXIT_SUCCESS : EXIT_FAILURE;
    daemon_end();
    if (self.job != NULL)
        coordinator_free(self.job);
    disk_close(self.disk);
    outbox_free(&self.out);
    network_free(self.net, last_words_time);
    buffer_pool_free(self.out.pool);
    return exit_status;
}
