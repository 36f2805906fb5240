#include "net/tls/tls.h"

#include "base/address.h"
#include "net/tls/keystore.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>

/* Java refuses a handshake message over 32 KiB, and OpenSSL cannot write a list over 64 KiB. */
#define AUTHORITY_NAMES_MAX 30000

struct HgTls {
    SSL_CTX *clients;   /* NULL if that side is plain */
    SSL_CTX *upstreams; /* likewise */
    char *upstream_name;
};

static SSL_CTX *new_context(const SSL_METHOD *method, GError **error)
{
    SSL_CTX *context = SSL_CTX_new(method);

    if (!context) {
        g_set_error(error, HG_TLS_ERROR, 0, "cannot set up TLS: %s. Check openssl.cnf", hg_openssl_reason());
        return NULL;
    }
    /* The system's policy may ask for more. */
    if (SSL_CTX_get_min_proto_version(context) < TLS1_2_VERSION)
        SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                  SSL_MODE_RELEASE_BUFFERS);
    /* Otherwise one read lasts for as long as the peer sends key updates, and stalls all the others. */
    SSL_CTX_clear_mode(context, SSL_MODE_AUTO_RETRY);
    /* A resumed session's certificate is not verified again, and each use of a ticket earns a fresh one. */
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
    /* This ticket names a session that is not kept. It answers a TLS 1.3 client's last handshake message,
     * without which one that lacks TCP_NODELAY holds its first call back for a delayed acknowledgement. */
    SSL_CTX_set_num_tickets(context, 1);
    return context;
}

/* NULL if the certificate is within its dates. */
static char *describe_lapse(const X509 *certificate)
{
    g_autofree char *subject = hg_x509_name_text(X509_get_subject_name(certificate));
    g_autofree char *lapse = hg_x509_lapse(certificate);

    return lapse ? g_strdup_printf("the certificate %s %s", subject, lapse) : NULL;
}

/* Takes the certificate that `key` belongs to out of `certificates`, wherever it stands in the chain. */
static X509 *take_own_certificate(STACK_OF(X509) * certificates, const EVP_PKEY *key)
{
    for (int i = 0; i < sk_X509_num(certificates); i++) {
        if (EVP_PKEY_eq(X509_get0_pubkey(sk_X509_value(certificates, i)), key) == 1)
            return sk_X509_delete(certificates, i);
    }
    return NULL;
}

static gboolean read_certificates(HgKeystore *store, GError **error)
{
    return hg_keystore_read(store, error) && (sk_X509_num(store->certificates) > 0 ||
                                              hg_keystore_fail(store, error, "it holds no certificate"));
}

/* `side` is that of HgKeystore. */
static gboolean use_identity(SSL_CTX *context, const HgTlsFiles *files, const char *side, GError **error)
{
    g_auto(HgKeystore)
        store = {files->certificate, side, "certificate", files->password_file, .wants_key = !files->key};
    g_auto(HgKeystore) key_file = {files->key, side, "key", files->password_file, .wants_key = TRUE};
    const HgKeystore *keeper = files->key ? &key_file : &store;

    if (!read_certificates(&store, error) || (files->key && !hg_keystore_read(&key_file, error)))
        return FALSE;
    if (!keeper->key && files->key)
        return hg_keystore_fail(keeper, error, "it holds no private key");
    if (!keeper->key)
        return hg_keystore_fail(keeper, error, "it holds no private key. Name the key's file with %s-key",
                                side);

    X509 *own = take_own_certificate(store.certificates, keeper->key);
    if (!own)
        return hg_keystore_fail(keeper, error, "the key does not belong to the certificate in %s",
                                store.path);
    g_autofree char *lapse = describe_lapse(own);
    if (lapse)
        g_warning("%s (%s-certificate): %s", store.path, side, lapse);
    gboolean done = SSL_CTX_use_cert_and_key(context, own, keeper->key, store.certificates, 1) ||
                    hg_keystore_fail(&store, error, "OpenSSL refuses it: %s", hg_openssl_reason());
    X509_free(own);
    return done;
}

/* The names help a client choose among its certificates. Without any, it may show whichever it has. */
static void name_authorities(SSL_CTX *context, const STACK_OF(X509) * trusted)
{
    size_t size = 0;

    for (int i = 0; i < sk_X509_num(trusted); i++)
        size +=
            sizeof(uint16_t) + (size_t)i2d_X509_NAME(X509_get_subject_name(sk_X509_value(trusted, i)), NULL);
    for (int i = 0; size <= AUTHORITY_NAMES_MAX && i < sk_X509_num(trusted); i++)
        SSL_CTX_add_client_CA(context, sk_X509_value(trusted, i));
}

/* As in a Java truststore, each certificate is trusted, whether it is a root or not. */
static gboolean use_trust(SSL_CTX *context, const HgTlsFiles *files, const char *side, GError **error)
{
    g_auto(HgKeystore) store = {files->ca, side, "ca", files->password_file, .wants_key = FALSE};

    if (!read_certificates(&store, error))
        return FALSE;
    for (int i = 0; i < sk_X509_num(store.certificates); i++) {
        if (!X509_STORE_add_cert(SSL_CTX_get_cert_store(context), sk_X509_value(store.certificates, i)))
            return hg_keystore_fail(&store, error, "OpenSSL refuses it: %s", hg_openssl_reason());
    }
    if (g_str_equal(side, "tls"))
        name_authorities(context, store.certificates);
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
    return TRUE;
}

