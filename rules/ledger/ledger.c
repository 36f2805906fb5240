#include "rules/ledger/ledger.h"

/* What a slot costs besides its struct and its name's text: the name, a place in a hash table that may be
 * mostly empty, a node of the tree, and the allocator's share. */
#define OVERHEAD 320

/* A change is ended at this size, between two tables. */
#define CHANGE_BYTES ((size_t)256 << 10)

/* For the events that await their tables. Reads may take half of it. */
#define DEFERRED_BYTES_MAX ((size_t)16 << 20)

typedef struct {
    HgName *name;
    HgLedgerEntry entry;
    size_t charged;     /* its share of the ledger's bytes */
    unsigned pins;      /* calls, being unsaved and having deferred events each pin it */
    GList in_use_order; /* unless it is pinned */
    unsigned writes;    /* that are announced, and will save it when they end */
    bool unsaved;
    uint64_t load;    /* the sequence of the load that it awaits, or 0 */
    GSList *deferred; /* Deferred, newest first */
    HgAlert fork;     /* one that those events revealed, until the next read or check reports it */
} Slot;

typedef struct {
    HgHistoryEvent event; /* it owns what that points to */
    size_t size;
} Deferred;

struct HgLedger {
    const HgTime *now;
    GHashTable *slots;
    GTree *sorted; /* the same slots, so that the tables of one database are neighbours */
    GQueue use_order;
    size_t bytes;
    size_t max_bytes;
    unsigned max_states;
    uint64_t evictions;
    GTree *damaged;     /* HgName to HgDamageNote */
    GHashTable *values; /* text to GBytes */

    HgBacking backing;
    GHashTable *loading; /* each slot that awaits a load, by that one's sequence */
    uint64_t summary_load;
    size_t deferred_bytes;
    GQueue unsaved;
    HgCoder change; /* the one that is being made, if `out` is set */
    unsigned flags; /* of that change and of the unsaved slots */
    uint64_t last_urgent;
    uint64_t last_announcement;
};

static bool has_store(const HgLedger *ledger)
{
    return ledger->backing.save && ledger->max_bytes;
}

/* Damage. */

static void free_note(gpointer note)
{
    hg_damage_clear(&((HgDamageNote *)note)->damage);
    g_free(note);
}

static void note_damage(HgLedger *ledger, const Slot *slot)
{
    const HgDamage *damage = hg_history_damage(&slot->entry.history);
    if (damage) {
        HgDamageNote note = {hg_damage_copy(damage), hg_history_is_held(&slot->entry.history)};
        g_tree_insert(ledger->damaged, hg_name_ref(slot->name), g_memdup2(&note, sizeof note));
    } else if (!slot->load) {
        g_tree_remove(ledger->damaged, slot->name);
    }
}

void hg_ledger_each_damaged(const HgLedger *ledger, HgDamageVisitor visit, void *data)
{
    for (GTreeNode *node = g_tree_node_first(ledger->damaged); node; node = g_tree_node_next(node)) {
        const HgDamageNote *note = g_tree_node_value(node);
        visit(g_tree_node_key(node), &note->damage, note->held, data);
    }
}

/* Changes. */

static HgCoder *open_change(HgLedger *ledger)
{
    if (!ledger->change.out)
        ledger->change = hg_coder_new();
    return &ledger->change;
}

static void add_urgent(HgLedger *ledger, HgOperation operation)
{
    hg_change_add(open_change(ledger), operation);
    ledger->flags |= HG_CHANGE_URGENT;
}

static void hand_over_change(HgLedger *ledger)
{
    /* It begins with the format's number. */
    if (!ledger->change.out || ledger->change.out->len == 1)
        return;
    g_autoptr(GBytes) change = hg_coder_seal(&ledger->change);
    uint64_t sequence = ledger->backing.save(change, ledger->flags, ledger->backing.data);
    if (hg_ledger_has_urgent_change(ledger))
        ledger->last_urgent = sequence;
}

/* Slots. */

static void set_load(HgLedger *ledger, Slot *slot, uint64_t sequence)
{
    if (slot->load)
        g_hash_table_remove(ledger->loading, &slot->load);
    slot->load = sequence;
    if (sequence)
        g_hash_table_insert(ledger->loading, &slot->load, slot);
}

static uint64_t ask_for(HgLedger *ledger, const HgName *name)
{
    hand_over_change(ledger);
    return has_store(ledger) ? ledger->backing.load(name, ledger->backing.data) : 0;
}

