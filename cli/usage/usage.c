#include "base/text.h"
#include "cli/usage/inventory.h"
#include "cli/usage/print.h"
#include "cli/value.h"
#include "store/database.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

/* A store's folder lies in state-dir, or by default in a folder for its host. */
#define SEARCH_DEPTH 2

/* For a running guard's next counts. One that has stored nothing for so long is not waited for. */
#define PATIENCE (2 * HG_USAGE_INTERVAL)
#define POLL_INTERVAL (50 * G_TIME_SPAN_MILLISECOND)

typedef struct {
    GPtrArray *folders;
    int64_t unread_for; /* or -1 */
    HgUsageFormat format;
    GStrv ignored_users;
    GArray *ignored_sources;
    HgRemote remote;
} Request;

static void clear_request(Request *request)
{
    g_ptr_array_unref(request->folders);
    g_strfreev(request->ignored_users);
    g_clear_pointer(&request->ignored_sources, g_array_unref);
    hg_remote_clear(&request->remote);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Request, clear_request)

/* Adds each store once, and counts them in `found`. A folder that cannot be entered might hold one. */
static bool find_stores(const char *path, int depth, GPtrArray *folders, unsigned *found, GError **error)
{
    g_autofree char *folder = realpath(path, NULL);
    g_autoptr(GDir) entries = folder && access(folder, X_OK) == 0 ? g_dir_open(folder, 0, NULL) : NULL;

    if (!entries) {
        int cause = errno;
        g_autofree char *shown = hg_printable(path);
        return hg_bad_value(error, "cannot read %s: %s.%s", shown, g_strerror(cause),
                            cause == EACCES ? " Run this as the guard's user, or as root." : "");
    }
    g_autofree char *file = g_build_filename(folder, HG_STORE_FILE, NULL);
    if (g_file_test(file, G_FILE_TEST_EXISTS)) {
        ++*found;
        if (!g_ptr_array_find_with_equal_func(folders, folder, g_str_equal, NULL))
            g_ptr_array_add(folders, g_steal_pointer(&folder));
        return true;
    }
    for (const char *name; depth > 0 && (name = g_dir_read_name(entries));) {
        g_autofree char *inner = g_build_filename(folder, name, NULL);
        if (g_file_test(inner, G_FILE_TEST_IS_DIR) && !g_str_equal(name, "lost+found") &&
            !find_stores(inner, depth - 1, folders, found, error))
            return false;
    }
    return true;
}

static bool find_all_stores(char **directories, GPtrArray *folders, GError **error)
{
    for (char **directory = directories; *directory; directory++) {
        unsigned found = 0;
        if (!find_stores(*directory, SEARCH_DEPTH, folders, &found, error))
            return false;
        g_autofree char *shown = hg_printable(*directory);
        if (!found)
            return hg_bad_value(
                error, "there is no store in %s. Name a guard's state-dir, such as /var/lib/hms-guard.",
                shown);
    }
    return true;
}

/* GOption takes one value for each flag, so this repeats the flag of a list before each further one. */
static GStrv spread_lists(int argc, char **argv)
{
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    g_autofree char *list = NULL;

    for (int i = 0; i < argc; i++) {
        if (argv[i][0] == '-') {
            g_free(list);
            bool is_list = g_str_has_prefix(argv[i], "--state-dir") || g_str_has_prefix(argv[i], "--ignore-");
            list = is_list ? g_strndup(argv[i], strcspn(argv[i], "=")) : NULL;
        } else if (list && !g_str_equal(argv[i - 1], list)) {
            g_strv_builder_add(words, list);
        }
        g_strv_builder_add(words, argv[i]);
    }
    return g_strv_builder_end(words);
}

static char *join(char **values)
{
    return values ? g_strjoinv(",", values) : g_strdup("");
}

static bool blame(const char *flag, GError **error)
{
    g_prefix_error(error, "%s: ", flag);
    return false;
}

