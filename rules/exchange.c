#include "rules/exchange.h"

#include "rules/presence.h"
#include "rules/read.h"
#include "rules/write.h"
#include "thrift/hive/call.h"
#include "thrift/hive/reply.h"
#include "thrift/prefetch.h"

struct HgExchange {
    HgEngine *engine;
    HgCall call;
    HgWriteCall *write;
    HgReadCall read; /* unless it is a write */
    bool announced;
};

static void begin_call(HgEngine *engine, HgCall *call, HgCaller *caller, const HgMessage *message,
                       bool passive, void *owner)
{
    g_autoptr(GPtrArray) names = hg_call_resolve_names(message, hg_engine_default_catalog(engine));
    HgMessage resolved = *message;
    if (names)
        resolved.names = names;
    hg_engine_add_call(engine, call, passive, owner);
    hg_call_init(call, caller, &resolved);
    if (hg_write_covers(message->header.method))
        call->copy = hg_copy_take(&caller->copy, call->now->steady);
    caller->copy.lock = 0;
}

void hg_exchange_report_too_big(HgEngine *engine, HgCaller *caller, const HgMessage *start,
                                const char *problem)
{
    if (!(start->header.method->flags & HG_METHOD_AUDITED))
        return;
    HgCall call;
    begin_call(engine, &call, caller, start, false, NULL);
    g_autofree char *reason = g_strdup_printf("The call could not be read whole: %s.", problem);
    HgRecord record = {.verdict = HG_VERDICT_BLOCK,
                       .rule = HG_RULE_UNCHECKED,
                       .reason = hg_slice_of(reason),
                       .outcome = HG_OUTCOME_REFUSED,
                       .delivered = true};
    hg_call_report(&call, hg_call_name(&call), &record);
    hg_call_end(&call, 0);
    hg_engine_remove_call(engine, &call);
}

HgExchange *hg_exchange_new(HgEngine *engine, HgCaller *caller, const HgMessage *call, bool passive,
                            void *owner)
{
    /* Not g_new0: calloc goes past the allocator's quick cache. */
    HgExchange *exchange = g_new(HgExchange, 1);
    *exchange = (HgExchange){.engine = engine};
    begin_call(engine, &exchange->call, caller, call, passive, owner);
    if (hg_write_covers(call->header.method))
        exchange->write = hg_write_begin(&exchange->call);
    else
        exchange->read = hg_read_begin(&exchange->call);
    /* A connection that was in the middle of a call at a reload to enforce mode is still only observed. */
    if (exchange->write)
        hg_call_lock_if_enforced(&exchange->call, exchange->call.policy);
    return exchange;
}

void hg_exchange_prefetch(const HgExchange *exchange)
{
    hg_prefetch(exchange, sizeof *exchange);
    __builtin_prefetch(exchange->call.message.bytes);
    __builtin_prefetch(exchange->call.message.names);
}

/* This comes before any lock or check, so that it makes no check older. It comes after a wait too, in
 * which the store may have been handed to this guard. */
static bool awaits_store(HgExchange *exchange)
{
    if (exchange->call.step.kind != HG_STEP_WAIT || exchange->call.replied)
        return false;
    if (hg_call_awaits_store(&exchange->call))
        return true;
    if (!exchange->write || exchange->announced)
        return false;
    exchange->announced = true;
    hg_write_announce(exchange->write);
    return hg_call_awaits_store(&exchange->call);
}

HgStep hg_exchange_step(HgExchange *exchange)
{
    HgCall *call = &exchange->call;
    g_assert(!call->awaits_reply);
    hg_waiter_cancel(&call->waiter);
    /* ZooKeeper can keep a write for so long that its client gives up. */
    call->has_waited |=
        call->pins.mark && call->now->steady - call->arrived.steady > call->policy->fence_wait;
    /* A reply that the guard took may already have decided the answer. */
    if (call->step.kind == HG_STEP_ANSWER || awaits_store(exchange))
        return call->step;
    if (!hg_call_is_passive(call) && hg_presence_is_call(&call->message))
        return hg_call_set_step(call, HG_STEP_ANSWER, hg_presence_answer(&call->message.header));
    return exchange->write ? hg_write_step(exchange->write) : hg_read_step(&exchange->read);
}

