#include "proxy/session/enforcer.h"

#include "base/text.h"
#include "net/socket.h"
#include "proxy/session/mismatch.h"
#include "rules/exchange.h"
#include "rules/ledger/ledger.h"
#include "thrift/hive/reply.h"
#include "thrift/message.h"
#include "thrift/prefetch.h"
#include "thrift/transport/match.h"

/* How much of the next calls is read ahead, which is also how the client's close is noticed. */
#define READ_AHEAD ((size_t)64 * 1024)

/* A call that needs no judging is sent on in parts once this much of it has come. */
#define CALL_WINDOW ((size_t)64 * 1024)

/* The most of a reply that is kept from its client, with room for the envelope of the largest that is read.
 */
#define KEPT_MAX (2 * HG_SMALL_MESSAGE_MAX)

/* How often a throttled call looks for a reload. */
#define RELOAD_POLL G_TIME_SPAN_SECOND

typedef enum {
    STAGE_READING,    /* the client's next call */
    STAGE_THROTTLED,  /* it has come, and max-calls-per-second keeps it from the rules */
    STAGE_WAITING,    /* for the exchange to say what to send */
    STAGE_SERVING,    /* the server owes a reply */
    STAGE_DELIVERING, /* the end of the reply waits for the audit log, the store and the cluster */
} Stage;

/* One direction. Bytes that the wire has scanned stay in the connection's input until their use is known. */
typedef struct {
    size_t scanned;
    bool in_body; /* past a message's header */
} Stream;

struct HgEnforcer {
    HgPair *pair;
    void *owner;
    HgWire *wire;
    HgNext exit; /* the first reason that was found to leave this state */
    Stage stage;
    Stream calls;
    Stream replies;

    HgMessage call;
    bool call_in_parts;
    HgDelay delay; /* these two while throttled */
    HgPolicy *delayed_by;
    HgExchange *exchange; /* while waiting or serving */
    HgHeader *own_call;   /* what the server was last sent, if that was not `call` */

    int64_t sent_at; /* when the server was last sent anything */
    bool hung;       /* that has had its warning */

    HgMatch match; /* these three are of the reply that is passing */
    HgReplyUse reply_use;
    char *reply_problem;
    bool late_may_come; /* a call was sent whose reply is not waited for */

    GBytes *held_back; /* the end of the reply, while delivering or while the exchange goes on */
    uint64_t record;   /* the sequence in the audit log that it waits for, or 0 */
    int64_t record_deadline;
    uint64_t change; /* the same in the store, which keeps its own deadline */
    uint64_t mark;   /* the same in the cluster, until the change is published */
    bool withheld;   /* it cannot be, so the client must not have its reply */
};

static void set_stage(HgEnforcer *enforcer, Stage stage)
{
    g_assert((enforcer->exchange != NULL) == (stage == STAGE_WAITING || stage == STAGE_SERVING));
    g_assert(stage != STAGE_READING || !enforcer->held_back);
    if (enforcer->stage == STAGE_THROTTLED)
        g_clear_pointer(&enforcer->delayed_by, hg_policy_unref);
    enforcer->stage = stage;
    enforcer->pair->context->counters.hung_writes -= enforcer->hung;
    enforcer->hung = false;
}

static bool is_leaving(const HgEnforcer *enforcer)
{
    return enforcer->exit.state != HG_SESSION_STAY;
}

static void close_for(HgEnforcer *enforcer, HgCloseReason reason)
{
    if (!is_leaving(enforcer))
        enforcer->exit = hg_next_close(reason);
}

/* Closes with a line in the log, and tells the client where its transport has a way to. */
static void refuse(HgEnforcer *enforcer, HgCloseReason reason, const char *problem)
{
    g_autoptr(GByteArray) error_reply = g_byte_array_new();

    hg_pair_warn(enforcer->pair, "closed: %s", problem);
    if (!enforcer->replies.in_body) {
        hg_wire_append_error_reply(enforcer->wire, problem, error_reply);
        hg_connection_send(&enforcer->pair->client, hg_slice_of_array(error_reply));
    }
    close_for(enforcer, reason);
}

/* Relays or refuses a connection that cannot be read. */
static void meet_opaque(HgEnforcer *enforcer)
{
    HgSessionContext *context = enforcer->pair->context;
    const char *problem = hg_wire_problem(enforcer->wire);

    if (context->config->allow_unguarded) {
        enforcer->exit = hg_pair_relay_unguarded(enforcer->pair, problem);
        return;
    }
    bool tls = hg_wire_dialect(enforcer->wire).envelope == HG_ENVELOPE_TLS;
    g_autofree char *text =
        g_strdup_printf("%s. %s relay such connections unguarded, set allow-unguarded", problem,
                        tls ? "This port expects plain Thrift. To guard TLS, set tls-certificate; to" : "To");
    context->counters.unguarded++;
    refuse(enforcer, HG_CLOSE_UNGUARDABLE, text);
}

