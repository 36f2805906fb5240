/* Writes that go round the guard, and judging with no checks. */
#include "tests/unit/rules/rig.h"

#include "thrift/hive/check.h"
#include "thrift/hive/edit.h"

#define assert_damage(damaged, held)                                                                         \
    do {                                                                                                     \
        assert_int_equal(hg_engine_stats(rig.engine).damaged_tables, damaged);                               \
        assert_int_equal(hg_engine_stats(rig.engine).held_tables, held);                                     \
    } while (0)

static void regress(void)
{
    model_store(&rig.server, touched(copy_overtaken_by_a_commit(), 50));
}

static const char *read_as(const char *user)
{
    return pointer_shown(call(user, read_call("t")));
}

/* M2 is read for a while, and then somebody sets both pointers back in the database. */
static void hold(void)
{
    const HgTable *copy = copy_overtaken_by_a_commit();
    pass_time(6 * MINUTE);
    read_table();
    model_store(&rig.server, touched(copy, 50));
    assert_string_equal(read_as("reader"), "M1");
    assert_damage(1, 1);
}

TEST(the_first_read_restores_the_commit_and_shows_it)
{
    model_store(&rig.server, with(copy_overtaken_by_a_commit(), "note", "x"));
    assert_string_equal(read_as("reader"), "M2");
    assert_pointer("M2");
    assert_string_equal(record(1)->summary, "alert regressed applied");
    assert_string_equal(record(1)->stored, "M1");
    assert_string_equal(record(1)->lost, "M2");
    assert_record("alert restored applied");
    assert_contains(record(0)->changes, "note");
    assert_damage(0, 0);
    assert_int_equal(call("reader", read_call("t"))->messages, 1);
}

/* Returns a read whose restore is on its way to the server. */
static Call *start_restoring(void)
{
    Call *read = start("reader", read_call("t"));
    while (!hg_slice_has_prefix(hg_header_name(&read->sent.header), "alter_table")) {
        serve(read);
        reply(read);
    }
    return read;
}

TEST(with_compare_and_set_a_restore_expects_the_stale_pointer)
{
    rig.policy->compare_and_set = true;
    regress();
    Call *read = start_restoring();
    g_auto(HgAlter) sent = {0};
    assert_true(hg_call_read_alter(&read->sent, &sent));
    assert_slice(sent.expected.key, HG_KEY_POINTER);
    assert_slice(sent.expected.value, "M1");
    assert_string_equal(pointer_shown(run(read)), "M2");
    assert_record("alert restored applied");
}

TEST(only_a_compare_and_set_keeps_a_restore_from_undoing_a_commit_round_the_guard)
{
    const HgTable *copy = copy_overtaken_by_a_commit();
    for (int compares = 0; compares < 2; compares++) {
        rig.policy->compare_and_set = compares;
        model_store(&rig.server, copy);
        Call *read = start_restoring();
        model_store(&rig.server, iceberg("F2", "M1"));
        run(read);
        assert_pointer(compares ? "F2" : "M2");
        assert_int_equal(count_records("alert restored failed"), compares);
    }
}

TEST(a_list_of_tables_and_a_bridged_read_restore_too)
{
    const HgTable *copy = copy_overtaken_by_a_commit();
    g_autoptr(HgName) name = hg_table_name(copy, NULL);
    model_store(&rig.server, copy);
    GBytes *list = hg_check_call(&(HgHeader){0}, name, HG_CHECK_REQUEST);
    assert_string_equal(pointer_shown(call("reader", list)), "M2");
    model_store(&rig.server, copy);
    rig.server.lacks = TEST_STRINGS("get_table");
    assert_string_equal(read_as("reader"), "M2");
}

TEST(a_read_that_another_restore_overlapped_is_repeated_too)
{
    regress();
    Call *second = start("second", read_call("t"));
    serve(second);
    read_as("first");
    assert_string_equal(pointer_shown(run(second)), "M2");
    assert_int_equal(count_records("alert restored"), 1);
}

