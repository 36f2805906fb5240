/* Loading TLS files, and handshakes between the guard's own two sides in memory. Each test runs in an empty
 * directory, so that files have short names. */
#include "net/connection.h"
#include "net/tls/tls.h"

#include <glib/gstdio.h>
#include <openssl/err.h>
#include <openssl/pkcs12.h>
#include <openssl/provider.h>
#include <openssl/x509v3.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cmocka.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(BIO, BIO_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(EVP_PKEY, EVP_PKEY_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PKCS12, PKCS12_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SSL, SSL_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(X509, X509_free)

#define PASSWORD "open sesame"
#define FILES(...) ((HgTlsFiles){__VA_ARGS__})
#define NAME(name) ((char *)(name))

static void write_file(const char *name, const char *content)
{
    assert_true(g_file_set_contents_full(name, content, -1, G_FILE_SET_CONTENTS_NONE, 0600, NULL));
}

static char *read_file(const char *name)
{
    char *content = NULL;

    assert_true(g_file_get_contents(name, &content, NULL, NULL));
    return content;
}

static BIO *create(const char *name, const char *suffix)
{
    g_autofree char *path = g_strconcat(name, suffix, NULL);

    return BIO_new_file(path, "w");
}

/* Writes a self-signed certificate for hms.test and 127.0.0.1, valid for two days from `from_day` on, as
 * NAME.pem and NAME.der, its key as NAME.key and NAME.sealed, and both as NAME.p12 under the cipher `nid`. */
static void issue(const char *name, int from_day, int nid)
{
    g_autoptr(EVP_PKEY) key = EVP_EC_gen("P-256");
    g_autoptr(X509) certificate = X509_new();
    X509_NAME *subject = X509_get_subject_name(certificate);
    X509_EXTENSION *names =
        X509V3_EXT_conf_nid(NULL, NULL, NID_subject_alt_name, "DNS:hms.test,IP:127.0.0.1");

    X509_set_version(certificate, X509_VERSION_3);
    X509_NAME_add_entry_by_txt(subject, "CN", MBSTRING_UTF8, (const unsigned char *)name, -1, -1, 0);
    X509_set_issuer_name(certificate, subject);
    X509_time_adj_ex(X509_getm_notBefore(certificate), from_day, 0, NULL);
    X509_time_adj_ex(X509_getm_notAfter(certificate), from_day + 2, 0, NULL);
    X509_set_pubkey(certificate, key);
    X509_add_ext(certificate, names, -1);
    X509_EXTENSION_free(names);
    assert_true(X509_sign(certificate, key, EVP_sha256()));

    g_autoptr(PKCS12) archive = PKCS12_create(PASSWORD, name, key, certificate, NULL, 0, nid, 1, 1, 0);
    g_autoptr(BIO) pem = create(name, ".pem");
    g_autoptr(BIO) der = create(name, ".der");
    g_autoptr(BIO) plain = create(name, ".key");
    g_autoptr(BIO) sealed = create(name, ".sealed");
    g_autoptr(BIO) p12 = create(name, ".p12");
    assert_true(PEM_write_bio_X509(pem, certificate) && i2d_X509_bio(der, certificate) &&
                i2d_PKCS12_bio(p12, archive));
    assert_true(PEM_write_bio_PrivateKey(plain, key, NULL, NULL, 0, NULL, NULL));
    assert_true(PEM_write_bio_PrivateKey(sealed, key, EVP_aes_128_cbc(), NULL, 0, NULL, NAME(PASSWORD)));
}

static int enter_directory(void **state)
{
    *state = g_dir_make_tmp("hms-guard-tls-XXXXXX", NULL);
    assert_int_equal(g_chdir(*state), 0);
    issue("guard", -1, 0);
    issue("other", -1, 0);
    write_file("password", PASSWORD "\n");
    return 0;
}

static int leave_directory(void **state)
{
    g_autofree char *path = *state;
    g_autoptr(GDir) directory = g_dir_open(".", 0, NULL);

    for (const char *name = g_dir_read_name(directory); name; name = g_dir_read_name(directory))
        g_unlink(name);
    return g_chdir("/") || g_rmdir(path);
}

static void assert_says(const char *text, const char *pattern)
{
    if (!text || !g_regex_match_simple(pattern, text, 0, 0))
        fail_msg("\"%s\" does not match /%s/", text ? text : "", pattern);
}

static HgTls *load(HgTlsSettings settings)
{
    g_autoptr(GError) error = NULL;
    HgTls *tls = hg_tls_load(&settings, &error);

    if (error)
        fail_msg("%s", error->message);
    return tls;
}

static void assert_refused(HgTlsFiles files, const char *pattern)
{
    g_autoptr(GError) error = NULL;

    assert_null(hg_tls_load(&(HgTlsSettings){.files = files}, &error));
    assert_says(error->message, pattern);
    assert_null(strstr(error->message, PASSWORD));
    assert_int_equal(ERR_peek_error(), 0);
}

static void write_archive(const char *name, PKCS12 *archive)
{
    g_autoptr(BIO) out = create(name, "");

    assert_true(i2d_PKCS12_bio(out, archive));
    PKCS12_free(archive);
}

