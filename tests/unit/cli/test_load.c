#include "cli/load.h"
#include "cli/settings.h"

#include <setjmp.h>
#include <unistd.h>

#include <cmocka.h>

/* `variables` and `flags` are separated by spaces. */
static HgConfig *load(const char *text, const char *variables, const char *flags, GError **error)
{
    g_autofree char *path = NULL;
    close(g_file_open_tmp("hms-guard-XXXXXX.conf", &path, NULL));
    assert_true(g_file_set_contents_full(path, text, -1, G_FILE_SET_CONTENTS_NONE, 0600, NULL));

    g_auto(GStrv) environment = g_strsplit(variables, " ", -1);
    g_auto(GStrv) settings = g_strsplit(flags, " ", -1);
    HgConfig *config = hg_config_load(&(HgConfigSources){path, environment, settings}, error);
    unlink(path);
    return config;
}

static void assert_mistake(const char *text, const char *variables, const char *flags, const char *part)
{
    g_autoptr(GError) error = NULL;

    assert_null(load(text, variables, flags, &error));
    if (!strstr(error->message, part))
        fail_msg("\"%s\" lacks \"%s\"", error->message, part);
}

static void each_setting_starts_at_the_default_of_its_row(void **state G_GNUC_UNUSED)
{
    g_autoptr(HgConfig) loaded = load("", "", "", NULL);

    for (const HgSetting *setting = hg_settings(); setting->name; setting++) {
        g_autofree char *value = hg_setting_text(setting, loaded);
        if (setting->fallback)
            assert_string_equal(value, setting->fallback);
    }
    assert_int_equal(loaded->max_message, 64 << 20);
    assert_int_equal(loaded->max_connections, 10000);
    assert_int_equal(loaded->stall_timeout, 60 * G_USEC_PER_SEC);
    assert_null(loaded->admin.host);
    assert_string_equal(hg_setting_find(hg_settings(), "restore")->fallback, "true");
    assert_string_equal(hg_setting_find(hg_settings(), "ledger-size")->fallback, "256MiB");
}

static const char *other_value(const HgSetting *setting)
{
    static const char *const values[] = {
        [HG_SETTING_COUNT] = "7",
        [HG_SETTING_SIZE] = "7MiB",
        [HG_SETTING_DURATION] = "7s",
        [HG_SETTING_TEXT] = "/seven # and more",
        [HG_SETTING_PATH] = "/seven",
        [HG_SETTING_ENDPOINT] = "[::1]:7",
        [HG_SETTING_ENDPOINTS] = "a:7, b:7",
        [HG_SETTING_NETWORKS] = "10.7.0.0/16, fd00::/7",
        [HG_SETTING_WORDS] = "se, ven",
    };

    if (setting->kind == HG_SETTING_SWITCH)
        return g_str_equal(setting->fallback, "true") ? "false" : "true";
    return setting->choices ? setting->choices[1] : values[setting->kind];
}

static void each_setting_has_a_field_of_its_own(void **state G_GNUC_UNUSED)
{
    g_autoptr(HgConfig) defaults = load("", "", "", NULL);

    for (const HgSetting *changed = hg_settings(); changed->name; changed++) {
        g_autoptr(HgConfig) config = load("", "", "", NULL);
        assert_true(hg_setting_apply(changed, config, other_value(changed), NULL, NULL));
        for (const HgSetting *setting = hg_settings(); setting->name; setting++) {
            g_autofree char *value = hg_setting_text(setting, config);
            g_autofree char *usual = hg_setting_text(setting, defaults);
            assert_string_equal(value, setting == changed ? other_value(changed) : usual);
        }
        assert_true(!changed->needs || hg_setting_find(hg_settings(), changed->needs));
    }
}

static void a_printed_configuration_reads_back_the_same(void **state G_GNUC_UNUSED)
{
    g_autoptr(HgConfig) config = load(
        "[scope a]\ntables = a.*, c.d.e\nsources = ::1\nmode = shadow\nrule-conflict = audit", "", "", NULL);
    for (const HgSetting *setting = hg_settings(); setting->name; setting++)
        assert_true(hg_setting_apply(setting, config, other_value(setting), NULL, NULL));
    /* These two may not equal the audit file and the namespace of discovery. */
    g_clear_pointer(&config->capture, g_free);
    g_clear_pointer(&config->register_namespace, g_free);

    g_autofree char *text = hg_config_text(config);
    g_autoptr(HgConfig) again = load(text, "", "", NULL);
    assert_non_null(again);
    g_autofree char *text_again = hg_config_text(again);
    assert_string_equal(text, text_again);
    assert_non_null(
        strstr(text, "tables = a.*, c.d.e\nsources = ::1/128\nmode = shadow\nrule-conflict = audit"));
}

