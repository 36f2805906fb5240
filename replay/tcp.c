#include "replay/tcp.h"

#include "replay/views.h"

#define MAX_AHEAD_BYTES ((size_t)8 * 1024 * 1024)
#define MAX_WAITING_BYTES ((size_t)32 * 1024 * 1024)
#define MAX_WAITING_PIECES 16384
#define MAX_OPEN 65536

/* Closed connections are remembered, so that their copies and stray duplicates start nothing: the newest
 * MIN_CLOSED, and up to MAX_CLOSED for CLOSED_NANOSECONDS. */
#define MIN_CLOSED 2048
#define MAX_CLOSED 65536
#define CLOSED_NANOSECONDS ((int64_t)10 * 1000000000)

/* For so long after a connection's start, a SYN that fits its numbers is a copy from a host with another
 * clock. No system gives a new connection between the same addresses such numbers that soon. */
#define COPY_NANOSECONDS ((int64_t)60 * 1000000000)

/* More than any receive window in use. */
#define MAX_JUMP ((int64_t)64 * 1024 * 1024)

/* Keeps positions positive, so that 0 can mean none. */
#define ORIGIN ((int64_t)1 << 32)

#define NO_POSITION INT64_MIN

/* A segment with its own copy of the payload. */
typedef struct {
    GList in_stream; /* its data is NULL unless the piece is in a stream */
    GList in_backlog;
    struct Connection *connection;
    int side;
    bool waiting; /* it is in that backlog, and no longer ahead */
    HgSegmentKind kind;
    unsigned flags;
    int64_t time;
    int64_t start;
    int64_t end;          /* after what the snap length cut off, and after a FIN */
    int64_t acknowledged; /* in the other stream, or NO_POSITION */
    size_t captured;
    char payload[];
} Piece;

/* One direction: the pieces that are not yet delivered. Positions are sequence numbers that do not wrap. */
typedef struct {
    GQueue pieces;   /* by start */
    int64_t highest; /* seen or acknowledged; 0 before any was */
    int64_t next;    /* to deliver; 0 until the stream has started */
    int64_t wanted;  /* the end of what is due */
    int64_t first;   /* after the SYN; 0 if none was seen */
    bool finished;
} Stream;

/* How near to its sender a segment was captured. Each router lowers the hop limit, and on one host a packet
 * is captured before it is translated. */
typedef struct {
    uint8_t hop_limit;
    uint64_t number; /* among all segments */
} Nearness;

/* Reference-counted: one for being open or remembered, and one for each piece. */
typedef struct Connection {
    GSList *views;
    GList by_age;
    HgTcpPeers peers;
    Nearness nearness[2]; /* of the segment that gave each end its address */
    Stream streams[2];
    struct Connection *replaces; /* the earlier one between these addresses, to close when this one opens */
    void *handle;
    int64_t first_time;
    int64_t close_time;
    bool ending; /* a FIN or RST is in the capture, perhaps still ahead */
    bool opened;
    bool closed;
} Connection;

typedef struct {
    GQueue pieces;
    size_t bytes;
} Backlog;

struct HgTcp {
    const HgTcpHooks *hooks;
    void *data;
    HgViews *views;
    HgTcpRepeats repeats;
    uint64_t segments;
    int64_t now; /* of the piece that was last acted on */
    GQueue open; /* least recently used first */
    GQueue closed;
    Backlog ahead;   /* pieces that have been read, and not yet acted on */
    Backlog waiting; /* pieces that have been acted on, and lie behind a hole */
};

/* The piece with the lowest start, or NULL. */
static Piece *stream_head(const Stream *stream)
{
    return stream->pieces.head ? stream->pieces.head->data : NULL;
}

/* The head, if no hole lies before it; else NULL. */
static Piece *stream_ready(const Stream *stream)
{
    Piece *head = stream_head(stream);
    return head && head->start <= stream->next ? head : NULL;
}

