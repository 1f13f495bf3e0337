/* corf-server. The main thread starts the workers, joins the job, and then only keeps the
 * membership alive, so that heartbeats go out however busy the workers are. */
#include <inttypes.h>
#include <poll.h>
#include <sched.h>
#include <unistd.h>

#include "common/checkpoint/folder.h"
#include "common/naming/discovery.h"
#include "common/naming/lookup.h"
#include "common/program/daemon.h"
#include "common/program/log.h"
#include "common/program/options.h"
#include "common/protocol/session.h"
#include "kvstore/tier/tier.h"
#include "server/process/memory_guard.h"
#include "server/process/orphan.h"

typedef struct server_settings {
    const char *coordinator, *listen, *advertise, *name, *data_dir, *checkpoint_dir, *fallback_dir,
        *spare_dir, *log_level, *log_format;
    uint64_t memory;
    uint32_t threads;
    double timeout;
    security_options security;
} server_settings;

static const option options[] = {
    {"coordinator", OPTION_TEXT, offsetof(server_settings, coordinator), "HOST:PORT",
     .variable = "CORF_COORDINATOR",
     .help = "where the job's coordinator listens, or file:PATH for its --address-file (default: "
             "where the launcher says that the job meets)"},
    {"listen", OPTION_TEXT, offsetof(server_settings, listen), "HOST:PORT", "127.0.0.1:0",
     .help = "where to listen; N threads take N ports from PORT on, or with 0, any free ones"},
    {"advertise", OPTION_TEXT, offsetof(server_settings, advertise), "HOST",
     .help = "the host that trainers should connect to, if not that of --listen"},
    {"name", OPTION_TEXT, offsetof(server_settings, name), "NAME",
     .help = "this server's name in status and errors (default: server-0, server-1 and so on)"},
    {"threads", OPTION_COUNT, offsetof(server_settings, threads), "N", .least = 1,
     .most = MAX_WORKERS, .help = "worker threads (default: one for every four cores, up to 16)"},
    {"memory", OPTION_SIZE, offsetof(server_settings, memory), "SIZE",
     .help = "the most memory to take, such as 64G; without --data-dir, new rows beyond it are "
             "refused (default: no limit)"},
    {"data-dir", OPTION_TEXT, offsetof(server_settings, data_dir), "DIR",
     .help = "a local folder for the rows that do not fit --memory"},
    {"checkpoint-dir", OPTION_TEXT, offsetof(server_settings, checkpoint_dir), "DIR",
     .help = "the folder of the job's checkpoints, shared with the coordinator"},
    {"fallback-dir", OPTION_TEXT, offsetof(server_settings, fallback_dir), "DIR",
     .help = "the coordinator's --fallback-dir"},
    {"spare-dir", OPTION_TEXT, offsetof(server_settings, spare_dir), "DIR",
     .help = "the coordinator's --spare-dir"},
    {"timeout", OPTION_SECONDS, offsetof(server_settings, timeout), "SECONDS", "60", .least = 0.001,
     .help = "how long to look for the coordinator at the start"},
    SECURITY_OPTIONS(server_settings, security),
    {"log-level", OPTION_TEXT, offsetof(server_settings, log_level), "LEVEL", "info",
     .help = "error, warning, info or debug"},
    {"log-format", OPTION_TEXT, offsetof(server_settings, log_format), "FORMAT", "text",
     .help = "text, or json for one object a line"},
};

static const program this_program = {
    "corf-server",
    "CORF_SERVER_",
    "--coordinator HOST:PORT [OPTION]...",
    "Holds a share of a job's tables, and serves pulls and pushes until the job is stopped.",
    options,
    COUNT_OF(options),
};

static const nanoseconds leave_time = 2 * SECOND;

/* A server that is told to terminate saves its rows itself once its coordinator has been away this
 * long, since its launcher will not wait for --orphan-timeout. */
static const nanoseconds absence_time = 2 * SECOND;

/* By then, a coordinator that has evicted this server has said so in the folder. */
static const nanoseconds eviction_time = 250 * MILLISECOND;

/* A coordinator that has told its servers to save lets go of the folder within this. */
static const nanoseconds completion_time = 3 * SECOND;
static const nanoseconds check_every = 100 * MILLISECOND;

