/* Not sending a step's keys twice. A read asks its shard to keep them in a slot, and the push of
 * the same keys names that. Each is named once, so a repeat brings its keys itself. */
#include "communicator/comm.h"

/* Fewer take no more room than their name. */
enum { LEAST_KEYS = 3 };

/* A table that is only read leaves nothing on the shards. */
void key_slots_prepare(corf_comm *comm, operation *sent)
{
    table *of = sent->table;
    if (of->spec.dense || sent->plan == NULL)
        return;
    if (sent->writes && sent->write.kind == WIRE__WRITE__KIND__PUSH)
        of->reads_to_keep = KEY_SLOTS;
    sent->keeps_keys =
        !sent->writes && sent->read == WIRE__READ__KIND__VALUES && of->reads_to_keep > 0;
    of->reads_to_keep -= sent->keeps_keys;
    if (sent->keeps_keys && sent->plan->name == 0)
        sent->plan->name = ++comm->named_plans;
}

static uint64_t read_in(const key_slot *slot, nanoseconds now)
{
    return now - slot->since < KEYS_NAMED_FOR ? slot->read : 0;
}

/* Its own from an earlier attempt, or a free one, or the oldest. */
static key_slot *choose(shard_link *link, uint64_t read, nanoseconds now)
{
    key_slot *chosen = link->slots;
    for (key_slot *slot = link->slots; slot < link->slots + KEY_SLOTS; slot++) {
        if (slot->read == read)
            return slot;
        if (read_in(slot, now) < read_in(chosen, now))
            chosen = slot;
    }
    return chosen;
}

void key_slots_offer(shard_link *link, const shipment *one, Wire__Read *read, nanoseconds now)
{
    if (!one->of->keeps_keys || one->key_count < LEAST_KEYS)
        return;
    key_slot *slot = choose(link, one->id, now);
    *slot = (key_slot){.read = one->id,
                       .since = now,
                       .plan = one->of->plan->name,
                       .first_key = one->first_key,
                       .key_count = one->key_count};
    read->slot = (uint32_t)(slot - link->slots) + 1;
}

void key_slots_confirm(shard_link *link, const shipment *one, const Wire__Reply *reply)
{
    for (size_t i = 0; one->of->keeps_keys && i < KEY_SLOTS; i++) {
        key_slot *slot = &link->slots[i];
        if (slot->read == one->id && !(slot->kept = reply->kept))
            *slot = (key_slot){0};
    }
}

bool key_slots_name(shard_link *link, const shipment *one, Wire__Write *write, nanoseconds now)
{
    if (write->kind != WIRE__WRITE__KIND__PUSH || one->was_sent)
        return false;
    for (key_slot *slot = link->slots; slot < link->slots + KEY_SLOTS; slot++) {
        if (!slot->kept || slot->plan != one->of->plan->name || slot->first_key != one->first_key ||
            slot->key_count != one->key_count || read_in(slot, now) == 0)
            continue;
        write->slot = (uint32_t)(slot - link->slots) + 1;
        write->read = slot->read;
        *slot = (key_slot){0};
        return true;
    }
    return false;
}
