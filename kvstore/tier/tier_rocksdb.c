#include "kvstore/tier/tier_rocksdb.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kvstore/tier/rocksdb_rows.h"

enum { READ_BATCH = 256, OPEN_FILES = 512 };

typedef struct tier_database {
    tier tier;
    char path[PATH_MAX + 1]; /* a longer one is cut to a length that mkdir() still refuses */
    char files[PATH_MAX + sizeof "/rocksdb"]; /* RocksDB removes it, so the lock is on `path` */
    int lock;
    rocksdb_t *db;
    rocksdb_column_family_handle_t *family;
    rocksdb_options_t *options;
    rocksdb_writeoptions_t *writing;
    rocksdb_readoptions_t *reading;
    _Atomic uint32_t spaces;
} tier_database;

static corf_status status_of(const tier_database *database, char *message)
{
    return rocksdb_status("the disk tier in", database->path, message);
}

static corf_status copy_value(const tier_database *database, void *to, size_t size,
                              const char *value, size_t value_size)
{
    if (value_size != size)
        return fail(CORF_CORRUPT, "the disk tier in %s has a value of the wrong size",
                    database->path);
    memcpy(to, value, size);
    return CORF_OK;
}

static uint32_t new_space(tier *tier)
{
    return atomic_fetch_add(&((tier_database *)tier)->spaces, 1);
}

static int compare_entries(const void *first, const void *second)
{
    const tier_entry *a = *(tier_entry *const *)first;
    const tier_entry *b = *(tier_entry *const *)second;
    if (a->space != b->space)
        return a->space < b->space ? -1 : 1;
    return (a->number > b->number) - (a->number < b->number);
}

/* Entries are sorted because neighbours share their path through the memtable and the files'
 * indexes. */
static tier_entry **sort_entries(const tier_entry *entries, size_t count)
{
    tier_entry **sorted = malloc((count + 1) * sizeof *sorted);
    if (!sorted)
        return NULL;
    for (size_t i = 0; i < count; i++)
        sorted[i] = (tier_entry *)&entries[i];
    qsort(sorted, count, sizeof *sorted, compare_entries);
    return sorted;
}

static corf_status write_entries(tier *tier, const tier_entry *entries, size_t count)
{
    tier_database *database = (tier_database *)tier;
    tier_entry **sorted = sort_entries(entries, count);
    if (!sorted)
        return fail_no_memory();
    rocksdb_writebatch_t *batch = rocksdb_writebatch_create();
    for (size_t i = 0; i < count; i++) {
        database_key key = key_of(sorted[i]->space, sorted[i]->number);
        if (sorted[i]->value)
            rocksdb_writebatch_put(batch, key.bytes, KEY_SIZE, sorted[i]->value, sorted[i]->size);
        else
            rocksdb_writebatch_delete(batch, key.bytes, KEY_SIZE);
    }
    char *message = NULL;
    rocksdb_write(database->db, database->writing, batch, &message);
    rocksdb_writebatch_destroy(batch);
    free(sorted);
    return status_of(database, message);
}

static corf_status read_batch(tier_database *database, tier_entry **entries, size_t count)
{
    database_key keys[READ_BATCH];
    const char *key_bytes[READ_BATCH] = {0};
    size_t key_sizes[READ_BATCH] = {0};
    rocksdb_pinnableslice_t *values[READ_BATCH];
    char *messages[READ_BATCH] = {0};
    for (size_t i = 0; i < count; i++) {
        keys[i] = key_of(entries[i]->space, entries[i]->number);
        key_bytes[i] = keys[i].bytes;
        key_sizes[i] = KEY_SIZE;
    }
    rocksdb_batched_multi_get_cf(database->db, database->reading, database->family, count,
                                 key_bytes, key_sizes, values, messages, true);
    corf_status status = CORF_OK;
    for (size_t i = 0; i < count; i++) {
        corf_status read = status_of(database, messages[i]);
        if (values[i]) {
            size_t size;
            const char *value = rocksdb_pinnableslice_value(values[i], &size);
            read = copy_value(database, entries[i]->value, entries[i]->size, value, size);
            rocksdb_pinnableslice_destroy(values[i]);
        } else {
            entries[i]->value = NULL;
        }
        status = read != CORF_OK ? read : status;
    }
    return status;
}

