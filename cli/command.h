/* How a subcommand plugs into the program. Each lives in one file, which defines its HgCommand. */
#pragma once

#include <glib.h>

typedef enum {
    HG_EXIT_OK = 0,
    HG_EXIT_FINDINGS = 1,
    HG_EXIT_TROUBLE = 2, /* could not do the job */
} HgExit;

typedef struct {
    const char *name;
    const char *usage;    /* what follows the name, as in "DB.TABLE --audit FILE..." */
    const char *summary;  /* one sentence, for the list of commands and the top of --help */
    const char *examples; /* the end of --help: whole lines, indented by two spaces */
    /* `argv[0]` is the command's name. An error that it sets is printed, each line after "hms-guard: ", and
     * means HG_EXIT_TROUBLE. So does a failure to write standard output. */
    HgExit (*run)(int argc, char **argv, GError **error);
} HgCommand;

extern const HgCommand hg_serve_command;
extern const HgCommand hg_replay_command;
extern const HgCommand hg_history_command;
extern const HgCommand hg_repair_command;
extern const HgCommand hg_usage_command;
extern const HgCommand hg_doctor_command;
extern const HgCommand hg_check_config_command;

/* Parses the command's options, and returns the other arguments (perhaps none), or NULL on an error. On
 * --help it prints the help and exits. Use G_OPTION_ARG_FILENAME for text: it works in any locale. */
GStrv hg_command_parse(const HgCommand *command, const GOptionEntry *options, int argc, char **argv,
                       GError **error);

/* The same for groups of options, which it takes over. The first is the main one. */
GStrv hg_command_parse_groups(const HgCommand *command, GOptionGroup **groups, size_t count, int argc,
                              char **argv, GError **error);

/* Writes each line of the error to standard error, after "hms-guard: ". */
void hg_command_report(const GError *error);

/* Sets an error for a wrong command line, which points to the command's --help. Returns HG_EXIT_TROUBLE. */
HgExit hg_command_misuse(const HgCommand *command, GError **error, const char *format, ...)
    G_GNUC_PRINTF(3, 4);
