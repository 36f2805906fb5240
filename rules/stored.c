#include "rules/stored.h"

#include "base/text.h"
#include "thrift/hive/check.h"
#include "thrift/hive/edit.h"
#include "thrift/hive/reply.h"

/* How often a check is repeated because the table changed while it ran. */
#define RECHECKS_MAX 2

/* A restore makes stragglers, whose end asks for another check. Past this, the next call takes over. */
#define MEND_ROUNDS_MAX 8

#define BACK_OFF G_TIME_SPAN_MINUTE

static void set_table(HgStored *stored, const HgTable *table, const HgState *state)
{
    g_clear_pointer(&stored->table, hg_table_unref);
    g_clear_pointer(&stored->state, hg_state_unref);
    stored->table = table ? hg_table_ref(table) : NULL;
    stored->state = state ? hg_state_ref(state) : NULL;
}

void hg_stored_clear(HgStored *stored)
{
    g_assert(!stored->head);
    set_table(stored, NULL, NULL);
    g_free(stored->problem);
}

HgHistoryEvent hg_stored_event(const HgStored *stored, HgHistoryEventKind kind, const HgState *state,
                               const HgTable *table)
{
    const HgCall *call = stored->call;
    return (HgHistoryEvent){
        .kind = kind,
        .state = state,
        .table = table,
        .when = {call->now->wall, call->policy->settle_time, call->policy->head_lifetime},
        .restorable = table && call->policy->restore && call->mode != HG_MODE_REPLAY,
        .passive = hg_call_is_passive(call),
        .stragglers = hg_claim_view(call->claim, stored->name).stragglers,
    };
}

static char *explain_alert(const HgAlert *alert, HgOutcome outcome)
{
    GString *out = g_string_new(NULL);
    if (alert->rule == HG_RULE_REGRESSED)
        g_string_append(out, "The table went back to an earlier state, and lost ");
    else if (alert->rule == HG_RULE_FORKED)
        g_string_append(out, "A commit built on an earlier state, so the table has forked and lost ");
    else if (outcome == HG_OUTCOME_APPLIED)
        g_string_append(out, "A stale copy had replaced the table, and the guard wrote back ");
    else
        g_string_append(out, "A stale copy has replaced the table, and the guard failed to write back ");

    guint count = alert->lost->len;
    if (count == 0)
        g_string_append(out, "its last change");
    else
        hg_text_append(out, hg_slice_of_bytes(g_ptr_array_index(alert->lost, count - 1)));
    if (count > 1)
        g_string_append_printf(out, " and %u commit%s before it", count - 1, count > 2 ? "s" : "");
    g_string_append_c(out, '.');
    return g_string_free(out, FALSE);
}

void hg_report_alert(const HgCall *call, const HgName *name, const HgAlert *alert, HgOutcome outcome,
                     const GArray *changes)
{
    if (!alert->lost)
        return;
    g_autofree HgSlice *lost = g_new(HgSlice, alert->lost->len);
    for (guint i = 0; i < alert->lost->len; i++)
        lost[i] = hg_slice_of_bytes(g_ptr_array_index(alert->lost, i));

    HgSuspect suspects[HG_SUSPECTS_MAX];
    char ips[HG_SUSPECTS_MAX][HG_ADDRESS_TEXT_MAX];
    size_t count = alert->suspects ? alert->suspects->len : 0;
    for (size_t i = 0; i < count; i++) {
        const HgOrigin *origin = &g_array_index(alert->suspects, HgOrigin, i);
        suspects[i] = (HgSuspect){hg_slice_of(hg_address_ip_text(&origin->address, ips[i])),
                                  hg_slice_of_bytes(origin->user),
                                  {origin->method, origin->method_len},
                                  origin->time};
    }

    g_autofree char *reason = explain_alert(alert, outcome);
    HgRecord record = {
        .verdict = HG_VERDICT_ALERT,
        .rule = alert->rule,
        .reason = hg_slice_of(reason),
        .stored_location = hg_slice_of_bytes(alert->stored),
        .sent_location = hg_slice_of_bytes(alert->sent),
        .lost_locations = lost,
        .lost_snapshots = alert->snapshots ? (const void *)alert->snapshots->data : NULL,
        .lost_count = alert->lost->len,
        .changes = changes ? (const HgSlice *)changes->data : NULL,
        .change_count = changes ? changes->len : 0,
        .outcome = outcome,
        .delivered = true,
        .suspects = suspects,
        .suspect_count = count,
    };
    hg_call_report(call, name, &record);
}

