/* The client on a loop, against a socket whose answers the test writes. */
#include "net/client.h"
#include "net/socket.h"

#include <netinet/in.h>
#include <setjmp.h>
#include <unistd.h>

#include <cmocka.h>

#define CALL HG_LITERAL("\x80\x01\0\x01\0\0\0\x01m\0\0\0\0\0")
#define REPLY(name, body) HG_LITERAL("\x80\x01\0\x02\0\0\0\x01" name "\0\0\0\0" body "\0")
#define LONG_TEXT "\x0b\0\0\0\0\0\x20thirty-two bytes of a reply text"
#define SUCCESS (-1)
#define PENDING (-2)

static const HgDialOptions options = {.timeout = G_TIME_SPAN_HOUR, .timeout_name = "an hour"};

typedef struct {
    struct event_base *base;
    int listener;
    int server; /* the connection that it accepted last */
    HgHost *host;
    HgClient *client;
    int outcome; /* SUCCESS, PENDING or an HgClientError */
} Rig;

static int set_up(void **state)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    Rig *rig = g_new(Rig, 1);

    *rig = (Rig){event_base_new(), socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), -1, .outcome = PENDING};
    assert_int_equal(bind(rig->listener, (struct sockaddr *)&address, sizeof address), 0);
    assert_int_equal(listen(rig->listener, 8), 0);
    rig->host = hg_host_new("127.0.0.1", hg_socket_address(rig->listener).port);
    *state = rig;
    return 0;
}

static int tear_down(void **state)
{
    g_autofree Rig *rig = *state;

    g_clear_pointer(&rig->client, hg_client_free);
    hg_host_unref(rig->host);
    close(rig->server);
    close(rig->listener);
    event_base_free(rig->base);
    return 0;
}

static void on_done(const GError *error, void *rig)
{
    ((Rig *)rig)->outcome = error ? error->code : SUCCESS;
}

static void accept_connection(Rig *rig)
{
    close(rig->server);
    while ((rig->server = accept(rig->listener, NULL, NULL)) < 0)
        event_base_loop(rig->base, EVLOOP_NONBLOCK);
}

/* Returns the first byte of the call that it answers. */
static uint8_t answer(Rig *rig, HgSlice reply)
{
    uint8_t call[64];

    while (recv(rig->server, call, sizeof call, MSG_DONTWAIT) <= 0)
        event_base_loop(rig->base, EVLOOP_NONBLOCK);
    assert_int_equal(write(rig->server, reply.data, reply.len), reply.len);
    return call[0];
}

static void assert_outcome(Rig *rig, int outcome)
{
    while (rig->outcome == PENDING)
        event_base_loop(rig->base, EVLOOP_ONCE);
    assert_int_equal(rig->outcome, outcome);
    rig->outcome = PENDING;
}

static void call_with(Rig *rig, HgClientLimits limits)
{
    rig->client = hg_client_new(rig->base, rig->host, &options, limits, on_done, rig);
    hg_client_call(rig->client, HG_ENVELOPE_NONE, CALL);
    accept_connection(rig);
}

static void a_big_reply_can_be_skipped_and_the_connection_goes_on(void **state)
{
    Rig *rig = *state;

    call_with(rig, (HgClientLimits){G_TIME_SPAN_HOUR, 32, true});
    answer(rig, REPLY("m", LONG_TEXT));
    assert_outcome(rig, SUCCESS);
    assert_false(hg_client_reply(rig->client)->whole);

    hg_client_call(rig->client, HG_ENVELOPE_NONE, CALL);
    answer(rig, REPLY("m", ""));
    assert_outcome(rig, SUCCESS);
    assert_true(hg_client_reply(rig->client)->whole);
}

static void after_a_reply_to_another_call_it_connects_anew(void **state)
{
    Rig *rig = *state;

    call_with(rig, (HgClientLimits){G_TIME_SPAN_HOUR, 1024, false});
    answer(rig, REPLY("x", ""));
    assert_outcome(rig, HG_CLIENT_ERROR_BAD_REPLY);

    hg_client_call(rig->client, HG_ENVELOPE_NONE, CALL);
    accept_connection(rig);
    answer(rig, REPLY("m", ""));
    assert_outcome(rig, SUCCESS);
}

static void a_call_that_is_never_answered_times_out(void **state)
{
    call_with(*state, (HgClientLimits){G_TIME_SPAN_MILLISECOND, 1024, false});
    assert_outcome(*state, HG_CLIENT_ERROR_TIMEOUT);
}

static void a_probe_tries_the_likely_dialect_first_and_then_the_others(void **state)
{
    Rig *rig = *state;
    HgDialect compact = {HG_ENVELOPE_NONE, HG_PROTOCOL_COMPACT};

    rig->client = hg_client_new(rig->base, rig->host, &options, (HgClientLimits){.timeout = G_TIME_SPAN_HOUR},
                                on_done, rig);
    hg_client_probe(rig->client, compact);
    accept_connection(rig);
    assert_int_equal(answer(rig, HG_LITERAL("")), 0x82);
    accept_connection(rig);
    assert_int_equal(answer(rig, REPLY("m", "")), 0x80);
    assert_outcome(rig, SUCCESS);
    assert_int_equal(hg_client_dialect(rig->client).envelope, HG_ENVELOPE_NONE);
    assert_int_equal(hg_client_dialect(rig->client).protocol, HG_PROTOCOL_BINARY);
}

#define CLIENT_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CLIENT_TEST(a_big_reply_can_be_skipped_and_the_connection_goes_on),
        CLIENT_TEST(after_a_reply_to_another_call_it_connects_anew),
        CLIENT_TEST(a_call_that_is_never_answered_times_out),
        CLIENT_TEST(a_probe_tries_the_likely_dialect_first_and_then_the_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
