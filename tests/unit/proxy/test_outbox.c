/* Connections that post their bytes, with the test at the other end of each socket. */
#include "net/connection.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cmocka.h>

#define PAIRS 100

typedef struct {
    HgConnection connection;
    int peer;
    unsigned wakes;
} Pair;

static struct {
    struct event_base *base;
    struct event *other_work;
    HgOutbox *outbox;
    Pair pairs[PAIRS];
    char taken[64 * 1024];
} rig;

static void on_ready(HgConnection *connection, bool readable G_GNUC_UNUSED, void *pair)
{
    ((Pair *)pair)->wakes++;
    hg_connection_flush(connection);
}

static void do_nothing(evutil_socket_t fd G_GNUC_UNUSED, short what G_GNUC_UNUSED, void *data G_GNUC_UNUSED)
{
}

/* As in the middle of a pass, with another socket still to be served. */
static int set_up(void **state G_GNUC_UNUSED)
{
    rig.base = event_base_new();
    rig.outbox = hg_connection_outbox_new(rig.base);
    rig.other_work = event_new(rig.base, -1, 0, do_nothing, NULL);
    event_active(rig.other_work, 0, 0);
    for (Pair *pair = rig.pairs; pair < rig.pairs + PAIRS; pair++) {
        int ends[2];
        assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
        *pair = (Pair){.peer = ends[1]};
        hg_connection_init(&pair->connection, on_ready, pair);
        hg_connection_open(&pair->connection, rig.base, ends[0]);
    }
    return 0;
}

static int tear_down(void **state G_GNUC_UNUSED)
{
    for (Pair *pair = rig.pairs; pair < rig.pairs + PAIRS; pair++) {
        hg_connection_close(&pair->connection);
        close(pair->peer);
    }
    event_free(rig.other_work);
    hg_outbox_free(rig.outbox);
    event_base_free(rig.base);
    return 0;
}

static void post(Pair *pair, const char *text)
{
    hg_connection_post(&pair->connection, rig.outbox, hg_slice_of(text));
}

static void finish_pass(void)
{
    event_base_loop(rig.base, EVLOOP_NONBLOCK);
}

/* What has reached the peer since the last look. */
static const char *arrived(const Pair *pair)
{
    ssize_t got = recv(pair->peer, rig.taken, sizeof rig.taken - 1, 0);

    rig.taken[MAX(got, 0)] = '\0';
    return rig.taken;
}

static void each_peer_has_its_own_bytes_when_the_pass_ends(void **state G_GNUC_UNUSED)
{
    for (int i = 0; i < PAIRS; i++) {
        g_autofree char *text = g_strdup_printf("%*d", i * 100, i);
        post(&rig.pairs[i], text);
    }
    assert_string_equal(arrived(&rig.pairs[PAIRS - 1]), "");
    finish_pass();
    for (int i = 0; i < PAIRS; i++) {
        g_autofree char *text = g_strdup_printf("%*d", i * 100, i);
        assert_string_equal(arrived(&rig.pairs[i]), text);
    }
}

/* Each read brings more than is posted of it, so the scratch buffer runs out before the parcels do. */
static void what_was_read_is_not_overwritten_while_it_waits(void **state G_GNUC_UNUSED)
{
    for (int i = 0; i < PAIRS; i++) {
        char *scratch = memset(hg_outbox_scratch(rig.outbox), '0' + i % 64, HG_CONNECTION_READ_MAX);
        hg_connection_post(&rig.pairs[i].connection, rig.outbox, (HgSlice){scratch + (size_t)i * 500, 100});
    }
    finish_pass();
    for (int i = 0; i < PAIRS; i++) {
        g_autofree char *text = g_strnfill(100, (char)('0' + i % 64));
        assert_string_equal(arrived(&rig.pairs[i]), text);
    }
}

static void a_lone_message_leaves_at_once(void **state G_GNUC_UNUSED)
{
    finish_pass();
    post(rig.pairs, "call");
    assert_string_equal(arrived(rig.pairs), "call");
}

static void a_large_message_holds_no_small_one_up(void **state G_GNUC_UNUSED)
{
    g_autofree char *large = g_strnfill(20000, 'x');

    post(&rig.pairs[0], "small");
    post(&rig.pairs[1], large);
    assert_string_equal(arrived(&rig.pairs[0]), "small");
    assert_string_equal(arrived(&rig.pairs[1]), large);
}

static void nothing_overtakes_what_was_posted(void **state G_GNUC_UNUSED)
{
    post(rig.pairs, "a");
    post(rig.pairs, "b");
    hg_connection_send(&rig.pairs->connection, HG_LITERAL("c"));
    post(rig.pairs, "d");
    hg_connection_shut_write(&rig.pairs->connection);
    assert_string_equal(arrived(rig.pairs), "abcd");
}

static void closing_or_flushing_sends_it(void **state G_GNUC_UNUSED)
{
    post(&rig.pairs[0], "last");
    post(&rig.pairs[1], "next");
    hg_connection_close(&rig.pairs[0].connection);
    hg_connection_flush(&rig.pairs[1].connection);
    assert_string_equal(arrived(&rig.pairs[0]), "last");
    assert_string_equal(arrived(&rig.pairs[1]), "next");
}

static void a_full_socket_gets_it_later(void **state G_GNUC_UNUSED)
{
    size_t stuffed = 0;
    while (send(rig.pairs->connection.fd, "x", 1, 0) == 1)
        stuffed++;
    assert_int_equal(errno, EAGAIN);

    post(rig.pairs, "reply");
    finish_pass();
    assert_true(hg_connection_is_backed_up(&rig.pairs->connection));
    while (stuffed > 0)
        stuffed -= strlen(arrived(rig.pairs));
    finish_pass();
    assert_string_equal(arrived(rig.pairs), "reply");
}

static void the_owner_hears_once_that_it_broke_the_connection(void **state G_GNUC_UNUSED)
{
    post(rig.pairs, "reply");
    shutdown(rig.pairs->peer, SHUT_RDWR);
    finish_pass();
    finish_pass();
    assert_true(rig.pairs->connection.broken);
    assert_int_equal(rig.pairs->wakes, 1);
}

#define OUTBOX_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        OUTBOX_TEST(each_peer_has_its_own_bytes_when_the_pass_ends),
        OUTBOX_TEST(what_was_read_is_not_overwritten_while_it_waits),
        OUTBOX_TEST(a_lone_message_leaves_at_once),
        OUTBOX_TEST(a_large_message_holds_no_small_one_up),
        OUTBOX_TEST(nothing_overtakes_what_was_posted),
        OUTBOX_TEST(closing_or_flushing_sends_it),
        OUTBOX_TEST(a_full_socket_gets_it_later),
        OUTBOX_TEST(the_owner_hears_once_that_it_broke_the_connection),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
