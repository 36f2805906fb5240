/* For one table the logs are read twice: for the renames, which say what names to look for, and then for the
 * records. Both times a search of the text spares most lines the parser. */
#include "audit/report/excerpt.h"

#include "audit/entry.h"
#include "audit/json.h"
#include "audit/reader.h"
#include "audit/report/order.h"
#include "base/text.h"
#include "rules/remedy.h"

#include <inttypes.h>

#define MOST_NEEDLES 16
#define RENAMED "\"renamed_table\""

typedef struct {
    HgSummary *summary;
    GPtrArray *logs;
    GHashTable *renames;  /* HgName to the GPtrArray of names that it came from or went to */
    GHashTable *wanted;   /* HgName; empty for all tables */
    GPtrArray *needles;   /* each wanted line has one of these; empty to parse all */
    const HgName *sought; /* until a record of it is found */
    HgName *namesake;     /* that table in another catalog */
    HgOrder *order;
    HgEntry entry;

    /* The log being read. */
    HgLogReader *log;
    uint64_t records;
    uint64_t skipped;
    uint64_t first_skipped;
    const char *problem;
    bool torn; /* the last line so far is the start of a record */
} Excerpt;

static const char *search(HgSlice text, const char *needle)
{
    return memmem(text.data, text.len, needle, strlen(needle));
}

static void note_rename(Excerpt *excerpt, const HgName *from, const HgName *to)
{
    GPtrArray *others = g_hash_table_lookup(excerpt->renames, from);
    if (!others) {
        others = g_ptr_array_new_with_free_func((GDestroyNotify)hg_name_unref);
        g_hash_table_insert(excerpt->renames, hg_name_ref(from), others);
    }
    g_ptr_array_add(others, hg_name_ref(to));
}

static void note_renames(Excerpt *excerpt, const HgName *from)
{
    g_autoptr(HgName) to = hg_record_new_name(&excerpt->entry.record);
    if (to) {
        note_rename(excerpt, from, to);
        note_rename(excerpt, to, from);
    }
}

/* Whether every JSON writer spells it the same. */
static bool is_literal(HgSlice name)
{
    for (size_t i = 0; i < name.len; i++) {
        if (!g_ascii_isalnum(name.data[i]) && !strchr("_-. ", name.data[i] ? name.data[i] : '?'))
            return false;
    }
    return true;
}

/* Wants these names, and all that renames connect with them. */
static void choose_names(Excerpt *excerpt, GPtrArray *names)
{
    GPtrArray *needles = excerpt->needles;
    g_hash_table_remove_all(excerpt->wanted);
    g_ptr_array_set_size(needles, 0);
    g_ptr_array_add(needles, g_strdup("\"drop_database"));
    g_autoptr(GPtrArray) pending = g_ptr_array_new();
    g_ptr_array_extend(pending, names, NULL, NULL);
    bool literal = true;
    while (pending->len) {
        const HgName *name = g_ptr_array_steal_index(pending, pending->len - 1);
        if (!g_hash_table_add(excerpt->wanted, hg_name_ref(name)))
            continue;
        g_hash_table_add(excerpt->wanted, hg_name_new(name->catalog, name->database, HG_NO_SLICE));
        literal = literal && is_literal(name->table);
        g_ptr_array_add(needles, g_strdup_printf("\"%.*s\"", (int)name->table.len, name->table.data));
        GPtrArray *others = g_hash_table_lookup(excerpt->renames, name);
        if (others)
            g_ptr_array_extend(pending, others, NULL, NULL);
    }
    if (!literal || needles->len > MOST_NEEDLES)
        g_ptr_array_set_size(needles, 0);
}

static bool is_another_tables_record(const Excerpt *excerpt, HgSlice line)
{
    if (!excerpt->needles->len || line.data[line.len - 1] != '}' ||
        !search(line, "\"schema\":" G_STRINGIFY(HG_AUDIT_SCHEMA) ","))
        return false;
    for (guint i = 0; i < excerpt->needles->len; i++) {
        if (search(line, excerpt->needles->pdata[i]))
            return false;
    }
    return true;
}

