/* corf-coordinator: the shell that owns the socket, the clock and the disk. */
#include <stdio.h>
#include <unistd.h>

#include "common/checkpoint/folder.h"
#include "common/naming/discovery.h"
#include "common/program/daemon.h"
#include "common/program/log.h"
#include "common/program/options.h"
#include "coordinator/http/server.h"
#include "coordinator/process/disk.h"
#include "coordinator/process/publisher.h"

typedef struct coordinator_settings {
    const char *listen, *advertise, *address_file, *http, *data_dir, *checkpoint_dir, *fallback_dir,
        *spare_dir, *run_name, *log_level, *log_format;
    uint32_t servers, replicas, partitions, checkpoint_keep;
    option_range trainers;
    double checkpoint_every, heartbeat_timeout, orphan_timeout;
    bool exit_when_done, keep_job;
    security_options security;
} coordinator_settings;

static const option options[] = {
    {"listen", OPTION_TEXT, offsetof(coordinator_settings, listen), "HOST:PORT", "127.0.0.1:7400",
     .help = "where to listen; port 0 picks a free one"},
    {"address-file", OPTION_TEXT, offsetof(coordinator_settings, address_file), "FILE",
     .help = "write the address here, for members that are given file:FILE as their coordinator"},
    {"advertise", OPTION_TEXT, offsetof(coordinator_settings, advertise), "HOST",
     .help = "the host to write there, if not that of --listen"},
    {"http", OPTION_TEXT, offsetof(coordinator_settings, http), "HOST:PORT",
     .help = "serve a page with live plots here, and /metrics, /health and /status; beyond "
             "loopback, they ask for the secret's token"},
    {"servers", OPTION_COUNT, offsetof(coordinator_settings, servers), "N", "1", 1,
     CORF_MAX_PARTITIONS,
     .help = "how many servers to wait for at the start; more may join at any time"},
    {"replicas", OPTION_COUNT, offsetof(coordinator_settings, replicas), "N", "1", 1, MAX_REPLICAS,
     .help = "how many servers hold each row"},
    {"trainers", OPTION_RANGE, offsetof(coordinator_settings, trainers), "MIN[:MAX]", "1", 1,
     CORF_MAX_TRAINERS,
     .help = "how many trainers to wait for at the start, and how many to allow"},
    {"partitions", OPTION_COUNT, offsetof(coordinator_settings, partitions), "N", NULL, 1,
     CORF_MAX_PARTITIONS,
     .help = "how many pieces the tables are cut into (default: 256, or as in the checkpoint)"},
    {"checkpoint-dir", OPTION_TEXT, offsetof(coordinator_settings, checkpoint_dir), "DIR",
     .help = "keep checkpoints here, and resume from the last; every server must see this folder"},
    {"checkpoint-every", OPTION_SECONDS, offsetof(coordinator_settings, checkpoint_every),
     "SECONDS",
     .help = "also take a checkpoint this long after each one; 0 takes none by the clock "
             "(default: 10m)"},
    {"checkpoint-keep", OPTION_COUNT, offsetof(coordinator_settings, checkpoint_keep), "N", "3",
     .help = "how many checkpoints to keep, with those that they build on; 0 keeps all"},
    {"run-name", OPTION_TEXT, offsetof(coordinator_settings, run_name), "NAME",
     .help = "the name of the checkpoint's run resumes that; a new one keeps its tables, and "
             "counts epochs from 0"},
    {"fallback-dir", OPTION_TEXT, offsetof(coordinator_settings, fallback_dir), "DIR",
     .help = "without --checkpoint-dir: a new folder, made only if the job ends with tables that "
             "nothing has saved; give it to every server too"},
    {"spare-dir", OPTION_TEXT, offsetof(coordinator_settings, spare_dir), "DIR",
     .help = "a folder, or a link to one, to make when the job's own fails: while it exists, "
             "checkpoints go there; give it to every server too"},
    {"data-dir", OPTION_TEXT, offsetof(coordinator_settings, data_dir), "DIR",
     .help = "keep the job's state here, so that a restarted coordinator goes on with it"},
    {"heartbeat-timeout", OPTION_SECONDS, offsetof(coordinator_settings, heartbeat_timeout),
     "SECONDS", "15", .least = 0.1,
     .help = "evict a member after this much silence; a partition's last copy gets three times it"},
    {"orphan-timeout", OPTION_SECONDS, offsetof(coordinator_settings, orphan_timeout), "SECONDS",
     "120", .least = 0.1, .help = "members give up when the coordinator has been away this long"},
    {"exit-when-done", OPTION_FLAG, offsetof(coordinator_settings, exit_when_done),
     .help = "end the job when its last trainer has left"},
    {"keep-job", OPTION_FLAG, offsetof(coordinator_settings, keep_job),
     .help = "on SIGTERM, take a checkpoint and leave the job to the next coordinator with this "
             "--data-dir; it ends only if its servers are terminated too"},
    SECURITY_OPTIONS(coordinator_settings, security),
    {"log-level", OPTION_TEXT, offsetof(coordinator_settings, log_level), "LEVEL", "info",
     .help = "error, warning, info or debug"},
    {"log-format", OPTION_TEXT, offsetof(coordinator_settings, log_format), "FORMAT", "text",
     .help = "text, or json for one object a line"},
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
static const nanoseconds default_checkpoint_every = 600 * SECOND;
static const double least_checkpoint_every = 0.01;
static const nanoseconds last_words_time = 300 * MILLISECOND;

typedef struct coordinator_shell {
    coordinator_settings settings;
    security security;
    outbox out;
    network *net;
    disk *disk;
    publisher *publisher;
    board *board; /* with --http */
    http_server *http;
    address http_address;
    uint64_t folder;
    file_path folder_path; /* absolute; empty unless there is a --data-dir too */
    coordinator *coordinator;
    address published; /* in the --address-file; port 0 until then */
    bool signalled;
} coordinator_shell;

static void begin_job(coordinator_shell *self)
{
    const coordinator_settings *settings = &self->settings;
    job_config config = {.servers = settings->servers,
                         .replicas = settings->replicas,
                         .least_trainers = settings->trainers.low,
                         .most_trainers = settings->trainers.high,
                         .partitions = settings->partitions,
                         .heartbeat_timeout = from_seconds(settings->heartbeat_timeout),
                         .orphan_timeout = from_seconds(settings->orphan_timeout),
                         .folder = self->folder,
                         .folder_path = self->folder_path.text,
                         .checkpoint_keep = settings->checkpoint_keep,
                         .has_fallback = settings->fallback_dir != NULL,
                         .rereads_folder = settings->checkpoint_dir != NULL,
                         .exit_when_done = settings->exit_when_done,
                         .durable = settings->data_dir != NULL};
    if (settings->checkpoint_dir != NULL)
        config.checkpoint_every = settings->checkpoint_every < 0
                                      ? default_checkpoint_every
                                      : from_seconds(settings->checkpoint_every);
    TEXT_COPY(config.run_name, settings->run_name != NULL ? settings->run_name : "");
    self->coordinator = coordinator_new(&config, &self->out, clock_now());
}

static corf_status give_checkpoint(coordinator_shell *self)
{
    slice manifest = {0};
    if (self->publisher != NULL)
        TRY(publisher_latest(self->publisher, &manifest));
    corf_status status =
        manifest.owner != NULL ? coordinator_take_checkpoint(self->coordinator, manifest) : CORF_OK;
    slice_drop(&manifest);
    return status;
}

static void wake(void *context)
{
    network_wake(context);
}

/* The stored job's folder may have been purged while its coordinator was down. It is made again
 * with its old identity, or it would pass for the folder of another job. */
static corf_status reclaim_folder(coordinator_shell *self)
{
    const char *dir = self->settings.checkpoint_dir;
    char base[PATH_MAX] = "";
    if (dir[0] != '/' && getcwd(base, sizeof base) == NULL)
        return CORF_OK;
    TRY(files_path(&self->folder_path, "%s%s%s", base, base[0] != '\0' ? "/" : "", dir));
    uint64_t identity = disk_folder_identity(self->disk, self->folder_path.text);
    return identity != 0 ? checkpoint_folder_restore(dir, identity) : CORF_OK;
}

static corf_status open_folder(coordinator_shell *self)
{
    const coordinator_settings *settings = &self->settings;
    publisher_config config = {.dir = settings->checkpoint_dir != NULL ? settings->checkpoint_dir
                                                                       : settings->fallback_dir,
                               .spare_dir = settings->spare_dir,
                               .keep = settings->checkpoint_keep,
                               .is_fallback = settings->checkpoint_dir == NULL,
                               .pool = self->out.pool,
                               .wake = wake,
                               .context = self->net};
    return config.dir != NULL ? publisher_open(&config, &self->folder, &self->publisher) : CORF_OK;
}

static corf_status check_settings(const coordinator_settings *settings)
{
    TRY(log_setup(this_program.name, settings->log_level));
    TRY(log_choose_format(settings->log_format));
    uint32_t partitions = settings->partitions != 0 ? settings->partitions : DEFAULT_PARTITIONS;
    if (settings->servers > partitions)
        return fail(CORF_INVALID, "--servers %u needs at least as many --partitions, not %u",
                    settings->servers, partitions);
    if (settings->replicas > settings->servers)
        return fail(CORF_INVALID, "--replicas %u needs at least as many --servers, not %u",
                    settings->replicas, settings->servers);
    if (settings->checkpoint_every > 0 && settings->checkpoint_dir == NULL)
        return fail(CORF_INVALID, "--checkpoint-every needs --checkpoint-dir");
    if (settings->checkpoint_every > 0 && settings->checkpoint_every < least_checkpoint_every)
        return fail(CORF_INVALID, "--checkpoint-every must be 0, or at least %g",
                    least_checkpoint_every);
    if (settings->checkpoint_dir != NULL && settings->fallback_dir != NULL)
        return fail(CORF_INVALID, "give --checkpoint-dir or --fallback-dir, not both");
    if (settings->run_name != NULL &&
        text_check_name("--run-name", settings->run_name, CORF_MAX_NAME) != CORF_OK)
        return CORF_INVALID;
    if (settings->keep_job && settings->data_dir == NULL)
        return fail(CORF_INVALID, "--keep-job needs --data-dir");
    if (settings->advertise != NULL && settings->address_file == NULL)
        return fail(CORF_INVALID, "--advertise needs --address-file");
    return CORF_OK;
}

static corf_status publish_address(coordinator_shell *self, const endpoint *at)
{
    const coordinator_settings *settings = &self->settings;
    address public = endpoint_address(at);
    if (settings->address_file == NULL)
        return CORF_OK;
    if (address_choose_public(at, settings->advertise, public.host) != CORF_OK)
        return fail_within(CORF_INVALID, "--advertise");
    TRY(fail_within(discovery_publish(settings->address_file, &public), "--address-file"));
    self->published = public;
    return CORF_OK;
}

static corf_status open_http(coordinator_shell *self)
{
    if (self->settings.http == NULL)
        return CORF_OK;
    self->board = board_new(wake, self->net);
    return http_start(self->settings.http, &self->security, self->board, &self->http_address,
                      &self->http);
}

/* In one write, which `corf run` relies on. */
static void announce(const coordinator_shell *self, const endpoint *at)
{
    char text[ADDRESS_SIZE], page[ADDRESS_SIZE];
    address bound = endpoint_address(at);
    address_format(&bound, text);
    address shown = self->http_address;
    if (strcmp(shown.host, "0.0.0.0") == 0 || strcmp(shown.host, "::") == 0)
        gethostname(shown.host, sizeof shown.host - 1); /* a link that others can follow */
    address_format(&shown, page);
    printf("listening on %s\n", text);
    if (self->http != NULL)
        printf("the job's page is at http://%s/\n", page);
    fflush(stdout);
}

static corf_status set_up(coordinator_shell *self)
{
    const coordinator_settings *settings = &self->settings;
    TRY(check_settings(settings));
    TRY(daemon_load_security(&settings->security, &self->security));
    endpoint at;
    TRY(daemon_resolve(settings->listen, &self->security, &at));
    TRY(wire_new_incarnation(&self->out.incarnation));
    must((self->out.pool = buffer_pool_new(4 * MIB)) != NULL);
    TRY(network_new(self->out.pool, &self->security, &self->net));
    daemon_begin(self->net);
    TRY(daemon_listen(self->net, &at, true));
    TRY(open_http(self));
    if (settings->data_dir != NULL)
        TRY(disk_open(settings->data_dir, &self->disk));
    if (self->disk != NULL && settings->checkpoint_dir != NULL)
        TRY(reclaim_folder(self));
    TRY(open_folder(self));
    begin_job(self);
    if (self->disk != NULL)
        TRY(disk_restore(self->disk, self->coordinator, clock_now()));
    TRY(give_checkpoint(self));
    TRY(publish_address(self, &at));
    announce(self, &at);
    return CORF_OK;
}

static size_t receive_waiting(coordinator_shell *self)
{
    size_t count = 0;
    for (packet received; count < MOST_AT_ONCE && network_receive(self->net, &received); count++) {
        coordinator_receive(self->coordinator, &received, clock_now());
        packet_drop(&received);
    }
    return count;
}

static corf_status leave_job(const coordinator_shell *self)
{
    log_line(LOG_INFO, "leaving the job to the next coordinator on %s", self->settings.data_dir);
    return CORF_DONE;
}

/* A second signal does not wait for the last checkpoint. */
static corf_status take_signal(coordinator_shell *self)
{
    if (self->settings.keep_job && self->signalled)
        return leave_job(self);
    if (self->settings.keep_job)
        coordinator_begin_leaving(self->coordinator, clock_now());
    else if (self->signalled)
        coordinator_give_up(self->coordinator, clock_now());
    else
        coordinator_stop(self->coordinator, "the coordinator was told to terminate", clock_now());
    self->signalled = true;
    return CORF_OK;
}

static corf_status take_turn(coordinator_shell *self)
{
    size_t received = receive_waiting(self);
    if (daemon_take_signal())
        TRY(take_signal(self));
    if (self->publisher != NULL)
        publisher_report(self->publisher, self->coordinator, clock_now());
    if (self->board != NULL)
        board_attend(self->board, self->coordinator, clock_now());
    nanoseconds next = coordinator_tick(self->coordinator, clock_now());
    size_t count;
    const disk_entry *entries = coordinator_writes(self->coordinator, &count);
    if (count > 0)
        TRY(disk_write(self->disk, entries, count));
    for (folder_task task; coordinator_take_task(self->coordinator, &task);)
        publisher_take(self->publisher, &task);
    daemon_watch_descriptors();
    bool sending = self->out.packets.count > 0;
    network_send(self->net, &self->out);
    bool goes_on = coordinator_outcome(self->coordinator) == JOB_GOES_ON;
    if (goes_on && self->signalled && self->settings.keep_job &&
        coordinator_may_leave(self->coordinator))
        return leave_job(self);
    if (goes_on)
        network_wait(self->net, sending || received == MOST_AT_ONCE ? 0 : next, NULL);
    return CORF_OK;
}

static corf_status coordinate(coordinator_shell *self)
{
    TRY(set_up(self));
    for (;;) {
        while (coordinator_outcome(self->coordinator) == JOB_GOES_ON)
            TRY(take_turn(self));
        if (self->disk != NULL)
            TRY(disk_erase(self->disk));
        if (coordinator_outcome(self->coordinator) != JOB_STALE)
            return CORF_OK;
        log_line(LOG_WARNING, "the job in %s is gone, with its servers; beginning a new one",
                 self->settings.data_dir);
        coordinator_free(self->coordinator);
        begin_job(self);
        TRY(give_checkpoint(self));
    }
}

int main(int argc, char **argv)
{
    static coordinator_shell self = {.settings.checkpoint_every = -1}; /* not given */
    int exit_status;
    if (!options_parse(&this_program, argc, argv, &self.settings, NULL, &exit_status))
        return exit_status;

    corf_status status = coordinate(&self);
    if (status == CORF_DONE)
        exit_status = EXIT_SUCCESS;
    else if (status != CORF_OK)
        exit_status = daemon_fail(status);
    else
        exit_status =
            coordinator_outcome(self.coordinator) == JOB_DONE ? EXIT_SUCCESS : EXIT_FAILURE;
    daemon_end();
    board_close(self.board);
    http_stop(self.http);
    board_free(self.board);
    if (self.published.port != 0)
        discovery_withdraw(self.settings.address_file, &self.published);
    if (self.coordinator != NULL)
        coordinator_free(self.coordinator);
    publisher_close(self.publisher);
    disk_close(self.disk);
    outbox_free(&self.out);
    network_free(self.net, last_words_time);
    buffer_pool_free(self.out.pool);
    return exit_status;
}