/* The position of a sequence number, or NO_POSITION if it is too far off to belong to this stream. */
static int64_t stream_locate(const Stream *stream, uint32_t sequence)
{
    if (stream->highest == 0)
        return ORIGIN + sequence;
    int64_t jump = (int32_t)(sequence - (uint32_t)stream->highest);
    return ABS(jump) > MAX_JUMP ? NO_POSITION : stream->highest + jump;
}

/* The same, and notes that the stream reaches `length` bytes further. */
static int64_t stream_reach(Stream *stream, uint32_t sequence, size_t length)
{
    int64_t position = stream_locate(stream, sequence);
    if (position != NO_POSITION)
        stream->highest = MAX(stream->highest, position + (int64_t)length);
    return position;
}

/* Starts a stream whose SYN was not seen: at its first piece, or at `position` if that is earlier. */
static void stream_start(Stream *stream, int64_t position)
{
    const Piece *head = stream_head(stream);
    if (stream->next == 0)
        stream->next = head ? MIN(head->start, position) : position;
}

/* New segments belong at the end, and retransmitted ones at the front. Of two with one start, the earlier
 * stays ahead. */
static void stream_insert(Stream *stream, Piece *piece)
{
    const Piece *head = stream_head(stream);
    GList *before = head && piece->start < head->start ? NULL : stream->pieces.tail;
    while (before && ((const Piece *)before->data)->start > piece->start)
        before = before->prev;
    piece->in_stream.data = piece;
    g_queue_insert_after_link(&stream->pieces, before, &piece->in_stream);
}

HgTcp *hg_tcp_new(const HgTcpHooks *hooks, void *data)
{
    HgTcp *tcp = g_new0(HgTcp, 1);
    tcp->hooks = hooks;
    tcp->data = data;
    tcp->views = hg_views_new();
    return tcp;
}

static void join_backlog(Backlog *backlog, Piece *piece)
{
    piece->in_backlog.data = piece;
    g_queue_push_tail_link(&backlog->pieces, &piece->in_backlog);
    backlog->bytes += piece->captured;
}

static void leave_backlog(Backlog *backlog, Piece *piece)
{
    g_queue_unlink(&backlog->pieces, &piece->in_backlog);
    backlog->bytes -= piece->captured;
}

static void free_piece(Piece *piece)
{
    g_rc_box_release(piece->connection);
    g_free(piece);
}

/* A piece that is still ahead lives on until it is acted on. */
static void drop_head(HgTcp *tcp, Stream *stream)
{
    Piece *head = stream_head(stream);
    g_queue_unlink(&stream->pieces, &head->in_stream);
    head->in_stream.data = NULL;
    if (head->waiting) {
        leave_backlog(&tcp->waiting, head);
        free_piece(head);
    }
}

/* The only way forward, so that a stream never holds a piece that ends at or before `next`. */
static void move_to(HgTcp *tcp, Stream *stream, int64_t position)
{
    stream->next = position;
    for (const Piece *head; (head = stream_head(stream)) && (head->end <= position || stream->finished);)
        drop_head(tcp, stream);
}

static void deliver(HgTcp *tcp, Connection *connection, const Piece *piece)
{
    Stream *stream = &connection->streams[piece->side];
    bool fin = piece->flags & HG_TCP_FIN;
    int64_t captured_end = piece->start + (int64_t)piece->captured;
    tcp->repeats.segments -= piece->end - fin > piece->start;
    if (stream->next < captured_end) {
        HgSlice payload = {piece->payload, piece->captured};
        tcp->hooks->bytes(connection->handle, piece->side,
                          hg_slice_after(payload, (size_t)(stream->next - piece->start)));
    }
    int64_t cut = piece->end - fin - MAX(captured_end, stream->next);
    if (cut > 0)
        tcp->hooks->gap(connection->handle, piece->side, (uint64_t)cut);
    if (fin) {
        stream->finished = true;
        tcp->hooks->hang_up(connection->handle, piece->side);
    }
    move_to(tcp, stream, piece->end);
}

