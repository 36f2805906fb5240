#include "proxy/cluster/secret.h"

#include <openssl/crypto.h>

GBytes *hg_secret_make_ticket(HgSlice secret, uint8_t hops)
{
    GByteArray *ticket = g_byte_array_append(g_byte_array_new(), &hops, 1);

    return g_byte_array_free_to_bytes(
        g_byte_array_append(ticket, (const guint8 *)secret.data, (guint)secret.len));
}

unsigned hg_secret_read_ticket(HgSlice secret, HgSlice ticket)
{
    if (secret.len == 0 || ticket.len != secret.len + 1 ||
        CRYPTO_memcmp(ticket.data + 1, secret.data, secret.len) != 0)
        return 0;
    return (uint8_t)ticket.data[0];
}
