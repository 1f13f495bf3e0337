/* Addresses, the values of options, and the small files: one that holds an address, a secret, and
 * a checkpoint folder's identity and manifest. The input is taken for each of them. */
#include <xxhash.h>

#include "common/auth/secret.h"
#include "common/base/text.h"
#include "common/checkpoint/manifest.h"
#include "common/naming/discovery.h"
#include "common/program/option_values.h"
#include "common/program/printable.h"
#include "tests/fuzz/fuzz.h"

/* No name is ever looked up. */
static void read_address(const char *text)
{
    address parsed;
    address again;
    char written[ADDRESS_SIZE];
    if (TAKES(address_parse(text, &parsed))) {
        address_format(&parsed, written);
        INSIST(address_parse(written, &again) == CORF_OK);
        INSIST(strcmp(again.host, parsed.host) == 0 && again.port == parsed.port);
    }
    endpoint listener = {.v4 = {.sin_family = AF_INET}};
    if (TAKES(address_choose_public(&listener, text, parsed.host))) {
        parsed.port = 1;
        address_format(&parsed, written);
        INSIST(address_parse(written, &again) == CORF_OK);
    }
    discovery found;
    if (!discovery_is_by_file(text) && TAKES(discovery_begin(text, &found)))
        INSIST(address_check_remote(found.name) == CORF_OK);
}

static void read_address_file(const input_file *input)
{
    char name[64];
    snprintf(name, sizeof name, "file:%s", input->path);
    address found;
    if (TAKES(discovery_look_up(name, &found)))
        INSIST(found.port != 0 && found.host[0] != '\0');
}

static void append(const input_file *input, const void *bytes, size_t size)
{
    INSIST(write(input->descriptor, bytes, size) == (ssize_t)size);
}

/* A line end that an editor adds changes nothing. */
static void read_secret(const input_file *input, size_t size)
{
    secret first, second;
    if (!TAKES(secret_read(input->path, &first)))
        return;
    append(input, "\r\n", 2);
    INSIST(size >= SECRET_LEAST_BYTES && secret_read(input->path, &second) == CORF_OK);
    INSIST(memcmp(&first, &second, sizeof first) == 0);
}

/* Every file in a checkpoint folder is this one. */
static const input_file *folder_file;

/* NOLINTBEGIN(bugprone-reserved-identifier) */
corf_status __real_files_read(const char *path, size_t most, uint8_t **bytes, size_t *size);
corf_status __wrap_files_read(const char *path, size_t most, uint8_t **bytes, size_t *size);

corf_status __wrap_files_read(const char *path, size_t most, uint8_t **bytes, size_t *size)
{
    (void)path;
    return __real_files_read(folder_file->path, most, bytes, size);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void read_checkpoint_folder(const uint8_t *data, size_t size)
{
    input_file input = input_file_make(data, size);
    folder_file = &input;
    uint64_t identity;
    if (TAKES(checkpoint_folder_identity(".", &identity)))
        INSIST(identity != 0);
    append(&input, &(uint64_t){XXH3_64bits(data, size)}, sizeof(uint64_t));
    checkpoint_chain chain;
    if (TAKES(checkpoint_chain_read(".", 1, &chain)))
        INSIST(chain.count == 1 && chain.links[0]->number == 1);
    checkpoint_chain_free(&chain);
    folder_file = NULL;
    close(input.descriptor);
}

static void read_option_values(const char *text)
{
    for (option_type type = OPTION_FLAG; type <= OPTION_SIZE; type++) {
        union {
            uint32_t count;
            option_range range;
            double seconds;
            uint64_t size;
        } value;
        if (!TAKES(option_read_value(&(option){"x", type, .least = 1, .most = 4e9}, text, &value)))
            continue;
        INSIST(type != OPTION_COUNT || (value.count >= 1 && value.count <= 4e9));
        INSIST(type != OPTION_RANGE ||
               (value.range.low >= 1 && value.range.low <= value.range.high));
        INSIST(type != OPTION_SECONDS || (value.seconds >= 1 && value.seconds <= 4e9));
        INSIST(type != OPTION_SIZE || (value.size >= 1 && value.size <= UINT64_C(4000000000)));
    }
}

static void show(char *text)
{
    char shown[40];
    INSIST(strpbrk(printable(shown, sizeof shown, text), "\n\r\033") == NULL);
    TEXT_COPY(shown, text);
    (void)TAKES(text_check_name("a name", text, CORF_MAX_NAME));
    text_make_printable(text);
    INSIST(strpbrk(text, "\n\r\033") == NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    INSIST(text != NULL);
    read_address(text);
    read_option_values(text);
    INSIST(checkpoint_number_of(text, CHECKPOINT_COMPLETE) == 0 || strchr(text, '.') == NULL);
    show(text);
    free(text);

    input_file input = input_file_make(data, size);
    read_address_file(&input);
    read_secret(&input, size);
    close(input.descriptor);
    read_checkpoint_folder(data, size);
    return 0;
}
