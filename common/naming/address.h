/* Network addresses. An `address` is HOST:PORT as text, where HOST is a name, an IPv4 address, or
 * an IPv6 address in brackets. An `endpoint` is a socket address that it resolves to. */
#pragma once

#include <netinet/in.h>

#include "common/base/error.h"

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
corf_status address_parse_remote(const char *text, address *parsed);
#define address_check_remote(text) address_parse_remote(text, &(address){0})

void address_format(const address *self, char text[ADDRESS_SIZE]);

/* Whether the host is a number, so that resolving it cannot block. */
bool address_is_numeric(const address *self);

/* Looks the host up, which may block. Its IPv4 addresses come first. */
corf_status address_resolve_all(const address *self, endpoints *resolved);

/* The same, for the first of them. */
corf_status address_resolve(const address *self, endpoint *resolved);

/* Chooses the host that others are told for a listener: `advertised` if that is not NULL; for a
 * wildcard, this machine's name; otherwise its own. */
corf_status address_choose_public(const endpoint *self, const char *advertised,
                                  char host[HOST_SIZE]);

/* The endpoint as a numeric address. */
address endpoint_address(const endpoint *self);

void endpoint_set_port(endpoint *self, uint16_t port);

bool endpoint_is_loopback(const endpoint *self);
bool endpoint_is_wildcard(const endpoint *self);

/* An IPv4 address equals its form as mapped into IPv6. */
bool endpoint_equal(const endpoint *a, const endpoint *b);
