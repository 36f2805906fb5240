#include "audit/capture/capture.h"

#include "audit/capture/note.h"
#include "audit/capture/segment.h"
#include "base/spool.h"
#include "thrift/transport/tap.h"
#include "thrift/writer.h"

#define QUEUE_CAPACITY ((size_t)64 * 1024 * 1024)

#define APPLICATION "hms-guard " HG_VERSION

/* Of pcapng. Its numbers are in this machine's byte order, which the magic number tells the reader. */
enum {
    BLOCK_SECTION = 0x0a0d0d0a,
    BLOCK_INTERFACE = 1,
    BLOCK_PACKET = 6,
    BYTE_ORDER_MAGIC = 0x1a2b3c4d,
    OPTION_APPLICATION = 4,
    OPTION_TIME_RESOLUTION = 9,
    SNAP_LENGTH = 262144,
};

struct HgCapture {
    HgSpool *spool;
    size_t file_size;
    unsigned file_count;
    uint64_t file; /* counts the files, from 1 */
    size_t written;
    bool fresh;        /* no note has told yet that earlier traffic is missing */
    int64_t last_time; /* nanoseconds */
    GByteArray *block;
};

struct HgCaptureFlow {
    HgCapture *capture;
    HgCaller *caller;
    HgAddress server;
    HgTap *tap;           /* NULL once the connection's capture has ended */
    int64_t time;         /* of what is being fed */
    uint32_t sequence[2]; /* of each direction's next byte */
    uint64_t noted_file;  /* the last one with a note on this flow; 0 until the flow has a packet */
    GBytes *user;         /* as the transport last showed it */
    GBytes *withheld[2];  /* the last byte that was gathered, where the message may end without another */
    HgVerdict verdict;    /* for the next note */
    bool client_gone;
};

/* Leaves room for the type and size, before the start of the body. */
static GByteArray *begin_block(HgCapture *capture, const void *body, guint size)
{
    return g_byte_array_append(g_byte_array_set_size(capture->block, 2 * sizeof(uint32_t)), body, size);
}

static void write_block(HgCapture *capture, uint32_t type)
{
    GByteArray *block =
        g_byte_array_append(capture->block, (const guint8 *)"\0\0\0", -capture->block->len % 4);
    const uint32_t head[] = {type, block->len + sizeof(uint32_t)};
    memcpy(block->data, head, sizeof head);
    g_byte_array_append(block, (const guint8 *)&head[1], sizeof head[1]);
    hg_spool_add(capture->spool, hg_slice_of_array(block));
    capture->written += block->len;
}

static void start_file(HgCapture *capture, unsigned keep)
{
    /* Each has one option, whose value ends in zeros that pad it and end the options. */
    static const struct {
        uint32_t magic;
        uint16_t version[2];
        int32_t length[2]; /* unknown */
        uint16_t option, len;
        char value[(sizeof APPLICATION + 6) / 4 * 4];
    } section = {BYTE_ORDER_MAGIC, {1, 0}, {-1, -1}, OPTION_APPLICATION, sizeof APPLICATION - 1, APPLICATION};
    static const struct {
        uint16_t link, reserved;
        uint32_t snap_length;
        uint16_t option, len;
        char value[8];
    } interface = {HG_LINK_ETHERNET, 0, SNAP_LENGTH, OPTION_TIME_RESOLUTION, 1, {9 /* nanoseconds */}};

    hg_spool_rotate(capture->spool, keep);
    capture->file++;
    capture->written = 0;
    begin_block(capture, &section, sizeof section);
    write_block(capture, BLOCK_SECTION);
    begin_block(capture, &interface, sizeof interface);
    write_block(capture, BLOCK_INTERFACE);
}

HgCapture *hg_capture_open(const char *path, size_t file_size, unsigned file_count, GError **error)
{
    HgSpool *spool = hg_spool_open("capture", path, 0600, QUEUE_CAPACITY, error);
    if (!spool)
        return NULL;
    hg_spool_stop_at_first_loss(spool);
    HgCapture *capture = g_new0(HgCapture, 1);
    capture->spool = spool;
    capture->file_size = file_size;
    capture->file_count = MAX(file_count, 1);
    capture->fresh = true;
    capture->block = g_byte_array_new();
    hg_capture_reopen(capture);
    return capture;
}

