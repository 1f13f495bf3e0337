#include "common/protocol/packet.h"

packet packet_hold(const packet *self)
{
    buffer_hold(self->header.owner);
    for (size_t i = 0; i < MAX_FRAMES; i++)
        buffer_hold(self->frames[i].owner);
    return *self;
}

void packet_drop(packet *self)
{
    slice_drop(&self->header);
    for (size_t i = 0; i < MAX_FRAMES; i++)
        slice_drop(&self->frames[i]);
    self->frame_count = 0;
}

bool packet_list_add(packet_list *list, const packet *item)
{
    return list_push(list, packet_hold(item));
}

void packet_list_notify(packet_list *list, packet_event event, peer_id peer)
{
    ASSERT(event != PACKET_MESSAGE);
    (void)packet_list_add(list, &(packet){.event = event, .peer = peer});
}

bool packet_list_pop(packet_list *list, packet *item)
{
    if (list->count == 0)
        return false;
    *item = list->items[0];
    list_remove(list, 0, 1);
    return true;
}

void packet_list_clear(packet_list *list)
{
    EACH (item, list)
        packet_drop(item);
    list->count = 0;
}

void packet_list_free(packet_list *list)
{
    packet_list_clear(list);
    free(list->items);
    *list = (packet_list){0};
}