TEST(a_user_whose_restore_is_refused_gets_the_reply_and_rests_for_a_minute)
{
    regress();
    rig.server.refuses_writes = true;
    assert_string_equal(read_as("guest"), "M1");
    assert_record("alert restored failed");
    pass_time(MINUTE - 1);
    assert_int_equal(call("guest", read_call("t"))->messages, 1);
    pass_time(1);
    read_as("guest");
    assert_int_equal(count_records("alert restored failed"), 2);
    assert_int_equal(count_records("alert regressed"), 1);
    assert_damage(1, 1);

    rig.server.refuses_writes = false;
    assert_string_equal(read_as("guest"), "M1");
    assert_string_equal(read_as("owner"), "M2");
}

TEST(a_read_that_cannot_get_the_write_lock_is_answered_after_fence_wait)
{
    regress();
    Call *stuck = start("writer", commit_call("M3", "M2", false));
    Call *read = run(start("reader", read_call("t")));
    assert_int_equal(read->state, CALL_WAITING);
    pass_time(2 * SECOND);
    assert_string_equal(pointer_shown(read), "M1");
    assert_int_equal(call("reader", read_call("t"))->messages, 1);
    assert_true(run(stuck)->success);
}

TEST(a_guard_that_may_not_write_restores_nothing)
{
    regress();
    rig.leaderless = true;
    assert_int_equal(call("reader", read_call("t"))->messages, 1);
    rig.leaderless = false;
    assert_string_equal(read_as("reader"), "M2");
}

TEST(a_copy_from_thousands_of_commits_ago_is_known_at_a_small_cost_for_each)
{
    const HgTable *copy = copy_overtaken_by_a_commit();
    for (int i = 3; i <= 1000; i++)
        commit(text("M%d", i), text("M%d", i - 1));
    assert_in_range(hg_engine_stats(rig.engine).ledger_bytes, 1, (64 << 10) + 1000 * 128);
    model_store(&rig.server, copy);
    assert_string_equal(read_as("reader"), "M1000");
    model_store(&rig.server, iceberg("M7", "M999"));
    assert_string_equal(read_as("reader"), "M7");

    pass_time(37 * HOUR);
    read_table();
    assert_in_range(hg_engine_stats(rig.engine).ledger_bytes, 1, 64 << 10);
}

TEST(a_commit_that_went_round_the_guard_is_recorded_and_restored_once_it_was_read)
{
    const HgTable *copy = copy_overtaken_by_a_commit();
    model_store(&rig.server, iceberg("M3", "M2"));
    read_table();
    assert_record("pass bypassed applied");
    assert_string_equal(record(0)->stored, "M2");
    assert_string_equal(record(0)->sent, "M3");
    assert_int_equal(count_findings(), 0);
    model_store(&rig.server, copy);
    assert_string_equal(read_as("reader"), "M3");
    assert_int_equal(count_records("pass bypassed"), 1);
}

TEST(no_write_that_the_guard_saw_or_forgot_counts_as_bypassed)
{
    create(iceberg("M1", NULL));
    Call *failed = start("committer", commit_call("M2", "M1", false));
    serve(failed);
    reply(failed);
    rig.server.refuses_writes = true;
    run(failed);
    rig.server.refuses_writes = false;
    model_store(&rig.server, iceberg("M2", "M1"));
    read_table();
    commit("M3", "M2");
    hg_engine_forget(rig.engine);
    read_table();
    assert_int_equal(count_records("pass bypassed"), 0);
}

TEST(a_reply_that_the_server_may_have_transformed_is_never_written_back)
{
    const HgTable *copy = copy_overtaken_by_a_commit();
    model_store(&rig.server, iceberg("M3", "M2"));
    HgWriter writer = test_begin_call(HG_PROTOCOL_BINARY, "get_table_req");
    hg_write_struct_field(&writer, 1);
    hg_write_string_field(&writer, 1, HG_LITERAL("db"));
    hg_write_string_field(&writer, 2, HG_LITERAL("t"));
    hg_write_field(&writer, 8, HG_TYPE_LIST);
    hg_write_list(&writer, HG_TYPE_STRING, 1);
    hg_write_string(&writer, HG_LITERAL("EXTREAD"));
    call("impala", test_finish(&writer));
    model_store(&rig.server, copy);
    assert_string_equal(read_as("reader"), "M1");
    assert_damage(1, 1);
}

