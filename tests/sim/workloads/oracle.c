#include "tests/sim/workloads/oracle.h"

void oracle_add(account *self, const float amounts[CELLS])
{
    EXPECT(NULL, self->pushed < MOST_PUSHES, "the oracle is full");
    for (size_t cell = 0; cell < CELLS; cell++)
        self->totals[self->pushed + 1][cell] = self->totals[self->pushed][cell] + amounts[cell];
    self->ends_step[++self->pushed] = false;
}

static bool is_whole_step(const account *self, const reading *seen, unsigned position)
{
    bool same = position == 0 || self->ends_step[position];
    for (size_t cell = 0; cell < CELLS && same; cell++)
        same = !seen->has[cell] || seen->values[cell] == self->totals[position][cell];
    return same;
}

void oracle_check(const account *self, const reading *seen, const incarnation *owner,
                  const incarnation *reader)
{
    const process *who = &reader->process;
    for (size_t cell = 0; cell < CELLS; cell++) {
        float value = seen->values[cell];
        unsigned position = seen->least;
        while (position < seen->most && self->totals[position][cell] < value)
            position++;
        EXPECT(who, !seen->has[cell] || value == self->totals[position][cell],
               "cell %zu of %s is %g, but %u to %u of its pushes sum to between %g and %g", cell,
               owner->process.name, value, seen->least, seen->most, self->totals[seen->least][cell],
               self->totals[seen->most][cell]);
    }
    unsigned position = seen->least;
    while (seen->whole_step && !is_whole_step(self, seen, position))
        EXPECT(who, ++position <= seen->most, "a pull shows part of a step of %s",
               owner->process.name);
}
