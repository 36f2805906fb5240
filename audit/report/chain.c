/* The links that brought a pointer form a tree. Those from the root to `current` are kept, and every move of
 * the pointer is a walk in that tree: what it leaves behind is lost, or abandoned if the move was deliberate.
 * The links come first here, then the moves, and then what each kind of record makes of them. */
#include "audit/report/chain.h"

#include "base/text.h"

#include <inttypes.h>

#define TEXT_SIZE 256 /* holds that of most commits */

HgEffect hg_record_effect(const HgRecord *record)
{
    /* Prefixes, so that a later version's variants of these calls count too. */
    static const struct {
        const char *prefix;
        HgEffect effect;
    } methods[] = {
        {"alter_table", HG_EFFECT_ALTER},         {"create_table", HG_EFFECT_CREATE},
        {"drop_table", HG_EFFECT_DROP},           {"drop_database", HG_EFFECT_DROP_DATABASE},
        {"update_table_params", HG_EFFECT_PATCH},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(methods); i++) {
        if (hg_slice_has_prefix(record->method, methods[i].prefix))
            return methods[i].effect;
    }
    return HG_EFFECT_NONE;
}

bool hg_record_was_misled(const HgRecord *record, HgPointer stale)
{
    return record->rule == HG_RULE_FORKED_COMMIT && stale &&
           hg_pointer_of(record->previous_location) == stale;
}

/* A link for an event that the record only implies: it has the time, but no caller. */
static HgLink *infer_link(HgLinkKind kind, const HgRecord *record, HgSlice location)
{
    HgLink *link = g_new(HgLink, 1);
    *link = (HgLink){kind,
                     .time = record->time,
                     .until = record->time,
                     .mode = record->mode,
                     .inferred = true,
                     .text = g_string_chunk_new(TEXT_SIZE)};
    link->location = hg_slice_keep(link->text, location);
    return link;
}

static void take_caller(HgLink *link, const HgRecord *record)
{
    link->source_ip = hg_slice_keep(link->text, record->source_ip);
    link->source_port = record->source_port;
    link->user = hg_slice_keep(link->text, record->user);
    link->method = hg_slice_keep(link->text, record->method);
    link->snapshot = record->snapshot;
}

static HgLink *new_link(HgLinkKind kind, const HgRecord *record, HgSlice rule, HgSlice location)
{
    HgLink *link = infer_link(kind, record, location);
    take_caller(link, record);
    link->inferred = false;
    link->verdict = record->verdict;
    link->finding = hg_record_is_finding(record);
    link->rule = hg_slice_keep(link->text, rule);
    link->reason = hg_slice_keep(link->text, link->finding ? record->reason : HG_NO_SLICE);
    return link;
}

void hg_link_free(HgLink *link)
{
    g_string_chunk_free(link->text);
    g_free(link->files);
    g_free(link->suspects);
    g_free(link);
}

static void add_file(HgLink *link, HgSlice location)
{
    if (!location.data)
        return;
    if ((link->file_count & (link->file_count + 1)) == 0) /* 0, 1, 3, 7... fill the array */
        link->files = g_renew(HgSlice, link->files, 2 * link->file_count + 1);
    link->files[link->file_count++] = hg_slice_keep(link->text, location);
}

static HgLink *new_partitions_link(const HgRecord *record, HgSlice rule)
{
    HgLink *link = new_link(HG_LINK_PARTITIONS, record, rule, HG_NO_SLICE);
    link->partition_count = record->partition_count;
    for (size_t i = 0; i < record->partitions_listed; i++)
        add_file(link, record->partitions[i]);

    g_autoptr(GString) text = g_string_new_len(record->method.data, (gssize)record->method.len);
    g_string_append_printf(text, " named %" PRIu64 " partition%s", record->partition_count,
                           hg_plural(record->partition_count));
    if (record->partitions_listed < record->partition_count)
        g_string_append_printf(text, ", of which %zu are listed", record->partitions_listed);
    g_string_append(text, record->outcome == HG_OUTCOME_UNKNOWN ? ". Its reply never came." : ".");
    link->reason = hg_slice_keep(link->text, hg_slice_of_string(text));
    return link;
}

