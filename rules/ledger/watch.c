#include "rules/ledger/watch.h"

#include "base/time.h"
#include "rules/origin.h"

void hg_alert_clear(HgAlert *alert)
{
    g_clear_pointer(&alert->stored, g_bytes_unref);
    g_clear_pointer(&alert->sent, g_bytes_unref);
    g_clear_pointer(&alert->lost, g_ptr_array_unref);
    g_clear_pointer(&alert->snapshots, g_array_unref);
    g_clear_pointer(&alert->suspects, g_array_unref);
}

static GBytes *location_of(const HgLineage *lineage, HgPointer pointer)
{
    const HgLineageEntry *entry = hg_lineage_find(lineage, pointer);
    return entry ? g_bytes_ref(entry->location) : NULL;
}

/* The oldest commit in the chain that a table at `pointer` lacks. */
static const HgLineageEntry *first_lost(const HgLineage *lineage, HgPointer pointer)
{
    const HgLineageEntry *entry = hg_lineage_find(lineage, pointer);
    const HgLineageEntry *base =
        !entry || entry->in_chain ? entry : hg_lineage_find_in_chain(lineage, entry->previous);
    const HgLineageEntry *first = hg_lineage_after(lineage, base);
    return first ? first : hg_lineage_newest(lineage);
}

/* Names what a table at `pointer` has lost, up to `until` or else to the chain's end. */
static HgAlert raise_alert(const HgLineage *lineage, HgRule rule, HgPointer pointer, HgPointer until)
{
    HgAlert alert = {.rule = rule, .stored = location_of(lineage, pointer)};
    alert.lost = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    alert.snapshots = g_array_new(FALSE, FALSE, sizeof(HgSnapshot));
    for (const HgLineageEntry *entry = first_lost(lineage, pointer); entry && entry->pointer != pointer;
         entry = hg_lineage_after(lineage, entry)) {
        g_ptr_array_add(alert.lost, g_bytes_ref(entry->location));
        g_array_append_val(alert.snapshots, entry->snapshot);
        for (guint i = 0; entry->suspects && i < entry->suspects->len; i++)
            hg_suspects_add(&alert.suspects, &g_array_index(entry->suspects, HgOrigin, i));
        if (entry->pointer == until)
            break;
    }
    return alert;
}

static void note_damage(HgDamage *damage, const HgAlert *alert, GBytes *stored, int64_t now)
{
    int64_t since = damage->since ? damage->since : now;
    guint count = alert->lost->len;
    hg_damage_clear(damage);
    *damage = (HgDamage){alert->rule, since, count ? g_bytes_ref(alert->lost->pdata[count - 1]) : NULL,
                         stored ? g_bytes_ref(stored) : NULL};
}

static void end_regression(HgHistory *history)
{
    history->regression = HG_REGRESSION_NONE;
    history->reported = false;
    hg_damage_clear(&history->regressed);
}

static void report_regression(HgHistory *history, HgAlert *alert, int64_t now)
{
    if (!history->regression || history->reported)
        return;
    history->reported = true;
    *alert = raise_alert(&history->lineage, HG_RULE_REGRESSED, history->pointer, 0);
    note_damage(&history->regressed, alert, alert->stored, now);
}

/* The head. */

/* Its bytes are kept only while a restore could use them. */
static bool needs_head_bytes(const HgHistory *history, int64_t now)
{
    const HgHead *head = &history->head;
    return !head->doubted && now < head->expires &&
           (history->straggled || history->replaced || (!head->settled && history->lineage.count));
}

static void keep_head_bytes(HgHistory *history, const HgHistoryEvent *event)
{
    HgHead *head = &history->head;
    g_clear_pointer(&head->bytes, g_bytes_unref);
    if (!event->restorable || !needs_head_bytes(history, event->when.now))
        return;
    const HgValue *table = &event->table->value;
    head->bytes = g_bytes_new(table->bytes.data, table->bytes.len);
    head->protocol = table->protocol;
}

