/* The ledger's limits, the policy, and the calls that need no judging. */
#include "tests/unit/rules/rig.h"

#include "rules/locks.h"
#include "thrift/hive/reply.h"

static void limit_ledger(size_t bytes, unsigned states)
{
    rig.policy->ledger_size = bytes;
    rig.policy->ledger_states = states;
    hg_engine_set_policy(rig.engine, rig.policy);
}

static void use_one_connection(void)
{
    rig.caller = hg_caller_new(&(HgAddress){0}, 1);
}

TEST(the_ledger_stays_within_its_size_and_keeps_what_is_in_use)
{
    limit_ledger(32 << 10, 32);
    const HgTable *copy = copy_overtaken_by_a_commit();
    for (int i = 0; i < 200; i++) {
        create(named(iceberg("N1", NULL), text("other%d", i)));
        read_table();
        assert_in_range(hg_engine_stats(rig.engine).ledger_bytes, 1, 32 << 10);
    }
    assert_true(hg_engine_stats(rig.engine).ledger_evictions > 150);
    alter(touched(copy, 50));
    assert_record("rewrite stale-pointer applied");
    hg_engine_forget(rig.engine);
    assert_int_equal(hg_engine_stats(rig.engine).ledger_bytes, 0);
}

TEST(a_table_remembers_only_so_many_states)
{
    const HgTable *copy = copy_overtaken_by_a_commit();
    size_t bytes = 0;
    for (int i = 3; i < 99; i++) {
        commit(text("M%d", i), text("M%d", i - 1));
        if (i == 50)
            bytes = hg_engine_stats(rig.engine).ledger_bytes;
    }
    /* Older pointers stay, as hashes. */
    assert_in_range(hg_engine_stats(rig.engine).ledger_bytes, bytes, bytes + (98 - 50) * 128);
    alter(touched(iceberg("M67", "M66"), 50));
    assert_record("rewrite stale-pointer applied");
    assert_lacks(alter(touched(copy, 60))->error, CONFLICT_TEXT);
    assert_record("block stale-pointer refused");
}

TEST(with_no_ledger_commits_pass_and_stale_copies_are_blocked)
{
    for (unsigned states = 0; states < 2; states++) {
        limit_ledger(states ? 0 : 1 << 20, states);
        const HgTable *copy = copy_overtaken_by_a_commit();
        assert_lacks(alter(touched(copy, 50))->error, CONFLICT_TEXT);
        assert_true(alter(touched(read_table(), 60))->success);
        assert_true(call("committer", commit_call("M2", "M1", true))->success);
        assert_pointer("M2");
        assert_int_equal(hg_engine_stats(rig.engine).ledger_tables, 0);
    }
}

TEST(a_list_of_tables_teaches_the_ledger_too)
{
    model_store(&rig.server, iceberg("M1", NULL));
    const HgTable *copy = stored();
    HgWriter writer = test_begin_call(HG_PROTOCOL_BINARY, "get_table_objects_by_name");
    hg_write_string_field(&writer, 1, HG_LITERAL("db"));
    hg_write_field(&writer, 2, HG_TYPE_LIST);
    hg_write_list(&writer, HG_TYPE_STRING, 1);
    hg_write_string(&writer, HG_LITERAL("T"));
    rig.server.lacks = TEST_STRINGS("get_table_objects_by_name");
    assert_true(call("reader", test_finish(&writer))->success);
    model_store(&rig.server, iceberg("M2", "M1"));
    alter(touched(copy, 50));
    assert_record("rewrite stale-pointer applied");
}

TEST(get_table_is_bridged_and_tried_only_once_a_connection)
{
    use_one_connection();
    create(iceberg("M1", NULL));
    rig.server.lacks = TEST_STRINGS("get_table");
    for (unsigned messages = 2; messages > 0; messages--) {
        const Call *read = call("spark", read_call("t"));
        assert_int_equal(read->messages, messages);
        g_autoptr(GPtrArray) tables = hg_reply_read_tables(&read->reply);
        assert_slice(hg_table_parameter(g_ptr_array_index(tables, 0), HG_KEY_POINTER), "M1");
    }
    assert_string_equal(call("spark", read_call("missing"))->error, "no such table");
}

