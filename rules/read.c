#include "rules/read.h"

#include "rules/stored.h"
#include "thrift/hive/bridge.h"
#include "thrift/hive/call.h"
#include "thrift/hive/reply.h"

/* The first picks the processor's widest instructions when the program runs. */
#ifdef HG_HAVE_XXH_DISPATCH
#include <xxh_x86dispatch.h>
#else
#include <xxhash.h>
#endif

#define USER_MAX 256

/* Of a longer list, the ledger learns only the first tables. */
#define LISTED_TABLES_MAX 10000

/* A listener can spoil the repeated read too. */
#define REPEATS_MAX 3

/* In both forms of get_table_objects_by_name. */
enum {
    FIELD_REQUEST = 1,
    FIELD_TABLE_NAMES = 2,
};

static bool has_ledger(const HgCall *call)
{
    return call->policy->ledger_size && call->policy->ledger_states;
}

/* The guard's own calls name a catalog only if the client's did. */
static HgName *name_in(const HgName *database, HgSlice table)
{
    if (database->catalog_given)
        return hg_name_new(database->catalog, database->database, table);
    g_autoptr(HgName) name = hg_name_new(HG_NO_SLICE, database->database, table);
    return hg_name_with_default(name, database->catalog);
}

/* Such a call takes no read lock. Its claim only tells it whether a write overlaps it. */
static void claim_listed_tables(HgCall *call, const HgName *database)
{
    HgValue arguments = hg_message_body(&call->message);
    HgValue request = hg_value_field(arguments, FIELD_REQUEST, HG_TYPE_STRUCT);
    HgValue list =
        hg_value_field(request.type == HG_TYPE_STRUCT ? request : arguments, FIELD_TABLE_NAMES, HG_TYPE_LIST);
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func((GDestroyNotify)hg_name_unref);
    HgCursor cursor = hg_value_elements(list);
    for (HgValue table; names->len < LISTED_TABLES_MAX && hg_cursor_next(&cursor, &table);)
        g_ptr_array_add(names, name_in(database, hg_value_string(table)));
    if (names->len)
        hg_call_claim(call, HG_CLAIM_READ, (HgName **)names->pdata, names->len);
}

HgReadCall hg_read_begin(HgCall *call)
{
    const HgMessage *message = &call->message;
    const HgName *name = hg_call_name(call);
    if (name && (message->header.method->flags & HG_METHOD_FENCED))
        hg_call_claim(call, HG_CLAIM_READ, (HgName **)message->names->pdata, message->names->len);
    else if (name && hg_call_kind(call) == HG_METHOD_GET_TABLES && has_ledger(call) &&
             !hg_call_is_projected(message))
        claim_listed_tables(call, name);

    HgReadCall read = {.call = call};
    if (name && hg_call_kind(call) == HG_METHOD_GET_TABLE && !hg_call_is_passive(call))
        read.lock = hg_locks_held_by(call->locks, &call->caller->address, name, call->now->steady);
    /* Another guard may have a write in the server, which this one's fence does not see. */
    if (read.lock && !hg_call_may_write(call))
        read.lock = 0;
    return read;
}

static bool needs_read_lock(const HgCall *call)
{
    return call->claim && (call->message.header.method->flags & HG_METHOD_FENCED) &&
           !hg_call_is_passive(call) && call->policy->fence != HG_FENCE_OFF;
}

static bool may_bridge(const HgCall *call)
{
    return call->policy->bridge && !hg_call_is_passive(call) && call->message.whole &&
           hg_bridge_covers(call->message.header.method);
}

/* The bit of `server_lacks` for a call that the bridge covers. */
static unsigned method_bit(const HgCall *call)
{
    return hg_call_kind(call) == HG_METHOD_GET_TABLE ? HG_LACKS_GET_TABLE : HG_LACKS_GET_TABLES;
}

