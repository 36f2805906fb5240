#include "audit/report/prose.h"

#include "audit/report/offenders.h"
#include "base/text.h"
#include "base/time.h"

#include <inttypes.h>

#define SHOWN_OFFENDERS 10

const char *hg_link_kind_name(HgLinkKind kind)
{
    static const char *const names[] = {
        [HG_LINK_CREATE] = "create",         [HG_LINK_SEEN] = "seen",
        [HG_LINK_COMMIT] = "commit",         [HG_LINK_UNSURE] = "unsure",
        [HG_LINK_REGRESSION] = "regression", [HG_LINK_FORK] = "fork",
        [HG_LINK_RESTORE] = "restore",       [HG_LINK_OVERRIDE] = "override",
        [HG_LINK_RENAME] = "rename",         [HG_LINK_DROP] = "drop",
        [HG_LINK_FINDING] = "finding",       [HG_LINK_FOLD] = "commits",
        [HG_LINK_PARTITIONS] = "partitions",
    };
    return names[kind];
}

const char *hg_fate_name(HgFate fate)
{
    static const char *const names[] = {
        [HG_FATE_NONE] = NULL,
        [HG_FATE_KEPT] = "kept",
        [HG_FATE_LOST] = "lost",
        [HG_FATE_ABANDONED] = "abandoned",
    };
    return names[fate];
}

/* Appends our own words, and then `text` as printable, or `otherwise` if it is absent. */
static void append(GString *out, const char *words, HgSlice text, const char *otherwise)
{
    hg_text_append(g_string_append(out, words), text.data ? text : hg_slice_of(otherwise));
}

void hg_prose_caller(GString *out, HgSlice source_ip, uint16_t port, HgSlice user)
{
    bool brackets = port && source_ip.data && memchr(source_ip.data, ':', source_ip.len);
    append(out, brackets ? "[" : "", source_ip, "(unknown source)");
    if (port)
        g_string_append_printf(out, "%s:%u", brackets ? "]" : "", port);
    append(out, " ", user, "(unknown user)");
}

void hg_prose_suspect(GString *out, const HgSuspect *suspect)
{
    hg_prose_caller(out, suspect->source_ip, 0, suspect->user);
    append(out, ", ", suspect->method, "a call");
    g_string_append_printf(out, " at %s", hg_time_text(suspect->time).text);
}

void hg_prose_snapshot(GString *out, HgSnapshot snapshot)
{
    if (!snapshot.id)
        return;
    g_string_append_printf(out, " (snapshot %" PRId64, snapshot.id);
    if (snapshot.rows >= 0)
        g_string_append_printf(out, ", about %" PRId64 " row%s", snapshot.rows,
                               hg_plural((uint64_t)snapshot.rows));
    if (snapshot.checkpoint >= 0)
        g_string_append_printf(out, ", Flink checkpoint %" PRId64, snapshot.checkpoint);
    g_string_append_c(out, ')');
}

/* Commits that no guard restored can still come back, when a copy of them is written. */
static bool came_back_by_chance(const HgLink *link)
{
    return link->kind == HG_LINK_RESTORE && link->verdict != HG_VERDICT_ALERT;
}

static const char *verdict_label(HgMode mode, HgVerdict verdict)
{
    if (verdict == HG_VERDICT_REWRITE)
        return mode == HG_MODE_ENFORCE ? "rewritten" : "would rewrite";
    if (verdict == HG_VERDICT_BLOCK)
        return mode == HG_MODE_ENFORCE ? "blocked" : "would block";
    return hg_verdict_name(verdict);
}

const char *hg_prose_label(const HgLink *link)
{
    if (came_back_by_chance(link))
        return "came back";
    return link->kind == HG_LINK_FINDING ? verdict_label(link->mode, link->verdict)
                                         : hg_link_kind_name(link->kind);
}

HgSlice hg_prose_explanation(const HgLink *link)
{
    static const char *const usual[HG_LINK_KIND_COUNT] = {
        [HG_LINK_SEEN] = "No record shows this commit being made.",
        [HG_LINK_UNSURE] = "The server's reply never came, and no later record has this pointer.",
        [HG_LINK_REGRESSION] = "This call put an older pointer back.",
        [HG_LINK_RESTORE] =
            "The undone commits came back with a client's or a listener's copy, not by a guard.",
        [HG_LINK_FORK] = "This commit builds on an older one than the newest.",
    };
    if (!link->reason.data && link->kind == HG_LINK_REGRESSION && link->inferred)
        return HG_LITERAL(
            "The pointer had gone back by this time. No record shows the write, so it went round "
            "the guard or came from within the server.");
    return link->reason.data ? link->reason : hg_slice_of(usual[link->kind]);
}