/* Begins a head with a new pointer, which the table got at `moved`. */
static void move_head(HgHistory *history, const HgHistoryEvent *event, int64_t moved)
{
    hg_history_drop_head(history);
    history->head = (HgHead){
        .since = ++history->clock,
        .pointer = event->state->pointer,
        .digest = event->state->digest,
        .moved = moved,
        .settles = hg_time_after(moved, event->when.settle_time),
        .expires = hg_time_after(event->when.now, event->when.head_lifetime),
        .settled = !moved,
    };
}

/* The table was seen, and had not gone back. `fresh` says that it was not seen in this state before. */
static void see_head(HgHistory *history, const HgHistoryEvent *event, bool fresh)
{
    HgHead *head = &history->head;
    if (!head->since || head->pointer != event->state->pointer)
        move_head(history, event, history->last_seen);
    head->settled |= event->when.now > head->settles;
    head->access_time = history->access_time;
    if (event->restorable && (fresh || !head->bytes || head->digest != event->state->digest)) {
        head->digest = event->state->digest;
        keep_head_bytes(history, event);
    }
}

/* Forgets what no restore can need any more. */
static void let_go(HgHistory *history, const HgHistoryEvent *event)
{
    int64_t now = event->when.now;
    /* Another read can have taken a straggler's copy, and write it back in turn. */
    if (history->straggled && !event->stragglers)
        history->replaced_until = hg_time_after(now, event->when.settle_time);
    history->straggled &= event->stragglers;
    if (!history->straggled && now > history->replaced_until)
        g_clear_pointer(&history->replaced, g_array_unref);
    bool awaits_restore = history->regression == HG_REGRESSION_STALE && now < history->head.expires;
    if (!awaits_restore && !needs_head_bytes(history, now))
        g_clear_pointer(&history->head.bytes, g_bytes_unref);
}

static void doubt_head(HgHistory *history)
{
    history->head.doubted = true;
    g_clear_pointer(&history->head.bytes, g_bytes_unref);
}

/* Going back. */

/* Whether the table had moved on from the pointer of `state`, or from having none. */
static bool has_past_pointer(const HgHistory *history, const HgState *state)
{
    bool has_chain = hg_lineage_newest(&history->lineage);
    if (!state->pointer)
        return has_chain && (state->digest == history->bare_digest || hg_history_find(history, state) ||
                             hg_history_was_replaced(history, state->digest));
    /* A new table can use a dropped one's pointers again: as a mirror does, or Trino's migrate its folder. */
    const HgLineageEntry *entry = hg_lineage_find(&history->lineage, state->pointer);
    if (entry && entry->dropped && !history->straggled &&
        (hg_history_is_mirror(history) || state->pointer == state->shape.parts[HG_PART_LOCATION]))
        return false;
    /* The first that is seen of a table is no step back, though a dropped one had the same pointer. */
    return (has_chain || history->head.since) && hg_history_is_past(history, state->pointer);
}

/* Whether a straggler, or a write that got no answer, has undone a change that kept the pointer. */
static bool is_reverted(const HgHistory *history, const HgState *state, int64_t now)
{
    const HgHead *head = &history->head;
    if (!head->bytes || state->pointer != head->pointer || state->digest == head->digest)
        return false;
    if (history->regression && hg_history_is_at(history, state))
        return true;
    return (history->straggled || now <= history->replaced_until) &&
           hg_history_was_replaced(history, state->digest);
}

static bool is_pair(HgPointer previous, HgPointer first, HgPointer other)
{
    return previous == first || previous == other || other == HG_ANY_POINTER;
}

/* A stale copy has the previous pointer that its pointer had then. */
static bool is_edit(const HgHistory *history, const HgState *state)
{
    const HgLineageEntry *entry = hg_lineage_find(&history->lineage, state->pointer);
    const HgTrailEntry *old = hg_trail_find(&history->trail, state->pointer);
    return (entry || old) && !(entry && is_pair(state->previous, entry->previous, entry->other_previous)) &&
           !(old && is_pair(state->previous, old->previous, old->other_previous));
}

/* Stale copies land within seconds of a commit, or bring a new access time. People who repair a table take
 * longer, and usually look at it first. */