static HgStep send_read(HgReadCall *read)
{
    HgCall *call = read->call;
    if (needs_read_lock(call) && !hg_claim_lock(call->claim)) {
        if (!read->repeats && hg_call_wait(call, hg_call_patience(call)))
            return call->step;
        if (!read->repeats && hg_waiter_total(&call->waiter) >= call->policy->fence_timeout)
            hg_call_blame(call);
        hg_claim_push_through(call->claim);
    }
    bool fenced = call->message.header.method->flags & HG_METHOD_FENCED;
    if (call->claim)
        hg_claim_begin(call->claim, fenced ? HG_ACTIVITY_READ : HG_ACTIVITY_LOOK);

    GBytes *bridged = NULL;
    if ((call->caller->server_lacks & method_bit(call)) && may_bridge(call))
        bridged = hg_bridge_call(&call->message);
    return hg_call_set_step(call, bridged ? HG_STEP_SEND : HG_STEP_FORWARD, bridged);
}

static HgStored stored_named(const HgReadCall *read, const HgName *name)
{
    return (HgStored){.call = read->call, .name = name};
}

bool hg_read_has_more(const HgReadCall *read)
{
    return read->stale || (read->call->claim && hg_claim_is_straggler(read->call->claim));
}

void hg_read_go_on(HgReadCall *read, HgDelivery delivery)
{
    HgCall *call = read->call;
    g_autoptr(GPtrArray) names = read->stale ? g_ptr_array_ref(read->stale) : g_ptr_array_new();
    /* A straggler leaves the check to whoever has the write lock. */
    for (guint i = 0; !read->stale && i < call->message.names->len; i++) {
        HgGateView gate = hg_claim_view(call->claim, call->message.names->pdata[i]);
        if (gate.unchecked && !gate.has_writer)
            g_ptr_array_add(names, call->message.names->pdata[i]);
    }
    read->mend = hg_mend_new(call, names, true);
    if (delivery == HG_CLIENT_GONE)
        read->repeats = REPEATS_MAX;

    HgOrigin origin = hg_call_origin(call);
    read->read_claim = call->claim;
    call->claim = hg_claim_new(call->fence, HG_CLAIM_WRITE, (HgName **)names->pdata, names->len, &origin,
                               &call->waiter);
}

/* Gives up the write lock, and repeats the read if the client would then get a better answer. */
static HgStep end_mend(HgReadCall *read, bool timed_out)
{
    HgCall *call = read->call;
    g_autoptr(GPtrArray) stale = g_steal_pointer(&read->stale);
    hg_mend_free(g_steal_pointer(&read->mend));
    hg_claim_free(call->claim);
    call->claim = g_steal_pointer(&read->read_claim);

    bool mended = false;
    for (guint i = 0; stale && i < stale->len; i++) {
        HgStored stored = stored_named(read, stale->pdata[i]);
        if (!hg_stored_history(&stored)->regression)
            mended = true;
        else if (timed_out)
            hg_stored_back_off(&stored);
    }
    if (!mended || read->repeats++ >= REPEATS_MAX)
        return hg_call_set_step(call, HG_STEP_RELEASE, NULL);
    call->replied = false;
    return send_read(read);
}

HgStep hg_read_step(HgReadCall *read)
{
    HgCall *call = read->call;
    if (!read->mend)
        return send_read(read);
    if (!hg_claim_lock(call->claim))
        return hg_call_wait(call, hg_call_patience(call)) ? call->step : end_mend(read, true);
    return hg_mend_step(read->mend) ? call->step : end_mend(read, false);
}

HgReplyUse hg_read_reply_begins(HgReadCall *read, const HgHeader *header)
{
    HgCall *call = read->call;
    /* An exception may say that the server lacks the method. */
    read->takes_reply =
        call->step.kind == HG_STEP_SEND || (header->type == HG_MESSAGE_EXCEPTION && may_bridge(call));
    if (read->takes_reply)
        return HG_REPLY_TAKE;
    if (call->claim)
        hg_claim_release(call->claim);

    switch (hg_call_kind(call)) {
    case HG_METHOD_GET_TABLE:
    case HG_METHOD_GET_TABLES:
        if (!call->claim || !has_ledger(call))
            return HG_REPLY_RELAY;
        return hg_call_is_passive(call) ? HG_REPLY_SHOW : HG_REPLY_KEEP;
    case HG_METHOD_LOCK:
    case HG_METHOD_CHECK_LOCK:
        return HG_REPLY_SHOW;
    default:
        return HG_REPLY_RELAY;
    }
}