bool hg_capture_is_running(HgCapture *capture)
{
    return !hg_spool_stopped(capture->spool);
}

void hg_capture_reopen(HgCapture *capture)
{
    capture->fresh = capture->fresh || !hg_capture_is_running(capture);
    /* Only a full file may push out the one before it. */
    start_file(capture, MAX(capture->file_count, 2));
}

void hg_capture_close(HgCapture *capture, int64_t timeout)
{
    hg_spool_close(capture->spool, timeout);
    g_byte_array_unref(capture->block);
    g_free(capture);
}

/* Packets of one microsecond count up in its nanoseconds, so that times put rotated files in order. */
static int64_t packet_time(HgCapture *capture, int64_t microseconds)
{
    if (capture->last_time / 1000 != microseconds)
        capture->last_time = microseconds * 1000;
    else if (capture->last_time % 1000 < 999)
        capture->last_time++;
    return capture->last_time;
}

static void write_packet(HgCapture *capture, const HgSegment *segment)
{
    /* The interface, the time, and the length as captured and on the wire. */
    uint32_t head[] = {0, (uint32_t)((uint64_t)segment->time >> 32), (uint32_t)segment->time, 0, 0};
    guint frame = begin_block(capture, head, sizeof head)->len;
    hg_segment_append_frame(segment, capture->block);
    head[3] = head[4] = capture->block->len - frame;
    memcpy(capture->block->data + frame - sizeof head, head, sizeof head);
    write_block(capture, BLOCK_PACKET);
}

static void write_segment(HgCaptureFlow *flow, HgSegmentKind kind, unsigned flags, HgSlice payload)
{
    HgCapture *capture = flow->capture;
    bool from_server = kind == HG_SEGMENT_SERVER;
    uint32_t *sequence = &flow->sequence[from_server ? HG_TO_CLIENT : HG_TO_SERVER];
    if (hg_capture_is_running(capture)) {
        HgSegment segment = {
            .time = packet_time(capture, flow->time),
            .kind = kind,
            .tag = flow->caller->connection,
            .source = from_server ? flow->server : flow->caller->address,
            .destination = from_server ? flow->caller->address : flow->server,
            .sequence = *sequence,
            .acknowledged =
                flags & HG_TCP_ACK ? flow->sequence[from_server ? HG_TO_SERVER : HG_TO_CLIENT] : 0,
            .flags = flags,
            .payload = payload,
        };
        write_packet(capture, &segment);
    }
    /* The numbers go on while the capture is stopped, so that a reader sees the gap. */
    if (kind != HG_SEGMENT_NOTE)
        *sequence += (uint32_t)payload.len + ((flags & (HG_TCP_SYN | HG_TCP_FIN)) != 0);
}

static void write_note(HgCaptureFlow *flow)
{
    const char *subject = flow->caller->certificate;
    g_autoptr(GBytes) certificate = subject ? g_bytes_new_static(subject, strlen(subject)) : NULL;
    HgNote note = {
        .connection = flow->caller->connection,
        .user = flow->user,
        .known_user = flow->noted_file ? flow->caller->user : NULL,
        .certificate = certificate,
        .verdict = flow->verdict,
        .fresh = flow->capture->fresh,
        .unreadable = hg_tap_problem(flow->tap) != NULL,
        .opaque = hg_tap_is_opaque(flow->tap),
    };
    g_autofree char *text = hg_note_format(&note);
    write_segment(flow, HG_SEGMENT_NOTE, 0, hg_slice_of(text));
    flow->noted_file = flow->capture->file;
    flow->capture->fresh = false;
}

/* Readies the file for a segment of this flow. Each file introduces its connections anew, so that it can be
 * read without those before it. */