static corf_status read_entries(tier *tier, tier_entry *entries, size_t count)
{
    tier_entry **sorted = sort_entries(entries, count);
    if (!sorted)
        return fail_no_memory();
    corf_status status = CORF_OK;
    for (size_t done = 0, batch; status == CORF_OK && done < count; done += batch) {
        /* RocksDB holds all of a batch's values at once. */
        batch = MIN(count - done, MIN((size_t)READ_BATCH, MIB / sorted[done]->size + 1));
        status = read_batch((tier_database *)tier, sorted + done, batch);
    }
    free(sorted);
    return status;
}

static corf_status scan(tier *tier, const tier_entry *first, uint64_t last, size_t *count)
{
    tier_database *database = (tier_database *)tier;
    database_key start = key_of(first->space, first->number);
    database_key end = key_of(first->space + (last == UINT64_MAX), last + 1);
    rocksdb_readoptions_t *options = rocksdb_readoptions_create();
    rocksdb_readoptions_set_fill_cache(options, false);
    rocksdb_readoptions_set_iterate_upper_bound(options, end.bytes, KEY_SIZE);
    rocksdb_iterator_t *iterator = rocksdb_create_iterator(database->db, options);
    corf_status status = CORF_OK;
    size_t copied = 0;
    rocksdb_iter_seek(iterator, start.bytes, KEY_SIZE);
    for (; status == CORF_OK && copied < *count && rocksdb_iter_valid(iterator); copied++) {
        size_t size;
        const char *value = rocksdb_iter_value(iterator, &size);
        status = copy_value(database, (char *)first->value + copied * first->size, first->size,
                            value, size);
        rocksdb_iter_next(iterator);
    }
    char *message = NULL;
    rocksdb_iter_get_error(iterator, &message);
    rocksdb_iter_destroy(iterator);
    rocksdb_readoptions_destroy(options);
    *count = copied;
    return message ? status_of(database, message) : status;
}

static void erase(tier *tier, uint32_t space)
{
    tier_database *database = (tier_database *)tier;
    database_key first = key_of(space, 0);
    database_key last = key_of(space, UINT64_MAX);
    database_key end = key_of(space + 1, 0);
    char *messages[2] = {NULL};
    /* Whole files go at once, and the rest at their next compaction. */
    rocksdb_delete_file_in_range(database->db, first.bytes, KEY_SIZE, last.bytes, KEY_SIZE,
                                 &messages[0]);
    rocksdb_delete_range_cf(database->db, database->writing, database->family, first.bytes,
                            KEY_SIZE, end.bytes, KEY_SIZE, &messages[1]);
    rocksdb_free(messages[0]);
    rocksdb_free(messages[1]);
}

static void close_database(tier *tier)
{
    tier_database *database = (tier_database *)tier;
    if (database->db) {
        char *message = NULL;
        rocksdb_column_family_handle_destroy(database->family);
        rocksdb_close(database->db);
        rocksdb_destroy_db(database->options, database->files, &message);
        rocksdb_free(message); /* the next opening tries again */
        rmdir(database->path);
    }
    if (database->lock >= 0)
        close(database->lock);
    rocksdb_readoptions_destroy(database->reading);
    rocksdb_writeoptions_destroy(database->writing);
    rocksdb_options_destroy(database->options);
    free(database);
}

uint64_t tier_rocksdb_share(uint64_t budget)
{
    return MIN(MAX(budget / 5 + 10 * MIB, (uint64_t)TIER_ROCKSDB_MIN_MEMORY), UINT64_C(16) << 30);
}

/* Filters and indexes are cut up and kept in the cache, so that they cannot outgrow it. */
static void set_table_format(rocksdb_options_t *options, uint64_t cache_bytes)
{
    rocksdb_block_based_table_options_t *format = rocksdb_block_based_options_create();
    rocksdb_cache_t *cache = rocksdb_cache_create_lru(cache_bytes);
    rocksdb_block_based_options_set_block_cache(format, cache);
    rocksdb_block_based_options_set_filter_policy(format,
                                                  rocksdb_filterpolicy_create_bloom_full(8));
    rocksdb_block_based_options_set_index_type(
        format, rocksdb_block_based_table_index_type_two_level_index_search);
    rocksdb_block_based_options_set_partition_filters(format, true);
    rocksdb_block_based_options_set_cache_index_and_filter_blocks(format, true);
    rocksdb_block_based_options_set_cache_index_and_filter_blocks_with_high_priority(format, true);
    rocksdb_block_based_options_set_pin_top_level_index_and_filter(format, true);
    rocksdb_options_set_block_based_table_factory(options, format);
    rocksdb_block_based_options_destroy(format);
    rocksdb_cache_destroy(cache);
}

