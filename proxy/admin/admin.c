#include "proxy/admin/admin.h"

#include "net/listener.h"
#include "net/timer.h"
#include "proxy/admin/status.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>

/* Clients cannot make the server grow: it takes few connections, small requests, and no bodies. */
#define MOST_CONNECTIONS 64
#define MOST_HEADER_BYTES (32 << 10)
#define IDLE_SECONDS 30

/* After rendering for a time, the admin port rests this many times as long. */
#define REST_FACTOR 9
#define LONGEST_REST (G_TIME_SPAN_SECOND / 2)

#define FORBIDDEN 403
#define TEXT "text/plain; charset=utf-8"

struct HgAdmin {
    HgFiguresSource figures;
    void *data;
    HgCounts *counts;
    HgRecent *recent;

    struct evhttp *server;
    HgListener *listener;
    struct event *adopt;
    GQueue fresh;       /* the bufferevents of connections that evhttp has only just accepted */
    GQueue connections; /* evhttp_connection, least recently used first */

    /* Requests wait here for the next rendering, and share it. So however many ask, they get fresh figures
     * and take a small share of the loop from the calls. */
    GQueue for_metrics;
    GQueue for_status;
    HgTimer render;
    int64_t rested; /* the steady time from which it may render again */
};

static const struct {
    const char *path;
    const char *type;
    const char *text;
} files[] = {
    {"/", "text/html; charset=utf-8", hg_status_html},
    {"/status.css", "text/css; charset=utf-8", hg_status_css},
    {"/status.js", "text/javascript; charset=utf-8", hg_status_js},
    {"/healthz", TEXT, "ok\n"},
};

static void release_body(const void *bytes G_GNUC_UNUSED, size_t len G_GNUC_UNUSED, void *body)
{
    g_bytes_unref(body);
}

/* With a reference to `body`, so that many requests can share one. */
static void reply(struct evhttp_request *request, int status, const char *type, GBytes *body)
{
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    HgSlice content = hg_slice_of_bytes(body);
    g_autofree char *length = g_strdup_printf("%zu", content.len);

    evhttp_add_header(headers, "Content-Type", type);
    evhttp_add_header(headers, "Content-Length", length);
    evhttp_add_header(headers, "Cache-Control", "no-store");
    evhttp_add_header(headers, "X-Content-Type-Options", "nosniff");
    evhttp_add_header(headers, "Content-Security-Policy",
                      "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
                      "img-src data:; base-uri 'none'; form-action 'none'");
    if (evhttp_request_get_command(request) != EVHTTP_REQ_HEAD)
        evbuffer_add_reference(evhttp_request_get_output_buffer(request), content.data, content.len,
                               release_body, g_bytes_ref(body));
    evhttp_send_reply(request, status, NULL, NULL);
}

static void reply_static(struct evhttp_request *request, int status, const char *type, const char *text)
{
    g_autoptr(GBytes) body = g_bytes_new_static(text, strlen(text));
    reply(request, status, type, body);
}

static void answer_all(GQueue *requests, const char *type, GBytes *body)
{
    while (requests->length)
        reply(g_queue_pop_head(requests), HTTP_OK, type, body);
    g_bytes_unref(body);
}

static void render(void *data)
{
    HgAdmin *admin = data;
    int64_t start = g_get_monotonic_time();
    HgFigures figures = admin->figures(admin->data);

    if (admin->for_metrics.length)
        answer_all(&admin->for_metrics, "text/plain; version=0.0.4; charset=utf-8",
                   hg_metrics_text(&figures, admin->counts));
    if (admin->for_status.length)
        answer_all(&admin->for_status, "application/json",
                   hg_status_json(&figures, admin->counts, admin->recent));
    int64_t end = g_get_monotonic_time();
    admin->rested = end + MIN(REST_FACTOR * (end - start), LONGEST_REST);
}

