/* What the wire and its envelopes share. Only this folder includes it. */
#pragma once

#include "thrift/transport/sniff.h"

/* One transport. The functions have the contracts of the wire's own; those after `feed` may be NULL. */
typedef struct {
    size_t state_size; /* the state starts zeroed */
    HgEvent (*feed)(HgWire *wire, HgDirection direction, HgSlice input, size_t *used);
    void (*wrap)(HgWire *wire, HgDirection direction, HgSlice payload, unsigned part, GByteArray *out);
    bool (*at_rest)(const HgWire *wire, HgDirection direction);
    void (*farewell)(const HgWire *wire, const char *reason, GByteArray *out);
    void (*clear)(HgWire *wire);  /* releases what the state holds */
    void (*resume)(HgWire *wire); /* takes a new state past any handshake */
} HgEnvelopeOps;

typedef struct {
    /* Only while a message passes. The next one, on any connection, then gets the same memory while that is
     * still in the processor's cache, and an idle connection has none. */
    HgDecoder *decoder;
    HgEvent final;    /* HG_EVENT_MORE until a final event has been given */
    bool recognised;  /* the first bytes have been sniffed */
    bool end_pending; /* the decoder's message has ended, and its envelope has not */
    uint8_t start_len;
    char start[HG_SNIFF_MAX]; /* first bytes that were too few to tell */
} HgWireSide;

struct HgWire {
    HgWireSide sides[2]; /* by HgDirection */
    const HgEnvelopeOps *ops;
    void *state;
    HgBudget *budget;
    HgDialect dialect;
    bool protocol_fixed;  /* a header has been read */
    bool proven;          /* no server that has come this far can read the stream in another way */
    bool ventured;        /* a whole call has been wrapped before that */
    bool call_gets_reply; /* the latest one */
    bool stray_http;      /* the client was turned away, and would understand an HTTP error */
    HgSlice prompt;
    HgHeader *rejection; /* stands in for the decoder's header while the present reply is not Thrift */
    GBytes *user;
    char *problem;
};

extern const HgEnvelopeOps hg_framed_envelope;
extern const HgEnvelopeOps hg_sasl_envelope;
extern const HgEnvelopeOps hg_http_envelope;

/* Feeds bytes that are out of their envelope to the direction's decoder. */
HgEvent hg_wire_decode(HgWire *wire, HgDirection direction, HgSlice input, size_t *used);

/* These note the problem, and return HG_EVENT_ERROR and HG_EVENT_OPAQUE. */
HgEvent hg_wire_fail(HgWire *wire, const char *format, ...) G_GNUC_PRINTF(2, 3);
HgEvent hg_wire_opaque(HgWire *wire, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Takes over `user`, which may be NULL, for the calls from now on. */
void hg_wire_set_user(HgWire *wire, GBytes *user);

static inline bool hg_side_is_between_messages(const HgWireSide *side)
{
    return !side->decoder || hg_decoder_at_rest(side->decoder);
}

/* "client" or "server". */
static inline const char *hg_sender(HgDirection direction)
{
    return direction == HG_TO_SERVER ? "client" : "server";
}

/* At most the first `count` bytes. */
static inline HgSlice hg_slice_up_to(HgSlice slice, uint64_t count)
{
    return (HgSlice){slice.data, MIN(slice.len, count)};
}

static inline void hg_append(GByteArray *out, HgSlice bytes)
{
    g_byte_array_append(out, (const guint8 *)bytes.data, (guint)bytes.len);
}
