#include "thrift/prefetch.h"
#include "thrift/transport/envelope.h"
#include "thrift/transport/http_head.h"

/* No envelope: messages follow one another on the stream. */
static const HgEnvelopeOps bare = {.feed = hg_wire_decode};

static const HgEnvelopeOps *const envelopes[] = {
    [HG_ENVELOPE_NONE] = &bare,
    [HG_ENVELOPE_FRAMED] = &hg_framed_envelope,
    [HG_ENVELOPE_SASL] = &hg_sasl_envelope,
    [HG_ENVELOPE_HTTP] = &hg_http_envelope,
    [HG_ENVELOPE_TLS] = NULL,
};

const char *hg_dialect_name(HgDialect dialect)
{
    static const char *const names[][3] = {
        [HG_ENVELOPE_UNKNOWN] = {"nothing yet", "nothing yet", "nothing yet"},
        [HG_ENVELOPE_NONE] = {"unframed binary Thrift", "unframed binary Thrift with the old header",
                              "unframed compact Thrift"},
        [HG_ENVELOPE_FRAMED] = {"framed binary Thrift", "framed binary Thrift with the old header",
                                "framed compact Thrift"},
        [HG_ENVELOPE_SASL] = {"Thrift over SASL", "Thrift over SASL", "compact Thrift over SASL"},
        [HG_ENVELOPE_HTTP] = {"Thrift over HTTP", "Thrift over HTTP", "compact Thrift over HTTP"},
        [HG_ENVELOPE_TLS] = {"TLS", "TLS", "TLS"},
    };
    return names[dialect.envelope][dialect.protocol];
}

static void close_sides(HgWire *wire)
{
    hg_decoder_free(wire->sides[HG_TO_SERVER].decoder);
    hg_decoder_free(wire->sides[HG_TO_CLIENT].decoder);
    if (wire->ops && wire->ops->clear)
        wire->ops->clear(wire);
    g_clear_pointer(&wire->state, g_free);
    g_clear_pointer(&wire->rejection, g_free);
    g_clear_pointer(&wire->problem, g_free);
    wire->prompt = HG_NO_SLICE;
}

HgWire *hg_wire_new(HgBudget *budget)
{
    HgWire *wire = g_new0(HgWire, 1);

    wire->budget = budget;
    return wire;
}

void hg_wire_free(HgWire *wire)
{
    if (!wire)
        return;
    close_sides(wire);
    g_bytes_unref(wire->user);
    g_free(wire);
}

void hg_wire_prefetch(const HgWire *wire)
{
    hg_prefetch(wire, sizeof *wire);
}

void hg_wire_restart(HgWire *wire)
{
    if (wire->sides[HG_TO_SERVER].final == HG_EVENT_OPAQUE)
        return;
    close_sides(wire);
    wire->sides[HG_TO_SERVER] = wire->sides[HG_TO_CLIENT] = (HgWireSide){0};
    if (!wire->ops)
        return;
    wire->sides[HG_TO_SERVER].recognised = wire->sides[HG_TO_CLIENT].recognised = true;
    wire->state = g_malloc0(wire->ops->state_size);
    if (wire->ops->resume)
        wire->ops->resume(wire);
}

G_GNUC_PRINTF(2, 0) static void note_problem(HgWire *wire, const char *format, va_list arguments)
{
    g_free(wire->problem);
    wire->problem = g_strdup_vprintf(format, arguments);
}

HgEvent hg_wire_fail(HgWire *wire, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    note_problem(wire, format, arguments);
    va_end(arguments);
    return HG_EVENT_ERROR;
}

HgEvent hg_wire_opaque(HgWire *wire, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    note_problem(wire, format, arguments);
    va_end(arguments);
    wire->sides[HG_TO_SERVER].final = wire->sides[HG_TO_CLIENT].final = HG_EVENT_OPAQUE;
    return HG_EVENT_OPAQUE;
}

void hg_wire_set_user(HgWire *wire, GBytes *user)
{
    g_bytes_unref(wire->user);
    wire->user = user;
}