static void a_value_with_both_kinds_of_quote_is_printed_so_that_it_reads_back(void **state G_GNUC_UNUSED)
{
    g_autoptr(HgConfig) config = load("", "", "audit=/a'b\";", NULL);
    g_autofree char *text = hg_config_text(config);
    g_autoptr(HgConfig) again = load(text, "", "", NULL);

    assert_non_null(again);
    assert_string_equal(again->audit, config->audit);
}

static void flags_override_variables_which_override_the_file(void **state G_GNUC_UNUSED)
{
    g_autoptr(HgConfig) config =
        load("max-depth = 1\nmax-held = 1\nmax-message = 1\nupstream = a\ncapture = /c",
             "HMS_GUARD_MAX_HELD=2 HMS_GUARD_MAX_MESSAGE=2 HMS_GUARD_MAX_DEPTH=",
             "max-message=3 upstream=b upstream=c capture=", NULL);

    assert_int_equal(config->max_depth, 1);
    assert_int_equal(config->max_held, 2);
    assert_int_equal(config->max_message, 3);
    assert_int_equal(config->upstreams->len, 2);
    assert_string_equal(g_array_index(config->upstreams, HgEndpoint, 0).host, "b");
    assert_null(config->capture);
}

static void the_variables_of_a_kubernetes_service_are_ignored(void **state G_GNUC_UNUSED)
{
    g_autoptr(HgConfig) config =
        load("",
             "HMS_GUARD_PORT=tcp://10.0.0.1:9083 HMS_GUARD_SERVICE_HOST=10.0.0.1 HMS_GUARD_SERVICE_PORT=9083 "
             "HMS_GUARD_SERVICE_PORT_ADMIN=9085 HMS_GUARD_PORT_9083_TCP_ADDR=10.0.0.1 "
             "HMS_GUARD_ADMIN_PORT=tcp://10.0.0.2:9085 HMS_GUARD_CLUSTER_PORT=tcp://10.0.0.3:9083",
             "", NULL);

    assert_non_null(config);
    assert_null(config->admin.host);
    assert_mistake("", "HMS_GUARD_MOED=shadow", "",
                   "HMS_GUARD_MOED: unknown setting. Did you mean HMS_GUARD_MODE?");
}

static void a_port_alone_keeps_the_admin_port_on_loopback(void **state G_GNUC_UNUSED)
{
    g_autoptr(HgConfig) config = load("admin = :9085\nlisten = 9084", "", "", NULL);

    assert_string_equal(config->admin.host, "127.0.0.1");
    assert_string_equal(config->listen.host, "0.0.0.0");
}

static void a_relative_path_starts_at_the_folder_of_the_file(void **state G_GNUC_UNUSED)
{
    g_autoptr(HgConfig) config = load("audit = audit.jsonl", "", "capture=here.pcap", NULL);
    g_autofree char *expected = g_build_filename(g_get_tmp_dir(), "audit.jsonl", NULL);

    assert_string_equal(config->audit, expected);
    assert_string_equal(config->capture, "here.pcap");
}

static void a_limit_of_zero_is_zero(void **state G_GNUC_UNUSED)
{
    g_autoptr(HgConfig) config =
        load("max-connections = 0\nledger-size = 0\nfence-timeout = 0", "", "", NULL);

    assert_int_equal(config->max_connections, 0);
    assert_int_equal(config->policy->ledger_size, 0);
    assert_int_equal(config->policy->fence_timeout, 0);
    assert_mistake("keepalive = 0", "", "", "at least 1s; 0 does not turn it off");
}

static void an_empty_certificate_does_not_let_every_client_in(void **state G_GNUC_UNUSED)
{
    assert_mistake("tls-certificate =\ntls-ca = ca.pem\ntls-require-client-certificate = true", "", "",
                   ":1: tls-certificate: it is empty");
}

