#include "net/dial.h"

#include "net/socket.h"
#include "net/timer.h"

#include <errno.h>

#define LOOKUP_POLL HG_MILLISECONDS(10)
#define PLAIN_SERVER_ADVICE ". If the server speaks plain Thrift and not TLS, turn upstream-tls off"

struct HgDial {
    HgConnection *connection;
    HgHost *host;
    const HgDialOptions *options;
    GArray *addresses; /* NULL until they are known */
    guint index;       /* of the one being tried */
    int64_t deadline;
    HgTimer timer;
    bool reached_itself; /* at one of the addresses, which says more than another's refusal */
    bool failed_in_tls;
    char *problem;
};

HgDial *hg_dial_new(struct event_base *base, HgConnection *connection, HgHost *host,
                    const HgDialOptions *options)
{
    HgDial *dial = g_new(HgDial, 1);

    g_assert(connection->fd < 0);
    *dial = (HgDial){.connection = connection, .host = hg_host_ref(host), .options = options};
    dial->deadline = g_get_monotonic_time() + options->timeout;
    hg_timer_init(&dial->timer, base, hg_connection_wake, connection);
    return dial;
}

void hg_dial_free(HgDial *dial)
{
    hg_timer_clear(&dial->timer);
    g_clear_pointer(&dial->addresses, g_array_unref);
    hg_host_unref(dial->host);
    g_free(dial->problem);
    g_free(dial);
}

const char *hg_dial_problem(const HgDial *dial)
{
    return dial->reached_itself ? "this guard itself listens there. Give upstream the metastore's own address"
                                : dial->problem;
}

bool hg_dial_failed_in_tls(const HgDial *dial)
{
    return dial->failed_in_tls;
}

/* Takes `problem`. */
static HgDialResult fail(HgDial *dial, char *problem)
{
    g_free(dial->problem);
    dial->problem = problem;
    dial->failed_in_tls = dial->connection->tls_failed;
    hg_connection_close(dial->connection);
    return HG_DIAL_FAILED;
}

/* Waits until `until` at the latest, or fails with `what` if the time is up. */
static HgDialResult wait_or_fail(HgDial *dial, int64_t until, const char *what, const char *advice)
{
    if (g_get_monotonic_time() >= dial->deadline)
        return fail(dial, g_strconcat(what, " within ", dial->options->timeout_name, advice, NULL));
    hg_timer_set(&dial->timer, MIN(until, dial->deadline));
    return HG_DIAL_PENDING;
}

static HgDialResult shake_hands(HgDial *dial)
{
    HgConnection *connection = dial->connection;

    if (hg_connection_handshake(connection))
        return HG_DIAL_CONNECTED;
    if (connection->broken)
        return fail(dial, g_strdup_printf("the TLS handshake failed: %s%s", connection->problem,
                                          connection->tls_failed ? "" : PLAIN_SERVER_ADVICE));
    hg_connection_want_input(connection, true);
    return wait_or_fail(dial, HG_NEVER, "no answer to the TLS handshake", PLAIN_SERVER_ADVICE);
}

static bool has_ip(const HgAddress *address, const HgAddress *other)
{
    return memcmp(address->ip, other->ip, sizeof address->ip) == 0;
}

static bool is_in(const HgAddress *address, const char *text)
{
    HgNetwork network;

    return hg_network_parse(text, &network) && hg_network_contains(&network, address);
}

/* The configuration cannot show this, since any name may lead here. Each such connection would open another,
 * and a write that passed through twice would wait for its own write lock. */
static bool has_reached_itself(const HgDial *dial, const struct sockaddr *address)
{
    const GArray *own = dial->options->own_addresses;
    HgAddress peer = hg_address_of_socket(address);

    for (guint i = 0; own && i < own->len; i++) {
        const HgAddress *bound = &g_array_index(own, HgAddress, i);
        if (bound->port != peer.port)
            continue;
        bool on_all = is_in(bound, hg_address_is_ipv4(&peer) ? "0.0.0.0" : "::");
        /* A connection to one of this host's addresses comes from that same address, or stays within
         * loopback. */
        HgAddress source = hg_socket_address(dial->connection->fd);
        if (has_ip(bound, &peer) || (on_all && (has_ip(&source, &peer) || is_in(&source, "127.0.0.0/8"))))
            return true;
    }
    return false;
}

/* Asking to connect again is how a socket tells whether it has. */
static int connect_socket(int fd, const struct sockaddr *address)
{
    return connect(fd, address, sizeof(struct sockaddr_storage)) == 0 ? EISCONN : errno;
}

static HgDialResult try_address(HgDial *dial, const struct sockaddr *address)
{
    HgConnection *connection = dial->connection;

    if (connection->ssl)
        return shake_hands(dial);
    if (connection->fd < 0) {
        int fd = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        if (fd < 0) {
            int cause = errno;
            fail(dial, g_strdup(g_strerror(cause)));
            return cause == EAFNOSUPPORT ? HG_DIAL_FAILED : HG_DIAL_NO_SOCKET;
        }
        hg_socket_tune(fd, dial->options->keepalive);
        hg_connection_open(connection, dial->timer.base, fd);
        dial->deadline = g_get_monotonic_time() + dial->options->timeout;
    }
    int state = connect_socket(connection->fd, address);
    /* A server on this host has usually answered by now, which saves a tick. */
    if (state == EINPROGRESS)
        state = connect_socket(connection->fd, address);
    if (state == EALREADY) {
        hg_connection_await_writable(connection);
        return wait_or_fail(dial, HG_NEVER, "no answer", "");
    }
    if (state != EISCONN)
        return fail(dial, g_strdup(g_strerror(state)));
    if (has_reached_itself(dial, address)) {
        dial->reached_itself = true;
        return fail(dial, NULL);
    }
    SSL *ssl = hg_tls_connect(dial->options->tls, hg_host_endpoint(dial->host)->host);
    if (!ssl)
        return HG_DIAL_CONNECTED;
    hg_connection_start_tls(connection, ssl);
    return shake_hands(dial);
}

HgDialResult hg_dial_continue(HgDial *dial)
{
    const char *problem = NULL;

    if (!dial->addresses)
        dial->addresses = hg_host_addresses(dial->host, &problem);
    if (!dial->addresses && problem)
        return fail(dial, g_strconcat("cannot resolve its name: ", problem, NULL));
    if (!dial->addresses)
        return wait_or_fail(dial, g_get_monotonic_time() + LOOKUP_POLL, "its name was not resolved", "");
    for (;;) {
        const void *address = &g_array_index(dial->addresses, struct sockaddr_storage, dial->index);
        HgDialResult result = try_address(dial, address);
        if (result == HG_DIAL_PENDING || result == HG_DIAL_CONNECTED || ++dial->index == dial->addresses->len)
            return result;
    }
}
