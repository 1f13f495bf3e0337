#include "communicator/rpc/bundle.h"

#include "common/base/hash.h"
#include "communicator/rpc/write.h"

corf_status bundle_open(bundle *self, size_t partitions)
{
    self->pieces = malloc(MAX_FRAGMENTS * sizeof *self->pieces);
    self->counts = calloc(partitions, sizeof *self->counts);
    return self->pieces != NULL && self->counts != NULL ? CORF_OK : fail_no_memory();
}

void bundle_free(bundle *self)
{
    bundle_remove_writes(self);
    while (self->reads.first != NULL)
        bundle_remove(self, self->reads.first);
    free(self->pieces);
    free(self->counts);
}

static void append(operation_list *list, operation *op)
{
    op->next = NULL;
    *(list->first != NULL ? &list->last->next : &list->first) = op;
    list->last = op;
}

static void unbundle(operation *op)
{
    ASSERT(op->is_bundled && op->unanswered > 0);
    op->is_bundled = false;
    op->unanswered--;
}

void bundle_add(bundle *self, operation *op)
{
    ASSERT(op->is_dispatched && !op->is_bundled && op->unanswered == 0);
    if (bundle_is_empty(self))
        self->bytes = 0;
    self->bytes += op->plan != NULL ? op->plan->distinct * operation_key_bytes(op) : 0;
    op->is_bundled = true;
    op->unanswered = 1;
    append(op->is_write ? &self->writes : &self->reads, op);
}

void bundle_remove(bundle *self, operation *op)
{
    operation_list *list = op->is_write ? &self->writes : &self->reads;
    operation *previous = NULL;
    for (operation *other = list->first; other != op; other = other->next)
        previous = other;
    *(previous != NULL ? &previous->next : &list->first) = op->next;
    if (list->last == op)
        list->last = previous;
    unbundle(op);
}

void bundle_remove_writes(bundle *self)
{
    while (self->writes.first != NULL)
        bundle_remove(self, self->writes.first);
}

/* ---- Choosing what travels together ---- */

static bool can_share_header(const operation *a, const operation *b)
{
    if (a->plan == NULL || b->plan == NULL || a->type != b->type)
        return false;
    return a->is_write ? write_shares_header((const write_op *)a, (const write_op *)b)
                       : read_shares_header((const read_op *)a, (const read_op *)b);
}

/* Takes the list's first operation, and the later ones that can share its header. */
static operation_list take_group(bundle *self, operation_list *list)
{
    operation_list group = {0};
    operation *op = list->first->next;
    append(&group, list->first);
    *list = (operation_list){0};
    self->passes++;
    for (operation *next; op != NULL; op = next) {
        next = op->next;
        bool would_overtake = op->is_write && op->table->passed_over == self->passes;
        if (!would_overtake && can_share_header(group.first, op)) {
            append(&group, op);
        } else {
            append(list, op);
            op->table->passed_over = self->passes;
        }
    }
    return group;
}

static void put_back(operation_list *list, operation_list group)
{
    group.last->next = list->first;
    *list = (operation_list){group.first, list->first != NULL ? list->last : group.last};
}

/* ---- Packing ---- */

typedef struct packer {
    bundle *bundle;
    rpc **end; /* Of the list of those that are finished. */
    uint32_t link;
    /* The RPC that is being packed. */
    size_t piece_count, bytes;
    uint32_t first_partition, end_partition;
} packer;

/* Leaves the bundle's counts at 0, even if it fails. */
static corf_status finish_rpc(packer *self)
{
    if (self->piece_count == 0)
        return CORF_OK;
    uint32_t *counts = self->bundle->counts;
    const operation *op = self->bundle->pieces->operation;
    rpc *request = rpc_new(op->table->pool, self->link, op->is_write, self->piece_count,
                           self->end_partition - self->first_partition);
    for (uint32_t partition = self->first_partition; partition < self->end_partition; partition++) {
        if (request != NULL && counts[partition] > 0)
            request->segments[request->segment_count++] =
                (segment){partition, op->plan != NULL ? counts[partition] : 0, 0};
        counts[partition] = 0;
    }
    if (request == NULL)
        return fail_no_memory();
    memcpy(request->pieces, self->bundle->pieces, self->piece_count * sizeof(piece));
    request->piece_count = self->piece_count;
    *self->end = request;
    *self = (packer){.bundle = self->bundle, .end = &request->next, .link = self->link};
    return CORF_OK;
}

