#include "proxy/session/handshake.h"

#include "base/text.h"
#include "net/kerberos/login.h"
#include "proxy/session/mismatch.h"
#include "thrift/transport/sasl.h"

/* No stage needs more than two messages at once. */
#define INPUT_MAX ((size_t)2 * (HG_SASL_HEADER_SIZE + HG_SASL_PAYLOAD_MAX))

/* A server tells what it offers only after it has answered the ticket, and by then the keys are its own. So
 * the guard holds that answer back until it has seen the offer, and remembers an offer of protection. */
typedef enum {
    STAGE_ASKING, /* the server has the client's token, and owes its offer */
    STAGE_PROVED, /* likewise, after it has proved itself */

    STAGE_SERVERS_TURN, /* these two relay */
    STAGE_CLIENTS_TURN,
    STAGE_NAMING, /* for at most audit-wait */

    STAGE_ACCEPTING,  /* from here on the guard ends Kerberos */
    STAGE_GREETING,   /* the client checks the guard's answer to its ticket */
    STAGE_CHOOSING,   /* the client has the offer, and its choice is its proof */
    STAGE_LOGGING_IN, /* at the server */
    STAGE_COMPLETING,
} Stage;

struct HgHandshake {
    HgPair *pair;
    Stage stage;
    char *keytab;
    GBytes *opening; /* the client's first two messages */
    HgWire *wire;    /* NULL in shadow mode */
    HgJob *job;      /* on an HgTicket */
    int64_t name_deadline;

    bool asked;        /* the upstream connection has had the opening */
    bool answered;     /* and the empty message that the client will send next */
    size_t proof_size; /* of the server's first message */

    HgKerberos *as_server;
    HgLogin login; /* it has the offer that the client is shown, and the client's choice */
};

static void start_job(HgHandshake *handshake, const HgJobKind *kind, void (*done)(void *owner), void *owner)
{
    size_t start = HG_SASL_GSSAPI.len + HG_SASL_HEADER_SIZE;
    HgTicket *ticket = g_new0(HgTicket, 1);

    ticket->keytab = g_strdup(handshake->keytab);
    ticket->token =
        g_bytes_new_from_bytes(handshake->opening, start, g_bytes_get_size(handshake->opening) - start);
    handshake->job = hg_job_start(handshake->pair->context->loop->base, kind, ticket, done, owner);
}

/* Takes `user`. Only calls bear the name, and there are none unless the server has accepted it. */
static void set_login(const HgPair *pair, GBytes *user)
{
    g_bytes_unref(pair->caller->login);
    pair->caller->login = user;
}

static void on_named(void *data)
{
    HgHandshake *handshake = data;
    HgPair *pair = handshake->pair;
    HgTicket *ticket = hg_job_result(handshake->job);

    if (ticket->error)
        hg_pair_warn(pair, "its principal is not known: %s", ticket->error->message);
    else
        set_login(pair, g_bytes_ref(hg_kerberos_client(ticket->as_server)));
    g_clear_pointer(&handshake->job, hg_job_free);
    hg_connection_wake(&pair->client);
}

static void start_naming(HgHandshake *handshake)
{
    const HgPair *pair = handshake->pair;

    handshake->name_deadline = pair->now->steady + pair->context->config->audit_wait;
    start_job(handshake, &hg_ticket_naming, on_named, handshake);
}

/* A stage returns this to have the next one run. */
static HgNext go_to(HgHandshake *handshake, Stage stage)
{
    handshake->stage = stage;
    return (HgNext){0};
}

static void tell_client(const HgHandshake *handshake, HgSaslStatus status, HgSlice payload)
{
    g_autoptr(GByteArray) out = g_byte_array_new();

    hg_sasl_message_append(out, status, payload);
    hg_connection_send(&handshake->pair->client, hg_slice_of_array(out));
}

G_GNUC_PRINTF(2, 3) static HgNext refuse(const HgHandshake *handshake, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *problem = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *text = g_strconcat("hms-guard: ", problem, NULL);
    hg_pair_warn(handshake->pair, "closed: %s", problem);
    tell_client(handshake, HG_SASL_ERROR, hg_slice_of(text));
    return hg_next_close(HG_CLOSE_KERBEROS);
}

static HgNext await(const HgHandshake *handshake, const char *what)
{
    HgPair *pair = handshake->pair;

    if (pair->client.ended || pair->client.broken)
        return hg_next_close(HG_CLOSE_CLIENT);
    if (pair->upstream.ended)
        return hg_next_close(HG_CLOSE_UPSTREAM);
    HgNext wait = hg_pair_await_more(pair, what);
    if (wait.state != HG_SESSION_STAY)
        return wait;
    wait.client = pair->client.input.len < INPUT_MAX;
    wait.upstream = pair->upstream.input.len < INPUT_MAX;
    return pair->first_call.answered ? wait : hg_mismatch_explain_silence(pair, true, wait);
}