TEST(a_bridged_read_keeps_its_lock_across_both_calls)
{
    create(iceberg("M1", NULL));
    rig.server.lacks = TEST_STRINGS("get_table");
    Call *read = start("spark", read_call("t"));
    Call *write = run(start("committer", commit_call("M2", "M1", false)));
    serve(read);
    reply(read);
    assert_int_equal(write->state, CALL_WAITING);
    run(read);
    assert_true(run(write)->success);
}

TEST(the_bridge_stays_out_of_shadow_mode_and_gives_up_on_a_server_with_neither_call)
{
    rig.server.lacks = TEST_STRINGS("get_table", "get_table_req");
    assert_true(hg_reply_is_unknown_method(&call("spark", read_call("t"))->reply));
    rig.policy->mode = HG_MODE_SHADOW;
    assert_int_equal(call("spark", read_call("t"))->messages, 1);
}

TEST(the_check_falls_back_on_an_old_server)
{
    use_one_connection();
    rig.server.lacks = TEST_STRINGS("get_table_objects_by_name_req");
    create(iceberg("M1", NULL));
    assert_int_equal(alter(iceberg("M2", "M1"))->messages, 3);
    assert_int_equal(alter(iceberg("M3", "M2"))->messages, 2);
    assert_record("pass commit applied");
}

TEST(dropping_a_partition_is_recorded_with_the_first_user_of_the_connection)
{
    use_one_connection();
    call(NULL, test_call(HG_PROTOCOL_BINARY, "set_ugi", TEST_STRINGS("alice")));
    call(NULL, test_call(HG_PROTOCOL_BINARY, "set_ugi", TEST_STRINGS("mallory")));
    call(NULL, test_call(HG_PROTOCOL_BINARY, "get_all_databases", NULL));
    assert_int_equal(rig.records->len, 0);
    call(NULL, test_call(HG_PROTOCOL_BINARY, "drop_partition_by_name", TEST_STRINGS("db", "t", "day=1")));
    assert_record("pass plain applied");
    assert_string_equal(record(0)->user, "alice");
    assert_string_equal(record(0)->table, "t");
}

TEST(an_alter_with_no_table_is_left_to_the_server)
{
    create(iceberg("M1", NULL));
    call("broken", test_call(HG_PROTOCOL_BINARY, "alter_table", TEST_STRINGS("db", "t")));
    assert_record("pass unchecked failed");
    call("broken", test_call(HG_PROTOCOL_BINARY, "alter_table", NULL));
    assert_record("pass unchecked failed");
}

static void lock_call(const char *method, int16_t id, int64_t number)
{
    HgWriter writer = test_begin_call(HG_PROTOCOL_BINARY, method);
    hg_write_struct_field(&writer, 1);
    hg_write_number_field(&writer, id, HG_TYPE_I64, number);
    if (strcmp(method, "lock") == 0)
        hg_write_string_field(&writer, 3, HG_LITERAL("flink"));
    call(NULL, test_finish(&writer));
}

static void describe_lock(const HgLockInfo *lock, void *data)
{
    g_string_append_printf(data, "%d %s %s %d/%d;", (int)lock->id, text_of(lock->user),
                           lock->acquired ? "held" : "waiting", (int)(lock->age / SECOND),
                           (int)(lock->silence / SECOND));
}

static const char *locks(void)
{
    g_autoptr(GString) all = g_string_new(NULL);
    hg_engine_each_lock(rig.engine, describe_lock, all);
    return text("%s", all->str);
}

