/* ZooKeeper's blocking calls, in the shapes that the cluster needs. Each returns ZooKeeper's result code. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define THREADED
#include <zookeeper/zookeeper.h>

/* Further results, beside ZooKeeper's, which are negative. */
enum {
    HG_ZK_EVICTING = 1, /* guards that joined with no password may still have a lease */
    HG_ZK_SHARED,       /* a namespace stays open, since others have registered in it */
    HG_ZK_MORE,         /* all went well, and there is more to do */
    HG_ZK_IDLE,         /* the journal has not been started */
};

typedef struct {
    int open_to;      /* the ZOO_PERM_ bits that one can have with no password */
    guint passwords;  /* a hash of the entries that need one */
    struct Stat stat; /* of the node */
} HgZnodeAccess;

/* Microseconds on a clock that also runs while the host is suspended. */
int64_t hg_lease_clock(void);

/* Creates a node unless it exists. Missing parents are made open to all, since others may share them. */
int hg_znode_ensure(zhandle_t *session, const char *path, const char *data, int mode,
                    const struct ACL_vector *acl);

/* A node's data, cut after a kilobyte. The session's watcher is called when it changes. */
int hg_znode_watch(zhandle_t *session, const char *path, char **data);

/* The sorted names of a node's children. The session's watcher is called when they change. */
int hg_znode_watch_children(zhandle_t *session, const char *path, GPtrArray **names);

/* What a node's ACL comes to. */
int hg_znode_access(zhandle_t *session, const char *path, HgZnodeAccess *access);

/* Does all of the steps, or none. */
int hg_znode_transact(zhandle_t *session, const zoo_op_t *steps, size_t count);
