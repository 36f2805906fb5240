/* OpenSSL's failures, and the certificates that they concern, in plain words. */
#pragma once

#include <openssl/ssl.h>

/* Why an operation on `ssl` has just failed with SSL_ERROR_SSL, as a printable clause with the way out. It
 * empties OpenSSL's error queue. */
char *hg_tls_problem(const SSL *ssl);

/* A verify callback that changes no verdict. It notes for hg_tls_problem why a certificate is refused. */
int hg_tls_note_refusal(int accepted, X509_STORE_CTX *verification);

/* OpenSSL's words for its latest error. */
const char *hg_openssl_reason(void);

/* A certificate's subject or issuer, for messages. */
char *hg_x509_name_text(const X509_NAME *name);

/* If a certificate is outside its dates, how, as in "expired on ..."; else NULL. */
char *hg_x509_lapse(const X509 *certificate);
