#include "audit/report/tables.h"

#include "thrift/value.h"

#define RECENT_POINTERS 8

typedef struct {
    HgPointer pointer;
    int64_t time;
    HgName *name;
} Doubt;

struct HgTables {
    guint window;
    GHashTable *spared;   /* NULL unless chains are pruned */
    bool forgets;         /* chains are folded or pruned, and idle ones dropped */
    GHashTable *chains;   /* owns them all */
    GHashTable *present;  /* HgName to HgChain */
    GHashTable *former;   /* the same, for names that were given up in a rename */
    GHashTable *doubts;   /* the latest Doubt of each HgPointer */
    GPtrArray *misjudged; /* HgName */
};

static void free_doubt(void *doubt)
{
    hg_name_unref(((Doubt *)doubt)->name);
    g_free(doubt);
}

HgTables *hg_tables_new(guint window, GHashTable *spared)
{
    HgTables *tables = g_new(HgTables, 1);
    *tables = (HgTables){
        .window = window,
        .spared = spared,
        .forgets = window || spared,
        .chains = g_hash_table_new_full(NULL, NULL, (GDestroyNotify)hg_chain_free, NULL),
        .present = g_hash_table_new_full(hg_name_hash, hg_name_equal, (GDestroyNotify)hg_name_unref, NULL),
        .former = g_hash_table_new_full(hg_name_hash, hg_name_equal, (GDestroyNotify)hg_name_unref, NULL),
        .doubts = g_hash_table_new_full(g_int64_hash, g_int64_equal, free_doubt, NULL),
        .misjudged = g_ptr_array_new_with_free_func((GDestroyNotify)hg_name_unref),
    };
    return tables;
}

void hg_tables_free(HgTables *tables)
{
    g_ptr_array_unref(tables->misjudged);
    g_hash_table_unref(tables->doubts);
    g_hash_table_unref(tables->former);
    g_hash_table_unref(tables->present);
    g_hash_table_unref(tables->chains);
    g_free(tables);
}

bool hg_record_can_matter(const HgRecord *record)
{
    return hg_record_effect(record) != HG_EFFECT_NONE || hg_record_is_finding(record) ||
           record->rule == HG_RULE_BYPASSED;
}

HgName *hg_record_name(const HgRecord *record)
{
    return hg_name_new(record->catalog, record->database.data ? record->database : HG_LITERAL(""),
                       record->table);
}

static bool took_new_name(const HgRecord *record)
{
    bool applied = record->outcome == HG_OUTCOME_APPLIED;
    /* In a replay, `skipped` marks a call that the capturing guard rewrote, with success. */
    bool rewritten = record->mode == HG_MODE_ENFORCE
                         ? applied && record->verdict == HG_VERDICT_REWRITE
                         : record->mode == HG_MODE_REPLAY && record->outcome == HG_OUTCOME_SKIPPED;
    if (!rewritten)
        return applied;
    /* The rewrites of these rules leave the name alone. */
    return record->rule != HG_RULE_ACCESS_TIME && record->rule != HG_RULE_RESENT_COMMIT;
}

HgName *hg_record_new_name(const HgRecord *record)
{
    if (!record->renamed_table.data || !record->database.data || record->verdict == HG_VERDICT_ALERT ||
        !took_new_name(record))
        return NULL;
    HgSlice database = record->renamed_database.data ? record->renamed_database : record->database;
    return hg_name_new(record->catalog, database, record->renamed_table);
}

static void forget_if_idle(HgTables *tables, HgChain *chain)
{
    if (tables->forgets && !chain->findings && !chain->current) {
        g_hash_table_remove(tables->present, chain->name);
        g_hash_table_remove(tables->chains, chain);
    }
}

static void drop_database(HgTables *tables, const HgName *database, const HgRecord *record, HgSlice rule)
{
    g_autoptr(GList) chains = g_hash_table_get_values(tables->present);
    for (GList *item = chains; item; item = item->next) {
        HgChain *chain = item->data;
        if (chain->name->table.data && hg_slice_equal(chain->name->catalog, database->catalog) &&
            hg_slice_equal(chain->name->database, database->database)) {
            hg_chain_add(chain, record, rule);
            forget_if_idle(tables, chain);
        }
    }
}

