#include "rules/write.h"

#include "rules/explain.h"
#include "thrift/hive/reply.h"

/* What a write waits for, or last waited for. hg_write_step says how each wait goes on. */
typedef enum {
    PHASE_LOCKING,         /* the write locks of its tables */
    PHASE_AWAITING_LEADER, /* the driver's leave to write */
    PHASE_CHECKING,        /* the reply to a check or a restore */
    PHASE_DRAINING,        /* the read locks, until they end or are fence-wait old */
    PHASE_SENT,            /* the reply, which is the client's */
    PHASE_SENT_GUARDED,    /* the reply to a rewrite under the guard's own compare-and-set */
    PHASE_ANSWERED,        /* nothing: the guard answered, and the client's call never went out */
    PHASE_MENDING,         /* its records are written, and it sees to what stragglers have done */
} Phase;

struct HgWriteCall {
    HgCall *call;
    Phase phase;
    HgAlter alter;    /* zeroed unless the call is an alter that could be read */
    GArray *updates;  /* HgParameterUpdate, for update_table_params */
    GPtrArray *names; /* of its tables, and then a rename's new one; borrowed */
    HgTableWrite *tables;
    size_t count;
    size_t checked;     /* the tables before this one need no further check or restore */
    HgVerdict enforced; /* by the guard that captured a passive write */
    bool is_news;       /* its success tells the client that a table has changed */
    HgMend *mend;
};

static HgStep check(HgWriteCall *write);

bool hg_write_covers(const HgMethod *method)
{
    return method->kind == HG_METHOD_ALTER || method->kind == HG_METHOD_UPDATE_PARAMS ||
           method->kind == HG_METHOD_CREATE || method->kind == HG_METHOD_DROP;
}

HgWriteCall *hg_write_begin(HgCall *call)
{
    HgWriteCall *write = g_new0(HgWriteCall, 1);
    const HgMessage *message = &call->message;
    write->call = call;
    if (hg_call_kind(call) == HG_METHOD_UPDATE_PARAMS)
        write->updates = hg_call_read_updates(message);
    bool updates = write->updates && write->updates->len;
    bool alters = hg_call_kind(call) == HG_METHOD_ALTER && hg_call_read_alter(message, &write->alter);
    write->count = updates ? write->updates->len : alters ? 1 : message->names ? message->names->len : 0;

    write->tables = g_new(HgTableWrite, write->count);
    write->names = g_ptr_array_new();
    for (size_t i = 0; i < write->count; i++) {
        const HgParameterUpdate *update =
            updates ? &g_array_index(write->updates, HgParameterUpdate, i) : NULL;
        HgName *name = update ? update->name : alters ? write->alter.name : message->names->pdata[i];
        write->tables[i] = hg_table_write_make(call, name, alters ? &write->alter : NULL, update);
        g_ptr_array_add(write->names, name);
    }
    if (alters && write->tables[0].new_name)
        g_ptr_array_add(write->names, write->alter.new_name);
    hg_call_claim(call, HG_CLAIM_WRITE, (HgName **)write->names->pdata, write->names->len);
    return write;
}

void hg_write_announce(const HgWriteCall *write)
{
    for (size_t i = 0; i < write->count; i++)
        hg_table_write_announce(&write->tables[i]);
}

static bool is_sent(const HgWriteCall *write)
{
    return write->phase == PHASE_SENT || write->phase == PHASE_SENT_GUARDED;
}

static void overrule_all(HgWriteCall *write, HgReason reason)
{
    for (size_t i = 0; i < write->count; i++)
        write->tables[i].judgement = hg_judgement_of(reason);
}

static void forget_checks(HgWriteCall *write)
{
    overrule_all(write, HG_REASON_UNSENT);
    for (size_t i = 0; i < write->count; i++)
        write->tables[i].stored.checked = false;
    write->checked = 0;
}

static HgStep answer(HgWriteCall *write, HgOutcome outcome, GBytes *reply)
{
    g_assert(!is_sent(write));
    write->phase = PHASE_ANSWERED;
    write->call->outcome = outcome;
    return hg_call_set_step(write->call, HG_STEP_ANSWER, reply);
}

