#include "cli/doctor/link.h"

#include "base/text.h"
#include "thrift/hive/reply.h"

#include <thrift/c_glib/protocol/thrift_binary_protocol.h>
#include <thrift/c_glib/protocol/thrift_compact_protocol.h>

static gboolean link_write(ThriftTransport *transport, gpointer bytes, guint32 len,
                           GError **error G_GNUC_UNUSED)
{
    g_byte_array_append(((HgDoctorLink *)transport)->call, bytes, len);
    return TRUE;
}

static gboolean link_flush(ThriftTransport *transport, GError **error G_GNUC_UNUSED)
{
    HgDoctorLink *link = (HgDoctorLink *)transport;

    if (!link->failure)
        link->reply =
            hg_remote_call(link->remote, g_bytes_new(link->call->data, link->call->len), &link->failure);
    g_byte_array_set_size(link->call, 0);
    if (link->failure) {
        g_string_assign(link->problem, link->failure->message);
        return FALSE;
    }
    if (!hg_message_is_success(link->reply)) {
        g_autofree char *text = hg_text_printable(hg_reply_error_text(link->reply));
        g_string_assign(link->problem, *text ? text : "the server gives no reason");
        return FALSE;
    }
    /* Only the generated code can fail the call now. */
    g_string_assign(link->problem, "the reply is not what a metastore sends");
    link->unread = hg_slice_of_bytes(link->reply->bytes);
    return TRUE;
}

static gboolean link_has(ThriftTransport *transport, glong len, GError **error G_GNUC_UNUSED)
{
    return len >= 0 && (size_t)len <= ((HgDoctorLink *)transport)->unread.len;
}

static gint32 link_read(ThriftTransport *transport, gpointer bytes, guint32 len, GError **error)
{
    HgDoctorLink *link = (HgDoctorLink *)transport;

    if (!link_has(transport, len, error))
        return -1;
    if (len)
        memcpy(bytes, link->unread.data, len);
    link->unread = hg_slice_after(link->unread, len);
    return (gint32)len;
}

static gboolean link_agree(ThriftTransport *transport G_GNUC_UNUSED, GError **error G_GNUC_UNUSED)
{
    return TRUE;
}

static void link_class_init(gpointer class, gpointer data G_GNUC_UNUSED)
{
    ThriftTransportClass *transport = class;

    transport->write = link_write;
    transport->flush = link_flush;
    transport->read = transport->read_all = link_read;
    transport->checkReadBytesAvailable = link_has;
    transport->read_end = transport->write_end = link_agree;
}

HgDoctorLink *hg_link_open(const HgRemote *remote)
{
    static GType type;
    if (!type)
        type =
            g_type_register_static_simple(THRIFT_TYPE_TRANSPORT, "HgDoctorLink", sizeof(ThriftTransportClass),
                                          link_class_init, sizeof(HgDoctorLink), NULL, 0);

    HgDoctorLink *link = g_object_new(type, NULL);
    GType codec = remote->dialect.protocol == HG_PROTOCOL_COMPACT ? THRIFT_TYPE_COMPACT_PROTOCOL
                                                                  : THRIFT_TYPE_BINARY_PROTOCOL;
    ThriftProtocol *protocol = g_object_new(codec, "transport", link, NULL);
    link->client = g_object_new(HMS_TYPE_METASTORE_CLIENT, "input_protocol", protocol, "output_protocol",
                                protocol, NULL);
    /* The generated client takes no reference to its protocol. */
    g_object_set_data_full(G_OBJECT(link->client), "protocol", protocol, g_object_unref);
    link->problem = g_string_new(NULL);
    link->remote = remote;
    link->call = g_byte_array_new();
    return link;
}

void hg_link_close(HgDoctorLink *link)
{
    g_clear_error(&link->failure);
    g_string_free(link->problem, TRUE);
    g_byte_array_unref(link->call);
    g_object_unref(link->client);
    g_object_unref(link);
}