static void note_copy(const HgCall *call, const HgName *name, const HgState *state)
{
    hg_copy_note(&call->caller->copy, name, state, call->now->steady);
}

/* The hash of `value`; or 0 if the table was last seen in these very bytes, and needs no more looking at. */
static uint64_t hash_if_new(const HgReadCall *read, const HgName *name, HgValue value)
{
    uint64_t hash = XXH3_64bits(value.bytes.data, value.bytes.len) | 1;
    const HgName *shared = NULL;
    const HgState *state = hg_ledger_repeats(read->call->ledger, name, hash, &shared);
    if (!state)
        return hash;
    note_copy(read->call, shared, state);
    return 0;
}

/* Whether the ledger, having seen it, takes the table for a stale copy that this call may replace. */
static bool is_stale(const HgStored *stored, const HgHistoryEvent *seen)
{
    HgCall *call = stored->call;
    const HgHistory *history = hg_stored_history(stored);
    bool stale = hg_watch_can_restore(history) && history->pointer == seen->state->pointer;
    /* The ledger ignores a read that a write overlapped. Only a client's write excuses an old pointer. */
    if (seen->raced && !history->regression)
        stale = !hg_claim_is_outdated(call->claim) && hg_history_is_past(history, seen->state->pointer);
    return stale && !seen->passive && call->policy->restore && !hg_stored_is_backing_off(stored) &&
           hg_call_may_write(call);
}

static void see_table(HgReadCall *read, const HgName *name, const HgTable *table, uint64_t reply_hash)
{
    HgStored stored = stored_named(read, name);
    g_autoptr(HgState) state = hg_state_new(table);
    note_copy(read->call, name, state);
    HgHistoryEvent seen = hg_stored_event(&stored, HG_HISTORY_SEEN, state, table);
    seen.raced = !hg_claim_is_undisturbed(read->call->claim, name);
    seen.restorable &= !hg_call_may_be_transformed(&read->call->message);
    seen.reply_hash = reply_hash;
    /* A list has the mode of its database, which need not be this table's. */
    seen.passive |= hg_policy_mode(read->call->policy, name, &read->call->caller->address) != HG_MODE_ENFORCE;
    hg_stored_see(&stored, &seen);
    if (!is_stale(&stored, &seen))
        return;
    if (!read->stale)
        read->stale = g_ptr_array_new_with_free_func((GDestroyNotify)hg_name_unref);
    g_ptr_array_add(read->stale, hg_name_ref(name));
}

static void see_tables(HgReadCall *read, const HgMessage *reply)
{
    const HgCall *call = read->call;
    const HgName *name = hg_call_name(call);
    bool single = hg_call_kind(call) == HG_METHOD_GET_TABLE;
    /* The hot path: most replies repeat the last one, and are not even parsed. */
    uint64_t hash = single ? hash_if_new(read, name, hg_message_body(reply)) : 0;
    if (single && !hash)
        return;

    g_autoptr(GPtrArray) tables = hg_reply_read_tables(reply);
    for (guint i = 0; tables && i < tables->len; i++) {
        const HgTable *table = g_ptr_array_index(tables, i);
        if (single) {
            see_table(read, name, table, hash);
            continue;
        }
        g_autoptr(HgName) listed = name_in(name, table->name);
        hash = hash_if_new(read, listed, table->value);
        if (hash)
            see_table(read, listed, table, hash);
    }
}

/* Tells the ledger, and marks a copy that may stand in for the check of the connection's next call. */
static void see_reply(HgReadCall *read, const HgMessage *reply)
{
    HgCall *call = read->call;
    HgCopy *copy = &call->caller->copy;
    if (!call->claim || !has_ledger(call) || !reply->whole || !hg_message_is_success(reply))
        return;
    if (read->lock)
        hg_copy_clear(copy);
    bool exact = read->lock && hg_claim_is_undisturbed(call->claim, hg_call_name(call)) &&
                 !hg_call_may_be_transformed(&call->message);
    see_tables(read, reply);
    if (exact) {
        copy->lock = read->lock;
        copy->began = call->arrived.steady;
        copy->ended = hg_fence_clock(call->fence);
    }
}

