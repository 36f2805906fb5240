/* The Hive locks that clients asked for through the guard. It shows them, waits for them in a stop, and never
 * releases one. */
#pragma once

#include "rules/caller.h"
#include "thrift/message.h"

/* Past this many, the lock that has been silent for longest is forgotten. */
#define HG_LOCKS_MAX 10000

/* The default of hive.txn.timeout. A lock that has been silent for longer has expired, or was released
 * elsewhere. */
#define HG_LOCK_LIFETIME (5 * G_TIME_SPAN_MINUTE)

typedef struct HgLocks HgLocks;

/* A Hive lock that was asked for and not yet released. */
typedef struct {
    int64_t id;
    HgCaller *caller;
    HgName *name; /* its first component, or NULL */
    HgSlice user;
    HgSlice host;
    HgSlice agent;
    bool exclusive; /* any of its components */
    bool acquired;
    int64_t age;
    int64_t silence; /* since its last heartbeat or check */
} HgLockInfo;

typedef void (*HgLockVisitor)(const HgLockInfo *lock, void *data);

HgLocks *hg_locks_new(void);
void hg_locks_free(HgLocks *locks);

/* Takes in a call on locks or transactions, and its reply. */
void hg_locks_note(HgLocks *locks, HgCaller *caller, const HgMessage *call, const HgMessage *reply,
                   int64_t now);

/* The id of the lock by which a client at this address keeps all other writers out of the table, or 0. Pooled
 * clients lock and alter on different connections, and a lock names no catalog. */
int64_t hg_locks_held_by(const HgLocks *locks, const HgAddress *source, const HgName *name, int64_t now);

/* Oldest first. */
void hg_locks_each(const HgLocks *locks, int64_t now, HgLockVisitor visit, void *data);
