#include "rules/judge.h"

/* How far from the guard's clock an access time counts as the present, in seconds. */
#define PRESENT 60

#define KEY_PROVIDER "spark.sql.sources.provider"

static const struct {
    HgRule rule;
    HgVerdict verdict;
    HgRewrite rewrite;
} reasons[HG_REASON_COUNT] = {
    [HG_REASON_OVERRIDE] = {HG_RULE_DELIBERATE, HG_VERDICT_PASS, HG_REWRITE_NONE},
    [HG_REASON_VIEW_REPLACED] = {HG_RULE_DELIBERATE, HG_VERDICT_PASS, HG_REWRITE_NONE},
    [HG_REASON_ROLLBACK] = {HG_RULE_DELIBERATE, HG_VERDICT_PASS, HG_REWRITE_NONE},
    [HG_REASON_DELTA_RESET] = {HG_RULE_DELIBERATE, HG_VERDICT_PASS, HG_REWRITE_NONE},
    [HG_REASON_EXPECTATION_FAILED] = {HG_RULE_CONFLICT, HG_VERDICT_BLOCK, HG_REWRITE_NONE},
    [HG_REASON_TOUCH] = {HG_RULE_TOUCH, HG_VERDICT_PASS, HG_REWRITE_NONE},
    [HG_REASON_STALE_STATISTICS] = {HG_RULE_ACCESS_TIME, HG_VERDICT_REWRITE, HG_REWRITE_ACCESS_TIME},
    [HG_REASON_STALE_TOUCH] = {HG_RULE_STALE_POINTER, HG_VERDICT_REWRITE, HG_REWRITE_ACCESS_TIME},
    [HG_REASON_OUTDATED_TOUCH] = {HG_RULE_ACCESS_TIME, HG_VERDICT_REWRITE, HG_REWRITE_ACCESS_TIME},
    [HG_REASON_MIRROR_COMMIT] = {HG_RULE_COMMIT, HG_VERDICT_PASS, HG_REWRITE_NONE},
    [HG_REASON_MIRROR_ROLLBACK] = {HG_RULE_DELIBERATE, HG_VERDICT_PASS, HG_REWRITE_NONE},
    [HG_REASON_COMMIT] = {HG_RULE_COMMIT, HG_VERDICT_PASS, HG_REWRITE_NONE},
    [HG_REASON_RESENT] = {HG_RULE_RESENT_COMMIT, HG_VERDICT_REWRITE, HG_REWRITE_NOTHING},
    [HG_REASON_STALE_CHANGE] = {HG_RULE_STALE_POINTER, HG_VERDICT_REWRITE, HG_REWRITE_DIFFERENCES},
    [HG_REASON_STALE_POINTER] = {HG_RULE_STALE_POINTER, HG_VERDICT_BLOCK, HG_REWRITE_NONE},
    [HG_REASON_CONFLICT] = {HG_RULE_CONFLICT, HG_VERDICT_BLOCK, HG_REWRITE_NONE},
    [HG_REASON_FORK] = {HG_RULE_FORKED_COMMIT, HG_VERDICT_BLOCK, HG_REWRITE_NONE},
    [HG_REASON_BARE_COPY] = {HG_RULE_DROPPED_POINTER, HG_VERDICT_REWRITE, HG_REWRITE_PARAMETERS},
    [HG_REASON_POINTER_DROPPED] = {HG_RULE_DROPPED_POINTER, HG_VERDICT_BLOCK, HG_REWRITE_NONE},
    [HG_REASON_TOUCH_WITH_CHANGES] = {HG_RULE_ACCESS_TIME, HG_VERDICT_BLOCK, HG_REWRITE_ACCESS_TIME},
    [HG_REASON_PLAIN] = {HG_RULE_PLAIN, HG_VERDICT_PASS, HG_REWRITE_NONE},
    [HG_REASON_UNCHECKED_POINTER] = {HG_RULE_UNCHECKED, HG_VERDICT_BLOCK, HG_REWRITE_NONE},
    [HG_REASON_UNCHECKED] = {HG_RULE_UNCHECKED, HG_VERDICT_PASS, HG_REWRITE_NONE},
    [HG_REASON_UNSEEN] = {HG_RULE_UNCHECKED, HG_VERDICT_PASS, HG_REWRITE_NONE},
    [HG_REASON_OVERTAKEN] = {HG_RULE_COMMIT, HG_VERDICT_PASS, HG_REWRITE_NONE},
    [HG_REASON_UNREAD] = {HG_RULE_UNCHECKED, HG_VERDICT_PASS, HG_REWRITE_NONE},
    [HG_REASON_UNSENT] = {HG_RULE_UNCHECKED, HG_VERDICT_PASS, HG_REWRITE_NONE},
    [HG_REASON_SERVER_REFUSED] = {HG_RULE_PLAIN, HG_VERDICT_PASS, HG_REWRITE_NONE},
    [HG_REASON_CREATE] = {HG_RULE_PLAIN, HG_VERDICT_PASS, HG_REWRITE_NONE},
    [HG_REASON_DROP] = {HG_RULE_PLAIN, HG_VERDICT_PASS, HG_REWRITE_NONE},
    [HG_REASON_OTHER_TABLE] = {HG_RULE_PLAIN, HG_VERDICT_BLOCK, HG_REWRITE_NONE},
    [HG_REASON_FENCE_TIMEOUT] = {HG_RULE_FENCE_TIMEOUT, HG_VERDICT_BLOCK, HG_REWRITE_NONE},
    [HG_REASON_NO_LEADER] = {HG_RULE_NO_LEADER, HG_VERDICT_BLOCK, HG_REWRITE_NONE},
    [HG_REASON_TOUCH_SKIPPED] = {HG_RULE_TOUCH, HG_VERDICT_PASS, HG_REWRITE_NONE},
    [HG_REASON_NOT_RESTORED] = {HG_RULE_REGRESSED, HG_VERDICT_BLOCK, HG_REWRITE_NONE},
    [HG_REASON_HELD] = {HG_RULE_REGRESSED, HG_VERDICT_BLOCK, HG_REWRITE_NONE},
};

