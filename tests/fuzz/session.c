/* The real proxy, between clients and a server that the input plays over local sockets. The input is a byte
 * of options, then a script. Each alter that reaches the server must have a record, and once the peers have
 * gone no session, lock or buffered byte may remain. The store and the cluster are left out, since their
 * threads would keep an input from running the same way twice. */
#include "proxy/session/session.h"
#include "audit/json.h"
#include "cli/load.h"
#include "net/socket.h"
#include "tests/fuzz/store.h"
#include "tests/fuzz/support.h"

#include <glib/gstdio.h>
#include <netinet/in.h>
#include <unistd.h>

#define PAIRS 2
#define PATIENCE ((int64_t)10 * G_USEC_PER_SEC)
#define PAUSE 100

/* More than the guard holds of a call that it streams. */
#define FLOOD_SIZE 70000

/* A piece's code is one of these times PAIRS, plus the pair. */
enum {
    CLIENT_SENDS,
    SERVER_SENDS,
    SERVE,  /* the store answers once */
    SETTLE, /* the client sends the piece, and the store answers to the end */
    CLIENT_SHUTS,
    CLIENT_CLOSES,
    SERVER_CLOSES,
    RELOAD,
    RETIRE,
    CLIENT_FLOODS, /* these two repeat the piece */
    SERVER_FLOODS,
    LAG, /* the guard misses the next action, and then finds several sockets ready */
    ACTIONS
};

/* The two ends of one session. */
typedef struct {
    int client;
    int server;
    HgWire *wire; /* the server's reading of its connection */
    GByteArray *unread;
    HgMessage call; /* unanswered, if it has bytes */
} Pair;

typedef struct {
    HgSessionContext parts;
    HgSessions *sessions;
    HgBudget budget;
    FuzzStore store;
    char *folder; /* of the capture */
    bool always_enforced;
    bool lagging;
    uint64_t alters;
    Pair pairs[PAIRS];
} Run;

static int listener = -1;

static uint16_t listen_once(void)
{
    if (listener < 0) {
        struct sockaddr_in any_port = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
        listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        g_assert_cmpint(bind(listener, (struct sockaddr *)&any_port, sizeof any_port), ==, 0);
        g_assert_cmpint(listen(listener, 128), ==, 0);
    }
    return hg_socket_address(listener).port;
}

static HgConfig *choose_config(Run *run, uint8_t options)
{
    static const char *const choices[] = {
        "mode=shadow",     "allow-unguarded=on", "max-message=400", "proxy-protocol-from=127.0.0.1",
        "fence-timeout=0", "max-depth=4",        "max-held=600",
    };
    g_autoptr(GStrvBuilder) flags = g_strv_builder_new();
    g_autofree char *upstream = g_strdup_printf("upstream=127.0.0.1:%u", listen_once());

    g_strv_builder_add_many(flags, upstream, "fence-linger=0", "audit-wait=0", NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(choices); i++) {
        if (options >> i & 1)
            g_strv_builder_add(flags, choices[i]);
    }
    run->always_enforced &= !(options & 3);
    g_auto(GStrv) list = g_strv_builder_end(flags);
    g_autoptr(GError) error = NULL;
    HgConfig *config = hg_config_load(&(HgConfigSources){.flags = list}, &error);
    g_assert_no_error(error);
    return config;
}

/* Takes `config` over, as a guard does at its start and at a reload. */
static void configure(HgSessionContext *parts, HgConfig *config)
{
    hg_session_context_configure(parts, config, NULL);
    hg_config_unref(config);
}

static void on_record(const HgRecord *record, void *data)
{
    HgSessionContext *parts = data;
    g_autoptr(GString) line = g_string_new(NULL);

    hg_record_append_line(record, line);
    parts->last_record = hg_spool_add(parts->audit, hg_slice_of_string(line));
}

