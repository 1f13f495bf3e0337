#include "kvstore/tier/rocksdb_garbage.h"

enum { MOST_REWRITES = 4 };

typedef struct table_file {
    uint64_t first, last; /* its pages */
    uint64_t bytes, garbage;
    bool is_new; /* it is still in level 0, from where it cannot be removed */
} table_file;

typedef LIST(table_file) file_list;

/* NOLINTBEGIN(readability-non-const-parameter): the signature is RocksDB's */
static unsigned char is_erased(void *live, int level, const char *key, size_t key_size,
                               const char *value, size_t value_size, char **new_value,
                               size_t *new_size, unsigned char *has_changed)
{
    (void)level, (void)value, (void)value_size, (void)new_value, (void)new_size, (void)has_changed;
    return key_size == sizeof(page_key) &&
           live_pages_count(live, page_number_of(key), page_number_of(key)) == 0;
}
/* NOLINTEND(readability-non-const-parameter) */

static const char *name_filter(void *live)
{
    (void)live;
    return "corf.erased_pages";
}

static void keep_state(void *live)
{
    (void)live;
}

rocksdb_compactionfilter_t *garbage_filter_new(live_pages *live)
{
    return rocksdb_compactionfilter_create(live, keep_state, is_erased, name_filter);
}

static int compare_files(const void *first, const void *second)
{
    const table_file *a = first;
    const table_file *b = second;
    return (a->first > b->first) - (a->first < b->first);
}

/* Lists the files in the order of their pages. For lack of memory, it lists only some. */
static file_list list_files(rocksdb_t *database, live_pages *live)
{
    file_list list = {0};
    const rocksdb_livefiles_t *files = rocksdb_livefiles(database);
    int count = rocksdb_livefiles_count(files);
    for (int i = 0; i < count; i++) {
        size_t size;
        table_file file = {.first = page_number_of(rocksdb_livefiles_smallestkey(files, i, &size)),
                           .last = page_number_of(rocksdb_livefiles_largestkey(files, i, &size)),
                           .bytes = rocksdb_livefiles_size(files, i),
                           .is_new = rocksdb_livefiles_level(files, i) == 0};
        /* RocksDB counts a file's entries lazily. Only a rewritten file has fewer than its span. */
        uint64_t pages = rocksdb_livefiles_entries(files, i);
        pages = pages != 0 ? pages : file.last - file.first + 1;
        uint64_t alive = live_pages_count(live, file.first, file.last);
        file.garbage = alive == 0 ? file.bytes : file.bytes / pages * (pages - MIN(alive, pages));
        if (!list_push(&list, file))
            break;
    }
    rocksdb_livefiles_destroy(files);
    if (list.count > 1)
        qsort(list.items, list.count, sizeof *list.items, compare_files);
    return list;
}

static bool is_dead(const table_file *file)
{
    return file->garbage == file->bytes && !file->is_new;
}

/* Neighbours go in one call, since each call syncs the database's manifest. */
static void remove_dead_files(rocksdb_t *database, live_pages *live, disk_monitor *monitor,
                              file_list *files)
{
    table_file *items = files->items;
    for (size_t first = 0, end; first < files->count; first = end) {
        end = first + 1;
        if (!is_dead(&items[first]))
            continue;
        while (end < files->count && is_dead(&items[end]) &&
               live_pages_count(live, items[end - 1].last, items[end].first) == 0)
            end++;
        page_key least = page_key_of(items[first].first);
        page_key most = page_key_of(items[end - 1].last);
        char *message = NULL;
        disk_wait wait;
        disk_monitor_begin(monitor, &wait);
        rocksdb_delete_file_in_range(database, least.bytes, sizeof least, most.bytes, sizeof most,
                                     &message);
        disk_monitor_end(monitor, &wait, DISK_WRITE, 0, 0);
        for (size_t i = first; message == NULL && i < end; i++)
            items[i].garbage = 0;
        rocksdb_free(message);
    }
}

static uint64_t sum_garbage(const file_list *files)
{
    uint64_t garbage = 0;
    EACH (file, files)
        garbage += file->garbage;
    return garbage;
}

static table_file *find_emptiest(const file_list *files)
{
    table_file *emptiest = files->items;
    EACH (file, files)
        if ((double)file->garbage / (double)file->bytes >
            (double)emptiest->garbage / (double)emptiest->bytes)
            emptiest = file;
    return emptiest;
}

uint64_t garbage_reclaim(rocksdb_t *database, live_pages *live, disk_monitor *monitor,
                         uint64_t tolerated)
{
    file_list files = list_files(database, live);
    remove_dead_files(database, live, monitor, &files);
    int rewrites = 0;
    for (; rewrites < MOST_REWRITES && sum_garbage(&files) > tolerated; rewrites++) {
        table_file *file = find_emptiest(&files);
        page_key first = page_key_of(file->first);
        page_key last = page_key_of(file->last);
        disk_wait wait;
        disk_monitor_begin(monitor, &wait);
        rocksdb_compact_range(database, first.bytes, sizeof first, last.bytes, sizeof last);
        disk_monitor_end(monitor, &wait, DISK_WRITE, 0, 0);
        file->garbage = 0;
    }
    /* A rewrite does not say whether it has failed. */
    if (rewrites > 0) {
        free(files.items);
        files = list_files(database, live);
    }
    uint64_t garbage = sum_garbage(&files);
    free(files.items);
    return garbage;
}
