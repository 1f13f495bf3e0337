#include "kvstore/checkpoint/part.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "kvstore/tier/rocksdb_rows.h"

enum { NO_CHECKSUM = 0, FORMAT_VERSION = 5 };

enum { KEY_SIZE = sizeof(uint32_t) + sizeof(uint64_t) };

typedef struct database_key {
    char bytes[KEY_SIZE];
} database_key;

/* Both are big-endian, so that RocksDB's order is that of the tables, and then of the numbers. */
static database_key key_of(uint32_t table, uint64_t number)
{
    database_key key;
    table = htobe32(table);
    number = htobe64(number);
    memcpy(key.bytes, &table, sizeof table);
    memcpy(key.bytes + sizeof table, &number, sizeof number);
    return key;
}

static uint32_t table_of(const char bytes[KEY_SIZE])
{
    uint32_t table;
    memcpy(&table, bytes, sizeof table);
    return be32toh(table);
}

struct part_writer {
    file_path checkpoint, folder;
    file_path draft; /* unique to this attempt, since an evicted server may still be writing */
    file_path table_file;
    rocksdb_options_t *options;
    rocksdb_sstfilewriter_t *table; /* from the first chunk on */
    file_hasher *hasher;
    uint64_t table_size, table_hash; /* once the table file is finished */
    uint64_t count;
    part_files *files;
};

struct part_reader {
    file_path folder;
    rocksdb_t *database;
    rocksdb_readoptions_t *reading;
    rocksdb_iterator_t *cursor;
    bool begun;
};

static rocksdb_options_t *make_options(void)
{
    rocksdb_options_t *options = options_for_rows();
    rocksdb_block_based_table_options_t *format = rocksdb_block_based_options_create();
    rocksdb_block_based_options_set_no_block_cache(format, true);
    rocksdb_block_based_options_set_block_size(format, 64 * KIB);
    rocksdb_block_based_options_set_checksum(format, NO_CHECKSUM);
    rocksdb_block_based_options_set_format_version(format, FORMAT_VERSION);
    rocksdb_options_set_block_based_table_factory(options, format);
    rocksdb_block_based_options_destroy(format);
    rocksdb_options_set_disable_auto_compactions(options, true);
    rocksdb_options_set_max_file_opening_threads(options, 1);
    rocksdb_options_set_manifest_preallocation_size(options, 0);
    rocksdb_options_set_advise_random_on_open(options, false);
    return options;
}

static corf_status name_folders(part_writer *self, const char *folder, uint32_t part)
{
    uint64_t attempt;
    if (getrandom(&attempt, sizeof attempt, 0) != sizeof attempt)
        return files_fail("draw a name in", folder);
    TRY(files_path(&self->checkpoint, "%s", folder));
    TRY(checkpoint_part_in(&self->folder, folder, part));
    TRY(files_path(&self->draft, "%s.%016" PRIx64, self->folder.text, attempt));
    return files_path(&self->table_file, "%s/chunks", self->draft.text);
}

corf_status part_writer_open(const char *folder, uint32_t part, part_writer **result)
{
    part_writer *self = calloc(1, sizeof *self);
    if (self == NULL)
        return fail_no_memory();
    corf_status status = name_folders(self, folder, part);
    if (status != CORF_OK) {
        free(self);
        return status;
    }
    self->options = make_options();
    *result = self;
    return CORF_OK;
}

static corf_status begin_table(part_writer *self)
{
    TRY(files_make_folder(self->draft.text));
    rocksdb_envoptions_t *environment = rocksdb_envoptions_create();
    self->table = rocksdb_sstfilewriter_create(environment, self->options);
    rocksdb_envoptions_destroy(environment);
    char *message = NULL;
    rocksdb_sstfilewriter_open(self->table, self->table_file.text, &message);
    TRY(rocksdb_status("cannot write", self->folder.text, message));
    return file_hasher_open(self->table_file.text, &self->hasher);
}

corf_status part_writer_put(part_writer *self, uint32_t table, const void *chunk, size_t size)
{
    if (self->table == NULL)
        TRY(begin_table(self));
    database_key next = key_of(table, self->count++);
    char *message = NULL;
    rocksdb_sstfilewriter_put(self->table, next.bytes, KEY_SIZE, chunk, size, &message);
    TRY(rocksdb_status("cannot write", self->folder.text, message));
    /* Hash it now, because RocksDB soon drops what it has written from the page cache. */
    return file_hasher_read(self->hasher, NULL);
}

static corf_status make_database(part_writer *self)
{
    TRY(check_room_for_log(self->draft.text));
    char *message = NULL;
    rocksdb_options_set_create_if_missing(self->options, true);
    rocksdb_t *database = rocksdb_open(self->options, self->draft.text, &message);
    TRY(rocksdb_status("cannot write", self->folder.text, message));
    rocksdb_ingestexternalfileoptions_t *ingestion = rocksdb_ingestexternalfileoptions_create();
    rocksdb_ingestexternalfileoptions_set_move_files(ingestion, true);
    /* Otherwise the file, which is hashed already, might be changed. */
    rocksdb_ingestexternalfileoptions_set_allow_global_seqno(ingestion, false);
    const char *file = self->table_file.text;
    rocksdb_ingest_external_file(database, &file, 1, ingestion, &message);
    rocksdb_ingestexternalfileoptions_destroy(ingestion);
    rocksdb_close(database);
    return rocksdb_status("cannot write", self->folder.text, message);
}

