#include "bench/command/transport.h"

#include "bench/command/baseline.h"
#include "bench/command/keys.h"

#include <dirent.h>
#include <errno.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

static corf_status count_tcp_bytes(int64_t *bytes)
{
    DIR *files = opendir("/proc/self/fd");
    if (!files)
        return bench_fail(CORF_IO, "cannot read /proc/self/fd: %s", strerror(errno));
    *bytes = 0;
    for (const struct dirent *file; (file = readdir(files));) {
        struct tcp_info info = {0};
        socklen_t size = sizeof info;
        int number = (int)strtol(file->d_name, NULL, 10);
        if (getsockopt(number, IPPROTO_TCP, TCP_INFO, &info, &size) == 0)
            *bytes += (int64_t)(info.tcpi_bytes_acked + info.tcpi_bytes_received);
    }
    closedir(files);
    return CORF_OK;
}

corf_status observe_transport(const bench *bench, transport_kind *kind)
{
    static uint64_t keys[STEP_KEYS];
    static float values[STEP_KEYS];
    for (size_t i = 0; i < STEP_KEYS; i++)
        keys[i] = key_of_rank(i);
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.dim = 1;
    corf_table *table;
    TRY(corf_sparse_table(bench->comm, "probe", &options, &table));

    int64_t before = 0, after = 0;
    TRY(count_tcp_bytes(&before));
    TRY(corf_pull_sparse(table, keys, STEP_KEYS, values));
    TRY(count_tcp_bytes(&after));
    *kind = after - before >= (int64_t)sizeof keys / 2 ? OVER_TCP : OVER_SHARED_MEMORY;
    return CORF_OK;
}
