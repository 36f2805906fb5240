#include "rules/ledger/coder.h"

#include "thrift/token.h"

#include <xxhash.h>

static uint64_t fail(HgCoder *coder)
{
    *coder = (HgCoder){.rest = HG_LITERAL(""), .failed = true};
    return 0;
}

/* This takes half the time of g_string_append_len, and a commit waits for hundreds of calls. */
static void append(GString *out, const void *bytes, size_t len)
{
    size_t end = out->len;
    if (len)
        memcpy(g_string_set_size(out, end + len)->str + end, bytes, len);
}

HgCoder hg_coder_new(void)
{
    HgCoder coder = {.out = g_string_sized_new(1000)};
    hg_code_number(&coder, HG_STORE_FORMAT);
    return coder;
}

GBytes *hg_coder_seal(HgCoder *coder)
{
    hg_code_hash(coder, XXH3_64bits(coder->out->str, coder->out->len));
    return g_string_free_to_bytes(g_steal_pointer(&coder->out));
}

uint64_t hg_coder_checksum(HgSlice sealed)
{
    HgCoder end = {.rest = hg_slice_after(sealed, sealed.len - MIN(sealed.len, sizeof(uint64_t)))};
    return hg_code_hash(&end, 0);
}

HgCoder hg_coder_open(HgSlice sealed)
{
    HgCoder coder = {.rest = hg_slice_up_to(sealed, sealed.len - MIN(sealed.len, sizeof(uint64_t)))};
    if (!coder.rest.len || hg_coder_checksum(sealed) != XXH3_64bits(coder.rest.data, coder.rest.len) ||
        hg_code_number(&coder, 0) != HG_STORE_FORMAT)
        fail(&coder);
    return coder;
}

bool hg_coder_is_done(const HgCoder *coder)
{
    return !coder->failed && coder->rest.len == 0;
}

/* Seven bits to a byte, the lowest first. */
uint64_t hg_code_number(HgCoder *coder, uint64_t number)
{
    if (coder->out) {
        uint64_t left = number;
        for (; left >= 0x80; left >>= 7)
            g_string_append_c(coder->out, (char)(left | 0x80));
        g_string_append_c(coder->out, (char)left);
        return number;
    }
    HgInput in = hg_input_of(coder->rest);
    if (hg_token_varint(&in, 64, &number) != HG_TOKEN_OK)
        return fail(coder);
    coder->rest = hg_input_rest(&in);
    return number;
}

uint64_t hg_code_hash(HgCoder *coder, uint64_t hash)
{
    uint64_t little = GUINT64_TO_LE(hash);
    if (coder->out) {
        append(coder->out, &little, sizeof little);
        return hash;
    }
    if (coder->rest.len < sizeof little)
        return fail(coder);
    memcpy(&little, coder->rest.data, sizeof little);
    coder->rest = hg_slice_after(coder->rest, sizeof little);
    return GUINT64_FROM_LE(little);
}

uint64_t hg_code_choice(HgCoder *coder, uint64_t number, uint64_t most)
{
    number = hg_code_number(coder, number);
    return coder->out || number <= most ? number : fail(coder);
}

size_t hg_code_count(HgCoder *coder, size_t count)
{
    uint64_t number = hg_code_number(coder, count);
    return coder->out || number <= coder->rest.len ? number : fail(coder);
}

HgSlice hg_code_slice(HgCoder *coder, HgSlice bytes)
{
    size_t len = hg_code_count(coder, bytes.len);
    if (coder->out) {
        append(coder->out, bytes.data, len);
        return bytes;
    }
    bytes = hg_slice_up_to(coder->rest, len);
    coder->rest = hg_slice_after(coder->rest, len);
    return bytes;
}
