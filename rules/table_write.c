#include "rules/table_write.h"

#include "rules/explain.h"
#include "rules/report.h"
#include "rules/rewrite.h"
#include "thrift/hive/edit.h"

#define CONTEXT_OVERRIDE "MANUAL_ICEBERG_METADATA_LOCATION_CHANGE"
#define CONTEXT_ROLLBACK "initialize_rollback_migration"

struct HgTableWrite {
    HgCall *call;
    const HgName *name;
    const HgName *new_name; /* NULL unless the call renames the table */
    const HgAlter *alter;
    const HgParameterUpdate *update;
    HgStored stored;

    HgTable *table;           /* what the table is to become; NULL if that is not known whole */
    HgState *sent;            /* the state that the client asks for; NULL for a drop */
    HgState *rewritten;       /* the state that a rewrite sends instead, or NULL */
    int32_t access_time_seen; /* the ledger's when the call arrived */

    HgCase facts;
    HgJudgement judgement;
    const char *detail;
    bool breaks_hold; /* it passes only because the policy audits `regressed` */
    HgAlert alert;    /* what the write's outcome set off */
};

HgTableWrite *hg_table_write_new(HgCall *call, const HgName *name, const HgAlter *alter,
                                 const HgParameterUpdate *update)
{
    const HgHistory *history = hg_ledger_find(call->ledger, name);
    HgTableWrite *write = g_new(HgTableWrite, 1);
    *write = (HgTableWrite){
        .call = call,
        .name = name,
        .new_name = alter && !hg_name_equal(name, alter->new_name) ? alter->new_name : NULL,
        .alter = alter,
        .update = update,
        .stored = {.call = call, .name = name},
        .access_time_seen = history->count ? history->access_time : INT32_MAX,
        .judgement = hg_judgement_of(HG_REASON_UNSENT),
    };
    if (alter)
        write->table = hg_table_ref(alter->table);
    else if (hg_call_kind(call) == HG_METHOD_CREATE)
        write->table = hg_call_read_create(&call->message);
    write->sent = write->table ? hg_state_new(write->table) : NULL;
    return write;
}

HgStored *hg_table_write_stored(HgTableWrite *write)
{
    return &write->stored;
}

/* The value that the client's call gives a parameter, or an absent slice. */
static HgSlice sent_parameter(const HgTableWrite *write, const char *key)
{
    if (write->update)
        return hg_parameters_get(&write->update->parameters, hg_slice_of(key));
    const HgTable *table = write->alter ? write->alter->table : write->table;
    return table ? hg_table_parameter(table, key) : HG_NO_SLICE;
}

static HgPointer sent_pointer(const HgTableWrite *write, const char *key)
{
    return hg_pointer_of(sent_parameter(write, key));
}

/* The state that goes to the server; NULL if there is none, or it is not known. */
static const HgState *next_state(const HgTableWrite *write)
{
    return write->rewritten ? write->rewritten : write->sent;
}

static bool can_move_pointer(const HgTableWrite *write)
{
    return write->alter || write->update;
}

static bool context_says(const HgTableWrite *write, const char *key)
{
    HgSlice value = write->alter ? hg_parameters_get(&write->alter->context, hg_slice_of(key)) : HG_NO_SLICE;
    return value.len == strlen("true") && g_ascii_strncasecmp(value.data, "true", value.len) == 0;
}

static bool carries_override(const HgTableWrite *write)
{
    HgSlice replaces = sent_parameter(write, HG_KEY_REPLACES);
    HgPointer replaced = hg_slice_equal(replaces, HG_LITERAL(HG_NO_POINTER)) ? 0 : hg_pointer_of(replaces);
    /* When a migration fails, Hive 4 deletes the new metadata files and then writes the Hive table back. */
    bool undoes_migration = context_says(write, CONTEXT_ROLLBACK) && !sent_pointer(write, HG_KEY_POINTER);
    return context_says(write, CONTEXT_OVERRIDE) || undoes_migration ||
           (replaces.len && write->stored.state && replaced == write->stored.state->pointer);
}

