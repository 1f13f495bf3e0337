/* A shard refuses malformed reads, writes and log entries, says why, and is none the worse. */
#include "common/base/hash.h"
#include "server/shard.h"
#include "server/state/state.h"
#include "tests/support/message_builder.h"
#include "tests/unit/kvstore/stores.h"

#include <math.h>
#include <sched.h>

/* The shard heads partition OWN, and in partition FOLLOWED comes after the server UPSTREAM. */
enum { SELF = 1, UPSTREAM, WRITER, STRANGER };
enum { OWN, FOLLOWED, PARTITIONS };
enum { SPARSE, DENSE, TABLES, DIM = 2, DAMAGED_MESSAGES = 20000, KEY_CACHE_BYTES = 128 };

static shard *tested;
static uint64_t position;
static nanoseconds now;
static store_config storage;
static checkpoint_store *folder;
static int flushes;

/* A sound message with one key, for a test to spoil. */
static struct {
    uint64_t sender, to;
    Wire__RpcHeader rpc;
    Wire__Read read;
    Wire__Write write;
    Wire__LogEntry entry;
    segment segments[2];
    fragment fragments[2];
    uint64_t keys[2];
    float values[2 * DIM];
    bytes frames[MAX_FRAMES]; /* The fragments are added to the first. */
    size_t frame_count;
} draft;

static void begin_draft(uint64_t sender, uint32_t partition)
{
    memset(&draft, 0, sizeof draft);
    draft.sender = sender;
    draft.to = SELF;
    wire__rpc_header__init(&draft.rpc);
    wire__read__init(&draft.read);
    wire__write__init(&draft.write);
    wire__log_entry__init(&draft.entry);
    draft.rpc.position = position;
    draft.read.rpc = draft.write.rpc = &draft.rpc;
    draft.rpc.fragments = 1;
    draft.fragments[0] = (fragment){.count = 1, .serial = 1, .lr = 1, .divisor = 1};
    draft.entry.writer = WRITER;
    draft.entry.write = &draft.write;
    draft.segments[0] = (segment){partition, 1, 1};
    while (partition_of_key(draft.keys[0], PARTITIONS) != partition)
        draft.keys[0]++;
    draft.values[0] = draft.values[1] = 3;
    draft.frames[0] = BYTES_OF(draft.segments[0]);
    draft.frames[1] = BYTES_OF(draft.keys[0]);
    draft.frames[2] = (bytes){draft.values, DIM * sizeof(float)};
    draft.frame_count = MAX_FRAMES;
}

static packet enclose(Wire__Envelope envelope)
{
    envelope.to = draft.to;
    if (draft.rpc.fragments == 1)
        draft.fragments[0].size = draft.frame_count > 2 ? (uint32_t)draft.frames[2].size : 0;
    uint8_t first[sizeof draft.segments + sizeof draft.fragments];
    size_t fragment_bytes = MIN(draft.rpc.fragments, 2) * sizeof(fragment);
    memcpy(mempcpy(first, draft.frames[0].data, draft.frames[0].size), draft.fragments,
           fragment_bytes);
    bytes frames[] = {
        {first, draft.frames[0].size + fragment_bytes}, draft.frames[1], draft.frames[2]};
    return post_envelope(draft.sender, envelope, frames, draft.frame_count);
}

static packet as_write(void)
{
    return enclose(ENVELOPE(WRITE, write, &draft.write));
}

static packet as_read(void)
{
    draft.segments[0].sequence = 0;
    return enclose(ENVELOPE(READ, read, &draft.read));
}

static packet as_packed_entry(bytes entry)
{
    Wire__Replicate replicate = WIRE__REPLICATE__INIT;
    replicate.rpc = &draft.rpc;
    replicate.entry = (ProtobufCBinaryData){entry.size, (uint8_t *)entry.data};
    return enclose(ENVELOPE(REPLICATE, replicate, &replicate));
}

static packet as_entry(void)
{
    uint8_t packed[256];
    return as_packed_entry((bytes){packed, wire__log_entry__pack(&draft.entry, packed)});
}

/* What the shard answers, or NULL. */
static const Wire__Envelope *deliver(packet message)
{
    outbox_clear(&posted);
    shard_receive(tested, &message, now);
    packet_drop(&message);
    const Wire__Envelope *answer;
    post_last_for(message.peer - PEER_ACCEPTED, &answer);
    return answer;
}

static const Wire__Reply *assert_taken(packet message)
{
    const Wire__Envelope *answer = deliver(message);
    assert_refused(answer, CORF_OK, "");
    assert_int_equal(answer->body_case, WIRE__ENVELOPE__BODY_REPLY);
    assert_false(answer->reply->nack || answer->reply->redirect);
    return answer->reply;
}

