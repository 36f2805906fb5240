#include "tests/unit/thrift/protocols.h"

#include "thrift/hive/bridge.h"
#include "thrift/hive/call.h"
#include "thrift/hive/check.h"
#include "thrift/hive/reply.h"

static void an_alter_reads_as_it_was_built(void **state)
{
    g_autoptr(HgTable) table = test_table(&(TestTable){
        .name = "New", .access_time = -3, .parameters = TEST_STRINGS("k", "first", "a", "", "k", "last")});
    g_auto(HgMessage) call = test_decode_call(test_alter(&(TestAlter){.protocol = protocol_of(state),
                                                                      .database = "@c#db",
                                                                      .name = "old",
                                                                      .table = table,
                                                                      .expected = "M1"}));
    g_auto(HgAlter) alter = {0};
    assert_true(hg_call_read_alter(&call, &alter));
    assert_name(alter.name, "c.db.old");
    assert_name(alter.new_name, "c.db.new");
    assert_true(alter.table->access_time == -3);
    assert_slice(alter.table->owner, "etl");
    assert_slice(alter.table->location, "s3://lake/db/t");
    assert_int_equal(alter.table->parameters.count, 2);
    assert_slice(hg_table_parameter(alter.table, "k"), "last");
    assert_slice(hg_table_parameter(alter.table, "a"), "");
    assert_slice(hg_table_parameter(alter.table, "b"), NULL);
    assert_slice(alter.expected.key, "metadata_location");
    assert_slice(alter.expected.value, "M1");
}

static void the_requests_compare_and_set_overrides_the_contexts(void **state)
{
    g_autoptr(HgTable) table = test_table(&(TestTable){0});
    g_auto(HgMessage) call =
        test_decode_call(test_alter(&(TestAlter){.protocol = protocol_of(state),
                                                 .method = "alter_table_req",
                                                 .table = table,
                                                 .context = TEST_STRINGS("expected_parameter_value", "M0"),
                                                 .expected = "M1"}));
    g_auto(HgAlter) alter = {0};
    assert_true(hg_call_read_alter(&call, &alter));
    assert_slice(alter.expected.value, "M1");
}

static void an_alter_without_a_table_is_unreadable(void **state)
{
    g_auto(HgMessage) call =
        test_decode_call(test_call(protocol_of(state), "alter_table", TEST_STRINGS("db", "t", "text")));
    g_auto(HgAlter) alter = {0};
    assert_false(hg_call_read_alter(&call, &alter));
}

static void a_repeated_field_of_a_table_replaces_the_earlier_ones(void **state)
{
    HgWriter writer = hg_writer_new(protocol_of(state));
    hg_write_struct(&writer);
    test_write_map_field(&writer, HG_TABLE_PARAMETERS, TEST_STRINGS("decoy", "1"));
    for (int time = 1; time <= 5000; time++)
        hg_write_number_field(&writer, HG_TABLE_ACCESS_TIME, HG_TYPE_I32, time);
    test_write_map_field(&writer, HG_TABLE_PARAMETERS, TEST_STRINGS("real", "2"));
    hg_write_number_field(&writer, HG_TABLE_ACCESS_TIME, HG_TYPE_I64, 7);
    hg_write_number_field(&writer, HG_TABLE_CATALOG, HG_TYPE_I32, 1);
    g_autoptr(GBytes) bytes = test_finish(&writer);
    g_autoptr(HgTable) table = hg_table_from_bytes(bytes, protocol_of(state));
    assert_int_equal(table->access_time, 5000);
    assert_slice(table->catalog, NULL);
    assert_slice(hg_table_parameter(table, "decoy"), NULL);
    assert_slice(hg_table_parameter(table, "real"), "2");
}

static uint64_t hash_of(TestTable description)
{
    g_autoptr(HgTable) table = test_table(&description);
    return hg_value_hash(table->value);
}

static void the_hash_ignores_the_order_of_maps_but_not_of_lists(void **state)
{
    uint64_t hash =
        hash_of((TestTable){.protocol = protocol_of(state), .parameters = TEST_STRINGS("a", "1", "b", "2")});
    assert_true(hash == hash_of((TestTable){.parameters = TEST_STRINGS("b", "2", "a", "1")}));
    assert_true(hash != hash_of((TestTable){.parameters = TEST_STRINGS("a", "2", "b", "1")}));
    assert_true(hash != hash_of((TestTable){.parameters = TEST_STRINGS("1", "a", "2", "b")}));
    assert_true(hash_of((TestTable){.columns = TEST_STRINGS("a", "b")}) !=
                hash_of((TestTable){.columns = TEST_STRINGS("b", "a")}));
    g_autoptr(HgTable) table = test_table(&(TestTable){.protocol = protocol_of(state)});
    assert_true(hg_value_hash(table->fields[HG_TABLE_OWNER]) == hg_string_hash(table->owner));
    assert_true(hg_value_hash(HG_NO_VALUE) == 0);
}

