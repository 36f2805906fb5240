#include "rules/observer.h"

#include "tests/unit/support/builders.h"
#include "thrift/hive/reply.h"
#include "thrift/transport/tap.h"

typedef struct {
    HgBudget budget;
    HgEngine *engine;
    HgObserver *observer;
    GString *records; /* a line for each: table, rule and outcome */
} Scene;

static void note_record(const HgRecord *record, void *data)
{
    g_string_append_printf(data, "%.*s %s %s%s\n", (int)record->table.len, record->table.data,
                           hg_rule_name(record->rule), hg_outcome_name(record->outcome),
                           record->delivered ? "" : " undelivered");
}

static int set_up(void **state)
{
    Scene *scene = g_new0(Scene, 1);
    g_autoptr(HgPolicy) policy = hg_policy_new();
    g_autoptr(HgCaller) caller = hg_caller_new(&(HgAddress){0}, 1);
    scene->budget = (HgBudget){.max_message = 4096, .max_held = 65536, .max_depth = 64};
    scene->records = g_string_new(NULL);
    scene->engine =
        hg_engine_new(policy, true, &(HgEngineHooks){.record = note_record, .data = scene->records});
    scene->observer = hg_observer_new(scene->engine, hg_wire_new(&scene->budget), caller, &(HgWitness){0});
    *state = scene;
    return 0;
}

static int tear_down(void **state)
{
    g_autofree Scene *scene = *state;
    hg_observer_free(scene->observer);
    assert_int_equal(hg_engine_stats(scene->engine).calls, 0);
    hg_engine_free(scene->engine);
    assert_int_equal(scene->budget.buffered, 0);
    g_string_free(scene->records, TRUE);
    return 0;
}

/* Feeds a message a byte at a time, and releases it. Returns false if the observer lost the thread. */
static bool feed(Scene *scene, HgDirection direction, GBytes *message)
{
    HgSlice bytes = hg_slice_of_bytes(message);
    bool followed = true;
    for (size_t i = 0; i < bytes.len; i++)
        followed = hg_tap_feed(scene->observer->tap, direction, (HgSlice){bytes.data + i, 1}) && followed;
    g_bytes_unref(message);
    return followed;
}

static bool send_empty(Scene *scene, HgMessageType type, const char *method)
{
    g_auto(HgWriter) writer = hg_writer_new_message(HG_PROTOCOL_BINARY, type, hg_slice_of(method), 0);
    hg_write_struct(&writer);
    hg_write_end(&writer);
    bool is_call = type == HG_MESSAGE_CALL || type == HG_MESSAGE_ONEWAY;
    return feed(scene, is_call ? HG_TO_SERVER : HG_TO_CLIENT, hg_writer_finish(&writer));
}

static void send_drop(Scene *scene, const char *table)
{
    assert_true(
        feed(scene, HG_TO_SERVER, test_call(HG_PROTOCOL_BINARY, "drop_table", TEST_STRINGS("db", table))));
}

static void answer_drop(Scene *scene, bool success)
{
    g_auto(HgMessage) call =
        test_decode_call(test_call(HG_PROTOCOL_BINARY, "drop_table", TEST_STRINGS("db", "t")));
    assert_true(feed(scene, HG_TO_CLIENT,
                     success ? hg_reply_success(&call.header) : test_exception_reply(&call.header, 1, "no")));
}

static void pipelined_calls_each_get_their_own_reply(void **state)
{
    Scene *scene = *state;
    send_drop(scene, "a");
    send_drop(scene, "b");
    answer_drop(scene, false);
    assert_false(hg_tap_at_rest(scene->observer->tap));
    scene->observer->delivery = HG_CLIENT_GONE;
    answer_drop(scene, true);
    assert_true(hg_tap_at_rest(scene->observer->tap));
    assert_string_equal(scene->records->str, "a plain failed\nb plain applied undelivered\n");
}