typedef struct server {
    server_settings settings;
    security security;
    outbox out;
    network *net;
    session session;
    memory_plan memory;
    Wire__Disk disk; /* The heartbeats carry it, and it points into the next. */
    tier_health disk_health;
    uint64_t capacity, folder;
    worker *workers[MAX_WORKERS];
    char addresses[MAX_WORKERS][ADDRESS_SIZE];
    char host[HOST_SIZE];
    bool is_on_loopback;
    orphan orphan; /* It has no `dir` if the job has no folder. */
} server;

static uint32_t default_threads(void)
{
    cpu_set_t usable;
    int cores = sched_getaffinity(0, sizeof usable, &usable) == 0 ? CPU_COUNT(&usable) : 1;
    return (uint32_t)MIN(MAX(cores / 4, 1), 16);
}

static corf_status check_settings(server_settings *settings)
{
    TRY(log_setup(this_program.name, settings->log_level));
    TRY(log_choose_format(settings->log_format));
    if (settings->name != NULL &&
        text_check_name("--name", settings->name, CORF_MAX_NAME) != CORF_OK)
        return CORF_INVALID;
    if (settings->checkpoint_dir != NULL && settings->fallback_dir != NULL)
        return fail(CORF_INVALID, "give --checkpoint-dir or --fallback-dir, not both");
    if (settings->threads == 0)
        settings->threads = default_threads();
    return CORF_OK;
}

static corf_status find_coordinator(server *self)
{
    discovery discovery;
    corf_status status = discovery_begin(self->settings.coordinator, &discovery);
    if (status == CORF_OK)
        status = lookup_check_file(discovery.name, SECOND);
    if (status == CORF_NOT_FOUND)
        return fail(CORF_INVALID, "give --coordinator HOST:PORT, or set CORF_COORDINATOR");
    if (status != CORF_OK)
        return fail_within(CORF_INVALID, "--coordinator");
    session_init(&self->session, &self->out, discovery.name, clock_now());
    return CORF_OK;
}

static corf_status advertise(server *self, const endpoint *listener, char text[ADDRESS_SIZE])
{
    address advertised = endpoint_address(listener);
    if (address_choose_public(listener, self->settings.advertise, advertised.host) != CORF_OK)
        return fail_within(CORF_INVALID, "--advertise");
    address_format(&advertised, text);
    return CORF_OK;
}

static corf_status make_workers(server *self)
{
    endpoint first;
    TRY(daemon_resolve(self->settings.listen, &self->security, &first));
    self->is_on_loopback = endpoint_is_loopback(&first);
    uint32_t port = endpoint_address(&first).port;
    if (port + self->settings.threads > UINT16_MAX + 1)
        return fail(CORF_INVALID, "--listen: %u threads need ports beyond 65535",
                    self->settings.threads);
    worker_config config = {.incarnation = self->out.incarnation,
                            .count = self->settings.threads,
                            .coordinator = self->session.address,
                            .checkpoint_dir = self->orphan.dir,
                            .spare_dir = self->orphan.spare_dir,
                            .security = &self->security,
                            .memory = &self->memory};
    for (uint32_t i = 0; i < self->settings.threads; i++) {
        config.index = i;
        endpoint listener = first;
        endpoint_set_port(&listener, port == 0 ? 0 : (uint16_t)(port + i));
        TRY(worker_new(&config, &listener, &self->workers[i]));
        TRY(advertise(self, &listener, self->addresses[i]));
    }
    return CORF_OK;
}

static corf_status ask_to_join(server *self)
{
    char *shards[MAX_WORKERS];
    for (uint32_t i = 0; i < self->settings.threads; i++)
        shards[i] = self->addresses[i];
    Wire__Join join = WIRE__JOIN__INIT;
    join.role = WIRE__JOIN__ROLE__SERVER;
    join.name = (char *)self->settings.name;
    join.host = self->host;
    join.pid = (uint32_t)getpid();
    join.launcher_rank = -1;
    join.folder = self->folder;
    join.capacity = self->capacity;
    join.shards = shards;
    join.n_shards = self->settings.threads;
    return session_ask(&self->session, CHANNEL_GENERAL, &REQUEST(JOIN, join, &join), (slice){0},
                       clock_now());
}