#define FOLLOW(CASE, field, value)                                                                 \
    follow((Wire__Record){.base = PROTOBUF_C_MESSAGE_INIT(&wire__record__descriptor),              \
                          .what_case = WIRE__RECORD__WHAT_##CASE,                                  \
                          .field = (value)})

static void follow(Wire__Record record)
{
    record.position = ++position;
    packet message = post_envelope(STRANGER, ENVELOPE(RECORD, record, &record), NULL, 0);
    message.peer = PEER_COORDINATOR;
    deliver(message);
}

/* At first as above; later with UPSTREAM gone, so that both partitions can be read. */
static void follow_map(bool first)
{
    Wire__Shard shards[] = {WIRE__SHARD__INIT, WIRE__SHARD__INIT};
    shards[0].server = UPSTREAM;
    shards[1].server = SELF;
    uint32_t order[] = {0, 1};
    Wire__Chain chains[] = {WIRE__CHAIN__INIT, WIRE__CHAIN__INIT};
    for (size_t i = 0; i < PARTITIONS; i++) {
        chains[i].n_shards = i == FOLLOWED && first ? 2 : 1;
        chains[i].shards = order + 2 - chains[i].n_shards;
    }
    Wire__Map map = WIRE__MAP__INIT;
    map.n_shards = map.n_chains = 2;
    map.shards = (Wire__Shard *[]){&shards[0], &shards[1]};
    map.chains = (Wire__Chain *[]){&chains[0], &chains[1]};
    Wire__Reset reset = WIRE__RESET__INIT;
    reset.map = &map;
    if (first)
        FOLLOW(RESET, reset, &reset);
    else
        FOLLOW(MAP, map, &map);
}

/* Gives both partitions the chain of `head` and then `next`, or with 0 of the head alone. */
static void follow_chain(uint64_t head, uint64_t next, bool next_is_learner)
{
    Wire__Shard shards[] = {WIRE__SHARD__INIT, WIRE__SHARD__INIT};
    shards[0].server = head;
    shards[1].server = next;
    Wire__Chain chain = WIRE__CHAIN__INIT;
    chain.n_shards = next != 0 ? 2 : 1;
    chain.shards = (uint32_t[]){0, 1};
    chain.learning = next_is_learner;
    Wire__Map map = WIRE__MAP__INIT;
    map.n_shards = chain.n_shards;
    map.shards = (Wire__Shard *[]){&shards[0], &shards[1]};
    map.n_chains = PARTITIONS;
    map.chains = (Wire__Chain *[]){&chain, &chain};
    FOLLOW(MAP, map, &map);
}

static void count_flush(void *context)
{
    (void)context;
    assert_true(shard_lend_state(tested)->tables.is_writing);
    assert_int_not_equal(posted.packets.count, 0);
    flushes++;
}

static int start_shard(void **state)
{
    (void)state;
    post_open(SELF);
    position = 0;
    now = 0;
    shard_config config = {.coordinator = "",
                           .store = storage,
                           .checkpoints = folder,
                           .key_cache_bytes = KEY_CACHE_BYTES,
                           .flush = count_flush};
    assert_int_equal(shard_new(&config, &posted, &tested), CORF_OK);
    Wire__Begin begin = WIRE__BEGIN__INIT;
    begin.n_servers = 1;
    begin.servers = &(uint64_t){SELF};
    begin.partitions = PARTITIONS;
    FOLLOW(BEGIN, begin, &begin);
    Wire__NewTable table = WIRE__NEW_TABLE__INIT;
    for (; table.table < TABLES; table.table++) {
        table.definition = summing_table(table.table ? "dense" : "sparse", table.table, DIM);
        FOLLOW(TABLE, table, &table);
    }
    FOLLOW(ADMIT, admit, WRITER);
    follow_map(true);
    return 0;
}

static int end_shard(void **state)
{
    (void)state;
    shard_free(tested);
    post_close();
    return 0;
}

/* No number is used and no row is touched: the next sound write and log entry are all that shows.
 */
static void assert_unharmed(uint64_t next_sequence)
{
    begin_draft(WRITER, OWN);
    draft.segments[0].sequence = draft.fragments[0].serial = next_sequence;
    draft.values[0] = draft.values[1] = 1;
    assert_taken(as_write());
    begin_draft(UPSTREAM, FOLLOWED);
    draft.values[0] = draft.values[1] = 1;
    assert_taken(as_entry());
    follow_map(false);
    for (uint32_t partition = 0; partition < PARTITIONS; partition++) {
        begin_draft(WRITER, partition);
        assert_taken(as_read());
        const Wire__Envelope *reply;
        slice values = post_last_for(WRITER, &reply)->frames[0];
        assert_int_equal(values.size, DIM * sizeof(float));
        assert_memory_equal(values.data, ((float[]){1, 1}), values.size);
        draft.read.kind = WIRE__READ__KIND__SIZE;
        assert_int_equal(assert_taken(as_read())->rows, 1);
    }
}

