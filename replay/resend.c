#include "replay/resend.h"

#include "base/text.h"
#include "base/time.h"
#include "replay/source.h"
#include "thrift/hive/reply.h"
#include "thrift/value.h"

#define MAX_LOCKS 65536

static const HgDialOptions dial_options = {
    .timeout = 10 * G_TIME_SPAN_SECOND, .timeout_name = "10s", .keepalive = G_TIME_SPAN_MINUTE};

/* Of a reply, only the text of an error and the id of a lock are read. */
static const HgClientLimits limits = {
    .timeout = 2 * G_TIME_SPAN_MINUTE, .max_reply = (size_t)1024 * 1024, .skip_big_replies = true};

struct HgResender {
    HgHost *host;
    char *name;
    HgReport *report;
    GHashTable *locks; /* from a captured lock's id, encoded, to the id that this server gave it */
    uint64_t sent;
    uint64_t withheld;
    uint64_t differences;
    bool has_answered;
};

static bool connect_client(const HgResender *resender, HgClient **client, GError **error)
{
    g_autoptr(GError) cause = NULL;
    if (!*client)
        *client = hg_client_new_blocking(resender->host, &dial_options, limits);
    hg_client_connect(*client);
    if (!hg_client_wait(*client, &cause))
        g_set_error(error, HG_REPLAY_ERROR, 0,
                    "cannot connect to %s: %s. Is the server of --against running?", resender->name,
                    cause->message);
    return !cause;
}

HgResender *hg_resender_new(const HgEndpoint *server, HgReport *report, GError **error)
{
    g_autoptr(HgResender) resender = g_new0(HgResender, 1);
    resender->host = hg_host_new(server->host, server->port);
    resender->name = hg_endpoint_text(server);
    resender->report = report;
    resender->locks = g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref,
                                            (GDestroyNotify)g_bytes_unref);
    g_autoptr(HgClient) trial = NULL;
    return connect_client(resender, &trial, error) ? g_steal_pointer(&resender) : NULL;
}

void hg_resender_free(HgResender *resender)
{
    g_hash_table_unref(resender->locks);
    g_free(resender->name);
    hg_host_unref(resender->host);
    g_free(resender);
}

void hg_resender_count(const HgResender *resender)
{
    HgSummary *summary = hg_report_summary(resender->report);
    hg_summary_count(summary, "calls sent", resender->sent);
    hg_summary_count(summary, "calls withheld", resender->withheld);
    hg_summary_count(summary, "differences", resender->differences);
}

/* The encoded id in a lock's reply (`field` 0), or in the request of a call on that lock (`field` 1). */
static HgSlice lock_id(const HgMessage *message, int16_t field)
{
    return hg_value_field(hg_value_field(hg_message_body(message), field, HG_TYPE_STRUCT), 1, HG_TYPE_I64)
        .bytes;
}

static void remember_lock(HgResender *resender, const HgMessage *captured, const HgMessage *reply)
{
    HgSlice then = lock_id(captured, 0);
    HgSlice now = lock_id(reply, 0);
    if (then.data && now.data && g_hash_table_size(resender->locks) < MAX_LOCKS)
        g_hash_table_insert(resender->locks, g_bytes_new(then.data, then.len),
                            g_bytes_new(now.data, now.len));
}

/* The call as this server needs it. Each server numbers its own locks, and one that was never released would
 * hold up every later commit of its table. */
static GBytes *translate(HgResender *resender, const HgMessage *call)
{
    HgMethodKind kind = call->header.method->kind;
    bool is_on_lock = kind == HG_METHOD_CHECK_LOCK || kind == HG_METHOD_HEARTBEAT || kind == HG_METHOD_UNLOCK;
    HgSlice then = is_on_lock ? lock_id(call, 1) : HG_NO_SLICE;
    g_autoptr(GBytes) key = g_bytes_new_static(then.data, then.len);
    HgSlice now = hg_slice_of_bytes(g_hash_table_lookup(resender->locks, key));
    if (!now.data)
        return g_bytes_ref(call->bytes);

    HgSlice whole = hg_slice_of_bytes(call->bytes);
    size_t before = (size_t)(then.data - whole.data);
    GString *out = g_string_new_len(whole.data, (gssize)whole.len);
    g_string_erase(out, (gssize)before, (gssize)then.len);
    g_string_insert_len(out, (gssize)before, now.data, (gssize)now.len);
    if (kind == HG_METHOD_UNLOCK)
        g_hash_table_remove(resender->locks, key);
    return g_string_free_to_bytes(out);
}

