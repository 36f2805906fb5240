/* What a replay has met besides its records, and what the summary says of that. */
#pragma once

#include "audit/report/summary.h"
#include "replay/tcp.h"

typedef struct {
    uint64_t connections;
    uint64_t joined_late; /* connections that began before the capture */
    uint64_t encrypted;   /* connections */
    uint64_t unreadable;  /* connections that could not be parsed */
    uint64_t calls;
    uint64_t replies;
    uint64_t gaps;
    uint64_t missing_bytes; /* in the gaps */
    uint64_t skipped_bytes; /* captured, between a gap or a late start and the next call */
} HgTraffic;

typedef struct {
    uint16_t port; /* that was asked for, or 0 */
    uint64_t packets;
    uint64_t skipped[HG_SKIP_COUNT]; /* packets, by cause. Those with HG_SKIP_NONE are the segments */
    int unknown_link;
    uint64_t other_ports; /* segments that `port` left out */
    HgTcpRepeats repeats;
    uint64_t cut_packets; /* by the snap length */
    size_t snap_length;
    unsigned cut_files;
    uint64_t jumps; /* unchecked alters that moved a known pointer */
    bool too_new;   /* a guard captured in a later format */
    /* A port may turn out to be a metastore's only after some of its connections have ended. */
    GHashTable *by_port;
    bool is_metastore[UINT16_MAX + 1];
} HgTotals;

void hg_totals_init(HgTotals *totals, uint16_t port);

/* Adds one connection to a server's `port`. `problem` says why it was encrypted or unreadable, or is NULL. */
void hg_totals_add(HgTotals *totals, uint16_t port, const HgTraffic *traffic, const char *problem);

/* Adds the counts and warnings to `summary`, and clears the totals. Returns why a run that found nothing must
 * not count as a pass, or NULL. */
char *hg_totals_finish(HgTotals *totals, HgSummary *summary);
