#include "kvstore/admission.h"

#include "kvstore/eviction.h"

enum { SIGHTINGS_PER_ROW = 4, MIN_SIGHTINGS = 1024 };

static sightings *sightings_for(const store_table *table, uint64_t key)
{
    return &partition_find(table, partition_of_key(key, table->store->config.partitions))
                ->sightings;
}

corf_status admission_reserve(store_table *table, const uint64_t *keys, const uint32_t *rows,
                              size_t count)
{
    if (table->spec.options.admit_after <= 1)
        return CORF_OK;
    /* A stored row may be evicted before its key's turn comes. */
    for (size_t i = 0; i < count; i++)
        if (table->evicts || !is_stored(table, rows[i]))
            sightings_for(table, keys[i])->expected++;
    bool enough = true;
    for (size_t place = 0; place < table->partition_count; place++) {
        sightings *seen = &partition_at(table, place)->sightings;
        if (seen->expected > 0)
            enough &= sightings_reserve(seen, seen->expected, &table->account);
        seen->expected = 0;
    }
    return enough ? CORF_OK : fail_no_memory();
}

/* That at least one of so many tries succeeds. It uses no pow(), whose last bits vary. */
static double chance_of_any(double chance, uint32_t tries)
{
    double of_any = 0;
    for (; tries > 0; tries >>= 1) {
        if (tries & 1)
            of_any += chance * (1 - of_any);
        chance += chance * (1 - chance);
    }
    return of_any;
}

/* The count of draws makes each push a new chance, also within one step. */
static bool is_lucky(const store_table *table, const partition *partition, uint64_t key,
                     uint32_t pushes)
{
    const corf_table_options *options = &table->spec.options;
    uint64_t draw = hash_key(hash_key(key ^ options->seed) + partition->draws);
    return (double)(draw >> 11) * 0x1p-53 < chance_of_any(options->admit_probability, pushes);
}

bool admission_allows(store_table *table, partition *partition, uint64_t key, uint32_t pushes)
{
    partition->draws++;
    if (table->spec.options.admit_after == 0)
        return is_lucky(table, partition, key, pushes);
    sightings *seen = &partition->sightings;
    if (sightings_add(seen, hash_key(key), pushes) >= table->spec.options.admit_after)
        return true;
    /* A table of bounded rows must not grow for ever by what it turns away. */
    if (seen->recent >= MIN_SIGHTINGS &&
        seen->recent / SIGHTINGS_PER_ROW >= eviction_share(table, partition->number))
        sightings_age(seen);
    return false;
}
