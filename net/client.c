#include "net/client.h"

#include "base/text.h"
#include "net/kerberos/login.h"
#include "net/timer.h"
#include "thrift/transport/match.h"
#include "thrift/writer.h"

/* How long a server that is knocked at gets to close unasked. */
#define SILENCE HG_MILLISECONDS(250)

G_DEFINE_QUARK(hg_client_error, hg_client_error)

typedef enum {
    GOAL_NONE,
    GOAL_CONNECTION,
    GOAL_CLOSE, /* the server's, after a knock */
    GOAL_DIALECT,
    GOAL_REPLY,
} Goal;

/* In this order each server answers a probe or closes, and none waits for more. SASL, HTTP and most TLS
 * servers answer the first with an error in their own language. */
static const HgDialect dialects[] = {
    {HG_ENVELOPE_NONE, HG_PROTOCOL_BINARY},
    {HG_ENVELOPE_NONE, HG_PROTOCOL_COMPACT},
    {HG_ENVELOPE_FRAMED, HG_PROTOCOL_BINARY},
    {HG_ENVELOPE_FRAMED, HG_PROTOCOL_COMPACT},
};

struct HgClient {
    HgHost *host;
    const HgDialOptions *options;
    HgClientLimits limits;
    HgClientDone done;
    void *data;

    HgConnection connection;
    HgDial *dial; /* while connecting */
    HgWire *wire; /* while connected */
    bool needs_login;
    HgJob *job; /* while it gets a ticket */
    HgLogin login;
    HgProtection protection;
    HgBudget budget;
    HgTimer timer;

    Goal goal;
    GByteArray *unsent; /* the call in its envelope */
    int64_t deadline;
    HgMessage call;
    HgMessage reply;
    unsigned untried; /* a bit for each of `dialects` */
    HgDialect dialect;
    GError *error; /* for hg_client_wait */
};

/* The steps below return whether the work is over. It has failed if they set the error. */
G_GNUC_PRINTF(3, 4) static bool fail(GError **error, HgClientError code, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    *error = g_error_new_valist(HG_CLIENT_ERROR, (int)code, format, arguments);
    va_end(arguments);
    return true;
}

static bool connect_to_host(HgClient *client, GError **error)
{
    if (!client->dial)
        client->dial = hg_dial_new(client->timer.base, &client->connection, client->host, client->options);
    HgDialResult result = hg_dial_continue(client->dial);

    if (result == HG_DIAL_PENDING)
        return false;
    if (result == HG_DIAL_NO_SOCKET)
        return fail(error, HG_CLIENT_ERROR_NO_SOCKET, "%s", hg_dial_problem(client->dial));
    if (result != HG_DIAL_CONNECTED)
        return fail(error,
                    hg_dial_failed_in_tls(client->dial) ? HG_CLIENT_ERROR_TLS : HG_CLIENT_ERROR_UNREACHABLE,
                    "%s", hg_dial_problem(client->dial));
    g_clear_pointer(&client->dial, hg_dial_free);
    client->wire = hg_wire_new(&client->budget);
    client->deadline = g_get_monotonic_time() + SILENCE;
    return client->goal == GOAL_CONNECTION;
}

static bool fail_to_log_in(GError **error, const GError *cause)
{
    return fail(error, HG_CLIENT_ERROR_LOGIN,
                "the Kerberos login failed: %s. It needs a ticket from kinit, and --kerberos-principal "
                "unless the server is hive/_HOST",
                cause->message);
}

static bool get_ticket(HgClient *client, GError **error)
{
    if (!client->job) {
        HgTicket *request = g_new0(HgTicket, 1);
        request->principal = g_strdup(client->options->principal);
        request->host = g_ascii_strdown(hg_host_endpoint(client->host)->host, -1);
        client->job = hg_job_start(client->timer.base, &hg_ticket_fetching, request, hg_connection_wake,
                                   &client->connection);
        client->deadline = g_get_monotonic_time() + client->limits.timeout;
    }
    HgTicket *ticket = hg_job_result(client->job);
    if (!ticket)
        return g_get_monotonic_time() >= client->deadline &&
               fail(error, HG_CLIENT_ERROR_LOGIN,
                    "the Kerberos login failed: the KDC does not answer in time");
    if (ticket->error)
        return fail_to_log_in(error, ticket->error);
    client->login.kerberos = g_steal_pointer(&ticket->as_client);
    g_clear_pointer(&client->job, hg_job_free);
    return false;
}