const char *hg_prose_files_label(const HgLink *link)
{
    if (came_back_by_chance(link))
        return "back";
    if (link->kind == HG_LINK_PARTITIONS)
        return "partition";
    if (link->kind == HG_LINK_OVERRIDE)
        return link->abandons ? "abandoned" : "restored";
    return link->kind == HG_LINK_RESTORE ? "restored" : link->kind == HG_LINK_REGRESSION ? "undid" : "lost";
}

HgSlice hg_prose_file_name(HgSlice location)
{
    const char *slash = location.len > 1 ? memrchr(location.data, '/', location.len - 1) : NULL;
    return slash ? hg_slice_after(location, (size_t)(slash + 1 - location.data)) : location;
}

static void append_detail(GString *out, const char *label, HgSlice text)
{
    if (!text.data)
        return;
    g_string_append(g_string_append(out, "    "), label);
    append(out, *label ? ": " : "", text, "");
    g_string_append_c(out, '\n');
}

static void append_lost(GString *out, HgSlice location, HgSnapshot snapshot)
{
    append(out, "    lost: ", location, "");
    hg_prose_snapshot(out, snapshot);
    g_string_append_c(out, '\n');
}

static void append_suspects(GString *out, const HgSuspect *suspects, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        hg_prose_suspect(g_string_append(out, "    suspect: "), &suspects[i]);
        g_string_append_c(out, '\n');
    }
}

void hg_prose_finding(GString *out, const HgRecord *record)
{
    g_autoptr(HgName) name = hg_record_name(record);
    g_autofree char *table = hg_name_printable(name);
    g_string_append_printf(out, "%s  %s  %s (%s)\n    %s: ", hg_time_text(record->time).text, table,
                           hg_rule_name(record->rule), verdict_label(record->mode, record->verdict),
                           record->verdict == HG_VERDICT_ALERT ? "seen by" : "from");
    hg_prose_caller(out, record->source_ip, record->source_port, record->user);
    append(out, ", ", record->method, "a call");
    g_string_append_c(out, '\n');
    append_detail(out, "", record->reason);
    append_detail(out, "stored", record->stored_location);
    append_detail(out, "sent", record->sent_location);
    for (size_t i = 0; i < record->change_count; i++)
        append(out, i ? ", " : "    changes: ", record->changes[i], "");
    g_string_append(out, record->change_count ? "\n" : "");
    for (size_t i = 0; i < record->lost_count; i++)
        append_lost(out, record->lost_locations[i],
                    record->lost_snapshots ? record->lost_snapshots[i] : (HgSnapshot){0});
    append_suspects(out, record->suspects, record->suspect_count);
}

static void append_link(GString *out, const HgLink *link)
{
    bool grave = link->kind == HG_LINK_REGRESSION || link->kind == HG_LINK_FORK;
    const size_t label_width = 13;
    hg_time_append(out, link->time);
    size_t start = g_string_append(out, "  ")->len;
    for (const char *letter = hg_prose_label(link); *letter; letter++)
        g_string_append_c(out, grave ? g_ascii_toupper(*letter) : *letter);
    while (out->len < start + label_width)
        g_string_append_c(out, ' ');
    if (link->location.data)
        append(out, link->kind == HG_LINK_REGRESSION ? "  back to " : "  ",
               hg_prose_file_name(link->location), "");
    if (link->source_ip.data)
        hg_prose_caller(g_string_append(out, "  "), link->source_ip, link->source_port, link->user);
    if (link->fate == HG_FATE_LOST || link->fate == HG_FATE_ABANDONED)
        g_string_append(out, link->fate == HG_FATE_LOST ? "  LOST" : "  abandoned");
    g_string_append_c(out, '\n');
    g_autofree char *rule = link->verdict != HG_VERDICT_PASS ? hg_text_printable(link->rule) : g_strdup("");
    HgSlice explanation = hg_prose_explanation(link);
    append_detail(out, rule, explanation.data || !*rule ? explanation : HG_LITERAL("no reason given"));
    for (size_t i = 0; i < link->file_count; i++)
        append_detail(out, hg_prose_files_label(link), link->files[i]);
    append_suspects(out, link->suspects, link->suspect_count);
}

