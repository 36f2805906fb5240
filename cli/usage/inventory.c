#include "cli/usage/inventory.h"

#include "base/text.h"
#include "cli/value.h"
#include "thrift/hive/reply.h"
#include "thrift/writer.h"

#define TABLES_IN_A_CALL 100

/* With one argument, or none if that is NULL. */
static const HgMessage *ask(const HgRemote *remote, const char *method, const char *argument, GError **error)
{
    HgWriter writer = hg_remote_begin_call(remote, method);

    hg_write_string_field(&writer, 1, hg_slice_of(argument));
    hg_write_end(&writer);
    return hg_remote_call(remote, hg_writer_finish(&writer), error);
}

/* The names that a reply returns, bare or in a struct. */
static GStrv read_names(const HgMessage *reply, GError **error)
{
    if (!reply)
        return NULL;
    HgValue wrapped = hg_value_field(hg_message_body(reply), 0, HG_TYPE_STRUCT);
    HgValue list = wrapped.type == HG_TYPE_STRUCT ? hg_value_field(wrapped, 1, HG_TYPE_LIST)
                                                  : hg_value_field(hg_message_body(reply), 0, HG_TYPE_LIST);
    if (!hg_message_is_success(reply) || list.type != HG_TYPE_LIST) {
        g_autofree char *reason = hg_text_printable(hg_reply_error_text(reply));
        hg_bad_value(error, "%s", *reason ? reason : "its reply holds no list");
        return NULL;
    }
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    HgCursor cursor = hg_value_elements(list);
    for (HgValue element; hg_cursor_next(&cursor, &element);) {
        HgSlice text = hg_value_string(element);
        g_autofree char *name = g_strndup(text.len ? text.data : "", text.len);
        g_strv_builder_add(names, name);
    }
    return g_strv_builder_end(names);
}

/* `catalog` is NULL for a server that has none. */
static bool list_catalog(const HgRemote *remote, const char *catalog, GPtrArray *names, GError **error)
{
    g_autofree char *prefix = catalog ? g_strdup_printf("@%s#", catalog) : g_strdup("");
    g_auto(GStrv) databases = read_names(catalog ? ask(remote, "get_databases", prefix, error)
                                                 : ask(remote, "get_all_databases", NULL, error),
                                         error);

    for (char **database = databases; database && *database; database++) {
        g_autofree char *argument = g_strconcat(prefix, *database, NULL);
        const HgMessage *reply = ask(remote, "get_all_tables", argument, error);
        if (!reply)
            return false;
        /* It may have just been dropped, or be forbidden, or stand for a remote system. */
        g_autoptr(GError) refusal = NULL;
        g_auto(GStrv) tables = read_names(reply, &refusal);
        if (refusal)
            g_warning("the database %s is left out: %s", *database, refusal->message);
        for (char **table = tables; table && *table; table++)
            g_ptr_array_add(names,
                            hg_name_new(hg_slice_of(catalog), hg_slice_of(*database), hg_slice_of(*table)));
    }
    return databases != NULL;
}

static bool list_all(const HgRemote *remote, GPtrArray *names, bool *has_catalogs, GError **error)
{
    const HgMessage *reply =
        hg_remote_introduce(remote, error) ? ask(remote, "get_catalogs", NULL, error) : NULL;

    *has_catalogs = !reply || !hg_reply_is_unknown_method(reply);
    if (!*has_catalogs)
        return list_catalog(remote, NULL, names, error);
    g_auto(GStrv) catalogs = read_names(reply, error);
    for (char **catalog = catalogs; catalog && *catalog; catalog++) {
        if (!list_catalog(remote, *catalog, names, error))
            return false;
    }
    return catalogs != NULL;
}

bool hg_inventory_take(HgRemote *remote, GPtrArray *names, bool *has_catalogs, GError **error)
{
    const GArray *upstreams = remote->config->upstreams;
    bool connected = false;

    for (guint i = 0; i < upstreams->len && !connected; i++) {
        g_clear_error(error);
        connected = hg_remote_connect(remote, &g_array_index(upstreams, HgEndpoint, i), error);
    }
    if (connected && list_all(remote, names, has_catalogs, error))
        return true;
    g_prefix_error(error, "cannot list the tables of %s: ", remote->address);
    return false;
}

/* The tables are in one database. */
static bool date_some(const HgRemote *remote, HgCensusTable **tables, size_t count, GError **error)
{
    HgSlice names[TABLES_IN_A_CALL];

    for (size_t i = 0; i < count; i++)
        names[i] = tables[i]->name->table;
    const HgMessage *reply = hg_remote_read_tables(remote, tables[0]->name, names, count, error);
    g_autoptr(GPtrArray) found = reply ? hg_reply_read_tables(reply) : NULL;
    for (guint i = 0; found && i < found->len; i++) {
        const HgTable *table = found->pdata[i];
        for (size_t j = 0; j < count; j++) {
            if (hg_slice_is_word(table->name, names[j].data))
                tables[j]->created = MAX(table->create_time, 1) * G_TIME_SPAN_SECOND;
        }
    }
    return reply != NULL;
}

bool hg_inventory_date(const HgRemote *remote, const GPtrArray *tables, GError **error)
{
    for (guint next = 0; next < tables->len;) {
        const HgName *first = ((const HgCensusTable *)tables->pdata[next])->name;
        HgCensusTable *some[TABLES_IN_A_CALL];
        size_t count = 0;
        for (; next < tables->len && count < TABLES_IN_A_CALL; next++) {
            HgCensusTable *table = tables->pdata[next];
            if (!hg_slice_equal(table->name->catalog, first->catalog) ||
                !hg_slice_equal(table->name->database, first->database))
                break;
            if (!table->created)
                some[count++] = table;
        }
        if (count && !date_some(remote, some, count, error)) {
            g_prefix_error(error, "cannot read the tables of %s: ", remote->address);
            return false;
        }
    }
    return true;
}