static void clear_entry(HgLedgerEntry *entry)
{
    hg_history_clear(&entry->history);
    *entry = (HgLedgerEntry){0};
}

static void remove_slot(HgLedger *ledger, Slot *slot)
{
    g_assert(!slot->pins);
    g_queue_unlink(&ledger->use_order, &slot->in_use_order);
    g_hash_table_remove(ledger->slots, slot->name);
    g_tree_remove(ledger->sorted, slot->name);
    if (!has_store(ledger))
        g_tree_remove(ledger->damaged, slot->name);
    set_load(ledger, slot, 0);
    ledger->bytes -= slot->charged;
    clear_entry(&slot->entry);
    hg_alert_clear(&slot->fork);
    hg_name_unref(slot->name);
    g_free(slot);
}

static void charge(HgLedger *ledger, Slot *slot)
{
    const HgName *name = slot->name;
    hg_history_trim(&slot->entry.history, ledger->max_states);
    ledger->bytes -= slot->charged;
    slot->charged = OVERHEAD + sizeof *slot + name->catalog.len + name->database.len + name->table.len +
                    hg_history_size(&slot->entry.history);
    ledger->bytes += slot->charged;
}

static void evict(HgLedger *ledger)
{
    while (ledger->bytes > ledger->max_bytes && !g_queue_is_empty(&ledger->use_order)) {
        remove_slot(ledger, g_queue_peek_head(&ledger->use_order));
        ledger->evictions++;
    }
}

static Slot *pin(HgLedger *ledger, Slot *slot)
{
    if (slot->pins++ == 0)
        g_queue_unlink(&ledger->use_order, &slot->in_use_order);
    return slot;
}

static void unpin(HgLedger *ledger, Slot *slot)
{
    if (--slot->pins > 0)
        return;
    /* One table that cannot fit must not push all the others out first. */
    if (slot->charged > ledger->max_bytes)
        g_queue_push_head_link(&ledger->use_order, &slot->in_use_order);
    else
        g_queue_push_tail_link(&ledger->use_order, &slot->in_use_order);
    evict(ledger);
}

/* A table that the store lacks keeps its slot too, so that it is asked for only once. */
static Slot *pin_or_add(HgLedger *ledger, const HgName *name)
{
    Slot *slot = g_hash_table_lookup(ledger->slots, name);
    if (slot)
        return pin(ledger, slot);
    slot = g_new(Slot, 1);
    *slot = (Slot){.name = hg_name_ref(name), .pins = 1, .in_use_order.data = slot};
    g_hash_table_insert(ledger->slots, slot->name, slot);
    g_tree_insert(ledger->sorted, slot->name, slot);
    /* No commit may build on it, however long the load takes. */
    const HgDamageNote *note = g_tree_lookup(ledger->damaged, name);
    if (note && note->held && note->damage.rule == HG_RULE_REGRESSED)
        hg_history_assume_held(&slot->entry.history, &note->damage);
    set_load(ledger, slot, ask_for(ledger, name));
    charge(ledger, slot);
    return slot;
}

static Slot *use(HgLedger *ledger, const HgName *name)
{
    Slot *slot = g_hash_table_lookup(ledger->slots, name);
    if (slot && !slot->pins) {
        g_queue_unlink(&ledger->use_order, &slot->in_use_order);
        g_queue_push_tail_link(&ledger->use_order, &slot->in_use_order);
    }
    return slot;
}

const HgHistory *hg_ledger_find(HgLedger *ledger, const HgName *name)
{
    static const HgHistory blank;
    const Slot *slot = use(ledger, name);
    return slot ? &slot->entry.history : &blank;
}

const HgState *hg_ledger_repeats(HgLedger *ledger, const HgName *name, uint64_t reply_hash,
                                 const HgName **own_name)
{
    Slot *slot = use(ledger, name);
    if (!slot || slot->fork.lost || !hg_history_repeats(&slot->entry.history, reply_hash, ledger->now->wall))
        return NULL;
    *own_name = slot->name;
    return hg_history_current(&slot->entry.history)->state;
}

/* After any change to the history of a slot, which must be pinned. */
static void note_change(HgLedger *ledger, Slot *slot)
{
    charge(ledger, slot);
    note_damage(ledger, slot);
    if (!has_store(ledger) || slot->unsaved || slot->load)
        return;
    slot->unsaved = true;
    g_queue_push_tail(&ledger->unsaved, pin(ledger, slot));
}

