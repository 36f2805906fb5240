/* What a cluster takes from outside. Each piece is a node's name or data in ZooKeeper, a batch of the
 * journal, and a peer token. */
#include "proxy/cluster/batch.h"
#include "proxy/cluster/roster.h"
#include "tests/fuzz/support.h"

#define SELF "self:9084"
#define SECRET HG_LITERAL("secret")

/* An endpoint's text goes into log lines as it is, and is compared with the leader's name. */
static void check_endpoints(GPtrArray *texts)
{
    g_autoptr(GArray) endpoints = hg_roster_endpoints(texts, SELF);

    for (guint i = 0; i < endpoints->len; i++) {
        const HgEndpoint *endpoint = &g_array_index(endpoints, HgEndpoint, i);
        g_autofree char *text = hg_endpoint_text(endpoint);
        for (const char *at = text; *at; at++)
            g_assert_true(g_ascii_isgraph(*at));
        g_assert_true(*endpoint->host && endpoint->port > 0);
        g_assert_true(g_ptr_array_find_with_equal_func(texts, text, g_str_equal, NULL));
        g_assert_cmpstr(text, !=, SELF);
    }
}

static void check_members(GPtrArray *nodes)
{
    g_autoptr(GPtrArray) members = hg_roster_members(nodes);

    g_assert_cmpuint(members->len, ==, nodes->len);
    for (guint i = 0; i < nodes->len; i++)
        g_assert_true(g_str_has_prefix(nodes->pdata[i], members->pdata[i]));
    check_endpoints(members);
}

static void check_token(HgSlice token, uint8_t hops)
{
    unsigned claimed = hg_peer_token_read(SECRET, token);
    g_autoptr(GBytes) genuine = hg_peer_token_make(SECRET, (uint8_t)claimed);
    g_autoptr(GBytes) made = hg_peer_token_make(token, hops);

    g_assert_true(claimed == 0 || hg_slice_equal(token, hg_slice_of_bytes(genuine)));
    g_assert_cmpuint(hg_peer_token_read(HG_NO_SLICE, token), ==, 0);
    g_assert_cmpuint(hg_peer_token_read(token, hg_slice_of_bytes(made)), ==, token.len ? hops : 0);
}

/* Whatever the batch leaves unfinished, the record that follows it arrives whole. */
static void check_batch(HgSlice batch, GByteArray **partial)
{
    g_autoptr(GPtrArray) records = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    g_autoptr(GPtrArray) made = g_ptr_array_new_with_free_func((GDestroyNotify)g_byte_array_unref);

    hg_batch_read(batch, partial, records);
    g_autoptr(GByteArray) left = *partial ? g_byte_array_new() : NULL;
    g_ptr_array_set_size(records, 0);
    hg_batch_add(made, batch);
    for (guint i = 0; i < made->len; i++)
        hg_batch_read(hg_slice_of_array(made->pdata[i]), &left, records);
    g_assert_true(records->len == 1 && !left);
    g_assert_cmpint(hg_slice_compare(hg_slice_of_bytes(records->pdata[0]), batch), ==, 0);
}

void fuzz_one(HgSlice input)
{
    g_autoptr(GPtrArray) texts = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GByteArray) partial = NULL;

    for (FuzzPiece piece; fuzz_next_piece(&input, &piece);) {
        check_token(piece.bytes, piece.code);
        check_batch(piece.bytes, &partial);
        g_ptr_array_add(texts, g_strndup(piece.bytes.len ? piece.bytes.data : "", piece.bytes.len));
    }
    check_endpoints(texts);
    check_members(texts);
}
