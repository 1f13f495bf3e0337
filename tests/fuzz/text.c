/* Addresses, the file that holds one, and the values of options. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/discovery.h"
#include "common/option_values.h"
#include "common/printable.h"
#include "common/text.h"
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

static void read_address_file(const uint8_t *data, size_t size)
{
    int file = memfd_create("address", 0);
    INSIST(file >= 0 && write(file, data, size) == (ssize_t)size);
    char name[64];
    snprintf(name, sizeof name, "file:/proc/self/fd/%d", file);
    address found;
    if (TAKES(discovery_look_up(name, &found)))
        INSIST(found.port != 0 && found.host[0] != '\0');
    close(file);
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
    read_address_file(data, size);
    read_option_values(text);
    show(text);
    free(text);
    return 0;
}
