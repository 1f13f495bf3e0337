/* Where each partition's copies ought to be: evenly spread, on different hosts, and as near as that
 * allows to where they are. Neighbouring partitions are kept together, so that keys sorted by
 * partition make few messages. */
#include "coordinator/job.h"

typedef struct seat {
    member *server;
    size_t host; /* the first seat on the same one */
    uint32_t copies, heads;
    struct row *via; /* the row through which find_way() has reached it */
} seat;

typedef struct row {
    seat *seats[MAX_REPLICAS];
    uint32_t count;
} row;

typedef struct plan {
    LIST(seat) seats;
    row *rows;
    uint32_t partitions, width, hosts;
} plan;

static void find_seats(const job *self, plan *draft)
{
    EACH (server, &self->servers) {
        if ((*server)->draining)
            continue;
        size_t host = 0;
        while (host < draft->seats.count &&
               strcmp(draft->seats.items[host].server->host, (*server)->host) != 0)
            host++;
        draft->hosts += host == draft->seats.count;
        must(list_push(&draft->seats, ((seat){.server = *server, .host = host})));
    }
    draft->width = (uint32_t)MIN(self->config.replicas, draft->seats.count);
}

static uint32_t count_on_host(const row *in, const seat *beside)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < in->count; i++)
        count += in->seats[i]->host == beside->host;
    return count;
}

static bool sits_in(const row *in, const seat *one)
{
    for (uint32_t i = 0; i < in->count; i++)
        if (in->seats[i] == one)
            return true;
    return false;
}

static void sit(row *in, seat *one)
{
    one->heads += in->count == 0;
    one->copies++;
    in->seats[in->count++] = one;
}

static void keep_present_copies(plan *draft, row *in, const chain *present)
{
    uint32_t may_share = draft->width - MIN(draft->width, draft->hosts);
    for (uint32_t i = 0; i < present->length && in->count < draft->width; i++) {
        EACH (one, &draft->seats) {
            bool shares = one->server == present->copies[i].server && count_on_host(in, one) > 0;
            if (one->server != present->copies[i].server || (shares && may_share == 0))
                continue;
            may_share -= shares;
            sit(in, one);
        }
    }
}

/* Another host comes first, then a seat with room, then the nearest after the row's last. */
static seat *choose(plan *draft, const row *in)
{
    size_t count = draft->seats.count;
    uint64_t share = divide_up((uint64_t)draft->partitions * draft->width, count);
    size_t first = in->count > 0 ? (size_t)(in->seats[in->count - 1] - draft->seats.items)
                                 : (size_t)(in - draft->rows) * count / draft->partitions;
    seat *best = NULL;
    uint64_t least = UINT64_MAX;
    for (size_t i = 0; i < count; i++) {
        seat *one = &draft->seats.items[(first + i) % count];
        uint64_t cost = (uint64_t)count_on_host(in, one) << 32 | MAX(one->copies + 1, share);
        if (!sits_in(in, one) && cost < least) {
            best = one;
            least = cost;
        }
    }
    return best;
}

/* A seat with less than `low` takes from those with more than `high`. */
typedef struct bounds {
    uint32_t low, high;
} bounds;

enum { PASSES = 3 };

static bounds bounds_of(const plan *draft, uint32_t per_partition, int pass)
{
    uint64_t total = (uint64_t)draft->partitions * per_partition;
    uint32_t floor = (uint32_t)(total / draft->seats.count);
    uint32_t ceiling = (uint32_t)divide_up(total, draft->seats.count);
    return (bounds[PASSES]){{floor, ceiling}, {floor, floor}, {ceiling, ceiling}}[pass];
}

static void replace(row *in, uint32_t place, seat *taker, bounds copies)
{
    seat *giver = in->seats[place];
    if (taker->copies >= copies.low || giver->copies <= copies.high || sits_in(in, taker) ||
        (taker->host != giver->host && count_on_host(in, taker) >= count_on_host(in, giver)))
        return;
    giver->copies--;
    giver->heads -= place == 0;
    taker->copies++;
    taker->heads += place == 0;
    in->seats[place] = taker;
}

static void take_heads(plan *draft, seat *taker, bounds copies, bounds heads)
{
    for (row *in = draft->rows + draft->partitions; in-- > draft->rows;)
        if (taker->heads < heads.low && in->seats[0]->heads > heads.high)
            replace(in, 0, taker, copies);
}

static void take_copies(plan *draft, seat *taker, bounds copies)
{
    for (uint32_t place = draft->width; place-- > 0;)
        for (row *in = draft->rows + draft->partitions; in-- > draft->rows;)
            replace(in, place, taker, copies);
}

