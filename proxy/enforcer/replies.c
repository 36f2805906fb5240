/* From the server to the client: relaying a reply, or taking it for the rules. */
#include "proxy/enforcer/stream.h"

#include "proxy/mismatch.h"
#include "thrift/text.h"

static void send_to_client(HgEnforcer *enforcer, HgSlice bytes)
{
    hg_enforcer_send(enforcer, &enforcer->session->client, bytes);
    hg_session_capture(enforcer->session, HG_TO_CLIENT, bytes);
}

static bool is_stray(const HgEnforcer *enforcer, const HgHeader *reply)
{
    const HgHeader *call = &enforcer->call.header;

    if (enforcer->stage != HG_STAGE_SERVING)
        return true;
    if (!enforcer->strays_may_come || reply->type == HG_MESSAGE_REJECTED)
        return false;
    if (hg_method_is_known(reply->method))
        return reply->method->flags & HG_METHOD_NO_REPLY;
    return reply->sequence != call->sequence || !hg_slice_equal(hg_header_name(reply), hg_header_name(call));
}

/* Then the server has found other calls in the stream than the guard, and no later reply can be trusted. */
static bool is_out_of_step(const HgEnforcer *enforcer, const HgHeader *reply)
{
    bool maybe_late = !hg_method_is_known(reply->method) || (reply->method->flags & HG_METHOD_NO_REPLY);

    if (reply->type == HG_MESSAGE_REJECTED || (enforcer->strays_may_come && maybe_late))
        return false;
    return enforcer->stage != HG_STAGE_SERVING || reply->method != enforcer->asked;
}

static void begin_reply(HgEnforcer *enforcer)
{
    const HgHeader *header = hg_wire_header(enforcer->wire, HG_TO_CLIENT);

    enforcer->replies.in_body = true;
    enforcer->out_of_step = is_out_of_step(enforcer, header);
    enforcer->reply_is_stray = enforcer->out_of_step || is_stray(enforcer, header);
    enforcer->reply_use =
        enforcer->reply_is_stray ? HG_REPLY_RELAY : hg_exchange_reply_begins(enforcer->exchange, header);
    if (enforcer->reply_use != HG_REPLY_RELAY)
        hg_wire_gather(enforcer->wire, HG_TO_CLIENT,
                       enforcer->reply_use == HG_REPLY_TAKE ? HG_GATHER_WHOLE : HG_GATHER_IF_SMALL);
}

static void pass_fed_reply_bytes(HgEnforcer *enforcer, bool relay)
{
    HgLeg *upstream = &enforcer->session->upstream;

    if (relay)
        send_to_client(enforcer, hg_fed_bytes(upstream, &enforcer->replies));
    hg_fed_drop(upstream, &enforcer->replies);
}

/* The client has had the reply, which often says what was wrong with its call. */
static void close_out_of_step(HgEnforcer *enforcer, const HgHeader *reply)
{
    HgSession *session = enforcer->session;
    g_autofree char *method = hg_text_printable(hg_header_name(reply));

    hg_session_warn(
        session,
        "closed: upstream %s answered %s, which it had not been asked in full. It reads the client's "
        "calls otherwise than the guard, so one is malformed",
        session->peer->text, method);
    hg_session_close(session, HG_CLOSE_BAD_INPUT);
}

static void end_reply(HgEnforcer *enforcer)
{
    g_auto(HgMessage) reply = {0};
    g_autofree char *problem = g_steal_pointer(&enforcer->reply_problem);

    enforcer->replies.in_body = false;
    hg_wire_take_message(enforcer->wire, HG_TO_CLIENT, &reply);
    if (enforcer->reply_is_stray) {
        pass_fed_reply_bytes(enforcer, true);
        if (enforcer->out_of_step)
            close_out_of_step(enforcer, &reply.header);
    } else if (enforcer->reply_use == HG_REPLY_TAKE) {
        pass_fed_reply_bytes(enforcer, false);
        hg_exchange_reply(enforcer->exchange, &reply, problem);
        enforcer->stage = HG_STAGE_WAITING;
    } else if (hg_exchange_is_audited(enforcer->exchange)) {
        hg_exchange_reply(enforcer->exchange, &reply, problem);
        hg_enforcer_deliver(enforcer, hg_fed_bytes(&enforcer->session->upstream, &enforcer->replies));
        pass_fed_reply_bytes(enforcer, false);
    } else {
        /* The client need not wait while the ledger learns from its reply. */
        pass_fed_reply_bytes(enforcer, true);
        hg_exchange_reply(enforcer->exchange, &reply, problem);
        hg_enforcer_end_call(enforcer);
    }
}

bool hg_enforcer_read_reply(HgEnforcer *enforcer)
{
    HgSession *session = enforcer->session;
    HgEvent event = hg_enforcer_feed(enforcer, HG_TO_CLIENT, &session->upstream, &enforcer->replies);

    if (!session->answered && (event == HG_EVENT_HEADER || event == HG_EVENT_HANDSHAKE))
        hg_mismatch_note(session, HG_TO_CLIENT, enforcer->wire);
    switch (event) {
    case HG_EVENT_MORE:
        if (enforcer->replies.in_body)
            pass_fed_reply_bytes(enforcer, enforcer->reply_use != HG_REPLY_TAKE);
        return false;
    case HG_EVENT_BLOCKED:
        return false;
    case HG_EVENT_HANDSHAKE:
        pass_fed_reply_bytes(enforcer, true);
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
        hg_enforcer_meet_opaque(enforcer);
        break;
    case HG_EVENT_ERROR: {
        g_autofree char *text =
            g_strdup_printf("upstream %s: %s", session->peer->text, hg_wire_problem(enforcer->wire));
        hg_enforcer_refuse(enforcer, HG_CLOSE_BAD_INPUT, text);
    }
    }
    return true;
}