static HgRegression find_cause(const HgHistory *history, const HgHistoryEvent *event)
{
    const HgHead *head = &history->head;
    int64_t now = event->when.now;
    /* Enforcing lets such a write pass only where the policy says so. */
    if (is_edit(history, event->state) || (event->kind == HG_HISTORY_WRITTEN && !event->passive))
        return HG_REGRESSION_STANDS;
    if (hg_history_is_mirror(history) && !history->straggled)
        return HG_REGRESSION_STANDS;
    /* Once somebody may have given the head up, it stays so. */
    if (history->regression > HG_REGRESSION_STALE || !head->since)
        return HG_REGRESSION_UNSURE;
    if (history->straggled || (!head->settled && now <= head->settles))
        return HG_REGRESSION_STALE;
    bool touched = event->table && event->table->access_time > head->access_time;
    return !head->settled && touched && now <= hg_time_after(head->moved, event->when.head_lifetime)
               ? HG_REGRESSION_STALE
               : HG_REGRESSION_UNSURE;
}

static void go_back(HgHistory *history, const HgHistoryEvent *event)
{
    const HgState *state = event->state;
    HgLineage *lineage = &history->lineage;
    if (history->regression && state->pointer == history->pointer)
        return;
    /* A table that makes up part of its loss needs no second alert. */
    const HgLineageEntry *was = hg_lineage_find_in_chain(lineage, history->pointer);
    HgLineageEntry *entry = hg_lineage_find(lineage, state->pointer);
    history->reported &= was && entry && entry->in_chain && was < entry;
    history->regression = find_cause(history, event);
    if (!state->pointer)
        return;

    if (!entry) {
        const HgTrailEntry *old = hg_trail_find(&history->trail, state->pointer);
        entry = hg_lineage_note(lineage, state->location, old ? old->previous : state->previous);
        entry->other_previous = old ? old->other_previous : HG_ANY_POINTER;
        entry->abandoned = old && old->abandoned;
        entry->lost_successor = old;
    }
    entry->stored = true;
    entry->superseded = !entry->in_chain;
    if (history->reported) {
        g_bytes_unref(history->regressed.stored);
        history->regressed.stored = g_bytes_ref(entry->location);
    }
}

/* Going on. */

/* The table moves on from somebody's edit, so from now on a copy of that is stale like any other. */
static void adopt_edit(HgHistory *history)
{
    HgLineageEntry *entry = hg_lineage_find(&history->lineage, history->pointer);
    for (size_t i = 0; entry && history->regression && i < history->count; i++) {
        if (history->states[i].state->pointer == history->pointer)
            hg_lineage_pair(entry, history->states[i].state->previous);
    }
}

/* Commits that came after the head were never acknowledged nor seen, so nobody misses them. */
static bool is_at_head(const HgHistory *history, const HgHistoryEvent *event, HgPointer pointer)
{
    return !event->passive && history->head.since && pointer == history->head.pointer;
}

static bool is_fork(const HgHistory *history, const HgHistoryEvent *event, HgPointer previous)
{
    const HgLineageEntry *newest = hg_lineage_newest(&history->lineage);
    if (!newest || previous == newest->pointer || is_at_head(history, event, previous))
        return false;
    if (hg_lineage_find_in_chain(&history->lineage, previous))
        return true;
    if (history->regression && history->pointer != newest->pointer)
        return previous == history->pointer || history->reported;
    return !event->raced && hg_history_is_past(history, previous);
}

/* The table has a pointer that is new to the chain. */
static HgAlert advance(HgHistory *history, const HgHistoryEvent *event, HgPointer previous)
{
    HgLineage *lineage = &history->lineage;
    const HgState *state = event->state;
    /* A mirror's next file stands for the whole table, whatever its previous pointer says. */
    bool mirror = hg_history_is_mirror(history) && hg_mirror_is(state->location);
    HgAlert alert = {0};
    adopt_edit(history);
    if (!mirror && is_fork(history, event, previous)) {
        alert = raise_alert(lineage, HG_RULE_FORKED, previous, 0);
        alert.sent = g_bytes_new(state->location.data, state->location.len);
        note_damage(&history->forked, &alert, alert.sent, event->when.now);
    }
    const HgLineageEntry *base =
        mirror ? hg_lineage_newest(lineage) : hg_lineage_find_in_chain(lineage, previous);
    /* Replies to writes that overlapped can come in any order. */
    hg_lineage_cut(lineage, base, event->raced && !alert.lost ? HG_CUT_UNORDERED : HG_CUT_SUPERSEDED,
                   state->pointer);
    hg_lineage_pair(hg_lineage_extend(lineage, state->location, previous), previous);
    return alert;
}

