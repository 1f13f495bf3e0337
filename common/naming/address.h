/* HOST:PORT, where HOST is a name, an IPv4 address, or an IPv6 address in brackets. */
#ifndef CORF_COMMON_ADDRESS_H
#define CORF_COMMON_ADDRESS_H

#include <netinet/in.h>

#include "common/error.h"

enum { HOST_SIZE = 256, ADDRESS_SIZE = HOST_SIZE + 8 };

typedef struct address {
    char host[HOST_SIZE]; /* without brackets */
    uint16_t port;
} address;

typedef union endpoint {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} endpoint;

typedef struct endpoints {
    endpoint items[16];
    unsigned count;
} endpoints;

corf_status address_parse(const char *text, address *parsed);

/* The same, for somewhere to connect to: port 0 is refused. */
corf_status address_check_remote(const char *text);

void address_format(const address *from, char text[ADDRESS_SIZE]);

/* Whether the host is a number, so that resolving it cannot block. */
bool address_is_numeric(const address *from);

/* Looks the host up, which may block. Its IPv4 addresses come first. */
corf_status address_resolve_all(const address *from, endpoints *resolved);

/* The same, for one of them. `choice` goes round. */
corf_status address_resolve(const address *from, unsigned choice, endpoint *resolved);

/* The host under which others find a listener: `advertised` if that is not NULL; for a wildcard,
 * this machine's name; otherwise its own. */
corf_status address_choose_public(const endpoint *at, const char *advertised, char host[HOST_SIZE]);

/* The numeric form. */
address endpoint_address(const endpoint *from);

void endpoint_set_port(endpoint *at, uint16_t port);

bool endpoint_is_loopback(const endpoint *at);
bool endpoint_is_wildcard(const endpoint *at);

/* An IPv4 address equals its form as mapped into IPv6. */
bool endpoint_equal(const endpoint *a, const endpoint *b);

#endif
