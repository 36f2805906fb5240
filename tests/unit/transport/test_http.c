#include "tests/unit/transport/link.h"

#define POST "POST /metastore HTTP/1.1\r\nHost: hms\r\n"
#define OK "HTTP/1.1 200 OK\r\n"
#define CHUNKED "Transfer-Encoding: chunked\r\n\r\n"
#define LAST_CHUNK HG_LITERAL("0\r\n\r\n")
#define ASKS CLIENT(sized(POST, call("lock")))
#define ASKED "call:lock end "

static HgSlice sized(const char *head, HgSlice body)
{
    return JOIN(text("%sContent-Length: %zu\r\n\r\n", head, body.len), body);
}

static HgSlice chunk(HgSlice bytes)
{
    return JOIN(text("%zx\r\n", bytes.len), bytes, HG_LITERAL("\r\n"));
}

static HgSlice in_two_chunks(const char *head, HgSlice body)
{
    return JOIN(text("%s" CHUNKED, head), chunk(first(body, 6)), chunk(hg_slice_after(body, 6)), LAST_CHUNK);
}

static const char *user_with(const char *headers)
{
    return PLAY("call:lock end", CLIENT(sized(text(POST "%s", headers).data, call("lock"))))->user;
}

static const char *bearer(const char *claims, const char *more)
{
    g_autofree char *encoded = g_base64_encode((const guchar *)claims, strlen(claims));

    g_strdelimit(encoded, "+", '-');
    g_strdelimit(encoded, "/", '_');
    g_strdelimit(encoded, "=", '\0');
    return text("authorization: bearer e30.%s.c2ln\r\n%s", encoded, more).data;
}

static void a_request_leaves_as_it_came(G_GNUC_UNUSED void **state)
{
    HgSlice request =
        JOIN(text(POST "content-length:  %zu \r\nCookie: a\r\n\r\n", call("lock").len), call("lock"));
    Link *link = PLAY(ASKED "reply:lock end call:lock end", CLIENT(request), SERVER(sized(OK, reply("lock"))),
                      CLIENT(request));

    assert_same_bytes(content_of(link->upstream), JOIN(request, request));
    assert_true(hg_wire_at_rest(link->wire, HG_TO_SERVER) && hg_wire_at_rest(link->wire, HG_TO_CLIENT));
}

static void chunked_bodies_are_read_in_both_directions(G_GNUC_UNUSED void **state)
{
    Link *link = PLAY(ASKED "reply:lock end", CLIENT(in_two_chunks(POST, call("lock"))),
                      SERVER(in_two_chunks(OK, reply("lock"))));

    assert_same_bytes(content_of(link->bodies), JOIN(call("lock"), reply("lock")));
    assert_same_bytes(content_of(link->upstream),
                      JOIN(HG_LITERAL(POST CHUNKED), chunk(call("lock")), LAST_CHUNK));
}

static void a_message_ends_only_with_its_last_chunk(G_GNUC_UNUSED void **state)
{
    Link *link = link_new();

    link->streams = true;
    client_sends(
        link, JOIN(HG_LITERAL(POST CHUNKED), chunk(call("lock")), HG_LITERAL("0;note\r\nTrailer: 1\r\n\r")));
    assert_string_equal(link->story->str, "call:lock");
    assert_int_equal(link->upstream->len, 0);
    assert_false(hg_wire_at_rest(link->wire, HG_TO_SERVER));
    client_sends(link, HG_LITERAL("\n"));
    assert_same_bytes(content_of(link->upstream),
                      JOIN(HG_LITERAL(POST CHUNKED), chunk(call("lock")), LAST_CHUNK));
}

/* Feeds a piece of a reply that may be lent, from a buffer that the next read then overwrites. */
static void read_into_shared_buffer(Link *link, HgSlice piece)
{
    static char buffer[1024];
    HgSlice rest = {memcpy(buffer, piece.data, piece.len), piece.len};

    for (HgEvent event = HG_EVENT_HEADER; event != HG_EVENT_MORE;) {
        size_t used = 0;
        event = hg_wire_feed(link->wire, HG_TO_CLIENT, rest, &used);
        assert_int_not_equal(event, HG_EVENT_ERROR);
        rest = hg_slice_after(rest, used);
        if (event == HG_EVENT_HEADER)
            hg_wire_gather(link->wire, HG_TO_CLIENT, HG_GATHER_IF_SMALL);
        if (event == HG_EVENT_END) {
            g_auto(HgMessage) ended = {0};
            hg_wire_take_message(link->wire, HG_TO_CLIENT, &ended);
            assert_same_bytes(hg_message_body(&ended).bytes,
                              hg_slice_after(reply("lock"), ended.header.size));
            g_string_append(link->story, " reply");
        }
    }
    memset(buffer, 0, sizeof buffer);
}

