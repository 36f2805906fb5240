#include "thrift/hive/edit.h"

#include "thrift/hive/layout.h"
#include "thrift/writer.h"

#include <stdlib.h>

/* A writer for the fields that are to replace some of a struct's. */
static HgWriter new_changes(HgProtocol protocol)
{
    HgWriter changes = hg_writer_new(protocol);
    hg_write_struct(&changes);
    return changes;
}

/* Writes `structure` with the fields in `changes`, which it ends, and with `more`. */
static void write_changed(HgWriter *writer, HgValue structure, HgWriter *changes, const HgField *more,
                          size_t count)
{
    g_autoptr(GArray) fields = g_array_new(FALSE, FALSE, sizeof(HgField));
    hg_write_end(changes);
    HgCursor cursor = hg_value_fields(hg_writer_value(changes, HG_TYPE_STRUCT));
    for (HgField field; hg_cursor_next_field(&cursor, &field);)
        g_array_append_val(fields, field);
    g_array_append_vals(fields, more, (guint)count);
    hg_write_spliced(writer, structure, (const void *)fields->data, fields->len);
}

/* Writes the entry unless it is a removal or was written before, and returns how many it wrote. */
static uint32_t write_once(HgWriter *entries, HgParameter *edit)
{
    if (!edit->value.data)
        return 0;
    hg_write_string(entries, edit->key);
    hg_write_string(entries, edit->value);
    edit->value = HG_NO_SLICE;
    return 1;
}

/* Writes a map of strings with `edits` applied, unless it is absent and would be empty. Entries keep their
 * order, and new ones come last. */
static void write_edited_map(HgWriter *changes, int16_t id, HgValue map, const HgParameter *edits,
                             size_t edit_count)
{
    g_autofree HgParameter *pending = g_memdup2(edits, edit_count * sizeof *edits);
    qsort(pending, edit_count, sizeof *pending, hg_parameter_compare);
    g_auto(HgWriter) entries = hg_writer_new(changes->protocol);
    uint32_t count = 0;
    HgCursor cursor = hg_value_elements(map);
    for (HgValue key, value; hg_cursor_next(&cursor, &key) && hg_cursor_next(&cursor, &value);) {
        if (key.type != HG_TYPE_STRING || value.type != HG_TYPE_STRING)
            break;
        const HgParameter wanted = {.key = hg_value_string(key)};
        HgParameter *edit = bsearch(&wanted, pending, edit_count, sizeof wanted, hg_parameter_compare);
        if (edit) {
            count += write_once(&entries, edit);
        } else {
            hg_write_value(&entries, key);
            hg_write_value(&entries, value);
            count++;
        }
    }
    for (size_t i = 0; i < edit_count; i++)
        count += write_once(&entries, &pending[i]);

    if (map.type == HG_TYPE_NONE && count == 0)
        return;
    hg_write_field(changes, id, HG_TYPE_MAP);
    hg_write_map(changes, HG_TYPE_STRING, HG_TYPE_STRING, count);
    hg_write_raw(changes, hg_slice_of_array(entries.out));
}

HgTable *hg_edit_table(const HgTable *table, const HgTableEdit *edit)
{
    g_auto(HgWriter) changes = new_changes(table->value.protocol);
    hg_write_string_field(&changes, HG_TABLE_NAME, edit->name);
    hg_write_string_field(&changes, HG_TABLE_DATABASE, edit->database);
    if (edit->set_access_time)
        hg_write_number_field(&changes, HG_TABLE_ACCESS_TIME, HG_TYPE_I32, edit->access_time);
    if (edit->parameter_count)
        write_edited_map(&changes, HG_TABLE_PARAMETERS, table->fields[HG_TABLE_PARAMETERS], edit->parameters,
                         edit->parameter_count);

    g_auto(HgWriter) writer = hg_writer_new(changes.protocol);
    write_changed(&writer, table->value, &changes, edit->fields, edit->field_count);
    return hg_table_new(NULL, hg_writer_value(&writer, HG_TYPE_STRUCT));
}