static void introduce(HgCaptureFlow *flow, bool has_news)
{
    HgCapture *capture = flow->capture;
    if (capture->written >= capture->file_size && hg_capture_is_running(capture))
        start_file(capture, capture->file_count);
    if (flow->noted_file == 0) {
        write_segment(flow, HG_SEGMENT_CLIENT, HG_TCP_SYN, HG_NO_SLICE);
        write_segment(flow, HG_SEGMENT_SERVER, HG_TCP_SYN | HG_TCP_ACK, HG_NO_SLICE);
    }
    if (has_news || flow->noted_file != capture->file)
        write_note(flow);
}

static void write_bytes(HgCaptureFlow *flow, HgDirection direction, HgSlice bytes)
{
    while (bytes.len > 0) {
        HgSlice payload = {bytes.data, MIN(bytes.len, HG_SEGMENT_MAX_PAYLOAD)};
        introduce(flow, false);
        write_segment(flow, direction == HG_TO_SERVER ? HG_SEGMENT_CLIENT : HG_SEGMENT_SERVER,
                      HG_TCP_PSH | HG_TCP_ACK, payload);
        bytes = hg_slice_after(bytes, payload.len);
    }
}

static void write_part(HgCaptureFlow *flow, HgDirection direction, HgSlice part)
{
    g_autoptr(GBytes) withheld = g_steal_pointer(&flow->withheld[direction]);
    write_bytes(flow, direction, hg_slice_of_bytes(withheld));
    write_bytes(flow, direction, part);
}

/* Stores a message without its content. An exception stays one, so that the call's outcome is the same. */
static void write_stand_in(HgCaptureFlow *flow, HgDirection direction, const HgHeader *header,
                           int result_field)
{
    g_auto(HgWriter) writer =
        hg_writer_new_message(header->protocol, header->type, hg_header_name(header), header->sequence);
    hg_write_struct(&writer);
    if (header->type == HG_MESSAGE_REPLY && result_field > 0) {
        hg_write_struct_field(&writer, (int16_t)result_field);
        hg_write_end(&writer);
    }
    hg_write_end(&writer);
    g_autoptr(GBytes) message = hg_writer_finish(&writer);
    write_bytes(flow, direction, hg_slice_of_bytes(message));
}

static bool is_secret(const HgMethod *method)
{
    return method->flags & HG_METHOD_SECRET;
}

static void call_begins(void *owner, const HgHeader *header)
{
    HgCaptureFlow *flow = owner;
    if (!is_secret(header->method))
        hg_wire_gather(hg_tap_wire(flow->tap), HG_TO_SERVER, HG_GATHER_PARTS);
}

/* A call's token is its method. */
static void *call_ends(void *owner, HgMessage *call)
{
    HgCaptureFlow *flow = owner;
    GBytes *user = flow->caller->login ? flow->caller->login : call->user;
    if (!hg_slice_equal(hg_slice_of_bytes(user), hg_slice_of_bytes(flow->user))) {
        g_clear_pointer(&flow->user, g_bytes_unref);
        flow->user = user ? g_bytes_ref(user) : NULL;
        introduce(flow, true);
    }
    if (is_secret(call->header.method))
        write_stand_in(flow, HG_TO_SERVER, &call->header, 0);
    else
        write_part(flow, HG_TO_SERVER, hg_slice_of_bytes(call->bytes));
    return (void *)call->header.method;
}

static void reply_begins(void *owner, void *token, const HgHeader *header)
{
    HgCaptureFlow *flow = owner;
    if (!is_secret(token) && header->type != HG_MESSAGE_REJECTED)
        hg_wire_gather(hg_tap_wire(flow->tap), HG_TO_CLIENT, HG_GATHER_PARTS);
}

static void reply_ends(void *owner, G_GNUC_UNUSED void *token, const HgHeader *call, const HgMessage *reply,
                       G_GNUC_UNUSED const char *problem)
{
    if (reply->header.type == HG_MESSAGE_REJECTED) {
        HgHeader exception = *call;
        exception.type = HG_MESSAGE_EXCEPTION;
        write_stand_in(owner, HG_TO_CLIENT, &exception, 0);
    } else if (is_secret(call->method)) {
        write_stand_in(owner, HG_TO_CLIENT, &reply->header, reply->result_field);
    } else {
        write_part(owner, HG_TO_CLIENT, hg_slice_of_bytes(reply->bytes));
    }
}

