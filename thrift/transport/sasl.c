#include "thrift/transport/sasl.h"

#include "thrift/token.h"
#include "thrift/transport/frames.h"
#include "thrift/transport/identity.h"

HgSaslResult hg_sasl_message_parse(HgSlice input, HgSaslMessage *message)
{
    HgInput in = hg_input_of(input);
    uint64_t status = 0;
    uint64_t length = 0;

    if (hg_token_fixed(&in, 1, &status) != HG_TOKEN_OK ||
        hg_token_fixed(&in, HG_LENGTH_SIZE, &length) != HG_TOKEN_OK)
        return HG_SASL_PARTIAL;
    if (status < HG_SASL_OK || status > HG_SASL_COMPLETE || length > HG_SASL_PAYLOAD_MAX)
        return HG_SASL_FOREIGN;
    if (length > hg_input_left(&in))
        return HG_SASL_PARTIAL;
    *message = (HgSaslMessage){(HgSaslStatus)status, hg_slice_up_to(hg_input_rest(&in), length),
                               hg_slice_up_to(input, HG_SASL_HEADER_SIZE + length)};
    return HG_SASL_FOUND;
}

void hg_sasl_message_append(GByteArray *out, HgSaslStatus status, HgSlice payload)
{
    g_byte_array_append(out, &(guint8){status}, 1);
    hg_append_length(out, payload.len);
    hg_bytes_append(out, payload);
}

/* The envelope only watches the handshake. The two sides take turns, and only the server can end it. So a
 * client cannot pass off a call as a part of it, and a server that speaks no SASL gets too few bytes to find
 * a call in. */

/* The names and choices that show without a key are near a response's start. */
#define KEPT_MAX 4096

typedef struct {
    uint32_t length;
    uint32_t read; /* of the message, its header included */
    uint8_t status;
} Reader;

typedef struct {
    HgFrames frames;   /* first, where frames.h expects it */
    Reader readers[2]; /* by HgDirection */
    char *kept;        /* the start of the client's present message */
    HgIdentityReader read_identity;
    HgProtection protection;
    bool started;
    bool challenged; /* a server may ignore what comes before its first challenge */
    bool servers_turn;
    bool complete;
    bool failed;
} Sasl;

static size_t kept_size(const Sasl *sasl)
{
    return MIN(sasl->readers[HG_TO_SERVER].length, (size_t)KEPT_MAX);
}

static void clear(HgChannel *channel)
{
    Sasl *sasl = channel->state;

    if (sasl->kept)
        explicit_bzero(sasl->kept, kept_size(sasl));
    g_clear_pointer(&sasl->kept, g_free);
}

static HgEvent check_header(HgChannel *channel, HgDirection direction)
{
    Sasl *sasl = channel->state;
    const Reader *reader = &sasl->readers[direction];
    bool may_start = direction == HG_TO_SERVER && !sasl->started;

    if (reader->status < HG_SASL_START || reader->status > HG_SASL_COMPLETE ||
        (reader->status == HG_SASL_START) != may_start)
        return hg_channel_fail(channel, "the %s sends the status %u in the middle of the SASL handshake",
                               hg_sender(direction), reader->status);
    if (reader->length > HG_SASL_PAYLOAD_MAX)
        return hg_channel_fail(channel,
                               "the %s sends a SASL handshake message of %u bytes, and the limit is %d",
                               hg_sender(direction), reader->length, HG_SASL_PAYLOAD_MAX);
    if (direction == HG_TO_SERVER)
        sasl->kept = g_malloc(kept_size(sasl));
    return HG_EVENT_MORE;
}

/* `protection` may be unknown, if it is known not to be auth. */
static HgEvent meet_protection(HgChannel *channel, HgProtection protection)
{
    static const char *const causes[] = {
        [HG_PROTECTION_UNKNOWN] = "auth-int or auth-conf (hadoop.rpc.protection), which signs or encrypts",
        [HG_PROTECTION_INTEGRITY] = "auth-int (hadoop.rpc.protection=integrity), which signs",
        [HG_PROTECTION_PRIVACY] = "auth-conf (hadoop.rpc.protection=privacy), which encrypts",
    };
    const Sasl *sasl = channel->state;
    bool has_token = sasl->read_identity == hg_identity_reader(HG_LITERAL("DIGEST-MD5"));
    g_autofree char *cause = g_strdup_printf(
        "the SASL protection is %s each call. %s", causes[protection],
        has_token ? "With a delegation token, only TLS (hive.metastore.use.SSL) gives both that and the guard"
                  : "Enforce mode reads such calls if kerberos-keytab has the server's key");

    return hg_channel_opaque(channel, cause);
}

/* Protection is reported before the server hears of the choice, while the client still waits for a status. */
static HgEvent end_client_message(HgChannel *channel, uint8_t status)
{
    Sasl *sasl = channel->state;
    HgSlice payload = {sasl->kept, kept_size(sasl)};

    if (status == HG_SASL_START) {
        sasl->started = true;
        sasl->read_identity = hg_identity_reader(payload);
        return HG_EVENT_HANDSHAKE;
    }
    sasl->servers_turn = true;
    if (sasl->failed || !sasl->read_identity)
        return HG_EVENT_HANDSHAKE;

    HgIdentity identity = sasl->read_identity(payload);
    if (identity.user)
        hg_channel_set_user(channel, identity.user);
    if (identity.protection != HG_PROTECTION_AUTH && !sasl->challenged)
        return HG_EVENT_HANDSHAKE;
    sasl->protection = identity.protection;
    return identity.protection > HG_PROTECTION_AUTH ? meet_protection(channel, identity.protection)
                                                    : HG_EVENT_HANDSHAKE;
}

