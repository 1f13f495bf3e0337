/* Trainers send numbered messages to one another, pass a barrier and read what has come. Then they
 * shuffle their numbers. */
#include "tests/sim/scenario.h"

enum { MESSAGES = 12, TAGS = 2, LARGE_WORDS = 150000 };

static bool received[MOST_INCARNATIONS][MESSAGES], dealt[MOST_INCARNATIONS];
static bool undisturbed; /* all that have taken part were there from the first to the last */

static void begin(void)
{
    memset(received, 0, sizeof received);
    memset(dealt, 0, sizeof dealt);
    undisturbed = true;
}

/* The next that may come from each sender, under each tag. */
typedef unsigned expectations[MOST_INCARNATIONS][TAGS];

static corf_status read_all(incarnation *self, expectations next)
{
    for (uint64_t tag = 0; tag < TAGS;) {
        corf_message message;
        corf_status status;
        ATTEMPT(self, status, corf_recv(self->comm, tag, 0, &message));
        if (status == CORF_TIMEOUT || status == CORF_UNAVAILABLE) {
            tag++;
            continue;
        }
        if (status != CORF_OK) {
            corf_release(message.data);
            return status;
        }
        const uint64_t *words = message.data;
        uint64_t sender = words[0];
        uint64_t number = words[message.size / sizeof *words - 1];
        corf_release(message.data);
        EXPECT(&self->process, number % TAGS == tag && number >= next[sender][tag],
               "a message has come out of order");
        EXPECT(&self->process, !received[sender][number], "a message has come twice");
        received[sender][number] = true;
        next[sender][tag] = (unsigned)number + 1;
    }
    return CORF_OK;
}

static corf_status allow_departures(corf_status status)
{
    bool departure = status == CORF_UNAVAILABLE || status == CORF_NOT_FOUND;
    undisturbed &= !departure;
    return departure ? CORF_OK : status;
}

static corf_status send_one(incarnation *self, uint64_t number)
{
    size_t count = chance(1) ? LARGE_WORDS : (size_t)PICK(2, 2, 500);
    uint64_t *words = calloc(count, sizeof *words);
    must(words != NULL);
    words[0] = self->number;
    words[count - 1] = number;
    int32_t rank = (int32_t)random_below((uint64_t)MAX(corf_world_size(self->comm), 1));
    corf_status status;
    ATTEMPT(self, status, corf_send(self->comm, rank, words, count * sizeof *words, number % TAGS));
    free(words);
    return allow_departures(status);
}

static expectations expected[MOST_INCARNATIONS];

static corf_status keep_reading(incarnation *self)
{
    return read_all(self, expected[self->number]);
}

/* A barrier that reports a loss has not been passed. */
static corf_status pass_barrier(incarnation *self)
{
    corf_status status;
    do {
        ATTEMPT(self, status, corf_barrier(self->comm));
        undisturbed &= status == CORF_OK;
    } while (status == CORF_UNAVAILABLE || status == CORF_CONFLICT);
    return status;
}

static corf_status shuffle(incarnation *self)
{
    uint8_t number = (uint8_t)self->number;
    corf_records own = {&number, &(uint64_t){1}, 1};
    corf_records *given = NULL;
    corf_status status;
    do {
        ATTEMPT(self, status, corf_shuffle(self->comm, &own, 1, &given));
        undisturbed &= status == CORF_OK;
    } while (status == CORF_MEMBERSHIP_CHANGED || status == CORF_CONFLICT);
    for (size_t i = 0; status == CORF_OK && i < given->count; i++) {
        bool *once = &dealt[((const uint8_t *)given->data)[i]];
        EXPECT(&self->process, !*once, "a record has been dealt twice");
        *once = true;
    }
    corf_release(given);
    return status;
}

static corf_status exchange(incarnation *self)
{
    memset(expected[self->number], 0, sizeof(expectations));
    incarnation_start_helper(self, keep_reading); /* or full queues would hold everyone up */
    for (uint64_t number = 0; number < MESSAGES; number++) {
        incarnation_think(self);
        CALL(self, corf_heartbeat(self->comm));
        TRY(send_one(self, number));
    }
    TRY(pass_barrier(self));
    TRY(incarnation_dismiss_helper(self));
    TRY(keep_reading(self));
    return shuffle(self);
}

/* Latecomers only look in, since those that have stopped reading could take nothing from them. */
static corf_status train(incarnation *self)
{
    corf_status status = self->founder ? exchange(self) : CORF_OK;
    undisturbed &= self->founder && status == CORF_OK;
    return status;
}

static corf_status audit(incarnation *self)
{
    for (unsigned sender = 0; undisturbed && sender < incarnations_count(); sender++) {
        if (!incarnation_numbered(sender)->founder)
            continue;
        EXPECT(&self->process, dealt[sender], "the record of incarnation %u was lost", sender);
        for (unsigned number = 0; number < MESSAGES; number++)
            EXPECT(&self->process, received[sender][number],
                   "message %u of incarnation %u was lost", number, sender);
    }
    return CORF_OK;
}

static corf_status stand_by(incarnation *self)
{
    incarnation_think(self);
    return CORF_OK;
}

const workload messages_workload = {"messages", begin, train, stand_by, audit, false};
