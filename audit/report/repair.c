#include "audit/report/repair.h"

#include "base/text.h"
#include "rules/remedy.h"

#include <inttypes.h>

static void clear_branch(void *branch)
{
    g_ptr_array_unref(((HgBranch *)branch)->lost);
}

typedef struct {
    uint64_t commits;
    const HgLink *first;
} Since;

/* Maps each kept link, and NULL for the time before the first, to what came after it. */
static GHashTable *measure_kept(const HgChain *chain)
{
    GHashTable *kept = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    Since since = {0};
    for (HgLink *link = chain->current;; link = link->parent) {
        g_hash_table_insert(kept, link, g_memdup2(&since, sizeof since));
        if (!link)
            return kept;
        /* A placeholder marks where the table went back to, not a commit made since. */
        if (!link->placeholder && link->commits)
            since = (Since){since.commits + link->commits, link};
    }
}

GArray *hg_chain_branches(const HgChain *chain)
{
    g_autoptr(GHashTable) kept = NULL;
    g_autoptr(GHashTable) listed = g_hash_table_new(NULL, NULL);
    g_autoptr(GArray) newest_first = g_array_new(false, false, sizeof(HgBranch));
    GArray *branches = g_array_new(false, false, sizeof(HgBranch));
    g_array_set_clear_func(branches, clear_branch);
    /* A link comes after its parent, so going backwards meets each branch at its tip. */
    for (guint i = chain->links->len; i > chain->first_since_drop; i--) {
        HgLink *tip = chain->links->pdata[i - 1];
        HgLink *link = tip;
        HgBranch branch = {0};
        for (; link && link->fate == HG_FATE_LOST && g_hash_table_add(listed, link); link = link->parent) {
            branch.commits_lost += link->commits;
            branch.rows_lost += (uint64_t)MAX(link->snapshot.rows, 0);
        }
        if (link == tip)
            continue;
        branch.lost = hg_link_path(tip, link);
        branch.base = hg_link_kept_ancestor(link);
        if (!kept)
            kept = measure_kept(chain);
        const Since *since = g_hash_table_lookup(kept, branch.base);
        branch.commits_since = since ? since->commits : 0;
        branch.fork = since ? since->first : NULL;
        branch.by_repointing = !branch.fork && !branches->len;
        g_array_append_val(branch.by_repointing ? branches : newest_first, branch);
    }
    for (guint i = newest_first->len; i > 0; i--)
        g_array_append_val(branches, g_array_index(newest_first, HgBranch, i - 1));
    return branches;
}

HgTableState hg_chain_assess(HgChain *chain)
{
    g_autoptr(GArray) branches = hg_chain_branches(chain);
    chain->state = branches->len ? HG_STATE_REGRESSED : HG_STATE_HEALTHY;
    for (guint i = 0; i < branches->len; i++) {
        if (g_array_index(branches, HgBranch, i).fork)
            chain->state = HG_STATE_FORKED;
    }
    if (chain->dropped)
        chain->state = HG_STATE_DROPPED;
    return chain->state;
}

const char *hg_table_state_name(HgTableState state)
{
    static const char *const names[] = {
        [HG_STATE_FORKED] = "forked",
        [HG_STATE_REGRESSED] = "regressed",
        [HG_STATE_HEALTHY] = "healthy",
        [HG_STATE_DROPPED] = "dropped",
    };
    return names[state];
}

/* Appends a string as Hive and Spark read it. Their shells split at `;` and expand `${`, even within quotes.
 */
static void append_literal(GString *out, HgSlice text)
{
    g_autofree char *valid = g_utf8_make_valid(text.data, (gssize)text.len);
    g_string_append_c(out, '\'');
    for (const char *at = valid; *at; at = g_utf8_next_char(at)) {
        gunichar character = g_utf8_get_char(at);
        if (character == '\'' || character == '\\')
            g_string_append_printf(out, "\\%c", (char)character);
        else if (character < ' ' || character == 0x7f || character == ';' || character == '$')
            g_string_append_printf(out, "\\%03o", character);
        else if (character <= 0xffff && !g_unichar_isprint(character))
            g_string_append_printf(out, "\\u%04x", character);
        else
            g_string_append_unichar(out, character);
    }
    g_string_append_c(out, '\'');
}

/* Identifiers have no escapes but the doubled backtick, so some cannot be written. */
static bool append_identifier(GString *out, HgSlice name)
{
    if (!name.len || !g_utf8_validate_len(name.data, name.len, NULL))
        return false;
    for (const char *at = name.data; at < name.data + name.len; at = g_utf8_next_char(at)) {
        gunichar character = g_utf8_get_char(at);
        bool expands = character == '{' && at > name.data && at[-1] == '$';
        if (!g_unichar_isprint(character) || character == ';' || expands)
            return false;
        if (character == '`')
            g_string_append_c(out, '`');
        g_string_append_unichar(out, character);
    }
    return true;
}

