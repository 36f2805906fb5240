/* Examines metastores, and prints each remark as it finds it. */
#include "base/text.h"
#include "cli/doctor/link.h"
#include "cli/value.h"
#include "thrift/hive/reply.h"

#include <stdio.h>

#define WIDTH 100
#define MARGIN 10
#define REPLY_MAX ((size_t)4 << 20)

#define SCRATCH_TABLE "hms_guard_doctor"
#define SCRATCH_KEY "hms-guard.doctor"

/* A listener may write from another thread, after the read has returned. */
#define LOOKS 5
#define LOOK_INTERVAL (200 * G_TIME_SPAN_MILLISECOND)

G_DEFINE_AUTOPTR_CLEANUP_FUNC(HmsContext, g_object_unref)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HmsManyNames, g_object_unref)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HmsManyTables, g_object_unref)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HmsOneName, g_object_unref)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HmsTable, g_object_unref)

typedef enum {
    OK,
    NOTE,
    WARNING, /* commits can be lost, or the guard cannot protect them */
    UNKNOWN, /* could not be examined */
} Grade;

/* The calls that only some servers have. A read fires the read listeners, and a check does not. */
typedef enum {
    READ,
    READ_REQUEST,
    CHECK,
    CHECK_REQUEST,
    CATALOGS,
    CALL_COUNT,
} Call;

typedef struct {
    char *database; /* for the scratch table, or NULL */
    unsigned remarks[UNKNOWN + 1];

    /* Of the present server. */
    HgDoctorLink *link;
    bool has[CALL_COUNT];
} Doctor;

static void print_wrapped(const char *label, const char *text)
{
    g_auto(GStrv) words = g_strsplit(text, " ", -1);
    size_t column = (size_t)printf("  %-*s", MARGIN - 2, label);

    for (char **word = words; *word; word++) {
        g_autofree char *shown = hg_printable(*word);
        if (column > MARGIN && column + 1 + strlen(shown) > WIDTH) {
            printf("\n%*s", MARGIN, "");
            column = MARGIN;
        }
        column += (size_t)printf(" %s", shown);
    }
    putchar('\n');
    fflush(stdout);
}

/* The arguments may be text from the wire. `fix` may be NULL. */
G_GNUC_PRINTF(4, 5) static void remark(Doctor *doctor, Grade grade, const char *fix, const char *format, ...)
{
    static const char *const labels[] = {"ok", "note", "warning", "unknown"};
    va_list values;
    va_start(values, format);
    g_autofree char *text = g_strdup_vprintf(format, values);
    va_end(values);
    g_autofree char *advice = g_strconcat("Fix: ", fix, NULL);

    print_wrapped(labels[grade], text);
    if (fix)
        print_wrapped("", advice);
    doctor->remarks[grade]++;
}

/* The calls. */

/* Only a check sets `found`, and only if the table is there. */
static bool ask(const Doctor *doctor, Call call, const char *database, const char *table, HmsTable **found)
{
    HmsMetastoreIf *client = doctor->link->client;
    g_autoptr(HmsOneName) name = g_object_new(HMS_TYPE_ONE_NAME, "database", database, "table", table, NULL);

    if (call == CATALOGS)
        return hms_metastore_if_get_catalogs(client, NULL);
    if (call == READ)
        return hms_metastore_if_get_table(client, database, table, NULL);
    if (call == READ_REQUEST)
        return hms_metastore_if_get_table_req(client, name, NULL);

    g_autoptr(HmsManyNames) names = g_object_new(HMS_TYPE_MANY_NAMES, "database", database, NULL);
    g_autoptr(HmsManyTables) result = g_object_new(HMS_TYPE_MANY_TABLES, NULL);
    g_ptr_array_add(names->tables, g_strdup(table));
    bool worked = call == CHECK_REQUEST
                      ? hms_metastore_if_get_table_objects_by_name_req(client, &result, names, NULL)
                      : hms_metastore_if_get_table_objects_by_name(client, &result->tables, database,
                                                                   names->tables, NULL);
    if (found && worked && result->tables->len)
        *found = g_object_ref(result->tables->pdata[0]);
    return worked;
}

static const char *generation(const bool *has)
{
    if (!has[READ_REQUEST])
        return "older than 2.3";
    if (!has[READ])
        return "4.0.1 or later";
    return has[CATALOGS] ? "3.0 to 4.0.0" : "2.3";
}