static HgEvent fail_as_mismatch(HgWire *wire, const char *server_speaks)
{
    return hg_wire_fail(wire, "the client speaks %s, but the server answers with %s",
                        hg_dialect_name(wire->dialect), server_speaks);
}

/* The two binary headers are one protocol: a server that takes the old one answers with the strict one. */
static HgEvent note_header(HgWire *wire, HgDirection direction)
{
    const HgHeader *header = hg_decoder_header(wire->sides[direction].decoder);
    HgProtocol protocol = header->protocol;

    if (!wire->protocol_fixed) {
        wire->protocol_fixed = true;
        wire->dialect.protocol = protocol;
    }
    if ((protocol == HG_PROTOCOL_COMPACT) != (wire->dialect.protocol == HG_PROTOCOL_COMPACT)) {
        const char *now = hg_dialect_name((HgDialect){wire->dialect.envelope, protocol});
        if (direction == HG_TO_CLIENT)
            return fail_as_mismatch(wire, now);
        return hg_wire_fail(wire, "the client changes from %s to %s", hg_dialect_name(wire->dialect), now);
    }
    if (direction == HG_TO_CLIENT)
        wire->proven = true;
    else
        wire->call_gets_reply = !(header->method->flags & HG_METHOD_NO_REPLY);
    return HG_EVENT_HEADER;
}

HgEvent hg_wire_decode(HgWire *wire, HgDirection direction, HgSlice input, size_t *used)
{
    HgWireSide *side = &wire->sides[direction];

    *used = 0;
    if (!side->decoder && input.len == 0)
        return HG_EVENT_MORE;
    if (!side->decoder)
        side->decoder = hg_decoder_new(wire->budget, direction == HG_TO_SERVER);
    HgEvent event = hg_decoder_feed(side->decoder, input, used);
    if (event == HG_EVENT_HEADER)
        return note_header(wire, direction);
    if (G_UNLIKELY(event == HG_EVENT_TOO_BIG || event == HG_EVENT_ERROR))
        hg_wire_fail(wire, "%s", hg_decoder_problem(side->decoder));
    return event;
}

static HgEvent adopt_client(HgWire *wire, const HgSniff *sniff, HgSlice start)
{
    if (sniff->dialect.envelope == HG_ENVELOPE_UNKNOWN) {
        g_autofree char *what = hg_sniff_describe(sniff, start);
        wire->stray_http = sniff->is_http;
        return hg_wire_fail(wire, "the client sends %s where Thrift is expected", what);
    }
    wire->dialect = sniff->dialect;
    if (wire->dialect.envelope == HG_ENVELOPE_TLS)
        return hg_wire_opaque(wire, "the client speaks TLS");
    wire->ops = envelopes[wire->dialect.envelope];
    wire->state = g_malloc0(wire->ops->state_size);
    /* A frame's length and the old header's can be taken for each other; the strict marks cannot. */
    wire->proven =
        wire->dialect.envelope != HG_ENVELOPE_FRAMED && wire->dialect.protocol != HG_PROTOCOL_BINARY_OLD;
    return HG_EVENT_MORE;
}

static HgEvent check_server(HgWire *wire, const HgSniff *sniff, HgSlice start)
{
    if (wire->ops && sniff->dialect.envelope == wire->dialect.envelope)
        return HG_EVENT_MORE;
    /* The last byte of a SASL message's length can look like a protocol's mark. */
    if (wire->dialect.envelope == HG_ENVELOPE_SASL && sniff->dialect.envelope == HG_ENVELOPE_FRAMED &&
        start.data[0])
        return HG_EVENT_MORE;

    g_autofree char *what = hg_sniff_describe(sniff, start);
    if (!wire->ops)
        return hg_wire_fail(wire, "the server sends %s before any call, which no metastore does", what);
    return fail_as_mismatch(wire, what);
}