static HgStep refuse(HgWriteCall *write, const HgTableWrite *blocked)
{
    g_autofree char *text = hg_explain_block(blocked);
    return answer(write, HG_OUTCOME_REFUSED, hg_reply_refusal(&write->call->message.header, text));
}

static HgStep block(HgWriteCall *write, HgReason reason)
{
    overrule_all(write, reason);
    return refuse(write, &write->tables[0]);
}

/* A call that is not whole cannot be refused, and one with no table writes nothing. */
static bool may_write(HgWriteCall *write)
{
    return !write->call->message.whole || !write->count || hg_call_may_write(write->call);
}

/* Waits for at most `longest`, or skips a touch that has waited enough. False after fence-timeout. */
static bool wait_or_skip(HgWriteCall *write, int64_t longest)
{
    HgCall *call = write->call;
    int64_t waited = hg_waiter_total(&call->waiter);
    int64_t patience = hg_call_patience(call);
    if (waited >= patience && write->count && hg_table_write_skip(&write->tables[0])) {
        hg_waiter_cancel(&call->waiter);
        answer(write, HG_OUTCOME_SKIPPED, hg_reply_success(&call->message.header));
        return true;
    }
    int64_t limit = waited < patience ? patience : call->policy->fence_timeout;
    return hg_call_wait(call, waited + MIN(limit - waited, longest));
}

/* Reads go on meanwhile, so the checks will be out of date. */
static HgStep wait_for_leader(HgWriteCall *write)
{
    write->phase = PHASE_AWAITING_LEADER;
    hg_claim_release(write->call->claim);
    forget_checks(write);
    return wait_or_skip(write, HG_NEVER) ? write->call->step : block(write, HG_REASON_NO_LEADER);
}

/* After fence-timeout the write is blocked. If the policy only audits that, it goes on with `held_up_by` set,
 * and asks the fence for nothing more. */
static HgStep wait_for_fence(HgWriteCall *write, Phase phase, int64_t longest)
{
    HgCall *call = write->call;
    write->phase = phase;
    if (wait_or_skip(write, longest))
        return call->step;
    if (!may_write(write))
        return block(write, HG_REASON_NO_LEADER);

    hg_call_blame(call);
    for (size_t i = 0; call->message.whole && i < write->count; i++) {
        if (hg_table_write_action(&write->tables[i], HG_RULE_FENCE_TIMEOUT) != HG_ACTION_AUDIT)
            return block(write, HG_REASON_FENCE_TIMEOUT);
    }
    hg_claim_push_through(call->claim);
    return hg_write_step(write);
}

static HgStep send_now(HgWriteCall *write, Phase phase, GBytes *edited)
{
    bool changes = false;
    for (size_t i = 0; i < write->count && !hg_call_is_passive(write->call); i++)
        changes |= hg_table_write_changes_table(&write->tables[i]);
    /* The guard never sends a write twice, nor on a check from before a wait. */
    g_assert(write->phase == PHASE_CHECKING || hg_call_is_passive(write->call));
    write->phase = phase;
    write->is_news |= changes;
    hg_claim_begin(write->call->claim, changes ? HG_ACTIVITY_CHANGE : HG_ACTIVITY_WRITE);
    return hg_call_set_step(write->call, edited ? HG_STEP_SEND : HG_STEP_FORWARD, edited);
}

static HgStep send_judged(HgWriteCall *write)
{
    HgCall *call = write->call;
    bool needs_drain = false;
    for (size_t i = 0; i < write->count; i++) {
        g_assert(write->tables[i].judgement.verdict != HG_VERDICT_BLOCK);
        needs_drain |= hg_table_write_needs_drain(&write->tables[i]);
    }
    int64_t left =
        needs_drain && !call->held_up_by ? hg_claim_drain(call->claim, call->policy->fence_wait) : 0;
    if (left)
        return wait_for_fence(write, PHASE_DRAINING, left);
    /* Those reads may have changed the table, and so may a write that went round the guard. */
    if (write->phase == PHASE_DRAINING) {
        forget_checks(write);
        return check(write);
    }

    if (!may_write(write))
        return wait_for_leader(write);
    if (!write->alter.table)
        return send_now(write, PHASE_SENT, NULL);
    bool guarded = write->tables[0].rewritten && call->policy->compare_and_set;
    return send_now(write, guarded ? PHASE_SENT_GUARDED : PHASE_SENT,
                    hg_table_write_edit_alter(&write->tables[0]));
}

