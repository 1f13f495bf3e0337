#include "tools/cli/report_printer.h"

#include "common/base/base.h"
#include "common/program/printable.h"
#include "tools/cli/report.h"

#include <limits.h>
#include <string.h>

enum { CELL_SIZE = 1024, MOST_COLUMNS = 10, MOST_HISTORY = 10, MOST_RANGES = 8 };

/* ---- Cells: each writes one field of an entry ---- */

typedef void cell_writer(char cell[CELL_SIZE], const json_t *entry, const char *key);

static void as_text(char cell[CELL_SIZE], const json_t *entry, const char *key)
{
    printable(cell, CELL_SIZE, report_text(entry, key));
}

static void as_count(char cell[CELL_SIZE], const json_t *entry, const char *key)
{
    if (!json_is_integer(json_object_get(entry, key)) || report_integer(entry, key) < 0)
        snprintf(cell, CELL_SIZE, "-");
    else
        snprintf(cell, CELL_SIZE, "%lld", report_integer(entry, key));
}

static void as_replicas(char cell[CELL_SIZE], const json_t *entry, const char *key)
{
    long long present = report_integer(entry, key);
    long long arriving = report_integer(entry, "arriving");
    if (arriving > 0)
        snprintf(cell, CELL_SIZE, "%lld+%lld", present, arriving);
    else
        snprintf(cell, CELL_SIZE, "%lld", present);
}

static void as_bytes(char cell[CELL_SIZE], const json_t *entry, const char *key)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double amount = json_number_value(json_object_get(entry, key));
    size_t unit = 0;
    for (; amount >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        amount /= 1024;
    snprintf(cell, CELL_SIZE, "%.*f %s", unit > 0, amount, units[unit]);
}

static void as_percent(char cell[CELL_SIZE], const json_t *entry, const char *key)
{
    const json_t *share = json_object_get(entry, key);
    if (json_is_number(share))
        snprintf(cell, CELL_SIZE, "%.1f%%", 100 * json_number_value(share));
    else
        snprintf(cell, CELL_SIZE, "-");
}

static void as_time(char cell[CELL_SIZE], const json_t *entry, const char *key)
{
    double seconds = json_number_value(json_object_get(entry, key));
    if (seconds <= 0)
        snprintf(cell, CELL_SIZE, "-");
    else if (seconds < 1)
        snprintf(cell, CELL_SIZE, "%.1f ms", seconds * 1e3);
    else if (seconds < 120)
        snprintf(cell, CELL_SIZE, "%.1f s", seconds);
    else if (seconds < 7200)
        snprintf(cell, CELL_SIZE, "%.0f min", seconds / 60);
    else
        snprintf(cell, CELL_SIZE, "%.1f h", seconds / 3600);
}

static void as_health(char cell[CELL_SIZE], const json_t *entry, const char *key)
{
    char health[32];
    char silence[CELL_SIZE];
    printable(health, sizeof health, report_text(entry, key));
    as_time(silence, entry, "silent_seconds");
    if (strcmp(health, "silent") == 0)
        snprintf(cell, CELL_SIZE, "silent for %.32s", silence);
    else if (json_is_true(json_object_get(entry, "straggler")))
        snprintf(cell, CELL_SIZE, "%s, straggler", health);
    else if (json_is_true(json_object_get(entry, "draining")))
        snprintf(cell, CELL_SIZE, "%s, draining", health);
    else
        snprintf(cell, CELL_SIZE, "%s", health);
}

/* ---- Sections: each shows one list of the report ---- */

typedef struct report_column {
    const char *heading, *key;
    cell_writer *write;
} report_column;

typedef struct report_section {
    const char *key;
    bool is_history; /* Only its latest entries are shown. */
    report_column columns[MOST_COLUMNS];
} report_section;

