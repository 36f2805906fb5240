/* What a Kerberos peer sends: a handshake's messages, a ticket, an offer, and tokens. MIT's library is not
 * under test, and no input could pass its checks, so here a token is a byte that says whether it is
 * encrypted, and the content. */
#include "net/kerberos/login.h"
#include "tests/fuzz/support.h"
#include "thrift/transport/sasl.h"

#include <fcntl.h>
#include <gssapi/gssapi_ext.h>
#include <stdlib.h>

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, readability-non-const-parameter) */
#pragma GCC diagnostic ignored "-Wunused-parameter"

OM_uint32 gss_acquire_cred(OM_uint32 *minor, gss_name_t name, OM_uint32 time, gss_OID_set mechanisms,
                           gss_cred_usage_t usage, gss_cred_id_t *credential, gss_OID_set *actual,
                           OM_uint32 *left)
{
    return GSS_S_COMPLETE;
}

OM_uint32 gss_init_sec_context(OM_uint32 *minor, gss_cred_id_t credential, gss_ctx_id_t *id,
                               gss_name_t target, gss_OID mechanism, OM_uint32 flags, OM_uint32 time,
                               gss_channel_bindings_t bindings, gss_buffer_t input, gss_OID *actual,
                               gss_buffer_t output, OM_uint32 *granted, OM_uint32 *left)
{
    return input ? GSS_S_COMPLETE : GSS_S_CONTINUE_NEEDED;
}

OM_uint32 gss_wrap_size_limit(OM_uint32 *minor, gss_ctx_id_t id, int encrypted, gss_qop_t quality,
                              OM_uint32 max_token, OM_uint32 *capacity)
{
    *capacity = max_token ? max_token - 1 : 0;
    return GSS_S_COMPLETE;
}

OM_uint32 gss_wrap(OM_uint32 *minor, gss_ctx_id_t id, int encrypted, gss_qop_t quality, gss_buffer_t input,
                   int *was_encrypted, gss_buffer_t output)
{
    char *token = malloc(input->length + 1);

    token[0] = (char)encrypted;
    memcpy(token + 1, input->value, input->length);
    *output = (gss_buffer_desc){input->length + 1, token};
    return GSS_S_COMPLETE;
}

OM_uint32 gss_unwrap_iov(OM_uint32 *minor, gss_ctx_id_t id, int *was_encrypted, gss_qop_t *quality,
                         gss_iov_buffer_desc *parts, int count)
{
    uint8_t *token = parts[0].buffer.value;

    if (parts[0].buffer.length == 0 || token[0] > 1)
        return GSS_S_BAD_SIG;
    *was_encrypted = token[0];
    parts[1].buffer = (gss_buffer_desc){parts[0].buffer.length - 1, token + 1};
    return GSS_S_COMPLETE;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name, readability-non-const-parameter) */

static HgKerberos *new_session(void)
{
    HgTicket ticket = {.principal = (char *)"hive/_HOST@LAKE.TEST", .host = (char *)"hms"};

    hg_ticket_fetching.work(&ticket);
    return ticket.as_client;
}

static void assert_within(HgSlice part, HgSlice whole)
{
    g_assert_true(part.data >= whole.data && part.data + part.len <= whole.data + whole.len);
}

static void check_token(HgSlice bytes)
{
    g_autofree char *exact = g_memdup2(bytes.data, bytes.len);
    HgSlice token = {exact, bytes.len};
    HgKerberosRequest request = hg_identity_kerberos_request(token);

    g_assert_cmpuint(hg_identity_kerberos_offer(token) & ~HG_PROTECTIONS, ==, 0);
    if (request.bytes.data) {
        assert_within(request.bytes, token);
        assert_within(request.ticket, request.bytes);
    }
}

static void check_messages(HgSlice input)
{
    for (HgSaslMessage message; hg_sasl_message_parse(input, &message) == HG_SASL_FOUND;
         input = hg_slice_after(input, message.bytes.len)) {
        g_autoptr(GByteArray) again = g_byte_array_new();
        hg_sasl_message_append(again, message.status, message.payload);
        g_assert_true(hg_slice_equal(hg_slice_of_array(again), message.bytes));
        check_token(message.payload);
    }
}

