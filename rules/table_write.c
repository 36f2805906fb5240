#include "rules/table_write.h"

#include "thrift/hive/edit.h"

#define CONTEXT_OVERRIDE "MANUAL_ICEBERG_METADATA_LOCATION_CHANGE"
#define CONTEXT_ROLLBACK "initialize_rollback_migration"

/* How old a read may be, from its start, and still stand in for a check. */
#define JUST_READ (100 * G_TIME_SPAN_MILLISECOND)

HgTableWrite hg_table_write_make(HgCall *call, const HgName *name, const HgAlter *alter,
                                 const HgParameterUpdate *update)
{
    const HgHistory *history = hg_ledger_find(call->ledger, name);
    HgTable *table = alter ? hg_table_ref(alter->table) : NULL;
    if (hg_call_kind(call) == HG_METHOD_CREATE)
        table = hg_call_read_create(&call->message);
    return (HgTableWrite){
        .call = call,
        .name = name,
        .new_name = alter && !hg_name_equal(name, alter->new_name) ? alter->new_name : NULL,
        .alter = alter,
        .update = update,
        .stored = {.call = call, .name = name},
        .table = table,
        .sent = table ? hg_state_new(table) : NULL,
        .access_time_seen = history->count ? history->access_time : INT32_MAX,
        .judgement = hg_judgement_of(HG_REASON_UNSENT),
    };
}

void hg_table_write_clear(HgTableWrite *write)
{
    hg_stored_clear(&write->stored);
    g_clear_pointer(&write->table, hg_table_unref);
    g_clear_pointer(&write->sent, hg_state_unref);
    g_clear_pointer(&write->rewritten, hg_state_unref);
    hg_alert_clear(&write->alert);
}

HgAction hg_table_write_action(const HgTableWrite *write, HgRule rule)
{
    return hg_policy_action(write->call->policy, rule, write->name, &write->call->caller->address);
}

HgSlice hg_table_write_parameter(const HgTableWrite *write, const char *key)
{
    if (write->update)
        return hg_parameters_get(&write->update->parameters, hg_slice_of(key));
    const HgTable *table = write->alter ? write->alter->table : write->table;
    return table ? hg_table_parameter(table, key) : HG_NO_SLICE;
}

static HgPointer sent_pointer(const HgTableWrite *write, const char *key)
{
    return hg_pointer_of(hg_table_write_parameter(write, key));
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
    return write->alter &&
           hg_slice_is_word(hg_parameters_get(&write->alter->context, hg_slice_of(key)), "true");
}