TEST(a_stale_copy_from_a_scope_in_shadow_mode_is_restored)
{
    const HgTable *copy = copy_overtaken_by_a_commit();
    rig.policy->mode = HG_MODE_SHADOW;
    alter(touched(copy, 50));
    assert_string_equal(read_as("reader"), "M1");
    assert_damage(1, 0);
    rig.policy->mode = HG_MODE_ENFORCE;
    assert_string_equal(read_as("reader"), "M2");
}

TEST(a_stale_write_that_the_policy_lets_pass_is_reported_and_stands)
{
    rig.policy->actions[HG_RULE_STALE_POINTER] = HG_ACTION_AUDIT;
    alter(touched(copy_overtaken_by_a_commit(), 50));
    assert_record("alert regressed applied");
    assert_string_equal(read_as("reader"), "M1");
    assert_damage(1, 0);
}

TEST(a_commit_that_nobody_read_is_restored_hours_later_only_over_a_new_access_time)
{
    const HgTable *copy = copy_overtaken_by_a_commit();
    model_store(&rig.server, touched(copy, 50));
    pass_time(35 * HOUR);
    assert_string_equal(read_as("reader"), "M2");

    const HgTable *second = stored();
    commit("M3", "M2");
    pass_time(3 * HOUR);
    model_store(&rig.server, second);
    assert_string_equal(read_as("reader"), "M2");
    model_store(&rig.server, touched(second, 60));
    assert_string_equal(read_as("reader"), "M2");
    assert_damage(1, 1);
}

TEST(past_its_lifetime_a_head_is_not_restored_and_the_table_is_held)
{
    regress();
    pass_time(36 * HOUR + 1);
    call("committer", commit_call("M2b", "M1", false));
    assert_record("block regressed refused");
    assert_pointer("M1");
}

TEST(a_held_table_takes_changes_that_keep_its_pointer_and_no_commit)
{
    hold();
    assert_true(alter(with(stored(), "comment", "new"))->success);
    assert_true(alter(touched(stored(), 60))->success);
    const char *const pointers[][2] = {{"M2b", "M1"}, {"M3", "M2"}, {"M2", "M1"}};
    for (size_t i = 0; i < G_N_ELEMENTS(pointers); i++) {
        const char *error = call("committer", commit_call(pointers[i][0], pointers[i][1], true))->error;
        assert_record("block regressed refused");
        assert_lacks(error, HG_CONFLICT_OPENING);
        assert_contains(error, "\n  hms-guard repair db.t --through HOST:PORT --to M2 --replaces M1\n");
        assert_contains(error, "\n  hms-guard repair db.t --through HOST:PORT --accept");
    }
    assert_int_equal(count_records("alert"), 1);
}

TEST(an_override_that_changes_nothing_ends_a_hold_for_good)
{
    hold();
    assert_true(alter(with(stored(), HG_KEY_REPLACES, "M1"))->success);
    assert_damage(0, 0);
    model_store(&rig.server, iceberg("M2", "M1"));
    assert_string_equal(read_as("reader"), "M1");
    commit("M3", "M1");
    assert_int_equal(count_records("alert forked"), 0);
}

TEST(a_hold_ends_when_the_head_is_stored_again)
{
    hold();
    model_store(&rig.server, iceberg("M2", "M1"));
    commit("M3", "M2");
    assert_damage(0, 0);
}

TEST(a_hold_follows_a_rename_and_ends_with_a_drop)
{
    hold();
    assert_true(call("owner", rename_call("t", named(stored(), "u")))->success);
    assert_contains(alter(named(iceberg("M2b", "M1"), "u"))->error, "repair db.u");
    assert_damage(1, 1);
    call("owner", test_call(HG_PROTOCOL_BINARY, "drop_table", TEST_STRINGS("db", "u")));
    assert_damage(0, 0);
}

TEST(a_head_follows_a_rename)
{
    const HgTable *copy = copy_overtaken_by_a_commit();
    Call *rename = start("owner", rename_call("t", named(stored(), "u")));
    rename->client_gone = true;
    run(rename);
    model_store(&rig.server, named(copy, "u"));
    assert_string_equal(pointer_shown(call("reader", read_call("u"))), "M2");
    assert_null(model_table(&rig.server, "t"));
}

