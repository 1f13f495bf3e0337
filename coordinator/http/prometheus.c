#include "coordinator/http/prometheus.h"

#include <math.h>
#include <string.h>

#include "common/base/base.h"

/* A name that ends in _total is a counter's, and any other a gauge's. */
typedef struct prometheus_metric {
    const char *name;
    const char *part, *field; /* where the status has it: `part` is an object, or NULL */
    const char *help;
} prometheus_metric;

static const prometheus_metric job_metrics[] = {
    {"corf_global_step", NULL, "global_step", "The global step. A rollback lowers it."},
    {"corf_generation", NULL, "generation", "Rises with every join and leave of a trainer."},
    {"corf_rollbacks_total", NULL, "rollbacks", "Times that the job went back to a checkpoint."},
    {"corf_servers", NULL, "servers", "Servers in the job."},
    {"corf_trainers", NULL, "trainers", "Trainers in the job, or waiting to start."},
    {"corf_clients", NULL, "clients", "Clients in the job."},
    {"corf_partitions", NULL, "partitions", "Pieces that the tables are cut into."},
    {"corf_replicas", NULL, "replicas", "Copies that each partition should have."},
    {"corf_short_partitions", NULL, "short_partitions", "Partitions that have fewer copies."},
    {"corf_moving_partitions", NULL, "moving_partitions", "Partitions being copied or moved."},
    {"corf_epoch", "queue", "epoch", "The epoch of the last batch loop."},
    {"corf_batches", "queue", "batches", "Batches in that loop."},
    {"corf_finished_batches", "queue", "finished", "Those of them that are finished."},
    {"corf_last_checkpoint", "checkpoints", "last", "The number of the last checkpoint."},
    {"corf_checkpoint_step", "checkpoints", "step", "The global step that it holds."},
    {"corf_checkpoint_failed", "checkpoints", "failure", "1 if the last attempt failed."},
    {"corf_checkpoint_stalled", "checkpoints", "stalled", "1 while an attempt makes no progress."},
    {"corf_checkpoint_age_seconds", "checkpoints", "age_seconds",
     "Time since the last checkpoint was known to hold all of the job."},
    {"corf_checkpoint_every_seconds", "checkpoints", "every_seconds", "--checkpoint-every, or 0."},
    {"corf_pulls_total", "traffic", "pulls", "Pulls of one table that the servers answered."},
    {"corf_pulled_rows_total", "traffic", "pulled_rows", "Distinct sparse rows in them."},
    {"corf_pulled_bytes_total", "traffic", "pulled_bytes", "Bytes of values in them."},
    {"corf_pull_seconds_total", "traffic", "pull_seconds", "Their time to the last reply."},
    {"corf_pushes_total", "traffic", "pushes", "Pushes acknowledged; merged ones count once."},
    {"corf_pushed_rows_total", "traffic", "pushed_rows", "Distinct sparse rows in them."},
    {"corf_pushed_bytes_total", "traffic", "pushed_bytes", "Bytes of gradients in them."},
    {"corf_push_seconds_total", "traffic", "push_seconds", "Their time to the last reply."},
    {"corf_staleness_samples_total", "traffic", "staleness_samples", "Stalenesses measured."},
    {"corf_staleness_total", "traffic", "staleness_sum", "Their sum, in pushes."},
    {0},
};

static const prometheus_metric server_metrics[] = {
    {"corf_server_healthy", NULL, "health",
     "0 if it is silent or disconnected, or its disk hangs."},
    {"corf_server_draining", NULL, "draining", "1 while it hands its partitions over."},
    {"corf_server_partitions", NULL, "partitions", "Partitions that it serves."},
    {"corf_server_copies", NULL, "copies", "Partitions that it holds, replicas included."},
    {"corf_server_rows", NULL, "rows", "Sparse rows in the partitions that it serves."},
    {"corf_server_memory_bytes", NULL, "memory_bytes", "Memory that its tables take."},
    {0},
};

static const prometheus_metric disk_metrics[] = {
    {"corf_disk_bytes", NULL, "bytes", "What a server's disk tier takes, garbage included."},
    {"corf_disk_hits_total", NULL, "hits", "Pulled rows that were in its memory."},
    {"corf_disk_misses_total", NULL, "misses", "Pulled rows that had to be read."},
    {"corf_disk_reads_total", NULL, "reads", "Pages read, also for compactions and snapshots."},
    {"corf_disk_read_bytes_total", NULL, "read_bytes", "Bytes in them."},
    {"corf_disk_written_bytes_total", NULL, "written_bytes", "Bytes of pages written."},
    {"corf_disk_hung_seconds", NULL, "hung_seconds", "For how long the disk has hung, or 0."},
    {"corf_disk_failed", NULL, "failure", "1 if a page is damaged, or reads or writes fail."},
    {0},
};

static const prometheus_metric trainer_metrics[] = {
    {"corf_trainer_healthy", NULL, "health", "0 if the trainer is silent or disconnected."},
    {"corf_trainer_straggler", NULL, "straggler", "1 if it is much slower than the fastest."},
    {"corf_trainer_steps_total", NULL, "steps", "Steps that it has finished."},
    {"corf_trainer_step_seconds", NULL, "step_seconds", "Its median step, without waits."},
    {"corf_trainer_pulls_total", "traffic", "pulls", "Its pulls of one table."},
    {"corf_trainer_pull_seconds_total", "traffic", "pull_seconds", "Their time."},
    {0},
};

