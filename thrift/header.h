/* The header of a message, in each of its three forms. */
#pragma once

#include "thrift/message.h"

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