TEST(a_table_that_lost_its_first_pointer_is_overridden_with_none)
{
    create(hive_table());
    const HgTable *plain = read_table();
    commit("M1", NULL);
    pass_time(HOUR);
    model_store(&rig.server, plain);
    assert_false(alter(iceberg("M1b", NULL))->success);
    assert_true(alter(with(iceberg("M1", NULL), HG_KEY_REPLACES, HG_NO_POINTER))->success);
    assert_record("pass deliberate applied");
    assert_damage(0, 0);
}

TEST(with_the_rule_on_audit_a_commit_forks_a_held_table)
{
    hold();
    rig.policy->actions[HG_RULE_REGRESSED] = HG_ACTION_AUDIT;
    commit("M2b", "M1");
    assert_string_equal(record(1)->summary, "pass regressed applied");
    assert_record("alert forked applied");
    assert_string_equal(record(0)->lost, "M2");
    assert_string_equal(record(0)->sent, "M2b");
    commit("M3b", "M2b");
    assert_damage(1, 0);
}

TEST(a_restore_leaves_an_older_fork_damaged)
{
    copy_overtaken_by_a_commit();
    model_store(&rig.server, iceberg("M2b", "M1"));
    const HgTable *fork = read_table();
    commit("M3b", "M2b");
    model_store(&rig.server, fork);
    assert_string_equal(read_as("reader"), "M3b");
    assert_damage(1, 0);
}

TEST(a_dropped_tables_copy_is_stale_but_a_table_that_is_made_again_is_not)
{
    const HgTable *first = copy_overtaken_by_a_commit();
    call("owner", drop_call());
    model_store(&rig.server, first);
    assert_string_equal(read_as("reader"), "M1");
    call("owner", drop_call());
    create(iceberg("N1", NULL));
    assert_int_equal(count_findings(), 0);
    model_store(&rig.server, first);
    assert_string_equal(read_as("reader"), "N1");
}

static const HgTable *created_at(const HgTable *base, char time)
{
    const char bytes[] = {0, 0, 0, time};
    HgField field = {HG_TABLE_CREATE_TIME, {HG_TYPE_I32, HG_PROTOCOL_BINARY, {bytes, sizeof bytes}}};
    g_ptr_array_add(rig.tables, hg_edit_table(base, &(HgTableEdit){.fields = &field, .field_count = 1}));
    return g_ptr_array_index(rig.tables, rig.tables->len - 1);
}

TEST(another_creation_time_is_another_table)
{
    model_store(&rig.server, created_at(iceberg("M1", NULL), 1));
    commit("M2", "M1");
    model_store(&rig.server, created_at(iceberg("M1", NULL), 2));
    assert_string_equal(read_as("reader"), "M1");
    commit("M2b", "M1");
    assert_int_equal(count_findings(), 0);
}

TEST(a_mirror_is_never_held_and_restored_only_after_a_straggler)
{
    create(iceberg("m/v1.metadata.json", NULL));
    const HgTable *copy = read_table();
    commit("m/v2.metadata.json", "m/v1.metadata.json");
    model_store(&rig.server, copy);
    assert_string_equal(read_as("reader"), "m/v1.metadata.json");
    assert_damage(1, 0);

    Call *slow = start("reader", read_call("t"));
    serve(slow);
    pass_time(2 * SECOND);
    commit("m/v3.metadata.json", "m/v2.metadata.json");
    assert_damage(0, 0);
    model_store(&rig.server, copy);
    run(slow);
    assert_pointer("m/v3.metadata.json");
}

TEST(the_next_alter_restores_the_head_and_the_committer_rebases)
{
    regress();
    assert_contains(call("committer", commit_call("M2b", "M1", false))->error, CONFLICT_TEXT "M2'");
    assert_string_equal(record(2)->summary, "alert regressed applied");
    assert_string_equal(record(1)->summary, "alert restored applied");
    assert_string_equal(record(1)->sent, "M2");
    assert_pointer("M2");
    assert_int_equal(stored()->access_time, 50);
    commit("M3", "M2");
    assert_int_equal(count_records("alert"), 2);
}