static void examine_disk(server *self)
{
    tier *tier = self->memory.tier;
    tier_health *health = &self->disk_health;
    tier->examine(tier, health);
    Wire__Disk *disk = self->session.report.disk = &self->disk;
    wire__disk__init(disk);
    disk->path = (char *)self->settings.data_dir;
    disk->bytes = health->bytes;
    disk->hits = tier->hits;
    disk->misses = tier->misses;
    disk->reads = health->reads;
    disk->read_bytes = health->read_bytes;
    disk->written_bytes = health->written_bytes;
    disk->stalled = health->stalled;
    if (health->failure.status != CORF_OK)
        disk->failure = health->failure.text;
}

/* Handles one packet, or sleeps until there may be one. */
static void poll_coordinator(server *self, nanoseconds deadline)
{
    if (self->memory.tier != NULL)
        examine_disk(self);
    nanoseconds next = session_tick(&self->session, clock_now());
    network_send(self->net, &self->out);
    packet received;
    if (network_receive(self->net, &received)) {
        session_receive(&self->session, &received, clock_now());
        packet_drop(&received);
    } else if (self->session.ended.status == CORF_OK) {
        network_wait(self->net, MIN(next, deadline), NULL);
    }
}

static corf_status join(server *self)
{
    TRY(ask_to_join(self));
    nanoseconds allowed = from_seconds(self->settings.timeout);
    nanoseconds deadline = clock_now() + allowed;
    rpc_call *call = &self->session.calls[CHANNEL_GENERAL];
    while (call->pending) {
        TRY(failure_raise(&self->session.ended));
        if (daemon_take_signal())
            return CORF_DONE;
        if (clock_now() >= deadline)
            return session_silence(&self->session, CORF_UNAVAILABLE, allowed);
        poll_coordinator(self, deadline);
    }
    return failure_raise(&call->outcome);
}

static bool coordinator_is_away(const server *self, nanoseconds now)
{
    const session *session = &self->session;
    nanoseconds silence = now - session->heard_at;
    return silence >=
           (session_is_connected(session) ? session->view.heartbeat_timeout : absence_time);
}

/* A server that has been told to terminate leaves once its rows are in a checkpoint, and
 * until then its coordinator may still come back and take them over. */
static corf_status save_if_orphaned(server *self, nanoseconds now)
{
    if (self->orphan.dir == NULL)
        return CORF_OK;
    if (coordinator_is_away(self, now))
        orphan_save(&self->orphan);
    else if (session_is_connected(&self->session) && now - self->session.heard_at < absence_time)
        TRY(orphan_resume(&self->orphan));
    orphan_tick(&self->orphan);
    return self->orphan.phase == ORPHAN_SAFE ? CORF_DONE : CORF_OK;
}

/* The first signal asks for the partitions to be handed over, and a second leaves without. The
 * coordinator dismisses a server with CORF_DONE when all is as it should be. */
static corf_status keep_membership(server *self)
{
    nanoseconds deadline = NEVER;
    nanoseconds check_at = NEVER;
    while (self->session.ended.status == CORF_OK && clock_now() < deadline) {
        bool signalled = daemon_take_signal();
        if (signalled && !self->session.report.draining) {
            log_line(LOG_INFO, "handing its partitions over; signal again to leave at once");
            self->session.report.draining = true;
            session_beat(&self->session, clock_now());
            check_at = clock_now() + check_every;
        } else if (signalled && deadline == NEVER) {
            deadline = clock_now() + leave_time;
            check_at = NEVER;
            session_leave(&self->session, WIRE__HEARTBEAT__INTENT__LEAVING,
                          "it was told to terminate", clock_now());
        }
        if (clock_now() >= check_at) {
            TRY(save_if_orphaned(self, clock_now()));
            check_at = clock_now() + check_every;
        }
        daemon_watch_descriptors();
        poll_coordinator(self, MIN(deadline, check_at));
    }
    if (self->session.ended.status == CORF_DONE)
        log_line(LOG_INFO, "ending: %s", self->session.ended.text);
    return deadline != NEVER ? CORF_DONE : failure_raise(&self->session.ended);
}

/* Being evicted is no reason to save, except by a coordinator that has started a new job. Only the
 * folder tells the two apart, and a fallback folder has nothing in it yet. */