static void updates_of_parameters_name_their_tables_in_either_form(void **state)
{
    HgWriter writer = test_begin_call(protocol_of(state), "update_table_params");
    hg_write_field(&writer, 1, HG_TYPE_LIST);
    hg_write_list(&writer, HG_TYPE_STRUCT, 2);
    for (int nested = 0; nested < 2; nested++) {
        hg_write_struct(&writer);
        if (nested)
            hg_write_struct_field(&writer, 1);
        hg_write_string_field(&writer, 2, HG_LITERAL("db"));
        hg_write_string_field(&writer, 3, hg_slice_of(nested ? "b" : "a"));
        if (nested)
            hg_write_end(&writer);
        test_write_map_field(&writer, 4, TEST_STRINGS("metadata_location", "M2"));
        hg_write_string_field(&writer, 5, HG_LITERAL("metadata_location"));
        hg_write_string_field(&writer, 6, HG_LITERAL("M1"));
        hg_write_end(&writer);
    }
    g_auto(HgMessage) call = test_decode_call(test_finish(&writer));
    g_autoptr(GArray) updates = hg_call_read_updates(&call);
    assert_int_equal(updates->len, 2);
    for (guint i = 0; i < updates->len; i++) {
        const HgParameterUpdate *update = &g_array_index(updates, HgParameterUpdate, i);
        assert_name(update->name, i ? "db.b" : "db.a");
        assert_true(hg_name_equal(update->name, call.names->pdata[i]));
        assert_slice(update->parameters.items[0].value, "M2");
        assert_slice(update->expected.value, "M1");
    }
}

static void the_small_calls_give_up_their_details(void **state)
{
    HgProtocol protocol = protocol_of(state);
    g_auto(HgMessage) ugi = test_decode_call(test_call(protocol, "set_ugi", TEST_STRINGS("flink")));
    assert_slice(hg_call_read_user(&ugi), "flink");

    g_auto(HgMessage) lock =
        test_decode_call(test_request(protocol, "lock", TEST_STRINGS("-", "-", "etl", "node", "agent")));
    assert_slice(hg_call_read_lock(&lock).host, "node");

    HgWriter writer = test_begin_call(protocol, "heartbeat");
    hg_write_struct_field(&writer, 1);
    hg_write_number_field(&writer, 1, HG_TYPE_I64, INT64_MAX);
    g_auto(HgMessage) heartbeat = test_decode_call(test_finish(&writer));
    assert_true(hg_call_read_lock(&heartbeat).lock == INT64_MAX);

    writer = test_begin_call(protocol, "get_table_objects_by_name_req");
    hg_write_struct_field(&writer, 1);
    hg_write_struct_field(&writer, 7);
    g_auto(HgMessage) get = test_decode_call(test_finish(&writer));
    assert_true(hg_call_is_projected(&get));
}

static void a_refusal_is_an_exception_that_the_method_declares(void **state)
{
    const struct {
        const char *method;
        int field;
    } cases[] = {{"alter_table", 1}, {"alter_table_req", 1}, {"create_table", 3},
                 {"drop_table", 2},  {"drop_database", 2},   {"lock", 0}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_auto(HgMessage) call = test_decode_call(test_call(protocol_of(state), cases[i].method, NULL));
        g_auto(HgMessage) reply = test_decode_reply(hg_reply_refusal(&call.header, "hms-guard: no"));
        assert_ptr_equal(reply.header.method, call.header.method);
        assert_int_equal(reply.header.sequence, call.header.sequence);
        assert_int_equal(reply.header.type, cases[i].field ? HG_MESSAGE_REPLY : HG_MESSAGE_EXCEPTION);
        assert_true(!cases[i].field || reply.result_field == cases[i].field);
        assert_slice(hg_reply_error_text(&reply), "hms-guard: no");
        assert_false(hg_reply_is_unknown_method(&reply));
    }
}

static void success_has_a_result_only_for_the_request_form(void **state)
{
    for (int request = 0; request < 2; request++) {
        g_auto(HgMessage) call = test_decode_call(
            test_call(protocol_of(state), request ? "alter_table_req" : "alter_table", NULL));
        g_auto(HgMessage) reply = test_decode_reply(hg_reply_success(&call.header));
        assert_true(hg_message_is_success(&reply));
        assert_int_equal(hg_value_field(hg_message_body(&reply), 0, HG_TYPE_STRUCT).type != HG_TYPE_NONE,
                         request);
    }
}

