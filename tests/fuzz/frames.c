/* Messages into a shard, the coordinator or a communicator, in the midst of a job. The input is a
 * byte that chooses the scenario and the mode, and mutations to what VICTIM receives. With
 * $CORF_TRACE set, every message is printed. */
#include "communicator/core/elements.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/mini_cluster.h"
#include "tests/fuzz/mutation.h"
#include "tests/sim/describe.h"
#include "tests/sim/world.h"

#ifndef VICTIM
#define VICTIM TO_SHARD
#endif

enum { PARTS = 16, DROP_FRAME = 14, ADD_FRAME = 15 };

static buffer_pool *pool;
static const mutation *mutations;
static size_t mutation_count, received;

/* The simulator's way of failing would lose the input. libFuzzer exits this way too. */
/* NOLINTBEGIN(bugprone-reserved-identifier) */
_Noreturn void __real__Exit(int status);
_Noreturn void __wrap__Exit(int status);

_Noreturn void __wrap__Exit(int status)
{
    if (status == EXIT_FAILURE)
        abort();
    __real__Exit(status);
}

/* A shuffle's bucket may have any size, and a lack of memory for it is reported. AddressSanitizer
 * would abort instead. Any other allocation of that size is still a finding. */
corf_status __real_slice_allocate(slice *room, buffer_pool *pool, size_t size);
corf_status __wrap_slice_allocate(slice *room, buffer_pool *pool, size_t size);

corf_status __wrap_slice_allocate(slice *room, buffer_pool *pool, size_t size)
{
    return size > CORF_MAX_MESSAGE ? fail_no_memory() : __real_slice_allocate(room, pool, size);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void strike(packet *message, const mutation *how)
{
    size_t part = how->part % PARTS;
    if (part == DROP_FRAME && message->frame_count > 0)
        slice_drop(&message->frames[--message->frame_count]);
    else if (part == ADD_FRAME && message->frame_count < MAX_FRAMES)
        message->frames[message->frame_count++] = slice_copy(pool, how, how->place % sizeof *how);
    else if (part / 2 < message->frame_count)
        damage(pool, &message->frames[part / 2], how);
    else
        damage(pool, &message->header, how);
    if (world_traces)
        trace(NULL, "DAMAGED TO %s", describe_packet(message));
}

static void meddle(recipient to, packet *message)
{
    if (to != VICTIM)
        return;
    for (size_t i = 0; i < mutation_count; i++)
        if (mutations[i].victim == received)
            strike(message, &mutations[i]);
    received++;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    world_traces = getenv("CORF_TRACE") != NULL;
    pool = buffer_pool_new(0);
    mutations = (const mutation *)(data + 1);
    mutation_count = (size - 1) / sizeof *mutations;
    received = 0;
    failure outcomes[ACTORS];
    mini_cluster_run(&scenarios[data[0] / 4 % scenario_count], data[0] % 4, meddle, outcomes);
    for (int i = 0; i < ACTORS; i++)
        INSIST(outcomes[i].status == CORF_OK || mutation_count > 0);
    buffer_pool_free(pool);
    return 0;
}