/* Gives up the hole at the front of a stream, as far as `goal`. Returns whether there was one. */
static bool skip_hole(HgTcp *tcp, Connection *connection, int side, int64_t goal)
{
    Stream *stream = &connection->streams[side];
    const Piece *head = stream_head(stream);
    if (!head && goal == stream->next + 1)
        return false; /* only the FIN is missing */
    int64_t end = head ? MIN(head->start, goal) : goal;
    tcp->hooks->gap(connection->handle, side, (uint64_t)(end - stream->next));
    move_to(tcp, stream, end);
    return true;
}

static bool is_short_of(Stream *stream, int64_t position)
{
    if (position == NO_POSITION || stream->finished)
        return false;
    stream_start(stream, position);
    return stream->next < position;
}

/* Takes one step towards delivering what `piece` acknowledges. Returns false if none is left to take. */
static bool prepare_for(HgTcp *tcp, Connection *connection, const Piece *piece)
{
    int side = !piece->side;
    if (!is_short_of(&connection->streams[side], piece->acknowledged))
        return false;
    const Piece *earlier = stream_ready(&connection->streams[side]);
    if (!earlier)
        return skip_hole(tcp, connection, side, piece->acknowledged);
    if (earlier->acknowledged > connection->streams[piece->side].next)
        return false; /* each claims to follow the other */
    deliver(tcp, connection, earlier);
    return true;
}

typedef enum {
    STOP_AT_HOLES,
    SKIP_HOLES,
} Holes;

static void advance(HgTcp *tcp, Connection *connection, int side, int64_t goal, Holes holes)
{
    Stream *stream = &connection->streams[side];
    while (is_short_of(stream, goal)) {
        const Piece *piece = stream_ready(stream);
        if (!piece && (holes == STOP_AT_HOLES || !skip_hole(tcp, connection, side, goal)))
            return;
        if (piece && !prepare_for(tcp, connection, piece))
            deliver(tcp, connection, piece);
    }
}

static void drain(HgTcp *tcp, Connection *connection)
{
    for (int side = 0; side < 2; side++)
        for (const Piece *head; (head = stream_head(&connection->streams[side]));)
            advance(tcp, connection, side, head->end, SKIP_HOLES);
}

static void forget_oldest_closed(HgTcp *tcp)
{
    Connection *connection = g_queue_pop_head_link(&tcp->closed)->data;
    for (const GSList *link = connection->views; link; link = link->next)
        hg_views_forget(tcp->views, link->data);
    g_slist_free(g_steal_pointer(&connection->views));
    g_rc_box_release(connection);
}

static bool remembers_too_many(HgTcp *tcp)
{
    const Connection *oldest = g_queue_peek_head(&tcp->closed);
    return tcp->closed.length > MAX_CLOSED ||
           (tcp->closed.length > MIN_CLOSED && tcp->now - oldest->close_time > CLOSED_NANOSECONDS);
}

static void close_connection(HgTcp *tcp, Connection *connection)
{
    if (connection->closed)
        return;
    drain(tcp, connection);
    connection->closed = true;
    connection->close_time = tcp->now;
    tcp->hooks->close(connection->handle);
    g_queue_unlink(&tcp->open, &connection->by_age);
    g_queue_push_tail_link(&tcp->closed, &connection->by_age);
    while (remembers_too_many(tcp))
        forget_oldest_closed(tcp);
}