/* Spoils a fresh draft with `edit`, and sends it as `make` does. Needs `sender` and `partition`. */
#define assert_spoils(edit, make, status, text)                                                    \
    do {                                                                                           \
        begin_draft(sender, partition);                                                            \
        edit;                                                                                      \
        assert_refused(deliver(make()), status, text);                                             \
    } while (0)

static void headers_that_are_no_request_are_refused(void **state)
{
    (void)state;
    assert_refused(deliver(post_bytes(WRITER, BYTES_OF("GET / HTTP/1.1\r\n"), NULL, 0)),
                   CORF_INVALID, "not Corf's");
    assert_refused(deliver(post_bytes(WRITER, (bytes){"", 0}, NULL, 0)), CORF_INVALID,
                   "not Corf's");
    static const char huge[MAX_HEADER_BYTES + 1];
    assert_refused(deliver(post_bytes(WRITER, BYTES_OF(huge), NULL, 0)), CORF_LIMIT, "header");

    begin_draft(WRITER, OWN);
    Wire__Envelope envelope = ENVELOPE(WRITE, write, &draft.write);
    envelope.version = WIRE_VERSION + 1;
    assert_refused(deliver(enclose(envelope)), CORF_CONFLICT, "protocol versions");
    Wire__Record record = WIRE__RECORD__INIT;
    record.position = position + 1;
    assert_refused(deliver(enclose(ENVELOPE(RECORD, record, &record))), CORF_INVALID,
                   "give the address of corf-coordinator");
    draft.write.rpc = NULL;
    assert_refused(deliver(as_write()), CORF_INVALID, "no RPC header");
    assert_unharmed(1);
}

static uint64_t key_in(uint32_t partition)
{
    uint64_t key = 0;
    while (partition_of_key(key, PARTITIONS) != partition)
        key++;
    return key;
}

/* Gives the draft a segment for each partition, and two keys. */
static void add_second_key(uint32_t first_partition, uint32_t second_partition)
{
    for (uint32_t partition = 0; partition < PARTITIONS; partition++)
        draft.segments[partition] = (segment){partition, 1, 1};
    draft.keys[0] = key_in(first_partition);
    draft.keys[1] = key_in(second_partition);
    draft.frames[0] = BYTES_OF(draft.segments);
    draft.frames[1] = BYTES_OF(draft.keys);
    draft.frames[2] = BYTES_OF(draft.values);
}

static void unsort_keys(void)
{
    add_second_key(FOLLOWED, OWN);
    draft.fragments[0].count = 2;
}

static void assert_bad_frames_are_refused(uint64_t sender, uint32_t partition, packet (*make)(void))
{
    assert_spoils(draft.to = STRANGER, make, CORF_RESTARTED, "another server");
    assert_spoils(draft.frame_count = 0, make, CORF_INVALID, "whole segments and whole keys");
    assert_spoils(draft.frame_count = MAX_FRAMES + 1, make, CORF_INVALID, "more than 3 frames");
    assert_spoils(draft.frames[0].size--, make, CORF_INVALID, "whole segments");
    assert_spoils(draft.frames[1].size--, make, CORF_INVALID, "whole keys");
    assert_spoils(draft.frames[1] = BYTES_OF(draft.keys), make, CORF_INVALID,
                  "beyond its fragments");
    assert_spoils(draft.fragments[0].count = UINT32_MAX, make, CORF_INVALID,
                  "more keys than it has");
    assert_spoils(draft.segments[0].partition = PARTITIONS, make, CORF_INVALID, "no partition 2");
    assert_spoils(draft.segments[0].partition ^= 1, make, CORF_INVALID,
                  "a key is not of any of its partitions");
    assert_spoils(draft.rpc.fragments = 3, make, CORF_INVALID, "cannot have 3 fragments");
    assert_spoils(draft.rpc.fragments = 2, make, CORF_INVALID, "for fragments of 0");
    assert_spoils(unsort_keys(), make, CORF_INVALID, "not sorted by partition");
    assert_spoils(draft.frames[0] = BYTES_OF(draft.segments), make, CORF_INVALID, "out of order");
    assert_spoils(draft.fragments[0].table = TABLES, make, CORF_NOT_FOUND, "no table number 2");
    assert_spoils(draft.fragments[0].table = DENSE, make, CORF_INVALID, "'dense' has no block");
}

