/* A head is collected and then parsed whole. Body bytes go to the decoder first, since it stops at its
 * events, and the parser follows by as much as the decoder took. */
#include "thrift/transport/http.h"

#include "thrift/transport/identity.h"

#include <inttypes.h>
#include <limits.h>

/* Together they keep a head, and a Thrift header in chunks of one byte, under 128 KiB. */
#define HEAD_MAX ((size_t)64 * 1024)
#define CHUNK_FRAMING_MAX 256

typedef enum {
    CONTENT_HEAD,      /* not known yet */
    CONTENT_MESSAGE,   /* Thrift */
    CONTENT_REJECTION, /* the server's answer to a call that it did not run */
    CONTENT_UNASKED,   /* answers no call, as 100 Continue does */
} Content;

typedef enum {
    BODY_SIZED,
    BODY_CHUNKED,
    BODY_UNTIL_CLOSE,
} Body;

/* What a head says. The slices point into its text. */
typedef struct {
    Body body;
    uint64_t length; /* of a sized body */
    bool keep_alive;
    bool expects_continue;
    bool encoded; /* compressed, or the like */
    HgSlice actor;
    HgSlice authorization;

    HgSlice name; /* of the header whose value comes next */
    const char *problem;
    unsigned framings; /* headers that say where the body ends */
    bool complete;
} Head;

typedef struct {
    http_parser parser;
    GByteArray *text; /* of the head so far */
    Content content;
    Body body;
    uint64_t left;   /* of the body, or of the present chunk */
    size_t overhead; /* bytes of chunk framing since the last byte of content */
    bool reported;   /* an event has been given, so its bytes may be on their way */
    bool complete;   /* the envelope's last byte has been read */
} Reader;

typedef struct {
    Reader readers[2];   /* by HgDirection */
    GByteArray *request; /* the latest request's head, which holds its credentials */
    Head head;           /* what that says */
    HgHeader call;       /* the latest call's */
    unsigned awaited;    /* calls that a Thrift reply is due for */
    unsigned silent;     /* calls that get an empty 200 */
} Http;

/* The parser forgives bare line feeds and folded lines, which servers read in different ways. */
static const char *check_lines(HgSlice text)
{
    for (size_t i = 1; i < text.len; i++) {
        if ((text.data[i] == '\n') != (text.data[i - 1] == '\r'))
            return "a line does not end in CRLF";
        if (text.data[i - 1] == '\n' && (text.data[i] == ' ' || text.data[i] == '\t'))
            return "a header is folded over lines";
    }
    return NULL;
}

static int on_name(http_parser *parser, const char *at, size_t len)
{
    Head *head = parser->data;

    head->name = (HgSlice){at, len};
    if (memchr(at, ' ', len))
        head->problem = "a header's name holds a space";
    return 0;
}

static int on_value(http_parser *parser, const char *at, size_t len)
{
    Head *head = parser->data;
    HgSlice value = {at, len};

    while (value.len > 0 && g_ascii_isspace(value.data[value.len - 1]))
        value.len--;
    if (hg_slice_is_word(head->name, "Content-Length")) {
        head->framings++;
        if (value.len == 0)
            head->problem = "its Content-Length is empty";
    } else if (hg_slice_is_word(head->name, "Transfer-Encoding")) {
        head->framings++;
        if (!hg_slice_is_word(value, "chunked") || parser->http_minor == 0)
            head->problem = "its Transfer-Encoding is not HTTP/1.1's chunked";
    } else if (hg_slice_is_word(head->name, "Content-Encoding")) {
        head->encoded |= !hg_slice_is_word(value, "identity");
    } else if (hg_slice_is_word(head->name, "Expect")) {
        head->expects_continue |= hg_slice_is_word(value, "100-continue") && parser->http_minor > 0;
    } else if (hg_slice_is_word(head->name, "x-actor-username") && !head->actor.data) {
        head->actor = value;
    } else if (hg_slice_is_word(head->name, "Authorization") && !head->authorization.data) {
        head->authorization = value;
    }
    return 0;
}

