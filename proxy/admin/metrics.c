#include "proxy/admin/metrics.h"

#include <sys/resource.h>
#include <unistd.h>

/* The server expires a dead holder's lock unseen. Counting it for ever would keep its alert firing, and hide
 * each later lock behind it. */
#define LOCK_PRESUMED_GONE G_TIME_SPAN_HOUR

typedef struct {
    GString *text;
    const char *prefix;
    char name[64]; /* of the family that is being written, with the prefix */
    bool no_samples;
} Writer;

typedef struct {
    size_t count;
    int64_t greatest;
} Ages;

static const char *const service_names[HG_SERVICE_COUNT] = {
    [HG_SERVICE_OPENING] = "opening",     [HG_SERVICE_ENFORCED] = "enforced",
    [HG_SERVICE_OBSERVED] = "observed",   [HG_SERVICE_UNGUARDED] = "unguarded",
    [HG_SERVICE_FORWARDED] = "forwarded",
};

static const char *const close_reason_names[HG_CLOSE_COUNT] = {
    [HG_CLOSE_CLIENT] = "client",
    [HG_CLOSE_UPSTREAM] = "upstream",
    [HG_CLOSE_NO_UPSTREAM] = "no-upstream",
    [HG_CLOSE_BAD_INPUT] = "bad-input",
    [HG_CLOSE_LIMIT] = "limit",
    [HG_CLOSE_STALLED] = "stalled",
    [HG_CLOSE_TLS] = "tls",
    [HG_CLOSE_KERBEROS] = "kerberos",
    [HG_CLOSE_UNGUARDABLE] = "unguardable",
    [HG_CLOSE_RETIRED] = "retired",
};

/* The upper bound of each bucket, in microseconds. */
static const int64_t bucket_bounds[HG_BUCKET_COUNT] = {
    1000,   5000,    10000,   25000,    50000,    100000,    250000,
    500000, 1000000, 2500000, 10000000, 30000000, 120000000, 600000000,
};

static void observe(HgHistogram *histogram, int64_t value)
{
    histogram->count++;
    histogram->sum += value;
    for (size_t i = 0; i < HG_BUCKET_COUNT; i++) {
        if (value <= bucket_bounds[i]) {
            histogram->buckets[i]++;
            return;
        }
    }
}

void hg_counts_add_call(HgCounts *counts, const HgCallInfo *call)
{
    counts->calls++;
    observe(&counts->latency[hg_method_index(call->header->method)], call->age);
    if (call->fence_time > 0)
        observe(&counts->fence_waits, call->fence_time);
}

void hg_counts_add_record(HgCounts *counts, const HgRecord *record)
{
    counts->findings += hg_record_is_finding(record);
    counts->verdicts[record->mode][record->rule][record->verdict]++;
    counts->outcomes[record->outcome]++;
    counts->restores[record->outcome] += record->rule == HG_RULE_RESTORED;
}

static double seconds(int64_t microseconds)
{
    return (double)microseconds / G_USEC_PER_SEC;
}

static void begin(Writer *out, const char *name, const char *type, const char *help)
{
    g_snprintf(out->name, sizeof out->name, "%s%s", out->prefix, name);
    g_string_append_printf(out->text, "# HELP %s %s\n# TYPE %s %s\n", out->name, help, out->name, type);
}

/* By convention, exactly the counters end in _total. */
static void family(Writer *out, const char *name, const char *help)
{
    begin(out, name, g_str_has_suffix(name, "_total") ? "counter" : "gauge", help);
}

static void single(Writer *out, const char *name, const char *help, double value)
{
    family(out, name, help);
    if (!out->no_samples)
        g_string_append_printf(out->text, "%s %.15g\n", out->name, value);
}

/* Addresses can come from ZooKeeper, so they are escaped like any outside text. */
static void labelled(Writer *out, const char *label, const char *text, double value)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    g_autoptr(GString) escaped = g_string_new(valid);

    g_string_replace(escaped, "\\", "\\\\", 0);
    g_string_replace(escaped, "\"", "\\\"", 0);
    g_string_replace(escaped, "\n", "\\n", 0);
    g_string_append_printf(out->text, "%s{%s=\"%s\"} %.15g\n", out->name, label, escaped->str, value);
}