/* What a stage does with the message that it has waited for. */
typedef HgNext (*Hearer)(HgHandshake *handshake, const HgSaslMessage *message);

static HgNext hear_client(HgHandshake *handshake, Hearer hear)
{
    HgConnection *client = &handshake->pair->client;
    HgSaslMessage message;
    HgSaslResult result = hg_sasl_message_parse(client->input, &message);

    if (result == HG_SASL_PARTIAL)
        return await(handshake, "the Kerberos handshake");
    /* A message more than the server expects would be the start of a frame to it, and could hide a call. */
    if (result == HG_SASL_FOREIGN ||
        (handshake->stage == STAGE_CLIENTS_TURN && handshake->answered && message.payload.len > 0))
        return refuse(handshake, "the client sends something else than its next Kerberos message");
    HgNext next = hear(handshake, &message);
    hg_connection_consume(client, message.bytes.len);
    return next;
}

/* The message comes after `skipped` bytes, and stays in the input. */
static HgNext hear_server(HgHandshake *handshake, size_t skipped, Hearer hear)
{
    HgPair *pair = handshake->pair;
    HgSaslMessage message;
    HgSaslResult result = hg_sasl_message_parse(hg_slice_after(pair->upstream.input, skipped), &message);

    if (result == HG_SASL_PARTIAL)
        return await(handshake, "the Kerberos handshake");
    if (result == HG_SASL_FOREIGN)
        return refuse(handshake,
                      "the client speaks Thrift over SASL, and upstream %s answers with something else. Give "
                      "the client the server's transport settings",
                      pair->peer->text);
    hg_mismatch_note(pair, HG_TO_CLIENT, handshake->wire);
    return hear(handshake, &message);
}

/* The relayed handshake. */

static void ask_server(HgHandshake *handshake)
{
    hg_connection_send(&handshake->pair->upstream, hg_slice_of_bytes(handshake->opening));
    hg_mismatch_note(handshake->pair, HG_TO_SERVER, handshake->wire);
    handshake->asked = true;
}

static HgNext start_accepting(HgHandshake *handshake, unsigned offer)
{
    handshake->login.shown = offer;
    start_job(handshake, &hg_ticket_accepting, hg_connection_wake, &handshake->pair->client);
    return go_to(handshake, STAGE_ACCEPTING);
}

static HgNext learn_offer(HgHandshake *handshake, const HgSaslMessage *message)
{
    unsigned offer = message->status == HG_SASL_OK ? hg_identity_kerberos_offer(message->payload) : 0;

    /* A server that is asked to prove itself does so first, and waits for an empty message. */
    if (handshake->stage == STAGE_ASKING && message->status == HG_SASL_OK && !offer) {
        hg_connection_send(&handshake->pair->upstream, HG_LITERAL("\2\0\0\0\0"));
        handshake->answered = true;
        handshake->proof_size = message->bytes.len;
        return go_to(handshake, STAGE_PROVED);
    }
    if (hg_protection_strongest(offer) > HG_PROTECTION_AUTH)
        return start_accepting(handshake, offer);
    if (!hg_sasl_is_failure(message->status))
        start_naming(handshake);
    return go_to(handshake, STAGE_SERVERS_TURN);
}

static HgNext relay_to_client(HgHandshake *handshake, const HgSaslMessage *message)
{
    hg_connection_send(&handshake->pair->client, message->bytes);
    hg_connection_consume(&handshake->pair->upstream, message->bytes.len);
    if (hg_sasl_is_failure(message->status))
        return hg_next_close(HG_CLOSE_UPSTREAM);
    return go_to(handshake, message->status == HG_SASL_COMPLETE ? STAGE_NAMING : STAGE_CLIENTS_TURN);
}

static HgNext relay_to_server(HgHandshake *handshake, const HgSaslMessage *message)
{
    HgPair *pair = handshake->pair;

    if (!handshake->answered)
        hg_connection_send(&pair->upstream, message->bytes);
    handshake->answered = false;
    /* As without a keytab, should that not serve. */
    if (!pair->caller->login)
        set_login(pair, hg_identity_reader(HG_LITERAL("GSSAPI"))(message->payload).user);
    return go_to(handshake, STAGE_SERVERS_TURN);
}