/* Feeds the wire with what it has not had of the connection's input, up to the next event. */
static HgEvent scan(HgEnforcer *enforcer, HgDirection direction, const HgConnection *from, Stream *stream)
{
    size_t used = 0;
    HgEvent event =
        hg_wire_feed(enforcer->wire, direction, hg_slice_after(from->input, stream->scanned), &used);

    stream->scanned += used;
    return event;
}

static HgSlice scanned_bytes(const HgConnection *from, const Stream *stream)
{
    return (HgSlice){from->input.data, stream->scanned};
}

static void drop_scanned(HgConnection *from, Stream *stream)
{
    hg_connection_consume(from, stream->scanned);
    stream->scanned = 0;
}

/* Sends a piece of a call or reply, through the outbox if it may wait. A write may not: its right to go was
 * checked just now, and others wait for it. Nor may anything while the next call is here, since that begins
 * only once it is known that neither connection is backed up. */
static void send_piece(HgEnforcer *enforcer, HgConnection *to, HgSlice bytes)
{
    const HgPair *pair = enforcer->pair;

    if ((enforcer->exchange && hg_exchange_is_write(enforcer->exchange)) || pair->client.input.len > 0)
        hg_connection_send(to, bytes);
    else
        hg_connection_post(to, pair->context->loop->outbox, bytes);
}

/* The end of a call. */

static HgLedger *ledger_of(const HgEnforcer *enforcer)
{
    return hg_engine_ledger(enforcer->pair->context->engine);
}

/* A client that has closed, if only its sending side, counts as gone. It is still sent its reply. */
static HgDelivery find_client(const HgEnforcer *enforcer)
{
    return hg_connection_peer_has_closed(&enforcer->pair->client) ? HG_CLIENT_GONE : HG_CLIENT_PRESENT;
}

static bool needs_publishing(const HgEnforcer *enforcer)
{
    return enforcer->pair->context->cluster && hg_exchange_acknowledges_change(enforcer->exchange);
}

static HgDelivery decide_delivery(HgEnforcer *enforcer)
{
    if (needs_publishing(enforcer) && !hg_cluster_may_acknowledge(enforcer->pair->context->cluster))
        enforcer->withheld = true;
    return enforcer->withheld ? HG_CLIENT_GONE : find_client(enforcer);
}

/* Begins or goes on to wait until the next leader would know of the call's change. */
static void follow_publication(HgEnforcer *enforcer)
{
    HgSessionContext *context = enforcer->pair->context;

    context->unpublished_replies -= enforcer->mark != 0;
    HgPublication publication = hg_cluster_publication(context->cluster, &enforcer->mark);
    enforcer->withheld |= publication == HG_PUBLICATION_FAILED;
    if (publication != HG_PUBLICATION_PENDING)
        enforcer->mark = 0;
    context->unpublished_replies += enforcer->mark != 0;
}

static void end_call(HgEnforcer *enforcer)
{
    HgExchange *exchange = g_steal_pointer(&enforcer->exchange);

    if (exchange)
        hg_exchange_finish(exchange,
                           hg_exchange_is_audited(exchange) ? find_client(enforcer) : HG_CLIENT_PRESENT);
    g_clear_pointer(&enforcer->held_back, g_bytes_unref);
    g_clear_pointer(&enforcer->own_call, g_free);
    hg_message_clear(&enforcer->call);
    enforcer->call_in_parts = false;
    set_stage(enforcer, STAGE_READING);
    /* Only so much is read ahead, so the time that this call took is no stall of the next. */
    enforcer->pair->last_activity = enforcer->pair->now->steady;
}

