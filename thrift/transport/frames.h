/* Length-prefixed frames, as the framed transport and SASL share them. As for a server, they are only a way
 * to carry one stream: a call may span frames, and a frame may hold several calls. */
#pragma once

#include "thrift/transport/channel.h"

#define HG_LENGTH_SIZE 4

typedef struct {
    uint32_t length; /* of the present frame, as far as it has been read */
    uint32_t left;   /* of its payload */
    uint8_t length_read;
} HgFrameReader;

/* Starts zeroed. */
typedef struct {
    HgFrameReader readers[2]; /* by HgDirection */
    uint32_t call_frame;      /* the length of the frame that the latest call may fill exactly, or 0 */
    uint32_t owed;            /* bytes still due in the frame whose length the server has been sent */
    bool in_parts;            /* the present call's first part has been wrapped */
    bool promised;            /* that part began a frame of `call_frame` bytes */
} HgFrames;

extern const HgEnvelopeOps hg_framed_envelope;
extern const HgEnvelopeOps hg_sasl_envelope;

/* The first one's functions, for an envelope whose state begins with an HgFrames. */
HgEvent hg_frames_feed(HgChannel *channel, HgDirection direction, HgSlice input, size_t *used);
void hg_frames_wrap(HgChannel *channel, HgDirection direction, HgSlice payload, unsigned part,
                    GByteArray *out);
bool hg_frames_at_rest(const HgChannel *channel, HgDirection direction);

/* Appends four bytes in network order. */
void hg_append_length(GByteArray *out, size_t length);
