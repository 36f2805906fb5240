#include "audit/report/html/page.h"

#include "audit/report/offenders.h"
#include "audit/report/prose.h"
#include "base/text.h"
#include "base/time.h"

#include <inttypes.h>

#define OPEN_TABLES 3
#define OPEN_BRANCHES 3
#define LISTED_TABLES 25
#define OPEN_RANKS 6
#define HISTOGRAM_BARS 96
#define HISTOGRAM_FROM 20 /* findings */
#define SHORTEST_FOLD 3   /* besides the run's first and last, which stay in view */
#define OPEN_ROWS 40
#define LAST_ROWS 6
#define PAGE_ROWS 250
#define SHOWN_ITEMS 8

/* A timeline has a rail for the line that the table kept, and a second beside it for what it lost. A row of
 * it is one link, or a run of like ones. */
typedef struct {
    HgLink **links;
    guint count;
    bool lost_above; /* the second rail comes in at the top */
    bool lost_below;
    bool open; /* in view without a click */
} Row;

/* report.css, which the build embeds. */
extern const char hg_report_css[];

/* Appends any bytes between two pieces of markup, as text that is safe even in a quoted attribute. */
static void append_text(GString *html, const char *before, HgSlice text, const char *after)
{
    g_autoptr(GString) printable = g_string_sized_new(text.len);
    hg_text_append(printable, text);
    g_autofree char *escaped = g_markup_escape_text(printable->str, (gssize)printable->len);
    g_string_append(g_string_append(g_string_append(html, before), escaped), after);
}

/* Goes before each item of a list. Past those shown it opens <details>, which the caller closes. */
static void hide_rest(GString *html, size_t index, size_t count, size_t shown)
{
    if (index == shown)
        g_string_append_printf(html, "<details><summary>%zu more</summary>", count - shown);
}

static void append_notes(GString *html, const char *style, const HgNotes *notes)
{
    if (!notes->total)
        return;
    g_string_append_printf(html, "<details class=\"notes %s\"%s><summary>%" PRIu64 " %s%s</summary><ul>",
                           style, notes->total <= 5 ? " open" : "", notes->total, style,
                           hg_plural(notes->total));
    for (guint i = 0; i < notes->kept->len; i++)
        hg_markup_printf(html, "<li>%s</li>", (const char *)notes->kept->pdata[i]);
    g_string_append(html, "</ul></details>\n");
}

static void append_header(GString *html, const HgSummary *summary)
{
    g_autofree char *headline = hg_summary_headline(summary);
    bool damaged =
        summary->chains->len && ((HgChain *)summary->chains->pdata[0])->state <= HG_STATE_REGRESSED;
    hg_markup_printf(html,
                     "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
                     "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
                     "style-src 'unsafe-inline'\">\n"
                     "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
                     "<title>hms-guard %s: %s</title>\n<style>\n",
                     summary->command, summary->subject);
    g_string_append(html, hg_report_css);
    const char *tone = summary->findings ? "fair" : "good";
    hg_markup_printf(
        html, "</style></head><body>\n<header class=\"%s\"><p>hms-guard %s <b>%s</b></p><h1>%s</h1><dl>",
        damaged || summary->errors.total ? "bad" : tone, summary->command, summary->subject, headline);
    for (guint i = 0; i < summary->counts->len; i++) {
        const HgCount *count = &g_array_index(summary->counts, HgCount, i);
        hg_markup_printf(html, "<div><dt>%s</dt><dd>%" PRIu64 "</dd></div>", count->name, count->value);
    }
    g_string_append(html, "</dl></header>\n");
    append_notes(html, "error", &summary->errors);
    append_notes(html, "difference", &summary->differences);
    append_notes(html, "warning", &summary->warnings);
}

static void append_ranking(GString *html, const GPtrArray *chains, HgRanking by, const char *title)
{
    g_autoptr(GPtrArray) offenders = hg_offenders_rank(chains, by);
    g_string_append_printf(html, "<section id=\"by-%s\"><h3>By %s</h3>", title, title);
    for (guint i = 0; i < offenders->len; i++) {
        const HgOffender *offender = offenders->pdata[i];
        const HgOffender *worst = offenders->pdata[0];
        const HgSlice names[] = {[HG_BY_SOURCE] = offender->source_ip,
                                 [HG_BY_USER] = offender->user,
                                 [HG_BY_RULE] = offender->rule};
        hide_rest(html, i, offenders->len, OPEN_RANKS);
        g_string_append_printf(html, "<p class=\"rank\" style=\"--share:%" PRIu64 "%%\">",
                               100 * offender->findings / worst->findings);
        append_text(html, "<span>", names[by].data ? names[by] : HG_LITERAL("(unknown)"), "</span>");
        g_string_append_printf(html, "<b>%" PRIu64 "</b></p>", offender->findings);
    }
    g_string_append(html, offenders->len > OPEN_RANKS ? "</details></section>\n" : "</section>\n");
}