HgJudgement hg_judgement_of(HgReason reason)
{
    return (HgJudgement){reason, reasons[reason].rule, reasons[reason].verdict,
                         .rewrite = reasons[reason].rewrite};
}

void hg_judgement_apply(HgJudgement *judgement, HgAction action)
{
    HgVerdict verdict = judgement->verdict;
    if (action == HG_ACTION_AUDIT)
        verdict = HG_VERDICT_PASS;
    else if (action == HG_ACTION_BLOCK)
        verdict = HG_VERDICT_BLOCK;
    else if (action == HG_ACTION_REWRITE && judgement->rewrite != HG_REWRITE_NONE)
        verdict = HG_VERDICT_REWRITE;
    judgement->by_policy = verdict != judgement->verdict;
    judgement->verdict = verdict;
}

/* Pointers. */

/* Whether the guard knows, or must suspect, that `pointer` was once the stored one. */
static bool may_have_been_current(const HgCase *facts, HgPointer pointer)
{
    return pointer == facts->stored->pointer || pointer == facts->stored->previous ||
           hg_history_remembers(facts->history, pointer) ||
           hg_lineage_builds_on(&facts->history->lineage, pointer);
}

/* The entry of `pointer`, if it is in the chain and before the stored one. */
static const HgLineageEntry *earlier_in_chain(const HgCase *facts, HgPointer pointer)
{
    const HgLineageEntry *entry = hg_lineage_find_in_chain(&facts->history->lineage, pointer);
    const HgLineageEntry *stored = hg_lineage_find_in_chain(&facts->history->lineage, facts->stored->pointer);
    return entry && stored && entry < stored ? entry : NULL;
}

static bool has_other_pointer(const HgCase *facts)
{
    return facts->sent->pointer && facts->sent->pointer != facts->stored->pointer;
}

