/* A non-blocking socket, perhaps with TLS and with Kerberos's protection. Unless bytes are posted, it writes
 * at once and waits only when it must. It has buffers only while they hold data. */
#pragma once

#include "net/kerberos/seal.h"
#include "net/outbox.h"

#include <event2/event.h>
#include <openssl/ssl.h>

typedef struct HgConnection HgConnection;

/* Called when the socket is ready; `readable` says whether hg_connection_receive is due. */
typedef void (*HgConnectionReady)(HgConnection *connection, bool readable, void *data);

struct HgConnection {
    HgSlice input; /* received, and not consumed yet */
    bool ended;    /* no more input will come */
    bool broken;   /* nor can anything be sent */
    bool tls_failed;
    char *problem; /* why it broke */

    int fd;
    SSL *ssl;
    HgSeal *seal;         /* inside any TLS; NULL unless Kerberos signs or encrypts */
    bool ends_after_seal; /* the socket has ended, and `ended` waits for what the seal still holds */
    bool handshaking;
    bool write_shut;
    bool reading;
    bool writing;
    struct event *readable;
    struct event *writable;
    struct event *resumable; /* for a write that OpenSSL holds up until it has read more */
    struct event *buffered;  /* for input that OpenSSL or the seal has taken from the socket */
    int retry_len;           /* of the SSL_write that must be repeated, or 0 */
    GByteArray *backlog;     /* holds `input` between ticks */
    GByteArray *output;
    size_t output_sent;
    HgParcel parcel;
    HgConnectionReady ready;
    void *data;
};

/* A connection with no socket yet. */
void hg_connection_init(HgConnection *connection, HgConnectionReady ready, void *data);

/* Gives the connection a socket, which it then owns. */
void hg_connection_open(HgConnection *connection, struct event_base *base, int fd);

/* Closes the socket and drops the buffers. The connection can be opened again. */
void hg_connection_close(HgConnection *connection);

/* Starts TLS with `ssl`, which the connection then owns. Unconsumed input is the start of the handshake. */
void hg_connection_start_tls(HgConnection *connection, SSL *ssl);

/* Moves the handshake on. Returns true once it is complete; on failure the connection is broken. */
bool hg_connection_handshake(HgConnection *connection);

/* Reads once. The input may point into `scratch` until hg_connection_keep_input. Returns whether any bytes
 * came. */
bool hg_connection_receive(HgConnection *connection, char *scratch);

/* Applies the `protection` that a Kerberos handshake has agreed, so that the input and what is sent are plain
 * frames whatever that is. Nothing may be queued. The other arguments are those of hg_seal_new. */
void hg_connection_protect(HgConnection *connection, HgKerberos *kerberos, HgProtection protection,
                           uint32_t max_token, HgBudget *budget);

/* Calls the `ready` of an HgConnection, with nothing to read. It fits a callback of the loop. */
void hg_connection_wake(void *connection);

/* Copies input that is still in the scratch buffer, before anything else reads. */
void hg_connection_keep_input(HgConnection *connection);

/* Drops the first `count` bytes of the input. */
void hg_connection_consume(HgConnection *connection, size_t count);

/* Sends `bytes`, and queues what the socket does not take. A broken connection drops them. */
void hg_connection_send(HgConnection *connection, HgSlice bytes);

/* An outbox for hg_connection_post. */
HgOutbox *hg_connection_outbox_new(struct event_base *base);

/* As hg_connection_send, but the bytes may wait in `outbox`, at most until the connection next sends, flushes
 * or closes. Till then it is not known whether they back the connection up or break it. If they do, `ready`
 * is called as for any write that had to wait. */
void hg_connection_post(HgConnection *connection, HgOutbox *outbox, HgSlice bytes);

/* Sends what is posted or queued. */
void hg_connection_flush(HgConnection *connection);

/* Whether bytes are queued, so that nothing more should be read for this connection. */
static inline bool hg_connection_is_backed_up(const HgConnection *connection)
{
    return connection->output != NULL;
}

/* Closes the sending side, unless bytes are still queued. */
void hg_connection_shut_write(HgConnection *connection);

/* Chooses whether arriving bytes call `ready`. It costs a system call only when that changes. */
void hg_connection_want_input(HgConnection *connection, bool wanted);

/* Has `ready` called once when the socket can be written, as when it has connected. */
void hg_connection_await_writable(HgConnection *connection);

/* Asks the kernel whether the peer has closed its sending side, or reset the connection. */
bool hg_connection_peer_has_closed(const HgConnection *connection);
