/* One capture file, pcap or pcapng, compressed or not. It does without libpcap, which refuses a pcapng file
 * whose interfaces differ. */
#pragma once

#include "audit/capture/segment.h"

#define HG_REPLAY_ERROR hg_replay_error_quark()
GQuark hg_replay_error_quark(void);

typedef struct HgSource HgSource;

typedef struct {
    int64_t time; /* nanoseconds since 1970 */
    int link;
    uint32_t origin; /* tells the interfaces apart, and after a merge the files too */
    HgSlice frame;   /* valid until the next packet is read */
    size_t length;   /* on the wire */
} HgPacket;

/* `path` is "-" for standard input. An empty file has no packets. */
HgSource *hg_source_open(const char *path, GError **error);
void hg_source_free(HgSource *source);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HgSource, hg_source_free)

/* Returns false at the end, and on an error. */
bool hg_source_next(HgSource *source, HgPacket *packet, GError **error);

/* After the end: whether the file stopped inside a packet, or inside compressed data. */
bool hg_source_is_cut_off(const HgSource *source);

/* How much of a regular file has been read. */
int64_t hg_source_offset(const HgSource *source);

/* The printable name for messages. Free it with g_free. */
char *hg_source_name(const char *path);