static X509 *certificate_of(const char *name)
{
    g_autoptr(BIO) in = BIO_new_file(name, "r");

    return PEM_read_bio_X509(in, NULL, NULL, NULL);
}

static EVP_PKEY *key_of(const char *name)
{
    g_autoptr(BIO) in = BIO_new_file(name, "r");

    return PEM_read_bio_PrivateKey(in, NULL, NULL, NULL);
}

/* Joins the two in memory, and returns the first problem of either's handshake. */
static char *join(SSL *dialling, SSL *accepting)
{
    BIO *ends[2];

    BIO_new_bio_pair(&ends[0], 1 << 20, &ends[1], 1 << 20);
    SSL_set_bio(dialling, ends[0], ends[0]);
    SSL_set_bio(accepting, ends[1], ends[1]);
    for (int turn = 0; turn < 6; turn++) {
        SSL *ssl = turn % 2 ? accepting : dialling;
        if (SSL_get_error(ssl, SSL_do_handshake(ssl)) == SSL_ERROR_SSL)
            return hg_tls_problem(ssl);
    }
    assert_true(SSL_is_init_finished(dialling) && SSL_is_init_finished(accepting));
    return NULL;
}

/* Connects the upstream side of `settings` to its client side. Returns the first problem of either, or else
 * the subject that the client side saw, or "anonymous". */
static char *shake_hands(HgTlsSettings settings, const char *host)
{
    settings.upstream = true;
    g_autoptr(HgTls) tls = load(settings);
    g_autoptr(SSL) dialling = hg_tls_connect(tls, host);
    g_autoptr(SSL) accepting = hg_tls_accept(tls);
    char *problem = join(dialling, accepting);

    if (problem)
        return problem;
    char *subject = hg_tls_peer_subject(accepting);
    return subject ? subject : g_strdup("anonymous");
}

static void assert_handshake(HgTlsSettings settings, const char *host, const char *pattern)
{
    g_autofree char *outcome = shake_hands(settings, host);

    assert_says(outcome, pattern);
}

static HgTlsSettings serving(HgTlsFiles files, const char *trusted)
{
    return (HgTlsSettings){.files = files,
                           .upstream_verify = true,
                           .upstream_files = {.ca = NAME(trusted), .password_file = NAME("password")}};
}

static HgTls *load_both_sides(void)
{
    return load(
        (HgTlsSettings){.files = FILES(NAME("guard.pem"), NAME("guard.key"), NULL, NULL), .upstream = true});
}

static void assert_key_serves(const char *key)
{
    assert_handshake(serving(FILES(NAME("guard.pem"), NAME(key), NAME("password"), NULL), "guard.pem"),
                     "hms.test", "^anonymous");
}

static void assert_key_refused(const char *key, const char *pattern)
{
    assert_refused(FILES(NAME("guard.pem"), NAME(key), NAME("password"), NULL), pattern);
}

static void sides_without_settings_are_plain(G_GNUC_UNUSED void **state)
{
    g_autoptr(HgTls) tls = load((HgTlsSettings){0});

    assert_null(hg_tls_accept(tls));
    assert_null(hg_tls_connect(tls, "hms.test"));
}

static void each_file_format_serves(G_GNUC_UNUSED void **state)
{
    assert_handshake(serving(FILES(NAME("guard.pem"), NAME("guard.key"), NULL, NULL), "guard.pem"),
                     "hms.test", "^anonymous");
    assert_handshake(
        serving(FILES(NAME("guard.der"), NAME("guard.sealed"), NAME("password"), NULL), "guard.der"),
        "HMS.test.", "^anonymous");
    assert_handshake(serving(FILES(NAME("guard.p12"), NULL, NAME("password"), NULL), "guard.p12"),
                     "127.0.0.1", "^anonymous");
}

static void files_read_as_people_save_them(G_GNUC_UNUSED void **state)
{
    g_autofree char *key = read_file("guard.sealed");
    g_autofree char *own = read_file("guard.pem");
    g_autofree char *other = read_file("other.pem");
    g_autoptr(GString) bundle = g_string_new("\xef\xbb\xbf");

    g_string_append_printf(bundle, "%sBag Attributes\n%s\n%s", other, key, own);
    g_string_replace(bundle, "\n", "\r\n", 0);
    write_file("bundle", bundle->str);
    write_file("password", "\xef\xbb\xbf " PASSWORD " \r\n\r\n");
    assert_handshake(serving(FILES(NAME("bundle"), NULL, NAME("password"), NULL), "guard.p12"), "hms.test",
                     "^anonymous");
}

static void a_keystore_from_an_old_java_is_read(G_GNUC_UNUSED void **state)
{
    OSSL_PROVIDER *legacy = OSSL_PROVIDER_try_load(NULL, "legacy", 1);

    assert_non_null(legacy);
    issue("old", -1, NID_pbe_WithSHA1And40BitRC2_CBC);
    OSSL_PROVIDER_unload(legacy);
    assert_handshake(serving(FILES(NAME("old.p12"), NULL, NAME("password"), NULL), "old.p12"), "hms.test",
                     "^anonymous");
}