/* Follows the table to the event's state, which it did not get by an override. */
static HgAlert follow(HgHistory *history, const HgHistoryEvent *event, HgPointer previous, bool went_back)
{
    HgLineage *lineage = &history->lineage;
    const HgState *state = event->state;
    const HgLineageEntry *entry = hg_lineage_find_in_chain(lineage, state->pointer);
    HgAlert alert = {0};

    bool at_head = is_at_head(history, event, state->pointer);
    if (went_back && !at_head) {
        go_back(history, event);
    } else {
        if (at_head || !state->pointer)
            hg_lineage_cut(lineage, entry, at_head ? HG_CUT_UNORDERED : HG_CUT_SUPERSEDED, 0);
        if (state->pointer && (!entry || entry != hg_lineage_newest(lineage)))
            alert = advance(history, event, previous);
        if (state->pointer)
            hg_lineage_pair(hg_lineage_newest(lineage), state->previous);
        else
            history->bare_digest = state->digest;
        /* Damage from before a gap stays until the pointer moves. */
        if (history->regression || state->pointer != history->pointer)
            end_regression(history);
    }
    history->pointer = state->pointer;
    return alert;
}

/* Whatever the override's pointer does not build on is left behind on purpose. */
static void override(HgHistory *history, const HgState *state, HgPointer previous)
{
    HgLineage *lineage = &history->lineage;
    adopt_edit(history);
    /* Putting back what a regression took does not mend an older fork. */
    if (!history->regressed.since || state->pointer == history->pointer)
        hg_damage_clear(&history->forked);
    end_regression(history);
    HgLineageEntry *replaced = hg_lineage_find(lineage, history->pointer);
    if (replaced && !replaced->in_chain)
        replaced->superseded = replaced->abandoned = true;

    /* A pointer from before the chain does not build on the one that it replaces, whatever it says. */
    const HgLineageEntry *base = hg_lineage_find_in_chain(lineage, state->pointer);
    if (!base && !hg_history_is_past(history, state->pointer))
        base = hg_lineage_find_in_chain(lineage, previous);
    hg_lineage_cut(lineage, state->pointer ? base : NULL, HG_CUT_ABANDONED, 0);
    if (state->pointer)
        hg_lineage_pair(hg_lineage_extend(lineage, state->location, previous), state->previous);
    hg_history_drop_head(history);
    history->pointer = state->pointer;
}

/* A mirror's writer will write these states again, and they must not then look like cached copies. */
static void forget_abandoned_states(HgHistory *history)
{
    for (size_t i = history->count; i-- > 0;) {
        if (hg_history_is_abandoned(history, history->states[i].state->pointer))
            hg_history_forget(history, &history->states[i]);
    }
}

/* The events. */

/* A server changes a table a little as it stores it. So if a new state has the pointer of the last write, it
 * is taken for that write as stored, and replaces the form that was sent. */
static void forget_sent_form(HgHistory *history, const HgState *state)
{
    HgKnownState *last = history->count ? &history->states[history->count - 1] : NULL;
    if (last && last->certainty != HG_CERTAINTY_SEEN && last->state->pointer == state->pointer)
        hg_history_forget(history, last);
}

/* A straggler may hold a copy of the state that a write replaces. */
static void note_stragglers(HgHistory *history, const HgHistoryEvent *event)
{
    if (!event->stragglers)
        return;
    history->straggled = true;
    if (history->count)
        hg_history_note_replaced(history, history->states[history->count - 1].state->digest);
}