static const HgTapHooks HOOKS = {call_begins, call_ends, reply_begins, reply_ends, NULL};

HgCaptureFlow *hg_capture_flow_begin(HgCapture *capture, HgBudget *budget, const HgCaller *caller,
                                     const HgAddress *server, int64_t time)
{
    HgCaptureFlow *flow = g_new0(HgCaptureFlow, 1);
    flow->capture = capture;
    flow->caller = hg_caller_ref((HgCaller *)caller);
    flow->server = *server;
    flow->tap = hg_tap_new(hg_wire_new(budget), &HOOKS, flow);
    flow->time = time;
    flow->sequence[HG_TO_SERVER] = g_random_int();
    flow->sequence[HG_TO_CLIENT] = g_random_int();
    return flow;
}

void hg_capture_flow_skip_handshake(HgCaptureFlow *flow)
{
    hg_wire_skip_handshake(hg_tap_wire(flow->tap));
}

/* A connection that has sent nothing, such as a balancer's probe, leaves no packet. */
static void write_close(HgCaptureFlow *flow, HgSegmentKind kind)
{
    if (flow->noted_file == 0)
        return;
    introduce(flow, false);
    write_segment(flow, kind, HG_TCP_FIN | HG_TCP_ACK, HG_NO_SLICE);
}

static void stop_following(HgCaptureFlow *flow)
{
    write_close(flow, HG_SEGMENT_SERVER);
    hg_wire_free(hg_tap_into_wire(g_steal_pointer(&flow->tap)));
}

static void write_gathered(HgCaptureFlow *flow, HgDirection direction)
{
    HgWire *wire = hg_tap_wire(flow->tap);
    if (hg_wire_gathered(wire, direction) == 0)
        return;
    g_autoptr(GBytes) part = hg_wire_take_part(wire, direction);
    HgSlice bytes = hg_slice_of_bytes(part);
    /* A chunked HTTP body ends after its message's last byte, and the bare message must not end sooner. */
    bool withhold = hg_wire_dialect(wire).envelope == HG_ENVELOPE_HTTP;
    bytes.len -= withhold;
    write_part(flow, direction, bytes);
    if (withhold)
        flow->withheld[direction] = g_bytes_new(bytes.data + bytes.len, 1);
}

void hg_capture_flow_feed(HgCaptureFlow *flow, HgDirection direction, HgSlice bytes, int64_t time)
{
    if (!flow->tap)
        return;
    flow->time = time;
    if (hg_tap_feed(flow->tap, direction, bytes)) {
        /* The rules care when a reply begins as well as when it ends, so no part waits for the next. */
        write_gathered(flow, HG_TO_SERVER);
        write_gathered(flow, HG_TO_CLIENT);
    } else {
        introduce(flow, true);
        stop_following(flow);
    }
}

void hg_capture_flow_verdict(HgCaptureFlow *flow, HgVerdict verdict, int64_t time)
{
    if (!flow->tap || verdict == HG_VERDICT_PASS)
        return;
    flow->time = time;
    flow->verdict = verdict;
    introduce(flow, true);
    flow->verdict = HG_VERDICT_PASS;
}

void hg_capture_flow_client_gone(HgCaptureFlow *flow, int64_t time)
{
    if (!flow->tap || flow->client_gone)
        return;
    flow->time = time;
    flow->client_gone = true;
    write_close(flow, HG_SEGMENT_CLIENT);
}

void hg_capture_flow_end(HgCaptureFlow *flow, int64_t time)
{
    flow->time = time;
    if (flow->tap)
        stop_following(flow);
    hg_caller_unref(flow->caller);
    g_clear_pointer(&flow->user, g_bytes_unref);
    g_clear_pointer(&flow->withheld[HG_TO_SERVER], g_bytes_unref);
    g_clear_pointer(&flow->withheld[HG_TO_CLIENT], g_bytes_unref);
    g_free(flow);
}
