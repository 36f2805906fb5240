#include "replay/replay.h"

#include "audit/capture/note.h"
#include "replay/totals.h"
#include "rules/observer.h"
#include "thrift/transport/proxy_header.h"

#include <inttypes.h>
#include <unistd.h>

#define FRAME_LENGTH_SIZE 4
#define TLS_DATA_RECORD "\x17\x03\x03"

#define PACKETS_PER_PROGRESS 256
#define PROGRESS_INTERVAL (G_USEC_PER_SEC / 5)
#define ERASE_LINE "\033[K"

typedef struct {
    HgReplaySetup setup;
    HgReport *report;
    HgEngine *engine;
    HgTcp *tcp;
    HgTime now;
    uint64_t connections;
    GError *resend_failure;
    int64_t progress_due; /* 0 until some is shown */
    HgTotals totals;
} Replay;

typedef enum {
    OPENING,   /* at the client's first bytes, which may be a PROXY header */
    OBSERVING, /* an observer gets its bytes */
    SEARCHING, /* for a segment that starts a call */
    IGNORING,  /* nothing more can be read */
} State;

typedef struct {
    Replay *replay;
    HgTcpPeers peers;
    State state;
    HgCaller *caller;     /* from the first observer or note on */
    HgObserver *observer; /* only while OBSERVING */
    HgWire *wire;         /* kept while SEARCHING, for the dialect and the user */
    GBytes *user;         /* from the guard's last note */
    GByteArray *start;    /* what may begin a PROXY header or a framed call */
    bool may_hide_write;  /* the server may be working on a call that was not seen */
    bool proxied;         /* a PROXY header gave the client's address */
    bool framed;
    HgClient *resending;
    HgTraffic traffic;
    char *problem;
} Connection;

/* The side that is the server. If neither a handshake nor a call has shown it, this guesses: the side with a
 * known metastore's port, else the one with the lower port. */
static int server_side(const Connection *connection)
{
    const HgTcpPeers *peers = &connection->peers;
    if (peers->client != HG_SIDE_UNKNOWN)
        return !peers->client;
    for (int side = 0; side < 2; side++)
        if (connection->replay->totals.is_metastore[peers->ends[side].port])
            return side;
    return peers->ends[1].port < peers->ends[0].port;
}

static uint16_t server_port(const Connection *connection)
{
    return connection->peers.ends[server_side(connection)].port;
}

static bool is_metastore(const Connection *connection)
{
    return connection->replay->totals.is_metastore[server_port(connection)];
}

static HgCaller *caller_of(Connection *connection)
{
    if (!connection->caller)
        connection->caller = hg_caller_new(&connection->peers.ends[connection->peers.client],
                                           ++connection->replay->connections);
    return connection->caller;
}

static void call_arrived(const HgMessage *call, void *data)
{
    Connection *connection = data;
    connection->traffic.calls++;
    connection->framed =
        hg_wire_dialect(hg_tap_wire(connection->observer->tap)).envelope == HG_ENVELOPE_FRAMED;
    /* The rest of the catalogue, such as shutdown and getOption, is common to many services. */
    const HgMethod *method = call->header.method;
    if (hg_method_is_known(method) && (method->kind != HG_METHOD_OTHER || strchr(method->name, '_')))
        connection->replay->totals.is_metastore[server_port(connection)] = true;
}

static void call_ended(const HgMessage *call, const HgMessage *reply, void *data)
{
    Connection *connection = data;
    Replay *replay = connection->replay;
    HgEnvelope envelope = connection->framed ? HG_ENVELOPE_FRAMED : HG_ENVELOPE_NONE;
    HgCapturedCall captured = {connection->caller, call, reply, envelope, replay->now.wall};
    if (is_metastore(connection) && !replay->resend_failure)
        hg_resend(replay->setup.resend, &connection->resending, &captured, &replay->resend_failure);
}