static GPtrArray *collect_findings(const GPtrArray *chains)
{
    GPtrArray *findings = g_ptr_array_new();
    for (guint c = 0; c < chains->len; c++) {
        const GPtrArray *links = ((const HgChain *)chains->pdata[c])->links;
        for (guint i = 0; i < links->len; i++) {
            if (((const HgLink *)links->pdata[i])->finding)
                g_ptr_array_add(findings, links->pdata[i]);
        }
    }
    return findings;
}

static void append_histogram(GString *html, const GPtrArray *findings)
{
    int64_t first = INT64_MAX;
    int64_t last = INT64_MIN;
    for (guint i = 0; i < findings->len; i++) {
        first = MIN(first, ((const HgLink *)findings->pdata[i])->time);
        last = MAX(last, ((const HgLink *)findings->pdata[i])->time);
    }
    guint bars[HISTOGRAM_BARS] = {0};
    bool grave[HISTOGRAM_BARS] = {0};
    guint tallest = 1;
    for (guint i = 0; i < findings->len; i++) {
        const HgLink *link = findings->pdata[i];
        double share = ((double)link->time - (double)first) / ((double)last - (double)first + 1);
        guint bar = MIN((guint)(share * HISTOGRAM_BARS), HISTOGRAM_BARS - 1);
        bars[bar]++;
        tallest = MAX(tallest, bars[bar]);
        grave[bar] |= link->kind == HG_LINK_REGRESSION || link->kind == HG_LINK_FORK;
    }
    g_string_append(html, "<h2>Findings over time</h2><div class=\"histogram\">");
    for (guint bar = 0; bar < HISTOGRAM_BARS; bar++)
        g_string_append_printf(html, "<i class=\"%s\" style=\"height:%u%%\" title=\"%u\"></i>",
                               grave[bar] ? "grave" : "",
                               bars[bar] ? (guint)(5 + 95.0 * bars[bar] / tallest) : 0, bars[bar]);
    g_string_append_printf(
        html,
        "</div><p class=\"axis\"><time>%s</time><span>red: with a regression or fork</span>"
        "<time>%s</time></p>\n",
        hg_time_text(first).text, hg_time_text(last).text);
}

static bool is_left_behind(const HgLink *link)
{
    return link->fate == HG_FATE_LOST || link->fate == HG_FATE_ABANDONED;
}

static bool is_routine(const HgLink *link)
{
    return !link->finding &&
           (link->kind == HG_LINK_COMMIT || link->kind == HG_LINK_FOLD || link->kind == HG_LINK_SEEN);
}

static bool are_alike(const HgLink *a, const HgLink *b)
{
    if (is_routine(a) && is_routine(b))
        return a->fate == b->fate && b->fate != HG_FATE_LOST;
    return a->kind == HG_LINK_FINDING && b->kind == HG_LINK_FINDING && a->verdict == b->verdict &&
           hg_slice_equal(a->rule, b->rule) && hg_slice_equal(a->source_ip, b->source_ip) &&
           hg_slice_equal(a->user, b->user);
}

static GArray *lay_out(const GPtrArray *links)
{
    GArray *rows = g_array_new(false, false, sizeof(Row));
    for (guint start = 0, end = 1; start < links->len; start = end++) {
        while (end < links->len && are_alike(links->pdata[start], links->pdata[end]))
            end++;
        bool folded = end - start >= SHORTEST_FOLD + 2;
        for (guint i = start; i < end;) {
            guint count = folded && i == start + 1 ? end - start - 2 : 1;
            g_array_append_val(rows, ((Row){(HgLink **)&links->pdata[i], .count = count}));
            i += count;
        }
    }
    /* The second rail runs from a lost commit to whatever next moves the pointer. */
    bool open = false;
    for (guint i = 0; i < rows->len; i++) {
        Row *row = &g_array_index(rows, Row, i);
        const HgLink *link = row->links[0];
        row->lost_above = open;
        open =
            is_left_behind(link) || (open && (link->kind == HG_LINK_FINDING || link->kind == HG_LINK_RENAME ||
                                              link->kind == HG_LINK_PARTITIONS));
        row->lost_below = open;
    }
    return rows;
}