static void add_unsaved(HgLedger *ledger)
{
    for (Slot *slot; (slot = g_queue_pop_head(&ledger->unsaved)); unpin(ledger, slot)) {
        if (open_change(ledger)->out->len >= CHANGE_BYTES)
            hand_over_change(ledger);
        slot->unsaved = false;
        if (!slot->load)
            hg_ledger_entry_save(&slot->entry, slot->name, open_change(ledger));
    }
}

/* An announcement must not end before its outcome is stored. */
static void end_announcement(HgLedger *ledger, Slot *slot, uint64_t number)
{
    note_change(ledger, slot);
    add_unsaved(ledger);
    add_urgent(ledger, hg_operation_on(HG_OPERATION_WRITE_ENDED, slot->name, number));
}

uint64_t hg_ledger_save(HgLedger *ledger)
{
    add_unsaved(ledger);
    hand_over_change(ledger);
    ledger->flags = 0;
    return ledger->last_urgent;
}

bool hg_ledger_is_saved(const HgLedger *ledger, uint64_t sequence)
{
    return !sequence || ledger->backing.is_settled(sequence, ledger->backing.data);
}

bool hg_ledger_has_urgent_change(const HgLedger *ledger)
{
    return ledger->flags & (HG_CHANGE_URGENT | HG_CHANGE_FIRST_HEAD);
}

/* Events on a table that has not arrived. */

/* Applies them to `history`, unless that is NULL, and frees them. Their alerts are past reporting, so they
 * are left for the next read to report. */
static void end_deferred(HgLedger *ledger, Slot *slot, HgHistory *history)
{
    if (!slot->deferred)
        return;
    int64_t last_stored = history ? history->last_seen : 0;
    for (GSList *left = g_slist_reverse(g_steal_pointer(&slot->deferred)); left;
         left = g_slist_delete_link(left, left)) {
        g_autofree Deferred *deferred = left->data;
        const HgHistoryEvent *event = &deferred->event;
        /* The store's last owner may have gone on writing after this guard had read the table. */
        bool applies = history && (event->kind != HG_HISTORY_SEEN || event->when.now >= last_stored);
        HgAlert alert = applies ? hg_watch_apply(history, event) : (HgAlert){0};
        if (applies && alert.rule == HG_RULE_REGRESSED)
            history->reported = false;
        if (alert.rule == HG_RULE_FORKED && !slot->fork.lost)
            slot->fork = alert;
        else
            hg_alert_clear(&alert);
        ledger->deferred_bytes -= deferred->size;
        hg_table_unref((HgTable *)event->table);
        if (event->state)
            hg_state_unref((HgState *)event->state);
        if (event->suspects)
            g_array_unref(event->suspects);
    }
    unpin(ledger, slot);
}

static void defer(HgLedger *ledger, Slot *slot, const HgHistoryEvent *event)
{
    const HgTable *table = event->table;
    bool is_read = event->kind == HG_HISTORY_SEEN;
    Deferred copy = {*event, slot->charged + (table ? table->value.bytes.len : 0)};
    if (ledger->deferred_bytes + copy.size > DEFERRED_BYTES_MAX / (is_read ? 2 : 1)) {
        /* A stored head must not outlive a write that it knows nothing of, so this history replaces it. */
        if (!is_read) {
            set_load(ledger, slot, 0);
            end_deferred(ledger, slot, NULL);
        }
        return;
    }
    /* The table's own bytes are those of a whole message, which counts against max-held. */
    copy.event.table = table ? hg_table_new(NULL, table->value) : NULL;
    copy.event.state = event->state ? hg_state_ref(event->state) : NULL;
    copy.event.suspects = event->suspects ? g_array_ref(event->suspects) : NULL;
    copy.event.new_name = NULL;
    if (!slot->deferred)
        pin(ledger, slot);
    slot->deferred = g_slist_prepend(slot->deferred, g_memdup2(&copy, sizeof copy));
    ledger->deferred_bytes += copy.size;
}

/* Events. */

