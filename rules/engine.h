/* What all connections share: the policy, the ledger, the fence and the scheduler. It has no sockets, files
 * or clock. A driver tells it the time, and takes each call through an exchange (rules/exchange.h). */
#pragma once

#include "base/time.h"
#include "rules/driver.h"
#include "rules/ledger/history.h"
#include "rules/locks.h"
#include "rules/policy.h"
#include "rules/throttle.h"

typedef struct HgEngine HgEngine;

typedef struct {
    size_t ledger_bytes;
    size_t ledger_tables;
    uint64_t ledger_evictions;
    size_t calls;       /* exchanges that have not finished */
    size_t waiting;     /* those of them that wait for the fence */
    size_t write_locks; /* the locks that are taken, lingering ones too */
    size_t read_locks;
    uint64_t stragglers;
    HgFenceScope fence; /* what `auto` has come to */
    size_t damaged_tables;
    size_t held_tables;
} HgEngineStats;

/* With `replay`, records carry that mode, whatever the policy's is. */
HgEngine *hg_engine_new(HgPolicy *policy, bool replay, const HgEngineHooks *hooks);

/* All exchanges must have finished. */
void hg_engine_free(HgEngine *engine);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HgEngine, hg_engine_free)

/* Calls that have begun keep the policy that they began with. Writes wait for the shadow writes in flight
 * that the new one would have enforced. */
void hg_engine_set_policy(HgEngine *engine, HgPolicy *policy);

/* Sets the time for what follows, and acts on the deadlines that have passed. Cheap when none has. */
void hg_engine_advance(HgEngine *engine, HgTime now);

/* The steady time at which hg_engine_advance has something to do, or HG_NEVER. */
int64_t hg_engine_deadline(const HgEngine *engine);

/* The owner of an exchange that was told to wait and should step again, or NULL. Drivers ask after each use
 * of the engine, so that no exchange runs inside another. With none left, the ledger saves what has changed.
 */
void *hg_engine_next_woken(HgEngine *engine);

/* Wakes the calls that wait for the store. */
void hg_engine_resume_calls(HgEngine *engine);

/* Counts a call against max-calls-per-second. The driver begins its exchange only when the delay is over, so
 * until then the call has no part in the fence. If it drops the call, it cancels the delay. */
HgDelay hg_engine_admit(HgEngine *engine, const HgCaller *caller, const HgMessage *call);
void hg_engine_cancel_delay(HgEngine *engine, HgDelay delay);

/* Wakes the writes that may_write held back. */
void hg_engine_retry_writes(HgEngine *engine);

/* Empties the ledger's memory, for when other guards may have seen writes that this one has not. */
void hg_engine_forget(HgEngine *engine);

HgEngineStats hg_engine_stats(const HgEngine *engine);

/* In no order. Only a table that is enforced counts as held. */
void hg_engine_each_damage(const HgEngine *engine, HgDamageVisitor visit, void *data);

/* Oldest first. */
void hg_engine_each_call(const HgEngine *engine, HgCallVisitor visit, void *data);
void hg_engine_each_lock(const HgEngine *engine, HgLockVisitor visit, void *data);

/* The catalog of calls that name none: the policy's, or else the one that was learnt last, or else NULL. */
const char *hg_engine_default_catalog(const HgEngine *engine);
void hg_engine_learn_catalog(HgEngine *engine, HgSlice catalog);

/* For rules/exchange.c. A call gets the policy, its mode and the shared parts, and counts as in flight. */
struct HgCall;
void hg_engine_add_call(HgEngine *engine, struct HgCall *call, bool passive, void *owner);
void hg_engine_remove_call(HgEngine *engine, struct HgCall *call);
struct HgLedger *hg_engine_ledger(HgEngine *engine);