/* Takes over the alert's rule, reason and suspects, and its lost files if it knows more of them. */
static void merge_alert(HgLink *link, const HgRecord *alert, HgSlice rule)
{
    link->inferred = false;
    if (link->verdict == HG_VERDICT_REWRITE || link->verdict == HG_VERDICT_BLOCK)
        link->call_rule = link->rule;
    link->verdict = alert->verdict;
    link->rule = hg_slice_keep(link->text, rule);
    link->reason = hg_slice_keep(link->text, alert->reason);
    if (alert->lost_count > link->file_count) {
        link->file_count = 0;
        for (size_t i = 0; i < alert->lost_count; i++)
            add_file(link, alert->lost_locations[i]);
    }
    if (link->suspects)
        return;
    link->suspects = g_new(HgSuspect, alert->suspect_count);
    for (size_t i = 0; i < alert->suspect_count; i++) {
        const HgSuspect *from = &alert->suspects[i];
        link->suspects[link->suspect_count++] =
            (HgSuspect){hg_slice_keep(link->text, from->source_ip), hg_slice_keep(link->text, from->user),
                        hg_slice_keep(link->text, from->method), from->time};
    }
}

HgLink *hg_link_kept_ancestor(HgLink *link)
{
    while (link && link->fate != HG_FATE_KEPT)
        link = link->parent;
    return link;
}

GPtrArray *hg_link_path(HgLink *tip, const HgLink *base)
{
    int count = 0;
    for (const HgLink *link = tip; link && link != base; link = link->parent)
        count++;
    GPtrArray *path = g_ptr_array_new();
    g_ptr_array_set_size(path, count);
    for (; count > 0; tip = tip->parent)
        path->pdata[--count] = tip;
    return path;
}

HgChain *hg_chain_new(const HgName *name, guint window)
{
    HgChain *chain = g_new0(HgChain, 1);
    chain->name = hg_name_ref(name);
    chain->window = window;
    chain->links = g_ptr_array_new_with_free_func((GDestroyNotify)hg_link_free);
    chain->by_pointer = g_hash_table_new(g_int64_hash, g_int64_equal);
    return chain;
}

void hg_chain_free(HgChain *chain)
{
    hg_name_unref(chain->name);
    g_ptr_array_unref(chain->links);
    g_hash_table_unref(chain->by_pointer);
    g_clear_pointer(&chain->past, g_hash_table_unref);
    g_free(chain);
}

/* The link that brought this pointer since the last drop, or NULL. */
static HgLink *find_link(const HgChain *chain, HgSlice location)
{
    if (!location.data)
        return NULL;
    if (chain->current && hg_slice_equal(location, chain->current->location))
        return chain->current;
    return g_hash_table_lookup(chain->by_pointer, &(HgPointer){hg_pointer_of(location)});
}

/* Appends a link that brings no pointer of its own. */
static HgLink *append_link(HgChain *chain, HgLink *link)
{
    guint count = chain->links->len;
    bool follows = count && link->parent == chain->links->pdata[count - 1] && link->parent == chain->current;
    bool healthy = !link->finding && link->commits && link->kind != HG_LINK_UNSURE;
    chain->run = healthy && follows ? chain->run + 1 : 0;
    chain->findings += link->finding;
    g_ptr_array_add(chain->links, link);
    return link;
}

/* Appends a link that brings its pointer. */
static HgLink *grow(HgChain *chain, HgLink *link, HgLink *parent)
{
    link->parent = parent;
    link->commits = link->location.data != NULL;
    link->pointer = hg_pointer_of(link->location);
    if (link->location.data)
        g_hash_table_replace(chain->by_pointer, &link->pointer, link);
    return append_link(chain, link);
}

