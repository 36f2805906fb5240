#include "net/kerberos/context.h"

#include "base/text.h"
#include "thrift/transport/sasl.h"

#include <errno.h>
#include <gssapi/gssapi_ext.h>
#include <gssapi/gssapi_krb5.h>
#include <unistd.h>

#define CLIENT_FLAGS                                                                                         \
    (GSS_C_MUTUAL_FLAG | GSS_C_REPLAY_FLAG | GSS_C_SEQUENCE_FLAG | GSS_C_INTEG_FLAG | GSS_C_CONF_FLAG)

/* What Java states. Thrift's peers send more whatever they are told, so the guard takes more too. */
#define STATED_MAX_TOKEN 65536U
#define TERMS_SIZE 4
#define SECONDS_A_DAY 86400U

G_DEFINE_QUARK(hg_kerberos_error, hg_kerberos_error)

struct HgKerberos {
    gss_ctx_id_t id;
    gss_buffer_desc greeting;
    gss_name_t server; /* in a client's part */
    GBytes *client;    /* in the server's part */
};

static gss_buffer_desc buffer_of(HgSlice bytes)
{
    return (gss_buffer_desc){bytes.len, (void *)bytes.data};
}

static HgSlice slice_of(gss_buffer_desc buffer)
{
    return (HgSlice){buffer.value ? buffer.value : "", buffer.length};
}

/* The library's text can hold names from the wire. */
static bool fail(GError **error, HgKerberosError code, HgSlice text)
{
    g_autofree char *shown = hg_text_printable(text);

    g_set_error_literal(error, HG_KERBEROS_ERROR, (int)code, shown);
    return false;
}

/* Whether a call is complete. It takes `minor` by address, since the call in the same list of arguments sets
 * it. A mere remark, such as that a token is a duplicate, is a failure too. */
static bool succeeds(OM_uint32 major, const OM_uint32 *minor, GError **error)
{
    if (major == GSS_S_COMPLETE)
        return true;

    OM_uint32 kind = GSS_ROUTINE_ERROR(major);
    bool minor_tells = kind == GSS_S_FAILURE || kind == GSS_S_NO_CRED || kind == GSS_S_CREDENTIALS_EXPIRED;
    bool replay = *minor == (OM_uint32)KRB5KRB_AP_ERR_REPEAT;
    gss_buffer_desc text = GSS_C_EMPTY_BUFFER;
    OM_uint32 ignored = 0;

    gss_display_status(&ignored, minor_tells ? *minor : major, minor_tells ? GSS_C_MECH_CODE : GSS_C_GSS_CODE,
                       GSS_C_NO_OID, &(OM_uint32){0}, &text);
    fail(error, replay ? HG_KERBEROS_ERROR_REPLAY : HG_KERBEROS_ERROR_FAILED, slice_of(text));
    gss_release_buffer(&ignored, &text);
    return false;
}

static void release_credential(gss_cred_id_t credential)
{
    gss_release_cred(&(OM_uint32){0}, &credential);
}
G_DEFINE_AUTO_CLEANUP_FREE_FUNC(gss_cred_id_t, release_credential, GSS_C_NO_CREDENTIAL)

void hg_kerberos_free(HgKerberos *kerberos)
{
    OM_uint32 ignored = 0;

    gss_delete_sec_context(&ignored, &kerberos->id, GSS_C_NO_BUFFER);
    gss_release_buffer(&ignored, &kerberos->greeting);
    gss_release_name(&ignored, &kerberos->server);
    g_bytes_unref(kerberos->client);
    g_free(kerberos);
}

/* The server's part. The keytab is read anew for each client, so a new key counts at once. */

static gss_cred_id_t open_keytab(const char *keytab, const char *replay_cache, GError **error)
{
    g_autofree char *name = g_strconcat("FILE:", keytab, NULL);
    gss_key_value_element_desc store[] = {{"keytab", name}, {"rcache", replay_cache}};
    gss_cred_id_t keys = GSS_C_NO_CREDENTIAL;
    gss_key_value_set_desc stores = {G_N_ELEMENTS(store), store};
    OM_uint32 minor = 0;

    /* The library says of any file that it cannot open that it is missing or empty. */
    if (access(keytab, R_OK) != 0)
        fail(error, HG_KERBEROS_ERROR_FAILED, hg_slice_of(g_strerror(errno)));
    else if (succeeds(gss_acquire_cred_from(&minor, GSS_C_NO_NAME, GSS_C_INDEFINITE, gss_mech_set_krb5,
                                            GSS_C_ACCEPT, &stores, &keys, NULL, NULL),
                      &minor, error))
        return keys;

    g_autofree char *shown = hg_printable(keytab);
    g_prefix_error(error, "cannot use %s (kerberos-keytab): ", shown);
    return GSS_C_NO_CREDENTIAL;
}

