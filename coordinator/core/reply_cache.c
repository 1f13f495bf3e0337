#include "coordinator/core/reply_cache.h"

void reply_cache_begin(reply_cache *self, uint64_t number)
{
    ASSERT_RULE(1, number > self->number || (number == self->number && !self->answered));
    self->number = number;
    self->answered = false;
    self->batches.count = 0;
}

void reply_cache_remember(reply_cache *self, corf_status status)
{
    self->answered = true;
    self->status = status;
    free(self->text);
    self->text = NULL;
    if (status != CORF_OK)
        must((self->text = strdup(error_text())) != NULL);
}

void reply_cache_keep(reply_cache *self, archive *archive, Saved__ReplyCache *saved)
{
    KEEP_LAZILY(number);
    KEEP_LAZILY(answered);
    KEEP(status);
    KEEP_LENGTH(batches, &self->batches);
    for (size_t i = 0; i < self->batches.count; i++)
        KEEP_LAZILY_AS(batches[i], self->batches.items[i]);
    if (archive->restores)
        must((self->text = strdup(saved->text)) != NULL);
    else
        saved->text = self->text;
}

void reply_cache_free(reply_cache *self)
{
    free(self->text);
    free(self->batches.items);
}