static void open_connection(HgTcp *tcp, Connection *connection)
{
    Connection *earlier = g_steal_pointer(&connection->replaces);
    if (earlier) {
        /* With no handshake in between, it may be one connection with much missing. */
        if (!earlier->closed && !connection->peers.from_start)
            for (int side = 0; side < 2; side++)
                tcp->hooks->gap(earlier->handle, side, 0);
        close_connection(tcp, earlier);
        g_rc_box_release(earlier);
    }
    if (tcp->open.length == MAX_OPEN)
        close_connection(tcp, g_queue_peek_head(&tcp->open));
    connection->opened = true;
    connection->handle = tcp->hooks->open(tcp->data, &connection->peers);
    g_queue_push_tail_link(&tcp->open, &connection->by_age);
}

static void act_on(HgTcp *tcp, Connection *connection, const Piece *piece)
{
    g_queue_unlink(&tcp->open, &connection->by_age);
    g_queue_push_tail_link(&tcp->open, &connection->by_age);
    if (piece->kind == HG_SEGMENT_NOTE) {
        tcp->hooks->note(connection->handle, (HgSlice){piece->payload, piece->captured});
        return;
    }
    Stream *stream = &connection->streams[piece->side];
    if (piece->in_stream.data)
        stream->wanted = MAX(stream->wanted, piece->end);
    advance(tcp, connection, !piece->side, piece->acknowledged, SKIP_HOLES);
    for (int side = 0; side < 2; side++)
        if (connection->streams[side].wanted)
            advance(tcp, connection, side, connection->streams[side].wanted, STOP_AT_HOLES);

    if (piece->flags & HG_TCP_RST) {
        drain(tcp, connection);
        tcp->hooks->hang_up(connection->handle, piece->side);
    }
    /* A guard writes nothing after the server's FIN. */
    bool over =
        stream->finished && (connection->streams[!piece->side].finished || piece->kind == HG_SEGMENT_SERVER);
    if (over || (piece->flags & HG_TCP_RST))
        close_connection(tcp, connection);
}

static void act_on_oldest(HgTcp *tcp)
{
    Piece *piece = g_queue_peek_head(&tcp->ahead.pieces);
    Connection *connection = piece->connection;
    g_assert(!piece->waiting);
    leave_backlog(&tcp->ahead, piece);
    tcp->now = piece->time;
    tcp->hooks->tick(tcp->data, piece->time);
    if (!connection->opened && !connection->closed)
        open_connection(tcp, connection);
    if (!connection->closed)
        act_on(tcp, connection, piece);

    piece->waiting = piece->in_stream.data != NULL;
    if (piece->waiting)
        join_backlog(&tcp->waiting, piece);
    else
        free_piece(piece);
    while (tcp->waiting.bytes > MAX_WAITING_BYTES || tcp->waiting.pieces.length > MAX_WAITING_PIECES) {
        const Piece *oldest = g_queue_peek_head(&tcp->waiting.pieces);
        Connection *stuck = oldest->connection;
        advance(tcp, stuck, oldest->side, stuck->streams[oldest->side].wanted, SKIP_HOLES);
    }
}

static bool has_content(const HgSegment *segment)
{
    return !(segment->flags & HG_TCP_RST) && segment->payload.len + segment->missing > 0;
}

/* Whether the segment belongs to a later connection between the same addresses. */
static bool starts_anew(const Connection *connection, int side, const HgSegment *segment)
{
    const Stream *stream = &connection->streams[side];
    int64_t position = stream_locate(stream, segment->sequence);
    if (!(segment->flags & HG_TCP_SYN))
        return has_content(segment) && position == NO_POSITION;
    bool may_be_copy = segment->time - connection->first_time <= COPY_NANOSECONDS;
    if (stream->first == 0)
        return position == NO_POSITION || (stream->next != 0 && !(may_be_copy && position < stream->next));
    return position + 1 != stream->first || (connection->ending && !may_be_copy);
}

