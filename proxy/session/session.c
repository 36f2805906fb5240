#include "proxy/session/session.h"

#include "base/log.h"
#include "net/timer.h"
#include "proxy/session/enforcer.h"
#include "proxy/session/handshake.h"
#include "proxy/session/mismatch.h"
#include "proxy/session/opening.h"
#include "proxy/session/relay.h"
#include "thrift/prefetch.h"

#include <unistd.h>

/* Closing with unread input resets the connection, which can destroy the last reply before the client reads
 * it. So after a close that the client does not expect, its input is read and dropped for this long. */
#define LINGER HG_MILLISECONDS(1000)

struct HgSessions {
    HgSessionContext *context;
    GQueue all;
    GQueue awaiting_disk;
    HgWakeup disk_progress;
    HgTimer engine_timer;
};

typedef struct {
    HgPair pair;
    HgSessions *sessions;
    GList link;
    GList disk_link; /* it has data while it is in the queue */
    HgTimer timer;

    HgSessionState state; /* only `enter` changes these three */
    HgService service;
    HgCloseReason close_reason;

    /* What the states keep between runs. */
    HgOpening opening;
    HgHandshake *handshake;
    HgEnforcer *enforcer;
    HgRelay relay;
    bool judges_upstream; /* until that has answered, or been doubted */
    bool lingers;
    int64_t linger_until;
} Session;

#define FROM(state) (1U << HG_SESSION_##state)

static const struct {
    unsigned from;     /* the states that lead to it. Any can lead to a close */
    HgService service; /* HG_SERVICE_OPENING leaves the service as it is */
} states[] = {
    [HG_SESSION_ROUTING] = {FROM(OPENING), HG_SERVICE_OPENING},
    [HG_SESSION_SECURING] = {FROM(ROUTING), HG_SERVICE_OPENING},
    [HG_SESSION_DIALING] = {FROM(SECURING) | FROM(AUTHENTICATING), HG_SERVICE_OPENING},
    [HG_SESSION_AUTHENTICATING] = {FROM(DIALING), HG_SERVICE_OPENING},
    [HG_SESSION_ENFORCING] = {FROM(AUTHENTICATING) | FROM(OBSERVING), HG_SERVICE_ENFORCED},
    [HG_SESSION_OBSERVING] = {FROM(AUTHENTICATING) | FROM(ENFORCING), HG_SERVICE_OBSERVED},
    [HG_SESSION_RELAYING] = {FROM(ENFORCING) | FROM(OBSERVING), HG_SERVICE_UNGUARDED},
    [HG_SESSION_FORWARDING] = {FROM(ROUTING), HG_SERVICE_FORWARDED},
    [HG_SESSION_CLOSING] = {FROM(CLOSING) - 1, HG_SERVICE_OPENING},
    [HG_SESSION_CLOSED] = {FROM(CLOSED) - 1, HG_SERVICE_OPENING},
};

static void await_disk(Session *session, bool wanted)
{
    if (wanted == (session->disk_link.data != NULL))
        return;
    session->disk_link.data = wanted ? session : NULL;
    if (wanted)
        g_queue_push_tail_link(&session->sessions->awaiting_disk, &session->disk_link);
    else
        g_queue_unlink(&session->sessions->awaiting_disk, &session->disk_link);
}

static void stop_reading(Session *session)
{
    g_clear_pointer(&session->enforcer, hg_enforcer_free);
    g_clear_pointer(&session->relay.observer, hg_observer_free);
}

/* Lets go of all but the client's connection. */
static void stop_serving(Session *session)
{
    HgPair *pair = &session->pair;

    stop_reading(session);
    if (pair->flow)
        hg_capture_flow_end(g_steal_pointer(&pair->flow), pair->now->wall);
    g_clear_pointer(&session->opening.failover, hg_failover_free);
    g_clear_pointer(&session->handshake, hg_handshake_free);
    hg_connection_close(&pair->upstream);
}

static void free_session(Session *session)
{
    HgPair *pair = &session->pair;

    stop_serving(session);
    await_disk(session, false);
    hg_connection_close(&pair->client);
    hg_timer_clear(&session->timer);
    g_clear_pointer(&pair->peer, hg_upstream_release);
    hg_caller_unref(pair->caller);
    pair->context->counters.open[session->service]--;
    g_queue_unlink(&session->sessions->all, &session->link);
    g_free(session);
}

/* For an upstream that has closed or stayed silent. */
static void doubt_upstream(Session *session)
{
    if (session->judges_upstream && !hg_mismatch_is_known(&session->pair))
        hg_upstream_doubt(session->pair.peer);
    session->judges_upstream = false;
}

