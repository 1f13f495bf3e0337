#include "tests/soak/cargo.h"

#include "tests/soak/job.h"

#include <inttypes.h>
#include <poll.h>
#include <stdatomic.h>

enum { DIM = 64, PIECE_ROWS = 4096, PIECE_VALUES = PIECE_ROWS * DIM };

/* A test that fails waits for the client and cannot tell it to stop, so the client has an end. */
enum { MOST_SECONDS = 60 };

static struct {
    int pieces;
    int attempted[CARGO_MOST_PIECES], acknowledged[CARGO_MOST_PIECES];
    background *client;
    atomic_int refusals;
    atomic_bool has_table, must_stop, has_stopped;
    uint64_t keys[PIECE_ROWS];
    float values[PIECE_VALUES];
} cargo;

static corf_status as_client(corf_status (*work)(corf_comm *comm, corf_table *table))
{
    corf_options member = member_options(CORF_ASYNC, CORF_CLIENT);
    member.timeout = MOST_SECONDS;
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.dim = DIM;
    options.optimizer = corf_sum();
    options.reduce = CORF_REDUCE_SUM;
    corf_comm *comm;
    corf_table *table;
    TRY(corf_start(&member, &comm));
    corf_status status = corf_sparse_table(comm, "cargo", &options, &table);
    if (status == CORF_OK)
        status = work(comm, table);
    if (status == CORF_OK)
        status = corf_stop(comm);
    corf_free(comm);
    return status;
}

static const uint64_t *keys_of(int piece)
{
    for (uint64_t i = 0; i < PIECE_ROWS; i++)
        cargo.keys[i] = (uint64_t)piece * PIECE_ROWS + i;
    return cargo.keys;
}

static corf_status push_pieces(corf_comm *comm, corf_table *table)
{
    for (size_t i = 0; i < PIECE_VALUES; i++)
        cargo.values[i] = 1;
    cargo.has_table = true;
    nanoseconds end = clock_now() + MOST_SECONDS * SECOND;
    for (int piece = 0; !cargo.must_stop && clock_now() < end; piece = (piece + 1) % cargo.pieces) {
        cargo.attempted[piece]++;
        corf_status status = corf_push_sparse(table, keys_of(piece), PIECE_ROWS, cargo.values);
        if (status == CORF_OK)
            status = corf_flush(comm);
        bool is_refused = status == CORF_LIMIT || status == CORF_NO_MEMORY;
        if (status != CORF_OK && !is_refused)
            return status;
        cargo.acknowledged[piece] += !is_refused;
        cargo.refusals += is_refused;
        poll(NULL, 0, is_refused ? 200 : 10);
    }
    return CORF_OK;
}

static corf_status run_client(void *unused)
{
    (void)unused;
    corf_status status = as_client(push_pieces);
    cargo.has_stopped = true;
    return status;
}

void cargo_start(int pieces)
{
    memset(&cargo, 0, sizeof cargo);
    cargo.pieces = pieces;
    cargo.client = background_start(run_client, NULL);
    await(cargo.has_table);
}

int cargo_refusals(void)
{
    return cargo.refusals;
}

bool cargo_stop(void)
{
    cargo.must_stop = true;
    return cargo.has_stopped;
}

/* Each server refuses for itself, so a refused push may have reached some rows, but no half row. */
static corf_status check_piece(corf_table *table, int piece)
{
    TRY(corf_pull_sparse(table, keys_of(piece), PIECE_ROWS, cargo.values));
    for (size_t i = 0; i < PIECE_VALUES; i++) {
        float sum = cargo.values[i];
        if (sum < (float)cargo.acknowledged[piece] || sum > (float)cargo.attempted[piece] ||
            sum != cargo.values[i - i % DIM]) {
            print_error("row %" PRIu64 " holds %g, after %d pushes of which %d were acknowledged\n",
                        cargo.keys[i / DIM], (double)sum, cargo.attempted[piece],
                        cargo.acknowledged[piece]);
            return corf_set_error(CORF_CORRUPT, "the cargo differs from its ledger");
        }
    }
    return CORF_OK;
}

static corf_status check_and_drop(corf_comm *comm, corf_table *table)
{
    (void)comm;
    for (int piece = 0; piece < cargo.pieces && cargo.attempted[piece] > 0; piece++)
        TRY(check_piece(table, piece));
    return corf_table_drop(table);
}

void cargo_check_and_drop(void)
{
    corf_status status = background_wait(cargo.client);
    if (status != CORF_EVICTED || !job.may_lose_members)
        assert_ok(status);
    if (!job.is_short_of_memory)
        assert_int_equal(cargo.refusals, 0);
    assert_ok(as_client(check_and_drop));
}
