#include "proxy/usage/meter.h"

#include "base/log.h"
#include "net/timer.h"
#include "proxy/cluster/cluster.h"

/* A batch is closed early at this many uses, which bounds the loop's pause. */
#define OPEN_MAX 16384

/* A commit can wait behind one of the store's tasks, so each gets few uses, unless they pile up. */
#define TASK_USES 128
#define TASKS_FOR_BACKLOG 16

#define BACKLOG_BYTES_MAX ((size_t)32 << 20)

/* Longer than any that a metastore accepts. */
#define NAME_BYTES_MAX 2048

typedef struct {
    HgUsageBatch batch;
    HgMeter *meter;
} Task;

struct HgMeter {
    const HgSessionContext *context;
    HgStore *store;
    HgTimer timer;
    bool stopped;

    /* The open batch. */
    GPtrArray *open;   /* HgUse, in order */
    GHashTable *index; /* those of them that came after its last rename or drop */
    HgTime began;
    HgPeriodKind role;
    uint64_t relayed;  /* the connections that had been relayed unread when it began */
    bool was_relaying; /* some of them were still open */
    bool bypassed;
    int64_t last_end; /* the time of the last rename or drop */

    /* What the store has yet to take. */
    GQueue backlog; /* HgUse */
    size_t backlog_bytes;
    Task *task;
    int64_t dropping_since; /* or 0 */

    HgBusiest *tables;
    HgBusiest *callers;
};

static size_t size_of_name(const HgName *name)
{
    return name ? sizeof *name + name->catalog.len + name->database.len + name->table.len : 0;
}

static size_t size_of(const HgUse *use)
{
    return sizeof *use + sizeof(GList) + size_of_name(use->name) + hg_slice_of_bytes(use->user).len;
}

static void run_task(HgDatabase *database, void *data)
{
    hg_usage_write(database, &((const Task *)data)->batch);
}

static void submit(HgMeter *meter, guint count);

static void submit_some(HgMeter *meter)
{
    if (!meter->task && meter->backlog.length)
        submit(meter, MAX(TASK_USES, meter->backlog.length / TASKS_FOR_BACKLOG));
}

/* What could not be stored is tried again with the next batch. */
static void end_task(void *data, bool committed)
{
    Task *task = data;
    HgMeter *meter = task->meter;
    GPtrArray *uses = task->batch.uses;

    while (!committed && uses->len) {
        HgUse *use = g_ptr_array_steal_index(uses, uses->len - 1);
        meter->backlog_bytes += size_of(use);
        g_queue_push_head(&meter->backlog, use);
    }
    g_ptr_array_unref(uses);
    g_free(task);
    meter->task = NULL;
    if (committed && !meter->stopped)
        submit_some(meter);
}

static void submit(HgMeter *meter, guint count)
{
    Task *task = g_new(Task, 1);

    /* The ledger has what usage leaves of state-size, and so at least half. */
    *task = (Task){{g_ptr_array_new_with_free_func(hg_use_free), meter->context->config->state_size / 2,
                    g_random_int_range(1, G_MAXINT32), meter->task ? meter->task->batch.id : 0},
                   meter};
    while (task->batch.uses->len < count && meter->backlog.length) {
        HgUse *use = g_queue_pop_head(&meter->backlog);
        meter->backlog_bytes -= size_of(use);
        g_ptr_array_add(task->batch.uses, use);
    }
    meter->task = task;
    hg_store_submit(meter->store, &(HgStoreTask){.run = run_task, .done = end_task, .data = task});
}

static void queue(HgMeter *meter, HgUse *use)
{
    meter->backlog_bytes += size_of(use);
    g_queue_push_tail(&meter->backlog, use);
}

static void queue_period(HgMeter *meter, HgPeriod period)
{
    queue(meter, hg_use_copy(&(HgUse){.period = period}));
}

static void note_busiest(HgMeter *meter, const HgUse *use)
{
    if (use->calls)
        hg_busiest_add(meter->callers, &(HgUse){NULL, use->user, use->address, .calls = use->calls});
    if (use->calls && use->name)
        hg_busiest_add(meter->tables, &(HgUse){use->name, .calls = use->calls});
}

static void queue_uses(HgMeter *meter, bool has_room)
{
    HgSlice catalog = hg_slice_of(hg_engine_default_catalog(meter->context->engine));

    g_hash_table_remove_all(meter->index);
    for (guint i = 0; i < meter->open->len; i++) {
        HgUse *use = meter->open->pdata[i];
        /* A guard's first calls begin before it has learnt the default catalog. */
        if (use->name && catalog.len) {
            g_autoptr(HgName) assumed = use->name;
            use->name = hg_name_with_default(assumed, catalog);
        }
        note_busiest(meter, use);
        if (has_room && (use->last_read || use->last_write))
            queue(meter, use);
        else
            hg_use_free(use);
    }
    g_ptr_array_set_size(meter->open, 0);
}

