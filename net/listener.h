/* The listening sockets of one port. Accepting pauses while the process has no descriptor to spare. */
#pragma once

#include "net/loop.h"
#include "net/socket.h"

#include <event2/http.h>

typedef struct HgListener HgListener;

/* Takes over the socket of a new connection, in a tick. */
typedef void (*HgAccepted)(int fd, const HgAddress *peer, void *data);

/* Binds to each address of `endpoint`. An error advises a change of `flag`. */
HgListener *hg_listener_bind(HgLoop *loop, const HgEndpoint *endpoint, const char *flag, GError **error);

/* Takes over `count` sockets that listen already, numbered from `first_fd`. */
HgListener *hg_listener_inherit(HgLoop *loop, int first_fd, int count);

void hg_listener_free(HgListener *listener);

/* Either of these starts the accepting. `http` closes the sockets itself, when it is freed. */
void hg_listener_accept(HgListener *listener, HgAccepted accepted, void *data);
void hg_listener_accept_http(HgListener *listener, struct evhttp *http);

/* Before a stop, in a tick: accepts the connections that the kernel has completed, since closing would reset
 * them. Those on inherited sockets stay for the next process. */
void hg_listener_accept_queued(HgListener *listener);

/* The HgAddress of each socket. */
const GArray *hg_listener_addresses(const HgListener *listener);

/* Sets the options of hg_socket_tune, which accepted connections inherit. */
void hg_listener_tune(HgListener *listener, int64_t keepalive);
