/* Takes the connections of captures through the rules, and into a report. It finds out which end is a
 * metastore, and picks a connection up at its next call after a late start or a gap. */
#pragma once

#include "replay/merge.h"
#include "replay/resend.h"
#include "rules/policy.h"
#include "thrift/budget.h"

typedef struct {
    HgPolicy *policy;
    HgBudget budget;
    uint16_t port;       /* the metastore's, or 0 to find it */
    HgResender *resend;  /* may be NULL */
    bool shows_progress; /* on standard error, which is a terminal */
} HgReplaySetup;

/* Reads all of `packets` into `report`. Returns false if the job could not be done, or not all of it; the
 * report then has the error too. */
bool hg_replay(HgMerge *packets, const HgReplaySetup *setup, HgReport *report, GError **error);
