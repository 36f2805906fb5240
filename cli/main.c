#include "base/text.h"
#include "cli/command.h"
#include "cli/value.h"

#include <errno.h>
#include <locale.h>
#include <stdio.h>

static const HgCommand *const commands[] = {
    &hg_serve_command, &hg_replay_command, &hg_history_command,      &hg_repair_command,
    &hg_usage_command, &hg_doctor_command, &hg_check_config_command,
};

static void print_overview(FILE *out)
{
    fputs(
        "Usage:\n  hms-guard COMMAND [OPTION...]\n\n"
        "A proxy in front of a Hive Metastore that keeps acknowledged Iceberg commits from being undone.\n\n"
        "Commands:\n",
        out);
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
        fprintf(out, "  %-14s%s\n", commands[i]->name, commands[i]->summary);
    fputs("\nOptions:\n"
          "  -h, --help    Show this help; after a command, its options and examples.\n"
          "  --version     Show the version.\n\n"
          "Examples:\n"
          "  hms-guard serve --listen 0.0.0.0:9084 --upstream metastore:9083\n"
          "  hms-guard history sales.orders --audit audit.jsonl\n\n"
          "Exit status: 0 fine, 1 findings, 2 could not do the job.\n",
          out);
}

static HgExit run_command(int argc, char **argv, GError **error)
{
    const char *names[G_N_ELEMENTS(commands) + 1] = {NULL};

    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++) {
        names[i] = commands[i]->name;
        if (g_str_equal(names[i], argv[0])) {
            g_autofree char *program = g_strconcat("hms-guard ", names[i], NULL);
            g_set_prgname(program);
            return commands[i]->run(argc, argv, error);
        }
    }
    g_autofree char *shown = hg_printable(argv[0]);
    const char *nearest = hg_nearest_name(argv[0], names);
    if (nearest)
        hg_bad_value(error, "unknown command '%s'. Did you mean %s?", shown, nearest);
    else if (shown[0] == '-')
        hg_bad_value(error, "a command such as serve must come before '%s'. See 'hms-guard --help'.", shown);
    else
        hg_bad_value(error, "unknown command '%s'. See 'hms-guard --help'.", shown);
    return HG_EXIT_TROUBLE;
}

static HgExit run(int argc, char **argv, GError **error)
{
    char help[] = "--help";

    if (argc < 2) {
        print_overview(stderr);
        return HG_EXIT_TROUBLE;
    }
    if (g_strv_contains((const char *const[]){"--version", "-V", "version", NULL}, argv[1]))
        printf("hms-guard %s\n", HG_VERSION);
    else if (!g_strv_contains((const char *const[]){help, "-h", "help", NULL}, argv[1]))
        return run_command(argc - 1, argv + 1, error);
    else if (argc > 2)
        return run_command(2, (char *[]){argv[2], help, NULL}, error);
    else
        print_overview(stdout);
    return HG_EXIT_OK;
}

/* One plain line for each diagnostic. Libraries put paths into their messages as they are. */
static void log_plainly(const char *domain G_GNUC_UNUSED, GLogLevelFlags level, const char *message,
                        void *data G_GNUC_UNUSED)
{
    g_autoptr(GString) line = g_string_new(level & G_LOG_LEVEL_MESSAGE ? "" : "warning: ");

    hg_text_append(line, hg_slice_of(message));
    if (!(level & (G_LOG_LEVEL_DEBUG | G_LOG_LEVEL_INFO)))
        g_printerr("hms-guard: %s\n", line->str);
}

int main(int argc, char **argv)
{
    /* All output is UTF-8 and all numbers are written one way, whatever the caller's locale is. */
    (void)setlocale(LC_CTYPE, "C.UTF-8");
    g_log_set_default_handler(log_plainly, NULL);

    g_autoptr(GError) error = NULL;
    HgExit status = run(argc, argv, &error);
    if (!error && (fflush(stdout) != 0 || ferror(stdout)))
        hg_bad_value(&error, "cannot write to standard output: %s", g_strerror(errno));
    if (!error)
        return (int)status;
    hg_command_report(error);
    return HG_EXIT_TROUBLE;
}