static void a_key_from_an_old_openssl_is_read(G_GNUC_UNUSED void **state)
{
    OSSL_PROVIDER *legacy = OSSL_PROVIDER_try_load(NULL, "legacy", 1);
    g_autoptr(EVP_PKEY) key = key_of("guard.key");
    g_autoptr(BIO) pkcs8 = create("pkcs8", "");
    g_autoptr(BIO) traditional = create("traditional", "");

    assert_true(PEM_write_bio_PKCS8PrivateKey_nid(pkcs8, key, NID_pbeWithMD5AndDES_CBC, NULL, 0, NULL,
                                                  NAME(PASSWORD)));
    assert_true(
        PEM_write_bio_PrivateKey_traditional(traditional, key, EVP_des_cbc(), NULL, 0, NULL, NAME(PASSWORD)));
    assert_true(BIO_flush(pkcs8) && BIO_flush(traditional));
    OSSL_PROVIDER_unload(legacy);
    assert_key_serves("pkcs8");
    assert_key_serves("traditional");
    write_file("password", "wrong");
    assert_key_refused("traditional", "password in .* is wrong");
}

static void a_sealed_der_key_is_read(G_GNUC_UNUSED void **state)
{
    g_autoptr(EVP_PKEY) key = key_of("guard.key");
    g_autoptr(BIO) out = create("key.der", "");

    assert_true(i2d_PKCS8PrivateKey_bio(out, key, EVP_aes_128_cbc(), NULL, 0, NULL, NAME(PASSWORD)) &&
                BIO_flush(out));
    assert_key_serves("key.der");
}

static void a_keystore_without_a_mac_or_a_password_is_read(G_GNUC_UNUSED void **state)
{
    g_autoptr(EVP_PKEY) key = key_of("guard.key");
    g_autoptr(X509) certificate = certificate_of("guard.pem");
    int old = NID_pbe_WithSHA1And3_Key_TripleDES_CBC;

    write_archive("sealed", PKCS12_create(PASSWORD, NULL, key, certificate, NULL, 0, 0, 1, -1, 0));
    write_archive("open", PKCS12_create(NULL, NULL, key, certificate, NULL, -1, -1, 1, -1, 0));
    write_archive("none", PKCS12_create(NULL, NULL, key, certificate, NULL, old, old, 1, 1, 0));
    write_archive("empty", PKCS12_create("", NULL, key, certificate, NULL, old, old, 1, 1, 0));
    assert_handshake(serving(FILES(NAME("sealed"), NULL, NAME("password"), NULL), "open"), "hms.test",
                     "^anonymous");
    assert_handshake(serving(FILES(.certificate = NAME("none")), "open"), "hms.test", "^anonymous");
    assert_handshake(serving(FILES(.certificate = NAME("empty")), "open"), "hms.test", "^anonymous");
    assert_refused(FILES(.certificate = NAME("sealed")), "needs a password");
}

static void a_key_with_a_password_of_its_own_matters_only_if_it_is_wanted(G_GNUC_UNUSED void **state)
{
    g_autoptr(EVP_PKEY) key = key_of("guard.key");
    g_autoptr(X509) certificate = certificate_of("guard.pem");
    PKCS12 *archive = PKCS12_create("another", NULL, key, certificate, NULL, 0, -1, 1, -1, 0);

    assert_true(PKCS12_set_mac(archive, PASSWORD, -1, NULL, 0, 1, NULL));
    write_archive("mixed", archive);
    assert_handshake(serving(FILES(NAME("mixed"), NAME("guard.key"), NAME("password"), NULL), "mixed"),
                     "hms.test", "^anonymous");
    assert_refused(FILES(NAME("mixed"), NULL, NAME("password"), NULL), "same password as the file");
}

/* Writes a key whose sealing claims `scheme`, as PEM, as DER and inside PKCS#12. Takes `scheme`. */
static void assert_sealing_refused(X509_ALGOR *scheme, const char *pattern)
{
    X509_SIG *sealed = X509_SIG_new();
    X509_ALGOR *claimed = NULL;
    g_autoptr(BIO) pem = create("slow.pem", "");
    g_autoptr(BIO) der = create("slow.der", "");
    STACK_OF(PKCS12_SAFEBAG) *bags = sk_PKCS12_SAFEBAG_new_null();
    STACK_OF(PKCS7) *safes = NULL;

    X509_SIG_getm(sealed, &claimed, NULL);
    assert_true(X509_ALGOR_copy(claimed, scheme) && PEM_write_bio_PKCS8(pem, sealed) &&
                i2d_PKCS8_bio(der, sealed));
    assert_true(BIO_flush(pem) && BIO_flush(der));
    assert_key_refused("slow.pem", pattern);
    assert_key_refused("slow.der", pattern);

    sk_PKCS12_SAFEBAG_push(bags, PKCS12_SAFEBAG_create0_pkcs8(sealed));
    assert_true(PKCS12_add_safe(&safes, bags, NID_aes_128_cbc, 1, PASSWORD));
    write_archive("slow.p12", PKCS12_add_safes(safes, 0));
    assert_key_refused("slow.p12", pattern);

    assert_true(X509_ALGOR_copy(sk_PKCS7_value(safes, 0)->d.encrypted->enc_data->algorithm, scheme));
    write_archive("slow.p12", PKCS12_add_safes(safes, 0));
    assert_key_refused("slow.p12", pattern);
    sk_PKCS7_pop_free(safes, PKCS7_free);
    sk_PKCS12_SAFEBAG_pop_free(bags, PKCS12_SAFEBAG_free);
    X509_ALGOR_free(scheme);
}

