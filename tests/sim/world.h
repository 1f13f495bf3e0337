/* Virtual time, chance and the trace. One world exists at a time, and all that happens in it
 * follows from its seed. */
#pragma once

#include "common/base/clock.h"
#include "common/program/log.h"

typedef struct process {
    char name[32];
    uint64_t incarnation;
    bool dead;
    nanoseconds paused_until; /* its events wait until then */
    nanoseconds cut_until;    /* what it sends, or is sent, is lost until then */
    unsigned faults;
    bool excused; /* it has suffered enough to be evicted */
} process;

extern bool world_traces;

void world_begin(uint64_t seed);

/* Runs the remaining events, which must come to an end, and frees world_allocate()'s memory.
 * Returns a hash of all that was given to world_digest(). */
uint64_t world_end(void);

nanoseconds world_now(void);

/* Runs the next event. False when there is none. */
bool world_step(void);

/* Calls `run` after `delay`, or when `owner` wakes, even if it is dead by then. `owner` may be
 * NULL. */
void world_after(nanoseconds delay, process *owner, void (*run)(void *), void *subject);

/* Zeroed, and valid until the world ends, so that no event outlives its subject. */
void *world_allocate(size_t size);

void world_digest(const void *bytes, size_t size);

/* Names a process, and gives it an incarnation. */
void process_begin(process *self, const char *format, ...) PRINTF_LIKE(2);

/* Rings once, at the earliest time that it has been set to, unless its owner is dead. */
typedef struct timer {
    process *owner;
    void (*ring)(void *subject);
    void *subject;
    bool armed;
    nanoseconds at;
} timer;

void timer_set(timer *self, nanoseconds at);

uint64_t random_below(uint64_t bound);
bool chance(unsigned percent);

/* Both ends included. */
int64_t random_between(int64_t least, int64_t most);

/* One of its arguments. */
#define PICK(...)                                                                                  \
    ((const int64_t[]){__VA_ARGS__}[random_below(COUNT_OF(((const int64_t[]){__VA_ARGS__})))])

/* `who` may be NULL. */
void trace(const process *who, const char *format, ...) PRINTF_LIKE(2);

/* Ends the program: a promise has been broken. */
_Noreturn void world_fail(const process *who, const char *format, ...) PRINTF_LIKE(2);

#define EXPECT(who, condition, ...) ((condition) ? (void)0 : world_fail(who, __VA_ARGS__))
