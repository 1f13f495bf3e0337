/* Where the coordinator wants the copies, over random histories of servers that come and go. */
#include "coordinator/placement/placement.h"
#include "coordinator/placement/planner.h"

#include "common/base/hash.h"
#include "tests/support/testing.h"

enum { MOST_SERVERS = 12, HISTORIES = 400, CHANGES = 8 };

static job the_job;
static roster the_roster;
static placement placed;
static uint64_t draws;

static uint32_t draw(uint32_t below)
{
    return (uint32_t)(hash_key(++draws) % below);
}

static server_member *add_server(uint32_t host)
{
    server_member *server = calloc(1, sizeof *server);
    assert_non_null(server);
    server->member.id.role = ROLE_SERVER;
    snprintf(server->member.id.host, sizeof server->member.id.host, "host-%u", host);
    for (uint32_t workers = 1 + draw(3); workers > 0; workers--)
        assert_true(list_push(&server->shards, (server_shard){0}));
    assert_true(list_push(&the_roster.servers, server));
    return server;
}

static void remove_server(size_t index)
{
    server_member *server = the_roster.servers.items[index];
    placement_remove_server(&placed, server, "it has left");
    list_remove(&the_roster.servers, index, 1);
    free(server->shards.items);
    free(server);
}

static void begin_job(void)
{
    static const uint32_t sizes[] = {256, 256, 64, 100, 1024};
    the_job =
        (job){.config = {.partitions = sizes[draw(COUNT_OF(sizes))], .replicas = 1 + draw(3)}};
    the_roster = (roster){.job = &the_job};
    placed = (placement){.job = &the_job, .roster = &the_roster};
    while (placed.chains.count < the_job.config.partitions)
        assert_true(list_push(&placed.chains, (partition_chain){0}));
}

static void end_job(void)
{
    while (the_roster.servers.count > 0)
        remove_server(0);
    free(the_roster.servers.items);
    placement_free(&placed);
}

/* Plans, and puts every copy where the plan wants it. Returns how many had to be made. */
static uint32_t replan(void)
{
    placed.width = planner_set_targets(&the_roster, &placed.chains);
    uint32_t made = 0;
    EACH (chain, &placed.chains) {
        for (uint32_t place = 0; place < placed.width; place++) {
            chain_link wanted = chain->target[place];
            uint32_t present = chain_index_of(chain, wanted.server);
            made += present == chain->length;
            assert_true(wanted.worker < wanted.server->shards.count);
            assert_true(present == chain->length || chain->links[present].worker == wanted.worker);
        }
        memcpy(chain->links, chain->target, sizeof chain->target);
        chain->length = placed.width;
    }
    return made;
}

static size_t count_hosts(const chain_link *copies, size_t count)
{
    size_t hosts = 0;
    for (size_t i = 0; i < count; i++) {
        size_t first = 0;
        while (strcmp(copies[first].server->member.id.host, copies[i].server->member.id.host) != 0)
            first++;
        hosts += first == i;
    }
    return hosts;
}

static void assert_copies_are_apart(void)
{
    chain_link everyone[MOST_SERVERS + CHANGES];
    size_t servers = the_roster.servers.count;
    for (size_t i = 0; i < servers; i++)
        everyone[i].server = the_roster.servers.items[i];
    size_t hosts = count_hosts(everyone, servers);
    EACH (chain, &placed.chains) {
        assert_int_equal(chain->length, MIN(the_job.config.replicas, servers));
        assert_int_equal(count_hosts(chain->links, chain->length), MIN(chain->length, hosts));
        for (uint32_t place = 0; place < chain->length; place++)
            assert_int_equal(chain_index_of(chain, chain->links[place].server), place);
    }
}

static void assert_shares_are_even(void)
{
    uint64_t servers = the_roster.servers.count;
    uint64_t heads = the_job.config.partitions;
    uint64_t copies = heads * placed.width;
    EACH_SERVER (server, &the_roster) {
        server_share share = placement_share(&placed, &server->member);
        assert_in_range(share.replicas, copies / servers, divide_up(copies, servers));
        assert_in_range(share.heads, heads / servers, divide_up(heads, servers));
    }
}

/* On one host, or on one each, nothing stands in the way of even shares. */
static void shares_stay_even_and_only_a_share_moves(void **state)
{
    (void)state;
    for (uint32_t history = 0; history < HISTORIES; history++) {
        uint32_t host = 0;
        begin_job();
        for (uint32_t count = the_job.config.replicas + draw(MOST_SERVERS - 3); count > 0; count--)
            add_server(host += history % 2);
        replan();
        for (int change = 0; change < CHANGES; change++) {
            assert_shares_are_even();
            assert_copies_are_apart();
            assert_int_equal(replan(), 0);
            if (the_roster.servers.count > the_job.config.replicas && draw(2)) {
                remove_server(draw((uint32_t)the_roster.servers.count));
                replan();
            } else {
                server_member *newcomer = add_server(host += history % 2);
                uint32_t made = replan();
                assert_int_equal(made, placement_share(&placed, &newcomer->member).replicas);
            }
        }
        end_job();
    }
}

static void copies_are_on_as_many_hosts_as_can_be(void **state)
{
    (void)state;
    for (uint32_t history = 0; history < HISTORIES; history++) {
        uint32_t hosts = 1 + draw(4);
        begin_job();
        for (uint32_t count = 1 + draw(MOST_SERVERS); count > 0; count--)
            add_server(draw(hosts));
        for (int change = 0; change < CHANGES; change++) {
            replan();
            assert_copies_are_apart();
            if (the_roster.servers.count > 1 && draw(2))
                remove_server(draw((uint32_t)the_roster.servers.count));
            else
                add_server(draw(hosts));
        }
        end_job();
    }
}

static void equal_hosts_get_even_shares(void **state)
{
    (void)state;
    for (uint32_t history = 0; history < HISTORIES; history++) {
        uint32_t hosts = 2 + draw(3);
        uint32_t each = 2 + draw(2);
        begin_job();
        for (uint32_t i = 0; i < hosts * each; i++)
            add_server(history % 2 ? i % hosts : i / each);
        replan();
        assert_shares_are_even();
        end_job();
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shares_stay_even_and_only_a_share_moves),
        cmocka_unit_test(copies_are_on_as_many_hosts_as_can_be),
        cmocka_unit_test(equal_hosts_get_even_shares),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