static void assert_bad_writes_are_refused(uint64_t sender, uint32_t partition, packet (*make)(void))
{
    assert_bad_frames_are_refused(sender, partition, make);
    assert_spoils(draft.frame_count = 2, make, CORF_INVALID, "0 bytes of values");
    assert_spoils(draft.frames[2].size--, make, CORF_INVALID, "7 bytes of values");
    assert_spoils(draft.frames[2] = BYTES_OF(draft.values), make, CORF_INVALID, "of width 2");
    assert_spoils(draft.write.kind = WIRE__WRITE__KIND__REMOVE, make, CORF_INVALID, "of width 0");
    assert_spoils(draft.write.kind = 99, make, CORF_INVALID, "of kind 99");
    assert_spoils(draft.write.kind = WIRE__WRITE__KIND__CLICKS, make, CORF_INVALID, "'sparse'");
    assert_spoils(draft.write.kind = draft.write.contribution = WIRE__WRITE__KIND__ASSIGN, make,
                  CORF_INVALID, "no such write");
    assert_spoils(draft.fragments[0].lr = -1, make, CORF_INVALID, "a rate is negative");
    assert_spoils(draft.fragments[0].lr = NAN, make, CORF_INVALID, "not finite");
    assert_spoils(draft.write.decay = INFINITY, make, CORF_INVALID, "not finite");
}

static void malformed_reads_are_refused(void **state)
{
    (void)state;
    const uint64_t sender = WRITER;
    const uint32_t partition = OWN;
    assert_bad_frames_are_refused(sender, partition, as_read);
    assert_spoils(draft.sender = STRANGER, as_read, CORF_EVICTED, "not a member");
    assert_spoils(draft.read.kind = 99, as_read, CORF_INVALID, "unknown kind 99");
    assert_spoils(draft.read.kind = WIRE__READ__KIND__CLICKS, as_read, CORF_INVALID, "no click");
    assert_spoils(draft.read.kind = WIRE__READ__KIND__SCAN, as_read, CORF_UNAVAILABLE, "no such");
    assert_spoils(draft.fragments[0].flags = FRAGMENT_VERSIONED, as_read, CORF_INVALID,
                  "one version for each");
    assert_spoils(draft.read.type = CORF_INT32, as_read, CORF_INVALID, "unknown type 3");
    assert_unharmed(1);
}

static void assert_bags_are_refused(uint32_t bags, bytes terms, const char *text)
{
    begin_draft(WRITER, OWN);
    draft.fragments[0].bags = bags;
    draft.frames[2] = terms;
    assert_refused(deliver(as_read()), CORF_INVALID, text);
}

static void malformed_bags_are_refused(void **state)
{
    (void)state;
    assert_bags_are_refused(2, BYTES_OF(((uint32_t[]){0})), "ends of its 2 bags");
    assert_bags_are_refused(1, BYTES_OF(((uint32_t[]){2, 0})), "the 2 terms");
    assert_bags_are_refused(2, BYTES_OF(((uint32_t[]){9, 1, 0})), "overlap");
    assert_bags_are_refused(1, BYTES_OF(((uint32_t[]){1, 1})), "keys that it has not");
    assert_unharmed(1);
}

static void malformed_writes_are_refused(void **state)
{
    (void)state;
    const uint64_t sender = WRITER;
    const uint32_t partition = OWN;
    assert_bad_writes_are_refused(sender, partition, as_write);
    assert_spoils(draft.sender = STRANGER, as_write, CORF_EVICTED, "not a member");
    assert_spoils(draft.write.type = CORF_INT32, as_write, CORF_INVALID, "of type 3");
    assert_spoils(draft.write.type = CORF_FLOAT16, as_write, CORF_INVALID, "of width 2");
    assert_unharmed(1);
}

static void a_write_with_a_nan_uses_its_number_and_nothing_else(void **state)
{
    (void)state;
    const uint64_t sender = WRITER;
    const uint32_t partition = OWN;
    assert_spoils(draft.values[1] = NAN, as_write, CORF_INVALID, "'sparse' was refused: it holds");
    assert_unharmed(2);
}

/* One call of a writer has the same serial in all partitions, and each decides for itself. */
static void reject_in_own_and_apply_in_followed(void)
{
    follow_chain(SELF, 0, false);
    begin_draft(WRITER, OWN);
    draft.values[1] = NAN;
    assert_refused(deliver(as_write()), CORF_INVALID, "a NaN");
    begin_draft(WRITER, FOLLOWED);
    assert_int_equal(assert_taken(as_write())->n_rejections, 0);
}