static bool log_in(HgClient *client, GError **error)
{
    g_autoptr(GError) cause = NULL;

    if (!client->login.kerberos && get_ticket(client, error))
        return true;
    if (!client->job && hg_login_continue(&client->login, &client->connection, &client->budget, &cause)) {
        client->protection = client->login.choice.protections;
        client->needs_login = false;
        hg_wire_skip_handshake(client->wire);
    }
    return cause && fail_to_log_in(error, cause);
}

static void send_call(HgClient *client)
{
    g_autoptr(GByteArray) unsent = g_steal_pointer(&client->unsent);
    HgSlice bytes = hg_slice_of_array(unsent);
    HgEvent event = HG_EVENT_HEADER;

    hg_connection_send(&client->connection, bytes);
    client->deadline = g_get_monotonic_time() + client->limits.timeout;
    /* The wire learns from the call what to expect of the reply. */
    for (size_t used = 0; event == HG_EVENT_HEADER; bytes = hg_slice_after(bytes, used))
        event = hg_wire_feed(client->wire, HG_TO_SERVER, bytes, &used);
    if (event == HG_EVENT_END)
        hg_wire_take_message(client->wire, HG_TO_SERVER, &client->call);
}

static bool read_dialect(HgClient *client, GError **error)
{
    HgSniff sniff;

    if (!hg_sniff(HG_TO_CLIENT, client->connection.input, &sniff))
        return false;
    client->dialect = sniff.dialect;
    if (sniff.dialect.envelope != HG_ENVELOPE_UNKNOWN)
        return true;
    g_autofree char *what = hg_sniff_describe(&sniff, client->connection.input);
    return fail(error, HG_CLIENT_ERROR_BAD_REPLY, "this is no metastore: it answers with %s", what);
}

static bool await_close(HgClient *client, GError **error)
{
    HgConnection *connection = &client->connection;
    int64_t now = g_get_monotonic_time();

    hg_connection_consume(connection, connection->input.len);
    if (connection->ended && connection->write_shut)
        return true;
    if (connection->ended && !connection->tls_failed)
        return fail(error, HG_CLIENT_ERROR_CLOSED, "it accepts a connection, and closes it at once");
    if (connection->ended || now < client->deadline)
        return false;
    if (connection->write_shut)
        return fail(error, HG_CLIENT_ERROR_TIMEOUT, "it accepts a connection, and does not read from it");
    hg_connection_shut_write(connection);
    client->deadline = now + client->limits.timeout;
    return false;
}

static bool take_reply(HgClient *client, GError **error)
{
    const HgHeader *header = &client->reply.header;

    hg_wire_take_message(client->wire, HG_TO_CLIENT, &client->reply);
    if (header->type == HG_MESSAGE_REJECTED)
        return fail(error, HG_CLIENT_ERROR_BAD_REPLY,
                    "the HTTP server turns the call down. It may want a token or password, which hms-guard "
                    "cannot give, or serve another path than /metastore");
    /* Any exception will do: a server that could not read the call may not know its name either. */
    if (header->type != HG_MESSAGE_EXCEPTION &&
        hg_match_reply(header, &client->call.header, false) != HG_MATCH_ANSWER)
        return fail(error, HG_CLIENT_ERROR_BAD_REPLY,
                    "the server answers another call than the one that was sent");
    return true;
}

