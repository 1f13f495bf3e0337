/* A shard refuses malformed reads, writes and relays, says why, and is none the worse. */
#include "common/hash.h"
#include "server/shard.h"
#include "tests/messages/post.h"
#include "tests/unit/stores.h"

#include <math.h>
#include <sched.h>

/* The shard heads partition OWN, and in partition COPIED comes after the server UPSTREAM. */
enum { SELF = 1, UPSTREAM, WRITER, STRANGER };
enum { OWN, COPIED, PARTITIONS };
enum { SPARSE, DENSE, TABLES, DIM = 2, DAMAGED_MESSAGES = 20000, MOST_KEPT_BYTES = 128 };

static shard *tested;
static uint64_t position;
static nanoseconds now;
static store_config storage;

/* A sound message with one key, for a test to spoil. */
static struct {
    uint64_t sender, to;
    Wire__Ticket ticket;
    Wire__Read read;
    Wire__Write write;
    Wire__Change change;
    run runs[2];
    uint64_t keys[2];
    float values[2 * DIM];
    bytes frames[MAX_FRAMES];
    size_t frame_count;
} draft;

static void begin_draft(uint64_t sender, uint32_t partition)
{
    memset(&draft, 0, sizeof draft);
    draft.sender = sender;
    draft.to = SELF;
    wire__ticket__init(&draft.ticket);
    wire__read__init(&draft.read);
    wire__write__init(&draft.write);
    wire__change__init(&draft.change);
    draft.ticket.position = position;
    draft.read.ticket = draft.write.ticket = &draft.ticket;
    draft.write.serial = 1;
    draft.write.lr = 1;
    draft.change.writer = WRITER;
    draft.change.write = &draft.write;
    draft.change.divisor = 1;
    draft.runs[0] = (run){partition, 1, 1};
    while (partition_of_key(draft.keys[0], PARTITIONS) != partition)
        draft.keys[0]++;
    draft.values[0] = draft.values[1] = 3;
    draft.frames[0] = BYTES_OF(draft.runs[0]);
    draft.frames[1] = BYTES_OF(draft.keys[0]);
    draft.frames[2] = (bytes){draft.values, DIM * sizeof(float)};
    draft.frame_count = MAX_FRAMES;
}

static packet enclose(Wire__Envelope envelope)
{
    envelope.to = draft.to;
    return post_envelope(draft.sender, envelope, draft.frames, draft.frame_count);
}

static packet as_write(void)
{
    return enclose(ENVELOPE(WRITE, write, &draft.write));
}

static packet as_read(void)
{
    draft.runs[0].number = 0;
    return enclose(ENVELOPE(READ, read, &draft.read));
}

static packet as_relay_of(bytes change)
{
    Wire__Relay relay = WIRE__RELAY__INIT;
    relay.ticket = &draft.ticket;
    relay.change = (ProtobufCBinaryData){change.size, (uint8_t *)change.data};
    return enclose(ENVELOPE(RELAY, relay, &relay));
}

