/* Hive's service discovery: each server has an ephemeral node in a namespace, whose data is its HOST:PORT.
 * Functions take the namespace's path, and return ZooKeeper's result code. */
#pragma once

#include "proxy/cluster/znode.h"

/* Replaces `servers` with the HOST:PORT of each in the namespace. The session's watcher is called when they
 * change. */
int hg_discovery_list(zhandle_t *session, const char *path, GPtrArray **servers);

/* Leaves the namespace for anyone to read, and for this session's passwords to change. HG_ZK_SHARED if it is
 * open and lists a server that is not among `members`: that may be a metastore, which could not register
 * again. */
int hg_discovery_lock(zhandle_t *session, const char *path, GPtrArray *members);

/* Makes `self` be registered in the namespace, or not. */
int hg_discovery_register(zhandle_t *session, const char *path, const char *self, bool registered);
