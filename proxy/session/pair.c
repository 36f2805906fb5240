#include "proxy/session/pair.h"

#include "base/log.h"
#include "net/socket.h"

void hg_session_context_configure(HgSessionContext *context, HgConfig *config, const GArray *own_addresses)
{
    hg_config_ref(config);
    g_clear_pointer(&context->config, hg_config_unref);
    context->config = config;

    context->budget.max_message = config->max_message;
    context->budget.max_held = config->max_held;
    context->budget.max_depth = config->max_depth;
    hg_engine_set_policy(context->engine, config->policy);
    hg_pool_configure(context->upstreams, config, context->tls, own_addresses);
    hg_pool_schedule_checks(context->upstreams, config->health_interval, config->admin.host != NULL);
    /* Discovered upstreams are the cluster's to set. */
    if (!config->discover_namespace || !context->cluster)
        hg_pool_set(context->upstreams, config->upstreams);
}

const HgAddress *hg_pair_local_address(HgPair *pair)
{
    if (!pair->has_local)
        pair->local = hg_socket_address(pair->client.fd);
    pair->has_local = true;
    return &pair->local;
}

bool hg_pair_may_enforce(const HgPair *pair)
{
    return hg_policy_may_enforce(pair->context->config->policy, &pair->caller->address);
}

const HgMethod *hg_pair_peek_method(const HgPair *pair)
{
    HgBudget budget = pair->context->budget;
    g_autoptr(HgWire) trial = hg_wire_new(&budget);
    size_t used = 0;

    if (hg_wire_feed(trial, HG_TO_SERVER, pair->client.input, &used) != HG_EVENT_HEADER)
        return NULL;
    return hg_wire_header(trial, HG_TO_SERVER)->method;
}

void hg_pair_warn(const HgPair *pair, const char *format, ...)
{
    char address[HG_ADDRESS_TEXT_MAX];
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *kind =
        g_strdup_printf("client %s: %s", hg_address_ip_text(&pair->caller->address, address), text);
    hg_log_failure(kind, "client %s (connection %" G_GUINT64_FORMAT "): %s",
                   hg_address_text(&pair->caller->address, address), pair->caller->connection, text);
}

void hg_pair_capture(const HgPair *pair, HgDirection direction, HgSlice bytes)
{
    if (pair->flow && bytes.len > 0)
        hg_capture_flow_feed(pair->flow, direction, bytes, pair->now->wall);
}

HgNext hg_pair_await_more(const HgPair *pair, const char *what)
{
    int64_t timeout = pair->context->config->stall_timeout;

    if (pair->now->steady < pair->last_activity + timeout)
        return (HgNext){.client = true, .deadline = pair->last_activity + timeout};
    hg_pair_warn(pair, "closed: no byte for %g s in the middle of %s. The limit is stall-timeout",
                 (double)timeout / G_USEC_PER_SEC, what);
    return hg_next_close(HG_CLOSE_STALLED);
}

HgNext hg_pair_relay_unguarded(const HgPair *pair, const char *problem)
{
    hg_pair_warn(pair, "relayed unguarded: %s", problem);
    return hg_next_state(HG_SESSION_RELAYING);
}
