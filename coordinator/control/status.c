#include "coordinator/control/status.h"

#include <jansson.h>
#include <math.h>

#include "common/numeric/halves.h"
#include "coordinator/control/explain.h"
#include "coordinator/core/disks.h"

static json_t *text_of(const char *text)
{
    char printable[ERROR_TEXT_SIZE];
    TEXT_COPY(printable, text);
    text_make_printable(printable);
    return json_string(printable);
}

static json_t *text_or_null(const char *text)
{
    return text[0] != '\0' ? text_of(text) : json_null();
}

static json_int_t whole(uint64_t number)
{
    return (json_int_t)MIN(number, INT64_MAX);
}

static void merge(json_t *into, json_t *more)
{
    json_object_update(into, more);
    json_decref(more);
}

static json_t *describe_member(const job *job, const member *member)
{
    nanoseconds silent = job->now - member->heard_at;
    const char *health = silent > job->config.heartbeat_timeout / 2 ? "silent" : "healthy";
    if (member->id.role == ROLE_SERVER && disk_of(member)->is_hung)
        health = "disk hung";
    if (member->closed_at != NEVER || member->peer == 0)
        health = "disconnected";
    return json_pack("{so so sI ss sf}", "name", text_of(member->id.name), "host",
                     text_of(member->id.host), "pid", whole(member->id.pid), "health", health,
                     "silent_seconds", to_seconds(silent));
}

/* The counters up to `end`. */
static json_t *describe_traffic(const uint64_t *counts, counter end)
{
    static const char *const names[COUNTERS] = {
        "pulls",       "pulled_rows",  "pulled_bytes", "pull_seconds",      "pushes",
        "pushed_rows", "pushed_bytes", "push_seconds", "staleness_samples", "staleness_sum"};
    json_t *traffic = json_object();
    for (counter i = 0; i < end; i++) {
        bool is_time = i == COUNT_PULL_MICROSECONDS || i == COUNT_PUSH_MICROSECONDS;
        json_object_set_new(traffic, names[i],
                            is_time ? json_real((double)counts[i] / 1e6)
                                    : json_integer(whole(counts[i])));
    }
    return traffic;
}

/* Rounded to the digits that are printed, the very largest numbers would be infinite too. */
static json_t *finite_or_null(double value)
{
    return fabs(value) < 1.797e308 ? json_real(value) : json_null();
}

static json_t *describe_communicator(const job_metrics *metrics, const member *member)
{
    json_t *reported = json_object();
    const member_metrics *own = metrics_of(member);
    for (size_t i = 0; i < own->scalar_count; i++)
        json_object_set_new(reported, metrics->scalars.names[own->scalars[i].index],
                            finite_or_null(own->scalars[i].value));
    json_t *entry = describe_member(metrics->job, member);
    merge(entry, json_pack("{so so}", "traffic",
                           describe_traffic(own->counters->counts, COUNT_STALENESS_SAMPLES),
                           "scalars", reported));
    return entry;
}

static json_t *describe_scalars(const job_metrics *metrics)
{
    double values[CORF_MAX_SCALARS];
    metrics_scalar_values(metrics, values);
    json_t *reported = json_object();
    for (size_t i = 0; i < metrics->scalars.count; i++)
        json_object_set_new(reported, metrics->scalars.names[i], finite_or_null(values[i]));
    return reported;
}

typedef struct table_usage {
    uint64_t rows, bytes;
} table_usage;

/* Adds a server's usage of the tables from `first` up to `end`. Dense blocks are not rows. */
static void add_usage(const table_catalog *catalog, const server_member *server, size_t first,
                      size_t end, table_usage *sum)
{
    EACH (shard, &server->shards) {
        for (size_t i = first; i < MIN(end, MIN(shard->rows.count, shard->bytes.count)); i++) {
            sum->rows += catalog->tables.items[i].spec.dense ? 0 : shard->rows.items[i];
            sum->bytes += shard->bytes.items[i];
        }
    }
}