static void a_call_that_is_never_answered_takes_no_reply(void **state)
{
    Scene *scene = *state;
    assert_true(send_empty(scene, HG_MESSAGE_CALL, "reinitialize"));
    assert_true(hg_tap_at_rest(scene->observer->tap));
    send_drop(scene, "a");
    answer_drop(scene, true);
    assert_string_equal(scene->records->str, "a plain applied\n");
}

static void an_unknown_one_way_call_may_be_answered_or_not(void **state)
{
    Scene *scene = *state;
    assert_true(send_empty(scene, HG_MESSAGE_ONEWAY, "vendor_ping"));
    assert_true(send_empty(scene, HG_MESSAGE_ONEWAY, "vendor_poke"));
    send_drop(scene, "a");
    assert_true(send_empty(scene, HG_MESSAGE_EXCEPTION, "vendor_poke"));
    answer_drop(scene, true);
    assert_true(hg_tap_at_rest(scene->observer->tap));
    assert_string_equal(scene->records->str, "a plain applied\n");
}

static void endless_one_way_calls_are_not_kept(void **state)
{
    Scene *scene = *state;
    for (int i = 0; i < 3 * HG_TAP_MAX_CALLS; i++)
        assert_true(send_empty(scene, HG_MESSAGE_ONEWAY, "vendor_ping"));
    assert_int_equal(hg_engine_stats(scene->engine).calls, HG_TAP_MAX_CALLS);
}

static void a_client_that_never_waits_is_given_up(void **state)
{
    Scene *scene = *state;
    for (int i = 0; i < HG_TAP_MAX_CALLS; i++)
        assert_true(send_empty(scene, HG_MESSAGE_CALL, "get_all_databases"));
    assert_false(send_empty(scene, HG_MESSAGE_CALL, "get_all_databases"));
    assert_string_equal(hg_tap_problem(scene->observer->tap), "more than 1024 calls are unanswered");
    assert_int_equal(hg_engine_stats(scene->engine).calls, 0);
}

static void an_alter_too_big_to_hold_is_unchecked(void **state)
{
    Scene *scene = *state;
    g_autofree char *big = g_strnfill(2 * scene->budget.max_message, 'x');
    g_autoptr(HgTable) table = test_table(&(TestTable){.parameters = TEST_STRINGS("comment", big)});
    assert_true(feed(scene, HG_TO_SERVER, test_alter(&(TestAlter){.table = table, .method = "alter_table"})));
    assert_int_equal(scene->budget.buffered, 0);
    assert_true(send_empty(scene, HG_MESSAGE_REPLY, "alter_table"));
    assert_string_equal(scene->records->str, "t unchecked applied\n");
}

static void bad_bytes_are_reported_once_and_leave_the_outcome_unknown(void **state)
{
    Scene *scene = *state;
    send_drop(scene, "a");
    assert_false(hg_tap_feed(scene->observer->tap, HG_TO_SERVER, HG_LITERAL("\xff\xff\xff\xff nonsense")));
    assert_true(hg_tap_feed(scene->observer->tap, HG_TO_SERVER, HG_LITERAL("more of it")));
    assert_false(hg_tap_at_rest(scene->observer->tap));
    assert_true(g_str_has_prefix(scene->records->str, "a plain unknown"));
}

static void a_reply_to_another_call_is_not_believed(void **state)
{
    Scene *scene = *state;
    send_drop(scene, "a");
    assert_false(send_empty(scene, HG_MESSAGE_REPLY, "unlock"));
    assert_string_equal(hg_tap_problem(scene->observer->tap),
                        "the server sent a reply to unlock that was not due");
    assert_true(g_str_has_prefix(scene->records->str, "a plain unknown"));
}

#define SCENE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(pipelined_calls_each_get_their_own_reply),
        SCENE(a_call_that_is_never_answered_takes_no_reply),
        SCENE(an_unknown_one_way_call_may_be_answered_or_not),
        SCENE(endless_one_way_calls_are_not_kept),
        SCENE(a_client_that_never_waits_is_given_up),
        SCENE(an_alter_too_big_to_hold_is_unchecked),
        SCENE(bad_bytes_are_reported_once_and_leave_the_outcome_unknown),
        SCENE(a_reply_to_another_call_is_not_believed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
