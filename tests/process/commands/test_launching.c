/* What launchers say, and how members find the coordinator. */
#include "common/naming/launcher.h"
#include "tests/support/checks.h"

#include <unistd.h>

#define CLUSTER "TF_CONFIG={\"cluster\": {\"worker\": [\"w0:2222\", \"w1:2222\"], \"ps\": [\"p:1\"]"
#define WITH_CHIEF CLUSTER ", \"chief\": [\"[::1]:99\"]"
#define TASK(type, index) "}, \"task\": {\"type\": \"" type "\", \"index\": " index "}}"

typedef struct sample {
    const char *expected;
    char *environment[5];
} sample;

static void assert_read_as(const sample *samples, size_t count, void (*read)(char *const *, char *))
{
    for (size_t i = 0; i < count; i++) {
        char found[ERROR_TEXT_SIZE];
        read(samples[i].environment, found);
        assert_contains(found, samples[i].expected);
    }
}

static void describe_rank(char *const *environment, char *text)
{
    int32_t rank, size;
    if (launcher_rank(environment, &rank, &size) == CORF_OK)
        snprintf(text, ERROR_TEXT_SIZE, "<%d of %d>", rank, size);
    else
        snprintf(text, ERROR_TEXT_SIZE, "%s", error_text());
}

static void describe_meeting(char *const *environment, char *text)
{
    address meeting;
    const char *variable;
    if (launcher_rendezvous(environment, &meeting, &variable) == CORF_OK)
        snprintf(text, ERROR_TEXT_SIZE, "<%s %u>", meeting.host, meeting.port);
    else
        snprintf(text, ERROR_TEXT_SIZE, "%s", error_text());
}

static void rank_and_size_come_from_the_first_launcher_that_is_set(void)
{
    static const sample samples[] = {
        {"<-1 of -1>", {"WORLD_SIZE=4", "RANKS=1", "RANK="}},
        {"<1 of 2>", {"RANK=5", "WORLD_SIZE=8", "CORF_RANK=1", "CORF_TRAINERS=2"}},
        {"<5 of -1>", {"SLURM_PROCID=0", "SLURM_NTASKS=2", "RANK= 5\r\n"}},
        {"<3 of 4>", {"SLURM_PROCID=0", "OMPI_COMM_WORLD_RANK=3", "OMPI_COMM_WORLD_SIZE=4"}},
        {"<2 of 3>", {"PMI_RANK=2", "PMI_SIZE=3"}},
        {"<0 of 2>", {"SLURM_PROCID=0", "SLURM_NTASKS=2", "TF_CONFIG=unread"}},
        {"<1 of 2>", {CLUSTER TASK("worker", "1")}},
        {"<2 of 3>", {WITH_CHIEF TASK("worker", "\"1\"")}},
        {"<0 of 3>", {WITH_CHIEF TASK("chief", "0")}},
        {"<-1 of -1>", {"TF_CONFIG={}"}},
        {"<1 of 4>", {"PADDLE_TRAINER_ID=1", "PADDLE_TRAINERS_NUM=4", "TRAINING_ROLE=trainer"}},
        {"RANK must be a whole number, not '1x'", {"RANK=1x"}},
        {"PMI_SIZE must be a whole number", {"PMI_RANK=0", "PMI_SIZE=4294967297"}},
        {"TF_CONFIG: it is not JSON", {"TF_CONFIG={'cluster': 1}"}},
        {"TF_CONFIG: it must be like", {"TF_CONFIG={\"cluster\": {\"worker\": 2}}"}},
        {"TF_CONFIG: it has a cluster, but no task", {CLUSTER "}}"}},
        {"TF_CONFIG: the task's index must be", {CLUSTER TASK("worker", "0.5")}},
        {"task 2 of type 'worker' is not among", {CLUSTER TASK("worker", "2")}},
        {"run corf-server as a ps", {CLUSTER TASK("ps", "0")}},
        {"TRAINING_ROLE is 'PSERVER'", {"TRAINING_ROLE=PSERVER"}},
    };
    assert_read_as(samples, COUNT_OF(samples), describe_rank);
}

