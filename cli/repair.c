/* Every call goes on one connection, and the first error ends the command: a new connection might reach
 * another peer than the one that said it enforces. */
#include "base/text.h"
#include "cli/remote.h"
#include "cli/value.h"
#include "rules/pointer.h"
#include "rules/presence.h"
#include "rules/remedy.h"
#include "thrift/hive/check.h"
#include "thrift/hive/edit.h"
#include "thrift/hive/reply.h"

#include <stdio.h>

#define UNCHANGED "Nothing was changed."

typedef struct {
    HgRemote remote;
    const HgName *name;
    char *shown;    /* the name, printable */
    HgTable *table; /* as it was read */
    bool sent;      /* the alter has left */
} Repair;

static void clear_repair(Repair *repair)
{
    hg_table_unref(repair->table);
    g_free(repair->shown);
    hg_remote_clear(&repair->remote);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Repair, clear_repair)

static bool expect_success(const HgMessage *reply, const char *what, GError **error)
{
    if (!reply || hg_message_is_success(reply))
        return reply != NULL;
    g_autoptr(GString) text = g_string_new(NULL);
    hg_text_append(text, hg_reply_error_text(reply));
    return hg_bad_value(error, "cannot %s the table: %s\n" UNCHANGED, what,
                        text->len ? text->str : "the server gives no reason");
}

static bool find_table(Repair *repair, const GPtrArray *names, GError **error)
{
    for (guint i = 0; i < names->len; i++) {
        const HgName *name = names->pdata[i];
        const HgMessage *reply = hg_remote_read_tables(&repair->remote, name, &name->table, 1, error);
        if (!expect_success(reply, "read", error))
            return false;
        g_autoptr(GPtrArray) tables = hg_reply_read_tables(reply);
        const HgTable *table = tables && tables->len ? tables->pdata[0] : NULL;
        /* A server that is older than catalogs ignores the one in the call. */
        if (table && (table->catalog.len || hg_slice_equal(name->catalog, HG_LITERAL("hive")))) {
            repair->name = name;
            repair->shown = hg_name_printable(name);
            repair->table = hg_table_ref(table);
            return true;
        }
    }
    g_autofree char *name = hg_name_printable(names->pdata[0]);
    return hg_bad_value(error, "there is no table %s, or this user may not see it.", name);
}

static bool expect_guard(const Repair *repair, GError **error)
{
    const HgRemote *remote = &repair->remote;
    const HgMessage *reply =
        hg_remote_call(remote, hg_presence_call(remote->dialect.protocol, repair->name), error);
    if (!reply || hg_presence_is_answer(reply))
        return reply != NULL;
    return hg_bad_value(error,
                        "%s is not a guard in enforce mode for %s and this client, so a commit could be "
                        "lost. Name a guard, or give the table a scope with mode = enforce. " UNCHANGED,
                        remote->address, repair->shown);
}

static HgSlice stored_pointer(const Repair *repair)
{
    HgSlice stored = hg_table_parameter(repair->table, HG_KEY_POINTER);
    return stored.len ? stored : HG_LITERAL(HG_NO_POINTER);
}

static bool is_none(HgSlice pointer)
{
    return hg_slice_equal(pointer, HG_LITERAL(HG_NO_POINTER));
}

/* The table with the override, and with the pointer `to` unless that is absent. */
static HgTable *edit_table(const Repair *repair, HgSlice to)
{
    HgSlice stored = stored_pointer(repair);
    HgSlice type = hg_table_parameter(repair->table, HG_KEY_TABLE_TYPE);
    if (is_none(stored) && !type.len)
        type =
            hg_slice_of(hg_slice_is_word(repair->table->type, "VIRTUAL_VIEW") ? "ICEBERG-VIEW" : "ICEBERG");
    const HgParameter changes[] = {
        {HG_LITERAL(HG_KEY_REPLACES), stored},
        {HG_LITERAL(HG_KEY_POINTER), is_none(to) ? HG_NO_SLICE : to},
        {HG_LITERAL(HG_KEY_PREVIOUS), is_none(to) || is_none(stored) ? HG_NO_SLICE : stored},
        {HG_LITERAL(HG_KEY_TABLE_TYPE), is_none(to) ? HG_NO_SLICE : type},
    };
    HgTableEdit edit = {.parameters = changes, .parameter_count = to.data ? G_N_ELEMENTS(changes) : 1};
    return hg_edit_table(repair->table, &edit);
}

static bool send_override(Repair *repair, HgSlice to, GError **error)
{
    const HgHeader header = {.protocol = repair->remote.dialect.protocol};
    const HgName *given = repair->name;
    g_autoptr(HgTable) table = edit_table(repair, to);
    /* A server that is older than catalogs would take one for a part of the database's name. */
    g_autoptr(HgName) name =
        table->catalog.len ? hg_name_ref(given) : hg_name_new(HG_NO_SLICE, given->database, given->table);
    GBytes *alter = hg_restore_call(&header, name, table, (HgParameter){0}, HG_CONTEXT_REPAIR);

    repair->sent = true;
    return expect_success(hg_remote_call(&repair->remote, alter, error), "alter", error);
}

static void print_pointer(const char *label, HgSlice pointer)
{
    g_autoptr(GString) text = g_string_new(NULL);
    hg_text_append(text, pointer);
    printf("  %s: %s\n", label, text->str);
}