static void an_unknown_algorithm_is_not_called_a_wrong_password(G_GNUC_UNUSED void **state)
{
    g_autoptr(X509) certificate = certificate_of("guard.pem");
    PKCS12 *archive = PKCS12_create(PASSWORD, NULL, NULL, certificate, NULL, -1, -1, 1, 1, 0);
    const X509_ALGOR *mac = NULL;

    PKCS12_get0_mac(NULL, &mac, NULL, NULL, archive);
    X509_ALGOR_set0((X509_ALGOR *)mac, OBJ_nid2obj(NID_commonName), V_ASN1_NULL, NULL);
    write_archive("strange.p12", archive);
    assert_key_refused("strange.p12", "this OpenSSL cannot open");
    assert_sealing_refused(PKCS5_pbe_set(NID_commonName, 1, NULL, 0), "this OpenSSL cannot open");
}

static void a_dsa_key_is_refused_before_its_numbers_are_used(G_GNUC_UNUSED void **state)
{
    g_autofree char *digits = g_strnfill(60000, '7');
    g_autofree char *number = g_strconcat("INTEGER:0x", digits, NULL);
    g_autofree char *recipe =
        g_strdup_printf("[key]\nversion = INTEGER:0\ntype = SEQUENCE:type\nx = OCTWRAP,%s\n"
                        "[type]\nname = OID:DSA\ngroup = SEQUENCE:group\n"
                        "[group]\np = %s\nq = INTEGER:7\ng = INTEGER:2\n",
                        number, number);
    g_autoptr(BIO) in = BIO_new_mem_buf(recipe, -1);
    g_autoptr(BIO) out = create("dsa.der", "");
    CONF *sections = NCONF_new(NULL);

    assert_true(NCONF_load_bio(sections, in, NULL) > 0);
    ASN1_TYPE *key = ASN1_generate_nconf("SEQUENCE:key", sections);
    assert_true(ASN1_item_i2d_bio(ASN1_ITEM_rptr(ASN1_ANY), out, (ASN1_VALUE *)key) && BIO_flush(out));
    ASN1_TYPE_free(key);
    NCONF_free(sections);
    assert_key_refused("dsa.der", "type DSA.*Make an RSA or EC key");
}

static void a_wrong_file_is_named_with_its_setting(G_GNUC_UNUSED void **state)
{
    g_autofree char *cut = read_file("guard.pem");

    cut[strlen(cut) / 2] = '\0';
    write_file("cut.pem", cut);
    write_file("empty", "");
    write_file("store.jks", "\xfe\xed\xfe\xed");
    assert_refused(FILES(.certificate = NAME("gone")), "gone \\(tls-certificate\\): No such file");
    assert_refused(FILES(.certificate = NAME(".")), "Is a directory");
    assert_refused(FILES(.certificate = NAME("empty")), "it is empty");
    assert_refused(FILES(.certificate = NAME("password")), "neither PEM nor PKCS#12");
    assert_refused(FILES(.certificate = NAME("store.jks")), "Java keystore.*keytool");
    assert_refused(FILES(.certificate = NAME("cut.pem")), "damaged");
    assert_refused(FILES(.certificate = NAME("guard.key")), "holds no certificate");
    assert_refused(FILES(.certificate = NAME("guard.pem")), "holds no private key.*tls-key");
    assert_refused(FILES(NAME("guard.pem"), NAME("other.pem"), NULL, NULL),
                   "other.pem \\(tls-key\\): it holds no private key");
    assert_refused(FILES(NAME("guard.pem"), NAME("other.key"), NULL, NULL),
                   "other.key \\(tls-key\\): the key does not belong to the certificate in guard.pem");
    assert_refused(FILES(NAME("guard.pem"), NAME("guard.key"), NULL, NAME("guard.key")),
                   "\\(tls-ca\\): it holds no certificate");
}

static void a_missing_or_wrong_password_is_named(G_GNUC_UNUSED void **state)
{
    write_file("wrong", "not " PASSWORD);
    assert_refused(FILES(.certificate = NAME("guard.p12")), "needs a password.*tls-password-file");
    assert_refused(FILES(NAME("guard.pem"), NAME("guard.sealed"), NULL, NULL),
                   "guard.sealed.*needs a password");
    assert_refused(FILES(NAME("guard.p12"), NULL, NAME("wrong"), NULL), "the password in wrong .* is wrong");
    assert_refused(FILES(NAME("guard.pem"), NAME("guard.sealed"), NAME("wrong"), NULL),
                   "the password in wrong .* is wrong");
    assert_refused(FILES(NAME("guard.p12"), NULL, NAME("gone"), NULL),
                   "gone \\(tls-password-file\\): No such file");
}

