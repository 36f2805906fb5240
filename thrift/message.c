#include "thrift/message.h"

#include "thrift/token.h"

static HgHeaderResult result_of(HgToken token)
{
    return token == HG_TOKEN_OK      ? HG_HEADER_FOUND
           : token == HG_TOKEN_SHORT ? HG_HEADER_PARTIAL
                                     : HG_HEADER_FOREIGN;
}

static HgHeaderResult read_name(HgInput *in, HgHeader *header)
{
    uint32_t len;
    HgToken token = hg_token_size(in, header->protocol == HG_PROTOCOL_COMPACT, &len);
    if (token == HG_TOKEN_SHORT)
        return HG_HEADER_PARTIAL;
    if (token != HG_TOKEN_OK || len == 0 || len > HG_METHOD_NAME_MAX)
        return header->protocol == HG_PROTOCOL_BINARY_OLD ? HG_HEADER_FOREIGN : HG_HEADER_BAD_NAME;
    if (len > hg_input_left(in))
        return HG_HEADER_PARTIAL;
    memcpy(header->name, in->at, len);
    if (len < HG_METHOD_NAME_MAX)
        header->name[len] = '\0';
    header->name_len = len;
    in->at += len;
    return HG_HEADER_FOUND;
}

static HgHeaderResult read_binary(HgInput *in, HgHeader *header, uint64_t *type, uint64_t *sequence)
{
    bool strict = header->protocol == HG_PROTOCOL_BINARY;
    if (strict && hg_token_fixed(in, 4, type) != HG_TOKEN_OK)
        return HG_HEADER_PARTIAL;
    if (strict && (*type & 0xffff0000U) != HG_BINARY_VERSION)
        return HG_HEADER_FOREIGN;
    HgHeaderResult result = read_name(in, header);
    if (result == HG_HEADER_FOUND && !strict)
        result = result_of(hg_token_fixed(in, 1, type));
    *type &= 0xff;
    return result == HG_HEADER_FOUND ? result_of(hg_token_fixed(in, 4, sequence)) : result;
}

static HgHeaderResult read_compact(HgInput *in, HgHeader *header, uint64_t *type, uint64_t *sequence)
{
    uint64_t start;
    if (hg_token_fixed(in, 2, &start) != HG_TOKEN_OK)
        return HG_HEADER_PARTIAL;
    if ((start & 0x1f) != HG_COMPACT_VERSION)
        return HG_HEADER_FOREIGN;
    *type = start >> 5 & 7;
    HgHeaderResult result = result_of(hg_token_varint(in, 32, sequence));
    return result == HG_HEADER_FOUND ? read_name(in, header) : result;
}

HgHeaderResult hg_header_parse(HgSlice start, HgHeader *header)
{
    if (!start.len)
        return HG_HEADER_PARTIAL;
    HgInput in = hg_input_of(start);
    uint64_t type = 0;
    uint64_t sequence = 0;
    HgHeaderResult result = HG_HEADER_FOREIGN;
    if (in.at[0] == HG_COMPACT_MARK) {
        header->protocol = HG_PROTOCOL_COMPACT;
        result = read_compact(&in, header, &type, &sequence);
    } else if (in.at[0] == HG_BINARY_VERSION >> 24 || in.at[0] == 0) {
        header->protocol = in.at[0] ? HG_PROTOCOL_BINARY : HG_PROTOCOL_BINARY_OLD;
        result = read_binary(&in, header, &type, &sequence);
    }
    if (result != HG_HEADER_FOUND)
        return result;
    header->type =
        type >= HG_MESSAGE_CALL && type <= HG_MESSAGE_ONEWAY ? (HgMessageType)type : HG_MESSAGE_CALL;
    header->sequence = (int32_t)sequence;
    header->method = hg_method_find(hg_header_name(header));
    header->size = start.len - hg_input_left(&in);
    return HG_HEADER_FOUND;
}

HgValue hg_message_body(const HgMessage *message)
{
    if (!message->whole)
        return HG_NO_VALUE;
    HgProtocol protocol =
        message->header.protocol == HG_PROTOCOL_COMPACT ? HG_PROTOCOL_COMPACT : HG_PROTOCOL_BINARY;
    HgSlice body = message->bytes ? hg_slice_after(hg_slice_of_bytes(message->bytes), message->header.size)
                                  : message->lent;
    return (HgValue){HG_TYPE_STRUCT, protocol, body};
}

void hg_message_clear(HgMessage *message)
{
    g_clear_pointer(&message->bytes, g_bytes_unref);
    g_clear_pointer(&message->names, g_ptr_array_unref);
    g_clear_pointer(&message->partitions, hg_partitions_unref);
    g_clear_pointer(&message->user, g_bytes_unref);
    *message = (HgMessage){0};
}