static HgEvent end_message(HgChannel *channel, HgDirection direction)
{
    Sasl *sasl = channel->state;
    uint8_t status = sasl->readers[direction].status;
    HgEvent event = HG_EVENT_HANDSHAKE;

    sasl->failed |= hg_sasl_is_failure(status);
    if (direction == HG_TO_SERVER) {
        event = end_client_message(channel, status);
        clear(channel);
    } else {
        sasl->challenged = true;
        sasl->servers_turn = false;
        sasl->complete = status == HG_SASL_COMPLETE && !sasl->failed;
    }
    sasl->readers[direction] = (Reader){0};
    return event;
}

static HgEvent feed_handshake(HgChannel *channel, HgDirection direction, HgSlice input, size_t *used)
{
    Sasl *sasl = channel->state;
    Reader *reader = &sasl->readers[direction];

    if (input.len == 0)
        return HG_EVENT_MORE;
    if (direction == HG_TO_SERVER && reader->read == 0 && sasl->servers_turn)
        return HG_EVENT_BLOCKED;

    while (reader->read < HG_SASL_HEADER_SIZE) {
        if (*used == input.len)
            return HG_EVENT_MORE;
        uint8_t byte = (uint8_t)input.data[(*used)++];
        if (reader->read++ == 0)
            reader->status = byte;
        else
            reader->length = reader->length << 8 | byte;
        if (reader->read == HG_SASL_HEADER_SIZE && check_header(channel, direction) == HG_EVENT_ERROR)
            return HG_EVENT_ERROR;
    }

    size_t offset = reader->read - HG_SASL_HEADER_SIZE;
    HgSlice piece = hg_slice_up_to(hg_slice_after(input, *used), reader->length - offset);
    if (direction == HG_TO_SERVER && offset < kept_size(sasl))
        memcpy(sasl->kept + offset, piece.data, MIN(piece.len, kept_size(sasl) - offset));
    reader->read += (uint32_t)piece.len;
    *used += piece.len;
    return offset + piece.len == reader->length ? end_message(channel, direction) : HG_EVENT_MORE;
}

/* Where the handshake did not show the protection, the first byte in the client's first frame does. */
static HgEvent feed_first_frame(HgChannel *channel, HgSlice input, size_t *used)
{
    enum {
        WRAP_TOKEN = 0x05,
        OLD_WRAP_TOKEN = 0x60
    };
    Sasl *sasl = channel->state;
    const HgFrameReader *reader = &sasl->frames.readers[HG_TO_SERVER];
    size_t first = reader->left > 0 ? 0 : HG_LENGTH_SIZE - (size_t)reader->length_read;

    /* The length is read first, so that a bad one is an error however the bytes are split. */
    HgEvent event = hg_frames_feed(channel, HG_TO_SERVER, hg_slice_up_to(input, first), used);
    if (event != HG_EVENT_MORE || input.len <= first)
        return event;
    if (input.data[first] == WRAP_TOKEN || input.data[first] == OLD_WRAP_TOKEN)
        return meet_protection(channel, HG_PROTECTION_UNKNOWN);
    sasl->protection = HG_PROTECTION_AUTH;

    size_t more = 0;
    event = hg_frames_feed(channel, HG_TO_SERVER, hg_slice_after(input, first), &more);
    *used += more;
    return event;
}

static bool has_frames(const Sasl *sasl, HgDirection direction)
{
    return sasl->complete && sasl->readers[direction].read == 0;
}

static HgEvent feed(HgChannel *channel, HgDirection direction, HgSlice input, size_t *used)
{
    Sasl *sasl = channel->state;

    if (sasl->failed && direction == HG_TO_SERVER && sasl->readers[direction].read == 0 && input.len > 0)
        return hg_channel_fail(channel, "the client goes on after the SASL handshake has failed");
    if (!has_frames(sasl, direction))
        return feed_handshake(channel, direction, input, used);
    if (sasl->protection == HG_PROTECTION_UNKNOWN && direction == HG_TO_SERVER)
        return feed_first_frame(channel, input, used);
    return hg_frames_feed(channel, direction, input, used);
}

static bool at_rest(const HgChannel *channel, HgDirection direction)
{
    return has_frames(channel->state, direction) && hg_frames_at_rest(channel, direction);
}

static void append_error_reply(const HgChannel *channel, const char *reason, GByteArray *out)
{
    const Sasl *sasl = channel->state;

    if (!sasl->complete && !sasl->failed)
        hg_sasl_message_append(out, HG_SASL_ERROR, hg_slice_of(reason));
}

static void resume(HgChannel *channel)
{
    Sasl *sasl = channel->state;

    sasl->complete = true;
}

const HgEnvelopeOps hg_sasl_envelope = {
    .state_size = sizeof(Sasl),
    .feed = feed,
    .wrap = hg_frames_wrap,
    .at_rest = at_rest,
    .append_error_reply = append_error_reply,
    .clear = clear,
    .resume = resume,
};