TEST(without_restoring_the_table_is_held)
{
    rig.policy->restore = false;
    regress();
    assert_string_equal(read_as("reader"), "M1");
    assert_false(call("committer", commit_call("M2b", "M1", false))->success);
    assert_record("block regressed refused");
}

TEST(an_update_of_parameters_restores_too)
{
    regress();
    assert_false(call("hive", update_call(TEST_STRINGS("t", HG_KEY_POINTER, "M2b")))->success);
    assert_pointer("M2");
}

TEST(a_restore_waits_for_no_read_and_makes_a_straggler_of_it)
{
    regress();
    Call *read = start("reader", test_call(HG_PROTOCOL_BINARY, "get_partitions", TEST_STRINGS("db", "t")));
    const HgTable *copy = stored();
    assert_string_equal(read_as("other"), "M2");
    model_store(&rig.server, copy);
    run(read);
    assert_pointer("M2");
}

TEST(a_failed_restore_blocks_the_alter_and_keeps_the_head)
{
    regress();
    rig.server.refuses_writes = true;
    assert_lacks(call("guest", commit_call("M2b", "M1", false))->error, CONFLICT_TEXT);
    assert_string_equal(record(1)->summary, "alert restored failed");
    assert_record("block regressed refused");
    rig.server.refuses_writes = false;
    commit("M3", "M2");
}

TEST(a_broken_restore_is_unknown_and_lingers)
{
    regress();
    Call *write = start("committer", commit_call("M2b", "M1", false));
    serve(write);
    reply(write);
    break_connection(write);
    assert_string_equal(record(1)->summary, "alert restored unknown");
    assert_int_equal(hg_engine_stats(rig.engine).write_locks, 1);
}

TEST(an_operators_own_rollback_is_reported_but_not_undone)
{
    copy_overtaken_by_a_commit();
    model_store(&rig.server, with(stored(), HG_KEY_POINTER, "M1"));
    commit("M3", "M1");
    assert_int_equal(count_records("alert regressed"), 1);
    assert_int_equal(count_records("alert restored"), 0);
    assert_record("alert forked applied");
}

TEST(a_copy_of_an_edit_is_stale_once_the_table_has_moved_on_from_it)
{
    copy_overtaken_by_a_commit();
    const HgTable *edit = with(stored(), HG_KEY_POINTER, "M1");
    model_store(&rig.server, edit);
    commit("M3", "M1");
    model_store(&rig.server, edit);
    assert_string_equal(read_as("reader"), "M3");
}

TEST(the_override_goes_before_a_restore)
{
    regress();
    assert_true(alter(with(stored(), HG_KEY_REPLACES, "M1"))->success);
    commit("M3", "M1");
    assert_int_equal(count_records("alert"), 1);
}

TEST(a_late_listener_does_not_undo_a_conversion_or_a_manual_rollback)
{
    create(hive_table());
    const HgTable *plain = read_table();
    commit("M1", NULL);
    model_store(&rig.server, plain);
    commit("M2", "M1");
    assert_string_equal(record(2)->lost, "M1");

    const HgTable *abandoned = read_table();
    alter(with(with(abandoned, HG_KEY_POINTER, "M1"), HG_KEY_REPLACES, "M2"));
    model_store(&rig.server, abandoned);
    alter(touched(abandoned, 50));
    assert_pointer("M1");
    assert_string_equal(stored_parameter(HG_KEY_REPLACES), "");
    assert_int_equal(count_records("alert restored applied"), 2);
}

TEST(a_commit_whose_success_was_not_delivered_is_restored_only_if_a_read_showed_it)
{
    create(iceberg("M1", NULL));
    const HgTable *copy = read_table();
    for (int shown = 0; shown < 2; shown++) {
        Call *write = start("committer", commit_call(shown ? "M2b" : "M2a", "M1", false));
        write->client_gone = true;
        serve(write);
        reply(write);
        serve(write);
        Call *status = shown ? start("committer", read_call("t")) : NULL;
        pass_time(2 * SECOND);
        if (status)
            run(status);
        run(write);
        assert_int_equal(count_findings(), 0);
        model_store(&rig.server, copy);
        assert_string_equal(read_as("reader"), shown ? "M2b" : "M1");
    }
}

