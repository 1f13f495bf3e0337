/* Federated rounds, as in FedAvg: a trainer's report before each, and the calls of a program that
 * chooses who joins. The update itself is a SYNC step, whose pushes modes/sync.c multiplies by the
 * trainer's sample count. */
#include <inttypes.h>

#include "common/base/sized.h"
#include "common/protocol/round_plan.h"
#include "communicator/comm.h"

/* An order comes in the answer's `batches`. */
enum { ORDER_VERDICT, ORDER_ROUND, ORDER_STEPS, ORDER_SIZE };

static corf_status send_report(training *work, waiter *waiting, Wire__Enlist *message)
{
    comm_core *core = work->core;
    TRY(step_resume(work, waiting));
    if (core->step.is_undone)
        return CORF_ROLLED_BACK;
    TRY(failures_report(&core->failures, LOST_WORK));
    if (core->step.current.any)
        return fail(CORF_INVALID, "there are pushes that no step has ended: end or drop it first");
    TRY(control_send(core, CHANNEL_STEP, &REQUEST(ENLIST, enlist, message)));
    step_set_phase(&core->step, STEP_ENLISTED);
    step_set_weight(&core->step, message->offer->samples);
    return CORF_OK;
}

static corf_status await_order(training *work, waiter *waiting, Wire__Enlist *message,
                               corf_round_order *order)
{
    comm_core *core = work->core;
    if (core->step.phase != STEP_ENLISTED)
        TRY(send_report(work, waiting, message));
    TRY(control_await(waiting, CHANNEL_STEP));
    step_set_phase(&core->step, STEP_OPEN);
    const rpc_call *answer = &core->session.calls[CHANNEL_STEP];
    corf_status status =
        control_is_current(core, answer) ? failure_raise(&answer->outcome) : CORF_ROLLED_BACK;
    if (status != CORF_OK || answer->batches[ORDER_VERDICT] != CORF_JOIN)
        step_set_weight(&core->step, 0);
    TRY(status);
    if (answer->batch_count != ORDER_SIZE || answer->batches[ORDER_VERDICT] > CORF_FINISH)
        return fail(CORF_CORRUPT, "the coordinator has given a malformed order");
    *order = (corf_round_order){.verdict = (corf_verdict)answer->batches[ORDER_VERDICT],
                                .round = answer->batches[ORDER_ROUND],
                                .local_steps = (uint32_t)answer->batches[ORDER_STEPS]};
    return CORF_OK;
}

static corf_status enlist(training *work, Wire__Enlist *message, corf_round_order *order)
{
    comm_core *core = work->core;
    waiter waiting = wait_for(core, "a round");
    TRY(step_check_outside_loop(core, waiting.what));
    if (core->step.kind != STEPS_COMMITTED)
        return fail(CORF_INVALID, "rounds need SYNC mode, not %s",
                    corf_mode_name(core->options.mode));
    TRY(control_take(&waiting, CHANNEL_STEP));
    corf_status status = step_report_rollback(work, await_order(work, &waiting, message, order));
    core_release_channel(core, CHANNEL_STEP);
    return status;
}

void corf_round_options_init(corf_round_options *options, size_t size)
{
    corf_round_options defaults = CORF_ROUND_OPTIONS_INIT;
    sized_give(options, size, &defaults, sizeof defaults);
}

static corf_status encode_options(const corf_round_options *partial, Wire__Plan *rules)
{
    corf_round_options options = CORF_ROUND_OPTIONS_INIT;
    TRY(sized_take(&options, sizeof options, partial, "CORF_ROUND_OPTIONS_INIT"));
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
    TRY(encode_options(options, &rules));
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
    TRY(corf_heartbeat(comm)); /* A trainer that is told to wait takes no steps, but is not hung. */
    TRY(core_enter_as_trainer(&comm->core, "a round"));
    return core_leave(&comm->core, enlist(&comm->training, &message, order));
}

/* ---- Deciding ---- */

/* The reports and their strings go into one allocation. */
static corf_status copy_reports(const Wire__Offers *message, corf_round_report **reports,
                                size_t *count)
{
    if (message == NULL)
        return fail(CORF_CORRUPT, "the coordinator has sent malformed reports");
    size_t size = message->n_offers * sizeof **reports + 1;
    for (size_t i = 0; i < message->n_offers; i++)
        size += strlen(message->offers[i]->name) + strlen(message->offers[i]->device) + 2;
    corf_round_report *copies = malloc(size);
    if (copies == NULL)
        return fail_no_memory();
    char *text = (char *)(copies + message->n_offers);
    for (size_t i = 0; i < message->n_offers; i++) {
        const Wire__Offer *offer = message->offers[i];
        char *device = stpcpy(text, offer->name) + 1;
        copies[i] = (corf_round_report){.name = text,
                                        .device = device,
                                        .samples = offer->samples,
                                        .compute = offer->compute,
                                        .bandwidth = offer->bandwidth,
                                        .loss = offer->loss,
                                        .accuracy = offer->accuracy};
        text = stpcpy(device, offer->device) + 1;
    }
    *reports = copies;
    *count = message->n_offers;
    return CORF_OK;
}

static corf_status read_reports(corf_comm *comm, uint64_t *round, corf_round_report **reports,
                                size_t *count)
{
    waiter waiting = wait_for(&comm->core, "the reports for a round");
    Wire__Nothing nothing = WIRE__NOTHING__INIT;
    const rpc_call *answer;
    for (;;) {
        TRY(control_call(&waiting, &REQUEST(OFFERS, offers, &nothing), &answer));
        if (answer->result != WIRE__ANSWER__RESULT__WAIT)
            break;
        uint64_t awaited_round = answer->value;
        TRY(reword_timeout(
            wait_before_retry(&waiting),
            "timed out after %.3g s waiting for the trainers to report for round %" PRIu64
            ", or to end it",
            waiting.core->options.timeout, awaited_round));
    }
    *round = answer->value;
    comm->reports_rollbacks = answer->rollbacks;
    arena memory;
    arena_init(&memory);
    corf_status status = copy_reports(
        wire_unpack(&memory, &wire__offers__descriptor, answer->payload.data, answer->payload.size),
        reports, count);
    arena_free(&memory);
    return status;
}

corf_status corf_round_reports(corf_comm *comm, uint64_t *round, corf_round_report **reports,
                               size_t *count)
{
    REQUIRE(comm);
    REQUIRE(round);
    REQUIRE(reports);
    REQUIRE(count);
    TRY(core_enter(&comm->core));
    return core_leave(&comm->core, read_reports(comm, round, reports, count));
}

static corf_status decide(corf_comm *comm, uint64_t round, const corf_round_choice *choices,
                          size_t count)
{
    comm_core *core = &comm->core;
    if (comm->reports_rollbacks != core->rollbacks)
        return fail_within(core_fail_rolled_back(core), "read the reports again");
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
    corf_status status =
        control_ask(core, "a round to be decided", &REQUEST(DECISION, decision, &decision));
    free(messages);
    return status;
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
    TRY(core_enter(&comm->core));
    return core_leave(&comm->core, decide(comm, round, choices, count));
}