/* The repeat's values are sound, so only the shard's memory can reject it. */
static const Wire__Envelope *repeat_in(uint32_t partition)
{
    begin_draft(WRITER, partition);
    return deliver(as_write());
}

static void deliver_snapshot_part(const packet *part)
{
    arena memory;
    arena_init(&memory);
    const Wire__Envelope *envelope;
    assert_int_equal(wire_open(&memory, part, &envelope), CORF_OK);
    begin_draft(UPSTREAM, OWN);
    for (size_t i = 0; i < MAX_FRAMES; i++)
        draft.frames[i] = (bytes){part->frames[i].data, part->frames[i].size};
    draft.rpc.fragments = envelope->replicate->rpc->fragments;
    assert_int_equal(draft.rpc.fragments, 0);
    ProtobufCBinaryData entry = envelope->replicate->entry;
    assert_taken(as_packed_entry((bytes){entry.data, entry.len}));
    arena_free(&memory);
}

/* Replaces the shard with a new head, which knows only what the old one sends to a learner. */
static void install_on_a_new_shard(void **state)
{
    follow_chain(SELF, UPSTREAM, true);
    now += SECOND; /* An idle shard does not wait for each chunk to be confirmed. */
    for (int ticks = 0; ticks < 100; ticks++)
        shard_tick(tested, now);
    packet_list parts = {0};
    EACH (sent, &posted.packets)
        if (sent->peer == PEER_COORDINATOR + 1)
            assert_true(list_push(&parts, packet_hold(sent)));

    end_shard(state);
    start_shard(state);
    follow_chain(UPSTREAM, 0, false);
    follow_chain(UPSTREAM, SELF, true);
    EACH (part, &parts) {
        deliver_snapshot_part(part);
        packet_drop(part);
    }
    free(parts.items);
    follow_chain(SELF, 0, false);
}

static void a_rejection_holds_only_in_its_own_partition(void **state)
{
    (void)state;
    reject_in_own_and_apply_in_followed();
    assert_refused(repeat_in(FOLLOWED), CORF_OK, "");
    assert_refused(repeat_in(OWN), CORF_INVALID, "a NaN");
}

static void an_installed_replica_gets_no_rejection_of_another_partition(void **state)
{
    reject_in_own_and_apply_in_followed();
    install_on_a_new_shard(state);
    flushes = 0;
    assert_refused(repeat_in(FOLLOWED), CORF_OK, "");
    assert_int_equal(flushes, 0); /* It was known as a repeat, and not applied again. */
}

static void an_installed_replica_keeps_the_rejections_of_its_partition(void **state)
{
    reject_in_own_and_apply_in_followed();
    install_on_a_new_shard(state);
    assert_refused(repeat_in(OWN), CORF_INVALID, "a NaN");
}

/* Two calls in one message, of which the first has a NaN. */
static packet as_two_writes(void)
{
    begin_draft(WRITER, OWN);
    add_second_key(OWN, FOLLOWED);
    draft.rpc.fragments = 2;
    draft.fragments[0].size = DIM * sizeof(float);
    draft.fragments[1] = draft.fragments[0];
    draft.fragments[1].serial = 2;
    draft.values[0] = NAN;
    draft.values[DIM] = draft.values[DIM + 1] = 5;
    return as_write();
}

static void a_rejected_fragment_leaves_the_others_of_its_message_in_effect(void **state)
{
    (void)state;
    follow_chain(SELF, 0, false);
    for (int transmission = 0; transmission < 2; transmission++) {
        const Wire__Envelope *answer = deliver(as_two_writes());
        assert_refused(answer, CORF_INVALID, "a NaN");
        assert_int_equal(answer->reply->n_rejections, 1);
        assert_int_equal(answer->reply->rejections[0]->serial, 1);
    }
    for (uint32_t partition = 0; partition < PARTITIONS; partition++) {
        begin_draft(WRITER, partition);
        assert_taken(as_read());
        const float *values = post_last_for(WRITER, &(const Wire__Envelope *){0})->frames[0].data;
        assert_true(values[1] == (partition == OWN ? 0 : 5));
    }
}

static void malformed_log_entries_are_refused(void **state)
{
    (void)state;
    const uint64_t sender = UPSTREAM;
    const uint32_t partition = FOLLOWED;
    assert_bad_writes_are_refused(sender, partition, as_entry);
    assert_spoils(draft.entry.write = NULL, as_entry, CORF_INVALID, "no write");
    assert_spoils(draft.entry.kind = 99, as_entry, CORF_INVALID, "log entry of kind 99");
    assert_spoils(draft.fragments[0].divisor = 0, as_entry, CORF_INVALID, "divisor");
    assert_spoils(draft.fragments[0].divisor = NAN, as_entry, CORF_INVALID, "divisor");
    assert_refused(deliver(as_packed_entry(BYTES_OF("\xff\xff"))), CORF_INVALID, "no log entry");
    assert_unharmed(1);
}