static void append_file(GString *html, HgSlice location)
{
    append_text(html, "<code title=\"", location, "\">");
    append_text(html, "", hg_prose_file_name(location), "</code>");
}

static void append_details(GString *html, const HgLink *link)
{
    HgSlice explanation = hg_prose_explanation(link);
    if (explanation.data)
        append_text(html, "<p>", explanation, "</p>");
    for (size_t i = 0; i < link->file_count; i++) {
        hide_rest(html, i, link->file_count, SHOWN_ITEMS);
        g_string_append_printf(html, "<p class=\"item\"><b>%s</b> ", hg_prose_files_label(link));
        if (link->kind == HG_LINK_PARTITIONS)
            append_text(html, "", link->files[i], "");
        else
            append_file(html, link->files[i]);
        g_string_append(html, "</p>");
    }
    g_string_append(html, link->file_count > SHOWN_ITEMS ? "</details>" : "");
    for (size_t i = 0; i < link->suspect_count; i++) {
        g_autoptr(GString) suspect = g_string_new(NULL);
        hg_prose_suspect(suspect, &link->suspects[i]);
        hide_rest(html, i, link->suspect_count, SHOWN_ITEMS);
        append_text(html, "<p class=\"item\"><b>suspect</b> ", hg_slice_of_string(suspect), "</p>");
    }
    g_string_append(html, link->suspect_count > SHOWN_ITEMS ? "</details>" : "");
}

static void append_event(GString *html, const HgLink *link)
{
    g_string_append_printf(html, "<span class=\"tag\">%s</span> ", hg_prose_label(link));
    if (is_left_behind(link))
        g_string_append_printf(html, "<span class=\"tag fate\">%s</span> ", hg_fate_name(link->fate));
    if (link->call_rule.data || link->verdict == HG_VERDICT_REWRITE || link->verdict == HG_VERDICT_BLOCK ||
        link->kind == HG_LINK_FINDING)
        append_text(html, "<b>", link->call_rule.data ? link->call_rule : link->rule, "</b> ");
    if (link->location.data)
        append_file(g_string_append(html, link->kind == HG_LINK_REGRESSION ? "back to " : ""),
                    link->location);
    if (link->source_ip.data) {
        g_autoptr(GString) caller = g_string_new(NULL);
        hg_prose_caller(caller, link->source_ip, link->source_port, link->user);
        append_text(html, " <span class=\"who\">", hg_slice_of_string(caller), "</span>");
    }
    append_details(html, link);
}

static void append_run(GString *html, const Row *row)
{
    const HgLink *last = row->links[row->count - 1];
    if (last->finding) {
        g_string_append_printf(html, "<details><summary>%u more like it</summary>", row->count);
        for (guint i = 0; i < row->count; i++) {
            g_string_append_printf(html, "<div class=\"like\"><time>%s</time> ",
                                   hg_time_text(row->links[i]->time).text);
            append_event(html, row->links[i]);
            g_string_append(html, "</div>");
        }
        g_string_append(html, "</details>");
        return;
    }
    uint64_t commits = 0;
    for (guint i = 0; i < row->count; i++)
        commits += row->links[i]->commits;
    g_string_append_printf(html, "%" PRIu64 " %s commits, until %s", commits,
                           is_left_behind(last) ? hg_fate_name(last->fate) : "healthy",
                           hg_time_text(last->until).text);
}

static void write_rows(GString *html, const Row *rows, guint count, FILE *out)
{
    static const char *const rails[2][2] = {{"", " splits"}, {" ends", " through"}};
    g_string_append(html, "<ol class=\"timeline\">\n");
    for (const Row *row = rows; row < rows + count; row++) {
        const HgLink *link = row->links[0];
        bool run = row->count > 1 || link->kind == HG_LINK_FOLD;
        g_string_append_printf(html, "<li class=\"%s", run ? "run" : hg_link_kind_name(link->kind));
        if (is_left_behind(link))
            g_string_append_printf(html, " aside %s", hg_fate_name(link->fate));
        g_string_append_printf(html, "%s\"><time>%s</time><i></i><div>",
                               rails[row->lost_above][row->lost_below], hg_time_text(link->time).text);
        if (run)
            append_run(html, row);
        else
            append_event(html, link);
        hg_output_drain(g_string_append(html, "</div></li>\n"), out);
    }
    g_string_append(html, "</ol>\n");
}