/* The name of the table, with `suffix`, as SQL; NULL if it cannot be written. */
static char *quote_table(const HgName *name, const char *suffix)
{
    g_autoptr(GString) sql = g_string_new("`");
    bool possible =
        append_identifier(sql, name->database) && append_identifier(g_string_append(sql, "`.`"), name->table);
    return possible ? g_strconcat(sql->str, suffix, "`", NULL) : NULL;
}

static void append_property(GString *out, const char *key, HgSlice value)
{
    if (!value.data)
        return;
    g_string_append_printf(out, ", '%s'=", key);
    append_literal(out, value);
}

static char *repoint_statement(const HgName *name, const HgLink *tip, HgSlice stored)
{
    g_autofree char *table = quote_table(name, "");
    if (!table)
        return NULL;
    g_autoptr(GString) sql = g_string_new(NULL);
    g_string_printf(sql, "ALTER TABLE %s SET TBLPROPERTIES ('metadata_location'=", table);
    append_literal(sql, tip->location);
    if (tip->parent && tip->kind != HG_LINK_FOLD)
        append_property(sql, "previous_metadata_location", tip->parent->location);
    /* With the pointer that it replaces, the guard refuses the override once the table has moved on. */
    append_property(sql, "hms-guard.replaces", stored);
    if (!stored.data)
        append_property(sql, "table_type", HG_LITERAL("ICEBERG"));
    return g_strconcat(sql->str, ");", NULL);
}

static char *recover_statement(const HgName *name, const HgLink *tip)
{
    g_autofree char *table = quote_table(name, "_lost");
    if (!table)
        return NULL;
    g_autoptr(GString) sql = g_string_new("CALL system.register_table(table => ");
    append_literal(sql, hg_slice_of(table));
    g_string_append(sql, ", metadata_file => ");
    append_literal(sql, tip->location);
    return g_strconcat(sql->str, ");", NULL);
}

HgRepair hg_repair_plan(const HgChain *chain, const GArray *branches, guint index)
{
    const HgBranch *branch = &g_array_index(branches, HgBranch, index);
    const HgLink *tip = branch->lost->pdata[branch->lost->len - 1];
    bool regressed = g_array_index(branches, HgBranch, 0).by_repointing;
    bool last = index + 1 == branches->len;
    HgSlice stored = chain->current ? chain->current->location : HG_NO_SLICE;
    g_autofree char *since =
        g_strdup_printf("%" PRIu64 " commit%s", branch->commits_since, hg_plural(branch->commits_since));
    g_autoptr(GString) lost = g_string_new(NULL);
    g_string_printf(lost, "%" PRIu64 " commit%s", branch->commits_lost, hg_plural(branch->commits_lost));
    if (branch->rows_lost)
        g_string_append_printf(lost, " (about %" PRIu64 " row%s)", branch->rows_lost,
                               hg_plural(branch->rows_lost));
    HgRepair repair = {
        .command[HG_STEP_REPOINT] = hg_remedy_repoint(chain->name, NULL, tip->location, stored),
        .sql[HG_STEP_REPOINT] = repoint_statement(chain->name, tip, stored),
        .command[HG_STEP_ACCEPT] = hg_remedy_accept(chain->name, NULL),
    };
    if (last)
        repair.advice[HG_STEP_ACCEPT] = g_strdup(
            "Once the rows are back in another way, or to do without them, accept the table as it is:");
    if (branch->by_repointing) {
        repair.finding =
            g_strdup_printf("The table went back by %s, and nothing has been committed since.", lost->str);
        repair.advice[HG_STEP_REPOINT] = g_strdup_printf(
            "%s it at the newest commit again, through a guard in enforce mode. That loses nothing:",
            last ? "Point" : "Before anything else, point");
        return repair;
    }
    if (regressed)
        repair.finding = g_strdup_printf("The table also forked earlier, and lost %s then.", lost->str);
    else
        repair.finding = g_strdup_printf(
            "The table lost %s, and has had %s on another branch since. No metadata file holds both.",
            lost->str, since);
    repair.advice[HG_STEP_RECOVER] = g_strdup("Pause snapshot expiry and orphan removal, and add the lost "
                                              "rows. Without --apply, this is a dry run:");
    repair.command[HG_STEP_RECOVER] = hg_remedy_recover(chain->name, tip->location);
    repair.sql[HG_STEP_RECOVER] = recover_statement(chain->name, tip);
    if (last && !regressed)
        repair.advice[HG_STEP_REPOINT] =
            g_strdup_printf("Or, if the writers can redo their work, stop them and go back to the "
                            "lost branch. This discards the %s made since:",
                            since);
    return repair;
}

void hg_repair_clear(HgRepair *repair)
{
    g_free(repair->finding);
    for (size_t step = 0; step < HG_STEP_COUNT; step++) {
        g_free(repair->advice[step]);
        g_free(repair->command[step]);
        g_free(repair->sql[step]);
    }
}