/* The stored pointer's previous one is earlier too, and so is that of the chain's first, seen or not. */
static bool has_earlier_pointer(const HgCase *facts)
{
    const HgLineage *lineage = &facts->history->lineage;
    HgPointer pointer = facts->sent->pointer;
    if (!has_other_pointer(facts) || !facts->stored->pointer)
        return false;
    if (hg_lineage_find_in_chain(lineage, pointer))
        return earlier_in_chain(facts, pointer);
    if (!hg_lineage_find(lineage, pointer) && hg_trail_find(&facts->history->trail, pointer))
        return true;
    const HgLineageEntry *first = hg_lineage_after(lineage, NULL);
    return pointer == facts->stored->previous || (first && pointer == first->previous);
}

static bool has_abandoned_pointer(const HgCase *facts)
{
    return hg_history_is_abandoned(facts->history, facts->sent->pointer);
}

/* Trino's migrate first points at the table's own folder, which a new table of the same name has again. */
static bool has_dropped_tables_pointer(const HgCase *facts)
{
    const HgLineageEntry *entry = hg_lineage_find(&facts->history->lineage, facts->sent->pointer);
    return entry && entry->dropped && facts->sent->pointer != facts->sent->shape.parts[HG_PART_LOCATION];
}

/* Whether the call moves the pointer to a file that the table has left behind. */
static bool goes_back(const HgCase *facts)
{
    return has_earlier_pointer(facts) || has_abandoned_pointer(facts) || has_dropped_tables_pointer(facts);
}

/* Compare-and-set. */

static bool expects_pointer(const HgCase *facts)
{
    return hg_slice_equal(facts->expectation.key, HG_LITERAL(HG_KEY_POINTER));
}

static HgPointer expected_pointer(const HgCase *facts)
{
    return expects_pointer(facts) ? hg_pointer_of(facts->expectation.value) : 0;
}

bool hg_case_expects_other_key(const HgCase *facts)
{
    return facts->expectation.key.data && !expects_pointer(facts);
}

static bool fails_other_expectation(const HgCase *facts)
{
    const HgExpectation *expected = &facts->expectation;
    if (!hg_case_expects_other_key(facts))
        return false;
    if (!facts->stored_table)
        return !hg_state_may_have(facts->stored, expected->key, expected->value);
    return !hg_slice_equal(hg_parameters_get(&facts->stored_table->parameters, expected->key),
                           expected->value);
}

/* Touches. */

/* Just before an alter, Hive 4 moves its copy's pointer up to the current one, and leaves the rest stale. */
static bool has_caught_up(const HgCase *facts, const HgState *copied)
{
    const HgLineageEntry *from = facts->stored ? earlier_in_chain(facts, copied->pointer) : NULL;
    if (!from || facts->sent->pointer == facts->stored->pointer)
        return from;
    const HgLineageEntry *to = earlier_in_chain(facts, facts->sent->pointer);
    return to && from < to;
}

static bool is_copy_of(const HgCase *facts, const HgState *state)
{
    return !facts->renames && (facts->sent->pointer == state->pointer || has_caught_up(facts, state)) &&
           hg_state_is_copy(facts->sent, state, facts->read_additions);
}

/* A state that was only sent does not count: success would claim a pointer that may never have been stored.
 */
static bool is_copy_of_known_state(const HgCase *facts)
{
    for (size_t i = 0; i < facts->history->count; i++) {
        const HgKnownState *known = &facts->history->states[i];
        if (known->certainty != HG_CERTAINTY_SENT && is_copy_of(facts, known->state))
            return true;
    }
    return false;
}

/* The one sign of a touch that is sure enough to block on. */
static bool has_newest_access_time(const HgCase *facts)
{
    return facts->access_time > MAX(facts->access_time_seen, 0);
}

/* Hooks send the present time, and no compare-and-set. */
static bool may_be_hook(const HgCase *facts)
{
    return facts->access_time > 0 && facts->access_time >= facts->now - PRESENT &&
           !facts->expectation.key.data;
}