/* A first call may take any time, so silence cuts nobody. Returns when to look again. */
static int64_t watch_for_silence(Session *session)
{
    const HgPair *pair = &session->pair;
    int64_t due = pair->connected_at + pair->context->config->connect_timeout;

    if (pair->now->steady < due)
        return due;
    doubt_upstream(session);
    return HG_NEVER;
}

/* The one place where a session changes its state. Entering HG_SESSION_CLOSED frees it. */
static void enter(Session *session, HgNext next)
{
    HgPair *pair = &session->pair;
    HgSessionContext *context = pair->context;
    HgService service = states[next.state].service;

    g_assert(states[next.state].from & (1U << session->state));
    session->state = next.state;
    if (service != HG_SERVICE_OPENING) {
        g_assert(pair->peer && !session->opening.failover);
        context->counters.open[session->service]--;
        context->counters.open[service]++;
        session->service = service;
    }
    switch (next.state) {
    case HG_SESSION_AUTHENTICATING:
    case HG_SESSION_FORWARDING:
        pair->connected_at = pair->now->steady;
        session->judges_upstream = next.state != HG_SESSION_FORWARDING;
        break;
    case HG_SESSION_ENFORCING: {
        HgObserver *observer = g_steal_pointer(&session->relay.observer);
        HgWire *wire = observer ? hg_observer_into_wire(observer)
                                : hg_handshake_take_wire(session->handshake, &context->budget);
        session->enforcer = hg_enforcer_new(pair, wire, session);
        break;
    }
    case HG_SESSION_OBSERVING: {
        HgEnforcer *enforcer = g_steal_pointer(&session->enforcer);
        HgWire *wire = enforcer ? hg_enforcer_into_wire(enforcer) : hg_wire_new(&context->budget);
        session->relay.observer = hg_observer_new(context->engine, wire, pair->caller, &(HgWitness){0});
        break;
    }
    case HG_SESSION_RELAYING:
        stop_reading(session);
        context->counters.unguarded++;
        pair->first_call.answered = true;
        break;
    case HG_SESSION_CLOSING:
        context->counters.closed[next.reason]++;
        session->close_reason = next.reason;
        if (pair->client.seal && hg_seal_problem(pair->client.seal))
            hg_pair_warn(pair, "closed: %s", hg_seal_problem(pair->client.seal));
        if (next.reason == HG_CLOSE_UPSTREAM)
            doubt_upstream(session);
        session->judges_upstream = false;
        /* A client that a stop has closed may come back to release its Hive locks. */
        pair->caller->has_left = next.reason != HG_CLOSE_RETIRED || !context->refuses_locks;
        session->lingers = pair->client.input.len > 0 ||
                           (next.reason != HG_CLOSE_CLIENT && next.reason != HG_CLOSE_UPSTREAM &&
                            next.reason != HG_CLOSE_RETIRED);
        pair->last_activity = pair->now->steady;
        stop_serving(session);
        break;
    case HG_SESSION_CLOSED:
        free_session(session);
        break;
    default:
        break;
    }
}

/* Waits for the client to take what is queued for it, and for the probe that may explain a server's close. */
static HgNext run_closing(Session *session)
{
    HgPair *pair = &session->pair;
    HgConnection *client = &pair->client;
    int64_t now = pair->now->steady;
    int64_t give_up = pair->last_activity + pair->context->config->stall_timeout;
    HgNext wait = {.deadline = HG_NEVER};

    hg_connection_consume(client, client->input.len);
    if (hg_connection_is_backed_up(client) && now < give_up)
        return (HgNext){.deadline = give_up};

    if (session->lingers && !session->linger_until)
        session->linger_until = now + LINGER;
    if (session->close_reason == HG_CLOSE_UPSTREAM)
        wait.deadline = hg_mismatch_explain_close(pair, session->service == HG_SERVICE_ENFORCED);
    if (!client->ended && !client->handshaking && now < session->linger_until)
        wait = (HgNext){.client = true, .deadline = MIN(wait.deadline, session->linger_until)};
    if (wait.deadline == HG_NEVER)
        return hg_next_state(HG_SESSION_CLOSED);
    hg_connection_shut_write(client);
    return wait;
}

/* A reload can begin shadow mode, and pooled connections live for days. */
static bool may_leave_enforcing(const Session *session)
{
    return session->pair.client.input.len > 0 && !hg_pair_may_enforce(&session->pair) &&
           hg_enforcer_is_at_rest(session->enforcer);
}