bool hg_kerberos_check_keytab(const char *keytab, GError **error)
{
    g_auto(gss_cred_id_t) keys = open_keytab(keytab, "none:", error);

    return keys != GSS_C_NO_CREDENTIAL;
}

/* A ticket-granting ticket that the client forwards is not even unpacked. */
static bool accept_token(HgTicket *ticket, const char *replay_cache)
{
    GError **error = &ticket->error;
    g_auto(gss_cred_id_t) keys = open_keytab(ticket->keytab, replay_cache, error);
    if (!keys)
        return false;

    HgKerberos *kerberos = ticket->as_server = g_new0(HgKerberos, 1);
    gss_buffer_desc input = buffer_of(hg_slice_of_bytes(ticket->token));
    gss_buffer_desc text = GSS_C_EMPTY_BUFFER;
    gss_name_t client = GSS_C_NO_NAME;
    OM_uint32 minor = 0;

    if (succeeds(gss_accept_sec_context(&minor, &kerberos->id, keys, &input, GSS_C_NO_CHANNEL_BINDINGS,
                                        &client, NULL, &kerberos->greeting, NULL, NULL, NULL),
                 &minor, error) &&
        succeeds(gss_display_name(&minor, client, &text, NULL), &minor, error))
        kerberos->client = g_bytes_new(text.value, text.length);
    g_prefix_error(error, "the client's ticket is not accepted with kerberos-keytab: ");
    gss_release_buffer(&minor, &text);
    gss_release_name(&minor, &client);
    return !*error;
}

static void name_client(void *ticket)
{
    accept_token(ticket, "none:");
}

/* A client's part. */

/* One step of the login, which leaves its token as the greeting. */
static bool initiate(HgKerberos *kerberos, gss_cred_id_t tickets, gss_buffer_t input, GError **error)
{
    OM_uint32 minor = 0;

    gss_release_buffer(&minor, &kerberos->greeting);
    OM_uint32 major =
        gss_init_sec_context(&minor, tickets, &kerberos->id, kerberos->server, gss_mech_krb5, CLIENT_FLAGS, 0,
                             GSS_C_NO_CHANNEL_BINDINGS, input, NULL, &kerberos->greeting, NULL, NULL);
    return (!input && major == GSS_S_CONTINUE_NEEDED) || succeeds(major, &minor, error);
}

static void become_client(HgTicket *ticket, gss_cred_id_t tickets, const char *server, gss_const_OID form)
{
    HgKerberos *kerberos = ticket->as_client = g_new0(HgKerberos, 1);
    gss_buffer_desc text = buffer_of(hg_slice_of(server));
    OM_uint32 minor = 0;

    if (succeeds(gss_import_name(&minor, &text, (gss_OID)form, &kerberos->server), &minor, &ticket->error))
        initiate(kerberos, tickets, GSS_C_NO_BUFFER, &ticket->error);
}

bool hg_kerberos_confirm(HgKerberos *kerberos, HgSlice greeting, GError **error)
{
    gss_buffer_desc input = buffer_of(greeting);

    return initiate(kerberos, GSS_C_NO_CREDENTIAL, &input, error);
}

static void fetch_ticket(void *data)
{
    HgTicket *ticket = data;
    g_autoptr(GString) server = g_string_new(ticket->principal ? ticket->principal : "hive@_HOST");
    gss_const_OID form = ticket->principal ? GSS_KRB5_NT_PRINCIPAL_NAME : GSS_C_NT_HOSTBASED_SERVICE;
    g_auto(gss_cred_id_t) tickets = GSS_C_NO_CREDENTIAL;
    OM_uint32 minor = 0;

    g_string_replace(server, "_HOST", ticket->host, 1);
    if (succeeds(gss_acquire_cred(&minor, GSS_C_NO_NAME, GSS_C_INDEFINITE, gss_mech_set_krb5, GSS_C_INITIATE,
                                  &tickets, NULL, NULL),
                 &minor, &ticket->error))
        become_client(ticket, tickets, server->str, form);
}