/* The guard has followed all its own writes to the table, so somebody else made any change that it shows. */
static void notice_outside_write(const HgStored *stored, const HgHistory *history, const HgHistoryEvent *seen)
{
    const HgCall *call = stored->call;
    HgPointer pointer = seen->state->pointer;
    if (pointer && !hg_history_remembers(history, pointer) && !hg_history_is_past(history, pointer)) {
        const HgLineageEntry *before = hg_lineage_find(&history->lineage, history->pointer);
        HgRecord record = {
            .verdict = HG_VERDICT_PASS,
            .rule = HG_RULE_BYPASSED,
            .reason =
                HG_LITERAL("The table has a " HG_KEY_POINTER " that was not written through the guard."),
            .stored_location = hg_slice_of_bytes(before ? before->location : NULL),
            .sent_location = hg_table_parameter(seen->table, HG_KEY_POINTER),
            .previous_location = hg_table_parameter(seen->table, HG_KEY_PREVIOUS),
            .outcome = HG_OUTCOME_APPLIED,
            .delivered = true,
        };
        hg_call_report(call, stored->name, &record);
    }
    if (seen->table->access_time > history->access_time && hg_history_is_at(history, seen->state) &&
        call->policy->fence == HG_FENCE_AUTO &&
        hg_fence_scope(call->ledger, HG_FENCE_AUTO) != HG_FENCE_ALL_TABLES) {
        hg_fence_widen(call->ledger);
        if (call->hooks->fence_widened)
            call->hooks->fence_widened(stored->name, call->hooks->data);
    }
}

void hg_stored_see(const HgStored *stored, const HgHistoryEvent *seen)
{
    const HgCall *call = stored->call;
    const HgHistory *history = hg_stored_history(stored);
    bool differs = !hg_history_is_at(history, seen->state);
    if (history->tracked && call->mode != HG_MODE_REPLAY &&
        hg_claim_is_undisturbed(call->claim, stored->name))
        notice_outside_write(stored, history, seen);
    if (!seen->raced && differs)
        hg_claim_disturb(call->claim, stored->name);
    g_auto(HgAlert) alert = hg_ledger_apply(stored->call->ledger, stored->name, seen);
    hg_report_alert(call, stored->name, &alert, HG_OUTCOME_APPLIED, NULL);
}

HgStep hg_stored_check(HgStored *stored)
{
    HgCall *call = stored->call;
    HgCheckForm form = call->caller->server_lacks & HG_LACKS_CHECK_REQUEST ? HG_CHECK_FLAT : HG_CHECK_REQUEST;
    hg_claim_begin_check(call->claim, stored->name);
    return hg_call_set_step(call, HG_STEP_ASK, hg_check_call(&call->message.header, stored->name, form));
}

/* Hive 4.0 reads the database's name as a pattern, and so can return namesakes from other databases. */
static const HgTable *find_table(const GPtrArray *tables, const HgName *name)
{
    for (guint i = 1; tables && i < tables->len; i++) {
        g_autoptr(HgName) own = hg_table_name(g_ptr_array_index(tables, i), name);
        if (own && hg_name_equal(own, name))
            return g_ptr_array_index(tables, i);
    }
    return tables && tables->len ? g_ptr_array_index(tables, 0) : NULL;
}

