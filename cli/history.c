#include "audit/report/history.h"
#include "audit/report/excerpt.h"
#include "cli/command.h"

static HgExit run(int argc, char **argv, GError **error)
{
    g_auto(GStrv) logs = NULL;
    g_autofree char *format_name = NULL;
    gboolean all = false;
    const GOptionEntry options[] = {
        {"all", 0, 0, G_OPTION_ARG_NONE, &all, "List the tables that are damaged now, in place of one table",
         NULL},
        {"audit", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, (void *)&logs,
         "Audit logs, in any order, gzipped or not; - is standard input", "FILE..."},
        {"format", 0, 0, G_OPTION_ARG_FILENAME, (void *)&format_name, "text (the default), json or html",
         "FORMAT"},
        G_OPTION_ENTRY_NULL,
    };
    g_auto(GStrv) arguments = hg_command_parse(&hg_history_command, options, argc, argv, error);
    if (!arguments)
        return HG_EXIT_TROUBLE;
    if (!arguments[0] && !all)
        return hg_command_misuse(&hg_history_command, error, "name a table, as DB.TABLE, or give --all");
    if (!logs)
        return hg_command_misuse(&hg_history_command, error, "name the audit logs with --audit");
    HgFormat format = HG_FORMAT_TEXT;
    if (format_name && (!hg_format_parse(format_name, &format, NULL) || format == HG_FORMAT_JUNIT))
        return hg_command_misuse(&hg_history_command, error, "--format must be text, json or html");

    /* The shell turns `--audit audit.jsonl*` into one value and some arguments, and the table may follow
     * them. */
    guint count = g_strv_length(arguments);
    guint table = count > 1 && g_file_test(arguments[0], G_FILE_TEST_EXISTS) &&
                          !g_file_test(arguments[count - 1], G_FILE_TEST_EXISTS) &&
                          !g_str_equal(arguments[count - 1], "-")
                      ? count - 1
                      : 0;
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_addv(builder, (const char **)logs);
    for (guint i = 0; i < count; i++) {
        if (all || i != table)
            g_strv_builder_add(builder, arguments[i]);
    }
    g_auto(GStrv) paths = g_strv_builder_end(builder);
    g_autoptr(HgSummary) summary =
        hg_excerpt_read(all ? NULL : arguments[table], (const char *const *)paths, error);
    if (!summary)
        return HG_EXIT_TROUBLE;
    hg_history_write(summary, format, stdout);
    /* With no table to list, the warnings have no object to go in. */
    for (guint i = 0; format == HG_FORMAT_JSON && !summary->chains->len && i < summary->warnings.kept->len;
         i++)
        g_warning("%s", (const char *)summary->warnings.kept->pdata[i]);
    return summary->findings ? HG_EXIT_FINDINGS : HG_EXIT_OK;
}

const HgCommand hg_history_command = {
    .name = "history",
    .usage = "(DB.TABLE | --all) --audit FILE... [--format text|json|html]",
    .summary = "List the damaged tables, or show one table's commits and forks, with who caused them.",
    .examples =
        "  hms-guard history --all --audit /var/log/hms-guard/audit.jsonl*\n"
        "  hms-guard history sales.orders --audit /var/log/hms-guard/audit.jsonl*\n"
        "  hms-guard history sales.orders --audit guard-a.jsonl guard-b.jsonl --format html > orders.html\n"
        "  hms-guard replay incident.pcap --format json | hms-guard history sales.orders --audit -\n",
    .run = run,
};