/* A ticket cache in memory that holds nothing but one client's ticket for the metastore. GSSAPI can make such
 * a one as a delegated credential, but only for a server that has logged in at the KDC. */
typedef struct {
    krb5_context library;
    krb5_keytab keytab;
    krb5_auth_context check;
    krb5_ticket *ticket;
    krb5_ccache cache;
    char *client;
    char *server;
} Loan;

static void clear_loan(Loan *loan)
{
    if (!loan->library)
        return;
    if (loan->cache)
        krb5_cc_destroy(loan->library, loan->cache);
    if (loan->keytab)
        krb5_kt_close(loan->library, loan->keytab);
    krb5_auth_con_free(loan->library, loan->check);
    krb5_free_ticket(loan->library, loan->ticket);
    krb5_free_unparsed_name(loan->library, loan->client);
    krb5_free_unparsed_name(loan->library, loan->server);
    krb5_free_context(loan->library);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Loan, clear_loan)

static krb5_data data_of(HgSlice bytes)
{
    return (krb5_data){.length = (unsigned)bytes.len, .data = (char *)bytes.data};
}

/* The ticket holds the session's key. Without flags the check leaves out the replay cache, which has just
 * seen this request. */
static krb5_error_code open_ticket(Loan *loan, const char *keytab, HgSlice request)
{
    g_autofree char *name = g_strconcat("FILE:", keytab, NULL);
    krb5_data input = data_of(request);
    krb5_error_code code = krb5_init_context(&loan->library);

    if (!code)
        code = krb5_kt_resolve(loan->library, name, &loan->keytab);
    if (!code)
        code = krb5_auth_con_init(loan->library, &loan->check);
    if (!code)
        code = krb5_auth_con_setflags(loan->library, loan->check, 0);
    return code ? code
                : krb5_rd_req(loan->library, &loan->check, &input, NULL, loan->keytab, NULL, &loan->ticket);
}

static krb5_error_code store_ticket(Loan *loan, HgSlice encoded)
{
    const krb5_enc_tkt_part *content = loan->ticket->enc_part2;
    krb5_creds entry = {.client = content->client,
                        .server = loan->ticket->server,
                        .keyblock = *content->session,
                        .times = content->times,
                        .ticket = data_of(encoded)};
    krb5_error_code code = krb5_cc_new_unique(loan->library, "MEMORY", NULL, &loan->cache);

    /* The server judges the ticket's age. Near its end, the library would ask a KDC for another. */
    entry.times.endtime = (krb5_timestamp)((uint32_t)entry.times.endtime + SECONDS_A_DAY);
    if (!code)
        code = krb5_cc_initialize(loan->library, loan->cache, entry.client);
    if (!code)
        code = krb5_cc_store_cred(loan->library, loan->cache, &entry);
    if (!code)
        code = krb5_unparse_name(loan->library, entry.client, &loan->client);
    return code ? code : krb5_unparse_name(loan->library, entry.server, &loan->server);
}

static void accept_and_borrow(void *data)
{
    HgTicket *ticket = data;
    if (!accept_token(ticket, "dfl:"))
        return;

    g_auto(Loan) loan = {0};
    g_auto(gss_cred_id_t) tickets = GSS_C_NO_CREDENTIAL;
    HgKerberosRequest request = hg_identity_kerberos_request(hg_slice_of_bytes(ticket->token));
    krb5_error_code code =
        request.ticket.data ? open_ticket(&loan, ticket->keytab, request.bytes) : ASN1_BAD_FORMAT;
    OM_uint32 minor = 0;

    if (!code)
        code = store_ticket(&loan, request.ticket);
    if (!code && !hg_slice_equal(hg_slice_of(loan.client), hg_slice_of_bytes(ticket->as_server->client)))
        code = KRB5KRB_AP_ERR_BADMATCH;
    if (code) {
        const char *text = krb5_get_error_message(loan.library, code);
        fail(&ticket->error, HG_KERBEROS_ERROR_FAILED, hg_slice_of(text));
        krb5_free_error_message(loan.library, text);
    } else if (succeeds(gss_krb5_import_cred(&minor, loan.cache, NULL, NULL, &tickets), &minor,
                        &ticket->error)) {
        become_client(ticket, tickets, loan.server, GSS_KRB5_NT_PRINCIPAL_NAME);
    }
}

/* Either part. */

