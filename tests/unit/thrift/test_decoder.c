#include "tests/unit/thrift/protocols.h"

#include "thrift/decoder.h"
#include "thrift/hive/arguments.h"

#define ROOMY ((HgBudget){.max_message = 1 << 26, .max_held = 1 << 28, .max_depth = 64})

/* Feeds `*rest` in pieces of `step` up to the next event. */
static HgEvent feed(HgDecoder *decoder, HgSlice *rest, size_t step)
{
    HgEvent event = HG_EVENT_MORE;
    while (event == HG_EVENT_MORE && rest->len) {
        size_t used;
        event = hg_decoder_feed(decoder, (HgSlice){rest->data, MIN(step, rest->len)}, &used);
        *rest = hg_slice_after(*rest, used);
    }
    return event;
}

/* The call ends in `expected`, whole and byte by byte, with a problem that holds `words`. */
static void assert_outcome(HgSlice call, HgBudget budget, HgEvent expected, const char *words)
{
    const size_t steps[] = {1, SIZE_MAX};
    for (size_t i = 0; i < G_N_ELEMENTS(steps); i++) {
        HgDecoder *decoder = hg_decoder_new(&budget, true);
        HgSlice rest = call;
        HgEvent event = feed(decoder, &rest, steps[i]);
        if (event == HG_EVENT_HEADER) {
            hg_decoder_gather(decoder, HG_GATHER_WHOLE);
            event = feed(decoder, &rest, steps[i]);
        }
        assert_int_equal(event, expected);
        if (words && !strstr(hg_decoder_problem(decoder), words))
            fail_msg("\"%s\" lacks \"%s\"", hg_decoder_problem(decoder), words);
        hg_decoder_free(decoder);
        assert_int_equal(budget.buffered, 0);
    }
}

static void assert_refused(HgWriter *writer, const char *words)
{
    g_autoptr(GBytes) call = test_finish(writer);
    assert_outcome(hg_slice_of_bytes(call), ROOMY, HG_EVENT_ERROR, words);
}

#define BINARY_CALL "\x80\x01\x00\x01\0\0\0\1x\0\0\0\1"
#define COMPACT_CALL "\x82\x21\x01\x01x"