/* A browser lays out nothing within closed <details>, so a long timeline opens at once. */
static void write_closed(GString *html, const Row *rows, guint count, FILE *out)
{
    guint events = (guint)(rows[count - 1].links - rows->links) + rows[count - 1].count;
    guint findings = 0;
    for (guint i = 0; i < events; i++)
        findings += rows->links[i]->finding + (rows->links[i]->call_rule.data != NULL);
    g_string_append_printf(html, "<details class=\"page\"><summary>%u events, with %u finding%s</summary>\n",
                           events, findings, hg_plural(findings));
    for (guint i = 0; i < count; i += PAGE_ROWS) {
        if (count > PAGE_ROWS)
            g_string_append_printf(html, "<details class=\"page\"><summary>from %s</summary>\n",
                                   hg_time_text(rows[i].links[0]->time).text);
        write_rows(html, rows + i, MIN(PAGE_ROWS, count - i), out);
        g_string_append(html, count > PAGE_ROWS ? "</details>\n" : "");
    }
    g_string_append(html, "</details>\n");
}

/* A long timeline shows its end, and the surroundings of the latest events that lost or restored a commit. */
static void choose_open_rows(GArray *rows)
{
    guint budget = OPEN_ROWS;
    guint pending = rows->len <= OPEN_ROWS ? rows->len : LAST_ROWS;
    for (guint i = rows->len; i > 0; i--) {
        Row *row = &g_array_index(rows, Row, i - 1);
        const HgLink *link = row->links[0];
        bool notable = link->fate == HG_FATE_LOST || link->kind == HG_LINK_REGRESSION ||
                       link->kind == HG_LINK_FORK || link->kind == HG_LINK_RESTORE ||
                       link->kind == HG_LINK_OVERRIDE;
        if (notable && budget) {
            budget--;
            pending = MAX(pending, 2);
        }
        row->open = pending > 0;
        pending -= row->open;
    }
}

static void write_timeline(GString *html, const HgChain *chain, FILE *out)
{
    g_autoptr(GPtrArray) links = g_ptr_array_sized_new(chain->links->len);
    for (guint i = 0; i < chain->links->len; i++) {
        if (!((const HgLink *)chain->links->pdata[i])->placeholder)
            g_ptr_array_add(links, chain->links->pdata[i]);
    }
    g_autoptr(GArray) rows = lay_out(links);
    choose_open_rows(rows);
    for (guint start = 0, end = 1; start < rows->len; start = end++) {
        const Row *first = &g_array_index(rows, Row, start);
        while (end < rows->len && g_array_index(rows, Row, end).open == first->open)
            end++;
        if (first->open || end - start < SHORTEST_FOLD)
            write_rows(html, first, end - start, out);
        else
            write_closed(html, first, end - start, out);
    }
}

static void append_node(GString *html, int x, int y, const char *style, const HgLink *link,
                        const char *caption)
{
    const size_t longest = 14;
    HgSlice name = link ? hg_prose_file_name(link->location) : HG_NO_SLICE;
    g_string_append_printf(
        html, "<circle class=\"%s\" cx=\"%d\" cy=\"%d\" r=\"8\"/><text class=\"file\" x=\"%d\" y=\"%d\">",
        style, x, y, x, y - 16);
    append_text(html, "", hg_slice_up_to(name, longest), name.len > longest ? "…</text>" : "</text>");
    g_string_append_printf(html, "<text class=\"%s\" x=\"%d\" y=\"%d\">%s</text>", style, x, y + 26, caption);
}

/* Draws the place where the branch was lost. */
static void append_drawing(GString *html, const HgBranch *branch, const HgChain *chain)
{
    uint64_t lost = branch->commits_lost;
    int kept_until = branch->commits_since > 1 ? 620 : 380;
    g_string_append_printf(html,
                           "<svg class=\"branch\" viewBox=\"0 0 760 150\" role=\"img\" aria-label=\"%s\">"
                           "<path class=\"kept\" d=\"M0 112H%d\"/>"
                           "<path class=\"lost\" d=\"M130 112C250 112 230 38 330 38H%d\"/>",
                           branch->fork ? "a fork" : "a regression", branch->fork ? kept_until : 130,
                           lost > 1 ? 620 : 380);
    if (branch->fork)
        append_node(html, 130, 112, "kept", branch->base, "last shared commit");
    else
        append_node(html, 130, 112, "kept", chain->current, "the table now");
    append_node(html, 380, 38, "lost", branch->lost->pdata[0], "lost");
    g_autofree char *all_lost = g_strdup_printf("%" PRIu64 " lost in all", lost);
    if (lost > 1)
        append_node(html, 620, 38, "lost", branch->lost->pdata[branch->lost->len - 1], all_lost);
    g_autofree char *now = g_strdup_printf("the table now, %" PRIu64 " commits on", branch->commits_since);
    if (branch->fork)
        append_node(html, 380, 112, "kept", branch->fork,
                    branch->commits_since > 1 ? "fork" : "fork: the table now");
    if (branch->commits_since > 1)
        append_node(html, 620, 112, "kept", chain->current, now);
    g_string_append(html, "</svg>\n");
}

