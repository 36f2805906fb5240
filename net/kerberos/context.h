/* One end of a Kerberos session, by MIT's library. One thread at a time may use it. */
#pragma once

#include "net/job.h"
#include "thrift/transport/identity.h"

#define HG_KERBEROS_ERROR (hg_kerberos_error_quark())
GQuark hg_kerberos_error_quark(void);

/* Messages are printable clauses. */
typedef enum {
    HG_KERBEROS_ERROR_FAILED,
    HG_KERBEROS_ERROR_REPLAY,
} HgKerberosError;

typedef struct HgKerberos HgKerberos;

/* Whether the file `keytab` can be read, and has keys. */
bool hg_kerberos_check_keytab(const char *keytab, GError **error);

/* Taking a part in a session reads files, so it is a job on one of these, which owns what it points to. */
typedef struct {
    char *keytab; /* for a client's ticket, with that client's first token */
    GBytes *token;
    /* For the user's own ticket: the server, in which _HOST stands for `host`; NULL for hive there. */
    char *principal;
    char *host;

    HgKerberos *as_server;
    HgKerberos *as_client;
    GError *error;
} HgTicket;

/* Gives `as_server`, only to name the client. It leaves no trace, so the token can still be used. */
extern const HgJobKind hg_ticket_naming;

/* Gives `as_server`, once: the replay cache refuses a second time. It also gives `as_client`, the same
 * client's part towards the real server, with the same ticket. */
extern const HgJobKind hg_ticket_accepting;

/* Gives `as_client` from the user's ticket cache. Only this one asks a KDC. */
extern const HgJobKind hg_ticket_fetching;

void hg_kerberos_free(HgKerberos *kerberos);

/* What to send to the peer first. It is empty for a client that does not ask the server to prove itself. */
HgSlice hg_kerberos_greeting(const HgKerberos *kerberos);

/* The client's principal in the server's part, and NULL in a client's. */
GBytes *hg_kerberos_client(const HgKerberos *kerberos);

/* In a client's part: checks the server's greeting. */
bool hg_kerberos_confirm(HgKerberos *kerberos, HgSlice greeting, GError **error);

/* Appends a token that signs `content`, and perhaps encrypts it, with its length before it. */
bool hg_kerberos_wrap(HgKerberos *kerberos, bool encrypted, HgSlice content, GByteArray *out, GError **error);

/* Opens the peer's next token in place, and returns its content. Absent if it is forged, out of order, or not
 * `encrypted` where it must be. */
HgSlice hg_kerberos_unwrap(HgKerberos *kerberos, bool encrypted, void *token, size_t len, GError **error);

/* How much content fits a token of `max_token` bytes. */
size_t hg_kerberos_capacity(HgKerberos *kerberos, bool encrypted, uint32_t max_token);

/* What ends a handshake (RFC 4752): the server's offer, or the client's choice. */
typedef struct {
    unsigned protections; /* HgProtection bits */
    uint32_t max_token;   /* that the sender takes */
    GBytes *user;         /* whom a client asks to be, if it says. The caller releases it */
} HgTerms;

/* Appends the SASL message that states the guard's terms. */
bool hg_kerberos_state_terms(HgKerberos *kerberos, unsigned protections, GBytes *user, GByteArray *out,
                             GError **error);

/* Reads the peer's terms from the payload of its message. That proves that it has the session's key. */
bool hg_kerberos_read_terms(HgKerberos *kerberos, HgSlice payload, HgTerms *terms, GError **error);
