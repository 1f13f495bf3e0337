#include "tests/unit/kvstore/model.h"

#include <math.h>
#include <xxhash.h>

#include "common/numeric/float_bits.h"
#include "common/numeric/halves.h"

#define EACH(row, model, number)                                                                   \
    for (model_row *row = (model)->rows; row < (model)->rows + MODEL_KEYS; row++)                  \
        if (row->partition == (number))

void model_init(model *model, const table_spec *spec, row_updater *updater, uint32_t partitions)
{
    memset(model, 0, sizeof *model);
    model->spec = *spec;
    model->updater = updater;
    model->partitions = partitions;
    for (uint64_t key = 0; key < MODEL_KEYS; key++)
        model->rows[key].partition = partition_of_key(key, partitions);
}

static void set_stored(model *model, model_row *row, bool stored)
{
    model->stored += (uint64_t)stored - row->stored;
    model->parts[row->partition].stored += (uint64_t)stored - row->stored;
    row->stored = stored;
}

static void set_frequency(model *model, model_row *row, uint32_t frequency, bool is_recent)
{
    model->parts[row->partition].recent_keys += (uint64_t)is_recent - row->is_recent;
    row->is_recent = is_recent;
    row->frequency = frequency;
}

static void age_frequencies(model *model, uint32_t partition)
{
    EACH (row, model, partition)
        set_frequency(model, row, row->is_recent ? row->frequency : 0, false);
}

static void reach(model *model, uint32_t partition, uint64_t step)
{
    uint64_t after = model->spec.options.evict_after;
    uint64_t *clock = &model->parts[partition].clock;
    if (step <= *clock)
        return;
    while (*clock < step)
        if (++*clock, after != 0 && *clock % after == 0)
            age_frequencies(model, partition);
    EACH (row, model, partition)
        if (after != 0 && row->stored && step - row->step > after)
            set_stored(model, row, false);
}

static uint64_t share_of(const model *model, uint32_t partition)
{
    uint64_t rows = model->spec.options.max_rows;
    return rows ? (rows + model->partitions - 1 - partition) / model->partitions : MODEL_KEYS;
}

static bool admits(model *model, uint64_t key, uint32_t pushes)
{
    const corf_table_options *options = &model->spec.options;
    model_row *row = &model->rows[key];
    if (options->admit_probability != 0) {
        uint64_t draw =
            hash_key(hash_key(key ^ options->seed) + ++model->parts[row->partition].draws);
        return (double)(draw >> 11) * 0x1p-53 < 1 - pow(1 - options->admit_probability, pushes);
    }
    set_frequency(model, row, MIN(row->frequency + pushes, 0x7fffU), true);
    if (row->frequency >= options->admit_after)
        return true;
    uint64_t recent_keys = model->parts[row->partition].recent_keys;
    if (recent_keys >= 1024 && recent_keys >= 4 * share_of(model, row->partition))
        age_frequencies(model, row->partition);
    return false;
}

static void begin_rounding(model *model, uint64_t key)
{
    model_row *row = &model->rows[key];
    size_t dim = model->spec.options.dim;
    size_t state_bytes = table_spec_state_floats(&model->spec) * sizeof(float);
    uint16_t stored[2 * MODEL_FLOATS] = {0};
    for (size_t d = 0; d < dim; d++)
        stored[d] = float16_of_float(row->full_row[d]);
    size_t padded = dim + dim % 2;
    memcpy(stored + padded, row->full_row + dim, state_bytes);
    uint64_t contents = XXH3_64bits(stored, padded * sizeof *stored + state_bytes);
    row->position = (uint32_t)hash_key(hash_key(key ^ model->spec.options.seed) + contents);
}

/* Adds a random fraction of the gap between float16 numbers, and rounds towards zero. */
static void round_by_chance(const model *model, model_row *row)
{
    static const uint32_t multipliers[] = {0xe7d80069, 0xb9096a05, 0xafae5a3b, 0xc963cfe1,
                                           0xc439f34b, 0xe1454c41, 0xe794ee15, 0x26b563b1,
                                           0x42840d2b, 0xac8be7d7, 0xa2beee31, 0xd96e5adf,
                                           0xe7aa8577, 0x19fcfc65, 0xdf43efb3, 0x53d23c0b};
    row->position = (row->position + 1) & INT32_MAX;
    for (uint32_t d = 0; d < model->spec.options.dim; d++) {
        uint64_t hash = hash_key((uint64_t)(d / 16 + 1) << 32 | row->position);
        uint32_t bits = (uint32_t)(hash >> 32) * multipliers[d % 16];
        double size = fabsf(row->full_row[d]);
        double gap = size < 0x1p-14 ? 0x1p-24 : ldexp(1, ilogb(size) - 10);
        double gaps = floor(rint(size / gap * 8192) / 8192 + (bits >> 19) / 8192.0);
        row->full_row[d] = copysignf((float)(gaps * gap), row->full_row[d]);
    }
}

