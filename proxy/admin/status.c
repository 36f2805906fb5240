#include "proxy/admin/status.h"

#include "audit/json.h"
#include "audit/report/offenders.h"
#include "base/text.h"
#include "rules/remedy.h"

#define MOST_ROWS 100
#define BUSIEST_ROWS 10
#define MOST_FINDINGS 50
#define MOST_SUSPECTS 5
#define MOST_OFFENDERS 256
#define SHOWN_OFFENDERS 10
#define MOST_TABLES 100
#define MOST_POINTERS 5
#define MOST_RESTORES 64

#define LONGEST_TEXT 600
#define LONGEST_NAME 256
#define LONGEST_POINTER 300
#define LONGEST_COMMAND 4096

struct HgRecent {
    json_t *findings;                       /* newest first */
    json_t *offenders;                      /* worst first, each with what it last did */
    json_t *tables;                         /* those whose pointer moved last come first */
    HgPointer restored_from[MOST_RESTORES]; /* a ring of the stale pointers that were last replaced */
    size_t restores;
};

typedef struct {
    const HgName *name;
    const HgDamage *damage;
    bool held;
} Damaged;

typedef struct {
    json_t *rows;
    size_t total;
} Listing;

/* Text is printable and short, whatever the wire held. What is absent is null. */
static json_t *show_text(HgSlice text)
{
    if (!text.data)
        return json_null();

    g_autoptr(GString) out = g_string_new(NULL);
    hg_text_append_cut(out, text, LONGEST_TEXT);
    return json_string(out->str);
}

/* A long pointer loses its start, since the file's name is what tells two apart. */
static json_t *show_pointer(HgSlice pointer)
{
    if (pointer.len <= LONGEST_POINTER)
        return show_text(pointer);

    g_autoptr(GString) out = g_string_new("\u2026");
    hg_text_append(out, hg_slice_after(pointer, pointer.len - LONGEST_POINTER));
    return json_string(out->str);
}

/* [CATALOG.]DATABASE[.TABLE], without the default catalog. */
static json_t *show_name(HgSlice catalog, HgSlice database, HgSlice table)
{
    const HgSlice parts[] = {hg_slice_equal(catalog, HG_LITERAL("hive")) ? HG_NO_SLICE : catalog, database,
                             table};
    g_autoptr(GString) out = g_string_new(NULL);

    if (!database.data)
        return json_null();
    for (size_t i = 0; i < G_N_ELEMENTS(parts); i++) {
        if (!parts[i].data)
            continue;
        if (out->len)
            g_string_append_c(out, '.');
        hg_text_append_cut(out, parts[i], LONGEST_NAME);
    }
    return json_string(out->str);
}

static json_t *show_table(const HgName *name)
{
    return name ? show_name(name->catalog, name->database, name->table) : json_null();
}

static json_t *show_seconds(int64_t duration)
{
    int64_t milliseconds = duration / 1000;
    return json_real((double)milliseconds / 1000);
}

HgRecent *hg_recent_new(void)
{
    HgRecent *recent = g_new(HgRecent, 1);

    *recent = (HgRecent){.findings = json_array(), .offenders = json_array(), .tables = json_array()};
    return recent;
}

void hg_recent_free(HgRecent *recent)
{
    json_decref(recent->findings);
    json_decref(recent->offenders);
    json_decref(recent->tables);
    g_free(recent);
}

static void push_newest(json_t *list, json_t *item, size_t most)
{
    json_array_insert_new(list, 0, item);
    if (json_array_size(list) > most)
        json_array_remove(list, most);
}

static json_t *table_of(const HgRecord *record)
{
    return show_name(record->catalog, record->database, record->table);
}

static json_t *event_of(const HgRecord *record, HgSlice source_ip, HgSlice user)
{
    return json_pack("{so so so ss ss}", "time", hg_json_time(record->time), "source_ip",
                     show_text(source_ip), "user", show_text(user), "rule", hg_rule_name(record->rule),
                     "verdict", hg_verdict_name(record->verdict));
}

static void add_finding(HgRecent *recent, const HgRecord *record)
{
    json_t *suspects = json_array();
    for (size_t i = 0; i < MIN(record->suspect_count, MOST_SUSPECTS); i++) {
        const HgSuspect *suspect = &record->suspects[i];
        json_array_append_new(suspects,
                              json_pack("{so so so}", "source_ip", show_text(suspect->source_ip), "user",
                                        show_text(suspect->user), "method", show_text(suspect->method)));
    }

    json_t *finding = event_of(record, record->source_ip, record->user);
    json_object_update_new(finding, json_pack("{ss so so so ss so so so}", "mode", hg_mode_name(record->mode),
                                              "table", table_of(record), "method", show_text(record->method),
                                              "reason", show_text(record->reason), "outcome",
                                              hg_outcome_name(record->outcome), "stored_location",
                                              show_pointer(record->stored_location), "sent_location",
                                              show_pointer(record->sent_location), "suspects", suspects));
    push_newest(recent->findings, finding, MOST_FINDINGS);
}

