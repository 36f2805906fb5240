#include "audit/report/html/page.h"
#include "audit/report/offenders.h"
#include "audit/report/prose.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

static HgRecord call(HgMode mode, HgRule rule, const char *stored, const char *sent)
{
    return (HgRecord){
        .mode = mode,
        .source_ip = HG_LITERAL("10.0.0.5"),
        .method = HG_LITERAL("alter_table"),
        .database = HG_LITERAL("sales"),
        .table = HG_LITERAL("orders"),
        .rule = rule,
        .stored_location = hg_slice_of(stored),
        .sent_location = hg_slice_of(sent),
        .previous_location = hg_slice_of(stored),
    };
}

#define WINDOW 12

static HgChain *new_chain(bool folding)
{
    g_autoptr(HgName) name = hg_name_new(HG_NO_SLICE, HG_LITERAL("sales"), HG_LITERAL("orders"));
    return hg_chain_new(name, folding ? WINDOW : 0);
}

static void add(HgChain *chain, HgRecord record)
{
    hg_chain_add(chain, &record, hg_slice_of(hg_rule_name(record.rule)));
}

static void commit(HgChain *chain, const char *stored, const char *sent)
{
    add(chain, call(HG_MODE_ENFORCE, HG_RULE_COMMIT, stored, sent));
}

static void commit_numbers(HgChain *chain, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        g_autofree char *stored = g_strdup_printf("m%u", i);
        g_autofree char *sent = g_strdup_printf("m%u", i + 1);
        commit(chain, stored, sent);
    }
}

static void stale_write(HgChain *chain, HgMode mode, const char *stored, const char *sent)
{
    HgRecord record = call(mode, HG_RULE_STALE_POINTER, stored, sent);
    record.verdict = HG_VERDICT_REWRITE;
    add(chain, record);
}

/* `lost` is pointers with spaces between. */
static void alert(HgChain *chain, HgRule rule, const char *stored, const char *sent, const char *lost)
{
    static const HgSuspect suspect = {{"10.0.0.7", 8}, {NULL, 0}, {"get_table", 9}, 0};
    g_auto(GStrv) names = g_strsplit(lost, " ", -1);
    HgSlice slices[32];
    HgRecord record = call(HG_MODE_SHADOW, rule, stored, sent);
    for (; names[record.lost_count]; record.lost_count++)
        slices[record.lost_count] = hg_slice_of(names[record.lost_count]);
    record.verdict = HG_VERDICT_ALERT;
    record.lost_locations = slices;
    record.suspects = &suspect;
    record.suspect_count = 1;
    add(chain, record);
}

/* Each link as kind:pointer, with ! if it is lost, ~ if abandoned, and ? if it has suspects. */
static void assert_story(HgChain *chain, HgTableState state, const char *expected)
{
    g_autoptr(GString) story = g_string_new(NULL);
    for (guint i = 0; i < chain->links->len; i++) {
        const HgLink *link = chain->links->pdata[i];
        if (!link->placeholder)
            g_string_append_printf(
                story, "%s%s:%s%s%s%s", story->len ? " " : "", hg_link_kind_name(link->kind),
                link->location.data ? link->location.data : "", link->fate == HG_FATE_LOST ? "!" : "",
                link->fate == HG_FATE_ABANDONED ? "~" : "", link->suspects ? "?" : "");
    }
    assert_string_equal(story->str, expected);
    assert_int_equal(hg_chain_assess(chain), state);
}

static HgRepair only_repair(const HgChain *chain)
{
    g_autoptr(GArray) branches = hg_chain_branches(chain);
    assert_int_equal(branches->len, 1);
    return hg_repair_plan(chain, branches, 0);
}

