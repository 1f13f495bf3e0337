#include "coordinator/placement/planner.h"

/* A server that may be given replicas. */
typedef struct plan_node {
    server_member *server;
    size_t host; /* the first node on the same host */
    uint32_t replicas, heads;
    struct plan_target *via; /* the target through which find_path() has reached it */
} plan_node;

/* The target of one partition, head first. */
typedef struct plan_target {
    plan_node *nodes[MAX_REPLICAS];
    uint32_t count;
} plan_target;

typedef struct placement_plan {
    LIST(plan_node) nodes;
    plan_target *targets;
    uint32_t partitions, width, hosts;
} placement_plan;

static void find_nodes(const roster *roster, placement_plan *plan)
{
    EACH_SERVER (server, roster) {
        if (server->draining)
            continue;
        size_t host = 0;
        while (host < plan->nodes.count &&
               strcmp(plan->nodes.items[host].server->member.id.host, server->member.id.host) != 0)
            host++;
        plan->hosts += host == plan->nodes.count;
        must(list_push(&plan->nodes, ((plan_node){.server = server, .host = host})));
    }
    plan->width = (uint32_t)MIN(roster->job->config.replicas, plan->nodes.count);
}

static uint32_t count_on_host(const plan_target *target, const plan_node *node)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < target->count; i++)
        count += target->nodes[i]->host == node->host;
    return count;
}

static bool includes(const plan_target *target, const plan_node *node)
{
    for (uint32_t i = 0; i < target->count; i++)
        if (target->nodes[i] == node)
            return true;
    return false;
}

static void assign(plan_target *target, plan_node *node)
{
    ASSERT(node != NULL && !includes(target, node));
    node->heads += target->count == 0;
    node->replicas++;
    target->nodes[target->count++] = node;
}

static void keep_present_replicas(placement_plan *plan, plan_target *target,
                                  const partition_chain *present)
{
    uint32_t may_share = plan->width - MIN(plan->width, plan->hosts);
    for (uint32_t i = 0; i < present->length && target->count < plan->width; i++) {
        EACH (node, &plan->nodes) {
            bool shares =
                node->server == present->links[i].server && count_on_host(target, node) > 0;
            if (node->server != present->links[i].server || (shares && may_share == 0))
                continue;
            may_share -= shares;
            assign(target, node);
        }
    }
}

/* Another host comes first, then a node with room, then the nearest after the target's last. */
static plan_node *choose(placement_plan *plan, const plan_target *target)
{
    size_t count = plan->nodes.count;
    uint64_t share = divide_up((uint64_t)plan->partitions * plan->width, count);
    size_t first = target->count > 0
                       ? (size_t)(target->nodes[target->count - 1] - plan->nodes.items)
                       : (size_t)(target - plan->targets) * count / plan->partitions;
    plan_node *best = NULL;
    uint64_t least = UINT64_MAX;
    for (size_t i = 0; i < count; i++) {
        plan_node *node = &plan->nodes.items[(first + i) % count];
        uint64_t cost =
            (uint64_t)count_on_host(target, node) << 32 | MAX(node->replicas + 1, share);
        if (!includes(target, node) && cost < least) {
            best = node;
            least = cost;
        }
    }
    return best;
}

/* A node with less than `low` takes from those with more than `high`. */
typedef struct plan_bounds {
    uint32_t low, high;
} plan_bounds;

enum { PASSES = 3 };

static plan_bounds bounds_of(const placement_plan *plan, uint32_t per_partition, int pass)
{
    uint64_t total = (uint64_t)plan->partitions * per_partition;
    uint32_t floor = (uint32_t)(total / plan->nodes.count);
    uint32_t ceiling = (uint32_t)divide_up(total, plan->nodes.count);
    return (plan_bounds[PASSES]){{floor, ceiling}, {floor, floor}, {ceiling, ceiling}}[pass];
}

static void replace(plan_target *target, uint32_t index, plan_node *taker, plan_bounds replicas)
{
    plan_node *giver = target->nodes[index];
    if (taker->replicas >= replicas.low || giver->replicas <= replicas.high ||
        includes(target, taker) ||
        (taker->host != giver->host &&
         count_on_host(target, taker) >= count_on_host(target, giver)))
        return;
    giver->replicas--;
    giver->heads -= index == 0;
    taker->replicas++;
    taker->heads += index == 0;
    target->nodes[index] = taker;
}

static void take_heads(placement_plan *plan, plan_node *taker, plan_bounds replicas,
                       plan_bounds heads)
{
    for (plan_target *target = plan->targets + plan->partitions; target-- > plan->targets;)
        if (taker->heads < heads.low && target->nodes[0]->heads > heads.high)
            replace(target, 0, taker, replicas);
}

static void take_replicas(placement_plan *plan, plan_node *taker, plan_bounds replicas)
{
    for (uint32_t index = plan->width; index-- > 0;)
        for (plan_target *target = plan->targets + plan->partitions; target-- > plan->targets;)
            replace(target, index, taker, replicas);
}

