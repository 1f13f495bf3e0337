#include "tools/io/bytes/archive.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Returns a libzip source that owns another handle on the file, or NULL with `error` set. */
static zip_source_t *source_of_file(file *from, zip_error_t *error)
{
    file handle;
    zip_error_set(error, ZIP_ER_OPEN, 0);
    if (file_share(from, &handle) != CORF_OK)
        return NULL;
    lseek(handle.fd, 0, SEEK_SET);
    FILE *stream = fdopen(handle.fd, "rb");
    if (stream == NULL) {
        file_close(&handle);
        return NULL;
    }
    zip_source_t *source = zip_source_filep_create(stream, 0, -1, error);
    if (source == NULL)
        fclose(stream);
    return source;
}

corf_status archive_open(file *input, zip_t **archive)
{
    zip_error_t error;
    zip_error_init(&error);
    zip_source_t *bytes = source_of_file(input, &error);
    *archive = bytes == NULL ? NULL : zip_open_from_source(bytes, ZIP_RDONLY, &error);
    corf_status status = CORF_OK;
    if (*archive == NULL) {
        zip_source_free(bytes);
        status = fail(CORF_CORRUPT,
                      "offset %" PRIu64 ": no list of members ends here, so the file may be cut "
                      "short (%s)",
                      input->size, zip_error_strerror(&error));
    }
    zip_error_fini(&error);
    return status;
}

corf_status archive_read(zip_file_t *member, void *bytes, size_t size)
{
    zip_int64_t length = zip_fread(member, bytes, size);
    if (length < 0)
        return fail(CORF_CORRUPT, "%s", zip_file_strerror(member));
    if ((size_t)length < size)
        return fail(CORF_CORRUPT, "the member is cut short");
    return CORF_OK;
}

static corf_status copy_member(const io_task *task, zip_file_t *member, uint64_t size, char *buffer,
                               file *spool)
{
    for (;;) {
        TRY(task_progress(task, "unpacking", spool->size, size));
        zip_int64_t length = zip_fread(member, buffer, FILE_BUFFER_BYTES);
        if (length == 0)
            return file_flush(spool);
        if (length < 0)
            return fail(CORF_CORRUPT, "offset %" PRIu64 " or before: %s", spool->size,
                        zip_file_strerror(member));
        TRY(file_append(spool, buffer, (size_t)length));
    }
}

corf_status archive_extract(const io_task *task, zip_t *archive, uint64_t index, file *spool)
{
    TRY(file_spool(task, spool));
    zip_stat_t info;
    zip_file_t *member = NULL;
    if (zip_stat_index(archive, index, 0, &info) == 0)
        member = zip_fopen_index(archive, index, 0);
    if (member == NULL)
        return fail(CORF_CORRUPT, "%s", zip_strerror(archive));
    char *buffer = malloc(FILE_BUFFER_BYTES);
    corf_status status =
        buffer == NULL ? fail_no_memory() : copy_member(task, member, info.size, buffer, spool);
    free(buffer);
    zip_fclose(member);
    return status;
}

/* libzip writes only to paths and to sources, and the output has no path yet. */
typedef struct archive_writer {
    const io_task *task;
    file *out;
    uint64_t position, expected_size;
    failure failed;
    zip_error_t error;
} archive_writer;

static zip_int64_t write_some(archive_writer *self, const void *bytes, size_t size)
{
    corf_status status = task_progress(self->task, "packing", self->position, self->expected_size);
    if (status == CORF_OK && self->position == self->out->size)
        status = file_append(self->out, bytes, size);
    else if (status == CORF_OK)
        status = file_write_at(self->out, self->position, bytes, size);
    if (status != CORF_OK) {
        failure_keep(&self->failed, status);
        zip_error_set(&self->error, ZIP_ER_WRITE, 0);
        return -1;
    }
    self->position += size;
    return (zip_int64_t)size;
}

static zip_int64_t handle_command(void *context, void *data, zip_uint64_t size,
                                  zip_source_cmd_t command)
{
    archive_writer *self = context;
    zip_int64_t position;
    switch (command) {
    case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_WRITABLE;
    case ZIP_SOURCE_STAT:
        zip_stat_init(data);
        ((zip_stat_t *)data)->valid = ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
    case ZIP_SOURCE_WRITE:
        return write_some(self, data, size);
    case ZIP_SOURCE_TELL_WRITE:
        return (zip_int64_t)self->position;
    case ZIP_SOURCE_SEEK_WRITE:
        position = zip_source_seek_compute_offset(self->position, self->out->size, data, size,
                                                  &self->error);
        self->position = (uint64_t)position;
        return position < 0 ? -1 : 0;
    case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&self->error, data, size);
    /* There is nothing to read, and our caller commits or discards the file. */
    default:
        return 0;
    }
}

static bool add_member(zip_t *archive, const archive_member *member)
{
    zip_source_t *bytes = source_of_file(member->content, zip_get_error(archive));
    zip_int64_t index = bytes == NULL ? -1 : zip_file_add(archive, member->name, bytes, 0);
    if (index < 0) {
        zip_source_free(bytes);
        return false;
    }
    return zip_set_file_compression(archive, (zip_uint64_t)index, ZIP_CM_STORE, 0) == 0;
}

corf_status archive_write(const io_task *task, const archive_member *members, size_t count,
                          file *out)
{
    ASSERT(out->size == 0);
    archive_writer writer = {.task = task, .out = out};
    for (size_t i = 0; i < count; i++) {
        TRY(file_flush(members[i].content));
        writer.expected_size += members[i].content->size;
    }
    zip_source_t *sink = zip_source_function_create(handle_command, &writer, NULL);
    zip_t *archive = sink == NULL ? NULL : zip_open_from_source(sink, ZIP_TRUNCATE, NULL);
    if (archive == NULL) {
        zip_source_free(sink);
        return fail_no_memory();
    }
    bool added = true;
    for (size_t i = 0; added && i < count; i++)
        added = add_member(archive, &members[i]);
    if (!added || zip_close(archive) != 0) {
        failure_keep(&writer.failed, fail(CORF_IO, "cannot write: %s", zip_strerror(archive)));
        zip_discard(archive);
    }
    return failure_raise(&writer.failed);
}
