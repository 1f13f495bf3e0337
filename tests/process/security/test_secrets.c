/* Secrets, on real sockets. test_message_auth.c has the finer cases of --no-encrypt. */
#include "common/net/network.h"
#include "tests/support/load.h"
#include "tests/support/wiretap.h"

#include <sys/stat.h>

#define JOB_SECRET "kept-from-everyone-outside-the-job"

static const char *const flags[] = {
    [SECURITY_OPEN] = "",
    [SECURITY_AUTHENTICATED] = "--secret-file secret --no-encrypt",
    [SECURITY_ENCRYPTED] = "--secret-file secret",
};

static const char *write_file(const char *name, const char *text)
{
    static char path[512];
    snprintf(path, sizeof path, "%s/%s", cluster.folder, name);
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
    return path;
}

/* For this process and all that it starts. */
static void use_security(security_level level)
{
    write_file("other", "as-long-as-that-but-of-another-job");
    const char *path = write_file("secret", JOB_SECRET "\n");
    setenv("CORF_SECRET_FILE", level == SECURITY_OPEN ? "" : path, 1);
    setenv("CORF_NO_ENCRYPT", level == SECURITY_AUTHENTICATED ? "1" : "", 1);
    setenv("CORF_TRANSPORT", "tcp", 1);
}

