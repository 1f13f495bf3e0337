#include "communicator/peers/message.h"

void message_free(peer_message *message)
{
    if (message != NULL)
        slice_drop(&message->body);
    free(message);
}

void message_queue_append(message_queue *queue, peer_message *message)
{
    message->next = NULL;
    *(queue->first != NULL ? &queue->last->next : &queue->first) = message;
    queue->last = message;
}

peer_message *message_queue_remove(message_queue *queue, peer_message *message)
{
    peer_message *previous = NULL;
    for (peer_message *other = queue->first; other != message; other = other->next)
        previous = other;
    *(previous != NULL ? &previous->next : &queue->first) = message->next;
    if (queue->last == message)
        queue->last = previous;
    return message;
}

void message_queue_clear(message_queue *queue)
{
    while (queue->first != NULL)
        message_free(message_queue_remove(queue, queue->first));
}
