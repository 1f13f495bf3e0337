#include "common/naming/address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/base.h"
#include "common/base/text.h"

static corf_status malformed(const char *text, const char *why)
{
    return fail(CORF_INVALID, "'%.300s' is not an address: %s", text, why);
}

corf_status address_parse(const char *text, address *parsed)
{
    if (strstr(text, "://") != NULL)
        return malformed(text, "write HOST:PORT, with no scheme before it");
    const char *colon = strrchr(text, ':');
    if (colon == NULL || colon == text || strchr(colon, ']') != NULL)
        return malformed(text, "write HOST:PORT, as in 127.0.0.1:7400 or [::1]:7400");

    const char *host = text;
    size_t length = (size_t)(colon - text);
    if (length > 2 && host[0] == '[' && host[length - 1] == ']') {
        host++;
        length -= 2;
    } else if (memchr(host, ':', length) != NULL) {
        return malformed(text, "put an IPv6 address in brackets, as in [::1]:7400");
    }
    if (length >= HOST_SIZE)
        return malformed(text, "the host is longer than 255 bytes");
    for (size_t i = 0; i < length; i++)
        if ((unsigned char)host[i] <= ' ' || host[i] == '[' || host[i] == ']')
            return malformed(text, "the host holds a space, a bracket or a control character");

    size_t digits = strspn(colon + 1, "0123456789");
    unsigned long port = strtoul(colon + 1, NULL, 10);
    if (digits == 0 || colon[1 + digits] != '\0' || port > UINT16_MAX)
        return malformed(text, "the port must be a number up to 65535");

    memcpy(parsed->host, host, length);
    parsed->host[length] = '\0';
    parsed->port = (uint16_t)port;
    return CORF_OK;
}

corf_status address_parse_remote(const char *text, address *parsed)
{
    TRY(address_parse(text, parsed));
    return parsed->port != 0 ? CORF_OK : malformed(text, "nothing can be reached at port 0");
}

void address_format(const address *self, char text[ADDRESS_SIZE])
{
    bool v6 = strchr(self->host, ':') != NULL;
    snprintf(text, ADDRESS_SIZE, v6 ? "[%s]:%u" : "%s:%u", self->host, self->port);
}

bool address_is_numeric(const address *self)
{
    char host[HOST_SIZE];
    TEXT_COPY(host, self->host);
    host[strcspn(host, "%")] = '\0'; /* an IPv6 address may name its interface */
    struct in6_addr number;
    return inet_pton(AF_INET, self->host, &number) == 1 || inet_pton(AF_INET6, host, &number) == 1;
}

corf_status address_resolve_all(const address *self, endpoints *resolved)
{
    char port[8];
    snprintf(port, sizeof port, "%u", self->port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found;
    int problem = getaddrinfo(self->host, port, &hints, &found);
    if (problem != 0)
        return fail(CORF_UNAVAILABLE, "cannot resolve '%s': %s", self->host, gai_strerror(problem));

    static const int families[] = {AF_INET, AF_INET6};
    *resolved = (endpoints){0};
    for (size_t i = 0; i < COUNT_OF(families); i++)
        for (struct addrinfo *entry = found; entry != NULL; entry = entry->ai_next)
            if (entry->ai_family == families[i] && resolved->count < COUNT_OF(resolved->items))
                memcpy(&resolved->items[resolved->count++], entry->ai_addr, entry->ai_addrlen);
    freeaddrinfo(found);
    if (resolved->count == 0)
        return fail(CORF_UNAVAILABLE, "'%s' has no IPv4 or IPv6 address", self->host);
    return CORF_OK;
}

corf_status address_resolve(const address *self, endpoint *resolved)
{
    endpoints candidates = {0};
    TRY(address_resolve_all(self, &candidates));
    *resolved = candidates.items[0];
    return CORF_OK;
}

static uint16_t port_of(const endpoint *self)
{
    return ntohs(self->any.sa_family == AF_INET ? self->v4.sin_port : self->v6.sin6_port);
}

void endpoint_set_port(endpoint *self, uint16_t port)
{
    *(self->any.sa_family == AF_INET ? &self->v4.sin_port : &self->v6.sin6_port) = htons(port);
}

address endpoint_address(const endpoint *self)
{
    address numeric = {.port = port_of(self)};
    getnameinfo(&self->any, sizeof *self, numeric.host, sizeof numeric.host, NULL, 0,
                NI_NUMERICHOST);
    return numeric;
}

static struct in6_addr as_v6(const endpoint *self)
{
    if (self->any.sa_family == AF_INET6)
        return self->v6.sin6_addr;
    struct in6_addr mapped = {.s6_addr = {[10] = 0xff, [11] = 0xff}};
    memcpy(&mapped.s6_addr[12], &self->v4.sin_addr, 4);
    return mapped;
}

bool endpoint_is_loopback(const endpoint *self)
{
    struct in6_addr host = as_v6(self);
    return IN6_IS_ADDR_LOOPBACK(&host) || (IN6_IS_ADDR_V4MAPPED(&host) && host.s6_addr[12] == 127);
}

bool endpoint_is_wildcard(const endpoint *self)
{
    if (self->any.sa_family == AF_INET)
        return self->v4.sin_addr.s_addr == INADDR_ANY;
    return IN6_IS_ADDR_UNSPECIFIED(&self->v6.sin6_addr);
}

bool endpoint_equal(const endpoint *a, const endpoint *b)
{
    struct in6_addr first = as_v6(a);
    struct in6_addr second = as_v6(b);
    return port_of(a) == port_of(b) && memcmp(&first, &second, sizeof first) == 0;
}

corf_status address_choose_public(const endpoint *self, const char *advertised,
                                  char host[HOST_SIZE])
{
    address public = endpoint_address(self);
    if (advertised != NULL) {
        bool bracketed = advertised[0] == '[' && advertised[strlen(advertised) - 1] == ']';
        size_t size = bracketed ? strlen(advertised) - 1 : HOST_SIZE;
        text_copy(public.host, MIN(size, HOST_SIZE), advertised + bracketed);
    } else if (endpoint_is_wildcard(self)) {
        gethostname(public.host, HOST_SIZE - 1);
    }
    const char *colon = strchr(public.host, ':');
    if (colon != NULL && colon == strrchr(public.host, ':'))
        return fail(CORF_INVALID, "give a host without a port, not '%s'", public.host);
    if (strcmp(public.host, "0.0.0.0") == 0 || strcmp(public.host, "::") == 0)
        return fail(CORF_INVALID, "%s is no machine's address; give one that others can reach",
                    public.host);
    text_copy(host, HOST_SIZE, public.host);
    char text[ADDRESS_SIZE];
    public.port = MAX(public.port, 1); /* it may be still to pick */
    address_format(&public, text);
    return address_check_remote(text);
}