static bool change_table(Repair *repair, HgSlice to, HgSlice replaces, GError **error)
{
    const char *name = repair->shown;
    HgSlice stored = stored_pointer(repair);
    if (to.data && hg_pointer_of(to) == hg_pointer_of(stored)) {
        printf("%s has that pointer already. " UNCHANGED "\n", name);
        return true;
    }
    if (replaces.data && hg_pointer_of(replaces) != hg_pointer_of(stored)) {
        g_autofree char *shown = hg_text_printable(stored);
        return hg_bad_value(error, "%s has moved on to %s. " UNCHANGED " Run hms-guard history again.", name,
                            shown);
    }
    if (!send_override(repair, to, error))
        return false;
    if (!to.data) {
        printf("Accepted %s as it is. It takes commits, and counts as damaged no more.\n", name);
        print_pointer("pointer", stored);
        printf("The pointer did not move, so there is nothing to undo.\n");
        return true;
    }
    g_autofree char *undo = hg_remedy_repoint(repair->name, repair->remote.address, stored, to);
    printf("Re-pointed %s.\n", name);
    print_pointer("was", stored);
    print_pointer("now", to);
    printf("To undo that, before the next commit:\n  %s\n", undo);
    return true;
}

static const char *advice_after_failure(const Repair *repair, bool reached)
{
    if (reached)
        return repair->sent ? "The change may have been made. Run the command again to find out." : UNCHANGED;
    return repair->remote.options.tls ? "It speaks TLS: see the --upstream-tls-* flags."
                                      : "Give --through the address that the guard's clients use.";
}

/* No file is opened, so this is all that stands between a slip and a table that nobody can read. */
static bool is_metadata_file(const char *text)
{
    return (text[0] == '/' || g_uri_peek_scheme(text)) && strchr(text, '/') &&
           strstr(strrchr(text, '/'), ".json");
}

static HgExit run(int argc, char **argv, GError **error)
{
    g_autofree char *through = NULL;
    g_autofree char *to = NULL;
    g_autofree char *replaces = NULL;
    gboolean accept = false;
    const GOptionEntry options[] = {
        {"through", 0, 0, G_OPTION_ARG_FILENAME, (void *)&through, "A guard in enforce mode", "HOST:PORT"},
        {"to", 0, 0, G_OPTION_ARG_FILENAME, (void *)&to, "Point the table at this file, or at " HG_NO_POINTER,
         "METADATA_FILE"},
        {"accept", 0, 0, G_OPTION_ARG_NONE, &accept, "Keep the table as it is, without what it lost", NULL},
        {"replaces", 0, 0, G_OPTION_ARG_FILENAME, (void *)&replaces,
         "Change nothing unless the table still points at this file", "METADATA_FILE"},
        G_OPTION_ENTRY_NULL,
    };
    g_auto(Repair) repair = {0};
    HgRemote *remote = &repair.remote;
    g_auto(GStrv) operands = hg_remote_parse(remote, &hg_repair_command, options, false, argc, argv, error);
    if (!operands)
        return HG_EXIT_TROUBLE;
    if (g_strv_length(operands) != 1)
        return hg_command_misuse(&hg_repair_command, error, "name one table, as DB.TABLE");
    if (!through || g_str_equal(through, HG_SOME_GUARD))
        return hg_command_misuse(&hg_repair_command, error, "give --through the address of a guard");
    if (!to == !accept)
        return hg_command_misuse(&hg_repair_command, error, "give either --to or --accept");
    if (to && !g_str_equal(g_strstrip(to), HG_NO_POINTER) && !is_metadata_file(to))
        return hg_command_misuse(&hg_repair_command, error,
                                 "--to needs a metadata file's whole location, such as "
                                 "s3://lake/orders/metadata/00041-3d91.metadata.json");
    g_autoptr(GPtrArray) names = hg_remedy_read_name(operands[0], error);
    HgEndpoint guard = {0};
    if (!names || !hg_parse_endpoint(through, NULL, HG_METASTORE_PORT, &guard, error))
        return HG_EXIT_TROUBLE;

    bool reached = hg_remote_connect(remote, &guard, error);
    g_free(guard.host);
    if (reached && hg_remote_introduce(remote, error) && find_table(&repair, names, error) &&
        expect_guard(&repair, error) &&
        change_table(&repair, hg_slice_of(to), hg_slice_trim(hg_slice_of(replaces)), error))
        return HG_EXIT_OK;
    if (!reached || (*error)->domain == HG_CLIENT_ERROR) {
        g_autoptr(GError) failure = g_steal_pointer(error);
        hg_bad_value(error, "%s%s: %s. %s", reached ? "" : "cannot reach ", remote->address, failure->message,
                     advice_after_failure(&repair, reached));
    }
    return HG_EXIT_TROUBLE;
}

const HgCommand hg_repair_command = {
    .name = "repair",
    .usage = "DB.TABLE --through HOST:PORT (--to METADATA_FILE | --accept)",
    .summary = "Point a table at another metadata file, or accept it as it is, through a guard.",
    .examples = "  hms-guard repair sales.orders --through guard:9084 --to "
                "s3://lake/orders/metadata/00041-3d91.metadata.json\n"
                "  hms-guard repair sales.orders --through guard:9084 --accept\n",
    .run = run,
};
