#include "net/kerberos/login.h"

#include "base/text.h"
#include "thrift/transport/sasl.h"

/* What the server sends next. */
enum {
    DUE_NOTHING,
    DUE_GREETING,
    DUE_OFFER,
    DUE_COMPLETION,
};

void hg_login_clear(HgLogin *login)
{
    g_clear_pointer(&login->kerberos, hg_kerberos_free);
    g_bytes_unref(login->choice.user);
    g_bytes_unref(login->offer.user);
    *login = (HgLogin){0};
}

static bool fail(GError **error, const char *problem)
{
    g_set_error_literal(error, HG_KERBEROS_ERROR, HG_KERBEROS_ERROR_FAILED, problem);
    return false;
}

static bool choose(HgLogin *login, HgSlice payload, GByteArray *out, GError **error)
{
    HgTerms *choice = &login->choice;

    if (!hg_kerberos_read_terms(login->kerberos, payload, &login->offer, error))
        return false;
    unsigned offer = login->offer.protections;
    if (!offer)
        return fail(error, "the server offers no protection that SASL defines");
    if (!login->shown)
        choice->protections = hg_protection_strongest(offer);
    else if (!(offer & choice->protections) ||
             hg_protection_strongest(offer & ~login->shown) > choice->protections)
        return fail(error, "the server's hadoop.rpc.protection has changed. Connect again");
    return hg_kerberos_state_terms(login->kerberos, choice->protections, choice->user, out, error);
}

/* Appends the answer to the server's message, if it has one. */
static bool answer(HgLogin *login, const HgSaslMessage *message, GByteArray *out, GError **error)
{
    if (hg_sasl_is_failure(message->status)) {
        g_autofree char *reason = hg_text_printable(message->payload);
        g_autofree char *problem = g_strconcat("the server refuses it: ", reason, NULL);
        return fail(error, problem);
    }
    if ((message->status == HG_SASL_COMPLETE) != (login->due == DUE_COMPLETION))
        return fail(error, "the server does not keep to the order of the handshake");
    if (login->due == DUE_OFFER)
        return choose(login, message->payload, out, error);
    if (login->due == DUE_COMPLETION)
        return true;
    hg_sasl_message_append(out, HG_SASL_OK, HG_LITERAL(""));
    return hg_kerberos_confirm(login->kerberos, message->payload, error);
}

bool hg_login_continue(HgLogin *login, HgConnection *connection, HgBudget *budget, GError **error)
{
    g_autoptr(GByteArray) out = g_byte_array_new();

    if (login->due == DUE_NOTHING) {
        hg_bytes_append(out, HG_SASL_GSSAPI);
        hg_sasl_message_append(out, HG_SASL_OK, hg_kerberos_greeting(login->kerberos));
        login->due = DUE_GREETING;
    }
    for (; login->due <= DUE_COMPLETION; login->due++) {
        HgSaslMessage message;
        hg_connection_send(connection, hg_slice_of_array(out));
        g_byte_array_set_size(out, 0);
        HgSaslResult result = hg_sasl_message_parse(connection->input, &message);
        if (result == HG_SASL_FOREIGN)
            return fail(error, "the server does not answer in SASL");
        if (result == HG_SASL_PARTIAL || !answer(login, &message, out, error))
            return false;
        hg_connection_consume(connection, message.bytes.len);
    }
    hg_connection_protect(connection, g_steal_pointer(&login->kerberos), login->choice.protections,
                          login->offer.max_token, budget);
    return true;
}