static bool visit_for_names(HgSlice line, void *data, GError **error G_GNUC_UNUSED)
{
    Excerpt *excerpt = data;
    const HgName *sought = excerpt->sought;
    bool renames = !search(line, RENAMED ":null") && search(line, RENAMED);
    if ((!renames && (!sought || is_another_tables_record(excerpt, line))) ||
        hg_entry_parse(&excerpt->entry, line))
        return true;
    g_autoptr(HgName) name = hg_record_name(&excerpt->entry.record);
    note_renames(excerpt, name);
    if (sought && hg_name_equal(name, sought)) {
        excerpt->sought = NULL;
    } else if (sought && !excerpt->namesake && hg_slice_equal(name->database, sought->database) &&
               hg_slice_equal(name->table, sought->table)) {
        excerpt->namesake = g_steal_pointer(&name);
    }
    return true;
}

static bool keep(Excerpt *excerpt, HgSlice text, const HgRecord *record, GError **error)
{
    bool all = !g_hash_table_size(excerpt->wanted);
    if (all && !hg_record_can_matter(record))
        return true;
    g_autoptr(HgName) name = hg_record_name(record);
    if (all)
        note_renames(excerpt, name);
    if ((!all && !g_hash_table_contains(excerpt->wanted, name)) ||
        (!name->table.data && hg_record_effect(record) != HG_EFFECT_DROP_DATABASE))
        return true;
    return hg_order_add(excerpt->order, text, record, name, error);
}

static bool visit_for_records(HgSlice line, void *data, GError **error)
{
    Excerpt *excerpt = data;
    excerpt->torn = false;
    if (excerpt->records && is_another_tables_record(excerpt, line)) {
        excerpt->records++;
        return true;
    }
    HgEntry *entry = &excerpt->entry;
    const char *problem = hg_entry_parse(entry, line);
    if (entry->schema > HG_AUDIT_SCHEMA) {
        g_set_error(error, HG_LOG_ERROR, 0,
                    "%s, line %" PRIu64 " has schema %" PRId64 ", and this version reads only %d. Use the "
                    "hms-guard that wrote it, or a later one.",
                    excerpt->log->name, excerpt->log->number, entry->schema, HG_AUDIT_SCHEMA);
        return false;
    }
    if (problem) {
        excerpt->torn = !entry->whole && memcmp(line.data, "{\"time\":\"", MIN(line.len, 9)) == 0;
        if (excerpt->skipped++ == 0) {
            excerpt->first_skipped = excerpt->log->number;
            excerpt->problem = problem;
        }
        return true;
    }
    if (excerpt->records++ == 0)
        hg_order_begin_log(excerpt->order, entry->record.time);
    return keep(excerpt, line, &entry->record, error);
}

static bool read_records(Excerpt *excerpt, HgLogReader *log, GError **error)
{
    HgNotes *warnings = &excerpt->summary->warnings;
    excerpt->log = log;
    excerpt->records = excerpt->skipped = 0;
    excerpt->torn = false;
    if (!hg_log_reader_read(log, visit_for_records, excerpt, error))
        return false;
    if (log->cut_after)
        hg_notes_add(warnings, "%s is cut off after line %" PRIu64 ", within its gzip data.", log->name,
                     log->cut_after);
    uint64_t others = excerpt->skipped - excerpt->torn;
    if (others && !excerpt->records) {
        g_set_error(error, HG_LOG_ERROR, 0,
                    "%s is not an audit log: no line is a record (line %" PRIu64
                    ": %s). Give --audit what `serve --audit` or `replay --format json` wrote, with one "
                    "record a line. Unpack any archive but gzip first, as with xzcat.",
                    log->name, excerpt->first_skipped, excerpt->problem);
        return false;
    }
    if (others)
        hg_notes_add(warnings, "%s: skipped %" PRIu64 " line%s with no record (line %" PRIu64 ": %s).",
                     log->name, others, hg_plural(others), excerpt->first_skipped, excerpt->problem);
    if (excerpt->torn)
        hg_notes_add(warnings, "%s: skipped the last line, which is torn.", log->name);
    return true;
}

static bool read_logs(Excerpt *excerpt, GError **error)
{
    uint64_t records = 0;
    for (guint i = 0; i < excerpt->logs->len; i++) {
        if (!read_records(excerpt, excerpt->logs->pdata[i], error))
            return false;
        records += excerpt->records;
    }
    hg_summary_count(excerpt->summary, "logs", excerpt->logs->len);
    hg_summary_count(excerpt->summary, "records read", records);
    return hg_order_feed(excerpt->order, excerpt->summary->tables, error);
}

