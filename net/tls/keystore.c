#include "net/tls/keystore.h"

#include "base/slice.h"
#include "net/tls/problem.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/pkcs12.h>
#include <openssl/provider.h>
#include <stdio.h>

G_DEFINE_QUARK(hg_tls_error, hg_tls_error)

G_DEFINE_AUTOPTR_CLEANUP_FUNC(BIO, BIO_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PKCS12, PKCS12_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PKCS8_PRIV_KEY_INFO, PKCS8_PRIV_KEY_INFO_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(X509_SIG, X509_SIG_free)

#define FILE_MAX ((size_t)16 * 1024 * 1024)

/* A file's content, which is wiped when it goes. */
typedef GString Secret;

static void secret_free(Secret *secret)
{
    OPENSSL_cleanse(secret->str, secret->allocated_len);
    g_string_free(secret, TRUE);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Secret, secret_free)

gboolean hg_keystore_fail(const HgKeystore *store, GError **error, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *cause = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_set_error(error, HG_TLS_ERROR, 0, "cannot use %s (%s-%s): %s", store->path, store->side, store->setting,
                cause);
    ERR_clear_error();
    return FALSE;
}

static gboolean read_file(const HgKeystore *store, Secret *content, GError **error)
{
    FILE *file = fopen(store->path, "rbe");
    if (!file)
        return hg_keystore_fail(store, error, "%s", g_strerror(errno));

    while (content->len <= FILE_MAX && !feof(file) && !ferror(file)) {
        size_t len = content->len;
        g_string_set_size(content, len + BUFSIZ);
        g_string_set_size(content, len + fread(content->str + len, 1, BUFSIZ, file));
    }
    int failure = ferror(file) ? errno : 0;
    (void)fclose(file);
    if (failure || content->len > FILE_MAX)
        return hg_keystore_fail(store, error, "%s", g_strerror(failure ? failure : EFBIG));
    if (g_str_has_prefix(content->str, "\xef\xbb\xbf"))
        g_string_erase(content, 0, 3);
    return TRUE;
}

/* Empties OpenSSL's error queue. */
static bool lacked_an_algorithm(void)
{
    bool lacked = false;

    for (unsigned long code = ERR_get_error(); code != 0; code = ERR_get_error()) {
        int reason = ERR_GET_REASON(code);
        lacked |= ERR_GET_LIB(code) == ERR_LIB_EVP &&
                  (reason == ERR_R_UNSUPPORTED || reason == EVP_R_UNSUPPORTED_CIPHER ||
                   reason == EVP_R_UNSUPPORTED_PRF || reason == EVP_R_UNKNOWN_PBE_ALGORITHM);
        lacked |= ERR_GET_LIB(code) == ERR_LIB_PEM && reason == PEM_R_UNSUPPORTED_ENCRYPTION;
        lacked |= ERR_GET_LIB(code) == ERR_LIB_PKCS12 && reason == PKCS12_R_UNKNOWN_DIGEST_ALGORITHM;
    }
    return lacked;
}

/* After a failure to decrypt. `password_fits` if the file's MAC has shown the password to be right. */
static gboolean fail_to_open(const HgKeystore *store, bool password_fits, GError **error)
{
    if (lacked_an_algorithm())
        return hg_keystore_fail(
            store, error, "it is sealed in a way that this OpenSSL cannot open. Export it again, as PEM");
    if (password_fits)
        return hg_keystore_fail(store, error,
                                "its PKCS#12 content cannot be decrypted. Give the key the same password as "
                                "the file, or export both as PEM");
    if (!store->password_path)
        return hg_keystore_fail(
            store, error, "it needs a password. Put that in a file, and name the file with %s-password-file",
            store->side);
    return hg_keystore_fail(store, error, "the password in %s (%s-password-file) is wrong",
                            store->password_path, store->side);
}

/* OpenSSL loads such keys, but none of its default ciphers can use them. */
static gboolean check_key_type(const HgKeystore *store, int type, GError **error)
{
    return (type != EVP_PKEY_DSA && type != EVP_PKEY_DH && type != EVP_PKEY_DHX) ||
           hg_keystore_fail(store, error,
                            "its key is of the type %s, which TLS no longer uses. Make an RSA or EC key",
                            type == EVP_PKEY_DSA ? "DSA" : "DH");
}

static gboolean fail_on_key(const HgKeystore *store, GError **error)
{
    return hg_keystore_fail(store, error, "its private key is damaged (%s)", hg_openssl_reason());
}

/* Succeeds, and leaves the store without a key, if `der` has the form of none. */
static gboolean read_der_key(HgKeystore *store, const unsigned char *der, long len, const char *password,
                             GError **error)
{
    g_autoptr(X509_SIG) sealed = d2i_X509_SIG(NULL, &(const unsigned char *){der}, len);
    g_autoptr(PKCS8_PRIV_KEY_INFO) key =
        sealed ? PKCS8_decrypt(sealed, password, -1)
               : d2i_PKCS8_PRIV_KEY_INFO(NULL, &(const unsigned char *){der}, len);
    const ASN1_OBJECT *type = NULL;

    if (!key && sealed)
        return fail_to_open(store, false, error);
    if (!key) {
        store->key = d2i_AutoPrivateKey(NULL, &der, len);
        return TRUE;
    }
    /* Decoding a DSA or DH key raises one of its numbers to the power of another, however long they are. */
    PKCS8_pkey_get0(&type, NULL, NULL, NULL, key);
    if (!check_key_type(store, EVP_PKEY_type(OBJ_obj2nid(type)), error))
        return FALSE;
    store->key = EVP_PKCS82PKEY(key);
    return store->key || fail_on_key(store, error);
}

static gboolean read_pem(HgKeystore *store, const Secret *content, const char *password, GError **error)
{
    g_autoptr(BIO) in = BIO_new_mem_buf(content->str, (int)content->len);
    unsigned char *der = NULL;
    long len = 0;

    for (X509 *certificate; (certificate = PEM_read_bio_X509_AUX(in, NULL, NULL, (void *)password));)
        sk_X509_push(store->certificates, certificate);
    if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE)
        return hg_keystore_fail(store, error, "its PEM text is damaged (%s)", hg_openssl_reason());
    if (!store->wants_key || !strstr(content->str, "PRIVATE KEY-----"))
        return TRUE;

    ERR_clear_error();
    BIO_reset(in);
    gboolean failed =
        PEM_bytes_read_bio_secmem(&der, &len, NULL, PEM_STRING_EVP_PKEY, in, NULL, (void *)password) &&
        !read_der_key(store, der, len, password, error);
    OPENSSL_secure_clear_free(der, (size_t)len);
    if (failed || store->key)
        return !failed;
    /* PEM's own encryption has no check, so a wrong password may yield bytes that are merely no key. */
    return strstr(content->str, "4,ENCRYPTED") ? fail_to_open(store, false, error)
                                               : fail_on_key(store, error);
}

