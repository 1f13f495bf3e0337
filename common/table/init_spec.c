#include "common/table/init_spec.h"

#include <float.h>
#include <math.h>

const init_type init_types[INIT_KINDS] = {
    [CORF_ZEROS] = {"Zeros", 0},     [CORF_CONSTANT] = {"Constant", 1},
    [CORF_UNIFORM] = {"Uniform", 2}, [CORF_NORMAL] = {"Normal", 2},
    [CORF_VALUES] = {"Values", 0},
};

corf_init corf_zeros(void)
{
    return (corf_init){.kind = CORF_ZEROS};
}

corf_init corf_constant(double value)
{
    return (corf_init){.kind = CORF_CONSTANT, .a = value};
}

corf_init corf_uniform(double low, double high)
{
    return (corf_init){.kind = CORF_UNIFORM, .a = low, .b = high};
}

corf_init corf_normal(double mean, double std)
{
    return (corf_init){.kind = CORF_NORMAL, .a = mean, .b = std};
}

corf_init corf_values(const float *values)
{
    return (corf_init){.kind = CORF_VALUES, .values = values};
}

double init_reach(const corf_init *init)
{
    if (init->kind == CORF_UNIFORM)
        return fabs(init->a) > fabs(init->b) ? fabs(init->a) : fabs(init->b);
    /* No normal draw is as far as 8 deviations from the mean. */
    return fabs(init->a) + fabs(init->b) * 8;
}

corf_status init_check(const corf_init *init, bool dense)
{
    if ((unsigned)init->kind >= INIT_KINDS)
        return fail(CORF_INVALID, "init.kind %d is unknown", (int)init->kind);
    if (init->kind == CORF_VALUES && !dense)
        return fail(CORF_INVALID, "init from an array is for dense tables; assign sparse rows");
    int numbers = init_types[init->kind].numbers;
    if ((init->a != 0 && numbers < 1) || (init->b != 0 && numbers < 2))
        return fail(CORF_INVALID, "init.a or init.b is set, but init.kind does not use it");
    if (init->reserved[0] != 0 || init->reserved[1] != 0)
        return fail(CORF_INVALID, "init.reserved must be 0");
    /* A uniform draw computes the width of its range too. */
    if (!(init_reach(init) <= FLT_MAX && fabs(init->a) + fabs(init->b) <= FLT_MAX))
        return fail(CORF_INVALID, "init with %g and %g would not give finite float32 values",
                    init->a, init->b);
    if (init->kind == CORF_UNIFORM && init->a > init->b)
        return fail(CORF_INVALID, "init is uniform from %g up to %g, which is lower", init->a,
                    init->b);
    if (init->kind == CORF_NORMAL && init->b < 0)
        return fail(CORF_INVALID, "init has a negative standard deviation, %g", init->b);
    return CORF_OK;
}