static void report_calls(Doctor *doctor)
{
    static const char *const names[CALL_COUNT] = {"get_table", "get_table_req", "get_table_objects_by_name",
                                                  "get_table_objects_by_name_req", "get_catalogs"};
    g_autoptr(GString) present = g_string_new(NULL);
    g_autoptr(GString) missing = g_string_new(NULL);

    for (Call call = 0; call < CALL_COUNT; call++) {
        GString *list = doctor->has[call] ? present : missing;
        g_string_append_printf(list, "%s%s", list->len ? ", " : "", names[call]);
    }
    remark(doctor, OK, NULL, "Calls: it has %s%s%s.", present->str, missing->len ? "; it lacks " : "",
           missing->str);
    if (!doctor->has[CHECK] && !doctor->has[CHECK_REQUEST])
        remark(doctor, WARNING, "Put the guard directly in front of the metastore.",
               "Without get_table_objects_by_name in either form, the guard cannot read a stored table, and "
               "blocks every Iceberg commit.");
    if (!doctor->has[READ])
        remark(doctor, NOTE, "Send them through the guard in enforce mode, which translates the call.",
               "Clients that call get_table, such as Spark's built-in Hive client, fail on this server.");
}

static bool survey_calls(Doctor *doctor)
{
    HgDoctorLink *link = doctor->link;
    g_autofree char *version = NULL;

    hms_metastore_if_get_version(link->client, &version, NULL);
    for (Call call = 0; call < CALL_COUNT; call++) {
        /* The table is not there, so that no listener fires. */
        ask(doctor, call, "default", "hms_guard_doctor_absent", NULL);
        if (link->failure)
            return false;
        doctor->has[call] = !hg_reply_is_unknown_method(link->reply);
    }
    if (!doctor->has[READ] && !doctor->has[READ_REQUEST])
        return hg_bad_value(&link->failure,
                            "it speaks Thrift, but has no call that reads a table, so it is no metastore");
    /* Up to Hive 3 the answer is always 3.0, whatever the release. */
    if (version && *version && !g_str_equal(version, "3.0"))
        remark(doctor, OK, NULL, "Version: %.400s, by its own word.", version);
    else
        remark(doctor, OK, NULL, "Version: %s, to judge by its calls.", generation(doctor->has));
    report_calls(doctor);
    return true;
}

/* The settings. Each of these functions looks at one item of one, and says whether it made a remark. */

static bool report_listener(Doctor *doctor, const char *key, const char *class)
{
    /* Hive's own listeners that authorize, validate, count or notify. */
    static const char *const harmless[] = {
        "org.apache.hadoop.hive.metastore.AcidEventListener",
        "org.apache.hadoop.hive.metastore.HMSMetricsListener",
        "org.apache.hadoop.hive.metastore.TransactionalValidationListener",
        "org.apache.hadoop.hive.ql.security.authorization.AuthorizationPreEventListener",
        "org.apache.hadoop.hive.ql.security.authorization.plugin.metastore.HiveMetaStoreAuthorizer",
        "org.apache.hive.hcatalog.listener.DbNotificationListener",
        "org.apache.hive.hcatalog.listener.NotificationListener",
        NULL,
    };

    if (g_strv_contains(harmless, class))
        remark(doctor, OK, NULL, "Listener: %s is Hive's own, and writes no table back.", class);
    else if (strstr(key, ".pre.event.") || strstr(key, ".end.function."))
        remark(doctor, WARNING,
               "Find out whether it writes: --scratch-database tests that. If so, remove it, or send every "
               "client through the guard in enforce mode, readers too, with the fence on. If it records "
               "access times, hms-guard usage can replace it: see docs/usage.md.",
               "Listener: %s runs inside the server on every read (%s). If it writes the table back, as "
               "access-time listeners do, it can undo a commit.",
               class, key);
    else
        remark(doctor, NOTE,
               "Make sure that it does not alter tables. The guard's watch reports it if it undoes a commit.",
               "Listener: %s runs inside the server on every change (%s).", class, key);
    return true;
}

static bool report_hook(Doctor *doctor, const char *key, const char *class)
{
    if (!strcasestr(class, "accesstime"))
        return false;
    remark(doctor, WARNING,
           "Remove the hook, or send Hive through the guard in enforce mode, which keeps the access time and "
           "the commit. hms-guard usage can replace it: see docs/usage.md.",
           "Hook: %s (%s) makes each Hive query that shares this configuration write its tables back, which "
           "can undo a commit.",
           class, key);
    return true;
}

