#include "audit/entry.h"
#include "audit/json.h"
#include "base/time.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

static void a_record_reads_back_as_it_was_written(void **state G_GNUC_UNUSED)
{
    const HgSlice lost[] = {HG_LITERAL("m2"), HG_LITERAL("m3")};
    const HgSuspect suspect = {HG_LITERAL("::1"), HG_NO_SLICE, HG_LITERAL("get_table"), 1741101561001000};
    const HgRecord record = {
        .time = 1741101561855999,
        .mode = HG_MODE_REPLAY,
        .source_ip = HG_LITERAL("10.0.0.7"),
        .source_port = 65535,
        .user = HG_LITERAL("a\"\\\0\xc3\xa9"),
        .connection = 7,
        .method = HG_LITERAL("alter_table"),
        .catalog = HG_LITERAL("hive"),
        .database = HG_LITERAL("sales"),
        .table = HG_LITERAL(""),
        .verdict = HG_VERDICT_ALERT,
        .rule = HG_RULE_REGRESSED,
        .stored_location = HG_LITERAL("m1"),
        .lost_locations = lost,
        .lost_snapshots = (const HgSnapshot[]){{0}, {INT64_MAX, 0, -1}},
        .lost_count = 2,
        .outcome = HG_OUTCOME_SKIPPED,
        .suspects = &suspect,
        .suspect_count = 1,
    };
    g_autoptr(GString) line = g_string_new(NULL);
    hg_record_append_line(&record, line);
    assert_string_equal(
        line->str,
        "{\"time\":\"2025-03-04T15:19:21.855Z\",\"schema\":1,\"mode\":\"replay\",\"source_ip\":\"10.0.0.7\","
        "\"source_port\":65535,\"user\":\"a\\\"\\\\\\u0000\xc3\xa9\",\"certificate\":null,\"connection\":7,"
        "\"method\":\"alter_table\",\"catalog\":\"hive\",\"database\":\"sales\",\"table\":\"\","
        "\"renamed_database\":null,\"renamed_table\":null,\"verdict\":\"alert\",\"rule\":\"regressed\","
        "\"reason\":null,\"stored_location\":\"m1\",\"sent_location\":null,\"previous_location\":null,"
        "\"changes\":[],\"outcome\":\"skipped\",\"delivered\":false,\"lost_locations\":[\"m2\",\"m3\"],"
        "\"lost_snapshots\":[{\"location\":\"m3\",\"snapshot_id\":\"9223372036854775807\",\"added_rows\":0}],"
        "\"suspects\":[{\"source_ip\":\"::1\",\"user\":null,\"method\":\"get_table\","
        "\"time\":\"2025-03-04T15:19:21.001Z\"}]}\n");

    g_auto(HgEntry) entry = {0};
    assert_null(hg_entry_parse(&entry, (HgSlice){line->str, line->len}));
    g_autoptr(GString) again = g_string_new(NULL);
    hg_record_append_line(&entry.record, again);
    assert_string_equal(again->str, line->str);
}

static void every_millisecond_reads_back(void **state G_GNUC_UNUSED)
{
    g_auto(HgEntry) entry = {0};
    for (int64_t time = 1741101560000000; time < 1741401561000000; time += 100001000) {
        g_autoptr(GString) line = g_string_new(NULL);
        hg_record_append_line(&(HgRecord){.time = time}, line);
        assert_null(hg_entry_parse(&entry, (HgSlice){line->str, line->len}));
        assert_int_equal(entry.record.time, time);
    }
}

static void an_absurd_time_is_still_rfc_3339(void **state G_GNUC_UNUSED)
{
    g_autoptr(GString) text = g_string_new(NULL);
    hg_time_append(text, INT64_MIN);
    hg_time_append(text, INT64_MAX);
    assert_string_equal(text->str, "1970-01-01T00:00:00.000Z9999-12-31T23:59:59.999Z");
}

