#include "rules/call.h"

#include "thrift/hive/reply.h"

#define VALUE_WIDE_FENCE "reads-move-access-times"

/* A call on several tables is enforced if any of them is. */
static HgMode choose_mode(const HgCall *call, const HgPolicy *policy)
{
    const GPtrArray *names = call->message.names;
    HgMode mode = hg_policy_mode(policy, hg_call_name(call), &call->caller->address);
    for (guint i = 1; names && i < names->len && mode != HG_MODE_ENFORCE; i++)
        mode = hg_policy_mode(policy, g_ptr_array_index(names, i), &call->caller->address);
    return mode;
}

void hg_call_init(HgCall *call, HgCaller *caller, const HgMessage *message)
{
    GBytes *user = caller->login ? caller->login : message->user;

    if (user && user != caller->user) {
        g_bytes_unref(caller->user);
        caller->user = g_bytes_ref(user);
    }
    call->caller = hg_caller_ref(caller);
    call->message = *message;
    call->message.bytes = message->whole ? g_bytes_ref(message->bytes) : NULL;
    call->message.names = message->names ? g_ptr_array_ref(message->names) : NULL;
    call->message.partitions = message->partitions ? hg_partitions_ref(message->partitions) : NULL;
    call->message.user = caller->user ? g_bytes_ref(caller->user) : NULL;
    call->arrived = *call->now;
    call->outcome = HG_OUTCOME_SKIPPED;
    if (!hg_call_is_passive(call))
        call->mode = choose_mode(call, call->policy);
}

void hg_call_end(HgCall *call, int64_t linger)
{
    if (call->hooks->call_ended) {
        HgCallInfo info = hg_call_info(call);
        call->hooks->call_ended(&info, call->hooks->data);
    }
    if (call->claim)
        hg_scheduler_linger(call->waiter.scheduler, call->claim, linger);
    hg_ledger_unpin(call->ledger, &call->pins);
    g_clear_pointer(&call->step.message, g_bytes_unref);
    g_free(call->held_up_by);
    hg_copy_clear(&call->copy);
    hg_message_clear(&call->message);
    hg_caller_unref(call->caller);
    hg_policy_unref(call->policy);
}

HgCallInfo hg_call_info(const HgCall *call)
{
    return (HgCallInfo){
        .caller = call->caller,
        .header = &call->message.header,
        .name = hg_call_name(call),
        .age = call->now->steady - call->arrived.steady,
        .fence_time = hg_waiter_total(&call->waiter),
        .outcome = call->outcome,
        .waiting = call->waiter.timer != NULL,
    };
}

void hg_call_report(const HgCall *call, const HgName *name, const HgRecord *record)
{
    const HgCaller *caller = call->caller;
    char ip[HG_ADDRESS_TEXT_MAX];
    HgRecord whole = *record;
    whole.time = call->now->wall;
    whole.mode = call->mode;
    whole.source_ip = hg_slice_of(hg_address_ip_text(&caller->address, ip));
    whole.source_port = caller->address.port;
    /* A call that was pipelined behind set_ugi began before the user was known. */
    whole.user = hg_slice_of_bytes(call->message.user ? call->message.user : caller->user);
    whole.certificate = hg_slice_of(caller->certificate);
    whole.connection = caller->connection;
    whole.method = hg_header_name(&call->message.header);
    if (name) {
        whole.catalog = name->catalog;
        whole.database = name->database;
        whole.table = name->table;
    }
    call->hooks->record(&whole, call->hooks->data);
}

HgOrigin hg_call_origin(const HgCall *call)
{
    const HgHeader *header = &call->message.header;
    HgOrigin origin = {call->caller->address, call->message.user, call->arrived.wall,
                       .method_len = header->name_len};
    memcpy(origin.method, header->name, sizeof origin.method);
    return origin;
}

void hg_call_claim(HgCall *call, HgClaimKind kind, HgName *const *names, size_t count)
{
    g_assert(!call->claim);
    HgOrigin origin = hg_call_origin(call);
    call->claim = hg_claim_new(call->fence, kind, names, count, &origin, &call->waiter);
    for (size_t i = 0; i < count; i++)
        hg_ledger_pin(call->ledger, &call->pins, names[i]);
}

bool hg_call_awaits_store(HgCall *call)
{
    if (hg_call_is_passive(call) || hg_ledger_is_ready(call->ledger, &call->pins))
        return false;
    hg_waiter_pause(&call->waiter);
    hg_call_set_step(call, HG_STEP_WAIT, NULL);
    return true;
}

void hg_call_lock_if_enforced(HgCall *call, const HgPolicy *policy)
{
    if (call->mode == HG_MODE_SHADOW && choose_mode(call, policy) == HG_MODE_ENFORCE)
        hg_claim_lock(call->claim);
}

HgFenceScope hg_fence_scope(const HgLedger *ledger, HgFenceScope setting)
{
    if (setting != HG_FENCE_AUTO)
        return setting;
    return hg_ledger_value(ledger, VALUE_WIDE_FENCE).data ? HG_FENCE_ALL_TABLES : HG_FENCE_POINTER_TABLES;
}

void hg_fence_widen(HgLedger *ledger)
{
    hg_ledger_set_value(ledger, VALUE_WIDE_FENCE, HG_LITERAL("true"));
}

bool hg_call_wait(HgCall *call, int64_t limit)
{
    if (!hg_waiter_wait(&call->waiter, limit))
        return false;
    call->has_waited = true;
    hg_call_set_step(call, HG_STEP_WAIT, NULL);
    return true;
}

void hg_call_blame(HgCall *call)
{
    g_assert(!call->held_up_by);
    g_autofree char *blocker = hg_origin_describe(hg_claim_blocker(call->claim));
    call->held_up_by = g_strconcat("it was held up by ", blocker, NULL);
}

bool hg_call_may_write(HgCall *call)
{
    if (!call->hooks->may_write || call->hooks->may_write(call->hooks->data))
        return true;
    hg_waiter_await_retry(&call->waiter);
    return false;
}

HgStep hg_call_set_step(HgCall *call, HgStepKind kind, GBytes *message)
{
    /* Shadow mode changes no byte, delays no call and sends no call of its own. */
    g_assert(kind == HG_STEP_FORWARD || !hg_call_is_passive(call));
    g_assert(call->replied ? kind != HG_STEP_ANSWER : call->step.kind != HG_STEP_ANSWER);
    g_clear_pointer(&call->step.message, g_bytes_unref);
    call->step = (HgStep){kind, message};
    if (kind == HG_STEP_FORWARD || kind == HG_STEP_SEND)
        call->outcome = HG_OUTCOME_UNKNOWN;
    call->awaits_reply = kind != HG_STEP_WAIT && kind != HG_STEP_ANSWER && kind != HG_STEP_RELEASE &&
                         !(call->message.header.method->flags & HG_METHOD_NO_REPLY);
    return call->step;
}

void hg_call_pass_on(HgCall *call, const HgMessage *reply, const char *problem)
{
    if (reply->whole && reply->header.type != HG_MESSAGE_REJECTED) {
        hg_call_set_step(call, HG_STEP_ANSWER, g_bytes_ref(reply->bytes));
        return;
    }
    g_autofree char *text = g_strdup_printf("hms-guard: cannot pass on the server's reply: %s.",
                                            problem ? problem : "it is too big, or no Thrift message");
    hg_call_set_step(call, HG_STEP_ANSWER, hg_reply_refusal(&call->message.header, text));
}