static void free_ticket(void *data)
{
    HgTicket *ticket = data;

    g_free(ticket->keytab);
    g_bytes_unref(ticket->token);
    g_free(ticket->principal);
    g_free(ticket->host);
    g_clear_pointer(&ticket->as_server, hg_kerberos_free);
    g_clear_pointer(&ticket->as_client, hg_kerberos_free);
    g_clear_error(&ticket->error);
    g_free(ticket);
}

const HgJobKind hg_ticket_naming = {name_client, free_ticket, true};
const HgJobKind hg_ticket_accepting = {accept_and_borrow, free_ticket, true};
const HgJobKind hg_ticket_fetching = {fetch_ticket, free_ticket, true};

HgSlice hg_kerberos_greeting(const HgKerberos *kerberos)
{
    return slice_of(kerberos->greeting);
}

GBytes *hg_kerberos_client(const HgKerberos *kerberos)
{
    return kerberos->client;
}

bool hg_kerberos_wrap(HgKerberos *kerberos, bool encrypted, HgSlice content, GByteArray *out, GError **error)
{
    gss_buffer_desc input = buffer_of(content);
    gss_buffer_desc token = GSS_C_EMPTY_BUFFER;
    OM_uint32 minor = 0;

    if (!succeeds(gss_wrap(&minor, kerberos->id, encrypted, GSS_C_QOP_DEFAULT, &input, NULL, &token), &minor,
                  error))
        return false;
    uint32_t length = GUINT32_TO_BE((uint32_t)token.length);
    g_byte_array_append(out, (const guint8 *)&length, sizeof length);
    hg_bytes_append(out, slice_of(token));
    gss_release_buffer(&minor, &token);
    return true;
}

HgSlice hg_kerberos_unwrap(HgKerberos *kerberos, bool encrypted, void *token, size_t len, GError **error)
{
    gss_iov_buffer_desc parts[] = {{GSS_IOV_BUFFER_TYPE_STREAM, {len, token}},
                                   {GSS_IOV_BUFFER_TYPE_DATA, GSS_C_EMPTY_BUFFER}};
    int was_encrypted = 0;
    OM_uint32 minor = 0;

    if (!succeeds(gss_unwrap_iov(&minor, kerberos->id, &was_encrypted, NULL, parts, G_N_ELEMENTS(parts)),
                  &minor, error))
        return HG_NO_SLICE;
    if (was_encrypted || !encrypted)
        return slice_of(parts[1].buffer);
    fail(error, HG_KERBEROS_ERROR_FAILED, HG_LITERAL("it is only signed, and auth-conf was agreed"));
    return HG_NO_SLICE;
}

size_t hg_kerberos_capacity(HgKerberos *kerberos, bool encrypted, uint32_t max_token)
{
    OM_uint32 capacity = 0;

    gss_wrap_size_limit(&(OM_uint32){0}, kerberos->id, encrypted, GSS_C_QOP_DEFAULT, max_token, &capacity);
    return capacity;
}

bool hg_kerberos_state_terms(HgKerberos *kerberos, unsigned protections, GBytes *user, GByteArray *out,
                             GError **error)
{
    g_autoptr(GByteArray) terms = g_byte_array_new();
    uint32_t word = protections << 24 | (protections == HG_PROTECTION_AUTH ? 0 : STATED_MAX_TOKEN);

    g_byte_array_append(terms, (const guint8 *)&(uint32_t){GUINT32_TO_BE(word)}, TERMS_SIZE);
    if (user)
        hg_bytes_append(terms, hg_slice_of_bytes(user));
    g_byte_array_append(out, &(guint8){HG_SASL_OK}, 1);
    return hg_kerberos_wrap(kerberos, false, hg_slice_of_array(terms), out, error);
}

bool hg_kerberos_read_terms(HgKerberos *kerberos, HgSlice payload, HgTerms *terms, GError **error)
{
    g_autofree char *copy = g_memdup2(payload.data, payload.len);
    HgSlice content = hg_kerberos_unwrap(kerberos, false, copy, payload.len, error);
    uint32_t word = 0;

    if (!content.data)
        return false;
    if (content.len < TERMS_SIZE)
        return fail(error, HG_KERBEROS_ERROR_FAILED, HG_LITERAL("the terms of protection are cut short"));
    memcpy(&word, content.data, TERMS_SIZE);
    word = GUINT32_FROM_BE(word);
    content = hg_slice_after(content, TERMS_SIZE);
    *terms = (HgTerms){word >> 24 & HG_PROTECTIONS, word & 0xffffff,
                       content.len ? g_bytes_new(content.data, content.len) : NULL};
    return true;
}