/* Folds the oldest of the healthy commits at the end, if the chain has a window. */
static void fold(HgChain *chain)
{
    for (; chain->window && chain->run > chain->window + 2; chain->run--) {
        g_assert(chain->run <= chain->links->len);
        guint at = chain->links->len - chain->run + 1;
        const HgLink *oldest = chain->links->pdata[at];
        HgLink *next = chain->links->pdata[at + 1];
        next->kind = HG_LINK_FOLD;
        next->time = oldest->time;
        next->commits += oldest->commits;
        next->parent = oldest->parent;
        g_hash_table_remove(chain->by_pointer, &oldest->pointer);
        g_ptr_array_remove_index(chain->links, at);
    }
}

/* Lists in `cause` the files from the one after `base` to `tip`. */
static void list_files(HgLink *cause, HgLink *tip, const HgLink *base)
{
    g_autoptr(GPtrArray) path = hg_link_path(tip, base);
    for (guint i = 0; i < path->len; i++)
        add_file(cause, ((HgLink *)path->pdata[i])->location);
}

/* Whether a move to `target` would leave a commit behind. */
static bool would_undo(const HgChain *chain, HgLink *target)
{
    HgLink *base = hg_link_kept_ancestor(target);
    return chain->current && chain->current != base &&
           (chain->current->location.data || chain->current->parent != base);
}

/* Makes `target` current. The links that the table leaves get the fate `left_behind`. */
static void move_to(HgChain *chain, HgLink *target, HgFate left_behind)
{
    HgLink *base = hg_link_kept_ancestor(target);
    if (left_behind == HG_FATE_LOST && would_undo(chain, target) && !chain->undone)
        chain->undone = chain->current;
    for (HgLink *link = chain->current; link && link != base; link = link->parent)
        link->fate = link->location.data ? left_behind : HG_FATE_NONE;
    for (HgLink *link = target; link != base; link = link->parent) {
        g_assert(link); /* `base` is an ancestor of `target` */
        link->fate = HG_FATE_KEPT;
        if (link->kind == HG_LINK_UNSURE)
            link->kind = HG_LINK_COMMIT;
    }
    if (chain->undone && chain->undone->fate != HG_FATE_LOST)
        chain->undone = NULL;
    chain->current = target;
    chain->incident = NULL;
    chain->dropped = false;
}

/* Marks a regression or fork as a finding that an alert may still describe. */
static void open_incident(HgChain *chain, HgLink *link)
{
    chain->findings += !link->finding;
    link->finding = true;
    chain->run = 0;
    chain->incident = link;
    chain->incident_alerted = false;
}

/* Moves to a pointer that the table has had. `cause` is appended if that undoes or restores anything. */
static void go_back(HgChain *chain, HgLink *target, HgLink *cause)
{
    HgLink *base = hg_link_kept_ancestor(target);
    if (would_undo(chain, target)) {
        cause->kind = HG_LINK_REGRESSION;
        list_files(cause, chain->current, base);
        move_to(chain, target, HG_FATE_LOST);
        open_incident(chain, append_link(chain, cause));
        return;
    }
    if (target->fate == HG_FATE_LOST || target->fate == HG_FATE_ABANDONED || cause->finding) {
        cause->kind = HG_LINK_RESTORE;
        list_files(append_link(chain, cause), target, base);
    } else {
        hg_link_free(cause);
    }
    move_to(chain, target, HG_FATE_LOST);
}

/* A placeholder for a pointer, or the lack of one, that is known only to be older than `newer`. */
static HgLink *guess_older(HgChain *chain, const HgRecord *record, HgSlice location, HgLink *newer)
{
    HgLink *link = infer_link(HG_LINK_SEEN, record, location);
    link->placeholder = true;
    return grow(chain, link, newer ? newer->parent : NULL);
}