bool hg_table_write_needs_check(const HgTableWrite *write)
{
    const HgCall *call = write->call;
    if (write->stored.checked)
        return false;
    if (can_move_pointer(write))
        return true;
    /* A drop is checked only to learn what the reads in flight may write back, and whether to wait for them.
     */
    return hg_call_kind(call) == HG_METHOD_DROP && call->message.whole &&
           hg_claim_view(call->claim, write->name).has_readers;
}

/* No restore comes before an override, which replaces the very table that its author saw. */
bool hg_table_write_needs_restore(const HgTableWrite *write)
{
    return can_move_pointer(write) && !carries_override(write) && hg_stored_needs_restore(&write->stored);
}

/* update_table_params replaces the stored table's parameters, and keeps the rest. */
static void apply_update(HgTableWrite *write)
{
    g_clear_pointer(&write->sent, hg_state_unref);
    g_clear_pointer(&write->table, hg_table_unref);
    if (write->stored.state)
        write->sent = hg_state_with(write->stored.state, &write->update->parameters);
    HgTableEdit edit = {.fields = &(HgField){HG_TABLE_PARAMETERS, write->update->map}, .field_count = 1};
    if (write->stored.table)
        write->table = hg_edit_table(write->stored.table, &edit);
}

static HgCase gather_facts(const HgTableWrite *write, const HgHistory *history)
{
    const HgCall *call = write->call;
    /* With no write lock, a read may have returned this very call's access time before its reply came. */
    int32_t seen = history->access_time;
    if (hg_call_is_passive(call))
        seen = MIN(seen, write->access_time_seen);
    if (write->stored.table)
        seen = MAX(seen, write->stored.table->access_time);
    return (HgCase){
        .sent = write->sent,
        .stored = write->stored.state,
        .stored_table = write->stored.table,
        .copy = hg_copy_of(&call->copy, write->name),
        .history = history,
        .read_additions = call->policy->read_additions,
        .previous = sent_pointer(write, HG_KEY_PREVIOUS),
        .expectation = write->alter ? write->alter->expected : write->update->expected,
        .now = call->arrived.wall / G_TIME_SPAN_SECOND,
        .access_time = write->alter ? write->alter->table->access_time : 0,
        .access_time_seen = seen,
        .override = carries_override(write),
        .renames = write->new_name != NULL,
    };
}

/* No check has been made yet, so the ledger's newest state stands for the stored one. */
void hg_table_write_announce(const HgTableWrite *write)
{
    HgCall *call = write->call;
    if (!call->pins.tables)
        return;
    const HgHistory *history = hg_stored_history(&write->stored);
    const HgKnownState *current = hg_history_current(history);
    g_autoptr(HgState) updated =
        write->update && current ? hg_state_with(current->state, &write->update->parameters) : NULL;
    HgAnnouncement announcement = {.state = updated ? updated : write->sent};
    if (can_move_pointer(write)) {
        HgCase facts = gather_facts(write, history);
        facts.sent = announcement.state;
        facts.stored = current ? current->state : NULL;
        announcement.may_override = facts.override || sent_parameter(write, HG_KEY_REPLACES).data ||
                                    (current && hg_judge(&facts).rule == HG_RULE_DELIBERATE);
    }
    /* A touch, or another copy of a known state, would tell the next guard nothing. */
    if (announcement.may_override || !announcement.state || !hg_history_find(history, announcement.state))
        hg_ledger_announce(call->ledger, &call->pins, write->name, announcement);
}

/* Whether another write overlapped this one in the server, and so may have landed later. */
static bool was_raced(const HgTableWrite *write)
{
    return !hg_claim_is_undisturbed(write->call->claim, write->name);
}

static HgJudgement judge_sent(HgTableWrite *write)
{
    if (hg_call_kind(write->call) == HG_METHOD_DROP)
        return hg_judgement_of(HG_REASON_DROP);
    if (hg_call_kind(write->call) == HG_METHOD_CREATE)
        return hg_judgement_of(HG_REASON_CREATE);
    if (!can_move_pointer(write))
        return hg_judgement_of(HG_REASON_UNREAD);

    if (write->update)
        apply_update(write);
    write->facts = gather_facts(write, hg_stored_history(&write->stored));
    if (hg_call_is_passive(write->call))
        return hg_judge_unchecked(&write->facts, was_raced(write));
    g_assert(write->stored.checked);
    if (write->stored.state)
        return hg_judge(&write->facts);
    bool risky = write->facts.history->pointer || sent_pointer(write, HG_KEY_POINTER);
    return hg_judgement_of(risky ? HG_REASON_UNCHECKED_POINTER : HG_REASON_UNCHECKED);
}