static packet as_relay(void)
{
    uint8_t packed[256];
    return as_relay_of((bytes){packed, wire__change__pack(&draft.change, packed)});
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
    assert_false(answer->reply->again || answer->reply->moved);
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
        chains[i].n_shards = i == COPIED && first ? 2 : 1;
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

static int start_shard(void **state)
{
    (void)state;
    post_open(SELF);
    position = 0;
    now = 0;
    shard_config config = {.coordinator = "", .store = storage, .most_kept_bytes = MOST_KEPT_BYTES};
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

/* No number is used and no row is touched: the next sound write and relay are all that shows. */
static void assert_unharmed(uint64_t next_number)
{
    begin_draft(WRITER, OWN);
    draft.runs[0].number = draft.write.serial = next_number;
    draft.values[0] = draft.values[1] = 1;
    assert_taken(as_write());
    begin_draft(UPSTREAM, COPIED);
    draft.values[0] = draft.values[1] = 1;
    assert_taken(as_relay());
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
    draft.write.ticket = NULL;
    assert_refused(deliver(as_write()), CORF_INVALID, "no ticket");
    assert_unharmed(1);
}

static void assert_bad_frames_are_refused(uint64_t sender, uint32_t partition, packet (*make)(void))
{
    assert_spoils(draft.to = STRANGER, make, CORF_RESTARTED, "another server");
    assert_spoils(draft.frame_count = 0, make, CORF_INVALID, "whole runs and whole keys");
    assert_spoils(draft.frame_count = MAX_FRAMES + 1, make, CORF_INVALID, "more than 3 frames");
    assert_spoils(draft.frames[0].size--, make, CORF_INVALID, "whole runs");
    assert_spoils(draft.frames[1].size--, make, CORF_INVALID, "whole keys");
    assert_spoils(draft.frames[1] = BYTES_OF(draft.keys), make, CORF_INVALID, "beyond its runs");
    assert_spoils(draft.runs[0].count = UINT32_MAX, make, CORF_INVALID, "more keys than it has");
    assert_spoils(draft.runs[0].partition = PARTITIONS, make, CORF_INVALID, "no partition 2");
    assert_spoils(draft.runs[0].partition ^= 1, make, CORF_INVALID, "a key is not of partition");
    assert_spoils(draft.frames[0] = BYTES_OF(draft.runs), make, CORF_INVALID, "out of order");
    assert_spoils(draft.ticket.table = draft.change.table = TABLES, make, CORF_NOT_FOUND,
                  "no table number 2");
    assert_spoils(draft.ticket.table = draft.change.table = DENSE, make, CORF_INVALID,
                  "'dense' has no block");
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
    assert_spoils(draft.write.lr = -1, make, CORF_INVALID, "a rate is negative");
    assert_spoils(draft.write.lr = NAN, make, CORF_INVALID, "not finite");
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
    assert_spoils(draft.read.versioned = true, as_read, CORF_INVALID, "one version for each");
    assert_spoils(draft.read.type = CORF_INT32, as_read, CORF_INVALID, "unknown type 3");
    assert_unharmed(1);
}

static void assert_bags_are_refused(uint32_t bags, bytes terms, const char *text)
{
    begin_draft(WRITER, OWN);
    draft.read.bags = bags;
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

static void malformed_relays_are_refused(void **state)
{
    (void)state;
    const uint64_t sender = UPSTREAM;
    const uint32_t partition = COPIED;
    assert_bad_writes_are_refused(sender, partition, as_relay);
    assert_spoils(draft.change.write = NULL, as_relay, CORF_INVALID, "no write");
    assert_spoils(draft.change.kind = 99, as_relay, CORF_INVALID, "change of kind 99");
    assert_spoils(draft.change.divisor = 0, as_relay, CORF_INVALID, "divisor");
    assert_spoils(draft.change.divisor = NAN, as_relay, CORF_INVALID, "divisor");
    assert_refused(deliver(as_relay_of(BYTES_OF("\xff\xff"))), CORF_INVALID, "no change");
    assert_unharmed(1);
}

static void only_the_copy_before_it_may_change_a_partition(void **state)
{
    (void)state;
    begin_draft(STRANGER, COPIED);
    assert_true(deliver(as_relay())->reply->moved);
    begin_draft(UPSTREAM, OWN);
    assert_true(deliver(as_relay())->reply->moved);
    begin_draft(WRITER, COPIED);
    assert_true(deliver(as_write())->reply->moved);
    assert_unharmed(1);
}

static void a_write_or_a_relay_after_a_gap_is_asked_for_again(void **state)
{
    (void)state;
    begin_draft(WRITER, OWN);
    draft.runs[0].number = UINT64_MAX;
    assert_true(deliver(as_write())->reply->again);
    begin_draft(UPSTREAM, COPIED);
    draft.runs[0].number = 2;
    assert_true(deliver(as_relay())->reply->again);
    assert_unharmed(1);
}

static bool keeps_key_in(uint32_t slot)
{
    begin_draft(WRITER, OWN);
    draft.ticket.id = draft.read.slot = slot;
    return assert_taken(as_read())->kept;
}

static packet as_write_naming(uint32_t slot, uint64_t read)
{
    begin_draft(WRITER, OWN);
    draft.write.slot = slot;
    draft.write.read = read;
    draft.frames[1].size = 0;
    draft.values[0] = draft.values[1] = 0;
    return as_write();
}

static void a_write_that_names_keys_that_are_not_kept_is_asked_for_again(void **state)
{
    (void)state;
    assert_true(deliver(as_write_naming(1, 1))->reply->again);
    assert_true(keeps_key_in(1));
    assert_true(deliver(as_write_naming(1, 2))->reply->again);
    assert_true(deliver(as_write_naming(2, 1))->reply->again);
    assert_true(deliver(as_write_naming(UINT32_MAX, 1))->reply->again);
    assert_taken(as_write_naming(1, 1));
    assert_true(deliver(as_write_naming(1, 1))->reply->again);
    assert_unharmed(2);
}

static void kept_keys_stay_within_their_bound(void **state)
{
    (void)state;
    assert_false(keeps_key_in(KEY_SLOTS + 1));
    uint32_t slot = 1;
    while (keeps_key_in(slot))
        slot++;
    assert_in_range(slot - 1, 2, MOST_KEPT_BYTES / sizeof(uint64_t));
    assert_taken(as_write_naming(1, 1));
    assert_true(keeps_key_in(slot));
    assert_false(keeps_key_in(slot + 1));
    now = 3 * KEYS_NAMED_FOR;
    assert_true(keeps_key_in(slot + 1));
    assert_true(deliver(as_write_naming(2, 2))->reply->again);
}

static void a_late_write_counts_as_a_change_since_the_checkpoint_that_lacks_it(void **state)
{
    (void)state;
    Wire__Save save = WIRE__SAVE__INIT;
    save.checkpoint = 1;
    save.step = 5;
    FOLLOW(SAVE, save, &save);
    begin_draft(WRITER, OWN);
    draft.write.step = save.step - 1;
    assert_taken(as_write());

    Wire__Scan scan = WIRE__SCAN__INIT;
    scan.writer = WRITER;
    scan.serial = 1;
    scan.step = scan.since_step = save.step;
    FOLLOW(SCAN, scan, &scan);
    begin_draft(WRITER, OWN);
    draft.read.kind = WIRE__READ__KIND__SCAN;
    draft.read.scan = draft.read.portion = 1;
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
        begin_draft(kind == 2 ? UPSTREAM : WRITER, kind == 2 ? COPIED : OWN);
        draft.write.kind = (Wire__Write__Kind)(seed / 3 % 4);
        packet sound = kind == 0 ? as_read() : kind == 1 ? as_write() : as_relay();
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
    draft.runs[0] = (run){OWN, KEYS, number};
    draft.write.serial = number;
    draft.frames[1] = BYTES_OF(keys);
    draft.frames[2] = BYTES_OF(values);
    deliver(as_write());
    const Wire__Envelope *said;
    while (post_last_for(hearer - PEER_ACCEPTED, &said) == NULL) {
        sched_yield();
        shard_tick(tested, 0);
    }
    return said;
}

static void a_head_whose_disk_fails_in_a_write_leaves_it_to_the_next_copy(void **state)
{
    (void)state;
    uint64_t number = 1;
    for (; number <= 4; number++)
        assert_refused(push_many(number, number << 32, peer_of(WRITER)), CORF_OK, "");

    Wire__Shard shards[] = {WIRE__SHARD__INIT, WIRE__SHARD__INIT};
    shards[0].server = SELF;
    shards[1].server = UPSTREAM;
    Wire__Chain chain = WIRE__CHAIN__INIT;
    chain.n_shards = 2;
    chain.shards = (uint32_t[]){0, 1};
    Wire__Map map = WIRE__MAP__INIT;
    map.n_shards = map.n_chains = 2;
    map.shards = (Wire__Shard *[]){&shards[0], &shards[1]};
    map.chains = (Wire__Chain *[]){&chain, &chain};
    FOLLOW(MAP, map, &map);

    ((fake_tier *)storage.tier)->fail_reads = true;
    ProtobufCBinaryData packed =
        push_many(number, UINT64_C(1) << 32, PEER_COORDINATOR + 1)->relay->change;
    Wire__Change *relayed = wire__change__unpack(NULL, packed.len, packed.data);
    assert_null(relayed->refusal);
    wire__change__free_unpacked(relayed, NULL);
    begin_draft(WRITER, OWN);
    assert_refused(deliver(as_read()), CORF_RESTARTED, "the disk is broken");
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
        ON_A_SHARD(malformed_relays_are_refused),
        ON_A_SHARD(only_the_copy_before_it_may_change_a_partition),
        ON_A_SHARD(a_write_or_a_relay_after_a_gap_is_asked_for_again),
        ON_A_SHARD(a_write_that_names_keys_that_are_not_kept_is_asked_for_again),
        ON_A_SHARD(kept_keys_stay_within_their_bound),
        ON_A_SHARD(a_late_write_counts_as_a_change_since_the_checkpoint_that_lacks_it),
        ON_A_SHARD(damaged_messages_leave_the_shard_serving),
        cmocka_unit_test_setup_teardown(
            a_head_whose_disk_fails_in_a_write_leaves_it_to_the_next_copy, start_shard_with_disk,
            end_shard_with_disk),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