static bool report_discovery(Doctor *doctor, const char *key G_GNUC_UNUSED, const char *mode)
{
    if (g_ascii_strcasecmp(mode, "zookeeper") != 0)
        return false;
    remark(doctor, WARNING,
           "Give clients the guard's address in hive.metastore.uris and turn their discovery off, or give "
           "them a ZooKeeper namespace in which only guards register.",
           "Discovery: the server registers its own address in ZooKeeper, so clients that look it up there "
           "go round the guard.");
    return true;
}

/* Hive 3 and later answer to these older keys too. */
static const struct {
    const char *keys[5];
    bool (*report)(Doctor *doctor, const char *key, const char *item);
    const char *good_news; /* if all keys were read, and no remark was made */
} topics[] = {
    {{"hive.metastore.pre.event.listeners", "hive.metastore.end.function.listeners",
      "hive.metastore.event.listeners", "hive.metastore.transactional.event.listeners"},
     report_listener,
     "Listeners: none is configured."},
    {{"hive.exec.pre.hooks", "hive.exec.post.hooks"},
     report_hook,
     "Hooks: no access-time hook is in the server's configuration. Clients have their own, and shadow mode "
     "shows what they do."},
    {{"hive.metastore.service.discovery.mode"},
     report_discovery,
     "Discovery: the server does not register in ZooKeeper."},
};

static bool survey_settings(Doctor *doctor)
{
    const HgDoctorLink *link = doctor->link;

    for (size_t i = 0; i < G_N_ELEMENTS(topics); i++) {
        bool remarked = false;
        for (const char *const *key = topics[i].keys; *key; key++) {
            g_autofree char *value = NULL;
            if (!hms_metastore_if_get_config_value(link->client, &value, *key, "", NULL)) {
                if (link->failure)
                    return false;
                remark(doctor, UNKNOWN, "Look it up in the server's hive-site.xml or metastore-site.xml.",
                       "The server does not show %s: %s", *key, link->problem->str);
                remarked = true;
            }
            g_auto(GStrv) items = hg_split_list(value ? value : "");
            for (char **item = items; *item; item++)
                remarked |= topics[i].report(doctor, *key, *item);
        }
        if (!remarked)
            remark(doctor, OK, NULL, "%s", topics[i].good_news);
    }
    return true;
}

/* The tests that write, to a table of their own. After one that returns false, the link has the problem. */

static void put(GHashTable *map, const char *key, const char *value)
{
    g_hash_table_insert(map, g_strdup(key), g_strdup(value));
}

/* It is managed, so that its directory goes with it, and long unread, so that a listener has work to do. */
static bool create_scratch(const Doctor *doctor)
{
    g_autoptr(HmsTable) table =
        g_object_new(HMS_TYPE_TABLE, "name", SCRATCH_TABLE, "database", doctor->database, "owner",
                     g_get_user_name(), "access_time", 1, "type", "MANAGED_TABLE", NULL);
    HmsStorage *storage = table->storage;

    g_ptr_array_add(storage->columns, g_object_new(HMS_TYPE_COLUMN, "name", "id", "type", "int", NULL));
    storage->input_format = g_strdup("org.apache.hadoop.mapred.TextInputFormat");
    storage->output_format = g_strdup("org.apache.hadoop.hive.ql.io.HiveIgnoreKeyTextOutputFormat");
    storage->serde->library = g_strdup("org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe");
    put(table->parameters, SCRATCH_KEY, "created");
    hg_remote_introduce(doctor->link->remote, &doctor->link->failure);
    return hms_metastore_if_create_table(doctor->link->client, table, NULL);
}

static HmsTable *stored(const Doctor *doctor)
{
    Call check = doctor->has[CHECK_REQUEST] ? CHECK_REQUEST : CHECK;
    HmsTable *table = NULL;

    if (ask(doctor, check, doctor->database, SCRATCH_TABLE, &table) && !table)
        g_string_assign(doctor->link->problem, "the new table is gone, or hidden from this user");
    return table;
}

static bool differ(const HmsTable *before, const HmsTable *after)
{
    GHashTableIter parameters;

    g_hash_table_iter_init(&parameters, before->parameters);
    for (gpointer key, value; g_hash_table_iter_next(&parameters, &key, &value);) {
        if (g_strcmp0(value, g_hash_table_lookup(after->parameters, key)) != 0)
            return true;
    }
    return before->access_time != after->access_time ||
           g_hash_table_size(before->parameters) != g_hash_table_size(after->parameters);
}

