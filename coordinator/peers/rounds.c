#include "coordinator/peers/rounds.h"

#include "common/protocol/round_plan.h"

typedef struct round_census {
    size_t reported, able; /* those that are able have reported samples */
    size_t submitted, awaited;
} round_census;

bool rounds_engage(const member *trainer)
{
    engagement engagement = participant_of(trainer)->engagement;
    return engagement != UNENGAGED && engagement != RETIRED;
}

static bool has_participants(const job_rounds *self, const member *exception)
{
    EACH_TRAINER (trainer, self->roster)
        if (trainer != exception && rounds_engage(trainer))
            return true;
    return false;
}

static void take_plan(job_rounds *self, const Wire__Plan *plan)
{
    self->plan = *plan;
    self->plan.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&wire__plan__descriptor);
    self->planned = true;
}

static corf_status agree_on_plan(job_rounds *self, const member *from, const Wire__Plan *plan)
{
    if (self->planned && round_plans_agree(&self->plan, plan)) {
        self->finishing &= participant_of(from)->engagement != UNENGAGED;
        return CORF_OK;
    }
    if (self->planned && has_participants(self, from)) {
        char ours[REASON_SIZE];
        char theirs[REASON_SIZE];
        round_plan_describe(&self->plan, ours);
        round_plan_describe(plan, theirs);
        return fail(CORF_CONFLICT, "the job's rounds run with %s, but this trainer asks for %s",
                    ours, theirs);
    }
    self->training = self->finishing = false;
    self->rollbacks = self->job->rollbacks;
    self->began_at = 0;
    take_plan(self, plan);
    return CORF_OK;
}

corf_status rounds_serve_report(job_rounds *self, member_request *request)
{
    ASSERT_RULE(16, !request->is_stale);
    const Wire__Enlist *message = request->message->enlist;
    member *trainer = request->from;
    if (!job_is_sync(self->job) || clock_of(trainer)->in_loop)
        return fail(CORF_INVALID, "rounds need SYNC mode, and cannot be inside a batch loop");
    if (message->plan == NULL || message->offer == NULL)
        return fail(CORF_INVALID, "malformed message: it lacks a plan or a report");
    TRY(round_plan_check(message->plan));
    TRY(round_offer_check(message->offer));
    TRY(agree_on_plan(self, trainer, message->plan));
    rounds_keep_offer(trainer, &(archive){.restores = true}, message->offer);
    participant_of(trainer)->engagement = AVAILABLE;
    member_wait(trainer, WANTS_ROUND);
    return CORF_OK;
}

corf_status rounds_take_update(job_rounds *self, member *trainer)
{
    engagement *engagement = &participant_of(trainer)->engagement;
    if (*engagement == CHOSEN) {
        member_wait(trainer, IN_ROUND);
        return CORF_OK;
    }
    bool is_late = *engagement == LATE;
    *engagement = AVAILABLE;
    if (is_late)
        return fail(CORF_CONFLICT, "the update is refused: its round has closed without it");
    return fail(CORF_CONFLICT, "the update is refused: this trainer is not in round %" PRIu64,
                self->job->global_step);
}

void rounds_order(job_rounds *self, member *trainer, corf_verdict verdict, uint32_t local_steps)
{
    static const engagement engagements[] = {
        [CORF_JOIN] = CHOSEN, [CORF_WAIT] = AVAILABLE, [CORF_FINISH] = RETIRED};
    ASSERT(trainer->activity == WANTS_ROUND && verdict < COUNT_OF(engagements));
    participant_of(trainer)->engagement = engagements[verdict];
    self->finishing |= verdict == CORF_FINISH;
    self->training |= verdict == CORF_JOIN;
    self->began_at = 0;
    self->revision++;
    number_list *order = &trainer->channels[CHANNEL_STEP].batches;
    must(list_push(order, verdict) && list_push(order, self->job->global_step) &&
         list_push(order, verdict == CORF_JOIN ? local_steps : 0));
    answers_conclude(self->answers, trainer, CHANNEL_STEP, CORF_OK);
}

void rounds_order_rest(job_rounds *self, corf_verdict verdict)
{
    EACH_TRAINER (trainer, self->roster)
        if (trainer->activity == WANTS_ROUND)
            rounds_order(self, trainer, verdict, 0);
}

void rounds_pass_over_silent(job_rounds *self)
{
    EACH_TRAINER (trainer, self->roster)
        if (participant_of(trainer)->engagement == AVAILABLE && trainer->activity == WORKING)
            participant_of(trainer)->engagement = LATE;
}

/* A straggler is not waited for a second time. */
bool rounds_await(const job_rounds *self, const member *trainer)
{
    engagement engagement = participant_of(trainer)->engagement;
    if (self->training)
        return engagement == CHOSEN && trainer->activity != IN_ROUND;
    return trainer->activity == WORKING && (engagement == UNENGAGED || engagement == AVAILABLE);
}

static round_census take_census(const job_rounds *self)
{
    round_census census = {0};
    EACH_TRAINER (trainer, self->roster) {
        census.reported += trainer->activity == WANTS_ROUND;
        census.able += trainer->activity == WANTS_ROUND && participant_of(trainer)->samples > 0;
        census.submitted += trainer->activity == IN_ROUND;
        census.awaited += rounds_await(self, trainer);
    }
    return census;
}

static bool is_overdue(job_rounds *self)
{
    if (self->began_at == 0)
        self->began_at = self->job->now;
    return self->job->now - self->began_at >= self->plan.deadline;
}

static bool has_had_all_rounds(const job_rounds *self)
{
    return self->planned && self->plan.rounds != 0 && self->job->global_step >= self->plan.rounds;
}

