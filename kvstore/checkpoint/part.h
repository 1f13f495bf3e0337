/* One part of a checkpoint, which one shard has written: a RocksDB database with a single table
 * file, never written again.
 *
 * A key is the table's number (u32) and a running number (u64), big-endian. Its value is a chunk
 * of a snapshot. The manifest has a checksum of each file, so blocks have none of their own. A part
 * with no chunks has no files. One thread at a time may use a writer or a reader. */
#pragma once

#include "common/checkpoint/manifest.h"

/* The files of a part, as a manifest lists them. It points into itself, so do not copy it. */
enum { PART_MAX_FILES = 8 };
typedef struct part_files {
    size_t count;
    Checkpoint__File *list[PART_MAX_FILES];
    Checkpoint__File files[PART_MAX_FILES];
    char names[PART_MAX_FILES][NAME_MAX + 1];
} part_files;

typedef struct part_writer part_writer;

/* Begins a part in the folder of a partial checkpoint or of a rescue, which need not exist yet. */
corf_status part_writer_open(const char *folder, uint32_t part, part_writer **result);

/* Tables come in ascending order. After a failure, only free the writer. */
corf_status part_writer_put(part_writer *self, uint32_t table, const void *chunk, size_t size);

/* On success the part is on disk under its own name, in place of any earlier attempt. */
corf_status part_writer_finish(part_writer *self, part_files *files);

/* Removes what an unfinished writer has written. Takes NULL. */
void part_writer_free(part_writer *self);

typedef struct part_chunk {
    uint32_t table;
    const void *bytes; /* valid until the next call on the reader */
    size_t size;
} part_chunk;

typedef struct part_reader part_reader;

/* The part must be of a complete checkpoint, and have passed checkpoint_check_contents(). Reading
 * begins at the first chunk of `first_table` or a later one. Nothing is written to the folder. */
corf_status part_reader_open(const char *folder, const Checkpoint__Part *part, uint32_t first_table,
                             part_reader **result);

/* Gives chunks in the order written, then CORF_DONE. */
corf_status part_reader_next(part_reader *self, part_chunk *chunk);

/* Takes NULL. */
void part_reader_free(part_reader *self);
