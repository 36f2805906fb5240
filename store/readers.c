#include "store/readers.h"

#include "rules/ledger/coder.h"

void hg_reader_add(HgReader *sum, const HgReader *more)
{
    sum->reads += more->reads;
    sum->last_read = MAX(sum->last_read, more->last_read);
}

static bool is_same_reader(const HgReader *a, const HgReader *b)
{
    return memcmp(a->address.ip, b->address.ip, sizeof a->address.ip) == 0 &&
           hg_slice_compare(a->user, b->user) == 0;
}

void hg_table_use_add_reader(HgTableUse *use, HgReader reader)
{
    size_t at = 0;

    while (at < use->count && !is_same_reader(&use->readers[at], &reader))
        at++;
    if (at < use->count) {
        hg_reader_add(&reader, &use->readers[at]);
    } else if (at < HG_READERS_MAX) {
        use->count++;
    } else if (reader.last_read > use->readers[at - 1].last_read) {
        hg_reader_add(&use->others, &use->readers[--at]);
    } else {
        hg_reader_add(&use->others, &reader);
        return;
    }
    for (; at > 0 && use->readers[at - 1].last_read < reader.last_read; at--)
        use->readers[at] = use->readers[at - 1];
    use->readers[at] = reader;
}

void hg_table_use_add(HgTableUse *use, const HgTableUse *more)
{
    use->first_use = use->first_use ? MIN(use->first_use, more->first_use) : more->first_use;
    use->created = MAX(use->created, more->created);
    use->last_write = MAX(use->last_write, more->last_write);
    hg_reader_add(&use->others, &more->others);
    for (size_t i = 0; i < more->count; i++)
        hg_table_use_add_reader(use, more->readers[i]);
}

HgReader hg_table_use_total(const HgTableUse *use)
{
    HgReader total = use->others;

    for (size_t i = 0; i < use->count; i++)
        hg_reader_add(&total, &use->readers[i]);
    return total;
}

int64_t hg_table_use_latest(const HgTableUse *use)
{
    int64_t last_read = hg_table_use_total(use).last_read;

    return MAX(use->last_write, last_read);
}

static int64_t code_time(HgCoder *coder, int64_t time)
{
    return (int64_t)hg_code_choice(coder, (uint64_t)time, INT64_MAX);
}

static void code_reads(HgCoder *coder, HgReader *reader)
{
    reader->reads = hg_code_number(coder, reader->reads);
    reader->last_read = code_time(coder, reader->last_read);
}

static void code_address(HgCoder *coder, HgAddress *address)
{
    HgSlice ip = {(const char *)address->ip, sizeof address->ip};

    ip = hg_code_slice(coder, hg_address_is_ipv4(address) ? hg_slice_after(ip, ip.len - 4) : ip);
    if (ip.len == 4 || ip.len == sizeof address->ip)
        *address = hg_address_of_ip(ip.data, ip.len, 0);
}

static void code_use(HgCoder *coder, HgTableUse *use)
{
    use->first_use = code_time(coder, use->first_use);
    use->created = code_time(coder, use->created);
    use->last_write = code_time(coder, use->last_write);
    code_reads(coder, &use->others);
    use->count = hg_code_choice(coder, use->count, HG_READERS_MAX);
    for (HgReader *reader = use->readers; reader < use->readers + use->count; reader++) {
        reader->user = hg_code_slice(coder, reader->user);
        code_address(coder, &reader->address);
        code_reads(coder, reader);
    }
}

GBytes *hg_table_use_encode(const HgTableUse *use)
{
    HgCoder coder = hg_coder_new();
    HgTableUse copy = *use;

    code_use(&coder, &copy);
    /* A report keeps millions, so none keeps the coder's spare room. */
    g_autoptr(GBytes) roomy = hg_coder_seal(&coder);
    return g_bytes_new(g_bytes_get_data(roomy, NULL), g_bytes_get_size(roomy));
}

bool hg_table_use_decode(HgSlice bytes, HgTableUse *use)
{
    HgCoder coder = hg_coder_open(bytes);

    *use = (HgTableUse){0};
    code_use(&coder, use);
    return hg_coder_is_done(&coder);
}
