/* Plain steps and barriers, in every mode. Each incarnation adds integers to its own column of a
 * sparse and a dense table, and every pull is held against the oracle. */
#include <float.h>

#include "communicator/comm.h"
#include "tests/sim/scenario.h"
#include "tests/sim/workloads/oracle.h"

enum { MOST_STEPS = 24, MOST_KEYS = 14, MOST_DENSE_VALUES = 2 * 4096 + 100 };

typedef struct member {
    account account;
    corf_table *sparse, *dense, *scratch;
    unsigned must_see[MOST_INCARNATIONS]; /* positions, as of its last flush or barrier */
    unsigned on_heads[MOST_INCARNATIONS]; /* positions that the heads in its map are sure to have */
    size_t first_pulled, pulled;          /* cells, the last time */
    size_t first_coming, coming;          /* cells that it has prefetched for its next pull */
    bool prefetches, audits;
    bool waits_for_others;            /* in a step or a barrier */
    unsigned stored;                  /* in the job's state */
    unsigned step_began;              /* a position */
    unsigned steps_called;            /* since its last barrier */
    unsigned barriers, barriers_left; /* entered, and returned from */
    unsigned at_barrier[MOST_STEPS + 1];
} member;

static struct {
    member *members[MOST_INCARNATIONS];
    unsigned steps, barrier_every;
    bool barriers_in_pairs; /* no one pushes between the two, so all must read the same */
    size_t dense_values;
    bool spares_bytes; /* dense pushes are answered, and sparse ones have the keys of a pull */
} shared;

static void begin(void)
{
    memset(&shared, 0, sizeof shared);
    shared.steps = (unsigned)random_between(4, MOST_STEPS);
    shared.barrier_every = (unsigned)PICK(2, 5, MOST_STEPS);
    shared.barriers_in_pairs = chance(30);
    shared.dense_values = (size_t)PICK(100, 100, 100, MOST_DENSE_VALUES);
    shared.spares_bytes = shared.dense_values == MOST_DENSE_VALUES;
}

/* A deposed head does harm only if one trainer still writes to it, while another has gone on to
 * its successor. So steps here need no coordinator, and outlast an eviction. */
static void begin_failovers(void)
{
    begin();
    shared.steps = shared.barrier_every = MOST_STEPS;
    shared.dense_values = 100;
    scenario.options.mode = (corf_mode)PICK(CORF_ASYNC, CORF_HALF_ASYNC);
    scenario.options.staleness = -1;
    scenario.founders = MAX(scenario.founders, 2);
    scenario.job.replicas = MAX(scenario.job.replicas, 2);
    scenario.job.servers = MAX(scenario.job.servers, 2);
    scenario.thinking = 100 * MILLISECOND;
    scenario.fault_gap = 500 * MILLISECOND;
    scenario.depositions = 60;
    scenario.unheard_maps = 100;
}

static corf_mode mode_of(const incarnation *one)
{
    return one->options.role == CORF_TRAINER ? one->options.mode : CORF_ASYNC;
}

static bool has_whole_steps(const incarnation *one)
{
    return mode_of(one) == CORF_SYNC || mode_of(one) == CORF_HALF_ASYNC;
}

static uint64_t key_of(size_t cell)
{
    return cell * UINT64_C(0x1999999999999999);
}

/* The first, a middle and the last block. */
static size_t dense_place(size_t cell, unsigned column)
{
    return (cell - SPARSE_CELLS) * (shared.dense_values - MOST_INCARNATIONS) / (DENSE_CELLS - 1) +
           column;
}

static corf_status open_tables(incarnation *self)
{
    member *me = shared.members[self->number] = world_allocate(sizeof *me);
    if (shared.spares_bytes)
        self->comm->tables.writes.least_answered_bytes = 0;
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.optimizer = corf_sum();
    options.reduce = CORF_REDUCE_SUM;
    corf_table_options dense = options;
    dense.axes = 1;
    dense.shape[0] = shared.dense_values;
    options.dim = MOST_INCARNATIONS;
    CALL(self, corf_sparse_table(self->comm, "sparse", &options, &me->sparse));
    CALL(self, corf_dense_table(self->comm, "dense", &dense, &me->dense));
    options.dim = 1;
    CALL(self, corf_sparse_table(self->comm, "scratch", &options, &me->scratch));
    return CORF_OK;
}

