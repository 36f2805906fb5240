/* The four states of a session before its first call is served, in their order. */
#pragma once

#include "proxy/pool.h"
#include "proxy/session/pair.h"

/* Zeroed at first. */
typedef struct {
    bool header_seen;     /* a PROXY header */
    unsigned hops;        /* how many guards the connection has come through */
    HgFailover *failover; /* while it dials */
} HgOpening;

/* Waits for the first bytes, and takes off a PROXY header. Until then, no upstream is dialled and nothing is
 * logged. */
HgNext hg_opening_read_header(HgPair *pair, HgOpening *opening);

/* Hands the connection to the cluster's leader, or keeps it. */
HgNext hg_opening_route(HgPair *pair, HgOpening *opening);

/* Completes TLS with the client, where that is configured. */
HgNext hg_opening_secure(HgPair *pair);

/* Connects to an upstream. */
HgNext hg_opening_dial(HgPair *pair, HgOpening *opening);
