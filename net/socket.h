/* The addresses and options of the guard's TCP sockets. */
#pragma once

#include "base/address.h"
#include "base/endpoint.h"

/* The addresses of `endpoint`, each once, as struct sockaddr_storage; or NULL, with `problem` set. `flags`
 * are getaddrinfo's. It can block. */
GArray *hg_socket_resolve(const HgEndpoint *endpoint, int flags, const char **problem);

/* The address that a socket is bound to. */
HgAddress hg_socket_address(int fd);

/* Sets what every socket of the guard has: no send delay, and keepalive after `keepalive` microseconds. */
void hg_socket_tune(int fd, int64_t keepalive);

/* Keepalive sends no probes while bytes are unacknowledged, and the kernel repeats those for a quarter of an
 * hour. This fails such a connection as soon as an idle one. So it does if the peer takes no byte for that
 * long, which makes it unfit for clients. */
void hg_socket_limit_silence(int fd, int64_t keepalive);