/* Nothing builds on a table that lacks a commit. Nor is a change made that a later restore would discard. */
static void apply_hold(HgTableWrite *write)
{
    const HgCall *call = write->call;
    const HgStored *stored = &write->stored;
    HgJudgement *judgement = &write->judgement;
    if (hg_call_is_passive(call) || !can_move_pointer(write) || !stored->state ||
        judgement->rule == HG_RULE_DELIBERATE || !hg_history_is_held(hg_stored_history(stored)))
        return;
    bool passes = judgement->verdict == HG_VERDICT_PASS;
    bool commits = write->sent->pointer != stored->state->pointer &&
                   (passes || judgement->reason == HG_REASON_CONFLICT || judgement->reason == HG_REASON_FORK);
    if (!commits && (!stored->refused || hg_judge_is_mere_touch(&write->facts)))
        return;
    if (hg_policy_action(call->policy, HG_RULE_REGRESSED, write->name, &call->caller->address) ==
        HG_ACTION_AUDIT)
        write->breaks_hold = passes;
    else
        *judgement = hg_judgement_of(stored->refused ? HG_REASON_NOT_RESTORED : HG_REASON_HELD);
}

static void decide(HgTableWrite *write)
{
    const HgCall *call = write->call;
    HgJudgement *judgement = &write->judgement;
    *judgement = judge_sent(write);
    /* An action cannot tell what a check would have found, nor refuse a call that cannot be answered. */
    if (judgement->reason != HG_REASON_UNSEEN && judgement->reason != HG_REASON_UNREAD && call->message.whole)
        hg_judgement_apply(
            judgement, hg_policy_action(call->policy, judgement->rule, write->name, &call->caller->address));
    write->breaks_hold = false;
    apply_hold(write);
    /* Its table was read before the commit that has landed since, and no action or rewrite can mend that. */
    if (context_says(write, HG_CONTEXT_REPAIR) && !write->facts.override && !hg_call_is_passive(call))
        *judgement = hg_judgement_of(write->stored.state ? HG_REASON_CONFLICT : HG_REASON_UNCHECKED_POINTER);
}

void hg_table_write_spare_check(HgTableWrite *write)
{
    HgStored *stored = &write->stored;
    /* The copy is only hashes, which leave out some parameters that a compare-and-set could name. */
    if (!write->alter || !hg_stored_was_just_read(stored) ||
        (write->alter->expected.key.data &&
         !hg_slice_equal(write->alter->expected.key, HG_LITERAL(HG_KEY_POINTER))))
        return;
    HgTableWrite trial = *write;
    trial.stored.state = write->call->copy.state;
    trial.stored.checked = true;
    decide(&trial);
    if (trial.judgement.rule != HG_RULE_COMMIT || trial.judgement.verdict != HG_VERDICT_PASS)
        return;
    stored->state = hg_state_ref(trial.stored.state);
    stored->checked = true;
}

HgVerdict hg_table_write_judge(HgTableWrite *write)
{
    const HgCall *call = write->call;
    HgJudgement *judgement = &write->judgement;
    if (!write->stored.checked)
        hg_stored_assume(&write->stored);
    decide(write);

    bool rewrites = judgement->verdict == HG_VERDICT_REWRITE && judgement->rewrite != HG_REWRITE_NOTHING;
    if (rewrites && write->update)
        judgement->verdict = HG_VERDICT_BLOCK;
    if (write->alter && !hg_call_is_passive(call)) {
        HgTable *table =
            rewrites ? hg_rewrite_table(judgement, &write->facts, write->alter, write->stored.table) : NULL;
        hg_table_unref(write->table);
        g_clear_pointer(&write->rewritten, hg_state_unref);
        write->table = table ? table : hg_table_ref(write->alter->table);
        write->rewritten = table ? hg_state_new(table) : NULL;
    }
    return judgement->verdict;
}

HgJudgement hg_table_write_judgement(const HgTableWrite *write)
{
    return write->judgement;
}

