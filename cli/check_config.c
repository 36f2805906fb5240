#include "base/text.h"
#include "cli/command.h"
#include "cli/load.h"
#include "cli/passwords.h"
#include "net/kerberos/context.h"
#include "net/tls/tls.h"

#include <unistd.h>

static HgExit run(int argc, char **argv, GError **error)
{
    gboolean print = FALSE;
    const GOptionEntry options[] = {
        {"print", 0, 0, G_OPTION_ARG_NONE, &print, "Print every setting as it takes effect", NULL},
        G_OPTION_ENTRY_NULL,
    };
    g_auto(GStrv) files = hg_command_parse(&hg_check_config_command, options, argc, argv, error);
    if (!files)
        return HG_EXIT_TROUBLE;
    if (g_strv_length(files) != 1)
        return hg_command_misuse(&hg_check_config_command, error, "name one configuration file");

    /* It loads all that a reload would. */
    g_autoptr(GError) mistakes = NULL;
    g_autoptr(HgConfig) config = hg_config_load(&(HgConfigSources){files[0], environ, NULL}, &mistakes);
    g_autoptr(HgTls) tls = config ? hg_tls_load(&config->tls, &mistakes) : NULL;
    if (!tls || (config->kerberos_keytab && !hg_kerberos_check_keytab(config->kerberos_keytab, &mistakes))) {
        hg_command_report(mistakes);
        return !config && mistakes->domain == G_FILE_ERROR ? HG_EXIT_TROUBLE : HG_EXIT_FINDINGS;
    }
    g_auto(GStrv) passwords = hg_passwords_read(config, error);
    if (!passwords)
        return HG_EXIT_TROUBLE;

    g_autofree char *shown = hg_printable(files[0]);
    if (!hg_config_names_metastore(config))
        g_warning("%s names no upstream, so serve will need --upstream", shown);

    g_autofree char *text = print ? hg_config_text(config) : g_strdup_printf("%s is valid.\n", shown);
    g_print("%s", text);
    return HG_EXIT_OK;
}

const HgCommand hg_check_config_command = {
    .name = "check-config",
    .usage = "FILE",
    .summary = "Report each mistake in a configuration file and the certificates that it names.",
    .examples = "  hms-guard check-config /etc/hms-guard/hms-guard.conf && systemctl reload hms-guard\n"
                "  hms-guard check-config --print hms-guard.conf\n",
    .run = run,
};