static HgPeriodKind role_now(const HgMeter *meter)
{
    if (!meter->context->config->cluster)
        return HG_PERIOD_ALONE;
    HgRole role =
        meter->context->cluster ? hg_cluster_status(meter->context->cluster).role : HG_ROLE_LEADERLESS;
    return role == HG_ROLE_LEADER || role == HG_ROLE_ELECTED ? HG_PERIOD_LEADING : HG_PERIOD_FOLLOWING;
}

/* The open batch's. Time that the wall clock skipped was not watched, nor was a frozen leader's. */
static HgPeriod period_until(const HgMeter *meter, HgTime now)
{
    int64_t length = now.steady - meter->began.steady;
    bool stepped = llabs(now.wall - meter->began.wall - length) > G_TIME_SPAN_SECOND;
    HgPeriod period = {meter->role, stepped ? now.wall - length : MIN(meter->began.wall, now.wall), now.wall,
                       0};
    const HgCluster *cluster = meter->context->cluster;
    const GPtrArray *members = cluster ? hg_cluster_status(cluster).members : NULL;

    if (period.kind == HG_PERIOD_LEADING && role_now(meter) != HG_PERIOD_LEADING &&
        length > 2 * HG_USAGE_INTERVAL)
        period.kind = HG_PERIOD_FOLLOWING;
    period.members = members ? members->len : 0;
    return period;
}

static void close_batch(HgMeter *meter)
{
    const HgSessionCounters *sessions = &meter->context->counters;
    HgTime now = meter->context->loop->now;
    HgPeriod period = period_until(meter, now);
    uint64_t relayed = sessions->unguarded - sessions->closed[HG_CLOSE_UNGUARDABLE];
    bool has_room = meter->backlog_bytes < BACKLOG_BYTES_MAX;

    hg_busiest_age(meter->tables, now.steady);
    hg_busiest_age(meter->callers, now.steady);
    queue_uses(meter, has_room);
    if (!has_room && !meter->dropping_since) {
        meter->dropping_since = period.began;
        hg_log_failure(NULL, "the store does not take the counts of usage, so its reports will have a gap");
    }
    if (has_room) {
        if (meter->dropping_since)
            queue_period(meter, (HgPeriod){HG_PERIOD_DROPPED, meter->dropping_since, period.began, 0});
        if (meter->was_relaying || relayed != meter->relayed)
            queue_period(meter, (HgPeriod){HG_PERIOD_UNREADABLE, period.began, period.ended, 0});
        if (meter->bypassed)
            queue_period(meter, (HgPeriod){HG_PERIOD_BYPASSED, period.began, period.ended, 0});
        queue_period(meter, period);
        meter->dropping_since = 0;
        meter->bypassed = false;
    }
    meter->began = now;
    meter->role = role_now(meter);
    meter->relayed = relayed;
    meter->was_relaying = sessions->open[HG_SERVICE_UNGUARDED] > 0;
}

static void flush(void *data)
{
    HgMeter *meter = data;

    close_batch(meter);
    submit_some(meter);
    hg_timer_set_after(&meter->timer, HG_USAGE_INTERVAL);
}

HgMeter *hg_meter_new(const HgSessionContext *context, HgStore *store)
{
    HgMeter *meter = g_new(HgMeter, 1);

    *meter = (HgMeter){context,
                       store,
                       .open = g_ptr_array_new(),
                       .index = g_hash_table_new(hg_use_hash, hg_use_equal),
                       .began = {g_get_real_time(), g_get_monotonic_time()},
                       .tables = hg_busiest_new(),
                       .callers = hg_busiest_new()};
    meter->role = role_now(meter);
    hg_timer_init_ticking(&meter->timer, context->loop, flush, meter);
    hg_timer_set_after(&meter->timer, HG_USAGE_INTERVAL);
    return meter;
}

void hg_meter_free(HgMeter *meter)
{
    g_assert(meter->stopped);
    g_ptr_array_unref(meter->open);
    g_hash_table_unref(meter->index);
    g_queue_clear_full(&meter->backlog, hg_use_free);
    hg_busiest_free(meter->tables);
    hg_busiest_free(meter->callers);
    g_free(meter);
}

/* What follows a rename or a drop in the same tick must have a later time. */
static int64_t stamp(const HgMeter *meter)
{
    int64_t now = meter->context->loop->now.wall;

    return now <= meter->last_end && meter->last_end - now < G_TIME_SPAN_SECOND ? meter->last_end + 1 : now;
}