static void rename_chain(HgTables *tables, HgChain *chain, const HgRecord *record, const HgName *name)
{
    HgChain *displaced = g_hash_table_lookup(tables->present, name);
    if (displaced == chain)
        return;
    if (displaced && !displaced->findings && tables->forgets)
        g_hash_table_remove(tables->chains, displaced);
    if (!tables->forgets)
        g_hash_table_insert(tables->former, hg_name_ref(chain->name), chain);
    g_hash_table_remove(tables->present, chain->name);
    hg_chain_rename(chain, record, name);
    g_hash_table_insert(tables->present, hg_name_ref(name), chain);
}

static uint64_t mix(uint64_t hash, HgSlice text)
{
    return hash * 31 + hg_string_hash(text);
}

/* Of all that decides who is blamed for it. */
static uint64_t blame_hash(const HgLink *link)
{
    uint64_t hash = ((uint64_t)link->kind * HG_VERDICT_COUNT + link->verdict) * 2 + link->misled;
    hash = mix(mix(mix(mix(hash, link->rule), link->call_rule), link->source_ip), link->user);
    for (size_t i = 0; i < link->suspect_count; i++)
        hash += mix(mix(0, link->suspects[i].source_ip), link->suspects[i].user);
    return hash;
}

/* Takes the link over. */
static void forget(HgChain *chain, HgLink *link)
{
    if (link->commits && g_hash_table_lookup(chain->by_pointer, &link->pointer) == link)
        g_hash_table_remove(chain->by_pointer, &link->pointer);
    if (!link->finding) {
        hg_link_free(link);
        return;
    }
    if (!chain->past)
        chain->past =
            g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, (GDestroyNotify)hg_link_free);
    uint64_t hash = blame_hash(link);
    const HgLink *like = g_hash_table_lookup(chain->past, &hash);
    link->repeats = like ? like->repeats + 1 : 0;
    link->parent = NULL;
    g_hash_table_insert(chain->past, g_memdup2(&hash, sizeof hash), link);
}

/* A link comes after its parent. What is off the table's line keeps its parent, and so its whole branch. */
static void choose_links(const HgChain *chain)
{
    guint recent = 0;
    for (guint i = 0; i < chain->links->len; i++)
        ((HgLink *)chain->links->pdata[i])->stays = false;
    for (guint i = chain->links->len; i > chain->first_since_drop; i--) {
        HgLink *link = chain->links->pdata[i - 1];
        link->stays |= (link->commits && recent++ < RECENT_POINTERS) || link->fate == HG_FATE_LOST ||
                       link == chain->current || link == chain->undone || link == chain->incident;
        if (link->stays && link->parent && (link->fate != HG_FATE_KEPT || link->placeholder))
            link->parent->stays = true;
    }
}

/* Once the chain has grown enough, forgets all but its lost branches and its last few pointers. A commit that
 * stays stands for those before it that went, and findings are only counted, in `chain->past`. */
static void prune(HgChain *chain)
{
    guint count = chain->links->len;
    if (count < chain->pruned_to + MAX(chain->pruned_to / 2, RECENT_POINTERS))
        return;
    choose_links(chain);
    for (guint i = 0; i < count; i++) {
        HgLink *link = chain->links->pdata[i];
        /* A drawing of the branch names the commit that forked. */
        link->stays |= link->kind == HG_LINK_FORK && link->fate == HG_FATE_KEPT && link->parent &&
                       link->parent->stays && link->parent->kind != HG_LINK_FORK;
        for (; link->stays && link->parent && !link->parent->stays; link->parent = link->parent->parent)
            link->commits += link->parent->placeholder ? 0 : link->parent->commits;
    }
    g_autofree HgLink **links = (HgLink **)g_ptr_array_steal(chain->links, NULL);
    for (guint i = 0; i < count; i++) {
        if (links[i]->stays)
            g_ptr_array_add(chain->links, links[i]);
        else
            forget(chain, links[i]);
    }
    chain->first_since_drop = 0;
    chain->pruned |= chain->links->len < count;
    chain->pruned_to = chain->links->len;
}