/* Once the table has had an access time in the future, no hook's is the newest. */
static bool is_hidden_by_future_time(const HgCase *facts)
{
    int64_t future = facts->now + PRESENT;
    return facts->access_time_seen > future && facts->access_time <= future && may_be_hook(facts) &&
           facts->stored &&
           (facts->stored->access_time > future || facts->stored->access_time < facts->access_time);
}

/* The connection writes back what it has just read, as the second hook in one second does. */
static bool is_unchanged(const HgCase *facts)
{
    return facts->copy && may_be_hook(facts) && facts->sent->statistics == facts->copy->statistics &&
           is_copy_of(facts, facts->copy);
}

static bool is_touch(const HgCase *facts)
{
    return has_newest_access_time(facts) || is_hidden_by_future_time(facts) || is_unchanged(facts);
}

static bool is_touch_of_remembered_state(const HgCase *facts)
{
    return is_unchanged(facts) || (is_touch(facts) && is_copy_of_known_state(facts));
}

bool hg_judge_is_mere_touch(const HgCase *facts)
{
    return facts->sent && !facts->override && !hg_case_expects_other_key(facts) &&
           is_touch_of_remembered_state(facts);
}

/* Changes of the pointer that clients make on purpose, without the override. */

/* The connection has just read the stored table. */
static bool is_fresh(const HgCase *facts)
{
    return facts->copy && facts->copy->digest == facts->stored->digest;
}

static bool replaces_materialized_view(const HgCase *facts)
{
    const HgState *sent = facts->sent;
    const HgState *stored = facts->stored;
    return stored->pointer && hg_state_is_view(stored) && !stored->table_type && hg_state_is_view(sent) &&
           !sent->table_type && !facts->previous && !is_touch(facts) &&
           (!sent->pointer || !may_have_been_current(facts, sent->pointer));
}

/* No stale copy names a later pointer as its previous, and expects it too. */
static bool is_rollback(const HgCase *facts)
{
    HgPointer stored = facts->stored->pointer;
    return facts->previous == stored && expected_pointer(facts) == stored && has_earlier_pointer(facts);
}

/* Delta removes the pointer to start its Iceberg metadata afresh. */
static bool resets_delta_table(const HgCase *facts)
{
    const HgState *stored = facts->stored;
    return stored->pointer && !facts->sent->pointer && is_fresh(facts) && !is_touch(facts) &&
           (hg_state_may_have(stored, HG_LITERAL(KEY_PROVIDER), HG_LITERAL("delta")) ||
            hg_state_may_have(stored, HG_LITERAL(KEY_PROVIDER), HG_LITERAL("DELTA")));
}

/* Whether the table is a mirror, and the call moves it to another N in its folder. */
static bool moves_mirror(const HgCase *facts)
{
    const HgLineageEntry *newest = hg_lineage_newest(&facts->history->lineage);
    HgSlice from = facts->stored->location;
    HgSlice to = facts->sent->location;
    return (hg_mirror_advances(from, to) || hg_mirror_advances(to, from)) &&
           (!newest || hg_mirror_is(hg_slice_of_bytes(newest->location)));
}

/* A mirror's writer changes only the pointers and columns of the stored table, or names the stored pointer as
 * its previous. Whoever else sends a cached copy has some other change to make. */
static bool may_be_sync(const HgCase *facts)
{
    HgDifferences differences = hg_state_differences(facts->stored, facts->sent);
    for (HgDifference difference; hg_differences_next(&differences, &difference);) {
        if (difference.part != HG_PART_COLUMNS &&
            !hg_slice_equal(difference.name, HG_LITERAL(HG_KEY_POINTER)) &&
            !hg_slice_equal(difference.name, HG_LITERAL(HG_KEY_PREVIOUS)))
            return facts->previous == facts->stored->pointer;
    }
    return true;
}

static bool is_mirror_commit(const HgCase *facts)
{
    return moves_mirror(facts) && hg_mirror_advances(facts->stored->location, facts->sent->location) &&
           !has_abandoned_pointer(facts) && (!has_dropped_tables_pointer(facts) || may_be_sync(facts));
}