/* Makes a replica the head, which moves no data. */
static void promote(plan_target *target, plan_node *taker)
{
    uint32_t index = 0;
    while (target->nodes[index] != taker)
        index++;
    target->nodes[index] = target->nodes[0];
    target->nodes[index]->heads--;
    target->nodes[0] = taker;
    taker->heads++;
}

static void swap_heads(placement_plan *plan, plan_bounds heads)
{
    for (plan_target *target = plan->targets + plan->partitions; target-- > plan->targets;)
        for (uint32_t index = 1; index < target->count; index++)
            if (target->nodes[index]->heads < heads.low && target->nodes[0]->heads > heads.high)
                promote(target, target->nodes[index]);
}

/* A node with too few heads that shares no target with one that has too many, but can be reached
 * from it through others, which each gain a head and lose one. */
static plan_node *find_path(placement_plan *plan, plan_bounds heads)
{
    EACH (node, &plan->nodes)
        node->via = NULL;
    for (bool grew = true; grew;) {
        grew = false;
        for (plan_target *target = plan->targets + plan->partitions; target-- > plan->targets;) {
            bool is_reached = target->nodes[0]->heads > heads.high || target->nodes[0]->via != NULL;
            for (uint32_t index = 1; is_reached && index < target->count; index++) {
                plan_node *next = target->nodes[index];
                if (next->via != NULL || next->heads > heads.high)
                    continue;
                next->via = target;
                if (next->heads < heads.low)
                    return next;
                grew = true;
            }
        }
    }
    return NULL;
}

static void pass_heads_along(placement_plan *plan, plan_bounds heads)
{
    for (plan_node *taker; (taker = find_path(plan, heads)) != NULL;) {
        while (taker->via != NULL) {
            plan_node *giver = taker->via->nodes[0];
            promote(taker->via, taker);
            taker = giver;
        }
    }
}

static void even_out(placement_plan *plan)
{
    for (int pass = 0; pass < PASSES; pass++)
        EACH (taker, &plan->nodes)
            take_heads(plan, taker, bounds_of(plan, plan->width, pass), bounds_of(plan, 1, pass));
    for (int pass = 0; pass < PASSES; pass++)
        EACH (taker, &plan->nodes)
            take_replicas(plan, taker, bounds_of(plan, plan->width, pass));
    for (int pass = 0; pass < PASSES; pass++)
        swap_heads(plan, bounds_of(plan, 1, pass));
    for (int pass = 0; pass < PASSES; pass++)
        pass_heads_along(plan, bounds_of(plan, 1, pass));
}

/* A replica stays with its worker. New ones fill the workers in turn. Heads, which serve the reads,
 * are shared out apart from the rest. */
static void choose_workers(const placement_plan *plan, partition_chain *chains,
                           const plan_node *node, bool heads)
{
    uint32_t load[MAX_WORKERS] = {0};
    size_t workers = node->server->shards.count;
    uint64_t share = divide_up(heads ? node->heads : node->replicas - node->heads, workers);
    for (int fresh = 0; fresh < 2; fresh++) {
        for (uint32_t partition = 0; partition < plan->partitions; partition++) {
            partition_chain *chain = &chains[partition];
            for (uint32_t index = !heads; index < (heads ? 1 : plan->width); index++) {
                if (plan->targets[partition].nodes[index] != node)
                    continue;
                uint32_t present = chain_index_of(chain, node->server);
                if (fresh != (present == chain->length))
                    continue;
                uint32_t worker = fresh ? 0 : chain->links[present].worker;
                while (fresh && load[worker] >= share)
                    worker++;
                load[worker]++;
                chain->target[index] = (chain_link){node->server, worker};
            }
        }
    }
}

static void compute_plan(placement_plan *plan, partition_chain *chains)
{
    ASSERT(plan->width <= MAX_REPLICAS);
    must((plan->targets = calloc(plan->partitions, sizeof *plan->targets)) != NULL);
    for (uint32_t partition = 0; partition < plan->partitions; partition++)
        keep_present_replicas(plan, &plan->targets[partition], &chains[partition]);
    for (uint32_t index = 0; index < plan->width; index++)
        for (plan_target *target = plan->targets; target < plan->targets + plan->partitions;
             target++)
            if (target->count == index)
                assign(target, choose(plan, target));
    even_out(plan);
    EACH (node, &plan->nodes) {
        choose_workers(plan, chains, node, true);
        choose_workers(plan, chains, node, false);
    }
    free(plan->targets);
}

uint32_t planner_set_targets(const roster *roster, chain_list *chains)
{
    placement_plan plan = {.partitions = (uint32_t)chains->count};
    find_nodes(roster, &plan);
    if (plan.width > 0)
        compute_plan(&plan, chains->items);
    free(plan.nodes.items);
    return plan.width;
}
