#include "cli/settings.h"

#include "cli/value.h"
#include "thrift/budget.h"

#define DEFAULT_MOST 1000000000

#define CONFIG(kind, field) HG_SETTING_##kind, false, offsetof(HgConfig, field)
#define POLICY(kind, field) HG_SETTING_##kind, true, offsetof(HgPolicy, field)
#define SCOPE(kind, field) HG_SETTING_##kind, false, offsetof(HgScope, field)
#define ROW(name, topic, field, fallback, ...)                                                               \
    {                                                                                                        \
        name, HG_TOPIC_##topic, field, fallback, .help = __VA_ARGS__                                         \
    }

static const char *const action_names[] = {[HG_ACTION_DEFAULT] = "default",
                                           [HG_ACTION_REWRITE] = "rewrite",
                                           [HG_ACTION_BLOCK] = "block",
                                           [HG_ACTION_AUDIT] = "audit",
                                           NULL};
static const char *const modes[] = {[HG_MODE_ENFORCE] = "enforce", [HG_MODE_SHADOW] = "shadow", NULL};

G_STATIC_ASSERT(sizeof(HgMode) == sizeof(unsigned) && sizeof(HgFenceScope) == sizeof(unsigned));

/* Name, topic, field, default and help. The policy's defaults are hg_policy_new's. */
static const HgSetting config_rows[] = {
    ROW("listen", MAIN, CONFIG(ENDPOINT, listen), NULL, "Where clients connect", .default_host = "0.0.0.0",
        .no_reload = true),
    ROW("upstream", MAIN, CONFIG(ENDPOINTS, upstreams), NULL, "The metastores, as in hive.metastore.uris"),
    ROW("mode", MAIN, POLICY(CHOICE, mode), NULL, "Act on verdicts, or only record them", .choices = modes),
    ROW("audit", MAIN, CONFIG(PATH, audit), NULL, "The audit log; standard output if unset",
        .no_reload = true),
    ROW("capture", MAIN, CONFIG(PATH, capture), NULL, "Record the traffic here, for replay",
        .no_reload = true),
    ROW("admin", MAIN, CONFIG(ENDPOINT, admin), NULL, "Serve health, metrics and the status page here",
        .default_host = "127.0.0.1", .no_reload = true),
    ROW("admin-hosts", MAIN, CONFIG(WORDS, admin_hosts), NULL,
        "Names for the status page, beside localhost and addresses"),
    ROW("cluster", MAIN, CONFIG(TEXT, cluster), NULL, "Join other guards through this ZooKeeper",
        .placeholder = "ZOOKEEPER", .no_reload = true),

    ROW("fence", RULES, POLICY(CHOICE, fence), NULL, "Whose writes wait for reads in flight",
        .choices = hg_fence_scope_names),
    ROW("fence-wait", RULES, POLICY(DURATION, fence_wait), NULL,
        "How long a read and a write wait for each other"),
    ROW("fence-timeout", RULES, POLICY(DURATION, fence_timeout), NULL,
        "How long a write waits for others; then it is blocked"),
    ROW("fence-linger", RULES, POLICY(DURATION, fence_linger), NULL,
        "How long writes wait after a server connection broke, or the guard crashed"),
    ROW("restore", RULES, POLICY(SWITCH, restore), NULL, "Write a lost commit back as soon as it is noticed"),
    ROW("settle-time", RULES, POLICY(DURATION, settle_time), NULL,
        "How soon after a commit a step back counts as a stale copy"),
    ROW("head-lifetime", RULES, POLICY(DURATION, head_lifetime), NULL,
        "How long old pointers, and a commit that nobody read, are kept"),
    ROW("ledger-size", RULES, POLICY(SIZE, ledger_size), NULL, "Memory for the tables' recent states"),
    ROW("ledger-states", RULES, POLICY(COUNT, ledger_states), NULL, "States remembered for each table"),
    ROW("state-dir", RULES, CONFIG(PATH, state_dir), NULL,
        "Where the ledger is stored; systemd's or the user's state directory if unset", .placeholder = "DIR",
        .no_reload = true),
    ROW("state-size", RULES, CONFIG(SIZE, state_size), "1GiB", "Disk space for the store", .least = 1 << 20,
        .no_reload = true),
    ROW("compare-and-set", RULES, POLICY(SWITCH, compare_and_set), NULL,
        "Add a compare-and-set to rewrites and restores"),
    ROW("bridge", RULES, POLICY(SWITCH, bridge), NULL, "Translate the table reads that Hive 4.0.1 removed"),
    ROW("read-additions", RULES, POLICY(WORDS, read_additions), NULL,
        "What Hive 4 adds to a table that it reads; replaces the built-in list"),
    ROW("default-catalog", RULES, POLICY(TEXT, default_catalog), NULL,
        "The catalog of calls that name none; learnt from the server if unset"),

    ROW("max-connections", CONNECTIONS, CONFIG(COUNT, max_connections), "10000", "Clients at one time"),
    ROW("max-message", CONNECTIONS, CONFIG(SIZE, max_message), "64MiB",
        "The largest call or reply that is held whole"),
    ROW("max-held", CONNECTIONS, CONFIG(SIZE, max_held), "512MiB", "All held messages together"),
    ROW("max-depth", CONNECTIONS, CONFIG(COUNT, max_depth), "64", "The deepest nesting in a message",
        .most = HG_DEPTH_MAX),
    ROW("stall-timeout", CONNECTIONS, CONFIG(DURATION, stall_timeout), "1min",
        "The longest silence within a call or handshake"),
    ROW("keepalive", CONNECTIONS, CONFIG(DURATION, keepalive), "1min",
        "Idle time before TCP keepalive probes", .least = G_TIME_SPAN_SECOND),
    ROW("connect-timeout", CONNECTIONS, CONFIG(DURATION, connect_timeout), "3s",
        "How long to wait for a metastore before trying the next"),
    ROW("health-interval", CONNECTIONS, CONFIG(DURATION, health_interval), "5s",
        "Time between health checks, which also resolve names anew", .least = 10 * G_TIME_SPAN_MILLISECOND),
    ROW("drain-timeout", CONNECTIONS, CONFIG(DURATION, drain_timeout), "30s",
        "How long calls in flight may take after SIGTERM"),
    ROW("proxy-protocol-from", CONNECTIONS, CONFIG(NETWORKS, proxy_protocol_from), NULL,
        "Balancers whose PROXY header is trusted"),
    ROW("allow-unguarded", CONNECTIONS, CONFIG(SWITCH, allow_unguarded), "false",
        "Relay connections that cannot be read, rather than refuse them"),
    ROW("kerberos-keytab", CONNECTIONS, CONFIG(PATH, kerberos_keytab), NULL,
        "The metastore's own keytab, to name users and guard protected calls"),

    ROW("slow-call", LOGS, CONFIG(DURATION, slow_call), "10s", "Log each call that takes longer"),
    ROW("audit-buffer", LOGS, CONFIG(SIZE, audit_buffer), "64MiB",
        "Records kept in memory while the disk is full or stalled", .no_reload = true),
    ROW("audit-wait", LOGS, CONFIG(DURATION, audit_wait), "100ms",
        "How long a call waits for the audit log or the store"),
    ROW("capture-size", LOGS, CONFIG(SIZE, capture_size), "256MiB", "The size at which a capture is rotated",
        .no_reload = true),
    ROW("capture-files", LOGS, CONFIG(COUNT, capture_files), "4", "Capture files to keep", .least = 1,
        .no_reload = true),

    ROW("tls-certificate", TLS, CONFIG(PATH, tls.files.certificate), NULL,
        "Offer TLS to clients with this PEM chain or PKCS#12 file"),
    ROW("tls-key", TLS, CONFIG(PATH, tls.files.key), NULL, "Its key, if that is a file of its own",
        .needs = "tls-certificate"),
    ROW("tls-password-file", TLS, CONFIG(PATH, tls.files.password_file), NULL,
        "Holds the password of those files", .needs = "tls-certificate"),
    ROW("tls-ca", TLS, CONFIG(PATH, tls.files.ca), NULL, "Who may sign client certificates",
        .needs = "tls-certificate"),
    ROW("tls-require-client-certificate", TLS, CONFIG(SWITCH, tls.require_client_certificate), "false",
        "Refuse clients that show no certificate", .needs = "tls-ca"),
    ROW("tls-allow-plain", TLS, CONFIG(SWITCH, tls.allow_plain), "false",
        "Also accept clients that do not start TLS"),
    ROW("upstream-tls", TLS, CONFIG(SWITCH, tls.upstream), "false", "Speak TLS to the metastores"),
    ROW("upstream-tls-ca", TLS, CONFIG(PATH, tls.upstream_files.ca), NULL,
        "Who may sign their certificates; the system's list if unset", .needs = "upstream-tls"),
    ROW("upstream-tls-verify", TLS, CONFIG(SWITCH, tls.upstream_verify), "true", "Verify their certificates"),
    ROW("upstream-tls-name", TLS, CONFIG(TEXT, tls.upstream_name), NULL,
        "The name to expect in them; the upstream's host if unset", .needs = "upstream-tls",
        .placeholder = "HOST"),
    ROW("upstream-tls-certificate", TLS, CONFIG(PATH, tls.upstream_files.certificate), NULL,
        "The certificate to show to the metastores", .needs = "upstream-tls"),
    ROW("upstream-tls-key", TLS, CONFIG(PATH, tls.upstream_files.key), NULL,
        "Its key, if that is a file of its own", .needs = "upstream-tls-certificate"),
    ROW("upstream-tls-password-file", TLS, CONFIG(PATH, tls.upstream_files.password_file), NULL,
        "Holds the password of those files", .needs = "upstream-tls"),

    ROW("cluster-password-file", CLUSTER, CONFIG(PATH, cluster_password_file), NULL,
        "Holds the password that locks the guards' nodes; a cluster needs it", .needs = "cluster",
        .no_reload = true),
    ROW("cluster-path", CLUSTER, CONFIG(TEXT, cluster_path), "/hms-guard",
        "The ZooKeeper node under which the guards meet", .placeholder = "PATH", .no_reload = true),
    ROW("cluster-advertise", CLUSTER, CONFIG(ENDPOINT, cluster_advertise), NULL,
        "Where other guards and discovering clients reach this one", .needs = "cluster", .no_reload = true),
    ROW("cluster-session-timeout", CLUSTER, CONFIG(DURATION, cluster_session_timeout), "6s",
        "How long a silent guard stays a member", .least = 100 * G_TIME_SPAN_MILLISECOND, .no_reload = true),
    ROW("cluster-grace", CLUSTER, CONFIG(DURATION, cluster_grace), "5s",
        "How long a new leader lets the old one's writes land"),
    ROW("cluster-judge-alone", CLUSTER, CONFIG(SWITCH, cluster_judge_alone), "false",
        "With no leader, judge locally rather than hold writes back"),
    ROW("discover-namespace", CLUSTER, CONFIG(TEXT, discover_namespace), NULL,
        "Find the metastores under this ZooKeeper namespace", .needs = "cluster", .no_reload = true),
    ROW("register-namespace", CLUSTER, CONFIG(TEXT, register_namespace), NULL,
        "Register there as a metastore does, for discovering clients", .needs = "cluster", .no_reload = true),
};