/* Moves to a new pointer that builds on `parent`. */
static void commit(HgChain *chain, HgLink *link, HgLink *parent)
{
    /* A mirror's next version holds all of its source, and so also what the mirror had lost. */
    if (chain->undone && parent && hg_mirror_advances(parent->location, link->location))
        parent = chain->undone;
    if (parent != chain->current)
        move_to(chain, parent, HG_FATE_LOST);
    HgLink *undone = g_steal_pointer(&chain->undone);
    if (undone) {
        link->kind = HG_LINK_FORK;
        list_files(link, undone, hg_link_kept_ancestor(undone));
    }
    move_to(chain, grow(chain, link, parent), HG_FATE_LOST);
    if (undone)
        open_incident(chain, link);
}

/* The table is found to have this pointer, whoever put it there. */
static void observe(HgChain *chain, const HgRecord *record, HgSlice location)
{
    HgLink *known = find_link(chain, location);
    if (location.data && !known)
        commit(chain, infer_link(HG_LINK_SEEN, record, location), chain->current);
    else if (known && known != chain->current)
        go_back(chain, known, infer_link(HG_LINK_REGRESSION, record, location));
}

/* Appends the link, and moves to its pointer, abandoning what that does not build on. */
static void override(HgChain *chain, HgLink *link)
{
    HgLink *target = find_link(chain, link->location);
    if (!target) {
        move_to(chain, grow(chain, link, chain->current), HG_FATE_ABANDONED);
    } else {
        HgLink *base = hg_link_kept_ancestor(target);
        link->abandons = would_undo(chain, target);
        list_files(append_link(chain, link), link->abandons ? chain->current : target, base);
        move_to(chain, target, HG_FATE_ABANDONED);
    }
    chain->undone = NULL;
}

/* An override that keeps the pointer gives up all that the table has lost. */
static void accept_losses(HgChain *chain, HgLink *link)
{
    for (guint i = chain->first_since_drop; i < chain->links->len; i++) {
        HgLink *lost = chain->links->pdata[i];
        if (lost->fate == HG_FATE_LOST) {
            lost->fate = HG_FATE_ABANDONED;
            add_file(link, lost->location);
        }
    }
    link->abandons = true;
    append_link(chain, link);
    chain->undone = chain->incident = NULL;
}

/* Whether the table has this pointer; for an absent one, whether it has none. */
static bool is_current(const HgChain *chain, HgSlice location)
{
    if (!location.data)
        return !chain->current || !chain->current->location.data;
    return chain->current && find_link(chain, location) == chain->current;
}

/* The server has stored the record's pointer, which is not the current one. */
static void replace_pointer(HgChain *chain, const HgRecord *record, HgSlice rule)
{
    HgSlice sent = record->sent_location;
    HgLink *link = new_link(HG_LINK_COMMIT, record, rule, sent);
    HgLink *known = find_link(chain, sent);
    if (record->rule == HG_RULE_DELIBERATE) {
        link->kind = HG_LINK_OVERRIDE;
        override(chain, link);
    } else if (chain->current && hg_mirror_advances(chain->current->location, sent) &&
               (!known || record->rule == HG_RULE_COMMIT)) {
        /* A mirror's previous pointer can be anything. */
        commit(chain, link, chain->current);
    } else if (known && known->kind != HG_LINK_UNSURE) {
        go_back(chain, known, link);
    } else if (!sent.data || (record->rule == HG_RULE_STALE_POINTER && chain->current)) {
        go_back(chain, guess_older(chain, record, sent, chain->current), link);
    } else {
        HgSlice previous =
            record->previous_location.data ? record->previous_location : record->stored_location;
        /* These rules say that the commit itself left the newest pointer. Under any other, the table had gone
         * to `previous` before. */
        bool forks = record->rule == HG_RULE_FORKED_COMMIT || record->rule == HG_RULE_CONFLICT;
        if (!forks)
            observe(chain, record, previous);
        HgLink *parent = find_link(chain, previous);
        if (!parent && forks && chain->current)
            parent = guess_older(chain, record, previous, chain->current);
        commit(chain, link, parent ? parent : chain->current);
    }
}