static void only_the_predecessor_may_send_log_entries(void **state)
{
    (void)state;
    begin_draft(STRANGER, FOLLOWED);
    assert_true(deliver(as_entry())->reply->redirect);
    begin_draft(UPSTREAM, OWN);
    assert_true(deliver(as_entry())->reply->redirect);
    begin_draft(WRITER, FOLLOWED);
    assert_true(deliver(as_write())->reply->redirect);
    assert_unharmed(1);
}

static void a_write_or_an_entry_after_a_gap_is_asked_for_again(void **state)
{
    (void)state;
    begin_draft(WRITER, OWN);
    draft.segments[0].sequence = UINT64_MAX;
    assert_true(deliver(as_write())->reply->nack);
    begin_draft(UPSTREAM, FOLLOWED);
    draft.segments[0].sequence = 2;
    assert_true(deliver(as_entry())->reply->nack);
    assert_unharmed(1);
}

static void an_acknowledgement_is_flushed_before_the_optimizer_runs(void **state)
{
    (void)state;
    flushes = 0;
    begin_draft(WRITER, OWN);
    assert_taken(as_write());
    assert_int_equal(flushes, 1);
    assert_false(shard_lend_state(tested)->tables.is_writing);

    /* A repeat is not applied, so it has no optimizer to get ahead of. */
    assert_taken(as_write());
    assert_int_equal(flushes, 1);
}

static bool caches_key_in(uint32_t slot)
{
    begin_draft(WRITER, OWN);
    draft.rpc.id = draft.read.cache_slot = slot;
    draft.fragments[0].flags = FRAGMENT_CACHED;
    return assert_taken(as_read())->keys_cached;
}

static packet as_write_naming(uint32_t slot, uint64_t read)
{
    begin_draft(WRITER, OWN);
    draft.fragments[0].cache_slot = (uint16_t)slot;
    draft.fragments[0].cached_read = read;
    draft.frames[1].size = 0;
    draft.values[0] = draft.values[1] = 0;
    return as_write();
}

static void a_write_that_names_uncached_keys_is_asked_for_again(void **state)
{
    (void)state;
    assert_true(deliver(as_write_naming(1, 1))->reply->nack);
    assert_true(caches_key_in(1));
    assert_true(deliver(as_write_naming(1, 2))->reply->nack);
    assert_true(deliver(as_write_naming(2, 1))->reply->nack);
    assert_true(deliver(as_write_naming(UINT16_MAX, 1))->reply->nack);
    assert_taken(as_write_naming(1, 1));
    assert_true(deliver(as_write_naming(1, 1))->reply->nack);
    assert_unharmed(2);
}

static void the_key_cache_stays_within_its_bound(void **state)
{
    (void)state;
    assert_false(caches_key_in(KEY_CACHE_SLOTS + 1));
    uint32_t slot = 1;
    while (caches_key_in(slot))
        slot++;
    assert_in_range(slot - 1, 2, KEY_CACHE_BYTES / sizeof(uint64_t));
    assert_taken(as_write_naming(1, 1));
    assert_true(caches_key_in(slot));
    assert_false(caches_key_in(slot + 1));
    now = 3 * KEY_CACHE_TTL;
    assert_true(caches_key_in(slot + 1));
    assert_true(deliver(as_write_naming(2, 2))->reply->nack);
}

static void a_late_write_counts_as_a_change_since_the_checkpoint_that_lacks_it(void **state)
{
    (void)state;
    Wire__Save save = WIRE__SAVE__INIT;
    save.checkpoint = 1;
    save.step = 5;
    FOLLOW(SAVE, save, &save);
    begin_draft(WRITER, OWN);
    draft.fragments[0].step = save.step - 1;
    assert_taken(as_write());

    Wire__Scan scan = WIRE__SCAN__INIT;
    scan.writer = WRITER;
    scan.serial = 1;
    scan.step = scan.since_step = save.step;
    FOLLOW(SCAN, scan, &scan);
    begin_draft(WRITER, OWN);
    draft.read.kind = WIRE__READ__KIND__SCAN;
    draft.read.scan = draft.read.chunk = 1;
    assert_true(assert_taken(as_read())->last);
    const Wire__Envelope *reply;
    assert_int_equal(post_last_for(WRITER, &reply)->frames[0].size, sizeof draft.keys[0]);
}

