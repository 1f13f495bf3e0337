#include "tools/report.h"

#include "common/base.h"
#include "common/printable.h"

#include <string.h>

enum { CELL_SIZE = 1024, MOST_COLUMNS = 9, MOST_HISTORY = 10 };

corf_status report_fetch(const corf_options *job, json_t **report)
{
    char *text;
    *report = NULL;
    corf_status status = corf_job_status(job, &text);
    if (status != CORF_OK)
        return fail(status, "%s", corf_last_error());
    json_error_t error;
    *report = json_loads(text, 0, &error);
    corf_release(text);
    if (!*report)
        return fail(CORF_CORRUPT, "the status from %s is not JSON: %s", job->coordinator,
                    error.text);
    return CORF_OK;
}

const char *report_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

json_int_t report_integer(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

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
        snprintf(cell, CELL_SIZE, "%lld", (long long)report_integer(entry, key));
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
    else
        snprintf(cell, CELL_SIZE, "%s", health);
}

/* ---- Sections: each shows one list of the report ---- */

typedef struct column {
    const char *heading, *key;
    cell_writer *write;
} column;

typedef struct section {
    const char *key;
    bool is_history; /* only its latest entries are shown */
    column columns[MOST_COLUMNS];
} section;

static const section sections[] = {
    {"servers",
     false,
     {{"SERVER", "name", as_text},
      {"HOST", "host", as_text},
      {"PID", "pid", as_count},
      {"ADDRESS", "address", as_text},
      {"THREADS", "threads", as_count},
      {"PARTITIONS", "partitions", as_count},
      {"ROWS", "rows", as_count},
      {"MEMORY", "memory_bytes", as_bytes},
      {"HEALTH", "health", as_health}}},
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

/* With no entry, the heading. Returns its width. */
static int write_cell(char cell[CELL_SIZE], const column *column, const json_t *entry)
{
    if (entry)
        column->write(cell, entry, column->key);
    else
        snprintf(cell, CELL_SIZE, "%s", column->heading);
    return count_characters(cell);
}

static void widen(int *widths, const column *columns, const json_t *entry)
{
    for (size_t i = 0; i < MOST_COLUMNS && columns[i].key; i++) {
        char cell[CELL_SIZE];
        int width = write_cell(cell, &columns[i], entry);
        widths[i] = MAX(widths[i], width);
    }
}

static void print_line(const int *widths, const column *columns, const json_t *entry, FILE *out)
{
    int owed = 0; /* spaces are written only when something follows them */
    for (size_t i = 0; i < MOST_COLUMNS && columns[i].key; i++) {
        char cell[CELL_SIZE];
        int slack = widths[i] - write_cell(cell, &columns[i], entry);
        bool is_number = columns[i].write != as_text && columns[i].write != as_health;
        owed += is_number ? slack : 0;
        if (*cell) {
            fprintf(out, "%*s%s", owed, "", cell);
            owed = 0;
        }
        owed += 2 + (is_number ? 0 : slack);
    }
    fputc('\n', out);
}

static void print_section(const section *section, const json_t *entries, FILE *out)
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

void report_print(const json_t *report, FILE *out)
{
    print_fact("State", report, "state", out);
    print_fact("Waiting for", report, "waiting_for", out);
    print_fact("Failure", report, "failure", out);
    print_fact("Mode", report, "mode", out);
    fprintf(out, "%-12s %lld (generation %lld, rollbacks %lld)\n", "Global step",
            (long long)report_integer(report, "global_step"),
            (long long)report_integer(report, "generation"),
            (long long)report_integer(report, "rollbacks"));
    const json_t *queue = json_object_get(report, "queue");
    if (json_is_object(queue)) {
        fprintf(out, "%-12s %lld", "Batches", (long long)report_integer(queue, "finished"));
        if (json_is_integer(json_object_get(queue, "batches")))
            fprintf(out, " of %lld", (long long)report_integer(queue, "batches"));
        fprintf(out, " finished in epoch %lld\n", (long long)report_integer(queue, "epoch"));
    }
    for (size_t i = 0; i < COUNT_OF(sections); i++)
        print_section(&sections[i], json_object_get(report, sections[i].key), out);
}
