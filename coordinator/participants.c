/* Reports and plans, to and from their messages. */
#include "coordinator/saved_fields.h"

#define COPY_REPORT(to, from)                                                                      \
    (COPY_FIELD(to, from, samples), COPY_FIELD(to, from, compute),                                 \
     COPY_FIELD(to, from, bandwidth), COPY_FIELD(to, from, loss), COPY_FIELD(to, from, accuracy))

#define COPY_ROUNDS(to, from)                                                                      \
    (COPY_FIELD(to, from, training), COPY_FIELD(to, from, finishing),                              \
     COPY_FIELD(to, from, rollbacks))

Wire__Offer *participant_describe(arena *memory, member *from)
{
    if (from->participant.engagement == UNENGAGED)
        return NULL;
    Wire__Offer *offer = message_of(memory, &wire__offer__descriptor);
    COPY_REPORT(offer, &from->participant);
    offer->name = from->name;
    offer->device = from->participant.device;
    return offer;
}

void participant_read(participant *to, const Wire__Offer *offer)
{
    if (offer == NULL)
        return;
    COPY_REPORT(to, offer);
    TEXT_COPY(to->device, offer->device);
}

void rounds_take_plan(rounds *to, const Wire__Plan *plan)
{
    if (plan == NULL)
        return;
    to->plan = *plan;
    to->plan.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&wire__plan__descriptor);
    to->planned = true;
}

Saved__Rounds *rounds_describe(arena *memory, rounds *from)
{
    if (!from->planned)
        return NULL;
    Saved__Rounds *saved = message_of(memory, &saved__rounds__descriptor);
    COPY_ROUNDS(saved, from);
    saved->plan = &from->plan;
    return saved;
}

void rounds_restore(rounds *to, const Saved__Rounds *saved)
{
    if (saved == NULL)
        return;
    COPY_ROUNDS(to, saved);
    rounds_take_plan(to, saved->plan);
}
