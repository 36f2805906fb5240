#include "thrift/hive/call.h"

#include "thrift/hive/arguments.h"
#include "thrift/hive/layout.h"

HgValue hg_call_fields(const HgMessage *call)
{
    HgValue body = hg_message_body(call);
    return call->header.method->layout->request ? hg_value_field(body, 1, HG_TYPE_STRUCT) : body;
}

static HgValue fields_of_kind(const HgMessage *call, HgMethodKind kind)
{
    return call->header.method->kind == kind ? hg_call_fields(call) : HG_NO_VALUE;
}

/* The name in `holder`, the struct that `place` describes; NULL if it lacks a part. */
static HgName *read_name(HgValue holder, const HgNamePlace *place)
{
    HgSlice database = hg_value_string_field(holder, place->database);
    HgSlice table = hg_value_string_field(holder, place->table);
    if (!database.data || !table.data)
        return NULL;
    return place->catalog ? hg_name_new(hg_value_string_field(holder, place->catalog), database, table)
                          : hg_name_new_flat(database, table);
}

/* The first name that leaves its catalog to the server, or NULL. */
static const HgName *name_by_default(const HgMessage *call)
{
    for (guint i = 0; call->names && i < call->names->len; i++) {
        const HgName *name = g_ptr_array_index(call->names, i);
        if (!name->catalog_given)
            return name;
    }
    return NULL;
}

static HgValue altered_table(const HgMessage *call)
{
    return hg_value_field(fields_of_kind(call, HG_METHOD_ALTER), call->header.method->layout->table,
                          HG_TYPE_STRUCT);
}

GPtrArray *hg_call_resolve_names(const HgMessage *call, const char *default_catalog)
{
    const HgName *first = name_by_default(call);
    if (!first || (!default_catalog && call->header.method->kind != HG_METHOD_ALTER))
        return NULL;
    /* No alter moves a table to another catalog. */
    HgSlice catalog = default_catalog ? hg_slice_of(default_catalog)
                                      : hg_value_string_field(altered_table(call), HG_TABLE_CATALOG);
    if (!catalog.len || catalog.len > HG_NAME_PART_MAX || hg_slice_equal(catalog, first->catalog))
        return NULL;

    GPtrArray *names = g_ptr_array_new_full(call->names->len, (GDestroyNotify)hg_name_unref);
    for (guint i = 0; i < call->names->len; i++) {
        const HgName *name = g_ptr_array_index(call->names, i);
        /* The table's word may be wrong, so its catalog counts as given, and a check looks there. */
        g_ptr_array_add(names, default_catalog ? hg_name_with_default(name, catalog)
                                               : hg_name_new(catalog, name->database, name->table));
    }
    return names;
}

/* The server checks nothing unless it has both. */
static HgExpectation expectation(HgSlice key, HgSlice value)
{
    return key.data && value.data ? (HgExpectation){key, value} : (HgExpectation){0};
}

static HgSlice expected_part(HgValue request, int16_t id, const HgParameters *context, const char *key)
{
    HgSlice part = hg_value_string_field(request, id);
    return part.data ? part : hg_parameters_get(context, hg_slice_of(key));
}

bool hg_call_read_alter(const HgMessage *call, HgAlter *alter)
{
    const HgMethodLayout *layout = call->header.method->layout;
    HgValue fields = fields_of_kind(call, HG_METHOD_ALTER);
    *alter = (HgAlter){
        .name = call->names ? hg_name_ref(g_ptr_array_index(call->names, 0)) : NULL,
        .table = hg_table_new(call->bytes, altered_table(call)),
    };
    if (alter->name && alter->table)
        alter->new_name = hg_table_name(alter->table, alter->name);
    if (!alter->new_name) {
        hg_alter_clear(alter);
        return false;
    }
    if (layout->context) {
        HgValue context = hg_value_field(fields, layout->context, HG_TYPE_STRUCT);
        alter->context = hg_parameters_read(hg_value_field(context, 1, HG_TYPE_MAP));
    }
    HgValue request = layout->request ? fields : HG_NO_VALUE;
    alter->expected = expectation(
        expected_part(request, HG_ALTER_EXPECTED_KEY, &alter->context, HG_CONTEXT_EXPECTED_KEY),
        expected_part(request, HG_ALTER_EXPECTED_VALUE, &alter->context, HG_CONTEXT_EXPECTED_VALUE));
    return true;
}