/* Some are still sound, and take effect. None may bring the shard down. */
static void damaged_messages_leave_the_shard_serving(void **state)
{
    int refused = 0;
    for (uint64_t seed = 0; seed < DAMAGED_MESSAGES; seed++) {
        uint64_t kind = hash_key(seed) % 3;
        begin_draft(kind == 2 ? UPSTREAM : WRITER, kind == 2 ? FOLLOWED : OWN);
        draft.write.kind = (Wire__Write__Kind)(seed / 3 % 4);
        packet sound = kind == 0 ? as_read() : kind == 1 ? as_write() : as_entry();
        const Wire__Envelope *answer = deliver(post_damaged(&sound, seed));
        packet_drop(&sound);
        refused += answer != NULL && (answer->body_case == WIRE__ENVELOPE__BODY_REFUSAL ||
                                      answer->reply->refusal != NULL);
        begin_draft(WRITER, OWN);
        assert_taken(as_read());
        end_shard(state);
        start_shard(state);
    }
    assert_in_range(refused, DAMAGED_MESSAGES / 4, DAMAGED_MESSAGES - 1);
}

static void ignore_wake(void *context)
{
    (void)context;
}

static int start_shard_with_disk(void **state)
{
    storage = (store_config){.budget = MIB, .tier = &fake_tier_new()->tier, .wake = ignore_wake};
    return start_shard(state);
}

static int end_shard_with_disk(void **state)
{
    end_shard(state);
    storage.tier->close(storage.tier);
    storage = (store_config){0};
    return 0;
}

/* Pushes to many keys of OWN, from `key` on, until the shard says something to `hearer`. */
static const Wire__Envelope *push_many(uint64_t number, uint64_t key, peer_id hearer)
{
    enum { KEYS = 20000 };
    static uint64_t keys[KEYS];
    static const float values[KEYS * DIM];
    for (size_t count = 0; count < KEYS; key++)
        if (partition_of_key(key, PARTITIONS) == OWN)
            keys[count++] = key;
    begin_draft(WRITER, OWN);
    draft.segments[0] = (segment){OWN, KEYS, number};
    draft.fragments[0].count = KEYS;
    draft.fragments[0].serial = number;
    draft.frames[1] = BYTES_OF(keys);
    draft.frames[2] = BYTES_OF(values);
    deliver(as_write());
    const Wire__Envelope *message;
    while (post_last_for(hearer - PEER_ACCEPTED, &message) == NULL) {
        sched_yield();
        shard_tick(tested, 0);
    }
    return message;
}

static void a_head_whose_disk_fails_in_a_write_leaves_it_to_its_successor(void **state)
{
    (void)state;
    uint64_t number = 1;
    for (; number <= 4; number++)
        assert_refused(push_many(number, number << 32, peer_of(WRITER)), CORF_OK, "");

    follow_chain(SELF, UPSTREAM, false);
    ((fake_tier *)storage.tier)->fail_reads = true;
    ProtobufCBinaryData packed =
        push_many(number, UINT64_C(1) << 32, PEER_COORDINATOR + 1)->replicate->entry;
    Wire__LogEntry *forwarded = wire__log_entry__unpack(NULL, packed.len, packed.data);
    assert_int_equal(forwarded->n_rejections, 0);
    wire__log_entry__free_unpacked(forwarded, NULL);
    begin_draft(WRITER, OWN);
    assert_refused(deliver(as_read()), CORF_RESTARTED, "the disk is broken");
}

/* A checkpoint folder that takes no chunk until a test lets it, and never completes a part. */
static bool folder_has_room;

static void ignore_part(checkpoint_store *self, uint64_t checkpoint, uint32_t part)
{
    (void)self;
    (void)checkpoint;
    (void)part;
}

static bool has_room(checkpoint_store *self)
{
    (void)self;
    return folder_has_room;
}

static void ignore_chunk(checkpoint_store *self, uint32_t table, slice chunk)
{
    (void)self;
    (void)table;
    (void)chunk;
}

static void ignore_end(checkpoint_store *self)
{
    (void)self;
}

static corf_status go_on_writing(checkpoint_store *self, Checkpoint__Part *written)
{
    (void)self;
    (void)written;
    return CORF_OK;
}

static int start_shard_with_folder(void **state)
{
    static checkpoint_store slow = {ignore_part, has_room,      ignore_chunk, ignore_end,
                                    ignore_end,  go_on_writing, NULL};
    folder = &slow;
    folder_has_room = false;
    return start_shard(state);
}

static int end_shard_with_folder(void **state)
{
    folder = NULL;
    return end_shard(state);
}

static const Wire__Envelope *tick_until_it_speaks_to(peer_id hearer)
{
    const Wire__Envelope *message = NULL;
    outbox_clear(&posted);
    for (int ticks = 0; ticks < 100 && message == NULL; ticks++) {
        shard_tick(tested, now += 10 * MILLISECOND);
        post_last_for(hearer - PEER_ACCEPTED, &message);
    }
    assert_non_null(message);
    return message;
}

