#include "cli/remote.h"

#include "cli/load.h"
#include "cli/settings.h"
#include "cli/value.h"
#include "thrift/hive/check.h"
#include "thrift/hive/reply.h"

#include <signal.h>

#define DEFAULT_TIMEOUT "20s"

void hg_remote_clear(HgRemote *remote)
{
    g_clear_pointer(&remote->client, hg_client_free);
    g_clear_pointer(&remote->tls, hg_tls_free);
    g_clear_pointer(&remote->config, hg_config_unref);
    g_free(remote->principal);
    g_free(remote->address);
}

GStrv hg_remote_parse(HgRemote *remote, const HgCommand *command, const GOptionEntry *options, bool upstream,
                      int argc, char **argv, GError **error)
{
    g_autofree char *timeout = NULL;
    const GOptionEntry shared[] = {
        {"timeout", 0, 0, G_OPTION_ARG_FILENAME, (void *)&timeout,
         "How long to wait for each connection and each answer (" DEFAULT_TIMEOUT ")", "TIME"},
        {"kerberos-principal", 0, 0, G_OPTION_ARG_FILENAME, (void *)&remote->principal,
         "The server's principal, if it wants a Kerberos login (hive/_HOST)", "NAME"},
        G_OPTION_ENTRY_NULL,
    };
    g_autoptr(GStrvBuilder) given = g_strv_builder_new();
    GOptionGroup *group = g_option_group_new("main", "", "", given, NULL);
    for (const HgSetting *setting = hg_settings(); setting->name; setting++) {
        if ((upstream && g_str_equal(setting->name, "upstream")) ||
            g_str_has_prefix(setting->name, "upstream-tls-"))
            hg_setting_add_flag(setting, group);
    }
    g_option_group_add_entries(group, options);
    g_option_group_add_entries(group, shared);
    g_auto(GStrv) operands = hg_command_parse_groups(command, &group, 1, argc, argv, error);
    if (!operands)
        return NULL;
    if (!hg_parse_duration(timeout ? timeout : DEFAULT_TIMEOUT, &remote->limits.timeout, error)) {
        g_prefix_error(error, "--timeout: ");
        return NULL;
    }

    /* The probe decides whether TLS is used, so it must be at hand. */
    g_strv_builder_add(given, "upstream-tls=true");
    g_auto(GStrv) flags = g_strv_builder_end(given);
    remote->config = hg_config_load(&(HgConfigSources){.flags = flags}, error);
    remote->tls = remote->config ? hg_tls_load(&remote->config->tls, error) : NULL;
    if (!remote->tls)
        return NULL;
    remote->limits.max_reply = remote->config->max_message;
    /* OpenSSL writes to its socket without MSG_NOSIGNAL. */
    (void)signal(SIGPIPE, SIG_IGN);
    return g_steal_pointer(&operands);
}

static bool probe(HgRemote *remote, GError **error)
{
    hg_client_probe(remote->client, (HgDialect){0});
    bool answered = hg_client_wait(remote->client, error);
    remote->dialect = hg_client_dialect(remote->client);
    return answered;
}

/* TLS is tried last: a plain server would read the start of a handshake as a length of 369 MB. */
bool hg_remote_connect(HgRemote *remote, const HgEndpoint *endpoint, GError **error)
{
    g_autoptr(HgHost) host = hg_host_new(endpoint->host, endpoint->port);
    g_autoptr(GError) plain = NULL;

    g_clear_pointer(&remote->client, hg_client_free);
    g_free(remote->address);
    remote->address = hg_endpoint_text(endpoint);
    remote->options = (HgDialOptions){.timeout = remote->limits.timeout,
                                      .timeout_name = "--timeout",
                                      .keepalive = remote->config->keepalive,
                                      .principal = remote->principal};
    remote->client = hg_client_new_blocking(host, &remote->options, remote->limits);
    bool answered = probe(remote, &plain);
    if (answered && remote->dialect.envelope != HG_ENVELOPE_TLS)
        return true;

    if (answered || plain->code == HG_CLIENT_ERROR_CLOSED) {
        remote->options.tls = remote->tls;
        if (probe(remote, error))
            return true;
        if (answered || !g_error_matches(*error, HG_CLIENT_ERROR, HG_CLIENT_ERROR_UNREACHABLE))
            return false;
        /* It hangs up on a handshake too. */
        remote->options.tls = NULL;
        g_clear_error(error);
    }
    g_propagate_error(error, g_steal_pointer(&plain));
    return false;
}

const HgMessage *hg_remote_call(const HgRemote *remote, GBytes *message, GError **error)
{
    hg_client_call(remote->client, remote->dialect.envelope, hg_slice_of_bytes(message));
    g_bytes_unref(message);
    return hg_client_wait(remote->client, error) ? hg_client_reply(remote->client) : NULL;
}

HgWriter hg_remote_begin_call(const HgRemote *remote, const char *method)
{
    HgWriter writer =
        hg_writer_new_message(remote->dialect.protocol, HG_MESSAGE_CALL, hg_slice_of(method), 0);

    hg_write_struct(&writer);
    return writer;
}

bool hg_remote_introduce(const HgRemote *remote, GError **error)
{
    HgWriter writer = hg_remote_begin_call(remote, "set_ugi");

    hg_write_string_field(&writer, 1, hg_slice_of(g_get_user_name()));
    hg_write_field(&writer, 2, HG_TYPE_LIST);
    hg_write_list(&writer, HG_TYPE_STRING, 0);
    hg_write_end(&writer);
    return hg_remote_call(remote, hg_writer_finish(&writer), error) != NULL;
}

const HgMessage *hg_remote_read_tables(const HgRemote *remote, const HgName *name, const HgSlice *tables,
                                       size_t count, GError **error)
{
    const HgHeader header = {.protocol = remote->dialect.protocol};
    const HgMessage *reply =
        hg_remote_call(remote, hg_check_tables_call(&header, name, tables, count, HG_CHECK_REQUEST), error);

    if (!reply || !hg_reply_is_unknown_method(reply))
        return reply;
    return hg_remote_call(remote, hg_check_tables_call(&header, name, tables, count, HG_CHECK_FLAT), error);
}
