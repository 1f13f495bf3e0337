#include "kvstore/tier/tier_rocksdb.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/work_queue.h"
#include "kvstore/tier/disk_monitor.h"
#include "kvstore/tier/reader_pool.h"
#include "kvstore/tier/rocksdb_garbage.h"
#include "kvstore/tier/rocksdb_rows.h"

enum {
    FIXED_MEMORY = 9 << 20, /* for RocksDB's code and threads */
    MEMTABLES = 3,
    MEMTABLE_SHARE = 48, /* of a server's budget */
    LEAST_MEMTABLE = 1 << 20,
    MOST_MEMTABLE = 64 << 20,
    BATCH_BYTES = 64 << 10, /* of one call to RocksDB; this much stays in the processor's cache */
    MOST_BATCH_PAGES = 16,
    GARBAGE_SHARE = 64, /* garbage is looked for, and is tolerated, by this part of the tier */
    XXH3_CHECKSUM = 4,
    /* A page that takes longer has come from the disk. Reads are shared among all readers while
     * batches of such pages outnumber the others. */
    SLOW_NANOSECONDS = 12000,
    MOST_SLOWNESS = 32,
};
_Static_assert(TIER_ROCKSDB_MIN_MEMORY == FIXED_MEMORY + MEMTABLES * LEAST_MEMTABLE, "its parts");

typedef struct tier_database {
    tier tier;
    char path[PATH_MAX + 1]; /* a longer one is cut to a length that mkdir() still refuses */
    char files[PATH_MAX + sizeof "/rocksdb"]; /* RocksDB removes it, so the lock is on `path` */
    int lock;
    uint64_t memtable_bytes;
    rocksdb_t *db;
    rocksdb_column_family_handle_t *family;
    rocksdb_options_t *options;
    rocksdb_compactionfilter_t *filter;
    rocksdb_writeoptions_t *writing;
    rocksdb_readoptions_t *reading, *streaming;
    live_pages live;
    disk_monitor monitor;

    /* One thread does all appending, so the pages' numbers ascend, and malloc() keeps the freed
     * memtables in one arena. The lock makes one caller at a time the owner of its queue. */
    pthread_mutex_t appending;
    work_queue *appender;
    rocksdb_writebatch_t *batch;

    reader_pool *readers;
    size_t quick_helpers; /* how many share a read that the page cache serves */
    atomic_int slowness;

    pthread_mutex_t reclaiming;
    _Atomic uint64_t new_garbage, old_garbage; /* bytes since the last reclaim, and left by it */
} tier_database;

static corf_status status_of(const tier_database *database, char *message)
{
    return rocksdb_status("the disk tier in", database->path, message);
}

/* ---- Garbage ---- */

static uint64_t garbage_step(const tier_database *database)
{
    return database->live.bytes / GARBAGE_SHARE + database->memtable_bytes;
}

static void erase(tier *tier, uint64_t first)
{
    tier_database *database = (tier_database *)tier;
    uint64_t bytes = live_pages_erase(&database->live, first);
    if (atomic_fetch_add(&database->new_garbage, bytes) + bytes >= garbage_step(database))
        tier->has_garbage = true;
}

static void reclaim(tier *tier)
{
    tier_database *database = (tier_database *)tier;
    tier->has_garbage = false;
    if (pthread_mutex_trylock(&database->reclaiming) != 0)
        return;
    uint64_t before = database->old_garbage + atomic_exchange(&database->new_garbage, 0);
    database->old_garbage = before;
    uint64_t tolerated = 2 * garbage_step(database);
    uint64_t left = garbage_reclaim(database->db, &database->live, &database->monitor, tolerated);
    database->old_garbage = left;
    if (left > tolerated && left < before)
        tier->has_garbage = true;
    pthread_mutex_unlock(&database->reclaiming);
}

/* ---- Appending ---- */

typedef struct append_request {
    work_item item;
    const page_source *source;
    uint64_t first;
    failure failure;
} append_request;

static corf_status write_pages(tier_database *database, const append_request *request, char *page)
{
    const page_source *source = request->source;
    for (size_t place = 0; place < source->count;) {
        size_t pages = 0;
        size_t bytes = 0;
        for (; place < source->count && bytes < BATCH_BYTES; place++, pages++) {
            page_key key = page_key_of(request->first + place);
            size_t size = source->fill(source->context, place, request->first + place, page);
            rocksdb_writebatch_put(database->batch, key.bytes, sizeof key, page, size);
            bytes += size;
        }
        char *message = NULL;
        disk_wait wait;
        disk_monitor_begin(&database->monitor, &wait);
        rocksdb_write(database->db, database->writing, database->batch, &message);
        disk_monitor_end(&database->monitor, &wait, DISK_WRITE, pages, message ? 0 : bytes);
        rocksdb_writebatch_clear(database->batch);
        TRY(status_of(database, message));
    }
    return CORF_OK;
}