static gboolean load_client_side(HgTls *tls, const HgTlsSettings *settings, GError **error)
{
    tls->clients = new_context(TLS_server_method(), error);
    if (!tls->clients || !use_identity(tls->clients, &settings->files, "tls", error))
        return FALSE;
    SSL_CTX_set_dh_auto(tls->clients, 1);
    if (settings->files.ca || settings->require_client_certificate)
        SSL_CTX_set_verify(tls->clients,
                           SSL_VERIFY_PEER |
                               (settings->require_client_certificate ? SSL_VERIFY_FAIL_IF_NO_PEER_CERT : 0),
                           hg_tls_note_refusal);
    return !settings->files.ca || use_trust(tls->clients, &settings->files, "tls", error);
}

static gboolean load_upstream_side(HgTls *tls, const HgTlsSettings *settings, GError **error)
{
    const HgTlsFiles *files = &settings->upstream_files;

    /* OpenSSL would take it for a pattern, which any name in that domain matches. */
    if (settings->upstream_name && settings->upstream_name[0] == '.') {
        g_set_error(error, HG_TLS_ERROR, 0,
                    "cannot use %s (upstream-tls-name): it starts with a dot. Give a whole host name",
                    settings->upstream_name);
        return FALSE;
    }
    tls->upstream_name = g_strdup(settings->upstream_name);
    tls->upstreams = new_context(TLS_client_method(), error);
    if (!tls->upstreams ||
        (files->certificate && !use_identity(tls->upstreams, files, "upstream-tls", error)))
        return FALSE;
    if (settings->upstream_verify)
        SSL_CTX_set_verify(tls->upstreams, SSL_VERIFY_PEER, hg_tls_note_refusal);
    if (files->ca)
        return use_trust(tls->upstreams, files, "upstream-tls", error);
    SSL_CTX_set_default_verify_paths(tls->upstreams);
    return TRUE;
}

HgTls *hg_tls_load(const HgTlsSettings *settings, GError **error)
{
    g_autoptr(HgTls) tls = g_new0(HgTls, 1);

    if (settings->files.certificate && !load_client_side(tls, settings, error))
        return NULL;
    if (settings->upstream && !load_upstream_side(tls, settings, error))
        return NULL;
    /* Steps that succeed can leave errors queued, which a later read would take for its own. */
    ERR_clear_error();
    return g_steal_pointer(&tls);
}

static gboolean check_successor(const SSL_CTX *running, const SSL_CTX *next, const char *side, GError **error)
{
    const X509 *old = running ? SSL_CTX_get0_certificate(running) : NULL;
    const X509 *new = next ? SSL_CTX_get0_certificate(next) : NULL;
    if (!old || !new)
        return TRUE;

    g_autofree char *old_lapse = describe_lapse(old);
    g_autofree char *new_lapse = describe_lapse(new);
    if (old_lapse || !new_lapse)
        return TRUE;
    g_set_error(error, HG_TLS_ERROR, 0, "cannot replace the valid certificate in use (%s-certificate): %s",
                side, new_lapse);
    return FALSE;
}

gboolean hg_tls_may_replace(const HgTls *running, const HgTls *next, GError **error)
{
    return !running || (check_successor(running->clients, next->clients, "tls", error) &&
                        check_successor(running->upstreams, next->upstreams, "upstream-tls", error));
}

void hg_tls_free(HgTls *tls)
{
    if (!tls)
        return;
    SSL_CTX_free(tls->clients);
    SSL_CTX_free(tls->upstreams);
    g_free(tls->upstream_name);
    g_free(tls);
}

/* NULL would mean a plain connection, so running out of memory ends the process, as it does in GLib. */
static SSL *new_connection(SSL_CTX *context)
{
    SSL *ssl = SSL_new(context);

    if (!ssl)
        g_error("cannot make a TLS connection: %s", hg_openssl_reason());
    return ssl;
}

SSL *hg_tls_accept(const HgTls *tls)
{
    if (!tls->clients)
        return NULL;
    SSL *ssl = new_connection(tls->clients);
    SSL_set_accept_state(ssl);
    return ssl;
}

SSL *hg_tls_connect(const HgTls *tls, const char *host)
{
    if (!tls || !tls->upstreams)
        return NULL;
    SSL *ssl = new_connection(tls->upstreams);
    g_autofree char *name = g_strdup(tls->upstream_name ? tls->upstream_name : host);
    HgAddress address;

    /* The dot that ends an absolute name is not in certificates. */
    if (strlen(name) > 1 && g_str_has_suffix(name, "."))
        name[strlen(name) - 1] = '\0';
    SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    if (!SSL_set1_host(ssl, name))
        g_error("cannot expect the name %s in a certificate: %s", name, hg_openssl_reason());
    if (!hg_address_parse_ip(name, &address))
        SSL_set_tlsext_host_name(ssl, name);
    SSL_set_connect_state(ssl);
    return ssl;
}

char *hg_tls_peer_subject(const SSL *ssl)
{
    const X509 *certificate = SSL_get0_peer_certificate(ssl);

    if (!certificate || SSL_get_verify_result(ssl) != X509_V_OK)
        return NULL;
    return hg_x509_name_text(X509_get_subject_name(certificate));
}