/* Above 0 for a declared exception, which is told by its field; -1 for any other failure. */
static int outcome_of(const HgMessage *reply)
{
    return reply->header.type == HG_MESSAGE_REPLY ? reply->result_field : -1;
}

static char *describe_outcome(const HgMessage *reply)
{
    if (hg_message_is_success(reply))
        return g_strdup("success");
    GString *out = g_string_new("an application exception");
    if (outcome_of(reply) > 0)
        g_string_printf(out, "exception %d", reply->result_field);
    HgSlice text = hg_reply_error_text(reply);
    if (text.len > 0) {
        g_autofree char *printable = hg_text_printable(text);
        g_string_append_printf(out, " (%s)", printable);
    }
    return g_string_free(out, FALSE);
}

static void report_difference(HgResender *resender, const HgCapturedCall *captured, const char *now)
{
    const HgMessage *call = captured->call;
    char source[HG_ADDRESS_TEXT_MAX];
    g_autofree char *method = hg_text_printable(hg_header_name(&call->header));
    g_autofree char *name = call->names && call->names->len ? hg_name_printable(call->names->pdata[0]) : NULL;
    g_autofree char *then = describe_outcome(captured->reply);
    resender->differences++;
    hg_report_difference(resender->report, "%s %s%s%s from %s: captured %s, now %s",
                         hg_time_text(captured->time).text, method, name ? " on " : "", name ? name : "",
                         hg_address_text(&captured->caller->address, source), then, now);
}

/* Calls that are too big to hold, calls with credentials, and one-way calls such as shutdown. */
static bool is_withheld(const HgCapturedCall *captured)
{
    const HgHeader *header = &captured->call->header;
    return !captured->call->whole || (header->method->flags & (HG_METHOD_SECRET | HG_METHOD_NO_REPLY)) ||
           (header->type == HG_MESSAGE_ONEWAY && !captured->reply);
}

static void note_silence(HgResender *resender, const HgCapturedCall *captured, const char *cause,
                         GError **error)
{
    if (!resender->has_answered) {
        g_set_error(error, HG_REPLAY_ERROR, 0,
                    "%s did not answer the first call: %s. The server of --against must speak %s, without "
                    "TLS, SASL or HTTP.",
                    resender->name, cause,
                    hg_dialect_name((HgDialect){captured->envelope, captured->call->header.protocol}));
    } else if (captured->reply) {
        g_autofree char *now = g_strdup_printf("no reply (%s)", cause);
        report_difference(resender, captured, now);
    }
}

void hg_resend(HgResender *resender, HgClient **client, const HgCapturedCall *captured, GError **error)
{
    if (is_withheld(captured)) {
        resender->withheld++;
        return;
    }
    if (!connect_client(resender, client, error))
        return;

    g_autoptr(GBytes) call = translate(resender, captured->call);
    g_autoptr(GError) silence = NULL;
    resender->sent++;
    hg_client_call(*client, captured->envelope, hg_slice_of_bytes(call));
    if (!hg_client_wait(*client, &silence)) {
        note_silence(resender, captured, silence->message, error);
        return;
    }
    resender->has_answered = true;
    if (!captured->reply)
        return;
    const HgMessage *reply = hg_client_reply(*client);
    if (captured->call->header.method->kind == HG_METHOD_LOCK)
        remember_lock(resender, captured->reply, reply);
    if (outcome_of(reply) != outcome_of(captured->reply)) {
        g_autofree char *now = describe_outcome(reply);
        report_difference(resender, captured, now);
    }
}