/* Closing before the call leaves no lock behind, and the client can try again elsewhere. */
static bool refuses_lock(const Session *session)
{
    const HgPair *pair = &session->pair;
    const HgObserver *observer = session->relay.observer;

    if (!(pair->retire || pair->context->refuses_locks) || pair->client.input.len == 0)
        return false;
    bool at_rest = session->enforcer ? hg_enforcer_is_at_rest(session->enforcer)
                                     : observer && hg_tap_at_rest(observer->tap);
    const HgMethod *method = at_rest ? hg_pair_peek_method(pair) : NULL;
    return method && method->kind == HG_METHOD_LOCK;
}

static HgNext run_state(Session *session)
{
    HgPair *pair = &session->pair;

    if ((pair->retire == HG_RETIRE_NOW && session->state != HG_SESSION_CLOSING) || refuses_lock(session))
        return hg_next_close(HG_CLOSE_RETIRED);
    hg_connection_flush(&pair->client);
    hg_connection_flush(&pair->upstream);
    switch (session->state) {
    case HG_SESSION_OPENING:
        return hg_opening_read_header(pair, &session->opening);
    case HG_SESSION_ROUTING:
        return hg_opening_route(pair, &session->opening);
    case HG_SESSION_SECURING:
        return hg_opening_secure(pair);
    case HG_SESSION_DIALING:
        return hg_opening_dial(pair, &session->opening);
    case HG_SESSION_AUTHENTICATING:
        return hg_handshake_run(pair, &session->handshake);
    case HG_SESSION_ENFORCING:
        return may_leave_enforcing(session) ? hg_next_state(HG_SESSION_OBSERVING)
                                            : hg_enforcer_run(session->enforcer);
    case HG_SESSION_OBSERVING:
    case HG_SESSION_RELAYING:
    case HG_SESSION_FORWARDING:
        return hg_relay_run(pair, &session->relay);
    default:
        return run_closing(session);
    }
}

/* Does all that can be done now, and sets what to wait for. The session may be gone afterwards. */
static void run(void *data)
{
    Session *session = data;
    HgPair *pair = &session->pair;
    HgNext next;

    g_assert(pair->context->loop->in_tick);
    while ((next = run_state(session)).state != HG_SESSION_STAY) {
        enter(session, next);
        if (next.state == HG_SESSION_CLOSED)
            return;
    }
    if (session->judges_upstream) {
        int64_t due = watch_for_silence(session);
        next.deadline = MIN(next.deadline, due);
    }
    hg_connection_keep_input(&pair->client);
    hg_connection_keep_input(&pair->upstream);
    hg_connection_want_input(&pair->client, next.client);
    hg_connection_want_input(&pair->upstream, next.upstream);
    await_disk(session, next.disk);
    hg_timer_set(&session->timer, next.deadline);
}

static void on_ready(HgConnection *connection, bool readable, void *data)
{
    Session *session = data;

    hg_prefetch(session, sizeof *session);
    if (session->enforcer)
        hg_enforcer_prefetch(session->enforcer);

    HgLoop *loop = session->pair.context->loop;
    hg_loop_begin_tick(loop);
    session->pair.last_activity = loop->now.steady;
    if (readable)
        hg_connection_receive(connection, hg_outbox_scratch(loop->outbox));
    if (session->judges_upstream && session->pair.upstream.input.len > 0) {
        session->judges_upstream = false;
        hg_upstream_note_answer(session->pair.peer, session->pair.upstream.input);
    }
    run(session);
    hg_loop_end_tick(loop);
}

static void refuse(HgSessions *sessions, int fd, const HgAddress *address)
{
    char text[HG_ADDRESS_TEXT_MAX];

    hg_log_failure("max-connections",
                   "client %s: refused: %u connections are open. The limit is max-connections",
                   hg_address_text(address, text), sessions->all.length);
    sessions->context->counters.closed[HG_CLOSE_LIMIT]++;
    close(fd);
}

