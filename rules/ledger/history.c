#include "rules/ledger/history.h"

#include "rules/origin.h"

/* What the allocator and GLib add to a reference-counted block. */
#define OVERHEAD 96

#define REPLACED_MAX 256

void hg_history_clear(HgHistory *history)
{
    for (size_t i = 0; i < history->count; i++)
        hg_state_unref(history->states[i].state);
    g_free(history->states);
    hg_history_forget_lineage(history);
    hg_trail_clear(&history->trail);
    hg_damage_clear(&history->regressed);
    hg_damage_clear(&history->forked);
    *history = (HgHistory){0};
}

void hg_history_forget_lineage(HgHistory *history)
{
    history->reported = hg_history_is_held(history);
    hg_lineage_clear(&history->lineage);
    hg_trail_expire(&history->trail, INT64_MAX);
    hg_history_drop_head(history);
    g_clear_pointer(&history->replaced, g_array_unref);
    history->regression = HG_REGRESSION_NONE;
    history->current = history->tracked = history->straggled = false;
    history->last_seen = 0;
    history->reply_hash = 0;
}

void hg_history_assume_held(HgHistory *history, const HgDamage *damage)
{
    history->regressed = hg_damage_copy(damage);
    history->pointer = hg_pointer_of(hg_slice_of_bytes(damage->stored));
    history->reported = true;
}

void hg_history_inherit(HgHistory *history, const HgHistory *from, int64_t now)
{
    for (size_t i = from->count; i-- > 0;) {
        HgKnownState known = {from->states[i].state, from->states[i].certainty, 0};
        if (hg_history_find(history, known.state))
            continue;
        hg_state_ref(known.state);
        history->states = g_renew(HgKnownState, history->states, history->count + 1);
        memmove(history->states + 1, history->states, history->count++ * sizeof known);
        history->states[0] = known;
    }
    for (uint64_t i = from->trail.expired; i < hg_trail_end(&from->trail); i++) {
        HgTrailEntry entry = *hg_trail_at(&from->trail, i);
        entry.time = now;
        if (!hg_trail_find(&history->trail, entry.pointer))
            hg_trail_add(&history->trail, &entry);
    }
    hg_lineage_inherit(&history->lineage, &from->lineage);
    for (guint i = 0; from->replaced && i < from->replaced->len; i++)
        hg_history_note_replaced(history, g_array_index(from->replaced, uint64_t, i));
    history->straggled |= from->straggled;
}

bool hg_history_repeats(HgHistory *history, uint64_t reply_hash, int64_t now)
{
    if (history->reply_hash != reply_hash || history->regression || history->straggled ||
        (!history->head.settled && now > history->head.settles))
        return false;
    history->last_seen = now;
    return true;
}

size_t hg_history_size(const HgHistory *history)
{
    size_t size = OVERHEAD + hg_slice_of_bytes(history->head.bytes).len + hg_trail_size(&history->trail);
    if (history->replaced)
        size += OVERHEAD + 2 * sizeof(uint64_t) * history->replaced->len;
    for (size_t i = 0; i < history->count; i++)
        size += OVERHEAD + sizeof(HgKnownState) + history->states[i].state->size;
    for (size_t i = 0; i < history->lineage.count; i++) {
        const HgLineageEntry *entry = &history->lineage.entries[i];
        size +=
            OVERHEAD + sizeof *entry + g_bytes_get_size(entry->location) + hg_suspects_size(entry->suspects);
    }
    return size;
}

void hg_history_trim(HgHistory *history, size_t limit)
{
    while (history->count > limit) {
        HgLineageEntry *entry = hg_lineage_find(&history->lineage, history->states[0].state->pointer);
        if (entry)
            entry->lost_state = true;
        hg_history_forget(history, &history->states[0]);
    }
    hg_lineage_trim(&history->lineage, limit + 1, &history->trail, history->last_seen);
}

const HgKnownState *hg_history_current(const HgHistory *history)
{
    return history->current && history->count ? &history->states[history->count - 1] : NULL;
}

bool hg_history_is_at(const HgHistory *history, const HgState *state)
{
    const HgKnownState *current = hg_history_current(history);
    return current && current->state->digest == state->digest;
}

HgKnownState *hg_history_find(const HgHistory *history, const HgState *state)
{
    for (size_t i = history->count; i-- > 0;) {
        if (history->states[i].state->digest == state->digest)
            return &history->states[i];
    }
    return NULL;
}

void hg_history_forget(HgHistory *history, HgKnownState *known)
{
    hg_state_unref(known->state);
    history->count--;
    memmove(known, known + 1, (size_t)(history->states + history->count - known) * sizeof *known);
}

