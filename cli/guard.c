#include "cli/guard.h"

#include "audit/json.h"
#include "base/text.h"
#include "cli/passwords.h"
#include "cli/value.h"
#include "rules/write.h"

#include <systemd/sd-daemon.h>
#include <unistd.h>

#define AUDIT_PERMISSIONS 0640
#define FLUSH_TIMEOUT HG_MILLISECONDS(5000)

static void on_record(const HgRecord *record, void *data)
{
    HgGuard *guard = data;
    g_autoptr(GString) line = g_string_sized_new(1024);

    hg_record_append_line(record, line);
    guard->parts.last_record = hg_spool_add(guard->parts.audit, (HgSlice){line->str, line->len});
    hg_meter_note_record(guard->meter, record);
    if (guard->admin)
        hg_admin_note_record(guard->admin, record);
}

static void report_slow_call(const HgCallInfo *call)
{
    g_autofree char *method = hg_text_printable(hg_header_name(call->header));
    g_autofree char *name = call->name ? hg_name_printable(call->name) : NULL;
    char source[HG_ADDRESS_TEXT_MAX];

    g_message("slow call: %s%s%s from %s took %.3f s: %.3f s in the fence, %.3f s in the server", method,
              name ? " on " : "", name ? name : "", hg_address_text(&call->caller->address, source),
              (double)call->age / G_USEC_PER_SEC, (double)call->fence_time / G_USEC_PER_SEC,
              (double)(call->age - call->fence_time) / G_USEC_PER_SEC);
}

static void on_call_ended(const HgCallInfo *call, void *data)
{
    HgGuard *guard = data;

    if (call->age >= guard->parts.config->slow_call) {
        guard->slow_calls++;
        report_slow_call(call);
    }
    hg_meter_note_call(guard->meter, call);
    if (guard->admin)
        hg_admin_note_call(guard->admin, call);
}

static void on_fence_widened(const HgName *name, void *data G_GNUC_UNUSED)
{
    g_autofree char *table = hg_name_printable(name);

    g_message("a read of %s moved its access time, so something writes tables back: fence = auto now means "
              "all-tables",
              table);
}

static bool may_write(void *data)
{
    const HgGuard *guard = data;

    return hg_persistence_may_write(guard->persistence) &&
           (!guard->parts.cluster || hg_cluster_may_write(guard->parts.cluster));
}

/* A connection cannot move to another guard, so it is closed, and its client connects again. */
static void on_cluster_event(HgClusterEvent event, void *data)
{
    HgGuard *guard = data;

    hg_meter_review(guard->meter);
    switch (event) {
    case HG_CLUSTER_TERM_BEGAN:
        /* A write from the last term may still wait in the fence, on a check from before another guard led.
         */
        hg_sessions_retire(guard->sessions, HG_SESSIONS_RETIRING_HERE, HG_RETIRE_UNLESS_SERVING);
        hg_engine_forget(guard->parts.engine);
        break;
    case HG_CLUSTER_LEASE_LOST:
        hg_sessions_retire(guard->sessions, HG_SESSIONS_SERVED_HERE, HG_RETIRE_AT_REST);
        break;
    case HG_CLUSTER_STANDING_BY:
    case HG_CLUSTER_STORE_CHANGED:
        hg_engine_forget(guard->parts.engine);
        break;
    case HG_CLUSTER_LEADER_REACHABLE:
        hg_sessions_retire(guard->sessions, HG_SESSIONS_SERVED_HERE, HG_RETIRE_UNLESS_SERVING);
        break;
    case HG_CLUSTER_LEADER_CHANGED:
        hg_sessions_retire(guard->sessions, HG_SESSIONS_MISROUTED, HG_RETIRE_AT_REST);
        break;
    case HG_CLUSTER_OLD_LEADER_OVERDUE:
        hg_sessions_retire(guard->sessions, HG_SESSIONS_MISROUTED, HG_RETIRE_NOW);
        break;
    case HG_CLUSTER_REVIEWED:
        hg_persistence_resume(guard->persistence);
        hg_engine_retry_writes(guard->parts.engine);
        break;
    }
}

