#include "audit/capture/note.h"

/* Three of these fit a segment, even with each byte escaped. */
#define MAX_VALUE 7000

static void append_value(GString *text, const char *key, GBytes *bytes)
{
    if (!bytes)
        return;
    HgSlice value = hg_slice_of_bytes(bytes);
    g_autofree char *escaped =
        g_uri_escape_bytes((const guint8 *)value.data, MIN(value.len, MAX_VALUE), NULL);
    g_string_append_printf(text, "&%s=%s", key, escaped);
}

char *hg_note_format(const HgNote *note)
{
    GString *text = g_string_new(NULL);
    g_string_printf(text, "format=%d&connection=%" G_GUINT64_FORMAT, HG_NOTE_FORMAT, note->connection);
    append_value(text, "user", note->user);
    append_value(text, "known-user", note->known_user);
    append_value(text, "certificate", note->certificate);
    if (note->verdict != HG_VERDICT_PASS)
        g_string_append_printf(text, "&verdict=%s", hg_verdict_name(note->verdict));
    if (note->fresh)
        g_string_append(text, "&fresh=1");
    if (note->unreadable)
        g_string_append(text, note->opaque ? "&unreadable=opaque" : "&unreadable=malformed");
    return g_string_free(text, FALSE);
}

static uint64_t read_number(char **pairs, const char *key)
{
    const char *digits = g_environ_getenv(pairs, key);
    return digits ? g_ascii_strtoull(digits, NULL, 10) : 0;
}

static GBytes *read_value(char **pairs, const char *key)
{
    const char *escaped = g_environ_getenv(pairs, key);
    return escaped ? g_uri_unescape_bytes(escaped, -1, NULL, NULL) : NULL;
}

void hg_note_parse(HgSlice text, HgNote *note)
{
    g_autofree char *line = g_strndup(text.data, text.len);
    g_auto(GStrv) pairs = g_strsplit(line, "&", -1);
    *note = (HgNote){
        .connection = read_number(pairs, "connection"),
        .user = read_value(pairs, "user"),
        .known_user = read_value(pairs, "known-user"),
        .certificate = read_value(pairs, "certificate"),
        .fresh = g_environ_getenv(pairs, "fresh") != NULL,
        .unreadable = g_environ_getenv(pairs, "unreadable") != NULL,
        .opaque = g_strcmp0(g_environ_getenv(pairs, "unreadable"), "opaque") == 0,
        .too_new = read_number(pairs, "format") > HG_NOTE_FORMAT,
    };
    const char *verdict = g_environ_getenv(pairs, "verdict");
    if (verdict && !g_str_equal(verdict, hg_verdict_name(HG_VERDICT_PASS)))
        note->verdict =
            g_str_equal(verdict, hg_verdict_name(HG_VERDICT_BLOCK)) ? HG_VERDICT_BLOCK : HG_VERDICT_REWRITE;
}

void hg_note_clear(HgNote *note)
{
    g_clear_pointer(&note->user, g_bytes_unref);
    g_clear_pointer(&note->known_user, g_bytes_unref);
    g_clear_pointer(&note->certificate, g_bytes_unref);
}
