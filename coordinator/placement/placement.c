#include "coordinator/placement/placement.h"

#include "coordinator/placement/capacity.h"
#include "coordinator/placement/map.h"
#include "coordinator/placement/planner.h"

enum { MOST_LEARNERS = 16 }; /* that wait for one shard */

/* Each change of heads makes every communicator sort out what it has in flight. */
static const nanoseconds between_handovers = 500 * MILLISECOND;
static const nanoseconds shunned_for = 30 * SECOND;

typedef struct server_load {
    nanoseconds shunned_until;
    uint32_t learners[MAX_WORKERS]; /* that each of its shards is filling */
} server_load;

DEFINE_FACET(load_of, server_load, FACET_PLACEMENT)

bool placement_has_data(const placement *self)
{
    return placement_exists(self) && !placement_has_loss(self) && !self->job->data_lost &&
           !self->job->releasing;
}

bool placement_is_serving(const placement *self)
{
    return placement_has_data(self) && self->loading == 0;
}

bool placement_is_steady(const placement *self)
{
    return placement_has_data(self) && !self->edited && !self->frozen;
}

bool placement_is_rescuable(const placement *self)
{
    return placement_exists(self) && !placement_has_loss(self) && self->loading == 0 &&
           (!self->job->releasing || self->job->servers_rescue);
}

bool placement_shuns(const placement *self, const server_member *server)
{
    return load_of(&server->member)->shunned_until > self->job->now;
}

static void shun(const placement *self, const server_member *server)
{
    load_of(&server->member)->shunned_until = self->job->now + shunned_for;
}

server_share placement_share(const placement *self, const member *holder)
{
    const server_member *server = member_as_server(holder);
    server_share share = {0};
    EACH (chain, &self->chains) {
        uint32_t index = chain_index_of(chain, server);
        share.heads += index == 0 && chain->length > 0;
        share.replicas += index < chain_replicas(chain);
        share.learners += index < chain->length && index == chain_replicas(chain);
        share.sole += index == 0 && chain_replicas(chain) == 1;
    }
    return share;
}

void placement_wake(placement *self)
{
    self->may_step = true;
    self->revision++;
}

void placement_retry_later(placement *self)
{
    self->may_step = true;
}

void placement_replan(placement *self)
{
    self->needs_plan = true;
    placement_wake(self);
}

static void mark_edited(placement *self, partition_chain *chain)
{
    chain->changed_at = UNPUBLISHED;
    chain->ready = false;
    self->edited = true;
    placement_wake(self);
}

/* A learner goes with its source, since no other replica can finish what that one has begun. */
static void remove_link(placement *self, partition_chain *chain, uint32_t index)
{
    ASSERT(index < chain->length);
    if (chain->learning && index + 2 >= chain->length) {
        chain->learning = false;
        chain->length--;
    }
    if (index < chain->length) {
        chain->length--;
        memmove(&chain->links[index], &chain->links[index + 1],
                (chain->length - index) * sizeof *chain->links);
    }
    self->heads_moved |= index == 0;
    mark_edited(self, chain);
}

static void record_loss(placement *self, const char *how)
{
    const roster *roster = self->roster;
    const server_member *smallest = capacity_smallest(roster, NULL);
    bool is_full_size =
        smallest != NULL && roster->servers.count == self->job->config.servers && !self->moving;
    self->loss = (partition_loss){.at = self->job->now,
                                  .bytes = capacity_used(roster),
                                  .capacity = is_full_size ? smallest->capacity : 0};
    text_append(self->loss.text, sizeof self->loss.text,
                "%s, and it held the only copy of its partitions", how);
}

void placement_remove_server(placement *self, const server_member *server, const char *how)
{
    bool has_emptied = false;
    EACH (chain, &self->chains) {
        uint32_t index = chain_index_of(chain, server);
        if (index == chain->length)
            continue;
        remove_link(self, chain, index);
        has_emptied |= chain->length == 0;
    }
    placement_replan(self);
    if (has_emptied && placement_has_data(self))
        record_loss(self, how);
}

void placement_cut(placement *self, const server_member *predecessor, server_member *server)
{
    shun(self, server);
    EACH (chain, &self->chains) {
        uint32_t index = chain_index_of(chain, server);
        if (index > 0 && index < chain->length && chain->links[index - 1].server == predecessor)
            remove_link(self, chain, index);
    }
}

/* The chain of a partition in a report, or NULL unless the shard spoke of it as it is now. */
static partition_chain *reported(placement *self, const Wire__Report *report, uint32_t partition)
{
    if (partition >= self->chains.count)
        return NULL;
    partition_chain *chain = &self->chains.items[partition];
    return report->position >= chain->changed_at ? chain : NULL;
}

static void mark_ready(placement *self, partition_chain *chain)
{
    chain->ready = true;
    placement_wake(self);
}

