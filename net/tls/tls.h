/* The TLS contexts for both sides: towards clients, and towards metastores. */
#pragma once

#include "base/slice.h"
#include "net/tls/problem.h"

/* The files of one side. Strings are NULL where unset. */
typedef struct {
    char *certificate;   /* PEM chain, or PKCS#12 with its key */
    char *key;           /* PEM; by default it is looked for in `certificate` */
    char *password_file; /* for the key or the PKCS#12 files */
    char *ca;            /* whom to trust, as PEM or PKCS#12 */
} HgTlsFiles;

typedef struct {
    HgTlsFiles files; /* towards clients, where TLS is on if there is a certificate */
    bool require_client_certificate;
    bool allow_plain; /* with a certificate, still accept clients that do not start TLS */
    bool upstream;    /* speak TLS to the metastores */
    HgTlsFiles upstream_files;
    bool upstream_verify;
    char *upstream_name; /* to expect in the certificate; by default the upstream's host */
} HgTlsSettings;

typedef struct HgTls HgTls;

/* Reads and checks all certificates and keys that `settings` name. An error says which file is wrong, and
 * how. A certificate outside its dates only draws a warning: it must not stand in the way of other settings.
 */
HgTls *hg_tls_load(const HgTlsSettings *settings, GError **error);

/* Fails if `next` has a certificate outside its dates where `running`, which may be NULL, has a valid one. */
gboolean hg_tls_may_replace(const HgTls *running, const HgTls *next, GError **error);

/* Connections that were made from it stay usable. */
void hg_tls_free(HgTls *tls);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HgTls, hg_tls_free)

/* A new connection for a client, in the accept state; NULL if no certificate is configured. Like the
 * next, it has no socket yet, allows partial writes from a moving buffer, and holds no buffers while idle. */
SSL *hg_tls_accept(const HgTls *tls);

/* A new connection to the upstream `host`, in the connect state; NULL if that side is plain, or `tls` is
 * NULL. */
SSL *hg_tls_connect(const HgTls *tls, const char *host);

/* The subject of the peer's verified certificate, printable; NULL if it showed none. */
char *hg_tls_peer_subject(const SSL *ssl);
