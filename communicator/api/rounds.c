/* Federated rounds: a trainer's report, and the calls of a program that decides who joins. The
 * update itself is a SYNC step, whose pushes mode_sync.c multiplies by `weight`. */
#include <inttypes.h>

#include "common/round_plan.h"
#include "common/sized.h"
#include "communicator/mode.h"

enum { ORDER_VERDICT, ORDER_ROUND, ORDER_STEPS, ORDER_SIZE };

static corf_status ask_to_enlist(waiter *waiting, Wire__Enlist *message)
{
    corf_comm *comm = waiting->comm;
    TRY(step_resume(waiting));
    if (comm->undone)
        return CORF_ROLLED_BACK;
    TRY(rollback_take_losses(comm));
    if (comm->step.pushed)
        return fail(CORF_INVALID, "there are pushes that no step has ended: end or drop it first");
    TRY(lane_ask(comm, LANE_STEP, &REQUEST(ENLIST, enlist, message)));
    comm->phase = ROUND_ASKED;
    comm->weight = message->offer->samples;
    return CORF_OK;
}

static corf_status enlist(waiter *waiting, Wire__Enlist *message, corf_round_order *order)
{
    corf_comm *comm = waiting->comm;
    if (comm->phase != ROUND_ASKED)
        TRY(ask_to_enlist(waiting, message));
    TRY(lane_await(waiting, LANE_STEP));
    comm->phase = STEP_NONE;
    const call *answer = &comm->talk.calls[LANE_STEP];
    bool current = call_is_current(comm, answer);
    if (!current || answer->outcome.status != CORF_OK ||
        answer->batches[ORDER_VERDICT] != CORF_JOIN)
        comm->weight = 0;
    TRY(current ? failure_raise(&answer->outcome) : CORF_ROLLED_BACK);
    if (answer->batch_count != ORDER_SIZE || answer->batches[ORDER_VERDICT] > CORF_FINISH)
        return fail(CORF_CORRUPT, "the coordinator has given a malformed order");
    *order = (corf_round_order){.verdict = (corf_verdict)answer->batches[ORDER_VERDICT],
                                .round = answer->batches[ORDER_ROUND],
                                .local_steps = (uint32_t)answer->batches[ORDER_STEPS]};
    return CORF_OK;
}

static corf_status enlist_in_lane(corf_comm *comm, Wire__Enlist *message, corf_round_order *order)
{
    waiter waiting = wait_for(comm, "a round");
    TRY(step_check_outside_loop(comm, "a round"));
    if (!comm->mode->commits)
        return fail(CORF_INVALID, "rounds need SYNC mode, not %s",
                    corf_mode_name(comm->options.mode));
    TRY(lane_take(&waiting, LANE_STEP));
    corf_status status = step_tell_of_rollback(comm, enlist(&waiting, message, order));
    lane_give_back(comm, LANE_STEP);
    return status;
}

void corf_round_options_init(corf_round_options *options, size_t size)
{
    corf_round_options defaults = CORF_ROUND_OPTIONS_INIT;
    sized_give(options, size, &defaults, sizeof defaults);
}

static corf_status take_rules(const corf_round_options *given, Wire__Plan *rules)
{
    corf_round_options options = CORF_ROUND_OPTIONS_INIT;
    TRY(sized_take(&options, sizeof options, given, "CORF_ROUND_OPTIONS_INIT"));
    rules->rounds = options.rounds;
    rules->selection = options.select;
    rules->share = options.share;
    rules->local_steps = options.local_steps;
    rules->quorum = options.quorum;
    rules->deadline = options.deadline > 0 ? from_seconds(options.deadline) : 0;
    rules->seed = options.seed;
    return round_plan_check(rules);
}

corf_status corf_round_next(corf_comm *comm, const corf_round_options *options,
                            const corf_round_report *report, corf_round_order *order)
{
    REQUIRE(comm);
    REQUIRE(options);
    REQUIRE(report);
    REQUIRE(order);
    Wire__Plan rules = WIRE__PLAN__INIT;
    TRY(take_rules(options, &rules));
    for (size_t i = 0; i < COUNT_OF(report->reserved); i++)
        if (report->reserved[i] != 0)
            return fail(CORF_INVALID, "report.reserved must be 0");
    Wire__Offer offer = WIRE__OFFER__INIT;
    offer.device = (char *)(report->device != NULL ? report->device : "");
    offer.samples = report->samples;
    offer.compute = report->compute;
    offer.bandwidth = report->bandwidth;
    offer.loss = report->loss;
    offer.accuracy = report->accuracy;
    TRY(round_offer_check(&offer));
    Wire__Enlist message = WIRE__ENLIST__INIT;
    message.plan = &rules;
    message.offer = &offer;
    TRY(corf_heartbeat(comm)); /* one that is told to wait takes no steps */
    TRY(comm_enter_as_trainer(comm, "a round"));
    return comm_leave(comm, enlist_in_lane(comm, &message, order));
}