static void bad_input_is_an_error_that_names_the_cause(void **state G_GNUC_UNUSED)
{
    const struct {
        HgSlice bytes;
        const char *words;
    } cases[] = {
        {HG_LITERAL("G"), "not a Thrift message"},
        {HG_LITERAL("\x80\x02\x00\x01"), "not a Thrift message"},
        {HG_LITERAL("\x82\x22"), "not a Thrift message"},
        {HG_LITERAL("\0\0\0\0"), "not a Thrift message"},
        {HG_LITERAL("\x80\x01\x00\x01\x7f\xff\xff\xff"), "over 128 bytes"},
        {HG_LITERAL(BINARY_CALL "\x0b\0\1\xff\xff\xff\xff"), "negative length"},
        {HG_LITERAL(BINARY_CALL "\x0f\0\1\x0b\x80\0\0\0"), "negative length"},
        {HG_LITERAL(BINARY_CALL "\x01\0\1"), "does not define"},
        {HG_LITERAL(BINARY_CALL "\x0f\0\1\x00\0\0\0\1"), "does not define"},
        {HG_LITERAL(COMPACT_CALL "\x10"), "does not define"},
        {HG_LITERAL(COMPACT_CALL "\x18\xff\xff\xff\xff\x0f"), "negative length"},
        {HG_LITERAL(COMPACT_CALL "\x15\x80\x80\x80\x80\x80\x01"), "more bytes than its type allows"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_outcome(cases[i].bytes, ROOMY, HG_EVENT_ERROR, cases[i].words);
}

#define HIDDEN_ALTER "\x80\x01\x7f\x09\0\0\0\013alter_table"
#define COMPACT_ALTER "\013alter_table\x18"
#define COMPACT_BYTES COMPACT_CALL "\x19\xf3\x80\x10"

static void a_call_inside_another_is_refused_in_any_split(void **state G_GNUC_UNUSED)
{
    const HgSlice calls[] = {
        HG_LITERAL(BINARY_CALL "\x0b\0\1\0\0\1\0" HIDDEN_ALTER),
        HG_LITERAL(BINARY_CALL "\x0f\0\1\x03\0\0\1\0\x80\x80\x01" HIDDEN_ALTER),
        /* Inside what could yet become a longer name. */
        HG_LITERAL(BINARY_CALL "\x0b\0\1\0\0\1\0\x80\x01\0\1\0\0\0\x7f" HIDDEN_ALTER),
        HG_LITERAL("\x80\x01\0\1\0\0\0\x13" HIDDEN_ALTER "\0\0\0\1"),
        HG_LITERAL(COMPACT_CALL "\x18\x7f\x82\x21\x00" COMPACT_ALTER),
        HG_LITERAL(COMPACT_BYTES "\x82\x82\xe1\x81\x01" COMPACT_ALTER),
        /* Java reads a varint of any length, and its shifts wrap round. */
        HG_LITERAL(COMPACT_BYTES "\x82\x21\x80\x80\x80\x80\x80\x80\x80\x80\x00\x83\x80\x80\x80\x80\x81\x00"
                                 "alter_table\x18"),
        /* Behind the start of another header, and with one for its sequence id. */
        HG_LITERAL(COMPACT_BYTES "\x82\x21\x00\x20get_\x82\x21\x82\x21" COMPACT_ALTER),
        /* The name is a whole string, but the server may have lost step: in a list, a struct or a union. */
        HG_LITERAL(COMPACT_CALL "\x19\x15\x02\x18\x02\x82\x21\x18" COMPACT_ALTER),
        HG_LITERAL(COMPACT_CALL "\x3c\0\x18\x02\x82\x21\x18" COMPACT_ALTER),
        HG_LITERAL(COMPACT_CALL "\x3c\x1c\x18\x02\x82\x21\x18" COMPACT_ALTER),
    };
    for (size_t i = 0; i < G_N_ELEMENTS(calls); i++) {
        for (size_t step = 1; step <= calls[i].len; step++) {
            HgBudget budget = ROOMY;
            g_autoptr(HgDecoder) decoder = hg_decoder_new(&budget, true);
            HgSlice rest = calls[i];
            HgEvent event = feed(decoder, &rest, step);
            assert_int_equal(event == HG_EVENT_HEADER ? feed(decoder, &rest, step) : event, HG_EVENT_ERROR);
            assert_non_null(strstr(hg_decoder_problem(decoder), "another call, alter_table"));
        }
    }
}

static void a_table_may_be_named_like_a_method(void **state)
{
    const char *const *names = TEST_STRINGS("\xe4\xb8\x80\x01\xc2\x80", "alter_table");
    g_autoptr(GBytes) call = test_call(protocol_of(state), "get_table", names);
    assert_outcome(hg_slice_of_bytes(call), ROOMY, HG_EVENT_END, NULL);
}

/* Each has the bytes of a compact header, since the letter in the first ends in 82 81. */
static void honest_compact_calls_may_look_like_a_header(void **state G_GNUC_UNUSED)
{
    const HgSlice calls[] = {
        HG_LITERAL(COMPACT_CALL "\x18\x03\xe3\x82\x81\x18" COMPACT_ALTER "\x01p\0"),
        HG_LITERAL(COMPACT_CALL "\x3c\x16\x82\x01\x18" COMPACT_ALTER "\x01t\0\0"),
        HG_LITERAL(COMPACT_CALL "\x39\x38\x03\xe3\x82\x82\x01x\013alter_table\0"),
        HG_LITERAL(COMPACT_CALL "\x39\x15\x02\x15\x82\x01\x18\x09heartbeat\x18\x01t\0"),
        /* The sequence id 16,514. */
        HG_LITERAL("\x82\x21\x82\x81\x01\x09get_table\x18\x01p\x18\x01t\0"),
    };
    for (size_t i = 0; i < G_N_ELEMENTS(calls); i++)
        assert_outcome(calls[i], ROOMY, HG_EVENT_END, NULL);
}

static void padded_varints_read_as_in_java(void **state G_GNUC_UNUSED)
{
    /* The ids, and the lengths with bits past the 32nd, which Java drops. */
    HgSlice bytes = HG_LITERAL("\x82\x21\x81\x00\x89\x80\x00get_table"
                               "\x08\x82\x80\x08\x82\x80\x80\x80\x70pq\x18\x81\x80\x00t\0");
    g_auto(HgMessage) call = test_decode_call(g_bytes_new(bytes.data, bytes.len));
    assert_int_equal(call.header.sequence, 1);
    assert_name(call.names->pdata[0], "pq.t");
}

static void an_alter_is_an_alter_whatever_its_message_type(void **state)
{
    for (HgMessageType type = 0; type < 8; type++) {
        HgWriter writer = hg_writer_new_message(protocol_of(state), type, HG_LITERAL("alter_table"), -5);
        hg_write_struct(&writer);
        g_auto(HgMessage) call = test_decode_call(test_finish(&writer));
        assert_int_equal(call.header.method->kind, HG_METHOD_ALTER);
        assert_int_equal(call.header.protocol, protocol_of(state));
        assert_true(call.header.sequence == -5);
        assert_in_range(call.header.type, HG_MESSAGE_CALL, HG_MESSAGE_ONEWAY);
    }
}

static void a_server_that_echoes_calls_is_an_error(void **state G_GNUC_UNUSED)
{
    HgBudget budget = ROOMY;
    g_autoptr(HgDecoder) decoder = hg_decoder_new(&budget, false);
    assert_int_equal(feed(decoder, &HG_LITERAL(BINARY_CALL), 1), HG_EVENT_ERROR);
    assert_int_equal(feed(decoder, &HG_LITERAL("\0"), 1), HG_EVENT_ERROR);
}

/* The server reads the pairs as strings, so it would find a pointer where the guard passes over numbers. */
static void parameters_that_declare_other_types_are_refused(void **state)
{
    HgWriter writer = test_begin_call(protocol_of(state), "alter_table");
    hg_write_struct_field(&writer, 3);
    hg_write_field(&writer, HG_TABLE_PARAMETERS, HG_TYPE_MAP);
    hg_write_map(&writer, HG_TYPE_STRING, HG_TYPE_I64, 1);
    assert_refused(&writer, "declares other elements");
}

static void a_false_declaration_is_found_inside_a_map_key(void **state)
{
    HgWriter writer = test_begin_call(protocol_of(state), "alter_table_req");
    for (const int16_t *id = (const int16_t[]){1, 4, HG_TABLE_STORAGE, 11, 0}; *id; id++)
        hg_write_struct_field(&writer, *id);
    hg_write_field(&writer, 3, HG_TYPE_MAP);
    hg_write_map(&writer, HG_TYPE_LIST, HG_TYPE_STRING, 2);
    hg_write_list(&writer, HG_TYPE_BYTE, 0);
    hg_write_string(&writer, HG_LITERAL("an empty list may declare anything"));
    assert_outcome(hg_slice_of_array(writer.out), ROOMY, HG_EVENT_MORE, NULL);
    hg_write_list(&writer, HG_TYPE_BYTE, 1);
    assert_refused(&writer, "declares other elements");
}

static void partitions_that_hide_their_names_are_refused(void **state)
{
    HgWriter writer = test_begin_call(protocol_of(state), "add_partitions");
    hg_write_field(&writer, 1, HG_TYPE_LIST);
    hg_write_list(&writer, HG_TYPE_BYTE, 1);
    assert_refused(&writer, "declares other elements");
}

static HgWriter lock_or_statistics_of_many_tables(const char *method)
{
    HgWriter writer = test_begin_call(HG_PROTOCOL_COMPACT, method);
    hg_write_struct_field(&writer, 1);
    hg_write_field(&writer, 1, HG_TYPE_LIST);
    hg_write_list(&writer, HG_TYPE_STRUCT, 600);
    for (int i = 0; i < 600; i++) {
        g_autofree char *name = g_strdup_printf("%02000d", i);
        hg_write_struct(&writer);
        bool lock = g_str_equal(method, "lock");
        if (!lock)
            hg_write_struct_field(&writer, 1);
        hg_write_string_field(&writer, 2 + lock, HG_LITERAL("db"));
        hg_write_string_field(&writer, 3 + lock, hg_slice_of(name));
        while (writer.depth > 2)
            hg_write_end(&writer);
    }
    return writer;
}

static void names_are_bounded_but_a_lock_is_never_refused_for_them(void **state G_GNUC_UNUSED)
{
    g_autofree char *name = g_strnfill(HG_NAME_PART_MAX + 1, ' ');
    g_autoptr(GBytes) read = test_call(HG_PROTOCOL_BINARY, "get_table", TEST_STRINGS("db", name));
    assert_outcome(hg_slice_of_bytes(read), ROOMY, HG_EVENT_ERROR, "longer than 4096 bytes");

    HgWriter writer = lock_or_statistics_of_many_tables("set_aggr_stats_for");
    assert_refused(&writer, "more than 1 MiB");
    writer = lock_or_statistics_of_many_tables("lock");
    g_auto(HgMessage) lock = test_decode_call(test_finish(&writer));
    assert_in_range(lock.names->len, 400, 599);
}

static void nesting_is_allowed_up_to_the_limit(void **state)
{
    const unsigned limits[] = {1, 5, 11, 12, 64, HG_DEPTH_MAX};
    for (size_t i = 0; i < G_N_ELEMENTS(limits); i++) {
        HgWriter writer = test_begin_call(protocol_of(state), "get_partitions");
        while (writer.depth < limits[i])
            hg_write_struct_field(&writer, 300);
        g_autoptr(GBytes) call = test_finish(&writer);
        HgBudget budget = ROOMY;
        budget.max_depth = limits[i];
        assert_outcome(hg_slice_of_bytes(call), budget, HG_EVENT_END, NULL);
        budget.max_depth--;
        assert_outcome(hg_slice_of_bytes(call), budget, HG_EVENT_ERROR, "max-depth");
    }
}

static void a_message_fits_its_limits_to_the_byte(void **state)
{
    g_autoptr(HgTable) table = test_table(&(TestTable){.parameters = TEST_STRINGS("k", "", "", "v")});
    g_autoptr(GBytes) bytes = test_alter(&(TestAlter){.protocol = protocol_of(state), .table = table});
    HgSlice call = hg_slice_of_bytes(bytes);
    assert_outcome(call, (HgBudget){call.len, call.len, 64, 0, 0}, HG_EVENT_END, NULL);
    assert_outcome(call, (HgBudget){call.len - 1, call.len, 64, 0, 0}, HG_EVENT_TOO_BIG, "max-message");
    assert_outcome(call, (HgBudget){call.len, call.len - 1, 64, 0, 0}, HG_EVENT_TOO_BIG, "max-held");
    assert_outcome(call, (HgBudget){0, 0, 64, 0, 0}, HG_EVENT_TOO_BIG, "max-message allows 0");
}

static void a_huge_length_is_too_big_before_its_bytes_come(void **state G_GNUC_UNUSED)
{
    assert_outcome(HG_LITERAL(BINARY_CALL "\x0b\0\1\x7f\xff\xff\xff"), ROOMY, HG_EVENT_TOO_BIG,
                   "max-message");
    assert_outcome(HG_LITERAL(BINARY_CALL "\x0d\0\1\x0b\x0b\x7f\xff\xff\xff"), ROOMY, HG_EVENT_TOO_BIG,
                   "max-message");
}

static HgDecoder *begin_gathering(HgBudget *budget, HgSlice *rest, HgGather how)
{
    HgDecoder *decoder = hg_decoder_new(budget, true);
    assert_true(hg_decoder_at_rest(decoder));
    assert_int_equal(feed(decoder, rest, 3), HG_EVENT_HEADER);
    assert_false(hg_decoder_at_rest(decoder));
    hg_decoder_gather(decoder, how);
    return decoder;
}

static void an_optional_message_leaves_room_for_the_others(void **state G_GNUC_UNUSED)
{
    HgBudget budget = ROOMY;
    HgSlice rest = HG_LITERAL(BINARY_CALL "\x0b\0\1\x00\x40\x00\x00");
    g_autoptr(HgDecoder) large = begin_gathering(&budget, &rest, HG_GATHER_IF_SMALL);
    assert_int_equal(feed(large, &rest, 1), HG_EVENT_TOO_BIG);

    budget.buffered += budget.max_held / 2;
    rest = HG_LITERAL(BINARY_CALL "\0");
    g_autoptr(HgDecoder) small = begin_gathering(&budget, &rest, HG_GATHER_IF_SMALL);
    assert_int_equal(feed(small, &rest, 1), HG_EVENT_TOO_BIG);
    assert_int_equal(feed(small, &rest, 1), HG_EVENT_END);
    g_auto(HgMessage) message = {0};
    hg_decoder_take_message(small, &message);
    assert_false(message.whole);
    assert_null(message.bytes);
}

static void an_optional_message_in_one_piece_is_lent_unless_it_is_kept(void **state G_GNUC_UNUSED)
{
    const HgSlice body = HG_LITERAL("\x0b\0\1\0\0\0\2db\0");

    for (int kept = 0; kept < 2; kept++) {
        HgBudget budget = ROOMY;
        HgSlice rest = HG_LITERAL(BINARY_CALL);
        g_autoptr(HgDecoder) decoder = begin_gathering(&budget, &rest, HG_GATHER_IF_SMALL);
        rest = body;
        assert_int_equal(feed(decoder, &rest, body.len), HG_EVENT_END);
        if (kept)
            hg_decoder_keep(decoder);
        g_auto(HgMessage) message = {0};
        hg_decoder_take_message(decoder, &message);
        assert_true(hg_slice_equal(hg_message_body(&message).bytes, body));
        assert_int_equal(budget.buffered, kept ? message.size : 0);
    }
}

static void the_budget_is_charged_until_the_bytes_are_released(void **state G_GNUC_UNUSED)
{
    HgBudget budget = ROOMY;
    HgSlice rest = HG_LITERAL(BINARY_CALL "\0");
    HgDecoder *decoder = begin_gathering(&budget, &rest, HG_GATHER_WHOLE);
    assert_int_equal(feed(decoder, &rest, 1), HG_EVENT_END);
    HgMessage message;
    hg_decoder_take_message(decoder, &message);
    hg_decoder_free(decoder);
    assert_int_equal(budget.buffered, message.size);
    hg_message_clear(&message);
    assert_int_equal(budget.buffered, 0);
}

static void a_message_that_is_too_big_can_go_on_in_parts(void **state)
{
    g_autofree char *filter = g_strnfill(500, 'f');
    g_autoptr(GBytes) call = test_call(protocol_of(state), "get_table", TEST_STRINGS("db", "t", filter));
    HgBudget budget = {.max_message = 100, .max_held = 100, .max_depth = 64};
    HgSlice rest = hg_slice_of_bytes(call);
    g_autoptr(HgDecoder) decoder = begin_gathering(&budget, &rest, HG_GATHER_WHOLE);
    assert_int_equal(feed(decoder, &rest, 64), HG_EVENT_TOO_BIG);
    hg_decoder_gather(decoder, HG_GATHER_PARTS);
    g_autoptr(GBytes) first = hg_decoder_take_part(decoder);
    assert_int_equal(feed(decoder, &rest, 64), HG_EVENT_END);
    g_auto(HgMessage) message = {0};
    hg_decoder_take_message(decoder, &message);

    g_autoptr(GByteArray) joined = g_bytes_unref_to_array(g_steal_pointer(&first));
    g_byte_array_append(joined, g_bytes_get_data(message.bytes, NULL), g_bytes_get_size(message.bytes));
    assert_true(hg_slice_equal(hg_slice_of_array(joined), hg_slice_of_bytes(call)));
    assert_false(message.whole);
    assert_name(message.names->pdata[0], "db.t");
    assert_int_equal(budget.buffered, 0);
}

/* The columns repeat, or have one more, or have the same count and start but a longer last name. */
static void a_list_ends_at_its_last_byte_however_its_columns_repeat(void **state)
{
    g_autoptr(GRand) chance = g_rand_new_with_seed(1);
    HgWriter writer = hg_writer_new_message(protocol_of(state), HG_MESSAGE_REPLY, HG_LITERAL("list"), 1);
    hg_write_struct(&writer);
    hg_write_field(&writer, 0, HG_TYPE_LIST);
    hg_write_list(&writer, HG_TYPE_LIST, 200);
    for (int i = 0; i < 200; i++) {
        int count = g_rand_int_range(chance, 10, 12);
        hg_write_list(&writer, HG_TYPE_STRUCT, (uint32_t)count);
        while (count--) {
            hg_write_struct(&writer);
            hg_write_string_field(&writer, 1,
                                  hg_slice_of(count || g_rand_boolean(chance) ? "name" : "names"));
            hg_write_end(&writer);
        }
    }
    hg_write_end(&writer);
    g_autoptr(GBytes) reply = hg_writer_finish(&writer);

    for (size_t step = 1; step < 2 * g_bytes_get_size(reply); step += step / 2 + 1) {
        HgBudget budget = ROOMY;
        g_autoptr(HgDecoder) decoder = hg_decoder_new(&budget, false);
        HgSlice rest = hg_slice_of_bytes(reply);
        assert_int_equal(feed(decoder, &rest, step), HG_EVENT_HEADER);
        assert_int_equal(feed(decoder, &rest, step), HG_EVENT_END);
        assert_int_equal(rest.len, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_input_is_an_error_that_names_the_cause),
        cmocka_unit_test(a_call_inside_another_is_refused_in_any_split),
        IN_EACH_PROTOCOL(a_table_may_be_named_like_a_method),
        cmocka_unit_test(honest_compact_calls_may_look_like_a_header),
        cmocka_unit_test(padded_varints_read_as_in_java),
        IN_EACH_PROTOCOL(an_alter_is_an_alter_whatever_its_message_type),
        cmocka_unit_test(a_server_that_echoes_calls_is_an_error),
        IN_EACH_PROTOCOL(parameters_that_declare_other_types_are_refused),
        IN_EACH_PROTOCOL(a_false_declaration_is_found_inside_a_map_key),
        IN_EACH_PROTOCOL(partitions_that_hide_their_names_are_refused),
        cmocka_unit_test(names_are_bounded_but_a_lock_is_never_refused_for_them),
        IN_EACH_PROTOCOL(nesting_is_allowed_up_to_the_limit),
        IN_EACH_PROTOCOL(a_message_fits_its_limits_to_the_byte),
        cmocka_unit_test(a_huge_length_is_too_big_before_its_bytes_come),
        cmocka_unit_test(an_optional_message_leaves_room_for_the_others),
        cmocka_unit_test(an_optional_message_in_one_piece_is_lent_unless_it_is_kept),
        cmocka_unit_test(the_budget_is_charged_until_the_bytes_are_released),
        IN_EACH_PROTOCOL(a_message_that_is_too_big_can_go_on_in_parts),
        IN_EACH_PROTOCOL(a_list_ends_at_its_last_byte_however_its_columns_repeat),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
