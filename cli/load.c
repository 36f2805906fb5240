#include "cli/load.h"

#include "base/text.h"
#include "cli/keyfile.h"
#include "cli/settings.h"
#include "cli/value.h"

#define VARIABLE_PREFIX "HMS_GUARD_"
#define FORMAT_KEY "format"
#define FORMAT "1"
#define MOST_MISTAKES 50
#define LONGEST_MISTAKE 1000

/* What Kubernetes adds to each pod for a Service whose name starts with hms-guard. */
#define SERVICE_LINK "_(SERVICE_HOST|SERVICE_PORT(_.+)?|PORT(_[0-9]+_.+)?)$"

typedef struct {
    HgConfig *config;
    GHashTable *places; /* each HgSetting that was given, to where it last was */
    GHashTable *lines;  /* and to the number of the last line that has it */
    GString *mistakes;
    unsigned mistake_count;
    const char *path;
    bool file_is_empty;

    /* The section that is being read. */
    HgScope *scope;      /* NULL in [guard] */
    unsigned scope_line; /* of its header; 0 in [guard] */
    unsigned earlier_mistakes;
    bool skipped; /* its header was wrong, so its lines would only add noise */
} Loader;

/* Neither the place nor the arguments need be printable. */
G_GNUC_PRINTF(3, 4) static void complain(Loader *loader, const char *place, const char *format, ...)
{
    if (++loader->mistake_count > MOST_MISTAKES)
        return;

    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_string_append(loader->mistakes, loader->mistakes->len ? "\n" : "");
    hg_text_append(loader->mistakes, hg_slice_of(place));
    g_string_append(loader->mistakes, ": ");
    hg_text_append_cut(loader->mistakes, hg_slice_of(text), LONGEST_MISTAKE);
}

static const char *nearest_setting(const HgSetting *table, const char *name)
{
    g_autoptr(GArray) names = g_array_new(TRUE, TRUE, sizeof(char *));

    for (const HgSetting *setting = table; setting->name; setting++)
        g_array_append_val(names, setting->name);
    return hg_nearest_name(name, (void *)names->data);
}

static bool apply(Loader *loader, const HgSetting *setting, const char *text, const char *folder,
                  const char *place)
{
    g_autoptr(GError) error = NULL;
    void *owner = loader->scope ? (void *)loader->scope : loader->config;

    if (!hg_setting_apply(setting, owner, text, folder, &error))
        complain(loader, place, "%s", error->message);
    g_hash_table_insert(loader->places, (void *)setting, g_strdup(place));
    return !error;
}

static void check_scope(Loader *loader, const HgScope *scope)
{
    g_autofree char *place = g_strdup_printf("%s:%u", loader->path, loader->scope_line);
    bool chooses = scope->has_mode || scope->max_calls_per_second;

    for (HgRule rule = 0; rule < HG_RULE_COUNT; rule++)
        chooses |= scope->actions[rule] != HG_ACTION_DEFAULT;
    if (!scope->tables && !scope->sources)
        complain(loader, place, "this scope selects nothing. Give it tables, sources or both.");
    else if (!chooses)
        complain(loader, place,
                 "this scope changes nothing. Give it a mode, a rule's action or max-calls-per-second.");
}

static void end_section(Loader *loader)
{
    if (loader->scope && loader->mistake_count == loader->earlier_mistakes)
        check_scope(loader, loader->scope);
    loader->scope = NULL;
    loader->scope_line = 0;
    loader->skipped = false;
}

static void begin_section(Loader *loader, const char *header, unsigned number, const char *place)
{
    end_section(loader);
    if (hg_slice_is_word((HgSlice){header, strcspn(header, " \t:")}, "scope")) {
        loader->scope = hg_policy_add_scope(loader->config->policy);
        loader->scope_line = number;
        loader->earlier_mistakes = loader->mistake_count;
    } else if (g_ascii_strcasecmp(header, "guard") != 0) {
        complain(loader, place, "unknown section '%s'. There are [guard] and [scope NAME].", header);
        loader->skipped = true;
    }
}