/* Finishes the exchange, which writes its record. `last` is all of the reply that the client has not had. */
static void begin_delivery(HgEnforcer *enforcer, HgSlice last)
{
    const HgPair *pair = enforcer->pair;
    const HgSessionContext *context = pair->context;
    /* An exchange that went on has written its records already. */
    g_autoptr(GBytes) kept = g_steal_pointer(&enforcer->held_back);
    uint64_t earlier_record = kept ? 0 : context->last_record;
    HgDelivery delivery = decide_delivery(enforcer);
    bool publishes = needs_publishing(enforcer);

    enforcer->held_back = g_bytes_new(last.data, last.len);
    if (pair->flow && delivery == HG_CLIENT_GONE)
        hg_capture_flow_client_gone(pair->flow, pair->now->wall);
    if (pair->flow)
        hg_capture_flow_verdict(pair->flow, hg_exchange_verdict(enforcer->exchange), pair->now->wall);
    hg_pair_capture(pair, HG_TO_CLIENT, last);
    hg_exchange_finish(g_steal_pointer(&enforcer->exchange), delivery);
    HgLedger *ledger = ledger_of(enforcer);
    enforcer->change = kept || hg_ledger_has_urgent_change(ledger) ? hg_ledger_save(ledger) : 0;
    if (publishes)
        follow_publication(enforcer);
    /* A bridged read has no record, and does not wait for those of other calls. */
    enforcer->record = context->last_record == earlier_record ? 0 : context->last_record;
    enforcer->record_deadline = pair->now->steady + context->config->audit_wait;
    set_stage(enforcer, STAGE_DELIVERING);
}

/* Keeps `last` from the client, if the exchange has more to do before that may leave. */
static bool go_on(HgEnforcer *enforcer, HgSlice last)
{
    if (!hg_exchange_has_more(enforcer->exchange))
        return false;
    enforcer->held_back = g_bytes_new(last.data, last.len);
    enforcer->call_in_parts = false;
    hg_exchange_go_on(enforcer->exchange, decide_delivery(enforcer));
    set_stage(enforcer, STAGE_WAITING);
    return true;
}

/* Returns false while the record or the change is not in its file, for at most audit-wait, and while the
 * change is being published. */
static bool finish_delivery(HgEnforcer *enforcer)
{
    HgPair *pair = enforcer->pair;

    if (enforcer->mark)
        follow_publication(enforcer);
    if (!hg_spool_settled(pair->context->audit, enforcer->record)) {
        if (pair->now->steady < enforcer->record_deadline)
            return false;
        hg_spool_give_up_waiting(pair->context->audit);
    }
    enforcer->record = 0;
    enforcer->record_deadline = HG_NEVER;
    if (enforcer->mark || !hg_ledger_is_saved(ledger_of(enforcer), enforcer->change))
        return false;
    if (enforcer->withheld) {
        hg_pair_warn(pair,
                     "closed without the reply to %s: the server has stored it, but ZooKeeper has not, so "
                     "the next leader could not restore it",
                     enforcer->call.header.method->name);
        close_for(enforcer, HG_CLOSE_RETIRED);
        return false;
    }
    hg_connection_send(&pair->client, hg_slice_of_bytes(enforcer->held_back));
    end_call(enforcer);
    return true;
}

/* From the client to the server. */

static HgSlice wrap_answer(HgEnforcer *enforcer, GBytes *answer, GByteArray **storage)
{
    return hg_wire_wrap(enforcer->wire, HG_TO_CLIENT, hg_slice_of_bytes(answer), HG_PART_WHOLE, storage);
}

static void send_to_server(HgEnforcer *enforcer, GBytes *payload, unsigned part)
{
    HgPair *pair = enforcer->pair;
    g_autoptr(GByteArray) storage = NULL;

    send_piece(enforcer, &pair->upstream,
               hg_wire_wrap(enforcer->wire, HG_TO_SERVER, hg_slice_of_bytes(payload), part, &storage));
    if (!pair->first_call.answered && (part & HG_PART_LAST))
        hg_mismatch_note(pair, HG_TO_SERVER, enforcer->wire);
}

static void send_own_call(HgEnforcer *enforcer, GBytes *call, unsigned part)
{
    /* Parts of the client's call would be in the way. */
    g_assert(!enforcer->call_in_parts);
    if (!enforcer->own_call)
        enforcer->own_call = g_new(HgHeader, 1);
    hg_header_parse(hg_slice_of_bytes(call), enforcer->own_call);
    send_to_server(enforcer, call, part);
}

/* A read that is repeated takes the place of its first reply. To the transport it is the guard's own call. */
static unsigned drop_first_reply(HgEnforcer *enforcer)
{
    g_autoptr(GBytes) first = g_steal_pointer(&enforcer->held_back);

    return first ? HG_PART_INTERIM : 0;
}