static bool has_no_body(const http_parser *parser)
{
    return parser->type == HTTP_RESPONSE &&
           (parser->status_code < HTTP_STATUS_OK || parser->status_code == HTTP_STATUS_NO_CONTENT ||
            parser->status_code == HTTP_STATUS_NOT_MODIFIED);
}

static int on_head(http_parser *parser)
{
    Head *head = parser->data;

    head->complete = true;
    head->keep_alive = http_should_keep_alive(parser);
    if (has_no_body(parser))
        return 1;
    if (parser->flags & F_CHUNKED)
        head->body = BODY_CHUNKED;
    else if (parser->content_length != ULLONG_MAX)
        head->length = parser->content_length;
    else if (parser->type == HTTP_RESPONSE)
        head->body = BODY_UNTIL_CLOSE;
    return 0;
}

/* Leaves `parser` at the start of the body. Returns NULL, or why the head is refused, as a clause. Whatever
 * two parsers could read in two ways is refused. */
static const char *parse_head(http_parser *parser, HgDirection direction, HgSlice text, Head *head)
{
    static const http_parser_settings settings = {
        .on_header_field = on_name, .on_header_value = on_value, .on_headers_complete = on_head};

    *head = (Head){.problem = check_lines(text)};
    if (head->problem)
        return head->problem;
    http_parser_init(parser, direction == HG_TO_SERVER ? HTTP_REQUEST : HTTP_RESPONSE);
    parser->data = head;
    size_t parsed = http_parser_execute(parser, &settings, text.data, text.len);
    parser->data = NULL;

    if (head->framings > 1)
        return "more than one header says where its body ends";
    if (head->problem)
        return head->problem;
    if (HTTP_PARSER_ERRNO(parser) != HPE_OK)
        return http_errno_description(HTTP_PARSER_ERRNO(parser));
    if (!head->complete || parsed != text.len || parser->http_major != 1)
        return "it is neither HTTP/1.0 nor HTTP/1.1";
    if (head->encoded && (direction == HG_TO_SERVER || parser->status_code == HTTP_STATUS_OK))
        return "its body has a Content-Encoding, which the guard cannot read";
    return NULL;
}

static void drop_text(GByteArray **text)
{
    if (*text && (*text)->len > 0)
        explicit_bzero((*text)->data, (*text)->len);
    g_clear_pointer(text, g_byte_array_unref);
}

static HgEvent refuse(HgChannel *channel, HgDirection direction, const char *why)
{
    return hg_channel_fail(channel, "the %s is not valid: %s",
                           direction == HG_TO_SERVER ? "client's HTTP request" : "server's HTTP response",
                           why);
}

static HgEvent begin_request(HgChannel *channel, const Head *head)
{
    Http *http = channel->state;
    /* The token goes first: a server that checks tokens ignores the header, and any other trusts anyone. */
    GBytes *user = hg_identity_of_bearer(head->authorization);

    drop_text(&http->request);
    http->request = g_steal_pointer(&http->readers[HG_TO_SERVER].text);
    http->head = *head;
    if (!user && head->actor.len > 0)
        user = g_bytes_new(head->actor.data, head->actor.len);
    hg_channel_set_user(channel, user);
    if (head->expects_continue)
        channel->prompt = HG_LITERAL("HTTP/1.1 100 Continue\r\n\r\n");
    return HG_EVENT_MORE;
}

static HgEvent begin_response(HgChannel *channel, unsigned status)
{
    Http *http = channel->state;
    Reader *reader = &http->readers[HG_TO_CLIENT];

    drop_text(&reader->text);
    if (status == HTTP_STATUS_SWITCHING_PROTOCOLS)
        return refuse(channel, HG_TO_CLIENT, "it switches to another protocol");
    if (status == HTTP_STATUS_OK)
        return HG_EVENT_MORE;
    if (status < HTTP_STATUS_OK || http->awaited == 0) {
        reader->content = CONTENT_UNASKED;
        return HG_EVENT_MORE;
    }
    reader->content = CONTENT_REJECTION;
    channel->rejection = g_memdup2(&http->call, sizeof http->call);
    channel->rejection->type = HG_MESSAGE_REJECTED;
    return HG_EVENT_HEADER;
}