size_t placement_hear_report(placement *self, const server_member *server,
                             const Wire__Report *report)
{
    for (size_t i = 0; i < report->n_caught_up; i++) {
        partition_chain *chain = reported(self, report, report->caught_up[i]);
        if (chain != NULL && chain->learning)
            mark_ready(self, chain);
    }
    for (size_t i = 0; i < report->n_in_sync; i++) {
        partition_chain *chain = reported(self, report, report->in_sync[i]);
        if (chain != NULL && chain->frozen)
            mark_ready(self, chain);
    }
    size_t failures = 0;
    for (size_t i = 0; i < report->n_install_failed; i++) {
        partition_chain *chain = reported(self, report, report->install_failed[i]);
        if (chain == NULL || !chain->learning)
            continue;
        const server_member *learner = chain->links[chain->length - 1].server;
        if (!placement_shuns(self, learner)) {
            failures++;
            job_log(self->job, LOG_WARNING,
                    "%s could not copy to %s, and will try again in %.0f s: %s",
                    server->member.id.name, learner->member.id.name, to_seconds(shunned_for),
                    report->install_error);
        }
        shun(self, learner);
        remove_link(self, chain, chain->length - 1);
    }
    return failures;
}

static bool is_target(const placement *self, const partition_chain *chain, uint32_t index)
{
    for (uint32_t i = 0; i < self->width; i++)
        if (chain->target[i].server == chain->links[index].server)
            return true;
    return false;
}

static const chain_link *first_missing(const placement *self, const partition_chain *chain)
{
    for (uint32_t i = 0; i < self->width; i++)
        if (chain_index_of(chain, chain->target[i].server) == chain->length)
            return &chain->target[i];
    return NULL;
}

bool placement_is_moving(const placement *self, const partition_chain *chain)
{
    return self->width > 0 && (chain->frozen || chain->learning || chain->length != self->width ||
                               first_missing(self, chain) != NULL ||
                               chain->links[0].server != chain->target[0].server);
}

static uint32_t *learners_of(chain_link source)
{
    return &load_of(&source.server->member)->learners[source.worker];
}

static void add_learner(placement *self, partition_chain *chain, chain_link learner)
{
    ASSERT(!chain->learning && chain->length > 0 && chain->length < COUNT_OF(chain->links));
    uint32_t *learners = learners_of(chain->links[chain->length - 1]);
    if (*learners >= MOST_LEARNERS || placement_shuns(self, learner.server))
        return;
    ++*learners;
    chain->links[chain->length++] = learner;
    chain->learning = true;
    mark_edited(self, chain);
}

static void promote_learner(placement *self, partition_chain *chain)
{
    ASSERT_RULE(12, chain->learning && chain->ready);
    chain->learning = false;
    mark_edited(self, chain);
}

/* Moves the target's head to the front, which is safe now that the replicas are alike. */
static void thaw(placement *self, partition_chain *chain)
{
    uint32_t index = self->width > 0 ? chain_index_of(chain, chain->target[0].server) : 0;
    if (index > 0 && index < chain->length) {
        chain_link head = chain->links[index];
        memmove(&chain->links[1], &chain->links[0], index * sizeof head);
        chain->links[0] = head;
        self->heads_moved = true;
    }
    chain->frozen = false;
    mark_edited(self, chain);
}

/* For a chain in which every target has its replica, or which has one replica too many. */
static void hand_over(placement *self, partition_chain *chain)
{
    ASSERT_RULE(12, !chain->learning && !chain->frozen);
    self->handover_at = self->job->now + between_handovers;
    uint32_t first_kept = 0;
    while (first_kept < chain->length && !is_target(self, chain, first_kept))
        first_kept++;
    if (first_missing(self, chain) == NULL &&
        chain->links[first_kept].server != chain->target[0].server) {
        chain->frozen = true;
        mark_edited(self, chain);
        return;
    }
    for (uint32_t index = chain->length; index-- > 0 && chain->length > self->width;)
        if (!is_target(self, chain, index))
            remove_link(self, chain, index);
}

static void take_step(placement *self, partition_chain *chain, bool may_move_heads)
{
    const chain_link *missing = first_missing(self, chain);
    if (chain->learning && !is_target(self, chain, chain->length - 1))
        remove_link(self, chain, chain->length - 1);
    else if (chain->learning && chain->ready)
        promote_learner(self, chain);
    else if (chain->learning || chain->frozen)
        return;
    else if (missing != NULL && chain->length <= self->width)
        add_learner(self, chain, *missing);
    else if (may_move_heads)
        hand_over(self, chain);
}

static void count_learners(placement *self)
{
    EACH_SERVER (server, self->roster)
        memset(load_of(&server->member)->learners, 0, server->shards.count * sizeof(uint32_t));
    EACH (chain, &self->chains)
        if (chain->learning)
            ++*learners_of(chain->links[chain->length - 2]);
}