static void a_reply_outlasts_its_read_until_the_last_chunk_has_come(G_GNUC_UNUSED void **state)
{
    HgSlice response = in_two_chunks(OK, reply("lock"));

    for (size_t cut = 1; cut < response.len; cut++) {
        Link *link = link_new();
        client_sends(link, sized(POST, call("lock")));
        read_into_shared_buffer(link, first(response, cut));
        read_into_shared_buffer(link, hg_slice_after(response, cut));
        assert_string_equal(link->story->str, ASKED "reply");
    }
}

static void a_streamed_request_reaches_the_server_intact(G_GNUC_UNUSED void **state)
{
    const HgSlice requests[] = {sized(POST, call("lock")), in_two_chunks(POST, call("lock"))};

    for (size_t i = 0; i < G_N_ELEMENTS(requests); i++) {
        for (size_t cut = 1; cut < requests[i].len; cut++) {
            Link *link = link_new();
            Link *server = link_new();
            link->streams = true;
            client_sends(link, first(requests[i], cut));
            client_sends(link, hg_slice_after(requests[i], cut));
            client_sends(server, content_of(link->upstream));
            assert_same_bytes(content_of(server->bodies), call("lock"));
            if (i == 0)
                assert_same_bytes(content_of(link->upstream), requests[i]);
        }
    }
}

static void the_user_is_the_tokens_subject_or_else_the_header(G_GNUC_UNUSED void **state)
{
    assert_string_equal(user_with("X-Actor-Username:  alice \r\nx-actor-username: bob\r\n"), "alice");
    assert_string_equal(user_with(bearer("{\"a\":{\"sub\":\"x\"},\"sub\":\"c\\u00e9?>?>\"}", "")),
                        "c\xc3\xa9?>?>");
    assert_string_equal(user_with(bearer("{\"sub\":\"carol\"}", "x-actor-username: bob\r\n")), "carol");
    assert_string_equal(user_with(bearer("{\"sub\":7}", "x-actor-username: bob\r\n")), "bob");
    assert_null(user_with(bearer("not json", "")));
    assert_null(user_with("Authorization: Bearer opaque-token\r\nx-actor-username:\r\n"));
    assert_null(user_with("Authorization: Basic YTpi\r\n"));
}

static void each_request_has_its_own_user(G_GNUC_UNUSED void **state)
{
    assert_null(
        PLAY(ASKED "call:lock end", CLIENT(sized(POST "x-actor-username: alice\r\n", call("lock"))), ASKS)
            ->user);
}

static void the_guards_check_has_the_clients_credentials_and_keeps_the_connection(G_GNUC_UNUSED void **state)
{
    Link *link =
        PLAY("call:lock end", CLIENT(sized(POST "Connection: close\r\nAuthorization: x\r\n", call("lock"))));
    HgSlice check = call("get_tables");

    assert_same_bytes(
        wrapped(link, HG_TO_SERVER, check, HG_PART_WHOLE | HG_PART_INTERIM),
        JOIN(
            text(POST "Authorization: x\r\nContent-Length: %zu\r\nConnection: keep-alive\r\n\r\n", check.len),
            check));
    assert_same_bytes(wrapped(link, HG_TO_SERVER, check, HG_PART_WHOLE),
                      sized(POST "Connection: close\r\nAuthorization: x\r\n", check));
}

static void the_guards_answer_is_a_response(G_GNUC_UNUSED void **state)
{
    HgSlice answer = wrapped(PLAY("call:lock end", ASKS), HG_TO_CLIENT, reply("lock"), HG_PART_WHOLE);

    assert_same_bytes(content_of(PLAY(ASKED "reply:lock end", ASKS, SERVER(answer))->bodies),
                      JOIN(call("lock"), reply("lock")));
}

