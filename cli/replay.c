#include "replay/replay.h"

#include "cli/command.h"
#include "cli/load.h"
#include "cli/value.h"

#include <unistd.h>

typedef struct {
    unsigned port;
    HgFormat format;
    unsigned max_findings;
    HgEndpoint against;
    char *config;
} Choices;

static void clear_choices(Choices *choices)
{
    g_free(choices->against.host);
    g_free(choices->config);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Choices, clear_choices)

/* Returns the captures, or NULL on an error. */
static GStrv parse_flags(int argc, char **argv, Choices *choices, GError **error)
{
    g_autofree char *port = NULL;
    g_autofree char *format = NULL;
    g_autofree char *max_findings = NULL;
    g_autofree char *against = NULL;
    const GOptionEntry options[] = {
        {"port", 0, 0, G_OPTION_ARG_FILENAME, (void *)&port,
         "The metastore's port (default: found by its calls)", "N"},
        {"format", 0, 0, G_OPTION_ARG_FILENAME, (void *)&format, "text (default), json, junit or html",
         "FORMAT"},
        {"max-findings", 0, 0, G_OPTION_ARG_FILENAME, (void *)&max_findings,
         "Exit 1 if there are more findings than this (default: 0)", "N"},
        {"config", 0, 0, G_OPTION_ARG_FILENAME, (void *)&choices->config,
         "Apply the policy and limits of this file, as serve does", "FILE"},
        {"against", 0, 0, G_OPTION_ARG_FILENAME, (void *)&against,
         "Also send the calls to this test server, and report outcomes that differ. This WRITES to that "
         "server",
         "HOST:PORT"},
        G_OPTION_ENTRY_NULL,
    };
    g_auto(GStrv) captures = hg_command_parse(&hg_replay_command, options, argc, argv, error);
    if (!captures)
        return NULL;
    if (port && !hg_parse_count(port, 1, UINT16_MAX, &choices->port, error))
        g_prefix_error(error, "--port: ");
    else if (format && !hg_format_parse(format, &choices->format, error))
        g_prefix_error(error, "--format: ");
    else if (max_findings && !hg_parse_count(max_findings, 0, UINT_MAX, &choices->max_findings, error))
        g_prefix_error(error, "--max-findings: ");
    else if (against && !hg_parse_endpoint(against, NULL, 0, &choices->against, error))
        g_prefix_error(error, "--against: ");
    else
        return g_steal_pointer(&captures);
    return NULL;
}

static const char *check_captures(char **captures)
{
    unsigned inputs = 0;
    for (char **path = captures; *path; path++)
        inputs += g_str_equal(*path, "-");
    if (!captures[0])
        return "name a capture file, or - for standard input";
    if (inputs > 1)
        return "standard input can be read only once";
    if (inputs == 1 && isatty(STDIN_FILENO))
        return "standard input is a terminal. Pipe a capture into it, as from tcpdump -w -";
    return NULL;
}

static HgExit replay(char **captures, const Choices *choices, const HgConfig *config, GError **error)
{
    guint others = g_strv_length(captures) - 1;
    g_autofree char *first = hg_source_name(captures[0]);
    g_autofree char *subject = others ? g_strdup_printf("%s and %u more", first, others) : g_strdup(first);
    /* The ledger's line holds one pointer more than it has states. */
    unsigned depth = config->policy->ledger_states + 1;
    g_autoptr(HgReport) report = hg_report_new(choices->format, subject, depth, stdout, stderr);
    g_autoptr(HgMerge) packets = hg_merge_open(captures, &hg_report_summary(report)->warnings, error);
    if (!packets)
        return HG_EXIT_TROUBLE;
    g_autoptr(HgResender) resender = NULL;
    if (choices->against.host && !(resender = hg_resender_new(&choices->against, report, error)))
        return HG_EXIT_TROUBLE;

    HgReplaySetup setup = {
        .policy = config->policy,
        .budget = {.max_message = config->max_message,
                   .max_held = config->max_held,
                   .max_depth = config->max_depth},
        .port = (uint16_t)choices->port,
        .resend = resender,
        .shows_progress = isatty(STDERR_FILENO),
    };
    bool done = hg_replay(packets, &setup, report, error);
    /* The summary has the error too. Where it goes to the same place, once is enough. */
    if (choices->format == HG_FORMAT_JSON || (choices->format == HG_FORMAT_TEXT && isatty(STDOUT_FILENO)))
        g_clear_error(error);
    if (!hg_report_finish(report, choices->max_findings, done ? error : NULL) || !done)
        return HG_EXIT_TROUBLE;
    return hg_report_findings(report) > choices->max_findings ? HG_EXIT_FINDINGS : HG_EXIT_OK;
}

static HgExit run(int argc, char **argv, GError **error)
{
    g_auto(Choices) choices = {.format = HG_FORMAT_TEXT};
    g_auto(GStrv) captures = parse_flags(argc, argv, &choices, error);
    if (!captures)
        return HG_EXIT_TROUBLE;
    const char *misuse = check_captures(captures);
    if (misuse)
        return hg_command_misuse(&hg_replay_command, error, "%s", misuse);

    g_auto(GStrv) environment = g_get_environ();
    HgConfigSources sources = {hg_config_path(choices.config, environment), environment, NULL};
    g_autoptr(HgConfig) config = hg_config_load(&sources, error);
    return config ? replay(captures, &choices, config, error) : HG_EXIT_TROUBLE;
}

const HgCommand hg_replay_command = {
    .name = "replay",
    .usage = "CAPTURE...",
    .summary = "Judge the calls in packet captures, and report what the guard would have done.",
    .examples = "  tcpdump -i any -s 0 -w metastore.pcap tcp port 9083\n"
                "  hms-guard replay metastore.pcap\n"
                "  hms-guard replay --format html guard.pcapng* > report.html\n"
                "  hms-guard replay --format junit node1.pcap.zst node2.pcap.zst > replay.xml\n"
                "  hms-guard replay metastore.pcap --against test-metastore:9083\n",
    .run = run,
};