static corf_status push(incarnation *self)
{
    member *me = shared.members[self->number];
    float amounts[CELLS] = {0};
    float gradient[MOST_DENSE_VALUES];
    bool has_dense = chance(45);
    if (has_dense) {
        memset(gradient, 0, shared.dense_values * sizeof *gradient);
        for (size_t cell = SPARSE_CELLS; cell < CELLS; cell++)
            gradient[dense_place(cell, self->number)] = amounts[cell] = (float)PICK(1, 7, 64);
    }
    uint64_t keys[MOST_KEYS];
    float gradients[MOST_KEYS][MOST_INCARNATIONS] = {0};
    bool has_sparse = !has_dense || chance(50);
    bool follows = shared.spares_bytes && chance(70);
    size_t count = !has_sparse ? 0 : follows ? me->pulled : random_below(MOST_KEYS + 1);
    for (size_t i = 0; i < count; i++) {
        size_t cell = follows ? me->first_pulled + i : random_below(SPARSE_CELLS);
        keys[i] = key_of(cell);
        amounts[cell] += gradients[i][self->number] = (float)random_between(1, 99);
    }
    corf_lookup both[] = {
        {.table = me->dense, .count = shared.dense_values, .gradients = gradient},
        {.table = me->sparse, .keys = keys, .count = count, .gradients = gradients[0]}};
    if (has_dense && has_sparse)
        CALL(self, corf_push_many(self->comm, both, COUNT_OF(both)));
    else if (has_dense)
        CALL(self, corf_push_dense(me->dense, gradient, shared.dense_values));
    else
        CALL(self, corf_push_sparse(me->sparse, keys, count, gradients[0]));
    oracle_add(&me->account, amounts);
    if (!has_whole_steps(self))
        me->account.offered = me->account.pushed;
    return CORF_OK;
}

/* A head that does not know that it is deposed lacks what others have written since. */
static void note_what_is_sure(const incarnation *self)
{
    for (unsigned i = 0; i < incarnations_count(); i++)
        if (i == self->number || incarnation_has_newest_map(self))
            shared.members[self->number]->on_heads[i] = shared.members[i]->account.sure;
}

/* In SYNC, a client, or a trainer that is evicted or waits, may not have heard of a commit. */
static void note_what_must_be_seen(const incarnation *self, unsigned positions[MOST_INCARNATIONS])
{
    const member *me = shared.members[self->number];
    note_what_is_sure(self);
    memcpy(positions, me->must_see, sizeof me->must_see);
    bool current = mode_of(self) != CORF_GEO && !(mode_of(self) == CORF_ASYNC && me->prefetches) &&
                   !(mode_of(self) == CORF_SYNC && me->waits_for_others);
    for (unsigned i = 0; i < incarnations_count(); i++) {
        if (mode_of(incarnation_numbered(i)) == CORF_SYNC && mode_of(self) != CORF_SYNC)
            positions[i] = me->audits ? shared.members[i]->account.sure : 0;
        else if (current || i == self->number)
            positions[i] = MAX(positions[i], me->on_heads[i]);
    }
    if (mode_of(self) == CORF_GEO)
        positions[self->number] = me->account.pushed;
}