static void check_login(HgSlice input, unsigned offer, HgBudget *budget)
{
    static struct event_base *base;
    HgConnection connection;
    g_autoptr(GError) error = NULL;

    if (!base)
        base = event_base_new();
    hg_connection_init(&connection, NULL, NULL);
    hg_connection_open(&connection, base, open("/dev/null", O_WRONLY | O_CLOEXEC));
    connection.input = input;
    HgLogin login = {new_session(), offer, .choice.protections = hg_protection_strongest(offer)};
    if (hg_login_continue(&login, &connection, budget, &error))
        g_assert_true(!connection.seal == (login.choice.protections == HG_PROTECTION_AUTH));
    if (error)
        fuzz_assert_printable(hg_slice_of(error->message));
    hg_login_clear(&login);
    hg_connection_close(&connection);
}

typedef struct {
    GByteArray *taken;
    size_t step;
} Socket;

static size_t take_some(void *owner, HgSlice bytes)
{
    const Socket *socket = owner;

    hg_bytes_append(socket->taken, hg_slice_up_to(bytes, socket->step));
    return MIN(bytes.len, socket->step);
}

/* The frames in `tokens`, which arrive `step` bytes at a time. */
static GByteArray *unseal(HgSlice tokens, size_t step, size_t room, HgBudget *budget)
{
    HgSeal *seal = hg_seal_new(new_session(), true, 0, budget, &(HgSealHooks){0});
    GByteArray *frames = g_byte_array_new();
    g_autofree char *out = g_malloc(room);

    while (!hg_seal_problem(seal) && (tokens.len > 0 || !hg_seal_wants_bytes(seal))) {
        if (hg_seal_wants_bytes(seal)) {
            hg_seal_feed(seal, hg_slice_up_to(tokens, step));
            tokens = hg_slice_after(tokens, MIN(step, tokens.len));
        }
        hg_bytes_append(frames, (HgSlice){out, hg_seal_read(seal, out, room)});
    }
    hg_seal_free(seal);
    return frames;
}

static GByteArray *seal_frames(HgSlice frames, size_t step, uint32_t max_token, HgBudget *budget)
{
    Socket socket = {g_byte_array_new(), step};
    HgSeal *seal = hg_seal_new(new_session(), true, max_token, budget,
                               &(HgSealHooks){.write = take_some, .owner = &socket});

    while (frames.len > 0)
        frames = hg_slice_after(frames, hg_seal_write(seal, hg_slice_up_to(frames, 2 * step)));
    hg_seal_free(seal);
    return socket.taken;
}

/* Takes `frames`, and leaves their payloads. */
static GByteArray *content_of(GByteArray *frames)
{
    GByteArray *content = g_byte_array_new();

    for (HgSlice rest = hg_slice_of_array(frames); rest.len >= sizeof(uint32_t);) {
        uint32_t length = 0;
        memcpy(&length, rest.data, sizeof length);
        length = GUINT32_FROM_BE(length);
        g_assert_cmpuint(sizeof length + length, <=, rest.len);
        hg_bytes_append(content, (HgSlice){rest.data + sizeof length, length});
        rest = hg_slice_after(rest, sizeof length + length);
    }
    g_byte_array_unref(frames);
    return content;
}

static void check_seal(HgSlice tokens, uint8_t step, uint8_t size, HgBudget *budget)
{
    GByteArray *frames = unseal(tokens, SIZE_MAX, HG_CONNECTION_READ_MAX, budget);
    g_autoptr(GByteArray) resealed = seal_frames(hg_slice_of_array(frames), step + 1U, size, budget);
    g_autoptr(GByteArray) whole = content_of(frames);
    g_autoptr(GByteArray) split = content_of(unseal(tokens, step + 1U, size + 5U, budget));
    g_autoptr(GByteArray) again = content_of(unseal(hg_slice_of_array(resealed), SIZE_MAX, 4096, budget));

    g_assert_true(hg_slice_equal(hg_slice_of_array(whole), hg_slice_of_array(split)));
    g_assert_true(hg_slice_equal(hg_slice_of_array(whole), hg_slice_of_array(again)));
}

/* Two bytes of options, then what the peer sends. No input has a token that needs another thread. */
void fuzz_one(HgSlice input)
{
    HgBudget budget = {.max_held = 1024};
    uint8_t first = fuzz_next_byte(&input);
    uint8_t second = fuzz_next_byte(&input);

    if (input.len == 0)
        return;
    check_token(input);
    check_messages(input);
    check_login(input, first & HG_PROTECTIONS, &budget);
    check_seal(input, first, second, &budget);
    g_assert_cmpuint(budget.sealed, ==, 0);
}
