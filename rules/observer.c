#include "rules/observer.h"

#include "rules/exchange.h"

typedef struct {
    HgExchange *exchange;
    bool writes;
    HgMessage message; /* kept only for a witness */
} Call;

static void call_begins(void *owner, const HgHeader *header)
{
    HgObserver *observer = owner;
    if ((header->method->flags & HG_METHOD_WHOLE) || observer->witness.ended)
        hg_wire_gather(hg_tap_wire(observer->tap), HG_TO_SERVER, HG_GATHER_WHOLE);
}

static void *call_ends(void *owner, HgMessage *message)
{
    HgObserver *observer = owner;
    if (!message->user && observer->user)
        message->user = g_bytes_ref(observer->user);
    if (observer->witness.arrived)
        observer->witness.arrived(message, observer->witness.data);

    Call *call = g_new0(Call, 1);
    call->writes = message->header.method->flags & HG_METHOD_AUDITED;
    observer->writes += call->writes;
    call->exchange = hg_exchange_new(observer->engine, observer->caller, message, true, observer);
    hg_exchange_step(call->exchange);
    if (observer->witness.ended) {
        call->message = *message;
        *message = (HgMessage){.header = message->header};
    }
    return call;
}

static void reply_begins(void *owner, void *token, const HgHeader *header)
{
    HgObserver *observer = owner;
    Call *call = token;
    if (hg_exchange_reply_begins(call->exchange, header) != HG_REPLY_RELAY)
        hg_wire_gather(hg_tap_wire(observer->tap), HG_TO_CLIENT, HG_GATHER_IF_SMALL);
}

static void finish(HgObserver *observer, Call *call, const HgMessage *reply)
{
    hg_exchange_finish(call->exchange, observer->delivery);
    observer->writes -= call->writes;
    if (observer->witness.ended) {
        observer->witness.ended(&call->message, reply, observer->witness.data);
        hg_message_clear(&call->message);
    }
    g_free(call);
}

static void reply_ends(void *owner, void *token, G_GNUC_UNUSED const HgHeader *header, const HgMessage *reply,
                       const char *problem)
{
    HgObserver *observer = owner;
    Call *call = token;
    observer->replies++;
    hg_exchange_reply(call->exchange, reply, problem);
    finish(observer, call, reply);
}

static void no_reply(void *owner, void *token)
{
    finish(owner, token, NULL);
}

static const HgTapHooks HOOKS = {call_begins, call_ends, reply_begins, reply_ends, no_reply};

HgObserver *hg_observer_new(HgEngine *engine, HgWire *wire, HgCaller *caller, const HgWitness *witness)
{
    HgObserver *observer = g_new(HgObserver, 1);
    *observer = (HgObserver){.engine = engine, .caller = hg_caller_ref(caller), .witness = *witness};
    observer->tap = hg_tap_new(wire, &HOOKS, observer);
    return observer;
}

HgWire *hg_observer_into_wire(HgObserver *observer)
{
    HgWire *wire = hg_tap_into_wire(observer->tap);
    hg_caller_unref(observer->caller);
    g_free(observer);
    return wire;
}

void hg_observer_free(HgObserver *observer)
{
    if (observer)
        hg_wire_free(hg_observer_into_wire(observer));
}

void hg_observer_set_enforced(HgObserver *observer, HgVerdict verdict)
{
    const Call *call = hg_tap_oldest_token(observer->tap);
    if (call)
        hg_exchange_set_enforced(call->exchange, verdict);
}