static const report_section sections[] = {
    {"servers",
     false,
     {{"SERVER", "name", as_text},
      {"HOST", "host", as_text},
      {"PID", "pid", as_count},
      {"ADDRESS", "address", as_text},
      {"THREADS", "threads", as_count},
      {"PARTITIONS", "partitions", as_count},
      {"COPIES", "copies", as_replicas},
      {"ROWS", "rows", as_count},
      {"MEMORY", "memory_bytes", as_bytes},
      {"HEALTH", "health", as_health}}},
    {"disks",
     false,
     {{"DISK OF", "name", as_text},
      {"PATH", "path", as_text},
      {"ON DISK", "bytes", as_bytes},
      {"HIT RATE", "hit_rate", as_percent},
      {"READS", "reads", as_count},
      {"READ", "read_bytes", as_bytes},
      {"WRITTEN", "written_bytes", as_bytes},
      {"HUNG", "hung_seconds", as_time},
      {"FAILURE", "failure", as_text}}},
    {"trainers",
     false,
     {{"TRAINER", "name", as_text},
      {"HOST", "host", as_text},
      {"PID", "pid", as_count},
      {"RANK", "rank", as_count},
      {"STEPS", "steps", as_count},
      {"STEP TIME", "step_seconds", as_time},
      {"HEALTH", "health", as_health},
      {"ACTIVITY", "activity", as_text}}},
    {"clients",
     false,
     {{"CLIENT", "name", as_text},
      {"HOST", "host", as_text},
      {"PID", "pid", as_count},
      {"HEALTH", "health", as_health}}},
    {"tables",
     false,
     {{"TABLE", "name", as_text},
      {"ROWS", "rows", as_count},
      {"MEMORY", "memory_bytes", as_bytes},
      {"DEFINITION", "definition", as_text}}},
    {"departed",
     true,
     {{"DEPARTED", "name", as_text},
      {"HOST", "host", as_text},
      {"PID", "pid", as_count},
      {"CAUSE", "cause", as_text},
      {"DETAIL", "detail", as_text}}},
    {"events", true, {{"AGO", "seconds_ago", as_time}, {"EVENT", "text", as_text}}},
};

static int count_characters(const char *text)
{
    int count = 0;
    for (; *text; text++)
        count += (*text & 0xc0) != 0x80;
    return count;
}

/* Writes the heading if `entry` is NULL. Returns the cell's width. */
static int write_cell(char cell[CELL_SIZE], const report_column *column, const json_t *entry)
{
    if (entry)
        column->write(cell, entry, column->key);
    else
        snprintf(cell, CELL_SIZE, "%s", column->heading);
    return count_characters(cell);
}

static void widen(int *widths, const report_column *columns, const json_t *entry)
{
    for (size_t i = 0; i < MOST_COLUMNS && columns[i].key; i++) {
        char cell[CELL_SIZE];
        int width = write_cell(cell, &columns[i], entry);
        widths[i] = MAX(widths[i], width);
    }
}

static void print_line(const int *widths, const report_column *columns, const json_t *entry,
                       FILE *out)
{
    int pending_spaces = 0; /* They are written only if something follows them. */
    for (size_t i = 0; i < MOST_COLUMNS && columns[i].key; i++) {
        char cell[CELL_SIZE];
        int slack = widths[i] - write_cell(cell, &columns[i], entry);
        bool is_number = columns[i].write != as_text && columns[i].write != as_health;
        pending_spaces += is_number ? slack : 0;
        if (*cell) {
            fprintf(out, "%*s%s", pending_spaces, "", cell);
            pending_spaces = 0;
        }
        pending_spaces += 2 + (is_number ? 0 : slack);
    }
    fputc('\n', out);
}

static void print_section(const report_section *section, const json_t *entries, FILE *out)
{
    size_t count = json_array_size(entries);
    size_t first = section->is_history && count > MOST_HISTORY ? count - MOST_HISTORY : 0;
    if (count == 0)
        return;
    int widths[MOST_COLUMNS] = {0};
    widen(widths, section->columns, NULL);
    for (size_t i = first; i < count; i++)
        widen(widths, section->columns, json_array_get(entries, i));
    fputc('\n', out);
    print_line(widths, section->columns, NULL, out);
    for (size_t i = first; i < count; i++)
        print_line(widths, section->columns, json_array_get(entries, i), out);
    if (first > 0)
        fprintf(out, "(%zu earlier: see --json)\n", first);
}

static void print_fact(const char *label, const json_t *report, const char *key, FILE *out)
{
    char cell[CELL_SIZE];
    as_text(cell, report, key);
    if (*cell)
        fprintf(out, "%-12s %s\n", label, cell);
}