/* A cached copy has a pair of pointers that the table has had. */
static bool is_mirror_rollback(const HgCase *facts)
{
    if (!moves_mirror(facts) || !is_fresh(facts) || is_touch(facts) || !may_be_sync(facts))
        return false;
    /* But one that points backwards is a rollback's own, and the same rollback can be made twice. */
    const HgLineageEntry *previous = hg_lineage_find(&facts->history->lineage, facts->previous);
    if (previous && hg_mirror_advances(facts->sent->location, hg_slice_of_bytes(previous->location)))
        return true;
    for (size_t i = 0; i < facts->history->count; i++) {
        const HgState *known = facts->history->states[i].state;
        if (known->pointer == facts->sent->pointer && known->previous == facts->sent->previous)
            return false;
    }
    return true;
}

/* Commits, and stale copies. */

static bool is_commit(const HgCase *facts)
{
    return has_other_pointer(facts) && !goes_back(facts) &&
           (!facts->stored->pointer || facts->previous == facts->stored->pointer);
}

static bool is_resent(const HgCase *facts)
{
    HgPointer stored = facts->stored->pointer;
    HgPointer expected = expected_pointer(facts);
    return stored && facts->sent->pointer == stored && expected && expected == facts->previous &&
           expected != stored;
}

/* The state that the caller read, if it is certain and its changes to it can be carried over; else NULL. */
static const HgState *stale_base(const HgCase *facts)
{
    const HgState *sent = facts->sent;
    const HgState *base =
        earlier_in_chain(facts, sent->pointer) ? hg_history_sole_state(facts->history, sent->pointer) : NULL;
    if (!base || base->previous != sent->previous || base->table_type != sent->table_type)
        return NULL;
    for (HgShapePart part = 0; part < HG_PART_COUNT; part++) {
        bool of_owner = part == HG_PART_OWNER || part == HG_PART_OWNER_TYPE;
        if (!of_owner && base->shape.parts[part] != sent->shape.parts[part])
            return NULL;
    }
    return base;
}

/* The conflict text makes clients delete the call's metadata file, so that must never have been current. The
 * chain proves it: it holds every pointer that followed the call's previous one. A compare-and-set would get
 * the same text from the server. */
static bool lost_a_race(const HgCase *facts)
{
    const HgLineageEntry *base = hg_lineage_find(&facts->history->lineage, facts->previous);
    if (may_have_been_current(facts, facts->sent->pointer) || (base && base->lost_successor))
        return false;
    if (expects_pointer(facts))
        return base && base->stored;
    return earlier_in_chain(facts, facts->previous);
}

static bool is_bare_copy(const HgCase *facts)
{
    const HgState *sent = facts->sent;
    const HgState *stored = facts->stored;
    return stored->pointer && !sent->pointer && !sent->previous && !sent->table_type && !facts->renames &&
           sent->shape.schema == stored->shape.schema &&
           sent->shape.parts[HG_PART_LOCATION] == stored->shape.parts[HG_PART_LOCATION];
}

static bool drops_pointer(const HgCase *facts)
{
    return facts->stored->pointer &&
           (!facts->sent->pointer || (facts->stored->table_type && !facts->sent->table_type));
}

/* The table. */

