/* The ledger on disk. A thread of its own does all that can block, job by job in the order of their sequence
 * numbers, which ascend from 1. The functions are for the loop.
 *
 * A change that cannot be stored is dropped, and leaves a gap: no head or lineage from before it is loaded
 * again, by this guard or by a later one. */
#pragma once

#include "store/database.h"

typedef struct HgStore HgStore;

typedef enum {
    HG_STORE_STARTING,
    HG_STORE_WAITING, /* for another guard to give it up. Jobs stay queued */
    HG_STORE_OPEN,
    HG_STORE_FAILED, /* it cannot be opened. Jobs fail, and some of them try again */
    HG_STORE_CLOSED,
} HgStoreState;

typedef struct {
    HgStoreState state;
    bool follows_orderly_stop; /* or a first start: the last owner left no write in a server */
    bool failing;              /* it is not open, or the last change was lost */
    bool stalled;
    int64_t lag; /* the age of the oldest job that is not done */
    HgDatabaseStats database;
    uint64_t changes;
    uint64_t loads;
    uint64_t errors;
    uint64_t stalls;
} HgStoreStatus;

/* Work on other tables than the ledger's. */
typedef struct {
    void (*run)(HgDatabase *database, void *data); /* on the thread, in a transaction */
    void (*done)(void *data, bool committed); /* on the loop; at once if the queue is full. May be NULL */
    void *data;
    size_t size; /* of the memory that it takes while it is queued */
} HgStoreTask;

/* Gets what hg_database_load gives, or NULL if that failed. */
typedef void (*HgStoreLoaded)(uint64_t sequence, GBytes *loaded, void *data);

/* Begins to open the store in `folder`, which will stay within `limit` bytes. */
HgStore *hg_store_new(const char *folder, size_t limit, HgStoreLoaded loaded, void *data);

/* Waits up to `timeout` for it to open, to fail or to be found owned, and if it is open for the jobs so far.
 * Gives the reason why it failed, or NULL. Until this returns, the store does not warn of that itself. */
GError *hg_store_await_start(HgStore *store, int64_t timeout);

/* Stores what is queued, closes the file and lets another guard own it. Later jobs fail. `orderly` says that
 * no write is left in a server. */
void hg_store_hand_over(HgStore *store, bool orderly);

/* After that: waits up to `timeout` for the thread. No more loads are reported. */
void hg_store_free(HgStore *store, int64_t timeout);

/* Each queues a job and returns its sequence, or 0 if the queue is full. */
uint64_t hg_store_save(HgStore *store, GBytes *change);
uint64_t hg_store_load(HgStore *store, const HgName *name);
uint64_t hg_store_submit(HgStore *store, const HgStoreTask *task);

/* Saves another store's change, and `position` with it. Either may be absent. False if it is malformed. */
bool hg_store_apply(HgStore *store, HgSlice change, HgSlice position);

/* The position that it had when it was first opened; absent if there was none. */
HgSlice hg_store_position(const HgStore *store);

/* Says that changes were missed. */
void hg_store_mark_gap(HgStore *store);

/* An eventfd that becomes readable when there is something to collect. The caller reads it. */
int hg_store_progress_fd(const HgStore *store);

/* Reports the jobs that are done, and brings the status up to date. */
void hg_store_collect(HgStore *store);

/* Whether there is no more point in waiting for that job: it was collected, or the store is stalled or not
 * this guard's. */
bool hg_store_is_settled(const HgStore *store, uint64_t sequence);

/* The steady time since which the oldest job could have been done, or HG_NEVER if none is waited for. */
int64_t hg_store_awaited_since(const HgStore *store);

/* A stall ends by itself, once the store has caught up. */
void hg_store_set_stalled(HgStore *store, bool stalled);

HgStoreStatus hg_store_status(const HgStore *store);