static void histogram(Writer *out, const char *method, const HgHistogram *values)
{
    g_autofree char *first = method ? g_strdup_printf("method=\"%s\",", method) : g_strdup("");
    g_autofree char *only = method ? g_strdup_printf("{method=\"%s\"}", method) : g_strdup("");
    uint64_t so_far = 0;

    for (size_t i = 0; i < HG_BUCKET_COUNT; i++) {
        so_far += values->buckets[i];
        g_string_append_printf(out->text, "%s_bucket{%sle=\"%g\"} %" G_GUINT64_FORMAT "\n", out->name, first,
                               seconds(bucket_bounds[i]), so_far);
    }
    g_string_append_printf(out->text, "%s_bucket{%sle=\"+Inf\"} %" G_GUINT64_FORMAT "\n", out->name, first,
                           values->count);
    g_string_append_printf(out->text, "%s_sum%s %.6f\n", out->name, only, seconds(values->sum));
    g_string_append_printf(out->text, "%s_count%s %" G_GUINT64_FORMAT "\n", out->name, only, values->count);
}

static void note_age(Ages *ages, int64_t age)
{
    ages->count++;
    ages->greatest = MAX(ages->greatest, age);
}

static void note_call(const HgCallInfo *call, void *ages)
{
    note_age(ages, call->age);
}

static void note_lock(const HgLockInfo *lock, void *ages)
{
    if (lock->acquired && lock->silence < LOCK_PRESUMED_GONE)
        note_age(ages, lock->age);
}

static void write_calls(Writer *out, const HgFigures *figures, const HgCounts *counts)
{
    family(out, "calls_total", "Calls that have ended. Unknown methods count as other.");
    for (size_t i = 0; i < hg_method_count(); i++) {
        if (counts->latency[i].count)
            labelled(out, "method", hg_method_at(i)->name, counts->latency[i].count);
    }
    begin(out, "call_duration_seconds", "histogram", "From a call's last byte to its reply's last.");
    for (size_t i = 0; i < hg_method_count(); i++) {
        if (counts->latency[i].count)
            histogram(out, hg_method_at(i)->name, &counts->latency[i]);
    }

    Ages calls = {0};
    hg_engine_each_call(figures->engine, note_call, &calls);
    single(out, "calls_in_flight", "Calls that wait for their reply.", calls.count);
    single(out, "oldest_call_age_seconds", "The age of the oldest call in flight.", seconds(calls.greatest));
    single(out, "slow_calls_total", "Calls that took longer than slow-call.", figures->slow_calls);
}

/* Every series is there from the start: Prometheus sees no increase in one that appears with its first event.
 */
static void write_verdicts(Writer *out, const HgCounts *counts)
{
    family(out, "verdicts_total", "Audit records. In shadow mode, what the guard would have done.");
    for (HgMode mode = HG_MODE_ENFORCE; mode <= HG_MODE_SHADOW; mode++) {
        for (HgRule rule = 0; rule < HG_RULE_COUNT; rule++) {
            for (HgVerdict verdict = 0; verdict < HG_VERDICT_COUNT; verdict++)
                g_string_append_printf(out->text,
                                       "%s{mode=\"%s\",rule=\"%s\",verdict=\"%s\"} %" G_GUINT64_FORMAT "\n",
                                       out->name, hg_mode_name(mode), hg_rule_name(rule),
                                       hg_verdict_name(verdict), counts->verdicts[mode][rule][verdict]);
        }
    }
    single(out, "findings_total", "Records that are neither a pass nor an ordinary conflict.",
           counts->findings);
    family(out, "outcomes_total", "Audit records, by what became of the call.");
    for (HgOutcome outcome = 0; outcome < HG_OUTCOME_COUNT; outcome++)
        labelled(out, "outcome", hg_outcome_name(outcome), counts->outcomes[outcome]);
    static const HgOutcome sent[] = {HG_OUTCOME_APPLIED, HG_OUTCOME_FAILED, HG_OUTCOME_UNKNOWN};
    family(out, "restores_total", "Heads that the guard wrote back over a stale copy, or tried to.");
    for (size_t i = 0; i < G_N_ELEMENTS(sent); i++)
        labelled(out, "outcome", hg_outcome_name(sent[i]), counts->restores[sent[i]]);
}