static HgAlert apply_to_slot(HgLedger *ledger, Slot *slot, const HgHistoryEvent *event)
{
    HgHistory *history = &slot->entry.history;
    uint64_t head = history->head.since;
    bool settled = history->head.settled;
    HgRegression regression = history->regression;
    HgAlert alert = hg_watch_apply(history, event);
    if (slot->load)
        defer(ledger, slot, event);
    if (has_store(ledger) && (event->kind != HG_HISTORY_SEEN || alert.lost))
        ledger->flags |= HG_CHANGE_URGENT;
    else if (has_store(ledger) && history->head.since != head && history->head.pointer)
        ledger->flags |= head ? HG_CHANGE_URGENT : HG_CHANGE_FIRST_HEAD;
    /* What a write's check has shown is mostly not worth a change of its own, just before the write's. */
    if (slot->writes && !ledger->flags && history->head.settled == settled && !regression &&
        !history->regression)
        charge(ledger, slot);
    else
        note_change(ledger, slot);
    if (event->kind == HG_HISTORY_SEEN && !alert.lost) {
        alert = slot->fork;
        slot->fork = (HgAlert){0};
    }
    return alert;
}

/* Each name keeps what it had as a dropped table's. A load that is under way follows the table. */
static void move(HgLedger *ledger, Slot *from, Slot *to)
{
    HgHistory replaced = to->entry.history;
    uint64_t load = from->load;
    to->entry = (HgLedgerEntry){.history = from->entry.history};
    from->entry = (HgLedgerEntry){0};
    hg_history_inherit(&from->entry.history, &to->entry.history, ledger->now->wall);
    hg_history_inherit(&to->entry.history, &replaced, ledger->now->wall);
    hg_history_clear(&replaced);

    end_deferred(ledger, to, NULL);
    set_load(ledger, from, 0);
    set_load(ledger, to, load);
    if (from->deferred) {
        pin(ledger, to)->deferred = g_steal_pointer(&from->deferred);
        unpin(ledger, from);
    }
    note_change(ledger, from);
}

static bool is_in(GTreeNode *node, const HgName *database)
{
    const HgName *name = node ? g_tree_node_key(node) : NULL;
    return name && hg_slice_equal(name->catalog, database->catalog) &&
           hg_slice_equal(name->database, database->database);
}

static void apply_to_database(HgLedger *ledger, const HgName *database, const HgHistoryEvent *event)
{
    GSList *slots = NULL;
    GTreeNode *node = g_tree_lower_bound(ledger->sorted, database);
    for (; is_in(node, database); node = g_tree_node_next(node))
        slots = g_slist_prepend(slots, pin(ledger, g_tree_node_value(node)));
    while (is_in(node = g_tree_lower_bound(ledger->damaged, database), database))
        g_tree_remove(ledger->damaged, g_tree_node_key(node));
    if (has_store(ledger))
        add_urgent(ledger, hg_operation_on(HG_OPERATION_DROP_DATABASE, database, 0));
    /* That one operation tells the store of them all. */
    for (; slots; slots = g_slist_delete_link(slots, slots)) {
        Slot *slot = slots->data;
        hg_watch_apply(&slot->entry.history, event);
        slot->entry.checksum = 0;
        if (slot->load)
            defer(ledger, slot, event);
        charge(ledger, slot);
        unpin(ledger, slot);
    }
}

HgAlert hg_ledger_apply(HgLedger *ledger, const HgName *name, const HgHistoryEvent *event)
{
    if (event->kind == HG_HISTORY_DATABASE_DROPPED) {
        apply_to_database(ledger, name, event);
        return (HgAlert){0};
    }
    Slot *slot = pin_or_add(ledger, name);
    if (event->kind == HG_HISTORY_RENAMED) {
        Slot *from = slot;
        slot = pin_or_add(ledger, event->new_name);
        move(ledger, from, slot);
        unpin(ledger, from);
    }
    HgAlert alert = apply_to_slot(ledger, slot, event);
    unpin(ledger, slot);
    return alert;
}

/* Loads. */

static void keep_value(HgLedger *ledger, HgSlice name, HgSlice value)
{
    g_hash_table_insert(ledger->values, g_strndup(name.data, name.len),
                        g_string_free_to_bytes(g_string_new_len(value.data, (gssize)value.len)));
}

