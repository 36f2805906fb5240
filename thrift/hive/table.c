#include "thrift/hive/table.h"

static const HgType field_types[HG_TABLE_OWNER_TYPE + 1] = {
    [HG_TABLE_NAME] = HG_TYPE_STRING,
    [HG_TABLE_DATABASE] = HG_TYPE_STRING,
    [HG_TABLE_OWNER] = HG_TYPE_STRING,
    [HG_TABLE_CREATE_TIME] = HG_TYPE_I32,
    [HG_TABLE_ACCESS_TIME] = HG_TYPE_I32,
    [HG_TABLE_RETENTION] = HG_TYPE_I32,
    [HG_TABLE_STORAGE] = HG_TYPE_STRUCT,
    [HG_TABLE_PARTITION_KEYS] = HG_TYPE_LIST,
    [HG_TABLE_PARAMETERS] = HG_TYPE_MAP,
    [HG_TABLE_VIEW_ORIGINAL_TEXT] = HG_TYPE_STRING,
    [HG_TABLE_VIEW_EXPANDED_TEXT] = HG_TYPE_STRING,
    [HG_TABLE_TYPE] = HG_TYPE_STRING,
    [HG_TABLE_REWRITE_ENABLED] = HG_TYPE_BOOL,
    [HG_TABLE_OWNER_TYPE_CDH] = HG_TYPE_I32,
    [HG_TABLE_CATALOG] = HG_TYPE_STRING,
    [HG_TABLE_OWNER_TYPE] = HG_TYPE_I32,
};

HgTable *hg_table_new(GBytes *owner, HgValue value)
{
    if (value.type != HG_TYPE_STRUCT)
        return NULL;
    HgTable *table = g_rc_box_new0(HgTable);
    table->bytes = owner ? g_bytes_ref(owner) : g_bytes_new(value.bytes.data, value.bytes.len);
    if (!owner)
        value.bytes = hg_slice_of_bytes(table->bytes);
    table->value = value;

    HgValue *fields = table->fields;
    HgCursor cursor = hg_value_fields(value);
    for (HgField field; hg_cursor_next_field(&cursor, &field);) {
        if ((uint16_t)field.id < G_N_ELEMENTS(field_types) && field.value.type == field_types[field.id])
            fields[field.id] = field.value;
    }
    table->catalog = hg_value_string(fields[HG_TABLE_CATALOG]);
    table->database = hg_value_string(fields[HG_TABLE_DATABASE]);
    table->name = hg_value_string(fields[HG_TABLE_NAME]);
    table->owner = hg_value_string(fields[HG_TABLE_OWNER]);
    table->type = hg_value_string(fields[HG_TABLE_TYPE]);
    table->create_time = (int32_t)hg_value_integer(fields[HG_TABLE_CREATE_TIME]);
    table->access_time = (int32_t)hg_value_integer(fields[HG_TABLE_ACCESS_TIME]);
    table->storage = fields[HG_TABLE_STORAGE];
    table->columns = hg_value_field(table->storage, HG_STORAGE_COLUMNS, HG_TYPE_LIST);
    table->location = hg_value_string_field(table->storage, HG_STORAGE_LOCATION);
    table->parameters = hg_parameters_read(fields[HG_TABLE_PARAMETERS]);
    return table;
}

HgTable *hg_table_from_bytes(GBytes *bytes, HgProtocol protocol)
{
    return hg_table_new(bytes, (HgValue){HG_TYPE_STRUCT, protocol, hg_slice_of_bytes(bytes)});
}

HgTable *hg_table_ref(const HgTable *table)
{
    return g_rc_box_acquire((HgTable *)table);
}

static void clear_table(gpointer data)
{
    HgTable *table = data;
    hg_parameters_clear(&table->parameters);
    g_bytes_unref(table->bytes);
}

void hg_table_unref(HgTable *table)
{
    if (table)
        g_rc_box_release_full(table, clear_table);
}

HgSlice hg_table_parameter(const HgTable *table, const char *key)
{
    return hg_parameters_get(&table->parameters, hg_slice_of(key));
}

HgName *hg_table_name(const HgTable *table, const HgName *context)
{
    if (!table->database.data || !table->name.data)
        return NULL;
    bool inherits = !table->catalog.len && context;
    return hg_name_new(inherits ? context->catalog : table->catalog, table->database, table->name);
}