static bool agree_on(const char *key, const json_t *a, const json_t *b)
{
    return json_equal(json_object_get(a, key), json_object_get(b, key));
}

static json_int_t count_of(const json_t *offender, const char *key)
{
    return json_integer_value(json_object_get(offender, key));
}

static json_int_t weight_of(const json_t *offender)
{
    return count_of(offender, "findings") + count_of(offender, "suspected");
}

/* When the list is full a newcomer replaces the last, so a flood of names cannot push the worst out. */
static void blame(json_t *offenders, const HgRecord *record, HgSlice source_ip, HgSlice user)
{
    json_t *event = event_of(record, source_ip, user);
    bool suspected = record->verdict == HG_VERDICT_ALERT;
    json_t *known = NULL;
    size_t at = 0;

    while ((known = json_array_get(offenders, at)) &&
           !(agree_on("source_ip", known, event) && agree_on("user", known, event)))
        at++;
    json_t *offender =
        json_pack("{sI sI so}", "findings", count_of(known, "findings") + !suspected, "suspected",
                  count_of(known, "suspected") + suspected, "table", table_of(record));
    json_object_update_new(offender, event);
    at = MIN(at, MOST_OFFENDERS - 1);
    json_array_remove(offenders, at);
    while (at > 0 && weight_of(json_array_get(offenders, at - 1)) <= weight_of(offender))
        at--;
    json_array_insert_new(offenders, at, offender);
}

/* The pointer that the record shows to have been stored, if any. */
static HgSlice new_pointer(const HgRecord *record)
{
    if (record->rule == HG_RULE_REGRESSED)
        return record->stored_location;
    if (record->outcome != HG_OUTCOME_APPLIED)
        return HG_NO_SLICE;
    if (record->rule == HG_RULE_RESTORED)
        return record->lost_count ? record->lost_locations[record->lost_count - 1] : HG_NO_SLICE;
    bool went_as_sent = record->verdict == HG_VERDICT_PASS ||
                        (record->mode != HG_MODE_ENFORCE && record->verdict != HG_VERDICT_ALERT);
    bool moved = !hg_slice_equal(record->sent_location, record->stored_location);
    return went_as_sent && moved ? record->sent_location : HG_NO_SLICE;
}

static void add_pointer(json_t *tables, const HgRecord *record, HgSlice pointer)
{
    json_t *table = json_pack("{so s[]}", "table", table_of(record), "pointers");
    json_t *event = event_of(record, record->source_ip, record->user);

    for (size_t i = 0; i < json_array_size(tables); i++) {
        if (agree_on("table", json_array_get(tables, i), table)) {
            json_object_update(table, json_array_get(tables, i));
            json_array_remove(tables, i);
            break;
        }
    }
    json_object_set_new(event, "location", show_pointer(pointer));
    push_newest(json_object_get(table, "pointers"), event, MOST_POINTERS);
    push_newest(tables, table, MOST_TABLES);
}

static bool was_misled(const HgRecent *recent, const HgRecord *record)
{
    for (size_t i = 0; i < MOST_RESTORES; i++) {
        if (hg_record_was_misled(record, recent->restored_from[i]))
            return true;
    }
    return false;
}

void hg_recent_add(HgRecent *recent, const HgRecord *record)
{
    HgSlice pointer = new_pointer(record);

    if (pointer.data && record->database.data)
        add_pointer(recent->tables, record, pointer);
    if (!hg_record_is_finding(record))
        return;
    add_finding(recent, record);
    if (record->rule == HG_RULE_RESTORED)
        recent->restored_from[recent->restores++ % MOST_RESTORES] = hg_pointer_of(record->stored_location);
    if (hg_rule_blames_caller(hg_slice_of(hg_rule_name(record->rule))) && !was_misled(recent, record))
        blame(recent->offenders, record, record->source_ip, record->user);
    for (size_t i = 0; record->rule == HG_RULE_REGRESSED && i < record->suspect_count; i++)
        blame(recent->offenders, record, record->suspects[i].source_ip, record->suspects[i].user);
}

static json_t *worst_of(const json_t *offenders)
{
    json_t *list = json_array();

    for (size_t i = 0; i < MIN(json_array_size(offenders), SHOWN_OFFENDERS); i++)
        json_array_append(list, json_array_get(offenders, i));
    return list;
}