static void take_steps(placement *self, bool may_move, bool may_move_heads)
{
    bool was_moving = self->moving;
    self->moving = false;
    count_learners(self);
    EACH (chain, &self->chains) {
        if (chain->frozen && chain->ready)
            thaw(self, chain);
        else if (may_move && placement_is_moving(self, chain))
            take_step(self, chain, may_move_heads);
        self->moving |= placement_is_moving(self, chain);
    }
    if (was_moving && !self->moving && self->width > 0)
        job_log(self->job, LOG_INFO, "every partition is in its place, with %u cop%s", self->width,
                self->width == 1 ? "y" : "ies");
}

/* Makes and stores the map, which must go into the journal's next record. */
static Wire__Map *issue_map(placement *self)
{
    uint64_t position = self->journal->position + 1;
    if (self->heads_moved) {
        self->map_version = position;
        job_announce(self->job);
    }
    self->edited = self->heads_moved = self->frozen = false;
    EACH (chain, &self->chains) {
        chain->changed_at = MIN(chain->changed_at, position);
        self->frozen |= chain->frozen;
    }
    Wire__Map *map = map_encode(self->roster, &self->chains);
    map->sync = job_is_sync(self->job);
    map->version = self->map_version;
    slice_drop(&self->map);
    self->map = job_pack(self->job, &map->base);
    job_store(self->job, self->map, "map");
    placement_wake(self);
    return map;
}

void placement_reconcile(placement *self, bool may_move, bool may_move_heads)
{
    if (!self->may_step || !placement_has_data(self))
        return;
    self->may_step = false;
    if (self->needs_plan)
        self->width = planner_set_targets(self->roster, &self->chains);
    self->needs_plan = false;

    /* A shard must see that it has lost its place before it is given one in that chain again. */
    if (!self->edited)
        take_steps(self, may_move && self->loading == 0 && !self->job->stopping,
                   may_move_heads && self->job->now >= self->handover_at);
    if (self->edited)
        journal_append(self->journal, &RECORD(MAP, map, issue_map(self)));
}

static void empty_chains(placement *self, uint64_t changed_at)
{
    self->chains.count = 0;
    while (self->chains.count < self->job->config.partitions)
        must(list_push(&self->chains, (partition_chain){.changed_at = changed_at}));
}

void placement_clear_loss(placement *self)
{
    self->loss.text[0] = '\0';
}

void placement_reset(placement *self, uint64_t checkpoint)
{
    ASSERT(!placement_has_loss(self));
    empty_chains(self, UNPUBLISHED);
    self->width = planner_set_targets(self->roster, &self->chains);
    EACH (chain, &self->chains) {
        chain->length = self->width;
        memcpy(chain->links, chain->target, sizeof chain->target);
    }
    self->heads_moved = true;
    self->needs_plan = self->moving = false;

    Wire__Reset reset = WIRE__RESET__INIT;
    reset.map = issue_map(self);
    reset.checkpoint = checkpoint;
    reset.step = self->job->global_step;
    uint64_t position = journal_append(self->journal, &RECORD(RESET, reset, &reset));
    ASSERT(position == self->map_version);
    self->loading = checkpoint != 0 ? position : 0;
}

void placement_finish_loading(placement *self)
{
    if (self->loading != 0 && placement_has_data(self) &&
        journal_applied(self->journal) >= self->loading) {
        self->loading = 0;
        placement_wake(self);
    }
}

void placement_keep(placement *self, archive *archive, Saved__Job *saved)
{
    KEEP(loading);
    KEEP_TEXT(lost, self->loss.text);
    KEEP_AS(lost_bytes, self->loss.bytes);
    KEEP_AS(lost_capacity, self->loss.capacity);
    if (archive->restores)
        self->loss.at = self->job->now;
}

/* No map is issued while a partition is lost, so the stored one may name servers that are gone. */
corf_status placement_restore_map(placement *self, slice packed)
{
    job *job = self->job;
    const Wire__Map *map =
        wire_unpack(&job->scratch, &wire__map__descriptor, packed.data, packed.size);
    empty_chains(self, self->journal->position);
    TRY(map_decode(self->roster, map, &self->chains));
    self->map = job_copy(job, packed.data, packed.size);
    self->map_version = map->version;
    EACH (chain, &self->chains) {
        self->frozen |= chain->frozen;
        while (chain_index_of(chain, NULL) < chain->length)
            remove_link(self, chain, chain_index_of(chain, NULL));
        if (chain->length == 0 && placement_has_data(self) && !job->stopping &&
            job->outcome == JOB_GOES_ON)
            return fail(CORF_CORRUPT, "it gives a partition to none of the job's servers");
    }
    placement_replan(self);
    return CORF_OK;
}

void placement_free(placement *self)
{
    slice_drop(&self->map);
    free(self->chains.items);
}
