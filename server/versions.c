/* Versions of dense blocks, by which a reader is spared those that it has already.
 *
 * A block gets a version when it is read, and loses it when it is written. No shard gives a number
 * out twice, and each counts from its own random place, so equal versions mean equal values.
 * Versions are neither copied nor stored: after a new map or a rollback, every block is sent. */
#include "common/hash.h"
#include "server/state.h"

static uint64_t new_version(shard *self)
{
    if (self->last_version == 0)
        self->last_version = hash_key(hash_key(self->out->incarnation) + self->config.worker) >> 1;
    return ++self->last_version;
}

void versions_outdate(shard_table *table, const uint64_t *keys, size_t count)
{
    for (size_t i = 0; table->versions != NULL && i < count; i++)
        table->versions[keys[i] - table->spec.first_key] = 0;
}

void versions_forget(shard *self)
{
    EACH (table, &self->tables) {
        free((*table)->versions);
        (*table)->versions = NULL;
    }
}

/* Gives each key's version, and lists the keys whose version is not the known one. */
static size_t compare(shard *self, const request *asked, const uint64_t *known, uint64_t *present,
                      uint64_t *changed)
{
    const uint64_t *keys = asked->load.keys.data;
    size_t count = 0;
    for (size_t i = 0; i < asked->load.key_count; i++) {
        uint64_t *version = &asked->table->versions[keys[i] - asked->table->spec.first_key];
        if (*version == 0)
            *version = new_version(self);
        present[i] = *version;
        if (known == NULL || known[i] != *version)
            changed[count++] = keys[i];
    }
    return count;
}

corf_status versions_read(shard *self, request *asked, const uint64_t *known)
{
    shard_table *table = asked->table;
    if (table->versions == NULL)
        table->versions = calloc(table->spec.blocks, sizeof *table->versions);
    size_t count = asked->load.key_count;
    buffer *scratch = buffer_take(self->out->pool, 2 * count * sizeof(uint64_t));
    if (table->versions == NULL || scratch == NULL) {
        buffer_drop(scratch);
        return fail_no_memory();
    }
    uint64_t *present = (uint64_t *)scratch->data;
    uint64_t *changed = present + count;
    size_t changed_count = compare(self, asked, known, present, changed);
    corf_status status = reading_add_values(self, asked, changed, changed_count, false);
    asked->answer.frames[asked->answer.frame_count++] =
        (slice){scratch, present, count * sizeof *present};
    return status;
}