static HgNext leave(HgHandshake *handshake)
{
    HgPair *pair = handshake->pair;

    g_clear_pointer(&handshake->opening, g_bytes_unref);
    if (!handshake->wire)
        return hg_next_state(HG_SESSION_OBSERVING);
    if (pair->flow)
        hg_capture_flow_skip_handshake(pair->flow);
    return hg_next_state(HG_SESSION_ENFORCING);
}

/* The two handshakes of the guard's own. */

static HgNext make_offer(HgHandshake *handshake)
{
    g_autoptr(GByteArray) out = g_byte_array_new();
    g_autoptr(GError) error = NULL;

    if (!hg_kerberos_state_terms(handshake->as_server, handshake->login.shown, NULL, out, &error))
        return refuse(handshake, "cannot offer protection: %s", error->message);
    hg_connection_send(&handshake->pair->client, hg_slice_of_array(out));
    return go_to(handshake, STAGE_CHOOSING);
}

/* With allow-unguarded the server decides, and the enforcer finds the first call unreadable. */
static HgNext meet_bad_ticket(HgHandshake *handshake, const GError *error)
{
    HgPair *pair = handshake->pair;

    if (!pair->context->config->allow_unguarded || error->code == HG_KERBEROS_ERROR_REPLAY)
        return refuse(handshake, "%s", error->message);
    hg_pair_warn(pair, "its handshake is only relayed: %s", error->message);
    g_clear_pointer(&handshake->job, hg_job_free);
    if (!handshake->asked)
        ask_server(handshake);
    return go_to(handshake, STAGE_SERVERS_TURN);
}

static HgNext run_accepting(HgHandshake *handshake)
{
    HgPair *pair = handshake->pair;
    HgTicket *ticket = hg_job_result(handshake->job);

    if (!ticket)
        return await(handshake, "reading kerberos-keytab and the replay cache");
    if (ticket->error)
        return meet_bad_ticket(handshake, ticket->error);
    pair->peer->sasl_offer = handshake->login.shown;
    /* The connection that was asked is in a session whose keys the guard does not have. */
    if (handshake->asked) {
        handshake->asked = false;
        hg_connection_close(&pair->upstream);
        g_clear_pointer(&pair->peer, hg_upstream_release);
        return hg_next_state(HG_SESSION_DIALING);
    }
    handshake->as_server = g_steal_pointer(&ticket->as_server);
    handshake->login.kerberos = g_steal_pointer(&ticket->as_client);
    g_clear_pointer(&handshake->job, hg_job_free);
    HgSlice greeting = hg_kerberos_greeting(handshake->as_server);
    if (greeting.len == 0)
        return make_offer(handshake);
    tell_client(handshake, HG_SASL_OK, greeting);
    return go_to(handshake, STAGE_GREETING);
}

/* Both of the stages in which the client has the word. */
static HgNext take_proof(HgHandshake *handshake, const HgSaslMessage *message)
{
    HgTerms *choice = &handshake->login.choice;
    g_autoptr(GError) error = NULL;

    if (hg_sasl_is_failure(message->status)) {
        g_autofree char *reason = hg_text_printable(message->payload);
        return refuse(handshake, "the client gives the Kerberos handshake up: %s", reason);
    }
    if (handshake->stage == STAGE_GREETING)
        return make_offer(handshake);
    if (!hg_kerberos_read_terms(handshake->as_server, message->payload, choice, &error))
        return refuse(handshake, "the client does not prove that the ticket is its own: %s", error->message);
    choice->protections = hg_protection_strongest(choice->protections);
    if (!(choice->protections & handshake->login.shown))
        return refuse(handshake, "the client chooses a protection that the server does not offer");
    return go_to(handshake, STAGE_LOGGING_IN);
}

static HgNext run_logging_in(HgHandshake *handshake)
{
    HgPair *pair = handshake->pair;
    g_autoptr(GError) error = NULL;
    bool done = hg_login_continue(&handshake->login, &pair->upstream, &pair->context->budget, &error);

    if (error)
        return refuse(handshake, "the login at upstream %s failed: %s", pair->peer->text, error->message);
    hg_mismatch_note(pair, done ? HG_TO_CLIENT : HG_TO_SERVER, handshake->wire);
    if (!done)
        return await(handshake, "the Kerberos login at the server");
    if (handshake->login.offer.protections != handshake->login.shown)
        pair->peer->sasl_offer = 0;
    set_login(pair, g_bytes_ref(hg_kerberos_client(handshake->as_server)));
    tell_client(handshake, HG_SASL_COMPLETE, HG_LITERAL(""));
    return go_to(handshake, STAGE_COMPLETING);
}

