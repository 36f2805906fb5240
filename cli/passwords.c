#include "cli/passwords.h"

#include "base/text.h"
#include "cli/keyfile.h"
#include "cli/value.h"

#define MOST_PASSWORDS 2
#define MOST_BYTES 4096

static GStrv advise(const char *problem, const char *path, GError **error)
{
    g_autofree char *quoted = g_shell_quote(path);
    g_autofree char *shown = hg_printable(quoted);

    hg_bad_value(error,
                 "%s. All guards need the same file, which only their user should read. If none has one yet, "
                 "make it with: (umask 077 && head -c 24 /dev/urandom | base64 > %s)",
                 problem, shown);
    return NULL;
}

GStrv hg_passwords_read(const HgConfig *config, GError **error)
{
    const char *path = config->cluster_password_file;
    g_autoptr(GError) unreadable = NULL;

    if (!config->cluster)
        return g_new0(char *, 1);
    if (!path)
        return advise("a cluster needs cluster-password-file", "cluster.password", error);
    g_auto(GStrv) lines = hg_keyfile_read(path, "cluster-password-file", &unreadable);
    if (!lines && !g_file_test(path, G_FILE_TEST_EXISTS))
        return advise(unreadable->message, path, error);
    if (!lines) {
        g_propagate_error(error, g_steal_pointer(&unreadable));
        return NULL;
    }

    char *passwords[MOST_PASSWORDS + 2] = {NULL};
    size_t count = 0;
    size_t bytes = 0;
    for (char **line = lines; *line && count <= MOST_PASSWORDS; line++) {
        if (**line)
            passwords[count++] = *line;
        bytes += strlen(*line);
    }
    if (count == 0)
        return advise("cluster-password-file is empty", path, error);
    if (count <= MOST_PASSWORDS && bytes <= MOST_BYTES)
        return g_strdupv(passwords);
    hg_refuse(error, path, "holds more than two short lines. Is it the right cluster-password-file?");
    return NULL;
}
