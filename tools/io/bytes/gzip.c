#include "tools/io/gzip.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum { GZIP_WINDOW = MAX_WBITS + 16, GZIP_MEMORY_LEVEL = 8 };

typedef struct pump {
    z_stream stream;
    uint64_t offset;
    uint8_t in[FILE_BUFFER_BYTES], out[FILE_BUFFER_BYTES];
} pump;

bool gzip_recognise(const file *input)
{
    uint8_t magic[3];
    return file_read_at(input, 0, magic, sizeof magic) == CORF_OK &&
           memcmp(magic, "\x1f\x8b\x08", sizeof magic) == 0;
}

/* Gives the stream input, unless the file has ended, and room for its output. */
static corf_status prime(pump *self, const file *from)
{
    self->stream.next_out = self->out;
    self->stream.avail_out = sizeof self->out;
    if (self->stream.avail_in > 0)
        return CORF_OK;
    size_t size = MIN(from->size - self->offset, sizeof self->in);
    TRY(file_read_at(from, self->offset, self->in, size));
    self->offset += size;
    self->stream.next_in = self->in;
    self->stream.avail_in = (uInt)size;
    return CORF_OK;
}

static corf_status drain(const pump *self, file *to)
{
    return file_append(to, self->out, sizeof self->out - self->stream.avail_out);
}

static corf_status inflate_all(const task *job, pump *self, const file *from, file *to)
{
    for (;;) {
        TRY(task_progress(job, "unpacking", self->offset, from->size));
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

corf_status gzip_unpack(const task *job, file *from, file *to)
{
    pump *self = calloc(1, sizeof *self);
    if (self == NULL || inflateInit2(&self->stream, GZIP_WINDOW) != Z_OK) {
        free(self);
        return fail_no_memory();
    }
    corf_status status = inflate_all(job, self, from, to);
    inflateEnd(&self->stream);
    free(self);
    return status;
}

static corf_status deflate_all(const task *job, pump *self, const file *from, file *to)
{
    for (int result = Z_OK; result != Z_STREAM_END;) {
        TRY(task_progress(job, "packing", self->offset, from->size));
        TRY(prime(self, from));
        result = deflate(&self->stream, self->offset == from->size ? Z_FINISH : Z_NO_FLUSH);
        TRY(drain(self, to));
    }
    return CORF_OK;
}

corf_status gzip_pack(const task *job, file *from, file *to)
{
    TRY(file_flush(from));
    pump *self = calloc(1, sizeof *self);
    /* Digits of floats hardly repeat, so a longer search would gain little. */
    if (self == NULL || deflateInit2(&self->stream, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW,
                                     GZIP_MEMORY_LEVEL, Z_DEFAULT_STRATEGY) != Z_OK) {
        free(self);
        return fail_no_memory();
    }
    corf_status status = deflate_all(job, self, from, to);
    deflateEnd(&self->stream);
    free(self);
    return status;
}