TEST(locks_are_shown_until_they_are_released_on_any_connection)
{
    lock_call("lock", 2, 0);
    lock_call("lock", 2, 77);
    lock_call("lock", 2, 77);
    lock_call("check_lock", 1, 1);
    pass_time(9 * SECOND);
    lock_call("heartbeat", 2, 77);
    pass_time(SECOND);
    assert_string_equal(locks(), "1 flink held 10/10;2 flink waiting 10/1;3 flink waiting 10/1;");
    lock_call("commit_txn", 1, 77);
    assert_string_equal(locks(), "1 flink held 10/10;");
    lock_call("unlock", 1, 1);
    assert_string_equal(locks(), "");
}

TEST(past_their_bound_the_most_silent_locks_are_forgotten)
{
    for (int i = 0; i < HG_LOCKS_MAX; i++)
        lock_call("lock", 2, 0);
    lock_call("heartbeat", 1, 1);
    lock_call("lock", 2, 0);
    assert_true(g_str_has_prefix(locks(), "1 flink waiting 0/0;3 flink"));
}

/* A client at 10.0.0.7 locks a new table at M1, and reads it on another connection, which later calls use. */
static int64_t lock_and_read(void)
{
    g_clear_pointer(&rig.caller, hg_caller_unref);
    hg_engine_forget(rig.engine);
    create(iceberg("M1", NULL));
    int64_t lock = take_lock("t");
    rig.caller = connection_from(7);
    read_table();
    return lock;
}

static Call *start_elsewhere(GBytes *bytes)
{
    HgCaller *own = g_steal_pointer(&rig.caller);
    Call *made = start("other", bytes);
    rig.caller = own;
    return made;
}

static unsigned checks_for(GBytes *bytes)
{
    unsigned before = rig.server.checks;
    call("committer", bytes);
    return rig.server.checks - before;
}

#define assert_commit_checks(count) assert_int_equal(checks_for(commit_call("M2", "M1", false)), count)

TEST(a_read_under_the_hive_lock_stands_in_for_a_commits_check)
{
    lock_and_read();
    run(start_elsewhere(read_call("t")));
    run(start_elsewhere(test_create(HG_PROTOCOL_BINARY, named(hive_table(), "other"))));
    pass_time(100 * G_TIME_SPAN_MILLISECOND - 1);
    assert_commit_checks(0);
    assert_record("pass commit applied");
    assert_string_equal(record(0)->stored, "M1");
    assert_int_equal(checks_for(commit_call("M3", "M2", true)), 1);
    read_table();
    assert_int_equal(checks_for(commit_call("M4", "M3", true)), 0);
    assert_pointer("M4");
}

TEST(that_read_must_be_the_last_call_and_have_begun_within_100_ms)
{
    lock_and_read();
    call("committer", test_call(HG_PROTOCOL_BINARY, "get_all_databases", NULL));
    assert_commit_checks(1);

    lock_and_read();
    Call *slow = start("committer", read_call("t"));
    pass_time(100 * G_TIME_SPAN_MILLISECOND);
    run(slow);
    assert_commit_checks(1);
}

TEST(its_address_must_have_had_that_tables_lock_all_the_while)
{
    int64_t lock = lock_and_read();
    HgCaller *reader = g_steal_pointer(&rig.caller);
    release_lock(lock);
    take_lock("t");
    rig.caller = reader;
    assert_commit_checks(1);

    lock = lock_and_read();
    hg_caller_unref(rig.caller);
    rig.caller = connection_from(8);
    read_table();
    assert_commit_checks(1);

    release_lock(lock);
    take_lock("other");
    read_table();
    assert_int_equal(checks_for(commit_call("M3", "M2", false)), 1);
}