static void summarise(HgSummary *summary, HgChain *chain)
{
    uint64_t commits = 0;
    uint64_t lost = 0;
    for (guint i = 0; i < chain->links->len; i++) {
        const HgLink *link = chain->links->pdata[i];
        commits += link->kind == HG_LINK_COMMIT || link->kind == HG_LINK_FORK;
        lost += link->fate == HG_FATE_LOST;
    }
    hg_chain_assess(chain);
    g_ptr_array_add(summary->chains, chain);
    g_free(summary->subject);
    summary->subject = hg_name_printable(chain->name);
    summary->findings = chain->findings;
    hg_summary_count(summary, "commits", commits);
    hg_summary_count(summary, "lost", lost);
    hg_summary_count(summary, "findings", chain->findings);
}

/* If the first name gives no catalog and the logs have that table only outside `hive`, that one is meant. */
static bool read_table(Excerpt *excerpt, const char *table, GPtrArray *names, GError **error)
{
    const HgName *first = names->pdata[0];
    excerpt->sought = first->catalog_given ? NULL : first;
    choose_names(excerpt, names);
    for (guint i = 0; i < excerpt->logs->len; i++) {
        if (!hg_log_reader_read(excerpt->logs->pdata[i], visit_for_names, excerpt, error))
            return false;
    }
    if (excerpt->sought && excerpt->namesake)
        g_ptr_array_add(names, hg_name_ref(excerpt->namesake));
    choose_names(excerpt, names);
    excerpt->summary->tables = hg_tables_new(0, NULL);
    if (!read_logs(excerpt, error))
        return false;
    for (guint i = 0; i < names->len; i++) {
        HgChain *chain = hg_tables_find(excerpt->summary->tables, names->pdata[i]);
        if (chain) {
            summarise(excerpt->summary, chain);
            return true;
        }
    }
    g_autofree char *shown = hg_printable(table);
    g_set_error(error, HG_LOG_ERROR, 0,
                "the logs have no record of %s. Check the name (CATALOG.DB.TABLE outside the catalog hive), "
                "and add the rotated logs and those of the other guards.",
                shown);
    return false;
}

static bool read_damaged(Excerpt *excerpt, GError **error)
{
    HgSummary *summary = excerpt->summary;
    summary->tables = hg_tables_new(0, excerpt->wanted);
    if (!read_logs(excerpt, error))
        return false;
    choose_names(excerpt, hg_tables_misjudged(summary->tables));
    if (g_hash_table_size(excerpt->wanted)) {
        hg_tables_free(summary->tables);
        summary->tables = hg_tables_new(0, excerpt->wanted);
        if (!hg_order_feed(excerpt->order, summary->tables, error))
            return false;
    }
    summary->lists_damage = true;
    hg_tables_list(summary->tables, true, summary->chains);
    for (guint i = 0; i < summary->chains->len; i++)
        summary->findings += ((const HgChain *)summary->chains->pdata[i])->findings;
    return true;
}

HgSummary *hg_excerpt_read(const char *table, const char *const *paths, GError **error)
{
    g_autoptr(GPtrArray) names = table ? hg_remedy_read_name(table, error) : NULL;
    if (table && !names)
        return NULL;
    g_autoptr(GPtrArray) logs = g_ptr_array_new_with_free_func((GDestroyNotify)hg_log_reader_free);
    for (const char *const *path = paths; *path; path++) {
        HgLogReader *log = hg_log_reader_open(*path, error);
        if (!log)
            return NULL;
        g_ptr_array_add(logs, log);
    }
    g_autoptr(HgSummary) summary = hg_summary_new("history", "all tables");
    GDestroyNotify unref = (GDestroyNotify)hg_name_unref;
    g_autoptr(GHashTable) renames =
        g_hash_table_new_full(hg_name_hash, hg_name_equal, unref, (GDestroyNotify)g_ptr_array_unref);
    g_autoptr(GHashTable) wanted = g_hash_table_new_full(hg_name_hash, hg_name_equal, unref, NULL);
    g_autoptr(GPtrArray) needles = g_ptr_array_new_with_free_func(g_free);
    Excerpt excerpt = {summary, logs, renames, wanted, needles, .order = hg_order_new(table != NULL)};
    bool done = table ? read_table(&excerpt, table, names, error) : read_damaged(&excerpt, error);
    hg_name_unref(excerpt.namesake);
    hg_order_free(excerpt.order);
    hg_entry_clear(&excerpt.entry);
    return done ? g_steal_pointer(&summary) : NULL;
}
