/* When the guards were counting, and what a report must say of the times when they were not. */
#pragma once

#include "store/usage.h"

/* What a report says before its tables: printable sentences. */
typedef struct {
    GPtrArray *notes;
    GPtrArray *warnings;
} HgPreface;

void hg_preface_add(GPtrArray *sentences, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* For a report on the HgUsageFile values up to `now`. `unread_for` is negative if it calls no table unread.
 * Returns the time from which the stores have their counts. */
int64_t hg_coverage_explain(const GPtrArray *files, int64_t now, int64_t unread_for, HgPreface *preface);