/* Outside enforce mode, a commit's reply can come after that of the commit which built on it. */
static bool was_overtaken(const HgChain *chain, const HgRecord *record)
{
    if (record->mode == HG_MODE_ENFORCE || record->rule != HG_RULE_COMMIT ||
        hg_slice_equal(record->previous_location, record->stored_location))
        return false;
    const HgLink *known = find_link(chain, record->sent_location);
    return known && known->kind == HG_LINK_SEEN && known->fate == HG_FATE_KEPT;
}

/* `alerted` says that an alert may have reported this commit already. Returns whether it got a link. */
static bool take_alter(HgChain *chain, const HgRecord *record, HgSlice rule, bool alerted)
{
    bool enforced = record->mode == HG_MODE_ENFORCE;
    if (alerted && is_current(chain, record->sent_location)) {
        if (!is_current(chain, record->stored_location))
            take_caller(chain->incident, record);
        return false;
    }
    /* Only enforce mode reads the stored pointer. Other modes remember one, which may be out of date. */
    if (enforced || !chain->current)
        observe(chain, record, record->stored_location);

    bool as_sent = !enforced || record->verdict == HG_VERDICT_PASS;
    bool overrides = as_sent && record->rule == HG_RULE_DELIBERATE && record->outcome == HG_OUTCOME_APPLIED;
    if (overrides && hg_pointer_of(record->sent_location) == hg_pointer_of(record->stored_location) &&
        is_current(chain, record->sent_location)) {
        accept_losses(chain, new_link(HG_LINK_OVERRIDE, record, rule, record->sent_location));
        return true;
    }
    /* A patch shows that it removes the pointer only by its rule. */
    bool keeps_pointer =
        hg_record_effect(record) == HG_EFFECT_PATCH && !overrides && record->rule != HG_RULE_DROPPED_POINTER;
    bool names_no_pointer = !record->sent_location.data && (keeps_pointer || !record->stored_location.data);
    if (!as_sent || names_no_pointer || is_current(chain, record->sent_location) ||
        was_overtaken(chain, record))
        return false;
    if (record->outcome == HG_OUTCOME_APPLIED) {
        replace_pointer(chain, record, rule);
        return true;
    }
    if (record->outcome != HG_OUTCOME_UNKNOWN || !record->sent_location.data ||
        find_link(chain, record->sent_location))
        return false;
    HgLink *parent = find_link(chain, record->previous_location);
    grow(chain, new_link(HG_LINK_UNSURE, record, rule, record->sent_location),
         parent ? parent : chain->current);
    return true;
}

static HgLink *grow_lost(HgChain *chain, const HgRecord *alert, size_t index, HgLink *parent)
{
    HgLink *link = infer_link(HG_LINK_SEEN, alert, alert->lost_locations[index]);
    link->fate = HG_FATE_LOST;
    return grow(chain, link, parent);
}

/* Returns the link of `location`, having made sure that the alert's lost commits hang below it. */
static HgLink *place_lost(HgChain *chain, const HgRecord *alert, HgSlice location)
{
    HgLink *oldest = NULL;
    for (size_t i = 0; i < alert->lost_count && !oldest; i++)
        oldest = find_link(chain, alert->lost_locations[i]);
    HgLink *base =
        location.data || !is_current(chain, location) ? find_link(chain, location) : chain->current;
    if (!base && (oldest || !alert->lost_count || !location.data)) {
        base = guess_older(chain, alert, location, oldest ? oldest : chain->current);
    } else if (!base) {
        observe(chain, alert, location);
        base = chain->current;
    } else if (base == chain->current && base->placeholder && oldest && oldest->fate == HG_FATE_KEPT &&
               oldest != base) {
        /* The placeholder sits too late: the alert knows of more commits that are gone. */
        for (; base->parent != oldest->parent; base->parent = base->parent->parent)
            base->parent->fate = HG_FATE_LOST;
    }

    HgLink *tip = base;
    bool unseen = false;
    for (size_t i = 0; i < alert->lost_count; i++) {
        HgLink *known = find_link(chain, alert->lost_locations[i]);
        if (!known && oldest && tip == base)
            continue;
        unseen = !known;
        tip = known ? known : grow_lost(chain, alert, i, tip);
    }
    /* The table was there before it went back. */
    if (unseen && hg_link_kept_ancestor(tip) == chain->current)
        move_to(chain, tip, HG_FATE_LOST);
    return base;
}

