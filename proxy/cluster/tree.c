#include "proxy/cluster/tree.h"

/* Each try but the last has changed a node, or was beaten to it by another guard. */
#define TRIES 16
#define LOOK_AGAIN ZBADVERSION

void hg_zk_tree_init(HgZkTree *tree, const char *root)
{
    *tree = (HgZkTree){
        .root = g_strdup(root),
        .secret = g_strconcat(root, "/secret", NULL),
        .members = g_strconcat(root, "/members", NULL),
        .term = g_strconcat(root, "/term", NULL),
        .changes = g_strconcat(root, "/changes", NULL),
    };
}

void hg_zk_tree_clear(HgZkTree *tree)
{
    g_free(tree->root);
    g_free(tree->secret);
    g_free(tree->members);
    g_free(tree->term);
    g_free(tree->changes);
}

/* The last step changes the root's version, which all steps check. So a guard that is slower cannot delete
 * the new node, or what joins it. */
static int replace(HgZkTree *tree, const char *path, int root_version)
{
    g_autoptr(GPtrArray) children = NULL;
    zoo_op_t steps[3];
    int result = hg_znode_watch_children(tree->session, path, &children);

    /* With the root locked, a guard that has no password cannot renew its lease. It may have one left,
     * though. */
    if (result == ZOK && path == tree->members && children->len > 0) {
        if (!tree->evict_at)
            tree->evict_at = hg_lease_clock() + (int64_t)zoo_recv_timeout(tree->session) * 1000;
        if (hg_lease_clock() < tree->evict_at)
            return HG_ZK_EVICTING;
    }
    for (guint i = 0; result == ZOK && i < children->len; i++) {
        g_autofree char *child = g_strconcat(path, "/", children->pdata[i], NULL);
        zoo_check_op_init(&steps[0], tree->root, root_version);
        zoo_delete_op_init(&steps[1], child, -1);
        result = hg_znode_transact(tree->session, steps, 2);
    }
    zoo_set_op_init(&steps[0], tree->root, "", 0, root_version, NULL);
    zoo_delete_op_init(&steps[1], path, -1);
    zoo_create_op_init(&steps[2], path, "", 0, &ZOO_CREATOR_ALL_ACL, 0, NULL, 0);
    return result == ZOK ? hg_znode_transact(tree->session, steps, G_N_ELEMENTS(steps)) : result;
}

/* ZOK only if it has found all as it should be, and changed nothing. */
static int try_to_secure(HgZkTree *tree, const char **place)
{
    const char *const paths[] = {tree->root, tree->members, tree->secret, tree->term, tree->changes};
    int root_version = 0;

    for (size_t i = 0; i < G_N_ELEMENTS(paths); i++) {
        HgZnodeAccess access;
        *place = paths[i];
        int result = hg_znode_access(tree->session, paths[i], &access);
        if (result == ZOK && !access.open_to) {
            root_version = i == 0 ? access.stat.version : root_version;
            continue;
        }
        if (result == ZNONODE)
            result = hg_znode_ensure(tree->session, paths[i], "", 0, &ZOO_CREATOR_ALL_ACL);
        else if (result == ZOK && i == 0)
            result = zoo_set_acl(tree->session, tree->root, access.stat.aversion, &ZOO_CREATOR_ALL_ACL);
        else if (result == ZOK)
            result = replace(tree, paths[i], root_version);
        return result == ZOK ? LOOK_AGAIN : result;
    }
    *place = tree->root;
    tree->evict_at = 0;
    return ZOK;
}

int hg_zk_tree_secure(HgZkTree *tree, const char **place)
{
    int result = LOOK_AGAIN;

    for (int i = 0; i < TRIES && (result == LOOK_AGAIN || result == ZNONODE); i++)
        result = try_to_secure(tree, place);
    return result;
}

int hg_zk_tree_rekey(const HgZkTree *tree, const char *own_node)
{
    const char *const paths[] = {tree->secret, tree->members, tree->term, tree->changes};
    HgZnodeAccess wanted;
    HgZnodeAccess present;
    int result = hg_znode_access(tree->session, own_node, &wanted);

    if (result == ZOK)
        result = hg_znode_access(tree->session, tree->root, &present);
    if (result != ZOK || present.passwords == wanted.passwords)
        return result;
    for (size_t i = 0; result == ZOK && i < G_N_ELEMENTS(paths); i++)
        result = zoo_set_acl(tree->session, paths[i], -1, &ZOO_CREATOR_ALL_ACL);
    if (result == ZOK)
        result = zoo_set(tree->session, tree->secret, "", 0, -1);
    /* The root goes last, so that a successor finishes what was interrupted. */
    return result == ZOK ? zoo_set_acl(tree->session, tree->root, present.stat.aversion, &ZOO_CREATOR_ALL_ACL)
                         : result;
}