static bool is_on_loopback(const HgListener *listener)
{
    const GArray *addresses = hg_listener_addresses(listener);

    for (guint i = 0; i < addresses->len; i++) {
        char text[HG_ADDRESS_TEXT_MAX];
        hg_address_ip_text(&g_array_index(addresses, HgAddress, i), text);
        if (!g_str_has_prefix(text, "127.") && !g_str_equal(text, "::1"))
            return false;
    }
    return true;
}

/* Of HOST[:PORT] or a URL, without a final dot; NULL if it is neither. */
static char *host_of(const char *text)
{
    g_autofree char *url = strstr(text, "://") ? g_strdup(text) : g_strconcat("//", text, NULL);
    char *host = NULL;

    g_uri_split(url, G_URI_FLAGS_NONE, NULL, NULL, &host, NULL, NULL, NULL, NULL, NULL);
    if (host && g_str_has_suffix(host, "."))
        host[strlen(host) - 1] = '\0';
    return host;
}

/* Whether the request's Host is one that a hostile web page cannot have pointed here: none, localhost, an
 * address, or one of admin-hosts. Without those, any will do unless the port is on loopback. */
static bool trusts_host(const HgAdmin *admin, struct evhttp_request *request)
{
    char *const *names = admin->figures(admin->data).config->admin_hosts;
    const char *header = evhttp_find_header(evhttp_request_get_input_headers(request), "Host");
    if (!header || (!(names && *names) && !is_on_loopback(admin->listener)))
        return true;

    g_autofree char *host = host_of(header);
    bool trusted = host && (g_ascii_strcasecmp(host, "localhost") == 0 || g_hostname_is_ip_address(host));
    for (; host && !trusted && names && *names; names++) {
        g_autofree char *name = host_of(*names);
        trusted = name && g_ascii_strcasecmp(host, name) == 0;
    }
    return trusted;
}

static void route(HgAdmin *admin, struct evhttp_request *request, const char *path)
{
    bool is_status = g_str_equal(path, "/status.json");

    if ((is_status || g_str_equal(path, "/")) && !trusts_host(admin, request)) {
        reply_static(request, FORBIDDEN, TEXT,
                     "The status page does not answer to this name. Use localhost or an address, or "
                     "add the name to admin-hosts.\n");
        return;
    }
    for (size_t i = 0; i < G_N_ELEMENTS(files); i++) {
        if (g_str_equal(path, files[i].path)) {
            reply_static(request, HTTP_OK, files[i].type, files[i].text);
            return;
        }
    }
    if (g_str_equal(path, "/readyz")) {
        const char *reason = admin->figures(admin->data).not_ready_reason;
        reply_static(request, reason ? HTTP_SERVUNAVAIL : HTTP_OK, TEXT, reason ? reason : "ready\n");
    } else if (is_status || g_str_equal(path, "/metrics")) {
        g_queue_push_tail(is_status ? &admin->for_status : &admin->for_metrics, request);
        hg_timer_set(&admin->render, admin->rested);
    } else {
        reply_static(request, HTTP_NOTFOUND, TEXT,
                     "Not found. There are /, /status.json, /metrics, /healthz and /readyz.\n");
    }
}

static void on_request(struct evhttp_request *request, void *data)
{
    HgAdmin *admin = data;
    struct evhttp_connection *connection = evhttp_request_get_connection(request);

    if (g_queue_remove(&admin->connections, connection))
        g_queue_push_tail(&admin->connections, connection);
    if (evhttp_request_get_command(request) & (EVHTTP_REQ_GET | EVHTTP_REQ_HEAD)) {
        const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
        route(admin, request, path ? path : "");
        return;
    }
    evhttp_add_header(evhttp_request_get_output_headers(request), "Allow", "GET, HEAD");
    reply_static(request, HTTP_BADMETHOD, TEXT, "The admin port is read-only.\n");
}

static void on_close(struct evhttp_connection *connection, void *connections)
{
    g_queue_remove(connections, connection);
}