void hg_table_write_overrule(HgTableWrite *write, HgJudgement judgement, const char *detail)
{
    write->judgement = judgement;
    write->detail = detail;
}

bool hg_table_write_skip(HgTableWrite *write)
{
    const HgCall *call = write->call;
    /* Only a check can tell whether the override's parameter matches. */
    if (!write->alter || sent_parameter(write, HG_KEY_REPLACES).data ||
        hg_policy_action(call->policy, HG_RULE_TOUCH, write->name, &call->caller->address) == HG_ACTION_BLOCK)
        return false;
    if (!write->stored.checked)
        hg_stored_assume(&write->stored);
    HgCase facts = gather_facts(write, hg_stored_history(&write->stored));
    /* The touches that went before it do not make it less of one. */
    facts.access_time_seen = MIN(facts.access_time_seen, write->access_time_seen);
    if (!hg_judge_is_mere_touch(&facts))
        return false;
    write->breaks_hold = false;
    hg_table_write_overrule(write, hg_judgement_of(HG_REASON_TOUCH_SKIPPED), NULL);
    return true;
}

bool hg_table_write_changes_table(const HgTableWrite *write)
{
    const HgState *stored = write->stored.state;
    return !write->alter || write->new_name || !stored || stored->digest != next_state(write)->digest ||
           write->facts.override;
}

bool hg_table_write_needs_drain(const HgTableWrite *write)
{
    const HgState *stored = write->stored.state;
    HgFenceScope scope = hg_fence_scope(write->call->ledger, write->call->policy->fence);
    if (scope == HG_FENCE_OFF || !hg_table_write_changes_table(write))
        return false;
    if (scope == HG_FENCE_ALL_TABLES || sent_parameter(write, HG_KEY_POINTER).len)
        return true;
    if (stored)
        return stored->pointer;
    /* A table that nobody has seen may have a pointer. */
    return hg_call_kind(write->call) != HG_METHOD_CREATE && !write->stored.absent;
}

bool hg_table_write_is_rewritten(const HgTableWrite *write)
{
    return write->rewritten != NULL;
}

GBytes *hg_table_write_edit_alter(const HgTableWrite *write)
{
    const HgMessage *alter = &write->call->message;
    if (write->rewritten)
        return hg_stored_replace(&write->stored, alter, write->table);
    return sent_parameter(write, HG_KEY_REPLACES).data ? hg_edit_alter_without(alter, HG_KEY_REPLACES) : NULL;
}

static bool changes_parameter(const HgTableWrite *write, const char *key)
{
    HgDifferences differences = hg_state_differences(write->stored.state, write->sent);
    for (HgDifference difference; hg_differences_next(&differences, &difference);) {
        if (hg_slice_equal(difference.name, hg_slice_of(key)))
            return true;
    }
    return false;
}

/* The snapshot that the call brings. An echo has the stored id, and a rollback the stored count. */
static HgSnapshot new_snapshot(const HgTableWrite *write)
{
    bool is_new = write->alter && write->sent && write->stored.state &&
                  write->sent->pointer != write->stored.state->pointer &&
                  write->judgement.rule != HG_RULE_STALE_POINTER &&
                  changes_parameter(write, HG_KEY_SNAPSHOT_ID) &&
                  (changes_parameter(write, HG_KEY_SNAPSHOT_COUNT) ||
                   !sent_parameter(write, HG_KEY_SNAPSHOT_COUNT).data);
    return is_new ? hg_snapshot_read(&write->alter->table->parameters) : (HgSnapshot){0};
}

static HgCause cause_of(const HgTableWrite *write)
{
    HgReason reason = write->judgement.reason;
    if (write->facts.override || write->judgement.rule == HG_RULE_DELIBERATE)
        return HG_CAUSE_OVERRIDE;
    if (reason == HG_REASON_COMMIT || reason == HG_REASON_MIRROR_COMMIT)
        return HG_CAUSE_COMMIT;
    if (reason == HG_REASON_OVERTAKEN)
        return HG_CAUSE_OVERTAKEN;
    return reason == HG_REASON_CREATE ? HG_CAUSE_CREATE : HG_CAUSE_ALTER;
}

