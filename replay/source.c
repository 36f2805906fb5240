#include "replay/source.h"

#include "base/text.h"

#include <archive.h>
#include <errno.h>
#include <unistd.h>
#include <zlib.h>

#define CHUNK_SIZE (64 * 1024)
#define LONGEST_RECORD ((uint32_t)16 * 1024 * 1024)
#define USUAL_SNAP_LENGTH ((uint32_t)256 * 1024)
#define NANOSECONDS 1000000000

/* Up to the year 2242, so that nanoseconds and their differences fit 64 bits. */
#define MAX_SECONDS ((int64_t)1 << 33)

#define BAD_LENGTH "a record's length is damaged"

enum {
    WORD = 4,
    PCAP_HEADER_SIZE = 24,
    BLOCK_HEADER_SIZE = 8, /* its type and length. The body follows, and then the length again */
    BLOCK_SECTION = 0x0a0d0d0a,
    BLOCK_INTERFACE = 1,
    BLOCK_OLD_PACKET = 2,
    BLOCK_SIMPLE_PACKET = 3,
    BLOCK_PACKET = 6,
    INTERFACE_HEADER_SIZE = 8, /* at the start of the body */
    PACKET_HEADER_SIZE = 20,   /* likewise */
    OPTION_TIME_RESOLUTION = 9,
    OPTION_TIME_OFFSET = 14,
};

typedef struct {
    uint32_t magic;
    uint32_t ticks_per_second;
    size_t record_header_size;
} PcapVariant;

static const PcapVariant PCAP_VARIANTS[] = {
    {0xa1b2c3d4, 1000000, 16},
    {0xa1b23c4d, NANOSECONDS, 16},
    {0xa1b2cd34, 1000000, 24}, /* some routers' tcpdump */
};

typedef struct {
    int link;
    uint32_t snap_length;
    uint64_t ticks_per_second;
    int64_t epoch; /* seconds to add */
} Interface;

G_DEFINE_QUARK(hg_replay_error_quark, hg_replay_error)

struct HgSource {
    char *name;
    const char *problem; /* why the rest cannot be read, once the bytes before it have been */
    bool cut_off;

    /* The file goes through zlib, then libarchive; each passes on what it does not know. libarchive could
     * read gzip too, but it ignores the checksum, and loses the last 64 KiB of a file that is cut off. */
    gzFile file;
    bool file_ended;
    char chunk[CHUNK_SIZE];
    struct archive *archive;
    bool archive_ended;
    GByteArray *unpacked;
    size_t taken; /* of those bytes */

    const PcapVariant *pcap; /* NULL for pcapng */
    bool big_endian;
    GArray *interfaces; /* of the present section; a pcap file has one */
    bool lacks_interface;
    bool overlong; /* a packet had more bytes in the file than on the wire */
    int64_t time;  /* of the last packet */
};

char *hg_source_name(const char *path)
{
    return g_str_equal(path, "-") ? g_strdup("standard input") : hg_printable(path);
}

/* An error counts as the file's end, so that libarchive hands out what came before it. */
static la_ssize_t read_chunk(G_GNUC_UNUSED struct archive *archive, void *data, const void **chunk)
{
    HgSource *source = data;
    *chunk = source->chunk;
    int count = source->file_ended ? 0 : gzread(source->file, source->chunk, CHUNK_SIZE);
    if (count > 0 || source->file_ended)
        return count;
    int cause = errno;
    int code = Z_OK;
    gzerror(source->file, &code);
    source->file_ended = true;
    source->cut_off = code == Z_BUF_ERROR;
    if (count < 0)
        source->problem = code == Z_ERRNO ? g_strerror(cause) : "its gzip data is damaged";
    return 0;
}

static bool check_archive(HgSource *source, int status)
{
    bool failed = status != ARCHIVE_OK && status != ARCHIVE_EOF;
    if (failed && source->file_ended)
        source->cut_off = true;
    else if (failed)
        source->problem = "its xz or zstd data is damaged";
    source->archive_ended = status != ARCHIVE_OK;
    return status == ARCHIVE_OK;
}

