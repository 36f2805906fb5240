#include "proxy/cluster/discovery.h"

#define TEN_DIGITS G_GUINT64_CONSTANT(10000000000)

int hg_discovery_list(zhandle_t *session, const char *path, GPtrArray **servers)
{
    g_autoptr(GPtrArray) found = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GPtrArray) names = NULL;
    int result = hg_znode_watch_children(session, path, &names);

    for (guint i = 0; names && i < names->len && (result == ZOK || result == ZNONODE); i++) {
        g_autofree char *node = g_strconcat(path, "/", names->pdata[i], NULL);
        char *server = NULL;
        result = hg_znode_watch(session, node, &server);
        if (server)
            g_ptr_array_add(found, server);
    }
    if (result != ZOK && result != ZNONODE)
        return result;
    g_clear_pointer(servers, g_ptr_array_unref);
    *servers = g_steal_pointer(&found);
    return ZOK;
}

static int lock(zhandle_t *session, const char *path, const HgZnodeAccess *present)
{
    struct ACL entries[] = {{ZOO_PERM_READ, ZOO_ANYONE_ID_UNSAFE}, {ZOO_PERM_ALL, ZOO_AUTH_IDS}};
    struct ACL_vector acl = {G_N_ELEMENTS(entries), entries};

    return present ? zoo_set_acl(session, path, present->stat.aversion, &acl)
                   : hg_znode_ensure(session, path, "", 0, &acl);
}

int hg_discovery_lock(zhandle_t *session, const char *path, GPtrArray *members)
{
    g_autoptr(GPtrArray) servers = NULL;
    HgZnodeAccess access;
    int result = hg_znode_access(session, path, &access);

    if (result == ZOK && (access.open_to & ~ZOO_PERM_READ))
        result = hg_discovery_list(session, path, &servers);
    for (guint i = 0; servers && i < servers->len; i++) {
        if (!g_ptr_array_find_with_equal_func(members, servers->pdata[i], g_str_equal, NULL))
            return HG_ZK_SHARED;
    }
    if (result == ZOK)
        result = lock(session, path, &access);
    /* An ACL that the guards may not change is its administrator's choice. */
    return result == ZNOAUTH || result == ZNONODE ? ZOK : result;
}

/* Hive ends the name with a sequence number. The session's id takes its place, so that trying again is
 * harmless. */
int hg_discovery_register(zhandle_t *session, const char *path, const char *self, bool registered)
{
    g_autofree char *node = g_strdup_printf("%s/%s%010" G_GUINT64_FORMAT, path, self,
                                            (guint64)zoo_client_id(session)->client_id % TEN_DIGITS);
    int result = zoo_exists(session, node, 1, NULL);

    if (result != ZNONODE)
        return result == ZOK && !registered ? zoo_delete(session, node, -1) : result;
    if (!registered)
        return ZOK;
    result = zoo_exists(session, path, 0, NULL);
    if (result == ZNONODE)
        result = lock(session, path, NULL);
    return result == ZOK ? hg_znode_ensure(session, node, self, ZOO_EPHEMERAL, &ZOO_READ_ACL_UNSAFE) : result;
}