/* A write that set off an alert is its own first suspect. */
static void suspect_caller(HgAlert *alert, const HgCall *call)
{
    g_autoptr(GArray) others = g_steal_pointer(&alert->suspects);
    HgOrigin origin = hg_call_origin(call);
    hg_suspects_add(&alert->suspects, &origin);
    for (guint i = 0; others && i < others->len; i++)
        hg_suspects_add(&alert->suspects, &g_array_index(others, HgOrigin, i));
}

/* Tells the ledger that the table has become `state`, or may have. NULL says that nobody knows its state. */
static void tell_ledger(HgTableWrite *write, HgHistoryEventKind kind, const HgState *state)
{
    HgLedger *ledger = write->call->ledger;
    const HgName *name = write->name;
    if (kind == HG_HISTORY_WRITTEN && write->new_name) {
        hg_ledger_apply(ledger, name, &(HgHistoryEvent){HG_HISTORY_RENAMED, .new_name = write->new_name});
        name = write->new_name;
    }
    const HgState *stored = write->stored.state;
    bool moves = state && (!stored || stored->pointer != state->pointer);
    g_autoptr(GArray) suspects = moves ? hg_claim_overlaps(write->call->claim, write->name) : NULL;
    HgHistoryEvent event = hg_stored_event(&write->stored, kind, state, write->table);
    event.stragglers |= hg_claim_view(write->call->claim, name).stragglers;
    event.raced = was_raced(write);
    event.cause = cause_of(write);
    event.reuses_names = write->judgement.reason == HG_REASON_MIRROR_ROLLBACK;
    event.previous = state ? state->previous : write->facts.previous;
    event.suspects = suspects;
    event.snapshot = new_snapshot(write);
    write->alert = hg_ledger_apply(ledger, name, &event);
    if (write->alert.lost && write->alert.rule == HG_RULE_REGRESSED)
        suspect_caller(&write->alert, write->call);
}

void hg_table_write_settle(HgTableWrite *write)
{
    const HgCall *call = write->call;
    if (hg_call_is_passive(call))
        hg_table_write_judge(write);
    switch (call->outcome) {
    case HG_OUTCOME_APPLIED:
        tell_ledger(write, hg_call_kind(call) == HG_METHOD_DROP ? HG_HISTORY_DROPPED : HG_HISTORY_WRITTEN,
                    next_state(write));
        break;
    case HG_OUTCOME_UNKNOWN:
        tell_ledger(write, HG_HISTORY_UNANSWERED, next_state(write));
        break;
    case HG_OUTCOME_SKIPPED:
        /* The guard that made the capture rewrote the call, and the capture does not show into what. */
        if (write->judgement.rewrite != HG_REWRITE_ACCESS_TIME &&
            write->judgement.rewrite != HG_REWRITE_NOTHING && write->judgement.reason != HG_REASON_TOUCH)
            tell_ledger(write, HG_HISTORY_WRITTEN, NULL);
        break;
    case HG_OUTCOME_FAILED:
        if (hg_stored_history(&write->stored)->tracked)
            tell_ledger(write, HG_HISTORY_REFUSED, NULL);
        if (hg_call_is_passive(call))
            write->judgement = hg_judgement_of(HG_REASON_SERVER_REFUSED);
        break;
    default:
        break;
    }
}

void hg_table_write_deliver(const HgTableWrite *write, HgDelivery delivery)
{
    const HgState *state = next_state(write);
    const HgName *name = write->new_name ? write->new_name : write->name;
    /* A client that gave up on its commit reads the table to learn what became of it. */
    if (!state ||
        (delivery == HG_CLIENT_GONE &&
         (!state->pointer || hg_ledger_find(write->call->ledger, name)->glimpsed != state->pointer)))
        return;
    HgHistoryEvent delivered = hg_stored_event(&write->stored, HG_HISTORY_DELIVERED, state, write->table);
    delivered.cause = cause_of(write);
    /* The server gives a new table a location if it has none, and can move one that is renamed. */
    if (delivered.restorable && !state->pointer && !hg_state_is_view(state))
        delivered.restorable = write->table->location.len && !write->new_name;
    hg_ledger_apply(write->call->ledger, name, &delivered);
}