/* ---- Deciding ---- */

static corf_status copy_reports(const Wire__Offers *given, corf_round_report **reports,
                                size_t *count)
{
    if (given == NULL)
        return fail(CORF_CORRUPT, "the coordinator has sent malformed reports");
    size_t size = given->n_offers * sizeof **reports + 1;
    for (size_t i = 0; i < given->n_offers; i++)
        size += strlen(given->offers[i]->name) + strlen(given->offers[i]->device) + 2;
    corf_round_report *made = malloc(size);
    if (made == NULL)
        return fail_no_memory();
    char *text = (char *)(made + given->n_offers);
    for (size_t i = 0; i < given->n_offers; i++) {
        const Wire__Offer *offer = given->offers[i];
        char *device = stpcpy(text, offer->name) + 1;
        made[i] = (corf_round_report){.name = text,
                                      .device = device,
                                      .samples = offer->samples,
                                      .compute = offer->compute,
                                      .bandwidth = offer->bandwidth,
                                      .loss = offer->loss,
                                      .accuracy = offer->accuracy};
        text = stpcpy(device, offer->device) + 1;
    }
    *reports = made;
    *count = given->n_offers;
    return CORF_OK;
}

static corf_status await_reports(corf_comm *comm, const call **answer)
{
    waiter waiting = wait_for(comm, "the reports for a round");
    Wire__Nothing nothing = WIRE__NOTHING__INIT;
    for (;;) {
        TRY(comm_call(&waiting, &REQUEST(OFFERS, offers, &nothing), (slice){0}, answer));
        if ((*answer)->verdict != WIRE__ANSWER__VERDICT__WAIT)
            return CORF_OK;
        uint64_t round = (*answer)->value;
        corf_status status = wait_a_moment(&waiting);
        if (status == CORF_TIMEOUT)
            return fail(
                status,
                "timed out after %.3g s waiting for the trainers to report for round %" PRIu64
                ", or to end it",
                comm->options.timeout, round);
        TRY(status);
    }
}

corf_status corf_round_reports(corf_comm *comm, uint64_t *round, corf_round_report **reports,
                               size_t *count)
{
    REQUIRE(comm);
    REQUIRE(round);
    REQUIRE(reports);
    REQUIRE(count);
    TRY(comm_enter(comm));
    const call *answer;
    corf_status status = await_reports(comm, &answer);
    if (status == CORF_OK) {
        arena memory;
        arena_init(&memory);
        *round = answer->value;
        comm->reports_rollbacks = answer->rollbacks;
        status = copy_reports(wire_unpack(&memory, &wire__offers__descriptor, answer->payload.data,
                                          answer->payload.size),
                              reports, count);
        arena_free(&memory);
    }
    return comm_leave(comm, status);
}

static corf_status decide(corf_comm *comm, Wire__Decision *decision)
{
    TRY(comm_enter(comm));
    if (comm->reports_rollbacks != comm->rollbacks)
        return comm_leave(comm, fail_within(rollback_announce(comm), "read the reports again"));
    waiter waiting = wait_for(comm, "a round to be decided");
    const call *answer;
    return comm_leave(
        comm, comm_call(&waiting, &REQUEST(DECISION, decision, decision), (slice){0}, &answer));
}

corf_status corf_round_decide(corf_comm *comm, uint64_t round, const corf_round_choice *choices,
                              size_t count)
{
    REQUIRE(comm);
    if (count > 0)
        REQUIRE(choices);
    if (count > CORF_MAX_TRAINERS)
        return fail(CORF_LIMIT, "%zu choices are more than a job can have trainers", count);
    for (size_t i = 0; i < count; i++)
        TRY(text_check_name("a trainer's name", choices[i].name, CORF_MAX_NAME));
    Wire__Choice *messages = calloc(count + 1, sizeof(Wire__Choice) + sizeof(Wire__Choice *));
    if (messages == NULL)
        return fail_no_memory();
    Wire__Decision decision = WIRE__DECISION__INIT;
    decision.round = round;
    decision.choices = (Wire__Choice **)(messages + count);
    for (size_t i = 0; i < count; i++) {
        wire__choice__init(&messages[i]);
        messages[i].name = (char *)choices[i].name;
        messages[i].verdict = choices[i].verdict;
        messages[i].local_steps = choices[i].local_steps;
        decision.choices[decision.n_choices++] = &messages[i];
    }
    corf_status status = decide(comm, &decision);
    free(messages);
    return status;
}