static void the_check_finds_the_table_in_both_forms(void **state)
{
    HgHeader client = {.protocol = protocol_of(state), .sequence = 9};
    g_autoptr(HgName) name = hg_name_new(HG_NO_SLICE, HG_LITERAL("db"), HG_LITERAL("t"));
    g_autoptr(HgTable) table = test_table(&(TestTable){0});
    for (HgCheckForm form = HG_CHECK_REQUEST; form <= HG_CHECK_FLAT; form++) {
        g_auto(HgMessage) check = test_decode_call(hg_check_call(&client, name, form));
        assert_int_equal(check.header.sequence, 9);
        assert_false(check.header.method->flags & HG_METHOD_FENCED);
        g_auto(HgMessage) reply = test_decode_reply(test_table_reply(&check.header, table));
        g_autoptr(GPtrArray) tables = hg_reply_read_tables(&reply);
        assert_int_equal(tables->len, 1);
        assert_true(hg_value_hash(((HgTable *)tables->pdata[0])->value) == hg_value_hash(table->value));
        g_auto(HgMessage) unknown = test_decode_reply(test_unknown_method_reply(&check.header));
        assert_true(hg_reply_is_unknown_method(&unknown));
        assert_null(hg_reply_read_tables(&unknown));
    }
}

/* The server's own default catalog can be any. */
static void the_check_names_a_catalog_only_if_the_client_did(void **state G_GNUC_UNUSED)
{
    for (int given = 0; given < 2; given++) {
        g_autoptr(HgName) name = hg_name_new_flat(hg_slice_of(given ? "@hive#db" : "db"), HG_LITERAL("t"));
        g_auto(HgMessage) check = test_decode_call(hg_check_call(&(HgHeader){0}, name, HG_CHECK_REQUEST));
        assert_int_equal(((HgName *)check.names->pdata[0])->catalog_given, given);
    }
}

static void the_bridge_says_an_old_read_with_the_new_call_and_back(void **state)
{
    g_autoptr(HgTable) table = test_table(&(TestTable){0});
    for (const char *const *method = TEST_STRINGS("get_table", "get_table_objects_by_name"); *method;
         method++) {
        g_auto(HgMessage) call =
            test_decode_call(test_call(protocol_of(state), *method, TEST_STRINGS("@c#db", "t")));
        g_auto(HgMessage) request = test_decode_call(hg_bridge_call(&call));
        assert_true(g_str_has_suffix(request.header.method->name, "_req"));
        assert_true(hg_name_equal(request.names->pdata[0], call.names->pdata[0]));
        assert_null(hg_bridge_call(&request));

        g_auto(HgMessage) found = test_decode_reply(test_table_reply(&request.header, table));
        g_autoptr(GBytes) translated = hg_bridge_reply(&call.header, &found);
        g_autoptr(GBytes) native = test_table_reply(&call.header, table);
        assert_true(g_bytes_equal(translated, native));

        g_auto(HgMessage) missing = test_decode_reply(test_exception_reply(&request.header, 2, "gone"));
        g_autoptr(GBytes) translated_error = hg_bridge_reply(&call.header, &missing);
        g_autoptr(GBytes) native_error = test_exception_reply(&call.header, 2, "gone");
        assert_true(g_bytes_equal(translated_error, native_error));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_EACH_PROTOCOL(an_alter_reads_as_it_was_built),
        IN_EACH_PROTOCOL(the_requests_compare_and_set_overrides_the_contexts),
        IN_EACH_PROTOCOL(an_alter_without_a_table_is_unreadable),
        IN_EACH_PROTOCOL(a_repeated_field_of_a_table_replaces_the_earlier_ones),
        IN_EACH_PROTOCOL(the_hash_ignores_the_order_of_maps_but_not_of_lists),
        IN_EACH_PROTOCOL(updates_of_parameters_name_their_tables_in_either_form),
        IN_EACH_PROTOCOL(the_small_calls_give_up_their_details),
        IN_EACH_PROTOCOL(a_refusal_is_an_exception_that_the_method_declares),
        IN_EACH_PROTOCOL(success_has_a_result_only_for_the_request_form),
        IN_EACH_PROTOCOL(the_check_finds_the_table_in_both_forms),
        cmocka_unit_test(the_check_names_a_catalog_only_if_the_client_did),
        IN_EACH_PROTOCOL(the_bridge_says_an_old_read_with_the_new_call_and_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
