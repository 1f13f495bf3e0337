#include "tests/soak/rounds.h"

#include "tests/soak/cargo.h"
#include "tests/soak/faults.h"
#include "tests/soak/job.h"

#include <poll.h>

enum { MOST_FAULTS = 3 };

/* A healed cut can still cost a member its place, while TCP waits to try again. */
#define AFTERMATH (6 * SECOND)
#define FILLING_TIME (10 * SECOND)

typedef struct plan {
    fault *faults[MOST_FAULTS];
    int count;
    int copies;      /* that they may cost a partition together */
    unsigned traits; /* of any of them */
} plan;

static struct {
    int rounds, without_blows, full_links, refusals, failed_checkpoints, stalled_checkpoints;
} tally;

static nanoseconds last_blow_healed_at;

/* ---- Drawing ---- */

static bool is_survivable(int copies, unsigned traits)
{
    if ((traits & FOLDER) && !job.kind.has_checkpoints)
        return false;
    /* TCP would lose so many packets that a connection stays silent past the short time-out. */
    if ((traits & NARROW) && (traits & CARGO))
        return false;
    /* Only a batch loop hides a rollback, and one would void the cargo's ledger. */
    bool may_roll_back = job.kind.has_checkpoints && job.kind.mode == CORF_SYNC &&
                         !(traits & (BARS_ROLLBACK | CARGO));
    return may_roll_back || copies < job.kind.replicas;
}

/* Half of the rounds have only blows, and are short. A quarter have none, since only those can show
 * a needless eviction. */
static plan draw_plan(void)
{
    plan drawn = {0};
    unsigned barred = (const unsigned[]){~(unsigned)BLOW, ~(unsigned)BLOW, BLOW, 0}[draw(4)];
    for (int count = 1 + draw(MOST_FAULTS); drawn.count < count;) {
        fault *next = fault_draw();
        if ((next->traits & barred) ||
            !is_survivable(drawn.copies + next->copies, drawn.traits | next->traits))
            continue;
        drawn.faults[drawn.count++] = next;
        drawn.copies += next->copies;
        drawn.traits |= next->traits;
    }
    return drawn;
}

/* ---- Striking ---- */

static void prepare(const plan *round)
{
    while (round->traits != BLOW && clock_now() < last_blow_healed_at + AFTERMATH)
        job_await_recovery();
    /* A refused trainer's sum is inexact, so those that have met other faults finish first. */
    if ((round->traits & SHORTAGE) && job.kind.mode != CORF_SYNC) {
        job_end_training();
        job_await_recovery();
    }
    job.may_lose_members = round->traits & BLOW;
    job.is_short_of_memory = round->traits & SHORTAGE;
}

/* The blows come last, so that they fall on a job that is already slow or full. */
static void cause_faults(const plan *round)
{
    for (int i = 0; i < round->count; i++)
        if (!(round->faults[i]->traits & BLOW))
            fault_cause(round->faults[i]);
    if (round->traits & CARGO)
        cargo_start(round->traits & SHORTAGE ? CARGO_MOST_PIECES : CARGO_FEW_PIECES);
    nanoseconds end = clock_now() + FILLING_TIME;
    while ((round->traits & SHORTAGE) && cargo_refusals() == 0 && clock_now() < end)
        poll(NULL, 0, 50);
    for (int i = 0; i < round->count; i++) {
        if (round->faults[i]->traits & BLOW)
            fault_cause(round->faults[i]);
        poll(NULL, 0, draw(2) ? draw(500) : 0);
    }
}

/* Without a blow, the faults last long enough for a silent member to be evicted. */
static int draw_duration(const plan *round)
{
    if (!(round->traits & BLOW))
        return HEARTBEAT_MS * 2 + draw(HEARTBEAT_MS * 2);
    return draw(2) ? draw(HEARTBEAT_MS / 2) : draw(HEARTBEAT_MS * 4);
}

static void tally_effects(const plan *round)
{
    bool was_full = false;
    for (int host = 0; host < HOSTS; host++)
        was_full |= hosts_link_was_full(host);
    tally.rounds++;
    tally.without_blows += !(round->traits & BLOW);
    tally.full_links += was_full;
    tally.refusals += (round->traits & SHORTAGE) && cargo_refusals() > 0;
    if ((round->traits & FOLDER) && !(round->traits & BLOW)) {
        const json_t *checkpoints = json_object_get(job_report(), "checkpoints");
        tally.failed_checkpoints += *report_text(checkpoints, "failure") != '\0';
        tally.stalled_checkpoints += json_is_true(json_object_get(checkpoints, "stalled"));
    }
}

/* ---- Recovering ---- */

static void unload_cargo(void)
{
    while (!cargo_stop()) {
        job_restart_daemons();
        poll(NULL, 0, 50);
    }
    job_restart_daemons();
    if (!job.may_lose_members)
        assert_copies_are_equal(job.kind.replicas);
    cargo_check_and_drop();
}

/* The first to be reported may have begun before the faults ended, so this waits for a second. */
static void await_new_checkpoint(void)
{
    for (int count = 0; count < 2; count++) {
        long last = checkpoint_figure("last");
        for (nanoseconds since = clock_now(); checkpoint_figure("last") <= last;) {
            await_again(since, "a checkpoint by the clock", __FILE__, __LINE__);
            job_await_recovery();
        }
    }
}

/* The coordinator is frozen meanwhile, or it would remove old checkpoints while they are read. */
static void assert_reported_checkpoint_verifies(void)
{
    char row[32];
    snprintf(row, sizeof row, "\n%ld ", checkpoint_figure("last"));
    strike(cluster.coordinator, SIGSTOP);
    process *verifying = shell("corf checkpoint --verify checkpoints");
    assert_ends(verifying, 0, "every file has its checksum");
    assert_contains(process_output(verifying), row);
    strike(cluster.coordinator, SIGCONT);
}

static void recover(const plan *round)
{
    nanoseconds began = clock_now();
    faults_heal();
    if (round->traits & BLOW)
        last_blow_healed_at = clock_now();
    if (round->traits & CARGO)
        unload_cargo();
    job_await_recovery();
    print_message(" recovered in %.1f s\n", to_seconds(clock_now() - began));
    /* The next round may roll the job back, which must not bring the cargo back. */
    if (job.kind.has_checkpoints && (round->traits & (FOLDER | CARGO)))
        await_new_checkpoint();
    if (round->traits & FOLDER)
        assert_reported_checkpoint_verifies();
}

void round_run(void)
{
    plan round = draw_plan();
    prepare(&round);
    cause_faults(&round);
    poll(NULL, 0, draw_duration(&round));
    tally_effects(&round);
    recover(&round);
}

void rounds_report(void)
{
    printf("%5d  rounds\n", tally.rounds);
    printf("%5d  with a link that was full\n", tally.full_links);
    printf("%5d  with a write that was refused\n", tally.refusals);
    printf("%5d  without a signal or a cut, and of these\n", tally.without_blows);
    printf("%5d    with a checkpoint that failed\n", tally.failed_checkpoints);
    printf("%5d    with a checkpoint that stalled\n", tally.stalled_checkpoints);
}