/* Sets the client's answer, unless the call must go again in its other form. */
static void take_reply(HgCall *call, const HgMessage *reply, const char *problem)
{
    bool bridged = call->step.kind == HG_STEP_SEND;
    if (!(call->caller->server_lacks & method_bit(call)) && hg_reply_is_unknown_method(reply)) {
        call->caller->server_lacks |= method_bit(call);
        return;
    }
    if (call->claim)
        hg_claim_release(call->claim);
    if (bridged && reply->whole && reply->header.type != HG_MESSAGE_REJECTED)
        hg_call_set_step(call, HG_STEP_ANSWER, hg_bridge_reply(&call->message.header, reply));
    else
        hg_call_pass_on(call, reply, problem);
}

/* A connection keeps its first user, so set_ugi never replaces one that the transport has shown. */
static void set_user(HgCall *call)
{
    HgSlice user = hg_call_read_user(&call->message);
    if (!call->caller->user && user.data)
        call->caller->user = g_bytes_new(user.data, MIN(user.len, USER_MAX));
}

void hg_read_reply(HgReadCall *read, const HgMessage *reply, const char *problem)
{
    HgCall *call = read->call;
    if (read->mend) {
        hg_stored_take_reply(&read->mend->stored, reply, problem);
        return;
    }
    if (read->takes_reply)
        take_reply(call, reply, problem);

    switch (hg_call_kind(call)) {
    case HG_METHOD_GET_TABLE:
    case HG_METHOD_GET_TABLES:
        see_reply(read, reply);
        break;
    case HG_METHOD_DROP_DATABASE:
        if (hg_message_is_success(reply) && hg_call_name(call))
            hg_ledger_apply(call->ledger, hg_call_name(call),
                            &(HgHistoryEvent){.kind = HG_HISTORY_DATABASE_DROPPED});
        break;
    case HG_METHOD_SET_UGI:
        if (hg_message_is_success(reply))
            set_user(call);
        break;
    case HG_METHOD_LOCK:
    case HG_METHOD_CHECK_LOCK:
    case HG_METHOD_HEARTBEAT:
    case HG_METHOD_UNLOCK:
    case HG_METHOD_END_TRANSACTION:
        hg_locks_note(call->locks, call->caller, &call->message, reply, call->now->steady);
        break;
    default:
        break;
    }
}

static void report(const HgCall *call, HgDelivery delivery)
{
    g_autofree char *late = NULL;
    if (call->held_up_by)
        late = g_strdup_printf("The call waited for the table longer than fence-timeout, and went ahead: %s.",
                               call->held_up_by);
    HgRecord record = {
        .verdict = HG_VERDICT_PASS,
        .rule = late ? HG_RULE_FENCE_TIMEOUT : HG_RULE_PLAIN,
        .reason = hg_slice_of(late ? late : "The call replaces no table, so it needs no judging."),
        .outcome = call->outcome,
        .delivered = delivery == HG_CLIENT_PRESENT,
    };
    const GPtrArray *names = call->message.names;
    const HgPartitions *partitions = call->message.partitions;
    /* Among several tables, it is not known which has which. */
    if (partitions && (!names || names->len == 1 || partitions->in_each_table)) {
        record.partitions = partitions->names;
        record.partitions_listed = partitions->listed;
        record.partition_count = partitions->count;
    }
    hg_call_report(call, hg_call_name(call), &record);
    for (guint i = 1; names && i < names->len; i++)
        hg_call_report(call, g_ptr_array_index(names, i), &record);
}

bool hg_read_finish(HgReadCall *read, HgDelivery delivery)
{
    const HgCall *call = read->call;
    bool lingers = call->claim && hg_claim_is_reading(call->claim) && !hg_call_is_passive(call);
    if (read->mend) {
        lingers = hg_mend_free(read->mend);
        hg_claim_free(read->read_claim);
    }
    g_clear_pointer(&read->stale, g_ptr_array_unref);
    if (hg_call_is_audited(call))
        report(call, delivery);
    return lingers && call->awaits_reply;
}