/* Does what the exchange says next. Returns false if that is to wait, for the rules or for the server. */
static bool take_step(HgEnforcer *enforcer)
{
    /* Its client may since have read the table, and concluded that the call failed. */
    if (hg_exchange_is_delayed(enforcer->exchange) && find_client(enforcer) == HG_CLIENT_GONE) {
        close_for(enforcer, HG_CLOSE_CLIENT);
        return false;
    }
    HgStep step = hg_exchange_step(enforcer->exchange);

    enforcer->sent_at = enforcer->pair->now->steady;
    set_stage(enforcer, step.kind == HG_STEP_WAIT ? STAGE_WAITING : STAGE_SERVING);
    switch (step.kind) {
    case HG_STEP_WAIT:
        break;
    case HG_STEP_FORWARD:
        g_clear_pointer(&enforcer->own_call, g_free);
        send_to_server(enforcer, enforcer->call.bytes,
                       enforcer->call_in_parts ? HG_PART_LAST : HG_PART_WHOLE | drop_first_reply(enforcer));
        if (hg_match_may_go_unanswered(&enforcer->call.header)) {
            enforcer->late_may_come = true;
            end_call(enforcer);
        }
        break;
    case HG_STEP_SEND:
        send_own_call(enforcer, step.message, HG_PART_WHOLE | drop_first_reply(enforcer));
        break;
    case HG_STEP_ASK:
        send_own_call(enforcer, step.message, HG_PART_WHOLE | HG_PART_INTERIM);
        break;
    case HG_STEP_RELEASE:
        begin_delivery(enforcer, hg_slice_of_bytes(enforcer->held_back));
        break;
    case HG_STEP_ANSWER: {
        g_autoptr(GByteArray) storage = NULL;
        HgSlice answer = wrap_answer(enforcer, step.message, &storage);
        if (!go_on(enforcer, answer))
            begin_delivery(enforcer, answer);
    }
    }
    return step.kind != HG_STEP_WAIT && enforcer->stage != STAGE_SERVING;
}

/* A bare close would have Hive's client send the call again and again. */
static void refuse_big_call(HgEnforcer *enforcer)
{
    const HgHeader *header = hg_wire_header(enforcer->wire, HG_TO_SERVER);
    const char *problem = hg_wire_problem(enforcer->wire);
    g_autofree char *text = g_strdup_printf("hms-guard: refused %s: %s.", header->method->name, problem);
    g_autoptr(GBytes) refusal = hg_reply_refusal(header, text);
    g_autoptr(GByteArray) storage = NULL;

    hg_pair_warn(enforcer->pair, "closed: refused %s: %s", header->method->name, problem);
    HgSlice answer = wrap_answer(enforcer, refusal, &storage);
    hg_wire_take_message(enforcer->wire, HG_TO_SERVER, &enforcer->call);
    hg_exchange_report_too_big(enforcer->pair->context->engine, enforcer->pair->caller, &enforcer->call,
                               problem);
    hg_connection_send(&enforcer->pair->client, answer);
    close_for(enforcer, HG_CLOSE_LIMIT);
}

static void consume_call_bytes(HgEnforcer *enforcer)
{
    HgPair *pair = enforcer->pair;

    hg_pair_capture(pair, HG_TO_SERVER, scanned_bytes(&pair->client, &enforcer->calls));
    drop_scanned(&pair->client, &enforcer->calls);
}

static bool is_buffered_whole(const HgEnforcer *enforcer)
{
    return hg_wire_header(enforcer->wire, HG_TO_SERVER)->method->flags & HG_METHOD_WHOLE;
}

/* The call's last byte is never in a part, so the server cannot start on it before the fence allows. */
static void continue_call(HgEnforcer *enforcer)
{
    consume_call_bytes(enforcer);
    if (is_buffered_whole(enforcer) || hg_wire_gathered(enforcer->wire, HG_TO_SERVER) < CALL_WINDOW)
        return;
    g_autoptr(GBytes) part = hg_wire_take_part(enforcer->wire, HG_TO_SERVER);
    send_to_server(enforcer, part, enforcer->call_in_parts ? 0 : HG_PART_FIRST);
    enforcer->call_in_parts = true;
}

static void begin_exchange(HgEnforcer *enforcer)
{
    HgPair *pair = enforcer->pair;

    enforcer->exchange =
        hg_exchange_new(pair->context->engine, pair->caller, &enforcer->call, false, enforcer->owner);
    if (hg_exchange_is_write(enforcer->exchange))
        hg_exchange_set_guard(enforcer->exchange, hg_pair_local_address(pair));
    set_stage(enforcer, STAGE_WAITING);
}

