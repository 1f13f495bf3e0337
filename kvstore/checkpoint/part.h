/* One part of a checkpoint: a RocksDB database with a single table file, never written again.
 *
 * A key is the table's number (u32) and a running number (u64), big-endian. Its value is a piece
 * of a snapshot. The manifest has a checksum of each file, so blocks have none of their own. A part
 * with no pieces has no files. One thread at a time may use a writer or a reader. */
#ifndef CORF_KVSTORE_CHECKPOINT_PART_H
#define CORF_KVSTORE_CHECKPOINT_PART_H

#include "common/checkpoint_folder.h"

/* The files of a part, as a manifest lists them. It points into itself, so is not to be copied. */
enum { PART_MAX_FILES = 8 };
typedef struct part_files {
    size_t count;
    Checkpoint__File *list[PART_MAX_FILES];
    Checkpoint__File files[PART_MAX_FILES];
    char names[PART_MAX_FILES][NAME_MAX + 1];
} part_files;

typedef struct part_writer part_writer;

/* Begins a part in the folder of a partial checkpoint or of a rescue, which need not exist yet. */
corf_status part_writer_open(const char *folder, uint32_t part, part_writer **made);

/* Tables come in ascending order. After a failure, only free the writer. */
corf_status part_writer_put(part_writer *self, uint32_t table, const void *piece, size_t size);

/* On success the part is on disk under its own name, in place of any earlier attempt. */
corf_status part_writer_finish(part_writer *self, part_files *written);

/* Removes what an unfinished writer has written. Takes NULL. */
void part_writer_free(part_writer *self);

typedef struct part_piece {
    uint32_t table;
    const void *bytes; /* valid until the next call on the reader */
    size_t size;
} part_piece;

typedef struct part_reader part_reader;

/* For a part of a complete checkpoint that has passed checkpoint_check_contents(). Reading begins
 * at the first piece of `first_table` or a later one. Nothing is written to the folder. */
corf_status part_reader_open(const char *folder, const Checkpoint__Part *part, uint32_t first_table,
                             part_reader **made);

/* Gives pieces in the order written, then CORF_DONE. */
corf_status part_reader_next(part_reader *self, part_piece *piece);

/* Takes NULL. */
void part_reader_free(part_reader *self);

#endif
