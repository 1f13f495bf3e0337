/* Allreduce and broadcast over real connections, and what ends them. */
#include "tests/support/checks.h"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST = 5, SMALL = 7, LARGE = 1000003 };

/* One trainer's call. */
typedef struct caller {
    corf_comm *comm;
    bool broadcasts;
    size_t count;
    int detail; /* the operation, or the root */
    float *values;
} caller;

static caller callers[MOST];
static float arrays[MOST][LARGE];
static const char *program;

static corf_status call(void *argument)
{
    caller *self = argument;
    if (self->broadcasts)
        return corf_broadcast(self->comm, self->values, self->values, self->count, CORF_FLOAT32,
                              self->detail);
    return corf_allreduce(self->comm, self->values, self->values, self->count, CORF_FLOAT32,
                          (corf_op)self->detail);
}

static float value_of(int rank, size_t index)
{
    return (float)(1 << rank) * (float)(index % 251 + 1);
}

static void join_as(int rank, corf_mode mode, double timeout)
{
    corf_options options = member_options(mode, CORF_TRAINER);
    options.rank = rank;
    options.timeout = timeout;
    callers[rank] = (caller){.comm = join(options), .values = arrays[rank]};
}

static void begin(int trainers, corf_mode mode)
{
    start_cluster(1, NEVER_SILENT);
    for (int rank = 0; rank < trainers; rank++)
        join_as(rank, mode, PATIENCE_SECONDS);
}

static void prepare(int trainers, bool broadcasts, size_t count, int detail)
{
    for (int rank = 0; rank < trainers; rank++) {
        callers[rank] = (caller){callers[rank].comm, broadcasts, count, detail, arrays[rank]};
        for (size_t i = 0; i < count; i++)
            arrays[rank][i] = value_of(rank, i);
    }
}

static void assert_all_get(int trainers, corf_status status, const char *text)
{
    background *calls[MOST];
    for (int rank = 0; rank < trainers; rank++)
        calls[rank] = background_start(call, &callers[rank]);
    for (int rank = 0; rank < trainers; rank++)
        assert_fails(background_wait(calls[rank]), status, text);
}

static void assert_holds(int rank, float factor)
{
    size_t same = 0;
    while (same < callers[rank].count && arrays[rank][same] == factor * value_of(0, same))
        same++;
    assert_int_equal(same, callers[rank].count);
}

static void assert_all_hold(int trainers, float factor)
{
    assert_all_get(trainers, CORF_OK, "");
    for (int rank = 0; rank < trainers; rank++)
        assert_holds(rank, factor);
}

static void await_activity(const char *name, const char *activity)
{
    await(strstr(report_text(find_listed("trainers", name), "activity"), activity));
}

static void any_number_of_trainers_get_the_result(void)
{
    begin(0, CORF_ASYNC);
    for (int trainers = 1; trainers <= MOST; trainers++) {
        join_as(trainers - 1, CORF_ASYNC, PATIENCE_SECONDS);
        await(corf_world_size(callers[0].comm) == trainers);
        assert_all_get(trainers - 1, CORF_MEMBERSHIP_CHANGED, "has joined");
        const size_t counts[] = {0, SMALL, 40001, LARGE};
        for (size_t i = 0; i < COUNT_OF(counts); i++) {
            prepare(trainers, false, counts[i], CORF_OP_SUM);
            assert_all_hold(trainers, (float)((1 << trainers) - 1));
            prepare(trainers, true, counts[i], trainers / 2);
            assert_all_hold(trainers, (float)(1 << trainers / 2));
        }
    }
}

