#include "cli/stop.h"

#include "base/text.h"
#include "net/timer.h"
#include "rules/write.h"

#define POLL HG_MILLISECONDS(20)

/* One operation of a client is several calls. So a stop first closes only the connections that have been
 * quiet, and gives the busy ones this long to finish their operation. */
#define PATIENCE HG_MILLISECONDS(1000)

typedef enum {
    PHASE_AWAITING_LOCKS,
    PHASE_AWAITING_WRITES,
    PHASE_HANDED_OVER,
} Phase;

struct HgStop {
    HgGuard *guard;
    HgTimer timer;
    int64_t began;
    Phase phase;
    int64_t patience_end;

    /* What it waits for, as last counted. */
    GHashTable *holders; /* the IP address of each client that has a Hive lock, or is asking for one */
    size_t locks;
    size_t writes;
};

static void add_holder(HgStop *stop, const HgCaller *caller)
{
    char ip[HG_ADDRESS_TEXT_MAX];

    stop->locks++;
    g_hash_table_add(stop->holders, g_strdup(hg_address_ip_text(&caller->address, ip)));
}

/* A shared lock lasts as long as its query, which can be hours. */
static void note_lock(const HgLockInfo *lock, void *stop)
{
    if (lock->exclusive && !lock->caller->has_left && lock->silence < HG_LOCK_LIFETIME)
        add_holder(stop, lock->caller);
}

static void note_call(const HgCallInfo *call, void *data)
{
    HgStop *stop = data;

    if (call->header->method->kind == HG_METHOD_LOCK)
        add_holder(stop, call->caller);
    stop->writes += hg_write_covers(call->header->method);
}

static void count(HgStop *stop)
{
    g_hash_table_remove_all(stop->holders);
    stop->locks = stop->writes = 0;
    hg_engine_each_lock(stop->guard->parts.engine, note_lock, stop);
    hg_engine_each_call(stop->guard->parts.engine, note_call, stop);
}

static void await_locks(HgStop *stop, HgGuard *guard, int64_t now)
{
    int64_t limit = hg_lock_patience(guard->parts.config);

    /* Where the locks always overlap, a moment without one has to be made. */
    guard->parts.refuses_locks = stop->locks == 0 || now - stop->began >= limit / 3;
    if (stop->locks > 0 && now - stop->began < limit) {
        hg_sessions_retire_quiet(guard->sessions, stop->holders);
        return;
    }
    if (stop->locks > 0)
        g_warning("stopping: gave up waiting for %zu Hive lock%s. The limit is drain-timeout. A table stays "
                  "locked until its client connects again and unlocks it, or the lock expires",
                  stop->locks, hg_plural(stop->locks));
    stop->phase = PHASE_AWAITING_WRITES;
    stop->patience_end = MIN(now + PATIENCE, stop->began + limit);
    hg_listener_accept_queued(guard->listener);
    g_clear_pointer(&guard->listener, hg_listener_free);
}

static void await_writes(HgStop *stop, HgGuard *guard, int64_t now)
{
    const HgSessionContext *parts = &guard->parts;

    if (now >= stop->patience_end)
        hg_sessions_retire(guard->sessions, HG_SESSIONS_ALL, HG_RETIRE_AT_REST);
    if (hg_sessions_retire_quiet(guard->sessions, NULL) > 0)
        return;
    /* Retiring lets throttled calls begin. */
    count(stop);
    /* A write that got no answer has ended, but keeps its write lock while it may still land. */
    if (stop->writes > 0 || parts->unpublished_replies > 0 || hg_engine_stats(parts->engine).write_locks > 0)
        return;
    stop->phase = PHASE_HANDED_OVER;
    hg_meter_stop(guard->meter);
    hg_persistence_hand_over(guard->persistence, true);
    if (parts->cluster)
        hg_cluster_hand_over(parts->cluster);
}

static void advance(void *data)
{
    HgStop *stop = data;
    HgGuard *guard = stop->guard;
    int64_t now = guard->parts.loop->now.steady;

    count(stop);
    if (stop->phase == PHASE_AWAITING_LOCKS)
        await_locks(stop, guard, now);
    else if (stop->phase == PHASE_AWAITING_WRITES)
        await_writes(stop, guard, now);
    else if (stop->writes > 0) /* one that was only half here at the hand-over would wait in vain */
        hg_sessions_retire(guard->sessions, HG_SESSIONS_ALL, HG_RETIRE_UNLESS_SERVING);

    if (stop->phase != PHASE_AWAITING_LOCKS &&
        (hg_sessions_count(guard->sessions) == 0 || now - stop->began >= guard->parts.config->drain_timeout))
        event_base_loopbreak(guard->parts.loop->base);
    else
        hg_timer_set_after(&stop->timer, POLL);
}

HgStop *hg_stop_begin(HgGuard *guard)
{
    HgStop *stop = g_new(HgStop, 1);

    guard->draining = true;
    if (guard->parts.cluster)
        hg_cluster_begin_leaving(guard->parts.cluster);
    *stop = (HgStop){guard, .began = guard->parts.loop->now.steady,
                     .holders = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
    count(stop);
    size_t calls = hg_engine_stats(guard->parts.engine).calls;
    g_message("stopping: waiting for %zu call%s in flight and %zu Hive lock%s", calls, hg_plural(calls),
              stop->locks, hg_plural(stop->locks));
    hg_timer_init_ticking(&stop->timer, guard->parts.loop, advance, stop);
    advance(stop);
    return stop;
}

void hg_stop_free(HgStop *stop)
{
    hg_timer_clear(&stop->timer);
    g_hash_table_unref(stop->holders);
    g_free(stop);
}