/* The links from `first` on are new. */
static void doubt_links(HgTables *tables, const HgChain *chain, guint first)
{
    for (guint i = first; i < chain->links->len; i++) {
        const HgLink *link = chain->links->pdata[i];
        if (link->commits && link->kind != HG_LINK_CREATE &&
            !hg_slice_equal(link->rule, hg_slice_of(hg_rule_name(HG_RULE_COMMIT)))) {
            Doubt doubt = {link->pointer, link->time, hg_name_ref(chain->name)};
            g_hash_table_add(tables->doubts, g_memdup2(&doubt, sizeof doubt));
        }
    }
}

void hg_tables_add(HgTables *tables, const HgRecord *record, HgSlice rule)
{
    if (tables->forgets && !hg_record_can_matter(record))
        return;
    g_autoptr(HgName) name = hg_record_name(record);
    if (!name->table.data && record->outcome == HG_OUTCOME_APPLIED &&
        hg_record_effect(record) == HG_EFFECT_DROP_DATABASE)
        drop_database(tables, name, record, rule);
    if (!name->table.data && !hg_record_is_finding(record))
        return;

    HgChain *chain = g_hash_table_lookup(tables->present, name);
    if (!chain) {
        chain = hg_chain_new(name, tables->window);
        g_hash_table_add(tables->chains, chain);
        g_hash_table_insert(tables->present, hg_name_ref(name), chain);
    }
    guint known = chain->links->len;
    hg_chain_add(chain, record, rule);
    if (chain->pruned && !g_hash_table_size(tables->spared))
        doubt_links(tables, chain, known);
    if (tables->spared && !g_hash_table_contains(tables->spared, chain->name))
        prune(chain);
    g_autoptr(HgName) new_name = hg_record_new_name(record);
    if (new_name)
        rename_chain(tables, chain, record, new_name);
    forget_if_idle(tables, chain);
}

HgChain *hg_tables_find(const HgTables *tables, const HgName *name)
{
    HgChain *chain = g_hash_table_lookup(tables->present, name);
    return chain ? chain : g_hash_table_lookup(tables->former, name);
}

static int compare_trouble(const void *left, const void *right)
{
    const HgChain *a = *(HgChain *const *)left;
    const HgChain *b = *(HgChain *const *)right;
    if (a->state != b->state)
        return a->state < b->state ? -1 : 1;
    if (a->findings != b->findings)
        return a->findings > b->findings ? -1 : 1;
    return hg_name_compare(a->name, b->name);
}

void hg_tables_list(HgTables *tables, bool damaged, GPtrArray *listed)
{
    g_autoptr(GList) chains = g_hash_table_get_values(damaged ? tables->present : tables->chains);
    for (GList *item = chains; item; item = item->next) {
        HgChain *chain = item->data;
        if (chain->findings && (hg_chain_assess(chain) <= HG_STATE_REGRESSED || !damaged))
            g_ptr_array_add(listed, chain);
    }
    g_ptr_array_sort(listed, compare_trouble);
}

bool hg_tables_have_doubts(const HgTables *tables)
{
    return g_hash_table_size(tables->doubts) > 0;
}

void hg_tables_recall(HgTables *tables, HgPointer pointer, int64_t time)
{
    const Doubt *doubt = g_hash_table_lookup(tables->doubts, &pointer);
    if (doubt && time < doubt->time) {
        g_ptr_array_add(tables->misjudged, hg_name_ref(doubt->name));
        g_hash_table_remove(tables->doubts, &pointer);
    }
}

GPtrArray *hg_tables_misjudged(HgTables *tables)
{
    g_autoptr(GList) chains = g_hash_table_get_values(tables->present);
    for (GList *item = chains; item; item = item->next) {
        const HgChain *chain = item->data;
        for (guint i = 0; i < chain->links->len; i++) {
            const HgLink *link = chain->links->pdata[i];
            /* Such a link stands for lost commits whose files are forgotten. */
            if (link->fate == HG_FATE_LOST && link->commits > 1)
                g_ptr_array_add(tables->misjudged, hg_name_ref(chain->name));
        }
    }
    return tables->misjudged;
}