/* The next `size` bytes, or fewer where the data end. They are valid until the next peek. */
static HgSlice peek(HgSource *source, size_t size)
{
    while (source->unpacked->len - source->taken < size && !source->archive_ended) {
        g_byte_array_remove_range(source->unpacked, 0, (guint)source->taken);
        source->taken = 0;
        const void *bytes = NULL;
        size_t count = 0;
        la_int64_t offset = 0;
        if (check_archive(source, archive_read_data_block(source->archive, &bytes, &count, &offset)))
            g_byte_array_append(source->unpacked, bytes, (guint)count);
    }
    return hg_slice_up_to(hg_slice_after(hg_slice_of_array(source->unpacked), source->taken), size);
}

static uint64_t number_at(const HgSource *source, HgSlice bytes, size_t at, size_t size)
{
    uint64_t number = 0;
    for (size_t i = 0; i < size; i++)
        number = number << 8 | (uint8_t)bytes.data[at + (source->big_endian ? i : size - 1 - i)];
    return number;
}

static uint32_t word_at(const HgSource *source, HgSlice bytes, size_t at)
{
    uint32_t word;
    memcpy(&word, bytes.data + at, sizeof word);
    return source->big_endian ? GUINT32_FROM_BE(word) : GUINT32_FROM_LE(word);
}

/* Whether the word is `magic` in either byte order, which then becomes the file's. */
static bool read_magic(HgSource *source, HgSlice bytes, size_t at, uint32_t magic)
{
    source->big_endian = (uint8_t)bytes.data[at] == magic >> 24;
    return word_at(source, bytes, at) == magic;
}

static bool damaged(HgSource *source, const char *problem)
{
    source->problem = problem;
    return false;
}

/* The data ended `left` bytes into a record. Either the file was cut off there, or a damaged length points
 * past its end, which shows if the length contradicts the rest of the record. */
static bool ended(HgSource *source, size_t left, bool contradicts)
{
    if (left > 0 && !source->problem && (contradicts || source->overlong))
        return damaged(source, BAD_LENGTH);
    source->cut_off = source->cut_off || left > 0;
    return false;
}

static int64_t time_of(const Interface *interface, uint64_t ticks)
{
    int64_t seconds = (int64_t)MIN(ticks / interface->ticks_per_second, MAX_SECONDS) + interface->epoch;
    double tick = NANOSECONDS / (double)interface->ticks_per_second;
    return CLAMP(seconds, 0, MAX_SECONDS) * NANOSECONDS +
           (int64_t)((double)(ticks % interface->ticks_per_second) * tick);
}

static bool read_pcap_record(HgSource *source, HgPacket *packet)
{
    const Interface *interface = &g_array_index(source->interfaces, Interface, 0);
    size_t header_size = source->pcap->record_header_size;
    HgSlice record = peek(source, header_size);
    if (record.len < header_size)
        return ended(source, record.len, false);
    uint32_t captured = word_at(source, record, 8);
    uint32_t length = word_at(source, record, 12);
    if (captured > CLAMP(interface->snap_length, USUAL_SNAP_LENGTH, LONGEST_RECORD))
        return damaged(source, BAD_LENGTH);
    source->overlong = source->overlong || captured > length;
    record = peek(source, header_size + captured);
    if (record.len < header_size + captured)
        return ended(source, record.len, false);
    source->taken += record.len;
    uint64_t ticks = word_at(source, record, 0) * interface->ticks_per_second + word_at(source, record, 4);
    *packet = (HgPacket){.time = time_of(interface, ticks),
                         .link = interface->link,
                         .frame = hg_slice_after(record, header_size),
                         .length = length};
    return true;
}

/* Whether the block's real end is there: a last word that repeats its length. Packet bytes are skipped. */
static bool holds_its_end(const HgSource *source, HgSlice block)
{
    uint64_t at = BLOCK_HEADER_SIZE;
    if (word_at(source, block, 0) == BLOCK_PACKET) {
        at += PACKET_HEADER_SIZE;
        if (block.len < at)
            return false;
        at += ((uint64_t)word_at(source, block, BLOCK_HEADER_SIZE + 12) + WORD - 1) / WORD * WORD;
    }
    for (; at + WORD <= block.len; at += WORD) {
        if (word_at(source, block, at) == at + WORD)
            return true;
    }
    return false;
}