/* OSSL_STORE makes the same call, but always opens the key, and takes no password for a file with no MAC. */
static gboolean read_pkcs12(HgKeystore *store, PKCS12 *archive, const char *password, GError **error)
{
    bool has_mac = PKCS12_mac_present(archive);

    /* OpenSSL 3.0 uses a password only once a MAC has confirmed it. */
    if (!has_mac)
        PKCS12_set_mac(archive, password, -1, NULL, 0, 1, NULL);
    return PKCS12_parse(archive, password, store->wants_key ? &store->key : NULL, NULL,
                        &store->certificates) ||
           fail_to_open(
               store, has_mac && ERR_GET_REASON(ERR_peek_last_error()) != PKCS12_R_MAC_VERIFY_FAILURE, error);
}

static gboolean read_der(HgKeystore *store, const Secret *content, const char *password, GError **error)
{
    const unsigned char *der = (const unsigned char *)content->str;
    long len = (long)content->len;

    g_autoptr(PKCS12) archive = d2i_PKCS12(NULL, &(const unsigned char *){der}, len);
    if (archive)
        return read_pkcs12(store, archive, *password ? password : NULL, error);
    X509 *certificate = d2i_X509(NULL, &(const unsigned char *){der}, len);
    if (certificate)
        return sk_X509_push(store->certificates, certificate) > 0;
    if (g_str_has_prefix(content->str, "\xfe\xed\xfe\xed") ||
        g_str_has_prefix(content->str, "\xce\xce\xce\xce"))
        return hg_keystore_fail(
            store, error,
            "it is a Java keystore. Convert it with keytool -importkeystore -deststoretype pkcs12");
    return read_der_key(store, der, len, password, error) &&
           (store->key ||
            hg_keystore_fail(store, error, len > 0 ? "it is neither PEM nor PKCS#12" : "it is empty"));
}

/* Forgets any earlier attempt. */
static gboolean read_content(HgKeystore *store, const Secret *content, const char *password, GError **error)
{
    g_clear_error(error);
    hg_keystore_clear(store);
    store->certificates = sk_X509_new_null();
    ERR_clear_error();
    gboolean done = strstr(content->str, "-----BEGIN ") ? read_pem(store, content, password, error)
                                                        : read_der(store, content, password, error);
    return done && (!store->key || check_key_type(store, EVP_PKEY_get_base_id(store->key), error));
}

gboolean hg_keystore_read(HgKeystore *store, GError **error)
{
    HgKeystore password_file = {
        .path = store->password_path, .side = store->side, .setting = "password-file"};
    g_autoptr(Secret) content = g_string_new(NULL);
    g_autoptr(Secret) password = g_string_new(NULL);

    if (!read_file(store, content, error) ||
        (password_file.path && !read_file(&password_file, password, error)))
        return FALSE;
    g_string_truncate(password, strcspn(password->str, "\r\n"));

    /* Older tools seal with RC2 or DES, which OpenSSL keeps in a provider of its own. */
    OSSL_PROVIDER *legacy = OSSL_PROVIDER_try_load(NULL, "legacy", 1);
    /* A password is taken as it stands, and else without the spaces round it. */
    gboolean done = read_content(store, content, password->str, error) ||
                    (strlen(g_strstrip(password->str)) < password->len &&
                     read_content(store, content, password->str, error));
    if (legacy)
        OSSL_PROVIDER_unload(legacy);
    ERR_clear_error();
    return done;
}

void hg_keystore_clear(HgKeystore *store)
{
    sk_X509_pop_free(store->certificates, X509_free);
    store->certificates = NULL;
    g_clear_pointer(&store->key, EVP_PKEY_free);
}
