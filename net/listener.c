#include "net/listener.h"

#include "base/log.h"
#include "net/timer.h"

#include <errno.h>
#include <event2/listener.h>

#define ACCEPTS_IN_A_ROW 16
#define BACKLOG 4096
#define OPTIONS (LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE)
#define ACCEPT_PAUSE HG_MILLISECONDS(100)

struct HgListener {
    HgLoop *loop;
    GPtrArray *sockets; /* struct evconnlistener */
    GArray *addresses;
    bool inherited;
    HgTimer resume;
    unsigned accepts;
    HgAccepted accepted;
    void *data;
};

/* All of the process's. evhttp replaces a socket's callback argument, so on_error cannot rely on that. */
static GSList *listeners;

static void resume(void *data)
{
    const HgListener *listener = data;

    for (guint i = 0; i < listener->sockets->len; i++)
        evconnlistener_enable(listener->sockets->pdata[i]);
}

static void pause_socket(HgListener *listener, struct evconnlistener *socket, int64_t duration)
{
    evconnlistener_disable(socket);
    hg_timer_set_after(&listener->resume, duration);
}

/* The connection stays in the kernel's queue, so trying again at once would spin. */
static void on_error(struct evconnlistener *socket, void *unused G_GNUC_UNUSED)
{
    int cause = errno;

    if (cause != EMFILE && cause != ENFILE && cause != ENOBUFS && cause != ENOMEM)
        return;
    for (const GSList *at = listeners; at; at = at->next) {
        if (g_ptr_array_find(((HgListener *)at->data)->sockets, socket, NULL))
            pause_socket(at->data, socket, ACCEPT_PAUSE);
    }
    hg_log_failure(NULL,
                   "cannot accept connections for now: %s. Raise the limit on open files to twice "
                   "max-connections, or lower that",
                   g_strerror(cause));
}

static void on_connection(struct evconnlistener *socket, evutil_socket_t fd, struct sockaddr *peer,
                          int peer_size G_GNUC_UNUSED, void *data)
{
    HgListener *listener = data;
    HgAddress address = hg_address_of_socket(peer);

    hg_loop_begin_tick(listener->loop);
    listener->accepted(fd, &address, listener->data);
    hg_loop_end_tick(listener->loop);
    /* libevent accepts until the queue is empty, so a flood would starve the open connections. */
    if (++listener->accepts % ACCEPTS_IN_A_ROW == 0)
        pause_socket(listener, socket, 0);
}

static HgListener *new_listener(HgLoop *loop)
{
    HgListener *listener = g_new0(HgListener, 1);

    listener->loop = loop;
    listener->sockets = g_ptr_array_new_with_free_func((GDestroyNotify)evconnlistener_free);
    listener->addresses = g_array_new(FALSE, FALSE, sizeof(HgAddress));
    hg_timer_init(&listener->resume, loop->base, resume, listener);
    listeners = g_slist_prepend(listeners, listener);
    return listener;
}

void hg_listener_free(HgListener *listener)
{
    listeners = g_slist_remove(listeners, listener);
    g_ptr_array_unref(listener->sockets);
    g_array_unref(listener->addresses);
    hg_timer_clear(&listener->resume);
    g_free(listener);
}

static void add_socket(HgListener *listener, struct evconnlistener *socket)
{
    HgAddress address = hg_socket_address(evconnlistener_get_fd(socket));

    evconnlistener_set_error_cb(socket, on_error);
    g_ptr_array_add(listener->sockets, socket);
    g_array_append_val(listener->addresses, address);
}

static const char *advice(int cause)
{
    if (cause == EADDRINUSE)
        return "Is the metastore itself on this port? Choose another";
    return cause == EACCES ? "Ports below 1024 need a privilege. Choose another"
                           : "Name an address of this host";
}

/* A name such as localhost has an address in each family, of which the host may lack one. */
HgListener *hg_listener_bind(HgLoop *loop, const HgEndpoint *endpoint, const char *flag, GError **error)
{
    HgListener *listener = new_listener(loop);
    const char *problem = NULL;
    g_autoptr(GArray) found = hg_socket_resolve(endpoint, 0, &problem);
    int cause = 0;

    for (guint i = 0; found && i < found->len && cause != EADDRINUSE; i++) {
        const void *address = &g_array_index(found, struct sockaddr_storage, i);
        struct evconnlistener *socket = evconnlistener_new_bind(loop->base, NULL, NULL, OPTIONS, BACKLOG,
                                                                address, sizeof(struct sockaddr_storage));
        if (socket) {
            add_socket(listener, socket);
        } else {
            cause = errno;
            problem = cause == EADDRINUSE ? "address in use" : g_strerror(cause);
        }
    }
    if (listener->sockets->len > 0 && cause != EADDRINUSE)
        return listener;

    g_autofree char *text = hg_endpoint_text(endpoint);
    g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_FAILED, "cannot listen on %s: %s. %s with %s.", text,
                problem, advice(cause), flag);
    hg_listener_free(listener);
    return NULL;
}

HgListener *hg_listener_inherit(HgLoop *loop, int first_fd, int count)
{
    HgListener *listener = new_listener(loop);

    listener->inherited = true;
    for (int fd = first_fd; fd < first_fd + count; fd++) {
        evutil_make_socket_nonblocking(fd);
        add_socket(listener, evconnlistener_new(loop->base, NULL, NULL, OPTIONS, 0, fd));
    }
    return listener;
}

void hg_listener_accept(HgListener *listener, HgAccepted accepted, void *data)
{
    listener->accepted = accepted;
    listener->data = data;
    for (guint i = 0; i < listener->sockets->len; i++)
        evconnlistener_set_cb(listener->sockets->pdata[i], on_connection, listener);
}

void hg_listener_accept_http(HgListener *listener, struct evhttp *http)
{
    g_ptr_array_set_free_func(listener->sockets, NULL);
    for (guint i = 0; i < listener->sockets->len; i++)
        evhttp_bind_listener(http, listener->sockets->pdata[i]);
}

/* libevent accepts only from its own callback, which would come after the sockets have closed. */
void hg_listener_accept_queued(HgListener *listener)
{
    for (guint i = 0; i < listener->sockets->len && !listener->inherited; i++) {
        for (int left = BACKLOG; left > 0; left--) {
            struct sockaddr_storage peer;
            int fd = accept4(evconnlistener_get_fd(listener->sockets->pdata[i]), (struct sockaddr *)&peer,
                             &(socklen_t){sizeof peer}, SOCK_NONBLOCK | SOCK_CLOEXEC);
            if (fd < 0)
                break;
            HgAddress address = hg_address_of_socket((struct sockaddr *)&peer);
            listener->accepted(fd, &address, listener->data);
        }
    }
}

const GArray *hg_listener_addresses(const HgListener *listener)
{
    return listener->addresses;
}

void hg_listener_tune(HgListener *listener, int64_t keepalive)
{
    for (guint i = 0; i < listener->sockets->len; i++)
        hg_socket_tune(evconnlistener_get_fd(listener->sockets->pdata[i]), keepalive);
}
