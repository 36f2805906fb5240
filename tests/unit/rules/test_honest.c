/* What honest clients do must pass byte for byte, and raise nothing. */
#include "tests/unit/rules/rig.h"

#include "rules/ledger/state.h"

static void assert_passes(GBytes *bytes, const char *rule)
{
    const Call *made = call("honest", bytes);
    assert_string_equal(made->error, "");
    assert_int_equal(made->step, HG_STEP_FORWARD);
    assert_record(text("pass %s applied", rule));
    read_table();
    assert_int_equal(count_findings(), 0);
}

TEST(file_names_and_directories_prove_nothing)
{
    const char *const files[] = {"s3://a/v57.metadata.json", "s3://a/00000-9a38.metadata.json",
                                 "hdfs://b/00000-9a38.gz.metadata.json", "s3://a/v3.metadata.json"};
    create(iceberg(files[0], NULL));
    for (size_t i = 1; i < G_N_ELEMENTS(files); i++)
        assert_passes(commit_call(files[i], files[i - 1], i % 2), "commit");
}

TEST(a_rollback_by_a_new_file_is_a_commit)
{
    copy_overtaken_by_a_commit();
    assert_passes(alter_call(with(iceberg("M3", "M2"), "snapshot", "M1")), "commit");
}

TEST(a_commit_may_zero_the_access_time_drop_parameters_and_change_the_storage)
{
    create(touched(with(iceberg("M1", NULL), "other.tool", "x"), 90));
    TestTable storage = {.columns = TEST_STRINGS("id", "name")};
    assert_passes(alter_call(with_field(iceberg("M2", "M1"), HG_TABLE_STORAGE, &storage)), "commit");
    assert_string_equal(record(0)->changes,
                        "metadata_location,other.tool,previous_metadata_location,snapshot,sd.cols");
}

TEST(doubled_slashes_count_only_before_the_path)
{
    create(iceberg("s3://lake/t//metadata/1", NULL));
    assert_passes(commit_call("s3://lake/t/metadata/2", "s3://lake/t/metadata/1", false), "commit");
    assert_int_equal(hg_pointer_of(HG_LITERAL("file:///a///b")), hg_pointer_of(HG_LITERAL("file:/a/b")));
    assert_int_equal(hg_pointer_of(HG_LITERAL("//a//")), hg_pointer_of(HG_LITERAL("/a/")));
    assert_int_not_equal(hg_pointer_of(HG_LITERAL("hdfs://a/b")), hg_pointer_of(HG_LITERAL("hdfs:/a/b")));
}

TEST(the_stored_pointer_may_come_with_a_stale_previous_one)
{
    copy_overtaken_by_a_commit();
    commit("M3", "M2");
    assert_passes(alter_call(iceberg("M3", "M1")), "plain");
    assert_passes(commit_call("M4", "M3", true), "commit");
}

TEST(a_hive_table_converts_in_one_step_or_two)
{
    create(hive_table());
    assert_passes(alter_call(iceberg("s3://lake/db/t", NULL)), "commit");
    assert_passes(commit_call("M1", "s3://lake/db/t", false), "commit");
}

TEST(a_dropped_table_can_be_registered_again_at_any_file)
{
    copy_overtaken_by_a_commit();
    commit("M3", "M2");
    assert_true(call("honest", drop_call())->success);
    assert_passes(test_create(HG_PROTOCOL_BINARY, iceberg("M1", NULL)), "plain");
    assert_string_equal(record(0)->sent, "M1");
    assert_passes(commit_call("N2", "M1", false), "commit");
    call("honest", drop_call());
    assert_passes(test_create(HG_PROTOCOL_BINARY, hive_table()), "plain");
    assert_passes(alter_call(with(hive_table(), "comment", "new")), "plain");
}

TEST(dropping_the_database_ends_the_lines_of_its_tables)
{
    const HgTable *first = copy_overtaken_by_a_commit();
    call("honest", test_call(HG_PROTOCOL_BINARY, "drop_database", TEST_STRINGS("DB")));
    assert_record("pass plain applied");
    model_store(&rig.server, first);
    assert_passes(commit_call("N2", "M1", false), "commit");
}

TEST(a_parameter_may_go_back_to_an_earlier_value)
{
    create(with(iceberg("M1", NULL), "tier", "hot"));
    assert_passes(alter_call(with(read_table(), "tier", "cold")), "plain");
    assert_passes(alter_call(with(read_table(), "tier", "hot")), "plain");
}

TEST(zero_and_an_echo_are_no_touch)
{
    create(touched(hive_table(), -5));
    assert_passes(alter_call(with(hive_table(), "by", "trino")), "plain");
    model_store(&rig.server, touched(stored(), 90));
    const HgTable *copy = read_table();
    assert_passes(alter_call(with(hive_table(), "by", "trino again")), "plain");
    assert_passes(alter_call(with(copy, "by", "spark")), "plain");
}

