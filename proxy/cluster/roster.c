#include "proxy/cluster/roster.h"

#include <openssl/crypto.h>

/* The sequence number that ZooKeeper appended, or NULL for a node that is no member's. */
static const char *sequence_of(const char *name)
{
    const char *last = strrchr(name, '_');

    return last && last != strchr(name, '_') ? last + 1 : NULL;
}

static int compare_sequences(gconstpointer a, gconstpointer b)
{
    return strcmp(sequence_of(*(char *const *)a), sequence_of(*(char *const *)b));
}

GPtrArray *hg_roster_members(GPtrArray *nodes)
{
    GPtrArray *members = g_ptr_array_new_with_free_func(g_free);

    for (guint i = nodes->len; i-- > 0;) {
        if (!sequence_of(nodes->pdata[i]))
            g_ptr_array_remove_index(nodes, i);
    }
    g_ptr_array_sort(nodes, compare_sequences);
    for (guint i = 0; i < nodes->len; i++) {
        char *name = g_strdup(nodes->pdata[i]);
        *strrchr(name, '_') = '\0';
        *strrchr(name, '_') = '\0';
        g_ptr_array_add(members, name);
    }
    return members;
}

/* Takes only what hg_endpoint_text gives back as it was, and a log line can show as it is. */
static bool read_endpoint(const char *text, HgEndpoint *endpoint)
{
    g_autofree char *uri = g_strconcat("thrift://", text, NULL);
    g_autofree char *host = NULL;
    int port = 0;

    if (text[strspn(text, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "._-:[]%")] ||
        !g_uri_split_network(uri, G_URI_FLAGS_ENCODED, NULL, &host, &port, NULL) || !*host || port <= 0)
        return false;
    g_autofree char *again = hg_endpoint_text(&(HgEndpoint){host, (uint16_t)port});
    if (strcmp(again, text) != 0)
        return false;
    *endpoint = (HgEndpoint){g_steal_pointer(&host), (uint16_t)port};
    return true;
}

GArray *hg_roster_endpoints(const GPtrArray *texts, const char *self)
{
    GArray *endpoints = hg_endpoints_new();

    for (guint i = 0; i < texts->len; i++) {
        HgEndpoint endpoint;
        if (strcmp(texts->pdata[i], self) != 0 && read_endpoint(texts->pdata[i], &endpoint))
            g_array_append_val(endpoints, endpoint);
    }
    return endpoints;
}

GBytes *hg_peer_token_make(HgSlice secret, uint8_t hops)
{
    GByteArray *token = g_byte_array_append(g_byte_array_new(), &hops, 1);

    hg_bytes_append(token, secret);
    return g_byte_array_free_to_bytes(token);
}

unsigned hg_peer_token_read(HgSlice secret, HgSlice token)
{
    if (secret.len == 0 || token.len != secret.len + 1 ||
        CRYPTO_memcmp(token.data + 1, secret.data, secret.len) != 0)
        return 0;
    return (uint8_t)token.data[0];
}