static corf_status pull_cells(incarnation *self, size_t first, size_t count, bool dense_too)
{
    member *me = shared.members[self->number];
    uint64_t keys[SPARSE_CELLS];
    for (size_t i = 0; i < count; i++)
        keys[i] = key_of(first + i);
    me->first_pulled = first;
    me->pulled = count;
    unsigned least[MOST_INCARNATIONS];
    note_what_must_be_seen(self, least);
    if (me->prefetches && chance(50)) {
        CALL(self, corf_prefetch(me->sparse, keys, count));
        fiber_sleep(random_between(0, scenario.thinking));
    }
    float rows[SPARSE_CELLS][MOST_INCARNATIONS];
    float dense[MOST_DENSE_VALUES];
    corf_pull_request requests[] = {{me->sparse, keys, count, rows[0], NULL},
                                    {me->dense, NULL, shared.dense_values, dense, NULL}};
    CALL(self, corf_pull(self->comm, requests, 1 + dense_too));

    bool maybe_evicted = mode_of(self) == CORF_SYNC && incarnation_is_excused(self);
    for (unsigned i = 0; i < incarnations_count(); i++) {
        const account *theirs = &shared.members[i]->account;
        bool own_copy = i == self->number && mode_of(self) == CORF_GEO;
        reading seen = {.least = maybe_evicted ? 0 : least[i],
                        .most = own_copy ? theirs->pushed : theirs->offered,
                        .whole_step = mode_of(incarnation_numbered(i)) == CORF_SYNC};
        for (size_t cell = 0; cell < CELLS; cell++) {
            seen.has[cell] = cell < SPARSE_CELLS ? cell - first < count : dense_too;
            if (seen.has[cell])
                seen.values[cell] =
                    cell < SPARSE_CELLS ? rows[cell - first][i] : dense[dense_place(cell, i)];
        }
        oracle_check(theirs, &seen, incarnation_numbered(i), self);
    }
    return CORF_OK;
}

/* The servers may sum a part each, so the cells can be of different positions. */
static corf_status pull_bag(incarnation *self)
{
    uint64_t keys[SPARSE_CELLS];
    for (size_t cell = 0; cell < SPARSE_CELLS; cell++)
        keys[cell] = key_of(cell);
    unsigned least[MOST_INCARNATIONS];
    note_what_must_be_seen(self, least);
    float sums[MOST_INCARNATIONS];
    corf_pull_request request = {shared.members[self->number]->sparse, keys, SPARSE_CELLS, sums,
                                 NULL};
    corf_bags bag = {1, (const uint64_t[]){0, SPARSE_CELLS}, NULL};
    CALL(self, corf_pull_bags(self->comm, &request, &bag, 1));

    bool maybe_evicted = mode_of(self) == CORF_SYNC && incarnation_is_excused(self);
    for (unsigned i = 0; i < incarnations_count(); i++) {
        const account *theirs = &shared.members[i]->account;
        bool own_copy = i == self->number && mode_of(self) == CORF_GEO;
        float low = 0;
        float high = 0;
        for (size_t cell = 0; cell < SPARSE_CELLS; cell++) {
            low += theirs->totals[maybe_evicted ? 0 : least[i]][cell];
            high += theirs->totals[own_copy ? theirs->pushed : theirs->offered][cell];
        }
        EXPECT(&self->process, sums[i] >= low && sums[i] <= high,
               "a bag of the cells of %s sums to %g, and not to between %g and %g",
               incarnation_numbered(i)->process.name, sums[i], low, high);
    }
    return CORF_OK;
}

/* In SYNC, what anyone writes until the pull must show in it, however much later that is. */
static corf_status prefetch_next_pull(incarnation *self)
{
    member *me = shared.members[self->number];
    if (!me->prefetches || mode_of(self) != CORF_SYNC || me->coming > 0)
        return CORF_OK;
    me->first_coming = (size_t)PICK(0, 3);
    me->coming = SPARSE_CELLS - me->first_coming;
    uint64_t keys[SPARSE_CELLS];
    for (size_t i = 0; i < me->coming; i++)
        keys[i] = key_of(me->first_coming + i);
    CALL(self, corf_prefetch(me->sparse, keys, me->coming));
    return CORF_OK;
}

static corf_status pull(incarnation *self)
{
    if (chance(10))
        return pull_bag(self);
    member *me = shared.members[self->number];
    if (me->coming > 0 && chance(90)) {
        size_t count = me->coming;
        me->coming = 0;
        return pull_cells(self, me->first_coming, count, chance(70));
    }
    size_t first = (size_t)PICK(0, 0, 3, 6);
    size_t count = (size_t)PICK(1, 4, SPARSE_CELLS - (int64_t)first);
    return pull_cells(self, first, count, chance(50));
}