static void change_context(HgWriter *changes, HgValue fields, int16_t id, const HgAlterEdit *edit)
{
    HgParameter edits[3];
    size_t count = 0;
    if (edit->drop_expectation || edit->expected.key.data) {
        edits[count++] = (HgParameter){HG_LITERAL(HG_CONTEXT_EXPECTED_KEY), edit->expected.key};
        edits[count++] = (HgParameter){HG_LITERAL(HG_CONTEXT_EXPECTED_VALUE), edit->expected.value};
    }
    if (edit->keep_statistics)
        edits[count++] = (HgParameter){HG_LITERAL(HG_KEEP_STATISTICS), HG_LITERAL("true")};
    HgValue context = hg_value_field(fields, id, HG_TYPE_STRUCT);
    g_auto(HgWriter) properties = new_changes(changes->protocol);
    if (count)
        write_edited_map(&properties, 1, hg_value_field(context, 1, HG_TYPE_MAP), edits, count);
    if (!properties.out->len)
        return;
    hg_write_field(changes, id, HG_TYPE_STRUCT);
    write_changed(changes, context, &properties, NULL, 0);
}

/* A method without a context can ask only through a parameter of the table. The server removes that where it
 * would have recomputed statistics, and stores it anywhere else. */
static bool server_would_recompute(const HgAlter *alter, const HgTable *table)
{
    g_autoptr(HgName) new_name = hg_table_name(table, alter->name);
    HgCursor partition_keys = hg_value_elements(table->fields[HG_TABLE_PARTITION_KEYS]);
    return new_name && hg_name_equal(new_name, alter->name) && partition_keys.left == 0 &&
           !hg_slice_equal(table->type, HG_LITERAL("VIRTUAL_VIEW"));
}

/* The table to send in place of the call's own, or NULL. */
static HgTable *table_to_send(const HgMessage *call, const HgAlterEdit *edit)
{
    g_auto(HgAlter) alter = {0};
    if (edit->keep_statistics && !call->header.method->layout->context && hg_call_read_alter(call, &alter)) {
        const HgTable *table = edit->table ? edit->table : alter.table;
        const HgParameter request = {HG_LITERAL(HG_KEEP_STATISTICS), HG_LITERAL("true")};
        if (server_would_recompute(&alter, table))
            return hg_edit_table(table, &(HgTableEdit){.parameters = &request, .parameter_count = 1});
    }
    return edit->table ? hg_table_ref(edit->table) : NULL;
}

GBytes *hg_edit_alter(const HgMessage *call, const HgAlterEdit *edit)
{
    const HgMethodLayout *layout = call->header.method->layout;
    HgValue body = hg_message_body(call);
    HgValue fields = hg_call_fields(call);
    g_return_val_if_fail(call->header.method->kind == HG_METHOD_ALTER && fields.type == HG_TYPE_STRUCT, NULL);

    g_auto(HgWriter) changes = new_changes(body.protocol);
    g_autoptr(HgTable) table = table_to_send(call, edit);
    if (table)
        hg_write_value_field(&changes, layout->table, table->value);
    if (layout->context)
        change_context(&changes, fields, layout->context, edit);

    HgWriter writer = hg_writer_new(body.protocol);
    hg_write_raw(&writer, hg_slice_up_to(hg_slice_of_bytes(call->bytes), call->header.size));
    if (layout->request) {
        const HgField removals[] = {{.id = HG_ALTER_EXPECTED_KEY}, {.id = HG_ALTER_EXPECTED_VALUE}};
        bool removes = edit->drop_expectation || edit->expected.key.data;
        g_auto(HgWriter) request = hg_writer_new(body.protocol);
        write_changed(&request, fields, &changes, removals, removes ? G_N_ELEMENTS(removals) : 0);
        hg_write_spliced(&writer, body, &(HgField){1, hg_writer_value(&request, HG_TYPE_STRUCT)}, 1);
    } else {
        write_changed(&writer, fields, &changes, NULL, 0);
    }
    return hg_writer_finish(&writer);
}

GBytes *hg_edit_alter_without(const HgMessage *call, const char *key)
{
    g_auto(HgAlter) alter = {0};
    if (!hg_call_read_alter(call, &alter))
        g_return_val_if_reached(NULL);
    const HgParameter removal = {hg_slice_of(key), HG_NO_SLICE};
    g_autoptr(HgTable) table =
        hg_edit_table(alter.table, &(HgTableEdit){.parameters = &removal, .parameter_count = 1});
    return hg_edit_alter(call, &(HgAlterEdit){.table = table});
}