static void calls_that_disagree_fail_on_all(void)
{
    begin(3, CORF_ASYNC);
    prepare(3, false, SMALL, CORF_OP_SUM);
    callers[1].count = LARGE;
    assert_all_get(3, CORF_CONFLICT, "an allreduce (sum of 1000003 float32)");
    prepare(3, false, SMALL, CORF_OP_SUM);
    callers[2].broadcasts = true;
    assert_all_get(3, CORF_CONFLICT, "a broadcast (7 float32 from rank 1)");
    assert_holds(2, 4);
    prepare(3, true, SMALL, 3);
    assert_all_get(3, CORF_INVALID, "no root 3");

    prepare(3, false, SMALL, CORF_OP_MAX);
    background *calls[] = {background_start(call, &callers[0]),
                           background_start(call, &callers[1])};
    assert_fails(corf_barrier(callers[2].comm), CORF_CONFLICT, "trainer-2 waits in a barrier");
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        assert_fails(background_wait(calls[i]), CORF_CONFLICT, "trainer-2 waits in a barrier");
    assert_all_hold(3, 4);
}

static void a_time_out_names_the_absent_and_the_call_can_go_on(void)
{
    begin(1, CORF_ASYNC);
    join_as(1, CORF_ASYNC, 1);
    for (int round = 0; round < 2; round++) { /* without a group, and with one */
        prepare(2, false, LARGE, CORF_OP_MEAN);
        assert_fails(call(&callers[1]), CORF_TIMEOUT, "trainer-0");
        assert_holds(1, 2);
        background *other = background_start(call, &callers[0]);
        await(call(&callers[1]) == CORF_OK);
        assert_ok(background_wait(other));
        assert_holds(1, 1.5F);
    }
}

static void a_step_leaves_out_those_in_a_collective(void)
{
    begin(2, CORF_SYNC);
    for (uint64_t step = 1; step <= 2; step++) {
        prepare(2, false, SMALL, CORF_OP_MIN);
        background *waiting = background_start(call, &callers[1]);
        assert_ok(corf_step(callers[0].comm));
        assert_int_equal(corf_global_step(callers[0].comm), step);
        assert_ok(call(&callers[0]));
        assert_ok(background_wait(waiting));
        assert_holds(1, 1);
    }
}

static void an_abort_ends_a_first_collective(void)
{
    begin(2, CORF_ASYNC);
    prepare(2, false, SMALL, CORF_OP_SUM);
    background *blocked = background_start(call, &callers[1]);
    await_activity("trainer-1", "in collective");
    assert_ok(corf_abort(callers[1].comm, "enough of this", false));
    assert_fails(background_wait(blocked), CORF_ABORTED, "enough of this");
    assert_fails(call(&callers[1]), CORF_ABORTED, "enough of this");

    await(count_listed("trainers") == 1);
    join_as(1, CORF_ASYNC, PATIENCE_SECONDS);
    prepare(2, false, SMALL, CORF_OP_SUM);
    assert_all_hold(2, 3);
}

/* This program again, as rank 2: it repeats one call until it is killed. */
static int be_victim(const char *coordinator, bool broadcasts)
{
    corf_options options = CORF_OPTIONS_INIT;
    options.coordinator = coordinator;
    options.rank = 2;
    options.max_attempts = TRAINER_MAX_ATTEMPTS;
    corf_status status = corf_start(&options, &callers[2].comm);
    for (int calls = 1; status == CORF_OK; calls++) {
        prepare(3, broadcasts, LARGE, 1);
        status = call(&callers[2]);
        printf("calls %d\n", calls);
        fflush(stdout);
    }
    return EXIT_FAILURE;
}

static int calls_passed[MOST];

static corf_status call_until_it_fails(void *argument)
{
    caller *self = argument;
    int rank = (int)(self - callers);
    for (calls_passed[rank] = 0;; calls_passed[rank]++) {
        for (size_t i = 0; i < self->count; i++)
            self->values[i] = value_of(rank, i);
        TRY(call(self));
    }
}