HgKnownState *hg_history_remember(HgHistory *history, const HgState *state)
{
    HgKnownState *found = hg_history_find(history, state);
    HgKnownState known = found ? *found : (HgKnownState){NULL, HG_CERTAINTY_SENT, ++history->clock};
    /* An equal state can have other statistics, and another access time. */
    known.state = hg_state_ref(state);
    if (found)
        hg_history_forget(history, found);
    history->states = g_renew(HgKnownState, history->states, history->count + 1);
    history->states[history->count] = known;
    return &history->states[history->count++];
}

void hg_history_drop_head(HgHistory *history)
{
    g_clear_pointer(&history->head.bytes, g_bytes_unref);
    history->head = (HgHead){0};
}

HgDamage hg_damage_copy(const HgDamage *damage)
{
    return (HgDamage){damage->rule, damage->since, damage->lost ? g_bytes_ref(damage->lost) : NULL,
                      damage->stored ? g_bytes_ref(damage->stored) : NULL};
}

void hg_damage_clear(HgDamage *damage)
{
    g_clear_pointer(&damage->lost, g_bytes_unref);
    g_clear_pointer(&damage->stored, g_bytes_unref);
    *damage = (HgDamage){0};
}

void hg_history_note_replaced(HgHistory *history, uint64_t digest)
{
    if (hg_history_was_replaced(history, digest))
        return;
    if (!history->replaced)
        history->replaced = g_array_new(FALSE, FALSE, sizeof digest);
    /* A straggler takes its copy as it begins, so the oldest and the newest matter most. */
    if (history->replaced->len >= REPLACED_MAX)
        g_array_remove_index(history->replaced, REPLACED_MAX / 2);
    g_array_append_val(history->replaced, digest);
}

bool hg_history_was_replaced(const HgHistory *history, uint64_t digest)
{
    for (guint i = 0; history->replaced && i < history->replaced->len; i++) {
        if (g_array_index(history->replaced, uint64_t, i) == digest)
            return true;
    }
    return false;
}

bool hg_history_is_past(const HgHistory *history, HgPointer pointer)
{
    const HgLineage *lineage = &history->lineage;
    const HgLineageEntry *entry = hg_lineage_find(lineage, pointer);
    if (!pointer || (entry && entry == hg_lineage_newest(lineage)))
        return false;
    if (entry ? entry->in_chain || entry->superseded : hg_trail_find(&history->trail, pointer) != NULL)
        return true;
    /* It may never have been seen, but only named as the previous one. */
    for (size_t i = 0; i < lineage->count; i++) {
        const HgLineageEntry *next = &lineage->entries[i];
        if (next->previous == pointer && next->stored && (next->in_chain || next->superseded))
            return true;
    }
    return false;
}

bool hg_history_is_abandoned(const HgHistory *history, HgPointer pointer)
{
    const HgLineageEntry *entry = hg_lineage_find(&history->lineage, pointer);
    const HgTrailEntry *old = entry ? NULL : hg_trail_find(&history->trail, pointer);
    return entry ? entry->abandoned : old && old->abandoned;
}

bool hg_history_is_mirror(const HgHistory *history)
{
    const HgLineageEntry *newest = hg_lineage_newest(&history->lineage);
    return newest && hg_mirror_is(hg_slice_of_bytes(newest->location));
}

bool hg_history_is_held(const HgHistory *history)
{
    const HgLineageEntry *newest = hg_lineage_newest(&history->lineage);
    if (!history->regression)
        return history->reported && history->regressed.since;
    return history->regression != HG_REGRESSION_STANDS &&
           history->pointer != (newest ? newest->pointer : 0) && !hg_history_is_mirror(history);
}

const HgDamage *hg_history_damage(const HgHistory *history)
{
    if (history->regressed.since)
        return &history->regressed;
    return history->forked.since ? &history->forked : NULL;
}

static bool has_state_with(const HgHistory *history, HgPointer pointer, HgCertainty least)
{
    for (size_t i = 0; pointer && i < history->count; i++) {
        if (history->states[i].state->pointer == pointer && history->states[i].certainty >= least)
            return true;
    }
    return false;
}

bool hg_history_remembers(const HgHistory *history, HgPointer pointer)
{
    return hg_lineage_find(&history->lineage, pointer) || hg_trail_find(&history->trail, pointer) ||
           has_state_with(history, pointer, HG_CERTAINTY_SENT);
}

bool hg_history_saw_stored(const HgHistory *history, HgPointer pointer)
{
    const HgLineageEntry *entry = hg_lineage_find(&history->lineage, pointer);
    return (entry && entry->stored) || has_state_with(history, pointer, HG_CERTAINTY_ACKNOWLEDGED);
}

const HgState *hg_history_sole_state(const HgHistory *history, HgPointer pointer)
{
    const HgLineageEntry *entry = hg_lineage_find(&history->lineage, pointer);
    if (!entry || entry->lost_state)
        return NULL;
    const HgState *sole = NULL;
    for (size_t i = 0; i < history->count; i++) {
        if (history->states[i].state->pointer != pointer)
            continue;
        if (sole)
            return NULL;
        sole = history->states[i].state;
    }
    return sole;
}