static void take_check(HgStored *stored, const HgMessage *reply, const char *problem)
{
    HgCall *call = stored->call;
    if (!(call->caller->server_lacks & HG_LACKS_CHECK_REQUEST) && hg_reply_is_unknown_method(reply)) {
        call->caller->server_lacks |= HG_LACKS_CHECK_REQUEST;
        return;
    }
    g_autoptr(GPtrArray) tables = hg_reply_read_tables(reply);
    const HgTable *table = find_table(tables, stored->name);
    g_autoptr(HgState) state = table ? hg_state_new(table) : NULL;

    /* If the ledger heard of another state meanwhile, nobody can say which of the two is the later. */
    const HgKnownState *current = hg_history_current(hg_stored_history(stored));
    if (state && current && current->state->digest != state->digest &&
        !hg_claim_is_undisturbed(call->claim, stored->name) && stored->rechecks++ < RECHECKS_MAX)
        return;

    stored->checked = stored->may_restore = true;
    stored->absent = tables && !table;
    set_table(stored, table, state);
    g_clear_pointer(&stored->problem, g_free);
    HgHistoryEvent seen = hg_stored_event(stored, HG_HISTORY_SEEN, state, table);
    /* The server's own text stays out: it may quote a secret, or words that make a client re-send. */
    if (state)
        hg_stored_see(stored, &seen);
    else if (stored->absent)
        stored->problem = g_strdup("the server shows this user no such table");
    else
        stored->problem = g_strdup(problem ? problem : "the server answered with an error");
}

void hg_stored_assume(HgStored *stored)
{
    const HgKnownState *current = hg_history_current(hg_stored_history(stored));
    if (!stored->checked)
        set_table(stored, NULL, current ? current->state : NULL);
}

HgParameter hg_stored_expectation(const HgStored *stored)
{
    /* The guard writes a table of its own making only over one that it has read. */
    g_assert(stored->checked && stored->state);
    if (!stored->call->policy->compare_and_set || !stored->state->pointer)
        return (HgParameter){0};
    return (HgParameter){HG_LITERAL(HG_KEY_POINTER), stored->state->location};
}

bool hg_stored_needs_restore(const HgStored *stored)
{
    if (!stored->call->policy->restore || !stored->checked || !stored->state || !stored->may_restore ||
        stored->refused)
        return false;
    const HgHistory *history = hg_stored_history(stored);
    return hg_watch_can_restore(history) && history->pointer == stored->state->pointer;
}

HgStep hg_stored_restore(HgStored *stored)
{
    HgCall *call = stored->call;
    const HgHistory *history = hg_stored_history(stored);
    g_assert(history->head.bytes && !stored->head);
    g_autoptr(HgTable) head = hg_table_from_bytes(history->head.bytes, history->head.protocol);
    /* The table may have been renamed since, and an override's parameter was never stored. */
    HgTableEdit edit = {.database = stored->name->database,
                        .name = stored->name->table,
                        .set_access_time = true,
                        .access_time = MAX(head->access_time, stored->table->access_time),
                        .parameters = &(HgParameter){HG_LITERAL(HG_KEY_REPLACES), HG_NO_SLICE},
                        .parameter_count = 1};
    stored->head = hg_edit_table(head, &edit);
    stored->may_restore = false;
    stored->restored = hg_watch_restoration(history);
    if (call->policy->fence != HG_FENCE_OFF)
        hg_claim_close(call->claim);
    hg_claim_begin(call->claim, HG_ACTIVITY_RESTORE);
    return hg_call_set_step(call, HG_STEP_ASK,
                            hg_restore_call(&call->message.header, stored->name, stored->head,
                                            hg_stored_expectation(stored), NULL));
}