TEST(an_echo_of_a_read_that_a_write_overlapped_is_no_touch)
{
    create(hive_table());
    Call *write = start("trino", alter_call(with(hive_table(), "by", "trino")));
    serve(write);
    reply(write);
    model_store(&rig.server, touched(stored(), 90));
    const HgTable *copy = read_table();
    run(write);
    assert_passes(alter_call(with(copy, "by", "spark")), "plain");
}

TEST(spellings_of_a_name_mean_one_table_but_another_catalog_does_not)
{
    const HgTable *copy = copy_overtaken_by_a_commit();
    call("hook",
         test_alter(&(TestAlter){.database = "@hive# DB", .name = " T ", .table = touched(copy, 50)}));
    assert_record("rewrite stale-pointer applied");

    const HgTable *other =
        table(&(TestTable){.catalog = "spark", .parameters = TEST_STRINGS(HG_KEY_POINTER, "M1")});
    model_store(&rig.server, other);
    call("hook", test_alter(&(TestAlter){.database = "@spark#db", .table = touched(other, 50)}));
    assert_record("pass touch applied");
}

static HgState *state_with_storage(HgProtocol protocol, const char *column, bool defaults)
{
    HgWriter writer = hg_writer_new(protocol);
    hg_write_struct(&writer);
    hg_write_struct_field(&writer, HG_TABLE_STORAGE);
    hg_write_field(&writer, HG_STORAGE_COLUMNS, HG_TYPE_LIST);
    hg_write_list(&writer, HG_TYPE_STRUCT, 1);
    hg_write_struct(&writer);
    hg_write_string_field(&writer, 1, hg_slice_of(column));
    hg_write_end(&writer);
    hg_write_number_field(&writer, 6, HG_TYPE_I32, defaults ? -1 : 0);
    hg_write_struct_field(&writer, HG_STORAGE_SERDE);
    test_write_map_field(
        &writer, 3, defaults ? TEST_STRINGS("b", "0", "b", "2", "a", "1") : TEST_STRINGS("a", "1", "b", "2"));
    hg_write_end(&writer);
    if (defaults) {
        hg_write_number_field(&writer, 5, HG_TYPE_BOOL, false);
        test_write_map_field(&writer, 10, NULL);
        hg_write_struct_field(&writer, 11);
        test_write_map_field(&writer, 3, NULL);
        hg_write_end(&writer);
    }
    hg_write_end(&writer);
    test_write_map_field(&writer, HG_TABLE_PARAMETERS,
                         defaults ? TEST_STRINGS("b", "0", "totalSize", "9", "a", "1", "b", "2")
                                  : TEST_STRINGS("a", "1", "b", "2"));
    if (defaults) {
        hg_write_number_field(&writer, 15, HG_TYPE_BOOL, false);
        hg_write_string_field(&writer, HG_TABLE_CATALOG, HG_LITERAL("hive"));
        hg_write_number_field(&writer, HG_TABLE_OWNER_TYPE, HG_TYPE_I32, 1);
        hg_write_number_field(&writer, 19, HG_TYPE_I64, -1);
        hg_write_number_field(&writer, 25, HG_TYPE_I64, 4711);
    }
    g_autoptr(GBytes) bytes = test_finish(&writer);
    g_autoptr(HgTable) made = hg_table_from_bytes(bytes, protocol);
    return hg_state_new(made);
}

TEST(what_a_server_fills_in_does_not_change_a_state)
{
    g_autoptr(HgState) sent = state_with_storage(HG_PROTOCOL_BINARY, "UserId", false);
    g_autoptr(HgState) returned = state_with_storage(HG_PROTOCOL_COMPACT, "userid", true);
    g_autoptr(HgState) other = state_with_storage(HG_PROTOCOL_BINARY, "user_id", false);
    assert_int_equal(sent->digest, returned->digest);
    assert_int_not_equal(sent->digest, other->digest);
}

#define SERDES "org.apache.hadoop.hive.serde2."

/* A Hive table with this serde, and this serialization.format among its storage's parameters. */
static const HgTable *serialized_by(const char *serde, const char *format)
{
    HgWriter writer = hg_writer_new(HG_PROTOCOL_BINARY);
    hg_write_struct(&writer);
    hg_write_string_field(&writer, HG_TABLE_NAME, HG_LITERAL("t"));
    hg_write_string_field(&writer, HG_TABLE_DATABASE, HG_LITERAL("db"));
    hg_write_struct_field(&writer, HG_TABLE_STORAGE);
    hg_write_struct_field(&writer, HG_STORAGE_SERDE);
    hg_write_string_field(&writer, 2, hg_slice_of(serde));
    hg_write_end(&writer);
    test_write_map_field(&writer, 10, TEST_STRINGS("serialization.format", format));
    g_autoptr(GBytes) bytes = test_finish(&writer);
    HgTable *made = hg_table_from_bytes(bytes, HG_PROTOCOL_BINARY);
    g_ptr_array_add(rig.tables, made);
    return made;
}