static HgUse *find_use(HgMeter *meter, const HgUse *key)
{
    HgUse *use = g_hash_table_lookup(meter->index, key);

    if (use)
        return use;
    use = hg_use_copy(key);
    use->first_use = stamp(meter);
    g_hash_table_add(meter->index, use);
    g_ptr_array_add(meter->open, use);
    if (meter->open->len == OPEN_MAX)
        hg_timer_set_after(&meter->timer, 0);
    return use;
}

/* The calls that fire a read listener and change nothing. Where an unknown one has its name is a guess. */
static bool is_read(const HgMethod *method)
{
    return (method->flags & (HG_METHOD_FENCED | HG_METHOD_AUDITED)) == HG_METHOD_FENCED &&
           method->kind != HG_METHOD_END_TRANSACTION && hg_method_is_known(method);
}

static void count_call(HgMeter *meter, const HgCallInfo *call, bool succeeded)
{
    const HgName *name = call->name;
    const HgMethod *method = call->header->method;
    bool on_table = succeeded && name && name->table.len && size_of_name(name) <= NAME_BYTES_MAX &&
                    (method->flags & (HG_METHOD_FENCED | HG_METHOD_AUDITED));
    HgUse key = {on_table ? (HgName *)name : NULL, call->caller->user, .address = call->caller->address};
    HgUse *use = find_use(meter, &key);

    use->calls++;
    if (on_table && is_read(method)) {
        use->reads++;
        use->last_read = MAX(use->last_read, stamp(meter));
    }
}

void hg_meter_note_call(HgMeter *meter, const HgCallInfo *call)
{
    if (!meter->stopped)
        count_call(meter, call, call->outcome == HG_OUTCOME_APPLIED);
}

static void note_write(HgMeter *meter, const HgRecord *record, HgMethodKind kind, const HgName *new_name)
{
    bool ends = new_name || kind == HG_METHOD_DROP || kind == HG_METHOD_DROP_DATABASE;

    if (!record->database.len || (!record->table.len && !ends))
        return;
    g_autoptr(HgName) name = hg_name_new(record->catalog, record->database, record->table);
    /* An end must come after all other uses of its name, and before the next. */
    if (ends)
        g_hash_table_remove_all(meter->index);
    HgUse *use = find_use(meter, &(HgUse){.name = name});
    use->last_write = stamp(meter);
    use->created = kind == HG_METHOD_CREATE ? use->last_write : use->created;
    if (!ends)
        return;
    use->ends = true;
    use->new_name = new_name ? hg_name_ref(new_name) : NULL;
    meter->last_end = use->last_write;
    g_hash_table_remove_all(meter->index);
}

void hg_meter_note_record(HgMeter *meter, const HgRecord *record)
{
    if (meter->stopped || record->verdict == HG_VERDICT_ALERT)
        return;
    const HgMethod *method = hg_method_find(record->method);
    bool bypassed = record->rule == HG_RULE_BYPASSED;
    bool touch = record->rule == HG_RULE_TOUCH || record->rule == HG_RULE_ACCESS_TIME;
    g_autoptr(HgName) new_name =
        record->renamed_table.len
            ? hg_name_new(record->catalog, record->renamed_database, record->renamed_table)
            : NULL;

    meter->bypassed |= bypassed;
    if (bypassed)
        note_write(meter, record, HG_METHOD_ALTER, NULL);
    else if (record->outcome == HG_OUTCOME_APPLIED && (method->flags & HG_METHOD_AUDITED) &&
             (new_name || !touch))
        note_write(meter, record, method->kind, new_name);
    /* If a rename without an answer was made, the old name's readers were this table's. */
    else if (record->outcome == HG_OUTCOME_UNKNOWN && new_name && size_of_name(new_name) <= NAME_BYTES_MAX)
        find_use(meter, &(HgUse){.name = new_name})->last_read = stamp(meter);
}

void hg_meter_review(HgMeter *meter)
{
    if (!meter->stopped && role_now(meter) != meter->role)
        flush(meter);
}

/* Its reply will come after the store has gone. */
static void count_unfinished(const HgCallInfo *call, void *meter)
{
    count_call(meter, call, true);
}

void hg_meter_stop(HgMeter *meter)
{
    if (meter->stopped)
        return;
    meter->stopped = true;
    hg_engine_each_call(meter->context->engine, count_unfinished, meter);
    hg_timer_clear(&meter->timer);
    close_batch(meter);
    if (!meter->dropping_since)
        queue_period(meter, (HgPeriod){HG_PERIOD_STOPPED, meter->began.wall, meter->began.wall, 0});
    submit(meter, meter->backlog.length);
}

const HgBusiest *hg_meter_tables(const HgMeter *meter)
{
    return meter->tables;
}

const HgBusiest *hg_meter_callers(const HgMeter *meter)
{
    return meter->callers;
}