static void take_restore(HgStored *stored, HgOutcome outcome)
{
    g_autoptr(HgTable) head = g_steal_pointer(&stored->head);
    g_autoptr(HgState) state = hg_state_new(head);
    g_autoptr(GArray) discarded = g_array_new(FALSE, FALSE, sizeof(HgSlice));
    HgDifferences differences = hg_state_differences(stored->state, state);
    for (HgDifference difference; hg_differences_next(&differences, &difference);)
        g_array_append_val(discarded, difference.name);
    hg_report_alert(stored->call, stored->name, &stored->restored, outcome, discarded);
    hg_alert_clear(&stored->restored);

    stored->refused = outcome != HG_OUTCOME_APPLIED;
    if (outcome == HG_OUTCOME_UNKNOWN)
        return;
    if (stored->refused) {
        hg_stored_back_off(stored);
    } else {
        HgHistoryEvent written = hg_stored_event(stored, HG_HISTORY_WRITTEN, state, head);
        written.cause = HG_CAUSE_RESTORE;
        written.previous = state->previous;
        g_auto(HgAlert) alert = hg_ledger_apply(stored->call->ledger, stored->name, &written);
        hg_report_alert(stored->call, stored->name, &alert, HG_OUTCOME_APPLIED, NULL);
        set_table(stored, head, state);
    }
    hg_claim_begin(stored->call->claim, HG_ACTIVITY_LOOK);
}

void hg_stored_take_reply(HgStored *stored, const HgMessage *reply, const char *problem)
{
    if (stored->head)
        take_restore(stored, hg_message_is_success(reply) ? HG_OUTCOME_APPLIED : HG_OUTCOME_FAILED);
    else
        take_check(stored, reply, problem);
}

bool hg_stored_give_up(HgStored *stored)
{
    bool restoring = stored->head;
    if (restoring)
        take_restore(stored, HG_OUTCOME_UNKNOWN);
    return restoring;
}

/* A caller with no user is known by its address. */
static uint64_t back_off_key(const HgStored *stored)
{
    const HgCaller *caller = stored->call->caller;
    HgSlice who = caller->user ? hg_slice_of_bytes(caller->user)
                               : (HgSlice){(const char *)caller->address.ip, sizeof caller->address.ip};
    uint64_t since = (uint64_t)hg_stored_history(stored)->regressed.since;
    return hg_hash_fold(hg_hash_fold(hg_string_hash(who), stored->name->hash), since);
}

bool hg_stored_is_backing_off(const HgStored *stored)
{
    return hg_scheduler_is_backing_off(stored->call->waiter.scheduler, back_off_key(stored));
}

void hg_stored_back_off(const HgStored *stored)
{
    hg_scheduler_back_off(stored->call->waiter.scheduler, back_off_key(stored), BACK_OFF);
}

HgMend *hg_mend_new(HgCall *call, GPtrArray *names, bool due)
{
    HgMend mend = {g_ptr_array_ref(names), due, .stored.call = call};
    return g_memdup2(&mend, sizeof mend);
}

bool hg_mend_free(HgMend *mend)
{
    bool restoring = hg_stored_give_up(&mend->stored);
    hg_stored_clear(&mend->stored);
    g_ptr_array_unref(mend->names);
    g_free(mend);
    return restoring;
}

static bool take_next_table(HgMend *mend)
{
    HgStored *stored = &mend->stored;
    size_t count = mend->names->len;
    hg_stored_clear(stored);
    *stored = (HgStored){.call = stored->call};
    for (; !stored->name && mend->visits < MEND_ROUNDS_MAX * count; mend->visits++) {
        const HgName *name = mend->names->pdata[mend->visits % count];
        if ((mend->due && mend->visits < count) || hg_claim_view(stored->call->claim, name).unchecked)
            stored->name = name;
    }
    return stored->name;
}

bool hg_mend_step(HgMend *mend)
{
    HgStored *stored = &mend->stored;
    if (hg_stored_needs_restore(stored) && !hg_stored_is_backing_off(stored) &&
        hg_call_may_write(stored->call)) {
        hg_stored_restore(stored);
        return true;
    }
    if ((!stored->name || stored->checked) && !take_next_table(mend))
        return false;
    /* A read that got in now could take the stale copy, and write it back after the restore. */
    if (stored->call->policy->fence != HG_FENCE_OFF)
        hg_claim_close(stored->call->claim);
    hg_stored_check(stored);
    return true;
}