static void append_branch(GString *html, const HgChain *chain, const GArray *branches, guint index)
{
    const HgBranch *branch = &g_array_index(branches, HgBranch, index);
    g_auto(HgRepair) repair = hg_repair_plan(chain, branches, index);
    g_string_append_printf(html, "<div class=\"damage\"><h3>%s</h3>", repair.finding);
    append_drawing(html, branch, chain);
    g_string_append(html, "<details><summary>Lost files, and how to repair the table</summary><ul>");
    for (guint i = 0; i < branch->lost->len; i++) {
        const HgLink *lost = branch->lost->pdata[i];
        append_text(html, "<li><code>", lost->location, "</code>");
        hg_prose_snapshot(html, lost->snapshot);
        g_string_append(html, "</li>");
    }
    g_string_append(html, "</ul>");
    for (size_t step = 0; step < HG_STEP_COUNT; step++) {
        if (repair.advice[step])
            hg_markup_printf(html, "<p>%s</p><pre>%s</pre>", repair.advice[step], repair.command[step]);
    }
    g_string_append(html, "</details></div>\n");
}

static void write_table(GString *html, const HgChain *chain, bool open, bool events, FILE *out)
{
    g_autofree char *name = hg_name_printable(chain->name);
    const char *state = hg_table_state_name(chain->state);
    hg_markup_printf(html,
                     "<details class=\"table\"%s><summary><b>%s</b> <span class=\"tag %s\">%s</span> "
                     "<span class=\"who\">%" PRIu64 " finding%s</span></summary>\n",
                     open ? " open" : "", name, state,
                     chain->state == HG_STATE_HEALTHY ? "no commit lost" : state, chain->findings,
                     hg_plural(chain->findings));
    g_autoptr(GArray) branches = hg_chain_branches(chain);
    for (guint i = 0; i < branches->len; i++) {
        if (i == OPEN_BRANCHES)
            g_string_append_printf(html, "<details class=\"page\"><summary>%u more fork%s</summary>",
                                   branches->len - i, hg_plural(branches->len - i));
        append_branch(html, chain, branches, i);
        hg_output_drain(html, out);
    }
    g_string_append(html, branches->len > OPEN_BRANCHES ? "</details>\n" : "");
    if (events)
        write_timeline(html, chain, out);
    g_string_append(html, "</details>\n");
}

void hg_page_write(const HgSummary *summary, FILE *out)
{
    const GPtrArray *chains = summary->chains;
    g_autoptr(GString) html = g_string_new(NULL);
    g_autoptr(GPtrArray) findings = collect_findings(chains);
    append_header(html, summary);
    if (findings->len || (summary->lists_damage && chains->len)) {
        g_string_append(html, "<h2>Offenders and suspects</h2><div class=\"rankings\">");
        append_ranking(html, chains, HG_BY_SOURCE, "source");
        append_ranking(html, chains, HG_BY_USER, "user");
        append_ranking(html, chains, HG_BY_RULE, "rule");
        g_string_append(html, "</div>\n");
    }
    if (findings->len >= HISTOGRAM_FROM && !summary->lists_damage)
        append_histogram(html, findings);
    if (chains->len)
        g_string_append(html, chains->len == 1 && !summary->lists_damage
                                  ? "<h2>Timeline</h2>\n"
                                  : "<h2>Tables, the worst first</h2>\n");
    for (guint i = 0; i < chains->len; i++) {
        if (i == LISTED_TABLES)
            g_string_append_printf(html, "<details class=\"page\"><summary>%u more tables</summary>\n",
                                   chains->len - i);
        write_table(html, chains->pdata[i], i < (chains->len > OPEN_TABLES ? 1 : OPEN_TABLES),
                    !summary->lists_damage, out);
    }
    g_string_append(html, chains->len > LISTED_TABLES ? "</details>\n" : "");
    g_string_append(html,
                    "<footer>Times are UTC. Written by hms-guard " HG_VERSION ".</footer></body></html>\n");
    hg_output_drain(html, out);
}
