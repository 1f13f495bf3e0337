#include "tests/unit/cuda/fake_gpu.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/error.h"
#include "common/base/list.h"
#include "tests/unit/cuda/random.h"

#define INSIST(condition)                                                                          \
    ((condition) ? (void)0 : (fprintf(stderr, "fake GPU: not so: %s\n", #condition), abort()))

/* A point in a stream's work. It is passed when that many pieces have run. */
typedef struct mark {
    gpu_stream stream;
    size_t pieces;
} mark;

typedef struct piece {
    mark after;
    fake_work work; /* without `run`, it only waits */
} piece;

struct CUstream_st {
    int device;
    bool held, captured;
    LIST(piece) waiting;
    size_t finished;
};

struct CUevent_st {
    int device;
    mark recorded;
    size_t asked_at; /* the number of the last call that asked whether it is done */
};

typedef struct region {
    gpu_memory kind;
    int device;
    char *pages, *begin, *end; /* the guard page is at `end` */
} region;

fake_gpu_counts fake_gpu;

static bool strict, walled;
static uint64_t dice;
static _Thread_local int current;
static gpu_stream default_streams[FAKE_GPUS];
static LIST(gpu_stream) streams; /* freed ones too: events may still name them */
static LIST(gpu_event) events;
static LIST(region) regions;

/* ---- Memory ---- */

static size_t page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

static region *region_of(const void *memory)
{
    EACH (one, &regions)
        if ((const char *)memory >= one->begin && (const char *)memory <= one->end)
            return one;
    return NULL;
}

static void protect(const region *one, bool open)
{
    if (walled && one->kind == GPU_DEVICE)
        mprotect(one->pages, one->end - one->pages, open ? PROT_READ | PROT_WRITE : PROT_NONE);
}

static void open_device_memory(bool open)
{
    EACH (one, &regions)
        protect(one, open);
}

void fake_gpu_check_reach(const void *memory, size_t size)
{
    if (!strict || memory == NULL)
        return;
    const region *within = region_of(memory);
    INSIST(within != NULL && size <= (size_t)(within->end - (const char *)memory));
}

corf_status gpu_allocate(gpu_memory kind, size_t size, void **memory)
{
    *memory = NULL;
    if (fake_gpu_call(__func__) != CORF_OK)
        return CORF_NO_MEMORY;
    size_t usable = divide_up(size, page_size()) * page_size();
    char *pages = mmap(NULL, usable + page_size(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    INSIST(size > 0 && pages != MAP_FAILED);
    region made = {kind, current, pages, pages + usable - size, pages + usable};
    INSIST(list_push(&regions, made));
    mprotect(pages, usable, PROT_READ | PROT_WRITE);
    memset(pages, 0x7b, MIN(usable, MIB / 4));
    protect(&made, false);
    fake_gpu.allocations++;
    fake_gpu.live++;
    *memory = made.begin;
    return CORF_OK;
}

static void unmap(region *one)
{
    munmap(one->pages, one->end - one->pages + page_size());
    list_remove(&regions, one - regions.items, 1);
}

corf_status gpu_free(gpu_memory kind, void *memory)
{
    if (memory == NULL)
        return CORF_OK;
    region *one = region_of(memory);
    INSIST(one != NULL && one->begin == memory && one->kind == kind);
    unmap(one);
    fake_gpu.live--;
    return fake_gpu_call(__func__);
}

corf_status gpu_owner(const void *memory, int *device)
{
    const region *within = region_of(memory);
    if (within == NULL)
        *device = strict ? GPU_NONE : GPU_ANY;
    else
        *device = within->kind == GPU_PINNED ? GPU_ANY : within->device;
    return fake_gpu_call(__func__);
}

/* ---- Running queued work ---- */

static bool is_passed(mark point)
{
    return point.stream == NULL || point.stream->finished >= point.pieces;
}

static bool can_advance(gpu_stream stream)
{
    return !stream->held && stream->waiting.count > 0 && is_passed(stream->waiting.items[0].after);
}

static void advance(gpu_stream stream)
{
    const fake_work *work = &stream->waiting.items[0].work;
    if (work->run != NULL)
        work->run(work);
    list_remove(&stream->waiting, 0, 1);
    stream->finished++;
}

/* One stream spurts, so that it can get well ahead of the others. False if none can move. */
static bool spurt(void)
{
    gpu_stream chosen = NULL;
    size_t choices = 0;
    EACH (stream, &streams)
        if (can_advance(*stream) && random_below(&dice, ++choices) == 0)
            chosen = *stream;
    if (chosen == NULL)
        return false;
    open_device_memory(true);
    for (size_t left = 1 + random_below(&dice, 16); left > 0 && can_advance(chosen); left--)
        advance(chosen);
    open_device_memory(false);
    return true;
}

static void run_all(void)
{
    while (spurt())
        continue;
}

corf_status fake_gpu_call(const char *name)
{
    if (strict && random_below(&dice, 16) == 0)
        spurt();
    if (++fake_gpu.calls == fake_gpu.failing_call)
        return fail(CORF_IO, "%s failed, as the test asked", name);
    return CORF_OK;
}

static gpu_stream new_stream(void)
{
    gpu_stream made = calloc(1, sizeof *made);
    INSIST(made != NULL && list_push(&streams, made));
    made->device = current;
    return made;
}

static gpu_stream resolve(gpu_stream stream)
{
    if (stream == NULL && default_streams[current] == NULL)
        default_streams[current] = new_stream();
    return stream != NULL ? stream : default_streams[current];
}

static corf_status append(const char *call, piece next, gpu_stream stream)
{
    TRY(fake_gpu_call(call));
    stream = resolve(stream);
    INSIST(stream->device == current && list_push(&stream->waiting, next));
    if (!strict)
        run_all();
    return CORF_OK;
}

corf_status fake_gpu_queue(fake_work work, gpu_stream stream)
{
    return append("a launch", (piece){.work = work}, stream);
}

static void copy(const fake_work *work)
{
    fake_gpu_check_reach(work->to, work->count);
    fake_gpu_check_reach(work->from, work->count);
    memcpy(work->to, work->from, work->count);
}

corf_status gpu_copy(void *to, const void *from, size_t size, gpu_stream stream)
{
    fake_gpu.copied_bytes += size;
    fake_work work = {.run = copy, .to = to, .from = from, .count = size};
    return append(__func__, (piece){.work = work}, stream);
}

static void fill(const fake_work *work)
{
    fake_gpu_check_reach(work->to, work->count);
    memset(work->to, work->byte, work->count);
}

corf_status gpu_fill(void *to, int byte, size_t size, gpu_stream stream)
{
    fake_work work = {.run = fill, .to = to, .count = size, .byte = byte};
    return append(__func__, (piece){.work = work}, stream);
}

corf_status gpu_synchronize(void)
{
    run_all();
    EACH (stream, &streams)
        INSIST((*stream)->waiting.count == 0);
    return fake_gpu_call(__func__);
}

/* ---- Streams and events ---- */

corf_status gpu_stream_new(gpu_stream *stream)
{
    TRY(fake_gpu_call(__func__));
    *stream = new_stream();
    fake_gpu.live++;
    return CORF_OK;
}

corf_status gpu_stream_free(gpu_stream stream)
{
    if (stream == NULL)
        return CORF_OK;
    stream->device = GPU_NONE;
    fake_gpu.live--;
    return fake_gpu_call(__func__);
}

corf_status gpu_stream_is_captured(gpu_stream stream, bool *captured)
{
    *captured = resolve(stream)->captured;
    return fake_gpu_call(__func__);
}

void fake_gpu_hold(gpu_stream stream, bool held)
{
    resolve(stream)->held = held;
}

void fake_gpu_capture(gpu_stream stream, bool captured)
{
    resolve(stream)->captured = captured;
}

corf_status gpu_event_new(gpu_event *event)
{
    TRY(fake_gpu_call(__func__));
    *event = calloc(1, sizeof **event);
    INSIST(*event != NULL && list_push(&events, *event));
    (*event)->device = current;
    fake_gpu.live++;
    return CORF_OK;
}

corf_status gpu_event_free(gpu_event event)
{
    if (event == NULL)
        return CORF_OK;
    INSIST(event->device != GPU_NONE);
    event->device = GPU_NONE;
    fake_gpu.live--;
    return fake_gpu_call(__func__);
}

corf_status gpu_record(gpu_event event, gpu_stream stream)
{
    TRY(fake_gpu_call(__func__));
    stream = resolve(stream);
    INSIST(event->device == stream->device);
    event->recorded = (mark){stream, stream->finished + stream->waiting.count};
    return CORF_OK;
}

corf_status gpu_follow(gpu_event event, gpu_stream stream)
{
    INSIST(event->device != GPU_NONE);
    return append(__func__, (piece){.after = event->recorded}, stream);
}

corf_status gpu_event_is_done(gpu_event event, bool *done)
{
    INSIST(event->device != GPU_NONE);
    /* Whoever asks twice in a row is waiting. */
    while (event->asked_at == fake_gpu.calls && !is_passed(event->recorded) && spurt())
        continue;
    event->asked_at = fake_gpu.calls + 1;
    *done = is_passed(event->recorded);
    return fake_gpu_call(__func__);
}

/* ---- Devices ---- */

corf_status gpu_count(int *count)
{
    *count = FAKE_GPUS;
    return fake_gpu_call(__func__);
}

corf_status gpu_current(int *device)
{
    *device = current;
    return fake_gpu_call(__func__);
}

corf_status gpu_choose(int device)
{
    INSIST(device >= 0 && device < FAKE_GPUS);
    current = device;
    return fake_gpu_call(__func__);
}

corf_status gpu_describe(char *text, size_t size)
{
    snprintf(text, size, "CPU, pretending to be a GPU");
    return fake_gpu_call(__func__);
}

void fake_gpu_begin(uint64_t seed)
{
    fake_gpu_end();
    strict = true;
    walled = seed == WALLED_SEED;
    dice = seed;
}

void fake_gpu_end(void)
{
    while (regions.count > 0)
        unmap(regions.items);
    EACH (stream, &streams) {
        free((*stream)->waiting.items);
        free(*stream);
    }
    EACH (event, &events)
        free(*event);
    streams.count = events.count = 0;
    memset(default_streams, 0, sizeof default_streams);
    fake_gpu = (fake_gpu_counts){0};
    current = 0;
    strict = walled = false;
}
