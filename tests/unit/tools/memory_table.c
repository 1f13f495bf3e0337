#include "tests/unit/tools/memory_table.h"

#include "common/base/hash.h"
#include "tools/io/registry.h"
#include "tools/io/rows/fit.h"

#include <ftw.h>
#include <unistd.h>
#include <xxhash.h>

enum { ROWS_IN_A_CHUNK = 1000 };

void assert_ok_at(corf_status status, const char *file, int line)
{
    if (status == CORF_OK)
        return;
    print_error("%s: %s\n", status_name(status), error_text());
    fail_at(file, line);
}

uint64_t next_random(uint64_t *state)
{
    return hash_key(*state += UINT64_C(0x9e3779b97f4a7c15));
}

static memory_table make_table(corf_table_options options, bool dense)
{
    memory_table made = {0};
    options.optimizer = corf_adagrad(0.05);
    options.init = corf_uniform(-0.5, 0.5);
    assert_ok(table_spec_make(&made.spec, "saved", dense, &options));
    made.row_floats = table_spec_row_bytes(&made.spec) / sizeof(float);
    return made;
}

memory_table sparse_table(uint32_t dim)
{
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.dim = dim;
    return make_table(options, false);
}

memory_table dense_table(uint32_t axes, const uint64_t *shape)
{
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.axes = axes;
    memcpy(options.shape, shape, axes * sizeof *shape);
    return make_table(options, true);
}

void table_add(memory_table *table, uint64_t key, const float *row, size_t floats)
{
    if ((table->count & (table->count - 1)) == 0) {
        size_t capacity = MAX(1, 2 * table->count);
        table->keys = reallocarray(table->keys, capacity, sizeof *table->keys);
        table->rows = reallocarray(table->rows, capacity, table->row_floats * sizeof *row);
    }
    if (table->keys == NULL || table->rows == NULL)
        fail_at(__FILE__, __LINE__);
    float *place = table->rows + table->count * table->row_floats;
    memset(place, 0, table->row_floats * sizeof *row);
    memcpy(place, row, floats * sizeof *row);
    table->keys[table->count++] = key;
}

void table_randomise(memory_table *table, size_t count, uint64_t seed)
{
    static const uint64_t edges[] = {UINT64_MAX, 0, UINT64_C(1) << 63, INT64_MAX};
    float *row = malloc(table->row_floats * sizeof *row);
    count = table->spec.dense ? table->spec.blocks : count;
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < table->row_floats; j++) {
            uint32_t bits = (uint32_t)next_random(&seed);
            bits ^= (bits & 0x7f800000) == 0x7f800000 ? 0x7f800000 : 0;
            memcpy(&row[j], &bits, sizeof bits);
        }
        uint64_t key = i < COUNT_OF(edges) ? edges[i] : next_random(&seed);
        table_add(table, table->spec.dense ? count - 1 - i : key, row, table->row_floats);
    }
    free(row);
}

void table_free(memory_table *table)
{
    free(table->keys);
    free(table->rows);
    *table = (memory_table){0};
}

typedef struct memory_rows {
    row_source source;
    const memory_table *table;
    size_t given;
} memory_rows;

static corf_status next(row_source *base, row_chunk *chunk)
{
    memory_rows *self = (memory_rows *)base;
    const memory_table *table = self->table;
    if (table->fail_after != 0 && self->given >= table->fail_after) {
        error_set("the server went away");
        return CORF_UNAVAILABLE;
    }
    *chunk = (row_chunk){.count = MIN(ROWS_IN_A_CHUNK, table->count - self->given)};
    if (chunk->count > 0)
        *chunk = (row_chunk){table->keys + self->given,
                             table->rows + self->given * table->row_floats, chunk->count};
    self->given += chunk->count;
    return CORF_OK;
}

corf_status save(memory_table *table, const char *path, const corf_io_options *options)
{
    io_task task;
    TRY(task_begin(&task, IO_SAVING, path, options));
    memory_rows rows = {{layout_of_table(&table->spec), .next = next}, table, 0};
    corf_status status = registry_write(&task, &rows.source);
    table->report = task.report;
    task_end(&task);
    return status;
}