static void complain_of_key(Loader *loader, const HgSetting *table, const char *key, const char *place)
{
    const char *nearest = nearest_setting(table, key);

    if (hg_setting_find(hg_settings(), key))
        complain(loader, place, "%s cannot be set in a scope. Move it to [guard].", key);
    else if (hg_setting_find(hg_scope_settings(), key))
        complain(loader, place, "%s belongs in a [scope NAME] section.", key);
    else if (nearest)
        complain(loader, place, "unknown setting '%s'. Did you mean %s?", key, nearest);
    else
        complain(loader, place, "unknown setting '%s'. 'hms-guard serve --help-all' lists them.", key);
}

static void read_setting(Loader *loader, const char *key, const char *value, unsigned number,
                         const char *place)
{
    const HgSetting *table = loader->scope ? hg_scope_settings() : hg_settings();
    const HgSetting *setting = hg_setting_find(table, key);
    unsigned earlier = GPOINTER_TO_UINT(g_hash_table_lookup(loader->lines, setting));

    if (!setting) {
        complain_of_key(loader, table, key, place);
    } else if (earlier > loader->scope_line) {
        complain(loader, place, "%s is already set in line %u. Keep one; a list takes commas.", key, earlier);
    } else {
        g_autofree char *folder = g_path_get_dirname(loader->path);
        g_autofree char *named_place = g_strdup_printf("%s: %s", place, key);
        apply(loader, setting, value, folder, named_place);
        g_hash_table_insert(loader->lines, (void *)setting, GUINT_TO_POINTER(number));
        if (loader->scope && g_str_equal(key, "mode"))
            loader->scope->has_mode = true;
    }
}

/* Returns whether the lines after it can be read. */
static bool read_line(Loader *loader, const char *line, unsigned number)
{
    g_autofree char *place = g_strdup_printf("%s:%u", loader->path, number);
    g_autofree char *name = NULL;
    g_autofree char *value = NULL;
    g_autoptr(GError) error = NULL;

    loader->file_is_empty = false;
    if (!hg_keyfile_parse(line, &name, &value, &error)) {
        complain(loader, place, "%s", error->message);
    } else if (!value) {
        begin_section(loader, name, number, place);
    } else if (!g_str_equal(name, FORMAT_KEY)) {
        if (!loader->skipped)
            read_setting(loader, name, value, number, place);
    } else if (!g_str_equal(value, FORMAT)) {
        complain(loader, place, "the file has format '%s', but hms-guard %s reads only format %s.", value,
                 HG_VERSION, FORMAT);
        return false;
    }
    return true;
}

static bool read_file(Loader *loader, GError **error)
{
    g_auto(GStrv) lines = hg_keyfile_read(loader->path, "the configuration", error);

    loader->file_is_empty = true;
    for (unsigned i = 0; lines && lines[i]; i++) {
        char first = lines[i][0];
        if (first && first != '#' && first != ';' && !read_line(loader, lines[i], i + 1))
            break;
    }
    end_section(loader);
    return lines != NULL;
}

static void read_variable(Loader *loader, const char *entry)
{
    const char *equals = strchr(entry, '=');
    if (!g_str_has_prefix(entry, VARIABLE_PREFIX) || !equals)
        return;

    g_autofree char *variable = g_strndup(entry, equals - entry);
    g_autofree char *name = g_strdelimit(g_ascii_strdown(variable + strlen(VARIABLE_PREFIX), -1), "_", '-');
    g_autofree char *value = hg_trim(equals + 1);
    /* Templates leave a variable empty where they have nothing to say. */
    if (!*value || g_str_equal(name, "config") || g_regex_match_simple(SERVICE_LINK, variable, 0, 0))
        return;

    const HgSetting *setting = hg_setting_find(hg_settings(), name);
    const char *nearest = setting ? NULL : nearest_setting(hg_settings(), name);
    if (setting) {
        apply(loader, setting, value, NULL, variable);
    } else if (nearest) {
        g_autofree char *meant = g_strdelimit(g_ascii_strup(nearest, -1), "-", '_');
        complain(loader, variable, "unknown setting. Did you mean " VARIABLE_PREFIX "%s?", meant);
    } else {
        g_autofree char *shown = hg_printable(variable);
        g_warning("%s is not a setting, and is ignored", shown);
    }
}