static void take_call(HgEnforcer *enforcer)
{
    HgPair *pair = enforcer->pair;

    g_assert(enforcer->stage == STAGE_READING);
    consume_call_bytes(enforcer);
    enforcer->calls.in_body = false;
    hg_wire_take_message(enforcer->wire, HG_TO_SERVER, &enforcer->call);
    HgDelay delay = hg_engine_admit(pair->context->engine, pair->caller, &enforcer->call);
    if (G_LIKELY(!delay.until)) {
        begin_exchange(enforcer);
        return;
    }
    enforcer->delay = delay;
    enforcer->delayed_by = hg_policy_ref(pair->context->config->policy);
    pair->context->counters.delayed++;
    set_stage(enforcer, STAGE_THROTTLED);
}

/* Returns false while the call has to wait. It goes at once after a reload, which may have lifted the limit,
 * or if its session is about to end. */
static bool end_delay(HgEnforcer *enforcer)
{
    const HgPair *pair = enforcer->pair;

    if (pair->retire == HG_RETIRE_NEVER && pair->now->steady < enforcer->delay.until &&
        enforcer->delayed_by == pair->context->config->policy)
        return false;
    if (pair->retire >= HG_RETIRE_UNLESS_SERVING)
        close_for(enforcer, HG_CLOSE_RETIRED);
    else if (find_client(enforcer) == HG_CLIENT_GONE)
        close_for(enforcer, HG_CLOSE_CLIENT);
    else
        begin_exchange(enforcer);
    return true;
}

/* Acts on the next event in the client's bytes. Returns false if there is none yet. */
static bool read_call(HgEnforcer *enforcer)
{
    HgPair *pair = enforcer->pair;

    switch (scan(enforcer, HG_TO_SERVER, &pair->client, &enforcer->calls)) {
    case HG_EVENT_MORE:
        hg_connection_send(&pair->client, hg_wire_take_prompt(enforcer->wire));
        if (enforcer->calls.in_body)
            continue_call(enforcer);
        return false;
    case HG_EVENT_BLOCKED:
        return false;
    case HG_EVENT_HANDSHAKE:
        hg_connection_send(&pair->upstream, scanned_bytes(&pair->client, &enforcer->calls));
        hg_mismatch_note(pair, HG_TO_SERVER, enforcer->wire);
        consume_call_bytes(enforcer);
        break;
    case HG_EVENT_HEADER:
        enforcer->calls.in_body = true;
        hg_wire_gather(enforcer->wire, HG_TO_SERVER,
                       is_buffered_whole(enforcer) ? HG_GATHER_WHOLE : HG_GATHER_PARTS);
        break;
    case HG_EVENT_END:
        take_call(enforcer);
        break;
    case HG_EVENT_TOO_BIG:
        refuse_big_call(enforcer);
        break;
    case HG_EVENT_OPAQUE:
        meet_opaque(enforcer);
        break;
    case HG_EVENT_ERROR:
        refuse(enforcer, HG_CLOSE_BAD_INPUT, hg_wire_problem(enforcer->wire));
        break;
    }
    return true;
}

/* From the server to the client. */

static void begin_reply(HgEnforcer *enforcer)
{
    const HgHeader *header = hg_wire_header(enforcer->wire, HG_TO_CLIENT);
    const HgHeader *sent = enforcer->own_call ? enforcer->own_call : &enforcer->call.header;

    enforcer->replies.in_body = true;
    enforcer->match =
        hg_match_reply(header, enforcer->stage == STAGE_SERVING ? sent : NULL, enforcer->late_may_come);
    enforcer->reply_use = enforcer->match == HG_MATCH_ANSWER
                              ? hg_exchange_reply_begins(enforcer->exchange, header)
                              : HG_REPLY_RELAY;
    if (enforcer->reply_use != HG_REPLY_RELAY)
        hg_wire_gather(enforcer->wire, HG_TO_CLIENT,
                       enforcer->reply_use == HG_REPLY_TAKE ? HG_GATHER_WHOLE : HG_GATHER_IF_SMALL);
}

static void relay_reply_bytes(HgEnforcer *enforcer)
{
    HgPair *pair = enforcer->pair;
    HgSlice bytes = scanned_bytes(&pair->upstream, &enforcer->replies);

    send_piece(enforcer, &pair->client, bytes);
    hg_pair_capture(pair, HG_TO_CLIENT, bytes);
    drop_scanned(&pair->upstream, &enforcer->replies);
}

/* The server has found other calls in the client's bytes than the guard, so no later reply can be trusted.
 * The client has had this one, which often says what was wrong. */
static void close_out_of_step(HgEnforcer *enforcer, const HgHeader *reply)
{
    g_autofree char *method = hg_text_printable(hg_header_name(reply));

    hg_pair_warn(
        enforcer->pair,
        "closed: upstream %s answered %s, which it had not been asked in full. It reads the client's "
        "calls otherwise than the guard, so one is malformed",
        enforcer->pair->peer->text, method);
    close_for(enforcer, HG_CLOSE_BAD_INPUT);
}