static HgView *add_connection(HgTcp *tcp, const HgSegment *segment, Connection *replaces, int *side)
{
    Connection *connection = g_rc_box_new0(Connection);
    HgView *view = hg_views_add(tcp->views, segment, connection, side);
    connection->views = g_slist_prepend(NULL, view);
    connection->by_age.data = connection;
    connection->replaces = replaces ? g_rc_box_acquire(replaces) : NULL;
    connection->first_time = segment->time;
    connection->peers =
        (HgTcpPeers){.client = HG_SIDE_UNKNOWN, .by_guard = segment->kind != HG_SEGMENT_NETWORK};
    connection->peers.ends[*side] = segment->source;
    connection->peers.ends[!*side] = segment->destination;
    if (connection->peers.by_guard)
        connection->peers.client = segment->kind == HG_SEGMENT_SERVER ? !*side : *side;
    return view;
}

/* An end's own address is the one that was captured nearest to it. A second host's capture can begin long
 * after the connection has opened. */
static void offer_address(HgTcp *tcp, Connection *connection, int side, const HgAddress *address,
                          Nearness near)
{
    Nearness best = connection->nearness[side];
    if (near.hop_limit < best.hop_limit || (near.hop_limit == best.hop_limit && near.number >= best.number))
        return;
    connection->nearness[side] = near;
    connection->peers.ends[side] = *address;
    if (connection->opened && !connection->closed)
        tcp->hooks->readdress(connection->handle, side, address);
}

/* Ends `copy` without delivering any more of it, and gives its views to `original`. As events trail the
 * input, a copy is usually found out before it has had any. */
static void absorb(HgTcp *tcp, Connection *original, Connection *copy, bool swap_sides)
{
    for (const GSList *link = copy->views; link; link = link->next) {
        HgView *view = link->data;
        *view = (HgView){original, view->swapped != swap_sides};
    }
    original->views = g_slist_concat(g_steal_pointer(&copy->views), original->views);
    for (int side = 0; side < 2; side++) {
        offer_address(tcp, original, side ^ swap_sides, &copy->peers.ends[side], copy->nearness[side]);
        copy->streams[side].finished = true;
        move_to(tcp, &copy->streams[side], copy->streams[side].next);
    }
    if (copy->opened) {
        close_connection(tcp, copy);
        return;
    }
    copy->closed = true;
    g_clear_pointer(&copy->replaces, g_rc_box_release);
    g_rc_box_release(copy);
}

/* Returns NULL for a segment that neither belongs to a connection nor can begin one. */
static Connection *find_connection(HgTcp *tcp, const HgSegment *segment, int *side)
{
    HgView *view = hg_views_find(tcp->views, segment, side);
    Connection *known = view ? view->connection : NULL;
    if (!known || starts_anew(known, *side, segment)) {
        if (!has_content(segment) && !(segment->flags & HG_TCP_SYN))
            return NULL;
        view = add_connection(tcp, segment, known, side);
    }
    Connection *connection = view->connection;
    int twin_side = 0;
    Connection *twin = hg_views_note(tcp->views, view, segment, &twin_side);
    if (!twin)
        return connection;
    /* The one that has had events goes on, or else the earlier. */
    if (twin->opened != connection->opened ? twin->opened : twin->first_time <= connection->first_time)
        absorb(tcp, twin, connection, twin_side != *side);
    else
        absorb(tcp, connection, twin, twin_side != *side);
    /* Closing the copy can have pushed a closed original out of memory, and this view with it. */
    view = hg_views_find(tcp->views, segment, side);
    return view ? view->connection : NULL;
}

static void set_first(HgTcp *tcp, Stream *stream, int64_t position)
{
    if (stream->next != 0 || position == NO_POSITION)
        return;
    stream->first = position;
    move_to(tcp, stream, position);
}