static bool take_summary(HgLedger *ledger, HgCoder loaded)
{
    bool intact = true;
    g_tree_remove_all(ledger->damaged);
    for (HgOperation operation; hg_change_next(&loaded, &operation);) {
        HgDamageNote note;
        if (operation.kind == HG_OPERATION_VALUE)
            keep_value(ledger, operation.name, operation.data);
        else if (hg_damage_note_decode(&note, operation.data))
            g_tree_insert(ledger->damaged, hg_name_new(operation.catalog, operation.database, operation.name),
                          g_memdup2(&note, sizeof note));
        else
            intact = false;
    }
    /* What was found while the store was slow is newer. */
    for (GTreeNode *node = g_tree_node_first(ledger->sorted); node; node = g_tree_node_next(node)) {
        const Slot *slot = g_tree_node_value(node);
        if (hg_history_damage(&slot->entry.history))
            note_damage(ledger, slot);
    }
    return intact;
}

static bool take_table(HgLedger *ledger, Slot *slot, HgCoder loaded)
{
    bool has_events = slot->deferred != NULL;
    bool found = loaded.rest.len > 0;
    set_load(ledger, slot, 0);
    if (found)
        clear_entry(&slot->entry);
    bool intact = !found || hg_ledger_entry_load(&slot->entry, loaded);
    for (const GSList *link = slot->deferred; link; link = link->next) {
        HgHistoryEventKind kind = ((const Deferred *)link->data)->event.kind;
        if (kind != HG_HISTORY_SEEN)
            ledger->flags |= HG_CHANGE_URGENT;
        /* The store has this under the old name. */
        if (kind == HG_HISTORY_RENAMED)
            slot->entry = (HgLedgerEntry){.history = slot->entry.history};
    }
    end_deferred(ledger, slot, found ? &slot->entry.history : NULL);
    charge(ledger, slot);
    note_damage(ledger, slot);
    if (has_events)
        note_change(ledger, slot);
    for (HgOperation operation; hg_change_next(&loaded, &operation);) {
        if (operation.kind == HG_OPERATION_WRITE)
            end_announcement(ledger, slot, operation.number);
    }
    hg_ledger_save(ledger);
    return intact;
}

bool hg_ledger_take_loaded(HgLedger *ledger, uint64_t sequence, GBytes *loaded)
{
    HgCoder reader = hg_coder_open(hg_slice_of_bytes(loaded));
    if (sequence == ledger->summary_load)
        return take_summary(ledger, reader);
    Slot *slot = g_hash_table_lookup(ledger->loading, &sequence);
    if (!slot)
        return true;
    bool intact = take_table(ledger, pin(ledger, slot), reader);
    unpin(ledger, slot);
    return intact;
}

/* Calls. */

void hg_ledger_pin(HgLedger *ledger, HgPins *pins, const HgName *name)
{
    if (!has_store(ledger) || !name->table.data)
        return;
    Slot *slot = pin_or_add(ledger, name);
    GSList *link = pins->tables ? g_slist_alloc() : &pins->first_table;
    *link = (GSList){slot, pins->tables};
    pins->tables = link;
    pins->load = MAX(pins->load, slot->load);
}

void hg_ledger_announce(HgLedger *ledger, HgPins *pins, const HgName *name, HgAnnouncement write)
{
    if (!has_store(ledger))
        return;
    /* From the clock, so that it differs from those that an earlier guard has left. */
    pins->number = ledger->last_announcement =
        MAX(ledger->last_announcement + 1, (uint64_t)ledger->now->wall);
    Slot *slot = pin_or_add(ledger, name);
    slot->writes++;
    pins->announced = g_slist_prepend(pins->announced, slot);
    hg_announcement_save(write, name, pins->number, open_change(ledger));
    ledger->flags |= HG_CHANGE_URGENT | (write.may_override ? HG_CHANGE_OVERRIDE : 0);
}

bool hg_ledger_is_ready(HgLedger *ledger, HgPins *pins)
{
    if (pins->announced && !pins->save)
        pins->save = hg_ledger_save(ledger);
    if (pins->announced && !ledger->backing.is_shared(&pins->mark, ledger->backing.data))
        return false;
    return hg_ledger_is_saved(ledger, pins->load) && hg_ledger_is_saved(ledger, pins->save);
}

void hg_ledger_unpin(HgLedger *ledger, HgPins *pins)
{
    for (; pins->announced; pins->announced = g_slist_delete_link(pins->announced, pins->announced)) {
        Slot *slot = pins->announced->data;
        slot->writes--;
        end_announcement(ledger, slot, pins->number--);
        unpin(ledger, slot);
    }
    for (GSList *link; (link = pins->tables);) {
        pins->tables = link->next;
        unpin(ledger, link->data);
        if (link != &pins->first_table)
            g_slist_free_1(link);
    }
}

