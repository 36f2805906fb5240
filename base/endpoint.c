#include "base/endpoint.h"

char *hg_endpoint_text(const HgEndpoint *endpoint)
{
    return g_strdup_printf(strchr(endpoint->host, ':') ? "[%s]:%u" : "%s:%u", endpoint->host, endpoint->port);
}

static void clear_endpoint(gpointer endpoint)
{
    g_free(((HgEndpoint *)endpoint)->host);
}

GArray *hg_endpoints_new(void)
{
    GArray *endpoints = g_array_new(FALSE, TRUE, sizeof(HgEndpoint));

    g_array_set_clear_func(endpoints, clear_endpoint);
    return endpoints;
}

bool hg_endpoints_contain(const GArray *endpoints, const HgEndpoint *endpoint)
{
    for (guint i = 0; i < endpoints->len; i++) {
        const HgEndpoint *each = &g_array_index(endpoints, HgEndpoint, i);
        if (each->port == endpoint->port && g_ascii_strcasecmp(each->host, endpoint->host) == 0)
            return true;
    }
    return false;
}