static void take_regressed(HgChain *chain, const HgRecord *alert)
{
    HgLink *base = place_lost(chain, alert, alert->stored_location);
    if (base != chain->current)
        go_back(chain, base, infer_link(HG_LINK_REGRESSION, alert, alert->stored_location));
}

static void take_forked(HgChain *chain, const HgRecord *alert)
{
    HgLink *fork = find_link(chain, alert->sent_location);
    if (!fork && alert->sent_location.data) {
        HgSlice base = alert->previous_location.data ? alert->previous_location : alert->stored_location;
        HgLink *parent = place_lost(chain, alert, base);
        /* The alert's caller may only have read the table. */
        commit(chain, infer_link(HG_LINK_SEEN, alert, alert->sent_location), parent);
        chain->fork_awaits_call = true;
    } else if (fork && fork == chain->current &&
               (fork->kind == HG_LINK_COMMIT || fork->kind == HG_LINK_SEEN)) {
        HgLink *tip = fork->parent;
        for (size_t i = 0; i < alert->lost_count; i++) {
            if (!find_link(chain, alert->lost_locations[i]))
                tip = grow_lost(chain, alert, i, tip);
        }
        fork->kind = HG_LINK_FORK;
        open_incident(chain, fork);
    }
}

static bool take_restored(HgChain *chain, const HgRecord *alert, HgSlice rule)
{
    HgSlice head = alert->lost_count ? alert->lost_locations[alert->lost_count - 1] : alert->sent_location;
    if (alert->outcome != HG_OUTCOME_APPLIED || !head.data)
        return false;
    if (!chain->undone && !hg_slice_equal(head, alert->stored_location))
        take_regressed(chain, alert);
    HgLink *target = find_link(chain, head);
    if (!target)
        target = grow(chain, infer_link(HG_LINK_SEEN, alert, head), chain->current);
    HgLink *link = new_link(HG_LINK_RESTORE, alert, rule, head);
    go_back(chain, target, link);
    merge_alert(link, alert, rule);
    chain->restored_from = hg_pointer_of(alert->stored_location);
    return true;
}

/* Returns whether the alert belongs to a regression, fork or restore of the chain. */
static bool take_alert(HgChain *chain, const HgRecord *alert, HgSlice rule)
{
    if (alert->rule == HG_RULE_RESTORED)
        return take_restored(chain, alert, rule);
    if (alert->rule == HG_RULE_REGRESSED)
        take_regressed(chain, alert);
    else if (alert->rule == HG_RULE_FORKED)
        take_forked(chain, alert);
    else
        return false;
    HgLinkKind kind = alert->rule == HG_RULE_FORKED ? HG_LINK_FORK : HG_LINK_REGRESSION;
    if (!chain->incident || chain->incident->kind != kind || chain->incident_alerted)
        return false;
    merge_alert(chain->incident, alert, rule);
    chain->findings += chain->incident->call_rule.data != NULL;
    chain->incident_alerted = true;
    return true;
}

static void take_bypass(HgChain *chain, const HgRecord *record)
{
    HgSlice location = record->sent_location;
    HgLink *parent = find_link(chain, record->previous_location);
    if (parent && location.data && !find_link(chain, location) && !hg_mirror_is(location))
        commit(chain, infer_link(HG_LINK_SEEN, record, location), parent);
    else
        observe(chain, record, location);
}