static void a_caller_who_only_waited_too_long_is_no_offender(void **state G_GNUC_UNUSED)
{
    g_autoptr(HgChain) chain = new_chain(false);
    HgRecord waited = call(HG_MODE_ENFORCE, HG_RULE_FENCE_TIMEOUT, "m1", "m2");
    waited.verdict = HG_VERDICT_BLOCK;
    add(chain, waited);
    stale_write(chain, HG_MODE_ENFORCE, "m1", "m0");
    g_autoptr(GPtrArray) chains = g_ptr_array_new();
    g_ptr_array_add(chains, chain);

    g_autoptr(GPtrArray) offenders = hg_offenders_rank(chains, HG_BY_ALL);
    assert_int_equal(offenders->len, 1);
    assert_string_equal(((HgOffender *)offenders->pdata[0])->rule.data, "stale-pointer");
    g_autoptr(GPtrArray) rules = hg_offenders_rank(chains, HG_BY_RULE);
    assert_int_equal(rules->len, 2);
}

static void a_fork_shows_in_the_commits_alone(void **state G_GNUC_UNUSED)
{
    g_autoptr(HgChain) chain = new_chain(false);
    commit_numbers(chain, 2);
    commit(chain, "m1", "b2");
    assert_story(chain, HG_STATE_FORKED, "seen:m0 commit:m1 commit:m2! regression:m1 fork:b2");
    assert_int_equal(chain->findings, 2);
}

static void alerts_add_suspects_before_or_after_the_call(void **state G_GNUC_UNUSED)
{
    for (int alert_first = 0; alert_first < 2; alert_first++) {
        g_autoptr(HgChain) chain = new_chain(false);
        commit_numbers(chain, 2);
        alert(chain, HG_RULE_REGRESSED, "m1", NULL, "m2");
        if (alert_first)
            alert(chain, HG_RULE_FORKED, "m1", "b2", "m2");
        commit(chain, "m1", "b2");
        if (!alert_first)
            alert(chain, HG_RULE_FORKED, "m1", "b2", "m2");
        assert_story(chain, HG_STATE_FORKED, "seen:m0 commit:m1 commit:m2! regression:m1? fork:b2?");
        assert_string_equal(chain->current->source_ip.data, "10.0.0.5");
    }
}

static void a_stale_write_loses_a_commit_only_in_shadow_mode(void **state G_GNUC_UNUSED)
{
    g_autoptr(HgChain) chain = new_chain(false);
    commit_numbers(chain, 1);
    stale_write(chain, HG_MODE_ENFORCE, "m1", "m0");
    assert_story(chain, HG_STATE_HEALTHY, "seen:m0 commit:m1 finding:m0");
    stale_write(chain, HG_MODE_SHADOW, "m1", "m0");
    assert_story(chain, HG_STATE_REGRESSED, "seen:m0 commit:m1! finding:m0 regression:m0");
}

static void a_restore_loses_nothing(void **state G_GNUC_UNUSED)
{
    g_autoptr(HgChain) chain = new_chain(false);
    commit_numbers(chain, 2);
    alert(chain, HG_RULE_REGRESSED, "m0", NULL, "m1 m2");
    alert(chain, HG_RULE_RESTORED, "m0", "m2", "m1 m2");
    commit(chain, "m2", "m3");
    assert_story(chain, HG_STATE_HEALTHY, "seen:m0 commit:m1 commit:m2 regression:m0? restore:m2? commit:m3");
}

static void a_deliberate_rollback_is_no_finding(void **state G_GNUC_UNUSED)
{
    g_autoptr(HgChain) chain = new_chain(false);
    commit_numbers(chain, 2);
    add(chain, call(HG_MODE_ENFORCE, HG_RULE_DELIBERATE, "m2", "m1"));
    commit(chain, "m1", "b2");
    assert_story(chain, HG_STATE_HEALTHY, "seen:m0 commit:m1 commit:m2~ override:m1 commit:b2");
    assert_int_equal(chain->findings, 0);
}

