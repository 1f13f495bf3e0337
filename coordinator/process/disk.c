#include "coordinator/disk.h"

#include <limits.h>
#include <rocksdb/c.h>
#include <stdio.h>

#include "common/checkpoint_files.h"
#include "common/log.h"
#include "common/rocksdb_log.h"

struct disk {
    char path[PATH_MAX];
    rocksdb_t *database;
    rocksdb_writeoptions_t *writing;
    rocksdb_writebatch_t *batch;
};

static corf_status check(const disk *self, const char *doing, char *problem)
{
    if (problem == NULL)
        return CORF_OK;
    bool locked = strstr(problem, "lock") != NULL && strstr(problem, "LOCK") != NULL;
    error_set("cannot %s %s: %s", doing, self->path,
              locked ? "another coordinator is using it; give this one its own --data-dir"
                     : problem);
    rocksdb_free(problem);
    return CORF_IO;
}

static corf_status open_database(disk *self, const char *data_dir)
{
    int length = snprintf(self->path, sizeof self->path, "%s/coordinator", data_dir);
    if (data_dir[0] == '\0' || length >= (int)sizeof self->path)
        return fail(CORF_INVALID, "--data-dir is empty or too long");
    TRY(files_make_folder(data_dir));

    TRY(check_room_for_log(data_dir));
    rocksdb_options_t *options = rocksdb_options_create();
    rocksdb_options_set_create_if_missing(options, 1);
    rocksdb_options_set_write_buffer_size(options, 4 * MIB);
    rocksdb_options_set_max_write_buffer_number(options, 4);
    rocksdb_options_set_compression(options, rocksdb_no_compression);
    rocksdb_options_set_info_log_level(options, LOG_HEADER_ONLY);
    rocksdb_options_set_keep_log_file_num(options, 2);
    char *problem = NULL;
    self->database = rocksdb_open(options, self->path, &problem);
    rocksdb_options_destroy(options);
    return check(self, "open", problem);
}

corf_status disk_open(const char *data_dir, disk **opened)
{
    disk *self = calloc(1, sizeof *self);
    must(self != NULL);
    self->writing = rocksdb_writeoptions_create();
    self->batch = rocksdb_writebatch_create();
    corf_status status = open_database(self, data_dir);
    if (status == CORF_OK)
        *opened = self;
    else
        disk_close(self);
    return status;
}

void disk_close(disk *self)
{
    if (self == NULL)
        return;
    if (self->database != NULL)
        rocksdb_close(self->database);
    rocksdb_writebatch_destroy(self->batch);
    rocksdb_writeoptions_destroy(self->writing);
    free(self);
}

corf_status disk_restore(disk *self, job *into, nanoseconds now)
{
    rocksdb_readoptions_t *reading = rocksdb_readoptions_create();
    rocksdb_iterator_t *entries = rocksdb_create_iterator(self->database, reading);
    corf_status status = CORF_OK;
    for (rocksdb_iter_seek_to_first(entries); status == CORF_OK && rocksdb_iter_valid(entries);
         rocksdb_iter_next(entries)) {
        change entry = {0};
        size_t length;
        const char *key = rocksdb_iter_key(entries, &length);
        memcpy(entry.key, key, MIN(length, sizeof entry.key - 1));
        entry.value.data = rocksdb_iter_value(entries, &entry.value.size);
        status = coordinator_restore(into, entry.key, entry.value, now);
    }
    char *problem = NULL;
    rocksdb_iter_get_error(entries, &problem);
    rocksdb_iter_destroy(entries);
    rocksdb_readoptions_destroy(reading);
    TRY(check(self, "read", problem));
    return status == CORF_OK ? CORF_OK : fail_within(status, "cannot resume from %s", self->path);
}

static corf_status write_batch(disk *self)
{
    char *problem = NULL;
    rocksdb_write(self->database, self->writing, self->batch, &problem);
    rocksdb_writebatch_clear(self->batch);
    return check(self, "write to", problem);
}

corf_status disk_write(disk *self, const change *changes, size_t count)
{
    for (const change *one = changes; one < changes + count; one++) {
        if (one->value.owner != NULL)
            rocksdb_writebatch_put(self->batch, one->key, strlen(one->key), one->value.data,
                                   one->value.size);
        else
            rocksdb_writebatch_delete(self->batch, one->key, strlen(one->key));
    }
    return write_batch(self);
}

corf_status disk_erase(disk *self)
{
    rocksdb_writebatch_delete_range(self->batch, "", 0, "\xff", 1);
    return write_batch(self);
}