static void on_discovered(const GArray *found, void *data)
{
    const HgSessionContext *parts = &((HgGuard *)data)->parts;
    const GArray *upstreams = found->len > 0 ? found : parts->config->upstreams;

    /* Metastores drop out of the namespace when their ZooKeeper sessions expire, and still serve. */
    if (upstreams->len > 0)
        hg_pool_set(parts->upstreams, upstreams);
}

/* A guard whose cluster has no leader is ready: reads still work, and no other guard could do better. */
static const char *not_ready_reason(const HgGuard *guard)
{
    if (guard->draining)
        return "stopping\n";
    return hg_pool_is_healthy(guard->parts.upstreams) ? NULL : "no metastore can be reached\n";
}

static HgFigures figures_of(void *data)
{
    const HgGuard *guard = data;
    const HgSessionContext *parts = &guard->parts;

    return (HgFigures){
        .now = parts->loop->now,
        .started = guard->started,
        .config = parts->config,
        .engine = parts->engine,
        .upstreams = parts->upstreams,
        .cluster = parts->cluster,
        .store = hg_store_status(hg_persistence_store(guard->persistence)),
        .busiest_tables = hg_meter_tables(guard->meter),
        .busiest_callers = hg_meter_callers(guard->meter),
        .budget = parts->budget,
        .sessions = parts->counters,
        .not_ready_reason = not_ready_reason(guard),
        .draining = guard->draining,
        .capturing = parts->capture && hg_capture_is_running(parts->capture),
        .audit_dropped = hg_spool_dropped(parts->audit),
        .slow_calls = guard->slow_calls,
        .reloads = guard->reloads,
        .failed_reloads = guard->failed_reloads,
    };
}

static void on_accepted(int fd, const HgAddress *peer, void *data)
{
    hg_sessions_accept(((HgGuard *)data)->sessions, fd, peer);
}

/* A ZooKeeper session cannot give up a password. */
static bool read_passwords(HgGuard *guard, const HgConfig *config, GError **error)
{
    g_auto(GStrv) passwords = hg_passwords_read(config, error);

    if (!passwords)
        return false;
    if (!guard->passwords)
        guard->passwords = g_steal_pointer(&passwords);
    else if (!g_strv_equal((const char *const *)passwords, (const char *const *)guard->passwords))
        return hg_bad_value(error, "the passwords in cluster-password-file can change only with a restart");
    return true;
}

bool hg_guard_configure(HgGuard *guard, HgConfig *config, GError **error)
{
    HgSessionContext *parts = &guard->parts;
    g_autoptr(HgTls) tls = hg_tls_load(&config->tls, error);

    if (!tls || !hg_tls_may_replace(parts->tls, tls, error) || !read_passwords(guard, config, error))
        return false;
    /* Handshakes read it anew, off the loop. So a reload need not, and does not wait for a slow disk. */
    if (config->kerberos_keytab &&
        g_strcmp0(config->kerberos_keytab, parts->config ? parts->config->kerberos_keytab : NULL) != 0 &&
        !hg_kerberos_check_keytab(config->kerberos_keytab, error))
        return false;
    g_clear_pointer(&parts->tls, hg_tls_free);
    parts->tls = g_steal_pointer(&tls);
    hg_session_context_configure(parts, config, guard->listening);
    if (parts->cluster)
        hg_cluster_configure(parts->cluster, config);
    if (guard->listener)
        hg_listener_tune(guard->listener, config->keepalive);
    return true;
}

static bool open_files(HgSessionContext *parts, GError **error)
{
    const HgConfig *config = parts->config;

    parts->audit = config->audit ? hg_spool_open("audit log", config->audit, AUDIT_PERMISSIONS,
                                                 config->audit_buffer, error)
                                 : hg_spool_adopt("audit log", STDOUT_FILENO, config->audit_buffer);
    if (parts->audit && config->capture)
        parts->capture = hg_capture_open(config->capture, config->capture_size, config->capture_files, error);
    return parts->audit && (parts->capture || !config->capture);
}