/* The names of the parameters and fields that the call changes, as HgSlice. */
static GArray *list_changes(const HgTableWrite *write)
{
    GArray *changes = g_array_new(FALSE, FALSE, sizeof(HgSlice));
    if (write->stored.state && write->sent && (write->alter || write->update)) {
        HgDifferences differences = hg_state_differences(write->stored.state, write->sent);
        for (HgDifference difference; hg_differences_next(&differences, &difference);)
            g_array_append_val(changes, difference.name);
    } else if (write->update) {
        for (size_t i = 0; i < write->update->parameters.count; i++)
            g_array_append_val(changes, write->update->parameters.items[i].key);
    }
    if (write->new_name && !hg_slice_equal(write->name->database, write->new_name->database))
        g_array_append_val(changes, HG_LITERAL("dbName"));
    if (write->new_name && !hg_slice_equal(write->name->table, write->new_name->table))
        g_array_append_val(changes, HG_LITERAL("tableName"));
    return changes;
}

static HgExplanation explain(const HgTableWrite *write, const GArray *changes)
{
    return (HgExplanation){
        .judgement = &write->judgement,
        .call = &write->call->message.header,
        .name = write->name,
        .detail = write->detail ? write->detail : write->stored.problem,
        .stored_location = write->stored.state ? write->stored.state->location : HG_NO_SLICE,
        .sent_location = sent_parameter(write, HG_KEY_POINTER),
        .changes = (const HgSlice *)changes->data,
        .change_count = changes->len,
    };
}

char *hg_table_write_refusal(const HgTableWrite *write)
{
    g_autoptr(GArray) changes = list_changes(write);
    HgExplanation explanation = explain(write, changes);
    char guard[HG_ADDRESS_TEXT_MAX];
    if (write->judgement.rule == HG_RULE_REGRESSED) {
        explanation.damage = &hg_stored_history(&write->stored)->regressed;
        explanation.guard = write->call->guard.port ? hg_address_text(&write->call->guard, guard) : NULL;
    }
    return hg_explain_block(&explanation);
}

static void report(const HgTableWrite *write, HgDelivery delivery)
{
    g_autoptr(GArray) changes = list_changes(write);
    HgExplanation explanation = explain(write, changes);
    g_autofree char *reason = hg_explain_reason(&explanation);
    HgRecord record = {
        .renamed_database = write->new_name ? write->new_name->database : HG_NO_SLICE,
        .renamed_table = write->new_name ? write->new_name->table : HG_NO_SLICE,
        .verdict = write->judgement.verdict,
        .rule = write->judgement.rule,
        .reason = hg_slice_of(reason),
        .stored_location = explanation.stored_location,
        .sent_location = explanation.sent_location,
        .previous_location = sent_parameter(write, HG_KEY_PREVIOUS),
        .snapshot = new_snapshot(write),
        .changes = explanation.changes,
        .change_count = explanation.change_count,
        .outcome = write->call->outcome,
        .delivered = delivery == HG_CLIENT_PRESENT,
    };
    hg_report(write->call, write->name, &record);
    hg_report_alert(write->call, write->new_name ? write->new_name : write->name, &write->alert,
                    HG_OUTCOME_APPLIED, NULL);
}

void hg_table_write_finish(HgTableWrite *write, HgDelivery delivery)
{
    /* For a write that passed without the fence, that is the more important fact to record. */
    if (write->call->held_up_by && write->judgement.verdict == HG_VERDICT_PASS) {
        hg_table_write_overrule(write, hg_judgement_of(HG_REASON_FENCE_TIMEOUT), write->call->held_up_by);
        hg_judgement_apply(&write->judgement, HG_ACTION_AUDIT);
    } else if (write->breaks_hold && write->judgement.verdict == HG_VERDICT_PASS) {
        hg_table_write_overrule(write, hg_judgement_of(HG_REASON_HELD), NULL);
        hg_judgement_apply(&write->judgement, HG_ACTION_AUDIT);
    }
    report(write, delivery);
    hg_stored_clear(&write->stored);
    g_clear_pointer(&write->table, hg_table_unref);
    g_clear_pointer(&write->sent, hg_state_unref);
    g_clear_pointer(&write->rewritten, hg_state_unref);
    hg_alert_clear(&write->alert);
    g_free(write);
}