static json_t *describe_servers(const job_modules *modules)
{
    json_t *list = json_array();
    EACH_SERVER (server, &modules->roster) {
        table_usage usage = {0};
        add_usage(&modules->catalog, server, 0, modules->catalog.tables.count, &usage);
        json_t *entry = describe_member(&modules->job, &server->member);
        server_share share = placement_share(&modules->placement, &server->member);
        merge(entry, json_pack("{so sI sI sI sI sb sI sI}", "address",
                               text_of(server->shards.items[0].address), "threads",
                               whole(server->shards.count), "partitions", whole(share.heads),
                               "copies", whole(share.replicas), "arriving", whole(share.learners),
                               "draining", server->draining, "rows", whole(usage.rows),
                               "memory_bytes", whole(usage.bytes)));
        json_array_append_new(list, entry);
    }
    return list;
}

static json_t *describe_disk(const member *server)
{
    const server_disk *disk = disk_of(server);
    double pulled = (double)disk->hits + (double)disk->misses;
    return json_pack("{so so sI sI sI so sI sI sI sf so}", "name", text_of(server->id.name), "path",
                     text_of(disk->path), "bytes", whole(disk->bytes), "hits", whole(disk->hits),
                     "misses", whole(disk->misses), "hit_rate",
                     pulled > 0 ? json_real((double)disk->hits / pulled) : json_null(), "reads",
                     whole(disk->reads), "read_bytes", whole(disk->read_bytes), "written_bytes",
                     whole(disk->written_bytes), "hung_seconds",
                     disk->is_hung ? to_seconds(disk->stalled) : 0.0, "failure",
                     text_or_null(disk->failure));
}

static json_t *describe_disks(const roster *roster)
{
    json_t *list = json_array();
    EACH_SERVER (server, roster)
        if (disk_of(&server->member)->path[0] != '\0')
            json_array_append_new(list, describe_disk(&server->member));
    return list;
}

/* The fastest does more than 4 steps for a straggler's 3. Under a millisecond, that is noise. */
static bool is_straggler(nanoseconds step_time, nanoseconds fastest)
{
    return step_time / 4 > fastest / 3 && step_time - fastest > MILLISECOND;
}

static json_t *describe_trainer(const job_metrics *metrics, const member *trainer,
                                nanoseconds fastest)
{
    static const char *const activities[] = {
        "working",       "in step",       "in barrier",          "waiting for a batch",
        "in collective", "in collective", "waiting for a round", "in round"};
    nanoseconds step_time = metrics_of(trainer)->step_time;
    json_t *entry = describe_communicator(metrics, trainer);
    merge(entry, json_pack("{si si sI sf sb ss}", "rank", trainer->rank, "launcher_rank",
                           trainer->id.launcher_rank, "steps", whole(clock_of(trainer)->steps),
                           "step_seconds", to_seconds(step_time), "straggler",
                           is_straggler(step_time, fastest), "activity",
                           trainer->admitted ? activities[trainer->activity] : "waiting to start"));
    return entry;
}

static json_t *describe_trainers(const job_metrics *metrics)
{
    nanoseconds fastest = NEVER;
    EACH_TRAINER (trainer, metrics->roster)
        if (metrics_of(trainer)->step_time > 0)
            fastest = MIN(fastest, metrics_of(trainer)->step_time);
    json_t *list = json_array();
    EACH_TRAINER (trainer, metrics->roster)
        json_array_append_new(list, describe_trainer(metrics, trainer, fastest));
    EACH_MEMBER (member, metrics->roster)
        if (member->id.role == ROLE_TRAINER && !member->admitted)
            json_array_append_new(list, describe_trainer(metrics, member, fastest));
    return list;
}

static json_t *describe_clients(const job_metrics *metrics)
{
    json_t *list = json_array();
    EACH_MEMBER (member, metrics->roster)
        if (member->id.role == ROLE_CLIENT)
            json_array_append_new(list, describe_communicator(metrics, member));
    return list;
}