/* The whole. */

HgSlice hg_ledger_value(const HgLedger *ledger, const char *name)
{
    return hg_slice_of_bytes(g_hash_table_lookup(ledger->values, name));
}

void hg_ledger_set_value(HgLedger *ledger, const char *name, HgSlice value)
{
    if (hg_slice_equal(hg_ledger_value(ledger, name), value))
        return;
    if (ledger->backing.save)
        add_urgent(ledger, (HgOperation){HG_OPERATION_VALUE, .name = hg_slice_of(name), .data = value});
    keep_value(ledger, hg_slice_of(name), value);
}

static gint compare_names(gconstpointer a, gconstpointer b, gpointer unused G_GNUC_UNUSED)
{
    return hg_name_compare(a, b);
}

HgLedger *hg_ledger_new(const HgTime *now)
{
    HgLedger *ledger = g_new0(HgLedger, 1);
    ledger->now = now;
    ledger->slots = g_hash_table_new(hg_name_hash, hg_name_equal);
    ledger->sorted = g_tree_new_with_data(compare_names, NULL);
    ledger->damaged = g_tree_new_full(compare_names, NULL, (GDestroyNotify)hg_name_unref, free_note);
    ledger->values = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_bytes_unref);
    ledger->loading = g_hash_table_new(g_int64_hash, g_int64_equal);
    return ledger;
}

/* What the store has will be out of date once the ledger is turned on again. */
static void mark_gap_if_off(HgLedger *ledger)
{
    if (ledger->backing.save && !ledger->max_bytes)
        add_urgent(ledger, (HgOperation){.kind = HG_OPERATION_GAP});
}

void hg_ledger_attach(HgLedger *ledger, const HgBacking *backing)
{
    ledger->backing = *backing;
    mark_gap_if_off(ledger);
    hg_ledger_clear(ledger);
}

void hg_ledger_clear(HgLedger *ledger)
{
    hg_ledger_save(ledger);
    while (!g_queue_is_empty(&ledger->use_order))
        remove_slot(ledger, g_queue_peek_head(&ledger->use_order));
    /* The list of damaged tables stays until the store has given the new one, or the alert would flap. */
    ledger->summary_load = ask_for(ledger, NULL);
    if (!ledger->summary_load)
        g_tree_remove_all(ledger->damaged);
    for (GTreeNode *node = g_tree_node_first(ledger->sorted); node; node = g_tree_node_next(node)) {
        Slot *slot = g_tree_node_value(node);
        clear_entry(&slot->entry);
        set_load(ledger, slot, ask_for(ledger, slot->name));
        charge(ledger, slot);
    }
}

void hg_ledger_free(HgLedger *ledger)
{
    ledger->backing = (HgBacking){0};
    for (Slot *slot; (slot = g_queue_pop_head(&ledger->unsaved));)
        unpin(ledger, slot);
    for (GTreeNode *node; (node = g_tree_node_first(ledger->sorted));) {
        Slot *slot = g_tree_node_value(node);
        if (slot->deferred)
            end_deferred(ledger, slot, NULL);
        else
            remove_slot(ledger, slot);
    }
    g_assert(ledger->bytes == 0 && ledger->deferred_bytes == 0);
    if (ledger->change.out)
        g_string_free(ledger->change.out, TRUE);
    g_hash_table_unref(ledger->slots);
    g_hash_table_unref(ledger->values);
    g_hash_table_unref(ledger->loading);
    g_tree_unref(ledger->sorted);
    g_tree_unref(ledger->damaged);
    g_free(ledger);
}

void hg_ledger_set_limits(HgLedger *ledger, size_t bytes, unsigned states)
{
    bool fewer_states = states < ledger->max_states;
    hg_ledger_save(ledger);
    ledger->max_bytes = states ? bytes : 0;
    ledger->max_states = states;
    for (GList *link = ledger->use_order.head; fewer_states && link; link = link->next)
        charge(ledger, link->data);
    evict(ledger);
    mark_gap_if_off(ledger);
}

HgLedgerStats hg_ledger_stats(const HgLedger *ledger)
{
    return (HgLedgerStats){ledger->bytes, g_hash_table_size(ledger->slots), ledger->evictions};
}
