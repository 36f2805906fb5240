/* A host and a port, not yet resolved. */
#pragma once

#include "base/slice.h"

typedef struct {
    char *host; /* a name or an IP address, without brackets */
    uint16_t port;
} HgEndpoint;

/* HOST:PORT, or [HOST]:PORT for an IPv6 address. */
char *hg_endpoint_text(const HgEndpoint *endpoint);

/* An empty array of HgEndpoint that frees its hosts. */
GArray *hg_endpoints_new(void);

bool hg_endpoints_contain(const GArray *endpoints, const HgEndpoint *endpoint);