static void the_same_launcher_says_where_the_job_meets(void)
{
    static const sample samples[] = {
        {"<head 7400>", {"RANK=1", "MASTER_ADDR=head\r", "MASTER_PORT=29500"}},
        {"<fd00::1 7400>", {"RANK=1", "MASTER_ADDR=fd00::1"}},
        {"<fd00::1 7400>", {"RANK=1", "MASTER_ADDR=[fd00::1]"}},
        {"<n007 7400>", {"SLURM_PROCID=3", "SLURM_STEP_NODELIST=n[007-010,012],m1"}},
        {"<r1n03x 7400>", {"SLURM_PROCID=3", "SLURM_STEP_NODELIST=r[1,4]n[03]x"}},
        {"<a 7400>", {"SLURM_PROCID=3", "SLURM_STEP_NODELIST=a,b[1-2]"}},
        {"<w0 2222>", {CLUSTER TASK("ps", "0")}},
        {"<::1 99>", {WITH_CHIEF TASK("worker", "1")}},
        {"<p0 6170>", {"TRAINING_ROLE=PSERVER", "PADDLE_PSERVERS_IP_PORT_LIST=p0:6170,p1:6170"}},
        {"no launcher says", {"OMPI_COMM_WORLD_RANK=1", "SLURM_PROCID=0", "SLURM_STEP_NODELIST=b"}},
        {"MASTER_ADDR: 'head:29500' is not one host", {"RANK=1", "MASTER_ADDR=head:29500"}},
        {"'n[1-' is not a list of nodes", {"SLURM_PROCID=0", "SLURM_STEP_NODELIST=n[1-"}},
        {"'n[]' is not a list of nodes", {"SLURM_PROCID=0", "SLURM_STEP_NODELIST=n[]"}},
        {"_LIST: 'p0' is not an", {"PADDLE_TRAINER_ID=0", "PADDLE_PSERVERS_IP_PORT_LIST=p0,p1"}},
    };
    assert_read_as(samples, COUNT_OF(samples), describe_meeting);
}

static void a_job_meets_where_its_launcher_says(void)
{
    const char *port = strchr(cluster.address, ':');
    start_coordinator(1, "--trainers 2");
    process_start("TRAINING_ROLE=PSERVER PADDLE_PSERVERS_IP_PORT_LIST=%s corf-server",
                  cluster.address);
    process *first = process_start("RANK=0 MASTER_ADDR=localhost CORF_COORDINATOR=%s trainer "
                                   "--launched --steps 2",
                                   port);
    process *second = process_start("TF_CONFIG='{\"cluster\": {\"worker\": [\"%s\", \"\"]}, "
                                    "\"task\": {\"type\": \"worker\", \"index\": 1}}' trainer "
                                    "--launched --steps 2",
                                    cluster.address);
    assert_int_equal(steps_finished_by(first) + steps_finished_by(second), 4);
    assert_int_equal(report_integer(find_listed("departed", "trainer-1"), "launcher_rank"), 1);
}

static void a_host_from_a_launcher_is_explained_when_nobody_is_there(void)
{
    assert_ends(process_start("RANK=0 MASTER_ADDR=127.0.0.1 CORF_COORDINATOR=%s trainer --timeout "
                              "0.1",
                              strchr(cluster.address, ':')),
                1, "the host is from MASTER_ADDR");
    assert_ends(process_start("corf-server --coordinator :7400"), 2, "no launcher names one");
}

