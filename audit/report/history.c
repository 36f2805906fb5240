#include "audit/report/history.h"

#include "audit/json.h"
#include "audit/report/html/page.h"
#include "audit/report/offenders.h"
#include "audit/report/prose.h"
#include "base/time.h"

#include <inttypes.h>

static void append_event(GString *out, const HgLink *link)
{
    hg_json_append_word(out, "time", hg_time_text(link->time).text);
    hg_json_append_word(out, "event", hg_link_kind_name(link->kind));
    hg_json_append_member(out, "location", link->location);
    hg_json_append_word(out, "fate", hg_fate_name(link->fate));
    hg_json_append_snapshot(out, link->snapshot);
    hg_json_append_member(out, "source_ip", link->source_ip);
    g_string_append_printf(out, link->source_port ? ",\"source_port\":%u" : ",\"source_port\":null",
                           link->source_port);
    hg_json_append_member(out, "user", link->user);
    hg_json_append_member(out, "method", link->method);
    hg_json_append_word(out, "mode", hg_mode_name(link->mode));
    hg_json_append_word(out, "verdict", link->inferred ? NULL : hg_verdict_name(link->verdict));
    hg_json_append_member(out, "rule", link->rule);
    hg_json_append_member(out, "reason", link->reason);
    g_string_append(out, link->finding ? ",\"finding\":true" : ",\"finding\":false");
    hg_json_append_list(out, "files", link->files, link->kind == HG_LINK_PARTITIONS ? 0 : link->file_count);
    hg_json_append_partitions(out, link->files, link->file_count, link->partition_count);
    hg_json_append_suspects(out, link->suspects, link->suspect_count);
}

static void write_events(GString *text, const HgChain *chain, FILE *out)
{
    g_string_append(text, ",\"events\":[");
    const char *opening = "\n{";
    for (guint i = 0; i < chain->links->len; i++) {
        const HgLink *link = chain->links->pdata[i];
        if (link->placeholder)
            continue;
        append_event(g_string_append(text, opening), link);
        opening = ",\n{";
        hg_output_drain(g_string_append(text, "}"), out);
    }
    g_string_append(text, "\n]");
}

static void append_lost(GString *out, const HgBranch *branches, guint count)
{
    g_autoptr(GArray) locations = g_array_new(false, false, sizeof(HgSlice));
    g_autoptr(GArray) snapshots = g_array_new(false, false, sizeof(HgSnapshot));
    for (guint i = 0; i < count; i++) {
        for (guint k = 0; k < branches[i].lost->len; k++) {
            const HgLink *link = branches[i].lost->pdata[k];
            g_array_append_val(locations, link->location);
            g_array_append_val(snapshots, link->snapshot);
        }
    }
    hg_json_append_lost(out, (void *)locations->data, (void *)snapshots->data, locations->len);
}

static void append_losses(GString *out, const HgChain *chain)
{
    g_autoptr(GArray) branches = hg_chain_branches(chain);
    append_lost(out, (void *)branches->data, branches->len);
    g_string_append(out, ",\"repairs\":[");
    for (guint i = 0; i < branches->len; i++) {
        const HgBranch *branch = &g_array_index(branches, HgBranch, i);
        g_auto(HgRepair) plan = hg_repair_plan(chain, branches, i);
        hg_json_begin_item(out);
        g_string_append(out, branch->fork ? "\"forked\":true" : "\"forked\":false");
        hg_json_append_member(out, "base_location", branch->base ? branch->base->location : HG_NO_SLICE);
        append_lost(out, branch, 1);
        hg_json_append_word(out, "repoint_command", plan.command[HG_STEP_REPOINT]);
        hg_json_append_word(out, "recover_command", plan.command[HG_STEP_RECOVER]);
        hg_json_append_word(out, "accept_command", plan.command[HG_STEP_ACCEPT]);
        hg_json_append_word(out, "repoint", plan.sql[HG_STEP_REPOINT]);
        hg_json_append_word(out, "recover", plan.sql[HG_STEP_RECOVER]);
        g_string_append_printf(out, ",\"repoint_discards\":%" PRIu64 "}", branch->commits_since);
    }
    g_string_append_c(out, ']');
}

static void append_offenders(GString *out, HgChain *chain)
{
    g_autoptr(GPtrArray) chains = g_ptr_array_new();
    g_ptr_array_add(chains, chain);
    g_autoptr(GPtrArray) offenders = hg_offenders_rank(chains, HG_BY_ALL);
    g_string_append(out, ",\"offenders\":[");
    for (guint i = 0; i < offenders->len; i++) {
        const HgOffender *offender = offenders->pdata[i];
        hg_json_begin_item(out);
        hg_json_append_member(out, "source_ip", offender->source_ip);
        hg_json_append_member(out, "user", offender->user);
        hg_json_append_member(out, "rule", offender->rule);
        g_string_append_printf(out, ",\"findings\":%" PRIu64 "}", offender->findings);
    }
    g_string_append_c(out, ']');
}

static void write_object(const HgSummary *summary, HgChain *chain, FILE *out)
{
    g_autoptr(GString) text = g_string_new("{");
    hg_json_append_member(text, "catalog", chain->name->catalog);
    hg_json_append_member(text, "database", chain->name->database);
    hg_json_append_member(text, "table", chain->name->table);
    hg_json_append_word(text, "state", hg_table_state_name(chain->state));
    hg_json_append_member(text, "location", chain->current ? chain->current->location : HG_NO_SLICE);
    g_string_append_printf(text, ",\"findings\":%" PRIu64, chain->findings);
    append_losses(text, chain);
    append_offenders(text, chain);
    g_string_append(text, ",\"warnings\":[");
    for (guint i = 0; i < summary->warnings.kept->len; i++)
        hg_json_append_text(g_string_append(text, i ? "," : ""),
                            hg_slice_of(summary->warnings.kept->pdata[i]));
    g_string_append_c(text, ']');
    if (!summary->lists_damage)
        write_events(text, chain, out);
    hg_output_drain(g_string_append(text, "}\n"), out);
}

void hg_history_write(const HgSummary *summary, HgFormat format, FILE *out)
{
    if (format == HG_FORMAT_JSON) {
        for (guint i = 0; i < summary->chains->len; i++)
            write_object(summary, summary->chains->pdata[i], out);
    } else if (format == HG_FORMAT_HTML) {
        hg_page_write(summary, out);
    } else {
        if (!summary->lists_damage)
            hg_prose_write_links(summary->chains->pdata[0], out);
        hg_prose_write_summary(summary, out);
    }
}