static bool parse(Request *request, int argc, char **argv, GError **error)
{
    static const char *const formats[] = {"text", "json", "csv", NULL};
    g_auto(GStrv) directories = NULL;
    g_auto(GStrv) users = NULL;
    g_auto(GStrv) sources = NULL;
    g_autofree char *unread_for = NULL;
    g_autofree char *format = NULL;
    const GOptionEntry options[] = {
        {"state-dir", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, (void *)&directories,
         "The state-dir of each guard of one metastore, or copies of them", "DIR..."},
        {"unread-for", 0, 0, G_OPTION_ARG_FILENAME, (void *)&unread_for,
         "List only the tables that nobody has read for so long", "TIME"},
        {"ignore-user", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, (void *)&users, "Leave out these users' reads",
         "NAME..."},
        {"ignore-source", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, (void *)&sources,
         "Leave out the reads from these addresses", "NETWORK..."},
        {"format", 0, 0, G_OPTION_ARG_FILENAME, (void *)&format, "text (the default), json or csv", "FORMAT"},
        G_OPTION_ENTRY_NULL,
    };
    g_auto(GStrv) words = spread_lists(argc, argv);
    guint count = g_strv_length(words);
    g_autofree char **borrowed = g_memdup2(words, (count + 1) * sizeof *words);
    g_auto(GStrv) operands =
        hg_remote_parse(&request->remote, &hg_usage_command, options, true, (int)count, borrowed, error);
    if (!operands)
        return false;
    if (!directories || operands[0]) {
        hg_command_misuse(&hg_usage_command, error, "name the guards' stores with --state-dir, and no table");
        return false;
    }
    if (unread_for && !hg_parse_duration(unread_for, &request->unread_for, error))
        return blame("--unread-for", error);
    int choice = format ? hg_parse_choice(format, formats, error) : HG_USAGE_TEXT;
    if (choice < 0)
        return blame("--format", error);
    request->format = (HgUsageFormat)choice;
    g_autofree char *user_list = join(users);
    g_autofree char *source_list = join(sources);
    request->ignored_users = hg_split_list(user_list);
    request->ignored_sources = hg_parse_networks(source_list, error);
    if (!request->ignored_sources)
        return blame("--ignore-source", error);
    return find_all_stores(directories, request->folders, error);
}

/* Whether the store's guard seems to run, and has yet to store its counts up to `now`. */
static bool is_due(const HgUsageFile *file, int64_t now)
{
    const HgPeriod *last = NULL;

    for (guint i = 0; i < file->periods->len; i++) {
        const HgPeriod *period = &g_array_index(file->periods, HgPeriod, i);
        if (period->kind <= HG_PERIOD_STOPPED && (!last || period->ended >= last->ended))
            last = period;
    }
    return !last || (last->kind != HG_PERIOD_STOPPED && last->ended < now && last->ended > now - PATIENCE);
}

/* A read of a second ago must count, so this waits for each running guard's next batch. */
static GPtrArray *open_stores(const GPtrArray *folders, int64_t now, GError **error)
{
    g_autoptr(GPtrArray) files = g_ptr_array_new_with_free_func((GDestroyNotify)hg_usage_file_close);
    int64_t deadline = g_get_monotonic_time() + PATIENCE;

    while (files->len < folders->len) {
        g_autoptr(HgUsageFile) file = hg_usage_file_open(folders->pdata[files->len], error);
        if (!file)
            return NULL;
        if (is_due(file, now) && g_get_monotonic_time() < deadline)
            g_usleep(POLL_INTERVAL);
        else
            g_ptr_array_add(files, g_steal_pointer(&file));
    }
    return g_steal_pointer(&files);
}

static void warn_of_tables(HgPreface *preface, guint count, const char *text)
{
    if (count)
        hg_preface_add(preface->warnings, "%u table%s %s", count, hg_plural(count), text);
}