static const HgSetting scope_rows[] = {
    {"tables", HG_TOPIC_RULES, SCOPE(PATTERNS, tables), .fallback = NULL},
    {"sources", HG_TOPIC_RULES, SCOPE(NETWORKS, sources), .least = 1},
    {"max-calls-per-second", HG_TOPIC_RULES, SCOPE(COUNT, max_calls_per_second), .least = 1, .most = 1000000},
    {"mode", HG_TOPIC_RULES, SCOPE(CHOICE, mode), .choices = modes},
};

/* A table of `fixed` and a row for each rule that allows an action. In a scope, "default" would make no
 * choice, and so could not undo one. */
static HgSetting *with_rules(const HgSetting *fixed, guint count, bool in_scope)
{
    GArray *rows = g_array_append_vals(g_array_new(TRUE, TRUE, sizeof(HgSetting)), fixed, count);
    size_t actions = in_scope ? offsetof(HgScope, actions) : offsetof(HgPolicy, actions);

    for (HgRule rule = 0; rule < HG_RULE_COUNT; rule++) {
        const char *choices[G_N_ELEMENTS(action_names)] = {action_names[HG_ACTION_DEFAULT]};
        size_t allowed = 0;
        for (HgAction action = HG_ACTION_DEFAULT + 1; action_names[action]; action++) {
            if (hg_rule_allows(rule, action))
                choices[++allowed] = action_names[action];
        }
        if (!allowed)
            continue;
        HgSetting row = {g_strconcat("rule-", hg_rule_name(rule), NULL), HG_TOPIC_RULES, HG_SETTING_ACTION,
                         .in_policy = !in_scope, .offset = actions + rule * sizeof(HgAction)};
        row.help = g_strconcat("What to do with calls judged ", hg_rule_name(rule), NULL);
        row.choices = (const char *const *)g_strdupv((char **)choices + in_scope);
        g_array_append_val(rows, row);
    }
    return (HgSetting *)(void *)g_array_free(rows, FALSE);
}