/* The table is gone: its states stay, and its chain ends. */
static void end_table(HgHistory *history)
{
    hg_lineage_cut(&history->lineage, NULL, HG_CUT_DROPPED, 0);
    hg_history_drop_head(history);
    end_regression(history);
    hg_damage_clear(&history->forked);
    history->reply_hash = 0;
    history->last_seen = 0;
    history->pointer = 0;
    history->access_time = history->create_time = 0;
    history->current = history->tracked = false;
}

/* The copy may be out of date, but its client has seen it. */
static void apply_glimpse(HgHistory *history, const HgHistoryEvent *event)
{
    const HgState *state = event->state;
    /* A client that echoes its access time must not count as a touch. */
    history->access_time = MAX(history->access_time, event->table->access_time);
    history->missed_read = true;
    if (state->pointer == history->head.pointer || hg_history_is_past(history, state->pointer))
        return;
    history->glimpsed = state->pointer;
    if (hg_history_is_at(history, state) && !history->regression)
        see_head(history, event, false);
}

static HgAlert apply_seen(HgHistory *history, const HgHistoryEvent *event)
{
    const HgState *state = event->state;
    const HgTable *table = event->table;
    int64_t now = event->when.now;
    /* No alter changes the creation time, so the table was dropped and made again round the guard. */
    if (history->create_time && table->create_time && history->create_time != table->create_time)
        end_table(history);
    if (table->create_time)
        history->create_time = table->create_time;
    history->access_time = MAX(history->access_time, table->access_time);

    bool went_back = has_past_pointer(history, state);
    bool reverted = !event->passive && is_reverted(history, state, now);
    const HgKnownState *found = hg_history_find(history, state);
    bool fresh = !found || found->certainty != HG_CERTAINTY_SEEN;
    if (!found && !reverted)
        forget_sent_form(history, state);
    hg_history_remember(history, state)->certainty = HG_CERTAINTY_SEEN;

    HgAlert alert = {0};
    if (reverted) {
        history->regression = HG_REGRESSION_STALE;
        history->pointer = state->pointer;
    } else {
        alert = follow(history, event, state->previous, went_back);
    }
    if (!history->regression)
        see_head(history, event, fresh);
    report_regression(history, &alert, now);
    let_go(history, event);
    history->current = history->tracked = true;
    history->missed_read = false;
    history->last_seen = now;
    history->reply_hash = event->reply_hash;
    return alert;
}

static HgAlert apply_written(HgHistory *history, const HgHistoryEvent *event)
{
    const HgState *state = event->state;
    HgLineage *lineage = &history->lineage;
    const HgLineageEntry *base = hg_lineage_find(lineage, event->previous);
    if (event->cause == HG_CAUSE_OVERTAKEN ||
        (event->raced && event->cause != HG_CAUSE_OVERRIDE && base && base->superseded && state->pointer &&
         !history->regression && !hg_history_remembers(history, state->pointer))) {
        hg_lineage_note(lineage, state->location, event->previous)->stored = true;
        return (HgAlert){0};
    }
    note_stragglers(history, event);
    if (event->cause == HG_CAUSE_CREATE)
        end_table(history);
    bool moved = state->pointer != history->pointer;
    /* What was judged a commit is acknowledged as one, though its pointer was once left behind. */
    bool commits = event->cause == HG_CAUSE_COMMIT &&
                   (!hg_lineage_find_in_chain(lineage, state->pointer) || hg_history_is_mirror(history));
    bool went_back = !commits && has_past_pointer(history, state);

    HgKnownState *known = hg_history_remember(history, state);
    known->certainty = MAX(known->certainty, HG_CERTAINTY_ACKNOWLEDGED);
    known->since = ++history->clock;
    history->current = history->tracked = true;
    history->reply_hash = 0;
    history->last_seen = event->when.now;
    history->access_time = MAX(history->access_time, event->table ? event->table->access_time : 0);

    HgAlert alert = {0};
    if (event->cause == HG_CAUSE_OVERRIDE)
        override(history, state, event->previous);
    else
        alert = follow(history, event, event->previous, went_back);
    if (event->reuses_names)
        forget_abandoned_states(history);

    HgLineageEntry *entry = hg_lineage_find(lineage, state->pointer);
    if (entry && moved && !history->regression && !entry->suspects && event->suspects)
        entry->suspects = g_array_ref(event->suspects);
    if (entry && !entry->snapshot.id)
        entry->snapshot = event->snapshot;
    if (event->cause == HG_CAUSE_RESTORE)
        history->head.access_time = history->access_time;
    /* After a race only the next read can tell which write landed last. */
    if (!event->raced)
        report_regression(history, &alert, event->when.now);
    return alert;
}

