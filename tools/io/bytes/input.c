#include "tools/io/bytes/input.h"

#include "tools/io/bytes/gzip.h"

#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { READ_BYTES = 16 * KIB, PIPE_POLL_MILLISECONDS = 100 };

typedef corf_status filter(const io_task *task, file *from, file *to);

/* Replaces the input by a spool that holds what the filter makes of it. */
static corf_status replace(const io_task *task, file *input, filter *convert)
{
    file spool;
    corf_status status = file_spool(task, &spool);
    if (status == CORF_OK)
        status = convert(task, input, &spool);
    if (status == CORF_OK)
        status = file_flush(&spool);
    file_close(input);
    *input = spool;
    return status;
}

static corf_status drain_pipe(const io_task *task, file *from, file *to)
{
    for (;;) {
        TRY(task_progress(task, "unpacking", to->size, 0));
        struct pollfd readable = {.fd = from->fd, .events = POLLIN};
        if (poll(&readable, 1, PIPE_POLL_MILLISECONDS) <= 0)
            continue;
        char buffer[READ_BYTES];
        ssize_t length = read(from->fd, buffer, sizeof buffer);
        if (length == 0)
            return CORF_OK;
        if (length > 0)
            TRY(file_append(to, buffer, (size_t)length));
        else if (errno != EINTR && errno != EAGAIN)
            return file_fail(from, "read");
    }
}

corf_status input_open(const io_task *task, const char *path, file *input)
{
    int fd = strcmp(path, "-") == 0 ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                    : open(path, O_RDONLY | O_CLOEXEC);
    struct stat info;
    bool is_open = fd >= 0 && fstat(fd, &info) == 0;
    *input = (file){.fd = fd, .size = is_open ? (uint64_t)info.st_size : 0};
    if (!is_open)
        return file_fail(input, "open");
    if (!S_ISREG(info.st_mode) || lseek(input->fd, 0, SEEK_CUR) != 0)
        TRY(replace(task, input, drain_pipe));
    if (file_starts_with(input, GZIP_MAGIC))
        TRY(replace(task, input, gzip_unpack));
    return CORF_OK;
}

static const char *wide_encoding(const file *input)
{
    uint8_t start[4];
    if (file_read_at(input, 0, start, sizeof start) != CORF_OK)
        return NULL;
    if (memcmp(start, "\xff\xfe\0\0", 4) == 0 || memcmp(start, "\0\0\xfe\xff", 4) == 0)
        return "UTF-32";
    if (memcmp(start, "\xff\xfe", 2) == 0 || memcmp(start, "\xfe\xff", 2) == 0)
        return "UTF-16";
    /* Without a byte-order mark, ASCII shows by its zero bytes. */
    if (start[0] != 0 && start[1] == 0 && start[2] != 0 && start[3] == 0)
        return "UTF-16LE";
    if (start[0] == 0 && start[1] != 0 && start[2] == 0 && start[3] != 0)
        return "UTF-16BE";
    return NULL;
}

static corf_status convert_all(const io_task *task, iconv_t converter, const file *from, file *to)
{
    for (uint64_t offset = 0; offset < from->size;) {
        char wide[READ_BYTES];
        char narrow[2 * READ_BYTES];
        size_t size = MIN(from->size - offset, sizeof wide);
        TRY(task_progress(task, "unpacking", offset, from->size));
        TRY(file_read_at(from, offset, wide, size));
        char *input = wide;
        char *out = narrow;
        size_t room = sizeof narrow;
        /* iconv() stops before a character that is bad, or that the chunk cuts in two. */
        iconv(converter, &input, &size, &out, &room);
        if (input == wide)
            return fail(CORF_CORRUPT, "offset %" PRIu64 ": this is not valid %s", offset,
                        wide_encoding(from));
        offset += (uint64_t)(input - wide);
        TRY(file_append(to, narrow, (size_t)(out - narrow)));
    }
    return CORF_OK;
}

static corf_status to_utf8(const io_task *task, file *from, file *to)
{
    iconv_t converter = iconv_open("UTF-8", wide_encoding(from));
    if ((intptr_t)converter == -1)
        return file_fail(from, "convert the text to UTF-8");
    corf_status status = convert_all(task, converter, from, to);
    iconv_close(converter);
    return status;
}

corf_status input_to_utf8(const io_task *task, file *input)
{
    return wide_encoding(input) == NULL ? CORF_OK : replace(task, input, to_utf8);
}
