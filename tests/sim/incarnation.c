#include "tests/sim/life.h"

#include "tests/sim/scenario.h"

static life *lives[MOST_LIVES];
static unsigned life_count;

void lives_begin(void)
{
    life_count = 0;
}

unsigned lives_count(void)
{
    return life_count;
}

life *life_numbered(unsigned number)
{
    return lives[number];
}

static void wake(void *subject)
{
    life *self = subject;
    fiber_wake(self->main);
    fiber_wake(self->helper);
    for (size_t i = 0; i < MOST_THREADS; i++)
        fiber_wake(self->threads[i]);
}

static bool interrupted(void *context)
{
    const life *self = context;
    return self->interruptible && chance(scenario.interruptions);
}

corf_status life_note(life *self, const char *call, corf_status status)
{
    if (self->process.dead)
        return CORF_ABORTED;
    trace(&self->process, "%.*s = %s%s%s", (int)strcspn(call, "("), call, status_name(status),
          status != CORF_OK ? ": " : "", status != CORF_OK ? error_text() : "");
    /* Long pauses between attempts would add up to a hang. */
    if (status == CORF_INTERRUPTED)
        fiber_sleep(PICK(0, 1, self->options.progress_timeout > 0 ? 1 : 100) * MILLISECOND);
    return status;
}

static corf_status join_and_work(life *self)
{
    CALL(self, comm_join(self->comm, self->process.name, 0));
    EXPECT(&self->process, life_count < MOST_LIVES, "too many processes have had to start");
    self->joined = true;
    self->founder = self->options.role == CORF_TRAINER && corf_generation(self->comm) == 1;
    self->number = life_count++;
    lives[self->number] = self;
    trace(&self->process, "has joined as life %u", self->number);

    self->interruptible = scenario.interruptions > 0;
    failure outcome = {0};
    failure_keep(&outcome, self->routine(self));
    failure_keep(&outcome, life_dismiss_helper(self));
    self->interruptible = false;
    self->leaving = true;
    TRY(failure_raise(&outcome));
    CALL(self, corf_stop(self->comm));
    return CORF_OK;
}

static void live(void *subject)
{
    life *self = subject;
    corf_status status = join_and_work(self);
    bool aborted = status == CORF_ABORTED && (self->aborted || scenario.job_aborted) &&
                   strstr(error_text(), ABORT_MESSAGE) != NULL;
    bool excused = aborted || (status == CORF_EVICTED &&
                               (self->process.excused || weather_explains(error_text())));
    /* A full job cannot tell a reset connection from that of the trainer whom a newcomer replaces.
     */
    excused |= status == CORF_EVICTED && self->process.faults > 0 &&
               strstr(error_text(), "another has come in its place") != NULL;
    excused |= status == CORF_ROLLED_BACK && self->left_a_loop && self->leaving;
    bool turned_away = !self->joined && (status == CORF_CONFLICT || status == CORF_LIMIT);
    EXPECT(&self->process, status == CORF_OK || self->process.dead || excused || turned_away,
           "a call has failed with %s: %s", status_name(status), error_text());
    self->finished = status == CORF_OK;
    self->leaving = true;
    corf_free(self->comm);
    self->comm = NULL;
    self->process.dead = true;
    trace(&self->process, "exits");
    self->ended(self);
}

life *life_begin(const char *name, const corf_options *options, routine work, void (*ended)(life *))
{
    life *self = world_allocate(sizeof *self);
    process_begin(&self->process, "%s", name);
    self->driver = (sim_driver){.wake = wake, .subject = self};
    self->options = *options;
    self->options.interrupted = scenario.interruptions > 0 ? interrupted : NULL;
    self->options.context = self;
    self->routine = work;
    self->ended = ended;
    must(sim_driver_open(&self->driver, &self->process, &self->options, &self->comm) == CORF_OK);
    self->main = fiber_start(&self->process, live, self);
    return self;
}

/* Once unplugged, it can unwind and free its memory without anyone knowing. */
void life_crash(life *self)
{
    trace(&self->process, "CRASHES");
    fabric_unplug(&self->process);
    self->process.dead = self->leaving = true;
    must(corf_abort(self->comm, "crashed", false) == CORF_OK);
}

bool life_is_excused(const life *self)
{
    return self->process.excused || scenario.job_aborted;
}

bool life_is_sound(const life *self)
{
    return !self->leaving && !life_is_excused(self);
}

typedef struct errand {
    life *life;
    corf_status (*work)(life *, unsigned);
    unsigned thread;
    failure *outcome;
} errand;

static void run_errand(void *subject)
{
    const errand *self = subject;
    failure_keep(self->outcome, self->work(self->life, self->thread));
}

corf_status life_run_threads(life *self, corf_status (*work)(life *, unsigned))
{
    failure outcome = {0};
    errand errands[MOST_THREADS];
    for (unsigned i = 0; i < self->options.threads; i++) {
        errands[i] = (errand){self, work, i, &outcome};
        self->threads[i] = fiber_start(&self->process, run_errand, &errands[i]);
    }
    for (unsigned i = 0; i < self->options.threads; i++)
        fiber_join(self->threads[i]);
    return failure_raise(&outcome);
}

static void help(void *subject)
{
    life *self = subject;
    while (self->helped.status == CORF_OK && !self->dismissing_helper) {
        failure_keep(&self->helped, self->helper_routine(self));
        fiber_sleep(random_between(MILLISECOND, PICK(10, 300) * MILLISECOND));
    }
    EXPECT(&self->process,
           self->helped.status == CORF_OK || self->process.dead || life_is_excused(self),
           "a call on its second thread has failed: %s", error_text());
}

void life_start_helper(life *self, routine work)
{
    self->helper_routine = work;
    self->dismissing_helper = false;
    self->helper = fiber_start(&self->process, help, self);
}

corf_status life_dismiss_helper(life *self)
{
    if (self->helper == NULL)
        return CORF_OK;
    self->dismissing_helper = true;
    fiber_join(self->helper);
    self->helper = NULL;
    return failure_raise(&self->helped);
}