TEST(a_head_that_has_left_a_short_lineage_is_restored_once)
{
    rig.policy->ledger_states = 1;
    hg_engine_set_policy(rig.engine, rig.policy);
    const HgTable *copy = copy_overtaken_by_a_commit();
    Call *unheard = start("committer", commit_call("M3", "M2", false));
    unheard->client_gone = true;
    run(unheard);
    model_store(&rig.server, copy);
    assert_string_equal(read_as("reader"), "M2");
    assert_int_equal(count_records("alert restored"), 1);
    commit("M3b", "M2");
    assert_damage(0, 0);
}

static Call *lose_a_commit_in_the_server(void)
{
    create(iceberg("M1", NULL));
    Call *lost = start("first", commit_call("M2a", "M1", false));
    serve(lost);
    reply(lost);
    break_connection(lost);
    pass_time(5 * SECOND);
    return lost;
}

TEST(a_commit_that_lands_late_on_the_head_is_no_regression)
{
    const Call *lost = lose_a_commit_in_the_server();
    alter(touched(stored(), 50));
    g_bytes_unref(model_serve(&rig.server, &lost->sent));
    read_table();
    commit("M3", "M2a");
    assert_int_equal(count_findings(), 0);
}

TEST(a_commit_that_lands_late_on_a_newer_one_is_undone)
{
    const Call *lost = lose_a_commit_in_the_server();
    commit("M2b", "M1");
    g_bytes_unref(model_serve(&rig.server, &lost->sent));
    commit("M3", "M2b");
    assert_int_equal(count_records("alert restored applied"), 1);
}

static Call *lose_in_the_server(const HgTable *sent)
{
    Call *lost = start("first", alter_call(sent));
    serve(lost);
    reply(lost);
    break_connection(lost);
    pass_time(5 * SECOND);
    return lost;
}

TEST(a_change_that_lands_late_on_a_newer_one_is_undone)
{
    create(hive_table());
    const Call *lost = lose_in_the_server(with(stored(), "comment", "first"));
    alter(with(stored(), "comment", "second"));
    g_bytes_unref(model_serve(&rig.server, &lost->sent));
    read_table();
    assert_string_equal(stored_parameter("comment"), "second");
}

TEST(an_override_that_got_no_answer_is_never_undone)
{
    const HgTable *copy = copy_overtaken_by_a_commit();
    const Call *lost = lose_in_the_server(with(copy, HG_KEY_REPLACES, "M2"));
    read_table();
    g_bytes_unref(model_serve(&rig.server, &lost->sent));
    assert_string_equal(read_as("reader"), "M1");
}

TEST(replies_out_of_order_are_no_regression)
{
    create(iceberg("M1", NULL));
    Call *slow = start("reader", read_call("t"));
    Call *slow_check = start("hook", alter_call(touched(stored(), 50)));
    serve(slow);
    serve(slow_check);
    model_store(&rig.server, iceberg("M2", "M1"));
    read_table();
    reply(slow);
    run(slow_check);
    assert_pointer("M2");
    assert_int_equal(count_records("alert"), 0);
}

TEST(shadow_mode_names_the_reader_that_set_the_listener_off)
{
    rig.policy->mode = HG_MODE_SHADOW;
    create(iceberg("M1", NULL));
    call("earlier", read_call("t"));
    Call *read = start("maintenance", read_call("t"));
    serve(read);
    const HgTable *copy = stored();
    commit("M2", "M1");
    model_store(&rig.server, touched(copy, 50));
    reply(read);
    assert_int_equal(count_findings(), 0);

    read_table();
    assert_record("alert regressed applied");
    assert_string_equal(record(0)->suspects, "maintenance:get_table");
    commit("M2b", "M1");
    assert_record("alert forked applied");
    assert_string_equal(record(0)->mode, "shadow");
    assert_string_equal(record(0)->lost, "M2");
    assert_string_equal(record(0)->suspects, "maintenance:get_table");
    assert_int_equal(rig.server.checks, 0);
}

