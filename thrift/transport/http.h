/* Thrift over HTTP: each POST holds one call, and each 200 its reply. */
#pragma once

#include "thrift/transport/channel.h"

#include <http_parser.h>

extern const HgEnvelopeOps hg_http_envelope;

/* Appends a whole response. */
void hg_http_append_error(GByteArray *out, enum http_status status, const char *reason);
