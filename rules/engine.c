#include "rules/engine.h"

#include "rules/write.h"
#include "thrift/hive/call.h"

#define VALUE_CATALOG "default-catalog"

struct HgEngine {
    HgPolicy *policy;
    bool replay;
    HgEngineHooks hooks;
    HgTime now;
    HgLedger *ledger;
    HgFence *fence;
    HgScheduler *scheduler;
    HgLocks *locks;
    HgThrottle *throttle; /* NULL until a policy has had a limit */
    GQueue calls;         /* HgCall, oldest first */
};

HgEngine *hg_engine_new(HgPolicy *policy, bool replay, const HgEngineHooks *hooks)
{
    HgEngine *engine = g_new0(HgEngine, 1);
    engine->replay = replay;
    engine->hooks = *hooks;
    engine->ledger = hg_ledger_new(&engine->now);
    engine->fence = hg_fence_new(&engine->now, hg_waiter_wake);
    engine->scheduler = hg_scheduler_new(&engine->now);
    engine->locks = hg_locks_new();
    hg_engine_set_policy(engine, policy);
    return engine;
}

void hg_engine_free(HgEngine *engine)
{
    g_assert(g_queue_is_empty(&engine->calls));
    hg_scheduler_free(engine->scheduler);
    hg_locks_free(engine->locks);
    g_free(engine->throttle);
    hg_fence_free(engine->fence);
    hg_ledger_free(engine->ledger);
    hg_policy_unref(engine->policy);
    g_free(engine);
}

void hg_engine_set_policy(HgEngine *engine, HgPolicy *policy)
{
    hg_policy_ref(policy);
    g_clear_pointer(&engine->policy, hg_policy_unref);
    engine->policy = policy;
    for (guint i = 0; i < policy->scopes->len && !engine->throttle; i++) {
        if (((const HgScope *)policy->scopes->pdata[i])->max_calls_per_second)
            engine->throttle = hg_throttle_new();
    }
    hg_ledger_set_limits(engine->ledger, policy->ledger_size, policy->ledger_states);
    for (GList *link = engine->calls.head; link; link = link->next) {
        HgCall *call = link->data;
        if (hg_write_covers(call->message.header.method))
            hg_call_lock_if_enforced(call, policy);
    }
}

void hg_engine_advance(HgEngine *engine, HgTime now)
{
    engine->now = now;
    hg_scheduler_run(engine->scheduler);
}

int64_t hg_engine_deadline(const HgEngine *engine)
{
    return hg_scheduler_deadline(engine->scheduler);
}

void *hg_engine_next_woken(HgEngine *engine)
{
    void *woken = hg_scheduler_next_woken(engine->scheduler);
    if (!woken)
        hg_ledger_save(engine->ledger);
    return woken;
}

void hg_engine_resume_calls(HgEngine *engine)
{
    hg_scheduler_resume(engine->scheduler);
}

HgDelay hg_engine_admit(HgEngine *engine, const HgCaller *caller, const HgMessage *call)
{
    if (G_LIKELY(!engine->throttle))
        return (HgDelay){0};
    g_autoptr(GPtrArray) names = hg_call_resolve_names(call, hg_engine_default_catalog(engine));
    HgMessage resolved = *call;
    if (names)
        resolved.names = names;
    int64_t now = engine->now.steady;
    HgDelay delay = hg_throttle_admit(engine->throttle, engine->policy, &caller->address, &resolved, now);
    /* To delay a commit under its Hive lock would delay every other writer of the table. */
    if (!delay.until || !resolved.names ||
        !hg_locks_held_by(engine->locks, &caller->address, resolved.names->pdata[0], now))
        return delay;
    hg_throttle_cancel(engine->throttle, delay);
    return (HgDelay){0};
}

void hg_engine_cancel_delay(HgEngine *engine, HgDelay delay)
{
    hg_throttle_cancel(engine->throttle, delay);
}