static HgStep judge(HgWriteCall *write)
{
    const HgTableWrite *blocked = NULL;
    size_t needless = 0; /* rewrites that would change nothing */
    for (size_t i = 0; i < write->count; i++) {
        HgTableWrite *table = &write->tables[i];
        hg_table_write_judge(table);
        if (table->judgement.verdict == HG_VERDICT_BLOCK && !blocked)
            blocked = table;
        write->is_news |= table->judgement.reason == HG_REASON_RESENT;
        needless += table->judgement.verdict == HG_VERDICT_REWRITE && !table->rewritten;
    }
    if (needless && needless == write->count)
        return answer(write, HG_OUTCOME_SKIPPED, hg_reply_success(&write->call->message.header));

    /* A batch cannot be sent in part: one block stops all of it, and else its needless parts go too. */
    for (size_t i = 0; i < write->count; i++) {
        HgJudgement *judgement = &write->tables[i].judgement;
        if (blocked && judgement->verdict != HG_VERDICT_BLOCK)
            *judgement = hg_judgement_of(HG_REASON_OTHER_TABLE);
        else if (!blocked && needless)
            judgement->verdict = HG_VERDICT_PASS;
    }
    return blocked ? refuse(write, blocked) : send_judged(write);
}

static HgStep check(HgWriteCall *write)
{
    if (!may_write(write))
        return wait_for_leader(write);
    write->phase = PHASE_CHECKING;
    for (; write->checked < write->count; write->checked++) {
        HgTableWrite *table = &write->tables[write->checked];
        if (hg_table_write_needs_check(table))
            return hg_stored_check(&table->stored);
        if (hg_table_write_needs_restore(table))
            return hg_stored_restore(&table->stored);
    }
    return judge(write);
}

static HgStep lock(HgWriteCall *write)
{
    if (hg_call_is_passive(write->call))
        return send_now(write, PHASE_SENT, NULL);
    if (!write->call->held_up_by && !hg_claim_lock(write->call->claim))
        return wait_for_fence(write, PHASE_LOCKING, HG_NEVER);
    if (write->count && !write->call->has_waited && !write->call->held_up_by)
        hg_table_write_spare_check(&write->tables[0]);
    return check(write);
}

HgStep hg_write_step(HgWriteCall *write)
{
    switch (write->phase) {
    case PHASE_LOCKING:
        return lock(write);
    case PHASE_AWAITING_LEADER:
    case PHASE_CHECKING:
        return check(write);
    case PHASE_DRAINING:
        return send_judged(write);
    case PHASE_MENDING:
        return hg_mend_step(write->mend) ? write->call->step
                                         : hg_call_set_step(write->call, HG_STEP_RELEASE, NULL);
    default:
        g_assert_not_reached();
    }
}

HgReplyUse hg_write_reply_begins(const HgWriteCall *write)
{
    return write->phase == PHASE_SENT_GUARDED ? HG_REPLY_TAKE : HG_REPLY_RELAY;
}

/* If the guard's own compare-and-set fails, the server's conflict text would make the client delete a file
 * that was once current. */
static void take_guarded_reply(HgCall *call, const HgMessage *reply)
{
    static const char refusal[] =
        "hms-guard: a write that went round the guard changed the table during this "
        "call. Nothing was written; try again.";
    HgSlice error = hg_reply_error_text(reply);
    if (error.len && memmem(error.data, error.len, HG_CONFLICT_OPENING, strlen(HG_CONFLICT_OPENING)))
        hg_call_set_step(call, HG_STEP_ANSWER, hg_reply_refusal(&call->message.header, refusal));
    else if (hg_message_is_success(reply) && !reply->whole)
        hg_call_set_step(call, HG_STEP_ANSWER, hg_reply_success(&call->message.header));
    else
        hg_call_pass_on(call, reply, NULL);
}