/* Part of a reply has come. Once any of it has left, the call can no longer be repeated. */
static void continue_reply(HgEnforcer *enforcer)
{
    if (enforcer->reply_use == HG_REPLY_KEEP &&
        (enforcer->reply_problem || enforcer->replies.scanned > KEPT_MAX))
        enforcer->reply_use = HG_REPLY_RELAY;
    if (enforcer->reply_use == HG_REPLY_TAKE)
        drop_scanned(&enforcer->pair->upstream, &enforcer->replies);
    else if (enforcer->reply_use != HG_REPLY_KEEP)
        relay_reply_bytes(enforcer);
}

static void end_clients_reply(HgEnforcer *enforcer)
{
    HgConnection *upstream = &enforcer->pair->upstream;
    HgSlice last = scanned_bytes(upstream, &enforcer->replies);

    if (go_on(enforcer, last)) {
        drop_scanned(upstream, &enforcer->replies);
    } else if (hg_exchange_is_audited(enforcer->exchange) ||
               hg_ledger_has_urgent_change(ledger_of(enforcer))) {
        begin_delivery(enforcer, last);
        drop_scanned(upstream, &enforcer->replies);
    } else {
        relay_reply_bytes(enforcer);
        end_call(enforcer);
    }
}

static void end_reply(HgEnforcer *enforcer)
{
    HgConnection *upstream = &enforcer->pair->upstream;
    g_auto(HgMessage) reply = {0};
    g_autofree char *problem = g_steal_pointer(&enforcer->reply_problem);

    enforcer->replies.in_body = false;
    hg_wire_take_message(enforcer->wire, HG_TO_CLIENT, &reply);
    if (enforcer->match != HG_MATCH_ANSWER) {
        relay_reply_bytes(enforcer);
        if (enforcer->match != HG_MATCH_LATE)
            close_out_of_step(enforcer, &reply.header);
    } else if (enforcer->reply_use == HG_REPLY_TAKE) {
        drop_scanned(upstream, &enforcer->replies);
        hg_exchange_reply(enforcer->exchange, &reply, problem);
        set_stage(enforcer, STAGE_WAITING);
    } else {
        reply.whole &= enforcer->reply_use != HG_REPLY_RELAY;
        hg_exchange_reply(enforcer->exchange, &reply, problem);
        end_clients_reply(enforcer);
    }
}

/* Acts on the next event in the server's bytes. Returns false if there is none yet. */
static bool read_reply(HgEnforcer *enforcer)
{
    HgPair *pair = enforcer->pair;
    HgEvent event = scan(enforcer, HG_TO_CLIENT, &pair->upstream, &enforcer->replies);

    if (!pair->first_call.answered && (event == HG_EVENT_HEADER || event == HG_EVENT_HANDSHAKE))
        hg_mismatch_note(pair, HG_TO_CLIENT, enforcer->wire);
    switch (event) {
    case HG_EVENT_MORE:
        if (enforcer->replies.in_body)
            continue_reply(enforcer);
        return false;
    case HG_EVENT_BLOCKED:
        return false;
    case HG_EVENT_HANDSHAKE:
        relay_reply_bytes(enforcer);
        break;
    case HG_EVENT_HEADER:
        begin_reply(enforcer);
        break;
    case HG_EVENT_END:
        end_reply(enforcer);
        break;
    case HG_EVENT_TOO_BIG:
        g_free(enforcer->reply_problem);
        enforcer->reply_problem = g_strdup(hg_wire_problem(enforcer->wire));
        break;
    case HG_EVENT_OPAQUE:
        meet_opaque(enforcer);
        break;
    case HG_EVENT_ERROR: {
        g_autofree char *text =
            g_strdup_printf("upstream %s: %s", pair->peer->text, hg_wire_problem(enforcer->wire));
        refuse(enforcer, HG_CLOSE_BAD_INPUT, text);
    }
    }
    return true;
}

/* What to do next, and when to close. */

/* A call begins only when nothing is queued on either connection, so its locks never wait for the client. */
static bool may_read_call(const HgEnforcer *enforcer)
{
    const HgPair *pair = enforcer->pair;

    return enforcer->stage == STAGE_READING && !enforcer->replies.in_body && !pair->upstream.ended &&
           !pair->client.broken && !hg_connection_is_backed_up(&pair->client) &&
           !hg_connection_is_backed_up(&pair->upstream);
}

/* The server is read only as fast as the client takes its bytes. But a write has its table's write lock until
 * its reply has ended, so that reply is queued. */
