#include "tests/sim/world.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <xxhash.h>

#include "common/base/hash.h"
#include "common/base/list.h"

/* Protocol logic may take a time of 0 to mean "never yet". */
static const nanoseconds dawn = 1000 * SECOND;

typedef struct event {
    nanoseconds at;
    uint64_t order;
    process *owner;
    void (*run)(void *);
    void *subject;
} event;

static struct world {
    nanoseconds now;
    uint64_t random, orders, digest, processes;
    LIST(event) heap;
    LIST(void *) memory;
} world;

bool world_traces;

void world_begin(uint64_t seed)
{
    world = (struct world){.now = dawn, .random = hash_key(seed)};
}

uint64_t world_end(void)
{
    while (world_step())
        continue;
    EACH (block, &world.memory)
        free(*block);
    free(world.memory.items);
    free(world.heap.items);
    return world.digest;
}

nanoseconds world_now(void)
{
    return world.now;
}

static bool precedes(const event *a, const event *b)
{
    return a->at != b->at ? a->at < b->at : a->order < b->order;
}

void world_after(nanoseconds delay, process *owner, void (*run)(void *), void *subject)
{
    event added = {world.now + MAX(delay, 0), world.orders++, owner, run, subject};
    must(list_push(&world.heap, added));
    event *heap = world.heap.items;
    size_t at = world.heap.count - 1;
    for (; at > 0 && precedes(&added, &heap[(at - 1) / 2]); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = added;
}

static event take_first(void)
{
    event *heap = world.heap.items;
    event first = heap[0];
    event last = heap[--world.heap.count];
    size_t at = 0;
    for (size_t child = 1; child < world.heap.count; child = 2 * at + 1) {
        child += child + 1 < world.heap.count && precedes(&heap[child + 1], &heap[child]);
        if (!precedes(&heap[child], &last))
            break;
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = last;
    return first;
}

bool world_step(void)
{
    if (world.heap.count == 0)
        return false;
    event next = take_first();
    world.now = next.at;
    if (next.owner != NULL && next.owner->paused_until > world.now)
        world_after(next.owner->paused_until - world.now, next.owner, next.run, next.subject);
    else
        next.run(next.subject);
    return true;
}

void *world_allocate(size_t size)
{
    void *block = calloc(1, size);
    must(block != NULL && list_push(&world.memory, block));
    return block;
}

void world_digest(const void *bytes, size_t size)
{
    world.digest = XXH3_64bits_withSeed(bytes, size, world.digest + (uint64_t)world.now);
}

void process_begin(process *self, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(self->name, sizeof self->name, format, arguments);
    va_end(arguments);
    /* Short enough to read, never the same twice, and in no particular order. */
    self->incarnation = (uint64_t)random_between(10, 99) * 1000 + ++world.processes;
    trace(self, "starts as incarnation %" PRIu64, self->incarnation);
}

static void ring(void *subject)
{
    timer *self = subject;
    if (!self->armed || self->at > world.now || (self->owner != NULL && self->owner->dead))
        return;
    self->armed = false;
    self->ring(self->subject);
}

void timer_set(timer *self, nanoseconds at)
{
    if (at >= NEVER || (self->armed && at >= self->at))
        return;
    self->armed = true;
    self->at = at;
    world_after(at - world.now, self->owner, ring, self);
}

uint64_t random_below(uint64_t bound)
{
    return hash_key(world.random += UINT64_C(0x9e3779b97f4a7c15)) % bound;
}

bool chance(unsigned percent)
{
    return random_below(100) < percent;
}

int64_t random_between(int64_t least, int64_t most)
{
    return least + (int64_t)random_below((uint64_t)(most - least) + 1);
}

__attribute__((format(printf, 3, 0))) static void print_line(const process *who, const char *mark,
                                                             const char *format, va_list arguments)
{
    printf("%10.6f %-13s %s", to_seconds(world.now - dawn), who != NULL ? who->name : "", mark);
    vprintf(format, arguments);
    putchar('\n');
}

void trace(const process *who, const char *format, ...)
{
    if (!world_traces)
        return;
    va_list arguments;
    va_start(arguments, format);
    print_line(who, "", format, arguments);
    va_end(arguments);
}

void world_fail(const process *who, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_line(who, "FAILED: ", format, arguments);
    va_end(arguments);
    fflush(stdout);
    _Exit(EXIT_FAILURE);
}

/* The daemons' log belongs to their shell, so here it goes into the trace. */
void log_line(log_level level, const char *format, ...)
{
    (void)level;
    if (!world_traces)
        return;
    va_list arguments;
    va_start(arguments, format);
    print_line(NULL, "log: ", format, arguments);
    va_end(arguments);
}

void log_out_of_memory(void)
{
    world_fail(NULL, "out of memory");
}