/* The write was sent, and no more will be learnt of its outcome. */
static void settle(HgWriteCall *write)
{
    HgCall *call = write->call;
    if (write->enforced == HG_VERDICT_BLOCK)
        call->outcome = HG_OUTCOME_REFUSED;
    else if (write->enforced == HG_VERDICT_REWRITE && call->outcome == HG_OUTCOME_APPLIED)
        call->outcome = HG_OUTCOME_SKIPPED;
    for (size_t i = 0; i < write->count; i++)
        hg_table_write_settle(&write->tables[i]);
}

void hg_write_reply(HgWriteCall *write, const HgMessage *reply, const char *problem)
{
    if (write->phase == PHASE_MENDING) {
        hg_stored_take_reply(&write->mend->stored, reply, problem);
    } else if (write->phase == PHASE_CHECKING) {
        hg_stored_take_reply(&write->tables[write->checked].stored, reply, problem);
    } else {
        g_assert(is_sent(write));
        if (write->phase == PHASE_SENT_GUARDED)
            take_guarded_reply(write->call, reply);
        settle(write);
    }
}

HgVerdict hg_write_verdict(const HgWriteCall *write)
{
    if (!write->count || hg_call_is_passive(write->call))
        return HG_VERDICT_PASS;
    const HgJudgement *judgement = &write->tables[0].judgement;
    return judgement->reason == HG_REASON_TOUCH_SKIPPED ? HG_VERDICT_REWRITE : judgement->verdict;
}

bool hg_write_acknowledges_change(const HgWriteCall *write)
{
    HgOutcome outcome = write->call->outcome;
    return write->is_news && (outcome == HG_OUTCOME_APPLIED || outcome == HG_OUTCOME_SKIPPED);
}

void hg_write_set_enforced(HgWriteCall *write, HgVerdict verdict)
{
    write->enforced = verdict;
}

/* Makes the head, and writes the records. */
static void conclude(HgWriteCall *write, HgDelivery delivery)
{
    const HgCall *call = write->call;
    if (!is_sent(write) && write->phase != PHASE_ANSWERED)
        overrule_all(write, HG_REASON_UNSENT);
    for (size_t i = 0; i < write->count && call->outcome == HG_OUTCOME_APPLIED; i++)
        hg_table_write_deliver(&write->tables[i], delivery);

    if (!write->count) {
        HgRecord record = {.rule = HG_RULE_UNCHECKED,
                           .reason = HG_LITERAL("The call names no table."),
                           .outcome = call->outcome,
                           .delivered = delivery == HG_CLIENT_PRESENT};
        hg_call_report(call, NULL, &record);
    }
    for (size_t i = 0; i < write->count; i++)
        hg_explain_write(&write->tables[i], delivery);
}

/* A new table is looked at before its stragglers end, since the server fills in much of it. */
bool hg_write_has_more(const HgWriteCall *write)
{
    bool more = false;
    for (guint i = 0; i < write->names->len; i++) {
        HgGateView gate = hg_claim_view(write->call->claim, write->names->pdata[i]);
        more |= hg_call_kind(write->call) == HG_METHOD_CREATE ? gate.stragglers : gate.unchecked;
    }
    return more && hg_claim_has_write_locks(write->call->claim);
}

void hg_write_go_on(HgWriteCall *write, HgDelivery delivery)
{
    conclude(write, delivery);
    write->mend = hg_mend_new(write->call, write->names, hg_call_kind(write->call) == HG_METHOD_CREATE);
    write->phase = PHASE_MENDING;
}

bool hg_write_finish(HgWriteCall *write, HgDelivery delivery)
{
    HgCall *call = write->call;
    bool unanswered = call->awaits_reply;
    if (write->phase == PHASE_MENDING) {
        unanswered = hg_mend_free(write->mend);
    } else {
        if (unanswered && write->phase == PHASE_CHECKING)
            unanswered = hg_stored_give_up(&write->tables[write->checked].stored);
        else if (unanswered)
            settle(write);
        conclude(write, delivery);
    }
    for (size_t i = 0; i < write->count; i++)
        hg_table_write_clear(&write->tables[i]);
    g_ptr_array_unref(write->names);
    g_free(write->tables);
    g_clear_pointer(&write->updates, g_array_unref);
    hg_alter_clear(&write->alter);
    g_free(write);
    return unanswered && !hg_call_is_passive(call);
}