static bool may_read_reply(const HgEnforcer *enforcer)
{
    const HgPair *pair = enforcer->pair;

    if (pair->upstream.input.len - enforcer->replies.scanned >= READ_AHEAD)
        return false;
    if (!hg_connection_is_backed_up(&pair->client))
        return true;
    return enforcer->stage == STAGE_SERVING && hg_exchange_is_write(enforcer->exchange) &&
           pair->client.output->len < pair->context->config->max_message;
}

/* Works until only a socket, the rules or the audit log can help. */
static void work(HgEnforcer *enforcer)
{
    while (!is_leaving(enforcer)) {
        if (enforcer->stage == STAGE_DELIVERING && !finish_delivery(enforcer))
            return;
        if (read_reply(enforcer))
            continue;
        bool server_gone = enforcer->pair->upstream.ended;
        if (server_gone && enforcer->held_back) {
            begin_delivery(enforcer, hg_slice_of_bytes(enforcer->held_back));
        } else if (enforcer->stage == STAGE_WAITING && !enforcer->replies.in_body && !server_gone) {
            if (!take_step(enforcer))
                return;
        } else if (enforcer->stage == STAGE_THROTTLED) {
            if (!end_delay(enforcer))
                return;
        } else if (!may_read_call(enforcer) || !read_call(enforcer)) {
            return;
        }
    }
}

static void meet_upstream_close(HgEnforcer *enforcer)
{
    HgPair *pair = enforcer->pair;
    const char *problem = pair->upstream.problem;

    if (enforcer->exchange && (pair->first_call.answered || pair->upstream.tls_failed)) {
        hg_pair_warn(pair, "closed: upstream %s ended the connection during %s%s%s", pair->peer->text,
                     enforcer->call.header.method->name, problem ? ": " : "", problem ? problem : "");
        pair->first_call.answered = true;
    }
    /* The server's close may only answer the client's, as after the `shutdown` with which Hive's leaves. */
    close_for(enforcer, pair->upstream.write_shut ? HG_CLOSE_CLIENT : HG_CLOSE_UPSTREAM);
}

/* Whether the rules have no stake in how the call in the server ends. */
static bool is_plain_call(const HgEnforcer *enforcer)
{
    const HgMethod *method = enforcer->call.header.method;

    return method->kind == HG_METHOD_OTHER && !(method->flags & (HG_METHOD_FENCED | HG_METHOD_AUDITED));
}

/* A client that has only closed its sending side is still served, unless its call has to wait. One that has
 * gone leaves its call in the server, and the call's locks and checks must last until that has ended. */
static void meet_client_close(HgEnforcer *enforcer)
{
    HgPair *pair = enforcer->pair;
    const HgConnection *client = &pair->client;

    if (enforcer->stage == STAGE_SERVING) {
        bool settled = enforcer->replies.in_body && enforcer->reply_use != HG_REPLY_TAKE &&
                       !hg_exchange_is_audited(enforcer->exchange) &&
                       !hg_exchange_has_more(enforcer->exchange);
        if (client->broken && (settled || is_plain_call(enforcer)))
            close_for(enforcer, HG_CLOSE_CLIENT);
        else if (client->input.len == 0 && is_plain_call(enforcer))
            hg_connection_shut_write(&pair->upstream);
    } else if (client->broken || enforcer->stage == STAGE_THROTTLED ||
               (enforcer->exchange && hg_exchange_is_delayed(enforcer->exchange))) {
        if (!enforcer->held_back)
            close_for(enforcer, HG_CLOSE_CLIENT);
    } else if (may_read_call(enforcer)) {
        bool unfinished = !hg_wire_at_rest(enforcer->wire, HG_TO_SERVER);
        if (unfinished)
            hg_pair_warn(pair, "closed by the client in the middle of a call or handshake");
        if (!unfinished && enforcer->late_may_come)
            hg_connection_shut_write(&pair->upstream);
        else
            close_for(enforcer, HG_CLOSE_CLIENT);
    }
}

static bool is_between_calls(const HgEnforcer *enforcer)
{
    return enforcer->stage == STAGE_READING && !enforcer->replies.in_body &&
           hg_wire_at_rest(enforcer->wire, HG_TO_SERVER);
}

static void close_if_due(HgEnforcer *enforcer)
{
    const HgPair *pair = enforcer->pair;

    if (pair->upstream.ended)
        meet_upstream_close(enforcer);
    else if (pair->client.ended || pair->client.broken)
        meet_client_close(enforcer);
    if ((pair->retire >= HG_RETIRE_AT_REST && is_between_calls(enforcer)) ||
        (pair->retire >= HG_RETIRE_UNLESS_SERVING && enforcer->stage == STAGE_WAITING &&
         !enforcer->held_back))
        close_for(enforcer, HG_CLOSE_RETIRED);
}