static json_t *row_of(const HgCaller *caller, const HgName *name, int64_t age)
{
    char address[HG_ADDRESS_TEXT_MAX];

    return json_pack("{ss si so so so}", "source_ip", hg_address_ip_text(&caller->address, address),
                     "source_port", (int)caller->address.port, "user",
                     show_text(hg_slice_of_bytes(caller->user)), "table", show_table(name), "age_seconds",
                     show_seconds(age));
}

static void list_call(const HgCallInfo *call, void *data)
{
    Listing *listing = data;
    if (listing->total++ >= MOST_ROWS)
        return;

    json_t *row = row_of(call->caller, call->name, call->age);
    json_object_update_new(row, json_pack("{so so sb}", "method", show_text(hg_header_name(call->header)),
                                          "fence_seconds", show_seconds(call->fence_time), "waiting",
                                          call->waiting));
    json_array_append_new(listing->rows, row);
}

static void list_lock(const HgLockInfo *lock, void *data)
{
    Listing *listing = data;
    if (listing->total++ >= MOST_ROWS)
        return;

    json_t *row = row_of(lock->caller, lock->name, lock->age);
    json_object_update_new(row, json_pack("{sI so so so sb so}", "id", (json_int_t)lock->id, "holder",
                                          show_text(lock->user), "host", show_text(lock->host), "agent",
                                          show_text(lock->agent), "acquired", lock->acquired,
                                          "silent_seconds", show_seconds(lock->silence)));
    json_array_append_new(listing->rows, row);
}

static void collect_damage(const HgName *name, const HgDamage *damage, bool held, void *all)
{
    g_array_append_val(all, ((Damaged){name, damage, held}));
}

/* Those that can still be re-pointed come first, and then the newest. */
static int compare_urgency(const void *left, const void *right)
{
    const Damaged *a = left;
    const Damaged *b = right;

    if (a->damage->rule != b->damage->rule)
        return a->damage->rule == HG_RULE_REGRESSED ? -1 : 1;
    if (a->damage->since != b->damage->since)
        return a->damage->since > b->damage->since ? -1 : 1;
    return hg_name_compare(a->name, b->name);
}

/* A command that is cut is worse than none. */
static json_t *show_command(const char *command)
{
    return strlen(command) <= LONGEST_COMMAND ? json_string(command) : json_null();
}

static json_t *show_damaged(const Damaged *table, const char *guard)
{
    const HgName *name = table->name;
    const HgDamage *damage = table->damage;
    HgSlice lost = hg_slice_of_bytes(damage->lost);
    HgSlice stored = hg_slice_of_bytes(damage->stored);
    g_autofree char *accept = hg_remedy_accept(name, guard);
    g_autofree char *next = NULL;

    if (lost.len && damage->rule == HG_RULE_REGRESSED)
        next = hg_remedy_repoint(name, guard, lost, stored);
    else if (lost.len)
        next = hg_remedy_recover(name, lost);
    return json_pack("{so ss sb so so so so}", "table", show_table(name), "state", hg_rule_name(damage->rule),
                     "held", table->held, "since", hg_json_time(damage->since), "lost_location",
                     show_pointer(lost), "command", show_command(next ? next : accept), "accept_command",
                     show_command(accept));
}

static json_t *damaged_of(const HgFigures *figures)
{
    g_autoptr(GArray) all = g_array_new(FALSE, FALSE, sizeof(Damaged));
    const HgConfig *config = figures->config;
    g_autofree char *guard = hg_own_address(config, config->listen.port ? config->listen : (HgEndpoint){0});
    json_t *list = json_array();

    hg_engine_each_damage(figures->engine, collect_damage, all);
    g_array_sort(all, compare_urgency);
    for (guint i = 0; i < MIN(all->len, MOST_ROWS); i++)
        json_array_append_new(list, show_damaged(&g_array_index(all, Damaged, i), guard));
    return list;
}

static json_t *busiest_of(const HgBusiest *busiest)
{
    g_autoptr(GPtrArray) uses = hg_busiest_list(busiest, BUSIEST_ROWS);
    json_t *list = json_array();
    char address[HG_ADDRESS_TEXT_MAX];

    for (guint i = 0; i < uses->len; i++) {
        const HgUse *use = uses->pdata[i];
        json_t *row = use->name
                          ? json_pack("{so}", "table", show_table(use->name))
                          : json_pack("{ss so}", "source_ip", hg_address_ip_text(&use->address, address),
                                      "user", show_text(hg_slice_of_bytes(use->user)));
        json_object_set_new(row, "calls", json_integer((json_int_t)use->calls));
        json_array_append_new(list, row);
    }
    return list;
}