/* Only such a table can be shrunk. Its number is TABLES. */
static void add_table_with_clicks(void)
{
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.dim = DIM;
    options.clicks = true;
    table_spec spec;
    assert_int_equal(table_spec_make(&spec, "clicked", false, &options), CORF_OK);
    uint8_t encoded[TABLE_SPEC_MAX_ENCODED];
    Wire__NewTable table = WIRE__NEW_TABLE__INIT;
    table.table = TABLES;
    table.definition = (ProtobufCBinaryData){table_spec_encode(&spec, encoded), encoded};
    FOLLOW(TABLE, table, &table);
}

static void assert_sweep_waits_for_a_checkpoint(Wire__Write__Kind kind)
{
    add_table_with_clicks();
    begin_draft(WRITER, OWN);
    draft.fragments[0].table = TABLES;
    assert_taken(as_write());
    Wire__Save save = WIRE__SAVE__INIT;
    save.checkpoint = 1;
    FOLLOW(SAVE, save, &save);
    begin_draft(WRITER, OWN);
    draft.segments[0].sequence = draft.fragments[0].serial = 2;
    assert_taken(as_write());
    assert_false(tick_until_it_speaks_to(PEER_COORDINATOR)->report->holds_writers);

    begin_draft(WRITER, OWN);
    draft.fragments[0].table = TABLES;
    draft.write.kind = kind;
    draft.fragments[0].serial = draft.rpc.id = 3;
    draft.segments[0] = (segment){OWN, 0, 3};
    draft.fragments[0].count = 0;
    draft.frames[1].size = draft.frames[2].size = 0;
    assert_null(deliver(as_write()));
    assert_true(tick_until_it_speaks_to(PEER_COORDINATOR)->report->holds_writers);
    assert_null(post_last_for(WRITER, &(const Wire__Envelope *){0}));

    folder_has_room = true;
    const Wire__Envelope *answer = tick_until_it_speaks_to(peer_of(WRITER));
    assert_refused(answer, CORF_OK, "");
    assert_int_equal(answer->reply->id, 3);
    assert_false(answer->reply->nack || answer->reply->redirect);
}

static void a_shrink_waits_until_a_checkpoint_has_read_the_rows(void **state)
{
    (void)state;
    assert_sweep_waits_for_a_checkpoint(WIRE__WRITE__KIND__SHRINK);
}

static void so_does_a_clear(void **state)
{
    (void)state;
    assert_sweep_waits_for_a_checkpoint(WIRE__WRITE__KIND__CLEAR);
}

#define ON_A_SHARD(test) cmocka_unit_test_setup_teardown(test, start_shard, end_shard)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_A_SHARD(headers_that_are_no_request_are_refused),
        ON_A_SHARD(malformed_reads_are_refused),
        ON_A_SHARD(malformed_bags_are_refused),
        ON_A_SHARD(malformed_writes_are_refused),
        ON_A_SHARD(a_write_with_a_nan_uses_its_number_and_nothing_else),
        ON_A_SHARD(a_rejection_holds_only_in_its_own_partition),
        ON_A_SHARD(an_installed_replica_gets_no_rejection_of_another_partition),
        ON_A_SHARD(an_installed_replica_keeps_the_rejections_of_its_partition),
        ON_A_SHARD(a_rejected_fragment_leaves_the_others_of_its_message_in_effect),
        ON_A_SHARD(malformed_log_entries_are_refused),
        ON_A_SHARD(only_the_predecessor_may_send_log_entries),
        ON_A_SHARD(a_write_or_an_entry_after_a_gap_is_asked_for_again),
        ON_A_SHARD(a_write_that_names_uncached_keys_is_asked_for_again),
        ON_A_SHARD(an_acknowledgement_is_flushed_before_the_optimizer_runs),
        ON_A_SHARD(the_key_cache_stays_within_its_bound),
        ON_A_SHARD(a_late_write_counts_as_a_change_since_the_checkpoint_that_lacks_it),
        ON_A_SHARD(damaged_messages_leave_the_shard_serving),
        cmocka_unit_test_setup_teardown(
            a_head_whose_disk_fails_in_a_write_leaves_it_to_its_successor, start_shard_with_disk,
            end_shard_with_disk),
        cmocka_unit_test_setup_teardown(a_shrink_waits_until_a_checkpoint_has_read_the_rows,
                                        start_shard_with_folder, end_shard_with_folder),
        cmocka_unit_test_setup_teardown(so_does_a_clear, start_shard_with_folder,
                                        end_shard_with_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
