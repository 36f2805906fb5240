#include "cli/keyfile.h"

#include "base/text.h"
#include "cli/value.h"

#include <errno.h>
#include <stdio.h>

#define LARGEST_FILE (4 << 20)
#define NOT_UTF8 "the line is not valid UTF-8. Save the file as UTF-8."

/* Editors put in curly ones. Taken as text, those would silently become part of a path or a pattern. */
static const char *const quotes[][2] = {{"\"", "\""}, {"'", "'"}, {"\u201c", "\u201d"}, {"\u2018", "\u2019"}};

static void *unreadable(const char *path, const char *what, const char *cause, GError **error)
{
    g_autofree char *shown = hg_printable(path);
    g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_FAILED, "cannot read %s %s: %s", what, shown, cause);
    return NULL;
}

GStrv hg_keyfile_read(const char *path, const char *what, GError **error)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return unreadable(path, what, g_strerror(errno), error);

    g_autofree char *bytes = g_malloc(LARGEST_FILE + 1);
    gsize len = fread(bytes, 1, LARGEST_FILE + 1, file);
    int failure = ferror(file) ? errno : 0;
    (void)fclose(file);
    if (failure)
        return unreadable(path, what, g_strerror(failure), error);
    if (len > LARGEST_FILE)
        return unreadable(path, what, "it is larger than 4 MiB. Is it the right file?", error);

    const char *encoding = hg_utf16_encoding((HgSlice){bytes, len});
    g_autofree char *text =
        encoding ? g_convert(bytes, (gssize)len, "UTF-8", encoding, NULL, &len, NULL) : g_strndup(bytes, len);
    if (!text || strlen(text) != len)
        return unreadable(path, what, "it is not text. Save it as UTF-8.", error);

    g_autoptr(GStrvBuilder) lines = g_strv_builder_new();
    for (const char *at = text; *at; at += *at == '\n') {
        g_autofree char *raw = g_strndup(at, strcspn(at, "\r\n"));
        g_autofree char *line = hg_trim(raw);
        g_strv_builder_add(lines, line);
        at += strlen(raw);
        at += *at == '\r';
    }
    return g_strv_builder_end(lines);
}

/* Where `mark` first starts a word, or the end. */
static size_t find_mark(const char *text, char mark)
{
    size_t at = 0;

    while (text[at] && !(text[at] == mark && (at == 0 || g_ascii_isspace(text[at - 1]))))
        at++;
    return at;
}

static char *without_comment(const char *text)
{
    g_autofree char *kept = g_strndup(text, find_mark(text, '#'));
    return hg_trim(kept);
}

/* Returns what is wrong with `text`, or NULL. */
static const char *read_value(const char *text, char **value)
{
    for (size_t i = 0; i < G_N_ELEMENTS(quotes); i++) {
        if (!g_str_has_prefix(text, quotes[i][0]))
            continue;
        const char *start = text + strlen(quotes[i][0]);
        const char *end = strstr(start, quotes[i][1]);
        g_autofree char *rest = end ? without_comment(end + strlen(quotes[i][1])) : NULL;
        if (!rest || *rest)
            return "a quote must enclose the whole value, and close on the same line.";
        *value = g_strndup(start, end - start);
        /* It can reach past what looked like a comment. */
        return g_utf8_validate(*value, -1, NULL) ? NULL : NOT_UTF8;
    }

    *value = without_comment(text);
    if ((*value)[find_mark(*value, ';')] || g_str_has_suffix(*value, ";"))
        return "the ';' is unclear. Start a comment with '#', and separate items with commas.";
    return g_str_has_suffix(*value, "\\") ? "a value cannot go on in the next line. Write it on one." : NULL;
}

bool hg_keyfile_parse(const char *line, char **name, char **value, GError **error)
{
    g_autofree char *bare = without_comment(line);

    if (!g_utf8_validate(bare, -1, NULL))
        return hg_bad_value(error, NOT_UTF8);
    if (bare[0] == '[') {
        if (!g_str_has_suffix(bare, "]"))
            return hg_refuse(error, bare, "is not a section: it must end with ']'.");
        bare[strlen(bare) - 1] = '\0';
        *name = hg_trim(bare + 1);
        return true;
    }
    if (!strchr(bare, '=') || bare[0] == '=')
        return hg_refuse(error, bare,
                         "is not a setting. Write it as name = value, or start a comment with '#'.");

    const char *equals = strchr(line, '=');
    g_autofree char *before = g_ascii_strdown(line, equals - line);
    g_autofree char *after = hg_trim(equals + 1);
    const char *problem = read_value(after, value);
    *name = g_strdelimit(hg_trim(before), "_", '-');
    return !problem || hg_bad_value(error, "%s", problem);
}

char *hg_keyfile_escape(const char *value)
{
    g_autofree char *read_back = NULL;

    if (!read_value(value, &read_back) && g_str_equal(read_back, value))
        return g_strdup(value);
    size_t kind = 0;
    while (kind + 1 < G_N_ELEMENTS(quotes) && strstr(value, quotes[kind][1]))
        kind++;
    return g_strconcat(quotes[kind][0], value, quotes[kind][1], NULL);
}