/* Keeps the tables that nobody has read since `cutoff`. `server` is NULL if none was asked. */
static bool keep_unread(GPtrArray *tables, int64_t cutoff, const HgRemote *server, HgPreface *preface,
                        GError **error)
{
    guint kept = 0;
    guint gone = 0;
    guint young = 0;
    guint undated = 0;

    for (guint i = 0; i < tables->len; i++) {
        HgCensusTable *table = tables->pdata[i];
        bool was_read = table->last_read && table->last_read >= cutoff;
        bool is_gone = server && !table->exists;
        gone += was_read && is_gone;
        if (!was_read && !is_gone) {
            tables->pdata[i] = tables->pdata[kept];
            tables->pdata[kept++] = table;
        }
    }
    g_ptr_array_set_size(tables, (int)kept);
    if (server && !hg_inventory_date(server, tables, error))
        return false;
    for (guint i = 0; i < tables->len; i++) {
        int64_t created = ((const HgCensusTable *)tables->pdata[i])->created;
        young += created && created > cutoff;
        undated += server && !created;
    }
    warn_of_tables(preface, young, "in this list did not exist yet at the start of --unread-for.");
    warn_of_tables(preface, undated,
                   "in this list may be new: the metastore did not say when they were made.");
    warn_of_tables(
        preface, gone,
        "that somebody read cannot be found in the metastore. One that was renamed round the guard "
        "is in this list, under its new name.");
    hg_preface_add(preface->notes,
                   "Reads from an engine's cache, or straight from a table's files, are not seen.");
    return true;
}

static bool report(Request *request, GError **error)
{
    HgRemote *server = request->remote.config->upstreams->len ? &request->remote : NULL;
    g_autoptr(GPtrArray) existing = g_ptr_array_new_with_free_func((GDestroyNotify)hg_name_unref);
    bool has_catalogs = true;
    if (server && !hg_inventory_take(server, existing, &has_catalogs, error))
        return false;

    int64_t now = g_get_real_time();
    HgCensusOptions options = {request->ignored_users, request->ignored_sources, existing, !has_catalogs};
    g_autoptr(GPtrArray) files = open_stores(request->folders, now, error);
    g_autoptr(GPtrArray) tables = files ? hg_census_take(files, &options, error) : NULL;
    if (!tables)
        return false;
    g_autoptr(GPtrArray) notes = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GPtrArray) warnings = g_ptr_array_new_with_free_func(g_free);
    HgPreface preface = {notes, warnings};
    int64_t since = hg_coverage_explain(files, now, request->unread_for, &preface);
    /* What follows can take long, and while a store is open, its guard's write-ahead log grows. */
    g_clear_pointer(&files, g_ptr_array_unref);

    if (!server)
        hg_preface_add(notes, "Tables that nobody has used at all are listed only with --upstream.");
    if (request->unread_for >= 0 && !keep_unread(tables, now - request->unread_for, server, &preface, error))
        return false;
    hg_usage_print(request->format, &preface, tables, since);
    return true;
}

static HgExit run(int argc, char **argv, GError **error)
{
    g_auto(Request) request = {g_ptr_array_new_with_free_func(g_free), .unread_for = -1};

    return parse(&request, argc, argv, error) && report(&request, error) ? HG_EXIT_OK : HG_EXIT_TROUBLE;
}

const HgCommand hg_usage_command = {
    .name = "usage",
    .usage = "--state-dir DIR... [--unread-for TIME] [--upstream HOST:PORT] [--format text|json|csv]",
    .summary = "List who reads each table, or the tables that nobody reads.",
    .examples = "  hms-guard usage --state-dir /var/lib/hms-guard\n"
                "  hms-guard usage --state-dir /var/lib/hms-guard --upstream metastore:9083 --unread-for 90d "
                "--ignore-user crawler\n"
                "  hms-guard usage --state-dir copies/guard-a copies/guard-b --format csv > usage.csv\n",
    .run = run,
};