static bool carries_override(const HgTableWrite *write)
{
    HgSlice replaces = hg_table_write_parameter(write, HG_KEY_REPLACES);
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

/* What the connection has just read of this table, or NULL. */
static const HgState *copy_read(const HgTableWrite *write)
{
    const HgCopy *copy = &write->call->copy;
    return copy->name && hg_name_equal(copy->name, write->name) ? copy->state : NULL;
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
        .copy = copy_read(write),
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
        announcement.may_override = facts.override || hg_table_write_parameter(write, HG_KEY_REPLACES).data ||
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
    const HgStored *stored = &write->stored;
    HgJudgement *judgement = &write->judgement;
    if (hg_call_is_passive(write->call) || !can_move_pointer(write) || !stored->state ||
        judgement->rule == HG_RULE_DELIBERATE || !hg_history_is_held(hg_stored_history(stored)))
        return;
    bool passes = judgement->verdict == HG_VERDICT_PASS;
    bool commits = write->sent->pointer != stored->state->pointer &&
                   (passes || judgement->reason == HG_REASON_CONFLICT || judgement->reason == HG_REASON_FORK);
    if (!commits && (!stored->refused || hg_judge_is_mere_touch(&write->facts)))
        return;
    if (hg_table_write_action(write, HG_RULE_REGRESSED) == HG_ACTION_AUDIT)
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
        hg_judgement_apply(judgement, hg_table_write_action(write, judgement->rule));
    write->breaks_hold = false;
    apply_hold(write);
    /* Its table was read before the commit that has landed since, and no action or rewrite can mend that. */
    if (context_says(write, HG_CONTEXT_REPAIR) && !write->facts.override && !hg_call_is_passive(call))
        *judgement = hg_judgement_of(write->stored.state ? HG_REASON_CONFLICT : HG_REASON_UNCHECKED_POINTER);
}

/* Whether the connection's last call has read the table, under a Hive lock, so lately that a check would show
 * the same. Only a writer that ignores both the guard and that lock can have come between. */
static bool was_just_read(const HgTableWrite *write)
{
    const HgCall *call = write->call;
    const HgCopy *copy = &call->copy;
    int64_t now = call->now->steady;
    if (!copy->lock || !copy_read(write) || now - copy->began >= JUST_READ)
        return false;
    const HgHistory *history = hg_stored_history(&write->stored);
    return hg_locks_held_by(call->locks, &call->caller->address, write->name, now) == copy->lock &&
           hg_claim_is_undisturbed_since(call->claim, write->name, copy->ended) &&
           hg_history_is_at(history, copy->state) && !history->regression;
}

void hg_table_write_spare_check(HgTableWrite *write)
{
    if (!write->alter || !was_just_read(write))
        return;
    HgTableWrite trial = *write;
    trial.stored.state = write->call->copy.state;
    trial.stored.checked = true;
    decide(&trial);
    /* The copy is only hashes, which leave out some parameters that a compare-and-set could name. */
    if (trial.judgement.rule != HG_RULE_COMMIT || trial.judgement.verdict != HG_VERDICT_PASS ||
        hg_case_expects_other_key(&trial.facts))
        return;
    write->stored.state = hg_state_ref(trial.stored.state);
    write->stored.checked = true;
}

/* Adds each parameter in which the call differs from `base`, unless the stored table already has it so. */
static void carry_parameters(const HgTableWrite *write, const HgState *base, bool removals, GArray *edits)
{
    HgDifferences differences = hg_state_differences(base, write->sent);
    for (HgDifference difference; hg_differences_next(&differences, &difference);) {
        if (difference.part != HG_PART_COUNT || (!difference.after && !removals))
            continue;
        HgParameter edit = {difference.name,
                            hg_parameters_get(&write->alter->table->parameters, difference.name)};
        if (!hg_slice_equal(edit.value, hg_parameters_get(&write->stored.table->parameters, edit.key)))
            g_array_append_val(edits, edit);
    }
}

/* Fills `fields`, which has room for two, and returns how many it took. */
static size_t carry_owner(const HgTableWrite *write, HgField *fields)
{
    const HgTable *from = write->alter->table;
    const uint64_t *base = write->judgement.base->shape.parts;
    const uint64_t *sent = write->sent->shape.parts;
    const uint64_t *now = write->stored.state->shape.parts;
    /* A Hive 2 client sends no type, which alone changes nothing. */
    HgField type = hg_shape_owner_type(from);
    bool typed = type.value.type != HG_TYPE_NONE;
    if (sent[HG_PART_OWNER] == base[HG_PART_OWNER] &&
        (!typed || sent[HG_PART_OWNER_TYPE] == base[HG_PART_OWNER_TYPE]))
        return 0;

    size_t count = 0;
    if (sent[HG_PART_OWNER] != now[HG_PART_OWNER])
        fields[count++] = (HgField){HG_TABLE_OWNER, from->fields[HG_TABLE_OWNER]};
    if (sent[HG_PART_OWNER_TYPE] != now[HG_PART_OWNER_TYPE])
        fields[count++] = typed ? type : (HgField){hg_shape_owner_type(write->stored.table).id, HG_NO_VALUE};
    return count;
}

/* The stored table with what the judgement takes over from the alter, or NULL if that changes nothing. */
static HgTable *rewrite(const HgTableWrite *write)
{
    const HgTable *from = write->alter->table;
    g_autoptr(GArray) parameters = g_array_new(FALSE, FALSE, sizeof(HgParameter));
    HgField fields[2];
    HgTableEdit edit = {
        .set_access_time = from->access_time > MAX(write->stored.table->access_time, 0),
        .access_time = from->access_time,
        .fields = fields,
    };

    if (write->judgement.rewrite == HG_REWRITE_PARAMETERS)
        carry_parameters(write, write->stored.state, false, parameters);
    if (write->judgement.rewrite == HG_REWRITE_DIFFERENCES) {
        carry_parameters(write, write->judgement.base, true, parameters);
        edit.field_count = carry_owner(write, fields);
        if (write->new_name) {
            edit.database = from->database;
            edit.name = from->name;
        }
    }
    edit.parameters = (const HgParameter *)parameters->data;
    edit.parameter_count = parameters->len;
    bool changes = edit.set_access_time || edit.parameter_count || edit.field_count || edit.name.data;
    return changes ? hg_edit_table(write->stored.table, &edit) : NULL;
}

void hg_table_write_judge(HgTableWrite *write)
{
    HgJudgement *judgement = &write->judgement;
    hg_stored_assume(&write->stored);
    decide(write);

    bool rewrites = judgement->verdict == HG_VERDICT_REWRITE && judgement->rewrite != HG_REWRITE_NOTHING;
    if (rewrites && write->update)
        judgement->verdict = HG_VERDICT_BLOCK;
    if (write->alter && !hg_call_is_passive(write->call)) {
        HgTable *table = rewrites ? rewrite(write) : NULL;
        hg_table_unref(write->table);
        g_clear_pointer(&write->rewritten, hg_state_unref);
        write->table = table ? table : hg_table_ref(write->alter->table);
        write->rewritten = table ? hg_state_new(table) : NULL;
    }
}

bool hg_table_write_skip(HgTableWrite *write)
{
    /* Only a check can tell whether the override's parameter matches. */
    if (!write->alter || hg_table_write_parameter(write, HG_KEY_REPLACES).data ||
        hg_table_write_action(write, HG_RULE_TOUCH) == HG_ACTION_BLOCK)
        return false;
    hg_stored_assume(&write->stored);
    HgCase facts = gather_facts(write, hg_stored_history(&write->stored));
    /* The touches that went before it do not make it less of one. */
    facts.access_time_seen = MIN(facts.access_time_seen, write->access_time_seen);
    if (!hg_judge_is_mere_touch(&facts))
        return false;
    write->breaks_hold = false;
    write->judgement = hg_judgement_of(HG_REASON_TOUCH_SKIPPED);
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
    if (scope == HG_FENCE_ALL_TABLES || hg_table_write_parameter(write, HG_KEY_POINTER).len)
        return true;
    if (stored)
        return stored->pointer;
    /* A table that nobody has seen may have a pointer. */
    return hg_call_kind(write->call) != HG_METHOD_CREATE && !write->stored.absent;
}

GBytes *hg_table_write_edit_alter(const HgTableWrite *write)
{
    const HgMessage *alter = &write->call->message;
    if (!write->rewritten)
        return hg_table_write_parameter(write, HG_KEY_REPLACES).data
                   ? hg_edit_alter_without(alter, HG_KEY_REPLACES)
                   : NULL;
    HgParameter expected = hg_stored_expectation(&write->stored);
    HgAlterEdit edit = {write->table, .drop_expectation = true, .expected = {expected.key, expected.value},
                        .keep_statistics = true};
    return hg_edit_alter(alter, &edit);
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

/* An echo has the stored id, and a rollback the stored count. */
HgSnapshot hg_table_write_snapshot(const HgTableWrite *write)
{
    bool is_new = write->alter && write->sent && write->stored.state &&
                  write->sent->pointer != write->stored.state->pointer &&
                  write->judgement.rule != HG_RULE_STALE_POINTER &&
                  changes_parameter(write, HG_KEY_SNAPSHOT_ID) &&
                  (changes_parameter(write, HG_KEY_SNAPSHOT_COUNT) ||
                   !hg_table_write_parameter(write, HG_KEY_SNAPSHOT_COUNT).data);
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
    event.snapshot = hg_table_write_snapshot(write);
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