static void scopes_choose_by_table_and_by_network(void **state G_GNUC_UNUSED)
{
    g_autoptr(HgConfig) config = load("mode = shadow\n"
                                      "[scope one]\ntables = Sales.*\nmode = enforce\n"
                                      "[scope two]\nsources = 10.1.0.0/16\nrule-stale-pointer = block\n",
                                      "", "", NULL);
    g_autoptr(HgName) sales = hg_name_new_flat(HG_LITERAL("sales"), HG_LITERAL("orders"));
    g_autoptr(HgName) other = hg_name_new_flat(HG_LITERAL("other"), HG_LITERAL("orders"));
    HgAddress inside = hg_address_of_ip((uint8_t[]){10, 1, 2, 3}, 4, 0);
    HgAddress outside = hg_address_of_ip((uint8_t[]){10, 2, 2, 3}, 4, 0);
    const HgPolicy *policy = config->policy;

    assert_int_equal(hg_policy_mode(policy, sales, &outside), HG_MODE_ENFORCE);
    assert_int_equal(hg_policy_mode(policy, other, &inside), HG_MODE_SHADOW);
    assert_int_equal(hg_policy_action(policy, HG_RULE_STALE_POINTER, other, &inside), HG_ACTION_BLOCK);
    assert_int_equal(hg_policy_action(policy, HG_RULE_STALE_POINTER, other, &outside), HG_ACTION_DEFAULT);
}

static void each_section_sets_its_own_mode(void **state G_GNUC_UNUSED)
{
    const char *scopes = "\n[scope 1]\ntables = a.*\nmode = enforce\n"
                         "\n[scope 2]\ntables = b.*\nmode = shadow\n"
                         "\n[scope 3]\ntables = c.*\nmax-calls-per-second = 5\n";
    g_autofree char *file = g_strconcat(scopes, "[guard]\nmode = shadow\n", NULL);
    g_autoptr(HgConfig) config = load(file, "", "", NULL);
    g_autofree char *text = hg_config_text(config);

    assert_int_equal(config->policy->mode, HG_MODE_SHADOW);
    assert_true(g_str_has_suffix(text, scopes));
}