const HgSetting *hg_settings(void)
{
    static HgSetting *rows;

    if (rows)
        return rows;
    rows = with_rules(config_rows, G_N_ELEMENTS(config_rows), false);
    g_autoptr(HgPolicy) policy = hg_policy_new();
    for (HgSetting *row = rows; row->name; row++) {
        if (!row->in_policy || hg_setting_is_list(row))
            continue;
        g_autofree char *text = hg_setting_text(row, &(HgConfig){.policy = policy});
        row->fallback = *text ? g_steal_pointer(&text) : NULL;
    }
    return rows;
}

const HgSetting *hg_scope_settings(void)
{
    static HgSetting *rows;

    if (!rows)
        rows = with_rules(scope_rows, G_N_ELEMENTS(scope_rows), true);
    return rows;
}

const HgSetting *hg_setting_find(const HgSetting *table, const char *name)
{
    while (table->name && !g_str_equal(table->name, name))
        table++;
    return table->name ? table : NULL;
}

/* Values. */

static void *field_of(const HgSetting *setting, const void *owner)
{
    return (char *)(setting->in_policy ? ((const HgConfig *)owner)->policy : owner) + setting->offset;
}

static char *endpoints_text(const GArray *endpoints)
{
    GString *out = g_string_new(NULL);

    for (guint i = 0; i < endpoints->len; i++) {
        g_autofree char *text = hg_endpoint_text(&g_array_index(endpoints, HgEndpoint, i));
        g_string_append_printf(out, "%s%s", i ? ", " : "", text);
    }
    return g_string_free(out, FALSE);
}

