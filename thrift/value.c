#include "thrift/value.h"

#include "thrift/scanner.h"

static bool is_compact(HgProtocol protocol)
{
    return protocol == HG_PROTOCOL_COMPACT;
}

HgValue hg_message_body(const HgMessage *message)
{
    if (!message->whole)
        return HG_NO_VALUE;
    HgProtocol protocol = is_compact(message->header.protocol) ? HG_PROTOCOL_COMPACT : HG_PROTOCOL_BINARY;
    return (HgValue){HG_TYPE_STRUCT, protocol,
                     hg_slice_after(hg_slice_of_bytes(message->bytes), message->header.size)};
}

static bool take_value(HgCursor *cursor, HgType type, HgValue *value)
{
    *value = (HgValue){type, cursor->protocol, cursor->rest};
    value->bytes.len = hg_scan_value(*value, NULL, NULL);
    cursor->rest = value->bytes.len ? hg_slice_after(cursor->rest, value->bytes.len) : HG_NO_SLICE;
    return value->bytes.len > 0;
}

HgCursor hg_value_fields(HgValue structure)
{
    return (HgCursor){.protocol = structure.protocol,
                      .rest = structure.type == HG_TYPE_STRUCT ? structure.bytes : HG_NO_SLICE};
}

bool hg_cursor_next_field(HgCursor *cursor, HgField *field)
{
    if (!cursor->rest.data)
        return false;
    HgInput in = hg_input_of(cursor->rest);
    HgFieldHead head;
    bool compact = is_compact(cursor->protocol);
    if (hg_token_field(&in, compact, cursor->last_id, &head) != HG_TOKEN_OK || head.type == HG_TYPE_NONE)
        return false;
    cursor->rest = hg_input_rest(&in);
    field->id = cursor->last_id = head.id;
    if (!compact || head.type != HG_TYPE_BOOL)
        return take_value(cursor, head.type, &field->value);
    field->value = (HgValue){HG_TYPE_BOOL, cursor->protocol, {head.truth ? "\1" : "\2", 1}};
    return true;
}

HgCursor hg_value_elements(HgValue container)
{
    HgCursor none = {.protocol = container.protocol};
    if (container.type != HG_TYPE_LIST && container.type != HG_TYPE_SET && container.type != HG_TYPE_MAP)
        return none;
    HgInput in = hg_input_of(container.bytes);
    HgContainerHead head;
    if (hg_token_container(&in, is_compact(container.protocol), container.type, &head) != HG_TOKEN_OK)
        return none;
    return (HgCursor){container.protocol, hg_input_rest(&in), {head.types[0], head.types[1]}, head.count, 0};
}

bool hg_cursor_next(HgCursor *cursor, HgValue *element)
{
    return cursor->left && take_value(cursor, cursor->types[cursor->left-- & 1], element);
}

HgValue hg_value_field(HgValue structure, int16_t id, HgType type)
{
    HgValue found = HG_NO_VALUE;
    HgCursor cursor = hg_value_fields(structure);
    for (HgField field; hg_cursor_next_field(&cursor, &field);) {
        if (field.id == id && field.value.type == type)
            found = field.value;
    }
    return found;
}

HgSlice hg_value_string(HgValue value)
{
    if (value.type != HG_TYPE_STRING)
        return HG_NO_SLICE;
    HgInput in = hg_input_of(value.bytes);
    uint32_t size;
    return hg_token_size(&in, is_compact(value.protocol), &size) == HG_TOKEN_OK ? hg_input_rest(&in)
                                                                                : HG_NO_SLICE;
}

int64_t hg_value_integer(HgValue value)
{
    if (value.type == HG_TYPE_NONE || value.type == HG_TYPE_DOUBLE)
        return 0;
    HgInput in = hg_input_of(value.bytes);
    int64_t number = 0;
    return hg_token_scalar(&in, is_compact(value.protocol), value.type, &number) == HG_TOKEN_OK ? number : 0;
}

HgSlice hg_value_string_field(HgValue structure, int16_t id)
{
    return hg_value_string(hg_value_field(structure, id, HG_TYPE_STRING));
}

int64_t hg_value_integer_field(HgValue structure, int16_t id, HgType type)
{
    return hg_value_integer(hg_value_field(structure, id, type));
}