static void run_append(void *context, work_item *item)
{
    tier_database *database = context;
    append_request *request = (append_request *)item;
    const page_source *source = request->source;
    char *page = malloc(source->most_bytes);
    if (page)
        request->first =
            live_pages_add(&database->live, source->count, source->count * source->most_bytes);
    corf_status status = request->first ? write_pages(database, request, page) : fail_no_memory();
    free(page);
    disk_monitor_note(&database->monitor, DISK_WRITE, status);
    if (status != CORF_OK)
        failure_keep(&request->failure, status);
    /* Most of a run that has failed never reached the disk, so it calls for no reclaiming. */
    if (status != CORF_OK && request->first != 0)
        live_pages_erase(&database->live, request->first);
}

static corf_status append(tier *tier, const page_source *source, uint64_t *first)
{
    tier_database *database = (tier_database *)tier;
    append_request request = {.source = source};
    pthread_mutex_lock(&database->appending);
    work_queue_submit(database->appender, &request.item);
    work_queue_collect(database->appender, true);
    pthread_mutex_unlock(&database->appending);
    *first = request.first;
    return failure_raise(&request.failure);
}

/* ---- Reading ---- */

typedef struct read_request {
    tier_database *database;
    const page_sink *sink;
    size_t batch_pages;
    bool is_slow;
} read_request;

/* Gives a page to the sink. It is NULL if RocksDB has none, or has a message, which this frees. */
static corf_status deliver(const read_request *request, size_t place, const char *page, size_t size,
                           char *message)
{
    const page_sink *sink = request->sink;
    uint64_t number = sink->numbers[place];
    corf_status status;
    if (message && strncmp(message, "Corruption", strlen("Corruption")) != 0)
        status = fail(CORF_IO, "cannot read page %" PRIu64 ": %s", number, message);
    else if (message)
        status = fail(CORF_CORRUPT, "page %" PRIu64 " is damaged: %s", number, message);
    else if (page)
        status = sink->take(sink->context, place, page, size);
    else if (live_pages_count(&request->database->live, number, number) > 0)
        status = fail(CORF_CORRUPT, "page %" PRIu64 " is damaged: it is missing", number);
    else
        status = fail(CORF_UNAVAILABLE, "page %" PRIu64 " has been erased", number);
    rocksdb_free(message);
    return status;
}

static corf_status get_pages(const read_request *request, size_t first, size_t count, size_t *bytes)
{
    tier_database *database = request->database;
    page_key keys[MOST_BATCH_PAGES];
    const char *key_bytes[MOST_BATCH_PAGES] = {0};
    size_t key_sizes[MOST_BATCH_PAGES] = {0};
    rocksdb_pinnableslice_t *values[MOST_BATCH_PAGES];
    char *messages[MOST_BATCH_PAGES] = {0};
    for (size_t i = 0; i < count; i++) {
        keys[i] = page_key_of(request->sink->numbers[first + i]);
        key_bytes[i] = keys[i].bytes;
        key_sizes[i] = sizeof keys[i];
    }
    rocksdb_batched_multi_get_cf(database->db, database->reading, database->family, count,
                                 key_bytes, key_sizes, values, messages, true);
    corf_status status = CORF_OK;
    for (size_t i = 0; i < count; i++) {
        size_t size = 0;
        const char *page = values[i] ? rocksdb_pinnableslice_value(values[i], &size) : NULL;
        if (status == CORF_OK)
            status = deliver(request, first + i, page, size, messages[i]);
        else
            rocksdb_free(messages[i]);
        if (values[i])
            rocksdb_pinnableslice_destroy(values[i]);
        *bytes += size;
    }
    return status;
}