static bool check_least(const HgSetting *setting, uint64_t amount, GError **error)
{
    g_autofree char *least = setting->kind == HG_SETTING_SIZE ? hg_size_text((size_t)setting->least)
                                                              : hg_duration_text(setting->least);

    return amount >= (uint64_t)setting->least ||
           hg_bad_value(error, "it must be at least %s; 0 does not turn it off.", least);
}

static bool apply_choice(const HgSetting *setting, unsigned *field, const char *text, GError **error)
{
    int index = hg_parse_choice(text, setting->choices, error);

    if (index < 0)
        return false;
    if (setting->kind == HG_SETTING_ACTION)
        index = hg_parse_choice(text, action_names, NULL);
    *field = (unsigned)index;
    return true;
}

static bool apply_endpoint(const HgSetting *setting, HgEndpoint *field, const char *text, GError **error)
{
    HgEndpoint endpoint = {NULL, 0};

    if (*text && !hg_parse_endpoint(text, setting->default_host, 0, &endpoint, error))
        return false;
    g_free(field->host);
    *field = endpoint;
    return true;
}

static bool apply_text(const HgSetting *setting, char **field, const char *text, const char *folder,
                       GError **error)
{
    bool is_output = setting->kind == HG_SETTING_PATH && g_str_equal(text, "-");

    if (!hg_check_name(text, error))
        return false;
    if (!*text && setting->fallback)
        return hg_bad_value(error, "it needs a value, such as %s.", setting->fallback);
    if (is_output && setting->offset != offsetof(HgConfig, audit))
        return hg_bad_value(error, "it needs a file; '-' does not do here.");
    if (setting->kind == HG_SETTING_PATH && g_str_has_prefix(text, "~/"))
        return hg_bad_value(error, "'~' is not expanded here. Write the whole path.");

    g_clear_pointer(field, g_free);
    if (!*text || is_output)
        return true;
    bool is_relative = setting->kind == HG_SETTING_PATH && folder && !g_path_is_absolute(text);
    *field = is_relative ? g_build_filename(folder, text, NULL) : g_strdup(text);
    return true;
}