static void members_follow_an_address_file_to_the_next_coordinator(void)
{
#define COORDINATOR                                                                                \
    "exec corf-coordinator --listen %s --address-file at --data-dir state --keep-job"
    process *server = shell("exec corf-server --coordinator file:at");
    process *trainer = shell("CORF_COORDINATOR=file:at exec trainer");
    process *first = shell(COORDINATOR, "127.0.0.1:0");
    await(process_has_said(first, "trainer-0"));
    process_signal(first, SIGTERM);
    assert_ends(first, 0, "leaving the job to the next");

    process *second = shell(COORDINATOR, cluster.address);
    await(job_report() != NULL);
    await_progress();
    finish(trainer);
    assert_ends(shell("corf stop --discard --coordinator file:at"), 0, "");
    assert_int_equal(process_wait(server), 0);
    assert_int_equal(process_wait(second), 0);
    assert_ends(shell("corf status --coordinator file:at --timeout 0.1"), 1,
                "there is no address in that file");
}

static void an_address_file_is_read_as_people_save_it(void)
{
    start_cluster(1, "");
    assert_ends(shell("printf '\\357\\273\\277\\r\\n %%s \\r\\n\\r\\n' $CORF_COORDINATOR >at\n"
                      "corf status --coordinator \"file://$PWD/at\""),
                0, "server-0");
    assert_ends(shell("echo hush >at; corf status --coordinator file:at"), 1,
                "/at: it does not hold HOST:PORT");
    assert_ends(shell("corf-server --coordinator file:."), 2, "Is a directory");
    assert_ends(shell("corf-server --coordinator ./at"), 2, "write file:PATH");
    assert_ends(shell("corf-coordinator --listen 127.0.0.1:0 --address-file at || cat at"), 0,
                "remove it first\nhush\n");
}

/* This stands in for torchrun. It signals as Ctrl-C does, while the server is slow to save. */
#define INTERRUPTED_LAUNCHER                                                                       \
    "#!/bin/sh\n"                                                                                  \
    "trainer --steps 1\n"                                                                          \
    "server=$(corf status --json | sed -n 's/.*\"pid\": *//p' | tr -d , | head -n 1)\n"            \
    "kill -STOP $server\n"                                                                         \
    "kill -INT $(cat coordinator)\n"                                                               \
    "until corf status | grep -q stopping; do sleep 0.05; done\n"                                  \
    "(sleep 1; kill -CONT $server) &\n"                                                            \
    "exit 130\n"

static void a_recipe_that_is_interrupted_lets_the_last_checkpoint_finish(void)
{
    assert_ends(shell("mkdir bin; cat >bin/torchrun <<'EOF'\n" INTERRUPTED_LAUNCHER "EOF\n"
                      "cat >bin/corf-coordinator <<EOF\n"
                      "#!/bin/sh\necho \\$\\$ >coordinator\n"
                      "exec $(command -v corf-coordinator) \"\\$@\" --listen %s\nEOF\n"
                      "chmod +x bin/*; corf secret secret\n"
                      "export CORF_SECRET_FILE=secret CORF_SERVER_ADVERTISE=127.0.0.1 "
                      "CORF_COORDINATOR_CHECKPOINT_DIR=saved CORF_SERVER_CHECKPOINT_DIR=saved\n"
                      "PATH=$PWD/bin:$PATH MASTER_ADDR=127.0.0.1 PORT=${CORF_COORDINATOR#*:} "
                      "NODE_RANK=0 \"$CORF_SOURCE_DIR/deploy/torchrun.sh\"\n"
                      "echo ended with $? and $(ls saved/*/MANIFEST)",
                      cluster.address),
                0, "ended with 130 and saved/checkpoint-");
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {
        ONCE(rank_and_size_come_from_the_first_launcher_that_is_set),
        ONCE(the_same_launcher_says_where_the_job_meets),
        ONCE(a_job_meets_where_its_launcher_says),
        ONCE(a_host_from_a_launcher_is_explained_when_nobody_is_there),
        ONCE(members_follow_an_address_file_to_the_next_coordinator),
        ONCE(an_address_file_is_read_as_people_save_it),
        ONCE(a_recipe_that_is_interrupted_lets_the_last_checkpoint_finish),
    };
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