static void a_certificate_outside_its_dates_replaces_no_valid_one(G_GNUC_UNUSED void **state)
{
    issue("past", -9, 0);
    issue("future", 9, 0);
    HgTlsFiles early = FILES(NAME("future.pem"), NAME("future.key"), NULL, NULL);
    HgTlsFiles good = FILES(NAME("guard.pem"), NAME("guard.key"), NULL, NULL);
    g_autoptr(HgTls) valid = load((HgTlsSettings){.files = good, .upstream = true, .upstream_files = good});
    g_autoptr(HgTls) past =
        load((HgTlsSettings){.files = FILES(NAME("past.pem"), NAME("past.key"), NULL, NULL)});
    g_autoptr(HgTls) future = load((HgTlsSettings){.upstream = true, .upstream_files = early});
    g_autoptr(GError) expired = NULL;
    g_autoptr(GError) premature = NULL;

    assert_true(hg_tls_may_replace(NULL, past, NULL) && hg_tls_may_replace(past, past, NULL) &&
                hg_tls_may_replace(past, valid, NULL) && hg_tls_may_replace(valid, valid, NULL));
    assert_false(hg_tls_may_replace(valid, past, &expired));
    assert_says(expired->message, "\\(tls-certificate\\).*CN=past expired on \\d{4}-\\d\\d-\\d\\d");
    assert_false(hg_tls_may_replace(valid, future, &premature));
    assert_says(premature->message, "upstream-tls-certificate.*CN=future is not valid before \\d{4}");
}

static void the_upstreams_name_and_issuer_are_verified(G_GNUC_UNUSED void **state)
{
    HgTlsSettings settings = serving(FILES(NAME("guard.pem"), NAME("guard.key"), NULL, NULL), "guard.pem");

    assert_handshake(
        settings, "lake.test",
        "server's certificate \\(CN=guard\\) is for hms.test, 127.0.0.1, not for the name lake.test");
    assert_handshake(settings, "::1", "not for the name (0:0:0:0:0:0:0|:):1.*upstream-tls-name");
    settings.upstream_name = NAME("hms.test");
    assert_handshake(settings, "192.0.2.1", "^anonymous");
    settings.upstream_files.ca = NAME("other.pem");
    assert_handshake(settings, "hms.test", "issued by CN=guard, which is not trusted.*upstream-tls-ca");
    settings.upstream_verify = false;
    assert_handshake(settings, "hms.test", "^anonymous");
}

/* The subject does not count beside these names, so showing it would have the error contradict itself. */
static void a_wrong_name_is_shown_beside_all_the_right_ones(G_GNUC_UNUSED void **state)
{
    /* The DNS name "a", NUL, newline, "b", and the address 2001:db8::1. */
    X509_EXTENSION *names = X509V3_EXT_conf_nid(NULL, NULL, NID_subject_alt_name,
                                                "DER:3018820461000a62871020010db8000000000000000000000001");
    g_autoptr(X509) certificate = certificate_of("guard.pem");
    g_autoptr(EVP_PKEY) key = key_of("guard.key");
    g_autoptr(BIO) out = create("odd", ".pem");

    X509_EXTENSION_free(X509_delete_ext(certificate, 0));
    X509_add_ext(certificate, names, -1);
    X509_EXTENSION_free(names);
    assert_true(X509_sign(certificate, key, EVP_sha256()) && PEM_write_bio_X509(out, certificate) &&
                BIO_flush(out));
    HgTlsSettings settings = serving(FILES(NAME("odd.pem"), NAME("guard.key"), NULL, NULL), "odd.pem");

    assert_handshake(settings, "guard", "is for a\\S+b, 2001:db8::1, not for the name guard");
    assert_handshake(settings, "a", "not for the name a\\.");
    assert_handshake(settings, "2001:db8::1", "^anonymous");
}

static void a_clients_certificate_gives_its_subject_or_the_reason(G_GNUC_UNUSED void **state)
{
    HgTlsSettings settings =
        serving(FILES(NAME("guard.pem"), NAME("guard.key"), NULL, NAME("other.pem")), "guard.pem");

    assert_handshake(settings, "hms.test", "^anonymous");
    settings.require_client_certificate = true;
    assert_handshake(settings, "hms.test", "shows no certificate");
    settings.upstream_files.certificate = NAME("other.p12");
    assert_handshake(settings, "hms.test", "^CN=other$");
    settings.upstream_files.certificate = NAME("guard.p12");
    assert_handshake(settings, "hms.test", "client's certificate \\(CN=guard\\).*not trusted.* tls-ca");
}

static void a_domain_does_not_stand_for_a_name(G_GNUC_UNUSED void **state)
{
    g_autoptr(GError) error = NULL;

    assert_null(hg_tls_load(&(HgTlsSettings){.upstream = true, .upstream_name = NAME(".test")}, &error));
    assert_says(error->message, "upstream-tls-name.*whole host name");
}

static void a_long_list_of_trusted_certificates_fails_no_handshake(G_GNUC_UNUSED void **state)
{
    HgTlsSettings settings =
        serving(FILES(NAME("guard.pem"), NAME("guard.key"), NULL, NAME("many")), "guard.pem");
    g_autoptr(EVP_PKEY) key = key_of("other.key");
    g_autoptr(X509) certificate = certificate_of("other.pem");
    g_autoptr(BIO) many = create("many", "");

    for (int i = 0; i < 100; i++) {
        g_autofree char *unit = g_strdup_printf("%060d", i);
        assert_true(PEM_write_bio_X509(many, certificate));
        X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "OU", MBSTRING_UTF8,
                                   (const unsigned char *)unit, -1, -1, 0);
        assert_true(X509_sign(certificate, key, EVP_sha256()));
    }
    assert_true(BIO_flush(many));
    settings.upstream_files.certificate = NAME("other.p12");
    assert_handshake(settings, "hms.test", "^CN=other$");
}