/* Changes the state, and ends the observer if there is one. */
static void leave(Connection *connection, State next)
{
    connection->state = next;
    g_clear_pointer(&connection->start, g_byte_array_unref);
    if (!connection->observer)
        return;
    connection->traffic.replies += connection->observer->replies;
    g_autoptr(HgWire) wire = hg_observer_into_wire(g_steal_pointer(&connection->observer));
    /* The next observer reuses the wire, unless its dialect is only a guess: one made in the middle of the
     * connection, which no reply has confirmed. */
    if (next == SEARCHING && (connection->peers.from_start || connection->traffic.replies > 0)) {
        hg_wire_restart(wire);
        connection->wire = g_steal_pointer(&wire);
    }
}

static void lose_track(Connection *connection, bool encrypted, const char *cause, State next)
{
    if (!connection->problem) {
        char client[HG_ADDRESS_TEXT_MAX];
        char server[HG_ADDRESS_TEXT_MAX];
        int side = server_side(connection);
        connection->problem =
            g_strdup_printf("from %s to %s, %s", hg_address_text(&connection->peers.ends[!side], client),
                            hg_address_text(&connection->peers.ends[side], server), cause);
        connection->traffic.encrypted = encrypted;
        connection->traffic.unreadable = !encrypted;
    }
    leave(connection, next);
}

static void feed(Connection *connection, int side, HgSlice bytes)
{
    HgDirection direction = side == connection->peers.client ? HG_TO_SERVER : HG_TO_CLIENT;
    if (hg_tap_feed(connection->observer->tap, direction, bytes))
        return;
    bool opaque = hg_tap_is_opaque(connection->observer->tap);
    bool is_foreign = connection->peers.from_start && connection->traffic.calls == 0;
    lose_track(connection, opaque, hg_tap_problem(connection->observer->tap),
               opaque || is_foreign ? IGNORING : SEARCHING);
}

/* Starts an observer, at these bytes. */
static void observe(Connection *connection, int side, HgSlice bytes)
{
    Replay *replay = connection->replay;
    HgWitness witness = {call_arrived, replay->setup.resend ? call_ended : NULL, connection};
    HgWire *wire = connection->wire ? g_steal_pointer(&connection->wire) : hg_wire_new(&replay->setup.budget);
    connection->observer = hg_observer_new(replay->engine, wire, caller_of(connection), &witness);
    connection->observer->user = connection->user;
    connection->state = OBSERVING;
    feed(connection, side, bytes);
}

static HgSlice append_to_start(Connection *connection, HgSlice bytes)
{
    if (!connection->start)
        connection->start = g_byte_array_new();
    hg_bytes_append(connection->start, bytes);
    return hg_slice_of_array(connection->start);
}

static void read_opening(Connection *connection, int side, HgSlice bytes)
{
    if (side != connection->peers.client) {
        observe(connection, side, bytes);
        return;
    }
    HgSlice start = append_to_start(connection, bytes);
    HgProxyHeader header = {0};
    HgProxyHeaderResult result = hg_proxy_header_parse(start, &header);
    if (result == HG_PROXY_HEADER_PARTIAL)
        return;
    if (result == HG_PROXY_HEADER_BAD) {
        lose_track(connection, false, header.problem, IGNORING);
        return;
    }
    if (result == HG_PROXY_HEADER_FOUND) {
        connection->proxied = header.has_addresses;
        if (header.has_addresses)
            connection->peers.ends[side] = header.source;
        start = hg_slice_after(start, header.size);
    }
    G_GNUC_UNUSED g_autoptr(GByteArray) owner = g_steal_pointer(&connection->start);
    observe(connection, side, start);
}

/* Empties the ledger, because the capture may lack a write. Calls that were judged against the tables as they
 * were before that write would give false findings; now they pass as `unchecked`. */
static void forget(Connection *connection)
{
    if (is_metastore(connection))
        hg_engine_forget(connection->replay->engine);
}

