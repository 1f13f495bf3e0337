/* The dump formats and --vocab. The input is four bytes of options, and then a file. */
#include "tests/fuzz/fuzz.h"
#include "tools/io/bytes/file.h"
#include "tools/io/registry.h"
#include "tools/io/rows/fit.h"
#include "tools/io/rows/sink.h"
#include "tools/io/text/vocab.h"

/* Compressed input may rightly unpack to far more than is worth the time. */
enum { OPTION_BYTES = 4, MOST_BYTES = 4 << 20, VOCAB = 255 };

/* A checksum in a .corf file is the last thing read before it is tested. Here it is always right,
 * or no change would get past it. */
static bool has_checksums;
static uint64_t last_read;

/* NOLINTBEGIN(bugprone-reserved-identifier) */
corf_status __real_file_read_at(const file *self, uint64_t offset, void *bytes, size_t size);
corf_status __wrap_file_read_at(const file *self, uint64_t offset, void *bytes, size_t size);
uint64_t __real_XXH3_64bits_withSeed(const void *bytes, size_t size, uint64_t seed);
uint64_t __wrap_XXH3_64bits_withSeed(const void *bytes, size_t size, uint64_t seed);
uint64_t __wrap_XXH3_64bits(const void *bytes, size_t size);

corf_status __wrap_file_read_at(const file *self, uint64_t offset, void *bytes, size_t size)
{
    TRY(__real_file_read_at(self, offset, bytes, size));
    if (size >= sizeof last_read)
        memcpy(&last_read, (char *)bytes + size - sizeof last_read, sizeof last_read);
    return CORF_OK;
}

uint64_t __wrap_XXH3_64bits_withSeed(const void *bytes, size_t size, uint64_t seed)
{
    return has_checksums ? last_read : __real_XXH3_64bits_withSeed(bytes, size, seed);
}

uint64_t __wrap_XXH3_64bits(const void *bytes, size_t size)
{
    return __wrap_XXH3_64bits_withSeed(bytes, size, 0);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static bool goes_on(void *context, const char *stage, uint64_t done, uint64_t total)
{
    (void)context, (void)stage, (void)total;
    return done < MOST_BYTES;
}

#define ONE_OF(choice, ...)                                                                        \
    ((const char *[]){__VA_ARGS__})[(choice) % COUNT_OF(((const char *[]){__VA_ARGS__}))]

static corf_io_options choose_options(const uint8_t *choice)
{
    corf_io_options options = {.size = sizeof options, .progress = goes_on};
    options.format = ONE_OF(choice[0], NULL, "corf", "safetensors", "npy", "npz", "csv", "tsv",
                            "word2vec", "word2vec-binary", "glove", "fasttext", "paddle");
    options.keys = (corf_key_form)((choice[1] & 7) % (CORF_KEYS_NONE + 1));
    options.dense = choice[1] & 8;
    options.values_only = choice[1] & 16;
    options.decimal = *ONE_OF(choice[1] >> 5, "", ".", ",");
    if (options.format != NULL && strcmp(options.format, "paddle") == 0) {
        options.paddle_rule = ONE_OF(choice[2], "sgd", "adagrad", "std-adagrad", "adam");
        options.paddle_dim = 1 + (choice[2] >> 6);
    } else {
        options.tensor = ONE_OF(choice[2], NULL, "values", "weight");
        options.key_tensor = ONE_OF(choice[2] >> 4, NULL, "keys");
    }
    return options;
}

/* Reads every byte that the table would. */
static corf_status set_rows(row_sink *sink, row_chunk chunk, bool are_full, bool if_absent)
{
    (void)if_absent;
    const table_spec *spec = sink->spec;
    size_t each = are_full ? table_spec_row_bytes(spec) : spec->options.dim * sizeof(float);
    void *copy = malloc(chunk.count * each + 1);
    INSIST(copy != NULL);
    memcpy(copy, chunk.rows, chunk.count * each);
    __asm__ volatile("" : : "r"(copy) : "memory");
    free(copy);
    for (size_t i = 0; i < chunk.count; i++)
        INSIST(chunk.keys[i] < spec->blocks || !spec->dense);
    return CORF_OK;
}

/* With a `size` of 0 the file defines the table. Otherwise its lowest bit says "dense". */
static corf_status load(io_task *task, uint8_t size)
{
    table_spec spec;
    if (size != 0) {
        corf_table_options options = CORF_TABLE_OPTIONS_INIT;
        options.axes = size & 1 ? 2 : 0;
        options.shape[0] = size & 1 ? 1 + (size >> 1 & 7) : 0;
        options.shape[1] = size & 1 ? 1 + (size >> 4) : 0;
        options.dim = size & 1 ? 0 : size >> 1;
        INSIST(table_spec_make(&spec, "table", size & 1, &options) == CORF_OK);
        task_expect_table(task, &spec);
    }
    row_source *source = NULL;
    corf_status status = registry_read(task, &source);
    if (status == CORF_OK && size == 0)
        status = fit_define(task, &source->layout, "table", &spec);
    if (status == CORF_OK)
        status = sink_fill(task, source, &(row_sink){&spec, set_rows});
    source_free(source);
    return status;
}

static corf_status read_vocab(io_task *task)
{
    task->options.vocab = task->path;
    vocab *words;
    TRY(vocab_open(task, &words));
    text_span word;
    INSIST(vocab_find(words, __real_XXH3_64bits_withSeed("a", 1, 0), &word) == CORF_OK);
    INSIST(has_checksums || word.size == 0 || (word.size == 1 && word.bytes[0] == 'a'));
    vocab_free(words);
    return CORF_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < OPTION_BYTES)
        return 0;
    const uint8_t *content = data + OPTION_BYTES;
    size -= OPTION_BYTES;
    has_checksums = size >= 5 && memcmp(content + 1, "CORF", 4) == 0;
    input_file input = input_file_make(content, size);
    corf_io_options options = choose_options(data);
    io_task task;
    if (TAKES(task_begin(&task, IO_LOADING, input.path, &options))) {
        (void)TAKES(data[0] == VOCAB ? read_vocab(&task) : load(&task, data[3]));
        task_end(&task);
    }
    close(input.descriptor);
    return 0;
}
