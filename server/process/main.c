/* corf-server. This thread keeps the membership alive, however busy the workers are. */
#include <inttypes.h>
#include <poll.h>
#include <sched.h>
#include <unistd.h>

#include "common/checkpoint_folder.h"
#include "common/daemon.h"
#include "common/discovery.h"
#include "common/log.h"
#include "common/options.h"
#include "common/session.h"
#include "server/headroom.h"
#include "server/orphan.h"

typedef struct settings {
    const char *coordinator, *listen, *advertise, *name, *data_dir, *checkpoint_dir, *fallback_dir,
        *log_level, *log_format;
    uint64_t memory;
    uint32_t threads;
    double timeout;
    trust_options trust;
} settings;

static const option options[] = {
    {"coordinator", OPTION_TEXT, offsetof(settings, coordinator), "HOST:PORT",
     .variable = "CORF_COORDINATOR",
     .help = "where the job's coordinator listens, or file:PATH for its --address-file (default: "
             "where the launcher says that the job meets)"},
    {"listen", OPTION_TEXT, offsetof(settings, listen), "HOST:PORT", "127.0.0.1:0",
     .help = "where to listen; N threads take N ports from PORT on, or with 0, any free ones"},
    {"advertise", OPTION_TEXT, offsetof(settings, advertise), "HOST",
     .help = "the host that trainers should connect to, if not that of --listen"},
    {"name", OPTION_TEXT, offsetof(settings, name), "NAME",
     .help = "this server's name in status and errors (default: server-0, server-1 and so on)"},
    {"threads", OPTION_COUNT, offsetof(settings, threads), "N", .least = 1, .most = MAX_WORKERS,
     .help = "worker threads (default: one for every four cores, up to 16)"},
    {"memory", OPTION_SIZE, offsetof(settings, memory), "SIZE",
     .help = "the most memory to take, such as 64G; without --data-dir, new rows beyond it are "
             "refused (default: no limit)"},
    {"data-dir", OPTION_TEXT, offsetof(settings, data_dir), "DIR",
     .help = "a local folder for the rows that do not fit --memory"},
    {"checkpoint-dir", OPTION_TEXT, offsetof(settings, checkpoint_dir), "DIR",
     .help = "the folder of the job's checkpoints, shared with the coordinator"},
    {"fallback-dir", OPTION_TEXT, offsetof(settings, fallback_dir), "DIR",
     .help = "the coordinator's --fallback-dir"},
    {"timeout", OPTION_SECONDS, offsetof(settings, timeout), "SECONDS", "60", .least = 0.001,
     .help = "how long to look for the coordinator at the start"},
    TRUST_OPTIONS(settings, trust),
    {"log-level", OPTION_TEXT, offsetof(settings, log_level), "LEVEL", "info",
     .help = "error, warning, info or debug"},
    {"log-format", OPTION_TEXT, offsetof(settings, log_format), "FORMAT", "text",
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

static const nanoseconds farewell_time = 2 * SECOND;

/* A server that is told to terminate saves its rows itself once its coordinator has been away this
 * long, since its launcher will not wait for --orphan-timeout. */
static const nanoseconds absence_time = 2 * SECOND;

/* By then, a coordinator that has evicted this server has said so in the folder. */
static const nanoseconds eviction_time = 250 * MILLISECOND;

/* A coordinator that has told its servers to save lets go of the folder within this. */
static const nanoseconds completion_time = 3 * SECOND;
static const nanoseconds look_every = 100 * MILLISECOND;

typedef struct server {
    settings settings;
    trust trust;
    outbox out;
    network *net;
    session talk;
    memory_plan memory;
    uint64_t capacity, folder;
    worker *workers[MAX_WORKERS];
    char addresses[MAX_WORKERS][ADDRESS_SIZE];
    char host[HOST_SIZE];
    bool is_on_loopback;
    orphan orphan; /* has no `dir` if the job has no folder */
} server;

static uint32_t default_threads(void)
{
    cpu_set_t usable;
    int cores = sched_getaffinity(0, sizeof usable, &usable) == 0 ? CPU_COUNT(&usable) : 1;
    return (uint32_t)MIN(MAX(cores / 4, 1), 16);
}

static corf_status check_settings(settings *given)
{
    TRY(log_setup(this_program.name, given->log_level));
    TRY(log_choose_format(given->log_format));
    if (given->name != NULL && text_check_name("--name", given->name, CORF_MAX_NAME) != CORF_OK)
        return CORF_INVALID;
    if (given->checkpoint_dir != NULL && given->fallback_dir != NULL)
        return fail(CORF_INVALID, "give --checkpoint-dir or --fallback-dir, not both");
    if (given->threads == 0)
        given->threads = default_threads();
    return CORF_OK;
}

static corf_status find_coordinator(server *self)
{
    discovery found;
    corf_status status = discovery_begin(self->settings.coordinator, &found);
    if (status == CORF_NOT_FOUND)
        return fail(CORF_INVALID, "give --coordinator HOST:PORT, or set CORF_COORDINATOR");
    if (status != CORF_OK)
        return fail_within(CORF_INVALID, "--coordinator");
    session_init(&self->talk, &self->out, found.name, clock_now());
    return CORF_OK;
}

static corf_status advertise(server *self, const endpoint *at, char text[ADDRESS_SIZE])
{
    address public = endpoint_address(at);
    if (address_choose_public(at, self->settings.advertise, public.host) != CORF_OK)
        return fail_within(CORF_INVALID, "--advertise");
    address_format(&public, text);
    return CORF_OK;
}

static corf_status make_workers(server *self)
{
    endpoint first;
    TRY(daemon_resolve(self->settings.listen, &self->trust, &first));
    self->is_on_loopback = endpoint_is_loopback(&first);
    uint32_t port = endpoint_address(&first).port;
    if (port + self->settings.threads > UINT16_MAX + 1)
        return fail(CORF_INVALID, "--listen: %u threads need ports beyond 65535",
                    self->settings.threads);
    worker_config config = {.incarnation = self->out.incarnation,
                            .count = self->settings.threads,
                            .coordinator = self->talk.address,
                            .checkpoint_dir = self->orphan.dir,
                            .trust = &self->trust,
                            .memory = &self->memory};
    for (uint32_t i = 0; i < self->settings.threads; i++) {
        config.index = i;
        endpoint at = first;
        endpoint_set_port(&at, port == 0 ? 0 : (uint16_t)(port + i));
        TRY(worker_new(&config, &at, &self->workers[i]));
        TRY(advertise(self, &at, self->addresses[i]));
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
    return session_ask(&self->talk, LANE_GENERAL, &REQUEST(JOIN, join, &join), (slice){0},
                       clock_now());
}

/* Handles one packet, or sleeps until there may be one. */
static void converse(server *self, nanoseconds deadline)
{
    nanoseconds next = session_tick(&self->talk, clock_now());
    network_send(self->net, &self->out);
    packet received;
    if (network_receive(self->net, &received)) {
        session_receive(&self->talk, &received, clock_now());
        packet_drop(&received);
    } else if (self->talk.ended.status == CORF_OK) {
        network_wait(self->net, MIN(next, deadline), NULL);
    }
}

static corf_status join(server *self)
{
    TRY(ask_to_join(self));
    nanoseconds allowed = from_seconds(self->settings.timeout);
    nanoseconds deadline = clock_now() + allowed;
    call *asked = &self->talk.calls[LANE_GENERAL];
    while (asked->pending) {
        TRY(failure_raise(&self->talk.ended));
        if (daemon_take_signal())
            return CORF_DONE;
        if (clock_now() >= deadline)
            return session_silence(&self->talk, CORF_UNAVAILABLE, allowed);
        converse(self, deadline);
    }
    return failure_raise(&asked->outcome);
}

static bool coordinator_is_away(const server *self, nanoseconds now)
{
    const session *talk = &self->talk;
    nanoseconds silence = now - talk->heard_at;
    return silence >= (session_is_connected(talk) ? talk->view.heartbeat_timeout : absence_time);
}

/* For a server that has been told to terminate. It leaves once its rows are in a checkpoint, and
 * until then its coordinator may still come back and take them over. */
static corf_status mind_coordinator(server *self, nanoseconds now)
{
    if (self->orphan.dir == NULL)
        return CORF_OK;
    if (coordinator_is_away(self, now))
        orphan_save(&self->orphan);
    else if (session_is_connected(&self->talk) && now - self->talk.heard_at < absence_time)
        TRY(orphan_resume(&self->orphan));
    orphan_attend(&self->orphan);
    return self->orphan.phase == ORPHAN_SAFE ? CORF_DONE : CORF_OK;
}

/* The first signal asks for the partitions to be handed over, and a second leaves without. The
 * coordinator dismisses a server with CORF_DONE when all is as it should be. */
static corf_status stay(server *self)
{
    nanoseconds deadline = NEVER;
    nanoseconds look_at = NEVER;
    while (self->talk.ended.status == CORF_OK && clock_now() < deadline) {
        bool signalled = daemon_take_signal();
        if (signalled && !self->talk.draining) {
            log_line(LOG_INFO, "handing its partitions over; signal again to leave at once");
            self->talk.draining = true;
            session_beat(&self->talk, clock_now());
            look_at = clock_now() + look_every;
        } else if (signalled && deadline == NEVER) {
            deadline = clock_now() + farewell_time;
            look_at = NEVER;
            session_leave(&self->talk, WIRE__HEARTBEAT__FAREWELL__LEAVING,
                          "it was told to terminate", clock_now());
        }
        if (clock_now() >= look_at) {
            TRY(mind_coordinator(self, clock_now()));
            look_at = clock_now() + look_every;
        }
        daemon_watch_descriptors();
        converse(self, MIN(deadline, look_at));
    }
    if (self->talk.ended.status == CORF_DONE)
        log_line(LOG_INFO, "ending: %s", self->talk.ended.text);
    return deadline != NEVER ? CORF_DONE : failure_raise(&self->talk.ended);
}

/* Being evicted is no reason to save, except by a coordinator that has started a new job. Only the
 * folder tells the two apart, and a fallback folder has nothing in it yet. */
static void save_before_ending(server *self)
{
    bool is_evicted = self->talk.ended.status == CORF_EVICTED;
    if (self->orphan.dir == NULL || (is_evicted && self->settings.checkpoint_dir == NULL))
        return;
    if (is_evicted)
        poll(NULL, 0, (int)(eviction_time / MILLISECOND));
    orphan_save(&self->orphan);
    int signals = self->talk.draining;
    nanoseconds deadline = NEVER;
    for (; signals < 2 && clock_now() < deadline; signals += daemon_take_signal()) {
        orphan_attend(&self->orphan);
        if (self->orphan.phase == ORPHAN_WAITING && self->orphan.incomplete.status == CORF_CONFLICT)
            deadline = MIN(deadline, clock_now() + completion_time);
        else if (self->orphan.phase != ORPHAN_WRITING)
            return;
        /* Servers that have finished together must not keep taking the locks together. */
        poll(NULL, 0, (int)(10 + self->out.incarnation % 40));
    }
}

/* An easy mistake in a first job on several machines, which trainers would meet only as silence. */
static void warn_if_out_of_reach(const server *self)
{
    endpoint there = network_locate(self->net, PEER_COORDINATOR);
    if (self->is_on_loopback && !endpoint_is_loopback(&there) && !endpoint_is_wildcard(&there))
        log_line(LOG_WARNING,
                 "only this machine can reach %s; for a job that spans machines, give "
                 "--listen 0.0.0.0:0",
                 self->addresses[0]);
}

static corf_status prepare_storage(server *self)
{
    const settings *given = &self->settings;
    TRY(memory_plan_make(given->memory, given->data_dir, given->threads, &self->memory));
    uint64_t ceiling = headroom_measure("").ceiling;
    if (given->memory > ceiling)
        log_line(LOG_WARNING,
                 "--memory is more than the %" PRIu64 " MiB that this process can have",
                 ceiling / MIB);
    if (self->memory.tier == NULL)
        self->capacity = given->memory != 0 ? MIN(given->memory, ceiling) : ceiling;
    if (given->checkpoint_dir == NULL)
        return CORF_OK;
    return checkpoint_folder_identity(given->checkpoint_dir, &self->folder);
}

static corf_status serve(server *self)
{
    TRY(check_settings(&self->settings));
    TRY(daemon_load_trust(&self->settings.trust, &self->trust));
    TRY(find_coordinator(self));
    TRY(prepare_storage(self));
    TRY(wire_new_incarnation(&self->out.incarnation));
    must((self->out.pool = buffer_pool_new(MIB)) != NULL);
    gethostname(self->host, sizeof self->host - 1);
    TRY(network_new(self->out.pool, &self->trust, &self->net));
    daemon_begin(self->net);
    const settings *given = &self->settings;
    self->orphan =
        (orphan){.dir = given->checkpoint_dir != NULL ? given->checkpoint_dir : given->fallback_dir,
                 .incarnation = self->out.incarnation,
                 .workers = self->workers,
                 .worker_count = given->threads};
    TRY(make_workers(self));
    TRY(join(self));
    for (uint32_t i = 0; i < self->settings.threads; i++)
        TRY(worker_start(self->workers[i]));
    log_line(LOG_INFO, "serving on %s with %u thread%s", self->addresses[0], self->settings.threads,
             self->settings.threads == 1 ? "" : "s");
    warn_if_out_of_reach(self);
    failure ending = {0};
    failure_keep(&ending, stay(self));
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

    corf_status status = serve(&self);
    exit_status = status == CORF_DONE ? EXIT_SUCCESS : daemon_fail(status);
    daemon_end();
    for (uint32_t i = 0; i < MAX_WORKERS; i++)
        worker_free(self.workers[i]);
    memory_plan_free(&self.memory);
    session_free(&self.talk);
    outbox_free(&self.out);
    network_free(self.net, 0);
    buffer_pool_free(self.out.pool);
    return exit_status;
}
