#include "proxy/cluster/election.h"

#include "proxy/cluster/roster.h"

#include <openssl/rand.h>

/* What the term's node says. Only the second lets a successor do without the grace period. */
#define TERM_OPEN "open"
#define TERM_DRAINED "drained"
#define TERM_INHERITED "inherited" /* open, after one that was drained */

#define SECRET_BYTES 18
#define SECRET_LENGTH (SECRET_BYTES / 3 * 4) /* in base64 */

/* The session's id is in the node's name, so that a lost reply leaves no orphan. */
void hg_election_begin(HgElection *election, const char *self)
{
    guint64 id = (guint64)zoo_client_id(election->tree.session)->client_id;

    election->prefix = g_strdup_printf("%s_%" G_GINT64_MODIFIER "x_", self, id);
}

void hg_election_end(HgElection *election)
{
    g_clear_pointer(&election->prefix, g_free);
    g_clear_pointer(&election->node, g_free);
    g_clear_pointer(&election->tree.session, zookeeper_close);
    election->view.term = 0;
}

/* Stores a new secret in place of the one at `version`, unless another guard is quicker. */
static int propose_secret(const HgZkTree *tree, int version)
{
    unsigned char random[SECRET_BYTES];

    if (RAND_bytes(random, sizeof random) != 1)
        return ZSYSTEMERROR;
    g_autofree char *proposal = g_base64_encode(random, sizeof random);
    int result = zoo_set(tree->session, tree->secret, proposal, SECRET_LENGTH, version);
    return result == ZBADVERSION ? ZOK : result;
}

/* It is read at each refresh and watched, since members that disagree on it refuse each other's connections.
 * Whoever finds none there makes it up. */
static int read_secret(const HgZkTree *tree, HgClusterView *view)
{
    char secret[SECRET_LENGTH];
    struct Stat stat;

    for (;;) {
        int result = zoo_get(tree->session, tree->secret, 1, secret, &(int){sizeof secret}, &stat);
        if (result == ZOK && stat.dataLength == SECRET_LENGTH)
            break;
        if (result == ZOK)
            result = propose_secret(tree, stat.version);
        if (result != ZOK)
            return result;
    }
    g_bytes_unref(view->secret);
    view->secret = g_bytes_new(secret, sizeof secret);
    return ZOK;
}

/* Lists the members, and finds this guard's own node among them. Its term is over unless that is `first`. */
static int list_members(HgElection *election, bool *first)
{
    g_autoptr(GPtrArray) nodes = NULL;
    int result = hg_znode_watch_children(election->tree.session, election->tree.members, &nodes);

    if (result != ZOK)
        return result;
    g_ptr_array_unref(election->view.members);
    election->view.members = hg_roster_members(nodes);
    g_clear_pointer(&election->node, g_free);
    for (guint i = 0; !election->node && i < nodes->len; i++) {
        if (g_str_has_prefix(nodes->pdata[i], election->prefix))
            election->node = g_strconcat(election->tree.members, "/", nodes->pdata[i], NULL);
    }
    *first = election->node && g_str_has_prefix(nodes->pdata[0], election->prefix);
    if (!*first)
        election->view.term = 0;
    return ZOK;
}

static int join(HgElection *election, bool *first)
{
    g_autofree char *path = g_strconcat(election->tree.members, "/", election->prefix, NULL);
    int result = zoo_create(election->tree.session, path, "", 0, &ZOO_CREATOR_ALL_ACL,
                            ZOO_EPHEMERAL | ZOO_SEQUENCE, NULL, 0);

    return result == ZOK ? list_members(election, first) : result;
}

void hg_election_check_term(const HgElection *election, zoo_op_t steps[HG_TERM_CHECKS])
{
    g_assert(election->view.term);
    zoo_check_op_init(&steps[0], election->node, -1);
    zoo_check_op_init(&steps[1], election->tree.term, election->term_version);
}

/* A write, since a server that is cut off from its quorum would still answer a read. It also brings that
 * server up to date for the reads that follow. If somebody has deleted a node of the term, that is over. */
static int renew(HgElection *election)
{
    zoo_op_t steps[1 + HG_TERM_CHECKS];

    zoo_set_op_init(&steps[0], election->node, "", 0, -1, NULL);
    if (election->view.term)
        hg_election_check_term(election, &steps[1]);
    int result =
        hg_znode_transact(election->tree.session, steps, election->view.term ? 1 + HG_TERM_CHECKS : 1);
    if (result != ZNONODE && result != ZBADVERSION)
        return result;
    election->view.term = 0;
    return ZOK;
}

static int open_term(HgElection *election)
{
    const char *state = election->view.handed_over ? TERM_INHERITED : TERM_OPEN;
    zoo_op_t steps[2];
    struct Stat stat = {0};

    zoo_check_op_init(&steps[0], election->node, -1);
    zoo_set_op_init(&steps[1], election->tree.term, state, (int)strlen(state), -1, &stat);
    int result = hg_znode_transact(election->tree.session, steps, G_N_ELEMENTS(steps));
    if (result == ZOK)
        election->view.term = ++election->view.terms;
    election->term_version = stat.version;
    return result;
}

static int follow_term(HgElection *election, bool elected)
{
    g_autofree char *state = NULL;
    int result = hg_znode_watch(election->tree.session, election->tree.term, &state);

    if (result != ZOK)
        return result;
    election->view.handed_over =
        g_str_equal(state, TERM_DRAINED) || (!elected && g_str_equal(state, TERM_INHERITED));
    return elected ? open_term(election) : ZOK;
}

int hg_election_refresh(HgElection *election, bool standing)
{
    HgClusterView *view = &election->view;
    int64_t asked = hg_lease_clock();
    bool first = false;
    int result = ZOK;

    if (election->node)
        result = standing || view->term ? renew(election) : hg_election_leave(election, false);
    if (result == ZOK)
        result = list_members(election, &first);
    if (result == ZOK && !election->node && standing)
        result = join(election, &first);
    if (result != ZOK)
        return result;

    result = follow_term(election, first && !view->term && standing);
    /* The last third of the time-out is the margin for clocks that run at different rates. */
    if (view->term)
        view->lease = asked + (int64_t)zoo_recv_timeout(election->tree.session) * 1000 * 2 / 3;
    if (result == ZOK && view->term)
        result = hg_zk_tree_rekey(&election->tree, election->node);
    return result == ZOK ? read_secret(&election->tree, view) : result;
}

int hg_election_leave(HgElection *election, bool drained)
{
    zoo_op_t steps[2];

    if (!election->node)
        return ZOK;
    zoo_delete_op_init(&steps[0], election->node, -1);
    zoo_set_op_init(&steps[1], election->tree.term, TERM_DRAINED, sizeof TERM_DRAINED - 1,
                    election->term_version, NULL);
    int result = hg_znode_transact(election->tree.session, steps, election->view.term && drained ? 2 : 1);
    if (result != ZOK && result != ZNONODE && result != ZBADVERSION)
        return result;
    election->view.term = 0;
    g_clear_pointer(&election->node, g_free);
    return ZOK;
}