/* A write keeps its lock for as long as the server has it, since it may land yet. Returns when to look again.
 */
static int64_t warn_if_hung(HgEnforcer *enforcer)
{
    HgPair *pair = enforcer->pair;
    int64_t timeout = MAX(pair->context->config->policy->fence_timeout, G_TIME_SPAN_SECOND);

    if (enforcer->hung || !hg_exchange_has_write_lock(enforcer->exchange))
        return HG_NEVER;
    if (pair->now->steady - enforcer->sent_at < timeout)
        return hg_time_after(enforcer->sent_at, timeout);

    const HgHeader *sent = enforcer->own_call ? enforcer->own_call : &enforcer->call.header;
    const GPtrArray *names = enforcer->call.names;
    g_autofree char *name = names ? hg_name_printable(names->pdata[0]) : NULL;
    HgAddress own_end = hg_socket_address(pair->upstream.fd);
    char text[HG_ADDRESS_TEXT_MAX];
    hg_pair_warn(
        pair,
        "upstream %s has not answered %s on %s within fence-timeout, and the table's other writes are "
        "blocked until it does. Restart that server, or end its connection from %s",
        pair->peer->text, sent->method->name, name ? name : "a table", hg_address_text(&own_end, text));
    enforcer->hung = true;
    pair->context->counters.hung_writes++;
    return HG_NEVER;
}

HgNext hg_enforcer_run(HgEnforcer *enforcer)
{
    HgPair *pair = enforcer->pair;
    HgNext wait = {.deadline = HG_NEVER};

    work(enforcer);
    if (!is_leaving(enforcer) && enforcer->stage != STAGE_DELIVERING)
        close_if_due(enforcer);
    if (is_leaving(enforcer))
        return enforcer->exit;

    if (enforcer->stage == STAGE_DELIVERING)
        wait = (HgNext){.disk = true, .deadline = enforcer->record_deadline};
    else if (enforcer->stage == STAGE_SERVING)
        wait.deadline = warn_if_hung(enforcer);
    else if (enforcer->stage == STAGE_THROTTLED)
        wait.deadline = MIN(enforcer->delay.until, pair->now->steady + RELOAD_POLL);
    else if (may_read_call(enforcer) && !hg_wire_at_rest(enforcer->wire, HG_TO_SERVER))
        wait = hg_pair_await_more(pair, "a call or handshake");
    wait.client = pair->client.input.len - enforcer->calls.scanned < READ_AHEAD;
    wait.upstream = may_read_reply(enforcer);
    return pair->first_call.answered ? wait : hg_mismatch_explain_silence(pair, true, wait);
}

HgEnforcer *hg_enforcer_new(HgPair *pair, HgWire *wire, void *owner)
{
    HgEnforcer *enforcer = g_new(HgEnforcer, 1);

    *enforcer = (HgEnforcer){.pair = pair, .owner = owner, .wire = wire};
    /* A call to a host that has vanished keeps its read or write lock until the connection fails. */
    hg_socket_limit_silence(pair->upstream.fd, pair->context->config->keepalive);
    return enforcer;
}

void hg_enforcer_free(HgEnforcer *enforcer)
{
    enforcer->pair->context->unpublished_replies -= enforcer->mark != 0;
    if (enforcer->stage == STAGE_THROTTLED)
        hg_engine_cancel_delay(enforcer->pair->context->engine, enforcer->delay);
    end_call(enforcer);
    hg_wire_free(enforcer->wire);
    g_free(enforcer->reply_problem);
    g_free(enforcer);
}

void hg_enforcer_prefetch(const HgEnforcer *enforcer)
{
    hg_prefetch(enforcer, sizeof *enforcer);
    hg_wire_prefetch(enforcer->wire);
    if (enforcer->exchange)
        hg_exchange_prefetch(enforcer->exchange);
}

bool hg_enforcer_is_at_rest(const HgEnforcer *enforcer)
{
    return is_between_calls(enforcer) && enforcer->calls.scanned == 0 && enforcer->replies.scanned == 0;
}

HgWire *hg_enforcer_into_wire(HgEnforcer *enforcer)
{
    HgWire *wire = g_steal_pointer(&enforcer->wire);

    g_assert(enforcer->stage == STAGE_READING);
    hg_enforcer_free(enforcer);
    return wire;
}
