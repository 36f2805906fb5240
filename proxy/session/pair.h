/* What a session's states work on: the client's connection, and the upstream connection that serves it. */
#pragma once

#include "audit/capture/capture.h"
#include "base/spool.h"
#include "proxy/cluster/cluster.h"
#include "proxy/session/state.h"
#include "rules/engine.h"

/* The parts of the guard that sessions use. They borrow all of them. */
typedef struct {
    HgLoop *loop;
    HgConfig *config; /* a reload swaps these two, so keep no pointer into them */
    HgTls *tls;
    HgEngine *engine;
    HgBudget budget;
    HgPool *upstreams;
    HgSpool *audit;
    uint64_t last_record; /* the sequence of the newest entry in `audit` */
    HgCapture *capture;   /* these two are NULL when off */
    HgCluster *cluster;
    unsigned unpublished_replies; /* which wait for the cluster */
    bool refuses_locks;           /* in a stop: a connection that asks for a Hive lock is closed instead */
    HgSessionCounters counters;
} HgSessionContext;

/* Keeps a reference to `config`, and applies it to the budget, the engine and the upstreams. They dial with
 * the `tls` that the context has now. `own_addresses` is as for hg_pool_configure. */
void hg_session_context_configure(HgSessionContext *context, HgConfig *config, const GArray *own_addresses);

/* When a session should close of the guard's own accord. */
typedef enum {
    HG_RETIRE_NEVER,
    HG_RETIRE_AT_REST,        /* between two calls */
    HG_RETIRE_UNLESS_SERVING, /* also while its call waits in the guard */
    HG_RETIRE_NOW,
} HgRetire;

typedef struct {
    HgSessionContext *context;
    const HgTime *now; /* of the present tick */
    HgRetire retire;
    int64_t last_activity;

    HgConnection client;
    HgCaller *caller;
    HgAddress local; /* what the client dialled; looked up when first needed */
    bool has_local;

    HgConnection upstream;
    HgUpstream *peer;     /* NULL until `upstream` is connected */
    int64_t connected_at; /* when that was */
    HgCaptureFlow *flow;  /* NULL unless it is captured */

    /* For telling a slow server from one that speaks another transport. */
    struct {
        HgDialect dialect;
        int64_t sent_at; /* 0 before that, and once its silence is explained */
        bool answered;
    } first_call;
} HgPair;

const HgAddress *hg_pair_local_address(HgPair *pair);

/* Whether the policy enforces any table for this client. */
bool hg_pair_may_enforce(const HgPair *pair);

/* The method of the call that the client's input begins with, or NULL if it shows none. It takes no input. */
const HgMethod *hg_pair_peek_method(const HgPair *pair);

/* How long a stop waits for a Hive lock. The rest of drain-timeout is for the calls in flight by then. */
static inline int64_t hg_lock_patience(const HgConfig *config)
{
    return config->drain_timeout / 10 * 9;
}

/* One line in the log that names the client. Its repeats from the same host are only counted. */
void hg_pair_warn(const HgPair *pair, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Shows the capture what the client sent or was sent. */
void hg_pair_capture(const HgPair *pair, HgDirection direction, HgSlice bytes);

/* Waits for more of `what` from the client, or closes if that has stalled. */
HgNext hg_pair_await_more(const HgPair *pair, const char *what);

/* Says why the connection cannot be read, and goes on to relay it. */
HgNext hg_pair_relay_unguarded(const HgPair *pair, const char *problem);
