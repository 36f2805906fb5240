/* One guard's part in the election, and what it learns there. Functions return ZooKeeper's result code, and
 * can be called again after any failure. */
#pragma once

#include "proxy/cluster/tree.h"

#define HG_TERM_CHECKS 2

/* Without a connection, the rest is what was last known. Its arrays and bytes are never changed. */
typedef struct {
    uint64_t refreshes; /* rises when more than `informed` may have changed */
    bool connected;
    GPtrArray *members;    /* HOST:PORT, the leader first */
    GPtrArray *discovered; /* HOST:PORT; NULL until the namespace has been read */
    GBytes *secret;        /* or NULL */
    uint64_t term;         /* 0 unless this guard leads; new each time that it is elected */
    uint64_t terms;        /* how often it was */
    uint64_t informed;     /* the last term in which it had read all that earlier leaders published */
    bool handed_over;      /* the last leader to stop had no write in flight */
    int64_t lease;         /* on hg_lease_clock. Before it, ZooKeeper cannot have expired the session */
} HgClusterView;

typedef struct {
    HgZkTree tree;
    HgClusterView view;
    char *prefix;     /* of this guard's node; NULL until the session has connected */
    char *node;       /* its path, once that is known */
    int term_version; /* as this guard left that node when it began to lead */
} HgElection;

/* Begins for the guard at `self`, once the tree's session has connected. */
void hg_election_begin(HgElection *election, const char *self);

/* Closes the session, and forgets what went with it. */
void hg_election_end(HgElection *election);

/* Joins if it has not, renews the lease, and updates the members, secret, term and lease of the view. Unless
 * `standing`, it leaves the line of succession, though a leader leads on. */
int hg_election_refresh(HgElection *election, bool standing);

/* For the leader: the steps that make a transaction fail unless its term still lasts. */
void hg_election_check_term(const HgElection *election, zoo_op_t steps[HG_TERM_CHECKS]);

/* Deletes this guard's node. With `drained`, a leader first marks its term so. */
int hg_election_leave(HgElection *election, bool drained);