static bool test_read(Doctor *doctor)
{
    g_autoptr(HmsTable) before = stored(doctor);
    Call read = doctor->has[READ_REQUEST] ? READ_REQUEST : READ;

    if (!before || !ask(doctor, read, doctor->database, SCRATCH_TABLE, NULL))
        return false;
    for (int look = 0; look <= LOOKS; look++) {
        g_usleep(look ? LOOK_INTERVAL : 0);
        g_autoptr(HmsTable) after = stored(doctor);
        if (!after)
            return false;
        if (differ(before, after)) {
            remark(doctor, WARNING,
                   "Remove the listener that does it, or send every client through the guard in enforce "
                   "mode, readers too, with the fence on.",
                   "Reads: reading a table made the server write it back%s. A commit that lands in between "
                   "is lost.",
                   look ? ", after the read had returned, which is too late for the guard's fence" : "");
            return true;
        }
    }
    remark(doctor, OK, NULL, "Reads: reading the scratch table did not change it.");
    return true;
}

/* Sets the parameter to `value` if it is `expected`. Returns the alter's reply, if there is one. */
static const HgMessage *set_if(const Doctor *doctor, const char *expected, const char *value)
{
    g_autoptr(HmsContext) context = g_object_new(HMS_TYPE_CONTEXT, NULL);
    g_autoptr(HmsTable) table = stored(doctor);

    if (!table)
        return NULL;
    put(table->parameters, SCRATCH_KEY, value);
    put(context->properties, "expected_parameter_key", SCRATCH_KEY);
    put(context->properties, "expected_parameter_value", expected);
    put(context->properties, "DO_NOT_UPDATE_STATS", "true");
    hms_metastore_if_alter_table_with_environment_context(doctor->link->client, doctor->database,
                                                          SCRATCH_TABLE, table, context, NULL);
    return doctor->link->reply;
}

static bool test_compare_and_set(Doctor *doctor)
{
    const HgMessage *right = set_if(doctor, "created", "first");
    if (right && !hg_message_is_success(right)) {
        remark(doctor, NOTE,
               "Keep Iceberg's locks on (iceberg.engine.hive.lock-enabled), and the guard's compare-and-set "
               "setting off.",
               "Compare-and-set: the server fails an alter even if its expectation is right: %s",
               doctor->link->problem->str);
        return true;
    }
    const HgMessage *wrong = right ? set_if(doctor, "stale", "second") : NULL;
    if (wrong && hg_message_is_success(wrong))
        remark(doctor, WARNING,
               "Keep Iceberg's locks on (iceberg.engine.hive.lock-enabled), or send every writer through the "
               "guard in enforce mode.",
               "Compare-and-set: the server ignores it, and reports success. Iceberg writers that run "
               "without locks overwrite each other's commits.");
    else if (wrong)
        remark(doctor, OK, NULL, "Compare-and-set: it works.");
    return wrong != NULL;
}

/* A table of that name that is already there is left alone. */
static void test_scratch(Doctor *doctor)
{
    const GString *problem = doctor->link->problem;

    if (!create_scratch(doctor)) {
        remark(doctor, UNKNOWN,
               "Name a database that exists and that you may write to. If an interrupted run left the table "
               "there, drop it.",
               "Cannot create the table %s." SCRATCH_TABLE ": %s", doctor->database, problem->str);
        return;
    }
    if (!test_read(doctor) || !test_compare_and_set(doctor))
        remark(doctor, UNKNOWN, "Look for the cause in the server's log.",
               "The tests on the scratch table stopped: %s", problem->str);
    if (!hms_metastore_if_drop_table(doctor->link->client, doctor->database, SCRATCH_TABLE, TRUE, NULL))
        remark(doctor, UNKNOWN, "Drop it by hand.", "Cannot drop the table %s." SCRATCH_TABLE ": %s",
               doctor->database, problem->str);
}

/* The command. */

static void report_login(Doctor *doctor, HgProtection protection)
{
    if (protection == HG_PROTECTION_AUTH)
        remark(doctor, OK, NULL,
               "Kerberos: the protection is auth. The guard needs kerberos-keytab only to name users.");
    else if (protection != HG_PROTECTION_UNKNOWN)
        remark(doctor, NOTE,
               "Give the guard kerberos-keytab. If clients use delegation tokens, use TLS instead.",
               "Kerberos: the server offers %s. The guard reads such connections only with the server's "
               "keytab, and never those with a delegation token.",
               protection == HG_PROTECTION_PRIVACY ? "auth-conf" : "auth-int");
}