static void read_flags(Loader *loader, char **flags)
{
    g_autoptr(GHashTable) lists = g_hash_table_new_full(NULL, NULL, NULL, g_free);

    for (char **flag = flags; *flag; flag++) {
        const char *equals = strchrnul(*flag, '=');
        g_autofree char *name = g_strndup(*flag, equals - *flag);
        g_autofree char *place = g_strconcat("--", name, NULL);
        const HgSetting *setting = hg_setting_find(hg_settings(), name);
        if (!setting || !*equals) {
            complain(loader, place, "unknown setting.");
            continue;
        }
        const char *earlier = g_hash_table_lookup(lists, setting);
        g_autofree char *value = earlier ? g_strjoin(",", earlier, equals + 1, NULL) : hg_trim(equals + 1);
        if (apply(loader, setting, value, NULL, place) && hg_setting_is_list(setting))
            g_hash_table_insert(lists, (void *)setting, g_steal_pointer(&value));
    }
}

/* A relative path starts at `base`, or for NULL at the working directory. */
static bool is_same_path(const char *one, const char *other, const char *base)
{
    g_autofree char *one_path = one ? g_canonicalize_filename(one, base) : NULL;
    g_autofree char *other_path = other ? g_canonicalize_filename(other, base) : NULL;

    return one_path && g_strcmp0(one_path, other_path) == 0;
}

/* NULL if the setting was not given. */
static const char *place_of(const Loader *loader, const char *name)
{
    return g_hash_table_lookup(loader->places, hg_setting_find(hg_settings(), name));
}

/* Mistakes that no single value shows. */
static void check_together(Loader *loader)
{
    const HgConfig *config = loader->config;

    for (const HgSetting *setting = hg_settings(); setting->name; setting++) {
        const char *place = place_of(loader, setting->name);
        if (!place || !setting->needs || place_of(loader, setting->needs))
            continue;
        g_autofree char *value = hg_setting_text(setting, config);
        if (!g_str_equal(value, setting->fallback ? setting->fallback : ""))
            complain(loader, place, "it has no effect without %s. Set that too.", setting->needs);
    }
    if (config->listen.host && hg_endpoints_contain(config->upstreams, &config->listen))
        complain(loader, place_of(loader, "upstream"),
                 "this is where the guard itself listens. Give the guard and the metastore a port each.");
    if (is_same_path(config->audit, config->capture, NULL))
        complain(loader, place_of(loader, "capture"), "this is the audit log. Choose another file.");
    if (is_same_path(config->register_namespace, config->discover_namespace, "/"))
        complain(loader, place_of(loader, "register-namespace"),
                 "this is discover-namespace, so the guards would take each other for metastores. Choose "
                 "another.");
    if (is_same_path(config->cluster_path, "/", "/"))
        complain(
            loader, place_of(loader, "cluster-path"),
            "the guards lock this node, so it cannot be ZooKeeper's root. Choose one such as /hms-guard.");
    /* A template that leaves the certificate empty must not let every client in. */
    if (config->tls.require_client_certificate && !config->tls.files.certificate &&
        place_of(loader, "tls-certificate"))
        complain(loader, place_of(loader, "tls-certificate"),
                 "it is empty, so tls-require-client-certificate would refuse nobody. Name the file.");
}

/* A signal can come while the file is being written, as logrotate's does at any hour. */
static void check_completeness(Loader *loader, const HgConfig *running)
{
    g_autofree char *changes = hg_config_changes(running, loader->config);

    if (loader->file_is_empty && *changes)
        complain(loader, loader->path,
                 "it holds no setting, as if it were still being written. To go back to the defaults, leave "
                 "the line [guard] in it.");
    else if (running->policy->mode == HG_MODE_SHADOW && !place_of(loader, "mode"))
        complain(loader, loader->path,
                 "it no longer names a mode, as if it were cut short. To leave shadow mode, write mode = "
                 "enforce.");
}

static bool differs(const HgSetting *setting, const void *before, const void *after)
{
    g_autofree char *old_text = hg_setting_text(setting, before);
    g_autofree char *new_text = hg_setting_text(setting, after);

    return !g_str_equal(old_text, new_text);
}