/* Lists a file that reading needs, and removes any other: logs, locks and options. A name that
 * begins with .nfs is a removed file that the NFS client has yet to let go of. */
static corf_status keep_if_needed(void *context, const char *folder, const char *name)
{
    part_writer *self = context;
    part_files *files = self->files;
    file_path path;
    TRY(files_path(&path, "%s/%s", folder, name));
    if (strstr(name, ".nfs") == name)
        return CORF_OK;
    const char *dot = strrchr(name, '.');
    bool is_table = dot != NULL && strcmp(dot, ".sst") == 0;
    if (!is_table && strcmp(name, "CURRENT") != 0 && strstr(name, "MANIFEST-") != name)
        return files_remove(path.text);
    if (files->count == PART_MAX_FILES)
        return fail(CORF_IO, "%s has more files than RocksDB should have made", folder);

    size_t at = files->count++;
    Checkpoint__File *file = files->list[at] = &files->files[at];
    checkpoint__file__init(file);
    snprintf(files->names[at], sizeof files->names[at], "%s", name);
    file->name = files->names[at];
    file->size = self->table_size;
    file->hash = self->table_hash;
    if (!is_table)
        TRY(files_hash(path.text, NULL, &file->size, &file->hash));
    return files_sync(path.text);
}

/* Ingesting removes the file's first name, which NFS cannot do while anything has it open. */
static corf_status close_table(part_writer *self)
{
    char *message = NULL;
    rocksdb_sstfilewriter_finish(self->table, &message);
    TRY(rocksdb_status("cannot write", self->folder.text, message));
    TRY(file_hasher_read(self->hasher, NULL));
    file_hasher_result(self->hasher, &self->table_size, &self->table_hash);
    file_hasher_free(self->hasher);
    self->hasher = NULL;
    return CORF_OK;
}

corf_status part_writer_finish(part_writer *self, part_files *files)
{
    self->files = files;
    files->count = 0;
    if (self->table == NULL)
        return CORF_OK;
    TRY(close_table(self));
    TRY(make_database(self));
    TRY(files_each(self->draft.text, keep_if_needed, self));
    TRY(files_sync(self->draft.text));
    TRY(files_remove(self->folder.text));
    TRY(files_rename(self->draft.text, self->folder.text));
    return files_sync(self->checkpoint.text);
}

void part_writer_free(part_writer *self)
{
    if (self == NULL)
        return;
    file_hasher_free(self->hasher);
    if (self->table != NULL)
        rocksdb_sstfilewriter_destroy(self->table);
    rocksdb_options_destroy(self->options);
    files_remove(self->draft.text); /* what stays goes with the partial checkpoint */
    free(self);
}

static corf_status open_database(part_reader *self, uint32_t first_table)
{
    char *message = NULL;
    rocksdb_options_t *options = make_options();
    self->database = rocksdb_open_for_read_only(options, self->folder.text, false, &message);
    rocksdb_options_destroy(options);
    TRY(rocksdb_status("cannot read", self->folder.text, message));
    self->reading = rocksdb_readoptions_create();
    self->cursor = rocksdb_create_iterator(self->database, self->reading);
    database_key first = key_of(first_table, 0);
    rocksdb_iter_seek(self->cursor, first.bytes, KEY_SIZE);
    return CORF_OK;
}

corf_status part_reader_open(const char *folder, const Checkpoint__Part *part, uint32_t first_table,
                             part_reader **result)
{
    part_reader *self = calloc(1, sizeof *self);
    if (self == NULL)
        return fail_no_memory();
    corf_status status = files_path(&self->folder, "%s", folder);
    if (status == CORF_OK && part->n_files > 0)
        status = open_database(self, first_table);
    if (status == CORF_OK)
        *result = self;
    else
        part_reader_free(self);
    return status;
}

corf_status part_reader_next(part_reader *self, part_chunk *chunk)
{
    if (self->cursor == NULL)
        return CORF_DONE;
    if (self->begun && rocksdb_iter_valid(self->cursor))
        rocksdb_iter_next(self->cursor);
    self->begun = true;
    if (!rocksdb_iter_valid(self->cursor)) {
        char *message = NULL;
        rocksdb_iter_get_error(self->cursor, &message);
        return message == NULL ? CORF_DONE
                               : rocksdb_status("cannot read", self->folder.text, message);
    }
    size_t size;
    const char *key = rocksdb_iter_key(self->cursor, &size);
    if (size != KEY_SIZE)
        return fail(CORF_CORRUPT, "%s is not a part of a checkpoint", self->folder.text);
    chunk->table = table_of(key);
    chunk->bytes = rocksdb_iter_value(self->cursor, &chunk->size);
    return CORF_OK;
}

void part_reader_free(part_reader *self)
{
    if (self == NULL)
        return;
    if (self->database != NULL) {
        rocksdb_iter_destroy(self->cursor);
        rocksdb_readoptions_destroy(self->reading);
        rocksdb_close(self->database);
    }
    free(self);
}
