#include "thrift/transport/wire.h"

#include "thrift/prefetch.h"
#include "thrift/transport/frames.h"
#include "thrift/transport/http.h"
#include "thrift/transport/sasl.h"

struct HgWire {
    HgChannel channel;
    const HgEnvelopeOps *ops; /* NULL until the client's first bytes show the envelope */
    bool awaits_confirmation; /* a whole call was wrapped before the dialect was confirmed */
    bool understands_http;    /* the client was turned away, and would understand an HTTP error */
    bool is_probe;            /* the first call is that of hg_client_probe */
    HgEnvelope server_speaks; /* for a probe, if that is not what it tried */
};

/* No envelope: messages follow one another on the stream. */
static const HgEnvelopeOps bare = {.feed = hg_channel_decode};

static const HgEnvelopeOps *const envelopes[] = {
    [HG_ENVELOPE_NONE] = &bare,
    [HG_ENVELOPE_FRAMED] = &hg_framed_envelope,
    [HG_ENVELOPE_SASL] = &hg_sasl_envelope,
    [HG_ENVELOPE_HTTP] = &hg_http_envelope,
    [HG_ENVELOPE_TLS] = NULL,
};

static void close_sides(HgWire *wire)
{
    hg_decoder_free(wire->channel.sides[HG_TO_SERVER].decoder);
    hg_decoder_free(wire->channel.sides[HG_TO_CLIENT].decoder);
    if (wire->ops && wire->ops->clear)
        wire->ops->clear(&wire->channel);
    g_clear_pointer(&wire->channel.state, g_free);
    g_clear_pointer(&wire->channel.rejection, g_free);
    g_clear_pointer(&wire->channel.problem, g_free);
    wire->channel.prompt = HG_NO_SLICE;
}

HgWire *hg_wire_new(HgBudget *budget)
{
    HgWire *wire = g_new0(HgWire, 1);

    wire->channel.budget = budget;
    return wire;
}

void hg_wire_free(HgWire *wire)
{
    if (!wire)
        return;
    close_sides(wire);
    g_bytes_unref(wire->channel.user);
    g_free(wire);
}

void hg_wire_prefetch(const HgWire *wire)
{
    hg_prefetch(wire, sizeof *wire);
}

void hg_wire_restart(HgWire *wire)
{
    if (wire->channel.sides[HG_TO_SERVER].final == HG_EVENT_OPAQUE)
        return;
    close_sides(wire);
    wire->channel.sides[HG_TO_SERVER] = wire->channel.sides[HG_TO_CLIENT] = (HgChannelSide){0};
    if (!wire->ops)
        return;
    wire->channel.sides[HG_TO_SERVER].recognised = wire->channel.sides[HG_TO_CLIENT].recognised = true;
    wire->channel.state = g_malloc0(wire->ops->state_size);
    if (wire->ops->resume)
        wire->ops->resume(&wire->channel);
}

static HgEvent adopt_client(HgWire *wire, const HgSniff *sniff, HgSlice start)
{
    if (sniff->dialect.envelope == HG_ENVELOPE_UNKNOWN) {
        g_autofree char *what = hg_sniff_describe(sniff, start);
        wire->understands_http = sniff->is_http;
        return hg_channel_fail(&wire->channel, "the client sends %s where Thrift is expected", what);
    }
    wire->channel.dialect = sniff->dialect;
    if (wire->channel.dialect.envelope == HG_ENVELOPE_TLS)
        return hg_channel_opaque(&wire->channel, "the client speaks TLS");
    wire->ops = envelopes[wire->channel.dialect.envelope];
    wire->channel.state = g_malloc0(wire->ops->state_size);
    /* A frame's length and the old header's can be taken for each other; the strict marks cannot. */
    wire->channel.confirmed = wire->channel.dialect.envelope != HG_ENVELOPE_FRAMED &&
                              wire->channel.dialect.protocol != HG_PROTOCOL_BINARY_OLD;
    return HG_EVENT_MORE;
}

void hg_wire_skip_handshake(HgWire *wire)
{
    g_assert(!wire->ops);
    adopt_client(wire, &(HgSniff){.dialect = {HG_ENVELOPE_SASL, HG_PROTOCOL_BINARY}}, HG_NO_SLICE);
    hg_wire_restart(wire);
}

static HgEvent check_server(HgWire *wire, const HgSniff *sniff, HgSlice start)
{
    if (wire->ops && sniff->dialect.envelope == wire->channel.dialect.envelope)
        return HG_EVENT_MORE;
    /* The last byte of a SASL message's length can look like a protocol's mark. */
    if (wire->channel.dialect.envelope == HG_ENVELOPE_SASL && sniff->dialect.envelope == HG_ENVELOPE_FRAMED &&
        start.data[0])
        return HG_EVENT_MORE;

    g_autofree char *what = hg_sniff_describe(sniff, start);
    if (!wire->ops)
        return hg_channel_fail(&wire->channel, "the server sends %s before any call, which no metastore does",
                               what);
    if (wire->is_probe)
        wire->server_speaks = sniff->dialect.envelope;
    return hg_channel_mismatch(&wire->channel, what);
}

/* Takes input only while it is too short to tell. No envelope has an event within so few good bytes. */
static HgEvent recognise(HgWire *wire, HgDirection direction, HgSlice input, size_t *used)
{
    HgChannelSide *side = &wire->channel.sides[direction];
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
    return wire->ops->feed(&wire->channel, direction, (HgSlice){side->start, side->start_len}, &ignored);
}

/* An unframed server takes a first frame for a method's name, and could find a call in the second that the
 * guard does not see. So nothing follows such a first call until the server has answered in the same dialect.
 */