static json_t *describe_table(const job_modules *modules, size_t table)
{
    const table_spec *spec = &modules->catalog.tables.items[table].spec;
    table_usage usage = {0};
    EACH_SERVER (server, &modules->roster)
        add_usage(&modules->catalog, server, table, table + 1, &usage);
    char definition[TABLE_SPEC_TEXT_SIZE];
    table_spec_describe(spec, definition);
    json_t *entry = json_pack("{so ss so sI sI}", "name", text_of(spec->name), "kind",
                              spec->dense ? "dense" : "sparse", "definition", text_of(definition),
                              "rows", whole(usage.rows), "memory_bytes", whole(usage.bytes));
    json_t *size = spec->dense ? json_array() : json_integer(spec->options.dim);
    for (uint32_t axis = 0; spec->dense && axis < spec->options.axes; axis++)
        json_array_append_new(size, json_integer(whole(spec->options.shape[axis])));
    json_object_set_new(entry, spec->dense ? "shape" : "dim", size);
    json_object_set_new(entry, "dtype", json_string(wire_type_name(spec->options.dtype)));
    return entry;
}

static json_t *describe_tables(const job_modules *modules)
{
    json_t *list = json_array();
    for (size_t table = 0; table < modules->catalog.tables.count; table++)
        if (table_has_name(&modules->catalog.tables.items[table]))
            json_array_append_new(list, describe_table(modules, table));
    return list;
}

static json_t *describe_queue(const batch_queue *queue)
{
    if (!queue->begun)
        return json_null();
    return json_pack("{sI so sI}", "epoch", whole(queue->epoch), "batches",
                     queue->count == CORF_ENDLESS ? json_null() : json_integer(whole(queue->count)),
                     "finished", whole(queue->finished));
}

static json_t *describe_departed(const roster *roster)
{
    static const char *const causes[CAUSES] = {"left",    "closed",   "silent",    "hung",
                                               "aborted", "replaced", "regrouped", "cut off",
                                               "broken",  "drained"};
    json_t *list = json_array();
    EACH (record, &roster->departed)
        json_array_append_new(
            list, json_pack("{so ss so sI si ss so}", "name", text_of(record->id.name), "role",
                            member_role_name(record->id.role), "host", text_of(record->id.host),
                            "pid", whole(record->id.pid), "launcher_rank", record->id.launcher_rank,
                            "cause", causes[record->cause], "detail", text_of(record->text)));
    return list;
}

static json_t *describe_events(const job *job)
{
    json_t *list = json_array();
    EACH (event, &job->events)
        json_array_append_new(list,
                              json_pack("{sf so}", "seconds_ago", to_seconds(job->now - event->at),
                                        "text", text_of(event->text)));
    return list;
}

static json_t *describe_timeouts(const timings *timeouts)
{
    json_t *sections = json_object();
    for (size_t i = 0; i < timeouts->count; i++) {
        char name[SECTION_NAME_SIZE];
        TEXT_COPY(name, timeouts->sections[i].name);
        text_make_printable(name);
        json_object_set_new(sections, name, json_real(to_seconds(timeouts->sections[i].time)));
    }
    return json_pack("{sf sf so}", "first", to_seconds(timeouts->first), "between",
                     to_seconds(timeouts->between), "sections", sections);
}

static json_t *describe_placement(const placement *placement)
{
    uint32_t replicas = placement->job->config.replicas;
    json_t *lacking = json_array();
    uint64_t moving = 0;
    EACH (chain, &placement->chains) {
        moving += placement_has_data(placement) && placement_is_moving(placement, chain);
        if (chain_replicas(chain) < replicas)
            json_array_append_new(lacking, json_integer(chain - placement->chains.items));
    }
    return json_pack("{sI so sI}", "replicas", whole(replicas), "short_partitions", lacking,
                     "moving_partitions", whole(moving));
}

