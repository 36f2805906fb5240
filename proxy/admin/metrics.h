/* The metrics, in Prometheus's text format. No label's value comes from a client. */
#pragma once

#include "proxy/admin/figures.h"

#define HG_BUCKET_COUNT 14

typedef struct {
    uint64_t buckets[HG_BUCKET_COUNT]; /* not cumulative */
    uint64_t count;
    int64_t sum;
} HgHistogram;

/* Counts since the start. All indexes come from fixed tables, so clients cannot make them grow. */
typedef struct {
    uint64_t calls;
    uint64_t findings;
    uint64_t verdicts[HG_MODE_COUNT][HG_RULE_COUNT][HG_VERDICT_COUNT];
    uint64_t outcomes[HG_OUTCOME_COUNT];
    uint64_t restores[HG_OUTCOME_COUNT];
    HgHistogram fence_waits; /* of the calls that waited at all */
    HgHistogram latency[];   /* by hg_method_index */
} HgCounts;

void hg_counts_add_call(HgCounts *counts, const HgCallInfo *call);
void hg_counts_add_record(HgCounts *counts, const HgRecord *record);

GBytes *hg_metrics_text(const HgFigures *figures, const HgCounts *counts);