void hg_alter_clear(HgAlter *alter)
{
    hg_name_unref(alter->name);
    hg_name_unref(alter->new_name);
    hg_table_unref(alter->table);
    hg_parameters_clear(&alter->context);
    *alter = (HgAlter){0};
}

static void clear_update(gpointer data)
{
    HgParameterUpdate *update = data;
    hg_name_unref(update->name);
    hg_parameters_clear(&update->parameters);
}

GArray *hg_call_read_updates(const HgMessage *call)
{
    GArray *updates = g_array_new(FALSE, FALSE, sizeof(HgParameterUpdate));
    g_array_set_clear_func(updates, clear_update);
    const HgNamePlace *places = call->header.method->layout->places;
    HgValue list = hg_value_field(fields_of_kind(call, HG_METHOD_UPDATE_PARAMS), 1, HG_TYPE_LIST);
    const HgName *by_default = name_by_default(call);
    HgCursor cursor = hg_value_elements(list);
    for (HgValue element; hg_cursor_next(&cursor, &element);) {
        g_autoptr(HgName) name = read_name(element, &places[0]);
        if (!name)
            name = read_name(hg_value_field(element, 1, HG_TYPE_STRUCT), &places[1]);
        if (!name)
            continue;
        HgParameterUpdate update = {
            .name = by_default ? hg_name_with_default(name, by_default->catalog) : hg_name_ref(name),
            .map = hg_value_field(element, 4, HG_TYPE_MAP),
        };
        update.parameters = hg_parameters_read(update.map);
        update.expected = expectation(hg_value_string_field(element, 5), hg_value_string_field(element, 6));
        g_array_append_val(updates, update);
    }
    return updates;
}

HgTable *hg_call_read_create(const HgMessage *call)
{
    HgValue fields = fields_of_kind(call, HG_METHOD_CREATE);
    return hg_table_new(call->bytes,
                        hg_value_field(fields, call->header.method->layout->table, HG_TYPE_STRUCT));
}

bool hg_call_is_projected(const HgMessage *call)
{
    return call->header.method->layout->request &&
           hg_value_field(fields_of_kind(call, HG_METHOD_GET_TABLES), 7, HG_TYPE_STRUCT).type != HG_TYPE_NONE;
}

bool hg_call_may_be_transformed(const HgMessage *call)
{
    HgValue request = call->header.method->layout->request ? hg_call_fields(call) : HG_NO_VALUE;
    bool single = call->header.method->kind == HG_METHOD_GET_TABLE;
    return hg_value_elements(hg_value_field(request, single ? 8 : 5, HG_TYPE_LIST)).left > 0 ||
           (single && hg_value_integer_field(request, 7, HG_TYPE_BOOL));
}

HgSlice hg_call_read_user(const HgMessage *call)
{
    return hg_value_string_field(fields_of_kind(call, HG_METHOD_SET_UGI), 1);
}

/* Whether one of the first `count` is. */
static bool has_exclusive_component(HgValue request, size_t count)
{
    enum {
        EXCLUSIVE = 3,
        EXCLUSIVE_WRITE = 4
    };
    HgCursor cursor = hg_value_elements(hg_value_field(request, 1, HG_TYPE_LIST));

    for (HgValue component; count-- > 0 && hg_cursor_next(&cursor, &component);) {
        int64_t type = hg_value_integer_field(component, 1, HG_TYPE_I32);
        if (type == EXCLUSIVE || type == EXCLUSIVE_WRITE)
            return true;
    }
    return false;
}

HgLockCall hg_call_read_lock(const HgMessage *call)
{
    HgValue request = hg_call_fields(call);
    int64_t first = hg_value_integer_field(request, 1, HG_TYPE_I64);
    int64_t second = hg_value_integer_field(request, 2, HG_TYPE_I64);
    switch (call->header.method->kind) {
    case HG_METHOD_LOCK:
        return (HgLockCall){.transaction = second,
                            .user = hg_value_string_field(request, 3),
                            .host = hg_value_string_field(request, 4),
                            .agent = hg_value_string_field(request, 5),
                            .exclusive = has_exclusive_component(request, SIZE_MAX),
                            .first_is_exclusive = has_exclusive_component(request, 1)};
    case HG_METHOD_CHECK_LOCK:
    case HG_METHOD_HEARTBEAT:
    case HG_METHOD_UNLOCK:
        return (HgLockCall){.lock = first, .transaction = second};
    case HG_METHOD_END_TRANSACTION:
        return (HgLockCall){.transaction = first};
    default:
        return (HgLockCall){0};
    }
}