static bool read_block(HgSource *source, uint32_t *type, HgSlice *body)
{
    HgSlice block = peek(source, BLOCK_HEADER_SIZE + WORD);
    if (block.len < BLOCK_HEADER_SIZE + WORD)
        return ended(source, block.len, false);
    *type = word_at(source, block, 0);
    if (*type == BLOCK_SECTION && !read_magic(source, block, BLOCK_HEADER_SIZE, 0x1a2b3c4d))
        return damaged(source, "a section's header is damaged");
    uint32_t length = word_at(source, block, WORD);
    if (length < block.len || length % WORD != 0 || length > LONGEST_RECORD)
        return damaged(source, BAD_LENGTH);
    block = peek(source, length);
    if (block.len < length)
        return ended(source, block.len, holds_its_end(source, block));
    if (word_at(source, block, length - WORD) != length)
        return damaged(source, BAD_LENGTH);
    source->taken += length;
    *body = hg_slice_after(hg_slice_up_to(block, length - WORD), BLOCK_HEADER_SIZE);
    return true;
}

/* The option holds a power of ten, or with its top bit set, of two. Returns 0 if that is too large. */
static uint64_t ticks_per_second(uint8_t resolution)
{
    uint64_t ticks = 1;
    for (int power = resolution & 0x7f; power > 0; power--)
        if (!g_uint64_checked_mul(&ticks, ticks, resolution & 0x80 ? 2 : 10))
            return 0;
    return ticks;
}

static bool add_interface(HgSource *source, HgSlice body)
{
    if (body.len < INTERFACE_HEADER_SIZE)
        return false;
    Interface interface = {(int)number_at(source, body, 0, 2), word_at(source, body, 4), 1000000, 0};
    for (size_t at = INTERFACE_HEADER_SIZE; at < body.len;) {
        uint64_t code = number_at(source, body, at, 2);
        size_t size = number_at(source, body, at + 2, 2);
        at += WORD;
        if (size > body.len - at)
            return false;
        if (code == OPTION_TIME_RESOLUTION && size == 1)
            interface.ticks_per_second = ticks_per_second((uint8_t)body.data[at]);
        if (code == OPTION_TIME_OFFSET && size == 8)
            interface.epoch = (int64_t)number_at(source, body, at, size);
        at += (size + WORD - 1) / WORD * WORD;
    }
    interface.epoch = CLAMP(interface.epoch, -MAX_SECONDS, MAX_SECONDS);
    g_array_append_val(source->interfaces, interface);
    source->lacks_interface = false;
    return interface.ticks_per_second > 0;
}

/* A simple packet block has only the length on the wire. It takes the time of the packet before it. */
static bool read_packet_block(HgSource *source, uint32_t type, HgSlice body, HgPacket *packet)
{
    bool simple = type == BLOCK_SIMPLE_PACKET;
    size_t header_size = simple ? WORD : PACKET_HEADER_SIZE;
    if (body.len < header_size)
        return damaged(source, BAD_LENGTH);
    uint32_t index = simple ? 0 : (uint32_t)number_at(source, body, 0, type == BLOCK_PACKET ? WORD : 2);
    if (index >= source->interfaces->len)
        return damaged(source, "a packet is from an interface that the file does not describe");
    const Interface *interface = &g_array_index(source->interfaces, Interface, index);
    uint32_t length = word_at(source, body, header_size - WORD);
    uint32_t captured = simple ? length : word_at(source, body, 12);
    if (simple && interface->snap_length > 0)
        captured = MIN(captured, interface->snap_length);
    if (captured > body.len - header_size)
        return damaged(source, BAD_LENGTH);
    if (!simple)
        source->time =
            time_of(interface, (uint64_t)word_at(source, body, 4) << 32 | word_at(source, body, 8));
    *packet = (HgPacket){.time = source->time,
                         .link = interface->link,
                         .origin = index,
                         .frame = {body.data + header_size, captured},
                         .length = length};
    return true;
}

static bool read_pcapng_packet(HgSource *source, HgPacket *packet)
{
    uint32_t type = 0;
    for (HgSlice body = HG_NO_SLICE; read_block(source, &type, &body);) {
        if (type == BLOCK_PACKET || type == BLOCK_OLD_PACKET || type == BLOCK_SIMPLE_PACKET)
            return read_packet_block(source, type, body, packet);
        if (type == BLOCK_SECTION)
            g_array_set_size(source->interfaces, 0);
        if (type == BLOCK_INTERFACE && !add_interface(source, body))
            return damaged(source, "an interface's description is damaged");
    }
    return false;
}