static void write_engine(Writer *out, const HgFigures *figures, const HgCounts *counts)
{
    HgEngineStats stats = hg_engine_stats(figures->engine);
    Ages locks = {0};
    hg_engine_each_lock(figures->engine, note_lock, &locks);

    begin(out, "fence_wait_seconds", "histogram", "Time in the fence, of the calls that had to wait.");
    histogram(out, NULL, &counts->fence_waits);
    single(out, "fence_waiting_calls", "Calls that wait in the fence now.", stats.waiting);
    single(out, "fence_turns", "Write locks that are taken.", stats.write_locks);
    single(out, "fence_holds", "Read locks that are taken.", stats.read_locks);
    single(out, "damaged_tables", "Tables that have regressed or forked, and are not yet repaired.",
           stats.damaged_tables);
    single(out, "stragglers_total", "Reads that overlapped a change of their table.", stats.stragglers);
    single(out, "hung_writes", "Writes that a server has kept for longer than fence-timeout.",
           figures->sessions.hung_writes);
    single(out, "held_tables", "Tables whose commits are blocked, since they lack an earlier one.",
           stats.held_tables);
    single(out, "ledger_bytes", "Memory that the ledger uses.", stats.ledger_bytes);
    single(out, "ledger_limit_bytes", "The setting ledger-size.", figures->config->policy->ledger_size);
    single(out, "ledger_tables", "Tables in the ledger's memory.", stats.ledger_tables);
    single(out, "ledger_evictions_total", "Tables removed from memory for lack of room.",
           stats.ledger_evictions);
    single(out, "locks", "Hive locks that were acquired through the guard and not released.", locks.count);
    single(out, "oldest_lock_age_seconds", "The age of the oldest of those locks.", seconds(locks.greatest));
}

static void write_store(Writer *out, const HgFigures *figures)
{
    const HgStoreStatus *store = &figures->store;

    single(out, "store_up", "Whether this guard owns its store, and the last change reached it.",
           store->state == HG_STORE_OPEN && !store->failing);
    single(out, "store_bytes", "Disk space that the store uses.", store->database.bytes);
    single(out, "store_limit_bytes", "The setting state-size.", figures->config->state_size);
    single(out, "store_lag_seconds", "The age of the oldest change or load that is not done.",
           seconds(store->lag));
    single(out, "store_changes_total", "Changes that were stored.", store->changes);
    single(out, "store_loads_total", "Tables that were looked up in the store.", store->loads);
    single(out, "store_errors_total", "Failures to open, read or write the store.", store->errors);
    single(out, "store_stalls_total", "Times that calls stopped waiting for the store.", store->stalls);
    single(out, "store_evictions_total", "Tables removed from the store for lack of room.",
           store->database.evictions);
}

static void write_connections(Writer *out, const HgFigures *figures)
{
    const HgSessionCounters *counters = &figures->sessions;

    family(out, "connections", "Open client connections, by how they are served.");
    for (HgService service = 0; service < HG_SERVICE_COUNT; service++)
        labelled(out, "service", service_names[service], counters->open[service]);
    single(out, "connections_limit", "The setting max-connections.", figures->config->max_connections);
    single(out, "connections_accepted_total", "Client connections.", counters->accepted);
    family(out, "connections_closed_total", "Client connections that have ended.");
    for (HgCloseReason reason = 0; reason < HG_CLOSE_COUNT; reason++)
        labelled(out, "reason", close_reason_names[reason], counters->closed[reason]);
    single(out, "unguarded_connections_total", "Connections that could not be read, relayed or refused.",
           counters->unguarded);
    single(out, "delayed_calls_total", "Calls that max-calls-per-second has delayed.", counters->delayed);
    single(out, "held_bytes", "Memory for messages that are buffered whole.", figures->budget.buffered);
    single(out, "held_limit_bytes", "The setting max-held.", figures->budget.max_held);
}