HgReplyUse hg_exchange_reply_begins(HgExchange *exchange, const HgHeader *header)
{
    if (exchange->call.step.kind == HG_STEP_ASK)
        return HG_REPLY_TAKE;
    return exchange->write ? hg_write_reply_begins(exchange->write)
                           : hg_read_reply_begins(&exchange->read, header);
}

/* A table that was asked for without a catalog is in the default one. Once on each connection is enough. */
static void learn_catalog(HgExchange *exchange, const HgMessage *reply)
{
    const HgCall *call = &exchange->call;
    const GPtrArray *names = call->message.names;
    HgSlice catalog;
    if (call->caller->catalog_seen || !names || names->len != 1 || hg_call_name(call)->catalog_given ||
        !hg_reply_read_catalog(reply, &catalog))
        return;
    call->caller->catalog_seen = true;
    hg_engine_learn_catalog(exchange->engine, catalog);
}

void hg_exchange_reply(HgExchange *exchange, const HgMessage *reply, const char *problem)
{
    HgCall *call = &exchange->call;
    call->awaits_reply = false;
    learn_catalog(exchange, reply);
    if (call->step.kind != HG_STEP_ASK)
        call->outcome = hg_message_is_success(reply) ? HG_OUTCOME_APPLIED : HG_OUTCOME_FAILED;
    if (exchange->write)
        hg_write_reply(exchange->write, reply, problem);
    else
        hg_read_reply(&exchange->read, reply, problem);
}

bool hg_exchange_has_more(const HgExchange *exchange)
{
    if (hg_call_is_passive(&exchange->call) || exchange->call.replied)
        return false;
    return exchange->write ? hg_write_has_more(exchange->write) : hg_read_has_more(&exchange->read);
}

void hg_exchange_go_on(HgExchange *exchange, HgDelivery delivery)
{
    exchange->call.replied = true;
    hg_call_set_step(&exchange->call, HG_STEP_WAIT, NULL);
    if (exchange->write)
        hg_write_go_on(exchange->write, delivery);
    else
        hg_read_go_on(&exchange->read, delivery);
}

bool hg_exchange_is_write(const HgExchange *exchange)
{
    return exchange->write || exchange->call.replied;
}

bool hg_exchange_has_write_lock(const HgExchange *exchange)
{
    return exchange->call.claim && hg_claim_has_write_locks(exchange->call.claim);
}

bool hg_exchange_is_delayed(const HgExchange *exchange)
{
    const HgCall *call = &exchange->call;
    return call->has_waited && call->outcome == HG_OUTCOME_SKIPPED && !call->replied;
}

void hg_exchange_set_guard(HgExchange *exchange, const HgAddress *address)
{
    exchange->call.guard = *address;
}

bool hg_exchange_is_audited(const HgExchange *exchange)
{
    return hg_call_is_audited(&exchange->call);
}

bool hg_exchange_acknowledges_change(const HgExchange *exchange)
{
    return exchange->write && hg_write_acknowledges_change(exchange->write);
}

HgVerdict hg_exchange_verdict(const HgExchange *exchange)
{
    return exchange->write ? hg_write_verdict(exchange->write) : HG_VERDICT_PASS;
}

void hg_exchange_set_enforced(HgExchange *exchange, HgVerdict verdict)
{
    if (exchange->write)
        hg_write_set_enforced(exchange->write, verdict);
}

void hg_exchange_finish(HgExchange *exchange, HgDelivery delivery)
{
    HgCall *call = &exchange->call;
    hg_waiter_cancel(&call->waiter);
    bool lingers = exchange->write ? hg_write_finish(exchange->write, delivery)
                                   : hg_read_finish(&exchange->read, delivery);
    hg_call_end(call, lingers ? call->policy->fence_linger : 0);
    hg_engine_remove_call(exchange->engine, call);
    g_free(exchange);
}