static void report_failure(Doctor *doctor, const GError *failure, bool uses_tls)
{
    bool unreachable = g_error_matches(failure, HG_CLIENT_ERROR, HG_CLIENT_ERROR_UNREACHABLE);
    bool timed_out = g_error_matches(failure, HG_CLIENT_ERROR, HG_CLIENT_ERROR_TIMEOUT);
    const char *fix = "Check that this is the metastore's Thrift port (usually 9083), that the server is up, "
                      "and what its log says.";

    if (g_error_matches(failure, HG_CLIENT_ERROR, HG_CLIENT_ERROR_LOGIN))
        fix = "Without Kerberos, look by hand at hive.metastore.pre.event.listeners, hive.exec.pre.hooks and "
              "metastore.service.discovery.mode in the server's configuration.";
    else if (uses_tls)
        fix = "Give doctor the --upstream-tls-* flags that the guard would need, and see what the server's "
              "log says.";
    remark(doctor, UNKNOWN, fix, "Cannot examine the server: %s%s%s.", unreachable ? "cannot connect: " : "",
           failure->message, timed_out ? " (--timeout)" : "");
}

static void examine(Doctor *doctor, HgRemote *remote, const HgEndpoint *endpoint)
{
    g_autoptr(GError) failure = NULL;
    bool found = hg_remote_connect(remote, endpoint, &failure);
    bool uses_tls = remote->options.tls != NULL;

    if (uses_tls)
        remark(doctor, OK, NULL, "Transport: TLS. The guard needs upstream-tls.");
    if (!found) {
        report_failure(doctor, failure, uses_tls);
        return;
    }
    remark(doctor, OK, NULL, "Transport: %s.", hg_dialect_name(remote->dialect));
    doctor->link = hg_link_open(remote);
    if (survey_calls(doctor) && survey_settings(doctor)) {
        report_login(doctor, hg_client_protection(remote->client));
        if (doctor->database)
            test_scratch(doctor);
        else
            remark(doctor, NOTE, NULL,
                   "Nothing was written. With --scratch-database, doctor also tests whether a read writes "
                   "the table back and whether compare-and-set works.");
    } else {
        report_failure(doctor, doctor->link->failure, uses_tls);
    }
    hg_link_close(doctor->link);
}

static HgExit run(int argc, char **argv, GError **error)
{
    g_autofree char *database = NULL;
    const GOptionEntry options[] = {
        {"scratch-database", 0, 0, G_OPTION_ARG_FILENAME, (void *)&database,
         "Also run the tests that write, on a table " SCRATCH_TABLE " that it creates there and drops",
         "NAME"},
        G_OPTION_ENTRY_NULL,
    };
    g_auto(HgRemote) remote = {0};
    g_auto(GStrv) others = hg_remote_parse(&remote, &hg_doctor_command, options, true, argc, argv, error);
    if (!others)
        return HG_EXIT_TROUBLE;
    const GArray *upstreams = remote.config->upstreams;
    if (upstreams->len == 0 || others[0])
        return hg_command_misuse(&hg_doctor_command, error, "name the metastore with --upstream HOST:PORT");
    if (database && !*g_strstrip(database))
        return hg_command_misuse(&hg_doctor_command, error, "--scratch-database needs a name");

    Doctor doctor = {.database = database};
    remote.limits.max_reply = REPLY_MAX;
    for (guint i = 0; i < upstreams->len; i++) {
        g_autofree char *address = hg_endpoint_text(&g_array_index(upstreams, HgEndpoint, i));
        g_print("%s\n", address);
        examine(&doctor, &remote, &g_array_index(upstreams, HgEndpoint, i));
        putchar('\n');
    }
    unsigned warnings = doctor.remarks[WARNING];
    printf("%u warning%s%s.\n", warnings, hg_plural(warnings),
           doctor.remarks[UNKNOWN] ? ", and the examination is incomplete" : "");
    if (doctor.remarks[UNKNOWN])
        return HG_EXIT_TROUBLE;
    return warnings ? HG_EXIT_FINDINGS : HG_EXIT_OK;
}

const HgCommand hg_doctor_command = {
    .name = "doctor",
    .usage = "--upstream HOST:PORT [--scratch-database NAME]",
    .summary = "Examine a metastore for what can undo commits or let clients go round the guard.",
    .examples = "  hms-guard doctor --upstream thrift://metastore:9083\n"
                "  hms-guard doctor --upstream metastore:9083 --scratch-database tmp\n"
                "  hms-guard doctor --upstream metastore:9083 --upstream-tls-ca ca.pem\n",
    .run = run,
};
