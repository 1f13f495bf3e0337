/* The job as JSON. docs/health.md describes the fields. */
#include <jansson.h>
#include <math.h>

#include "coordinator/job.h"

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

static json_t *describe_member(const job *self, const member *one)
{
    nanoseconds silent = self->now - one->heard_at;
    const char *health = silent > self->config.heartbeat_timeout / 2 ? "silent" : "healthy";
    if (one->closed_at != NEVER || one->peer == 0)
        health = "disconnected";
    return json_pack("{so so sI ss sf}", "name", text_of(one->name), "host", text_of(one->host),
                     "pid", whole(one->pid), "health", health, "silent_seconds",
                     to_seconds(silent));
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

static json_t *describe_communicator(const job *self, const member *one)
{
    json_t *reported = json_object();
    EACH (latest, &one->readings)
        json_object_set_new(reported, self->figures.scalars.names[latest->index],
                            finite_or_null(latest->value));
    json_t *entry = describe_member(self, one);
    merge(entry, json_pack("{so so}", "traffic",
                           describe_traffic(one->tally.counts, COUNT_STALENESS_SAMPLES), "scalars",
                           reported));
    return entry;
}

static json_t *describe_scalars(const job *self)
{
    double values[CORF_MAX_SCALARS];
    figures_values(self, values);
    json_t *reported = json_object();
    for (size_t i = 0; i < self->figures.scalars.count; i++)
        json_object_set_new(reported, self->figures.scalars.names[i], finite_or_null(values[i]));
    return reported;
}

typedef struct usage {
    uint64_t rows, bytes;
} usage;

/* Adds a server's usage of the tables from `first` up to `end`. Dense blocks are not rows. */
static void add_usage(const job *self, const member *server, size_t first, size_t end, usage *sum)
{
    EACH (shard, &server->shards) {
        for (size_t i = first; i < MIN(end, MIN(shard->rows.count, shard->bytes.count)); i++) {
            sum->rows += self->tables.items[i]->spec.dense ? 0 : shard->rows.items[i];
            sum->bytes += shard->bytes.items[i];
        }
    }
}

static json_t *describe_servers(const job *self)
{
    json_t *list = json_array();
    EACH (server, &self->servers) {
        usage used = {0};
        add_usage(self, *server, 0, self->tables.count, &used);
        json_t *entry = describe_member(self, *server);
        share held = placement_share(self, *server);
        merge(entry, json_pack("{so sI sI sI sI sb sI sI}", "address",
                               text_of((*server)->shards.items[0].address), "threads",
                               whole((*server)->shards.count), "partitions", whole(held.heads),
                               "copies", whole(held.copies), "arriving", whole(held.arriving),
                               "draining", (*server)->draining, "rows", whole(used.rows),
                               "memory_bytes", whole(used.bytes)));
        json_array_append_new(list, entry);
    }
    return list;
}

/* The fastest does more than 4 steps for a straggler's 3. Under a millisecond, that is noise. */
static bool is_straggler(const member *trainer, nanoseconds fastest)
{
    return trainer->step_time / 4 > fastest / 3 && trainer->step_time - fastest > MILLISECOND;
}

static json_t *describe_trainer(const job *self, const member *trainer, nanoseconds fastest)
{
    static const char *const activities[] = {
        "working",       "in step",       "in barrier",          "waiting for a batch",
        "in collective", "in collective", "waiting for a round", "in round"};
    json_t *entry = describe_communicator(self, trainer);
    merge(entry, json_pack("{si si sI sf sb ss}", "rank", trainer->rank, "launcher_rank",
                           trainer->launcher_rank, "steps", whole(trainer->steps), "step_seconds",
                           to_seconds(trainer->step_time), "straggler",
                           is_straggler(trainer, fastest), "activity",
                           trainer->admitted ? activities[trainer->activity] : "waiting to start"));
    return entry;
}

static json_t *describe_trainers(const job *self)
{
    nanoseconds fastest = NEVER;
    EACH (one, &self->trainers)
        if ((*one)->step_time > 0)
            fastest = MIN(fastest, (*one)->step_time);
    json_t *list = json_array();
    EACH (one, &self->trainers)
        json_array_append_new(list, describe_trainer(self, *one, fastest));
    EACH (one, &self->members)
        if ((*one)->role == WIRE__JOIN__ROLE__TRAINER && !(*one)->admitted)
            json_array_append_new(list, describe_trainer(self, *one, fastest));
    return list;
}

static json_t *describe_clients(const job *self)
{
    json_t *list = json_array();
    EACH (one, &self->members)
        if ((*one)->role == WIRE__JOIN__ROLE__CLIENT)
            json_array_append_new(list, describe_communicator(self, *one));
    return list;
}

static json_t *describe_table(const job *self, size_t table)
{
    const table_spec *spec = &self->tables.items[table]->spec;
    usage used = {0};
    EACH (server, &self->servers)
        add_usage(self, *server, table, table + 1, &used);
    char definition[TABLE_SPEC_TEXT_SIZE];
    table_spec_describe(spec, definition);
    json_t *entry = json_pack("{so ss so sI sI}", "name", text_of(spec->name), "kind",
                              spec->dense ? "dense" : "sparse", "definition", text_of(definition),
                              "rows", whole(used.rows), "memory_bytes", whole(used.bytes));
    json_t *size = spec->dense ? json_array() : json_integer(spec->options.dim);
    for (uint32_t axis = 0; spec->dense && axis < spec->options.axes; axis++)
        json_array_append_new(size, json_integer(whole(spec->options.shape[axis])));
    json_object_set_new(entry, spec->dense ? "shape" : "dim", size);
    return entry;
}

static json_t *describe_tables(const job *self)
{
    json_t *list = json_array();
    for (size_t table = 0; table < self->tables.count; table++)
        if (table_has_name(self->tables.items[table]))
            json_array_append_new(list, describe_table(self, table));
    return list;
}

static json_t *describe_queue(const queue *batches)
{
    if (!batches->begun)
        return json_null();
    return json_pack("{sI so sI}", "epoch", whole(batches->epoch), "batches",
                     batches->count == CORF_ENDLESS ? json_null()
                                                    : json_integer(whole(batches->count)),
                     "finished", whole(batches->finished));
}

static json_t *describe_departed(const job *self)
{
    static const char *const causes[CAUSES] = {"left",    "closed",   "silent",    "hung",
                                               "aborted", "replaced", "regrouped", "cut off",
                                               "broken",  "drained"};
    json_t *list = json_array();
    EACH (gone, &self->departed)
        json_array_append_new(list, json_pack("{so ss so sI si ss so}", "name", text_of(gone->name),
                                              "role", member_role_name(gone->role), "host",
                                              text_of(gone->host), "pid", whole(gone->pid),
                                              "launcher_rank", gone->launcher_rank, "cause",
                                              causes[gone->cause], "detail", text_of(gone->text)));
    return list;
}

static json_t *describe_events(const job *self)
{
    json_t *list = json_array();
    EACH (happened, &self->events)
        json_array_append_new(list, json_pack("{sf so}", "seconds_ago",
                                              to_seconds(self->now - happened->at), "text",
                                              text_of(happened->text)));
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

static json_t *describe_placement(const job *self)
{
    json_t *lacking = json_array();
    uint64_t moving = 0;
    EACH_CHAIN (one, self) {
        moving += job_has_data(self) && chain_is_moving(self, one);
        if (chain_copies(one) < self->config.replicas)
            json_array_append_new(lacking, json_integer(one - self->placement.chains));
    }
    return json_pack("{sI so sI}", "replicas", whole(self->config.replicas), "short_partitions",
                     lacking, "moving_partitions", whole(moving));
}

static json_t *describe_checkpoints(const job *self)
{
    const checkpoints *all = &self->checkpoints;
    if (!job_has_folder(self))
        return json_null();
    bool any = all->number != 0;
    bool failed = all->failed.status != CORF_OK && all->failed.status != CORF_ROLLED_BACK;
    json_t *told = json_pack(
        "{so so sb so}", "last", any ? json_integer(whole(all->number)) : json_null(), "step",
        any ? json_integer(whole(all->step)) : json_null(), "in_progress",
        all->phase != CHECKPOINT_IDLE, "failure", text_or_null(failed ? all->failed.text : ""));
    merge(told, json_pack("{so sf sb so so}", "age_seconds",
                          job_is_placed(self) ? json_real(to_seconds(self->now - all->current_at))
                                              : json_null(),
                          "every_seconds", to_seconds(self->config.checkpoint_every), "stalled",
                          all->attempt.stalled, "inexact", text_or_null(all->inexact), "resumed",
                          text_or_null(self->run.resumption)));
    return told;
}

/* The tables that would end with the job. */
static json_t *describe_unsaved(const job *self)
{
    json_t *names = json_array();
    EACH (table, &self->tables)
        if (!job_can_save(self) && unsaved_includes(self, *table))
            json_array_append_new(names, text_of((*table)->spec.name));
    return names;
}

static json_t *describe_audit(const audit *result)
{
    json_t *unequal = json_array();
    EACH (partition, &result->unequal)
        json_array_append_new(unequal, json_integer(whole(*partition)));
    return json_pack("{sI so}", "copies", whole(result->copies), "unequal_partitions", unequal);
}

static const char *state_of(const job *self)
{
    if (self->failed.status != CORF_OK)
        return "failed";
    if (self->stopping)
        return "stopping";
    return self->started ? "running" : "starting";
}

slice status_json(job *self, bool with_audit)
{
    char waiting_for[SENTENCE_SIZE];
    explain_wait(self, NULL, waiting_for);
    const char *mode = self->has_settings ? corf_mode_name((corf_mode)self->settings.mode) : "";
    json_t *root = json_pack(
        "{ss so so so sb sI sI sI sI}", "state", state_of(self), "waiting_for",
        text_or_null(waiting_for), "failure", text_or_null(self->failed.text), "mode",
        text_or_null(mode), "elastic", !self->has_settings || self->settings.elastic, "global_step",
        whole(self->global_step), "generation", whole(self->generation), "rollbacks",
        whole(self->rollbacks), "partitions", whole(self->config.partitions));
    merge(root, describe_placement(self));
    json_object_set_new(root, "checkpoints", describe_checkpoints(self));
    json_object_set_new(root, "run_name", text_of(runs_name(self)));
    json_object_set_new(root, "unsaved_tables", describe_unsaved(self));
    json_object_set_new(root, "verified", with_audit ? describe_audit(&self->audit) : json_null());
    json_object_set_new(root, "servers", describe_servers(self));
    json_object_set_new(root, "trainers", describe_trainers(self));
    json_object_set_new(root, "clients", describe_clients(self));
    json_object_set_new(root, "tables", describe_tables(self));
    json_object_set_new(root, "traffic", describe_traffic(self->figures.totals, COUNTERS));
    json_object_set_new(root, "scalars", describe_scalars(self));
    json_object_set_new(root, "queue", describe_queue(&self->queue));
    json_object_set_new(root, "timeouts", describe_timeouts(&self->timeouts));
    json_object_set_new(root, "departed", describe_departed(self));
    json_object_set_new(root, "events", describe_events(self));

    char *text = json_dumps(root, JSON_COMPACT | JSON_REAL_PRECISION(15));
    must(text != NULL);
    slice packed = slice_copy(self->out->pool, text, strlen(text));
    must(packed.owner != NULL);
    free(text);
    json_decref(root);
    return packed;
}
