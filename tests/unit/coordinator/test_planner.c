/* Where the coordinator wants the copies, over random histories of servers that come and go. */
#include "coordinator/job.h"

#include "common/hash.h"
#include "tests/support/testing.h"

enum { MOST_SERVERS = 12, HISTORIES = 400, CHANGES = 8 };

static job the_job;
static uint64_t draws;

static uint32_t draw(uint32_t below)
{
    return (uint32_t)(hash_key(++draws) % below);
}

static member *add_server(uint32_t host)
{
    member *server = calloc(1, sizeof *server);
    assert_non_null(server);
    snprintf(server->host, sizeof server->host, "host-%u", host);
    for (uint32_t workers = 1 + draw(3); workers > 0; workers--)
        assert_true(list_push(&server->shards, (follower){0}));
    assert_true(list_push(&the_job.servers, server));
    return server;
}

static void remove_server(size_t index)
{
    member *server = the_job.servers.items[index];
    placement_lose(&the_job, server);
    list_remove(&the_job.servers, index, 1);
    free(server->shards.items);
    free(server);
}

static void begin_job(void)
{
    static const uint32_t sizes[] = {256, 256, 64, 100, 1024};
    the_job =
        (job){.config = {.partitions = sizes[draw(COUNT_OF(sizes))], .replicas = 1 + draw(3)}};
    the_job.placement.chains = calloc(the_job.config.partitions, sizeof(chain));
    assert_non_null(the_job.placement.chains);
}

static void end_job(void)
{
    while (the_job.servers.count > 0)
        remove_server(0);
    free(the_job.servers.items);
    free(the_job.placement.chains);
}

/* Plans, and puts every copy where the plan wants it. Returns how many had to be made. */
static uint32_t replan(void)
{
    planner_aim(&the_job);
    uint32_t made = 0;
    EACH_CHAIN (one, &the_job) {
        for (uint32_t place = 0; place < the_job.placement.width; place++) {
            copy wanted = one->target[place];
            uint32_t present = chain_place_of(one, wanted.server);
            made += present == one->length;
            assert_true(wanted.worker < wanted.server->shards.count);
            assert_true(present == one->length || one->copies[present].worker == wanted.worker);
        }
        memcpy(one->copies, one->target, sizeof one->target);
        one->length = the_job.placement.width;
    }
    return made;
}

static size_t count_hosts(const copy *copies, size_t count)
{
    size_t hosts = 0;
    for (size_t i = 0; i < count; i++) {
        size_t first = 0;
        while (strcmp(copies[first].server->host, copies[i].server->host) != 0)
            first++;
        hosts += first == i;
    }
    return hosts;
}

static void assert_copies_are_apart(void)
{
    copy everyone[MOST_SERVERS + CHANGES];
    size_t servers = the_job.servers.count;
    for (size_t i = 0; i < servers; i++)
        everyone[i].server = the_job.servers.items[i];
    size_t hosts = count_hosts(everyone, servers);
    EACH_CHAIN (one, &the_job) {
        assert_int_equal(one->length, MIN(the_job.config.replicas, servers));
        assert_int_equal(count_hosts(one->copies, one->length), MIN(one->length, hosts));
        for (uint32_t place = 0; place < one->length; place++)
            assert_int_equal(chain_place_of(one, one->copies[place].server), place);
    }
}

static void assert_shares_are_even(void)
{
    uint64_t servers = the_job.servers.count;
    uint64_t heads = the_job.config.partitions;
    uint64_t copies = heads * the_job.placement.width;
    EACH (server, &the_job.servers) {
        share held = placement_share(&the_job, *server);
        assert_in_range(held.copies, copies / servers, divide_up(copies, servers));
        assert_in_range(held.heads, heads / servers, divide_up(heads, servers));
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
            if (the_job.servers.count > the_job.config.replicas && draw(2)) {
                remove_server(draw((uint32_t)the_job.servers.count));
                replan();
            } else {
                member *newcomer = add_server(host += history % 2);
                uint32_t made = replan();
                assert_int_equal(made, placement_share(&the_job, newcomer).copies);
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
            if (the_job.servers.count > 1 && draw(2))
                remove_server(draw((uint32_t)the_job.servers.count));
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
