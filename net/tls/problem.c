#include "net/tls/problem.h"

#include "base/address.h"
#include "base/text.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(BIO, BIO_free)

#define PLAIN_CLIENT "the client does not speak TLS. Turn TLS on in the client, or set tls-allow-plain"
#define PLAIN_SERVER "the server does not speak TLS. Turn TLS on in the server, or unset upstream-tls"
#define OLD_CLIENT "the client speaks only TLS older than 1.2"
#define OLD_SERVER "the server speaks only TLS older than 1.2"
#define CLIENT_DISTRUSTS                                                                                     \
    "the client does not accept the guard's certificate (tls-certificate). It must trust the issuer, and "   \
    "dial a name that the certificate holds"
#define SERVER_DISTRUSTS                                                                                     \
    "the server does not accept the guard's certificate, or wants one (upstream-tls-certificate)"

/* A damaged record can cause the first so many at any time, so they hold only until a cipher is chosen. */
#define BEFORE_HELLO 4

/* What OpenSSL's reasons mean on each side. */
static const struct {
    int reason;
    const char *of_client;
    const char *of_server;
} explanations[] = {
    {SSL_R_WRONG_VERSION_NUMBER, PLAIN_CLIENT, PLAIN_SERVER},
    {SSL_R_PACKET_LENGTH_TOO_LONG, PLAIN_CLIENT, PLAIN_SERVER},
    {SSL_R_UNKNOWN_PROTOCOL, PLAIN_CLIENT, PLAIN_SERVER},
    {SSL_R_HTTP_REQUEST,
     "the client speaks HTTP without TLS. Turn TLS on in the client, or set tls-allow-plain", PLAIN_SERVER},

    {SSL_R_UNSUPPORTED_PROTOCOL, OLD_CLIENT, OLD_SERVER},
    {SSL_R_VERSION_TOO_LOW, OLD_CLIENT, OLD_SERVER},
    {SSL_R_TLSV1_ALERT_PROTOCOL_VERSION, OLD_CLIENT, OLD_SERVER},
    {SSL_R_NO_SHARED_CIPHER, "the client has no cipher in common with the guard", NULL},
    {SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE,
     "the client shows no certificate, and tls-require-client-certificate is set", NULL},
    {SSL_R_TLSV1_ALERT_UNKNOWN_CA, CLIENT_DISTRUSTS, SERVER_DISTRUSTS},
    {SSL_R_SSLV3_ALERT_BAD_CERTIFICATE, CLIENT_DISTRUSTS, SERVER_DISTRUSTS},
    {SSL_R_SSLV3_ALERT_CERTIFICATE_UNKNOWN, CLIENT_DISTRUSTS, SERVER_DISTRUSTS},
    {SSL_R_TLSV13_ALERT_CERTIFICATE_REQUIRED, NULL, SERVER_DISTRUSTS},
    {SSL_R_SSLV3_ALERT_CERTIFICATE_EXPIRED,
     "the client says that the guard's certificate (tls-certificate) has expired",
     "the server says that the guard's certificate (upstream-tls-certificate) has expired"},
    {SSL_R_SSLV3_ALERT_HANDSHAKE_FAILURE, NULL,
     "the server refuses the handshake. It has no cipher in common with the guard, or wants a certificate "
     "(upstream-tls-certificate)"},
};

const char *hg_openssl_reason(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());

    return reason ? reason : "OpenSSL gives no reason";
}

char *hg_x509_name_text(const X509_NAME *name)
{
    g_autoptr(BIO) out = BIO_new(BIO_s_mem());
    char *text = NULL;

    X509_NAME_print_ex(out, name, 0, XN_FLAG_RFC2253 & ~ASN1_STRFLGS_ESC_MSB);
    long len = BIO_get_mem_data(out, &text);
    return hg_text_printable((HgSlice){text ? text : "", (size_t)len});
}

char *hg_x509_lapse(const X509 *certificate)
{
    bool expired = X509_cmp_current_time(X509_get0_notAfter(certificate)) < 0;
    char date[sizeof "2000-01-01 00:00:00 UTC"] = "an unreadable date";
    struct tm parts;

    if (!expired && X509_cmp_current_time(X509_get0_notBefore(certificate)) <= 0)
        return NULL;
    if (ASN1_TIME_to_tm(expired ? X509_get0_notAfter(certificate) : X509_get0_notBefore(certificate), &parts))
        (void)strftime(date, sizeof date, "%F %T UTC", &parts);
    return g_strdup_printf(expired ? "expired on %s. Renew it" : "is not valid before %s. Check the clocks",
                           date);
}