static HgNext run_completing(HgHandshake *handshake)
{
    HgPair *pair = handshake->pair;
    const HgTerms *choice = &handshake->login.choice;

    if (hg_connection_is_backed_up(&pair->client))
        return await(handshake, "the Kerberos handshake");
    hg_connection_protect(&pair->client, g_steal_pointer(&handshake->as_server), choice->protections,
                          choice->max_token, &pair->context->budget);
    return leave(handshake);
}

static HgNext run_stage(HgHandshake *handshake)
{
    switch (handshake->stage) {
    case STAGE_ASKING:
    case STAGE_PROVED:
        return hear_server(handshake, handshake->proof_size, learn_offer);
    case STAGE_SERVERS_TURN:
        return hear_server(handshake, 0, relay_to_client);
    case STAGE_CLIENTS_TURN:
        return hear_client(handshake, relay_to_server);
    case STAGE_NAMING:
        if (handshake->job && handshake->pair->now->steady < handshake->name_deadline)
            return (HgNext){.deadline = handshake->name_deadline};
        return leave(handshake);
    case STAGE_ACCEPTING:
        return run_accepting(handshake);
    case STAGE_GREETING:
    case STAGE_CHOOSING:
        return hear_client(handshake, take_proof);
    case STAGE_LOGGING_IN:
        return run_logging_in(handshake);
    default:
        return run_completing(handshake);
    }
}

static HgHandshake *begin(HgPair *pair, HgSlice opening)
{
    HgHandshake *handshake = g_new(HgHandshake, 1);

    *handshake = (HgHandshake){.pair = pair,
                               .keytab = g_strdup(pair->context->config->kerberos_keytab),
                               .opening = g_bytes_new(opening.data, opening.len)};
    if (!hg_pair_may_enforce(pair)) {
        start_naming(handshake);
        go_to(handshake, STAGE_NAMING);
        return handshake;
    }
    hg_connection_consume(&pair->client, opening.len);
    handshake->wire = hg_wire_new(&pair->context->budget);
    hg_wire_skip_handshake(handshake->wire);
    if (pair->peer->sasl_offer)
        start_accepting(handshake, pair->peer->sasl_offer);
    else
        ask_server(handshake);
    return handshake;
}

/* Finds the client's first token, if it is a Kerberos client. */
static HgSaslResult find_token(HgSlice input, HgSaslMessage *token)
{
    HgSlice start = hg_slice_up_to(input, HG_SASL_GSSAPI.len);

    if (!hg_slice_equal(start, hg_slice_up_to(HG_SASL_GSSAPI, start.len)))
        return HG_SASL_FOREIGN;
    return hg_sasl_message_parse(hg_slice_after(input, start.len), token);
}

HgNext hg_handshake_run(HgPair *pair, HgHandshake **handshake)
{
    if (!*handshake) {
        const HgConfig *config = pair->context->config;
        int64_t deadline = pair->last_activity + config->stall_timeout;
        HgSaslMessage token;
        HgSaslResult result =
            config->kerberos_keytab ? find_token(pair->client.input, &token) : HG_SASL_FOREIGN;

        if (result == HG_SASL_PARTIAL && !pair->client.ended && pair->now->steady < deadline)
            return (HgNext){.client = true, .deadline = deadline};
        /* The next state has the words for whatever else this is. */
        if (result != HG_SASL_FOUND)
            return hg_next_state(hg_pair_may_enforce(pair) ? HG_SESSION_ENFORCING : HG_SESSION_OBSERVING);
        *handshake = begin(pair, hg_slice_up_to(pair->client.input, HG_SASL_GSSAPI.len + token.bytes.len));
    }
    for (;;) {
        Stage stage = (*handshake)->stage;
        HgNext next = run_stage(*handshake);
        if ((*handshake)->stage == stage)
            return next;
    }
}

HgWire *hg_handshake_take_wire(HgHandshake *handshake, HgBudget *budget)
{
    return handshake && handshake->wire ? g_steal_pointer(&handshake->wire) : hg_wire_new(budget);
}

void hg_handshake_free(HgHandshake *handshake)
{
    const HgPair *pair = handshake->pair;
    bool failed = handshake->stage >= STAGE_ACCEPTING && handshake->stage < STAGE_COMPLETING;

    /* The server's offer may have changed, or may change as it restarts, so the next client asks. */
    if (pair->peer && (failed || (pair->upstream.ended && !pair->client.ended)))
        pair->peer->sasl_offer = 0;
    g_free(handshake->keytab);
    g_bytes_unref(handshake->opening);
    hg_wire_free(handshake->wire);
    g_clear_pointer(&handshake->job, hg_job_free);
    g_clear_pointer(&handshake->as_server, hg_kerberos_free);
    hg_login_clear(&handshake->login);
    g_free(handshake);
}
