/* The C library's exp, log and cos differ between versions and processors in their last bit, so
 * this file sums its own series. floor, frexp, ldexp and sqrt are exact or correctly rounded. */
#include "common/table/schedule.h"

#include <float.h>
#include <math.h>

#include "common/numeric/vector.h"

/* ln 2 is split in two, so that a small whole number times the first is exact. */
static const double ln2_high = 0x1.62e42fee00000p-1, ln2_low = 0x1.a39ef35793c76p-33;

static double exp_of_negative(double x)
{
    if (x < -750)
        return 0;
    double twos = floor(x / M_LN2 + 0.5);
    double rest = x - twos * ln2_high - twos * ln2_low;
    double sum = 1;
    for (int n = 16; n > 0; n--)
        sum = 1 + sum * rest / n;
    return ldexp(sum, (int)twos);
}

static double log_of(double x)
{
    int twos;
    double mantissa = frexp(x, &twos);
    if (mantissa < M_SQRT1_2) {
        mantissa *= 2;
        twos--;
    }
    double s = (mantissa - 1) / (mantissa + 1);
    double sum = 0;
    for (int n = 25; n > 0; n -= 2)
        sum = 1.0 / n + sum * s * s;
    return twos * ln2_high + (twos * ln2_low + 2 * s * sum);
}

/* x must be from 0 to pi / 2. */
static double cos_of(double x)
{
    double sum = 1;
    for (int n = 24; n > 0; n -= 2)
        sum = 1 - sum * x * x / (n * (n - 1));
    return sum;
}

static double periods(const corf_schedule *schedule, uint64_t t)
{
    uint64_t whole = t / schedule->steps;
    return schedule->staircase ? (double)whole : (double)t / (double)schedule->steps;
}

static double flat(const corf_schedule *schedule, uint64_t t)
{
    (void)schedule;
    (void)t;
    return 1;
}

static double exponential(const corf_schedule *schedule, uint64_t t)
{
    return exp_of_negative(log_of(schedule->rate) * periods(schedule, t));
}

static double natural_exponential(const corf_schedule *schedule, uint64_t t)
{
    return exp_of_negative(-schedule->rate * periods(schedule, t));
}

static double inverse_time(const corf_schedule *schedule, uint64_t t)
{
    return 1 / (1 + schedule->rate * periods(schedule, t));
}

static double cosine(const corf_schedule *schedule, uint64_t t)
{
    if (t >= schedule->steps)
        return schedule->rate;
    double half = cos_of(M_PI_2 * periods(schedule, t));
    return schedule->rate + (1 - schedule->rate) * half * half;
}

static double noam(const corf_schedule *schedule, uint64_t t)
{
    double count = (double)t + 1;
    double steps = (double)schedule->steps;
    double falling = 1 / sqrt(count);
    double rising = count / (steps * sqrt(steps));
    return schedule->rate * MIN(falling, rising);
}

static const struct {
    const char *name;
    double (*factor)(const corf_schedule *schedule, uint64_t t);
    double min_rate, max_rate;
    bool has_stairs;
} kinds[] = {
    [CORF_FLAT] = {"flat", flat, 0, 0, false},
    [CORF_EXPONENTIAL] = {"exponential", exponential, FLT_MIN, 1, true},
    [CORF_NATURAL_EXPONENTIAL] = {"natural exponential", natural_exponential, 0, FLT_MAX, true},
    [CORF_INVERSE_TIME] = {"inverse time", inverse_time, 0, FLT_MAX, true},
    [CORF_COSINE] = {"cosine", cosine, 0, 1, false},
    [CORF_NOAM] = {"Noam", noam, FLT_MIN, FLT_MAX, false},
};

corf_status schedule_check(const corf_schedule *schedule)
{
    size_t kind = (unsigned)schedule->kind;
    if (kind >= COUNT_OF(kinds))
        return fail(CORF_INVALID, "schedule.kind %d is unknown", (int)schedule->kind);
    if (kind == CORF_FLAT && (schedule->rate != 0 || schedule->steps != 0))
        return fail(CORF_INVALID, "schedule.rate and schedule.steps need a schedule.kind");
    if (!(schedule->rate >= kinds[kind].min_rate && schedule->rate <= kinds[kind].max_rate))
        return fail(CORF_INVALID, "schedule.rate is %g; the %s schedule takes %g to %g",
                    schedule->rate, kinds[kind].name, kinds[kind].min_rate, kinds[kind].max_rate);
    if (kind != CORF_FLAT && schedule->steps == 0)
        return fail(CORF_INVALID, "schedule.steps must be at least 1");
    if (schedule->staircase && !kinds[kind].has_stairs)
        return fail(CORF_INVALID, "schedule.staircase does not apply to the %s schedule",
                    kinds[kind].name);
    if (schedule->reserved[0] != 0 || schedule->reserved[1] != 0)
        return fail(CORF_INVALID, "schedule.reserved must be 0");
    return CORF_OK;
}

NOT_INLINED static void compute(const corf_schedule *schedule, uint64_t step, double *factor)
{
    if (step < schedule->warmup_steps)
        *factor = (double)(step + 1) / (double)schedule->warmup_steps;
    else
        *factor = kinds[schedule->kind].factor(schedule, step - schedule->warmup_steps);
}

corf_status corf_schedule_factor(const corf_schedule *schedule, uint64_t step, double *factor)
{
    if (!schedule || !factor)
        return fail(CORF_INVALID, "%s is NULL", schedule ? "factor" : "schedule");
    TRY(schedule_check(schedule));
    float_mode saved_mode = float_mode_enter();
    compute(schedule, step, factor);
    float_mode_leave(saved_mode);
    return CORF_OK;
}
