#include "proxy/session/relay.h"

#include "proxy/session/mismatch.h"

/* A connection that shows no calls may have a Hive lock. A pooled client would connect again to release it.
 * One that connects for each operation would not, so a connection is kept until it is this old. In a cluster
 * the other guards serve meanwhile, so there it gets as long as a lock that is seen. */
#define OPERATION_TIME HG_MILLISECONDS(5000)

/* A method's name is within so many bytes of its call's start, the head of an HTTP request included. */
#define NAME_REACH 4096

/* The rules do not see this connection's Hive locks, so it notes the calls that take and release one. */
static void peek_at_call(const HgPair *pair, HgRelay *relay)
{
    HgSlice start = hg_slice_up_to(pair->client.input, NAME_REACH);

    if (relay->shows_calls && !memmem(start.data, start.len, "lock", strlen("lock")))
        return;
    const HgMethod *method = hg_pair_peek_method(pair);
    relay->shows_calls |= method != NULL;
    if (method && method->kind == HG_METHOD_LOCK)
        relay->locked_until = pair->now->steady + hg_lock_patience(pair->context->config);
    else if (method && method->kind == HG_METHOD_UNLOCK)
        relay->locked_until = 0;
}

/* The bytes leave before they are looked at, so that observing delays nothing. Returns false if the observer
 * has lost track of the connection. */
static bool pump(HgPair *pair, HgRelay *relay, HgDirection direction, HgConnection *from, HgConnection *to)
{
    bool followed = true;

    if (from->input.len == 0)
        return true;
    if (!relay->observer && direction == HG_TO_SERVER && !relay->awaits_reply)
        peek_at_call(pair, relay);
    hg_connection_send(to, from->input);
    relay->awaits_reply = direction == HG_TO_SERVER;
    if (relay->observer) {
        hg_pair_capture(pair, direction, from->input);
        followed = hg_tap_feed(relay->observer->tap, direction, from->input);
        if (followed && !pair->first_call.answered)
            hg_mismatch_note(pair, direction, hg_tap_wire(relay->observer->tap));
    }
    hg_connection_consume(from, from->input.len);
    return followed;
}

static void pass_client_close_on(HgPair *pair, HgRelay *relay)
{
    if (relay->observer && !relay->client_gone) {
        relay->observer->delivery = HG_CLIENT_GONE;
        if (pair->flow)
            hg_capture_flow_client_gone(pair->flow, pair->now->wall);
    }
    relay->client_gone = true;
    hg_connection_shut_write(&pair->upstream);
}

/* For a retired session with no observer: the time from which it seems to be between operations. */
static int64_t rest_time(const HgPair *pair, const HgRelay *relay)
{
    int64_t age = pair->context->cluster ? hg_lock_patience(pair->context->config) : OPERATION_TIME;
    int64_t kept_until = relay->shows_calls ? relay->locked_until : pair->connected_at + age;

    if (relay->awaits_reply || relay->ending)
        return HG_NEVER;
    return MAX(kept_until, pair->client.input.len > 0 ? 0 : pair->last_activity + HG_QUIET);
}

/* Silence may be a pause in a reply. So only the way to the server is closed, which closes the other when it
 * has finished. */
static void end_if_due(HgPair *pair, HgRelay *relay)
{
    relay->ending |= pair->now->steady >= rest_time(pair, relay);
    if (!relay->ending)
        return;
    hg_connection_consume(&pair->client, pair->client.input.len);
    hg_connection_shut_write(&pair->upstream);
}

HgNext hg_relay_run(HgPair *pair, HgRelay *relay)
{
    HgConnection *client = &pair->client;
    HgConnection *upstream = &pair->upstream;
    const HgObserver *observer = relay->observer;

    /* A reload can end shadow mode, and pooled connections live for days. */
    if (observer && client->input.len > 0 && hg_pair_may_enforce(pair) && hg_tap_at_rest(observer->tap))
        return hg_next_state(HG_SESSION_ENFORCING);

    if (pair->retire && !observer)
        end_if_due(pair, relay);
    if (!pump(pair, relay, HG_TO_SERVER, client, upstream) ||
        !pump(pair, relay, HG_TO_CLIENT, upstream, client))
        return hg_pair_relay_unguarded(pair, hg_tap_problem(observer->tap));
    if (client->ended || client->broken)
        pass_client_close_on(pair, relay);
    if (upstream->ended && relay->ending)
        return hg_next_close(HG_CLOSE_RETIRED);
    if (upstream->ended)
        return hg_next_close(client->ended ? HG_CLOSE_CLIENT : HG_CLOSE_UPSTREAM);
    /* An observer still wants the reply, to record what the server did. */
    if (client->broken && !hg_connection_is_backed_up(upstream) &&
        (!observer || hg_tap_at_rest(observer->tap)))
        return hg_next_close(HG_CLOSE_CLIENT);
    if (pair->retire && observer && hg_tap_at_rest(observer->tap))
        return hg_next_close(HG_CLOSE_RETIRED);

    HgNext wait = {
        .client = !hg_connection_is_backed_up(upstream),
        .upstream = !hg_connection_is_backed_up(client),
        .deadline = pair->retire && !observer ? rest_time(pair, relay) : HG_NEVER,
    };
    return pair->first_call.answered ? wait : hg_mismatch_explain_silence(pair, false, wait);
}