static bool check_pattern(const char *pattern, GError **error)
{
    const char *dot = strchr(pattern, '.');
    const char *space = dot ? strchr(dot, ' ') : NULL;

    if (!dot && !g_str_equal(pattern, "*"))
        return hg_refuse(error, pattern, "is not DATABASE.TABLE. For a whole database, add .*");
    /* Names may hold spaces, but this is far more likely a list that lacks its comma. */
    if (space && strchr(space, '.'))
        return hg_refuse(
            error, pattern,
            "looks like two patterns. Separate them with a comma, or write ? for a space in a name.");
    if (strpbrk(pattern, "`\"%[") || strstr(pattern, "\\."))
        return hg_refuse(error, pattern, "would match nothing: patterns take only * and ?, and no quotes.");
    return true;
}

static bool apply_words(const HgSetting *setting, GStrv *field, const char *text, GError **error)
{
    bool are_patterns = setting->kind == HG_SETTING_PATTERNS;
    g_autofree char *lower = are_patterns ? g_utf8_strdown(text, -1) : NULL;

    g_strfreev(*field);
    *field = hg_split_list(are_patterns ? lower : text);
    for (char **word = *field; *word; word++) {
        if (!hg_check_name(*word, error) || (are_patterns && !check_pattern(*word, error)))
            return false;
    }
    return **field || !are_patterns || hg_bad_value(error, "it needs a pattern, such as sales.*");
}

static bool apply_array(const HgSetting *setting, GArray **field, GArray *array, GError **error)
{
    if (!array)
        return false;
    g_clear_pointer(field, g_array_unref);
    *field = array;
    return array->len >= setting->least || hg_bad_value(error, "it needs a network, such as 10.1.0.0/16.");
}

bool hg_setting_apply(const HgSetting *setting, void *owner, const char *text, const char *folder,
                      GError **error)
{
    void *field = field_of(setting, owner);

    switch (setting->kind) {
    case HG_SETTING_SWITCH:
        return hg_parse_switch(text, field, error);
    case HG_SETTING_COUNT:
        return hg_parse_count(text, (unsigned)setting->least, setting->most ? setting->most : DEFAULT_MOST,
                              field, error);
    case HG_SETTING_SIZE:
        return hg_parse_size(text, field, error) && check_least(setting, *(size_t *)field, error);
    case HG_SETTING_DURATION:
        return hg_parse_duration(text, field, error) && check_least(setting, *(int64_t *)field, error);
    case HG_SETTING_CHOICE:
    case HG_SETTING_ACTION:
        return apply_choice(setting, field, text, error);
    case HG_SETTING_TEXT:
    case HG_SETTING_PATH:
        return apply_text(setting, field, text, folder, error);
    case HG_SETTING_ENDPOINT:
        return apply_endpoint(setting, field, text, error);
    case HG_SETTING_ENDPOINTS:
        return apply_array(setting, field, *text ? hg_parse_endpoints(text, error) : hg_endpoints_new(),
                           error);
    case HG_SETTING_NETWORKS:
        return apply_array(setting, field, hg_parse_networks(text, error), error);
    case HG_SETTING_WORDS:
    case HG_SETTING_PATTERNS:
        return apply_words(setting, field, text, error);
    }
    g_assert_not_reached();
}