/* The server has finished any call that was in a gap. Empties the ledger once more, since reads on other
 * connections may have refilled it with tables from before that call's write. */
static void settle_hidden_write(Connection *connection)
{
    if (connection->may_hide_write)
        forget(connection);
    connection->may_hide_write = false;
}

static bool try_to_resume(Connection *connection, int side, HgSlice bytes)
{
    HgEnvelope envelope = connection->wire ? hg_wire_dialect(connection->wire).envelope : HG_ENVELOPE_UNKNOWN;
    if (!hg_wire_looks_like_call(envelope, bytes))
        return false;
    connection->peers.client = side;
    settle_hidden_write(connection);
    observe(connection, side, bytes);
    return true;
}

/* Looks for the next call. A client waits for each reply, so a call begins at the start of a segment. A
 * framed call's four bytes of length may come in a segment of their own, and are kept to try with the next
 * one. */
static void search(Connection *connection, int side, HgSlice bytes)
{
    bool may_be_call = connection->peers.client == side || connection->peers.client == HG_SIDE_UNKNOWN;
    g_autoptr(GByteArray) length = g_steal_pointer(&connection->start);
    if (may_be_call && length) {
        hg_bytes_append(length, bytes);
        if (try_to_resume(connection, side, hg_slice_of_array(length))) {
            connection->traffic.skipped_bytes -= FRAME_LENGTH_SIZE;
            return;
        }
    }
    if (may_be_call && try_to_resume(connection, side, bytes))
        return;
    if (may_be_call && bytes.len == FRAME_LENGTH_SIZE)
        append_to_start(connection, bytes);
    bool is_first = connection->traffic.calls == 0 && connection->traffic.skipped_bytes == 0;
    if (is_first && bytes.len > FRAME_LENGTH_SIZE && hg_slice_has_prefix(bytes, TLS_DATA_RECORD)) {
        lose_track(connection, true, "the client speaks TLS", IGNORING);
        return;
    }
    connection->traffic.skipped_bytes += bytes.len;
    /* Skipped bytes from the client may be a write, and the server's next bytes its reply. On a connection
     * that has never shown a call this holds only once, or it would empty the ledger again and again. */
    if (side == server_side(connection))
        settle_hidden_write(connection);
    else if (is_first || connection->traffic.calls > 0)
        connection->may_hide_write = true;
}

static void take_bytes(void *data, int side, HgSlice bytes)
{
    Connection *connection = data;
    if (connection->state == OPENING)
        read_opening(connection, side, bytes);
    else if (connection->state == OBSERVING)
        feed(connection, side, bytes);
    else if (connection->state == SEARCHING)
        search(connection, side, bytes);
}

static bool is_gap_in_call(const Connection *connection, int side)
{
    const HgObserver *observer = connection->observer;
    return side != server_side(connection) ||
           (observer && !hg_wire_at_rest(hg_tap_wire(observer->tap), HG_TO_SERVER));
}

static bool gap_may_hide_write(void *data, int side)
{
    const Connection *connection = data;
    return connection->state != IGNORING && is_metastore(connection) &&
           (is_gap_in_call(connection, side) || connection->may_hide_write ||
            (connection->observer && connection->observer->writes > 0));
}

static void take_gap(void *data, int side, uint64_t size)
{
    Connection *connection = data;
    if (connection->state == IGNORING)
        return;
    connection->traffic.gaps++;
    connection->traffic.missing_bytes += size;
    bool in_call = is_gap_in_call(connection, side);
    bool in_doubt = gap_may_hide_write(connection, side);
    /* Ending the observer judges its unanswered write, whose time is unknown. The ledger is emptied before,
     * so that it is not judged against later states, and after, so that later calls are not judged against
     * it. */
    if (in_doubt)
        forget(connection);
    leave(connection, SEARCHING);
    if (in_doubt)
        forget(connection);
    connection->may_hide_write = in_call;
}