static bool read_reply(HgClient *client, GError **error)
{
    for (;;) {
        size_t used = 0;
        HgEvent event = hg_wire_feed(client->wire, HG_TO_CLIENT, client->connection.input, &used);

        hg_connection_consume(&client->connection, used);
        switch (event) {
        case HG_EVENT_MORE:
            return false;
        case HG_EVENT_HANDSHAKE:
            break;
        case HG_EVENT_HEADER:
            hg_wire_gather(client->wire, HG_TO_CLIENT, HG_GATHER_WHOLE);
            break;
        case HG_EVENT_TOO_BIG:
            if (client->limits.skip_big_replies)
                break;
            return fail(error, HG_CLIENT_ERROR_BAD_REPLY, "the reply is far too big for what was asked");
        case HG_EVENT_END:
            return take_reply(client, error);
        case HG_EVENT_BLOCKED:
            return fail(error, HG_CLIENT_ERROR_BAD_REPLY, "the reply cannot be read");
        case HG_EVENT_ERROR:
        case HG_EVENT_OPAQUE:
            return fail(error, HG_CLIENT_ERROR_BAD_REPLY, "%s", hg_wire_problem(client->wire));
        }
    }
}

static bool pursue_goal(HgClient *client, GError **error)
{
    if (client->goal == GOAL_CLOSE)
        return await_close(client, error);
    if (client->needs_login && log_in(client, error))
        return true;
    if (client->needs_login)
        return false;
    if (client->unsent)
        send_call(client);
    return client->goal == GOAL_DIALECT ? read_dialect(client, error) : read_reply(client, error);
}

static bool converse(HgClient *client, GError **error)
{
    /* All clients run on one thread, and none leaves its input here. */
    static char scratch[HG_CONNECTION_READ_MAX];
    HgConnection *connection = &client->connection;
    int64_t now = g_get_monotonic_time();

    hg_connection_flush(connection);
    hg_connection_receive(connection, scratch);
    bool over = pursue_goal(client, error);
    hg_connection_keep_input(connection);
    if (over)
        return true;
    if (connection->tls_failed)
        return fail(error, HG_CLIENT_ERROR_TLS, "%s", connection->problem);
    if (connection->seal && hg_seal_problem(connection->seal))
        return fail(error, HG_CLIENT_ERROR_BAD_REPLY, "%s", connection->problem);
    if (connection->ended)
        return fail(error, HG_CLIENT_ERROR_CLOSED, "%s",
                    client->goal == GOAL_DIALECT ? "the server hangs up without a word, on every transport"
                                                 : "the server closed the connection");
    if (now >= client->deadline)
        return fail(error, HG_CLIENT_ERROR_TIMEOUT, "no answer within %gs",
                    (double)client->limits.timeout / G_USEC_PER_SEC);
    hg_connection_want_input(connection, true);
    hg_timer_set(&client->timer, client->deadline);
    return false;
}

static void disconnect(HgClient *client)
{
    g_clear_pointer(&client->dial, hg_dial_free);
    client->needs_login = false;
    g_clear_pointer(&client->job, hg_job_free);
    hg_login_clear(&client->login);
    g_clear_pointer(&client->wire, hg_wire_free);
    g_clear_pointer(&client->unsent, g_byte_array_unref);
    hg_connection_close(&client->connection);
}

static GByteArray *wrap(const HgHost *host, HgEnvelope envelope, HgSlice call)
{
    GByteArray *out = g_byte_array_new();

    if (envelope == HG_ENVELOPE_FRAMED || envelope == HG_ENVELOPE_SASL) {
        uint32_t size = GUINT32_TO_BE((uint32_t)call.len);
        g_byte_array_append(out, (const guint8 *)&size, sizeof size);
    } else if (envelope == HG_ENVELOPE_HTTP) {
        g_autofree char *server = hg_endpoint_text(hg_host_endpoint(host));
        g_autofree char *user = hg_printable(g_get_user_name());
        g_autofree char *head =
            g_strdup_printf("POST /metastore HTTP/1.1\r\nHost: %s\r\nx-actor-username: %s\r\n"
                            "Content-Type: application/x-thrift\r\nContent-Length: %zu\r\n\r\n",
                            server, user, call.len);
        hg_bytes_append(out, hg_slice_of(head));
    }
    return g_byte_array_append(out, (const guint8 *)call.data, (guint)call.len);
}

static void start(HgClient *client, Goal goal, GByteArray *unsent)
{
    g_assert(client->goal == GOAL_NONE && !client->error);
    hg_message_clear(&client->call);
    hg_message_clear(&client->reply);
    client->goal = goal;
    client->unsent = unsent;
    hg_timer_set_after(&client->timer, 0);
}