static void create(model *model, uint64_t key)
{
    model_row *row = &model->rows[key];
    if (model->parts[row->partition].stored == share_of(model, row->partition)) {
        model_row *oldest = NULL;
        EACH (other, model, row->partition)
            if (other->stored && (!oldest || other->sequence < oldest->sequence))
                oldest = other;
        set_stored(model, oldest ? oldest : row, false);
    }
    set_stored(model, row, true);
    set_frequency(model, row, 0, false);
    row->step = 0;
    memset(row->full_row, 0, sizeof row->full_row);
    row_updater_initial_values(model->updater, key, row->full_row);
    row_updater_reset_state(model->updater, row->full_row);
    begin_rounding(model, key);
}

static void change(const model *model, float *full_row, const store_write *write,
                   const float *values, size_t width)
{
    if (write->kind == WRITE_PUSH) {
        row_updater_apply(model->updater, &full_row, values, 1, write->lr, write->divisor, false);
    } else if (write->kind == WRITE_ADD) {
        row_updater_add(model->updater, &full_row, values, 1);
    } else if (write->kind == WRITE_CLICKS) {
        full_row[row_updater_row_floats(model->updater)] += values[0];
        full_row[row_updater_row_floats(model->updater) + 1] += values[1];
    } else {
        if (write->kind != WRITE_SET)
            row_updater_reset_state(model->updater, full_row);
        memcpy(full_row, values, width * sizeof *values);
        if (model->spec.options.dtype == CORF_FLOAT16)
            halves_round_to_float16(full_row, model->spec.options.dim);
        row_updater_note_row(model->updater, full_row);
    }
}

void model_apply(model *model, const store_write *write, size_t floats_per_key)
{
    bool evicts = model->spec.options.evict_after || model->spec.options.max_rows;
    write_kind kind = write->kind;
    for (size_t i = 0; i < write->count; i++) {
        model_row *row = &model->rows[write->keys[i]];
        reach(model, row->partition, write->step);
        if (kind == WRITE_REMOVE) {
            set_stored(model, row, false);
            continue;
        }
        if (row->stored && (kind == WRITE_ASSIGN_IF_ABSENT || kind == WRITE_ROWS_IF_ABSENT))
            continue;
        uint32_t pushes = 1;
        if (kind == WRITE_ADD && table_spec_admits(&model->spec))
            pushes = (uint32_t)fminf(fmaxf(write->values[(i + 1) * floats_per_key - 1], 1), 0x7fff);
        if (!row->stored &&
            (kind == WRITE_CLICKS || (kind <= WRITE_ADD && !admits(model, write->keys[i], pushes))))
            continue;
        bool is_new = !row->stored;
        if (is_new)
            create(model, write->keys[i]);
        row->step = evicts ? model->parts[row->partition].clock : MAX(row->step, write->step);
        row->sequence = ++model->sequence;
        change(model, row->full_row, write, write->values + i * floats_per_key, floats_per_key);
        if (kind <= WRITE_ADD && model->spec.options.dtype == CORF_FLOAT16)
            round_by_chance(model, row);
        else if (is_new)
            begin_rounding(model, write->keys[i]);
    }
}

void model_advance(model *model, uint64_t step)
{
    for (uint32_t i = 0; model->spec.options.evict_after && i < model->partitions; i++)
        reach(model, i, step);
}

void model_shrink(model *model, uint32_t partition, float decay, float min_score)
{
    EACH (row, model, partition) {
        float *counts = row->full_row + row_updater_row_floats(model->updater);
        counts[0] *= decay;
        counts[1] *= decay;
        if (0.1F * (counts[0] - counts[1]) + counts[1] < min_score)
            set_stored(model, row, false);
    }
}