static void take_note(void *data, HgSlice text)
{
    Connection *connection = data;
    g_auto(HgNote) note = {0};
    hg_note_parse(text, &note);
    if (!connection->peers.by_guard)
        return;
    if (note.too_new) {
        connection->replay->totals.too_new |= is_metastore(connection);
        leave(connection, IGNORING);
        return;
    }
    if (note.fresh)
        forget(connection);

    HgCaller *caller = caller_of(connection);
    caller->connection = note.connection;
    if (!caller->user && connection->state != OBSERVING)
        caller->user = g_steal_pointer(&note.known_user);
    if (!caller->certificate && note.certificate) {
        HgSlice subject = hg_slice_of_bytes(note.certificate);
        caller->certificate = g_strndup(subject.data, subject.len);
    }
    g_clear_pointer(&connection->user, g_bytes_unref);
    connection->user = g_steal_pointer(&note.user);
    if (connection->observer)
        connection->observer->user = connection->user;
    if (connection->observer && note.verdict != HG_VERDICT_PASS)
        hg_observer_set_enforced(connection->observer, note.verdict);

    if (note.opaque && note.unreadable)
        lose_track(connection, true, "the guard could not decrypt it either, and stored none of it",
                   IGNORING);
    else if (note.unreadable)
        lose_track(connection, false, "the guard could not parse it either, and stored it only that far",
                   IGNORING);
}

static void take_hang_up(void *data, int side)
{
    Connection *connection = data;
    if (side == server_side(connection))
        leave(connection, IGNORING);
    else if (connection->observer)
        connection->observer->delivery = HG_CLIENT_GONE;
}

/* The server keeps its address, since its port is known as a metastore's. */
static void take_address(void *data, int side, const HgAddress *address)
{
    Connection *connection = data;
    if (side == server_side(connection) || connection->proxied)
        return;
    connection->peers.ends[side] = *address;
    if (connection->caller)
        connection->caller->address = *address;
}

static void *open_connection(void *data, const HgTcpPeers *peers)
{
    Replay *replay = data;
    Connection *connection = g_new(Connection, 1);
    *connection = (Connection){replay, *peers, peers->from_start ? OPENING : SEARCHING,
                               .traffic = {.connections = 1, .joined_late = !peers->from_start}};

    uint16_t port = replay->setup.port;
    if (port && peers->client == HG_SIDE_UNKNOWN && peers->ends[0].port != peers->ends[1].port)
        connection->peers.client = peers->ends[0].port == port;
    if (port && server_port(connection) != port)
        connection->state = IGNORING;
    else if (peers->by_guard)
        replay->totals.is_metastore[server_port(connection)] = true;
    return connection;
}

static void close_connection(void *data)
{
    Connection *connection = data;
    leave(connection, IGNORING);
    settle_hidden_write(connection);
    hg_totals_add(&connection->replay->totals, server_port(connection), &connection->traffic,
                  connection->problem);
    g_clear_pointer(&connection->resending, hg_client_free);
    g_clear_pointer(&connection->wire, hg_wire_free);
    g_clear_pointer(&connection->caller, hg_caller_unref);
    g_clear_pointer(&connection->user, g_bytes_unref);
    g_free(connection->problem);
    g_free(connection);
}

/* A capture's clock can step back, and the rules' deadlines must not. */
static void tick(void *data, int64_t time)
{
    Replay *replay = data;
    replay->now.wall = time / 1000;
    replay->now.steady = MAX(replay->now.steady, replay->now.wall);
    hg_engine_advance(replay->engine, replay->now);
}

static const HgTcpHooks HOOKS = {
    .tick = tick,
    .open = open_connection,
    .bytes = take_bytes,
    .gap = take_gap,
    .note = take_note,
    .hang_up = take_hang_up,
    .close = close_connection,
    .readdress = take_address,
};

