#include "thrift/hive/check.h"

#include "thrift/hive/layout.h"
#include "thrift/writer.h"

/* Without it, the server refuses to return an insert-only table. */
#define INSERT_ONLY_TABLES 2

static void write_names(HgWriter *writer, HgSlice database, const HgSlice *tables, size_t count)
{
    hg_write_string_field(writer, 1, database);
    hg_write_field(writer, 2, HG_TYPE_LIST);
    hg_write_list(writer, HG_TYPE_STRING, count);
    for (size_t i = 0; i < count; i++)
        hg_write_string(writer, tables[i]);
}

/* It names no processor capabilities: they are what a server changes tables for. */
static void write_request(HgWriter *writer, const HgName *name, const HgSlice *tables, size_t count)
{
    hg_write_struct_field(writer, 1);
    write_names(writer, name->database, tables, count);
    hg_write_struct_field(writer, 3);
    hg_write_field(writer, 1, HG_TYPE_LIST);
    hg_write_list(writer, HG_TYPE_I32, 1);
    hg_write_number(writer, HG_TYPE_I32, INSERT_ONLY_TABLES);
    hg_write_end(writer);
    if (name->catalog_given)
        hg_write_string_field(writer, 4, name->catalog);
    hg_write_end(writer);
}

GBytes *hg_check_call(const HgHeader *call, const HgName *name, HgCheckForm form)
{
    return hg_check_tables_call(call, name, &name->table, 1, form);
}

GBytes *hg_check_tables_call(const HgHeader *call, const HgName *name, const HgSlice *tables, size_t count,
                             HgCheckForm form)
{
    const char *method =
        form == HG_CHECK_REQUEST ? "get_table_objects_by_name_req" : "get_table_objects_by_name";
    HgWriter writer =
        hg_writer_new_message(call->protocol, HG_MESSAGE_CALL, hg_slice_of(method), call->sequence);
    hg_write_struct(&writer);
    /* A server that needs the flat form is older than catalogs. */
    if (form == HG_CHECK_REQUEST)
        write_request(&writer, name, tables, count);
    else
        write_names(&writer, name->database, tables, count);
    hg_write_end(&writer);
    return hg_writer_finish(&writer);
}

GBytes *hg_restore_call(const HgHeader *call, const HgName *name, const HgTable *table, HgParameter expected,
                        const char *mark)
{
    g_autoptr(GString) database = g_string_new(NULL);
    if (name->catalog_given)
        g_string_printf(database, "@%.*s#", (int)name->catalog.len, name->catalog.data);
    g_string_append_len(database, name->database.data, (gssize)name->database.len);
    HgParameter context[4] = {{HG_LITERAL(HG_KEEP_STATISTICS), HG_LITERAL("true")}};
    uint32_t entries = 1;
    if (expected.key.data) {
        context[entries++] = (HgParameter){HG_LITERAL(HG_CONTEXT_EXPECTED_KEY), expected.key};
        context[entries++] = (HgParameter){HG_LITERAL(HG_CONTEXT_EXPECTED_VALUE), expected.value};
    }
    if (mark)
        context[entries++] = (HgParameter){hg_slice_of(mark), HG_LITERAL("true")};

    HgWriter writer = hg_writer_new_message(
        call->protocol, HG_MESSAGE_CALL, HG_LITERAL("alter_table_with_environment_context"), call->sequence);
    hg_write_struct(&writer);
    hg_write_string_field(&writer, 1, hg_slice_of_string(database));
    hg_write_string_field(&writer, 2, name->table);
    hg_write_value_field(&writer, 3, table->value);
    hg_write_struct_field(&writer, 4);
    hg_write_field(&writer, 1, HG_TYPE_MAP);
    hg_write_map(&writer, HG_TYPE_STRING, HG_TYPE_STRING, entries);
    for (uint32_t i = 0; i < entries; i++) {
        hg_write_string(&writer, context[i].key);
        hg_write_string(&writer, context[i].value);
    }
    hg_write_end(&writer);
    hg_write_end(&writer);
    return hg_writer_finish(&writer);
}