static HgEvent end_head(HgChannel *channel, HgDirection direction)
{
    Reader *reader = &((Http *)channel->state)->readers[direction];
    Head head;
    const char *problem = parse_head(&reader->parser, direction, hg_slice_of_array(reader->text), &head);

    if (problem)
        return refuse(channel, direction, problem);
    reader->content = CONTENT_MESSAGE;
    reader->body = head.body;
    reader->left = head.body == BODY_UNTIL_CLOSE ? UINT64_MAX : head.length;
    reader->complete = head.body == BODY_SIZED && head.length == 0;
    return direction == HG_TO_SERVER ? begin_request(channel, &head)
                                     : begin_response(channel, reader->parser.status_code);
}

static HgSlice first_line(HgSlice input)
{
    const char *end = memchr(input.data, '\n', input.len);

    return end ? (HgSlice){input.data, (size_t)(end - input.data) + 1} : input;
}

static HgEvent feed_head(HgChannel *channel, HgDirection direction, HgSlice input, size_t *used)
{
    Reader *reader = &((Http *)channel->state)->readers[direction];
    HgSlice line = first_line(hg_slice_up_to(input, HEAD_MAX));

    if (!reader->text)
        reader->text = g_byte_array_new();
    hg_bytes_append(reader->text, line);
    *used = line.len;

    HgSlice text = hg_slice_of_array(reader->text);
    HgSlice start = direction == HG_TO_SERVER ? HG_LITERAL("POST ") : HG_LITERAL("HTTP/");
    if (memcmp(text.data, start.data, MIN(text.len, start.len)) != 0)
        return refuse(channel, direction,
                      direction == HG_TO_SERVER ? "it is not a POST" : "it has no status line");
    if (text.len > HEAD_MAX)
        return refuse(channel, direction, "its head is longer than 64 KiB");

    const char *end = text.data + text.len;
    if (text.len < start.len || end[-1] != '\n')
        return HG_EVENT_MORE;
    /* A bare line feed ends the head too, which is then refused. */
    return end[-2] != '\r' || end[-3] == '\n' ? end_head(channel, direction) : HG_EVENT_MORE;
}

static int on_chunk(http_parser *parser)
{
    ((Reader *)parser->data)->left = parser->content_length;
    return 0;
}

static int on_complete(http_parser *parser)
{
    ((Reader *)parser->data)->complete = true;
    return 0;
}

/* Returns false if the parser finds fault with `bytes`. */
static bool advance(Reader *reader, HgSlice bytes)
{
    static const http_parser_settings settings = {.on_chunk_header = on_chunk,
                                                  .on_message_complete = on_complete};

    reader->parser.data = reader;
    return bytes.len == 0 ||
           (http_parser_execute(&reader->parser, &settings, bytes.data, bytes.len) == bytes.len &&
            HTTP_PARSER_ERRNO(&reader->parser) == HPE_OK);
}

/* A byte at a time, so that the parser never runs on into content. The guard writes its own chunks to the
 * server, so what the parser forgives here cannot mean something else there. */
static HgEvent feed_chunk_framing(HgChannel *channel, HgDirection direction, HgSlice input, size_t *used)
{
    Reader *reader = &((Http *)channel->state)->readers[direction];

    *used = 1;
    if (++reader->overhead > CHUNK_FRAMING_MAX)
        return refuse(channel, direction, "its chunk extensions or trailers are longer than 256 bytes");
    if (!advance(reader, hg_slice_up_to(input, 1)))
        return refuse(channel, direction, http_errno_description(HTTP_PARSER_ERRNO(&reader->parser)));
    return HG_EVENT_MORE;
}

static void note_call(HgChannel *channel)
{
    Http *http = channel->state;

    http->call = *hg_decoder_header(channel->sides[HG_TO_SERVER].decoder);
    if (channel->call_gets_reply)
        http->awaited++;
    else
        http->silent++;
}

