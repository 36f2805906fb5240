#include "net/host.h"

#include "net/socket.h"

#include <netdb.h>

struct HgHost {
    HgEndpoint endpoint;
    bool numeric;

    /* Under the lock, since the thread that looks the name up writes them. */
    GArray *addresses;
    const char *problem;
    bool pending;
};

G_LOCK_DEFINE_STATIC(lookups);

HgHost *hg_host_new(const char *name, uint16_t port)
{
    HgHost *host = g_atomic_rc_box_new0(HgHost);

    host->endpoint = (HgEndpoint){g_strdup(name), port};
    host->addresses = hg_socket_resolve(&host->endpoint, AI_NUMERICHOST, &host->problem);
    host->numeric = host->addresses != NULL;
    hg_host_resolve(host);
    return host;
}

HgHost *hg_host_ref(HgHost *host)
{
    return g_atomic_rc_box_acquire(host);
}

static void clear_host(gpointer data)
{
    HgHost *host = data;

    g_free(host->endpoint.host);
    g_clear_pointer(&host->addresses, g_array_unref);
}

void hg_host_unref(HgHost *host)
{
    g_atomic_rc_box_release_full(host, clear_host);
}

const HgEndpoint *hg_host_endpoint(const HgHost *host)
{
    return &host->endpoint;
}

static gpointer look_up(gpointer data)
{
    g_autoptr(HgHost) host = data;
    const char *problem = NULL;
    GArray *found = hg_socket_resolve(&host->endpoint, 0, &problem);

    G_LOCK(lookups);
    if (found) {
        g_clear_pointer(&host->addresses, g_array_unref);
        host->addresses = found;
    }
    host->problem = problem;
    host->pending = false;
    G_UNLOCK(lookups);
    return NULL;
}

/* getaddrinfo cannot be cancelled, so nobody waits for the thread. It has a reference of its own. */
void hg_host_resolve(HgHost *host)
{
    G_LOCK(lookups);
    if (!host->numeric && !host->pending) {
        g_autoptr(GThread) thread = g_thread_try_new("resolver", look_up, hg_host_ref(host), NULL);
        host->pending = thread != NULL;
        host->problem = thread ? NULL : "no thread can be started";
        if (!thread)
            hg_host_unref(host);
    }
    G_UNLOCK(lookups);
}

GArray *hg_host_addresses(HgHost *host, const char **problem)
{
    G_LOCK(lookups);
    GArray *addresses = host->addresses ? g_array_ref(host->addresses) : NULL;
    *problem = host->problem;
    G_UNLOCK(lookups);
    return addresses;
}
