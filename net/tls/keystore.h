/* The certificates and key in one file, be it PEM, DER or PKCS#12. */
#pragma once

#include <glib.h>
#include <openssl/ssl.h>

#define HG_TLS_ERROR (hg_tls_error_quark())
GQuark hg_tls_error_quark(void);

typedef struct {
    const char *path;
    const char *side;          /* what the names of its settings begin with: "tls" or "upstream-tls" */
    const char *setting;       /* and the rest of the one that names the file, for messages */
    const char *password_path; /* may be NULL */
    gboolean wants_key; /* otherwise a key beside the certificates is left alone, and needs no password */

    STACK_OF(X509) * certificates; /* in the file's order */
    EVP_PKEY *key;                 /* NULL if the file holds none */
} HgKeystore;

/* Fills in the last two members, which the caller clears either way. */
gboolean hg_keystore_read(HgKeystore *store, GError **error);

void hg_keystore_clear(HgKeystore *store);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(HgKeystore, hg_keystore_clear)

/* Sets an error that names the file and its setting, empties OpenSSL's error queue, and returns FALSE. */
gboolean hg_keystore_fail(const HgKeystore *store, GError **error, const char *format, ...)
    G_GNUC_PRINTF(3, 4);