char *hg_setting_text(const HgSetting *setting, const void *owner)
{
    void *field = field_of(setting, owner);

    switch (setting->kind) {
    case HG_SETTING_SWITCH:
        return g_strdup(*(bool *)field ? "true" : "false");
    case HG_SETTING_COUNT:
        return g_strdup_printf("%u", *(unsigned *)field);
    case HG_SETTING_SIZE:
        return hg_size_text(*(size_t *)field);
    case HG_SETTING_DURATION:
        return hg_duration_text(*(int64_t *)field);
    case HG_SETTING_CHOICE:
        return g_strdup(setting->choices[*(unsigned *)field]);
    case HG_SETTING_ACTION:
        return g_strdup(action_names[*(HgAction *)field]);
    case HG_SETTING_TEXT:
    case HG_SETTING_PATH:
        return g_strdup(*(char **)field ? *(char **)field : "");
    case HG_SETTING_ENDPOINT:
        return ((HgEndpoint *)field)->host ? hg_endpoint_text(field) : g_strdup("");
    case HG_SETTING_ENDPOINTS:
        return endpoints_text(*(GArray **)field);
    case HG_SETTING_NETWORKS:
        return hg_networks_text(*(GArray **)field);
    case HG_SETTING_WORDS:
    case HG_SETTING_PATTERNS:
        return *(GStrv *)field ? g_strjoinv(", ", *(GStrv *)field) : g_strdup("");
    }
    g_assert_not_reached();
}

/* The policy frees its own. */
static void clear_settings(HgConfig *config)
{
    for (const HgSetting *setting = hg_settings(); setting->name; setting++) {
        void *field = field_of(setting, config);
        if (setting->in_policy)
            continue;
        if (setting->kind == HG_SETTING_TEXT || setting->kind == HG_SETTING_PATH)
            g_free(*(char **)field);
        else if (setting->kind == HG_SETTING_ENDPOINT)
            g_free(((HgEndpoint *)field)->host);
        else if (setting->kind == HG_SETTING_WORDS)
            g_strfreev(*(GStrv *)field);
        else if (hg_setting_is_list(setting))
            g_array_unref(*(GArray **)field);
    }
}

HgConfig *hg_settings_defaults(void)
{
    HgConfig *config = hg_config_new(clear_settings);

    for (const HgSetting *setting = hg_settings(); setting->name; setting++) {
        const char *text = setting->fallback ? setting->fallback : "";
        if (!setting->in_policy && !hg_setting_apply(setting, config, text, NULL, NULL))
            g_error("the default of %s is not valid", setting->name);
    }
    return config;
}

/* Flags. */

static gboolean keep_flag(const char *option, const char *value, void *flags, GError **error G_GNUC_UNUSED)
{
    g_autofree char *flag = g_strdup_printf("%s=%s", option + strlen("--"), value ? value : "true");

    g_strv_builder_add(flags, flag);
    return TRUE;
}

void hg_setting_add_flag(const HgSetting *setting, GOptionGroup *group)
{
    static const char *const placeholders[HG_SETTING_PATTERNS + 1] = {
        [HG_SETTING_COUNT] = "N",
        [HG_SETTING_SIZE] = "SIZE",
        [HG_SETTING_DURATION] = "TIME",
        [HG_SETTING_TEXT] = "NAME",
        [HG_SETTING_PATH] = "FILE",
        [HG_SETTING_ENDPOINT] = "HOST:PORT",
        [HG_SETTING_ENDPOINTS] = "HOST:PORT,...",
        [HG_SETTING_NETWORKS] = "NETWORK,...",
        [HG_SETTING_WORDS] = "NAME,...",
    };
    const char *value = setting->placeholder ? setting->placeholder : placeholders[setting->kind];
    const char *remark = setting->fallback;
    g_autofree char *choices = setting->choices ? g_strjoinv("|", (char **)setting->choices) : NULL;

    /* A long list of choices would widen every line, so it follows the help. The first is the default. */
    if (choices && setting->choices[2]) {
        value = "CHOICE";
        remark = choices;
    } else if (choices) {
        value = g_intern_string(choices);
    }
    g_autofree char *help =
        remark ? g_strdup_printf("%s (%s)", setting->help, remark) : g_strdup(setting->help);
    const GOptionEntry entries[] = {
        {setting->name, 0, G_OPTION_FLAG_FILENAME | (value ? 0 : G_OPTION_FLAG_OPTIONAL_ARG),
         G_OPTION_ARG_CALLBACK, (void *)keep_flag, g_intern_string(help), value},
        G_OPTION_ENTRY_NULL,
    };
    g_option_group_add_entries(group, entries);
}
