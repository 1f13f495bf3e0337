/* A table as the manual describes it, by the plainest means: an array by key, one key at a time,
 * and a search of everything for each eviction. Its keys are 0 to MODEL_KEYS - 1. */
#pragma once

#include "tests/unit/kvstore/stores.h"

#include "kvstore/update/row_updater.h"

enum { MODEL_KEYS = 6000, MODEL_FLOATS = 64, MODEL_PARTITIONS = 16 };

typedef struct model_row {
    bool stored, is_recent;
    uint32_t partition, frequency, position;
    uint64_t step, sequence;
    float full_row[MODEL_FLOATS];
} model_row;

typedef struct model {
    table_spec spec;
    row_updater *updater;
    uint32_t partitions;
    uint64_t sequence, stored;
    struct {
        uint64_t clock, draws, stored, recent_keys;
    } parts[MODEL_PARTITIONS];
    model_row rows[MODEL_KEYS];
} model;

void model_init(model *model, const table_spec *spec, row_updater *updater, uint32_t partitions);
void model_apply(model *model, const store_write *write, size_t floats_per_key);
void model_advance(model *model, uint64_t step);
void model_shrink(model *model, uint32_t partition, float decay, float min_score);