static void write_upstreams(Writer *out, const HgFigures *figures)
{
    const GPtrArray *pool = hg_pool_upstreams(figures->upstreams);
    HgUpstream *const *upstreams = (HgUpstream *const *)pool->pdata;

    family(out, "upstream_up", "Whether the metastore accepts connections.");
    for (guint i = 0; i < pool->len; i++)
        labelled(out, "upstream", upstreams[i]->text, upstreams[i]->healthy);
    family(out, "upstream_connections", "Open connections to the metastore.");
    for (guint i = 0; i < pool->len; i++)
        labelled(out, "upstream", upstreams[i]->text, upstreams[i]->connections);
    family(out, "upstream_failures_total", "Failed connects and checks of the metastore.");
    for (guint i = 0; i < pool->len; i++)
        labelled(out, "upstream", upstreams[i]->text, upstreams[i]->failures);
}

/* A guard on its own declares these, but has no samples of them. */
static void write_cluster(Writer *out, const HgFigures *figures)
{
    HgClusterStatus cluster = figures->cluster ? hg_cluster_status(figures->cluster) : (HgClusterStatus){0};

    out->no_samples = !figures->cluster;
    single(out, "cluster_connected", "Whether the guard is connected to ZooKeeper.", cluster.connected);
    single(out, "cluster_members", "Guards in the cluster.", cluster.members ? cluster.members->len : 0);
    single(out, "cluster_leader_changes_total", "Changes of leader.", cluster.leader_changes);
    single(out, "cluster_journal_bytes_total", "How far this guard is in the leaders' changes.",
           cluster.position);
    single(out, "cluster_gaps_total", "Times that it missed some.", cluster.gaps);
    single(out, "cluster_stalls_total", "Times that writes paused since ZooKeeper took none.",
           cluster.stalls);
    single(out, "cluster_unpublished_reads_total", "Changes by reads that were too many to publish.",
           cluster.left_out);
    out->no_samples = false;
    family(out, "cluster_role", "1 for this guard's role in the cluster.");
    for (HgRole role = 0; figures->cluster && role < HG_ROLE_COUNT; role++)
        labelled(out, "role", hg_role_name(role), role == cluster.role);
    family(out, "cluster_leader_info", "The leader that this guard knows of.");
    if (cluster.leader)
        labelled(out, "leader", cluster.leader, 1);
}

static void write_guard(Writer *out, const HgFigures *figures)
{
    family(out, "build_info", "The guard's version.");
    labelled(out, "version", HG_VERSION, 1);
    family(out, "mode", "1 for the mode that holds outside all scopes.");
    for (HgMode mode = HG_MODE_ENFORCE; mode <= HG_MODE_SHADOW; mode++)
        labelled(out, "mode", hg_mode_name(mode), mode == figures->config->policy->mode);
    single(out, "ready", "Whether /readyz succeeds.", !figures->not_ready_reason);
    family(out, "reloads_total", "Reloads of the configuration.");
    labelled(out, "result", "applied", figures->reloads);
    labelled(out, "result", "failed", figures->failed_reloads);
    single(out, "audit_dropped_records_total", "Audit records that could not be written.",
           figures->audit_dropped);
    single(out, "capture_running", "Whether a capture is being written.", figures->capturing);
}

static void write_process(Writer *out, const HgFigures *figures)
{
    struct timespec cpu = {0};
    struct rlimit files = {0};
    g_autofree char *pages = NULL;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
    getrlimit(RLIMIT_NOFILE, &files);
    single(out, "start_time_seconds", "When the guard started, since 1970.", seconds(figures->started.wall));
    single(out, "cpu_seconds_total", "User and system CPU time.",
           (double)cpu.tv_sec + seconds(cpu.tv_nsec / 1000));
    single(out, "max_fds", "The limit on open descriptors.", files.rlim_cur);
    if (g_file_get_contents("/proc/self/statm", &pages, NULL, NULL))
        single(out, "resident_memory_bytes", "Resident memory.",
               g_ascii_strtod(pages + strcspn(pages, " "), NULL) * (double)sysconf(_SC_PAGESIZE));
}

GBytes *hg_metrics_text(const HgFigures *figures, const HgCounts *counts)
{
    Writer out = {.text = g_string_new(NULL), .prefix = "hms_guard_"};

    write_guard(&out, figures);
    write_calls(&out, figures, counts);
    write_verdicts(&out, counts);
    write_engine(&out, figures, counts);
    write_store(&out, figures);
    write_connections(&out, figures);
    write_upstreams(&out, figures);
    write_cluster(&out, figures);
    out.prefix = "process_";
    write_process(&out, figures);
    return g_string_free_to_bytes(out.text);
}