/* Assignments and removals take effect at once, and after the pushes that came before them. */
static corf_status overwrite(incarnation *self)
{
    corf_table *table = shared.members[self->number]->scratch;
    uint64_t key = self->number;
    float value = (float)random_between(1, 1000);
    float other = -1;
    if (!has_whole_steps(self))
        CALL(self, corf_push_sparse(table, &key, 1, &other));
    bool prefetches = mode_of(self) == CORF_SYNC && chance(50);
    if (prefetches)
        CALL(self, corf_prefetch(table, &key, 1));
    bool removes = chance(50);
    bool refills = chance(50);
    if (removes)
        CALL(self, corf_remove(table, &key, 1));
    else
        CALL(self, corf_assign_sparse(table, &key, 1, &value, false));
    if (refills)
        CALL(self, corf_assign_sparse(table, &key, 1, &other, true));
    float seen;
    float seen_ahead;
    bool found;
    if (prefetches)
        CALL(self, corf_pull_sparse(table, &key, 1, &seen_ahead));
    CALL(self, corf_pull(self->comm, &(corf_pull_request){table, &key, 1, &seen, &found}, 1));
    float expected = removes ? other * (float)refills : value;
    EXPECT(&self->process, seen == expected && found == (!removes || refills),
           "a row that was overwritten with %g is %g, and %s", expected, seen,
           found ? "stored" : "absent");
    EXPECT(&self->process, !prefetches || seen_ahead == expected,
           "a row that was prefetched and then overwritten with %g is %g", expected, seen_ahead);
    return CORF_OK;
}

/* A flush and a barrier send all that is held back. In SYNC, it is only staged. */
static corf_status flush_with(incarnation *self, corf_status (*call)(corf_comm *))
{
    member *me = shared.members[self->number];
    unsigned positions[MOST_INCARNATIONS];
    note_what_is_sure(self);
    memcpy(positions, me->on_heads, sizeof positions);
    bool applied = mode_of(self) != CORF_SYNC;
    if (applied)
        me->step_began = me->account.offered = me->account.pushed;
    CALL(self, call(self->comm));
    if (applied)
        me->account.sure = me->account.pushed;
    memcpy(me->must_see, positions, sizeof positions);
    return CORF_OK;
}

/* Gradients that are finite may sum to an infinity in the queue. The server then refuses a write
 * that already has its number, and the trainer must be told, and be able to go on. Another table's
 * push in the same message must stand. */
static corf_status overflow(incarnation *self)
{
    if (self->helper != NULL || mode_of(self) != CORF_HALF_ASYNC)
        return CORF_OK;
    TRY(flush_with(self, corf_flush));
    uint64_t key = MOST_INCARNATIONS;
    float huge = FLT_MAX;
    for (int i = 0; i < 2; i++)
        CALL(self, corf_push_sparse(shared.members[self->number]->scratch, &key, 1, &huge));
    TRY(push(self));
    member *me = shared.members[self->number];
    me->step_began = me->account.offered = me->account.pushed;
    corf_status status;
    ATTEMPT(self, status, corf_flush(self->comm));
    EXPECT(&self->process, status != CORF_OK, "a refused write has gone unreported");
    return status == CORF_INVALID ? CORF_OK : status;
}

/* What the coordinator has confirmed outlasts its crashes. */
static corf_status keep_state(incarnation *self)
{
    member *me = shared.members[self->number];
    if (me->stored > 0) {
        void *value;
        size_t size;
        CALL(self, corf_state_get(self->comm, self->process.name, &value, &size));
        EXPECT(&self->process, size == sizeof me->stored && memcmp(value, &me->stored, size) == 0,
               "the job's state has lost what was last set");
        corf_release(value);
    }
    me->stored++;
    CALL(self, corf_state_set(self->comm, self->process.name, &me->stored, sizeof me->stored));
    return CORF_OK;
}