static HgEvent feed_content(HgChannel *channel, HgDirection direction, HgSlice input, size_t *used)
{
    Reader *reader = &((Http *)channel->state)->readers[direction];
    HgChannelSide *side = &channel->sides[direction];
    HgEvent event = HG_EVENT_MORE;

    input = hg_slice_up_to(input, reader->left);
    if (reader->content != CONTENT_MESSAGE)
        *used = input.len;
    else if (!side->end_pending)
        event = hg_channel_decode(channel, direction, input, used);
    reader->left -= *used;
    if (*used > 0) {
        reader->overhead = 0;
        advance(reader, hg_slice_up_to(input, *used));
        if (direction == HG_TO_SERVER)
            channel->prompt = HG_NO_SLICE;
    }

    if (event == HG_EVENT_HEADER && direction == HG_TO_SERVER)
        note_call(channel);
    if (event == HG_EVENT_END) {
        side->end_pending = true;
        reader->complete |= reader->body == BODY_UNTIL_CLOSE;
        event = HG_EVENT_MORE;
    }
    if (side->end_pending && reader->left > 0 && !reader->complete)
        return refuse(channel, direction, "its body goes on after the Thrift message");
    return reader->content == CONTENT_UNASKED && *used > 0 && !reader->complete ? HG_EVENT_HANDSHAKE : event;
}

static HgEvent end_envelope(HgChannel *channel, HgDirection direction)
{
    Http *http = channel->state;
    Reader *reader = &http->readers[direction];
    HgChannelSide *side = &channel->sides[direction];
    HgEvent event = reader->content == CONTENT_UNASKED ? HG_EVENT_HANDSHAKE : HG_EVENT_END;

    if (reader->content == CONTENT_MESSAGE && !side->end_pending) {
        if (!hg_side_is_between_messages(side))
            return refuse(channel, direction, "its body ends in the middle of the Thrift message");
        if (direction == HG_TO_SERVER || http->silent == 0)
            return refuse(channel, direction, "its body is empty");
        http->silent--;
        event = HG_EVENT_HANDSHAKE;
    }
    if (event == HG_EVENT_END && direction == HG_TO_CLIENT && http->awaited > 0)
        http->awaited--;
    side->end_pending = false;
    *reader = (Reader){0};
    return event;
}

/* A rejection with no length has no end but the close, so the reply is taken to end with its head. */
static HgEvent end_open_rejection(HgChannel *channel)
{
    Http *http = channel->state;

    http->readers[HG_TO_CLIENT].content = CONTENT_UNASKED;
    http->awaited = 0;
    return HG_EVENT_END;
}

static HgEvent feed(HgChannel *channel, HgDirection direction, HgSlice input, size_t *used)
{
    Reader *reader = &((Http *)channel->state)->readers[direction];

    for (;;) {
        HgSlice rest = hg_slice_after(input, *used);
        size_t took = 0;
        HgEvent event = HG_EVENT_MORE;

        if (reader->content == CONTENT_REJECTION && reader->body == BODY_UNTIL_CLOSE)
            return end_open_rejection(channel);
        if (reader->content != CONTENT_HEAD)
            event = feed_content(channel, direction, rest, &took);
        if (event == HG_EVENT_MORE && took == 0) {
            if (reader->complete)
                return end_envelope(channel, direction);
            if (rest.len == 0)
                return HG_EVENT_MORE;
            event = reader->content == CONTENT_HEAD ? feed_head(channel, direction, rest, &took)
                                                    : feed_chunk_framing(channel, direction, rest, &took);
        }
        *used += took;
        reader->reported |= event == HG_EVENT_HEADER || event == HG_EVENT_HANDSHAKE;
        if (event != HG_EVENT_MORE)
            return event;
    }
}

G_GNUC_PRINTF(2, 3) static void append_printf(GByteArray *out, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    hg_bytes_append(out, hg_slice_of(text));
}

/* Appends the request head `text` again, for a body of `length` bytes unless it is chunked, and with no
 * Expect header. An `interim` request keeps the connection open, and asks for an answer that is not
 * compressed. */
