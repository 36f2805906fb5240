/* The packets of several captures as one sequence, by time, with their clocks aligned. Files that follow
 * each other, as rotated ones do, are open one at a time. */
#pragma once

#include "audit/report/summary.h"
#include "replay/source.h"

typedef struct HgMerge HgMerge;

/* Checks that each of `paths` can be read. They may be in any order. `warnings` is told of files that are cut
 * off, or whose times were corrected. Both are borrowed. Here and below, `error` must not be NULL. */
HgMerge *hg_merge_open(char *const *paths, HgNotes *warnings, GError **error);
void hg_merge_free(HgMerge *merge);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HgMerge, hg_merge_free)

/* The next packet, or NULL after the last one or on an error. It is valid until the next call. */
const HgPacket *hg_merge_next(HgMerge *merge, GError **error);

/* How many files ended inside a packet. */
unsigned hg_merge_cut_off(const HgMerge *merge);

/* The share of the input that has been read, from 0 to 1; negative if its size is unknown. */
double hg_merge_progress(const HgMerge *merge);