/* Past the limit the quietest connection goes, so that idle ones cannot lock a health check out. */
static void adopt_connections(evutil_socket_t fd G_GNUC_UNUSED, short what G_GNUC_UNUSED, void *data)
{
    HgAdmin *admin = data;

    for (struct bufferevent *stream; (stream = g_queue_pop_head(&admin->fresh));) {
        void *connection = NULL;
        bufferevent_getcb(stream, NULL, NULL, NULL, &connection);
        if (connection) {
            evhttp_connection_set_closecb(connection, on_close, &admin->connections);
            g_queue_push_tail(&admin->connections, connection);
        }
        bufferevent_decref(stream);
    }
    while (admin->connections.length > MOST_CONNECTIONS) {
        struct evhttp_connection *quietest = g_queue_pop_head(&admin->connections);
        shutdown(bufferevent_getfd(evhttp_connection_get_bufferevent(quietest)), SHUT_RDWR);
    }
}

/* evhttp 2.1 announces no new connection. It does ask for each one's bufferevent, and then makes the
 * connection that bufferevent's argument. */
static struct bufferevent *new_stream(struct event_base *base, void *data)
{
    HgAdmin *admin = data;
    struct bufferevent *stream = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);

    bufferevent_setwatermark(stream, EV_READ, 0, 2 * MOST_HEADER_BYTES);
    bufferevent_incref(stream);
    g_queue_push_tail(&admin->fresh, stream);
    event_active(admin->adopt, 0, 0);
    return stream;
}

HgAdmin *hg_admin_start(HgLoop *loop, const HgEndpoint *endpoint, HgFiguresSource figures, void *data,
                        GError **error)
{
    HgListener *listener = hg_listener_bind(loop, endpoint, "--admin", error);
    if (!listener)
        return NULL;

    HgAdmin *admin = g_new(HgAdmin, 1);
    *admin = (HgAdmin){
        .figures = figures,
        .data = data,
        .counts = g_malloc0(sizeof(HgCounts) + hg_method_count() * sizeof(HgHistogram)),
        .recent = hg_recent_new(),
        .server = evhttp_new(loop->base),
        .listener = listener,
        .adopt = evtimer_new(loop->base, adopt_connections, admin),
    };
    hg_timer_init_ticking(&admin->render, loop, render, admin);
    evhttp_set_timeout(admin->server, IDLE_SECONDS);
    evhttp_set_max_headers_size(admin->server, MOST_HEADER_BYTES);
    evhttp_set_max_body_size(admin->server, 0);
    /* Other methods get through, to be told why they are refused. */
    evhttp_set_allowed_methods(admin->server, UINT16_MAX);
    evhttp_set_bevcb(admin->server, new_stream, admin);
    evhttp_set_gencb(admin->server, on_request, admin);
    hg_listener_accept_http(listener, admin->server);

    const HgAddress *bound = &g_array_index(hg_listener_addresses(listener), HgAddress, 0);
    g_message("status page and metrics on http://%s/",
              hg_address_text(bound, (char[HG_ADDRESS_TEXT_MAX]){0}));
    return admin;
}

static void turn_away(void *request)
{
    reply_static(request, HTTP_SERVUNAVAIL, TEXT, "stopping\n");
}

void hg_admin_free(HgAdmin *admin)
{
    g_queue_clear_full(&admin->for_metrics, turn_away);
    g_queue_clear_full(&admin->for_status, turn_away);
    hg_timer_clear(&admin->render);
    adopt_connections(-1, 0, admin);
    evhttp_free(admin->server);
    hg_listener_free(admin->listener);
    event_free(admin->adopt);
    g_queue_clear(&admin->connections);
    hg_recent_free(admin->recent);
    g_free(admin->counts);
    g_free(admin);
}

void hg_admin_note_record(HgAdmin *admin, const HgRecord *record)
{
    hg_counts_add_record(admin->counts, record);
    hg_recent_add(admin->recent, record);
}

void hg_admin_note_call(HgAdmin *admin, const HgCallInfo *call)
{
    hg_counts_add_call(admin->counts, call);
}