HgGuard *hg_guard_new(HgConfig *config, GError **error)
{
    g_autoptr(HgGuard) guard = g_new0(HgGuard, 1);
    HgSessionContext *parts = &guard->parts;
    HgEngineHooks hooks = {.record = on_record,
                           .call_ended = on_call_ended,
                           .may_write = may_write,
                           .fence_widened = on_fence_widened,
                           .data = guard};

    parts->loop = hg_loop_new();
    parts->engine = hg_engine_new(config->policy, false, &hooks);
    parts->upstreams = hg_pool_new(parts->loop->base, "upstream");
    guard->listening = g_array_new(FALSE, FALSE, sizeof(HgAddress));
    guard->started = parts->loop->now;
    hg_engine_advance(parts->engine, guard->started);
    if (!hg_guard_configure(guard, config, error) || !open_files(parts, error))
        return NULL;
    guard->sessions = hg_sessions_new(parts);
    return g_steal_pointer(&guard);
}

bool hg_guard_start(HgGuard *guard, GError **error)
{
    HgLoop *loop = guard->parts.loop;
    HgConfig *config = guard->parts.config;
    int inherited = sd_listen_fds(false);
    char text[HG_ADDRESS_TEXT_MAX];

    if (config->admin.host &&
        !(guard->admin = hg_admin_start(loop, &config->admin, figures_of, guard, error)))
        return false;
    guard->listener = inherited > 0 ? hg_listener_inherit(loop, SD_LISTEN_FDS_START, inherited)
                                    : hg_listener_bind(loop, &config->listen, "--listen", error);
    if (!guard->listener)
        return false;
    hg_listener_tune(guard->listener, config->keepalive);
    hg_listener_accept(guard->listener, on_accepted, guard);

    const GArray *addresses = hg_listener_addresses(guard->listener);
    const HgAddress *bound = &g_array_index(addresses, HgAddress, 0);
    g_array_append_vals(guard->listening, addresses->data, addresses->len);
    guard->persistence = hg_persistence_start(&guard->parts, guard->sessions, addresses, error);
    if (!guard->persistence)
        return false;
    guard->meter = hg_meter_new(&guard->parts, hg_persistence_store(guard->persistence));
    if (config->cluster)
        guard->parts.cluster = hg_cluster_start(loop, config, guard->passwords, bound,
                                                &(HgClusterHooks){on_cluster_event, on_discovered, guard});
    hg_persistence_join_cluster(guard->persistence);
    g_message("listening on %s in %s mode", hg_address_text(bound, text), hg_mode_name(config->policy->mode));
    return true;
}

static void note_write(const HgCallInfo *call, void *found)
{
    *(bool *)found |= hg_write_covers(call->header->method);
}

void hg_guard_free(HgGuard *guard)
{
    HgSessionContext *parts = &guard->parts;
    HgEngineStats left = hg_engine_stats(parts->engine);
    bool writing = left.write_locks > 0;

    hg_engine_each_call(parts->engine, note_write, &writing);
    if (guard->sessions && hg_sessions_count(guard->sessions) > 0)
        g_warning("stopped with %zu calls in flight on %u connections. The limit is drain-timeout",
                  left.calls, hg_sessions_count(guard->sessions));
    g_clear_pointer(&guard->listener, hg_listener_free);
    g_clear_pointer(&guard->sessions, hg_sessions_free);
    if (guard->meter)
        hg_meter_stop(guard->meter);
    if (guard->persistence)
        hg_persistence_free(g_steal_pointer(&guard->persistence), !writing);
    if (parts->cluster)
        hg_cluster_free(g_steal_pointer(&parts->cluster),
                        left.calls + left.write_locks + left.read_locks == 0);
    g_clear_pointer(&guard->admin, hg_admin_free);
    g_clear_pointer(&guard->meter, hg_meter_free);
    hg_pool_free(parts->upstreams);
    g_array_unref(guard->listening);
    g_strfreev(guard->passwords);
    hg_engine_free(parts->engine);

    if (parts->audit)
        hg_spool_close(parts->audit, FLUSH_TIMEOUT);
    if (parts->capture)
        hg_capture_close(parts->capture, FLUSH_TIMEOUT);
    g_clear_pointer(&parts->tls, hg_tls_free);
    g_clear_pointer(&parts->config, hg_config_unref);
    hg_loop_free(parts->loop);
    g_free(guard);
}