#define without_variables(script, ...)                                                             \
    shell("unset CORF_SECRET_FILE CORF_NO_ENCRYPT; " script, ##__VA_ARGS__)

static corf_status add_ranks(void *comm)
{
    float value = (float)corf_rank(comm) + 1;
    TRY(corf_allreduce(comm, &value, &value, 1, CORF_FLOAT32, CORF_OP_SUM));
    return value == 3 ? CORF_OK : corf_set_error(CORF_CORRUPT, "the sum is wrong");
}

static void uses_every_kind_of_link(security_level level)
{
    use_security(level);
    snprintf(cluster.server_options, sizeof cluster.server_options, "--threads 2");
    start_cluster(2, "--replicas 2 --trainers 2");
    load running = start_steps(CORF_SYNC);
    restart_coordinator();
    await_progress();
    process_signal(cluster.servers[0], SIGKILL);
    await(count_listed("servers") == 1);
    await_progress();
    assert_steps_are_exact(&running);

    corf_comm *first = join(member_options(CORF_SYNC, CORF_TRAINER));
    corf_comm *second = join(member_options(CORF_SYNC, CORF_TRAINER));
    await(corf_world_size(first) == 2);
    background *other = background_start(add_ranks, second);
    assert_ok(add_ranks(first));
    assert_ok(background_wait(other));
}

static void an_encrypted_job_uses_every_kind_of_link(void)
{
    uses_every_kind_of_link(SECURITY_ENCRYPTED);
}

static void an_authenticated_job_uses_every_kind_of_link(void)
{
    uses_every_kind_of_link(SECURITY_AUTHENTICATED);
}

/* With the long time-outs, only a refusal can end these. */
static void assert_is_refused(const char *options, const char *told, const char *logged)
{
    assert_ends(without_variables("corf status --timeout 1h %s", options), 1, told);
    await(process_has_said(cluster.coordinator, logged));
    assert_ends(without_variables("corf-server --timeout 1h %s", options), 1, told);
}

static void an_encrypted_job_refuses_others(void)
{
    use_security(SECURITY_ENCRYPTED);
    start_cluster(1, "");
    assert_is_refused("", "it needs the job's secret", "has no secret, or has --no-encrypt");
    assert_is_refused(flags[SECURITY_AUTHENTICATED], "it encrypts and this process does not", "");
    assert_is_refused("--secret-file other", "its secret is not this process's",
                      "whose secret is not this job's");
    corf_options options = member_options(CORF_ASYNC, CORF_TRAINER);
    options.secret_file = write_file("third", "yet-another-secret-of-enough-bytes");
    corf_comm *comm;
    assert_fails(corf_start(&options, &comm), CORF_DENIED, cluster.address);
    assert_ends(without_variables("corf status %s", flags[SECURITY_ENCRYPTED]), 0, "server-0");
    assert_ends(shell("CORF_NO_ENCRYPT=1 corf status --no-encrypt=false"), 0, "server-0");
    assert_int_equal(count_listed("servers"), 1);
}

static void an_authenticated_job_refuses_others(void)
{
    use_security(SECURITY_AUTHENTICATED);
    start_cluster(1, "");
    assert_is_refused("", "and --no-encrypt", "has no secret, or lacks --no-encrypt");
    assert_is_refused(flags[SECURITY_ENCRYPTED], "it does not encrypt and this process does", "");
    assert_is_refused("--secret-file other --no-encrypt", "its secret is not this process's",
                      "whose secret is not this job's");
    assert_ends(without_variables("corf stop %s", flags[SECURITY_AUTHENTICATED]), 0, "");
}

static void a_process_with_a_secret_refuses_an_open_job(void)
{
    use_security(SECURITY_OPEN);
    start_cluster(1, "");
    assert_is_refused(flags[SECURITY_ENCRYPTED], "it has no secret", "has no --secret-file");
    assert_is_refused(flags[SECURITY_AUTHENTICATED], "it has no secret", "");
}

static bool has_said_twice(process *daemon, const char *text)
{
    const char *first = strstr(process_output(daemon), text);
    return first != NULL && strstr(first + 1, text) != NULL;
}

static void a_running_job_outlasts_a_coordinator_without_its_secret(void)
{
    use_security(SECURITY_AUTHENTICATED);
    start_cluster(1, "--trainers 2");
    load running = start_steps(CORF_SYNC);
    use_security(SECURITY_OPEN);
    restart_coordinator();
    /* Warnings are seconds apart, so by the second every member has been refused. */
    await(has_said_twice(cluster.coordinator, "has no --secret-file"));
    use_security(SECURITY_AUTHENTICATED);
    restart_coordinator();
    await_progress();
    assert_steps_are_exact(&running);
}

/* A worker answers nonsense from anyone whom it admits. Returns whether it has, or else logs. */
static bool worker_answers(const char *worker, const security_options *options, const char *logged)
{
    security loaded;
    network *net;
    outbox out = {.pool = buffer_pool_new(0)};
    assert_int_equal(security_load(options, &loaded), CORF_OK);
    assert_int_equal(network_new(out.pool, &loaded, &net), CORF_OK);
    packet sent = {.address = worker, .header = slice_copy(out.pool, "hello", 5)};
    outbox_post(&out, &sent);
    network_send(net, &out);
    bool answered = false;
    for (nanoseconds since = clock_now();
         !answered && !process_has_said(cluster.servers[0], logged);
         await_again(since, "an answer or a line in the log", __FILE__, __LINE__)) {
        network_check(net);
        for (packet received; network_receive(net, &received); packet_drop(&received))
            answered |= received.event == PACKET_MESSAGE &&
                        memmem(received.header.data, received.header.size, "malformed", 9) != NULL;
    }
    packet_drop(&sent);
    outbox_free(&out);
    network_free(net, 0);
    buffer_pool_free(out.pool);
    return answered;
}

static void a_worker_refuses_others_too(void)
{
    use_security(SECURITY_ENCRYPTED);
    start_cluster(1, "");
    char worker[64];
    snprintf(worker, sizeof worker, "%s",
             report_text(find_listed("servers", "server-0"), "address"));
    security_options options = {.secret_file = getenv("CORF_SECRET_FILE")};
    assert_true(worker_answers(worker, &options, "refused"));
    options.secret_file = write_file("third", "yet-another-secret-of-enough-bytes");
    assert_false(worker_answers(worker, &options, "whose secret is not this job's"));
    assert_false(worker_answers(worker, &(security_options){0}, "has no secret"));
}

/* Records a request for the status, which names the server, and plays it again. */
static void assert_tapping_gives(security_level level, bool readable, bool replayable)
{
    static wiretap tap;
    static tape replayed;
    use_security(level);
    start_cluster(1, "");
    wiretap_begin(&tap, cluster.address);
    assert_ends(shell("corf status --timeout 1h --coordinator %s", tap.address), 0, "server-0");
    wiretap_end(&tap);
    assert_false(tape_holds(&tap.asked, JOB_SECRET) || tape_holds(&tap.answered, JOB_SECRET));
    assert_int_equal(tape_holds(&tap.answered, "server-0"), readable);
    if (replayable) {
        await(
            (wiretap_replay(&tap, cluster.address, &replayed), tape_holds(&replayed, "server-0")));
        return;
    }
    wiretap_replay(&tap, cluster.address, &replayed);
    assert_true(tape_holds(&replayed, level == SECURITY_ENCRYPTED ? "WELCOME" : "READY"));
    assert_true(replayed.size < tap.answered.size / 2); /* no status, in any form */
}

static void without_a_secret_a_recording_can_be_read_and_replayed(void)
{
    assert_tapping_gives(SECURITY_OPEN, true, true);
}

static void without_encryption_it_can_only_be_read(void)
{
    assert_tapping_gives(SECURITY_AUTHENTICATED, true, false);
}

static void with_encryption_it_is_of_no_use(void)
{
    assert_tapping_gives(SECURITY_ENCRYPTED, false, false);
}

static void private_clusters_take_the_secret(void)
{
    use_security(SECURITY_OPEN);
    for (security_level level = SECURITY_AUTHENTICATED; level <= SECURITY_ENCRYPTED; level++)
        assert_ends(shell("corf run %s -- sh -c 'cd /; trainer --steps 3 && "
                          "! CORF_NO_ENCRYPT= CORF_SECRET_FILE= corf status'",
                          flags[level]),
                    0, "it needs the job's secret");
    corf_options options = member_options(CORF_ASYNC, CORF_TRAINER);
    options.coordinator = "local";
    options.secret_file = write_file("third", "yet-another-secret-of-enough-bytes");
    options.no_encrypt = true;
    assert_ok(corf_step(join(options)));
}

static void corf_secret_makes_one_and_keeps_an_old_one(void)
{
    use_security(SECURITY_OPEN);
    assert_ends(shell("corf secret a && corf secret b && ! cmp a b && stat -c mode=%%a,size=%%s a"),
                0, "mode=600,size=65");
    assert_ends(shell("cp a was; corf secret a || { cmp a was && exit 7; }"), 7, "'a' exists");
    assert_ends(shell("corf secret no/such/folder"), 1, "No such file");
    assert_ends(shell("corf secret"), 2, "name one file");

    secret found;
    char token[SECRET_TOKEN_SIZE];
    assert_int_equal(secret_read(write_file("plain", JOB_SECRET), &found), CORF_OK);
    secret_token(&found, SECRET_FOR_HTTP, token);
    write_file("edited", "\xef\xbb\xbf" JOB_SECRET " \r\n\r\n");
    assert_ends(shell("corf secret --token edited"), 0, token);
    assert_true(secret_token_matches(&found, SECRET_FOR_HTTP, token));
    assert_false(secret_token_matches(&found, "another purpose", token));
    assert_false(secret_token_matches(&found, SECRET_FOR_HTTP, ""));
}

static void a_secret_that_everyone_can_read_is_pointed_out(void)
{
    use_security(SECURITY_OPEN);
    const char *warning = "'secret' is open to every user";
#define WITH_MODE "chmod %s secret; corf-server --secret-file secret --timeout 1ms"
    assert_ends(shell(WITH_MODE, "644"), 1, warning);
    process *shared_with_group = shell(WITH_MODE, "440");
    assert_ends(shared_with_group, 1, "no answer from the coordinator");
    assert_false(process_has_said(shared_with_group, warning));
}

static void what_is_no_secret_is_refused_at_the_start(void)
{
    use_security(SECURITY_OPEN);
    write_file("short", "thirty-one-bytes-are-one-short!");
    write_file("blank", "                                        \n");
    assert_ends(shell("corf-coordinator --secret-file short"), 2, "it has 31 bytes");
    assert_ends(shell("corf-server --secret-file blank"), 2, "it is blank");
    assert_ends(shell("corf run --secret-file missing -- true"), 2, "No such file");
    assert_ends(shell("mkfifo pipe; corf status --secret-file pipe"), 1, "not a regular file");
    assert_ends(shell("corf-coordinator --no-encrypt"), 2, "it needs --secret-file");
    assert_ends(shell("corf-coordinator --listen 0.0.0.0:0"), 2, "give the job a --secret-file");
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {
        ONCE(an_encrypted_job_uses_every_kind_of_link),
        ONCE(an_authenticated_job_uses_every_kind_of_link),
        ONCE(an_encrypted_job_refuses_others),
        ONCE(an_authenticated_job_refuses_others),
        ONCE(a_process_with_a_secret_refuses_an_open_job),
        ONCE(a_running_job_outlasts_a_coordinator_without_its_secret),
        ONCE(a_worker_refuses_others_too),
        ONCE(without_a_secret_a_recording_can_be_read_and_replayed),
        ONCE(without_encryption_it_can_only_be_read),
        ONCE(with_encryption_it_is_of_no_use),
        ONCE(private_clusters_take_the_secret),
        ONCE(corf_secret_makes_one_and_keeps_an_old_one),
        ONCE(a_secret_that_everyone_can_read_is_pointed_out),
        ONCE(what_is_no_secret_is_refused_at_the_start),
    };
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
