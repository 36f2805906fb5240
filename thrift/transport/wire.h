/* Both directions of one connection, from its bytes to its messages and back. The transport is recognised
 * from the client's first bytes; each is an envelope round the same decoder. TLS and PROXY headers come off
 * earlier. */
#pragma once

#include "thrift/decoder.h"

typedef struct HgWire HgWire;

typedef enum {
    HG_TO_SERVER,
    HG_TO_CLIENT,
} HgDirection;

typedef enum {
    HG_ENVELOPE_UNKNOWN,
    HG_ENVELOPE_NONE,
    HG_ENVELOPE_FRAMED,
    HG_ENVELOPE_SASL,
    HG_ENVELOPE_HTTP,
    HG_ENVELOPE_TLS, /* recognised, and opaque */
} HgEnvelope;

typedef struct {
    HgEnvelope envelope;
    HgProtocol protocol;
} HgDialect;

/* Which piece of a message is wrapped. A whole message is both first and last. */
typedef enum {
    HG_PART_FIRST = 1 << 0,
    HG_PART_LAST = 1 << 1,
    HG_PART_WHOLE = HG_PART_FIRST | HG_PART_LAST,
    HG_PART_INTERIM = 1 << 2, /* the guard's own call, with more to follow: the connection must stay open */
} HgPart;

HgWire *hg_wire_new(HgBudget *budget);
void hg_wire_free(HgWire *wire);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HgWire, hg_wire_free)

void hg_wire_prefetch(const HgWire *wire);

/* Reads `input` up to the next event, and sets `used` to the number of bytes that it took. Feed again, even
 * with nothing left, until the event is HG_EVENT_MORE, HG_EVENT_BLOCKED or a final one.
 *
 * Outside a message's body, an event comes at least every 128 KiB, so a caller can keep the bytes until it
 * knows what they are. HG_EVENT_END comes with the envelope's last byte wherever the message fills its
 * envelope. A reply that ends inside its envelope is an error, so replies can be relayed, dropped and
 * inserted whole. A server that speaks another dialect than the client is an error that names both. */
HgEvent hg_wire_feed(HgWire *wire, HgDirection direction, HgSlice input, size_t *used);

/* Whether this direction is between messages, with no envelope begun and no handshake unfinished. */
bool hg_wire_at_rest(const HgWire *wire, HgDirection direction);

/* As the decoder's functions of the same names. */
const HgHeader *hg_wire_header(const HgWire *wire, HgDirection direction);
void hg_wire_gather(HgWire *wire, HgDirection direction, HgGather how);
size_t hg_wire_gathered(const HgWire *wire, HgDirection direction);
GBytes *hg_wire_take_part(HgWire *wire, HgDirection direction);
void hg_wire_take_message(HgWire *wire, HgDirection direction, HgMessage *message);

/* After HG_EVENT_TOO_BIG, HG_EVENT_ERROR or HG_EVENT_OPAQUE: the cause, as a printable clause. */
const char *hg_wire_problem(const HgWire *wire);

/* What the client speaks, as far as that is known yet. */
HgDialect hg_wire_dialect(const HgWire *wire);

/* `payload` in the connection's envelope: itself, or bytes in a new `*storage`. `part` holds HgPart flags.
 * Towards the server, it goes with the latest call's credentials, and a call that filled one envelope comes
 * out as it came in, whole or in parts. If its first part promised an envelope that the call then does not
 * fill, feeding gives an error in place of its end. Towards the client, only whole messages are wrapped. */
HgSlice hg_wire_wrap(HgWire *wire, HgDirection direction, HgSlice payload, unsigned part,
                     GByteArray **storage);

/* Appends what tells the client `reason`, in the name of the guard, where its transport has a way to. */
void hg_wire_farewell(const HgWire *wire, const char *reason, GByteArray *out);

/* After HG_EVENT_MORE towards the server: what the client waits for before it sends the rest of its call
 * (HTTP's 100 Continue), once; else absent. It is for a driver that wraps calls to send to the client, since
 * the server has not seen the call yet. */
HgSlice hg_wire_take_prompt(HgWire *wire);

/* Whether `bytes` look like the start of a call in `envelope`, or in any if that is HG_ENVELOPE_UNKNOWN. A
 * new wire can be started at such bytes; it takes SASL's frames for framed Thrift. */
bool hg_wire_looks_like_call(HgEnvelope envelope, HgSlice bytes);

/* After a gap or an error: forgets all that was begun, and keeps the dialect and the user. The next bytes of
 * each direction must start a message. An opaque wire stays so. */
void hg_wire_restart(HgWire *wire);

/* Such as "framed compact Thrift", for messages. */
const char *hg_dialect_name(HgDialect dialect);
