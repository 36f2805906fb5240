#include "audit/report/offenders.h"

bool hg_rule_blames_caller(HgSlice rule)
{
    /* These stop or repair a call for what another client, the server or the guard did. */
    static const HgRule blameless[] = {HG_RULE_RESENT_COMMIT, HG_RULE_CONFLICT,  HG_RULE_UNCHECKED,
                                       HG_RULE_FENCE_TIMEOUT, HG_RULE_NO_LEADER, HG_RULE_REGRESSED,
                                       HG_RULE_FORKED,        HG_RULE_RESTORED};
    for (size_t i = 0; i < G_N_ELEMENTS(blameless); i++) {
        if (hg_slice_equal(rule, hg_slice_of(hg_rule_name(blameless[i]))))
            return false;
    }
    return true;
}

/* What is unknown goes last. */
static int compare_slices(HgSlice a, HgSlice b)
{
    return a.data && b.data ? hg_slice_compare(a, b) : !a.data - !b.data;
}

static int compare_names(const void *left, const void *right)
{
    const HgOffender *a = left;
    const HgOffender *b = right;
    int order = compare_slices(a->source_ip, b->source_ip);
    if (!order)
        order = compare_slices(a->user, b->user);
    return order ? order : compare_slices(a->rule, b->rule);
}

static int compare_ranks(const void *left, const void *right)
{
    const HgOffender *a = *(HgOffender *const *)left;
    const HgOffender *b = *(HgOffender *const *)right;
    if (a->findings != b->findings)
        return a->findings > b->findings ? -1 : 1;
    return compare_names(a, b);
}

typedef struct {
    HgRanking by;
    GTree *known;
    GPtrArray *all;
    uint64_t finding; /* numbers the one that is being counted */
    uint64_t weight;  /* how many that stands for */
} Tally;

static void blame(Tally *tally, HgSlice rule, HgSlice source_ip, HgSlice user)
{
    HgOffender key = {
        .source_ip = tally->by & HG_BY_SOURCE ? source_ip : HG_NO_SLICE,
        .user = tally->by & HG_BY_USER ? user : HG_NO_SLICE,
        .rule = tally->by & HG_BY_RULE ? rule : HG_NO_SLICE,
    };
    HgOffender *offender = g_tree_lookup(tally->known, &key);
    if (!offender) {
        offender = g_memdup2(&key, sizeof key);
        g_tree_insert(tally->known, offender, offender);
        g_ptr_array_add(tally->all, offender);
    }
    offender->findings += offender->counted != tally->finding ? tally->weight : 0;
    offender->counted = tally->finding;
}

static void count_finding(Tally *tally, const HgLink *link)
{
    if (!link->finding)
        return;
    tally->weight = 1 + link->repeats;
    if (link->call_rule.data && (tally->by == HG_BY_RULE || hg_rule_blames_caller(link->call_rule))) {
        tally->finding++;
        blame(tally, link->call_rule, link->source_ip, link->user);
    }
    tally->finding++;
    HgSlice rule = link->rule;
    if (link->verdict == HG_VERDICT_PASS)
        rule = hg_slice_of(hg_rule_name(link->kind == HG_LINK_FORK ? HG_RULE_FORKED : HG_RULE_REGRESSED));
    bool wrote_it = link->kind == HG_LINK_REGRESSION && link->source_ip.data;
    bool stopped = link->verdict == HG_VERDICT_REWRITE || link->verdict == HG_VERDICT_BLOCK;
    if (wrote_it || (stopped && !link->misled && hg_rule_blames_caller(rule))) {
        blame(tally, rule, link->source_ip, link->user);
    } else if (link->suspects) {
        for (size_t i = 0; i < link->suspect_count; i++)
            blame(tally, rule, link->suspects[i].source_ip, link->suspects[i].user);
    } else if (tally->by == HG_BY_RULE || link->kind == HG_LINK_REGRESSION) {
        blame(tally, rule, HG_NO_SLICE, HG_NO_SLICE);
    }
}

GPtrArray *hg_offenders_rank(const GPtrArray *chains, HgRanking by)
{
    g_autoptr(GTree) known = g_tree_new(compare_names);
    Tally tally = {by, known, g_ptr_array_new_with_free_func(g_free), 0, 0};
    for (guint c = 0; c < chains->len; c++) {
        const HgChain *chain = chains->pdata[c];
        g_autoptr(GList) past = chain->past ? g_hash_table_get_values(chain->past) : NULL;
        for (const GList *item = past; item; item = item->next)
            count_finding(&tally, item->data);
        for (guint i = 0; i < chain->links->len; i++)
            count_finding(&tally, chain->links->pdata[i]);
    }
    g_ptr_array_sort(tally.all, compare_ranks);
    return tally.all;
}