/* Takes input only while it is too short to tell. No envelope has an event within so few good bytes. */
static HgEvent recognise(HgWire *wire, HgDirection direction, HgSlice input, size_t *used)
{
    HgWireSide *side = &wire->sides[direction];
    size_t more = MIN(input.len, sizeof side->start - side->start_len);
    HgSlice start = {side->start, side->start_len + more};
    HgSniff sniff;

    if (more)
        memcpy(side->start + side->start_len, input.data, more);
    if (!hg_sniff(direction, start, &sniff)) {
        side->start_len = (uint8_t)start.len;
        *used = more;
        return HG_EVENT_MORE;
    }
    side->recognised = true;
    HgEvent event =
        direction == HG_TO_SERVER ? adopt_client(wire, &sniff, start) : check_server(wire, &sniff, start);
    if (event != HG_EVENT_MORE || side->start_len == 0)
        return event;
    size_t ignored = 0;
    return wire->ops->feed(wire, direction, (HgSlice){side->start, side->start_len}, &ignored);
}

/* To an unframed server a first frame is only a method's name, and a second could hide a call from the guard.
 * So nothing follows a first call of that kind until the server has answered it in the same dialect. */
static HgEvent await_proof(HgWire *wire)
{
    if (wire->call_gets_reply)
        return HG_EVENT_BLOCKED;
    return hg_wire_fail(wire,
                        "the client goes on after a first call that gets no reply, so nothing shows that "
                        "the server speaks %s too",
                        hg_dialect_name(wire->dialect));
}

static HgEvent feed(HgWire *wire, HgDirection direction, HgSlice input, size_t *used)
{
    if (G_UNLIKELY(!wire->sides[direction].recognised)) {
        HgEvent event = recognise(wire, direction, input, used);
        if (event != HG_EVENT_MORE || !wire->sides[direction].recognised)
            return event;
    }
    if (G_UNLIKELY(!wire->proven) && wire->ventured && direction == HG_TO_SERVER && input.len > 0)
        return await_proof(wire);
    return wire->ops->feed(wire, direction, input, used);
}

HgEvent hg_wire_feed(HgWire *wire, HgDirection direction, HgSlice input, size_t *used)
{
    HgWireSide *side = &wire->sides[direction];

    *used = 0;
    if (G_UNLIKELY(side->final != HG_EVENT_MORE))
        return side->final;
    HgEvent event = feed(wire, direction, input, used);
    if (G_UNLIKELY(event == HG_EVENT_ERROR))
        side->final = event;
    return event;
}

bool hg_wire_at_rest(const HgWire *wire, HgDirection direction)
{
    const HgWireSide *side = &wire->sides[direction];

    if (side->final != HG_EVENT_MORE || (!side->recognised && side->start_len > 0))
        return false;
    if (wire->ops && wire->ops->at_rest && !wire->ops->at_rest(wire, direction))
        return false;
    return hg_side_is_between_messages(side);
}

static bool is_rejected(const HgWire *wire, HgDirection direction)
{
    return direction == HG_TO_CLIENT && wire->rejection;
}

const HgHeader *hg_wire_header(const HgWire *wire, HgDirection direction)
{
    return is_rejected(wire, direction) ? wire->rejection : hg_decoder_header(wire->sides[direction].decoder);
}

void hg_wire_gather(HgWire *wire, HgDirection direction, HgGather how)
{
    if (!is_rejected(wire, direction))
        hg_decoder_gather(wire->sides[direction].decoder, how);
}

/* A message's last byte is never handed out before its end, so a server cannot act on it too early. */
static bool has_parts(const HgWire *wire, HgDirection direction)
{
    return wire->sides[direction].decoder && !is_rejected(wire, direction) &&
           !wire->sides[direction].end_pending;
}

size_t hg_wire_gathered(const HgWire *wire, HgDirection direction)
{
    return has_parts(wire, direction) ? hg_decoder_gathered(wire->sides[direction].decoder) : 0;
}