bool rounds_are_over(const job_rounds *self)
{
    return has_had_all_rounds(self) || (self->finishing && !has_participants(self, NULL));
}

bool rounds_are_gathered(job_rounds *self)
{
    round_census census = take_census(self);
    if (self->training || census.reported == 0 || !placement_has_data(self->commits->placement) ||
        has_had_all_rounds(self))
        return false;
    bool is_late = is_overdue(self);
    if (census.able >= self->plan.quorum)
        return census.awaited == 0 || is_late;
    /* A program may still want to tell them to finish. */
    return census.awaited == 0 && self->plan.selection == CORF_SELECT_CUSTOM;
}

/* Those that have submitted get `status`, and the others that were chosen become `stragglers`. */
static void close_round(job_rounds *self, corf_status status, engagement stragglers)
{
    EACH_TRAINER (trainer, self->roster)
        if (participant_of(trainer)->engagement == CHOSEN)
            participant_of(trainer)->engagement =
                trainer->activity == IN_ROUND ? AVAILABLE : stragglers;
    answers_release(self->answers, IN_ROUND, status);
    self->training = false;
    self->began_at = 0;
    self->revision++;
}

/* Refused updates are named too, or a trainer that is always late would fill the servers. */
static void commit_round(job_rounds *self)
{
    Wire__Commit *commit = commits_begin(self->commits, self->roster->trainers.count);
    EACH_TRAINER (trainer, self->roster) {
        uint64_t serial = clock_of(trainer)->contribution;
        bool is_refused = trainer->activity != IN_ROUND;
        if (is_refused && (!rounds_engage(trainer) || serial == 0))
            continue;
        commits_add(self->commits, commit, trainer, serial, is_refused);
        commit->weight += is_refused ? 0 : participant_of(trainer)->samples;
        clocks_set_contribution(trainer, 0);
    }
    commits_finish(self->commits, commit);
    close_round(self, CORF_OK, LATE);
}

static void watch_training(job_rounds *self)
{
    round_census census = take_census(self);
    size_t remaining = census.submitted + census.awaited;
    uint32_t quorum = self->plan.quorum;
    bool is_late = is_overdue(self);
    if (remaining < quorum) {
        error_set("round %" PRIu64
                  " is called off: %zu of its trainers are left, and its quorum is %u",
                  self->job->global_step, remaining, quorum);
        job_log(self->job, LOG_WARNING, "%s", error_text());
        close_round(self, CORF_CONFLICT, LATE);
    } else if (census.submitted >= quorum && (census.awaited == 0 || is_late) &&
               !commits_are_held(self->commits)) {
        if (census.awaited > 0)
            job_log(self->job, LOG_WARNING,
                    "round %" PRIu64 " has closed at its deadline, with %zu of %zu updates",
                    self->job->global_step, census.submitted, remaining);
        commit_round(self);
    }
}

void rounds_reconcile(job_rounds *self)
{
    if (!self->planned)
        return;
    if (self->rollbacks != self->job->rollbacks) {
        self->rollbacks = self->job->rollbacks;
        corf_status status = manifest_refuse_stale(self->answers->manifest);
        answers_release(self->answers, WANTS_ROUND, status);
        /* Those that are still training have not been slow, so the next round waits for them. */
        close_round(self, status, AVAILABLE);
    }
    if (self->training)
        watch_training(self);
    if (has_had_all_rounds(self) && placement_has_data(self->commits->placement))
        rounds_order_rest(self, CORF_FINISH);
    else if (!self->training && roster_check_group(self->roster) != CORF_OK)
        answers_release(self->answers, WANTS_ROUND, roster_check_group(self->roster));
}

bool rounds_explain(job_rounds *self, const member *waiter, char text[REASON_SIZE])
{
    if (waiter->activity != WANTS_ROUND || self->training)
        return false;
    round_census census = take_census(self);
    if (rounds_are_gathered(self))
        text_append(text, REASON_SIZE, "a program to decide round %" PRIu64,
                    self->job->global_step);
    else if (census.awaited == 0)
        text_append(text, REASON_SIZE, "a quorum: %zu of %u trainers have reported samples",
                    census.able, self->plan.quorum);
    return text[0] != '\0';
}

static void keep_phase(job_rounds *self, archive *archive, Saved__Rounds *saved)
{
    KEEP(training);
    KEEP_LAZILY(finishing);
    KEEP_LAZILY(rollbacks);
    if (!archive->restores)
        saved->plan = &self->plan;
    else if (saved->plan != NULL)
        take_plan(self, saved->plan);
}

void rounds_keep(job_rounds *self, archive *archive, Saved__Job *saved)
{
    keep_phase(self, archive, KEEP_MESSAGE(rounds, &saved__rounds__descriptor, self->planned));
}

void rounds_keep_offer(member *trainer, archive *archive, Wire__Offer *saved)
{
    participant *self = participant_of(trainer);
    KEEP_LAZILY(samples);
    KEEP_LAZILY(compute);
    KEEP_LAZILY(bandwidth);
    KEEP_LAZILY(loss);
    KEEP_LAZILY(accuracy);
    if (archive->restores) {
        TEXT_COPY(self->device, saved->device);
    } else {
        saved->device = self->device;
        saved->name = trainer->id.name;
    }
}

void rounds_keep_member(member *trainer, archive *archive, Saved__Member *saved)
{
    participant *self = participant_of(trainer);
    KEEP_LAZILY(engagement);
    rounds_keep_offer(trainer, archive,
                      KEEP_MESSAGE(offer, &wire__offer__descriptor, self->engagement != UNENGAGED));
}
