#include "tests/sim/fiber.h"

#include <pthread.h>
#include <stdlib.h>
#include <ucontext.h>

#include "common/base/text.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#define leave_stack __sanitizer_start_switch_fiber
#define enter_stack __sanitizer_finish_switch_fiber
#else
#define leave_stack(saved, bottom, size) ((void)(saved), (void)(bottom), (void)(size))
#define enter_stack(saved, bottom, size) ((void)(saved), (void)(bottom), (void)(size))
#endif

/* A fiber may start a coordinator, whose structs an unoptimized build first makes on the stack. */
enum { STACK_BYTES = 512 << 10 };

struct fiber {
    process *owner;
    void (*body)(void *);
    void *argument;
    ucontext_t context;
    void *stack;
    nanoseconds due;
    bool wakeable, finished;
    char sentence[ERROR_TEXT_SIZE]; /* each thread has its own */
};

static struct {
    ucontext_t context;
    const void *stack;
    size_t stack_size;
    fiber *running;
} scheduler;

static void resume(void *subject)
{
    fiber *self = subject;
    if (self->finished || self->due > world_now())
        return;
    void *saved = NULL;
    scheduler.running = self;
    self->wakeable = false;
    error_set("%s", self->sentence);
    leave_stack(&saved, self->stack, STACK_BYTES);
    swapcontext(&scheduler.context, &self->context);
    enter_stack(saved, NULL, NULL);
    TEXT_COPY(self->sentence, error_text());
    if (self->finished)
        free(self->stack);
}

static void resume_at(fiber *self, nanoseconds time)
{
    self->due = time;
    world_after(time - world_now(), self->owner, resume, self);
}

static void run_body(void)
{
    enter_stack(NULL, &scheduler.stack, &scheduler.stack_size);
    fiber *self = scheduler.running;
    self->body(self->argument);
    self->finished = true;
    leave_stack(NULL, scheduler.stack, scheduler.stack_size);
    setcontext(&scheduler.context);
}

fiber *fiber_start(process *owner, void (*body)(void *), void *argument)
{
    fiber *self = world_allocate(sizeof *self);
    *self = (fiber){.owner = owner, .body = body, .argument = argument};
    self->stack = malloc(STACK_BYTES);
    must(self->stack != NULL && getcontext(&self->context) == 0);
    self->context.uc_stack = (stack_t){.ss_sp = self->stack, .ss_size = STACK_BYTES};
    makecontext(&self->context, run_body, 0);
    resume_at(self, world_now());
    return self;
}

static void yield_until(nanoseconds time, bool wakeable)
{
    fiber *self = scheduler.running;
    void *saved = NULL;
    self->wakeable = wakeable;
    resume_at(self, time);
    leave_stack(&saved, scheduler.stack, scheduler.stack_size);
    swapcontext(&self->context, &scheduler.context);
    enter_stack(saved, NULL, NULL);
}

/* The simulator is linked with --wrap=pthread_self, so that each fiber is a thread of its own. */
pthread_t __wrap_pthread_self(void); // NOLINT(bugprone-reserved-identifier)
pthread_t __wrap_pthread_self(void)  // NOLINT(bugprone-reserved-identifier)
{
    return (pthread_t)scheduler.running;
}

void fiber_sleep(nanoseconds time)
{
    yield_until(world_now() + time, false);
}

void fiber_wait(nanoseconds deadline)
{
    yield_until(deadline, true);
}

void fiber_join(const fiber *other)
{
    while (!other->finished)
        fiber_sleep(10 * MILLISECOND);
}

/* A thread is not always given a core at once, and much may happen before it is. */
void fiber_wake(fiber *self)
{
    if (self == NULL || !self->wakeable)
        return;
    self->wakeable = false;
    resume_at(self, world_now() + (chance(10) ? random_between(0, 5 * MILLISECOND) : 0));
}