static HgReason find_reason(const HgCase *facts)
{
    if (facts->override)
        return HG_REASON_OVERRIDE;
    if (replaces_materialized_view(facts))
        return HG_REASON_VIEW_REPLACED;
    if (is_rollback(facts))
        return HG_REASON_ROLLBACK;
    if (resets_delta_table(facts))
        return HG_REASON_DELTA_RESET;
    if (fails_other_expectation(facts))
        return HG_REASON_EXPECTATION_FAILED;
    if (is_touch(facts) && is_copy_of(facts, facts->stored))
        return facts->sent->statistics == facts->stored->statistics ? HG_REASON_TOUCH
                                                                    : HG_REASON_STALE_STATISTICS;
    if (is_touch_of_remembered_state(facts))
        return facts->sent->pointer == facts->stored->pointer ? HG_REASON_OUTDATED_TOUCH
                                                              : HG_REASON_STALE_TOUCH;
    if (is_mirror_commit(facts))
        return HG_REASON_MIRROR_COMMIT;
    if (is_mirror_rollback(facts))
        return HG_REASON_MIRROR_ROLLBACK;
    if (is_commit(facts))
        return HG_REASON_COMMIT;
    if (is_resent(facts))
        return HG_REASON_RESENT;
    if (stale_base(facts))
        return HG_REASON_STALE_CHANGE;
    if (has_other_pointer(facts) && hg_history_remembers(facts->history, facts->sent->pointer))
        return HG_REASON_STALE_POINTER;
    if (has_other_pointer(facts))
        return expects_pointer(facts) ? HG_REASON_CONFLICT : HG_REASON_FORK;
    if (is_bare_copy(facts))
        return HG_REASON_BARE_COPY;
    if (drops_pointer(facts))
        return HG_REASON_POINTER_DROPPED;
    if (has_newest_access_time(facts))
        return HG_REASON_TOUCH_WITH_CHANGES;
    return HG_REASON_PLAIN;
}

HgJudgement hg_judge(const HgCase *facts)
{
    HgJudgement judgement = hg_judgement_of(find_reason(facts));
    if (judgement.reason == HG_REASON_STALE_CHANGE)
        judgement.base = stale_base(facts);
    if (judgement.reason == HG_REASON_CONFLICT || judgement.reason == HG_REASON_FORK)
        judgement.conflict_text = lost_a_race(facts);
    /* These rewrites keep the stored name, so their success would claim a rename that was not made. */
    if (facts->renames &&
        (judgement.rewrite == HG_REWRITE_NOTHING || judgement.rewrite == HG_REWRITE_ACCESS_TIME)) {
        judgement.verdict = HG_VERDICT_BLOCK;
        judgement.rewrite = HG_REWRITE_NONE;
    }
    return judgement;
}

HgJudgement hg_judge_unchecked(const HgCase *facts, bool raced)
{
    if (!facts->stored)
        return hg_judgement_of(HG_REASON_UNSEEN);
    const HgHistory *history = facts->history;
    HgJudgement judgement = hg_judge(facts);

    /* The client may have read how the server stored the last write, which the ledger has not seen. */
    if (judgement.reason == HG_REASON_STALE_STATISTICS && history->missed_read)
        return hg_judgement_of(HG_REASON_TOUCH);
    if (judgement.reason == HG_REASON_TOUCH_WITH_CHANGES && history->missed_read &&
        hg_history_current(history)->certainty != HG_CERTAINTY_SEEN)
        return hg_judgement_of(HG_REASON_UNSEEN);
    if (judgement.reason == HG_REASON_OUTDATED_TOUCH && !is_copy_of_known_state(facts))
        return hg_judgement_of(HG_REASON_UNSEEN);
    if (judgement.rule == HG_RULE_DELIBERATE || judgement.reason == HG_REASON_MIRROR_COMMIT ||
        judgement.reason == HG_REASON_EXPECTATION_FAILED || !has_other_pointer(facts) ||
        hg_history_saw_stored(history, facts->sent->pointer))
        return judgement;

    /* A commit's reply can come after that of the commit which built on it. */
    if (raced && hg_lineage_builds_on(&history->lineage, facts->sent->pointer))
        return hg_judgement_of(HG_REASON_OVERTAKEN);
    if (facts->previous && !hg_history_saw_stored(history, facts->previous))
        return hg_judgement_of(HG_REASON_UNSEEN);
    /* Enforcing would have kept the chain's newest pointer stored, or restored it. */
    const HgLineageEntry *newest = hg_lineage_newest(&history->lineage);
    bool commits = newest && newest->pointer == facts->previous && !goes_back(facts);
    return commits ? hg_judgement_of(HG_REASON_COMMIT) : judgement;
}