/* Prints them as "3, 8-11, 40", and cuts a long list short. */
static void print_ranges(const json_t *numbers, FILE *out)
{
    size_t count = json_array_size(numbers);
    for (size_t at = 0, ranges = 0; at < count; ranges++) {
        if (ranges == MOST_RANGES) {
            fputs(", ...", out);
            return;
        }
        long long first = json_integer_value(json_array_get(numbers, at));
        long long last = first;
        while (++at < count && last < LLONG_MAX &&
               json_integer_value(json_array_get(numbers, at)) == last + 1)
            last++;
        fprintf(out, "%s%lld", ranges > 0 ? ", " : "", first);
        if (last > first)
            fprintf(out, "-%lld", last);
    }
}

static void print_partitions(const json_t *report, FILE *out)
{
    long long replicas = report_integer(report, "replicas");
    long long moving = report_integer(report, "moving_partitions");
    const json_t *short_partitions = json_object_get(report, "short_partitions");
    fprintf(out, "%-12s %lld, with %lld cop%s each", "Partitions",
            report_integer(report, "partitions"), replicas, replicas == 1 ? "y" : "ies");
    if (moving > 0)
        fprintf(out, "; %lld moving", moving);
    if (json_array_size(short_partitions) > 0) {
        fprintf(out, "; %zu short of copies: ", json_array_size(short_partitions));
        print_ranges(short_partitions, out);
    }
    fputc('\n', out);
}

static void print_verified(const json_t *verified, FILE *out)
{
    if (!json_is_object(verified))
        return;
    const json_t *unequal = json_object_get(verified, "unequal_partitions");
    fprintf(out, "%-12s %lld copies; ", "Verified", report_integer(verified, "copies"));
    fputs(json_array_size(unequal) == 0 ? "none differs" : "they differ in partitions ", out);
    print_ranges(unequal, out);
    fputc('\n', out);
}

static void print_scalars(json_t *scalars, FILE *out)
{
    const char *name;
    const json_t *value;
    json_object_foreach (scalars, name, value) {
        char cell[CELL_SIZE];
        fprintf(out, "%-12s %s = ", "Scalar", printable(cell, sizeof cell, name));
        if (json_is_number(value))
            fprintf(out, "%.6g\n", json_number_value(value));
        else
            fputs("not finite\n", out);
    }
}

static void print_checkpoints(const json_t *checkpoints, FILE *out)
{
    if (!json_is_object(checkpoints))
        return;
    fprintf(out, "%-12s ", "Checkpoint");
    if (json_is_integer(json_object_get(checkpoints, "last")))
        fprintf(out, "%lld, of step %lld", report_integer(checkpoints, "last"),
                report_integer(checkpoints, "step"));
    else
        fputs("none yet", out);
    if (json_is_true(json_object_get(checkpoints, "in_progress")))
        fputs("; one is being written", out);
    if (json_is_true(json_object_get(checkpoints, "stalled")))
        fputs(", and makes no progress", out);
    char failure[CELL_SIZE];
    as_text(failure, checkpoints, "failure");
    fprintf(out, "%s%s\n", *failure ? "; the last attempt failed: " : "", failure);
}

void report_print(const json_t *report, FILE *out)
{
    print_fact("State", report, "state", out);
    print_fact("Waiting for", report, "waiting_for", out);
    print_fact("Failure", report, "failure", out);
    print_fact("Mode", report, "mode", out);
    fprintf(out, "%-12s %lld (generation %lld, rollbacks %lld)\n", "Global step",
            report_integer(report, "global_step"), report_integer(report, "generation"),
            report_integer(report, "rollbacks"));
    const json_t *queue = json_object_get(report, "queue");
    if (json_is_object(queue)) {
        fprintf(out, "%-12s %lld", "Batches", report_integer(queue, "finished"));
        if (json_is_integer(json_object_get(queue, "batches")))
            fprintf(out, " of %lld", report_integer(queue, "batches"));
        fprintf(out, " finished in epoch %lld\n", report_integer(queue, "epoch"));
    }
    print_partitions(report, out);
    print_verified(json_object_get(report, "verified"), out);
    print_checkpoints(json_object_get(report, "checkpoints"), out);
    print_scalars(json_object_get(report, "scalars"), out);
    for (size_t i = 0; i < COUNT_OF(sections); i++)
        print_section(&sections[i], json_object_get(report, sections[i].key), out);
}