TEST(a_touch_may_carry_the_repairs_that_hive_makes_to_an_old_table)
{
    create(serialized_by(SERDES "MetadataTypedColumnsetSerDe", "\t"));
    assert_passes(alter_call(touched(serialized_by(SERDES "lazy.LazySimpleSerDe", "9"), 50)), "touch");
    alter(touched(serialized_by(SERDES "lazy.LazySimpleSerDe", "1"), 60));
    assert_record("block access-time refused");
}

TEST(a_touch_replaces_no_other_serde_with_the_lazy_one)
{
    create(serialized_by(SERDES "OpenCSVSerde", "1"));
    alter(touched(serialized_by(SERDES "lazy.LazySimpleSerDe", "1"), 50));
    assert_record("block access-time refused");
}

TEST(a_touch_may_carry_what_hive_4_adds_before_each_alter)
{
    create(iceberg("M1", NULL));
    assert_passes(alter_call(touched(with(read_table(), "iceberg.orc.files.only", "false"), 50)), "touch");
}

TEST(a_stale_touch_whose_pointer_hive_4_brought_up_to_date_succeeds)
{
    const HgTable *repaired = with(copy_overtaken_by_a_commit(), HG_KEY_POINTER, "M2");
    assert_true(alter(touched(repaired, 50))->success);
    assert_record("rewrite access-time applied");
    assert_string_equal(stored_parameter("snapshot"), "M2");

    commit("M3", "M2");
    assert_true(alter(touched(repaired, 60))->success);
    assert_record("rewrite stale-pointer applied");
    assert_pointer("M3");
}

TEST(a_touch_that_moves_the_pointer_back_or_off_the_line_is_no_repair)
{
    const HgTable *first = copy_overtaken_by_a_commit();
    assert_false(alter(touched(with(read_table(), HG_KEY_POINTER, "M1"), 50))->success);
    assert_false(alter(touched(with(first, HG_KEY_POINTER, "X"), 60))->success);
    assert_pointer("M2");
}

TEST(hive_4_may_roll_back_a_migration_that_failed)
{
    create(hive_table());
    alter(iceberg("M1", NULL));
    const char *const *context = TEST_STRINGS("initialize_rollback_migration", "true");
    assert_passes(test_alter(&(TestAlter){.table = hive_table(), .context = context}), "deliberate");
    assert_passes(alter_call(iceberg("N1", NULL)), "commit");
    call("hive", test_alter(&(TestAlter){.table = iceberg("X", NULL), .context = context}));
    assert_record("block forked-commit refused");
}

TEST(the_stored_form_of_a_write_takes_the_place_of_the_sent_one)
{
    create(iceberg("M1", NULL));
    model_store(&rig.server, with(stored(), "added.by.server", "x"));
    const HgTable *copy = read_table();
    commit("M2", "M1");
    alter(with(copy, "numRows", "12"));
    assert_record("rewrite stale-pointer applied");
}

TEST(a_table_with_ten_thousand_parameters_is_judged_like_any_other)
{
    g_autoptr(GPtrArray) pairs = g_ptr_array_new();
    for (int i = 0; i < 20000; i++)
        g_ptr_array_add(pairs, (gpointer)text("p%d", i));
    g_ptr_array_add(pairs, NULL);
    const HgTable *wide = table(&(TestTable){.parameters = (const char *const *)pairs->pdata});
    create(wide);
    assert_contains(alter(touched(hive_table(), 50))->error, "and 9993 more");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(file_names_and_directories_prove_nothing),
        RIG_TEST(a_rollback_by_a_new_file_is_a_commit),
        RIG_TEST(a_commit_may_zero_the_access_time_drop_parameters_and_change_the_storage),
        RIG_TEST(doubled_slashes_count_only_before_the_path),
        RIG_TEST(the_stored_pointer_may_come_with_a_stale_previous_one),
        RIG_TEST(a_hive_table_converts_in_one_step_or_two),
        RIG_TEST(a_dropped_table_can_be_registered_again_at_any_file),
        RIG_TEST(dropping_the_database_ends_the_lines_of_its_tables),
        RIG_TEST(a_parameter_may_go_back_to_an_earlier_value),
        RIG_TEST(zero_and_an_echo_are_no_touch),
        RIG_TEST(an_echo_of_a_read_that_a_write_overlapped_is_no_touch),
        RIG_TEST(spellings_of_a_name_mean_one_table_but_another_catalog_does_not),
        RIG_TEST(what_a_server_fills_in_does_not_change_a_state),
        RIG_TEST(a_touch_may_carry_the_repairs_that_hive_makes_to_an_old_table),
        RIG_TEST(a_touch_replaces_no_other_serde_with_the_lazy_one),
        RIG_TEST(a_touch_may_carry_what_hive_4_adds_before_each_alter),
        RIG_TEST(a_stale_touch_whose_pointer_hive_4_brought_up_to_date_succeeds),
        RIG_TEST(a_touch_that_moves_the_pointer_back_or_off_the_line_is_no_repair),
        RIG_TEST(hive_4_may_roll_back_a_migration_that_failed),
        RIG_TEST(the_stored_form_of_a_write_takes_the_place_of_the_sent_one),
        RIG_TEST(a_table_with_ten_thousand_parameters_is_judged_like_any_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