static void nothing_in_a_name_can_steer_a_terminal(void **state G_GNUC_UNUSED)
{
    g_autoptr(GString) text = g_string_new(NULL);
    hg_json_append_text(text, HG_LITERAL("\x1b\n\x7f\xc2\x9b\xe2\x80\x8f\xff"));
    assert_string_equal(text->str, "\"\\u001b\\u000a\\u007f\\u009b\\u200f\xef\xbf\xbd\"");
}

static void any_bytes_make_valid_json_and_valid_text_survives(void **state G_GNUC_UNUSED)
{
    static const char alphabet[] = "a\"\\\0\n\x7f\x80\x9f\xa0\xbf\xc0\xc2\xe0\xe2\xed\xef\xf0\xf4\xff";
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (int round = 0; round < 20000; round++) {
        size_t len = (size_t)g_rand_int_range(random, 1, 7);
        g_autofree char *bytes = g_malloc(len);
        for (size_t i = 0; i < len; i++)
            bytes[i] = alphabet[g_rand_int_range(random, 0, sizeof alphabet - 1)];
        json_auto_t *expected = json_stringn(bytes, len);
        g_autoptr(GString) text = g_string_new(NULL);
        hg_json_append_text(text, (HgSlice){bytes, len});
        json_auto_t *written = json_loadb(text->str, text->len, JSON_ALLOW_NUL | JSON_DECODE_ANY, NULL);
        assert_true(json_is_string(written));
        assert_true(!expected || json_equal(written, expected));
    }
}

static void the_scanner_reads_each_string_as_jansson_does(void **state G_GNUC_UNUSED)
{
    static const char *const pieces[] = {"a",       "\\\"",    "\\\\",           "\\/",      "\\n",
                                         "\\u00e9", "\\u0000", "\\ud83d\\ude00", "\xc3\xa9", "}",
                                         "]",       "\\x",     "\\u12",          "\""};
    g_autoptr(GRand) random = g_rand_new_with_seed(2);
    g_auto(HgEntry) entry = {0};
    for (int round = 0; round < 5000; round++) {
        g_autoptr(GString) text = g_string_new("\"");
        for (int count = g_rand_int_range(random, 0, 5); count > 0; count--)
            g_string_append(text, pieces[g_rand_int_range(random, 0, G_N_ELEMENTS(pieces))]);
        g_string_append_c(text, '"');
        json_auto_t *expected = json_loads(text->str, JSON_ALLOW_NUL | JSON_DECODE_ANY, NULL);
        g_autofree char *line = g_strdup_printf("{\"rule\":%s}", text->str);
        hg_entry_parse(&entry, hg_slice_of(line));
        assert_int_equal(entry.whole, expected != NULL);
        assert_true(!expected || hg_slice_equal(entry.rule, (HgSlice){json_string_value(expected),
                                                                      json_string_length(expected)}));
    }
}

static void no_start_of_a_record_passes_for_one(void **state G_GNUC_UNUSED)
{
    const HgSuspect suspect = {.user = HG_LITERAL("a\"}\x1b")};
    g_autoptr(GString) line = g_string_new(NULL);
    hg_record_append_line(&(HgRecord){.user = suspect.user, .suspects = &suspect, .suspect_count = 1}, line);
    g_auto(HgEntry) entry = {0};
    for (size_t len = 1; len < line->len; len++) {
        g_autofree char *start = g_memdup2(line->str, len);
        assert_int_equal(hg_entry_parse(&entry, (HgSlice){start, len}) == NULL, len + 1 == line->len);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_record_reads_back_as_it_was_written),
        cmocka_unit_test(every_millisecond_reads_back),
        cmocka_unit_test(the_scanner_reads_each_string_as_jansson_does),
        cmocka_unit_test(no_start_of_a_record_passes_for_one),
        cmocka_unit_test(an_absurd_time_is_still_rfc_3339),
        cmocka_unit_test(nothing_in_a_name_can_steer_a_terminal),
        cmocka_unit_test(any_bytes_make_valid_json_and_valid_text_survives),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