TEST(a_query_that_overwrites_another_table_has_no_lock_on_its_input)
{
    const int shared_read = 1;
    const int exclusive = 3;
    create(iceberg("M1", NULL));
    HgWriter writer = test_begin_call(HG_PROTOCOL_BINARY, "lock");
    hg_write_struct_field(&writer, 1);
    hg_write_field(&writer, 1, HG_TYPE_LIST);
    hg_write_list(&writer, HG_TYPE_STRUCT, 2);
    for (int output = 0; output < 2; output++) {
        hg_write_struct(&writer);
        hg_write_number_field(&writer, 1, HG_TYPE_I32, output ? exclusive : shared_read);
        hg_write_string_field(&writer, 3, HG_LITERAL("db"));
        hg_write_string_field(&writer, 4, hg_slice_of(output ? "other" : "t"));
        hg_write_end(&writer);
    }
    call("query", test_finish(&writer));
    lock_call("check_lock", 1, rig.server.last_lock);

    rig.caller = connection_from(7);
    read_table();
    model_store(&rig.server, iceberg("N2", "M1"));
    assert_false(call("committer", commit_call("M2", "M1", false))->success);
    assert_pointer("N2");
}

TEST(a_read_that_began_while_another_guard_could_write_stands_in_for_nothing)
{
    lock_and_read();
    rig.leaderless = true;
    Call *read = start("committer", read_call("t"));
    serve(read);
    model_store(&rig.server, iceberg("N2", "M1"));
    rig.leaderless = false;
    assert_string_equal(pointer_shown(run(read)), "M1");
    assert_false(call("committer", commit_call("M2", "M1", false))->success);
    assert_pointer("N2");
}

TEST(no_write_may_have_overlapped_or_followed_it)
{
    lock_and_read();
    run(start_elsewhere(alter_call(touched(stored(), 50))));
    assert_commit_checks(1);

    lock_and_read();
    Call *read = start("committer", read_call("t"));
    run(start_elsewhere(alter_call(touched(stored(), 60))));
    run(read);
    assert_commit_checks(1);

    lock_and_read();
    run(start_elsewhere(drop_call()));
    assert_commit_checks(1);
    assert_record("block unchecked refused");

    lock_and_read();
    run(start_elsewhere(rename_call("t", named(stored(), "u"))));
    assert_commit_checks(1);

    lock_and_read();
    run(start_elsewhere(test_call(HG_PROTOCOL_BINARY, "drop_database", TEST_STRINGS("db"))));
    assert_commit_checks(1);
}

TEST(a_shadow_write_in_the_server_counts_too)
{
    lock_and_read();
    rig.policy->mode = HG_MODE_SHADOW;
    Call *shadow = start_elsewhere(commit_call("N2", "M1", false));
    rig.policy->mode = HG_MODE_ENFORCE;
    serve(shadow);
    assert_false(call("committer", commit_call("M2", "M1", false))->success);
    assert_pointer("N2");
}

TEST(a_commit_that_has_to_wait_is_checked_afterwards)
{
    lock_and_read();
    Call *read = start_elsewhere(read_call("t"));
    Call *write = start("committer", commit_call("M2", "M1", false));
    assert_int_equal(write->state, CALL_WAITING);
    run(read);
    model_store(&rig.server, iceberg("N2", "M1"));
    assert_false(run(write)->success);
    assert_pointer("N2");

    lock_and_read();
    Call *fork = start_elsewhere(commit_call("F9", "F8", false));
    write = start("committer", commit_call("M2", "M1", false));
    assert_false(run(fork)->success);
    assert_int_equal(write->step, HG_STEP_ASK);
}

TEST(a_read_of_a_table_that_went_back_stands_in_for_nothing)
{
    const HgTable *copy = copy_overtaken_by_a_commit();
    model_store(&rig.server, touched(copy, 50));
    rig.policy->actions[HG_RULE_REGRESSED] = HG_ACTION_AUDIT;
    rig.server.refuses_writes = true;
    run(start("reader", read_call("t")));
    rig.server.refuses_writes = false;
    take_lock("t");
    rig.caller = connection_from(7);
    assert_string_equal(pointer_shown(call("reader", read_call("t"))), "M1");
    assert_false(call("reader", commit_call("N2", "M1", false))->success);
    assert_pointer("M2");
}

