/* Bytes that belong to someone else. Wire strings can hold NUL and invalid UTF-8, so they are never C
 * strings. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* A slice with no data is absent, which differs from empty. */
typedef struct {
    const char *data;
    size_t len;
} HgSlice;

#define HG_NO_SLICE ((HgSlice){NULL, 0})
#define HG_LITERAL(text) ((HgSlice){"" text, sizeof(text) - 1})

/* The slice of a C string; absent for NULL. */
static inline HgSlice hg_slice_of(const char *text)
{
    return (HgSlice){text, text ? strlen(text) : 0};
}

/* The content of `bytes`; absent for NULL. */
static inline HgSlice hg_slice_of_bytes(GBytes *bytes)
{
    if (!bytes)
        return HG_NO_SLICE;
    gsize len = 0;
    const char *data = g_bytes_get_data(bytes, &len);
    return (HgSlice){data ? data : "", len};
}

/* The content of `array`, which is empty rather than absent before anything is added. */
static inline HgSlice hg_slice_of_array(const GByteArray *array)
{
    return (HgSlice){array->data ? (const char *)array->data : "", array->len};
}

static inline HgSlice hg_slice_of_string(const GString *string)
{
    return (HgSlice){string->str, string->len};
}

static inline void hg_bytes_append(GByteArray *out, HgSlice bytes)
{
    g_byte_array_append(out, (const guint8 *)bytes.data, (guint)bytes.len);
}

/* At most the first `count` bytes. */
static inline HgSlice hg_slice_up_to(HgSlice slice, uint64_t count)
{
    return (HgSlice){slice.data, MIN(slice.len, count)};
}

/* What follows the first `count` bytes, which `slice` must have. */
static inline HgSlice hg_slice_after(HgSlice slice, size_t count)
{
    return count ? (HgSlice){slice.data + count, slice.len - count} : slice;
}

/* Without the spaces and ASCII control characters at either end, as Java's String.trim. */
static inline HgSlice hg_slice_trim(HgSlice text)
{
    while (text.len && (uint8_t)text.data[0] <= ' ')
        text = hg_slice_after(text, 1);
    while (text.len && (uint8_t)text.data[text.len - 1] <= ' ')
        text.len--;
    return text;
}

/* Orders by bytes, a prefix first. Absent counts as empty. */
static inline int hg_slice_compare(HgSlice a, HgSlice b)
{
    size_t common = MIN(a.len, b.len);
    int order = common ? memcmp(a.data, b.data, common) : 0;
    return order ? order : (a.len > b.len) - (a.len < b.len);
}

/* Whether both are absent, or both hold the same bytes. */
static inline bool hg_slice_equal(HgSlice a, HgSlice b)
{
    if (!a.data || !b.data)
        return !a.data && !b.data;
    return a.len == b.len && memcmp(a.data, b.data, a.len) == 0;
}

static inline bool hg_slice_has_prefix(HgSlice text, const char *prefix)
{
    return hg_slice_equal(hg_slice_up_to(text, strlen(prefix)), hg_slice_of(prefix));
}

/* Whether `text` is `word`, in any ASCII case. */
static inline bool hg_slice_is_word(HgSlice text, const char *word)
{
    return text.data && text.len == strlen(word) && g_ascii_strncasecmp(text.data, word, text.len) == 0;
}

/* A copy that lasts as long as `chunk`. Absent stays absent. */
static inline HgSlice hg_slice_keep(GStringChunk *chunk, HgSlice text)
{
    if (text.data)
        text.data = g_string_chunk_insert_len(chunk, text.data, (gssize)text.len);
    return text;
}
