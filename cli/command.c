#include "cli/command.h"

#include "base/text.h"
#include "cli/value.h"

HgExit hg_command_misuse(const HgCommand *command, GError **error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *problem = g_strdup_vprintf(format, arguments);
    va_end(arguments);

    g_autofree char *shown = hg_printable(problem);
    hg_bad_value(error, "%s%s See 'hms-guard %s --help'.", shown, g_str_has_suffix(shown, ".") ? "" : ".",
                 command->name);
    return HG_EXIT_TROUBLE;
}

GStrv hg_command_parse_groups(const HgCommand *command, GOptionGroup **groups, size_t count, int argc,
                              char **argv, GError **error)
{
    g_auto(GStrv) operands = NULL;
    const GOptionEntry rest[] = {
        {G_OPTION_REMAINING, 0, 0, G_OPTION_ARG_FILENAME_ARRAY, (void *)&operands, NULL, command->usage},
        G_OPTION_ENTRY_NULL,
    };
    g_autofree char *examples = g_strconcat("Examples:\n", command->examples, NULL);
    g_autoptr(GOptionContext) context = g_option_context_new(NULL);
    g_option_context_set_main_group(context, groups[0]);
    g_option_context_add_main_entries(context, rest, NULL);
    for (size_t i = 1; i < count; i++)
        g_option_context_add_group(context, groups[i]);
    g_option_context_set_summary(context, command->summary);
    g_option_context_set_description(context, examples);

    g_autoptr(GError) problem = NULL;
    if (g_option_context_parse(context, &argc, &argv, &problem))
        return operands ? g_steal_pointer(&operands) : g_new0(char *, 1);
    hg_command_misuse(command, error, "%c%s", g_ascii_tolower(problem->message[0]), problem->message + 1);
    return NULL;
}

GStrv hg_command_parse(const HgCommand *command, const GOptionEntry *options, int argc, char **argv,
                       GError **error)
{
    GOptionGroup *group = g_option_group_new("main", "", "", NULL, NULL);

    g_option_group_add_entries(group, options);
    return hg_command_parse_groups(command, &group, 1, argc, argv, error);
}

void hg_command_report(const GError *error)
{
    g_auto(GStrv) lines = g_strsplit(error->message, "\n", -1);

    for (char **line = lines; *line; line++)
        g_message("%s", *line);
}