static json_t *describe_checkpoints(const job_modules *modules)
{
    const job_checkpoints *checkpoints = &modules->checkpoints;
    const job_manifest *last = &modules->manifest;
    if (!job_has_folder(&modules->job))
        return json_null();
    bool any = last->number != 0;
    bool failed =
        checkpoints->failure.status != CORF_OK && checkpoints->failure.status != CORF_ROLLED_BACK;
    nanoseconds age = modules->job.now - checkpoints->current_at;
    return json_pack("{so so sb so so sf sb so so}", "last",
                     any ? json_integer(whole(last->number)) : json_null(), "step",
                     any ? json_integer(whole(last->step)) : json_null(), "in_progress",
                     checkpoints->attempt.phase != CHECKPOINT_IDLE, "failure",
                     text_or_null(failed ? checkpoints->failure.text : ""), "age_seconds",
                     placement_exists(&modules->placement) ? json_real(to_seconds(age))
                                                           : json_null(),
                     "every_seconds", to_seconds(modules->job.config.checkpoint_every), "stalled",
                     checkpoints->attempt.stalled, "inexact", text_or_null(last->inexact),
                     "resumed", text_or_null(modules->run.resumption));
}

/* The tables that would end with the job. */
static json_t *describe_unsaved(const job_modules *modules)
{
    json_t *names = json_array();
    for (size_t table = 0; table < modules->catalog.tables.count; table++)
        if (!job_can_save(&modules->job) && scans_is_unsaved(&modules->scans, table))
            json_array_append_new(names, text_of(modules->catalog.tables.items[table].spec.name));
    return names;
}

static json_t *describe_scrub(const replica_scrub *scrub)
{
    json_t *unequal = json_array();
    EACH (partition, &scrub->unequal)
        json_array_append_new(unequal, json_integer(whole(*partition)));
    return json_pack("{sI so}", "copies", whole(scrub->replicas), "unequal_partitions", unequal);
}

static const char *state_of(const job_modules *modules)
{
    if (job_has_failed(&modules->job))
        return "failed";
    if (modules->job.stopping)
        return "stopping";
    return modules->roster.started ? "running" : "starting";
}

slice status_json(job_modules *modules, bool with_scrub)
{
    job *job = &modules->job;
    char waiting_for[REASON_SIZE];
    explain_wait(modules, NULL, waiting_for);
    const char *mode = job->has_settings ? corf_mode_name((corf_mode)job->settings.mode) : "";
    json_t *root = json_pack(
        "{ss so so so sb sI sI sI sI}", "state", state_of(modules), "waiting_for",
        text_or_null(waiting_for), "failure", text_or_null(job->failure.text), "mode",
        text_or_null(mode), "elastic", !job->has_settings || job->settings.elastic, "global_step",
        whole(job->global_step), "generation", whole(modules->roster.generation), "rollbacks",
        whole(job->rollbacks), "partitions", whole(job->config.partitions));
    if (job_has_failed(&modules->job)) /* `corf run` decides by this, and not by the text. */
        json_object_set_new(root, "failure_status", json_string(status_name(job->failure.status)));
    merge(root, describe_placement(&modules->placement));
    merge(root,
          json_pack("{so so so so so}", "checkpoints", describe_checkpoints(modules),
                    "orphan_timeout_seconds", json_real(to_seconds(job->config.orphan_timeout)),
                    "run_name", text_of(run_name(&modules->run)), "unsaved_tables",
                    describe_unsaved(modules), "verified",
                    with_scrub ? describe_scrub(&modules->scrub) : json_null()));
    merge(root, json_pack("{so so so so}", "servers", describe_servers(modules), "trainers",
                          describe_trainers(&modules->metrics), "clients",
                          describe_clients(&modules->metrics), "tables", describe_tables(modules)));
    merge(root,
          json_pack("{so so so so so so}", "traffic",
                    describe_traffic(modules->metrics.totals, COUNTERS), "scalars",
                    describe_scalars(&modules->metrics), "queue", describe_queue(&modules->queue),
                    "timeouts", describe_timeouts(&modules->timeouts.current), "departed",
                    describe_departed(&modules->roster), "events", describe_events(job)));
    json_object_set_new(root, "disks", describe_disks(&modules->roster));

    char *text = json_dumps(root, JSON_COMPACT | JSON_REAL_PRECISION(15));
    must(text != NULL);
    slice packed = job_copy(job, text, strlen(text));
    free(text);
    json_decref(root);
    return packed;
}