static const prometheus_metric table_metrics[] = {
    {"corf_table_rows", NULL, "rows", "Rows stored in a sparse table."},
    {"corf_table_memory_bytes", NULL, "memory_bytes", "Memory that it takes on all servers."},
    {0},
};

static const struct metric_list {
    const char *field, *label;
    const prometheus_metric *metrics;
} lists[] = {
    {"servers", "server", server_metrics},
    {"disks", "server", disk_metrics},
    {"trainers", "trainer", trainer_metrics},
    {"tables", "table", table_metrics},
};

static const char *text_at(const json_t *object, const char *field)
{
    const char *text = json_string_value(json_object_get(object, field));
    return text != NULL ? text : "";
}

/* NaN if the status does not have it now. */
static double value_of(const prometheus_metric *metric, const json_t *entry)
{
    const json_t *part = metric->part != NULL ? json_object_get(entry, metric->part) : entry;
    const json_t *value = json_object_get(part, metric->field);
    if (value != NULL && strcmp(metric->field, "failure") == 0)
        return !json_is_null(value);
    if (strcmp(metric->field, "health") == 0)
        return strcmp(text_at(part, metric->field), "healthy") == 0;
    if (json_is_array(value))
        return (double)json_array_size(value);
    if (json_is_boolean(value))
        return json_is_true(value);
    if (!json_is_number(value))
        return NAN;
    return json_number_value(value);
}

static void write_heading(const char *name, const char *help, FILE *out)
{
    bool counts = strcmp(strrchr(name, '_'), "_total") == 0;
    fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, counts ? "counter" : "gauge");
}

/* `labels` are pairs of a name and any text, ended by NULL. */
static void write_sample(const char *name, const char *const *labels, double value, FILE *out)
{
    fputs(name, out);
    for (const char *const *pair = labels; pair[0] != NULL; pair += 2) {
        fprintf(out, "%c%s=\"", pair == labels ? '{' : ',', pair[0]);
        for (const char *at = pair[1]; *at != '\0'; at++) {
            if (*at == '"' || *at == '\\' || *at == '\n')
                fputc('\\', out);
            fputc(*at == '\n' ? 'n' : *at, out);
        }
        fputs(pair[2] != NULL ? "\"" : "\"}", out);
    }
    if (isnan(value))
        fputs(" NaN\n", out);
    else
        fprintf(out, " %.16g\n", value);
}

#define LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})

static void write_job(const json_t *status, FILE *out)
{
    static const char *const states[] = {"starting", "running", "stopping", "failed"};
    write_heading("corf_info", "Always 1. The mode is empty before the first trainer.", out);
    write_sample("corf_info", LABELS("version", PACKAGE_VERSION, "mode", text_at(status, "mode")),
                 1, out);
    write_heading("corf_state", "1 for the state that the job is in.", out);
    for (size_t i = 0; i < COUNT_OF(states); i++)
        write_sample("corf_state", LABELS("state", states[i]),
                     strcmp(states[i], text_at(status, "state")) == 0, out);
    for (const prometheus_metric *metric = job_metrics; metric->name != NULL; metric++) {
        double value = value_of(metric, status);
        if (isnan(value))
            continue;
        write_heading(metric->name, metric->help, out);
        write_sample(metric->name, LABELS(NULL), value, out);
    }
}

/* Names that differ only in bytes that are not UTF-8 look alike in the status, and Prometheus takes
 * no series twice. The first of them counts. */
static json_t *by_name(const json_t *status, const char *field)
{
    json_t *entries = json_object();
    size_t index;
    json_t *entry;
    json_array_foreach (json_object_get(status, field), index, entry)
        if (json_object_get(entries, text_at(entry, "name")) == NULL)
            json_object_set(entries, text_at(entry, "name"), entry);
    return entries;
}

static void write_list(const struct metric_list *list, const json_t *status, FILE *out)
{
    json_t *entries = by_name(status, list->field);
    for (const prometheus_metric *metric = list->metrics; metric->name != NULL; metric++) {
        write_heading(metric->name, metric->help, out);
        const char *name;
        json_t *entry;
        json_object_foreach (entries, name, entry)
            write_sample(metric->name, LABELS(list->label, name), value_of(metric, entry), out);
    }
    json_decref(entries);
}

/* With no `trainer`, the job's. */
static void write_scalars_of(const json_t *entry, const char *trainer, FILE *out)
{
    const char *name;
    json_t *value;
    json_object_foreach (json_object_get(entry, "scalars"), name, value)
        write_sample(trainer != NULL ? "corf_trainer_scalar" : "corf_scalar",
                     LABELS("name", name, trainer != NULL ? "trainer" : NULL, trainer),
                     json_is_number(value) ? json_number_value(value) : NAN, out);
}

static void write_scalars(const json_t *status, FILE *out)
{
    write_heading("corf_scalar", "A reported scalar: the mean of the members' latest.", out);
    write_scalars_of(status, NULL, out);
    write_heading("corf_trainer_scalar", "The same, of one trainer.", out);
    json_t *trainers = by_name(status, "trainers");
    const char *name;
    json_t *entry;
    json_object_foreach (trainers, name, entry)
        write_scalars_of(entry, name, out);
    json_decref(trainers);
}

void prometheus_write(const json_t *status, FILE *out)
{
    write_job(status, out);
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        write_list(&lists[i], status, out);
    write_scalars(status, out);
}
