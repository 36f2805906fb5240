/* The guard's own client of a metastore, for checks and for encoded calls. It does one thing at a time.
 *
 * It connects when it is first used. An error closes the connection, so that a late reply is never taken for
 * the next call's, and the next use connects anew. */
#pragma once

#include "net/dial.h"
#include "thrift/transport/wire.h"

#define HG_CLIENT_ERROR (hg_client_error_quark())
GQuark hg_client_error_quark(void);

/* Messages are printable clauses. */
typedef enum {
    HG_CLIENT_ERROR_UNREACHABLE, /* there was no connection, so nothing was sent */
    HG_CLIENT_ERROR_NO_SOCKET,   /* likewise, for a lack on this machine */
    HG_CLIENT_ERROR_TLS,
    HG_CLIENT_ERROR_LOGIN,
    HG_CLIENT_ERROR_CLOSED,
    HG_CLIENT_ERROR_TIMEOUT,
    HG_CLIENT_ERROR_BAD_REPLY,
} HgClientError;

typedef struct HgClient HgClient;

typedef struct {
    int64_t timeout;       /* for each answer, which for a call is its whole reply */
    size_t max_reply;      /* that is kept */
    bool skip_big_replies; /* a bigger one is no error, and comes without its bytes */
} HgClientLimits;

/* `error` is NULL for success. It is always called from the loop, and may use the client again or free it. */
typedef void (*HgClientDone)(const GError *error, void *data);

/* `options` must outlive the client. Freeing it cancels what it is doing. */
HgClient *hg_client_new(struct event_base *base, HgHost *host, const HgDialOptions *options,
                        HgClientLimits limits, HgClientDone done, void *data);
void hg_client_free(HgClient *client);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HgClient, hg_client_free)

/* A client for a command that has no loop. Each use is followed by hg_client_wait. */
HgClient *hg_client_new_blocking(HgHost *host, const HgDialOptions *options, HgClientLimits limits);
bool hg_client_wait(HgClient *client, GError **error);

/* Only connects, unless it is connected. */
void hg_client_connect(HgClient *client);

/* Sends a bare `call` in `envelope`, and reads its reply, which may be an exception. For SASL, a new
 * connection first logs in with the user's Kerberos ticket. */
void hg_client_call(HgClient *client, HgEnvelope envelope, HgSlice call);

/* The reply to the last call. It lasts until the client is next used. */
const HgMessage *hg_client_reply(const HgClient *client);

/* What the last login agreed, if there was one. */
HgProtection hg_client_protection(const HgClient *client);

/* Finds out whether the server serves new connections, without sending it a byte. One that does leaves a
 * connection open while its client is silent, and closes it when the client has. One whose workers are all
 * busy closes it unasked, or never. */
void hg_client_knock(HgClient *client);

/* Finds out what the server speaks. Nothing is negotiated, so it tries each transport in turn, with a call to
 * the method hms_guard_probe, which no server has. `likely` goes first, which spares the server's log the
 * errors of wrong tries; it may be zeroed. HG_CLIENT_ERROR_CLOSED means that it hung up on all of them. */
void hg_client_probe(HgClient *client, HgDialect likely);

/* What the last probe found. After an error, its envelope is HG_ENVELOPE_UNKNOWN. */
HgDialect hg_client_dialect(const HgClient *client);