static void gaps_doubled_slashes_and_lost_replies_are_no_findings(void **state G_GNUC_UNUSED)
{
    g_autoptr(HgChain) chain = new_chain(false);
    commit(chain, "a", "s3://t//b");
    commit(chain, "s3://t/b", "c");
    HgRecord unanswered = call(HG_MODE_ENFORCE, HG_RULE_COMMIT, "c", "never");
    unanswered.outcome = HG_OUTCOME_UNKNOWN;
    add(chain, unanswered);
    unanswered.sent_location = HG_LITERAL("d");
    add(chain, unanswered);
    commit(chain, "d", "e");
    commit(chain, "x", "y");
    assert_story(chain, HG_STATE_HEALTHY,
                 "seen:a commit:s3://t//b commit:c unsure:never commit:d commit:e seen:x commit:y");
}

static void a_pointer_is_what_the_rules_take_it_for(void **state G_GNUC_UNUSED)
{
    g_autoptr(HgChain) chain = new_chain(false);
    commit(chain, "a", "file:///b");
    commit(chain, "file:/b", "c");
    assert_story(chain, HG_STATE_HEALTHY, "seen:a commit:file:///b commit:c");
    add(chain, call(HG_MODE_SHADOW, HG_RULE_DROPPED_POINTER, "c", ""));
    assert_story(chain, HG_STATE_REGRESSED, "seen:a commit:file:///b commit:c! regression:");
}

static void a_table_made_again_starts_a_new_line(void **state G_GNUC_UNUSED)
{
    g_autoptr(HgChain) chain = new_chain(false);
    commit_numbers(chain, 1);
    HgRecord record = call(HG_MODE_ENFORCE, HG_RULE_PLAIN, NULL, "m0");
    record.method = HG_LITERAL("drop_table");
    add(chain, record);
    assert_int_equal(hg_chain_assess(chain), HG_STATE_DROPPED);
    record.method = HG_LITERAL("create_table");
    add(chain, record);
    assert_story(chain, HG_STATE_HEALTHY, "seen:m0 commit:m1 drop: create:m0");
}

static void a_log_that_starts_at_the_alert_still_names_the_repair(void **state G_GNUC_UNUSED)
{
    g_autoptr(HgChain) chain = new_chain(false);
    alert(chain, HG_RULE_REGRESSED, "it's;${x}\\", NULL, "m2 m3");
    g_auto(HgRepair) repair = only_repair(chain);
    assert_null(repair.command[HG_STEP_RECOVER]);
    assert_string_equal(
        repair.sql[HG_STEP_REPOINT],
        "ALTER TABLE `sales`.`orders` SET TBLPROPERTIES ('metadata_location'='m3', "
        "'previous_metadata_location'='m2', 'hms-guard.replaces'='it\\'s\\073\\044{x}\\\\');");
}

static void a_dropped_pointer_is_repaired_with_the_table_type(void **state G_GNUC_UNUSED)
{
    g_autoptr(HgChain) chain = new_chain(false);
    commit_numbers(chain, 1);
    add(chain, call(HG_MODE_SHADOW, HG_RULE_DROPPED_POINTER, "m1", NULL));
    alert(chain, HG_RULE_REGRESSED, NULL, NULL, "m1");
    assert_story(chain, HG_STATE_REGRESSED, "seen:m0 commit:m1! regression:?");
    g_auto(HgRepair) repair = only_repair(chain);
    assert_string_equal(repair.sql[HG_STEP_REPOINT],
                        "ALTER TABLE `sales`.`orders` SET TBLPROPERTIES ('metadata_location'='m1', "
                        "'previous_metadata_location'='m0', 'table_type'='ICEBERG');");
}

static void ten_times_the_commits_take_no_more_links(void **state G_GNUC_UNUSED)
{
    g_autoptr(HgChain) few = new_chain(true);
    g_autoptr(HgChain) many = new_chain(true);
    commit_numbers(few, 100);
    commit_numbers(many, 1000);
    assert_int_equal(many->links->len, few->links->len);
    assert_int_equal(g_hash_table_size(many->by_pointer), g_hash_table_size(few->by_pointer));
    uint64_t commits = 0;
    for (guint i = 0; i < many->links->len; i++)
        commits += ((const HgLink *)many->links->pdata[i])->commits;
    assert_int_equal(commits, 1001);
}