TEST(the_first_commit_that_the_guard_sees_is_watched_too)
{
    rig.policy->mode = HG_MODE_SHADOW;
    model_store(&rig.server, iceberg("M1", "M0"));
    commit("M2", "M1");
    model_store(&rig.server, iceberg("M1", "M0"));
    read_table();
    assert_record("alert regressed applied");
    commit("M2b", "M1");
    assert_record("alert forked applied");
    assert_string_equal(record(0)->lost, "M2");
}

TEST(shadow_mode_judges_a_stale_write_at_its_reply)
{
    rig.policy->mode = HG_MODE_SHADOW;
    create(iceberg("M1", NULL));
    Call *hook = start("hook", alter_call(touched(read_table(), 50)));
    commit("M2", "M1");
    assert_int_equal(run(hook)->step, HG_STEP_FORWARD);
    assert_record("rewrite stale-pointer applied");
    read_table();
    assert_record("alert regressed applied");
    assert_contains(record(0)->suspects, "hook:alter_table");
}

TEST(shadow_mode_passes_what_the_server_refused_or_it_has_not_seen)
{
    rig.policy->mode = HG_MODE_SHADOW;
    model_store(&rig.server, iceberg("M1", NULL));
    commit("M2", "M1");
    assert_record("pass unchecked applied");
    call("late", commit_call("M2b", "M1", true));
    assert_record("pass plain failed");
    model_store(&rig.server, iceberg("M4", "M3"));
    commit("M5", "M4");
    assert_record("pass unchecked applied");
    commit("M6", "M5");
    assert_record("pass commit applied");
    assert_int_equal(count_findings(), 0);
}

TEST(shadow_mode_does_not_mistake_an_overtaken_reply_for_a_fork)
{
    rig.policy->mode = HG_MODE_SHADOW;
    create(iceberg("M1", NULL));
    Call *slow = start("first", commit_call("M2", "M1", true));
    serve(slow);
    commit("M3", "M2");
    reply(slow);
    commit("M4", "M3");
    assert_record("pass commit applied");
    assert_int_equal(count_findings(), 0);
}

TEST(shadow_mode_raises_no_alert_in_whatever_order_the_replies_to_four_commits_come)
{
    rig.policy->mode = HG_MODE_SHADOW;
    create(iceberg("M0", NULL));
    for (int order = 0, last = 0; order < 4 * 3 * 2; order++) {
        Call *commits[4];
        for (size_t i = 0; i < G_N_ELEMENTS(commits); i++, last++) {
            commits[i] = start("committer", commit_call(text("M%d", last + 1), text("M%d", last), true));
            serve(commits[i]);
        }
        for (int left = 4, choice = order; left > 0; choice /= left--) {
            reply(commits[choice % left]);
            commits[choice % left] = commits[left - 1];
        }
        read_table();
        assert_int_equal(count_records("alert") + count_records("pass bypassed"), 0);
    }
}

