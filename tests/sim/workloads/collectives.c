/* Trainers that come and go work through one list of collectives. After each change, rank 0
 * broadcasts how far they have got. Whoever returns from a call must have the outcome, and the
 * bits, that anyone else has had from it. */
#include <xxhash.h>

#include "tests/sim/scenario.h"

enum { TASKS = 14, MOST_CALLS = 256, MOST_VALUES = 150000 };

typedef struct task {
    size_t count;
    bool broadcasts, in_place, disagrees, steps;
} task;

typedef struct position {
    int64_t founder; /* of this history; a new one begins when no one is left of the last */
    int64_t calls, tasks;
} position;

typedef struct outcome {
    bool known;
    corf_status status;
    uint64_t hash, global_step;
} outcome;

typedef struct trainer {
    incarnation *incarnation;
    position at;
    bool in_step; /* with the others: `at` is theirs too */
    double *input, *output;
} trainer;

static task tasks[TASKS];
static outcome outcomes[MOST_INCARNATIONS][MOST_CALLS];

static void begin(void)
{
    memset(outcomes, 0, sizeof outcomes);
    for (task *one = tasks; one < tasks + TASKS; one++) {
        one->count = (size_t)(chance(2) ? MOST_VALUES : PICK(0, 1, 5, 5, 100, 9001));
        one->broadcasts = chance(30);
        one->in_place = chance(50);
        one->disagrees = chance(10);
        one->steps = chance(40);
    }
}

static outcome *agree(trainer *self, corf_status status, const void *result, size_t size)
{
    const process *who = &self->incarnation->process;
    EXPECT(who, self->at.calls < MOST_CALLS, "its collectives keep failing");
    outcome *first = &outcomes[self->at.founder][self->at.calls++];
    uint64_t hash = status == CORF_OK ? XXH3_64bits(result, size) : 0;
    if (!first->known)
        *first = (outcome){true, status, hash, 0};
    EXPECT(who, first->status == status, "a collective has given it %s, and another trainer %s",
           status_name(status), status_name(first->status));
    EXPECT(who, first->hash == hash, "a collective has given it other bits than another trainer");
    return first;
}

static corf_status catch_up(trainer *self)
{
    position theirs;
    corf_status status;
    do {
        position next = self->at;
        next.calls++;
        ATTEMPT(self->incarnation, status,
                corf_broadcast(self->incarnation->comm, &next, &theirs, 3, CORF_INT64, 0));
        if (self->in_step && (status == CORF_OK || status == CORF_MEMBERSHIP_CHANGED))
            agree(self, status, &theirs, sizeof theirs);
    } while (status == CORF_MEMBERSHIP_CHANGED);
    TRY(status);
    self->at = theirs;
    self->in_step = true;
    return CORF_OK;
}

static double value_at(uint64_t incarnations, size_t index)
{
    return (double)incarnations * (double)(index % 1009 + 1);
}

/* Each incarnation has a bit, so a sum shows who is in it. */
static void check_values(const trainer *self, const double *values, size_t count,
                         uint64_t incarnations)
{
    for (size_t i = 0; i < count; i++)
        EXPECT(&self->incarnation->process, values[i] == value_at(incarnations, i),
               "value %zu of a collective is %g, not %g", i, values[i], value_at(incarnations, i));
}

/* Those that wait in a collective are left out of steps, but not of the step after it. */
static corf_status take_steps(trainer *self, outcome *of_all)
{
    incarnation *own = self->incarnation;
    CALL(own, corf_step(own->comm));
    uint64_t step = corf_global_step(own->comm);
    if (own->options.mode == CORF_SYNC && of_all->global_step == 0)
        of_all->global_step = step;
    EXPECT(&own->process, of_all->global_step == 0 || of_all->global_step == step,
           "the step after a collective was committed without some trainer");
    if (chance(30))
        CALL(own, corf_step(own->comm));
    return CORF_OK;
}

static corf_status perform(trainer *self, const task *next)
{
    incarnation *own = self->incarnation;
    uint64_t bit = UINT64_C(1) << own->number;
    size_t count = next->count + (next->disagrees && own->number % 2 == 0);
    double *result = next->in_place ? self->input : self->output;
    for (size_t i = 0; i < count; i++)
        self->input[i] = value_at(bit, i);
    corf_status status;
    if (next->broadcasts)
        ATTEMPT(own, status,
                corf_broadcast(own->comm, self->input, result, count, CORF_FLOAT64, 0));
    else
        ATTEMPT(own, status,
                corf_allreduce(own->comm, self->input, result, count, CORF_FLOAT64, CORF_OP_SUM));
    bool conflict = status == CORF_CONFLICT && next->disagrees;
    if (status != CORF_OK)
        check_values(self, self->input, count, bit);
    if (status != CORF_OK && status != CORF_MEMBERSHIP_CHANGED && !conflict)
        return status;
    outcome *of_all = agree(self, status, result, count * sizeof *result);
    if (status == CORF_MEMBERSHIP_CHANGED)
        return catch_up(self);

    if (status == CORF_OK && count > 0) {
        uint64_t incarnations = (uint64_t)result[0];
        EXPECT(&own->process,
               next->broadcasts ? __builtin_popcountll(incarnations) == 1 : incarnations & bit,
               "a collective's result is of the wrong trainers");
        check_values(self, result, count, incarnations);
    }
    self->at.tasks++;
    return next->steps ? take_steps(self, of_all) : CORF_OK;
}

static corf_status train(incarnation *own)
{
    trainer self = {.incarnation = own, .at = {.founder = own->number}};
    self.input = malloc(2 * sizeof(double) * (MOST_VALUES + 1));
    must(self.input != NULL);
    self.output = self.input + MOST_VALUES + 1;
    corf_status status = catch_up(&self);
    while (status == CORF_OK && self.at.tasks < TASKS) {
        incarnation_think(own);
        status = incarnation_note(own, "corf_heartbeat", corf_heartbeat(own->comm));
        if (status == CORF_OK)
            status = perform(&self, &tasks[self.at.tasks]);
    }
    free(self.input);
    return status;
}

static corf_status stand_by(incarnation *self)
{
    incarnation_think(self);
    return CORF_OK;
}

const workload collectives_workload = {"collectives", begin, train, stand_by, stand_by, false};