/* Universal compaction writes a row again least often. Small runs are merged beside a large one,
 * or they would pile up for as long as that takes, and RocksDB would throttle the writes. */
static void set_compaction(rocksdb_options_t *options)
{
    rocksdb_options_set_compaction_style(options, rocksdb_universal_compaction);
    rocksdb_options_set_max_background_jobs(options, 3);
    rocksdb_options_set_level0_file_num_compaction_trigger(options, 8);
    rocksdb_options_set_level0_slowdown_writes_trigger(options, 48);
    rocksdb_options_set_level0_stop_writes_trigger(options, 64);
}

/* Past a fixed part, two memtables take a third of the memory and the cache a half. Compactions
 * and open files need the rest. */
static rocksdb_options_t *make_options(uint64_t memory)
{
    rocksdb_options_t *options = options_for_rows();
    memory -= 8 * MIB;
    uint64_t memtable = MIN(memory / 6, (uint64_t)256 * MIB);
    rocksdb_options_set_create_if_missing(options, true);
    rocksdb_options_set_write_buffer_size(options, memtable);
    rocksdb_options_set_max_write_buffer_number(options, 2);
    rocksdb_options_set_memtable_prefix_bloom_size_ratio(options, 0.02);
    rocksdb_options_set_memtable_whole_key_filtering(options, true);
    rocksdb_options_set_target_file_size_base(options, 8 * memtable);
    set_compaction(options);
    rocksdb_options_set_max_open_files(options, OPEN_FILES);
    set_table_format(options, memory / 2);
    return options;
}

static corf_status lock_folder(tier_database *database)
{
    const char *path = database->path;
    if (mkdir(path, 0777) != 0 && errno != EEXIST)
        return fail(CORF_IO, "cannot create %s: %s", path, strerror(errno));
    database->lock = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool locked = database->lock >= 0 && flock(database->lock, LOCK_EX | LOCK_NB) == 0;
    if (!locked && errno != EWOULDBLOCK && errno != ENOENT)
        return fail(CORF_IO, "cannot use %s: %s", path, strerror(errno));
    /* Its last user may have removed it just now. */
    struct stat folder;
    if (!locked || fstat(database->lock, &folder) != 0 || folder.st_nlink == 0)
        return fail(CORF_UNAVAILABLE, "%s is in use by another server", path);
    return CORF_OK;
}

static corf_status open_empty(tier_database *database)
{
    TRY(lock_folder(database));
    char *message = NULL;
    rocksdb_destroy_db(database->options, database->files, &message);
    TRY(status_of(database, message));
    TRY(check_room_for_log(database->path));
    const char *family = "default";
    const rocksdb_options_t *options = database->options;
    database->db = rocksdb_open_column_families(options, database->files, 1, &family, &options,
                                                &database->family, &message);
    return status_of(database, message);
}

corf_status tier_rocksdb_open(const char *path, uint64_t memory, tier **result)
{
    if (memory < TIER_ROCKSDB_MIN_MEMORY)
        return fail(CORF_INVALID, "the disk tier needs at least %d MiB of memory",
                    TIER_ROCKSDB_MIN_MEMORY >> 20);
    tier_database *database = calloc(1, sizeof *database);
    if (!database)
        return fail_no_memory();
    database->tier = (tier){new_space, write_entries, read_entries, scan, erase, close_database};
    database->lock = -1;
    snprintf(database->path, sizeof database->path, "%s", path);
    snprintf(database->files, sizeof database->files, "%s/rocksdb", database->path);
    database->options = make_options(memory);
    database->writing = rocksdb_writeoptions_create();
    rocksdb_writeoptions_disable_WAL(database->writing, true);
    database->reading = rocksdb_readoptions_create();
    corf_status status = open_empty(database);
    if (status != CORF_OK) {
        close_database(&database->tier);
        return status;
    }
    *result = &database->tier;
    return CORF_OK;
}
