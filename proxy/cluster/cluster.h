/* Several guards as one: they elect a leader on ZooKeeper, which alone judges and fences. */
#pragma once

#include "net/loop.h"
#include "proxy/pool.h"
#include "store/store.h"

typedef struct HgCluster HgCluster;

typedef enum {
    HG_ROLE_LEADERLESS, /* no leader is known, or this guard cannot be sure that it still is the one */
    HG_ROLE_STANDBY,
    HG_ROLE_ELECTED, /* the leader, holding writes back for the grace period and until it knows what the last
                        knew */
    HG_ROLE_LEADER,
    HG_ROLE_COUNT,
} HgRole;

/* Borrowed until the end of the tick. */
typedef struct {
    HgRole role;
    bool connected;           /* to ZooKeeper */
    const char *self;         /* members are named by their advertised HOST:PORT */
    const char *leader;       /* or NULL */
    const GPtrArray *members; /* char *, in the order in which they would lead */
    uint64_t leader_changes;
    uint64_t position; /* in the journal, in bytes */
    uint64_t gaps;
    uint64_t stalls;   /* how often calls stopped waiting for their changes to be published */
    uint64_t left_out; /* changes that reads made, and that were not published */
} HgClusterStatus;

typedef enum {
    HG_PUBLICATION_PENDING, /* for no longer than the lease, or a session time-out with no progress */
    HG_PUBLICATION_DONE,    /* or needless, for a guard that judges alone */
    HG_PUBLICATION_FAILED,  /* the next leader may never know */
} HgPublication;

typedef enum {
    HG_CLUSTER_TERM_BEGAN,         /* this guard was elected, and others may have led since it last did */
    HG_CLUSTER_LEASE_LOST,         /* it led, and now knows of no leader */
    HG_CLUSTER_STANDING_BY,        /* another guard leads */
    HG_CLUSTER_LEADER_REACHABLE,   /* that guard can take the connections that were served here meanwhile */
    HG_CLUSTER_LEADER_CHANGED,     /* connections to the former leader should end */
    HG_CLUSTER_OLD_LEADER_OVERDUE, /* they have had their time, and that guard may be frozen */
    HG_CLUSTER_STORE_CHANGED,      /* by another guard's changes, so what was loaded from it is out of date */
    HG_CLUSTER_REVIEWED,           /* hg_cluster_may_write and hg_cluster_publication may have changed */
} HgClusterEvent;

/* Both run in a tick. */
typedef struct {
    void (*happened)(HgClusterEvent event, void *data);
    void (*discovered)(const GArray *endpoints, void *data); /* the metastores in discover-namespace */
    void *data;
} HgClusterHooks;

/* The HOST:PORT at which others reach a guard that listens on `listen`; NULL if that is not known. */
char *hg_own_address(const HgConfig *config, HgEndpoint listen);

/* Joins in the background, as the guard that listens on `bound`. */
HgCluster *hg_cluster_start(HgLoop *loop, HgConfig *config, char **passwords, const HgAddress *bound,
                            const HgClusterHooks *hooks);

/* Begins to keep `store` up to date with the leader's, unless it does already. The store must last until the
 * hand-over. Before this call the guard sends no write as the leader. */
void hg_cluster_share(HgCluster *cluster, HgStore *store);

/* Has a change of this guard's ledger published, as soon as it leads. `flags` are those of
 * rules/ledger/change.h. */
void hg_cluster_publish(HgCluster *cluster, HgSlice change, unsigned flags);

/* What has become of the urgent changes from before the first such call. `mark` is 0 for that one. */
HgPublication hg_cluster_publication(const HgCluster *cluster, uint64_t *mark);

/* False if the publication of a change that is made now would fail at once. */
bool hg_cluster_may_acknowledge(const HgCluster *cluster);

/* Takes the settings that a reload can change. */
void hg_cluster_configure(HgCluster *cluster, HgConfig *config);

/* Whether the guard has only just started, and new connections should wait a moment for ZooKeeper's first
 * answer. */
bool hg_cluster_is_joining(const HgCluster *cluster);

/* Withdraws from discovery and from the line of succession, at the start of a stop. A leader leads on. */
void hg_cluster_begin_leaving(HgCluster *cluster);

/* For a guard that is stopping and has no write left in a server. It sends none from now on, and the next
 * leader needs no grace. Its reads can go on. */
void hg_cluster_hand_over(HgCluster *cluster);

/* Leaves. With `drained`, no call of this guard can still be in a server, so the next leader needs no grace.
 * All sessions must have ended. */
void hg_cluster_free(HgCluster *cluster, bool drained);

/* Whether this guard may send a write at this very moment. */
bool hg_cluster_may_write(const HgCluster *cluster);

/* The HgUpstream values to offer a new connection to, or NULL if it is served here. `hops` counts the guards
 * that it has come through. */
GPtrArray *hg_cluster_route(HgCluster *cluster, unsigned hops);

/* Notes whether a route could be reached. For one that could not, returns whether a hand-over may be under
 * way, so that the connection should wait a moment and ask again, rather than be served here. */
bool hg_cluster_note_route(HgCluster *cluster, bool reached);

/* The peer token for the PROXY header of a connection that has come through `hops` guards before this one. */
GBytes *hg_cluster_peer_token(const HgCluster *cluster, unsigned hops);

/* How many guards a connection with this peer token has come through; 0 if it is no member's. */
unsigned hg_cluster_admit(const HgCluster *cluster, HgSlice token);

/* Whether it can tell a member's peer token from another, which it cannot before ZooKeeper has first
 * answered. */
bool hg_cluster_can_admit(const HgCluster *cluster);

/* The HOST:PORT of the last leader that was known, or NULL. */
const char *hg_cluster_last_leader(const HgCluster *cluster);

HgClusterStatus hg_cluster_status(const HgCluster *cluster);

/* The name in the metrics. */
const char *hg_role_name(HgRole role);
