/* What two trainers can do between themselves: a collective, a message, a pipeline of two stages
 * and federated rounds.
 *
 *     corf run --trainers 2 -- examples/peers
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support.h"

static void add_up(corf_comm *comm, int rank)
{
    float value = (float)rank + 1;
    check(corf_allreduce(comm, &value, &value, 1, CORF_FLOAT32, CORF_OP_SUM));
    printf("rank %d: the sum is %g\n", rank, value);
}

static void greet(corf_comm *comm, int rank)
{
    enum { TAG = 7 };
    check(corf_send(comm, 1 - rank, "hello", strlen("hello"), TAG));
    corf_message message;
    check(corf_recv(comm, TAG, -1, &message));
    printf("rank %d: %.*s from rank %d\n", rank, (int)message.size, (char *)message.data,
           message.rank);
    corf_release(message.data);
}

static bool take_next(corf_stage *stage, corf_micro_batch *batch)
{
    corf_status status = corf_stage_recv(stage, batch);
    check(status == CORF_DONE ? CORF_OK : status);
    return status == CORF_OK;
}

static void run_first_stage(corf_comm *comm)
{
    corf_stage_options options = CORF_STAGE_OPTIONS_INIT;
    options.next = "square";
    corf_stage *stage;
    check(corf_stage_open(comm, "feed", &options, &stage));
    for (uint64_t id = 1; id <= 3; id++) {
        float x = (float)id;
        corf_tensor input = {.name = "x", .type = CORF_FLOAT32, .data = &x};
        check(corf_stage_forward(stage, id, &input, 1));
    }
    for (corf_micro_batch back; take_next(stage, &back);)
        printf("the gradient at %d is %g\n", (int)back.id, *(const float *)back.tensors[0].data);
    check(corf_stage_stop(stage));
}

static void run_last_stage(corf_comm *comm)
{
    corf_stage_options options = CORF_STAGE_OPTIONS_INIT;
    options.previous = "feed";
    corf_stage *stage;
    check(corf_stage_open(comm, "square", &options, &stage));
    for (corf_micro_batch batch; take_next(stage, &batch);) {
        float slope = 2 * *(const float *)batch.tensors[0].data;
        corf_tensor gradient = {.name = "x", .type = CORF_FLOAT32, .data = &slope};
        check(corf_stage_backward(stage, batch.id, &gradient, 1));
    }
}

/* Rank 0 has one sample, of 0, and rank 1 has three, of 8. */
static void federate(corf_comm *comm, int rank)
{
    corf_table_options definition = CORF_TABLE_OPTIONS_INIT;
    definition.optimizer = corf_sum();
    corf_table *model;
    check(corf_dense_table(comm, "mean", &definition, &model));
    corf_round_options options = CORF_ROUND_OPTIONS_INIT;
    options.rounds = 2;
    corf_round_report report = {.device = "cpu", .samples = rank == 0 ? 1 : 3};
    float mean = 0;
    for (corf_round_order order = {0}; order.verdict != CORF_FINISH;) {
        check(corf_round_next(comm, &options, &report, &order));
        check(corf_pull_dense(model, &mean, 1));
        if (order.verdict != CORF_JOIN)
            continue;
        float change = 8 * (float)rank - mean;
        check(corf_push_dense(model, &change, 1));
        check(corf_step(comm));
    }
    printf("rank %d: the mean of all samples is %g\n", rank, mean);
}

int main(void)
{
    corf_options options = CORF_OPTIONS_INIT;
    options.mode = CORF_SYNC;
    corf_comm *comm;
    check(corf_start(&options, &comm));
    if (corf_world_size(comm) != 2)
        die(EXIT_USAGE, "this needs two trainers: corf run --trainers 2 -- examples/peers");
    int rank = corf_rank(comm);
    add_up(comm, rank);
    greet(comm, rank);
    if (rank == 0)
        run_first_stage(comm);
    else
        run_last_stage(comm);
    federate(comm, rank);
    check(corf_stop(comm));
    corf_free(comm);
    return EXIT_SUCCESS;
}
