/* Orders the calls on each table, and knows which of them overlapped.
 *
 * Writers take a table's write lock one at a time, in order of arrival. That alone stops no reader: readers
 * share read locks until the writer drains the table, which makes new readers wait and lets the others end.
 *
 * Neither waits long. A read that overlaps a change is a straggler: a listener may write its copy back, so
 * its end leaves the table unchecked.
 *
 * Nothing deadlocks, since every call asks in one order: all its write locks before any draining, and its
 * tables in the order of their names. */
#pragma once

#include "base/time.h"
#include "rules/origin.h"

typedef struct HgFence HgFence;

/* One call's place at each of its tables, with the locks that it has or waits for. */
typedef struct HgClaim HgClaim;

typedef enum {
    HG_CLAIM_READ,
    HG_CLAIM_WRITE,
} HgClaimKind;

/* What a claim's owner has in the server. */
typedef enum {
    HG_ACTIVITY_LOOK,    /* a read that fires no listener */
    HG_ACTIVITY_READ,    /* one that may make the server write its copy back */
    HG_ACTIVITY_WRITE,   /* a write that changes only the access time, or is only watched */
    HG_ACTIVITY_RESTORE, /* these two make stragglers */
    HG_ACTIVITY_CHANGE,
} HgActivity;

/* Tells a claim's owner to ask again for what it waits for. It must not use the fence. */
typedef void (*HgFenceWake)(void *owner);

/* It reads the time from `now`, which must outlive it. */
HgFence *hg_fence_new(const HgTime *now, HgFenceWake wake);
void hg_fence_free(HgFence *fence);

/* How many read locks, or write locks, are taken. */
size_t hg_fence_locks(const HgFence *fence, HgClaimKind kind);

/* How many stragglers have ended. */
uint64_t hg_fence_stragglers(const HgFence *fence);

/* Counts the fence's events, so that it tells which of two came first. */
uint64_t hg_fence_clock(const HgFence *fence);

/* Takes no lock yet. Names may repeat. */
HgClaim *hg_claim_new(HgFence *fence, HgClaimKind kind, HgName *const *names, size_t count,
                      const HgOrigin *origin, void *owner);

/* Gives up all that the claim has or waits for. Waiting readers go before the next writer. */
void hg_claim_free(HgClaim *claim);

/* The claim outlives its owner, who is not woken again. */
void hg_claim_disown(HgClaim *claim);

/* Whether the claim now has its locks on all its tables. If not, its owner will be woken. */
bool hg_claim_lock(HgClaim *claim);
bool hg_claim_has_write_locks(const HgClaim *claim);

/* For a writer that has its locks: makes new readers wait. */
void hg_claim_close(HgClaim *claim);

/* The same, and gives the time until the read locks that are left are `patience` old, or 0 if they all are.
 * Its owner is woken if they end before that. */
int64_t hg_claim_drain(HgClaim *claim, int64_t patience);

/* The call that a waiting claim waits for. */
const HgOrigin *hg_claim_blocker(const HgClaim *claim);

/* Stops waiting. A reader takes its locks in spite of any writer, whom they do not hold up; a writer goes on
 * with those it has. */
void hg_claim_push_through(HgClaim *claim);

/* The server has done its part. A reader gives up its locks; a writer keeps its own, but lets readers in. */
void hg_claim_release(HgClaim *claim);

/* The owner is sending something to the server. A write disturbs all other calls on its tables until the
 * claim is freed or looks again. */
void hg_claim_begin(HgClaim *claim, HgActivity activity);

/* Whether the server has the owner's read, and may write its copy back. */
bool hg_claim_is_reading(const HgClaim *claim);

/* Once that has ended: whether it overlapped a change, and whether that was a client's rather than a restore.
 */
bool hg_claim_is_straggler(const HgClaim *claim);
bool hg_claim_is_outdated(const HgClaim *claim);

/* The fence at one of a claim's tables. All is false for any other name. */
typedef struct {
    bool has_writer;
    bool has_readers;
    bool unchecked;  /* a straggler has ended since the last check began */
    bool stragglers; /* that, or one is in the server */
} HgGateView;

HgGateView hg_claim_view(const HgClaim *claim, const HgName *name);

/* As hg_claim_begin, for a check of one table under its write lock. */
void hg_claim_begin_check(HgClaim *claim, const HgName *name);

/* Whether `name` is one of the claim's tables, and nothing has disturbed it since the claim last began. */
bool hg_claim_is_undisturbed(const HgClaim *claim, const HgName *name);

/* The same since a reading of the fence's clock from before the claim was made, and with no straggler about.
 * It can err towards false. */
bool hg_claim_is_undisturbed_since(const HgClaim *claim, const HgName *name, uint64_t clock);

/* The owner saw that one of its tables has changed, so the other reads under way may be out of date. */
void hg_claim_disturb(HgClaim *claim, const HgName *name);

/* The other calls that the server had on `name` since this claim was made, as HgOrigin; NULL if none. */
GArray *hg_claim_overlaps(const HgClaim *claim, const HgName *name);