static void each_mistake_is_named_with_its_line(void **state G_GNUC_UNUSED)
{
    const char *const cases[][2] = {
        {"\r\n\rmoed = shadow", ":3: unknown setting 'moed'. Did you mean mode?"},
        {"mode = shadow\n[guard]\nMode = enforce", ":3: mode is already set in line 1"},
        {"mode: shadow", ":1: 'mode: shadow' is not a setting"},
        {"mode = audit", ":1: mode: 'audit' is not a choice. Use enforce or shadow."},
        {"mode =", ":1: mode: '' is not a choice"},
        {"audit = /a ; the log", ":1: the ';' is unclear"},
        {"audit = \"/a", ":1: a quote must enclose"},
        {"audit = /caf\xe9", ":1: the line is not valid UTF-8"},
        {"audit = ~/log", ":1: audit: '~' is not expanded"},
        {"audit = \"/a #\xe9\"", ":1: the line is not valid UTF-8"},
        {"audit = /a\x1b", ":1: audit: '/a\\x1b' holds a control character"},
        {"read-additions = a\x7f", ":1: read-additions: 'a\\x7f' holds a control character"},
        {"[scope]\ntables = a.\xc2\x9b", ":2: tables: 'a.\\u009b' holds a control character"},
        {"upstream = a,\\\n b", ":1: a value cannot go on"},
        {"max-connections = 10,000", ":1: max-connections: '10,000' is not a whole number"},
        {"rule-conflict = rewrite", ":1: rule-conflict: 'rewrite' is not a choice"},
        {"[gaurd]", ":1: unknown section 'gaurd'"},
        {"[guard", ":1: '[guard' is not a section"},
        {"format = 2", ":1: the file has format '2'"},
        {"tables = a.*", ":1: tables belongs in a [scope NAME]"},
        {"[scope]\nfence = off", ":2: fence cannot be set in a scope"},
        {"[scope]\ntable = a.*", ":2: unknown setting 'table'. Did you mean tables?"},
        {"[scope]\ntables = sales", ":2: tables: 'sales' is not DATABASE.TABLE"},
        {"[scope]\ntables = a.* b.*", ":2: tables: 'a.* b.*' looks like two patterns"},
        {"[scope]\ntables = `a`.%", "patterns take only * and ?"},
        {"[scope]\nsources = 10.0.0.0/33", ":2: sources: '10.0.0.0/33' is not a network"},
        {"[scope]\nmode = shadow\nmode = shadow", ":3: mode is already set in line 2"},
        {"mode = shadow\n[scope]\n[guard]\nmode = shadow", ":4: mode is already set in line 1"},
        {"[scope]\nrule-commit = default", ":2: rule-commit: 'default' is not a choice. Use block or audit."},
        {"[scope]\ntables =", ":2: tables: it needs a pattern"},
        {"[scope]\nsources =", ":2: sources: it needs a network"},
        {"\n[scope]\nmode = enforce", ":2: this scope selects nothing"},
        {"[scope]\ntables = a.*\n[guard]", ":1: this scope changes nothing"},
        {"upstream-tls-ca = ca.pem", ":1: upstream-tls-ca: it has no effect without upstream-tls"},
        {"listen = a:1\nupstream = a:1", ":2: upstream: this is where the guard itself listens"},
        {"audit = /a\ncapture = /a", ":2: capture: this is the audit log"},
        {"audit = /a/b\ncapture = /a/./b", ":2: capture: this is the audit log"},
        {"capture-files = 0", ":1: capture-files: '0' is not a whole number from 1"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_mistake(cases[i][0], "", "", cases[i][1]);
}

static void one_mistake_does_not_hide_the_next(void **state G_GNUC_UNUSED)
{
    g_autoptr(GError) error = NULL;
    assert_null(load("a\nfence = no\n", "HMS_GUARD_RESTORE=maybe", "slow-call=5", &error));

    g_auto(GStrv) lines = g_strsplit(error->message, "\n", -1);
    assert_int_equal(g_strv_length(lines), 4);
    assert_true(g_str_has_prefix(lines[2], "HMS_GUARD_RESTORE: 'maybe'"));
    assert_true(g_str_has_prefix(lines[3], "--slow-call: '5'"));
}

static void an_unknown_flag_is_named_in_printable_text(void **state G_GNUC_UNUSED)
{
    assert_mistake("", "", "a\x1b\n=1", "--a\\x1b\\x0a: unknown setting");
}

static void a_reload_refuses_only_what_is_read_at_the_start(void **state G_GNUC_UNUSED)
{
    g_autoptr(HgConfig) running = load("", "", "", NULL);
    g_autoptr(GError) error = NULL;
    char live[] = "max-depth=7";
    char fixed[] = "audit-buffer=7";
    g_autoptr(HgConfig) next =
        hg_config_reload(&(HgConfigSources){.flags = (char *[]){live, NULL}}, running, NULL);

    assert_int_equal(next->max_depth, 7);
    assert_null(
        hg_config_reload(&(HgConfigSources){.flags = (char *[]){live, fixed, NULL}}, running, &error));
    assert_string_equal(error->message, "audit-buffer can change only with a restart");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_setting_starts_at_the_default_of_its_row),
        cmocka_unit_test(an_empty_certificate_does_not_let_every_client_in),
        cmocka_unit_test(each_setting_has_a_field_of_its_own),
        cmocka_unit_test(a_printed_configuration_reads_back_the_same),
        cmocka_unit_test(a_value_with_both_kinds_of_quote_is_printed_so_that_it_reads_back),
        cmocka_unit_test(flags_override_variables_which_override_the_file),
        cmocka_unit_test(the_variables_of_a_kubernetes_service_are_ignored),
        cmocka_unit_test(a_port_alone_keeps_the_admin_port_on_loopback),
        cmocka_unit_test(a_relative_path_starts_at_the_folder_of_the_file),
        cmocka_unit_test(a_limit_of_zero_is_zero),
        cmocka_unit_test(scopes_choose_by_table_and_by_network),
        cmocka_unit_test(each_section_sets_its_own_mode),
        cmocka_unit_test(each_mistake_is_named_with_its_line),
        cmocka_unit_test(a_reload_refuses_only_what_is_read_at_the_start),
        cmocka_unit_test(one_mistake_does_not_hide_the_next),
        cmocka_unit_test(an_unknown_flag_is_named_in_printable_text),
    };
    g_log_set_always_fatal(G_LOG_LEVEL_WARNING | G_LOG_LEVEL_CRITICAL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