static corf_status set(row_sink *base, row_chunk chunk, bool are_full, bool if_absent)
{
    memory_table *table = (memory_table *)base;
    size_t floats = are_full ? table->row_floats : table->spec.options.dim;
    for (size_t i = 0; i < chunk.count; i++)
        if (!if_absent || row_of(table, chunk.keys[i]) == NULL)
            table_add(table, chunk.keys[i], (const float *)chunk.rows + i * floats, floats);
    return CORF_OK;
}

corf_status load(memory_table *table, const char *path, const corf_io_options *options)
{
    io_task task;
    TRY(task_begin(&task, IO_LOADING, path, options));
    bool exists = table->spec.name[0] != '\0';
    if (exists)
        task_expect_table(&task, &table->spec);
    row_source *source = NULL;
    corf_status status = registry_read(&task, &source);
    if (status == CORF_OK && !exists)
        status = fit_define(&task, &source->layout, "saved", &table->spec);
    if (status == CORF_OK) {
        table->sink = (row_sink){&table->spec, set};
        table->row_floats = table_spec_row_bytes(&table->spec) / sizeof(float);
        status = sink_fill(&task, source, &table->sink);
    }
    source_free(source);
    table->report = task.report;
    task_end(&task);
    return status;
}

const float *row_of(const memory_table *table, uint64_t key)
{
    for (size_t i = table->count; i-- > 0;)
        if (table->keys[i] == key)
            return table->rows + i * table->row_floats;
    return NULL;
}

uint64_t key_of(const char *word)
{
    return XXH3_64bits(word, strlen(word));
}

void assert_same_rows(const memory_table *a, const memory_table *b, bool are_full)
{
    size_t dim = a->spec.options.dim;
    assert_int_equal(a->spec.dense, b->spec.dense);
    assert_int_equal(dim, b->spec.options.dim);
    assert_int_equal(a->count, b->count);
    for (size_t i = 0; i < a->count; i++) {
        const float *other =
            a->keys[i] == b->keys[i] ? b->rows + i * b->row_floats : row_of(b, a->keys[i]);
        size_t used = a->spec.dense ? MIN(dim, a->spec.values - a->keys[i] * dim) : dim;
        assert_non_null(other);
        assert_memory_equal(a->rows + i * a->row_floats, other,
                            (are_full ? a->row_floats : used) * sizeof(float));
    }
}

static char scratch[PATH_MAX];

int enter_scratch(void **state)
{
    (void)state;
    const char *folder = getenv("TMPDIR");
    snprintf(scratch, sizeof scratch, "%s/corf-io-XXXXXX", folder != NULL ? folder : "/tmp");
    return mkdtemp(scratch) == NULL || chdir(scratch) != 0;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    (void)info;
    (void)kind;
    (void)walk;
    return remove(path);
}

int leave_scratch(void **state)
{
    (void)state;
    return nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

void write_file(const char *path, const void *bytes, size_t size)
{
    unlink(path); /* some file systems sync a file that is truncated and written again */
    FILE *out = fopen(path, "wb");
    if (out == NULL)
        fail_at(__FILE__, __LINE__);
    assert_int_equal(fwrite(bytes, 1, size, out), size);
    assert_int_equal(fclose(out), 0);
}

char *read_file(const char *path, size_t *size)
{
    FILE *in = fopen(path, "rb");
    if (in == NULL)
        fail_at(__FILE__, __LINE__);
    fseek(in, 0, SEEK_END);
    *size = (size_t)ftell(in);
    fseek(in, 0, SEEK_SET);
    char *bytes = calloc(*size + 1, 1);
    assert_int_equal(fread(bytes, 1, *size, in), *size);
    fclose(in);
    return bytes;
}

const char *path_under(const char *variable, const char *name)
{
    static char path[PATH_MAX];
    const char *folder = getenv(variable);
    snprintf(path, sizeof path, "%s/%s", folder != NULL ? folder : ".", name);
    return path;
}