/* This moves no rows. */
static void promote(row *in, seat *taker)
{
    uint32_t place = 0;
    while (in->seats[place] != taker)
        place++;
    in->seats[place] = in->seats[0];
    in->seats[place]->heads--;
    in->seats[0] = taker;
    taker->heads++;
}

static void swap_heads(plan *draft, bounds heads)
{
    for (row *in = draft->rows + draft->partitions; in-- > draft->rows;)
        for (uint32_t place = 1; place < in->count; place++)
            if (in->seats[place]->heads < heads.low && in->seats[0]->heads > heads.high)
                promote(in, in->seats[place]);
}

/* A seat with too few heads that shares no row with one that has too many, but can be reached
 * from it through others, which each gain a head and lose one. */
static seat *find_way(plan *draft, bounds heads)
{
    EACH (one, &draft->seats)
        one->via = NULL;
    for (bool grew = true; grew;) {
        grew = false;
        for (row *in = draft->rows + draft->partitions; in-- > draft->rows;) {
            bool is_reached = in->seats[0]->heads > heads.high || in->seats[0]->via != NULL;
            for (uint32_t place = 1; is_reached && place < in->count; place++) {
                seat *next = in->seats[place];
                if (next->via != NULL || next->heads > heads.high)
                    continue;
                next->via = in;
                if (next->heads < heads.low)
                    return next;
                grew = true;
            }
        }
    }
    return NULL;
}

static void pass_heads_along(plan *draft, bounds heads)
{
    for (seat *taker; (taker = find_way(draft, heads)) != NULL;) {
        while (taker->via != NULL) {
            seat *giver = taker->via->seats[0];
            promote(taker->via, taker);
            taker = giver;
        }
    }
}

static void even_out(plan *draft)
{
    for (int pass = 0; pass < PASSES; pass++)
        EACH (taker, &draft->seats)
            take_heads(draft, taker, bounds_of(draft, draft->width, pass),
                       bounds_of(draft, 1, pass));
    for (int pass = 0; pass < PASSES; pass++)
        EACH (taker, &draft->seats)
            take_copies(draft, taker, bounds_of(draft, draft->width, pass));
    for (int pass = 0; pass < PASSES; pass++)
        swap_heads(draft, bounds_of(draft, 1, pass));
    for (int pass = 0; pass < PASSES; pass++)
        pass_heads_along(draft, bounds_of(draft, 1, pass));
}

/* A copy stays with its worker. New ones fill the workers in turn. Heads, which serve the reads,
 * are shared out apart from the rest. */
static void choose_workers(const plan *draft, chain *chains, const seat *of, bool heads)
{
    uint32_t load[MAX_WORKERS] = {0};
    size_t workers = of->server->shards.count;
    uint64_t share = divide_up(heads ? of->heads : of->copies - of->heads, workers);
    for (int fresh = 0; fresh < 2; fresh++) {
        for (uint32_t partition = 0; partition < draft->partitions; partition++) {
            chain *one = &chains[partition];
            for (uint32_t place = !heads; place < (heads ? 1 : draft->width); place++) {
                if (draft->rows[partition].seats[place] != of)
                    continue;
                uint32_t present = chain_place_of(one, of->server);
                if (fresh != (present == one->length))
                    continue;
                uint32_t worker = fresh ? 0 : one->copies[present].worker;
                while (fresh && load[worker] >= share)
                    worker++;
                load[worker]++;
                one->target[place] = (copy){of->server, worker};
            }
        }
    }
}

static void draw_up(plan *draft, chain *chains)
{
    must((draft->rows = calloc(draft->partitions, sizeof *draft->rows)) != NULL);
    for (uint32_t partition = 0; partition < draft->partitions; partition++)
        keep_present_copies(draft, &draft->rows[partition], &chains[partition]);
    for (uint32_t place = 0; place < draft->width; place++)
        for (row *in = draft->rows; in < draft->rows + draft->partitions; in++)
            if (in->count == place)
                sit(in, choose(draft, in));
    even_out(draft);
    EACH (one, &draft->seats) {
        choose_workers(draft, chains, one, true);
        choose_workers(draft, chains, one, false);
    }
    free(draft->rows);
}

void planner_aim(job *self)
{
    plan draft = {.partitions = self->config.partitions};
    find_seats(self, &draft);
    if (draft.width > 0)
        draw_up(&draft, self->placement.chains);
    self->placement.width = draft.width;
    free(draft.seats.items);
}