/* Reads consecutive pages with one call to the disk. It leaves any trouble to get_pages(). */
static corf_status stream_pages(const read_request *request, size_t first, size_t count,
                                size_t *bytes)
{
    const tier_database *database = request->database;
    const uint64_t *numbers = request->sink->numbers;
    rocksdb_iterator_t *cursor = rocksdb_create_iterator(database->db, database->streaming);
    page_key key = page_key_of(numbers[first]);
    rocksdb_iter_seek(cursor, key.bytes, sizeof key);
    corf_status status = CORF_OK;
    size_t size;
    while (status == CORF_OK && count > 0 && rocksdb_iter_valid(cursor) &&
           page_number_of(rocksdb_iter_key(cursor, &size)) == numbers[first]) {
        const char *page = rocksdb_iter_value(cursor, &size);
        status = deliver(request, first++, page, size, NULL);
        *bytes += size;
        if (--count > 0)
            rocksdb_iter_next(cursor);
    }
    rocksdb_iter_destroy(cursor);
    return status == CORF_OK && count > 0 ? get_pages(request, first, count, bytes) : status;
}

static corf_status read_batch(void *context, size_t batch)
{
    const read_request *request = context;
    tier_database *database = request->database;
    const page_sink *sink = request->sink;
    size_t first = batch * request->batch_pages;
    size_t count = MIN(request->batch_pages, sink->count - first);
    bool streams = request->is_slow && count == MOST_BATCH_PAGES &&
                   sink->numbers[first + count - 1] - sink->numbers[first] == count - 1;
    size_t bytes = 0;
    disk_wait wait;
    disk_monitor_begin(&database->monitor, &wait);
    corf_status status = (streams ? stream_pages : get_pages)(request, first, count, &bytes);
    nanoseconds time = disk_monitor_end(&database->monitor, &wait, DISK_READ, count, bytes);
    int slowness = database->slowness + (time > (nanoseconds)count * SLOW_NANOSECONDS ? 1 : -1);
    if (!streams && slowness >= 0 && slowness <= MOST_SLOWNESS)
        database->slowness = slowness;
    return status;
}

static corf_status read_pages(tier *tier, const page_sink *sink)
{
    tier_database *database = (tier_database *)tier;
    read_request request = {database, sink, .is_slow = database->slowness > MOST_SLOWNESS / 2};
    size_t helpers = request.is_slow ? MOST_READERS : database->quick_helpers;
    request.batch_pages = MIN(divide_up(BATCH_BYTES, sink->most_bytes), (size_t)MOST_BATCH_PAGES);
    if (request.is_slow)
        request.batch_pages = MIN(request.batch_pages, divide_up(sink->count, helpers));
    /* RocksDB holds each page twice, outside the stores' budgets. */
    helpers = MIN(helpers, database->memtable_bytes / (request.batch_pages * sink->most_bytes));
    corf_status status =
        reader_pool_run(database->readers, divide_up(sink->count, request.batch_pages), helpers,
                        read_batch, &request);
    status = fail_within(status, "the disk tier in %s", database->path);
    if (status != CORF_UNAVAILABLE)
        disk_monitor_note(&database->monitor, DISK_READ, status);
    return status;
}

static void examine(tier *tier, tier_health *health)
{
    tier_database *database = (tier_database *)tier;
    disk_monitor_examine(&database->monitor, health);
    health->bytes = database->live.bytes + database->new_garbage + database->old_garbage;
}

/* ---- Opening and closing ---- */

static void close_database(tier *tier)
{
    tier_database *database = (tier_database *)tier;
    work_queue_free(database->appender);
    reader_pool_free(database->readers);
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
    rocksdb_writebatch_destroy(database->batch);
    rocksdb_readoptions_destroy(database->reading);
    rocksdb_readoptions_destroy(database->streaming);
    rocksdb_writeoptions_destroy(database->writing);
    rocksdb_options_destroy(database->options);
    rocksdb_compactionfilter_destroy(database->filter);
    free(database->live.runs.items);
    free(database);
}

uint64_t tier_rocksdb_share(uint64_t budget)
{
    uint64_t memtable = MAX(budget / MEMTABLE_SHARE, (uint64_t)LEAST_MEMTABLE);
    return FIXED_MEMORY + MEMTABLES * MIN(memtable, (uint64_t)MOST_MEMTABLE);
}

/* A page is a block of its own. The stores are the cache, so RocksDB has none. */
static void set_table_format(rocksdb_options_t *options)
{
    rocksdb_block_based_table_options_t *format = rocksdb_block_based_options_create();
    rocksdb_block_based_options_set_no_block_cache(format, true);
    rocksdb_block_based_options_set_block_size(format, 2 * KIB);
    rocksdb_block_based_options_set_index_block_restart_interval(format, 16);
    rocksdb_block_based_options_set_checksum(format, XXH3_CHECKSUM);
    rocksdb_options_set_block_based_table_factory(options, format);
    rocksdb_block_based_options_destroy(format);
}