/* The names that a certificate is good for. OpenSSL's own listing gives none if one holds a NUL. */
static char *names_of(const X509 *certificate)
{
    GENERAL_NAMES *names = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
    g_autoptr(GString) list = g_string_new(NULL);

    for (int i = 0; i < sk_GENERAL_NAME_num(names); i++) {
        int type = 0;
        const ASN1_STRING *value = GENERAL_NAME_get0_value(sk_GENERAL_NAME_value(names, i), &type);
        if (type != GEN_DNS && type != GEN_IPADD)
            continue;
        HgSlice name = {(const char *)ASN1_STRING_get0_data(value), (size_t)ASN1_STRING_length(value)};
        char ip[HG_ADDRESS_TEXT_MAX];
        if (type == GEN_IPADD && (name.len == 4 || name.len == 16)) {
            HgAddress address = hg_address_of_ip(name.data, name.len, 0);
            name = hg_slice_of(hg_address_ip_text(&address, ip));
        }
        g_string_append(list, list->len > 0 ? ", " : "");
        g_string_append_len(list, name.data, (gssize)name.len);
    }
    GENERAL_NAMES_free(names);
    if (list->len == 0)
        return hg_x509_name_text(X509_get_subject_name(certificate));
    return hg_text_printable((HgSlice){list->str, list->len});
}

static char *describe_wrong_name(SSL *ssl, const X509 *certificate)
{
    X509_VERIFY_PARAM *expected = SSL_get0_param(ssl);
    const char *host = X509_VERIFY_PARAM_get0_host(expected, 0);
    char *ip = host ? NULL : X509_VERIFY_PARAM_get1_ip_asc(expected);
    g_autofree char *names = names_of(certificate);
    char *text =
        g_strdup_printf("is for %s, not for the name %s. Dial one of its names, or set upstream-tls-name",
                        names, host ? host : ip);

    OPENSSL_free(ip);
    return text;
}

static char *describe_refusal(SSL *ssl, const X509 *certificate, int verdict)
{
    g_autofree char *issuer = hg_x509_name_text(X509_get_issuer_name(certificate));
    char *text = NULL;

    switch (verdict) {
    case X509_V_ERR_CERT_HAS_EXPIRED:
    case X509_V_ERR_CERT_NOT_YET_VALID:
        text = hg_x509_lapse(certificate);
        break;
    case X509_V_ERR_HOSTNAME_MISMATCH:
    case X509_V_ERR_IP_ADDRESS_MISMATCH:
        return describe_wrong_name(ssl, certificate);
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
        return g_strdup_printf("is issued by %s, which is not trusted. Add the issuer to %s", issuer,
                               SSL_is_server(ssl) ? "tls-ca" : "upstream-tls-ca");
    default:
        break;
    }
    return text ? text : g_strdup_printf("is refused: %s", X509_verify_cert_error_string(verdict));
}

/* The note travels in OpenSSL's error queue, ahead of the failure that it explains. */
int hg_tls_note_refusal(int accepted, X509_STORE_CTX *verification)
{
    SSL *ssl = X509_STORE_CTX_get_ex_data(verification, SSL_get_ex_data_X509_STORE_CTX_idx());
    const X509 *certificate = X509_STORE_CTX_get_current_cert(verification);

    if (accepted || !certificate)
        return accepted;
    g_autofree char *subject = hg_x509_name_text(X509_get_subject_name(certificate));
    g_autofree char *cause = describe_refusal(ssl, certificate, X509_STORE_CTX_get_error(verification));
    ERR_raise(ERR_LIB_USER, ERR_R_OPERATION_FAIL);
    ERR_add_error_data(6, "the ", SSL_is_server(ssl) ? "client" : "server", "'s certificate (", subject, ") ",
                       cause);
    return accepted;
}

static const char *explain(const SSL *ssl, int reason)
{
    for (size_t i = SSL_get_pending_cipher(ssl) ? BEFORE_HELLO : 0; i < G_N_ELEMENTS(explanations); i++) {
        if (explanations[i].reason == reason)
            return SSL_is_server(ssl) ? explanations[i].of_client : explanations[i].of_server;
    }
    return NULL;
}

char *hg_tls_problem(const SSL *ssl)
{
    const char *last = hg_openssl_reason();
    /* Newer releases follow the cause with a bare "record layer failure". */
    const char *first = NULL;
    const char *note = NULL;
    char *words = NULL;

    for (unsigned long code; (code = ERR_get_error_all(NULL, NULL, NULL, &note, NULL));) {
        if (!words && ERR_GET_LIB(code) == ERR_LIB_USER)
            words = g_strdup(note);
        if (ERR_GET_LIB(code) != ERR_LIB_SSL)
            continue;
        words = words ? words : g_strdup(explain(ssl, ERR_GET_REASON(code)));
        first = first ? first : ERR_reason_error_string(code);
    }
    if (words)
        return words;
    return g_strdup_printf("TLS with the %s failed: %s", SSL_is_server(ssl) ? "client" : "server",
                           first ? first : last);
}
