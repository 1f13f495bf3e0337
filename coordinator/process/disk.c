#include "coordinator/process/disk.h"

#include <limits.h>
#include <rocksdb/c.h>
#include <stdio.h>

#include "common/checkpoint/files.h"
#include "common/checkpoint/rocksdb_log.h"
#include "common/program/log.h"
#include "coordinator/core/saved.pb-c.h"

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

/* An entry that cannot be read is reported by disk_restore(). */
uint64_t disk_folder_identity(disk *self, const char *folder_path)
{
    rocksdb_readoptions_t *reading = rocksdb_readoptions_create();
    size_t size = 0;
    char *problem = NULL;
    char *bytes = rocksdb_get(self->database, reading, "job", strlen("job"), &size, &problem);
    rocksdb_readoptions_destroy(reading);
    Saved__Job *saved = bytes != NULL ? saved__job__unpack(NULL, size, (uint8_t *)bytes) : NULL;
    bool is_same = saved != NULL && !saved->over && strcmp(saved->folder_path, folder_path) == 0;
    uint64_t identity = is_same ? saved->folder : 0;
    saved__job__free_unpacked(saved, NULL);
    rocksdb_free(bytes);
    rocksdb_free(problem);
    return identity;
}

corf_status disk_restore(disk *self, coordinator *coordinator, nanoseconds now)
{
    rocksdb_readoptions_t *reading = rocksdb_readoptions_create();
    rocksdb_iterator_t *iterator = rocksdb_create_iterator(self->database, reading);
    corf_status status = CORF_OK;
    for (rocksdb_iter_seek_to_first(iterator); status == CORF_OK && rocksdb_iter_valid(iterator);
         rocksdb_iter_next(iterator)) {
        disk_entry entry = {0};
        size_t length;
        const char *key = rocksdb_iter_key(iterator, &length);
        memcpy(entry.key, key, MIN(length, sizeof entry.key - 1));
        entry.value.data = rocksdb_iter_value(iterator, &entry.value.size);
        status = coordinator_restore(coordinator, entry.key, entry.value, now);
    }
    char *problem = NULL;
    rocksdb_iter_get_error(iterator, &problem);
    rocksdb_iter_destroy(iterator);
    rocksdb_readoptions_destroy(reading);
    TRY(check(self, "read", problem));
    return fail_within(status, "cannot resume from %s", self->path);
}

static corf_status write_batch(disk *self)
{
    char *problem = NULL;
    rocksdb_write(self->database, self->writing, self->batch, &problem);
    rocksdb_writebatch_clear(self->batch);
    return check(self, "write to", problem);
}

corf_status disk_write(disk *self, const disk_entry *entries, size_t count)
{
    for (const disk_entry *entry = entries; entry < entries + count; entry++) {
        if (entry->value.owner != NULL)
            rocksdb_writebatch_put(self->batch, entry->key, strlen(entry->key), entry->value.data,
                                   entry->value.size);
        else
            rocksdb_writebatch_delete(self->batch, entry->key, strlen(entry->key));
    }
    return write_batch(self);
}

corf_status disk_erase(disk *self)
{
    rocksdb_writebatch_delete_range(self->batch, "", 0, "\xff", 1);
    return write_batch(self);
}
