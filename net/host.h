/* A server's name and port, and the addresses that the name last had. Looking them up never blocks. */
#pragma once

#include "base/endpoint.h"

typedef struct HgHost HgHost;

/* Starts the first look-up. A numeric address needs none, and is known at once. */
HgHost *hg_host_new(const char *name, uint16_t port);
HgHost *hg_host_ref(HgHost *host);
void hg_host_unref(HgHost *host);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HgHost, hg_host_unref)

const HgEndpoint *hg_host_endpoint(const HgHost *host);

/* Looks the name up anew, unless that is under way. The old addresses serve until new ones come. */
void hg_host_resolve(HgHost *host);

/* A new reference to its struct sockaddr_storage values. If none was ever found it is NULL, and `problem`
 * says why, or is NULL too while a look-up is under way. */
GArray *hg_host_addresses(HgHost *host, const char **problem);