static void another_status_than_200_rejects_the_call(G_GNUC_UNUSED void **state)
{
    const HgSlice rejections[] = {
        sized("HTTP/1.1 401 Unauthorized\r\n", HG_LITERAL("who?")),
        sized("HTTP/1.1 500 Oops\r\nContent-Encoding: gzip\r\n", reply("lock")),
        sized("HTTP/1.1 403 Forbidden\r\n", HG_LITERAL("")),
        in_two_chunks("HTTP/1.1 503 Busy\r\n", HG_LITERAL("come back later")),
        HG_LITERAL("HTTP/1.1 304 Not Modified\r\nContent-Length: 5\r\n\r\n"),
    };

    for (size_t i = 0; i < G_N_ELEMENTS(rejections); i++) {
        Link *link = PLAY(ASKED "rejected:lock end " ASKED "reply:lock end", ASKS, SERVER(rejections[i]),
                          ASKS, SERVER(sized(OK, reply("lock"))));
        assert_same_bytes(content_of(link->bodies), JOIN(call("lock"), call("lock"), reply("lock")));
    }
}

static void a_response_may_last_until_the_close(G_GNUC_UNUSED void **state)
{
    PLAY(ASKED "reply:lock end", ASKS, SERVER(JOIN(HG_LITERAL("HTTP/1.0 200 OK\r\n\r\n"), reply("lock"))));
    PLAY(ASKED "rejected:lock end aside", ASKS, SERVER(HG_LITERAL("HTTP/1.0 502 Bad Gateway\r\n\r\n!")));
}

static void responses_that_answer_no_call_are_only_relayed(G_GNUC_UNUSED void **state)
{
    Turn shutdown = CLIENT(sized(POST, call("shutdown")));

    PLAY(ASKED "aside reply:lock end", ASKS,
         SERVER(JOIN(HG_LITERAL("HTTP/1.1 100 Continue\r\n\r\n"), sized(OK, reply("lock")))));
    PLAY("call:shutdown end aside", shutdown, SERVER(sized(OK, HG_LITERAL(""))));
    PLAY("call:shutdown end aside", shutdown, SERVER(sized("HTTP/1.1 401 No\r\n", HG_LITERAL("!"))));
    PLAY(ASKED "reply:lock end aside", ASKS,
         SERVER(JOIN(sized(OK, reply("lock")), sized("HTTP/1.1 408 Timeout\r\n", HG_LITERAL("")))));
}

static void the_guard_prompts_a_client_that_expects_100_continue(G_GNUC_UNUSED void **state)
{
    HgSlice request = sized(POST "Expect: 100-Continue\r\n", call("lock"));
    Link *link = link_new();

    client_sends(link, first(request, request.len - call("lock").len));
    assert_same_bytes(hg_wire_take_prompt(link->wire), HG_LITERAL("HTTP/1.1 100 Continue\r\n\r\n"));
    assert_null(hg_wire_take_prompt(link->wire).data);
    client_sends(link, call("lock"));
    assert_same_bytes(content_of(link->upstream), sized(POST, call("lock")));
    client_sends(link, request);
    assert_null(hg_wire_take_prompt(link->wire).data);
}

