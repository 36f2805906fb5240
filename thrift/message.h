/* One call or reply: its header, in each of the three forms, and what is known of it once it has ended. */
#pragma once

#include "thrift/hive/method.h"
#include "thrift/hive/name.h"
#include "thrift/hive/partitions.h"
#include "thrift/value.h"

typedef enum {
    HG_MESSAGE_CALL = 1,
    HG_MESSAGE_REPLY = 2,
    HG_MESSAGE_EXCEPTION = 3,
    HG_MESSAGE_ONEWAY = 4,
    HG_MESSAGE_REJECTED = 8, /* no Thrift message: the transport turned the call down, as with HTTP 401 */
} HgMessageType;

/* Which piece of a message is put into an envelope. A whole message is both first and last. */
typedef enum {
    HG_PART_FIRST = 1 << 0,
    HG_PART_LAST = 1 << 1,
    HG_PART_WHOLE = HG_PART_FIRST | HG_PART_LAST,
    HG_PART_INTERIM = 1 << 2, /* the guard's own call, with more to follow: the connection must stay open */
} HgPart;

/* Longer method names are bad input. */
#define HG_METHOD_NAME_MAX 128

typedef struct {
    HgProtocol protocol;
    HgMessageType type;
    int32_t sequence;
    const HgMethod *method;
    size_t size; /* of the header as it was sent */
    size_t name_len;
    char name[HG_METHOD_NAME_MAX]; /* the method as it was sent */
} HgHeader;

typedef struct {
    HgHeader header;
    uint64_t size;    /* of the whole message, without its envelope */
    GBytes *bytes;    /* what was gathered and not yet taken, or NULL */
    bool whole;       /* `bytes` is the entire message, header included; or else `lent` is its body */
    HgSlice lent;     /* lies in the decoder's last input, and lasts no longer */
    GPtrArray *names; /* calls: each HgName that the arguments address, once; NULL if there is none */
    GBytes *user;     /* calls: the user that the transport shows, or NULL */
    int result_field; /* replies: the id of the first field, or 0 if there is none; above 0 is an exception */
    HgPartitions *partitions; /* calls: those that it changes, or NULL */
} HgMessage;

/* No header is longer. */
#define HG_HEADER_MAX (HG_METHOD_NAME_MAX + 12)

typedef enum {
    HG_HEADER_FOUND,
    HG_HEADER_PARTIAL,
    HG_HEADER_FOREIGN,  /* the bytes are not Thrift */
    HG_HEADER_BAD_NAME, /* the method's name is empty or too long */
} HgHeaderResult;

/* Reads the header that `start` begins with. A type that Thrift does not define reads as a call, since a
 * server runs the method whatever the type is. */
HgHeaderResult hg_header_parse(HgSlice start, HgHeader *header);

static inline HgSlice hg_header_name(const HgHeader *header)
{
    return (HgSlice){header->name, header->name_len};
}

/* The struct after the header: a call's arguments or a reply's result. Absent unless the message is whole. */
HgValue hg_message_body(const HgMessage *message);

/* Whether a reply says that the call worked. */
static inline bool hg_message_is_success(const HgMessage *reply)
{
    return reply->header.type == HG_MESSAGE_REPLY && reply->result_field == 0;
}

/* Releases what the message holds, and leaves it zeroed. */
void hg_message_clear(HgMessage *message);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(HgMessage, hg_message_clear)