void hg_engine_retry_writes(HgEngine *engine)
{
    hg_scheduler_retry(engine->scheduler);
}

void hg_engine_forget(HgEngine *engine)
{
    hg_ledger_clear(engine->ledger);
}

typedef struct {
    const HgPolicy *policy;
    HgDamageVisitor visit;
    void *data;
} DamageTour;

static void visit_damage(const HgName *name, const HgDamage *damage, bool held, void *data)
{
    const DamageTour *tour = data;
    const HgAddress anyone = {0};
    held = held && hg_policy_mode(tour->policy, name, &anyone) == HG_MODE_ENFORCE &&
           hg_policy_action(tour->policy, HG_RULE_REGRESSED, name, &anyone) != HG_ACTION_AUDIT;
    tour->visit(name, damage, held, tour->data);
}

void hg_engine_each_damage(const HgEngine *engine, HgDamageVisitor visit, void *data)
{
    hg_ledger_each_damaged(engine->ledger, visit_damage, &(DamageTour){engine->policy, visit, data});
}

static void count_damage(const HgName *name G_GNUC_UNUSED, const HgDamage *damage G_GNUC_UNUSED, bool held,
                         void *data)
{
    HgEngineStats *stats = data;
    stats->damaged_tables++;
    stats->held_tables += held;
}

HgEngineStats hg_engine_stats(const HgEngine *engine)
{
    HgLedgerStats ledger = hg_ledger_stats(engine->ledger);
    HgEngineStats stats = {
        .ledger_bytes = ledger.bytes,
        .ledger_tables = ledger.tables,
        .ledger_evictions = ledger.evictions,
        .calls = engine->calls.length,
        .waiting = hg_scheduler_waiting(engine->scheduler),
        .write_locks = hg_fence_locks(engine->fence, HG_CLAIM_WRITE),
        .read_locks = hg_fence_locks(engine->fence, HG_CLAIM_READ),
        .stragglers = hg_fence_stragglers(engine->fence),
        .fence = hg_fence_scope(engine->ledger, engine->policy->fence),
    };
    hg_engine_each_damage(engine, count_damage, &stats);
    return stats;
}

void hg_engine_each_call(const HgEngine *engine, HgCallVisitor visit, void *data)
{
    for (const GList *link = engine->calls.head; link; link = link->next) {
        HgCallInfo info = hg_call_info(link->data);
        visit(&info, data);
    }
}

void hg_engine_each_lock(const HgEngine *engine, HgLockVisitor visit, void *data)
{
    hg_locks_each(engine->locks, engine->now.steady, visit, data);
}

void hg_engine_add_call(HgEngine *engine, HgCall *call, bool passive, void *owner)
{
    HgMode mode = passive ? HG_MODE_SHADOW : HG_MODE_ENFORCE;
    *call = (HgCall){
        .policy = hg_policy_ref(engine->policy),
        .mode = engine->replay ? HG_MODE_REPLAY : mode,
        .now = &engine->now,
        .hooks = &engine->hooks,
        .fence = engine->fence,
        .ledger = engine->ledger,
        .locks = engine->locks,
        .link.data = call,
        .waiter = {.scheduler = engine->scheduler, .owner = owner},
    };
    g_queue_push_tail_link(&engine->calls, &call->link);
}

void hg_engine_remove_call(HgEngine *engine, HgCall *call)
{
    g_queue_unlink(&engine->calls, &call->link);
}

const char *hg_engine_default_catalog(const HgEngine *engine)
{
    const char *set = engine->policy->default_catalog;
    return set ? set : hg_ledger_value(engine->ledger, VALUE_CATALOG).data;
}

void hg_engine_learn_catalog(HgEngine *engine, HgSlice catalog)
{
    if (catalog.len)
        hg_ledger_set_value(engine->ledger, VALUE_CATALOG, catalog);
}

HgLedger *hg_engine_ledger(HgEngine *engine)
{
    return engine->ledger;
}
