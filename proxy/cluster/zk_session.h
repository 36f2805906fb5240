/* The cluster's ZooKeeper session. ZooKeeper's calls block, so they run on a thread of their own, which
 * publishes what it has learnt as a view. */
#pragma once

#include "net/loop.h"
#include "proxy/cluster/journal.h"
#include "proxy/config.h"

typedef struct HgZkSession HgZkSession;

/* How far a guard has left. Each includes those before it. */
typedef enum {
    HG_STAYING,
    HG_WITHDRAWN,   /* its registration, and its membership unless it leads */
    HG_HANDED_OVER, /* also as the leader, which first publishes what is queued */
    HG_DRAINED,     /* and marks its term so */
} HgLeaving;

/* For the guard at `self`, a HOST:PORT. It takes `journal`. `on_news` runs in a tick, and must read the view
 * and then collect from the journal. */
HgZkSession *hg_zk_session_start(HgLoop *loop, HgConfig *config, char **passwords, const char *self,
                                 HgJournal *journal, void (*on_news)(void *data), void *data);

/* The newest view, which lasts until the next read. A caller that leaves news unread for a session time-out
 * is taken to hang: the guard leaves the cluster, and joins again after the next read. */
const HgClusterView *hg_zk_session_read(HgZkSession *session);

/* Says that the journal has more to do. */
void hg_zk_session_exchange(HgZkSession *session);

void hg_zk_session_leave(HgZkSession *session, HgLeaving leaving);

/* Ends the session, and frees. If ZooKeeper does not answer within 3 s, the thread and its memory are left to
 * the process's end. */
void hg_zk_session_stop(HgZkSession *session);