/* Gives the piece its positions, and its place in its stream if it has anything new. */
static void place(HgTcp *tcp, Connection *connection, Piece *piece, const HgSegment *segment)
{
    Stream *stream = &connection->streams[piece->side];
    Stream *other = &connection->streams[!piece->side];
    bool syn = segment->flags & HG_TCP_SYN;
    bool ack = segment->flags & HG_TCP_ACK;
    size_t length = segment->payload.len + segment->missing + ((segment->flags & HG_TCP_FIN) != 0);
    connection->ending = connection->ending || (segment->flags & (HG_TCP_FIN | HG_TCP_RST));
    if (ack && !(segment->flags & HG_TCP_RST))
        piece->acknowledged = stream_reach(other, segment->acknowledged, 0);
    if (segment->flags & HG_TCP_RST)
        return;

    piece->start = stream_reach(stream, segment->sequence + syn, length);
    piece->end = piece->start + (int64_t)length;
    if (syn) {
        connection->peers.client = ack ? !piece->side : piece->side;
        connection->peers.from_start = true;
        set_first(tcp, stream, piece->start);
        set_first(tcp, other, piece->acknowledged);
    }
    if (length > 0 && piece->start != NO_POSITION && piece->end > stream->next && !stream->finished)
        stream_insert(stream, piece);
}

void hg_tcp_add(HgTcp *tcp, const HgSegment *segment)
{
    int side = 0;
    Connection *connection = find_connection(tcp, segment, &side);
    if (!connection)
        return;
    /* A reset may be a firewall's. */
    if (!(segment->flags & HG_TCP_RST))
        offer_address(tcp, connection, side, &segment->source,
                      (Nearness){segment->hop_limit, ++tcp->segments});
    /* A client repeats its SYN only until it is answered, so one that follows its data is a copy. */
    const Stream *stream = &connection->streams[side];
    if ((segment->flags & (HG_TCP_SYN | HG_TCP_ACK)) == HG_TCP_SYN && stream->first != 0 &&
        stream->highest > stream->first)
        tcp->repeats.lag = MAX(tcp->repeats.lag, segment->time - connection->first_time);
    /* It counts as repeated until it is delivered. */
    tcp->repeats.segments += has_content(segment) && segment->kind != HG_SEGMENT_NOTE;
    if (connection->closed)
        return;

    Piece *piece = g_malloc(sizeof(Piece) + segment->payload.len);
    *piece = (Piece){
        .connection = g_rc_box_acquire(connection),
        .side = side,
        .kind = segment->kind,
        .flags = segment->flags,
        .time = segment->time,
        .acknowledged = NO_POSITION,
        .captured = segment->payload.len,
    };
    if (piece->captured > 0)
        memcpy(piece->payload, segment->payload.data, piece->captured);
    if (segment->kind != HG_SEGMENT_NOTE)
        place(tcp, connection, piece, segment);
    join_backlog(&tcp->ahead, piece);
    while (tcp->ahead.pieces.length > HG_TCP_LOOKAHEAD || tcp->ahead.bytes > MAX_AHEAD_BYTES)
        act_on_oldest(tcp);
}

static bool is_at_hole(const Stream *stream)
{
    /* A last missing position may be only the FIN. */
    return stream->next != 0 && !stream->finished && !stream_ready(stream) &&
           stream->next + 1 < stream->highest;
}

bool hg_tcp_foresees_gap(const HgTcp *tcp, bool (*matters)(void *connection, int side))
{
    for (const GList *link = tcp->ahead.pieces.head; link; link = link->next) {
        const Connection *connection = ((const Piece *)link->data)->connection;
        for (int side = 0; side < 2 && connection->opened && !connection->closed; side++)
            if (is_at_hole(&connection->streams[side]) && matters(connection->handle, side))
                return true;
    }
    return false;
}

HgTcpRepeats hg_tcp_finish(HgTcp *tcp)
{
    while (tcp->ahead.pieces.length > 0)
        act_on_oldest(tcp);
    while (tcp->open.length > 0)
        close_connection(tcp, g_queue_peek_head(&tcp->open));
    while (tcp->closed.length > 0)
        forget_oldest_closed(tcp);
    HgTcpRepeats repeats = tcp->repeats;
    hg_views_free(tcp->views);
    g_free(tcp);
    return repeats;
}
