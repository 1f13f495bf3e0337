#include "bench/command/workloads.h"

#include "bench/command/baseline.h"
#include "bench/command/race.h"

#include <errno.h>
#include <netinet/in.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { TRIPS = 1000 };

typedef struct latency_workload {
    corf_table *table;
    int near, far;
} latency_workload;

static void *echo(void *context)
{
    const latency_workload *self = context;
    float row[NARROW];
    while (recv(self->far, row, sizeof row, MSG_WAITALL) == sizeof row)
        send(self->far, row, sizeof row, MSG_NOSIGNAL);
    return NULL;
}

static corf_status fail_to_echo(int error)
{
    return bench_fail(CORF_IO, "cannot echo over loopback TCP: %s", strerror(error));
}

static corf_status connect_ends(latency_workload *self)
{
    struct sockaddr_in place = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *address = (struct sockaddr *)&place;
    socklen_t size = sizeof place;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (listener < 0)
        return fail_to_echo(errno);
    self->near = socket(AF_INET, SOCK_STREAM, 0);
    if (self->near >= 0 && bind(listener, address, size) == 0 && listen(listener, 1) == 0 &&
        getsockname(listener, address, &size) == 0 && connect(self->near, address, size) == 0)
        self->far = accept(listener, NULL, NULL);
    corf_status status = self->far < 0 ? fail_to_echo(errno) : CORF_OK;
    close(listener);
    return status;
}

static corf_status baseline_round(void *context)
{
    const latency_workload *self = context;
    float row[NARROW] = {0};
    for (int trip = 0; trip < TRIPS; trip++)
        if (send(self->near, row, sizeof row, MSG_NOSIGNAL) != sizeof row ||
            recv(self->near, row, sizeof row, MSG_WAITALL) != sizeof row)
            return fail_to_echo(errno);
    return CORF_OK;
}

static corf_status corf_round(void *context)
{
    const latency_workload *self = context;
    for (uint64_t key = 0; key < TRIPS; key++) {
        float row[NARROW];
        TRY(corf_pull_sparse(self->table, &key, 1, row));
        if (row[0] != (float)key + 1)
            return bench_fail(CORF_CORRUPT, "key %d has %g where %d was expected", (int)key, row[0],
                              (int)key + 1);
    }
    return CORF_OK;
}

static corf_status race_with_echo(const bench *bench, latency_workload *self, measurement *result)
{
    uint64_t keys[TRIPS];
    float rows[TRIPS][NARROW] = {0};
    for (uint64_t key = 0; key < TRIPS; key++) {
        keys[key] = key;
        rows[key][0] = (float)key + 1;
    }
    TRY(make_sparse_table(bench, NARROW, &self->table));
    TRY(corf_assign_sparse(self->table, keys, TRIPS, (const float *)rows, false));
    TRY(connect_ends(self));

    pthread_t thread;
    int error = pthread_create(&thread, NULL, echo, self);
    if (error)
        return fail_to_echo(error);
    race race = {baseline_round, corf_round, self, .work = TRIPS / 1e6, .is_time = true};
    corf_status status = run_race(bench, &race, result);
    shutdown(self->near, SHUT_WR);
    pthread_join(thread, NULL);
    return status;
}

corf_status measure_latency(const bench *bench, measurement *result)
{
    latency_workload self = {.near = -1, .far = -1};
    corf_status status = race_with_echo(bench, &self, result);
    if (self.near >= 0)
        close(self.near);
    if (self.far >= 0)
        close(self.far);
    return status;
}