/* Keys ascend, so no two files overlap. Each moves to the last level without being rewritten. */
static void set_levels(rocksdb_options_t *options, uint64_t memtable_bytes)
{
    rocksdb_options_set_num_levels(options, 2);
    rocksdb_options_set_level0_file_num_compaction_trigger(options, 4);
    rocksdb_options_set_level0_slowdown_writes_trigger(options, 128);
    rocksdb_options_set_level0_stop_writes_trigger(options, 256);
    rocksdb_options_set_target_file_size_base(options, MEMTABLES * memtable_bytes);
    rocksdb_options_set_max_background_flushes(options, MEMTABLES - 1);
    rocksdb_options_set_max_background_compactions(options, 1);
    rocksdb_options_set_max_manifest_file_size(options, 4 * MIB);
    rocksdb_options_set_manifest_preallocation_size(options, 0);
}

/* Small allocations come from the heap, and are used again without page faults. */
static void set_buffers(rocksdb_options_t *options, uint64_t memtable_bytes)
{
    rocksdb_options_set_write_buffer_size(options, memtable_bytes);
    rocksdb_options_set_max_write_buffer_number(options, MEMTABLES);
    rocksdb_options_set_allow_concurrent_memtable_write(options, false);
    rocksdb_options_set_arena_block_size(options, BATCH_BYTES);
    rocksdb_options_set_writable_file_max_buffer_size(options, BATCH_BYTES);
}

static void make_options(tier_database *database)
{
    rocksdb_options_t *options = database->options = options_for_rows();
    rocksdb_options_set_create_if_missing(options, true);
    set_table_format(options);
    set_levels(options, database->memtable_bytes);
    set_buffers(options, database->memtable_bytes);
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    rocksdb_options_set_max_open_files(options, (int)MIN(files.rlim_cur / 2, (rlim_t)1 << 20));
    database->filter = garbage_filter_new(&database->live);
    rocksdb_options_set_compaction_filter(options, database->filter);
    database->writing = rocksdb_writeoptions_create();
    rocksdb_writeoptions_disable_WAL(database->writing, true);
    database->reading = rocksdb_readoptions_create();
    database->streaming = rocksdb_readoptions_create();
    rocksdb_readoptions_set_readahead_size(database->streaming, BATCH_BYTES);
    database->batch = rocksdb_writebatch_create();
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

static corf_status start_threads(tier_database *database)
{
    cpu_set_t usable;
    int cores = sched_getaffinity(0, sizeof usable, &usable) == 0 ? CPU_COUNT(&usable) : 1;
    database->quick_helpers = (size_t)MIN(cores / 2, 3);
    database->readers = reader_pool_new();
    if (!database->readers)
        return fail_no_memory();
    work_queue_config config = {
        .thread_name = "corf-append", .run = run_append, .context = database};
    return work_queue_new(&config, &database->appender);
}

corf_status tier_rocksdb_open(const char *path, uint64_t memory, tier **result)
{
    if (memory < TIER_ROCKSDB_MIN_MEMORY)
        return fail(CORF_INVALID, "the disk tier needs at least %d MiB of memory",
                    TIER_ROCKSDB_MIN_MEMORY >> 20);
    tier_database *database = malloc(sizeof *database);
    if (!database)
        return fail_no_memory();
    *database = (tier_database){
        .tier = {append, read_pages, erase, reclaim, examine, .close = close_database},
        .lock = -1,
        .memtable_bytes = (memory - FIXED_MEMORY) / MEMTABLES,
        .live.lock = PTHREAD_MUTEX_INITIALIZER,
        .monitor.lock = PTHREAD_MUTEX_INITIALIZER,
        .appending = PTHREAD_MUTEX_INITIALIZER,
        .reclaiming = PTHREAD_MUTEX_INITIALIZER,
    };
    snprintf(database->path, sizeof database->path, "%s", path);
    snprintf(database->files, sizeof database->files, "%s/rocksdb", database->path);
    make_options(database);
    corf_status status = open_empty(database);
    if (status == CORF_OK)
        status = start_threads(database);
    if (status != CORF_OK) {
        close_database(&database->tier);
        return status;
    }
    *result = &database->tier;
    return CORF_OK;
}
