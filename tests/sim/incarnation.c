#include "tests/sim/incarnation.h"

#include "communicator/comm.h"
#include "tests/sim/scenario.h"

static incarnation *incarnations[MOST_INCARNATIONS];
static unsigned incarnation_count;

void incarnations_begin(void)
{
    incarnation_count = 0;
}

unsigned incarnations_count(void)
{
    return incarnation_count;
}

incarnation *incarnation_numbered(unsigned number)
{
    return incarnations[number];
}

static void wake(void *subject)
{
    incarnation *self = subject;
    fiber_wake(self->main);
    fiber_wake(self->helper);
    for (size_t i = 0; i < MOST_THREADS; i++)
        fiber_wake(self->threads[i]);
}

static bool interrupted(void *context)
{
    const incarnation *self = context;
    return self->interruptible && chance(scenario.interruptions);
}

corf_status incarnation_note(incarnation *self, const char *call, corf_status status)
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

static corf_status join_and_work(incarnation *self)
{
    CALL(self, comm_join(self->comm, self->process.name, 0));
    EXPECT(&self->process, incarnation_count < MOST_INCARNATIONS,
           "too many processes have had to start");
    self->joined = true;
    self->founder = self->options.role == CORF_TRAINER && corf_generation(self->comm) == 1;
    self->number = incarnation_count++;
    incarnations[self->number] = self;
    trace(&self->process, "has joined as incarnation %u", self->number);

    self->interruptible = scenario.interruptions > 0;
    failure outcome = {0};
    failure_keep(&outcome, self->routine(self));
    failure_keep(&outcome, incarnation_dismiss_helper(self));
    self->interruptible = false;
    self->leaving = true;
    TRY(failure_raise(&outcome));
    CALL(self, corf_stop(self->comm));
    return CORF_OK;
}

static void live(void *subject)
{
    incarnation *self = subject;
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

incarnation *incarnation_begin(const char *name, const corf_options *options, routine work,
                               void (*ended)(incarnation *))
{
    incarnation *self = world_allocate(sizeof *self);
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
void incarnation_crash(incarnation *self)
{
    trace(&self->process, "CRASHES");
    fabric_unplug(&self->process);
    self->process.dead = self->leaving = true;
    must(corf_abort(self->comm, "crashed", false) == CORF_OK);
}

bool incarnation_is_excused(const incarnation *self)
{
    return self->process.excused || scenario.job_aborted;
}

bool incarnation_is_sound(const incarnation *self)
{
    return !self->leaving && !incarnation_is_excused(self);
}

typedef struct errand {
    incarnation *incarnation;
    corf_status (*work)(incarnation *, unsigned);
    unsigned thread;
    failure *outcome;
} errand;

static void run_errand(void *subject)
{
    const errand *self = subject;
    failure_keep(self->outcome, self->work(self->incarnation, self->thread));
}

corf_status incarnation_run_threads(incarnation *self, corf_status (*work)(incarnation *, unsigned))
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
    incarnation *self = subject;
    while (self->helped.status == CORF_OK && !self->dismissing_helper) {
        failure_keep(&self->helped, self->helper_routine(self));
        fiber_sleep(random_between(MILLISECOND, PICK(10, 300) * MILLISECOND));
    }
    EXPECT(&self->process,
           self->helped.status == CORF_OK || self->process.dead || incarnation_is_excused(self),
           "a call on its second thread has failed: %s", error_text());
}

void incarnation_start_helper(incarnation *self, routine work)
{
    self->helper_routine = work;
    self->dismissing_helper = false;
    self->helper = fiber_start(&self->process, help, self);
}

corf_status incarnation_dismiss_helper(incarnation *self)
{
    if (self->helper == NULL)
        return CORF_OK;
    self->dismissing_helper = true;
    fiber_join(self->helper);
    self->helper = NULL;
    return failure_raise(&self->helped);
}