static void a_head_that_could_be_read_in_two_ways_is_refused(G_GNUC_UNUSED void **state)
{
    const struct {
        const char *head;
        const char *problem;
    } cases[] = {
        {POST "Content-Length: 3\r\n" CHUNKED, "more than one header"},
        {POST "Transfer-Encoding: chunked\r\n" CHUNKED, "more than one header"},
        {POST "Content-Length: 3\r\nContent-Length: 4\r\n\r\n", "content-length"},
        {POST "Content-Length: +3\r\n\r\n", "content-length"},
        {POST "Content-Length: 3, 3\r\n\r\n", "content-length"},
        {POST "Content-Length: 99999999999999999999\r\n\r\n", "content-length"},
        {POST "Content-Length:\r\n\r\n", "ontent-"},
        {POST "Content-Length : 3\r\n\r\n", "header"},
        {POST "Transfer-Encoding: gzip, chunked\r\n\r\n", "Transfer-Encoding"},
        {"POST / HTTP/1.0\r\n" CHUNKED, "Transfer-Encoding"},
        {POST "Content-Encoding: gzip\r\n" CHUNKED, "Content-Encoding"},
        {POST "A: b\nContent-Length: 3\r\n\r\n", "CRLF"},
        {POST "A: b\rContent-Length: 3\r\n\r\n", "CRLF"},
        {POST "A: b\r\n Content-Length: 3\r\n\r\n", "folded"},
        {"POST /metastore\r\n\r\n", "neither HTTP/1.0 nor"},
        {POST "\r\n", "its body is empty"},
        {POST CHUNKED "x\r\n", "chunk size"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_problem(PLAY("error", CLIENT(hg_slice_of(cases[i].head))), cases[i].problem);
}

static void a_body_holds_exactly_one_message(G_GNUC_UNUSED void **state)
{
    HgSlice two = JOIN(call("lock"), call("alter_table"));

    assert_problem(PLAY("call:lock error", CLIENT(sized(POST, two))), "goes on after the Thrift message");
    assert_problem(PLAY("call:lock error", CLIENT(JOIN(HG_LITERAL(POST CHUNKED), chunk(call("lock")),
                                                       chunk(call("alter_table"))))),
                   "goes on after");
    assert_problem(PLAY("call:lock error", CLIENT(sized(POST, first(two, 20)))), "ends in the middle");
    assert_problem(
        PLAY(ASKED "reply:lock error", ASKS, SERVER(sized(OK, JOIN(reply("lock"), reply("lock"))))),
        "goes on after");
    assert_problem(PLAY(ASKED "error", ASKS, SERVER(sized(OK, HG_LITERAL("")))), "its body is empty");
}

/* Hive's servlet runs the body of a GET too. */
static void only_a_post_may_follow_a_post(G_GNUC_UNUSED void **state)
{
    Link *link = PLAY(ASKED "error", ASKS, CLIENT(sized("GET /metastore HTTP/1.1\r\n", call("alter_table"))));

    assert_problem(link, "not a POST");
    assert_same_bytes(first(error_reply(link, "why"), 12), HG_LITERAL("HTTP/1.1 400"));
}

static void the_connection_cannot_switch_protocols(G_GNUC_UNUSED void **state)
{
    Turn upgrade = CLIENT(sized(POST "Connection: Upgrade\r\nUpgrade: h2c\r\n", call("lock")));

    PLAY(ASKED "reply:lock end call:lock end", upgrade, SERVER(sized(OK, reply("lock"))), ASKS);
    Link *link = PLAY(ASKED "error", upgrade, SERVER(HG_LITERAL("HTTP/1.1 101 Switching Protocols\r\n\r\n")));
    assert_problem(link, "switches to another protocol");
    assert_same_bytes(first(error_reply(link, "why"), 12), HG_LITERAL("HTTP/1.1 502"));
}

static void heads_and_chunk_framing_have_limits(G_GNUC_UNUSED void **state)
{
    Link *link = link_new();

    client_sends(link, sized(text(POST "Cookie: %s\r\n", repeated('c', 60000).data).data, call("lock")));
    assert_int_equal(client_sends(link, JOIN(HG_LITERAL(POST "Cookie: "), repeated('c', 70000))),
                     HG_EVENT_ERROR);
    assert_string_equal(link->story->str, ASKED "error");
    assert_problem(link, "64 KiB");
    assert_problem(PLAY("error", CLIENT(JOIN(HG_LITERAL(POST CHUNKED "1;"), repeated('x', 300)))),
                   "256 bytes");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LINK_TEST(a_request_leaves_as_it_came),
        LINK_TEST(chunked_bodies_are_read_in_both_directions),
        LINK_TEST(a_message_ends_only_with_its_last_chunk),
        LINK_TEST(a_reply_outlasts_its_read_until_the_last_chunk_has_come),
        LINK_TEST(a_streamed_request_reaches_the_server_intact),
        LINK_TEST(the_user_is_the_tokens_subject_or_else_the_header),
        LINK_TEST(each_request_has_its_own_user),
        LINK_TEST(the_guards_check_has_the_clients_credentials_and_keeps_the_connection),
        LINK_TEST(the_guards_answer_is_a_response),
        LINK_TEST(another_status_than_200_rejects_the_call),
        LINK_TEST(a_response_may_last_until_the_close),
        LINK_TEST(responses_that_answer_no_call_are_only_relayed),
        LINK_TEST(the_guard_prompts_a_client_that_expects_100_continue),
        LINK_TEST(a_head_that_could_be_read_in_two_ways_is_refused),
        LINK_TEST(a_body_holds_exactly_one_message),
        LINK_TEST(only_a_post_may_follow_a_post),
        LINK_TEST(the_connection_cannot_switch_protocols),
        LINK_TEST(heads_and_chunk_framing_have_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