bool hg_source_next(HgSource *source, HgPacket *packet, GError **error)
{
    if (source->pcap ? read_pcap_record(source, packet) : read_pcapng_packet(source, packet))
        return true;
    if (source->problem)
        g_set_error(error, HG_REPLAY_ERROR, 0, "cannot read the rest of %s: %s.", source->name,
                    source->problem);
    else if (source->lacks_interface && !source->cut_off)
        g_set_error(error, HG_REPLAY_ERROR, 0,
                    "%s is a pcapng file with no interface, so it holds no packets. Check the command that "
                    "captured or filtered it.",
                    source->name);
    return false;
}

static bool read_pcap_header(HgSource *source, HgSlice header, GError **error)
{
    /* The upper half of the link's word tells of checksums at the frames' ends, which do no harm. */
    Interface interface = {(uint16_t)word_at(source, header, 20), word_at(source, header, 16),
                           source->pcap->ticks_per_second, 0};
    g_array_append_val(source->interfaces, interface);
    source->taken += header.len;
    if (hg_segment_reads_link(interface.link))
        return true;
    g_set_error(error, HG_REPLAY_ERROR, 0,
                "%s has the link type %d, which cannot be read. Capture on an Ethernet or loopback "
                "interface, or with -i any.",
                source->name, interface.link);
    return false;
}

static bool read_format(HgSource *source, GError **error)
{
    HgSlice header = peek(source, PCAP_HEADER_SIZE);
    if (header.len < PCAP_HEADER_SIZE && source->problem) {
        g_set_error(error, HG_REPLAY_ERROR, 0, "cannot read %s: %s.", source->name, source->problem);
        return false;
    }
    source->lacks_interface = header.len >= WORD && word_at(source, header, 0) == BLOCK_SECTION;
    if (source->lacks_interface || header.len == 0)
        return true;
    for (size_t i = 0; i < G_N_ELEMENTS(PCAP_VARIANTS) && header.len == PCAP_HEADER_SIZE; i++) {
        source->pcap = &PCAP_VARIANTS[i];
        if (read_magic(source, header, 0, source->pcap->magic))
            return read_pcap_header(source, header, error);
    }
    g_set_error(error, HG_REPLAY_ERROR, 0,
                "%s is not a pcap or pcapng file, plain or compressed with gzip, xz or zstd. Record one with "
                "tcpdump -w or serve --capture.",
                source->name);
    return false;
}

HgSource *hg_source_open(const char *path, GError **error)
{
    g_autofree char *name = hg_source_name(path);
    gzFile file = g_str_equal(path, "-") ? gzdopen(dup(STDIN_FILENO), "r") : gzopen(path, "re");
    if (!file) {
        int cause = errno;
        g_set_error(error, HG_REPLAY_ERROR, 0, "cannot open %s: %s.%s", name, g_strerror(cause),
                    cause == EACCES ? " A capture is often readable only by its owner." : "");
        return NULL;
    }
    g_autoptr(HgSource) source = g_new0(HgSource, 1);
    source->name = g_steal_pointer(&name);
    source->file = file;
    source->archive = archive_read_new();
    source->unpacked = g_byte_array_new();
    source->interfaces = g_array_new(false, false, sizeof(Interface));
    if (!source->archive)
        g_error("out of memory");
    gzbuffer(file, CHUNK_SIZE / 2);
    archive_read_support_filter_xz(source->archive);
    archive_read_support_filter_zstd(source->archive);
    archive_read_support_format_empty(source->archive);
    archive_read_support_format_raw(source->archive);
    struct archive_entry *entry = NULL;
    if (check_archive(source, archive_read_open(source->archive, source, NULL, read_chunk, NULL)))
        check_archive(source, archive_read_next_header(source->archive, &entry));
    return read_format(source, error) ? g_steal_pointer(&source) : NULL;
}

void hg_source_free(HgSource *source)
{
    archive_read_free(source->archive);
    gzclose(source->file);
    g_byte_array_unref(source->unpacked);
    g_array_unref(source->interfaces);
    g_free(source->name);
    g_free(source);
}

bool hg_source_is_cut_off(const HgSource *source)
{
    return source->cut_off;
}

int64_t hg_source_offset(const HgSource *source)
{
    return gzoffset(source->file);
}