static void append_request(GByteArray *out, HgSlice text, uint64_t length, bool interim)
{
    while (text.len > strlen("\r\n")) {
        HgSlice line = first_line(text);
        const char *colon = memchr(line.data, ':', line.len);
        HgSlice name = {line.data, colon ? (size_t)(colon - line.data) : 0};
        bool dropped =
            hg_slice_is_word(name, "Expect") ||
            (interim && (hg_slice_is_word(name, "Connection") || hg_slice_is_word(name, "Accept-Encoding")));

        if (colon && hg_slice_is_word(name, "Content-Length") &&
            g_ascii_strtoull(colon + 1, NULL, 10) != length)
            append_printf(out, "Content-Length: %" PRIu64 "\r\n", length);
        else if (!dropped)
            hg_bytes_append(out, line);
        text = hg_slice_after(text, line.len);
    }
    hg_bytes_append(out, interim ? HG_LITERAL("Connection: keep-alive\r\n\r\n") : HG_LITERAL("\r\n"));
}

void hg_http_append_error(GByteArray *out, enum http_status status, const char *reason)
{
    append_printf(
        out,
        "HTTP/1.1 %u %s\r\nContent-Type: text/plain; charset=utf-8\r\nX-Content-Type-Options: nosniff\r\n"
        "Content-Length: %zu\r\nConnection: close\r\n\r\n%s\n",
        status, http_status_str(status), strlen(reason) + 1, reason);
}

/* An empty one ends the body. */
static void append_chunk(GByteArray *out, HgSlice payload)
{
    append_printf(out, "%zx\r\n", payload.len);
    hg_bytes_append(out, payload);
    hg_bytes_append(out, HG_LITERAL("\r\n"));
}

static void wrap(HgChannel *channel, HgDirection direction, HgSlice payload, unsigned part, GByteArray *out)
{
    Http *http = channel->state;

    g_return_if_fail(http->request);
    if (direction == HG_TO_CLIENT) {
        http->awaited -= http->awaited > 0;
        append_printf(out,
                      "HTTP/1.1 200 OK\r\nContent-Type: application/x-thrift\r\nContent-Length: %zu\r\n"
                      "Connection: %s\r\n\r\n",
                      payload.len, http->head.keep_alive ? "keep-alive" : "close");
        hg_bytes_append(out, payload);
        return;
    }
    if (part & HG_PART_FIRST) {
        bool interim = part & HG_PART_INTERIM;
        http->awaited += interim;
        append_request(out, hg_slice_of_array(http->request),
                       part & HG_PART_LAST ? payload.len : http->head.length, interim);
    }
    if (http->head.body != BODY_CHUNKED) {
        hg_bytes_append(out, payload);
        return;
    }
    if (payload.len > 0)
        append_chunk(out, payload);
    if (part & HG_PART_LAST)
        append_chunk(out, HG_LITERAL(""));
}

static bool at_rest(const HgChannel *channel, HgDirection direction)
{
    const Reader *reader = &((const Http *)channel->state)->readers[direction];

    return reader->content == CONTENT_HEAD && !reader->text;
}

static void append_error_reply(const HgChannel *channel, const char *reason, GByteArray *out)
{
    const Http *http = channel->state;
    bool clients_fault = channel->sides[HG_TO_SERVER].final == HG_EVENT_ERROR;

    if (!http->readers[HG_TO_CLIENT].reported)
        hg_http_append_error(out, clients_fault ? HTTP_STATUS_BAD_REQUEST : HTTP_STATUS_BAD_GATEWAY, reason);
}

static void clear(HgChannel *channel)
{
    Http *http = channel->state;

    drop_text(&http->readers[HG_TO_SERVER].text);
    drop_text(&http->readers[HG_TO_CLIENT].text);
    drop_text(&http->request);
}

const HgEnvelopeOps hg_http_envelope = {
    .state_size = sizeof(Http),
    .feed = feed,
    .wrap = wrap,
    .at_rest = at_rest,
    .append_error_reply = append_error_reply,
    .clear = clear,
};