static void apply_unanswered(HgHistory *history, const HgHistoryEvent *event)
{
    const HgState *state = event->state;
    note_stragglers(history, event);
    history->access_time = MAX(history->access_time, event->table ? event->table->access_time : 0);
    /* If the override landed, restoring would undo it. */
    if (!state || event->cause == HG_CAUSE_OVERRIDE)
        doubt_head(history);
    if (state && hg_history_is_at(history, state))
        return;
    history->current = false;
    history->reply_hash = 0;
    history->tracked &= state != NULL;
    if (!state)
        return;
    hg_history_remember(history, state);
    if (state->pointer && !hg_trail_find(&history->trail, state->pointer)) {
        HgLineageEntry *entry = hg_lineage_note(&history->lineage, state->location, event->previous);
        if (!entry->stored)
            hg_lineage_pair(entry, state->previous);
    }
}

/* Writes that got no answer since the last head may land yet, and would then undo the new one. */
static void supersede_unanswered(HgHistory *history, const HgHistoryEvent *event)
{
    for (size_t i = 0; i < history->count; i++) {
        const HgKnownState *known = &history->states[i];
        if (known->certainty == HG_CERTAINTY_SENT && known->since > history->head.since &&
            known->state->pointer == event->state->pointer) {
            hg_history_note_replaced(history, known->state->digest);
            history->replaced_until = hg_time_after(event->when.now, event->when.settle_time);
        }
    }
}

static void apply_delivered(HgHistory *history, const HgHistoryEvent *event)
{
    const HgState *state = event->state;
    HgHead *head = &history->head;
    if (!hg_history_is_at(history, state) || history->regression)
        return;
    bool changes = !head->since || head->digest != state->digest;
    if (changes)
        supersede_unanswered(history, event);
    if (!head->since || head->pointer != state->pointer) {
        move_head(history, event, head->since || event->cause != HG_CAUSE_ALTER ? event->when.now : 0);
    } else if (changes) {
        head->since = ++history->clock;
        head->digest = state->digest;
        head->expires = hg_time_after(event->when.now, event->when.head_lifetime);
        head->doubted = false;
    }
    head->access_time = history->access_time;
    keep_head_bytes(history, event);
}

HgAlert hg_watch_apply(HgHistory *history, const HgHistoryEvent *event)
{
    hg_trail_expire(&history->trail, event->when.now - event->when.head_lifetime);
    switch (event->kind) {
    case HG_HISTORY_SEEN:
        if (!event->raced)
            return apply_seen(history, event);
        apply_glimpse(history, event);
        break;
    case HG_HISTORY_WRITTEN:
        if (event->state)
            return apply_written(history, event);
        apply_unanswered(history, event);
        break;
    case HG_HISTORY_UNANSWERED:
        apply_unanswered(history, event);
        break;
    case HG_HISTORY_REFUSED:
        /* A server can fail after it has stored the table. */
        history->tracked = false;
        history->reply_hash = 0;
        break;
    case HG_HISTORY_DELIVERED:
        apply_delivered(history, event);
        break;
    case HG_HISTORY_RENAMED:
        history->reply_hash = 0;
        break;
    case HG_HISTORY_DROPPED:
    case HG_HISTORY_DATABASE_DROPPED:
        note_stragglers(history, event);
        end_table(history);
        break;
    }
    return (HgAlert){0};
}

bool hg_watch_can_restore(const HgHistory *history)
{
    return history->regression == HG_REGRESSION_STALE && history->head.bytes;
}

HgAlert hg_watch_restoration(const HgHistory *history)
{
    HgAlert alert = raise_alert(&history->lineage, HG_RULE_RESTORED, history->pointer, history->head.pointer);
    alert.sent = location_of(&history->lineage, history->head.pointer);
    return alert;
}