static void cover(packer *self, uint32_t first, uint32_t last)
{
    self->first_partition = self->end_partition > 0 ? MIN(self->first_partition, first) : first;
    self->end_partition = MAX(self->end_partition, last + 1);
}

static void count_keys(packer *self, const piece *part)
{
    const plan *keys = part->operation->plan;
    uint32_t partitions = part->operation->table->partitions;
    uint32_t end_key = (uint32_t)(part->first_key + part->key_count);
    uint32_t first = partition_of_key(keys->keys[part->first_key], partitions);
    uint32_t last = partition_of_key(keys->keys[end_key - 1], partitions);
    uint32_t *restrict counts = self->bundle->counts;
    const uint32_t *restrict starts = keys->starts;
#pragma omp simd
    for (size_t partition = first; partition < (size_t)last + 1; partition++)
        counts[partition] += starts[partition + 1] - starts[partition];
    counts[first] -= (uint32_t)part->first_key - starts[first];
    counts[last] -= starts[last + 1] - end_key;
    cover(self, first, last);
}

static corf_status add_piece(packer *self, piece part)
{
    const operation *op = part.operation;
    size_t bytes = part.key_count * operation_key_bytes(op) + op->extra_bytes;
    if (self->piece_count == MAX_FRAGMENTS || self->bytes + bytes > RPC_BYTES)
        TRY(finish_rpc(self));
    self->bundle->pieces[self->piece_count++] = part;
    self->bytes += bytes;
    count_keys(self, &part);
    return CORF_OK;
}

static corf_status add_keys(packer *self, operation *op, const run_list *runs)
{
    piece part = {.operation = op};
    EACH (run, runs) {
        size_t end = op->plan->starts[run->end];
        part.first_key = op->plan->starts[run->first];
        for (size_t left = operation_count_pieces(op, run); left > 0; left--) {
            part.key_count = left == 1 ? end - part.first_key : (end - part.first_key) / left;
            TRY(add_piece(self, part));
            part.first_key += part.key_count;
            part.continues = true;
        }
    }
    return CORF_OK;
}

/* An operation without keys travels alone, as one empty piece. */
static void add_partitions(packer *self, operation *op, const run_list *runs)
{
    EACH (run, runs)
        for (uint32_t partition = run->first; partition < run->end; partition++) {
            if (op->targets != NULL && !op->targets[partition])
                continue;
            self->bundle->counts[partition] = 1;
            cover(self, partition, partition);
            self->bundle->pieces[0] = (piece){.operation = op};
            self->piece_count = 1;
        }
}

static corf_status pack_group(packer *self, operation_list group, const run_list *runs)
{
    for (size_t first = 0; first < runs->count;) {
        run_list own = {.items = runs->items + first};
        self->link = own.items->link;
        for (; first < runs->count && runs->items[first].link == self->link; first++)
            own.count++;
        for (operation *op = group.first; op != NULL; op = op->next)
            if (op->plan != NULL)
                TRY(add_keys(self, op, &own));
            else
                add_partitions(self, op, &own);
        TRY(finish_rpc(self));
    }
    return CORF_OK;
}

corf_status bundle_pack(bundle *self, const run_list *runs, rpc **list)
{
    ASSERT(!bundle_is_empty(self));
    operation_list *source = self->writes.first != NULL ? &self->writes : &self->reads;
    operation_list group = take_group(self, source);
    *list = NULL;
    corf_status status = pack_group(&(packer){.bundle = self, .end = list}, group, runs);
    if (status != CORF_OK) {
        rpc_free_list(*list);
        put_back(source, group);
        return status;
    }
    for (rpc *request = *list; request != NULL; request = request->next)
        rpc_attach(request);
    for (operation *op = group.first; op != NULL; op = op->next)
        unbundle(op);
    return CORF_OK;
}