static void take_record(const HgRecord *record, void *data)
{
    Replay *replay = data;
    replay->totals.jumps += record->rule == HG_RULE_UNCHECKED && record->outcome == HG_OUTCOME_APPLIED &&
                            record->stored_location.data && record->sent_location.data &&
                            !hg_slice_equal(record->stored_location, record->sent_location);
    HgRecord shown = *record;
    /* A touch of a table that an unseen write has changed seems to bring those changes itself. */
    if (record->rule == HG_RULE_ACCESS_TIME && hg_tcp_foresees_gap(replay->tcp, gap_may_hide_write)) {
        shown.verdict = HG_VERDICT_PASS;
        shown.rule = HG_RULE_UNCHECKED;
        shown.reason =
            HG_LITERAL("A gap in the capture may hide a write that changed the table before this call.");
    }
    hg_report_add(&shown, replay->report);
}

static void take_packet(Replay *replay, const HgPacket *packet)
{
    HgTotals *totals = &replay->totals;
    HgSegment segment;
    HgSkip skip = hg_segment_parse(packet->link, packet->frame, packet->length, &segment);
    totals->packets++;
    totals->skipped[skip]++;
    if (packet->frame.len < packet->length) {
        totals->cut_packets++;
        totals->snap_length = packet->frame.len;
    }
    if (skip == HG_SKIP_LINK)
        totals->unknown_link = packet->link;
    if (skip != HG_SKIP_NONE)
        return;
    segment.time = packet->time;
    segment.origin = packet->origin;
    if (!totals->port || segment.source.port == totals->port || segment.destination.port == totals->port)
        hg_tcp_add(replay->tcp, &segment);
    else
        totals->other_ports++;
}

static void show_progress(Replay *replay, const HgMerge *packets)
{
    if (replay->totals.packets % PACKETS_PER_PROGRESS != 0 || g_get_monotonic_time() < replay->progress_due)
        return;
    replay->progress_due = g_get_monotonic_time() + PROGRESS_INTERVAL;
    double share = hg_merge_progress(packets);
    if (share >= 0)
        g_printerr("%.0f%%, ", share * 100);
    g_printerr("%" PRIu64 " packets" ERASE_LINE "\r", replay->totals.packets);
    /* This waits in the buffer, and so wipes the progress just before the report's next line. */
    if (isatty(STDOUT_FILENO))
        (void)fputs(ERASE_LINE, stdout);
}

bool hg_replay(HgMerge *packets, const HgReplaySetup *setup, HgReport *report, GError **error)
{
    Replay replay = {.setup = *setup, .report = report};
    g_autoptr(HgEngine) engine =
        hg_engine_new(setup->policy, true, &(HgEngineHooks){.record = take_record, .data = &replay});
    replay.engine = engine;
    replay.tcp = hg_tcp_new(&HOOKS, &replay);
    hg_totals_init(&replay.totals, setup->port);

    g_autoptr(GError) failure = NULL;
    for (const HgPacket *packet; !replay.resend_failure && (packet = hg_merge_next(packets, &failure));) {
        take_packet(&replay, packet);
        if (setup->shows_progress)
            show_progress(&replay, packets);
    }
    replay.totals.repeats = hg_tcp_finish(replay.tcp);
    replay.totals.cut_files = hg_merge_cut_off(packets);
    if (replay.progress_due)
        g_printerr(ERASE_LINE);

    HgSummary *summary = hg_report_summary(report);
    g_autofree char *doubt = hg_totals_finish(&replay.totals, summary);
    if (setup->resend)
        hg_resender_count(setup->resend);
    g_autoptr(GError) resend_failure = replay.resend_failure;
    const GError *first = failure ? failure : resend_failure;
    const char *problem = first ? first->message : doubt;
    if (!problem)
        return true;
    hg_notes_add(&summary->errors, "%s", problem);
    g_set_error_literal(error, HG_REPLAY_ERROR, 0, problem);
    return false;
}