GBytes *hg_wire_take_part(HgWire *wire, HgDirection direction)
{
    return has_parts(wire, direction) ? hg_decoder_take_part(wire->sides[direction].decoder)
                                      : g_bytes_new(NULL, 0);
}

void hg_wire_take_message(HgWire *wire, HgDirection direction, HgMessage *message)
{
    if (is_rejected(wire, direction)) {
        *message = (HgMessage){.header = *wire->rejection};
        g_clear_pointer(&wire->rejection, g_free);
        return;
    }
    hg_decoder_take_message(wire->sides[direction].decoder, message);
    g_clear_pointer(&wire->sides[direction].decoder, hg_decoder_free);
    if (direction == HG_TO_SERVER && wire->user)
        message->user = g_bytes_ref(wire->user);
}

const char *hg_wire_problem(const HgWire *wire)
{
    return wire->problem;
}

HgDialect hg_wire_dialect(const HgWire *wire)
{
    return wire->dialect;
}

HgSlice hg_wire_wrap(HgWire *wire, HgDirection direction, HgSlice payload, unsigned part,
                     GByteArray **storage)
{
    g_return_val_if_fail(wire->ops, HG_LITERAL(""));
    if (G_UNLIKELY(!wire->proven) && direction == HG_TO_SERVER && (part & HG_PART_LAST))
        wire->ventured = true;
    if (!wire->ops->wrap)
        return payload;
    *storage = g_byte_array_new();
    wire->ops->wrap(wire, direction, payload, part, *storage);
    return hg_slice_of_array(*storage);
}

void hg_wire_farewell(const HgWire *wire, const char *reason, GByteArray *out)
{
    g_autofree char *text = g_strconcat("hms-guard: ", reason, NULL);

    if (wire->stray_http)
        hg_http_append_error(out, HTTP_STATUS_BAD_REQUEST, text);
    else if (wire->ops && wire->ops->farewell)
        wire->ops->farewell(wire, text, out);
}

HgSlice hg_wire_take_prompt(HgWire *wire)
{
    HgSlice prompt = wire->prompt;

    wire->prompt = HG_NO_SLICE;
    return prompt;
}

/* `end` is where the header ends. */
static bool is_plausible_call(const HgHeader *header, const char *end)
{
    /* Any string begins like the old header, so only the type, before the sequence id, speaks for one. */
    if (header->protocol == HG_PROTOCOL_BINARY_OLD && *(end - sizeof header->sequence - 1) != HG_MESSAGE_CALL)
        return false;
    for (size_t i = 0; i < header->name_len; i++) {
        if (!g_ascii_isalnum(header->name[i]) && header->name[i] != '_')
            return false;
    }
    return header->name_len >= strlen("lock") &&
           (header->type == HG_MESSAGE_CALL || header->type == HG_MESSAGE_ONEWAY);
}

bool hg_wire_looks_like_call(HgEnvelope envelope, HgSlice bytes)
{
    HgSniff sniff;

    if (!hg_sniff(HG_TO_SERVER, bytes, &sniff))
        return false;
    HgEnvelope found = sniff.dialect.envelope;
    if (envelope != HG_ENVELOPE_UNKNOWN &&
        found != (envelope == HG_ENVELOPE_SASL ? HG_ENVELOPE_FRAMED : envelope))
        return false;
    if (found != HG_ENVELOPE_NONE && found != HG_ENVELOPE_FRAMED && found != HG_ENVELOPE_HTTP)
        return false;

    HgBudget budget = {.max_depth = 1};
    g_autoptr(HgWire) trial = hg_wire_new(&budget);
    size_t used = 0;
    HgEvent event = hg_wire_feed(trial, HG_TO_SERVER, bytes, &used);
    if (event == HG_EVENT_HEADER)
        return is_plausible_call(hg_wire_header(trial, HG_TO_SERVER), bytes.data + used);
    /* A request's head often travels in a packet of its own. */
    return event == HG_EVENT_MORE && found == HG_ENVELOPE_HTTP &&
           memmem(bytes.data, bytes.len, " HTTP/1.", 8);
}
