#include "tools/io/bytes/gzip.h"

#include <inttypes.h>
#include <stdlib.h>
#include <zlib.h>

enum { GZIP_WINDOW = MAX_WBITS + 16, GZIP_MEMORY_LEVEL = 8 };

typedef struct gzip_stream {
    z_stream stream;
    uint64_t offset;
    uint8_t input[FILE_BUFFER_BYTES], output[FILE_BUFFER_BYTES];
} gzip_stream;

/* Gives the stream input, unless the file has ended, and room for its output. */
static corf_status prime(gzip_stream *self, const file *from)
{
    self->stream.next_out = self->output;
    self->stream.avail_out = sizeof self->output;
    if (self->stream.avail_in > 0)
        return CORF_OK;
    size_t size = MIN(from->size - self->offset, sizeof self->input);
    TRY(file_read_at(from, self->offset, self->input, size));
    self->offset += size;
    self->stream.next_in = self->input;
    self->stream.avail_in = (uInt)size;
    return CORF_OK;
}

static corf_status drain(const gzip_stream *self, file *to)
{
    return file_append(to, self->output, sizeof self->output - self->stream.avail_out);
}

static corf_status inflate_all(const io_task *task, gzip_stream *self, const file *from, file *to)
{
    for (;;) {
        TRY(task_progress(task, "unpacking", self->offset, from->size));
        TRY(prime(self, from));
        int result = inflate(&self->stream, Z_NO_FLUSH);
        uint64_t offset = self->offset - self->stream.avail_in;
        if (result == Z_MEM_ERROR)
            return fail_no_memory();
        if (result != Z_OK && result != Z_STREAM_END)
            return fail(CORF_CORRUPT, "offset %" PRIu64 ": the gzip data is %s", offset,
                        result == Z_BUF_ERROR ? "cut short" : "damaged");
        TRY(drain(self, to));
        if (result == Z_STREAM_END && offset == from->size)
            return CORF_OK;
        if (result == Z_STREAM_END)
            inflateReset(&self->stream);
    }
}

corf_status gzip_unpack(const io_task *task, file *from, file *to)
{
    gzip_stream *self = calloc(1, sizeof *self);
    if (self == NULL || inflateInit2(&self->stream, GZIP_WINDOW) != Z_OK) {
        free(self);
        return fail_no_memory();
    }
    corf_status status = inflate_all(task, self, from, to);
    inflateEnd(&self->stream);
    free(self);
    return status;
}

static corf_status deflate_all(const io_task *task, gzip_stream *self, const file *from, file *to)
{
    for (int result = Z_OK; result != Z_STREAM_END;) {
        TRY(task_progress(task, "packing", self->offset, from->size));
        TRY(prime(self, from));
        result = deflate(&self->stream, self->offset == from->size ? Z_FINISH : Z_NO_FLUSH);
        TRY(drain(self, to));
    }
    return CORF_OK;
}

corf_status gzip_pack(const io_task *task, file *from, file *to)
{
    TRY(file_flush(from));
    gzip_stream *self = calloc(1, sizeof *self);
    /* Digits of floats hardly repeat, so a longer search would gain little. */
    if (self == NULL || deflateInit2(&self->stream, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW,
                                     GZIP_MEMORY_LEVEL, Z_DEFAULT_STRATEGY) != Z_OK) {
        free(self);
        return fail_no_memory();
    }
    corf_status status = deflate_all(task, self, from, to);
    deflateEnd(&self->stream);
    free(self);
    return status;
}