static json_t *upstreams_of(const HgFigures *figures)
{
    const GPtrArray *upstreams = hg_pool_upstreams(figures->upstreams);
    json_t *list = json_array();

    for (guint i = 0; i < upstreams->len; i++) {
        const HgUpstream *upstream = upstreams->pdata[i];
        json_array_append_new(
            list, json_pack("{so sb sI sI}", "address", show_text(hg_slice_of(upstream->text)), "healthy",
                            upstream->healthy, "connections", (json_int_t)upstream->connections, "failures",
                            (json_int_t)upstream->failures));
    }
    return list;
}

static json_t *cluster_of(const HgFigures *figures)
{
    if (!figures->cluster)
        return json_null();

    HgClusterStatus cluster = hg_cluster_status(figures->cluster);
    json_t *members = json_array();
    for (guint i = 0; i < MIN(cluster.members->len, MOST_ROWS); i++)
        json_array_append_new(members, show_text(hg_slice_of(cluster.members->pdata[i])));
    return json_pack("{ss sb so so so}", "role", hg_role_name(cluster.role), "connected", cluster.connected,
                     "self", show_text(hg_slice_of(cluster.self)), "leader",
                     show_text(hg_slice_of(cluster.leader)), "members", members);
}

static json_t *totals_of(const HgFigures *figures, const HgCounts *counts, size_t calls, size_t locks)
{
    HgEngineStats engine = hg_engine_stats(figures->engine);
    uint64_t commits = 0;
    for (HgMode mode = 0; mode < HG_MODE_COUNT; mode++)
        commits += counts->verdicts[mode][HG_RULE_COMMIT][HG_VERDICT_PASS];
    size_t connections = 0;
    for (HgService service = 0; service < HG_SERVICE_COUNT; service++)
        connections += figures->sessions.open[service];

    const struct {
        const char *name;
        uint64_t value;
    } totals[] = {
        {"calls", counts->calls},
        {"commits", commits},
        {"findings", counts->findings},
        {"connections", connections},
        {"unguarded_connections", figures->sessions.open[HG_SERVICE_UNGUARDED]},
        {"calls_in_flight", calls},
        {"calls_waiting", engine.waiting},
        {"locks", locks},
        {"damaged_tables", engine.damaged_tables},
        {"ledger_tables", engine.ledger_tables},
        {"ledger_bytes", engine.ledger_bytes},
        {"audit_dropped", figures->audit_dropped},
    };
    json_t *object = json_object();
    for (size_t i = 0; i < G_N_ELEMENTS(totals); i++)
        json_object_set_new(object, totals[i].name, json_integer((json_int_t)totals[i].value));
    return object;
}

GBytes *hg_status_json(const HgFigures *figures, const HgCounts *counts, const HgRecent *recent)
{
    Listing calls = {json_array(), 0};
    Listing locks = {json_array(), 0};
    hg_engine_each_call(figures->engine, list_call, &calls);
    hg_engine_each_lock(figures->engine, list_lock, &locks);

    const HgPolicy *policy = figures->config->policy;
    json_auto_t *status = json_pack(
        "{ss so so so ss si sb sb so so so so so}", "version", HG_VERSION, "host",
        show_text(hg_slice_of(g_get_host_name())), "time", hg_json_time(figures->now.wall), "uptime_seconds",
        show_seconds(figures->now.steady - figures->started.steady), "mode", hg_mode_name(policy->mode),
        "scopes", (int)policy->scopes->len, "ready", !figures->not_ready_reason, "draining",
        figures->draining, "totals", totals_of(figures, counts, calls.total, locks.total), "upstreams",
        upstreams_of(figures), "cluster", cluster_of(figures), "calls", calls.rows, "locks", locks.rows);
    json_object_set_new(status, "damaged", damaged_of(figures));
    json_object_set_new(status, "busiest_tables", busiest_of(figures->busiest_tables));
    json_object_set_new(status, "busiest_callers", busiest_of(figures->busiest_callers));
    json_object_set_new(status, "fence",
                        json_string(hg_fence_scope_names[hg_engine_stats(figures->engine).fence]));
    json_object_set(status, "findings", recent->findings);
    json_object_set_new(status, "offenders", worst_of(recent->offenders));
    json_object_set(status, "tables", recent->tables);

    GString *out = g_string_new(NULL);
    hg_json_append(out, status, JSON_COMPACT | JSON_REAL_PRECISION(12));
    return g_string_free_to_bytes(g_string_append_c(out, '\n'));
}
