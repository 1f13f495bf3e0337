/* Where a trainer is in its step: a small state machine, which training/ drives and the layers
 * below it read. A call that times out leaves its phase here, so that the next call can go on. */
#pragma once

#include "common/base/base.h"

/* What a step means. Each mode has one of these. */
typedef enum step_kind {
    STEPS_COUNTED,   /* It is only counted. Pushes take effect whether or not it ends. */
    STEPS_WHOLE,     /* Its pushes can be dropped together, and its end waits for them. */
    STEPS_COMMITTED, /* The same, and they take effect only when the coordinator commits it. */
} step_kind;

typedef enum step_phase {
    STEP_OPEN,     /* Nothing has been left unfinished. */
    STEP_SEALED,   /* The step takes no more pushes, and awaits their acknowledgements. */
    STEP_REPORTED, /* It awaits the coordinator's answer. */
    STEP_ENDED,    /* It awaits only the news of any overflow. */
    STEP_AT_BARRIER,
    STEP_ENLISTED, /* The trainer has reported for a federated round. */
} step_phase;

typedef struct step_pushes {
    uint64_t contribution; /* In SYNC, they are staged under this number. */
    uint64_t last_write;   /* The serial of the last write before the step was sealed. */
    bool any;
} step_pushes;

typedef struct step_state {
    step_kind kind;
    step_phase phase;
    step_pushes current, sealed;
    uint64_t push_count;     /* Since the communicator began. */
    uint64_t exchange_count; /* How often GEO has sent the changes of all tables. */
    uint64_t weight;         /* In a federated round, the factor of the pushes; otherwise 0. */
    bool in_loop;            /* A batch loop is running. */
    bool is_undone;          /* The current step began before the last rollback. */
} step_state;

static inline void step_note_push(step_state *step)
{
    step->current.any = true;
    step->push_count++;
}

static inline void step_note_exchange(step_state *step)
{
    step->exchange_count++;
}

/* A dropped step uses up its number too, so no commit can name what it has staged. */
static inline void step_begin_next(step_state *step)
{
    step->current = (step_pushes){.contribution = step->current.contribution + 1};
}

static inline void step_seal(step_state *step, uint64_t last_write)
{
    ASSERT(step->phase != STEP_SEALED);
    ASSERT_RULE(2, step->current.contribution > step->sealed.contribution);
    step->sealed = step->current;
    step->sealed.last_write = last_write;
    step->phase = STEP_SEALED;
    step_begin_next(step);
}

static inline void step_set_phase(step_state *step, step_phase phase)
{
    ASSERT(phase != STEP_SEALED);
    ASSERT(step->kind != STEPS_COUNTED || (phase != STEP_REPORTED && phase != STEP_ENDED));
    step->phase = phase;
}

static inline void step_set_weight(step_state *step, uint64_t weight)
{
    ASSERT(step->kind == STEPS_COMMITTED);
    step->weight = weight;
}

static inline void step_set_in_loop(step_state *step, bool in_loop)
{
    ASSERT(step->in_loop != in_loop);
    step->in_loop = in_loop;
}

static inline void step_set_undone(step_state *step, bool is_undone)
{
    step->is_undone = is_undone;
}

static inline bool step_is_ending(const step_state *step)
{
    return step->phase == STEP_SEALED || step->phase == STEP_REPORTED;
}

/* Whether there are staged pushes that no commit is known to include. */
static inline bool step_is_uncommitted(const step_state *step)
{
    return step->kind == STEPS_COMMITTED &&
           (step->current.any || (step_is_ending(step) && step->sealed.any));
}
