#include "rules/ledger/trail.h"

void hg_trail_clear(HgTrail *trail)
{
    g_clear_pointer(&trail->entries, g_array_unref);
    g_clear_pointer(&trail->index, g_hash_table_unref);
    *trail = (HgTrail){0};
}

static guint count_of(const HgTrail *trail)
{
    return trail->entries ? trail->entries->len - trail->first : 0;
}

uint64_t hg_trail_end(const HgTrail *trail)
{
    return trail->expired + count_of(trail);
}

void hg_trail_continue_at(HgTrail *trail, uint64_t number)
{
    if (hg_trail_end(trail) == number)
        return;
    hg_trail_clear(trail);
    trail->expired = number;
}

HgTrailEntry *hg_trail_at(const HgTrail *trail, uint64_t number)
{
    return &g_array_index(trail->entries, HgTrailEntry, trail->first + (guint)(number - trail->expired));
}

const HgTrailEntry *hg_trail_find(const HgTrail *trail, HgPointer pointer)
{
    gpointer number = NULL;
    if (!trail->index ||
        !g_hash_table_lookup_extended(trail->index, GSIZE_TO_POINTER(pointer), NULL, &number))
        return NULL;
    const HgTrailEntry *entry = hg_trail_at(trail, GPOINTER_TO_UINT(number));
    return entry->pointer == pointer ? entry : NULL;
}

void hg_trail_add(HgTrail *trail, const HgTrailEntry *entry)
{
    if (!trail->entries) {
        trail->entries = g_array_new(FALSE, FALSE, sizeof *entry);
        trail->index = g_hash_table_new(NULL, NULL);
    }
    guint number = (guint)hg_trail_end(trail);
    g_hash_table_insert(trail->index, GSIZE_TO_POINTER(entry->pointer), GUINT_TO_POINTER(number));
    g_array_append_vals(trail->entries, entry, 1);
}

void hg_trail_expire(HgTrail *trail, int64_t time)
{
    for (; count_of(trail) && hg_trail_at(trail, trail->expired)->time < time;
         trail->first++, trail->expired++) {
        const HgTrailEntry *oldest = hg_trail_at(trail, trail->expired);
        if (hg_trail_find(trail, oldest->pointer) == oldest)
            g_hash_table_remove(trail->index, GSIZE_TO_POINTER(oldest->pointer));
    }
    /* Moving the rest only once half has expired keeps the cost of a commit constant. */
    if (trail->first > count_of(trail)) {
        GArray *rest = g_array_new(FALSE, FALSE, sizeof(HgTrailEntry));
        g_array_append_vals(rest, hg_trail_at(trail, trail->expired), count_of(trail));
        g_array_unref(trail->entries);
        trail->entries = rest;
        trail->first = 0;
    }
}

size_t hg_trail_size(const HgTrail *trail)
{
    /* The array and the index both grow by doubling. */
    return trail->entries ? 2 * (sizeof(HgTrailEntry) + 2 * sizeof(gpointer)) * trail->entries->len : 0;
}