static corf_status barrier(incarnation *self)
{
    member *me = shared.members[self->number];
    unsigned number = ++me->barriers;
    me->at_barrier[number] = me->account.pushed;
    me->waits_for_others = true;
    TRY(flush_with(self, corf_barrier));
    me->waits_for_others = false;
    me->barriers_left++;
    me->steps_called = 0;
    for (unsigned i = 0; i < incarnations_count() && self->founder; i++) {
        const incarnation *other = incarnation_numbered(i);
        if (!other->founder || !incarnation_is_sound(other))
            continue;
        EXPECT(&self->process, shared.members[i]->barriers >= number,
               "it has passed a barrier that %s has not reached", other->process.name);
        me->must_see[i] = MAX(me->must_see[i], shared.members[i]->at_barrier[number]);
    }
    return pull_cells(self, 0, SPARSE_CELLS, true);
}

/* Founders start level, and are level again after each barrier. */
static void check_staleness(const incarnation *self)
{
    const member *me = shared.members[self->number];
    int32_t allowed = mode_of(self) == CORF_SYNC ? 0 : self->options.staleness;
    if (!has_whole_steps(self) || allowed < 0 || !self->founder)
        return;
    for (unsigned i = 0; i < incarnations_count(); i++) {
        const incarnation *other = incarnation_numbered(i);
        const member *them = shared.members[i];
        if (!other->founder || !incarnation_is_sound(other) || them->barriers > me->barriers)
            continue;
        unsigned theirs = them->barriers_left == me->barriers ? them->steps_called : 0;
        EXPECT(&self->process, me->steps_called <= theirs + (unsigned)allowed,
               "it has ended step %u while %s has ended %u", me->steps_called, other->process.name,
               theirs);
    }
}

static corf_status work(incarnation *self)
{
    for (int64_t actions = random_between(0, 5); actions > 0; actions--) {
        int64_t action = random_between(0, 19);
        if (action == 0)
            TRY(flush_with(self, corf_flush));
        else if (action == 1)
            TRY(overwrite(self));
        else if (action == 2)
            TRY(chance(50) ? keep_state(self) : overflow(self));
        else if (action < 5)
            incarnation_think(self);
        else
            TRY(action < 10 ? pull(self) : push(self));
    }
    return CORF_OK;
}

static corf_status take_step(incarnation *self)
{
    member *me = shared.members[self->number];
    account *mine = &me->account;
    TRY(work(self));
    TRY(prefetch_next_pull(self));
    if (has_whole_steps(self) && chance(10)) {
        CALL(self, corf_drop_step(self->comm));
        mine->pushed = me->step_began;
    }
    mine->ends_step[mine->pushed] = true;
    me->step_began = mine->offered = mine->pushed;
    me->steps_called++;
    me->waits_for_others = true;
    CALL(self, corf_step(self->comm));
    me->waits_for_others = false;
    if (has_whole_steps(self))
        mine->sure = mine->pushed;
    check_staleness(self);
    return CORF_OK;
}

static corf_status train(incarnation *self)
{
    TRY(open_tables(self));
    shared.members[self->number]->prefetches = chance(mode_of(self) == CORF_SYNC ? 80 : 40);
    if (chance(25))
        incarnation_start_helper(self, pull);
    unsigned steps = chance(75) ? shared.steps : (unsigned)random_below(shared.steps);
    for (unsigned done = 1; done <= steps; done++) {
        TRY(take_step(self));
        if (done % shared.barrier_every == 0)
            TRY(barrier(self));
        if (done % shared.barrier_every == 0 && shared.barriers_in_pairs)
            TRY(barrier(self));
        incarnation_think(self);
    }
    return CORF_OK;
}

static corf_status watch(incarnation *self)
{
    TRY(open_tables(self));
    for (unsigned round = 0; round < shared.steps; round++) {
        TRY(work(self));
        TRY(pull(self));
        incarnation_think(self);
    }
    return CORF_OK;
}

/* A stop that succeeds has flushed. */
static corf_status audit(incarnation *self)
{
    TRY(open_tables(self));
    shared.members[self->number]->audits = true;
    for (unsigned i = 0; i < incarnations_count(); i++)
        if (incarnation_numbered(i)->finished)
            shared.members[i]->account.sure = shared.members[i]->account.pushed;
    return pull_cells(self, 0, SPARSE_CELLS, true);
}

const workload steps_workload = {"steps", begin, train, watch, audit, false};
const workload failovers_workload = {"failovers", begin_failovers, train, watch, audit, false};
