#include "proxy/cluster/batch.h"

#define HEADER sizeof(uint32_t)
#define FIRST (UINT32_C(1) << 31)
#define LAST (UINT32_C(1) << 30)

size_t hg_batch_add(GPtrArray *batches, HgSlice record)
{
    size_t size = 0;

    g_assert(record.len <= HG_RECORD_MAX);
    do {
        HgSlice piece = hg_slice_up_to(record, HG_BATCH_MAX - HEADER);
        record = hg_slice_after(record, piece.len);
        uint32_t header = GUINT32_TO_BE((size ? 0 : FIRST) | (record.len ? 0 : LAST) | (uint32_t)piece.len);
        GByteArray *batch = batches->len ? batches->pdata[batches->len - 1] : NULL;
        if (!batch || batch->len + HEADER + piece.len > HG_BATCH_MAX) {
            batch = g_byte_array_new();
            g_ptr_array_add(batches, batch);
        }
        hg_bytes_append(batch, (HgSlice){(const char *)&header, HEADER});
        hg_bytes_append(batch, piece);
        size += HEADER + piece.len;
    } while (record.len);
    return size;
}

static bool read_fragment(HgSlice *batch, GByteArray **partial, GPtrArray *records)
{
    uint32_t header = 0;

    if (batch->len < HEADER)
        return false;
    memcpy(&header, batch->data, HEADER);
    header = GUINT32_FROM_BE(header);
    HgSlice piece = {batch->data + HEADER, header & ~(FIRST | LAST)};
    if (piece.len > batch->len - HEADER)
        return false;
    *batch = hg_slice_after(*batch, HEADER + piece.len);

    if (header & FIRST)
        *partial = *partial ? g_byte_array_set_size(*partial, 0) : g_byte_array_new();
    if (!*partial)
        return true;
    if ((*partial)->len + piece.len > HG_RECORD_MAX)
        return false;
    hg_bytes_append(*partial, piece);
    if (header & LAST)
        g_ptr_array_add(records, g_byte_array_free_to_bytes(g_steal_pointer(partial)));
    return true;
}

void hg_batch_read(HgSlice batch, GByteArray **partial, GPtrArray *records)
{
    while (batch.len) {
        if (!read_fragment(&batch, partial, records)) {
            g_clear_pointer(partial, g_byte_array_unref);
            g_ptr_array_add(records, g_bytes_new(NULL, 0));
            return;
        }
    }
}