static bool take_call(HgChain *chain, const HgRecord *record, HgSlice rule)
{
    /* Its method is that of the call which came upon the pointer. */
    if (record->rule == HG_RULE_BYPASSED) {
        take_bypass(chain, record);
        return false;
    }
    if (record->partition_count &&
        (record->outcome == HG_OUTCOME_APPLIED || record->outcome == HG_OUTCOME_UNKNOWN)) {
        append_link(chain, new_partitions_link(record, rule));
        return true;
    }
    HgEffect effect = hg_record_effect(record);
    if (effect == HG_EFFECT_ALTER || effect == HG_EFFECT_PATCH) {
        bool alerted = chain->fork_awaits_call && chain->incident;
        chain->fork_awaits_call = false;
        return take_alter(chain, record, rule, alerted);
    }
    if (effect == HG_EFFECT_NONE || record->outcome != HG_OUTCOME_APPLIED ||
        (effect != HG_EFFECT_CREATE && chain->dropped))
        return false;
    g_hash_table_remove_all(chain->by_pointer);
    chain->current = chain->undone = chain->incident = NULL;
    chain->first_since_drop = chain->links->len;
    chain->run = 0;
    if (effect == HG_EFFECT_CREATE) {
        HgLink *link = grow(chain, new_link(HG_LINK_CREATE, record, rule, record->sent_location), NULL);
        move_to(chain, link->commits ? link : NULL, HG_FATE_LOST);
    } else {
        append_link(chain, new_link(HG_LINK_DROP, record, rule, HG_NO_SLICE));
        chain->dropped = true;
    }
    return true;
}

/* An empty pointer is none, as it is to the rules. */
static HgSlice unless_empty(HgSlice location)
{
    return location.len ? location : HG_NO_SLICE;
}

void hg_chain_add(HgChain *chain, const HgRecord *record, HgSlice rule)
{
    HgRecord plain = *record;
    plain.stored_location = unless_empty(plain.stored_location);
    plain.sent_location = unless_empty(plain.sent_location);
    plain.previous_location = unless_empty(plain.previous_location);
    /* An override that removes the pointer can leave the previous one, which the next commit then echoes. */
    if (chain->current && chain->current->kind == HG_LINK_OVERRIDE && !chain->current->location.data)
        plain.previous_location = HG_NO_SLICE;
    record = &plain;
    bool alert = record->verdict == HG_VERDICT_ALERT;
    bool linked = alert ? take_alert(chain, record, rule) : take_call(chain, record, rule);
    if (!linked && hg_record_is_finding(record)) {
        HgLink *link = append_link(chain, new_link(HG_LINK_FINDING, record, rule, record->sent_location));
        link->misled = hg_record_was_misled(record, chain->restored_from);
        if (alert)
            merge_alert(link, record, rule);
    }
    for (size_t i = 0; record->lost_snapshots && i < record->lost_count; i++) {
        HgLink *lost = find_link(chain, record->lost_locations[i]);
        if (lost && !lost->snapshot.id)
            lost->snapshot = record->lost_snapshots[i];
    }
    fold(chain);
}

void hg_chain_rename(HgChain *chain, const HgRecord *record, const HgName *name)
{
    g_autofree char *from = hg_name_printable(chain->name);
    g_autofree char *to = hg_name_printable(name);
    g_autofree char *text = g_strdup_printf("%s to %s", from, to);
    HgLink *link = new_link(HG_LINK_RENAME, record, HG_NO_SLICE, HG_NO_SLICE);
    link->finding = false;
    link->verdict = HG_VERDICT_PASS;
    link->reason = hg_slice_keep(link->text, hg_slice_of(text));
    append_link(chain, link);
    hg_name_unref(chain->name);
    chain->name = hg_name_ref(name);
}