TEST(any_other_verdict_rests_on_a_check)
{
    lock_and_read();
    assert_int_equal(checks_for(alter_call(with(stored(), "comment", "new"))), 1);
    assert_record("pass plain applied");
    read_table();
    assert_int_equal(checks_for(commit_call("M3", "M2", false)), 1);
    assert_record("block forked-commit refused");
    read_table();
    rig.policy->actions[HG_RULE_COMMIT] = HG_ACTION_BLOCK;
    assert_commit_checks(1);
}

TEST(the_last_scope_that_matches_the_source_decides)
{
    HgNetwork network;
    HgAddress inside;
    HgAddress outside;
    assert_true(hg_network_parse("10.0.0.0/8", &network));
    assert_true(hg_address_parse_ip("10.1.2.3", &inside));
    assert_true(hg_address_parse_ip("192.0.2.1", &outside));
    HgScope *scope = hg_policy_add_scope(rig.policy);
    *scope = (HgScope){
        .sources = g_array_new(FALSE, FALSE, sizeof network), .has_mode = true, .mode = HG_MODE_SHADOW};
    g_array_append_val(scope->sources, network);
    assert_false(hg_policy_may_enforce(rig.policy, &inside));
    assert_true(hg_policy_may_enforce(rig.policy, &outside));

    *hg_policy_add_scope(rig.policy) =
        (HgScope){.tables = g_strsplit("sales.*", ",", -1), .has_mode = true, .mode = HG_MODE_ENFORCE};
    g_autoptr(HgName) orders = hg_name_new(HG_NO_SLICE, HG_LITERAL("Sales"), HG_LITERAL("orders"));
    g_autoptr(HgName) other = hg_name_new(HG_LITERAL("sales"), HG_LITERAL("db"), HG_LITERAL("t"));
    assert_true(hg_policy_may_enforce(rig.policy, &inside));
    assert_int_equal(hg_policy_mode(rig.policy, orders, &inside), HG_MODE_ENFORCE);
    assert_int_equal(hg_policy_mode(rig.policy, other, &inside), HG_MODE_SHADOW);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(the_ledger_stays_within_its_size_and_keeps_what_is_in_use),
        RIG_TEST(a_table_remembers_only_so_many_states),
        RIG_TEST(with_no_ledger_commits_pass_and_stale_copies_are_blocked),
        RIG_TEST(a_list_of_tables_teaches_the_ledger_too),
        RIG_TEST(get_table_is_bridged_and_tried_only_once_a_connection),
        RIG_TEST(a_bridged_read_keeps_its_lock_across_both_calls),
        RIG_TEST(the_bridge_stays_out_of_shadow_mode_and_gives_up_on_a_server_with_neither_call),
        RIG_TEST(the_check_falls_back_on_an_old_server),
        RIG_TEST(dropping_a_partition_is_recorded_with_the_first_user_of_the_connection),
        RIG_TEST(an_alter_with_no_table_is_left_to_the_server),
        RIG_TEST(locks_are_shown_until_they_are_released_on_any_connection),
        RIG_TEST(past_their_bound_the_most_silent_locks_are_forgotten),
        RIG_TEST(a_read_under_the_hive_lock_stands_in_for_a_commits_check),
        RIG_TEST(that_read_must_be_the_last_call_and_have_begun_within_100_ms),
        RIG_TEST(its_address_must_have_had_that_tables_lock_all_the_while),
        RIG_TEST(a_query_that_overwrites_another_table_has_no_lock_on_its_input),
        RIG_TEST(a_read_that_began_while_another_guard_could_write_stands_in_for_nothing),
        RIG_TEST(no_write_may_have_overlapped_or_followed_it),
        RIG_TEST(a_shadow_write_in_the_server_counts_too),
        RIG_TEST(a_commit_that_has_to_wait_is_checked_afterwards),
        RIG_TEST(a_read_of_a_table_that_went_back_stands_in_for_nothing),
        RIG_TEST(any_other_verdict_rests_on_a_check),
        RIG_TEST(the_last_scope_that_matches_the_source_decides),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
