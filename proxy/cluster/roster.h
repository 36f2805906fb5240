/* Who is who, from the texts in ZooKeeper and in PROXY headers. Others can write some, so they may be
 * anything. */
#pragma once

#include "base/endpoint.h"

/* Sorts the names of the nodes under members/ into the order in which they would lead, and removes those that
 * are no member's. A member's is HOST:PORT_SESSION_SEQUENCE. Returns the HOST:PORT of each. */
GPtrArray *hg_roster_members(GPtrArray *nodes);

/* The HgEndpoint values in a list of HOST:PORT, leaving out `self` and whatever is no address. */
GArray *hg_roster_endpoints(const GPtrArray *texts, const char *self);

/* What a guard puts in the PROXY header of a connection that it forwards, to show that it is a member: the
 * number of guards that the connection has come through in one byte, and the cluster's secret. */
GBytes *hg_peer_token_make(HgSlice secret, uint8_t hops);

/* The peer token's hops; 0 if it lacks the secret, or `secret` is empty. */
unsigned hg_peer_token_read(HgSlice secret, HgSlice token);
