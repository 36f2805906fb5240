/* Turns a stream of bare Thrift messages, in any split, into HgMessage values. Envelopes are the wire's job.
 */
#pragma once

#include "thrift/budget.h"
#include "thrift/message.h"

typedef struct HgDecoder HgDecoder;

typedef enum {
    HG_EVENT_MORE,      /* all input is used; it belongs to whatever event comes next */
    HG_EVENT_HEADER,    /* a message's header is complete: now is the time to ask for gathering */
    HG_EVENT_END,       /* the message is complete, and must be taken before more is fed */
    HG_EVENT_TOO_BIG,   /* the message cannot be buffered whole. Gathering has stopped; feeding may go on */
    HG_EVENT_ERROR,     /* bad input. Final */
    HG_EVENT_HANDSHAKE, /* wire only: the bytes since the last event are in no message; relay them */
    HG_EVENT_BLOCKED,   /* wire only: nothing more can be read until the other direction has moved */
    HG_EVENT_OPAQUE,    /* wire only: from the last event on, both directions are sealed or signed. Final */
} HgEvent;

typedef enum {
    HG_GATHER_WHOLE, /* charged to the budget until the bytes are released */
    HG_GATHER_PARTS, /* not charged: the caller takes parts as they build up */
    /* As HG_GATHER_WHOLE for a message that need not be read: too big past HG_SMALL_MESSAGE_MAX, or past
     * half of max_held, so that it never starves one that must be. A body that is fed in one piece is not
     * copied, but lent. */
    HG_GATHER_IF_SMALL,
} HgGather;

#define HG_SMALL_MESSAGE_MAX ((size_t)4 * 1024 * 1024)

/* `calls` says whether the stream goes to the server. The protocol is recognised from each header. */
HgDecoder *hg_decoder_new(HgBudget *budget, bool calls);
void hg_decoder_free(HgDecoder *decoder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HgDecoder, hg_decoder_free)

/* Reads `input` up to the next event, and sets `used` to the number of bytes that it took. */
HgEvent hg_decoder_feed(HgDecoder *decoder, HgSlice input, size_t *used);

/* Whether no byte of a message has been fed since the last one ended. */
bool hg_decoder_at_rest(const HgDecoder *decoder);

/* The present message's header, from HG_EVENT_HEADER on. */
const HgHeader *hg_decoder_header(const HgDecoder *decoder);

/* Straight after HG_EVENT_HEADER: keeps this message's bytes, header included. A declared length that cannot
 * fit gives HG_EVENT_TOO_BIG at once, without waiting for the bytes. What was gathered is then dropped at
 * the next feed, unless it is taken first, or this is called again to go on in parts. */
void hg_decoder_gather(HgDecoder *decoder, HgGather how);

/* How much is gathered and not taken. */
size_t hg_decoder_gathered(const HgDecoder *decoder);

/* Takes what is gathered so far, before the message's end. */
GBytes *hg_decoder_take_part(HgDecoder *decoder);

/* After HG_EVENT_END: copies a body that would be lent, if its input will be gone before it is taken. */
void hg_decoder_keep(HgDecoder *decoder);

/* After HG_EVENT_END: moves the message into `message`, which the caller clears. After HG_EVENT_TOO_BIG it
 * gives what is known so far, and nothing more may be fed. */
void hg_decoder_take_message(HgDecoder *decoder, HgMessage *message);

/* After HG_EVENT_TOO_BIG or HG_EVENT_ERROR: the cause, as a printable clause that names any limit's setting.
 */
const char *hg_decoder_problem(const HgDecoder *decoder);