static void save_before_ending(server *self)
{
    bool is_evicted = self->session.ended.status == CORF_EVICTED;
    if (self->orphan.dir == NULL || (is_evicted && self->settings.checkpoint_dir == NULL))
        return;
    if (is_evicted)
        poll(NULL, 0, (int)(eviction_time / MILLISECOND));
    orphan_save(&self->orphan);
    int signals = self->session.report.draining;
    nanoseconds deadline = NEVER;
    for (; signals < 2 && clock_now() < deadline; signals += daemon_take_signal()) {
        orphan_tick(&self->orphan);
        if (self->orphan.phase == ORPHAN_WAITING && self->orphan.incomplete.status == CORF_CONFLICT)
            deadline = MIN(deadline, clock_now() + completion_time);
        else if (self->orphan.phase != ORPHAN_WRITING)
            return;
        /* Servers that have finished together must not keep taking the locks together. */
        poll(NULL, 0, (int)(10 + self->out.incarnation % 40));
    }
}

/* This is an easy mistake in a first job on several machines, which trainers would meet only as
 * silence. */
static void warn_if_out_of_reach(const server *self)
{
    endpoint coordinator = network_locate(self->net, PEER_COORDINATOR);
    if (self->is_on_loopback && !endpoint_is_loopback(&coordinator) &&
        !endpoint_is_wildcard(&coordinator))
        log_line(LOG_WARNING,
                 "only this machine can reach %s; for a job that spans machines, give "
                 "--listen 0.0.0.0:0",
                 self->addresses[0]);
}

static corf_status prepare_storage(server *self)
{
    const server_settings *settings = &self->settings;
    TRY(memory_plan_make(settings->memory, settings->data_dir, settings->threads, &self->memory));
    uint64_t ceiling = headroom_measure("").ceiling;
    if (settings->memory > ceiling)
        log_line(LOG_WARNING,
                 "--memory is more than the %" PRIu64 " MiB that this process can have",
                 ceiling / MIB);
    if (self->memory.tier == NULL)
        self->capacity = settings->memory != 0 ? MIN(settings->memory, ceiling) : ceiling;
    if (settings->checkpoint_dir == NULL)
        return CORF_OK;
    return checkpoint_folder_identity(settings->checkpoint_dir, &self->folder);
}

static corf_status run_server(server *self)
{
    TRY(check_settings(&self->settings));
    TRY(daemon_load_security(&self->settings.security, &self->security));
    TRY(find_coordinator(self));
    TRY(prepare_storage(self));
    TRY(wire_new_incarnation(&self->out.incarnation));
    must((self->out.pool = buffer_pool_new(MIB)) != NULL);
    gethostname(self->host, sizeof self->host - 1);
    TRY(network_new(self->out.pool, &self->security, &self->net));
    daemon_begin(self->net);
    const server_settings *settings = &self->settings;
    self->orphan = (orphan){.dir = settings->checkpoint_dir != NULL ? settings->checkpoint_dir
                                                                    : settings->fallback_dir,
                            .spare_dir = settings->spare_dir,
                            .incarnation = self->out.incarnation,
                            .workers = self->workers,
                            .worker_count = settings->threads};
    TRY(make_workers(self));
    TRY(join(self));
    for (uint32_t i = 0; i < self->settings.threads; i++)
        TRY(worker_start(self->workers[i]));
    log_line(LOG_INFO, "serving on %s with %u thread%s", self->addresses[0], self->settings.threads,
             self->settings.threads == 1 ? "" : "s");
    warn_if_out_of_reach(self);
    failure ending = {0};
    failure_keep(&ending, keep_membership(self));
    if (ending.status != CORF_DONE)
        save_before_ending(self);
    orphan_end(&self->orphan);
    return failure_raise(&ending);
}

int main(int argc, char **argv)
{
    static server self;
    int exit_status;
    if (!options_parse(&this_program, argc, argv, &self.settings, NULL, &exit_status))
        return exit_status;
    log_setup(this_program.name, "error");

    corf_status status = run_server(&self);
    exit_status = status == CORF_DONE ? EXIT_SUCCESS : daemon_fail(status);
    daemon_end();
    for (uint32_t i = 0; i < MAX_WORKERS; i++)
        worker_free(self.workers[i]);
    memory_plan_free(&self.memory);
    session_free(&self.session);
    outbox_free(&self.out);
    network_free(self.net, 0);
    buffer_pool_free(self.out.pool);
    return exit_status;
}