static void try_dialect(HgClient *client, int index)
{
    g_auto(HgWriter) call =
        hg_writer_new_message(dialects[index].protocol, HG_MESSAGE_CALL, HG_LITERAL("hms_guard_probe"), 0);

    hg_write_struct(&call);
    hg_write_end(&call);
    client->untried &= ~(1U << index);
    start(client, GOAL_DIALECT, wrap(client->host, dialects[index].envelope, hg_slice_of_array(call.out)));
}

static void on_ready(HgConnection *connection, bool readable G_GNUC_UNUSED, void *data)
{
    HgClient *client = data;
    Goal goal = client->goal;
    g_autoptr(GError) error = NULL;

    if (goal == GOAL_NONE)
        return;
    bool over = client->wire ? goal == GOAL_CONNECTION : connect_to_host(client, &error);
    if (!over && !(client->wire && converse(client, &error)))
        return;

    if (error || goal == GOAL_CLOSE || goal == GOAL_DIALECT)
        disconnect(client);
    hg_connection_want_input(connection, false);
    hg_timer_set(&client->timer, HG_NEVER);
    client->goal = GOAL_NONE;
    if (goal == GOAL_DIALECT && client->untried && error && error->code == HG_CLIENT_ERROR_CLOSED)
        try_dialect(client, g_bit_nth_lsf(client->untried, -1));
    else if (client->done)
        client->done(error, client->data);
    else
        client->error = g_steal_pointer(&error);
}

HgClient *hg_client_new(struct event_base *base, HgHost *host, const HgDialOptions *options,
                        HgClientLimits limits, HgClientDone done, void *data)
{
    HgClient *client = g_new(HgClient, 1);

    *client = (HgClient){
        .host = hg_host_ref(host), .options = options, .limits = limits, .done = done, .data = data};
    client->budget = (HgBudget){
        .max_message = limits.max_reply, .max_held = 2 * limits.max_reply, .max_depth = HG_DEPTH_MAX};
    hg_connection_init(&client->connection, on_ready, client);
    hg_timer_init(&client->timer, base, hg_connection_wake, &client->connection);
    return client;
}

void hg_client_free(HgClient *client)
{
    disconnect(client);
    hg_message_clear(&client->call);
    hg_message_clear(&client->reply);
    hg_timer_clear(&client->timer);
    hg_host_unref(client->host);
    g_clear_error(&client->error);
    g_free(client);
}

HgClient *hg_client_new_blocking(HgHost *host, const HgDialOptions *options, HgClientLimits limits)
{
    /* One for all, since a replay has a client for each captured connection and a base takes descriptors. */
    static struct event_base *base;

    if (!base)
        base = event_base_new();
    return hg_client_new(base, host, options, limits, NULL, NULL);
}

bool hg_client_wait(HgClient *client, GError **error)
{
    while (client->goal != GOAL_NONE)
        event_base_loop(client->timer.base, EVLOOP_ONCE);
    if (!client->error)
        return true;
    g_propagate_error(error, g_steal_pointer(&client->error));
    return false;
}

void hg_client_connect(HgClient *client)
{
    start(client, GOAL_CONNECTION, NULL);
}

void hg_client_call(HgClient *client, HgEnvelope envelope, HgSlice call)
{
    client->needs_login =
        envelope == HG_ENVELOPE_SASL && !(client->wire && hg_wire_dialect(client->wire).envelope == envelope);
    start(client, GOAL_REPLY, wrap(client->host, envelope, call));
}

void hg_client_knock(HgClient *client)
{
    start(client, GOAL_CLOSE, NULL);
}

void hg_client_probe(HgClient *client, HgDialect likely)
{
    int first = G_N_ELEMENTS(dialects) - 1;

    while (first > 0 &&
           (dialects[first].envelope != likely.envelope || dialects[first].protocol != likely.protocol))
        first--;
    client->untried = (1U << G_N_ELEMENTS(dialects)) - 1;
    client->dialect = (HgDialect){0};
    try_dialect(client, first);
}

const HgMessage *hg_client_reply(const HgClient *client)
{
    return &client->reply;
}

HgProtection hg_client_protection(const HgClient *client)
{
    return client->protection;
}

HgDialect hg_client_dialect(const HgClient *client)
{
    return client->dialect;
}