static void a_read_returns_between_key_updates(G_GNUC_UNUSED void **state)
{
    g_autoptr(HgTls) tls = load_both_sides();
    g_autoptr(SSL) client = hg_tls_connect(tls, "hms.test");
    g_autoptr(SSL) guard = hg_tls_accept(tls);
    char call[4] = {0};
    int pauses = 0;

    assert_null(join(client, guard));
    for (int i = 0; i < 100; i++)
        assert_true(SSL_key_update(client, SSL_KEY_UPDATE_REQUESTED) && SSL_do_handshake(client) == 1);
    assert_int_equal(SSL_write(client, "call", 4), 4);
    while (SSL_get_error(guard, SSL_read(guard, call, 4)) == SSL_ERROR_WANT_READ && pauses < 1000)
        pauses++;
    assert_in_range(pauses, 100, 999);
    assert_memory_equal(call, "call", 4);
}

static void a_connection_outlives_its_context(G_GNUC_UNUSED void **state)
{
    HgTls *tls = load_both_sides();
    g_autoptr(SSL) client = hg_tls_connect(tls, "hms.test");
    g_autoptr(SSL) guard = hg_tls_accept(tls);

    hg_tls_free(tls);
    assert_null(join(client, guard));
}

static void assert_record_fails(HgSlice record, const char *pattern)
{
    g_autoptr(HgTls) tls = load_both_sides();
    g_autoptr(SSL) client = hg_tls_connect(tls, "hms.test");
    g_autoptr(SSL) guard = hg_tls_accept(tls);

    assert_null(join(client, guard));
    BIO_write(SSL_get_wbio(client), record.data, (int)record.len);
    assert_int_equal(SSL_get_error(guard, SSL_read(guard, &(char){0}, 1)), SSL_ERROR_SSL);
    g_autofree char *problem = hg_tls_problem(guard);
    assert_says(problem, pattern);
}

static void a_damaged_record_is_named_as_such(G_GNUC_UNUSED void **state)
{
    assert_record_fails(HG_LITERAL("\x17\3\3\0\024twenty wrong bytes.."), "client failed: .*bad record mac");
    assert_record_fails(HG_LITERAL("\x17\x09\x09\0\1x"), "client failed: wrong version number");
}

static void a_subject_cannot_forge_a_log_line(G_GNUC_UNUSED void **state)
{
    issue("a\nb\033", -1, 0);
    HgTlsSettings settings =
        serving(FILES(NAME("guard.pem"), NAME("guard.key"), NULL, NAME("a\nb\033.pem")), "guard.pem");

    settings.upstream_files.certificate = NAME("a\nb\033.p12");
    assert_handshake(settings, "hms.test", "^CN=a[ -~]+b[ -~]+$");
}

static void a_peer_without_tls_is_named(G_GNUC_UNUSED void **state)
{
    g_autoptr(HgTls) tls = load_both_sides();

    for (int accepts = 0; accepts < 2; accepts++) {
        g_autoptr(SSL) ssl = accepts ? hg_tls_accept(tls) : hg_tls_connect(tls, "hms.test");
        SSL_set_bio(ssl, BIO_new_mem_buf("\x80\x01\0\x01\0\0\0\x04lock\0\0\0\x01\0", 17),
                    BIO_new(BIO_s_mem()));
        assert_int_equal(SSL_get_error(ssl, SSL_do_handshake(ssl)), SSL_ERROR_SSL);
        g_autofree char *problem = hg_tls_problem(ssl);
        assert_says(problem, accepts ? "client does not speak TLS" : "server does not speak TLS");
        assert_int_equal(ERR_peek_error(), 0);
    }
}