static void assert_survivors_agree(bool broadcasts, int signal_number, const char *options)
{
    start_cluster(1, options);
    join_as(0, CORF_ASYNC, PATIENCE_SECONDS);
    join_as(1, CORF_ASYNC, PATIENCE_SECONDS);
    process *victim = process_start("%s --victim %s %d", program, cluster.address, broadcasts);
    await(count_listed("trainers") == 3);
    prepare(2, broadcasts, LARGE, 1); /* a sum, or from rank 1 */
    background *calls[] = {background_start(call_until_it_fails, &callers[0]),
                           background_start(call_until_it_fails, &callers[1])};
    await(process_has_said(victim, "calls 3"));
    process_signal(victim, signal_number);
    for (int rank = 0; rank < 2; rank++) {
        assert_fails(background_wait(calls[rank]), CORF_MEMBERSHIP_CHANGED, "trainer-2");
        assert_holds(rank, (float)(1 << rank));
        assert_int_equal(corf_world_size(callers[rank].comm), 2);
    }
    assert_int_equal(calls_passed[0], calls_passed[1]);
    assert_true(calls_passed[0] >= 3);
    assert_all_hold(2, broadcasts ? 2 : 3);
}

static void one_dies_in_an_allreduce(void)
{
    assert_survivors_agree(false, SIGKILL, NEVER_SILENT);
}

static void one_freezes_in_a_broadcast(void)
{
    assert_survivors_agree(true, SIGSTOP, SOON_SILENT);
}

static int count_listening_sockets(void)
{
    int count = 0;
    for (int descriptor = 0; descriptor < 1024; descriptor++) {
        int listens = 0;
        getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens});
        count += listens;
    }
    return count;
}

static void a_trainer_listens_from_its_first_collective_and_its_child_does_not(void)
{
    int before = count_listening_sockets();
    begin(1, CORF_ASYNC);
    assert_ok(corf_barrier(callers[0].comm));
    assert_int_equal(count_listening_sockets(), before);
    assert_ok(call(&callers[0]));
    assert_in_range(count_listening_sockets(), before + 1, before + 2); /* TCP, shared memory */

    pid_t child = fork();
    if (child == 0)
        _exit(count_listening_sockets() != before || call(&callers[0]) != CORF_FORKED);
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static void an_address_that_cannot_be_used_is_named(void)
{
    start_cluster(1, "");
    corf_options options = member_options(CORF_ASYNC, CORF_TRAINER);
    corf_comm *comm;
    options.listen = "0.0.0.0:0";
    assert_fails(corf_start(&options, &comm), CORF_INVALID, "CORF_INSECURE");
    options.insecure = true;
    assert_ok(corf_stop(join(options))); /* which has opened nothing */
    options.advertise = "host:1";
    assert_fails(corf_start(&options, &comm), CORF_INVALID, "without a port");

    options = member_options(CORF_ASYNC, CORF_TRAINER);
    options.listen = cluster.address;
    assert_fails(corf_allreduce(join(options), NULL, NULL, 0, CORF_INT64, CORF_OP_SUM), CORF_IO,
                 cluster.address);
}

static void the_example_runs(void)
{
    process *job = process_start("corf run --trainers 2 -- $CORF_PROGRAM_DIR/examples/peers");
    assert_ends(job, 0, "rank 1: the sum is 3");
    assert_contains(process_output(job), "rank 0: hello from rank 1");
    assert_contains(process_output(job), "the gradient at 3 is 6");
    assert_int_equal(occurrences(process_output(job), "the mean of all samples is 6\n"), 2);
}

int main(int argc, char **argv)
{
    if (argc == 4 && strcmp(argv[1], "--victim") == 0)
        return be_victim(argv[2], argv[3][0] == '1');
    program = argv[0];
    const scenario scenarios[] = {
        ONCE(any_number_of_trainers_get_the_result),
        ONCE(calls_that_disagree_fail_on_all),
        ONCE(a_time_out_names_the_absent_and_the_call_can_go_on),
        ONCE(a_step_leaves_out_those_in_a_collective),
        ONCE(an_abort_ends_a_first_collective),
        ONCE(one_dies_in_an_allreduce),
        ONCE(one_freezes_in_a_broadcast),
        ONCE(a_trainer_listens_from_its_first_collective_and_its_child_does_not),
        ONCE(an_address_that_cannot_be_used_is_named),
        ONCE(the_example_runs),
    };
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
