/* Sends captured calls to another server, one at a time, and compares their outcomes with the captured ones.
 */
#pragma once

#include "audit/report/report.h"
#include "base/endpoint.h"
#include "net/client.h"
#include "rules/caller.h"

typedef struct HgResender HgResender;

typedef struct {
    const HgCaller *caller;
    const HgMessage *call;
    const HgMessage *reply; /* NULL if the capture has none */
    HgEnvelope envelope;    /* framed, or none */
    int64_t time;           /* microseconds since 1970 */
} HgCapturedCall;

/* Fails unless the server accepts a connection. Each difference goes to `report`. */
HgResender *hg_resender_new(const HgEndpoint *server, HgReport *report, GError **error);
void hg_resender_free(HgResender *resender);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HgResender, hg_resender_free)

/* Sends one call, and waits for its reply. The calls of a captured connection share a `client`, and with it a
 * user; it starts as NULL, and the caller frees it. An error means that no more should be sent. */
void hg_resend(HgResender *resender, HgClient **client, const HgCapturedCall *captured, GError **error);

/* Adds its counts to the report's summary. */
void hg_resender_count(const HgResender *resender);