void hg_prose_write_links(const HgChain *chain, FILE *out)
{
    g_autoptr(GString) text = g_string_new(NULL);
    for (guint i = 0; i < chain->links->len; i++) {
        const HgLink *link = chain->links->pdata[i];
        if (!link->placeholder)
            append_link(text, link);
        hg_output_drain(text, out);
    }
}

static void append_offenders(GString *out, const GPtrArray *chains)
{
    g_autoptr(GPtrArray) offenders = hg_offenders_rank(chains, HG_BY_ALL);
    g_string_append(out, offenders->len ? "\nOffenders and suspects, by findings:\n" : "");
    for (guint i = 0; i < MIN(offenders->len, SHOWN_OFFENDERS); i++) {
        const HgOffender *offender = offenders->pdata[i];
        g_string_append_printf(out, "%8" PRIu64 "  ", offender->findings);
        hg_prose_caller(out, offender->source_ip, 0, offender->user);
        append(out, "  ", offender->rule, "");
        g_string_append_c(out, '\n');
    }
    if (offenders->len > SHOWN_OFFENDERS)
        g_string_append_printf(out, "          and %u more\n", offenders->len - SHOWN_OFFENDERS);
}

/* Appends our own words, indented and wrapped for a terminal. */
static void append_paragraph(GString *out, const char *text)
{
    g_auto(GStrv) words = g_strsplit(text, " ", -1);
    size_t line_start = out->len;
    g_string_append_c(out, ' ');
    for (char **word = words; *word; word++) {
        if (out->len - line_start + strlen(*word) >= 100) {
            g_string_append(out, "\n ");
            line_start = out->len - 1;
        }
        g_string_append_printf(out, " %s", *word);
    }
    g_string_append_c(out, '\n');
}

static void append_repairs(GString *out, const HgChain *chain)
{
    g_autoptr(GArray) branches = hg_chain_branches(chain);
    g_autofree char *name = hg_name_printable(chain->name);
    for (guint i = 0; i < branches->len; i++) {
        const HgBranch *branch = &g_array_index(branches, HgBranch, i);
        g_auto(HgRepair) repair = hg_repair_plan(chain, branches, i);
        g_string_append_printf(out, "\n%s has %s:\n", name, branch->by_repointing ? "regressed" : "forked");
        append_paragraph(out, repair.finding);
        for (guint k = 0; k < branch->lost->len; k++) {
            const HgLink *lost = branch->lost->pdata[k];
            append_lost(out, lost->location, lost->snapshot);
        }
        for (size_t step = 0; step < HG_STEP_COUNT; step++) {
            if (repair.advice[step]) {
                append_paragraph(out, repair.advice[step]);
                g_string_append_printf(out, "\n    %s\n\n", repair.command[step]);
            }
        }
        g_string_truncate(out, out->len - 1);
    }
}

static void append_notes(GString *out, const char *label, const HgNotes *notes)
{
    for (guint i = 0; i < notes->kept->len; i++)
        g_string_append_printf(out, "%s: %s\n", label, (const char *)notes->kept->pdata[i]);
}

void hg_prose_write_summary(const HgSummary *summary, FILE *out)
{
    g_autoptr(GString) text = g_string_new(NULL);
    append_offenders(text, summary->chains);
    for (guint i = 0; i < summary->chains->len; i++)
        append_repairs(text, summary->chains->pdata[i]);
    g_string_append(text, summary->chains->len ? "\n" : "");
    append_notes(text, "warning", &summary->warnings);
    append_notes(text, "error", &summary->errors);
    g_string_append(text, summary->subject);
    for (guint i = 0; i < summary->counts->len; i++) {
        const HgCount *count = &g_array_index(summary->counts, HgCount, i);
        g_string_append_printf(text, "%s %s %" PRIu64, i ? "," : ":", count->name, count->value);
    }
    g_autofree char *headline = hg_summary_headline(summary);
    g_string_append_printf(text, "\n%s\n", headline);
    hg_output_drain(text, out);
}