static HgEvent await_confirmation(HgWire *wire)
{
    if (wire->channel.call_gets_reply)
        return HG_EVENT_BLOCKED;
    return hg_channel_fail(&wire->channel,
                           "the client goes on after a first call that gets no reply, so nothing shows that "
                           "the server speaks %s too",
                           hg_dialect_name(wire->channel.dialect));
}

static HgEvent feed(HgWire *wire, HgDirection direction, HgSlice input, size_t *used)
{
    if (G_UNLIKELY(!wire->channel.sides[direction].recognised)) {
        HgEvent event = recognise(wire, direction, input, used);
        if (event != HG_EVENT_MORE || !wire->channel.sides[direction].recognised)
            return event;
    }
    if (G_UNLIKELY(!wire->channel.confirmed) && wire->awaits_confirmation && direction == HG_TO_SERVER &&
        input.len > 0)
        return await_confirmation(wire);
    return wire->ops->feed(&wire->channel, direction, input, used);
}

HgEvent hg_wire_feed(HgWire *wire, HgDirection direction, HgSlice input, size_t *used)
{
    HgChannelSide *side = &wire->channel.sides[direction];

    *used = 0;
    if (G_UNLIKELY(side->final != HG_EVENT_MORE))
        return side->final;
    HgEvent event = feed(wire, direction, input, used);
    if (G_UNLIKELY(event == HG_EVENT_ERROR))
        side->final = event;
    else if (G_UNLIKELY(side->end_pending))
        hg_decoder_keep(side->decoder);
    return event;
}

bool hg_wire_at_rest(const HgWire *wire, HgDirection direction)
{
    const HgChannelSide *side = &wire->channel.sides[direction];

    if (side->final != HG_EVENT_MORE || (!side->recognised && side->start_len > 0))
        return false;
    if (wire->ops && wire->ops->at_rest && !wire->ops->at_rest(&wire->channel, direction))
        return false;
    return hg_side_is_between_messages(side);
}

static bool is_rejected(const HgWire *wire, HgDirection direction)
{
    return direction == HG_TO_CLIENT && wire->channel.rejection;
}

const HgHeader *hg_wire_header(const HgWire *wire, HgDirection direction)
{
    return is_rejected(wire, direction) ? wire->channel.rejection
                                        : hg_decoder_header(wire->channel.sides[direction].decoder);
}

void hg_wire_gather(HgWire *wire, HgDirection direction, HgGather how)
{
    if (!is_rejected(wire, direction))
        hg_decoder_gather(wire->channel.sides[direction].decoder, how);
}

/* A message's last byte is never handed out before its end, so a server cannot act on it too early. */
static bool has_parts(const HgWire *wire, HgDirection direction)
{
    return wire->channel.sides[direction].decoder && !is_rejected(wire, direction) &&
           !wire->channel.sides[direction].end_pending;
}

size_t hg_wire_gathered(const HgWire *wire, HgDirection direction)
{
    return has_parts(wire, direction) ? hg_decoder_gathered(wire->channel.sides[direction].decoder) : 0;
}

GBytes *hg_wire_take_part(HgWire *wire, HgDirection direction)
{
    return has_parts(wire, direction) ? hg_decoder_take_part(wire->channel.sides[direction].decoder)
                                      : g_bytes_new(NULL, 0);
}

void hg_wire_take_message(HgWire *wire, HgDirection direction, HgMessage *message)
{
    if (is_rejected(wire, direction)) {
        *message = (HgMessage){.header = *wire->channel.rejection};
        g_clear_pointer(&wire->channel.rejection, g_free);
        return;
    }
    hg_decoder_take_message(wire->channel.sides[direction].decoder, message);
    g_clear_pointer(&wire->channel.sides[direction].decoder, hg_decoder_free);
    if (G_UNLIKELY(!wire->channel.sides[HG_TO_CLIENT].recognised))
        wire->is_probe = hg_slice_equal(hg_header_name(&message->header), HG_LITERAL("hms_guard_probe"));
    if (direction == HG_TO_SERVER && wire->channel.user)
        message->user = g_bytes_ref(wire->channel.user);
}

const char *hg_wire_problem(const HgWire *wire)
{
    return wire->channel.problem;
}

HgDialect hg_wire_dialect(const HgWire *wire)
{
    return wire->channel.dialect;
}

HgSlice hg_wire_wrap(HgWire *wire, HgDirection direction, HgSlice payload, unsigned part,
                     GByteArray **storage)
{
    g_return_val_if_fail(wire->ops, HG_LITERAL(""));
    if (G_UNLIKELY(!wire->channel.confirmed) && direction == HG_TO_SERVER && (part & HG_PART_LAST))
        wire->awaits_confirmation = true;
    if (!wire->ops->wrap)
        return payload;
    *storage = g_byte_array_new();
    wire->ops->wrap(&wire->channel, direction, payload, part, *storage);
    return hg_slice_of_array(*storage);
}

void hg_wire_append_error_reply(const HgWire *wire, const char *reason, GByteArray *out)
{
    g_autofree char *text = g_strconcat("hms-guard: ", reason, NULL);

    if (wire->understands_http)
        hg_http_append_error(out, HTTP_STATUS_BAD_REQUEST, text);
    else if (wire->ops && wire->ops->append_error_reply)
        wire->ops->append_error_reply(&wire->channel, text, out);
    else if (wire->server_speaks == HG_ENVELOPE_SASL)
        hg_sasl_message_append(out, HG_SASL_ERROR, hg_slice_of(text));
    else if (wire->server_speaks == HG_ENVELOPE_HTTP)
        hg_http_append_error(out, HTTP_STATUS_BAD_REQUEST, text);
}

HgSlice hg_wire_take_prompt(HgWire *wire)
{
    HgSlice prompt = wire->channel.prompt;

    wire->channel.prompt = HG_NO_SLICE;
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