static void a_regression_into_a_fold_still_repairs_to_the_newest_commit(void **state G_GNUC_UNUSED)
{
    g_autoptr(HgChain) chain = new_chain(true);
    commit_numbers(chain, 30);
    stale_write(chain, HG_MODE_REPLAY, "m30", "m15");
    alert(chain, HG_RULE_REGRESSED, "m15", NULL,
          "m16 m17 m18 m19 m20 m21 m22 m23 m24 m25 m26 m27 m28 m29 m30");
    assert_int_equal(hg_chain_assess(chain), HG_STATE_REGRESSED);
    assert_int_equal(chain->incident->file_count, 15);
    g_auto(HgRepair) repair = only_repair(chain);
    assert_non_null(strstr(repair.sql[HG_STEP_REPOINT], "('metadata_location'='m30'"));
    assert_non_null(strstr(repair.sql[HG_STEP_REPOINT], "'hms-guard.replaces'='m15'"));
}

static void a_fold_has_the_snapshot_of_the_file_that_it_names(void **state G_GNUC_UNUSED)
{
    g_autoptr(HgChain) chain = new_chain(true);
    for (int id = 1; id <= 3 * WINDOW; id++) {
        g_autofree char *stored = g_strdup_printf("%d", id - 1);
        g_autofree char *sent = g_strdup_printf("%d", id);
        HgRecord record = call(HG_MODE_REPLAY, HG_RULE_COMMIT, stored, sent);
        record.snapshot.id = id;
        add(chain, record);
    }
    const HgLink *fold = chain->current;
    while (fold->kind != HG_LINK_FOLD)
        fold = fold->parent;
    assert_int_equal(fold->snapshot.id, g_ascii_strtoll(fold->location.data, NULL, 10));
}

/* A model that knows each commit's parent says what is lost; the chain sees only the commits' records. */
static void the_lost_commits_are_those_that_the_table_does_not_build_on(void **state G_GNUC_UNUSED)
{
    enum {
        COMMITS = 40
    };
    for (guint32 seed = 0; seed < 200; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        g_autoptr(HgChain) chain = new_chain(false);
        int parents[COMMITS] = {-1};
        for (int i = 1; i < COMMITS; i++) {
            parents[i] = g_rand_int_range(random, 0, 4) ? i - 1 : g_rand_int_range(random, 0, i);
            g_autofree char *stored = g_strdup_printf("%d", parents[i]);
            g_autofree char *sent = g_strdup_printf("%d", i);
            commit(chain, stored, sent);
        }
        uint64_t expected = (UINT64_C(1) << COMMITS) - 1;
        for (int i = COMMITS - 1; i >= 0; i = parents[i])
            expected &= ~(UINT64_C(1) << i);
        uint64_t lost = 0;
        g_autoptr(GArray) branches = hg_chain_branches(chain);
        for (guint b = 0; b < branches->len; b++) {
            const GPtrArray *links = g_array_index(branches, HgBranch, b).lost;
            for (guint i = 0; i < links->len; i++)
                lost += UINT64_C(1) << g_ascii_strtoull(((const HgLink *)links->pdata[i])->location.data,
                                                        NULL, 10);
        }
        assert_int_equal(lost, expected);
    }
}

static HgSlice pick(GRand *random, const char *const *choices, int count)
{
    return hg_slice_of(choices[g_rand_int_range(random, 0, count)]);
}

