/* A line is appended in place, not through Jansson: each write waits for its line, and Jansson cannot escape
 * what steers a terminal without escaping every letter outside ASCII, which grep would then miss. */
#include "audit/json.h"

#include "base/text.h"
#include "base/time.h"

#include <inttypes.h>

#define APPEND(out, literal) g_string_append_len(out, "" literal, sizeof(literal) - 1)

static bool is_plain(char byte)
{
    return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\';
}

/* Returns how many bytes it took. */
static size_t append_special(GString *out, HgSlice text)
{
    gunichar character = (guchar)text.data[0];
    if (character >= 0x80)
        character = g_utf8_get_char_validated(text.data, (gssize)text.len);
    if (!g_unichar_validate(character)) {
        g_string_append_unichar(out, 0xfffd);
        return 1;
    }
    size_t len = (size_t)g_unichar_to_utf8(character, NULL);
    if (character == '"' || character == '\\')
        g_string_append_c(out, '\\');
    if (!hg_steers_display(character))
        g_string_append_len(out, text.data, (gssize)len);
    else if (character <= 0xffff)
        g_string_append_printf(out, "\\u%04x", character);
    else
        g_string_append_printf(out, "\\u%04x\\u%04x", 0xd7c0 + (character >> 10),
                               0xdc00 + (character & 0x3ff));
    return len;
}

void hg_json_append_text(GString *out, HgSlice text)
{
    if (!text.data) {
        APPEND(out, "null");
        return;
    }
    g_string_append_c(out, '"');
    while (text.len) {
        size_t plain = 0;
        while (plain < text.len && is_plain(text.data[plain]))
            plain++;
        g_string_append_len(out, text.data, (gssize)plain);
        text = hg_slice_after(text, plain);
        if (text.len)
            text = hg_slice_after(text, append_special(out, text));
    }
    g_string_append_c(out, '"');
}

void hg_json_append(GString *out, const json_t *value, size_t flags)
{
    /* Jansson escapes every control character but DEL. */
    g_autofree char *text = json_dumps(value, flags | JSON_ENSURE_ASCII);
    g_auto(GStrv) parts = g_strsplit(text ? text : "", "\x7f", -1);
    g_autofree char *printable = g_strjoinv("\\u007F", parts);
    g_string_append(out, printable);
}

/* Readies the object or list for its next member or item. */
static GString *separate(GString *out)
{
    bool first = out->str[out->len - 1] == '{' || out->str[out->len - 1] == '[';
    return first ? out : g_string_append_c(out, ',');
}

void hg_json_begin_item(GString *out)
{
    g_string_append_c(separate(out), '{');
}

static GString *append_key(GString *out, const char *key)
{
    g_string_append_c(separate(out), '"');
    return APPEND(g_string_append(out, key), "\":");
}

void hg_json_append_member(GString *out, const char *key, HgSlice text)
{
    hg_json_append_text(append_key(out, key), text);
}

void hg_json_append_word(GString *out, const char *key, const char *word)
{
    hg_json_append_member(out, key, hg_slice_of(word));
}

void hg_json_append_list(GString *out, const char *key, const HgSlice *items, size_t count)
{
    APPEND(append_key(out, key), "[");
    for (size_t i = 0; i < count; i++)
        hg_json_append_text(separate(out), items[i]);
    g_string_append_c(out, ']');
}

void hg_json_append_suspects(GString *out, const HgSuspect *suspects, size_t count)
{
    APPEND(out, ",\"suspects\":[");
    for (size_t i = 0; i < count; i++) {
        hg_json_begin_item(out);
        hg_json_append_member(out, "source_ip", suspects[i].source_ip);
        hg_json_append_member(out, "user", suspects[i].user);
        hg_json_append_member(out, "method", suspects[i].method);
        g_string_append_printf(out, ",\"time\":\"%s\"}", hg_time_text(suspects[i].time).text);
    }
    g_string_append_c(out, ']');
}

/* The ids are strings, since many readers of JSON round 64-bit numbers. */
void hg_json_append_snapshot(GString *out, HgSnapshot snapshot)
{
    if (!snapshot.id)
        return;
    g_string_append_printf(out, ",\"snapshot_id\":\"%" PRId64 "\"", snapshot.id);
    if (snapshot.rows >= 0)
        g_string_append_printf(out, ",\"added_rows\":%" PRId64, snapshot.rows);
    if (snapshot.checkpoint >= 0)
        g_string_append_printf(out, ",\"flink_checkpoint_id\":\"%" PRId64 "\"", snapshot.checkpoint);
}

void hg_json_append_lost(GString *out, const HgSlice *locations, const HgSnapshot *snapshots, size_t count)
{
    hg_json_append_list(out, "lost_locations", locations, count);
    bool any = false;
    for (size_t i = 0; snapshots && i < count; i++) {
        if (!snapshots[i].id)
            continue;
        g_string_append(out, any ? ",{" : ",\"lost_snapshots\":[{");
        hg_json_append_member(out, "location", locations[i]);
        hg_json_append_snapshot(out, snapshots[i]);
        g_string_append_c(out, '}');
        any = true;
    }
    g_string_append(out, any ? "]" : "");
}

void hg_json_append_partitions(GString *out, const HgSlice *names, size_t listed, uint64_t count)
{
    if (!count)
        return;
    hg_json_append_list(out, "partitions", names, listed);
    g_string_append_printf(out, ",\"partition_count\":%" PRIu64, count);
}

void hg_record_append_line(const HgRecord *record, GString *out)
{
    g_string_append(APPEND(out, "{\"time\":\""), hg_time_text(record->time).text);
    APPEND(out, "\",\"schema\":" G_STRINGIFY(HG_AUDIT_SCHEMA));
    hg_json_append_word(out, "mode", hg_mode_name(record->mode));
    hg_json_append_member(out, "source_ip", record->source_ip);
    g_string_append_printf(out, ",\"source_port\":%u", record->source_port);
    hg_json_append_member(out, "user", record->user);
    hg_json_append_member(out, "certificate", record->certificate);
    g_string_append_printf(out, ",\"connection\":%" PRIu64, record->connection);
    hg_json_append_member(out, "method", record->method);
    hg_json_append_member(out, "catalog", record->catalog);
    hg_json_append_member(out, "database", record->database);
    hg_json_append_member(out, "table", record->table);
    hg_json_append_member(out, "renamed_database", record->renamed_database);
    hg_json_append_member(out, "renamed_table", record->renamed_table);
    hg_json_append_word(out, "verdict", hg_verdict_name(record->verdict));
    hg_json_append_word(out, "rule", hg_rule_name(record->rule));
    hg_json_append_member(out, "reason", record->reason);
    hg_json_append_member(out, "stored_location", record->stored_location);
    hg_json_append_member(out, "sent_location", record->sent_location);
    hg_json_append_member(out, "previous_location", record->previous_location);
    hg_json_append_snapshot(out, record->snapshot);
    hg_json_append_list(out, "changes", record->changes, record->change_count);
    hg_json_append_partitions(out, record->partitions, record->partitions_listed, record->partition_count);
    hg_json_append_word(out, "outcome", hg_outcome_name(record->outcome));
    g_string_append(append_key(out, "delivered"), record->delivered ? "true" : "false");
    if (record->verdict == HG_VERDICT_ALERT || record->lost_count || record->suspect_count) {
        hg_json_append_lost(out, record->lost_locations, record->lost_snapshots, record->lost_count);
        hg_json_append_suspects(out, record->suspects, record->suspect_count);
    }
    APPEND(out, "}\n");
}

json_t *hg_json_time(int64_t time)
{
    return json_string(hg_time_text(time).text);
}