/* With a reset, so that no port stays in TIME_WAIT. */
static void drop(int *fd)
{
    if (*fd < 0)
        return;
    setsockopt(*fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    close(*fd);
    *fd = -1;
}

static void forget_server(Pair *pair)
{
    drop(&pair->server);
    hg_message_clear(&pair->call);
    g_clear_pointer(&pair->wire, hg_wire_free);
    g_clear_pointer(&pair->unread, g_byte_array_unref);
}

/* Returns how many bytes the server's wire took. It stops at a call, until that is answered. */
static size_t follow(Run *run, Pair *pair, HgDirection direction, HgSlice bytes)
{
    size_t total = 0;

    while (direction == HG_TO_CLIENT || !pair->call.bytes) {
        size_t used = 0;
        g_auto(HgMessage) reply = {0};
        HgEvent event = hg_wire_feed(pair->wire, direction, hg_slice_after(bytes, total), &used);
        total += used;
        if (event == HG_EVENT_HEADER) {
            hg_wire_gather(pair->wire, direction, HG_GATHER_PARTS);
        } else if (event == HG_EVENT_END) {
            hg_wire_take_message(pair->wire, direction, direction == HG_TO_SERVER ? &pair->call : &reply);
            run->alters += direction == HG_TO_SERVER && pair->call.header.method->kind == HG_METHOD_ALTER;
        } else if (event != HG_EVENT_HANDSHAKE) {
            break;
        }
    }
    return total;
}

static void poll_once(Run *run)
{
    event_base_loop(run->parts.loop->base, EVLOOP_NONBLOCK | EVLOOP_ONCE);
}

/* A new upstream connection goes to the pair that has just acted. Any other is the guard's probe. */
static void pump(Run *run, Pair *acting)
{
    static uint8_t buffer[65536];

    if (run->lagging) {
        run->lagging = false;
        return;
    }
    poll_once(run);
    poll_once(run);
    for (int fd; (fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0;) {
        if (!acting || acting->server >= 0) {
            drop(&fd);
            continue;
        }
        hg_socket_tune(fd, PATIENCE);
        *acting = (Pair){acting->client, fd, hg_wire_new(&run->budget), .unread = g_byte_array_new()};
    }
    for (Pair *pair = run->pairs; pair < run->pairs + PAIRS; pair++) {
        if (pair->client >= 0 && recv(pair->client, buffer, sizeof buffer, 0) == 0)
            drop(&pair->client);
        if (pair->server < 0)
            continue;
        ssize_t got = recv(pair->server, buffer, sizeof buffer, 0);
        g_byte_array_append(pair->unread, buffer, (guint)MAX(got, 0));
        size_t used = follow(run, pair, HG_TO_SERVER, hg_slice_of_array(pair->unread));
        g_byte_array_remove_range(pair->unread, 0, (guint)used);
    }
}

static void client_sends(Run *run, Pair *pair, HgSlice bytes)
{
    if (pair->client < 0) {
        int ends[2];
        HgAddress source = hg_socket_address(listener);
        forget_server(pair);
        g_assert_cmpint(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends), ==, 0);
        pair->client = ends[0];
        hg_loop_begin_tick(run->parts.loop);
        hg_sessions_accept(run->sessions, ends[1], &source);
        hg_loop_end_tick(run->parts.loop);
    }
    send(pair->client, bytes.data, bytes.len, MSG_NOSIGNAL);
    pump(run, pair);
}

static void server_sends(Run *run, Pair *pair, HgSlice bytes)
{
    if (pair->server < 0)
        return;
    hg_message_clear(&pair->call);
    follow(run, pair, HG_TO_CLIENT, bytes);
    send(pair->server, bytes.data, bytes.len, MSG_NOSIGNAL);
    pump(run, NULL);
}

static void serve(Run *run, Pair *pair)
{
    if (!pair->call.bytes)
        return;
    g_autoptr(GBytes) answer = fuzz_store_answer(&run->store, &pair->call);
    g_autoptr(GByteArray) storage = NULL;
    server_sends(run, pair,
                 hg_wire_wrap(pair->wire, HG_TO_CLIENT, hg_slice_of_bytes(answer), HG_PART_WHOLE, &storage));
}

static void flood(Run *run, Pair *pair, HgSlice piece, void (*sends)(Run *, Pair *, HgSlice))
{
    g_autofree char *bytes = g_malloc0(FLOOD_SIZE);

    for (size_t at = 0; piece.len && at < FLOOD_SIZE; at += piece.len)
        memcpy(bytes + at, piece.data, MIN(piece.len, FLOOD_SIZE - at));
    sends(run, pair, (HgSlice){bytes, FLOOD_SIZE});
}

static void act(Run *run, FuzzPiece piece)
{
    Pair *pair = &run->pairs[piece.code % PAIRS];

    switch (piece.code / PAIRS % ACTIONS) {
    case CLIENT_SENDS:
        client_sends(run, pair, piece.bytes);
        return;
    case SERVER_SENDS:
        server_sends(run, pair, piece.bytes);
        return;
    case SERVE:
        serve(run, pair);
        return;
    case SETTLE:
        client_sends(run, pair, piece.bytes);
        for (int i = 0; i < 6; i++)
            serve(run, pair);
        return;
    case CLIENT_FLOODS:
        flood(run, pair, piece.bytes, client_sends);
        return;
    case SERVER_FLOODS:
        flood(run, pair, piece.bytes, server_sends);
        return;
    case LAG:
        run->lagging = true;
        return;
    case CLIENT_SHUTS:
        shutdown(pair->client, SHUT_WR);
        break;
    case CLIENT_CLOSES:
        drop(&pair->client);
        break;
    case SERVER_CLOSES:
        shutdown(pair->server, SHUT_WR);
        break;
    case RELOAD:
        configure(&run->parts, choose_config(run, fuzz_next_byte(&piece.bytes)));
        break;
    default:
        hg_loop_begin_tick(run->parts.loop);
        uint8_t how = fuzz_next_byte(&piece.bytes);
        hg_sessions_retire(run->sessions, how / 4 % (HG_SESSIONS_MISROUTED + 1), how % 4);
        hg_loop_end_tick(run->parts.loop);
    }
    pump(run, NULL);
}

static void start(Run *run, uint8_t options)
{
    HgSessionContext *parts = &run->parts;
    HgConfig *config = choose_config(run, options);

    parts->loop = hg_loop_new();
    parts->tls = hg_tls_load(&config->tls, NULL);
    parts->engine = hg_engine_new(config->policy, false, &(HgEngineHooks){on_record, .data = parts});
    parts->upstreams = hg_pool_new(parts->loop->base, "upstream");
    parts->audit = hg_spool_open("audit log", fuzz_file(HG_LITERAL("")), 0600, config->audit_buffer, NULL);
    g_assert_nonnull(parts->audit);
    if (options & 128) {
        run->folder = g_dir_make_tmp("hms-guard-fuzz-XXXXXX", NULL);
        g_autofree char *capture = g_build_filename(run->folder, "capture", NULL);
        parts->capture = hg_capture_open(capture, config->capture_size, config->capture_files, NULL);
        g_assert_nonnull(parts->capture);
    }
    hg_engine_advance(parts->engine, parts->loop->now);
    configure(parts, config);
    run->sessions = hg_sessions_new(parts);
    for (int i = 0; i < PAIRS; i++)
        run->pairs[i] = (Pair){.client = -1, .server = -1};
}

static void stop(Run *run)
{
    for (Pair *pair = run->pairs; pair < run->pairs + PAIRS; pair++) {
        drop(&pair->client);
        forget_server(pair);
    }
    for (int64_t waited = 0; hg_sessions_count(run->sessions) > 0; waited += PAUSE) {
        g_assert_cmpint(waited, <, PATIENCE);
        g_usleep(waited ? PAUSE : 0);
        pump(run, NULL);
    }
    pump(run, NULL);
    hg_loop_begin_tick(run->parts.loop);
    HgEngineStats left = hg_engine_stats(run->parts.engine);
    hg_loop_end_tick(run->parts.loop);
    g_assert_cmpuint(left.calls + left.waiting + left.write_locks + left.read_locks, ==, 0);
    g_assert_cmpuint(run->parts.budget.buffered, ==, 0);
    if (run->always_enforced)
        g_assert_cmpuint(run->alters, <=, run->parts.last_record);

    hg_sessions_free(run->sessions);
    hg_pool_free(run->parts.upstreams);
    hg_engine_free(run->parts.engine);
    hg_spool_close(run->parts.audit, PATIENCE);
    hg_tls_free(run->parts.tls);
    hg_config_unref(run->parts.config);
    hg_loop_free(run->parts.loop);
    fuzz_store_clear(&run->store);
    if (run->folder) {
        g_autofree char *capture = g_build_filename(run->folder, "capture", NULL);
        hg_capture_close(run->parts.capture, PATIENCE);
        g_unlink(capture);
        g_rmdir(run->folder);
        g_free(run->folder);
    }
}

void fuzz_one(HgSlice input)
{
    Run run = {.budget = {.max_depth = HG_DEPTH_MAX}, .always_enforced = true};
    FuzzPiece piece;

    start(&run, fuzz_next_byte(&input));
    while (fuzz_next_piece(&input, &piece))
        act(&run, piece);
    stop(&run);
}