static void an_error_left_by_another_call_breaks_no_idle_connection(G_GNUC_UNUSED void **state)
{
    g_autoptr(HgTls) tls = load_both_sides();
    g_autofree char *scratch = g_malloc(HG_CONNECTION_READ_MAX);
    struct event_base *base = event_base_new();
    HgConnection connections[2];
    int ends[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    for (int i = 0; i < 2; i++) {
        hg_connection_init(&connections[i], NULL, NULL);
        hg_connection_open(&connections[i], base, ends[i]);
        hg_connection_start_tls(&connections[i], i ? hg_tls_accept(tls) : hg_tls_connect(tls, "hms.test"));
    }
    for (int turn = 0; turn < 6; turn++)
        hg_connection_handshake(&connections[turn % 2]);

    ERR_raise(ERR_LIB_PEM, PEM_R_NO_START_LINE);
    assert_false(hg_connection_receive(&connections[1], scratch));
    assert_false(connections[1].broken);
    hg_connection_send(&connections[0], HG_LITERAL("call"));
    assert_true(hg_connection_receive(&connections[1], scratch));

    hg_connection_shut_write(&connections[1]);
    hg_connection_close(&connections[0]);
    hg_connection_close(&connections[1]);
    event_base_free(base);
}

/* A connection to an upstream that is run as a session runs it, and a server whose records the test hands
 * over. */
typedef struct {
    struct event_base *base;
    HgConnection connection;
    int wakes;
    char *scratch;
    SSL *server;
    int fd;
} Link;

static void run_connection(HgConnection *connection, bool readable, void *data)
{
    Link *link = data;

    link->wakes++;
    if (readable)
        hg_connection_receive(connection, link->scratch);
    hg_connection_keep_input(connection);
    hg_connection_flush(connection);
    hg_connection_want_input(connection, true);
}

/* Fails if the connection is woken again and again with nothing to do. */
static void settle(Link *link)
{
    int turns = 0;

    do {
        link->wakes = 0;
        event_base_loop(link->base, EVLOOP_ONCE | EVLOOP_NONBLOCK);
        assert_in_range(++turns, 1, 100);
    } while (link->wakes > 0);
}

static void hand_over(Link *link, size_t most)
{
    char records[8192];
    int len = BIO_read(SSL_get_wbio(link->server), records, (int)MIN(most, sizeof records));

    if (len > 0)
        assert_int_equal(write(link->fd, records, (size_t)len), len);
}

static void link_open(Link *link)
{
    g_autoptr(HgTls) tls = load_both_sides();
    int ends[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    *link = (Link){.base = event_base_new(),
                   .scratch = g_malloc(HG_CONNECTION_READ_MAX),
                   .server = hg_tls_accept(tls),
                   .fd = ends[1]};
    SSL_set_bio(link->server, BIO_new_socket(link->fd, BIO_NOCLOSE), BIO_new(BIO_s_mem()));
    hg_connection_init(&link->connection, run_connection, link);
    hg_connection_open(&link->connection, link->base, ends[0]);
    hg_connection_start_tls(&link->connection, hg_tls_connect(tls, "hms.test"));
    for (int turn = 0; turn < 3; turn++) {
        hg_connection_handshake(&link->connection);
        SSL_do_handshake(link->server);
        hand_over(link, SIZE_MAX);
    }
    assert_false(link->connection.handshaking);
    hg_connection_want_input(&link->connection, true);
}

static void link_close(Link *link)
{
    hg_connection_close(&link->connection);
    SSL_free(link->server);
    if (link->fd >= 0)
        close(link->fd);
    event_base_free(link->base);
    g_free(link->scratch);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Link, link_close)

/* Hands over the first of a ticket's several records. */
static void begin_long_ticket(Link *link)
{
    static const char filling[2000];
    const unsigned char *record = NULL;

    SSL_clear_options(link->server, SSL_OP_NO_TICKET);
    assert_true(SSL_SESSION_set1_ticket_appdata(SSL_get_session(link->server), filling, sizeof filling));
    assert_true(SSL_set_max_send_fragment(link->server, 512) && SSL_new_session_ticket(link->server));
    assert_int_equal(SSL_do_handshake(link->server), 1);
    BIO_get_mem_data(SSL_get_wbio(link->server), &record);
    hand_over(link, 5 + ((size_t)record[3] << 8 | record[4]));
    settle(link);
}

/* Sends a byte at a time until the socket is full. Returns how many it took, which are all but the last. */
static size_t fill_socket(Link *link)
{
    size_t taken = 0;

    for (hg_connection_send(&link->connection, HG_LITERAL("."));
         !hg_connection_is_backed_up(&link->connection); taken++)
        hg_connection_send(&link->connection, HG_LITERAL("."));
    return taken;
}

static void assert_server_gets(Link *link, const char *ending)
{
    g_autoptr(GString) got = g_string_new(NULL);
    char part[256];

    for (int idle = 0; idle < 5; idle++) {
        for (int len; (len = SSL_read(link->server, part, sizeof part)) > 0; idle = 0)
            g_string_append_len(got, part, len);
        settle(link);
    }
    assert_false(link->connection.broken);
    assert_string_equal(got->str + strspn(got->str, "."), ending);
}

static void a_write_waits_quietly_for_the_rest_of_a_ticket(G_GNUC_UNUSED void **state)
{
    g_auto(Link) link;

    link_open(&link);
    begin_long_ticket(&link);
    hg_connection_send(&link.connection, HG_LITERAL("call"));
    settle(&link);
    hg_connection_want_input(&link.connection, false);
    hand_over(&link, SIZE_MAX);
    assert_server_gets(&link, "call");
}

static void a_retried_write_sends_nothing_twice_round_a_ticket(G_GNUC_UNUSED void **state)
{
    g_auto(Link) link;

    link_open(&link);
    fill_socket(&link);
    hg_connection_send(&link.connection, HG_LITERAL("call"));
    /* Room for the record that waits, and not for the next. */
    assert_int_equal(SSL_read(link.server, &(char){0}, 1), 1);
    link.connection.writing = false;
    hg_connection_flush(&link.connection);
    assert_true(hg_connection_is_backed_up(&link.connection));

    begin_long_ticket(&link);
    link.connection.writing = false;
    hg_connection_flush(&link.connection);
    hand_over(&link, SIZE_MAX);
    assert_server_gets(&link, "call");
}

static void a_read_waits_quietly_for_room_to_answer_a_key_update(G_GNUC_UNUSED void **state)
{
    g_auto(Link) link;

    link_open(&link);
    size_t room = fill_socket(&link);
    assert_server_gets(&link, "");
    while (room-- > 0)
        hg_connection_send(&link.connection, HG_LITERAL("."));
    assert_true(SSL_key_update(link.server, SSL_KEY_UPDATE_REQUESTED) && SSL_do_handshake(link.server) == 1);
    hand_over(&link, SIZE_MAX);
    settle(&link);
    hg_connection_send(&link.connection, HG_LITERAL("call"));
    assert_int_equal(SSL_write(link.server, "reply", 5), 5);
    hand_over(&link, SIZE_MAX);
    settle(&link);
    assert_server_gets(&link, "call");
    assert_int_equal(link.connection.input.len, 5);
}

static void a_reply_is_read_after_a_write_has_failed(G_GNUC_UNUSED void **state)
{
    g_auto(Link) link;

    link_open(&link);
    assert_int_equal(SSL_write(link.server, "too large", 9), 9);
    hand_over(&link, SIZE_MAX);
    close(link.fd);
    link.fd = -1;
    hg_connection_send(&link.connection, HG_LITERAL("the rest of a call"));
    assert_true(link.connection.broken);
    hg_connection_want_input(&link.connection, true);
    settle(&link);
    assert_int_equal(link.connection.input.len, 9);
    assert_true(link.connection.ended);
}

static void what_openssl_has_buffered_does_not_keep_the_loop_from_polling(G_GNUC_UNUSED void **state)
{
    g_autoptr(HgTls) tls = load_both_sides();
    g_auto(Link) link = {.base = event_base_new(), .scratch = g_malloc(HG_CONNECTION_READ_MAX)};
    g_autoptr(SSL) client = hg_tls_connect(tls, "hms.test");
    int ends[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    link.fd = ends[1];
    SSL_set_fd(client, link.fd);
    SSL_do_handshake(client);
    hg_connection_init(&link.connection, run_connection, &link);
    hg_connection_open(&link.connection, link.base, ends[0]);
    assert_true(hg_connection_receive(&link.connection, link.scratch));
    hg_connection_start_tls(&link.connection, hg_tls_accept(tls));
    hg_connection_handshake(&link.connection);
    assert_int_equal(SSL_do_handshake(client), 1);
    for (int i = 0; i < 50; i++)
        assert_true(SSL_key_update(client, SSL_KEY_UPDATE_NOT_REQUESTED) && SSL_do_handshake(client) == 1);
    assert_int_equal(SSL_write(client, "call", 4), 4);
    assert_true(hg_connection_handshake(&link.connection));

    hg_connection_want_input(&link.connection, true);
    event_base_loop(link.base, EVLOOP_ONCE);
    assert_in_range(link.wakes, 1, 2);
    settle(&link);
    assert_int_equal(link.connection.input.len, 4);
}

#define TLS_TEST(name) cmocka_unit_test_setup_teardown(name, enter_directory, leave_directory)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TLS_TEST(sides_without_settings_are_plain),
        TLS_TEST(each_file_format_serves),
        TLS_TEST(files_read_as_people_save_them),
        TLS_TEST(a_keystore_from_an_old_java_is_read),
        TLS_TEST(a_key_from_an_old_openssl_is_read),
        TLS_TEST(a_sealed_der_key_is_read),
        TLS_TEST(a_keystore_without_a_mac_or_a_password_is_read),
        TLS_TEST(a_key_with_a_password_of_its_own_matters_only_if_it_is_wanted),
        TLS_TEST(an_unknown_algorithm_is_not_called_a_wrong_password),
        TLS_TEST(a_dsa_key_is_refused_before_its_numbers_are_used),
        TLS_TEST(a_wrong_file_is_named_with_its_setting),
        TLS_TEST(a_missing_or_wrong_password_is_named),
        TLS_TEST(a_certificate_outside_its_dates_replaces_no_valid_one),
        TLS_TEST(the_upstreams_name_and_issuer_are_verified),
        TLS_TEST(a_wrong_name_is_shown_beside_all_the_right_ones),
        TLS_TEST(a_clients_certificate_gives_its_subject_or_the_reason),
        TLS_TEST(a_domain_does_not_stand_for_a_name),
        TLS_TEST(a_long_list_of_trusted_certificates_fails_no_handshake),
        TLS_TEST(a_read_returns_between_key_updates),
        TLS_TEST(a_connection_outlives_its_context),
        TLS_TEST(a_damaged_record_is_named_as_such),
        TLS_TEST(a_subject_cannot_forge_a_log_line),
        TLS_TEST(a_peer_without_tls_is_named),
        TLS_TEST(an_error_left_by_another_call_breaks_no_idle_connection),
        TLS_TEST(a_write_waits_quietly_for_the_rest_of_a_ticket),
        TLS_TEST(a_retried_write_sends_nothing_twice_round_a_ticket),
        TLS_TEST(a_read_waits_quietly_for_room_to_answer_a_key_update),
        TLS_TEST(a_reply_is_read_after_a_write_has_failed),
        TLS_TEST(what_openssl_has_buffered_does_not_keep_the_loop_from_polling),
    };

    (void)signal(SIGPIPE, SIG_IGN);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
