#include "communicator/peers/directory.h"

static const char on_loopback[] = "; it is on another host and listens on loopback: give every "
                                  "trainer CORF_TRAINER_LISTEN=0.0.0.0:0";

static const Wire__Directory no_listing = WIRE__DIRECTORY__INIT;
static const Wire__Peer no_entry = WIRE__PEER__INIT;

void peer_directory_init(peer_directory *directory)
{
    *directory = (peer_directory){.listing = &no_listing, .self = &no_entry};
}

static void free_memory(arena *memory)
{
    if (memory != NULL)
        arena_free(memory);
    free(memory);
}

void peer_directory_free(peer_directory *directory)
{
    free_memory(directory->memory);
}

corf_status peer_directory_update(peer_directory *directory, slice packed, uint64_t incarnation)
{
    arena *memory = malloc(sizeof *memory);
    if (memory == NULL)
        return fail_no_memory();
    arena_init(memory);
    const Wire__Directory *listing =
        wire_unpack(memory, &wire__directory__descriptor, packed.data, packed.size);
    free_memory(listing != NULL ? directory->memory : memory);
    if (listing == NULL)
        return fail(CORF_CORRUPT, "the coordinator has sent a malformed directory");
    directory->memory = memory;
    directory->listing = listing;
    directory->self = &no_entry;
    directory->trainers = 0;
    for (size_t i = 0; i < listing->n_peers; i++) {
        directory->trainers += listing->peers[i]->rank >= 0;
        if (listing->peers[i]->incarnation == incarnation) {
            directory->self = listing->peers[i];
            directory->place = i;
        }
    }
    directory->is_listed = directory->self != &no_entry;
    directory->had_company |= directory->trainers > 1;
    return CORF_OK;
}

const Wire__Peer *peer_directory_find(const peer_directory *directory, uint64_t incarnation)
{
    for (size_t i = 0; i < directory->listing->n_peers; i++)
        if (directory->listing->peers[i]->incarnation == incarnation)
            return directory->listing->peers[i];
    return NULL;
}

const Wire__Peer *peer_directory_find_rank(const peer_directory *directory, int32_t rank)
{
    for (size_t i = 0; i < directory->trainers; i++)
        if (directory->listing->peers[i]->rank == rank)
            return directory->listing->peers[i];
    return NULL;
}

static bool is_out_of_reach(const peer_directory *directory, const Wire__Peer *peer)
{
    bool is_loopback = strncmp(peer->address, "127.", strlen("127.")) == 0 ||
                       strncmp(peer->address, "[::1]", strlen("[::1]")) == 0;
    return is_loopback && strcmp(peer->host, directory->self->host) != 0;
}

corf_status peer_directory_blame(const peer_directory *directory, uint64_t silent,
                                 corf_status status)
{
    const Wire__Peer *peer = status == CORF_TIMEOUT ? peer_directory_find(directory, silent) : NULL;
    if (peer == NULL)
        return status;
    return fail(status, "%s: no word from %s (rank %d)%s%s%s", error_text(), peer->name, peer->rank,
                peer->address[0] != '\0' ? " at " : "", peer->address,
                is_out_of_reach(directory, peer) ? on_loopback : "");
}

corf_status peer_directory_check_reach(const peer_directory *directory, uint64_t incarnation)
{
    const Wire__Peer *peer = peer_directory_find(directory, incarnation);
    if (peer == NULL || !is_out_of_reach(directory, peer))
        return CORF_OK;
    return fail(CORF_UNAVAILABLE, "cannot reach %s at %s%s", peer->name, peer->address,
                on_loopback);
}
