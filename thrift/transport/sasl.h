/* Thrift over SASL: a handshake, then frames. Its messages are a status, a length, and that many bytes. */
#pragma once

#include "base/slice.h"

typedef enum {
    HG_SASL_START = 1,
    HG_SASL_OK,
    HG_SASL_BAD,
    HG_SASL_ERROR,
    HG_SASL_COMPLETE,
} HgSaslStatus;

#define HG_SASL_HEADER_SIZE 5

/* Active Directory's tickets reach 64 KiB. */
#define HG_SASL_PAYLOAD_MAX (120 * 1024)

/* The message with which a Kerberos client begins. */
#define HG_SASL_GSSAPI HG_LITERAL("\1\0\0\0\6GSSAPI")

typedef struct {
    HgSaslStatus status;
    HgSlice payload;
    HgSlice bytes; /* all of the message */
} HgSaslMessage;

typedef enum {
    HG_SASL_FOUND,
    HG_SASL_PARTIAL,
    HG_SASL_FOREIGN, /* its status or its length is none that a handshake has */
} HgSaslResult;

/* Reads the message that `input` begins with, which may be any but a handshake's first. */
HgSaslResult hg_sasl_message_parse(HgSlice input, HgSaslMessage *message);

void hg_sasl_message_append(GByteArray *out, HgSaslStatus status, HgSlice payload);

/* Whether a message with this status ends the handshake in failure. Its payload is then the reason. */
static inline bool hg_sasl_is_failure(HgSaslStatus status)
{
    return status == HG_SASL_BAD || status == HG_SASL_ERROR;
}