void hg_sessions_accept(HgSessions *sessions, int fd, const HgAddress *address)
{
    HgSessionContext *context = sessions->context;
    HgLoop *loop = context->loop;

    context->counters.accepted++;
    if (sessions->all.length >= context->config->max_connections) {
        refuse(sessions, fd, address);
        return;
    }
    Session *session = g_new(Session, 1);
    HgPair *pair = &session->pair;
    *session = (Session){.sessions = sessions, .link.data = session, .state = HG_SESSION_OPENING};
    pair->context = context;
    pair->now = &loop->now;
    pair->last_activity = loop->now.steady;
    pair->caller = hg_caller_new(address, context->counters.accepted);
    hg_timer_init_ticking(&session->timer, loop, run, session);
    hg_connection_init(&pair->client, on_ready, session);
    hg_connection_init(&pair->upstream, on_ready, session);
    hg_connection_open(&pair->client, loop->base, fd);
    g_queue_push_tail_link(&sessions->all, &session->link);
    context->counters.open[session->service]++;

    /* The first call has often arrived already. */
    hg_connection_receive(&pair->client, hg_outbox_scratch(loop->outbox));
    run(session);
}

static bool is_chosen(const Session *session, HgSessionsChoice choice)
{
    const HgPair *pair = &session->pair;
    bool forwarded = session->service == HG_SERVICE_FORWARDED;
    bool served_here = session->state > HG_SESSION_ROUTING && !forwarded;

    switch (choice) {
    case HG_SESSIONS_SERVED_HERE:
        return served_here;
    case HG_SESSIONS_RETIRING_HERE:
        return served_here && pair->retire != HG_RETIRE_NEVER;
    case HG_SESSIONS_MISROUTED:
        return forwarded && g_strcmp0(pair->peer->text, hg_cluster_last_leader(pair->context->cluster)) != 0;
    default:
        return true;
    }
}

void hg_sessions_retire(HgSessions *sessions, HgSessionsChoice choice, HgRetire when)
{
    for (GList *link = sessions->all.head, *next = NULL; link; link = next) {
        Session *session = link->data;
        next = link->next;
        if (when > session->pair.retire && is_chosen(session, choice)) {
            session->pair.retire = when;
            run(session);
        }
    }
}

unsigned hg_sessions_retire_quiet(HgSessions *sessions, GHashTable *spared)
{
    char ip[HG_ADDRESS_TEXT_MAX];
    unsigned left = 0;

    for (GList *link = sessions->all.head, *next = NULL; link; link = next) {
        HgPair *pair = &((Session *)link->data)->pair;
        next = link->next;
        if (pair->retire)
            continue;
        if (pair->now->steady - pair->last_activity < HG_QUIET ||
            (spared && g_hash_table_contains(spared, hg_address_ip_text(&pair->caller->address, ip)))) {
            left++;
        } else {
            pair->retire = HG_RETIRE_AT_REST;
            run(link->data);
        }
    }
    return left;
}

/* A session that must wait on joins the queue again, at its end. */
static void on_disk_progress(void *data)
{
    GQueue *waiting = &((HgSessions *)data)->awaiting_disk;

    for (guint left = waiting->length; left > 0; left--) {
        Session *session = waiting->head->data;
        await_disk(session, false);
        run(session);
    }
}

void hg_sessions_resume_deliveries(HgSessions *sessions)
{
    on_disk_progress(sessions);
}

static void advance_engine(void *data)
{
    const HgSessionContext *context = ((HgSessions *)data)->context;

    hg_engine_advance(context->engine, context->loop->now);
}

static void run_woken(void *data)
{
    HgSessions *sessions = data;
    HgEngine *engine = sessions->context->engine;

    for (Session *woken; (woken = hg_engine_next_woken(engine));)
        run(woken);
    /* A timer that is too early does no harm, and moving it for each call would cost more. */
    hg_timer_set(&sessions->engine_timer, MIN(hg_engine_deadline(engine), sessions->engine_timer.deadline));
}

HgSessions *hg_sessions_new(HgSessionContext *context)
{
    HgSessions *sessions = g_new0(HgSessions, 1);
    HgLoop *loop = context->loop;

    sessions->context = context;
    loop->tick_begins = advance_engine;
    loop->tick_ends = run_woken;
    loop->data = sessions;
    hg_timer_init_ticking(&sessions->engine_timer, loop, run_woken, sessions);
    hg_wakeup_init(&sessions->disk_progress, loop, hg_spool_progress_fd(context->audit), on_disk_progress,
                   sessions);
    return sessions;
}

void hg_sessions_free(HgSessions *sessions)
{
    hg_loop_begin_tick(sessions->context->loop);
    while (sessions->all.head)
        enter(sessions->all.head->data, hg_next_state(HG_SESSION_CLOSED));
    hg_loop_end_tick(sessions->context->loop);
    hg_wakeup_clear(&sessions->disk_progress);
    hg_timer_clear(&sessions->engine_timer);
    g_free(sessions);
}

unsigned hg_sessions_count(const HgSessions *sessions)
{
    return sessions->all.length;
}
