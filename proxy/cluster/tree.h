/* The nodes under cluster-path, and how they are kept for the members alone.
 *
 * Only a member knows the digest of a password, so a node that takes one to open was made by a member. The
 * root is the exception, since it is locked where it stands, and so it holds nothing. A node below it that is
 * open may hold anything: it is never locked, but deleted and made anew. */
#pragma once

#include "proxy/cluster/znode.h"

typedef struct {
    zhandle_t *session; /* or NULL */
    char *root;
    char *secret;     /* by which members know each other's PROXY headers */
    char *members;    /* has an ephemeral node NAME_ID_N for each guard. The lowest N leads */
    char *term;       /* tells whether the last leader's writes may still be in a server */
    char *changes;    /* the journal */
    int64_t evict_at; /* on hg_lease_clock: when the guards in an open `members` have no lease left; or 0 */
} HgZkTree;

void hg_zk_tree_init(HgZkTree *tree, const char *root);
void hg_zk_tree_clear(HgZkTree *tree);

/* Makes what is missing, and takes over what is open. Only after ZOK may the nodes be believed. `place` is
 * set to the node that failed, or else to the root. */
int hg_zk_tree_secure(HgZkTree *tree, const char **place);

/* For the leader. If the nodes take other passwords than `own_node`, which this session made, it gives them
 * the session's, and empties the secret. */
int hg_zk_tree_rekey(const HgZkTree *tree, const char *own_node);