HgConfig *hg_config_reload(const HgConfigSources *sources, const HgConfig *running, GError **error)
{
    g_autoptr(HgConfig) config = hg_settings_defaults();
    g_autoptr(GHashTable) places = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    g_autoptr(GHashTable) lines = g_hash_table_new(NULL, NULL);
    g_autoptr(GString) mistakes = g_string_new(NULL);
    Loader loader = {config, places, lines, mistakes, .path = sources->file};

    if (sources->file && !read_file(&loader, error))
        return NULL;
    for (char **entry = sources->environment; entry && *entry; entry++)
        read_variable(&loader, *entry);
    if (sources->flags)
        read_flags(&loader, sources->flags);
    check_together(&loader);
    if (running && sources->file && loader.mistake_count == 0)
        check_completeness(&loader, running);
    if (loader.mistake_count > MOST_MISTAKES)
        g_string_append_printf(mistakes, "\nand %u more", loader.mistake_count - MOST_MISTAKES);

    for (const HgSetting *setting = hg_settings(); running && !mistakes->len && setting->name; setting++) {
        if (setting->no_reload && differs(setting, running, config))
            g_string_printf(mistakes, "%s can change only with a restart", setting->name);
    }
    if (!mistakes->len)
        return g_steal_pointer(&config);
    hg_bad_value(error, "%s", mistakes->str);
    return NULL;
}

HgConfig *hg_config_load(const HgConfigSources *sources, GError **error)
{
    return hg_config_reload(sources, NULL, error);
}

const char *hg_config_path(const char *given, char **environment)
{
    const char *path = given ? given : g_environ_getenv(environment, VARIABLE_PREFIX "CONFIG");
    return path && *path ? path : NULL;
}

/* One that is unset becomes a comment, but for a list, whose default may have items. */
static void append_setting(GString *out, const HgSetting *setting, const void *owner)
{
    g_autofree char *text = hg_setting_text(setting, owner);
    g_autofree char *value = hg_keyfile_escape(text);

    g_string_append_printf(out, "%s%s =%s%s\n", *value || hg_setting_is_list(setting) ? "" : "#",
                           setting->name, *value ? " " : "", value);
}

static char *scopes_text(const HgConfig *config)
{
    GString *out = g_string_new(NULL);

    for (guint i = 0; i < config->policy->scopes->len; i++) {
        const HgScope *scope = config->policy->scopes->pdata[i];
        g_string_append_printf(out, "\n[scope %u]\n", i + 1);
        for (const HgSetting *setting = hg_scope_settings(); setting->name; setting++) {
            if (g_str_equal(setting->name, "mode") ? scope->has_mode : differs(setting, scope, &(HgScope){0}))
                append_setting(out, setting, scope);
        }
    }
    return g_string_free(out, FALSE);
}

char *hg_config_changes(const HgConfig *before, const HgConfig *after)
{
    GString *out = g_string_new(NULL);

    for (const HgSetting *setting = hg_settings(); setting->name; setting++) {
        g_autofree char *old_text = hg_setting_text(setting, before);
        g_autofree char *new_text = hg_setting_text(setting, after);
        if (!g_str_equal(old_text, new_text))
            g_string_append_printf(out, "%s%s from '%s' to '%s'", out->len ? "; " : "", setting->name,
                                   old_text, new_text);
    }

    g_autofree char *old_scopes = scopes_text(before);
    g_autofree char *new_scopes = scopes_text(after);
    if (!g_str_equal(old_scopes, new_scopes))
        g_string_append_printf(out, "%sthe scopes (%u before, %u now)", out->len ? "; " : "",
                               before->policy->scopes->len, after->policy->scopes->len);
    return g_string_free(out, FALSE);
}

char *hg_config_text(const HgConfig *config)
{
    GString *out = g_string_new("[guard]\n" FORMAT_KEY " = " FORMAT "\n");

    for (const HgSetting *setting = hg_settings(); setting->name; setting++)
        append_setting(out, setting, config);
    g_autofree char *scopes = scopes_text(config);
    return g_string_free(g_string_append(out, scopes), FALSE);
}
