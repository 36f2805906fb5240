#include "proxy/cluster/znode.h"

#define DATA_MAX 1024

int64_t hg_lease_clock(void)
{
    struct timespec now;

    clock_gettime(CLOCK_BOOTTIME, &now);
    return now.tv_sec * G_USEC_PER_SEC + now.tv_nsec / 1000;
}

static int create(zhandle_t *session, const char *path, const char *data, int mode,
                  const struct ACL_vector *acl)
{
    int result = zoo_create(session, path, data, (int)strlen(data), acl, mode, NULL, 0);

    return result == ZNODEEXISTS ? ZOK : result;
}

int hg_znode_ensure(zhandle_t *session, const char *path, const char *data, int mode,
                    const struct ACL_vector *acl)
{
    int result = create(session, path, data, mode, acl);

    if (result != ZNONODE)
        return result;
    /* A parent that exists may refuse to be created again, so only the node's own result counts. */
    for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        g_autofree char *parent = g_strndup(path, (gsize)(slash - path));
        create(session, parent, "", 0, &ZOO_OPEN_ACL_UNSAFE);
    }
    return create(session, path, data, mode, acl);
}

int hg_znode_watch(zhandle_t *session, const char *path, char **data)
{
    char buffer[DATA_MAX];
    int len = sizeof buffer;
    int result = zoo_get(session, path, 1, buffer, &len, NULL);

    if (result == ZOK)
        *data = g_strndup(buffer, (gsize)MAX(len, 0));
    return result;
}

static int compare_strings(gconstpointer a, gconstpointer b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

int hg_znode_watch_children(zhandle_t *session, const char *path, GPtrArray **names)
{
    struct String_vector children = {0};
    int result = zoo_get_children(session, path, 1, &children);

    if (result != ZOK)
        return result;
    *names = g_ptr_array_new_with_free_func(g_free);
    for (int i = 0; i < children.count; i++)
        g_ptr_array_add(*names, g_strdup(children.data[i]));
    g_ptr_array_sort(*names, compare_strings);
    deallocate_String_vector(&children);
    return ZOK;
}

int hg_znode_access(zhandle_t *session, const char *path, HgZnodeAccess *access)
{
    struct ACL_vector acl = {0};

    *access = (HgZnodeAccess){0};
    int result = zoo_get_acl(session, path, &acl, &access->stat);
    if (result != ZOK)
        return result;
    for (int i = 0; i < acl.count; i++) {
        if (strcmp(acl.data[i].id.scheme, "digest") == 0)
            access->passwords += g_str_hash(acl.data[i].id.id);
        else
            access->open_to |= acl.data[i].perms;
    }
    deallocate_ACL_vector(&acl);
    return ZOK;
}

int hg_znode_transact(zhandle_t *session, const zoo_op_t *steps, size_t count)
{
    g_autofree zoo_op_result_t *results = g_new0(zoo_op_result_t, count);

    /* On an expired session, the library frees paths that are not its own. It learns of an expiry only by
     * connecting again, so a connected session is a round trip away from that. */
    if (zoo_state(session) != ZOO_CONNECTED_STATE)
        return ZCONNECTIONLOSS;
    return zoo_multi(session, (int)count, steps, results);
}