static void add_nonsense(HgTables *tables, GRand *random, int *newest, const char *const *pointers)
{
    static const char *const methods[] = {
        "alter_table",  "alter_table", "alter_table",         "alter_table",   "alter_table",
        "create_table", "drop_table",  "update_table_params", "drop_database", NULL};
    static const char *const names[] = {"orders", "other", NULL, NULL, NULL, NULL, NULL, NULL};
    int known = *newest + 3;
    if (g_rand_int_range(random, 0, 30) == 0) {
        for (int run = 0; run < 20 && *newest < 90; run++, ++*newest) {
            HgRecord record = call(HG_MODE_REPLAY, HG_RULE_COMMIT, pointers[*newest], pointers[*newest + 1]);
            hg_tables_add(tables, &record, HG_LITERAL("commit"));
        }
    }
    HgSlice lost[] = {pick(random, pointers + 1, known), pick(random, pointers + 1, known)};
    HgRecord record = call((HgMode)g_rand_int_range(random, 0, 2),
                           (HgRule)g_rand_int_range(random, 0, HG_RULE_COUNT), NULL, NULL);
    record.method = pick(random, methods, G_N_ELEMENTS(methods));
    record.renamed_table = pick(random, names, G_N_ELEMENTS(names));
    record.stored_location = pick(random, pointers, known);
    record.sent_location = pick(random, pointers, known);
    record.previous_location = pick(random, pointers, known);
    record.verdict =
        record.rule >= HG_RULE_REGRESSED ? HG_VERDICT_ALERT : (HgVerdict)g_rand_int_range(random, 0, 2);
    record.outcome = g_rand_int_range(random, 0, 5) ? HG_OUTCOME_APPLIED : HG_OUTCOME_UNKNOWN;
    record.lost_locations = lost;
    record.lost_count = (size_t)g_rand_int_range(random, 0, 3);
    hg_tables_add(tables, &record, HG_LITERAL("rule"));
}

static void records_that_contradict_each_other_keep_the_chain_sound(void **state G_GNUC_UNUSED)
{
    g_autoptr(GPtrArray) pointers = g_ptr_array_new_with_free_func(g_free);
    for (int i = 0; i < 100; i++)
        g_ptr_array_add(pointers, i ? g_strdup_printf("m%d", i) : NULL);
    FILE *nowhere = fopen("/dev/null", "we");
    for (guint32 seed = 0; seed < 300; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        g_autoptr(HgTables) tables = hg_tables_new(seed % 2 ? WINDOW : 0, NULL);
        for (int i = 0, newest = 1; i < 60; i++)
            add_nonsense(tables, random, &newest, (const char *const *)pointers->pdata);
        g_autoptr(HgSummary) summary = hg_summary_new("replay", "nonsense");
        hg_tables_list(tables, false, summary->chains);
        for (guint i = 0; i < summary->chains->len; i++) {
            for (const HgLink *link = ((HgChain *)summary->chains->pdata[i])->current; link;
                 link = link->parent)
                assert_int_equal(link->fate, HG_FATE_KEPT);
            hg_prose_write_links(summary->chains->pdata[i], nowhere);
        }
        hg_prose_write_summary(summary, nowhere);
        hg_page_write(summary, nowhere);
    }
    assert_int_equal(fclose(nowhere), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_caller_who_only_waited_too_long_is_no_offender),
        cmocka_unit_test(a_fork_shows_in_the_commits_alone),
        cmocka_unit_test(alerts_add_suspects_before_or_after_the_call),
        cmocka_unit_test(a_stale_write_loses_a_commit_only_in_shadow_mode),
        cmocka_unit_test(a_restore_loses_nothing),
        cmocka_unit_test(a_deliberate_rollback_is_no_finding),
        cmocka_unit_test(gaps_doubled_slashes_and_lost_replies_are_no_findings),
        cmocka_unit_test(a_pointer_is_what_the_rules_take_it_for),
        cmocka_unit_test(a_table_made_again_starts_a_new_line),
        cmocka_unit_test(a_log_that_starts_at_the_alert_still_names_the_repair),
        cmocka_unit_test(a_dropped_pointer_is_repaired_with_the_table_type),
        cmocka_unit_test(ten_times_the_commits_take_no_more_links),
        cmocka_unit_test(a_regression_into_a_fold_still_repairs_to_the_newest_commit),
        cmocka_unit_test(a_fold_has_the_snapshot_of_the_file_that_it_names),
        cmocka_unit_test(the_lost_commits_are_those_that_the_table_does_not_build_on),
        cmocka_unit_test(records_that_contradict_each_other_keep_the_chain_sound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
