#include "net/socket.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

enum {
    KEEPALIVE_PROBES = 6,
    KEEPALIVE_INTERVAL = 10,
    KEEPALIVE_IDLE_MAX = 32767, /* the kernel's */
};

GArray *hg_socket_resolve(const HgEndpoint *endpoint, int flags, const char **problem)
{
    g_autofree char *service = g_strdup_printf("%u", endpoint->port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = flags};
    struct addrinfo *found = NULL;
    int result = getaddrinfo(endpoint->host, service, &hints, &found);

    if (result != 0) {
        *problem = gai_strerror(result);
        return NULL;
    }
    GArray *addresses = g_array_new(FALSE, FALSE, sizeof(struct sockaddr_storage));
    for (const struct addrinfo *at = found; at; at = at->ai_next) {
        struct sockaddr_storage address = {0};
        memcpy(&address, at->ai_addr, at->ai_addrlen);
        if (addresses->len == 0 ||
            !memmem(addresses->data, addresses->len * sizeof address, &address, sizeof address))
            g_array_append_val(addresses, address);
    }
    freeaddrinfo(found);
    return addresses;
}

HgAddress hg_socket_address(int fd)
{
    struct sockaddr_storage address = {0};

    getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    return hg_address_of_socket((struct sockaddr *)&address);
}

static void set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof value);
}

static int idle_seconds(int64_t keepalive)
{
    return (int)CLAMP(keepalive / G_USEC_PER_SEC, 1, KEEPALIVE_IDLE_MAX);
}

void hg_socket_tune(int fd, int64_t keepalive)
{
    int idle = idle_seconds(keepalive);

    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, idle);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, MIN(idle, KEEPALIVE_INTERVAL));
    set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
}

void hg_socket_limit_silence(int fd, int64_t keepalive)
{
    int idle = idle_seconds(keepalive);
    int seconds = idle + KEEPALIVE_PROBES * MIN(idle, KEEPALIVE_INTERVAL);

    set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, seconds * 1000);
}