TEST(a_scope_enforces_one_table_while_the_rest_is_in_shadow)
{
    rig.policy->mode = HG_MODE_SHADOW;
    HgScope *scope = hg_policy_add_scope(rig.policy);
    *scope = (HgScope){.tables = g_strsplit("hive.db.?", ",", -1), .has_mode = true, .mode = HG_MODE_ENFORCE};
    alter(touched(copy_overtaken_by_a_commit(), 50));
    assert_pointer("M2");
    assert_string_equal(record(0)->mode, "enforce");
    assert_int_equal(alter(named(iceberg("X", NULL), "other"))->messages, 1);
    assert_string_equal(record(0)->mode, "shadow");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(the_first_read_restores_the_commit_and_shows_it),
        RIG_TEST(with_compare_and_set_a_restore_expects_the_stale_pointer),
        RIG_TEST(only_a_compare_and_set_keeps_a_restore_from_undoing_a_commit_round_the_guard),
        RIG_TEST(a_list_of_tables_and_a_bridged_read_restore_too),
        RIG_TEST(a_read_that_another_restore_overlapped_is_repeated_too),
        RIG_TEST(a_user_whose_restore_is_refused_gets_the_reply_and_rests_for_a_minute),
        RIG_TEST(a_read_that_cannot_get_the_write_lock_is_answered_after_fence_wait),
        RIG_TEST(a_guard_that_may_not_write_restores_nothing),
        RIG_TEST(a_copy_from_thousands_of_commits_ago_is_known_at_a_small_cost_for_each),
        RIG_TEST(a_commit_that_went_round_the_guard_is_recorded_and_restored_once_it_was_read),
        RIG_TEST(no_write_that_the_guard_saw_or_forgot_counts_as_bypassed),
        RIG_TEST(a_reply_that_the_server_may_have_transformed_is_never_written_back),
        RIG_TEST(a_stale_copy_from_a_scope_in_shadow_mode_is_restored),
        RIG_TEST(a_stale_write_that_the_policy_lets_pass_is_reported_and_stands),
        RIG_TEST(a_commit_that_nobody_read_is_restored_hours_later_only_over_a_new_access_time),
        RIG_TEST(past_its_lifetime_a_head_is_not_restored_and_the_table_is_held),
        RIG_TEST(a_held_table_takes_changes_that_keep_its_pointer_and_no_commit),
        RIG_TEST(an_override_that_changes_nothing_ends_a_hold_for_good),
        RIG_TEST(a_hold_ends_when_the_head_is_stored_again),
        RIG_TEST(a_hold_follows_a_rename_and_ends_with_a_drop),
        RIG_TEST(a_head_follows_a_rename),
        RIG_TEST(a_table_that_lost_its_first_pointer_is_overridden_with_none),
        RIG_TEST(with_the_rule_on_audit_a_commit_forks_a_held_table),
        RIG_TEST(a_restore_leaves_an_older_fork_damaged),
        RIG_TEST(a_dropped_tables_copy_is_stale_but_a_table_that_is_made_again_is_not),
        RIG_TEST(another_creation_time_is_another_table),
        RIG_TEST(a_mirror_is_never_held_and_restored_only_after_a_straggler),
        RIG_TEST(the_next_alter_restores_the_head_and_the_committer_rebases),
        RIG_TEST(without_restoring_the_table_is_held),
        RIG_TEST(an_update_of_parameters_restores_too),
        RIG_TEST(a_restore_waits_for_no_read_and_makes_a_straggler_of_it),
        RIG_TEST(a_failed_restore_blocks_the_alter_and_keeps_the_head),
        RIG_TEST(a_broken_restore_is_unknown_and_lingers),
        RIG_TEST(an_operators_own_rollback_is_reported_but_not_undone),
        RIG_TEST(a_copy_of_an_edit_is_stale_once_the_table_has_moved_on_from_it),
        RIG_TEST(the_override_goes_before_a_restore),
        RIG_TEST(a_late_listener_does_not_undo_a_conversion_or_a_manual_rollback),
        RIG_TEST(a_commit_whose_success_was_not_delivered_is_restored_only_if_a_read_showed_it),
        RIG_TEST(a_head_that_has_left_a_short_lineage_is_restored_once),
        RIG_TEST(a_commit_that_lands_late_on_the_head_is_no_regression),
        RIG_TEST(a_commit_that_lands_late_on_a_newer_one_is_undone),
        RIG_TEST(a_change_that_lands_late_on_a_newer_one_is_undone),
        RIG_TEST(an_override_that_got_no_answer_is_never_undone),
        RIG_TEST(replies_out_of_order_are_no_regression),
        RIG_TEST(shadow_mode_names_the_reader_that_set_the_listener_off),
        RIG_TEST(the_first_commit_that_the_guard_sees_is_watched_too),
        RIG_TEST(shadow_mode_judges_a_stale_write_at_its_reply),
        RIG_TEST(shadow_mode_passes_what_the_server_refused_or_it_has_not_seen),
        RIG_TEST(shadow_mode_does_not_mistake_an_overtaken_reply_for_a_fork),
        RIG_TEST(shadow_mode_raises_no_alert_in_whatever_order_the_replies_to_four_commits_come),
        RIG_TEST(a_scope_enforces_one_table_while_the_rest_is_in_shadow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
