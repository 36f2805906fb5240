/* The servers that connections can be sent to, with their health and what they speak.
 *
 * A server is down when it cannot be dialled or fails the guard's own check. A client that gets no answer may
 * be at fault itself, so that only casts doubt on the server: it is checked, and until then tried after the
 * others. */
#pragma once

#include "net/client.h"
#include "proxy/config.h"

typedef struct HgPool HgPool;

/* Reference-counted, since its connections outlive a reload that removes it. Its pool outlives it. */
typedef struct {
    HgPool *pool;
    HgHost *host;
    char *text; /* HOST:PORT */
    bool healthy;
    bool doubted;
    size_t connections;
    uint64_t failures;    /* of dials and checks */
    HgDialect dialect;    /* what it last answered in */
    int64_t dialect_time; /* when that was last seen or probed for */
    unsigned sasl_offer;  /* the HgProtection bits that it last offered, if any signs or encrypts; else 0 */

    unsigned strikes;   /* failed checks and doubts since it last answered, which lengthen the back-off */
    int64_t next_check; /* 0 before the first, and HG_NEVER during one */
    int64_t next_doubt; /* a doubt brings no check before this */

    HgClient *probe; /* these three while they are under way */
    HgClient *knock;
    HgClient *check;
    void (*reached)(void *data);
    void *reached_data;
} HgUpstream;

/* The log calls each of its servers `noun`. Configure it before any other use. */
HgPool *hg_pool_new(struct event_base *base, const char *noun);
void hg_pool_free(HgPool *pool);

/* Sets how to dial. It borrows `tls` and `own_addresses`, which are those of HgDialOptions. */
void hg_pool_configure(HgPool *pool, const HgConfig *config, const HgTls *tls, const GArray *own_addresses);

/* Has the names resolved and the servers checked at each `interval`. Unless the health is `shown` somewhere,
 * a lone server is not checked, since nothing would come of it. The servers of a pool that has no such
 * schedule are healthy when they can be dialled. */
void hg_pool_schedule_checks(HgPool *pool, int64_t interval, bool shown);

/* Makes the pool these HgEndpoint values. Upstreams that stay keep their state. */
void hg_pool_set(HgPool *pool, const GArray *endpoints);

/* Resolves all names anew, without blocking. */
void hg_pool_resolve(HgPool *pool);

/* The pool's HgUpstream values, in the order that they were given. */
const GPtrArray *hg_pool_upstreams(const HgPool *pool);

/* References to the first `count` of them. */
GPtrArray *hg_pool_first(const HgPool *pool, guint count);

/* References to all, in the order to try: the healthy, the doubted and then the others, each with the least
 * used first. */
GPtrArray *hg_pool_candidates(const HgPool *pool);

/* Whether any upstream is healthy. */
bool hg_pool_is_healthy(const HgPool *pool);

/* Ends a connection's count, and drops its reference. */
void hg_upstream_release(HgUpstream *upstream);

/* Notes the first bytes that it sent on a connection. A refusal of the client is an answer too. */
void hg_upstream_note_answer(HgUpstream *upstream, HgSlice start);

/* Notes that it closed a connection, or has long been silent on it, before any answer. */
void hg_upstream_doubt(HgUpstream *upstream);

/* Only dials it, unless that is under way. If that succeeds, it calls `reached`. */
void hg_upstream_check(HgUpstream *upstream, void (*reached)(void *data), void *data);

/* Starts a check that also finds out the dialect, unless that is under way. It sets `dialect_time` whatever
 * it finds. */
void hg_upstream_probe(HgUpstream *upstream);

/* Dials one upstream after another, until one accepts, and notes how each dial went. */
typedef struct HgFailover HgFailover;

/* Takes `candidates`, an array of HgUpstream. */
HgFailover *hg_failover_new(HgConnection *connection, GPtrArray *candidates);
void hg_failover_free(HgFailover *failover);

/* As hg_dial_continue. Once connected, it sets `upstream` to a reference that counts the connection. Give
 * that back with hg_upstream_release. */
HgDialResult hg_failover_continue(HgFailover *failover, HgUpstream **upstream);

/* After HG_DIAL_FAILED: what went wrong with each upstream. */
const char *hg_failover_problem(const HgFailover *failover);
