#include "tools/io/archive.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* A source that owns another handle on the file, or NULL with `error` set. */
static zip_source_t *share(file *from, zip_error_t *error)
{
    file copy;
    zip_error_set(error, ZIP_ER_OPEN, 0);
    if (file_share(from, &copy) != CORF_OK)
        return NULL;
    lseek(copy.fd, 0, SEEK_SET);
    FILE *stream = fdopen(copy.fd, "rb");
    if (stream == NULL) {
        file_close(&copy);
        return NULL;
    }
    zip_source_t *made = zip_source_filep_create(stream, 0, -1, error);
    if (made == NULL)
        fclose(stream);
    return made;
}

corf_status archive_open(file *input, zip_t **archive)
{
    zip_error_t error;
    zip_error_init(&error);
    zip_source_t *bytes = share(input, &error);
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
    zip_int64_t got = zip_fread(member, bytes, size);
    if (got < 0)
        return fail(CORF_CORRUPT, "%s", zip_file_strerror(member));
    if ((size_t)got < size)
        return fail(CORF_CORRUPT, "the member is cut short");
    return CORF_OK;
}

static corf_status copy_member(const task *job, zip_file_t *member, uint64_t size, char *chunk,
                               file *spool)
{
    for (;;) {
        TRY(task_progress(job, "unpacking", spool->size, size));
        zip_int64_t got = zip_fread(member, chunk, FILE_BUFFER_BYTES);
        if (got == 0)
            return file_flush(spool);
        if (got < 0)
            return fail(CORF_CORRUPT, "offset %" PRIu64 " or before: %s", spool->size,
                        zip_file_strerror(member));
        TRY(file_append(spool, chunk, (size_t)got));
    }
}

corf_status archive_extract(const task *job, zip_t *archive, uint64_t index, file *spool)
{
    TRY(file_spool(job, spool));
    zip_stat_t about;
    zip_file_t *member = NULL;
    if (zip_stat_index(archive, index, 0, &about) == 0)
        member = zip_fopen_index(archive, index, 0);
    if (member == NULL)
        return fail(CORF_CORRUPT, "%s", zip_strerror(archive));
    char *chunk = malloc(FILE_BUFFER_BYTES);
    corf_status status =
        chunk == NULL ? fail_no_memory() : copy_member(job, member, about.size, chunk, spool);
    free(chunk);
    zip_fclose(member);
    return status;
}

/* libzip writes only to paths and to sources, and the output has no path yet. */
typedef struct destination {
    const task *job;
    file *out;
    uint64_t position, expected_size;
    failure failed;
    zip_error_t error;
} destination;

static zip_int64_t write_some(destination *self, const void *bytes, size_t size)
{
    corf_status status = task_progress(self->job, "packing", self->position, self->expected_size);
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

static zip_int64_t serve(void *context, void *data, zip_uint64_t size, zip_source_cmd_t command)
{
    destination *self = context;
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
    default:
        return 0; /* there is nothing to read, and the caller commits or discards the file */
    }
}

static bool add_member(zip_t *archive, const archive_member *member)
{
    zip_source_t *bytes = share(member->content, zip_get_error(archive));
    zip_int64_t index = bytes == NULL ? -1 : zip_file_add(archive, member->name, bytes, 0);
    if (index < 0) {
        zip_source_free(bytes);
        return false;
    }
    return zip_set_file_compression(archive, (zip_uint64_t)index, ZIP_CM_STORE, 0) == 0;
}

corf_status archive_write(const task *job, const archive_member *members, size_t count, file *out)
{
    destination to = {.job = job, .out = out};
    for (size_t i = 0; i < count; i++) {
        TRY(file_flush(members[i].content));
        to.expected_size += members[i].content->size;
    }
    zip_source_t *sink = zip_source_function_create(serve, &to, NULL);
    zip_t *archive = sink == NULL ? NULL : zip_open_from_source(sink, ZIP_TRUNCATE, NULL);
    if (archive == NULL) {
        zip_source_free(sink);
        return fail_no_memory();
    }
    bool added = true;
    for (size_t i = 0; added && i < count; i++)
        added = add_member(archive, &members[i]);
    if (!added || zip_close(archive) != 0) {
        failure_keep(&to.failed, fail(CORF_IO, "cannot write: %s", zip_strerror(archive)));
        zip_discard(archive);
    }
    return failure_raise(&to.failed);
}
